"""The thread that enforces the timeouts of host calls. It samples the calls, so that a call never reads a clock."""

from typing import cast

from domicile.native.context import INTERRUPT, Context, set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state, inline
from domicile.native.host_abi import INFINITE, AbortStage, Callback
from domicile.native.primitives import (
    NULL,
    Struct,
    allocate_local,
    atomic_exchange,
    atomic_load,
    atomic_store,
    get_function_address,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import host_state, wake_watchdog
from domicile.runtime.control.manager_calls import call_host_manager_from_native
from domicile.runtime.control.polls import get_abort_stage, has_pending_host_request
from domicile.runtime.libc import pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import (
    NANOSECONDS_PER_MILLISECOND,
    fence_other_threads,
    futex_wait,
    get_monotonic_time,
)
from domicile.runtime.threading.blocking import unpark_thread
from domicile.runtime.threading.threads import HostCall, Thread, create_thread, threads
from domicile.runtime.threading.throttling import throttle_threads, throttling_state

_TICK_INTERVAL = 10 * NANOSECONDS_PER_MILLISECOND
_SIGNAL_PERIOD = 40 * NANOSECONDS_PER_MILLISECOND
_MAX_UNACKNOWLEDGED_TIME = 500 * NANOSECONDS_PER_MILLISECOND
_IDLE_INTERVAL = 500 * NANOSECONDS_PER_MILLISECOND  # Blocked threads may all become CPU-bound without any notification.
_MAX_IDLE_TICKS = 20
_STACK_BYTES = 8 << 20  # The host's `failures` manager runs on this stack.
_NO_TIMEOUT = 1 << 62


class Watchdog(Struct):
    timeout: int  # In nanoseconds, or 0.
    signal_thread: int  # The thread that runs the host's signal handlers.


class _OverdueCall(Struct):
    system_thread: int
    serial: int
    stage: int


watchdog = declare_state(Watchdog)


@inline
@bootstrap
def begin_host_call(thread: Thread) -> None:
    host_call = thread.host_call
    if not host_call.depth:
        host_call.serial += 1
    atomic_store(take_address(host_call.depth), host_call.depth + 1)
    if unlikely(atomic_load(take_address(host_state.is_watchdog_asleep))):
        wake_watchdog()


@inline
@bootstrap
def end_host_call(thread: Thread) -> bool:
    """Record the return of the innermost host call of `thread`, and return whether that call was aborted.

    An abort propagates to any enclosing host call.
    """
    host_call = thread.host_call
    atomic_store(take_address(host_call.depth), host_call.depth - 1)
    return unlikely(get_abort_stage(host_call)) and _propagate_abort(thread)


@bootstrap
def _propagate_abort(thread: Thread) -> bool:
    host_call = thread.host_call
    if host_call.stage == AbortStage.THROWN:
        if host_call.thrown_depth <= host_call.depth:  # A `finally` block has called the host, which made this call.
            return False
        host_call.stage = AbortStage.REQUESTED
    # The abort has unwound this call, and the host's callback resumes next.
    if host_call.thrown_depth > host_call.depth:
        host_call.is_stage_acknowledged = False
    atomic_store(take_address(thread.stack_limit), INTERRUPT)
    return True


@bootstrap
def _interrupt_thread(thread: Thread) -> None:
    atomic_store(take_address(thread.stack_limit), INTERRUPT)
    unpark_thread(thread)


@bootstrap
def _start_timing(host_call: HostCall) -> bool:
    """Start the timer of `host_call`, and return False if the timer was already running."""
    serial = atomic_load(take_address(host_call.serial))
    if host_call.timed_serial == serial:
        return False
    host_call.timed_serial, host_call.time_left, host_call.unchecked_time = serial, watchdog.timeout or _NO_TIMEOUT, 0
    return True


@bootstrap
def _charge_elapsed_time(thread: Thread, elapsed: int, overdue: _OverdueCall) -> None:
    """Charge `elapsed` nanoseconds to the host call of `thread`. Record the first call that times out in `overdue`."""
    host_call, stage = thread.host_call, get_abort_stage(thread.host_call)
    is_waiting = atomic_load(take_address(thread.is_native))
    # The call may be waiting for a thread that needs the compiler.
    is_exempt = atomic_load(take_address(host_state.pending_request_count)) != 0
    if stage != AbortStage.NONE and not host_call.is_stage_acknowledged and host_call.callback_depth == host_call.depth:
        is_exempt = True  # Closing the domain would not make the host's own code return any sooner.
    if not (is_waiting and is_exempt):
        host_call.time_left -= elapsed
    host_call.unchecked_time += elapsed
    if thread.system_thread == watchdog.signal_thread and host_call.unchecked_time >= _SIGNAL_PERIOD:
        host_call.unchecked_time, host_call.has_pending_signals = 0, True
        _interrupt_thread(thread)
    elif has_pending_host_request(host_call):  # The thread may have reset its stack limit just after it was set.
        _interrupt_thread(thread)
    # Allow extra time to a thread that has not been scheduled since the abort request.
    has_been_scheduled = (
        stage == AbortStage.NONE or host_call.is_stage_acknowledged or (is_waiting and not thread.is_waiting)
    )
    if host_call.time_left <= (0 if has_been_scheduled else -_MAX_UNACKNOWLEDGED_TIME) and not overdue.serial:
        host_call.time_left = _NO_TIMEOUT
        overdue.system_thread, overdue.serial, overdue.stage = thread.system_thread, host_call.timed_serial, stage


@bootstrap
def _sample_threads(elapsed: int, overdue: _OverdueCall) -> bool:
    """Charge `elapsed` nanoseconds to each running host call, and record the first timed-out call in `overdue`.

    Return whether a host call is running or has started since the last sample, or thread throttling is active.
    """
    pthread_mutex_lock(threads.list_lock)
    thread, is_busy = threads.first, throttle_threads()
    while thread:
        is_new, is_running = _start_timing(thread.host_call), atomic_load(take_address(thread.host_call.depth)) != 0
        if is_running and not is_new:
            _charge_elapsed_time(thread, elapsed, overdue)
        thread, is_busy = thread.next, is_busy or is_new or is_running
    pthread_mutex_unlock(threads.list_lock)
    return is_busy


@c_entry
@bootstrap
def _run_watchdog(unused: int) -> None:
    set_context(cast(Context, NULL))
    overdue, last_sample_time, idle_ticks = allocate_local(_OverdueCall), get_monotonic_time(), 0
    while not host_state.is_closed:
        if idle_ticks == _MAX_IDLE_TICKS:
            atomic_exchange(take_address(host_state.is_watchdog_asleep), 1)
            fence_other_threads()
        overdue.serial, sample_time = 0, get_monotonic_time()
        idle_ticks = 0 if _sample_threads(sample_time - last_sample_time, overdue) else idle_ticks + 1
        if idle_ticks > _MAX_IDLE_TICKS:
            futex_wait(
                take_address(host_state.is_watchdog_asleep),
                1,
                sample_time + _IDLE_INTERVAL if throttling_state.may_be_needed else INFINITE,
            )
            sample_time, idle_ticks = get_monotonic_time(), 0
        atomic_exchange(take_address(host_state.is_watchdog_asleep), 0)
        last_sample_time = sample_time
        if overdue.serial:
            call_host_manager_from_native(
                Callback.FAILURES_OVERDUE, overdue.system_thread, overdue.serial, overdue.stage
            )
        elif not host_state.is_closed:
            futex_wait(take_address(host_state.is_watchdog_asleep), 0, sample_time + _TICK_INTERVAL)


@c_entry
@bootstrap
def start_watchdog(timeout: int, signal_thread: int, request_handler: int) -> int:
    set_context(cast(Context, NULL))
    watchdog.timeout, watchdog.signal_thread, host_state.request_handler = timeout, signal_thread, request_handler
    return 1 if create_thread(get_function_address(_run_watchdog), 0, _STACK_BYTES) else 0


@bootstrap
def _find_calling_thread(system_thread: int) -> Thread:
    """Return the context of `system_thread` if it is in a host call, or NULL. The caller must hold `list_lock`."""
    thread = threads.first
    while thread and not (thread.system_thread == system_thread and atomic_load(take_address(thread.host_call.depth))):
        thread = thread.next
    return thread


@c_entry
@bootstrap
def get_running_call_serial(system_thread: int) -> int:
    """Return the serial of the host call that is running on `system_thread`, or 0."""
    set_context(cast(Context, NULL))
    pthread_mutex_lock(threads.list_lock)
    thread = _find_calling_thread(system_thread)
    serial = thread.host_call.serial if thread else 0
    pthread_mutex_unlock(threads.list_lock)
    return serial


@c_entry
@bootstrap
def advance_abort(system_thread: int, serial: int, stage: int, timeout: int) -> int:
    """Advance the abort of the host call `serial` on `system_thread` to at least `stage`.

    The call is reported as overdue again after `timeout` nanoseconds. Return 1, or 0 if the call has already returned.
    """
    set_context(cast(Context, NULL))
    pthread_mutex_lock(threads.list_lock)
    thread = _find_calling_thread(system_thread)
    is_running = thread is not NULL and thread.host_call.serial == serial
    if is_running:
        host_call = thread.host_call
        _start_timing(host_call)
        host_call.time_left = timeout
        if not get_abort_stage(host_call):
            host_call.thrown_depth = 0
        if stage > get_abort_stage(host_call):
            host_call.stage, host_call.is_stage_acknowledged = stage, False
            atomic_exchange(take_address(host_call.aborted_serial), serial)
            _interrupt_thread(thread)
    pthread_mutex_unlock(threads.list_lock)
    return 1 if is_running else 0
