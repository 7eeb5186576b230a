"""Named mutexes: a domain's handles to them, and their ownership by its threads."""

from typing import cast

from domicile.corelib.threading.mutex_files import (
    CORRUPTED,
    MutexFile,
    acquire_directory_lock,
    build_mutex_paths,
    close_file,
    create_directories,
    open_file,
)
from domicile.corelib.threading.mutex_owner_threads import (
    THREAD_CREATION_FAILED,
    OwnerThread,
    is_acquired,
    lock_for_domain,
    unlock_for_domain,
)
from domicile.corelib.win32 import Win32Error
from domicile.native.declarations import bootstrap, declare_state, implements, native
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory, register_release_callback
from domicile.runtime.libc import Mutex, close, get_errno_pointer, memmove, pthread_mutex_unlock, strcmp
from domicile.runtime.os_services import NANOSECONDS_PER_MILLISECOND, get_monotonic_time
from domicile.runtime.threading.blocking import acquire_mutex, compute_deadline
from domicile.runtime.threading.fibers import IMMEDIATE_DEADLINE, get_current_fiber, get_thread_time
from domicile.runtime.threading.threads import Thread, begin_blocking, end_blocking, get_current_thread
from domicile.runtime.threading.waits import SIGNALLED, TIMED_OUT, Waitable, WaitableKind, wait_with_timeout
from domicile.runtime.throw_helpers import InvalidOperationException, OutOfMemoryException

# A lock attempt is uninterruptible, so a wait consists of many short attempts.
_ATTEMPT_NANOSECONDS = 50 * NANOSECONDS_PER_MILLISECOND


class NamedMutex(Struct):
    """A domain's record of one mutex name. Its address is the handle."""

    waitable: Inline[Waitable]  # Holds the kind, the owner and the recursion count. Its wait queue is unused.
    owner_thread: OwnerThread
    reference_count: int  # Handles plus the owner, whose robust mutex list points into the file.
    next: NamedMutex
    file: Inline[MutexFile]


class NamedMutexes(Struct):
    first: NamedMutex
    is_in_use: bool
    lock: Inline[Mutex]


named_mutexes = declare_state(NamedMutexes)


# The caller of these functions holds `named_mutexes.lock`.


@bootstrap
def _record_ownership(mutex: NamedMutex) -> None:
    mutex.waitable.owner, mutex.waitable.count = get_current_thread(), 1
    mutex.reference_count += 1
    get_current_thread().lock_count += 1


@bootstrap
def _release_ownership(mutex: NamedMutex, is_abandoned: bool) -> None:
    mutex.waitable.owner = NULL
    get_current_thread().lock_count -= 1
    unlock_for_domain(mutex.file.shared, is_abandoned, take_address(mutex.owner_thread))
    _release_reference(mutex)


@bootstrap
def _open_mutex_file(mutex: NamedMutex, may_create: bool, is_owned: bool) -> int:
    """Open the file of `mutex`, creating it if `may_create` allows, and return a Win32 error code.

    A newly created mutex is locked if `is_owned`. `mutex.file.shared` is set on success.
    """
    if error := create_directories(mutex.file):
        return error
    if (lock_descriptor := acquire_directory_lock(mutex.file)) < 0:
        return Win32Error.OPEN_FAILED
    error = open_file(mutex.file, may_create)
    if is_owned and not error:  # Acquire the mutex before another process can open it.
        if is_acquired(lock_for_domain(mutex.file.shared, IMMEDIATE_DEADLINE, take_address(mutex.owner_thread))):
            _record_ownership(mutex)
        else:
            close_file(mutex.file)
            error = Win32Error.OPEN_FAILED
    close(lock_descriptor)
    return error


@bootstrap
def _register_mutex(opened: NamedMutex) -> NamedMutex:
    if not named_mutexes.is_in_use:
        register_release_callback(get_function_address(_close_all_mutexes))
    mutex = cast(NamedMutex, allocate_native_memory(get_struct_size(NamedMutex)))
    memmove(cast(int, mutex), cast(int, opened), get_struct_size(NamedMutex))
    mutex.waitable.kind, mutex.next = WaitableKind.NAMED_MUTEX, named_mutexes.first
    named_mutexes.first, named_mutexes.is_in_use = mutex, True
    return mutex


@bootstrap
def _destroy_mutex(mutex: NamedMutex) -> None:
    link = take_address(named_mutexes.first)
    while link[0] is not mutex:
        link = take_address(link[0].next)
    link[0] = mutex.next
    lock_descriptor = acquire_directory_lock(mutex.file)
    close_file(mutex.file)
    close(lock_descriptor)
    free_native_memory(cast(int, mutex))


@bootstrap
def _release_reference(mutex: NamedMutex) -> None:
    mutex.reference_count -= 1
    if not mutex.reference_count:
        _destroy_mutex(mutex)


# These functions acquire the lock themselves, or do not need it.


@bootstrap
def _close_all_mutexes() -> None:
    """Close every named mutex when the domain is released.

    The owning threads have already exited, so the mutexes are abandoned.
    """
    while named_mutexes.first:
        _destroy_mutex(named_mutexes.first)


@native
def open_named_mutex(name: Ptr[U16], is_private: bool, may_create: bool, is_owned: bool) -> Waitable:
    """Open the mutex `name`, or create it if `may_create`, and return its `NamedMutex`, or NULL on failure.

    `is_private` restricts the mutex to the current user, and `is_owned` locks a newly created mutex. `errno` holds the
    error, or `ALREADY_EXISTS` if the mutex existed.
    """
    candidate = allocate_local(NamedMutex)
    if error := build_mutex_paths(candidate.file, name, is_private):
        get_errno_pointer()[0] = error
        return cast(Waitable, NULL)
    acquire_mutex(named_mutexes.lock)
    mutex, error = named_mutexes.first, Win32Error.ALREADY_EXISTS
    while mutex and strcmp(cast(bytes, mutex.file.path), cast(bytes, candidate.file.path)):
        mutex = mutex.next
    if not mutex:
        error = _open_mutex_file(candidate, may_create, is_owned)
        mutex = _register_mutex(candidate) if candidate.file.shared else NULL
    if mutex:
        mutex.reference_count += 1
    pthread_mutex_unlock(named_mutexes.lock)
    get_errno_pointer()[0] = error
    return cast(Waitable, mutex)


@implements("PAL_OpenMutexW")
def open_mutex(name: Ptr[U16], is_private: I32) -> Waitable:
    return open_named_mutex(name, is_private != 0, False, False)


@bootstrap
def _try_lock_mutex(mutex: NamedMutex, deadline: int) -> int:
    """Make one time-limited attempt to lock `mutex`, waiting until `deadline` at most, and return the wait result.

    A fiber does not block here, since the owner may need to be scheduled.
    """
    attempt_deadline = (
        IMMEDIATE_DEADLINE if get_current_fiber() else min(deadline, get_monotonic_time() + _ATTEMPT_NANOSECONDS)
    )
    blocking = begin_blocking()
    result = lock_for_domain(mutex.file.shared, attempt_deadline, take_address(mutex.owner_thread))
    end_blocking(blocking)
    if is_acquired(result):
        acquire_mutex(named_mutexes.lock)
        _record_ownership(mutex)
        pthread_mutex_unlock(named_mutexes.lock)
    return result


@native
def wait_for_named_mutex(mutex: NamedMutex, milliseconds: int, flags: int) -> int:
    deadline = compute_deadline(milliseconds)
    wait_with_timeout(allocate_local(Waitable), 0, flags)  # Throws if the thread has been interrupted.
    if mutex.waitable.owner is get_current_thread():
        mutex.waitable.count += 1
        return SIGNALLED
    while (result := _try_lock_mutex(mutex, deadline)) == TIMED_OUT and get_thread_time() < deadline:
        wait_with_timeout(allocate_local(Waitable), 1 if get_current_fiber() else 0, flags)
    if result == CORRUPTED:
        raise InvalidOperationException("The backing file of a named mutex is corrupted.")
    if result == THREAD_CREATION_FAILED:
        raise OutOfMemoryException("Cannot create the owner thread for a named mutex.")
    return result


@bootstrap
def release_named_mutex(mutex: NamedMutex) -> bool:
    """Release `mutex` once, and return whether the current thread owned it."""
    if mutex.waitable.owner is not get_current_thread():
        return False
    mutex.waitable.count -= 1
    if not mutex.waitable.count:
        acquire_mutex(named_mutexes.lock)
        _release_ownership(mutex, False)
        pthread_mutex_unlock(named_mutexes.lock)
    return True


@bootstrap
def close_named_mutex(mutex: NamedMutex) -> None:
    """Close one handle to `mutex`. If the owner closes the last handle, the mutex is abandoned."""
    acquire_mutex(named_mutexes.lock)
    is_owned = mutex.waitable.owner is get_current_thread()
    _release_reference(mutex)
    if is_owned and mutex.reference_count == 1:
        _release_ownership(mutex, True)
    pthread_mutex_unlock(named_mutexes.lock)


@bootstrap
def abandon_named_mutexes(thread: Thread) -> None:
    """Abandon the named mutexes that the exiting `thread` owns.

    The operating system would abandon the mutexes only after `Join` has returned.
    """
    if not named_mutexes.first:
        return
    acquire_mutex(named_mutexes.lock)
    next_mutex = named_mutexes.first
    while mutex := next_mutex:
        next_mutex = mutex.next
        if mutex.waitable.owner is thread:
            _release_ownership(mutex, True)
    pthread_mutex_unlock(named_mutexes.lock)
