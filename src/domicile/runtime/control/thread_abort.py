"""Abort of a host call, on the thread that runs the call.

An abort is a `ThreadAbortException` that the application's active frames cannot catch. Framework frames can, because
they also restore their state in `catch` blocks. If such a block throws nothing, the abort is rethrown.
"""

from typing import NoReturn, cast

from domicile.native.context import INTERRUPT, HandlerRecord
from domicile.native.declarations import bootstrap, implements, managed, native
from domicile.native.host_abi import AbortStage, Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import (
    NULL,
    Ptr,
    atomic_exchange,
    atomic_store,
    call_c,
    call_indirect,
    get_char_pointer,
    get_frame_address,
    get_static_field_address,
    is_below,
    keep_alive,
    take_address,
)
from domicile.runtime.control.manager_calls import call_host_manager, managers
from domicile.runtime.control.polls import PollReason, get_abort_stage
from domicile.runtime.delegates import Delegate
from domicile.runtime.exceptions import is_abort_exception
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.text import call_to_string
from domicile.runtime.threading.monitors import owns_any_monitor
from domicile.runtime.threading.threads import Thread, get_current_thread, leave_native_state, transition_to_native
from domicile.runtime.throw_helpers import ManagedException

_LOW_BYTE = 0xFF
_COR_E_THREADABORTED = 0x80131530 - (1 << 32)


@managed("System.Threading.ThreadAbortException")
class ThreadAbortException(ManagedException):
    pass


@bootstrap
def _is_in_critical_region(thread: Thread) -> bool:
    """Return whether aborting `thread` could leave shared state inconsistent, or would unwind foreign frames."""
    if thread.lock_count > 0 or thread.initializer_depth or thread.owned_mutexes or owns_any_monitor(thread):
        return True
    record = thread.handlers
    while record and record.previous:
        record = record.previous
    return not record or record.selector != 0


@bootstrap
def _begin_unwinding(thread: Thread) -> None:
    record, host_call = thread.handlers, thread.host_call
    host_call.is_swallowed, host_call.thrown_depth = False, host_call.depth
    while record:
        was_aborted, record.is_aborted, record.aborted_region = record.is_aborted, True, record.region
        record = cast(HandlerRecord, NULL) if was_aborted else record.previous
    if host_call.stage == AbortStage.RUDE:
        atomic_store(take_address(thread.stack_limit), INTERRUPT)
    else:
        host_call.stage = AbortStage.THROWN


@native
def _throw_abort(thread: Thread) -> NoReturn:
    """Throw `ThreadAbortException` on `thread`.

    Unwinding begins before the exception is allocated, so that no poll throws a second abort during the allocation.
    """
    _begin_unwinding(thread)
    # The constructor would look up its message in the resources, which loads ICU.
    exception = cast(ManagedException, allocate_object(get_core_method_table(ThreadAbortException)))
    exception._message, exception._HResult = "The host has aborted the call.", _COR_E_THREADABORTED
    raise exception


@bootstrap
def _check_signals(thread: Thread) -> None:
    if atomic_exchange(take_address(thread.host_call.has_pending_signals), False):
        frame = transition_to_native()
        call_c(managers.check_signals)
        leave_native_state(frame)


@native
def _report_failure(thread: Thread, callback: Callback, detail: int) -> bool:
    """Report a failure of `thread` to the host through `callback`, and return whether the host aborts the call.

    `detail` is the callback's first argument, such as an exit code. The host may also terminate the domain.
    """
    host_call = thread.host_call
    call_host_manager(
        callback, detail, host_call.serial if host_call.depth else 0, 1 if _is_in_critical_region(thread) else 0
    )
    return host_call.depth != 0 and get_abort_stage(host_call) != AbortStage.NONE


@bootstrap
def _is_stack_exhausted(thread: Thread, size: int) -> bool:
    """Return whether `thread` has at most `size` bytes of stack left.

    A manager that handles an overflow may use the entire stack reserve, and `finally` blocks may use half of the
    reserve.
    """
    host_call, end = thread.host_call, thread.stack_end
    if get_abort_stage(host_call) == AbortStage.THROWN:
        end = (end + thread.stack_floor) // 2
    return not host_call.is_reporting_overflow and not is_below(size, max(get_frame_address() - end, 0))


@native
def _handle_stack_overflow(thread: Thread) -> None:
    thread.host_call.is_reporting_overflow = True
    is_aborted = _report_failure(thread, Callback.FAILURES_STACK_OVERFLOW, 0)
    thread.host_call.is_reporting_overflow = False
    if is_aborted:
        _throw_abort(thread)


@native
def handle_host_request(reason: PollReason, detail: int) -> int:
    """Handle the host's pending signals and aborts for the current thread, at a poll with the given `reason`.

    `detail` is the exit code for `EXIT`, or the stack bytes needed for `INSUFFICIENT_STACK`. `PollReason` defines the
    result for each `reason`.
    """
    thread = get_current_thread()
    host_call = thread.host_call
    if reason == PollReason.OUT_OF_MEMORY:
        if _report_failure(thread, Callback.FAILURES_OUT_OF_MEMORY, 0):
            _begin_unwinding(thread)
            return 1
        return 0
    if reason == PollReason.WAIT_CANCELLED or (
        reason == PollReason.EXIT and _report_failure(thread, Callback.FAILURES_EXIT, detail)
    ):
        _throw_abort(thread)
    if not host_call.depth or reason == PollReason.EXIT:
        return 0
    _check_signals(thread)
    if reason in (PollReason.POLL, PollReason.INSUFFICIENT_STACK) and _is_stack_exhausted(thread, detail):
        _handle_stack_overflow(thread)
        return 0
    host_call.is_stage_acknowledged, stage = True, get_abort_stage(host_call)
    if stage == AbortStage.NONE or (stage == AbortStage.THROWN and not host_call.is_swallowed):
        return 0
    # For example, `Parallel.For` joining its workers.
    is_cleanup_wait = stage == AbortStage.THROWN and reason == PollReason.WAIT
    if reason == PollReason.UNSAFE_POLL or is_cleanup_wait or _is_in_critical_region(thread):
        atomic_store(take_address(thread.stack_limit), INTERRUPT)
        return 0
    if reason == PollReason.CALLBACK_FAILED:
        _begin_unwinding(thread)
    elif reason != PollReason.WAIT:
        _throw_abort(thread)
    return 1


@native
def precompile_abort_path(argument_slots: int) -> None:
    """Throw and catch an abort exception, so that the abort path is compiled before the first real abort.

    `argument_slots` is unused, since the host passes no arguments.
    """
    thread = get_current_thread()
    handle_host_request(PollReason.WAIT, 0)
    try:
        _throw_abort(thread)
    except Exception:
        return


@implements("System.Runtime.ExceptionServices.ExceptionHandling::IsHandledByGlobalHandler")
def is_handled_by_global_handler(exception: ManagedException) -> bool:
    """Pass the unhandled `exception` to the global handlers, and return whether execution continues.

    This function is the outermost exception filter of threads, work items and finalizers.
    """
    if is_abort_exception(exception):  # The framework rethrows unobserved exceptions on the pool.
        return True
    handler = cast(
        Ptr[Delegate], get_static_field_address("System.Runtime.ExceptionServices.ExceptionHandling::s_handler")
    )[0]
    if handler is not NULL and call_indirect(handler._methodPtr, handler._target, exception) & _LOW_BYTE:
        return True
    if not managers.failures:
        return False
    text = call_to_string(exception)
    result = call_host_manager(Callback.FAILURES_UNHANDLED_EXCEPTION, cast(int, get_char_pointer(text)), len(text), 0)
    keep_alive(text)
    return result == CallbackResult.TRUE
