"""The collector's settings. Environment variables override `runtimeconfig.json`, as on CoreCLR."""

from domicile.native.declarations import bootstrap, declare_state
from domicile.native.primitives import NULL, Struct
from domicile.runtime.cgroups import apply_memory_limit, locate_cgroups
from domicile.runtime.configuration import find_variable, parse_number, read_boolean_setting, read_integer_setting
from domicile.runtime.libc import getenv
from domicile.runtime.os_services import get_physical_memory, get_processor_count

_MIN_HEAP_LIMIT = 1 << 20
_MIN_CONTAINER_HEAP_LIMIT = 20 << 20
_CONTAINER_HEAP_PERCENT, _DEFAULT_HIGH_LOAD_PERCENT, _MAX_HIGH_LOAD_PERCENT = 75, 90, 99


class GcOptions(Struct):
    is_server: bool
    is_concurrent: bool  # Only selects the initial `GCSettings.LatencyMode`.
    heap_limit: int
    excess_heap_limit: int  # A configured limit above physical memory, which is only reported, or 0.
    small_heap_limit: int  # The SOH and POH limits together, or 0 without per-heap limits.
    large_heap_limit: int  # The LOH limit, or 0 without per-heap limits.
    total_memory: int  # Replaces the memory of the machine or the container, unless it is 0.
    high_load_percent: int
    error_message: bytes  # Names an invalid setting, or is NULL.
    nursery_bytes: int  # In this field and the next, 0 selects the collector's default.
    marker_count: int
    stress_interval: int
    verifies: bool
    poisons: bool
    logs: bool
    explained_type: bytes


options = declare_state(GcOptions)


@bootstrap
def _read_debug_variable(variable: bytes) -> int:
    return max(parse_number(getenv(variable), 10), 0)


@bootstrap
def get_total_memory() -> int:
    """Return the bytes of memory of the machine, or of the container if it has a limit."""
    return options.total_memory or apply_memory_limit(get_physical_memory())


@bootstrap
def _read_per_heap_limits(total_memory: int) -> None:
    small = read_integer_setting(b"GCHeapHardLimitSOH", "System.GC.HeapHardLimitSOH")
    large = read_integer_setting(b"GCHeapHardLimitLOH", "System.GC.HeapHardLimitLOH")
    pinned = read_integer_setting(b"GCHeapHardLimitPOH", "System.GC.HeapHardLimitPOH")
    if small or large or pinned:
        if not (small and large and pinned):
            options.error_message = b"GCHeapHardLimitSOH, GCHeapHardLimitLOH and GCHeapHardLimitPOH must all be set."
        options.small_heap_limit, options.large_heap_limit = small + pinned, large
        return
    small = read_integer_setting(b"GCHeapHardLimitSOHPercent", "System.GC.HeapHardLimitSOHPercent")
    large = read_integer_setting(b"GCHeapHardLimitLOHPercent", "System.GC.HeapHardLimitLOHPercent")
    pinned = read_integer_setting(b"GCHeapHardLimitPOHPercent", "System.GC.HeapHardLimitPOHPercent")
    if (small or large or pinned) and not (small and large and pinned and 0 < small + large + pinned < 100):
        options.error_message = (
            b"GCHeapHardLimitSOHPercent, GCHeapHardLimitLOHPercent and GCHeapHardLimitPOHPercent must all be set, "
            b"and their sum must be below 100."
        )
    options.small_heap_limit = total_memory * small // 100 + total_memory * pinned // 100
    options.large_heap_limit = total_memory * large // 100


@bootstrap
def _read_heap_limit(total_memory: int, physical: int) -> int:
    """Return the heap limit from the first setting that applies, with percentages taken of `total_memory`.

    The order of precedence is CoreCLR's. Without a setting, the limit is the `physical` memory, or a share of
    `total_memory` if a container makes the two differ.
    """
    _read_per_heap_limits(total_memory)
    if options.large_heap_limit:
        return options.small_heap_limit + options.large_heap_limit
    if limit := read_integer_setting(b"GCHeapHardLimit", "System.GC.HeapHardLimit"):
        return limit
    percent = read_integer_setting(b"GCHeapHardLimitPercent", "System.GC.HeapHardLimitPercent")
    if 0 < percent < 100:
        return total_memory * percent // 100
    if total_memory == physical:
        return physical
    return max(total_memory * _CONTAINER_HEAP_PERCENT // 100, _MIN_CONTAINER_HEAP_LIMIT)


@bootstrap
def read_options() -> None:
    """Read the collector's settings into `options`.

    An invalid setting sets `options.error_message`, which is reported once the domain has a thread.
    """
    locate_cgroups()
    options.is_server = read_boolean_setting(b"gcServer", "System.GC.Server", False) and get_processor_count() > 1
    options.is_concurrent = read_boolean_setting(b"gcConcurrent", "System.GC.Concurrent", True)
    options.nursery_bytes = read_integer_setting(b"GCgen0size", "System.GC.Gen0Size")
    options.marker_count = read_integer_setting(b"GCHeapCount", "System.GC.HeapCount")
    high_load_percent = read_integer_setting(b"GCHighMemPercent", "System.GC.HighMemoryPercent")
    options.high_load_percent = min(high_load_percent or _DEFAULT_HIGH_LOAD_PERCENT, _MAX_HIGH_LOAD_PERCENT)
    options.total_memory = max(parse_number(find_variable(b"GCTotalPhysicalMemory"), 16), 0)
    options.stress_interval = _read_debug_variable(b"DOMICILE_GC_STRESS")
    options.verifies = _read_debug_variable(b"DOMICILE_GC_VERIFY") != 0
    options.poisons = _read_debug_variable(b"DOMICILE_GC_POISON") != 0
    options.logs = _read_debug_variable(b"DOMICILE_GC_LOG") != 0
    options.explained_type = getenv(b"DOMICILE_GC_WHY")
    physical = get_physical_memory()
    limit = _read_heap_limit(get_total_memory(), physical)
    options.heap_limit, options.excess_heap_limit = min(limit, physical), limit if limit > physical else 0
    if options.heap_limit < _MIN_HEAP_LIMIT and options.error_message is NULL:
        options.error_message = b"GCHeapHardLimit must be at least 1 MB. Its environment variable is hexadecimal."
    if options.error_message is not NULL:
        options.heap_limit, options.small_heap_limit, options.large_heap_limit = physical, 0, 0
