"""The large object space. Each object occupies a run of pages, allocated from the upper end of a free run."""

from typing import Annotated, cast

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.primitives import Embedded, Ptr, Struct, count_leading_zeros
from domicile.runtime.gc.heap import GRANULE_SHIFT, get_mark_pointer, get_object_size, heap
from domicile.runtime.gc.options import options
from domicile.runtime.gc.pages import (
    PAGE_BYTES,
    PAGE_SHIFT,
    decommit_pages,
    discard_pages,
    memory_usage,
    try_commit_bytes,
)
from domicile.runtime.libc import memset, pthread_mutex_lock, pthread_mutex_unlock

POISON = 0xDB

# Precedes each object, so that a vector's elements start a cache line and no wide load straddles two.
_PADDING_BYTES = 48
_LARGE_HEAP_MIN_PAGES = 85_000 // PAGE_BYTES + 1  # CoreCLR's threshold, to which GCHeapHardLimitLOH refers.
_EXACT_CLASSES = 16
_RUN_CLASSES = _EXACT_CLASSES + 64


class LargeSpace(Struct):
    """The large object space.

    Free runs are linked in descending order, ending with the run at page 0, which is never empty.
    """

    search_starts: Annotated[Ptr[int], Embedded(_RUN_CLASSES)]  # The free run where each size class resumes.
    highest_free: int
    lowest_committed: int
    occupied_bytes: int  # The total size of the runs that contain old objects.


large_space = declare_state(LargeSpace)


@inline
@bootstrap
def get_page_address(page: int) -> int:
    return heap.start + (page << PAGE_SHIFT)


@inline
@bootstrap
def get_run_object(first_page: int) -> int:
    return get_page_address(first_page) + _PADDING_BYTES


@inline
@bootstrap
def get_page_count() -> int:
    return heap.middle - heap.start >> PAGE_SHIFT


@inline
@bootstrap
def get_lowest_used_page() -> int:
    return heap.pages[0].count


@bootstrap
def initialize_large_space() -> None:
    heap.pages[0].count = large_space.lowest_committed = get_page_count()


@inline
@bootstrap
def _allocate_run(count: int) -> int:
    """Allocate a run of `count` pages, and return its first page, or 0. The caller must hold the heap lock."""
    run_class = count if count < _EXACT_CLASSES else _EXACT_CLASSES + count_leading_zeros(count)
    free = large_space.search_starts[run_class]
    while free and (heap.pages[free].is_used or heap.pages[free].count < count):
        free = heap.pages[free].next_free
    large_space.search_starts[run_class] = free
    first, new_bytes = free + heap.pages[free].count - count, 0
    if first <= 0:
        return 0
    for page in range(first, first + count):
        new_bytes += 0 if heap.pages[page].is_committed else PAGE_BYTES
    large_heap_bytes = count << PAGE_SHIFT if count >= _LARGE_HEAP_MIN_PAGES else 0
    memory_usage.large_heap_bytes += large_heap_bytes
    if 0 < options.large_heap_limit < memory_usage.large_heap_bytes or not try_commit_bytes(new_bytes):
        memory_usage.large_heap_bytes -= large_heap_bytes
        return 0
    heap.pages[free].count -= count
    run = heap.pages[first]
    run.count, run.is_used, run.is_old = count, True, False
    large_space.lowest_committed = min(large_space.lowest_committed, first)
    heap.budget -= count << PAGE_SHIFT
    return first


@bootstrap
def allocate_large_object(size: int) -> int:
    """Return the address of `size` zeroed bytes, or 0 if a collection is needed first."""
    count = _PADDING_BYTES + size + PAGE_BYTES - 1 >> PAGE_SHIFT
    pthread_mutex_lock(heap.lock)
    first = _allocate_run(count) if heap.budget > 0 else 0
    pthread_mutex_unlock(heap.lock)
    if not first:
        return 0
    address, dirty = get_run_object(first), get_page_address(first)
    for index in range(first, first + count):
        page = heap.pages[index]
        page.first = first
        if not page.is_committed:  # An uncommitted page is already zero, so it need not be written.
            page.is_committed = True
            memset(dirty, 0, get_page_address(index) - dirty)
            dirty = get_page_address(index + 1)
    memset(dirty, 0, max(address + size - dirty, 0))
    return address


@bootstrap
def find_containing_large_object(address: int) -> int:
    first = heap.pages[address - heap.start >> PAGE_SHIFT].first
    start = get_run_object(first)
    return start if heap.pages[first].is_used and address < start + get_object_size(start) else 0


@bootstrap
def unmark_large_objects() -> None:
    first = get_lowest_used_page()
    while first < get_page_count():
        run = heap.pages[first]
        if run.is_old:
            run.is_old, get_mark_pointer(get_run_object(first))[0] = False, 0
        first += run.count


@bootstrap
def sweep_large_objects() -> None:
    first, free, occupied = get_lowest_used_page(), 0, 0
    while first < get_page_count():
        run = heap.pages[first]
        count = run.count
        if run.is_old or (run.is_used and get_mark_pointer(get_run_object(first))[0]):
            run.is_old = True
            occupied += count
        else:
            if options.poisons and run.is_used:
                memset(get_page_address(first), POISON, count << PAGE_SHIFT)
            if run.is_used and count >= _LARGE_HEAP_MIN_PAGES:
                memory_usage.large_heap_bytes -= count << PAGE_SHIFT
            run.is_used = False
            if free + heap.pages[free].count == first:
                heap.pages[free].count += count
            else:
                run.next_free, free = free, first
        first += count
    large_space.highest_free, large_space.occupied_bytes = free, occupied << PAGE_SHIFT
    for run_class in range(_RUN_CLASSES):
        large_space.search_starts[run_class] = free


@bootstrap
def _release_pages(low: int, high: int, retained_bytes: int) -> int:
    """Decommit the pages from `low` to `high`, except the highest `retained_bytes` of committed pages.

    Return `retained_bytes` minus the bytes that were retained.
    """
    while high > low:
        if heap.pages[high - 1].is_committed and retained_bytes <= 0:
            end = get_page_address(high)
            while high > low and heap.pages[high - 1].is_committed:
                high -= 1
                heap.pages[high].is_committed = False
            start = get_page_address(high)
            decommit_pages(start, end - start)
            discard_pages(cast(int, get_mark_pointer(start)), end - start >> GRANULE_SHIFT)
        else:
            high -= 1
            retained_bytes -= PAGE_BYTES if heap.pages[high].is_committed else 0
    return retained_bytes


@bootstrap
def release_runs(retained_bytes: int) -> None:
    """Decommit all free pages except the highest `retained_bytes`. Call this after a sweep."""
    free = large_space.highest_free
    while free:
        retained_bytes = _release_pages(free, free + heap.pages[free].count, retained_bytes)
        free = heap.pages[free].next_free
    _release_pages(large_space.lowest_committed, get_lowest_used_page(), retained_bytes)
    lowest = large_space.lowest_committed
    while lowest < get_lowest_used_page() and not heap.pages[lowest].is_committed:
        lowest += 1
    large_space.lowest_committed = lowest
