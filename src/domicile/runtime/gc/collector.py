"""The phases of one collection, and the statistics that it records."""

from typing import Annotated, cast

from domicile.native.declarations import bootstrap, declare_state, native
from domicile.native.host_abi import OLD_GENERATION, Callback
from domicile.native.manager_abi import CollectionCause
from domicile.native.primitives import (
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    call_indirect_void,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.arenas import arenas, tracing
from domicile.runtime.control.manager_calls import call_host_manager, managers
from domicile.runtime.gc.blocks import reset_blocks, unmark_blocks
from domicile.runtime.gc.finalization import finalization, get_finalization_queue_length
from domicile.runtime.gc.heap import heap
from domicile.runtime.gc.heap_verification import poison_blocks, verify_heap
from domicile.runtime.gc.large import large_space, sweep_large_objects, unmark_large_objects
from domicile.runtime.gc.marking import drain_mark_stack, marking, prepare_marker, trim_marker
from domicile.runtime.gc.options import options
from domicile.runtime.gc.pages import memory_usage
from domicile.runtime.gc.quota import trim_quota
from domicile.runtime.gc.roots import (
    begin_root_scan,
    push_and_clean_cards,
    push_finalizable_objects,
    push_handles,
    push_stacks,
    push_statics,
    roots,
)
from domicile.runtime.gc.sizing import (
    get_occupied_bytes,
    is_full_collection_due,
    open_nursery,
    resize_after_full_collection,
    resize_after_young_collection,
    sizing,
)
from domicile.runtime.gc.weak import process_weak_references
from domicile.runtime.libc import STANDARD_ERROR, dprintf, get_errno_pointer, memmove
from domicile.runtime.os_services import get_monotonic_time
from domicile.runtime.threading.safepoints import run_with_world_stopped_if
from domicile.runtime.threading.threads import retire_cursors, sum_allocated_bytes, threads


class CollectionStatistics(Struct):
    """The statistics of one collection. Sizes are in bytes, and times in nanoseconds."""

    number: int
    generation: int
    cause: CollectionCause
    pause: int
    interval: int  # The time since the end of the previous collection.
    young_before: int
    old_before: int
    old_after: int
    large_before: int
    large_after: int
    promoted: int
    fragmented: int
    committed: int
    pinned_count: int
    ready_count: int


class CollectionRequest(Struct):
    generation: int  # Generation 1 is also a young collection, and is only counted separately.
    cause: CollectionCause
    seen_count: int  # The collection count when the caller found the budget exhausted.
    start_time: int
    inspector: int  # Bootstrap code to call with `argument` after marking, while the world is still stopped.
    argument: int
    report: Inline[CollectionStatistics]  # Its number stays 0 if another thread has collected instead.


class CollectionHistory(Struct):
    # Per generation, the number of collections of that generation or an older one.
    counts: Annotated[Ptr[int], Embedded(OLD_GENERATION + 1)]
    start_time: int
    end_time: int  # The time at which the last collection ended.
    total_pause: int
    allocated_bytes: int  # The total bytes allocated before the last collection.
    last: Inline[CollectionStatistics]
    last_young: Inline[CollectionStatistics]
    last_full: Inline[CollectionStatistics]


history = declare_state(CollectionHistory)


@bootstrap
def _close_nursery() -> int:
    """Retire every thread's allocation cursors, and return the bytes allocated since the last collection."""
    thread, before = threads.first, history.allocated_bytes
    while thread:
        retire_cursors(thread)
        thread = thread.next
    sum_allocated_bytes(take_address(history.allocated_bytes))
    return history.allocated_bytes - before


@bootstrap
def _mark_heap(is_full: bool) -> None:
    prepare_marker(marking.main, heap.mark_stack)
    marking.marked_bytes = 0
    begin_root_scan(is_full)
    tracing.region_size = arenas.region_size if is_full and tracing.released_count else 0
    push_and_clean_cards()
    push_stacks()
    push_statics()
    push_handles()
    push_finalizable_objects()
    if is_full:
        unmark_blocks()
        unmark_large_objects()
    drain_mark_stack()
    process_weak_references(is_full)
    if tracing.region_size:
        call_indirect_void(arenas.sweep_dead)
    if is_full:
        trim_marker(marking.main)


@bootstrap
def _record_statistics(report: CollectionStatistics) -> None:
    report.old_after, report.large_after = sizing.old_bytes, large_space.occupied_bytes
    report.promoted, report.fragmented = marking.marked_bytes, max(get_occupied_bytes() - sizing.old_bytes, 0)
    report.committed, report.pinned_count, report.ready_count = (
        memory_usage.committed,
        roots.pinned_count,
        get_finalization_queue_length(),
    )
    for generation in range(report.generation + 1):
        history.counts[generation] += 1
    report.number = history.counts[0]
    history.total_pause += report.pause
    last_of_generation = history.last_full if report.generation == OLD_GENERATION else history.last_young
    memmove(cast(int, last_of_generation), cast(int, report), get_struct_size(CollectionStatistics))
    memmove(cast(int, history.last), cast(int, report), get_struct_size(CollectionStatistics))
    if options.logs:
        dprintf(
            STANDARD_ERROR,
            b"gc %ld: %s, %ld us, young %ld KB, marked %ld KB, old %ld KB, holes %ld KB, committed %ld KB\n",
            report.number,
            b"full" if report.generation == OLD_GENERATION else b"young",
            report.pause // 1000,
            report.young_before >> 10,
            report.promoted >> 10,
            report.old_after >> 10,
            report.fragmented >> 10,
            report.committed >> 10,
        )


@bootstrap
def _is_collection_needed(request: CollectionRequest) -> int:
    return 0 if request.cause == CollectionCause.BUDGET and request.seen_count != history.counts[0] else 1


@bootstrap
def _collect_with_world_stopped(request: CollectionRequest) -> None:
    report = request.report
    is_full = request.generation == OLD_GENERATION or (
        request.cause == CollectionCause.BUDGET and is_full_collection_due()
    )
    report.generation, report.cause = OLD_GENERATION if is_full else request.generation, request.cause
    report.young_before = _close_nursery()
    report.old_before, report.large_before = sizing.old_bytes, large_space.occupied_bytes
    start_time = max(request.start_time, history.end_time)
    report.interval = start_time - (history.end_time or history.start_time)
    if options.verifies:
        verify_heap(False)
    _mark_heap(is_full)
    if options.verifies:
        verify_heap(True)
    if options.poisons:
        poison_blocks(is_full)
    reset_blocks()
    sweep_large_objects()
    sizing.old_bytes = marking.marked_bytes + (0 if is_full else sizing.old_bytes)
    if is_full:
        resize_after_full_collection()
    elif request.cause == CollectionCause.BUDGET:
        resize_after_young_collection(get_monotonic_time() - start_time, report.interval)
    open_nursery(
        request.cause != CollectionCause.SHORTAGE, report.young_before if request.cause == CollectionCause.BUDGET else 0
    )
    history.end_time = get_monotonic_time()
    report.pause = history.end_time - start_time
    _record_statistics(report)
    if request.inspector:
        call_indirect_void(request.inspector, request.argument)


@native
def _run_collection(request: CollectionRequest) -> None:
    """Stop the world, collect as `request` specifies, then notify the finalizer thread and the host.

    This is not bootstrap code, so a program links the collector only at its first collection.
    """
    saved_errno, request.start_time = get_errno_pointer()[0], get_monotonic_time()
    run_with_world_stopped_if(
        get_function_address(_is_collection_needed),
        get_function_address(_collect_with_world_stopped),
        cast(int, request),
    )
    if tracing.first_dead:
        call_indirect_void(arenas.release_dead)
    if get_finalization_queue_length():
        call_indirect_void(finalization.notify)
    trim_quota()
    if managers.gc and request.report.number:
        call_host_manager(Callback.GC_COLLECTED, cast(int, request.report), 0, 0)
    get_errno_pointer()[0] = saved_errno


@native
def collect_garbage(generation: int, cause: CollectionCause, seen_count: int) -> None:
    request = allocate_local(CollectionRequest)
    request.generation, request.cause, request.seen_count = generation, cause, seen_count
    _run_collection(request)


@native
def inspect_live_objects(inspector: int, argument: int) -> None:
    request = allocate_local(CollectionRequest)
    request.generation, request.cause, request.inspector, request.argument = (
        OLD_GENERATION,
        CollectionCause.REQUEST,
        inspector,
        argument,
    )
    _run_collection(request)
