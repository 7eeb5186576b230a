"""Stop-the-world suspension. A thread counts as stopped while in native state, which it enters at its next poll."""

from domicile.native.context import INTERRUPT
from domicile.native.declarations import bootstrap
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import (
    WORD_BYTES,
    allocate_local_bytes,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_indirect,
    call_indirect_void,
    get_frame_address,
    keep_alive,
    pause_processor,
    take_address,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.polls import has_pending_host_request
from domicile.runtime.libc import memset, pthread_mutex_lock, pthread_mutex_unlock, sched_yield
from domicile.runtime.os_services import ALL_WAITERS, fence_other_threads, futex_wait, futex_wake, get_monotonic_time
from domicile.runtime.threading.threads import (
    get_current_thread,
    get_normal_stack_limit,
    leave_native_state,
    threads,
    transition_to_native,
)

_SPINS_BEFORE_YIELDING, _SPINS_BEFORE_SLEEPING = 200, 300
_SLEEP_NANOSECONDS = 20_000
_SCRUBBED_BYTES = 32 << 10


@bootstrap
def _stop_world() -> None:
    atomic_exchange(take_address(threads.is_stopping), 1)
    thread = threads.first
    while thread:
        atomic_store(take_address(thread.stack_limit), INTERRUPT)
        thread = thread.next
    if threads.first.next:
        fence_other_threads()
    thread, spins = threads.first, 0
    while thread:
        if atomic_load(take_address(thread.is_native)):
            thread = thread.next
        elif (spins := spins + 1) < _SPINS_BEFORE_YIELDING:
            pause_processor()
        elif spins < _SPINS_BEFORE_SLEEPING:
            sched_yield()
        else:
            futex_wait(take_address(threads.is_stopping), 1, get_monotonic_time() + _SLEEP_NANOSECONDS)


@bootstrap
def _resume_world() -> None:
    thread = threads.first
    while thread:
        if not has_pending_host_request(thread.host_call):
            atomic_store(take_address(thread.stack_limit), get_normal_stack_limit(thread))
        thread = thread.next
    atomic_exchange(take_address(threads.is_stopping), 0)
    if threads.first.next:
        futex_wake(take_address(threads.is_stopping), ALL_WAITERS)


@bootstrap
def run_with_world_stopped(action: int, argument: int) -> None:
    """Call the bootstrap code `action` with `argument` while all threads, including this one, are in native state."""
    run_with_world_stopped_if(0, action, argument)


@bootstrap
def run_with_world_stopped_if(is_needed: int, action: int, argument: int) -> None:
    """Stop the world and call `action`, unless `is_needed` returns 0. Both receive `argument`.

    The test runs under the lock, because several threads may be queued for the same operation.
    """
    frame = transition_to_native()
    pthread_mutex_lock(threads.lock)
    while host_state.is_closing and not host_state.is_closed:
        pthread_mutex_unlock(threads.lock)
        futex_wait(take_address(host_state.throttle_futex), 0, INFINITE)
        pthread_mutex_lock(threads.lock)
    if not host_state.is_closed and (not is_needed or call_indirect(is_needed, argument)):
        _stop_world()
        call_indirect_void(action, argument)
        _resume_world()
    pthread_mutex_unlock(threads.lock)
    leave_native_state(frame)


@bootstrap
def scrub_stack() -> None:
    """Zero the stack below this frame, so that later frames contain no stale references."""
    size = max(min(_SCRUBBED_BYTES, get_frame_address() - get_current_thread().stack_end), WORD_BYTES)
    memory = allocate_local_bytes(size)
    memset(memory, 0, size)
    keep_alive(memory)
