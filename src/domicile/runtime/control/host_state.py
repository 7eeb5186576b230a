"""The state that a domain keeps about its host. All fields are zero in a domain that owns its process."""

from typing import NoReturn, cast

from domicile.native.declarations import bootstrap, c_function, declare_state
from domicile.native.primitives import (
    I32,
    Inline,
    Ptr,
    Struct,
    atomic_exchange,
    external,
    get_struct_size,
    take_address,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.libc import Mutex, pthread_exit, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import futex_wake


class JoinableThread(Struct):
    pthread_id: int
    next: JoinableThread


class HostState(Struct):
    is_embedded: bool
    limits_threads: bool
    is_closing: bool  # Threads that are waiting to stop the world yield to the shutdown.
    is_closed: bool  # The world is stopped permanently, and each thread leaves at its next safepoint.
    release_lock: int  # A C function that releases the host's lock, and returns the argument of `reacquire_lock`.
    reacquire_lock: int
    on_fatal: int  # A C function that is called with a message instead of aborting the process. It does not return.
    rebind: int  # A C function that takes a P/Invoke's entry point, and returns its override or 0.
    request_handler: int  # Native code: see `runtime/control/polls.py`.
    is_watchdog_asleep: I32
    throttle_futex: I32
    mutex_owner_futex: I32  # Incremented when a thread that owns a named mutex for the host may have to release it.
    pending_request_count: int  # Threads that are waiting for the engine.
    detaching_count: int  # Threads that are destroying their contexts.
    # Threads that the runtime created. Only a join proves that one has left the domain's code.
    joinable: JoinableThread
    joinable_lock: Inline[Mutex]


host_state = declare_state(HostState)


@c_function
def pthread_tryjoin_np(thread: int, result: int) -> I32:
    external()


@c_function
def _longjmp(buffer: int, value: I32) -> NoReturn:
    external()


@bootstrap
def abandon_frames(jump_buffer: int) -> NoReturn:
    """Jump to `jump_buffer`, saved when the host entered the domain, or exit the thread if `jump_buffer` is 0."""
    if jump_buffer:
        _longjmp(jump_buffer, 1)
    pthread_exit(0)


@bootstrap
def wake_watchdog() -> None:
    atomic_exchange(take_address(host_state.is_watchdog_asleep), 0)
    futex_wake(take_address(host_state.is_watchdog_asleep), 1)


@bootstrap
def join_exited_threads() -> bool:
    """Join the runtime's threads that have exited, and return whether all of the runtime's threads are joined."""
    pthread_mutex_lock(host_state.joinable_lock)
    link: Ptr[JoinableThread] = take_address(host_state.joinable)
    while thread := link[0]:
        if pthread_tryjoin_np(thread.pthread_id, 0):
            link = take_address(thread.next)
        else:
            link[0] = thread.next
            free_native_memory(cast(int, thread))
    pthread_mutex_unlock(host_state.joinable_lock)
    return not host_state.joinable


@bootstrap
def is_runtime_thread(pthread_id: int) -> bool:
    pthread_mutex_lock(host_state.joinable_lock)
    thread = host_state.joinable
    while thread and thread.pthread_id != pthread_id:
        thread = thread.next
    pthread_mutex_unlock(host_state.joinable_lock)
    return bool(thread)


@bootstrap
def register_joinable_thread(pthread_id: int) -> None:
    """Register `pthread_id` as a thread that the runtime created. The caller must hold `joinable_lock`."""
    thread = cast(JoinableThread, allocate_native_memory(get_struct_size(JoinableThread)))
    thread.pthread_id, thread.next, host_state.joinable = pthread_id, host_state.joinable, thread
