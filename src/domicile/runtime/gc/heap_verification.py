"""Heap walks that verify the old objects and poison dead ones."""

from typing import NoReturn, cast

from domicile.native.context import CARD_SHIFT
from domicile.native.declarations import bootstrap
from domicile.native.objects import CORELIB_HEADER_BYTES, GRANULE_BYTES, ArrayHeader, ObjectHeader, TypeFlags
from domicile.native.primitives import Ptr, call_indirect_void, get_function_address
from domicile.runtime.domain import may_be_linked
from domicile.runtime.gc.blocks import small_space
from domicile.runtime.gc.heap import (
    BLOCK_BYTES,
    find_next_marked_object,
    get_block,
    get_mark_pointer,
    get_marked_size,
    get_object_size,
    heap,
    is_in_heap,
    is_unmarked,
)
from domicile.runtime.gc.large import POISON, get_lowest_used_page, get_page_count, get_run_object
from domicile.runtime.libc import STANDARD_ERROR, dprintf, memset
from domicile.runtime.stacks import abort_with_trace


@bootstrap
def visit_reference_slots(address: int, visit: int, argument: int) -> None:
    """Call `visit` with the address of each reference in the object at `address`, and with `argument`."""
    type_ = cast(ObjectHeader, address).method_table
    if not type_.flags & TypeFlags.CONTAINS_REFERENCES:
        return
    first, count = address, 1
    if type_.flags & TypeFlags.HAS_COMPONENT_SIZE:
        first, count = address + type_.base_size - CORELIB_HEADER_BYTES, cast(ArrayHeader, address).length
    for index in range(count):
        for offset in type_.references:
            call_indirect_void(visit, first + index * (type_.flags & TypeFlags.COMPONENT_SIZE_MASK) + offset, argument)


@bootstrap
def _report_corruption(message: bytes, object_address: int, slot_address: int) -> NoReturn:
    type_, word = cast(ObjectHeader, object_address).method_table, cast(Ptr[int], slot_address)[0]
    dprintf(
        STANDARD_ERROR,
        b"Object %p of type %p holds %p at offset %ld.\n",
        object_address,
        type_,
        word,
        slot_address - object_address,
    )
    abort_with_trace(message)


@bootstrap
def _has_type(address: int) -> bool:
    return may_be_linked(cast(Ptr[int], address)[0])


@bootstrap
def _verify_card(slot: Ptr[int], object_address: int) -> None:
    if is_unmarked(slot[0]) and not heap.cards[cast(int, slot) >> CARD_SHIFT]:
        _report_corruption(b"The heap is corrupt: a store missed the write barrier.", object_address, cast(int, slot))


@bootstrap
def _verify_reference(slot: Ptr[int], object_address: int) -> None:
    if is_in_heap(slot[0]):
        is_valid = not slot[0] % GRANULE_BYTES and get_mark_pointer(slot[0])[0] != 0
    elif cast(ObjectHeader, object_address).method_table.flags & TypeFlags.HOLDS_HANDLES:
        is_valid = True
    else:
        is_valid = not slot[0] or (may_be_linked(slot[0]) and _has_type(slot[0]))
    if not is_valid:
        _report_corruption(
            b"The heap is corrupt: a reference does not point to an object.", object_address, cast(int, slot)
        )


@bootstrap
def _verify_object(address: int, verify_slot: int) -> None:
    if not _has_type(address) or get_marked_size(address) != get_object_size(address):
        _report_corruption(b"The heap is corrupt: an object has been overwritten.", address, address)
    visit_reference_slots(address, verify_slot, address)


@bootstrap
def verify_heap(has_marked: bool) -> None:
    """Verify the references of every old object.

    Before marking, only fields in dirty cards may reference young objects. If `has_marked`, no field may reference a
    young object.
    """
    verify_slot = get_function_address(_verify_reference) if has_marked else get_function_address(_verify_card)
    for start in range(heap.middle, heap.middle + small_space.size, BLOCK_BYTES):
        address, end = start, start + BLOCK_BYTES
        while get_block(start).old_bytes and (address := find_next_marked_object(address, end)) < end:
            _verify_object(address, verify_slot)
            address += get_marked_size(address)
    page = get_lowest_used_page()
    while page < get_page_count():
        if heap.pages[page].is_used and get_mark_pointer(get_run_object(page))[0]:
            _verify_object(get_run_object(page), verify_slot)
        page += heap.pages[page].count


@bootstrap
def poison_blocks(is_full: bool) -> None:
    """Overwrite the dead small objects in the claimed blocks, or in all committed blocks if `is_full`.

    This runs after marking, so that a use after free crashes immediately.
    """
    for start in range(heap.middle, heap.middle + small_space.size, BLOCK_BYTES):
        address, end, block = start, start + BLOCK_BYTES, get_block(start)
        while (block.is_claimed or (is_full and block.is_committed)) and address < end:
            limit = find_next_marked_object(address, end)
            memset(address, POISON, limit - address)
            address = limit + get_marked_size(limit) if limit < end else end
