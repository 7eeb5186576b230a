"""Heap sizing policy: when to collect, and how much free memory to retain."""

from typing import cast

from domicile.native.context import Context, set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state, inline
from domicile.native.primitives import NULL, Struct
from domicile.runtime.gc.blocks import release_blocks, small_space
from domicile.runtime.gc.heap import BLOCK_BYTES, heap
from domicile.runtime.gc.large import large_space, release_runs
from domicile.runtime.gc.options import options
from domicile.runtime.gc.pages import EMERGENCY_STEP_BYTES, get_commit_limit, memory_usage
from domicile.runtime.libc import pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import get_processor_count

_MEGABYTE = 1 << 20
_WORKSTATION_NURSERY, _MAX_WORKSTATION_NURSERY = 8 * _MEGABYTE, 32 * _MEGABYTE
_SERVER_NURSERY = 32 * _MEGABYTE  # The initial size, and the maximum per processor.
_WORKSTATION_GROWTH_PERCENT, _SERVER_GROWTH_PERCENT = 60, 80
_COSTLY_RATIO, _CHEAP_RATIO = 30, 200  # The interval between young collections divided by their pause.
_PREFERRED_MEAN_HOLE_BYTES = 512
_CAPACITY_RECOVERY_DIVISOR = 64  # After a denied quota request, each collection restores this fraction.


class HeapSizing(Struct):
    nursery_bytes: int  # The budget from one collection to the next.
    max_nursery_bytes: int  # Exceeded only if the heap is many times larger.
    old_bytes: int  # Marked bytes, including objects that have died since the last full collection.
    old_limit: int  # The old generation's size above which the next collection is a full one.
    dense_packing_threshold: int  # Up to this occupancy, allocation favours speed over density.
    pressure_bytes: int  # Unmanaged memory reported through `GC.AddMemoryPressure`.
    pressure_limit: int
    expected_capacity: int  # The heap limit, or temporarily less after the host has denied a quota request.


sizing = declare_state(HeapSizing)


@inline
@bootstrap
def _get_min_nursery_bytes() -> int:
    configured_bytes = options.nursery_bytes or (_SERVER_NURSERY if options.is_server else _WORKSTATION_NURSERY)
    return max(min(configured_bytes, sizing.expected_capacity // 8), BLOCK_BYTES)


@inline
@bootstrap
def get_occupied_bytes() -> int:
    return small_space.occupied_bytes + large_space.occupied_bytes


@bootstrap
def initialize_sizing() -> None:
    memory_usage.limit = sizing.expected_capacity = options.heap_limit
    heap.budget = sizing.nursery_bytes = _get_min_nursery_bytes()
    sizing.max_nursery_bytes = (
        _SERVER_NURSERY * get_processor_count() if options.is_server else _MAX_WORKSTATION_NURSERY
    )
    sizing.old_limit = sizing.dense_packing_threshold = sizing.pressure_limit = 2 * sizing.nursery_bytes


@c_entry
@bootstrap
def resize_nursery(size: int) -> None:
    """Set the nursery to `size` bytes, or to automatic sizing if `size` is 0. The host may call this at any time."""
    set_context(cast(Context, NULL))
    pthread_mutex_lock(heap.lock)
    options.nursery_bytes = size
    heap.budget += _get_min_nursery_bytes() - sizing.nursery_bytes
    sizing.nursery_bytes = _get_min_nursery_bytes()
    pthread_mutex_unlock(heap.lock)


@inline
@bootstrap
def is_full_collection_due() -> bool:
    return sizing.old_bytes > sizing.old_limit


@bootstrap
def resize_after_young_collection(pause: int, interval: int) -> None:
    """Adapt the nursery size to the ratio of the `pause` time to the `interval` between collections.

    In a larger nursery more objects become unreachable before a collection, while a smaller nursery fits the
    processor's cache.
    """
    if options.nursery_bytes:
        return
    if pause * _COSTLY_RATIO > interval:
        max_bytes = max(sizing.max_nursery_bytes, sizing.old_bytes // 16)
        sizing.nursery_bytes = min(2 * sizing.nursery_bytes, max_bytes, sizing.expected_capacity // 8)
    elif pause * _CHEAP_RATIO < interval:
        sizing.nursery_bytes -= sizing.nursery_bytes // 8
    sizing.nursery_bytes = max(sizing.nursery_bytes, _get_min_nursery_bytes())


@bootstrap
def resize_after_full_collection() -> None:
    """Set the threshold of the next full collection in proportion to the live bytes.

    This keeps the marking cost per allocated byte constant.
    """
    percent = _SERVER_GROWTH_PERCENT if options.is_server else _WORKSTATION_GROWTH_PERCENT
    growth = max(sizing.old_bytes * percent // 100, sizing.nursery_bytes)
    # Near the limit, dead objects must not spread over the last empty blocks, which larger objects need.
    sizing.old_limit = sizing.old_bytes + min(growth, (sizing.expected_capacity - sizing.old_bytes) // 4)
    sizing.dense_packing_threshold = sizing.old_limit + sizing.nursery_bytes
    sizing.pressure_limit = 2 * max(sizing.pressure_bytes, sizing.old_bytes, sizing.nursery_bytes)


@bootstrap
def open_nursery(retains_free_memory: bool, expected_bytes: int) -> None:
    """Set the next allocation budget, and decommit free memory: only the excess if `retains_free_memory`.

    `expected_bytes` is the expected allocation before the next collection, which a huge object can raise above the
    budget.
    """
    sizing.expected_capacity = min(
        max(sizing.expected_capacity, get_occupied_bytes()) + sizing.expected_capacity // _CAPACITY_RECOVERY_DIVISOR,
        memory_usage.limit,
    )
    heap.budget = sizing.nursery_bytes = max(
        min(sizing.nursery_bytes, sizing.expected_capacity // 8), _get_min_nursery_bytes()
    )
    prefers_speed = retains_free_memory and get_occupied_bytes() <= sizing.dense_packing_threshold
    small_space.min_mean_hole_bytes = _PREFERRED_MEAN_HOLE_BYTES if prefers_speed else 0
    retained_bytes = max(sizing.nursery_bytes, expected_bytes) + max(sizing.old_limit - sizing.old_bytes, 0)
    if not retains_free_memory or memory_usage.emergency_bytes:
        retained_bytes = 0
    if memory_usage.committed - get_occupied_bytes() > 2 * retained_bytes:
        release_blocks(retained_bytes)
        release_runs(retained_bytes)
    excess_bytes = memory_usage.committed - get_commit_limit()
    memory_usage.emergency_bytes = (
        0 if excess_bytes < 0 else min(memory_usage.emergency_bytes, excess_bytes + EMERGENCY_STEP_BYTES)
    )
