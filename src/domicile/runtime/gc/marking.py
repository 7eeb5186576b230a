"""Parallel marking. The collecting thread starts alone, and wakes helper threads once the work exceeds a threshold.

A mark stack holds objects that were unmarked when they were pushed, and tagged entries for dirty cards and array
slices.
"""

from typing import Annotated, cast

from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state, inline
from domicile.native.host_abi import INFINITE
from domicile.native.objects import CORELIB_HEADER_BYTES, ArrayHeader, ObjectHeader, TypeFlags
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    atomic_load,
    atomic_store,
    fetch_add,
    get_function_address,
    pause_processor,
    prefetch_memory,
    take_address,
    unlikely,
)
from domicile.runtime.arenas import mark_arena_reached
from domicile.runtime.control.host_state import host_state
from domicile.runtime.gc.heap import (
    BLOCK_BYTES,
    CARD_BYTES,
    GRANULE_SHIFT,
    LARGE_OBJECT_BYTES,
    LONG_MARK,
    find_containing_small_object,
    find_next_marked_object,
    get_block,
    get_mark_pointer,
    get_marked_size,
    get_object_size,
    heap,
    is_in_heap,
)
from domicile.runtime.gc.large import find_containing_large_object
from domicile.runtime.gc.options import options
from domicile.runtime.gc.pages import discard_pages, reserve_scratch_pages, unmap_pages
from domicile.runtime.libc import Mutex, memmove, pthread_mutex_lock, pthread_mutex_unlock, sched_yield
from domicile.runtime.os_services import futex_broadcast, futex_wait, get_processor_count
from domicile.runtime.threading.threads import create_thread

# The rest of a tagged entry is the address of a card's first byte.
DIRTY_CARD = 1  # Scan the old objects' references on that card.
_ARRAY_REMAINDER = 2  # Scan a large array from that address onwards.
_TAG_MASK = 3

_SLICE_BYTES = 4 << 10
_PREFETCH_QUEUE_LENGTH = 16  # The number of objects that are being prefetched.
_SHARED_CAPACITY = 512
_SHARING_INTERVAL = 256
_PARALLEL_THRESHOLD = 1 << 15  # About 150 microseconds, which is several times what waking a helper takes.
_MAX_WORKSTATION_MARKERS = 4
_HELPER_STACK_BYTES = 256 << 10
_RETAINED_STACK_BYTES = 256 << 10


class Marker(Struct):
    """One thread's marking state. Its stack is reserved for the worst case, in which every word of the heap is
    pushed.
    """

    base: Ptr[int]
    top: Ptr[int]
    prefetch_queue: Annotated[Ptr[int], Embedded(_PREFETCH_QUEUE_LENGTH)]


class MarkingState(Struct):
    main: Inline[Marker]
    marked_bytes: int
    helper_count: int
    has_helpers: bool
    helper_futex: I32  # Incremented to wake the helpers.
    lock: Inline[Mutex]  # Guards the remaining fields.
    busy_count: int
    idle_count: int
    shared_count: int
    shared: Annotated[Ptr[int], Embedded(_SHARED_CAPACITY)]


marking = declare_state(MarkingState)


@bootstrap
def prepare_marker(marker: Marker, stack: int) -> None:
    marker.base = marker.top = cast(Ptr[int], stack)


@bootstrap
def trim_marker(marker: Marker) -> None:
    discard_pages(cast(int, marker.base) + _RETAINED_STACK_BYTES, heap.size // 2 - _RETAINED_STACK_BYTES)


@inline
@bootstrap
def _push_unmarked_object(top: Ptr[int], reference: int) -> Ptr[int]:
    if not is_in_heap(reference):
        mark_arena_reached(reference)
    elif not get_mark_pointer(reference)[0]:
        top[0] = reference
        return top + 1
    return top


@inline
@bootstrap
def push_mark_entry(entry: int) -> None:
    """Push the root `entry` on the main mark stack. Nothing is marked until `drain_mark_stack`."""
    marking.main.top[0] = entry
    marking.main.top += 1


@inline
@bootstrap
def push_unmarked_object(reference: int) -> None:
    marking.main.top = _push_unmarked_object(marking.main.top, reference)


@inline
@bootstrap
def _scan_fields(top: Ptr[int], address: int) -> Ptr[int]:
    for offset in cast(ObjectHeader, address).method_table.references:
        top = _push_unmarked_object(top, cast(Ptr[int], address + offset)[0])
    return top


@bootstrap
def _scan_elements(top: Ptr[int], array: int, low: int, high: int) -> Ptr[int]:
    """Push the references of the elements of `array` that overlap the address range from `low` to `high`.

    `top` is the top of the mark stack. Return the new top.
    """
    type_ = cast(ObjectHeader, array).method_table
    item_bytes, first = type_.flags & TypeFlags.COMPONENT_SIZE_MASK, array + type_.base_size - CORELIB_HEADER_BYTES
    high = min(high, first + cast(ArrayHeader, array).length * item_bytes)
    if item_bytes == WORD_BYTES:
        for slot in range(max(low, first), high, WORD_BYTES):
            top = _push_unmarked_object(top, cast(Ptr[int], slot)[0])
        return top
    element = first if low <= first else low - (low - first) % item_bytes
    while element < high:
        for offset in type_.references:
            top = _push_unmarked_object(top, cast(Ptr[int], element + offset)[0])
        element += item_bytes
    return top


@inline
@bootstrap
def _scan_object_range(top: Ptr[int], address: int, low: int, high: int) -> Ptr[int]:
    """Push the references that the object at `address` holds between the addresses `low` and `high`.

    Other references of the object may be pushed too. `top` is the top of the mark stack. Return the new top.
    """
    flags = cast(ObjectHeader, address).method_table.flags
    if not flags & TypeFlags.CONTAINS_REFERENCES:
        return top
    if flags & TypeFlags.HAS_COMPONENT_SIZE:
        return _scan_elements(top, address, low, high)
    return _scan_fields(top, address)


@bootstrap
def _scan_tagged_entry(top: Ptr[int], entry: int) -> Ptr[int]:
    low = entry & ~_TAG_MASK
    high = low + (CARD_BYTES if entry & DIRTY_CARD else _SLICE_BYTES)
    if low < heap.middle:
        address = find_containing_large_object(low)
        if not address or not get_mark_pointer(address)[0]:
            return top
        if entry & _ARRAY_REMAINDER and high < address + get_object_size(address):
            top[0] = high | _ARRAY_REMAINDER
            top += 1
        return _scan_object_range(top, address, low, high)
    address = find_containing_small_object(low, get_mark_pointer(low & -BLOCK_BYTES)) or find_next_marked_object(
        low, high
    )
    while address < high:
        top = _scan_object_range(top, address, low, high)
        address = find_next_marked_object(address + get_marked_size(address), high)
    return top


@bootstrap
def _share_entries(bottom: Ptr[int], depth: int) -> Ptr[int]:
    """Move the oldest of the `depth` mark stack entries at `bottom` to the shared queue, and return the new bottom.

    The oldest entries tend to reference the largest unmarked subgraphs.
    """
    pthread_mutex_lock(marking.lock)
    count = 0 if marking.shared_count else min((depth + 1) // 2, _SHARED_CAPACITY)
    memmove(cast(int, marking.shared), cast(int, bottom), count * WORD_BYTES)
    atomic_store(take_address(marking.shared_count), marking.shared_count + count)
    pthread_mutex_unlock(marking.lock)
    return bottom + count


@bootstrap
def _drain_marker(marker: Marker, parallel_threshold: int) -> None:
    """Mark all objects that are reachable from the mark stack of `marker`.

    The helper threads are woken after `parallel_threshold` entries. Marks are not atomic. Two markers may therefore
    mark the same object, which is rare and harmless.
    """
    bottom, top, prefetch_queue = marker.base, marker.top, marker.prefetch_queue
    enqueued_count, processed_count, marked_bytes = 0, 0, 0
    while True:
        while top is not bottom and enqueued_count - processed_count < _PREFETCH_QUEUE_LENGTH:
            top += -1
            prefetch_queue[enqueued_count & _PREFETCH_QUEUE_LENGTH - 1] = top[0]
            prefetch_memory(top[0])
            enqueued_count += 1
        if enqueued_count == processed_count:
            break
        entry = prefetch_queue[processed_count & _PREFETCH_QUEUE_LENGTH - 1]
        processed_count += 1
        if unlikely(not processed_count & _SHARING_INTERVAL - 1):
            if processed_count == parallel_threshold:
                _wake_helpers()
            if atomic_load(take_address(marking.idle_count)) and not atomic_load(take_address(marking.shared_count)):
                bottom = _share_entries(bottom, (cast(int, top) - cast(int, bottom)) // WORD_BYTES)
        if unlikely(entry & _TAG_MASK):
            top = _scan_tagged_entry(top, entry)
        elif not get_mark_pointer(entry)[0]:
            size, flags = get_object_size(entry), cast(ObjectHeader, entry).method_table.flags
            get_mark_pointer(entry)[0] = min(size >> GRANULE_SHIFT, LONG_MARK)
            marked_bytes += size
            mark_arena_reached(cast(int, cast(ObjectHeader, entry).method_table))
            if size < LARGE_OBJECT_BYTES:
                get_block(entry).old_bytes += size
                top = _scan_object_range(top, entry, entry, entry + size)
            elif flags & TypeFlags.CONTAINS_REFERENCES:
                is_array = flags & TypeFlags.HAS_COMPONENT_SIZE
                top = _scan_tagged_entry(top, entry | _ARRAY_REMAINDER) if is_array else _scan_fields(top, entry)
    marker.top = marker.base
    fetch_add(take_address(marking.marked_bytes), marked_bytes)
    fetch_add(take_address(marking.busy_count), -1)


@bootstrap
def _acquire_shared_work(marker: Marker) -> bool:
    """Wait for shared entries, and move them to the stack of `marker`. Return False once no marker has any work."""
    fetch_add(take_address(marking.idle_count), 1)
    count, is_finished, spins = 0, False, 0
    while not count and not is_finished:
        if atomic_load(take_address(marking.shared_count)) or not atomic_load(take_address(marking.busy_count)):
            pthread_mutex_lock(marking.lock)
            count = marking.shared_count
            is_finished = not count and not atomic_load(take_address(marking.busy_count))
            memmove(cast(int, marker.base), cast(int, marking.shared), count * WORD_BYTES)
            marker.top, marking.shared_count = marker.base + count, 0
            fetch_add(take_address(marking.busy_count), 1 if count else 0)
            pthread_mutex_unlock(marking.lock)
        elif (spins := spins + 1) % 64:
            pause_processor()
        else:
            sched_yield()
    fetch_add(take_address(marking.idle_count), -1)
    return count != 0


@c_entry
@bootstrap
def _run_helper_thread() -> None:
    """Run the main loop of a parallel marking helper thread.

    Marking terminates without waiting for an idle helper, so a helper that is scheduled late does not delay the
    collection.
    """
    set_context(NULL)
    marker, stack = allocate_local(Marker), reserve_scratch_pages(heap.size // 2)
    if not stack:  # The other markers take over this helper's work.
        return
    prepare_marker(marker, stack)
    while not host_state.is_closed:
        futex_value = atomic_load(take_address(marking.helper_futex))
        while _acquire_shared_work(marker):
            _drain_marker(marker, 0)
        trim_marker(marker)
        futex_wait(take_address(marking.helper_futex), futex_value, INFINITE)
    unmap_pages(stack, heap.size // 2)


@bootstrap
def _wake_helpers() -> None:
    if not marking.has_helpers and not heap.is_constrained:  # Each helper reserves a stack of its own.
        marking.has_helpers = True
        default_count = (
            get_processor_count() if options.is_server else min(get_processor_count(), _MAX_WORKSTATION_MARKERS)
        )
        for _ in range(min(options.marker_count or default_count, get_processor_count()) - 1):
            marking.helper_count += (
                1 if create_thread(get_function_address(_run_helper_thread), 0, _HELPER_STACK_BYTES) else 0
            )
    if marking.helper_count:
        futex_broadcast(take_address(marking.helper_futex))


@bootstrap
def drain_mark_stack() -> bool:
    """Mark all objects that are reachable from the mark stack, and return whether the stack had any entries."""
    if marking.main.top is marking.main.base:
        return False
    fetch_add(take_address(marking.busy_count), 1)
    _drain_marker(marking.main, _PARALLEL_THRESHOLD)
    while _acquire_shared_work(marking.main):
        _drain_marker(marking.main, 0)
    return True
