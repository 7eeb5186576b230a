"""Object monitors. Objects have no header, so monitors are stored in a hash table keyed by address.

Lookup is lock-free. Idle monitors are freed while the world is stopped, so a monitor is valid only until the thread's
next safepoint, unless the thread owns it or has incremented `user_count`.
"""

from typing import Annotated, cast

from domicile.native.declarations import bootstrap, declare_state, helper, inline, managed, native
from domicile.native.manager_abi import WaitKind
from domicile.native.primitives import (
    NULL,
    WORD_BYTES,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    atomic_exchange,
    atomic_load,
    atomic_store,
    compare_exchange,
    fetch_add,
    get_function_address,
    get_struct_size,
    keep_alive,
    pause_processor,
    take_address,
    unlikely,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.gc.heap import is_unmarked
from domicile.runtime.hashing import hash_word
from domicile.runtime.libc import Mutex, memset, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.threading.blocking import compute_deadline
from domicile.runtime.threading.safepoints import run_with_world_stopped
from domicile.runtime.threading.threads import Thread, get_current_thread
from domicile.runtime.threading.waits import (
    SIGNALLED,
    Waitable,
    WaitFlags,
    set_event,
    throw_if_interrupted,
    wait_until_deadline,
)
from domicile.runtime.throw_helpers import ManagedException

_INITIAL_BUCKET_COUNT, _LARGE_BUCKET_COUNT = 256, 16384
_SPIN_ROUNDS = 8


class PulseWaiter(Struct):
    """A wait queue node in the frame of a thread in `Monitor.Wait`. Only the monitor's owner accesses the links."""

    previous: PulseWaiter
    next: PulseWaiter
    is_pulsed: bool
    pulse: Inline[Waitable]


class Monitor(Struct):
    address: int
    next: Monitor
    owner: int  # A thread's serial, or 0.
    depth: int  # The owner's recursion count.
    contender_count: int  # Threads that are blocked on `released`, or about to be.
    is_waking: bool  # A contender has been woken and has not run yet, so an exit need not wake another.
    user_count: int
    first_waiter: PulseWaiter
    last_waiter: PulseWaiter
    released: Inline[Waitable]


class MonitorTable(Struct):
    mask: int
    buckets: Annotated[Ptr[Monitor], Embedded(0)]


class Monitors(Struct):
    table: MonitorTable
    count: int
    free_list: Monitor
    contention_count: int
    lock: Inline[Mutex]


@managed("System.Threading.SynchronizationLockException")
class SynchronizationLockException(ManagedException):
    pass


monitors = declare_state(Monitors)


@inline
@bootstrap
def _get_bucket(table: MonitorTable, address: int) -> Ptr[Monitor]:
    return table.buckets + (hash_word(address) & table.mask)


@inline
@bootstrap
def _find_monitor(address: int) -> Monitor:
    table = atomic_load(take_address(monitors.table))
    monitor: Monitor = atomic_load(_get_bucket(table, address)) if table else NULL
    while monitor and monitor.address != address:
        monitor = atomic_load(take_address(monitor.next))
    return monitor


@inline
@bootstrap
def _insert_monitor(table: MonitorTable, monitor: Monitor) -> None:
    bucket = _get_bucket(table, monitor.address)
    atomic_store(take_address(monitor.next), bucket[0])
    atomic_store(bucket, monitor)


@bootstrap
def _resize_table(bucket_count: int) -> None:
    """Rehash the monitors into `bucket_count` buckets. The world must be stopped, unless there is no table yet."""
    old_table = monitors.table
    table = cast(MonitorTable, allocate_native_memory(get_struct_size(MonitorTable) + bucket_count * WORD_BYTES))
    table.mask = bucket_count - 1
    for index in range(old_table.mask + 1 if old_table else 0):
        while monitor := old_table.buckets[index]:
            old_table.buckets[index] = monitor.next
            _insert_monitor(table, monitor)
    atomic_store(take_address(monitors.table), table)
    free_native_memory(cast(int, old_table))


@bootstrap
def free_idle_monitors(has_marked: bool) -> None:
    """Free all idle monitors, and if `has_marked` also the monitors of unreachable objects, even if owned.

    The world must be stopped.
    """
    table = monitors.table
    for index in range(table.mask + 1 if monitors.count else 0):
        link = table.buckets + index
        while monitor := link[0]:
            if monitor.user_count or (monitor.owner and not (has_marked and is_unmarked(monitor.address))):
                link = take_address(monitor.next)
            else:
                link[0], monitor.next, monitors.free_list = monitor.next, monitors.free_list, monitor
                monitors.count -= 1
    if table and table.mask >= _LARGE_BUCKET_COUNT and 16 * monitors.count < table.mask:
        _resize_table((table.mask + 1) // 4)  # Otherwise every collection would scan a table sized for a past peak.


@bootstrap
def _sweep_or_grow_table(unused: int) -> None:
    """Reduce the load factor of the monitor table, by freeing idle monitors or by adding buckets.

    A large table is swept first, and grows only if it is still half full. The world must be stopped.
    """
    bucket_count = monitors.table.mask + 1
    if monitors.count >= bucket_count:
        if bucket_count >= _LARGE_BUCKET_COUNT:
            free_idle_monitors(False)
        if 2 * monitors.count >= bucket_count:
            _resize_table(4 * bucket_count)


@bootstrap
def _find_or_create_monitor(address: int) -> Monitor:
    """Return the monitor of the object at `address`, creating the monitor if necessary.

    This is a safepoint, since the table may need to be swept or grown.
    """
    if monitors.table and monitors.count > monitors.table.mask:
        run_with_world_stopped(get_function_address(_sweep_or_grow_table), 0)
    pthread_mutex_lock(monitors.lock)
    if not monitors.table:
        _resize_table(_INITIAL_BUCKET_COUNT)
    monitor = _find_monitor(address)
    if not monitor:
        monitor = monitors.free_list or cast(Monitor, allocate_native_memory(get_struct_size(Monitor)))
        monitors.free_list = monitor.next
        memset(cast(int, monitor), 0, get_struct_size(Monitor))
        monitor.address = address
        _insert_monitor(monitors.table, monitor)
        monitors.count += 1
    pthread_mutex_unlock(monitors.lock)
    return monitor


@inline
@bootstrap
def _get_monitor(instance: object) -> Monitor:
    monitor = _find_monitor(cast(int, instance))
    if unlikely(not monitor):
        monitor = _find_or_create_monitor(cast(int, instance))
    return monitor


@inline
@bootstrap
def try_enter_monitor(instance: object) -> bool:
    monitor, serial = _get_monitor(instance), get_current_thread().serial
    owner = compare_exchange(take_address(monitor.owner), 0, serial)
    if unlikely(owner):
        if owner != serial:
            return False
        monitor.depth += 1
    return True


@inline
@bootstrap
def find_owned_monitor(instance: object) -> Monitor:
    """Return the monitor of `instance` if this thread owns it, or NULL."""
    monitor = _find_monitor(cast(int, instance))
    return monitor if monitor and monitor.owner == get_current_thread().serial else NULL


@bootstrap
def owns_any_monitor(thread: Thread) -> bool:
    """Return whether `thread` owns any monitor.

    This function searches the table, so that entering a monitor needs no counter. Monitor memory stays valid until the
    domain is released.
    """
    if thread.last_monitor and cast(Monitor, thread.last_monitor).owner == thread.serial:
        return True
    table = atomic_load(take_address(monitors.table))
    for index in range(table.mask + 1 if table else 0):
        monitor = atomic_load(table.buckets + index)
        while monitor and monitor.owner != thread.serial:
            monitor = atomic_load(take_address(monitor.next))
        if monitor:
            thread.last_monitor = cast(int, monitor)
            return True
    return False


@inline
@bootstrap
def _release_monitor(monitor: Monitor) -> bool:
    """Release `monitor`, and return whether the caller must call `_wake_contender`."""
    atomic_exchange(take_address(monitor.owner), 0)
    if unlikely(
        atomic_load(take_address(monitor.contender_count))
        and not atomic_exchange(take_address(monitor.is_waking), True)
    ):
        fetch_add(take_address(monitor.user_count), 1)
        return True
    return False


@native
def _wake_contender(monitor: Monitor) -> None:
    set_event(monitor.released)
    fetch_add(take_address(monitor.user_count), -1)


@bootstrap
def _pin_monitor(instance: object) -> Monitor:
    monitor = _get_monitor(instance)
    fetch_add(take_address(monitor.user_count), 1)
    return monitor


@native
def _acquire_contended_monitor(monitor: Monitor, milliseconds: int, flags: int) -> int:
    """Spin and then block for up to `milliseconds` to acquire `monitor`, and return the wait result.

    `flags` are the `WaitFlags` of the blocking wait. The lock is unfair: a newly arrived thread may acquire the monitor
    before a woken thread, which prevents lock convoys.
    """
    serial = get_current_thread().serial
    for attempt in range(_SPIN_ROUNDS):
        if not atomic_load(take_address(monitor.owner)) and not compare_exchange(
            take_address(monitor.owner), 0, serial
        ):
            return SIGNALLED
        for _ in range(1 << attempt):
            pause_processor()
    fetch_add(take_address(monitors.contention_count), 1)
    fetch_add(take_address(monitor.contender_count), 1)
    monitor.released.wait_kind, monitor.released.source = WaitKind.MONITOR, cast(int, monitor)
    deadline, result = compute_deadline(milliseconds), SIGNALLED
    while result == SIGNALLED and compare_exchange(take_address(monitor.owner), 0, serial):
        result = wait_until_deadline(monitor.released, deadline, flags)
        atomic_exchange(take_address(monitor.is_waking), False)
    fetch_add(take_address(monitor.contender_count), -1)
    return result


@native
def enter_monitor_slow(instance: object, milliseconds: int) -> bool:
    """Wait up to `milliseconds` for the monitor of `instance` after `try_enter_monitor` has failed.

    Return whether it was acquired.
    """
    monitor = _pin_monitor(instance)
    result = _acquire_contended_monitor(monitor, milliseconds, WaitFlags.INTERRUPTIBLE)
    fetch_add(take_address(monitor.user_count), -1)
    keep_alive(instance)
    return throw_if_interrupted(result) == SIGNALLED


@helper
@inline
def enter_monitor(instance: object) -> None:
    if unlikely(not try_enter_monitor(instance)):
        enter_monitor_slow(instance, -1)


@inline
def _require_owned_monitor(instance: object) -> Monitor:
    monitor = find_owned_monitor(instance)
    if unlikely(not monitor):
        raise SynchronizationLockException
    return monitor


@helper
@inline
def exit_monitor(instance: object) -> None:
    monitor = _require_owned_monitor(instance)
    if unlikely(monitor.depth):
        monitor.depth -= 1
    elif unlikely(_release_monitor(monitor)):
        _wake_contender(monitor)
    keep_alive(instance)


@native
def _remove_waiter(monitor: Monitor, waiter: PulseWaiter) -> None:
    (take_address(waiter.previous.next) if waiter.previous else take_address(monitor.first_waiter))[0] = waiter.next
    (take_address(waiter.next.previous) if waiter.next else take_address(monitor.last_waiter))[0] = waiter.previous


@native
def wait_for_pulse(instance: object, milliseconds: int) -> bool:
    monitor, waiter = _require_owned_monitor(instance), allocate_local(PulseWaiter)
    fetch_add(take_address(monitor.user_count), 1)
    waiter.previous, waiter.pulse.wait_kind, waiter.pulse.source = (
        monitor.last_waiter,
        WaitKind.PULSE,
        cast(int, monitor),
    )
    (take_address(waiter.previous.next) if waiter.previous else take_address(monitor.first_waiter))[0] = waiter
    monitor.last_waiter = waiter
    depth = monitor.depth
    monitor.depth = 0
    if _release_monitor(monitor):
        _wake_contender(monitor)
    result = wait_until_deadline(waiter.pulse, compute_deadline(milliseconds), WaitFlags.INTERRUPTIBLE)
    _acquire_contended_monitor(monitor, -1, 0)
    monitor.depth = depth
    if not waiter.is_pulsed:
        _remove_waiter(monitor, waiter)
    fetch_add(take_address(monitor.user_count), -1)
    keep_alive(instance)
    throw_if_interrupted(result)
    return waiter.is_pulsed


@native
def pulse_monitor(instance: object, wakes_all: bool) -> None:
    monitor = _require_owned_monitor(instance)
    while waiter := monitor.first_waiter:
        _remove_waiter(monitor, waiter)
        waiter.is_pulsed = True
        set_event(waiter.pulse)
        if not wakes_all:
            break
    keep_alive(instance)
