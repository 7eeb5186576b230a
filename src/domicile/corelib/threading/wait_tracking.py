"""Tracks waits for the host's `sync` manager. This module is linked only if the host has one."""

from typing import Annotated, cast

from domicile.corelib.threading.threads import ThreadRecord, get_thread_object
from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state, managed, native
from domicile.native.host_abi import INFINITE, Callback
from domicile.native.manager_abi import CallbackResult, WaitKind
from domicile.native.objects import get_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    U32,
    Embedded,
    Inline,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    atomic_exchange,
    atomic_load,
    get_char_pointer,
    get_function_address,
    get_static_field_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.casts import get_display_name
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.gc.handles import HandleKind, allocate_handle
from domicile.runtime.libc import memmove, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.threading.blocking import park_thread, parking, unpark_thread, wake_thread
from domicile.runtime.threading.fibers import get_current_fiber, get_thread_time
from domicile.runtime.threading.monitors import Monitor
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    Thread,
    create_thread,
    enter_managed_state,
    get_current_thread,
    get_or_attach_context,
    leave_native_state,
    threads,
    transition_to_native,
)
from domicile.runtime.threading.waits import (
    INTERRUPTED,
    PENDING,
    Wait,
    WaitableKind,
    WaitFlags,
    block_until_complete,
    complete_wait,
    lock_waits,
    unlock_waits,
    waits,
)

_MAX_LABEL_LENGTH = 120
_RELAY_STACK_BYTES = 8 << 20  # The host's manager runs on this stack.
_OBJECT_KIND_LOCK = 2  # `ThreadBlockingInfo.ObjectKind`


@managed("System.Threading.Lock")
class _Lock(Managed):
    _owningThreadId: U32  # The operating system's thread ID.


@managed("System.Threading.ThreadBlockingInfo")
class _BlockingInfo(Struct):
    _objectPtr: int
    _objectKind: I32


class TrackedWait(Struct):
    """The description of one pending wait, stored in the stack frame of the waiting thread.

    The strings are stored inline, so that a copy can outlive the frame.
    """

    managed_id: int
    owner_id: int  # The owner when last observed, or 0.
    wait_kind: WaitKind
    nanoseconds: int  # The timeout, or `FOREVER`.
    can_fail: bool
    name_length: int
    name: Annotated[Ptr[U16], Embedded(_MAX_LABEL_LENGTH)]
    target_name_length: int
    target_name: Annotated[Ptr[U16], Embedded(_MAX_LABEL_LENGTH)]
    wait: Wait
    lock: _Lock
    next: TrackedWait


class WaitTracker(Struct):
    first: TrackedWait  # The list is guarded by the lock of `runtime.threading.waits`.
    host_sleeps: bool


wait_tracker = declare_state(WaitTracker)


@native
def _get_remaining_time(deadline: int) -> int:
    return INFINITE if deadline == INFINITE else max(deadline - get_thread_time(), 0)


@native
def _write_label(label: Ptr[U16], text: str) -> int:
    length = 0 if text is NULL else min(len(text), _MAX_LABEL_LENGTH)
    if length:
        memmove(cast(int, label), cast(int, get_char_pointer(text)), 2 * length)
    return length


@bootstrap
def _find_managed_id(serial: int, system_id: int) -> int:
    """Return the managed ID of the thread with `serial` or `system_id`, or 0 if it has exited."""
    managed_id = 0
    frame = transition_to_native()
    pthread_mutex_lock(threads.lock)
    thread = threads.first
    while thread:
        if thread.serial == serial or (system_id and thread.system_id == system_id):
            managed_id = thread.managed_id
        thread = thread.next
    pthread_mutex_unlock(threads.lock)
    leave_native_state(frame)
    return managed_id


@native
def _find_owner_id(tracked_wait: TrackedWait) -> int:
    """Return the managed ID of the thread that `tracked_wait` waits for, or 0.

    The caller holds the wait lock, so no blocked thread can release a lock that it owns.
    """
    wait = tracked_wait.wait
    if tracked_wait.wait_kind == WaitKind.MONITOR:
        return _find_managed_id(atomic_load(take_address(cast(Monitor, wait.targets[0].source).owner)), 0)
    if tracked_wait.wait_kind == WaitKind.LOCK:
        return _find_managed_id(0, tracked_wait.lock._owningThreadId)
    if tracked_wait.wait_kind == WaitKind.JOIN:
        return get_thread_object(cast(ThreadRecord, wait.targets[0].source))._managedThreadId
    if tracked_wait.wait_kind == WaitKind.INITIALIZER:
        running_thread = cast(Thread, atomic_load(take_address(wait.thread.awaited_initializer.running_thread)))
        return _find_managed_id(running_thread.serial, 0) if running_thread else 0
    for index in range(wait.count if wait.count == 1 or wait.flags & WaitFlags.ALL else 0):
        if (owner := wait.targets[index].owner) and owner is not wait.thread:
            return owner.managed_id
    return 0


@native
def _fill_tracked_wait(tracked_wait: TrackedWait, wait: Wait, deadline: int) -> None:
    target, record = wait.targets[0], cast(ThreadRecord, wait.thread.record)
    info = cast(Ptr[_BlockingInfo], get_static_field_address("System.Threading.ThreadBlockingInfo::t_first"))[0]
    tracked_wait.wait, tracked_wait.managed_id, tracked_wait.wait_kind = wait, wait.thread.managed_id, target.wait_kind
    tracked_wait.can_fail = wait.flags & WaitFlags.INTERRUPTIBLE != 0
    tracked_wait.nanoseconds = _get_remaining_time(deadline)
    tracked_wait.name_length = _write_label(tracked_wait.name, get_thread_object(record)._name)
    if target.wait_kind in (WaitKind.MONITOR, WaitKind.PULSE):
        instance = cast(object, cast(Monitor, target.source).address)
        tracked_wait.target_name_length = _write_label(
            tracked_wait.target_name, get_display_name(get_method_table(instance))
        )
    elif target.wait_kind == WaitKind.INITIALIZER:
        tracked_wait.target_name_length = _write_label(
            tracked_wait.target_name, wait.thread.awaited_initializer.type_name
        )
    elif target.kind == WaitableKind.MUTEX:
        tracked_wait.wait_kind = WaitKind.MUTEX
    elif target.wait_kind == WaitKind.HANDLE and info and info._objectKind == _OBJECT_KIND_LOCK:
        tracked_wait.wait_kind, tracked_wait.lock = WaitKind.LOCK, cast(Ptr[_Lock], info._objectPtr)[0]


@native
def _sleep_in_host(wait: Wait, deadline: int) -> int:
    """Block the thread of `wait` in the `sync` manager. Return whether `deadline` expired, as a `CallbackResult`."""
    thread = wait.thread
    result: int = CallbackResult.FALSE
    was_asleep = atomic_exchange(take_address(thread.sleeps_in_host), True)
    if not atomic_exchange(take_address(thread.permit), 0):
        result = call_host_manager(Callback.SYNC_SLEEP, thread.managed_id, _get_remaining_time(deadline), 0)
    thread.sleeps_in_host = was_asleep
    if was_asleep:  # This wait is nested in another host sleep, whose wake-up it may have consumed.
        unpark_thread(thread)
    return result if deadline != INFINITE else min(result, CallbackResult.FALSE)


@native
def _block_with_tracking(wait: Wait, deadline: int) -> None:
    """Report `wait` to the `sync` manager, then block until it completes or `deadline` passes."""
    thread, tracked_wait = wait.thread, allocate_local(TrackedWait)
    if thread.is_reporting or thread.is_detaching or not thread.record:
        block_until_complete(wait, deadline, 0)
        return
    thread.is_reporting = True  # Suppresses reports of waits that occur while calling the manager.
    _fill_tracked_wait(tracked_wait, wait, deadline)
    lock_waits()
    tracked_wait.next, wait_tracker.first = wait_tracker.first, tracked_wait
    tracked_wait.owner_id = _find_owner_id(tracked_wait) if wait.result == PENDING else 0
    unlock_waits()
    call_host_manager(Callback.SYNC_WAIT, cast(int, tracked_wait), 0, 0)
    thread.is_reporting = False
    block_until_complete(
        wait,
        deadline,
        get_function_address(_sleep_in_host) if wait_tracker.host_sleeps and not get_current_fiber() else 0,
    )
    lock_waits()
    link: Ptr[TrackedWait] = take_address(wait_tracker.first)
    while link[0] is not tracked_wait:
        link = take_address(link[0].next)
    link[0] = tracked_wait.next
    unlock_waits()


@native
def _take_pending_wake() -> int:
    lock_waits()
    tracked_wait = wait_tracker.first
    while tracked_wait and not atomic_exchange(take_address(tracked_wait.wait.thread.needs_waking), False):
        tracked_wait = tracked_wait.next
    managed_id = tracked_wait.managed_id if tracked_wait else 0
    unlock_waits()
    return managed_id


@c_entry
def _relay_wakes() -> None:
    """Run the relay thread, which forwards wake-ups to the host's `sync` manager.

    An unparking thread cannot call the manager directly, since it holds locks under which no manager may run.
    """
    set_context(get_or_attach_context())
    enter_managed_state(allocate_local(ReversePInvokeFrame))
    atomic_exchange(take_address(parking.relay_thread), get_current_thread())
    while True:
        while managed_id := _take_pending_wake():
            call_host_manager(Callback.SYNC_WAKE, managed_id, 0, 0)
        park_thread(INFINITE)


@native
def enable_wait_tracking(host_sleeps: bool) -> bool:
    wait_tracker.host_sleeps, waits.wait_hook = host_sleeps, get_function_address(_block_with_tracking)
    return not host_sleeps or create_thread(get_function_address(_relay_wakes), 0, _RELAY_STACK_BYTES)


@native
def copy_waits(copies: Ptr[Inline[TrackedWait]], capacity: int) -> int:
    """Copy an atomic snapshot of up to `capacity` pending waits to `copies`, and return their total count."""
    lock_waits()
    tracked_wait, count = wait_tracker.first, 0
    while tracked_wait:
        if tracked_wait.wait.result == PENDING:
            if count < capacity:
                memmove(cast(int, copies[count]), cast(int, tracked_wait), get_struct_size(TrackedWait))
                copies[count].owner_id = _find_owner_id(tracked_wait)
            count += 1
        tracked_wait = tracked_wait.next
    unlock_waits()
    return count


@native
def fail_wait(managed_id: int, reason: str) -> bool:
    lock_waits()
    tracked_wait = wait_tracker.first
    while tracked_wait and (tracked_wait.managed_id != managed_id or tracked_wait.wait.result != PENDING):
        tracked_wait = tracked_wait.next
    has_failed = tracked_wait is not NULL and tracked_wait.can_fail
    if has_failed:
        thread = tracked_wait.wait.thread
        thread.interruption = cast(int, allocate_handle(HandleKind.STRONG, reason, NULL))
        complete_wait(tracked_wait.wait, INTERRUPTED)
        wake_thread(thread)
    unlock_waits()
    return has_failed
