"""`WaitHandle`, and the Win32 functions behind events, semaphores and mutexes. A handle is a `Waitable`'s address."""

from typing import cast

from domicile.corelib.threading.named_mutexes import (
    NamedMutex,
    close_named_mutex,
    open_named_mutex,
    release_named_mutex,
    wait_for_named_mutex,
)
from domicile.corelib.threading.threads import get_current_record
from domicile.corelib.win32 import Win32Error
from domicile.native.declarations import implements, managed, native
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import I32, U16, U32, Inline, Ptr, Struct, get_struct_size, take_address
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.libc import get_errno_pointer
from domicile.runtime.threading.blocking import compute_deadline
from domicile.runtime.threading.threads import get_current_thread
from domicile.runtime.threading.waits import (
    Waitable,
    WaitableKind,
    WaitFlags,
    lock_waits,
    release_mutex_fully,
    satisfy_waiters,
    set_event,
    throw_if_interrupted,
    unlock_waits,
    wait_and_unlock,
    wait_until_deadline,
    wait_with_timeout,
    wake_all_waiters,
)
from domicile.runtime.throw_helpers import ApplicationException, ManagedException, PlatformNotSupportedException

_MANUAL_RESET, _INITIALLY_SET = 1, 2


class LowLevelMonitor(Struct):
    """The monitor on which the thread pool's locks are built.

    A thread that waited on a C library monitor could be neither unparked nor scheduled.
    """

    unlocked_event: Inline[Waitable]  # Set while no thread holds the monitor.
    signal: Inline[Waitable]


@managed("System.DuplicateWaitObjectException")
class DuplicateWaitObjectException(ManagedException):
    pass


@native
def _create_waitable(kind: WaitableKind, count: int, maximum: int) -> Waitable:
    waitable = cast(Waitable, allocate_native_memory(get_struct_size(Waitable)))
    waitable.kind, waitable.count, waitable.maximum = kind, count, maximum
    get_errno_pointer()[0] = 0
    return waitable


@native
def _set_win32_result(error: int) -> I32:
    get_errno_pointer()[0] = error
    return 0 if error else 1


@implements("CreateEventExW")
def create_event(security: int, name: Ptr[U16], flags: U32) -> Waitable:
    kind = WaitableKind.MANUAL_RESET_EVENT if flags & _MANUAL_RESET else WaitableKind.AUTO_RESET_EVENT
    return _create_waitable(kind, 1 if flags & _INITIALLY_SET else 0, 1)


@implements("CreateSemaphoreExW")
def create_semaphore(security: int, count: I32, maximum: I32) -> Waitable:
    return _create_waitable(WaitableKind.SEMAPHORE, count, maximum)


@implements("PAL_CreateMutexW")
def create_mutex(is_owned: I32, name: Ptr[U16], is_private: I32) -> Waitable:
    if name and name[0]:
        get_current_record()
        return open_named_mutex(name, is_private != 0, True, is_owned != 0)
    mutex = _create_waitable(WaitableKind.MUTEX, 0, 0)
    if is_owned:
        wait_for_handle(mutex, 0, 1)
    get_errno_pointer()[0] = 0
    return mutex


@implements("CloseHandle")
def close_handle(waitable: Waitable) -> I32:
    """Free `waitable`. It has no waiters, since a wait keeps the `SafeHandle` open."""
    if waitable.kind == WaitableKind.NAMED_MUTEX:
        close_named_mutex(cast(NamedMutex, waitable))
        return 1
    lock_waits()
    if waitable.owner:
        release_mutex_fully(waitable)
    unlock_waits()
    free_native_memory(cast(int, waitable))
    return 1


@native
def _signal_waitable_locked(waitable: Waitable, count: int) -> int:
    """Signal `waitable` `count` times, and return a Win32 error code. The caller holds the wait lock."""
    if waitable.kind == WaitableKind.MUTEX:
        if waitable.owner is not get_current_thread():
            return Win32Error.NOT_OWNER
        waitable.count -= 1
        if not waitable.count:
            release_mutex_fully(waitable)
        return 0
    if waitable.kind == WaitableKind.SEMAPHORE and waitable.count + count > waitable.maximum:
        return Win32Error.TOO_MANY_POSTS
    waitable.count = min(waitable.count + count, waitable.maximum)
    satisfy_waiters(waitable)
    return 0


@implements("ReleaseSemaphore")
def release_semaphore(waitable: Waitable, count: I32, previous: Ptr[I32]) -> I32:
    lock_waits()
    previous[0] = waitable.count
    error = _signal_waitable_locked(waitable, count)
    unlock_waits()
    return _set_win32_result(error)


@implements("SetEvent", "ReleaseMutex")
def signal_handle(waitable: Waitable) -> I32:
    if waitable.kind == WaitableKind.NAMED_MUTEX:
        return _set_win32_result(0 if release_named_mutex(cast(NamedMutex, waitable)) else Win32Error.NOT_OWNER)
    lock_waits()
    error = _signal_waitable_locked(waitable, 1)
    unlock_waits()
    return _set_win32_result(error)


@implements("ResetEvent")
def reset_event(event: Waitable) -> I32:
    if event.kind in (WaitableKind.SEMAPHORE, WaitableKind.MUTEX, WaitableKind.NAMED_MUTEX):
        return _set_win32_result(Win32Error.INVALID_HANDLE)
    lock_waits()
    event.count = 0
    unlock_waits()
    return 1


@implements("WaitHandle_WaitOneCore")
def wait_for_handle(waitable: Waitable, milliseconds: I32, is_trivial: I32) -> I32:
    flags = 0 if is_trivial else WaitFlags.INTERRUPTIBLE
    if waitable.kind == WaitableKind.NAMED_MUTEX:
        get_current_record()  # Ensures that the thread abandons the mutex when it exits.
        return wait_for_named_mutex(cast(NamedMutex, waitable), milliseconds, flags)
    return wait_with_timeout(waitable, milliseconds, flags)


@implements("WaitHandle_WaitOnePrioritized")
def wait_for_handle_prioritized(semaphore: Waitable, milliseconds: I32) -> I32:
    """Wait for `semaphore` for up to `milliseconds`, at the front of its wait queue.

    The most recently active worker, whose CPU cache is warm, wakes first, and idle workers time out.
    """
    return wait_with_timeout(semaphore, milliseconds, WaitFlags.PRIORITIZED)


@implements("WaitHandle_WaitMultipleIgnoringSyncContext")
def wait_for_multiple_handles(waitables: Ptr[Waitable], count: I32, wait_all: I32, milliseconds: I32) -> I32:
    if count == 1:
        return wait_for_handle(waitables[0], milliseconds, 0)
    for index in range(count):
        if waitables[index].kind == WaitableKind.NAMED_MUTEX:
            raise PlatformNotSupportedException("A named mutex cannot be waited for together with other handles.")
        for other in range(index if wait_all else 0):
            if waitables[other] is waitables[index]:
                raise DuplicateWaitObjectException
    flags = WaitFlags.INTERRUPTIBLE | (WaitFlags.ALL if wait_all else 0)
    lock_waits()
    return throw_if_interrupted(wait_and_unlock(waitables, count, compute_deadline(milliseconds), flags))


@native
def _handle_signal_error(error: int) -> int:
    if error == Win32Error.NOT_OWNER:
        raise ApplicationException("Attempt to release mutex not owned by caller.")
    return error


@implements("WaitHandle_SignalAndWait")
def signal_and_wait(signalled: Waitable, awaited: Waitable, milliseconds: I32) -> I32:
    if WaitableKind.NAMED_MUTEX in (signalled.kind, awaited.kind):
        return (
            wait_for_handle(awaited, milliseconds, 0)
            if signal_handle(signalled)
            else _handle_signal_error(get_errno_pointer()[0])
        )
    lock_waits()
    if error := _signal_waitable_locked(signalled, 1):
        unlock_waits()
        return _handle_signal_error(error)
    return throw_if_interrupted(
        wait_and_unlock(take_address(awaited), 1, compute_deadline(milliseconds), WaitFlags.INTERRUPTIBLE)
    )


@implements("SystemNative_LowLevelMonitor_Create")
def create_low_level_monitor() -> LowLevelMonitor:
    monitor = cast(LowLevelMonitor, allocate_native_memory(get_struct_size(LowLevelMonitor)))
    monitor.unlocked_event.count = 1
    return monitor


@implements("SystemNative_LowLevelMonitor_Destroy")
def destroy_low_level_monitor(monitor: int) -> None:
    free_native_memory(monitor)


@implements("SystemNative_LowLevelMonitor_Acquire")
def enter_low_level_monitor(monitor: LowLevelMonitor) -> None:
    wait_until_deadline(monitor.unlocked_event, INFINITE, 0)


@implements("SystemNative_LowLevelMonitor_Release")
def leave_low_level_monitor(monitor: LowLevelMonitor) -> None:
    set_event(monitor.unlocked_event)


@implements("SystemNative_LowLevelMonitor_Wait")
def wait_in_low_level_monitor(monitor: LowLevelMonitor) -> None:
    awaited = monitor.signal
    lock_waits()
    monitor.unlocked_event.count = 1
    satisfy_waiters(monitor.unlocked_event)
    wait_and_unlock(take_address(awaited), 1, INFINITE, 0)
    enter_low_level_monitor(monitor)


@implements("SystemNative_LowLevelMonitor_Signal_Release")
def signal_low_level_monitor(monitor: LowLevelMonitor) -> None:
    wake_all_waiters(monitor.signal)
    leave_low_level_monitor(monitor)
