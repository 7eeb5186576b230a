"""The small object space. Threads claim blocks, and sweep them lazily for holes between old objects."""

from typing import Annotated, cast

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.primitives import Embedded, Ptr, Struct
from domicile.runtime.gc.heap import (
    BLOCK_BYTES,
    BLOCK_GRANULES,
    GRANULE_SHIFT,
    SIZE_CLASSES,
    Block,
    Cursor,
    find_next_marked_object,
    get_block,
    get_mark_pointer,
    get_marked_size,
    heap,
)
from domicile.runtime.gc.pages import decommit_pages, discard_pages, try_commit_bytes
from domicile.runtime.libc import memset, pthread_mutex_lock, pthread_mutex_unlock

_MIN_FREE_BYTES = BLOCK_BYTES // 8


class SmallSpace(Struct):
    size: int  # No block beyond this offset is in use or committed.
    # The offset at which each size class resumes its search.
    search_offsets: Annotated[Ptr[int], Embedded(SIZE_CLASSES)]
    min_mean_hole_bytes: int  # Blocks with smaller holes are skipped, since each hole costs a call.
    occupied_bytes: int  # The total size of the blocks that contain old objects.


small_space = declare_state(SmallSpace)


@inline
@bootstrap
def _can_claim_block(block: Block, size: int) -> bool:
    if block.is_claimed:
        return False
    if not block.old_bytes:
        return block.is_committed or try_commit_bytes(BLOCK_BYTES)
    min_free_bytes = max(_MIN_FREE_BYTES, block.hole_count * small_space.min_mean_hole_bytes)
    return block.largest_hole << GRANULE_SHIFT >= size and BLOCK_BYTES - block.old_bytes >= min_free_bytes


@bootstrap
def _claim_block(previous_block: int, size_class: int, size: int) -> int:
    """Claim a block that may fit `size` bytes, and return its address, or 0 if the budget or memory is exhausted.

    The search resumes at the position of the previous search for `size_class`. `previous_block` is the block that the
    caller has finished sweeping, or 0.
    """
    pthread_mutex_lock(heap.lock)
    # The block had no hole that was large enough.
    if previous_block and not (block := get_block(previous_block)).swept:
        block.is_claimed = False
        heap.budget += BLOCK_BYTES - block.old_bytes
    offset, claimed = small_space.search_offsets[size_class], 0
    while not claimed and heap.budget > 0 and offset <= small_space.size and offset < heap.size // 2:
        block = get_block(heap.middle + offset)
        if _can_claim_block(block, size):
            if not block.is_committed:  # A new block is one hole. A collection may interrupt its first sweep.
                block.largest_hole = BLOCK_GRANULES
            block.is_claimed = block.is_committed = True
            heap.budget -= BLOCK_BYTES - block.old_bytes
            claimed = heap.middle + offset
            small_space.size = max(small_space.size, offset + BLOCK_BYTES)
        offset += BLOCK_BYTES
    small_space.search_offsets[size_class] = min(offset, small_space.size)
    pthread_mutex_unlock(heap.lock)
    return claimed


@inline
@bootstrap
def _sweep_to_hole(cursor: Cursor, size: int) -> bool:
    block, address, end = get_block(cursor.block), cursor.limit, cursor.block + BLOCK_BYTES
    while address < end:
        if old_bytes := get_marked_size(address):
            address += old_bytes
            continue
        limit = find_next_marked_object(address, end) if block.old_bytes else end
        cursor.largest_hole = max(cursor.largest_hole, limit - address)
        cursor.hole_count += 1
        if limit - address >= size:
            memset(address, 0, limit - address)
            cursor.pointer, cursor.limit = address, limit
            block.swept = limit - cursor.block >> GRANULE_SHIFT
            return True
        cast(Ptr[int], address)[0] = 0  # A null type word tells `roots` that the rest of a hole is empty.
        address = limit
    block.largest_hole, block.hole_count = cursor.largest_hole >> GRANULE_SHIFT, cursor.hole_count
    return False


@bootstrap
def refill_cursor(cursor: Cursor, size_class: int, size: int) -> bool:
    """Advance `cursor`, which allocates for `size_class`, to a zeroed hole of at least `size` bytes.

    Return False if a collection is needed first.
    """
    while not (cursor.block and _sweep_to_hole(cursor, size)):
        cursor.block = cursor.pointer = cursor.limit = _claim_block(cursor.block, size_class, size)
        cursor.largest_hole = cursor.hole_count = 0
        if not cursor.block:
            return False
    return True


@bootstrap
def unmark_blocks() -> None:
    for address in range(heap.middle, heap.middle + small_space.size, BLOCK_BYTES):
        block = get_block(address)
        if block.old_bytes:
            memset(cast(int, get_mark_pointer(address)), 0, BLOCK_GRANULES)
            block.old_bytes, block.largest_hole, block.hole_count = 0, BLOCK_GRANULES, 0


@bootstrap
def reset_blocks() -> None:
    """Make all blocks claimable after marking, so that their unmarked memory can be reused."""
    occupied = 0
    for address in range(heap.middle, heap.middle + small_space.size, BLOCK_BYTES):
        block = get_block(address)
        block.is_claimed, block.swept, block.index = False, 0, 0
        if block.old_bytes:
            occupied += BLOCK_BYTES
        else:
            block.largest_hole, block.hole_count = BLOCK_GRANULES, 0
    small_space.occupied_bytes = occupied
    for size_class in range(SIZE_CLASSES):
        small_space.search_offsets[size_class] = 0


@bootstrap
def release_blocks(retained_bytes: int) -> None:
    """Decommit all empty blocks except the first `retained_bytes`."""
    run_start, end, size = 0, heap.middle + small_space.size, 0
    for address in range(heap.middle, end + BLOCK_BYTES, BLOCK_BYTES):
        block = get_block(address)
        is_empty = address < end and block.is_committed and not block.old_bytes
        if is_empty and retained_bytes <= 0:
            block.is_committed = False
            run_start = run_start or address
            continue
        if run_start:
            decommit_pages(run_start, address - run_start)
            discard_pages(cast(int, get_mark_pointer(run_start)), address - run_start >> GRANULE_SHIFT)
            run_start = 0
        if is_empty:
            retained_bytes -= BLOCK_BYTES
        if address < end and block.is_committed:
            size = address + BLOCK_BYTES - heap.middle
    small_space.size = size
