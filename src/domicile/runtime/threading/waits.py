"""Events, semaphores and mutexes, with wait-any and wait-all. Every other wait is built on these.

One lock guards them all, which makes a multiple wait atomic. The signalling thread completes the waits that it
satisfies, so a woken thread does not compete again.
"""

from enum import IntEnum
from typing import NoReturn, cast

from domicile.native.declarations import declare_state, inline, managed, native
from domicile.native.host_abi import INFINITE
from domicile.native.manager_abi import CallbackResult, WaitKind
from domicile.native.primitives import (
    NULL,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_indirect,
    call_indirect_void,
    get_function_address,
    get_struct_size,
    take_address,
    unlikely,
)
from domicile.runtime.control.polls import PollReason, poll_host
from domicile.runtime.gc.handles import GcHandle, free_handle
from domicile.runtime.libc import Mutex, pthread_mutex_unlock
from domicile.runtime.threading.blocking import acquire_mutex, compute_deadline, park_thread, wake_thread
from domicile.runtime.threading.fibers import get_current_fiber, get_thread_time, yield_turn
from domicile.runtime.threading.threads import Thread, get_current_thread
from domicile.runtime.throw_helpers import ManagedException

# Wait results use the Win32 values. The waitable's index is added to the first two.
SIGNALLED, ABANDONED, TIMED_OUT = 0, 0x80, 0x102
INTERRUPTED, PENDING, _ABORTED = -1, -2, -3


class WaitableKind(IntEnum):
    AUTO_RESET_EVENT = 0
    MANUAL_RESET_EVENT = 1
    SEMAPHORE = 2
    MUTEX = 3
    NAMED_MUTEX = 4  # Only `corelib/threading/named_mutexes.py` waits on this kind.


class WaitFlags:
    ALL = 1
    INTERRUPTIBLE = 2
    PRIORITIZED = 4


class Waitable(Struct):
    """A synchronisation object with a queue of waits. A zeroed struct is an unset auto-reset event."""

    kind: WaitableKind
    count: int  # The number of waits that it can satisfy. For a mutex, the owner's recursion count.
    maximum: int
    owner: Thread
    is_abandoned: bool
    next_owned: Waitable  # The next mutex in the owner's list.
    first: WaitNode
    last: WaitNode
    wait_kind: WaitKind
    source: int  # The `Monitor` or `ThreadRecord` that it represents.


class Wait(Struct):
    thread: Thread
    targets: Ptr[Waitable]
    nodes: Ptr[Inline[WaitNode]]
    count: int
    flags: int
    result: int


class WaitNode(Struct):
    """The node of one wait in one waitable's queue."""

    wait: Wait
    previous: WaitNode
    next: WaitNode


class WaitState(Struct):
    lock: Inline[Mutex]
    wait_hook: int  # Native code to call instead of `block_until_complete`, or 0.


@managed("System.Threading.ThreadInterruptedException")
class ThreadInterruptedException(ManagedException):
    pass


waits = declare_state(WaitState)


@inline
def lock_waits() -> None:
    acquire_mutex(waits.lock)


@inline
def unlock_waits() -> None:
    pthread_mutex_unlock(waits.lock)


@inline
def _is_available(target: Waitable, thread: Thread) -> bool:
    return (not target.owner or target.owner is thread) if target.kind == WaitableKind.MUTEX else target.count > 0


@native
def _acquire_waitable(target: Waitable, thread: Thread) -> int:
    if target.kind == WaitableKind.MUTEX:
        if not target.owner:
            target.owner, target.next_owned = thread, cast(Waitable, thread.owned_mutexes)
            thread.owned_mutexes = cast(int, target)
        target.count += 1
        return ABANDONED if atomic_exchange(take_address(target.is_abandoned), False) else SIGNALLED
    if target.kind != WaitableKind.MANUAL_RESET_EVENT:
        target.count -= 1
    return SIGNALLED


@native
def _try_satisfy_wait(wait: Wait) -> int:
    """Acquire the targets of `wait` and return the wait result, or return PENDING if the targets are unavailable."""
    if not wait.flags & WaitFlags.ALL:
        for index in range(wait.count):
            if _is_available(wait.targets[index], wait.thread):
                return _acquire_waitable(wait.targets[index], wait.thread) + index
        return PENDING
    for index in range(wait.count):
        if not _is_available(wait.targets[index], wait.thread):
            return PENDING
    result = SIGNALLED
    for index in range(wait.count):
        result |= _acquire_waitable(wait.targets[index], wait.thread)
    return result


@native
def _enqueue_wait(wait: Wait) -> None:
    for index in range(wait.count):
        target, node = wait.targets[index], wait.nodes[index]
        node.wait = wait
        if wait.flags & WaitFlags.PRIORITIZED:
            node.previous, node.next = NULL, target.first
        else:
            node.previous, node.next = target.last, NULL
        (take_address(node.previous.next) if node.previous else take_address(target.first))[0] = node
        (take_address(node.next.previous) if node.next else take_address(target.last))[0] = node


@native
def complete_wait(wait: Wait, result: int) -> None:
    """Dequeue `wait` and store its `result`, after which the memory of `wait` may be freed at any time."""
    for index in range(wait.count):
        target, node = wait.targets[index], wait.nodes[index]
        (take_address(node.previous.next) if node.previous else take_address(target.first))[0] = node.next
        (take_address(node.next.previous) if node.next else take_address(target.last))[0] = node.previous
    atomic_store(take_address(wait.result), result)


@native
def satisfy_waiters(target: Waitable) -> None:
    """Complete the waits that `target` can now satisfy. The caller must hold the wait lock."""
    node = target.first
    while node and _is_available(target, node.wait.thread):
        wait = node.wait
        while node and node.wait is wait:
            node = node.next
        if (result := _try_satisfy_wait(wait)) != PENDING:
            thread = wait.thread
            # The target may be in the woken thread's frame, but then it has no other waiter.
            complete_wait(wait, result)
            wake_thread(thread)


@native
def release_mutex_fully(mutex: Waitable) -> None:
    """Release `mutex` regardless of its recursion count. The caller must hold the wait lock."""
    link = cast(Ptr[Waitable], take_address(mutex.owner.owned_mutexes))
    while link[0] is not mutex:
        link = take_address(link[0].next_owned)
    link[0] = mutex.next_owned
    mutex.owner, mutex.count = NULL, 0
    satisfy_waiters(mutex)


@native
def abandon_mutexes(thread: Thread) -> None:
    """Abandon the mutexes that the exiting `thread` owns. The caller must hold the wait lock."""
    while mutex := cast(Waitable, thread.owned_mutexes):
        mutex.is_abandoned = True
        release_mutex_fully(mutex)


@native
def _clean_up_waits() -> None:
    """Abandon the mutexes that the exiting current thread owns.

    Acquiring the wait lock also synchronises with the thread that completed the current thread's last wait, and that
    may be about to unpark the current thread.
    """
    lock_waits()
    abandon_mutexes(get_current_thread())
    unlock_waits()


@native
def set_event(event: Waitable) -> None:
    lock_waits()
    event.count = 1
    satisfy_waiters(event)
    unlock_waits()


@native
def wake_all_waiters(condition: Waitable) -> None:
    """Complete all current waits on `condition`, an event that is never set."""
    lock_waits()
    while condition.first:
        thread = condition.first.wait.thread
        complete_wait(condition.first.wait, SIGNALLED)
        wake_thread(thread)
    unlock_waits()


@native
def block_until_complete(wait: Wait, deadline: int, sleep_function: int) -> None:
    """Block the current thread until `wait.result` is no longer PENDING, or until `deadline` (nanoseconds).

    `sleep_function` is 0 to park the thread, or the address of a replacement that returns whether `deadline` expired,
    as a `CallbackResult`.
    """
    thread, is_interruptible, is_timed_out = wait.thread, wait.flags & WaitFlags.INTERRUPTIBLE != 0, False
    while atomic_load(take_address(wait.result)) == PENDING:
        is_aborted = poll_host(PollReason.WAIT if is_interruptible else PollReason.UNSAFE_POLL, 0)
        is_timed_out = is_timed_out or (deadline != INFINITE and get_thread_time() >= deadline)
        if is_aborted or is_timed_out or (is_interruptible and atomic_load(take_address(thread.is_interrupted))):
            lock_waits()
            if wait.result == PENDING:
                thread.is_interrupted &= is_timed_out or is_aborted
                complete_wait(wait, _ABORTED if is_aborted else TIMED_OUT if is_timed_out else INTERRUPTED)
            unlock_waits()
            continue
        thread.is_waiting = is_interruptible
        if get_current_fiber():
            yield_turn(deadline)
        elif sleep_function:
            sleep_result = call_indirect(sleep_function, wait, deadline)
            is_timed_out = sleep_result == CallbackResult.TRUE
            if sleep_result == CallbackResult.FAILED:
                sleep_function = 0
        else:
            park_thread(deadline)
    thread.is_waiting = False


@native
def wait_and_unlock(targets: Ptr[Waitable], count: int, deadline: int, flags: int) -> int:
    """Release the wait lock, wait until `deadline` for the `count` waitables in `targets`, and return the result.

    `flags` is a combination of `WaitFlags`. The caller must hold the wait lock. As on CoreCLR, a pending interrupt
    takes precedence over a signalled target.
    """
    thread, wait = get_current_thread(), allocate_local(Wait)
    thread.on_exit = thread.on_exit or get_function_address(_clean_up_waits)
    wait.thread, wait.targets, wait.count, wait.flags = thread, targets, count, flags
    wait.nodes = cast(Ptr[Inline[WaitNode]], allocate_local_bytes(count * get_struct_size(WaitNode)))
    is_interruptible = flags & WaitFlags.INTERRUPTIBLE != 0
    wait.result = (
        INTERRUPTED
        if is_interruptible and atomic_exchange(take_address(thread.is_interrupted), False)
        else _try_satisfy_wait(wait)
    )
    if wait.result == PENDING:
        _enqueue_wait(wait)
    unlock_waits()
    if atomic_load(take_address(wait.result)) != PENDING:
        return wait.result
    if unlikely(waits.wait_hook):
        call_indirect_void(waits.wait_hook, wait, deadline)
    else:
        block_until_complete(wait, deadline, 0)
    return wait.result


@native
def wait_until_deadline(target: Waitable, deadline: int, flags: int) -> int:
    lock_waits()
    return wait_and_unlock(take_address(target), 1, deadline, flags)


@inline
def wait_with_timeout(target: Waitable, milliseconds: int, flags: int) -> int:
    return throw_if_interrupted(wait_until_deadline(target, compute_deadline(milliseconds), flags))


@native
def _throw_interrupted() -> NoReturn:
    if handle := cast(GcHandle, atomic_exchange(take_address(get_current_thread().interruption), 0)):
        message = cast(str, handle.target)
        free_handle(handle)
        raise ThreadInterruptedException(message)
    raise ThreadInterruptedException


@inline
def throw_if_interrupted(result: int) -> int:
    """Return the wait `result`, or throw if it reports an interrupt or an abort."""
    if result == _ABORTED:
        poll_host(PollReason.WAIT_CANCELLED, 0)
    if result == INTERRUPTED:
        _throw_interrupted()
    return result
