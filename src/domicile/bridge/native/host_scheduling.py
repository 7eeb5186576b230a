"""Runs managed threads and work items on host threads, for the scheduling managers.

Python calls the functions that take argument slots like thunks.
"""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.corelib.threading.thread_pool import query_completion_source, request_portable_worker
from domicile.corelib.threading.threads import (
    get_current_record,
    get_thread_object,
    handle_thread_exit,
    run_managed_thread,
)
from domicile.corelib.threading.wait_tracking import TrackedWait, copy_waits, enable_wait_tracking, fail_wait
from domicile.native.declarations import calls, managed, native
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult, CompletionSource
from domicile.native.objects import get_method_table
from domicile.native.primitives import (
    NULL,
    Inline,
    Managed,
    Ptr,
    allocate_local,
    call_indirect_void,
    external,
    get_function_address,
)
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.exceptions import abort_on_unhandled_exception
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.threading.fibers import add_fiber, fibers, remove_fiber, wait_for_turn
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    enter_managed_state,
    free_thread_statics,
    get_current_thread,
    leave_managed_state,
)
from domicile.runtime.throw_helpers import InvalidOperationException


@managed("System.Threading.Tasks.Task")
class _Task(Managed):
    pass


@calls("System.Threading.ThreadPoolWorkQueue::Dispatch")
def _dispatch_queue() -> bool:
    external()


@calls("System.Threading.ThreadPoolWorkQueue::DispatchWorkItem")
def _dispatch_item(item: object, thread: object) -> None:
    external()


@calls("System.Threading.ExecutionContext::ResetThreadPoolThread")
def _reset_contexts(thread: object) -> None:
    external()


@native
def call_as_task(code: int, slots: Ptr[Inline[ArgumentSlot]]) -> None:
    """Call `code` with `slots` on a thread that has a managed ID, and as a fiber if fibers are enabled."""
    record = get_current_record()
    if not fibers.is_on or record.fiber.is_registered:
        call_indirect_void(code, slots)
        return
    add_fiber(record.fiber, get_current_thread().managed_id)
    try:
        wait_for_turn(record.fiber)
        call_indirect_void(code, slots)
    finally:
        remove_fiber(record.fiber)


@native
def _run_as_managed_thread(code: int, argument: int) -> None:
    """Call `code` with `argument` under managed thread semantics: no timeout, and fatal unhandled exceptions."""
    host_call, callback, has_returned = get_current_thread().host_call, allocate_local(ReversePInvokeFrame), False
    host_call.depth -= 1
    enter_managed_state(callback)
    try:
        call_indirect_void(code, argument)
        has_returned = True
    finally:
        if not has_returned:
            abort_on_unhandled_exception()
    leave_managed_state(callback)
    host_call.depth += 1


@native
def _reset_thread_identity() -> None:
    thread = get_current_thread()
    free_thread_statics(thread)
    handle_thread_exit()
    thread.record, thread.managed_id, thread.on_exit, thread.is_interrupted = 0, 0, 0, False


@native
def run_thread(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    if get_current_thread().native_frame:
        raise InvalidOperationException("A managed thread cannot run on a thread that is in a call from its domain.")
    _reset_thread_identity()
    _run_as_managed_thread(get_function_address(run_managed_thread), slots[1].value)
    _reset_thread_identity()


@native
def _execute_work_item(handle: GcHandle) -> None:
    record = get_current_record()
    thread, was_host_thread = get_thread_object(record), record.is_host_worker
    execution, synchronization, was_pool = (
        thread._executionContext,
        thread._synchronizationContext,
        thread._isThreadPool,
    )
    thread._executionContext, thread._synchronizationContext = NULL, NULL
    record.is_host_worker = thread._isThreadPool = True
    if handle:
        item = cast(object, handle.target)
        free_handle(handle)
        _dispatch_item(item, thread)
        _reset_contexts(thread)
    else:
        _dispatch_queue()
    thread._executionContext, thread._synchronizationContext = execution, synchronization
    record.is_host_worker, thread._isThreadPool = was_host_thread, was_pool


@native
def run_work_item(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    """Run the work item whose handle is in `slots[1]`.

    If the handle is 0, run the next work item in the thread pool's queue.
    """
    _run_as_managed_thread(get_function_address(_execute_work_item), slots[1].value)


@native
def request_builtin_worker(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    request_portable_worker()


@native
def offer_completion(item: object) -> int:
    """Submit the work `item` to the `io` manager. Return 1 if the manager will run `item`, and otherwise 0."""
    source = CompletionSource.NONE if isinstance(item, _Task) else query_completion_source(get_method_table(item))
    if source == CompletionSource.NONE:
        return 0
    handle = allocate_handle(HandleKind.STRONG, item, NULL)
    if call_host_manager(Callback.IO_COMPLETION, source, cast(int, handle), 0) == CallbackResult.TRUE:
        return 1
    free_handle(handle)
    return 0


@native
def start_wait_tracking(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = 1 if enable_wait_tracking(slots[1].value != 0) else 0


@native
def list_waits(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = copy_waits(cast(Ptr[Inline[TrackedWait]], slots[1].value), slots[2].value)


@native
def fail_one_wait(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = 1 if fail_wait(slots[1].value, cast(str, slots[2].value)) else 0
