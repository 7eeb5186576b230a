"""Fibers: OS threads that run one at a time, in the order that the host's `tasks` manager selects.

A turn is measured in *steps*, which the application's IL counts identically at every tier (`compiler/il/method.py`),
and the virtual clock advances by turns. A fiber's behaviour therefore depends neither on the speed of its code nor on
when that was compiled. The runtime's correctness does not rely on turns: a thread that runs out of turn is merely not
reproducible.
"""

from enum import IntEnum
from typing import cast

from domicile.native.declarations import bootstrap, declare_state, helper, inline, native
from domicile.native.host_abi import INFINITE, TURN_ID_BITS, AbortStage, Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Inline,
    Ptr,
    Struct,
    allocate_local_bytes,
    atomic_exchange,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.control.polls import PollReason, get_abort_stage, poll_host
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import NANOSECONDS_PER_MILLISECOND, futex_wait, futex_wake, get_monotonic_time
from domicile.runtime.threading.threads import Thread, begin_blocking, end_blocking, get_current_thread

IMMEDIATE_DEADLINE = 0
# A turn consists of slices, and the virtual clock advances at the start of each.
_SLICE_STEPS, _SLICE_NANOSECONDS = (
    10_000,
    10_000,
)
_STALL_TIMEOUT_NANOSECONDS = 500 * NANOSECONDS_PER_MILLISECOND


class Fiber(Struct):
    next: Fiber
    thread: Thread  # NULL until its thread first waits for a turn.
    id: int
    is_registered: bool
    is_waiting: bool  # Waiting for a turn. It is ready once the clock has reached `deadline`.
    is_woken: bool  # The fiber was woken before it began to wait.
    is_in_host: bool  # The host's calls into the domain are not part of the fiber's turns.
    deadline: int
    futex_word: I32


class FiberScheduler(Struct):
    is_on: bool
    lock: Inline[Mutex]  # Guards the remaining fields and every `Fiber`.
    first: Fiber  # The head of the list of fibers, in order of registration.
    count: int
    running: Fiber
    is_uncontended: bool  # No other fiber was ready when this turn began, so it ends when one is.
    steps_left: int  # The steps that remain in this turn after the current slice.
    clock: int
    idle_since: int  # A real time, not a virtual one.


class _TurnStatus(IntEnum):
    MAY_RUN = 0
    MUST_SCHEDULE = 1
    NONE = 2
    STALLED = 3  # The wait timed out without a wake-up.


fibers = declare_state(FiberScheduler)


@inline
@bootstrap
def get_current_fiber() -> Fiber:
    fiber = cast(Fiber, get_current_thread().fiber)
    return fiber if unlikely(fiber) and not fiber.is_in_host else NULL


@inline
@bootstrap
def get_thread_time() -> int:
    """Return the time on the clock that this thread's deadlines use: virtual for a fiber, otherwise monotonic."""
    return fibers.clock if get_current_fiber() else get_monotonic_time()


# These functions require the lock.


@bootstrap
def _is_ready(fiber: Fiber) -> bool:
    return fiber.is_waiting and fiber.deadline <= fibers.clock


@bootstrap
def _find_earliest_fiber() -> Fiber:
    fiber, earliest = fibers.first, cast(Fiber, NULL)
    while fiber:
        if fiber.is_waiting and (not earliest or fiber.deadline < earliest.deadline):
            earliest = fiber
        fiber = fiber.next
    return earliest


@bootstrap
def _signal_fiber(fiber: Fiber) -> None:
    if fiber:
        fiber.futex_word += 1
        futex_wake(take_address(fiber.futex_word), 1)


@bootstrap
def _advance_idle_clock() -> int:
    """Advance the virtual clock by the real time elapsed while no fiber ran, and return the earliest fiber deadline.

    The clock never passes that deadline. It advances in whole milliseconds, so that the length of a host's pause does
    not affect rounding.
    """
    earliest = _find_earliest_fiber()
    deadline = earliest.deadline if earliest else INFINITE
    if not fibers.running and deadline > fibers.clock:
        elapsed = (
            (get_monotonic_time() - fibers.idle_since) // NANOSECONDS_PER_MILLISECOND * NANOSECONDS_PER_MILLISECOND
        )
        fibers.clock = min(fibers.clock + elapsed, deadline)
        fibers.idle_since += elapsed
    return deadline


@bootstrap
def _set_fiber_ready(fiber: Fiber) -> None:
    _advance_idle_clock()
    fiber.deadline = IMMEDIATE_DEADLINE
    if fibers.running and fibers.is_uncontended and fibers.running.thread:
        fibers.running.thread.steps_left = 0


@bootstrap
def _end_turn(fiber: Fiber) -> None:
    if fibers.running is fiber:
        fibers.running, fibers.idle_since = NULL, get_monotonic_time()


@bootstrap
def _begin_slice(thread: Thread) -> None:
    """Assign `thread` the step budget for the next time slice of its turn, and advance the virtual clock.

    A short call without other fibers does not advance the clock, so that domain set-up does not affect a replay.
    """
    if fibers.count > 1 or thread.steps_left <= 0:
        fibers.clock += _SLICE_NANOSECONDS
    thread.steps_left = min(fibers.steps_left, _SLICE_STEPS)
    fibers.steps_left -= thread.steps_left


# These functions acquire the lock.


@bootstrap
def add_fiber(fiber: Fiber, managed_id: int) -> None:
    """Register `fiber` with `managed_id`, and mark the fiber as ready even if its thread has not started yet."""
    pthread_mutex_lock(fibers.lock)
    link: Ptr[Fiber] = take_address(fibers.first)
    while link[0]:
        link = take_address(link[0].next)
    _set_fiber_ready(fiber)
    fiber.next, fiber.thread, fiber.id, fiber.is_registered, fiber.is_waiting = NULL, NULL, managed_id, True, True
    link[0] = fiber
    fibers.count += 1
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def remove_fiber(fiber: Fiber) -> None:
    """Unregister `fiber`. If its thread continues, it runs as an ordinary thread."""
    pthread_mutex_lock(fibers.lock)
    if fiber.is_registered:
        link: Ptr[Fiber] = take_address(fibers.first)
        while link[0] is not fiber:
            link = take_address(link[0].next)
        link[0], fiber.is_registered = fiber.next, False
        fibers.count -= 1
        if fiber.thread:
            fiber.thread.fiber = 0
        _end_turn(fiber)
        _signal_fiber(_find_earliest_fiber())
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def mark_fiber_ready(thread: Thread) -> None:
    """Make the fiber of `thread` ready, because its wait has completed."""
    pthread_mutex_lock(fibers.lock)
    if (fiber := cast(Fiber, thread.fiber)) and fiber.is_waiting:
        _set_fiber_ready(fiber)
    elif fiber:
        fiber.is_woken = True
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def interrupt_fiber(thread: Thread) -> None:
    """Wake the fiber of `thread` without granting a turn, so that the fiber polls for host requests.

    The wake-up does not affect the schedule, so this function may be called at any time.
    """
    pthread_mutex_lock(fibers.lock)
    _signal_fiber(cast(Fiber, thread.fiber))
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def _suspend_fiber(fiber: Fiber, deadline: int) -> None:
    pthread_mutex_lock(fibers.lock)
    _advance_idle_clock()
    fiber.is_waiting, fiber.deadline, fiber.is_woken = True, IMMEDIATE_DEADLINE if fiber.is_woken else deadline, False
    _end_turn(fiber)
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def _wait_for_turn_status(fiber: Fiber) -> _TurnStatus:
    """Return the `_TurnStatus` of `fiber`, sleeping first if the fiber can neither run nor schedule.

    If no turn is in progress, the first thread that detects a ready fiber runs the scheduler.
    """
    thread, status, wake_time = get_current_thread(), _TurnStatus.NONE, INFINITE
    pthread_mutex_lock(fibers.lock)
    fiber.thread, thread.fiber, futex_value = thread, cast(int, fiber), fiber.futex_word
    if fibers.running is fiber:
        status, fiber.is_waiting = _TurnStatus.MAY_RUN, False
        _begin_slice(thread)
    elif fibers.running:
        wake_time = INFINITE if fiber.deadline == INFINITE else get_monotonic_time() + _STALL_TIMEOUT_NANOSECONDS
    elif (deadline := _advance_idle_clock()) <= fibers.clock:
        status, fibers.running, fibers.is_uncontended = _TurnStatus.MUST_SCHEDULE, fiber, False
    elif deadline != INFINITE:
        wake_time = fibers.idle_since + deadline - fibers.clock + NANOSECONDS_PER_MILLISECOND
    pthread_mutex_unlock(fibers.lock)
    if status != _TurnStatus.NONE:
        return status
    blocking = begin_blocking()
    if not atomic_exchange(take_address(thread.permit), 0) and not host_state.is_closed:
        futex_wait(take_address(fiber.futex_word), futex_value, wake_time)
    end_blocking(blocking)
    return _TurnStatus.STALLED if futex_value == fiber.futex_word else _TurnStatus.NONE


@bootstrap
def _list_ready_fibers(ids: Ptr[int], capacity: int) -> int:
    pthread_mutex_lock(fibers.lock)
    fiber, count = fibers.first, 0
    while fiber and count < capacity:
        if _is_ready(fiber):
            ids[count] = fiber.id
            count += 1
        fiber = fiber.next
    pthread_mutex_unlock(fibers.lock)
    return count


@bootstrap
def _grant_turn(scheduling_fiber: Fiber, managed_id: int, steps: int) -> None:
    """End the turn of `scheduling_fiber`, and give the fiber `managed_id` a turn of `steps`.

    `steps` is 0 if no other fiber is ready. If the selected fiber has exited, scheduling repeats.
    """
    pthread_mutex_lock(fibers.lock)
    selected_fiber = fibers.first
    while selected_fiber and selected_fiber.id != managed_id:
        selected_fiber = selected_fiber.next
    _end_turn(scheduling_fiber)
    fibers.running, fibers.is_uncontended, fibers.steps_left = selected_fiber, not steps, steps or _SLICE_STEPS
    if selected_fiber is not scheduling_fiber:
        _signal_fiber(selected_fiber)
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def _get_native_progress() -> int:
    """Return the progress counter of the running fiber if that fiber is in native state, or else 0.

    The counter changes whenever the fiber executes a step.
    """
    pthread_mutex_lock(fibers.lock)
    fiber, progress = fibers.running, 0
    if fiber and not fiber.is_waiting and fiber.thread.is_native:
        progress = fibers.clock - fiber.thread.steps_left
    pthread_mutex_unlock(fibers.lock)
    return progress


@bootstrap
def _preempt_running_fiber() -> None:
    """Preempt the running fiber, which then requests a new turn at its next step."""
    pthread_mutex_lock(fibers.lock)
    if (fiber := fibers.running) and not fiber.is_waiting:
        fiber.thread.steps_left = 0
        _end_turn(fiber)
    pthread_mutex_unlock(fibers.lock)


@bootstrap
def _continue_turn(fiber: Fiber) -> bool:
    pthread_mutex_lock(fibers.lock)
    can_continue = fibers.running is fiber and not fibers.is_uncontended and fibers.steps_left > 0
    if can_continue:
        _begin_slice(fiber.thread)
    pthread_mutex_unlock(fibers.lock)
    return can_continue


# These functions run on the fiber's own thread.


@native
def _schedule_next_fiber(scheduling_fiber: Fiber) -> None:
    capacity = fibers.count
    ids = cast(Ptr[int], allocate_local_bytes(capacity * WORD_BYTES))
    count = _list_ready_fibers(ids, capacity)
    if count <= 1:
        _grant_turn(scheduling_fiber, ids[0] if count else 0, 0)
        return
    scheduling_fiber.is_in_host = True
    turn = call_host_manager(Callback.TASKS_CHOOSE, cast(int, ids), count, 0)
    scheduling_fiber.is_in_host = False
    _grant_turn(scheduling_fiber, turn & (1 << TURN_ID_BITS) - 1, turn >> TURN_ID_BITS)


@native
def _is_aborted(fiber: Fiber) -> bool:
    fiber.is_in_host = True
    poll_host(PollReason.UNSAFE_POLL, 0)
    fiber.is_in_host = False
    host_call = get_current_thread().host_call
    return host_call.depth != 0 and get_abort_stage(host_call) != AbortStage.NONE


@native
def wait_for_turn(fiber: Fiber) -> None:
    """Block until `fiber` has a turn. If its host call is aborted, unregister the fiber and return at once."""
    while (status := _wait_for_turn_status(fiber)) != _TurnStatus.MAY_RUN:
        if status == _TurnStatus.MUST_SCHEDULE:
            _schedule_next_fiber(fiber)
        elif _is_aborted(fiber):
            remove_fiber(fiber)
            return
        elif (
            status == _TurnStatus.STALLED
            and (progress := _get_native_progress())
            and call_host_manager(Callback.TASKS_STALL, progress, 0, 0) == CallbackResult.TRUE
        ):
            _preempt_running_fiber()


@native
def yield_turn(deadline: int) -> None:
    """Let other fibers run until `deadline`, or until this fiber is woken."""
    fiber = get_current_fiber()
    _suspend_fiber(fiber, deadline)
    wait_for_turn(fiber)


@native
def _end_slice() -> None:
    if not (fiber := get_current_fiber()):
        get_current_thread().steps_left = _SLICE_STEPS
    elif not _continue_turn(fiber):
        yield_turn(IMMEDIATE_DEADLINE)


@helper
@inline
def count_step() -> None:
    thread = get_current_thread()
    if unlikely(thread.steps_left <= 0):
        _end_slice()
    thread.steps_left -= 1
