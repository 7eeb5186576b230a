"""Throttles CPU-bound threads when there are enough of them to starve the host and the compiler.

Throttled threads sleep, and run in rotation. A lower priority would not work, since a collection must wait for each
thread to be scheduled.
"""

from domicile.native.context import INTERRUPT
from domicile.native.declarations import bootstrap, declare_state
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import Struct, atomic_exchange, atomic_load, atomic_store, take_address
from domicile.runtime.control.host_state import host_state, wake_watchdog
from domicile.runtime.os_services import ALL_WAITERS, futex_wait, futex_wake, get_processor_count
from domicile.runtime.threading.threads import Thread, leave_native_state, threads, transition_to_native

_WAKEUPS_PER_PROCESSOR = 2  # Per tick.
_MIN_BUSY_THREAD_LIMIT, _BUSY_THREADS_PER_PROCESSOR = 16, 4
_MIN_BUSY_TICKS = 2


class ThrottlingState(Struct):
    processor_count: int
    may_be_needed: bool  # The total thread count exceeds the limit on busy threads.


throttling_state = declare_state(ThrottlingState)


@bootstrap
def _is_oversubscribed() -> bool:
    thread, thread_count, busy_count = threads.first, 0, 0
    while thread:
        if not thread.is_throttled:
            is_computing = not atomic_load(take_address(thread.is_native)) and not thread.host_call.depth
            thread.busy_ticks = thread.busy_ticks + 1 if is_computing else 0
        busy_count += 1 if thread.busy_ticks >= _MIN_BUSY_TICKS else 0
        thread, thread_count = thread.next, thread_count + 1
    max_busy_count = max(_BUSY_THREADS_PER_PROCESSOR * throttling_state.processor_count, _MIN_BUSY_THREAD_LIMIT)
    throttling_state.may_be_needed = thread_count > max_busy_count
    return busy_count > max_busy_count


@bootstrap
def throttle_threads() -> bool:
    """Throttle CPU-bound threads if the processors are oversubscribed, and wake a batch of throttled threads.

    Return whether another watchdog tick is needed. The watchdog calls this function once per tick, holding `list_lock`.
    Wake-ups therefore slow down when the watchdog itself is starved.
    """
    throttling_state.processor_count = throttling_state.processor_count or get_processor_count()
    thread, is_oversubscribed, has_throttled_threads = threads.first, _is_oversubscribed(), False
    while thread:
        if atomic_load(take_address(thread.is_throttled)):
            has_throttled_threads = True
        elif is_oversubscribed and thread.busy_ticks >= _MIN_BUSY_TICKS:
            thread.must_throttle = True
            atomic_store(take_address(thread.stack_limit), INTERRUPT)
        thread = thread.next
    if has_throttled_threads:
        futex_wake(
            take_address(host_state.throttle_futex),
            _WAKEUPS_PER_PROCESSOR * throttling_state.processor_count if is_oversubscribed else ALL_WAITERS,
        )
    return is_oversubscribed or has_throttled_threads


@bootstrap
def sleep_while_throttled(thread: Thread) -> None:
    """Sleep until the watchdog wakes `thread` or the domain terminates. The kernel wakes the longest sleeper first."""
    atomic_exchange(take_address(thread.is_throttled), True)
    if atomic_load(take_address(host_state.is_watchdog_asleep)):
        wake_watchdog()
    frame = transition_to_native()
    futex_wait(take_address(host_state.throttle_futex), 0, INFINITE)
    leave_native_state(frame)
    thread.is_throttled = thread.must_throttle = False
