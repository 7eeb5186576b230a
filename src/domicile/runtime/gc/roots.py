"""Root scanning. Stacks and statics are scanned conservatively: any word may be a reference or a byref."""

from typing import cast

from domicile.native.context import CARD_SHIFT
from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.objects import GRANULE_BYTES
from domicile.native.primitives import (
    U8,
    WORD_BYTES,
    Ptr,
    Struct,
    atomic_load,
    call_indirect_void,
    get_struct_size,
    take_address,
)
from domicile.runtime.arenas import arenas, mark_arena_reached
from domicile.runtime.domain import region
from domicile.runtime.gc.blocks import small_space
from domicile.runtime.gc.finalization import finalization
from domicile.runtime.gc.handles import HANDLES_PER_CHUNK, HandleKind, handles
from domicile.runtime.gc.heap import (
    BLOCK_BYTES,
    BLOCK_GRANULES,
    CARD_BYTES,
    GRANULE_SHIFT,
    find_containing_small_object,
    find_next_marked_object,
    get_block,
    get_mark_pointer,
    get_marked_size,
    get_object_size,
    heap,
    is_in_heap,
    load_eight_entries,
)
from domicile.runtime.gc.large import find_containing_large_object, get_lowest_used_page, get_page_address
from domicile.runtime.gc.marking import DIRTY_CARD, push_mark_entry
from domicile.runtime.libc import memset
from domicile.runtime.threading.threads import ThreadStaticStorage, threads

_CARDS_PER_BLOCK = BLOCK_BYTES >> CARD_SHIFT


class RootScanState(Struct):
    """The state of root scanning during one collection."""

    is_full: bool
    index_count: int
    pinned_count: int


roots = declare_state(RootScanState)


@bootstrap
def _get_object_start_table(start: int) -> Ptr[U8]:
    """Return the table of object start addresses, for both old and young objects, of the block at `start`.

    The table has the format of the mark table. Allocation records no object starts, so the table is built on first use
    by walking the block.
    """
    block = get_block(start)
    if block.index:
        return heap.indexes + (block.index - 1) * BLOCK_GRANULES
    index = heap.indexes + roots.index_count * BLOCK_GRANULES
    block.index = roots.index_count = roots.index_count + 1
    memset(cast(int, index), 0, BLOCK_GRANULES)
    address, end = start, start + (block.swept << GRANULE_SHIFT)
    while address < end:
        size = get_marked_size(address)
        if size or cast(Ptr[int], address)[0]:
            index[address - start >> GRANULE_SHIFT] = 1
            address += size or get_object_size(address)
        else:
            address = find_next_marked_object(address, end)
    return index


@bootstrap
def find_containing_object(address: int) -> int:
    """Return the object that contains the heap address `address`, or 0. Unswept dead objects are never returned."""
    if get_mark_pointer(address)[0]:
        return address & -GRANULE_BYTES
    if address < heap.middle:
        return find_containing_large_object(address)
    start = address & -BLOCK_BYTES
    if address - start >> GRANULE_SHIFT < get_block(start).swept:
        return find_containing_small_object(address, _get_object_start_table(start))
    return find_containing_small_object(address, get_mark_pointer(start)) if get_block(start).old_bytes else 0


@inline
@bootstrap
def _push_root(reference: int) -> None:
    """Push the root `reference` on the mark stack if its object needs marking.

    In a full collection the previous marks are kept only to locate objects, so this function ignores them.
    """
    if not is_in_heap(reference):
        mark_arena_reached(reference)
    elif roots.is_full or not get_mark_pointer(reference)[0]:
        push_mark_entry(reference)


@bootstrap
def push_words(start: int, end: int) -> None:
    for slot in range(start, end, WORD_BYTES):
        word = cast(Ptr[int], slot)[0]
        _push_root(find_containing_object(word) if is_in_heap(word) else word)


@bootstrap
def begin_root_scan(is_full: bool) -> None:
    roots.is_full, roots.index_count, roots.pinned_count = is_full, 0, 0


@bootstrap
def push_stacks() -> None:
    thread = threads.first
    while thread:
        if thread.stack_top:
            push_words(thread.stack_top, thread.stack_start)
        _push_root(cast(int, thread.exception))
        thread = thread.next


@bootstrap
def push_statics() -> None:
    push_words(region.roots, atomic_load(take_address(region.roots_end)))
    thread = threads.first
    while thread:
        copy = thread.static_storage_list
        while copy:
            fields = cast(int, copy) + get_struct_size(ThreadStaticStorage)
            push_words(fields, fields + (0 if copy.arena else copy.size))
            copy = copy.next
        thread = thread.next
    if atomic_load(take_address(arenas.region_size)):
        call_indirect_void(arenas.collect_roots)


@bootstrap
def push_handles() -> None:
    chunk = handles.chunks
    while chunk:
        for index in range(HANDLES_PER_CHUNK if chunk.is_dirty or roots.is_full else 0):
            handle = chunk.handles[index]
            if handle.kind in (HandleKind.STRONG, HandleKind.PINNED):
                _push_root(handle.target)
                roots.pinned_count += 1 if handle.kind == HandleKind.PINNED and handle.target else 0
        chunk = chunk.next


@bootstrap
def push_finalizable_objects() -> None:
    for index in range(finalization.ready.count):
        _push_root(finalization.ready.items[index])
    for index in range(finalization.ready_critical.count):
        _push_root(finalization.ready_critical.items[index])


@bootstrap
def push_and_clean_cards() -> None:
    """Clear the dirty cards, and in a young collection also push each dirty card on the mark stack.

    The dirty cards cover all references from old objects to young objects.
    """
    for start in range(
        get_page_address(get_lowest_used_page()) & -BLOCK_BYTES, heap.middle + small_space.size, BLOCK_BYTES
    ):
        cards, any_dirty = heap.cards + (start >> CARD_SHIFT), 0
        for index in range(0, _CARDS_PER_BLOCK, WORD_BYTES):
            any_dirty |= load_eight_entries(cards + index)
        if not any_dirty:
            continue
        if not roots.is_full and (start < heap.middle or get_block(start).old_bytes):
            for index in range(_CARDS_PER_BLOCK):
                if cards[index]:
                    push_mark_entry(start + index * CARD_BYTES | DIRTY_CARD)
        memset(cast(int, cards), 0, _CARDS_PER_BLOCK)
