"""`System.GC` and `GCSettings`. Young objects are generation 0 and old ones generation 2; generation 1 is empty."""

from enum import IntEnum
from typing import cast

from domicile.corelib.memory.retention import explain_retention
from domicile.native.declarations import declare_state, implements, inline, managed, native
from domicile.native.host_abi import OLD_GENERATION, Callback
from domicile.native.manager_abi import CallbackResult, CollectionCause
from domicile.native.objects import MethodTable
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    Inline,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    call_c,
    fetch_add,
    get_function_address,
    take_address,
)
from domicile.runtime.control.manager_calls import call_host_manager, managers
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.gc.collector import CollectionStatistics, collect_garbage, history
from domicile.runtime.gc.heap import BLOCK_BYTES, heap, is_in_heap, is_unmarked
from domicile.runtime.gc.large import large_space
from domicile.runtime.gc.options import options
from domicile.runtime.gc.pages import memory_usage
from domicile.runtime.gc.quota import get_memory_load
from domicile.runtime.gc.sizing import is_full_collection_due, sizing
from domicile.runtime.os_services import get_monotonic_time
from domicile.runtime.text import decode_c_string
from domicile.runtime.threading.safepoints import run_with_world_stopped
from domicile.runtime.threading.threads import get_allocated_bytes, get_current_thread, sum_allocated_bytes

_NON_HEAP_GENERATION = 0x7FFF_FFFF
_LARGE_GENERATION = 3
_OPTIMIZED, _AGGRESSIVE = 4, 16  # Flags in the `mode` of a collection.
_ANY_KIND, _EPHEMERAL_KIND, _FULL_KIND = 0, 1, 2  # `GCKind`
_NANOSECONDS_PER_TICK = 100
_BATCH_LATENCY, _INTERACTIVE_LATENCY, _NO_GC_REGION_LATENCY = 0, 1, 4
_NOT_APPLICABLE = 4  # `GCNotificationStatus`
_NUMBER, _BOOLEAN = 0, 2  # `GCConfigurationType`


class StartNoGcRegionStatus(IntEnum):
    SUCCEEDED = 0
    NOT_ENOUGH_MEMORY = 1
    AMOUNT_TOO_LARGE = 2
    ALREADY_IN_PROGRESS = 3


class EndNoGcRegionStatus(IntEnum):
    SUCCEEDED = 0
    NOT_IN_PROGRESS = 1
    INDUCED = 2
    ALLOCATION_EXCEEDED = 3


class GcSettings(Struct):
    """The values of `GCSettings`. The modes have no effect: every collection is blocking and non-moving."""

    latency_mode: int  # The mode plus 1, or 0 until the program sets it.
    compaction_mode: int  # The mode minus 1, so that 0 is the default.
    is_in_no_gc_region: bool
    collections_at_region_start: int


class GenerationInfo(Struct):
    size_before: int
    fragmentation_before: int
    size_after: int
    fragmentation_after: int


@managed("System.GCMemoryInfoData")
class MemoryInfo(Managed):
    _highMemoryLoadThresholdBytes: int
    _totalAvailableMemoryBytes: int
    _memoryLoadBytes: int
    _heapSizeBytes: int
    _fragmentedBytes: int
    _totalCommittedBytes: int
    _promotedBytes: int
    _pinnedObjectsCount: int
    _finalizationPendingCount: int
    _index: int
    _generation: I32
    _pauseTimePercentage: I32
    _generationInfo0: Inline[GenerationInfo]
    _generationInfo2: Inline[GenerationInfo]
    _generationInfo3: Inline[GenerationInfo]
    _pauseDuration0: int


settings = declare_state(GcSettings)


@implements("GCInterface_AllocateNewArray")
def allocate_new_array(type_: MethodTable, length: I32, flags: I32, result: Ptr[object]) -> None:
    """Allocate an array of `type_` with `length` elements, and store it in `result`.

    `flags` is ignored: objects never move, so every array is effectively pinned.
    """
    result[0] = allocate_array(type_, length)


@implements("GCInterface_Collect")
def induce_collection(generation: I32, mode: I32, is_memory_low: U8) -> None:
    if not 0 <= generation < OLD_GENERATION:
        generation = OLD_GENERATION
    if mode & _OPTIMIZED and heap.budget > sizing.nursery_bytes // 2 and not is_full_collection_due():
        return
    if managers.gc and call_host_manager(Callback.GC_REQUEST, generation, 0, 0) != CallbackResult.TRUE:
        return
    collect_garbage(
        generation, CollectionCause.SHORTAGE if mode & _AGGRESSIVE or is_memory_low else CollectionCause.REQUEST, 0
    )
    if generation == OLD_GENERATION:
        settings.compaction_mode = 0  # `CompactOnce` applies to one full collection.
        if options.explained_type is not NULL:
            explain_retention(decode_c_string(options.explained_type))


@implements("GCInterface_AddMemoryPressure")
def add_memory_pressure(size: int) -> None:
    if (
        fetch_add(take_address(sizing.pressure_bytes), size) + size > sizing.pressure_limit
        and not _is_no_gc_region_active()
    ):
        collect_garbage(OLD_GENERATION, CollectionCause.BUDGET, history.counts[0])


@implements("GCInterface_RemoveMemoryPressure")
def remove_memory_pressure(size: int) -> None:
    fetch_add(take_address(sizing.pressure_bytes), -size)


@implements("System.GC::GetMaxGeneration")
@inline
def get_max_generation() -> I32:
    return OLD_GENERATION


@implements("System.GC::GetGenerationInternal")
def get_generation(instance: object) -> I32:
    if not is_in_heap(cast(int, instance)):
        return _NON_HEAP_GENERATION
    return 0 if is_unmarked(cast(int, instance)) else OLD_GENERATION


@implements("System.GC::_CollectionCount")
def get_collection_count(generation: I32, only_background: I32) -> I32:
    return 0 if generation > OLD_GENERATION or only_background else history.counts[generation]


@implements("System.GC::GetAllocatedBytesForCurrentThread")
def get_thread_allocated_bytes() -> int:
    return get_allocated_bytes(get_current_thread())


@implements("System.GC::GetTotalAllocatedBytesApproximate", "GCInterface_GetTotalAllocatedBytesPrecise")
def get_total_allocated_bytes() -> int:
    total = 0
    run_with_world_stopped(get_function_address(sum_allocated_bytes), cast(int, take_address(total)))
    return total


@implements("GCInterface_GetTotalMemory")
def get_total_memory() -> int:
    while True:
        count = history.counts[0]
        total = get_total_allocated_bytes() - history.allocated_bytes + sizing.old_bytes
        if count == history.counts[0]:
            return total


@implements("System.GC::GetGenerationSize")
def get_generation_size(generation: I32) -> int:
    if generation == OLD_GENERATION:
        return max(sizing.old_bytes - large_space.occupied_bytes, 0)
    return large_space.occupied_bytes if generation == _LARGE_GENERATION else 0


@implements("GCInterface_GetGenerationBudget")
def get_generation_budget(generation: I32) -> int:
    return max(sizing.old_limit - sizing.old_bytes, 0) if generation >= OLD_GENERATION else sizing.nursery_bytes


@implements("System.GC::GetSegmentSize")
def get_segment_size() -> int:
    return heap.size // 2


@implements("System.GC::_GetTotalPauseDuration")
def get_total_pause_duration() -> int:
    return history.total_pause // _NANOSECONDS_PER_TICK


@implements("System.GC::GetLastGCPercentTimeInGC")
def get_last_pause_percent() -> I32:
    return 100 * history.last.pause // max(history.last.pause + history.last.interval, 1)


@native
def _get_reported_heap_limit() -> int:
    return options.excess_heap_limit or memory_usage.limit


@implements("System.GC::GetMemoryInfo")
def get_memory_info(info: MemoryInfo, kind: I32) -> None:
    available = 0
    load = get_memory_load(take_address(available))
    info._highMemoryLoadThresholdBytes = available * options.high_load_percent // 100
    info._totalAvailableMemoryBytes = _get_reported_heap_limit()
    statistics = history.last if kind == _ANY_KIND else allocate_local(CollectionStatistics)
    if kind in (_EPHEMERAL_KIND, _FULL_KIND):
        statistics = history.last_full if kind == _FULL_KIND else history.last_young
    if not statistics.number:
        return
    info._index, info._generation, info._memoryLoadBytes = statistics.number, statistics.generation, load
    info._heapSizeBytes, info._fragmentedBytes = statistics.old_after + statistics.fragmented, statistics.fragmented
    info._totalCommittedBytes, info._promotedBytes = statistics.committed, statistics.promoted
    info._pinnedObjectsCount, info._finalizationPendingCount = statistics.pinned_count, statistics.ready_count
    info._pauseTimePercentage = history.total_pause // max((get_monotonic_time() - history.start_time) // 10_000, 1)
    info._pauseDuration0 = statistics.pause // _NANOSECONDS_PER_TICK
    info._generationInfo0.size_before = statistics.young_before
    info._generationInfo2.size_before = max(statistics.old_before - statistics.large_before, 0)
    info._generationInfo2.size_after = info._heapSizeBytes - statistics.large_after
    info._generationInfo2.fragmentation_after = statistics.fragmented
    info._generationInfo3.size_before, info._generationInfo3.size_after = (
        statistics.large_before,
        statistics.large_after,
    )


@native
def _is_no_gc_region_active() -> bool:
    return settings.is_in_no_gc_region and settings.collections_at_region_start == history.counts[0]


@implements("GCInterface_StartNoGCRegion")
def start_no_gc_region(size: int) -> I32:
    """Start a no-GC region of `size` bytes. The budget is doubled to cover granule rounding and unusable holes."""
    if _is_no_gc_region_active():
        return StartNoGcRegionStatus.ALREADY_IN_PROGRESS
    if size > memory_usage.limit:
        return StartNoGcRegionStatus.AMOUNT_TOO_LARGE
    collect_garbage(1, CollectionCause.REQUEST, 0)
    if sizing.old_bytes + size > memory_usage.limit:
        return StartNoGcRegionStatus.NOT_ENOUGH_MEMORY
    settings.is_in_no_gc_region, settings.collections_at_region_start = True, history.counts[0]
    fetch_add(take_address(heap.budget), 2 * size + BLOCK_BYTES)
    return StartNoGcRegionStatus.SUCCEEDED


@implements("GCInterface_EndNoGCRegion")
def end_no_gc_region() -> I32:
    if not settings.is_in_no_gc_region:
        return EndNoGcRegionStatus.NOT_IN_PROGRESS
    was_active, settings.is_in_no_gc_region = _is_no_gc_region_active(), False
    if was_active:
        return EndNoGcRegionStatus.SUCCEEDED
    return (
        EndNoGcRegionStatus.ALLOCATION_EXCEEDED
        if history.last.cause == CollectionCause.BUDGET
        else EndNoGcRegionStatus.INDUCED
    )


@implements("System.GC::_RegisterForFullGCNotification", "System.GC::_CancelFullGCNotification")
def reject_gc_notification() -> bool:
    """Reject a GC notification request by returning False, for which CoreLib throws `InvalidOperationException`."""
    return False


@implements("GCInterface_WaitForFullGCApproach", "GCInterface_WaitForFullGCComplete")
def wait_for_notification() -> I32:
    return _NOT_APPLICABLE


@implements("GCInterface_EnumerateConfigurationValues")
def enumerate_settings(table: int, callback: int) -> None:
    call_c(callback, table, b"ServerGC", b"System.GC.Server", _BOOLEAN, 1 if options.is_server else 0)
    call_c(callback, table, b"ConcurrentGC", b"System.GC.Concurrent", _BOOLEAN, 0)
    call_c(callback, table, b"GCHeapHardLimit", b"System.GC.HeapHardLimit", _NUMBER, _get_reported_heap_limit())
    call_c(callback, table, b"Gen0Size", b"System.GC.Gen0Size", _NUMBER, sizing.nursery_bytes)


@implements("System.Runtime.GCSettings::get_IsServerGC")
def is_server() -> bool:
    return options.is_server


@implements("System.Runtime.GCSettings::GetGCLatencyMode")
def get_latency_mode() -> I32:
    if _is_no_gc_region_active():
        return _NO_GC_REGION_LATENCY
    if settings.latency_mode:
        return settings.latency_mode - 1
    return _INTERACTIVE_LATENCY if options.is_concurrent else _BATCH_LATENCY


@implements("System.Runtime.GCSettings::SetGCLatencyMode")
def set_latency_mode(mode: I32) -> I32:
    """Set the latency mode to `mode` and return 0, or return 1 inside a no-GC region."""
    if _is_no_gc_region_active():
        return 1
    settings.latency_mode = mode + 1
    return 0


@implements("System.Runtime.GCSettings::GetLOHCompactionMode")
def get_compaction_mode() -> I32:
    return settings.compaction_mode + 1


@implements("System.Runtime.GCSettings::SetLOHCompactionMode")
def set_compaction_mode(mode: I32) -> None:
    settings.compaction_mode = mode - 1
