"""The first pass of exception dispatch, which runs filters and finds the handler before any frame is unwound.

Compiled code performs the second pass. Each call returns a flag with its result. A frame that sees the flag set runs
its `finally` blocks, and enters a handler only if `Context.catcher` names that handler.
"""

from typing import NoReturn, cast

from domicile.native.context import CLAUSE_SHIFT, get_context, propagate_exception
from domicile.native.declarations import calls, declare_state, helper, inline, managed, native, request
from domicile.native.host_abi import Callback
from domicile.native.objects import get_core_method_table, get_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    call_indirect,
    call_indirect_void,
    external,
    fetch_add,
    get_data_pointer,
    get_frame_address,
    get_static_field_address,
    keep_alive,
    take_address,
    unlikely,
)
from domicile.runtime.arenas import arenas, find_collectible_arena, get_arena_anchor
from domicile.runtime.control.manager_calls import call_host_manager, event_subscriptions
from domicile.runtime.delegates import Delegate
from domicile.runtime.gc.allocation import allocate_vector
from domicile.runtime.libc import abort, memmove
from domicile.runtime.stacks import StackWalk, advance_stack_walk, begin_walk
from domicile.runtime.text import call_to_string, print_error
from domicile.runtime.threading.threads import get_current_thread
from domicile.runtime.throw_helpers import ManagedException, NullReferenceException, RuntimeWrappedException

# An exception's `_stackTrace` is a `nint[]`: a count, and that many return addresses.
ENDS_FOREIGN_TRACE = 1 << 62  # Flags the last trace address before the exception was rethrown elsewhere.
_INITIAL_TRACE_LENGTH = 14
_MAX_ABORT_FRAMES = 200
_ABORT_CODE = 1
_LOW_32_BITS = 0xFFFF_FFFF


@managed("System.Exception")
class _ExceptionFields(Managed):
    _watsonBuckets: list[object]  # Unused on Linux, and copied with the trace. Holds a linked list of anchors.
    _xcode: I32  # Unused on Linux. `_ABORT_CODE` once the exception has reached an aborted frame.


class ThrowStatistics(Struct):
    count: int


throw_statistics = declare_state(ThrowStatistics)


@calls("System.Runtime.ExceptionServices.FirstChanceExceptionEventArgs::.ctor")
def _create_first_chance_arguments(exception: ManagedException) -> object:
    external()


@calls("System.AppContext::OnUnhandledException")
def _raise_unhandled_event(exception: object) -> None:
    external()


@request
def prepare_to_abort() -> None:
    """Request that the engine save its code cache and image before the process aborts."""
    external()


@inline
def _append_to_trace(exception: ManagedException, address: int) -> None:
    trace = cast(list[int], exception._stackTrace)
    if unlikely(trace is NULL or trace[0] + 1 >= len(trace)):
        length = _INITIAL_TRACE_LENGTH if trace is NULL else 2 * len(trace)
        new_trace = cast(list[int], allocate_vector(get_core_method_table("System.IntPtr[]"), length, WORD_BYTES))
        if trace is not NULL:
            memmove(cast(int, get_data_pointer(new_trace)), cast(int, get_data_pointer(trace)), len(trace) * WORD_BYTES)
        exception._stackTrace = trace = new_trace
    # Another thread may be throwing the same object, so the count is read once and checked.
    count = min(trace[0] + 1, len(trace) - 1)
    trace[count] = address
    trace[0] = count
    if unlikely(arenas.region_size):
        _retain_traced_code(cast(_ExceptionFields, exception), address)


@native
def _retain_traced_code(exception: _ExceptionFields, address: int) -> None:
    """Keep the arena that owns `address` alive for the lifetime of `exception`.

    The exception's stack trace stores only code addresses.
    """
    arena, link = find_collectible_arena(address), exception._watsonBuckets
    while arena and link is not NULL and link[0] is not arena.anchor:
        link = cast(list[object], link[1])
    if arena and link is NULL:
        link = cast(list[object], allocate_vector(get_core_method_table("System.Object[]"), 2, WORD_BYTES))
        link[0], link[1] = get_arena_anchor(arena), exception._watsonBuckets
        exception._watsonBuckets = link


@native
def _raise_first_chance_event(listeners: Delegate, exception: ManagedException) -> None:
    """Raise `FirstChanceException` for `exception` on `listeners`, ignoring any exception that a listener throws."""
    try:
        call_indirect_void(listeners._methodPtr, listeners._target, NULL, _create_first_chance_arguments(exception))
    except Exception:
        return


@native
def _notify_host(exception: ManagedException) -> None:
    message = exception._message
    call_host_manager(Callback.EVENTS_EXCEPTION, cast(int, get_method_table(exception)), cast(int, message), 0)
    keep_alive(message)


@native
def _dispatch_exception(exception: ManagedException) -> NoReturn:
    thread, walk = get_context(), allocate_local(StackWalk)
    begin_walk(walk, get_frame_address())
    record, clause = thread.handlers, 0
    fetch_add(take_address(throw_statistics.count), 1)
    listeners = cast(Ptr[Delegate], get_static_field_address("System.AppContext::FirstChanceException"))[0]
    while True:
        # Filters see the trace as far as their own frame.
        while (not record or walk.frame < cast(int, record)) and (address := advance_stack_walk(walk)):
            _append_to_trace(exception, address)
        if unlikely(listeners):
            _raise_first_chance_event(listeners, exception)
            listeners = NULL
        if not record:
            _report_unhandled_exception(exception)
            break
        if unlikely(record.is_aborted):
            cast(_ExceptionFields, exception)._xcode, get_current_thread().host_call.is_swallowed = _ABORT_CODE, False
        clause = call_indirect(record.selector, record, exception) & _LOW_32_BITS if record.selector else 1
        if clause:
            break
        record = record.previous
    thread.exception = exception
    thread.catcher = cast(int, record) + (clause << CLAUSE_SHIFT)
    propagate_exception()


@native
def _report_unhandled_exception(exception: ManagedException) -> None:
    """Print the unhandled `exception`.

    As on CoreCLR, `finally` blocks then run, and the thread's outermost frame aborts.
    """
    try:
        _raise_unhandled_event(exception)
        print_error(f"Unhandled exception. {call_to_string(exception)}\n")
    except Exception:
        print_error("Unhandled exception. Cannot print it, because its ToString() failed.\n")


@helper
def abort_on_unhandled_exception() -> NoReturn:
    prepare_to_abort()
    abort()


@helper
def throw(thrown: object) -> NoReturn:
    """Throw the object `thrown` with a new stack trace, wrapping `thrown` if it is not an exception."""
    if thrown is NULL:
        raise NullReferenceException
    exception = thrown if isinstance(thrown, ManagedException) else RuntimeWrappedException(thrown)
    thread, trace = get_context(), cast(list[int], exception._stackTrace)
    if not thread.keeps_trace:
        exception._stackTrace = NULL
    elif trace is not NULL and trace[0]:
        trace[trace[0]] |= ENDS_FOREIGN_TRACE
    thread.keeps_trace = False
    if unlikely(event_subscriptions.exceptions):
        _notify_host(exception)
    _dispatch_exception(exception)


@helper
def rethrow_exception(exception: ManagedException) -> NoReturn:
    _dispatch_exception(exception)


@helper
def rethrow_abort(exception: ManagedException) -> NoReturn:
    """Rethrow the abort `exception` after an async method has stored it in its task.

    The stack trace is truncated, because each of possibly thousands of async callers copies it.
    """
    trace = cast(list[int], exception._stackTrace)
    if trace is not NULL and trace[0] > _MAX_ABORT_FRAMES:
        exception._stackTrace = NULL
        for index in range(_MAX_ABORT_FRAMES):
            _append_to_trace(exception, trace[index + 1])
    _dispatch_exception(exception)


@inline
def is_abort_exception(exception: ManagedException) -> bool:
    return cast(_ExceptionFields, exception)._xcode == _ABORT_CODE


@helper
def unwrap_exception(exception: ManagedException) -> object:
    """Return the object that `exception` wraps, if any, for handlers compiled without `WrapNonExceptionThrows`."""
    return exception._wrappedException if isinstance(exception, RuntimeWrappedException) else exception
