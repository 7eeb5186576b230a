"""`System.Diagnostics.Debugger`. No managed debugger can attach, so calls go to the host's `debugging` manager."""

from typing import cast

from domicile.corelib.reflection.stack_traces import capture_trace
from domicile.native.declarations import calls, declare_state, implements, managed, native
from domicile.native.host_abi import Callback
from domicile.native.primitives import I32, Managed, Struct, external, get_data_pointer, get_frame_address, keep_alive
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.text import decode_and_free_utf8


class DebuggerHooks(Struct):
    """The optional methods that the `debugging` manager implements."""

    names_threads: bool
    logs: bool
    breaks: bool


@managed("System.Threading.Thread")
class _ThreadIdentity(Managed):
    _name: str
    _managedThreadId: I32


debugger_hooks = declare_state(DebuggerHooks)


@calls("System.Threading.Thread::get_CurrentThread")
def _get_managed_thread() -> _ThreadIdentity:
    external()


@implements("DebugDebugger_IsManagedDebuggerAttached", "DebugDebugger_Launch")
def is_debugger_attached() -> I32:
    return 1 if debugger_hooks.breaks else 0


@implements("DebugDebugger_IsLoggingHelper")
def is_logging() -> I32:
    return 1 if debugger_hooks.logs else 0


@implements("System.Diagnostics.Debugger::LogInternal")
def log_message(level: I32, category: str, message: str) -> None:
    if debugger_hooks.logs:
        call_host_manager(Callback.DEBUGGING_LOG, level, cast(int, category), cast(int, message))
        keep_alive(category)
        keep_alive(message)


@implements("DebugDebugger_Break")
def report_breakpoint() -> None:
    if debugger_hooks.breaks:
        thread, trace = _get_managed_thread(), capture_trace(get_frame_address())
        name = thread._name
        call_host_manager(
            Callback.DEBUGGING_BREAK, thread._managedThreadId, cast(int, name), cast(int, get_data_pointer(trace))
        )
        keep_alive(name)
        keep_alive(trace)


@native
def apply_host_thread_name(instance: object) -> None:
    """Let the `debugging` manager rename `instance`, the `Thread` object of the newly started current thread."""
    thread = cast(_ThreadIdentity, instance)
    name = thread._name
    if (host_name := call_host_manager(Callback.DEBUGGING_NAME, thread._managedThreadId, cast(int, name), 0)) > 0:
        thread._name = decode_and_free_utf8(cast(bytes, host_name))
    keep_alive(name)
