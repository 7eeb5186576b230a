"""Object allocation: each thread bump-allocates in a zeroed hole, and starts a collection when the budget is
exhausted.
"""

from typing import NoReturn, cast

from domicile.native.context import get_context
from domicile.native.declarations import bootstrap, cold, helper, inline, native
from domicile.native.host_abi import OLD_GENERATION
from domicile.native.manager_abi import CollectionCause
from domicile.native.objects import (
    CORELIB_HEADER_BYTES,
    MAX_ARRAY_LENGTH,
    STRING_FIXED_BYTES,
    ArrayHeader,
    MethodTable,
    ObjectHeader,
    StringHeader,
    TypeFlags,
    get_core_method_table,
)
from domicile.native.primitives import fetch_add, get_struct_size, is_below, take_address, unlikely
from domicile.runtime.control.polls import report_out_of_memory
from domicile.runtime.domain import report_fatal_error
from domicile.runtime.gc.blocks import refill_cursor
from domicile.runtime.gc.collector import collect_garbage, history
from domicile.runtime.gc.finalization import register_finalizer
from domicile.runtime.gc.heap import (
    BLOCK_BYTES,
    LARGE_OBJECT_BYTES,
    compute_instance_size,
    compute_sequence_size,
    get_heap_capacity,
    heap,
    reserve_heap,
)
from domicile.runtime.gc.large import allocate_large_object, initialize_large_space
from domicile.runtime.gc.options import options, read_options
from domicile.runtime.gc.pages import EMERGENCY_STEP_BYTES, PAGE_BYTES, get_commit_limit, memory_usage
from domicile.runtime.gc.quota import extend_quota
from domicile.runtime.gc.sizing import initialize_sizing, sizing
from domicile.runtime.os_services import get_monotonic_time
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.threading.threads import get_current_thread, retire_hole
from domicile.runtime.throw_helpers import OutOfMemoryException, OverflowException

MAX_STRING_LENGTH = 0x3FFFFFDF

# An object that does not fit the current hole uses its size class's cursor, so few small holes are skipped.
_SMALL_BYTES, _MEDIUM_BYTES = 256, 2048
_MAX_EMERGENCY_BYTES = 16 << 20
MAX_FULL_COLLECTION_ATTEMPTS = 16
_YOUNG_PER_FULL_UNDER_STRESS = 4
_OUT_OF_MEMORY_MESSAGE = "Exception of type 'System.OutOfMemoryException' was thrown."


@bootstrap
def initialize_collector() -> None:
    """Read the GC settings and reserve the heap. This requires `domain.program`, but no thread context."""
    read_options()
    if not reserve_heap():
        report_fatal_error(b"Cannot reserve address space for the heap. Raise the limit of `ulimit -v` or `ulimit -d`.")
    options.heap_limit = min(options.heap_limit, get_heap_capacity())
    initialize_large_space()
    initialize_sizing()
    history.start_time = get_monotonic_time()


@bootstrap
def _try_allocate_bytes(size: int) -> int:
    """Return the address of `size` zeroed bytes, or 0 if a collection is needed first."""
    thread = get_current_thread()
    if size >= LARGE_OBJECT_BYTES:
        start = allocate_large_object(size)
    elif size <= _SMALL_BYTES and not options.stress_interval:
        cursor = thread.cursors[0]
        retire_hole(thread)
        if not refill_cursor(cursor, 0, size):
            return 0
        thread.allocation_pointer, thread.allocation_limit = cursor.pointer + size, cursor.limit
        thread.hole_start, thread.hole_bytes = cursor.pointer, cursor.limit - cursor.pointer
        thread.allocated_bytes += thread.hole_bytes
        return cursor.pointer
    else:
        size_class = 1 if size <= _MEDIUM_BYTES else 2
        cursor = thread.cursors[size_class]
        if cursor.pointer + size > cursor.limit and not refill_cursor(cursor, size_class, size):
            return 0
        start = cursor.pointer
        cursor.pointer += size
    thread.allocated_bytes += size if start else 0
    return start


@native
def throw_out_of_memory() -> NoReturn:
    """Notify the host and throw `OutOfMemoryException`, for any failed managed or native allocation."""
    is_exhausted = memory_usage.committed + EMERGENCY_STEP_BYTES > get_commit_limit() + memory_usage.emergency_bytes
    if (
        is_exhausted
        and fetch_add(take_address(memory_usage.emergency_bytes), EMERGENCY_STEP_BYTES) >= _MAX_EMERGENCY_BYTES
    ):
        abort_with_trace(b"Out of memory.")
    report_out_of_memory()
    raise OutOfMemoryException(_OUT_OF_MEMORY_MESSAGE)


@native
def _collect_and_allocate_bytes(size: int) -> int:
    full_count = 0
    while True:
        seen_count, seen_quota = history.counts[0], memory_usage.quota
        if start := _try_allocate_bytes(size):
            return start
        # Other threads have used memory that the last collection freed.
        is_contended = heap.budget < sizing.nursery_bytes
        if heap.budget <= 0 or seen_count != history.counts[0]:
            collect_garbage(0, CollectionCause.BUDGET, seen_count)
        elif size < memory_usage.limit and (
            extend_quota(max(size + PAGE_BYTES, BLOCK_BYTES)) or memory_usage.quota > seen_quota
        ):
            continue
        elif size < memory_usage.limit and full_count < (MAX_FULL_COLLECTION_ATTEMPTS if is_contended else 1):
            collect_garbage(OLD_GENERATION, CollectionCause.SHORTAGE, 0)
            full_count += 1
        else:
            throw_out_of_memory()


@native
def _run_stress_collection() -> None:
    thread = get_current_thread()
    thread.allocation_count += 1
    if not thread.allocation_count % options.stress_interval:
        collect_garbage(
            0 if history.counts[0] % _YOUNG_PER_FULL_UNDER_STRESS else OLD_GENERATION, CollectionCause.REQUEST, 0
        )


@cold
def _allocate_bytes_slow(size: int) -> int:
    """Return the address of `size` zeroed bytes. The caller must store the type and length before its next
    safepoint.
    """
    if unlikely(options.stress_interval):
        _run_stress_collection()
    return _try_allocate_bytes(size) or _collect_and_allocate_bytes(size)


@helper
@inline
def allocate_sized_object(type_: MethodTable, size: int) -> object:
    """Allocate a zeroed object of `type_` without registering a finalizer. `size` must equal its `get_object_size`."""
    thread = get_context()
    start = thread.allocation_pointer
    if unlikely(size >= LARGE_OBJECT_BYTES or start + size > thread.allocation_limit):
        start = _allocate_bytes_slow(size)
    else:
        thread.allocation_pointer = start + size
    cast(ObjectHeader, start).method_table = type_
    return cast(object, start)


@helper
def allocate_object(type_: MethodTable) -> object:
    """Allocate an object or box of `type_`, which is not an array or string type."""
    instance = allocate_sized_object(type_, compute_instance_size(type_.base_size))
    if unlikely(type_.flags & TypeFlags.HAS_FINALIZER):
        register_finalizer(instance, True)
    return instance


@inline
def _allocate_items(type_: MethodTable, fixed_bytes: int, length: int, item_bytes: int) -> object:
    if unlikely(is_below(MAX_ARRAY_LENGTH, length)):
        _throw_invalid_length(length)
    array = allocate_sized_object(type_, compute_sequence_size(fixed_bytes + length * item_bytes))
    cast(ArrayHeader, array).length = length
    return array


@native
def _throw_invalid_length(length: int) -> NoReturn:
    if length < 0 or length >> 31:
        raise OverflowException
    raise OutOfMemoryException("Array dimensions exceeded supported range.")


@helper
@inline
def allocate_vector(type_: MethodTable, length: int, item_bytes: int) -> object:
    return _allocate_items(type_, get_struct_size(ArrayHeader), length, item_bytes)


@native
def allocate_array(type_: MethodTable, length: int) -> object:
    """Allocate an array of `type_` with `length` elements in total. The caller stores any bounds."""
    item_bytes = type_.flags & TypeFlags.COMPONENT_SIZE_MASK
    return _allocate_items(type_, type_.base_size - CORELIB_HEADER_BYTES, length, item_bytes)


@inline
def allocate_string(length: int) -> str:
    if unlikely(is_below(MAX_STRING_LENGTH, length)):
        raise OutOfMemoryException(_OUT_OF_MEMORY_MESSAGE)
    text = allocate_sized_object(
        get_core_method_table("System.String"), compute_sequence_size(STRING_FIXED_BYTES + 2 * length)
    )
    cast(StringHeader, text).length = length
    return cast(str, text)
