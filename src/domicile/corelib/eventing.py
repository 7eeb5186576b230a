"""Event tracing and runtime counters.

No tracing session can start. An in-process `EventListener` receives the events of every managed `EventSource`, since
CoreLib delivers those itself (see `event_sources`). The runtime raises no events.
"""

from typing import cast

from domicile.native.context import JitCounters, get_context
from domicile.native.declarations import declare_state, implements, inline
from domicile.native.primitives import I32, U32, Inline, Ptr, Struct
from domicile.runtime.exceptions import throw_statistics
from domicile.runtime.threading.threads import Thread
from domicile.runtime.throw_helpers import InvalidOperationException

_TRACING = "System.Diagnostics.Tracing"
_DUMMY_PROVIDER_HANDLE = 1
_GET_ACTIVITY, _SET_ACTIVITY, _EXCHANGE_ACTIVITY = 1, 2, 4
_RUNTIME_EVENTS = (
    *("ContentionLockCreated", "ContentionStart", "ContentionStop", "WaitHandleWaitStart", "WaitHandleWaitStop"),
    *("ThreadPoolMinMaxThreads", "ThreadPoolWorkingThreadCount"),
    *(f"ThreadPoolIO{event}" for event in ("Enqueue", "Dequeue", "Pack")),
    *(f"ThreadPoolWorkerThread{event}" for event in ("Start", "Stop", "Wait")),
    *(f"ThreadPoolWorkerThreadAdjustment{event}" for event in ("Sample", "Adjustment", "Stats")),
)


class JitTotals(Struct):
    """The JIT counters of all threads, which the engine updates."""

    compiled: Inline[JitCounters]


jit_totals = declare_state(JitTotals)


@implements(
    "IsEventSourceLoggingEnabled",
    "EventSource_GetClrConfig",
    "EventPipeInternal_GetProvider",
    "EventPipeInternal_DefineEvent",
)
def report_tracing_disabled() -> int:
    return 0


@implements(
    "DebugDebugger_Log",
    "DebugDebugger_CustomNotification",
    "EventPipeInternal_DeleteProvider",
    f"{_TRACING}.EventPipeEventDispatcher::SendCommand",
    *(f"NativeRuntimeEventSource_Log{event}" for event in _RUNTIME_EVENTS),
)
def discard_event() -> None:
    pass


@implements("EventPipeInternal_CreateProvider")
def create_provider() -> int:
    return _DUMMY_PROVIDER_HANDLE


@implements("EventPipeInternal_EventActivityIdControl")
def control_activity_id(operation: U32, guid: Ptr[int]) -> I32:
    """Get, set or exchange the current thread's activity ID through `guid`, as selected by `operation`.

    CoreLib uses only these three operations.
    """
    activity_id = cast(Thread, get_context()).activity_id
    for index in range(2):
        previous = activity_id[index]
        if operation in (_SET_ACTIVITY, _EXCHANGE_ACTIVITY):
            activity_id[index] = guid[index]
        if operation in (_GET_ACTIVITY, _EXCHANGE_ACTIVITY):
            guid[index] = previous
    return 0


@implements("System.Exception::GetExceptionCount")
def get_exception_count() -> U32:
    return throw_statistics.count


@inline
def _get_jit_counters(by_this_thread: bool) -> JitCounters:
    return get_context().jit_counters if by_this_thread else jit_totals.compiled


@implements("System.Runtime.JitInfo::GetCompiledMethodCount")
def get_compiled_method_count(by_this_thread: bool) -> int:
    return _get_jit_counters(by_this_thread).methods


@implements("System.Runtime.JitInfo::GetCompiledILBytes")
def get_compiled_il_bytes(by_this_thread: bool) -> int:
    return _get_jit_counters(by_this_thread).il_bytes


@implements("System.Runtime.JitInfo::GetCompilationTimeInTicks")
def get_compilation_time(by_this_thread: bool) -> int:
    return _get_jit_counters(by_this_thread).ticks


@implements(
    "System.Runtime.InteropServices.Marshal::GetExceptionPointers",
    "System.Runtime.InteropServices.Marshal::GetExceptionCode",
    "FormatMessageW",
)
def ignore_windows_call() -> int:
    return 0


@implements("GetTypeLoadExceptionMessage")
def get_type_load_format(resource: I32, result: Ptr[str]) -> None:
    result[0] = "Could not load type '{0}' from assembly '{1}'."


@implements("AssemblyNative_ApplyUpdate")
def apply_update() -> None:
    raise InvalidOperationException("The assembly can not be edited or changed.")
