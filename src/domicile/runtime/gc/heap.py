"""The heap's address space reservation, and the side tables that describe it. See `docs/internals/collector.md`.

    [ large objects, growing down | blocks of small objects, growing up ][ marks | cards | ... ][ mark stack ]

An object is old if its mark is set, and young if it is not.
"""

from typing import cast

from domicile.native.context import CARD_SHIFT, Context
from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.objects import CORELIB_HEADER_BYTES, GRANULE_BYTES, ArrayHeader, ObjectHeader, TypeFlags
from domicile.native.primitives import (
    U8,
    U16,
    U32,
    WORD_BYTES,
    Inline,
    Ptr,
    Struct,
    count_leading_zeros,
    count_trailing_zeros,
    get_struct_size,
    is_below,
)
from domicile.runtime.gc.address_space import get_reservation_budget
from domicile.runtime.gc.pages import HUGE_PAGE_BYTES, PAGE_SHIFT, prefer_huge_pages, reserve_pages, unmap_pages
from domicile.runtime.libc import Mutex
from domicile.runtime.os_services import get_physical_memory

GRANULE_SHIFT = 4
BLOCK_SHIFT = 15
BLOCK_BYTES = 1 << BLOCK_SHIFT
BLOCK_GRANULES = BLOCK_BYTES >> GRANULE_SHIFT
CARD_BYTES = 1 << CARD_SHIFT
LARGE_OBJECT_BYTES = 8 << 10
LONG_MARK = 255  # A mark byte holds its object's size in granules, or this value if the size does not fit.
SIZE_CLASSES = 3

_SPACE_ALIGNMENT = 32 << 20
# Beyond the heap's limit, for the emergency bytes that handling an `OutOfMemoryException` needs.
_SPACE_HEADROOM = 32 << 20
_RESERVED_QUARTERS = 13  # Per byte of one space: two spaces, a quarter for side tables, and a mark stack.
assert 1 << GRANULE_SHIFT == GRANULE_BYTES


class Block(Struct):
    old_bytes: U32  # Parallel markers may miscount, but never to zero.
    largest_hole: U16  # An upper bound, in granules.
    hole_count: U16  # The count at the block's last complete sweep.
    swept: U16  # In granules. Unmarked objects below this offset are young, and those above it are dead.
    is_claimed: bool  # A thread has claimed the block since the last collection.
    is_committed: bool
    index: U32  # During a collection, 1 + the number of its table in `Heap.indexes`.


class Page(Struct):
    """A page of the large object space. The space consists of page runs, each of which is free or holds one object."""

    first: U32  # The first page of the run that last used this page.
    is_committed: bool
    # The remaining fields are valid only in the first page of a run.
    is_used: bool
    is_old: bool
    count: U32
    next_free: U32


class Cursor(Struct):
    """A thread's allocation position for one size class: a hole in a block that the thread has claimed."""

    pointer: int
    limit: int
    block: int  # The block's address, or 0.
    largest_hole: int
    hole_count: int


class Heap(Struct):
    reservation: int
    reserved_bytes: int
    start: int
    size: int
    middle: int  # The boundary between the two spaces.
    marks: Ptr[U8]  # One for each granule, biased like `cards`.
    cards: Ptr[U8]
    blocks: Ptr[Inline[Block]]  # Biased like `cards`.
    pages: Ptr[Inline[Page]]
    indexes: Ptr[U8]  # Scratch for `roots`.
    suppressed: Ptr[int]  # A bit for each granule, for `finalization`.
    mark_stack: int  # As large as one space. It is reserved in advance, so that no collection can fail.
    is_constrained: bool  # A limit on address space has made the reservation smaller than usual.
    lock: Inline[Mutex]  # Guards the spaces and the budget. Its holder never reaches a safepoint.
    budget: int  # Bytes that may be allocated before the next collection.


heap = declare_state(Heap)


@inline
@bootstrap
def _compute_reservation_size(space: int) -> int:
    return space // 4 * _RESERVED_QUARTERS + HUGE_PAGE_BYTES


@bootstrap
def reserve_heap() -> bool:
    """Reserve the heap's address space, and return False if the minimum size is not available.

    Each space is twice the size of physical memory, or as large as resource limits allow. A host calls this function
    before the runtime starts, so that the host can raise an error.
    """
    if heap.reservation:
        return True
    preferred_space = 2 * get_physical_memory() + _SPACE_ALIGNMENT & -_SPACE_ALIGNMENT
    space, base = min(preferred_space, get_reservation_budget() // _RESERVED_QUARTERS * 4 & -_SPACE_ALIGNMENT), 0
    while space > _SPACE_HEADROOM and not (base := reserve_pages(_compute_reservation_size(space))):
        space = space // 2 & -_SPACE_ALIGNMENT
    if not base:
        return False
    heap.is_constrained = space < preferred_space
    heap.reservation, heap.reserved_bytes = base, _compute_reservation_size(space)
    heap.start = start = base + HUGE_PAGE_BYTES - 1 & -HUGE_PAGE_BYTES
    heap.size = size = 2 * space
    heap.middle = start + space
    marks = start + size
    cards = marks + (size >> GRANULE_SHIFT)
    blocks = cards + (size >> CARD_SHIFT)
    pages = blocks + (size >> BLOCK_SHIFT) * get_struct_size(Block)
    indexes = pages + (space >> PAGE_SHIFT) * get_struct_size(Page)
    heap.marks = cast(Ptr[U8], marks - (start >> GRANULE_SHIFT))
    heap.cards = cast(Ptr[U8], cards - (start >> CARD_SHIFT))
    heap.blocks = cast(Ptr[Inline[Block]], blocks - (start >> BLOCK_SHIFT) * get_struct_size(Block))
    heap.pages = cast(Ptr[Inline[Page]], pages)
    heap.indexes = cast(Ptr[U8], indexes)
    heap.suppressed = cast(Ptr[int], indexes + (space >> GRANULE_SHIFT))
    heap.mark_stack = marks + space // 4
    # A program that stays within the first pages of each space avoids the cost of zeroing a huge page.
    prefer_huge_pages(start, space - HUGE_PAGE_BYTES)
    prefer_huge_pages(heap.middle + HUGE_PAGE_BYTES, space - HUGE_PAGE_BYTES)
    return True


@bootstrap
def get_heap_capacity() -> int:
    """Return the highest limit on committed bytes that the reservation supports."""
    return heap.size // 2 - _SPACE_HEADROOM


@bootstrap
def release_heap() -> None:
    unmap_pages(heap.reservation, heap.reserved_bytes)


@bootstrap
def attach_to_heap(thread: Context) -> None:
    thread.heap_start, thread.heap_bytes, thread.cards = heap.start, heap.size, cast(int, heap.cards)


@inline
@bootstrap
def is_in_heap(address: int) -> bool:
    """Return whether `address` is in the managed heap.

    Literals and `RuntimeType` objects are outside the heap. They are never collected, and reference no collectible
    object.
    """
    return is_below(address - heap.start, heap.size)


@inline
@bootstrap
def get_mark_pointer(address: int) -> Ptr[U8]:
    return heap.marks + (address >> GRANULE_SHIFT)


@inline
@bootstrap
def get_block(address: int) -> Block:
    return heap.blocks[address >> BLOCK_SHIFT]


@inline
@bootstrap
def is_unmarked(reference: int) -> bool:
    """Return whether `reference` is an unmarked heap object: young before marking, or unreachable after it."""
    return is_in_heap(reference) and not get_mark_pointer(reference)[0]


@inline
@bootstrap
def compute_instance_size(base_size: int) -> int:
    return base_size - CORELIB_HEADER_BYTES + GRANULE_BYTES - 1 & -GRANULE_BYTES


@inline
@bootstrap
def compute_sequence_size(content_bytes: int) -> int:
    """Return the allocation size of an array or string of `content_bytes`.

    It includes at least one extra byte, so that a byref just past the last element still points into the object.
    """
    return content_bytes + GRANULE_BYTES & -GRANULE_BYTES


@inline
@bootstrap
def get_object_size(address: int) -> int:
    type_ = cast(ObjectHeader, address).method_table
    if type_.flags & TypeFlags.HAS_COMPONENT_SIZE:
        item_bytes = type_.flags & TypeFlags.COMPONENT_SIZE_MASK
        return compute_sequence_size(
            type_.base_size - CORELIB_HEADER_BYTES + cast(ArrayHeader, address).length * item_bytes
        )
    return compute_instance_size(type_.base_size)


@inline
@bootstrap
def get_marked_size(address: int) -> int:
    """Return the size of the marked object that starts at `address`, or 0. This rarely reads the object itself."""
    mark = get_mark_pointer(address)[0]
    return get_object_size(address) if mark == LONG_MARK else mark << GRANULE_SHIFT


@inline
@bootstrap
def load_eight_entries(table: Ptr[U8]) -> int:
    """Return eight bytes of the side table at `table` as one word, with the first in the low byte."""
    return cast(Ptr[int], cast(int, table))[0]


@inline
@bootstrap
def find_next_marked_object(address: int, end: int) -> int:
    """Return the address of the first marked object from `address` up to `end`, or `end` if no object is marked."""
    while address < end:
        if marks := load_eight_entries(get_mark_pointer(address)):
            return min(address + (count_trailing_zeros(marks) >> 3 << GRANULE_SHIFT), end)
        address += WORD_BYTES << GRANULE_SHIFT
    return end


@bootstrap
def find_containing_small_object(address: int, marks: Ptr[U8]) -> int:
    """Return the object that contains `address`, or 0. `marks` is the object start table of its block."""
    block = address & -BLOCK_BYTES
    granule = address - block >> GRANULE_SHIFT
    index = granule // WORD_BYTES
    lowest = max(granule - (LARGE_OBJECT_BYTES >> GRANULE_SHIFT), 0) // WORD_BYTES
    word = load_eight_entries(marks + index * WORD_BYTES) & ~(-256 << 8 * (granule % WORD_BYTES))
    while not word:
        if index == lowest:
            return 0
        index -= 1
        word = load_eight_entries(marks + index * WORD_BYTES)
    start = block + (index * WORD_BYTES + (63 - count_leading_zeros(word) >> 3) << GRANULE_SHIFT)
    return start if address < start + get_object_size(start) else 0
