"""Lookup of the arena that owns an address, and native allocations that are freed with an arena."""

from typing import cast

from domicile.native.arenas import OWNER_SHIFT, Arena, ArenaState, ArenaTables, Attachment
from domicile.native.declarations import bootstrap, declare_state, inline, native
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import (
    NULL,
    WORD_BYTES,
    Ptr,
    Struct,
    atomic_load,
    compare_exchange,
    fetch_add,
    get_struct_size,
    is_below,
    take_address,
    unlikely,
)
from domicile.runtime.domain import allocate_native_memory, region
from domicile.runtime.gc.handles import HandleKind, allocate_handle


class ArenaTracing(Struct):
    region_size: int  # Nonzero only during a collection that may free arenas.
    released_count: int
    first_dead: Arena  # The list of dead arenas that have not been reported to the engine.


arenas = declare_state(ArenaTables)
tracing = declare_state(ArenaTracing)


@inline
@bootstrap
def find_arena(address: int) -> Arena:
    """Return the arena that owns `address`, or NULL."""
    offset = address - region.base
    number = arenas.owners[offset >> OWNER_SHIFT] if unlikely(is_below(offset, arenas.region_size)) else 0
    return arenas.records[number] if number else NULL


@inline
@bootstrap
def find_collectible_arena(address: int) -> Arena:
    arena = find_arena(address)
    return arena if arena and arena.state != ArenaState.NON_COLLECTIBLE else NULL


@inline
@bootstrap
def mark_arena_reached(address: int) -> None:
    """Mark the arena that owns `address`, if any, as reachable. `address` is outside the heap."""
    if unlikely(is_below(address - region.base, tracing.region_size)):
        arenas.records[arenas.owners[address - region.base >> OWNER_SHIFT]].is_reached = True


@inline
@bootstrap
def is_in_unreached_arena(address: int) -> bool:
    if unlikely(tracing.region_size):
        arena = find_arena(address)
        return arena is not NULL and not arena.is_reached
    return False


@bootstrap
def allocate_in_arena(arena: Arena, size: int, destructor: int) -> int:
    """Allocate `size` zeroed bytes that are scanned as roots of `arena`, and return their address.

    `destructor` is 0, or bootstrap code that is called with that address when the arena is freed.
    """
    attachment = cast(Attachment, allocate_native_memory(get_struct_size(Attachment) + size))
    attachment.size, attachment.destructor = size & -WORD_BYTES, destructor
    while True:
        attachment.next = atomic_load(take_address(arena.attachments))
        if compare_exchange(take_address(arena.attachments), attachment.next, attachment) is attachment.next:
            return cast(int, attachment) + get_struct_size(Attachment)


@bootstrap
def allocate_with_owner(address: int, size: int, destructor: int) -> int:
    """Allocate `size` zeroed bytes with the lifetime of the code or data linked at `address`.

    A nonzero `destructor` is called with the address of the allocation if the owning arena is freed.
    """
    arena = find_collectible_arena(address)
    return allocate_in_arena(arena, size, destructor) if arena else allocate_native_memory(size)


@native
def add_arena_root(arena: Arena, word: int) -> None:
    """Keep the object or arena that `word` points into alive for as long as `arena` lives."""
    cast(Ptr[int], allocate_in_arena(arena, WORD_BYTES, 0))[0] = word


@native
def retain_with_owner(address: int, instance: object) -> None:
    """Keep `instance` alive for as long as the code or data linked at `address`."""
    if arena := find_collectible_arena(address):
        add_arena_root(arena, cast(int, instance))
    else:
        allocate_handle(HandleKind.STRONG, instance, NULL)


@bootstrap
def get_arena_anchor(arena: Arena) -> object:
    """Return the anchor of `arena`: an object outside the heap, any reference to which keeps `arena` alive."""
    arena.anchor.method_table = get_core_method_table("System.Object")
    return arena.anchor


@bootstrap
def release_arena(arena: Arena) -> None:
    """Mark `arena` as released, so that the first full collection in which `arena` is unreachable frees it."""
    if compare_exchange(take_address(arena.state), ArenaState.HELD, ArenaState.RELEASED) == ArenaState.HELD:
        fetch_add(take_address(tracing.released_count), 1)
