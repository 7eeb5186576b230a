"""Thread parking, on which all blocking is built. A collection never waits for a parked thread."""

from domicile.native.declarations import bootstrap, c_function, declare_state
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import I32, Struct, atomic_exchange, atomic_load, external, take_address, unlikely
from domicile.runtime.control.host_state import host_state
from domicile.runtime.libc import Mutex, pthread_mutex_lock
from domicile.runtime.os_services import (
    NANOSECONDS_PER_MILLISECOND,
    futex_wait,
    futex_wake,
    get_monotonic_time,
    lock_with_deadline,
)
from domicile.runtime.threading.fibers import get_thread_time, interrupt_fiber, mark_fiber_ready
from domicile.runtime.threading.threads import (
    Thread,
    begin_blocking,
    end_blocking,
    get_current_thread,
    leave_native_state,
    reacquire_host_lock,
    release_host_lock,
    transition_to_native,
)

_PARKED, _PERMITTED = -1, 1
_LOCK_TIMEOUT_NANOSECONDS = 50 * NANOSECONDS_PER_MILLISECOND


class ParkingState(Struct):
    relay_thread: Thread  # Makes the host wake the threads that are sleeping in the host's code.


parking = declare_state(ParkingState)


@c_function
def pthread_mutex_trylock(mutex: Mutex) -> I32:
    external()


@bootstrap
def compute_deadline(milliseconds: int) -> int:
    return INFINITE if milliseconds < 0 else get_thread_time() + milliseconds * NANOSECONDS_PER_MILLISECOND


@bootstrap
def park_thread(deadline: int) -> None:
    """Block this thread until `unpark_thread` or `deadline`.

    An earlier unpark makes this return at once. Wake-ups may be spurious, so callers recheck their condition.
    """
    thread = get_current_thread()
    if atomic_exchange(take_address(thread.permit), _PARKED) != _PERMITTED:
        blocking = begin_blocking()
        futex_wait(take_address(thread.permit), _PARKED, deadline)
        end_blocking(blocking)
    atomic_exchange(take_address(thread.permit), 0)


@bootstrap
def unpark_thread(thread: Thread) -> None:
    """Wake `thread` from any kind of sleep, so that `thread` rechecks its flags. The caller needs no thread context."""
    if atomic_exchange(take_address(thread.permit), _PERMITTED) == _PARKED:
        futex_wake(take_address(thread.permit), 1)
    elif unlikely(thread.fiber):
        interrupt_fiber(thread)
    elif unlikely(atomic_load(take_address(thread.sleeps_in_host))):
        atomic_exchange(take_address(thread.needs_waking), True)
        if not host_state.is_closed and (relay_thread := atomic_load(take_address(parking.relay_thread))):
            unpark_thread(relay_thread)


@bootstrap
def wake_thread(thread: Thread) -> None:
    """Unpark `thread`, whose wait has completed. Unlike `unpark_thread`, this also makes a fiber ready to run."""
    if unlikely(thread.fiber):
        mark_fiber_ready(thread)
    unpark_thread(thread)


@bootstrap
def suspend_host_lock() -> bool:
    """Release the host's lock before running code of unbounded duration, and return whether the lock was held.

    If the result is True, the caller must call `resume_host_lock` afterwards.
    """
    thread = get_current_thread()
    if not thread.holds_host_lock:
        return False
    thread.lock_release_token = release_host_lock()
    thread.holds_host_lock, thread.lock_release_count = False, thread.lock_release_count + 1
    return True


@bootstrap
def resume_host_lock() -> None:
    thread = get_current_thread()
    frame = transition_to_native()
    reacquire_host_lock(thread.lock_release_token)
    thread.holds_host_lock, thread.lock_release_count = True, thread.lock_release_count - 1
    leave_native_state(frame)


@bootstrap
def _lock_unless_terminated(mutex: Mutex) -> None:
    """Lock `mutex`, or return without the lock if the domain terminates.

    Termination may discard the thread that holds `mutex`.
    """
    token = release_host_lock()
    while not host_state.is_closed:
        if not lock_with_deadline(mutex, get_monotonic_time() + _LOCK_TIMEOUT_NANOSECONDS):
            break
    reacquire_host_lock(token)


@bootstrap
def acquire_mutex(mutex: Mutex) -> None:
    """Lock `mutex`, waiting in native state because its owner may reach a safepoint."""
    if pthread_mutex_trylock(mutex):
        frame = transition_to_native()
        if host_state.is_embedded:
            _lock_unless_terminated(mutex)
        else:
            pthread_mutex_lock(mutex)
        leave_native_state(frame)
