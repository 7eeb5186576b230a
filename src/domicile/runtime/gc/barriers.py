"""The write barrier, which marks the card of a reference store. No safepoint may separate the store from the mark."""

from typing import cast

from domicile.native.context import CARD_SHIFT, get_context
from domicile.native.declarations import bootstrap, helper, inline
from domicile.native.primitives import (
    U8,
    WORD_BYTES,
    Ptr,
    Struct,
    atomic_load,
    atomic_store,
    is_below,
    move_four_words,
    unlikely,
)
from domicile.runtime.libc import memmove


class Card(Struct):
    """A card table entry. A distinct struct type lets alias analysis prove that marking a card modifies no object."""

    is_dirty: U8


@inline
@bootstrap
def _mark_card(address: int) -> None:
    cast(Card, get_context().cards + (address >> CARD_SHIFT)).is_dirty = 1


@helper
@inline
@bootstrap
def write_barrier(address: int) -> None:
    """Mark the card of `address`, which must be a field or an array element in the heap.

    Stores into the current allocation hole are skipped: they initialise new objects, and would cause useless scans of
    adjacent old objects.
    """
    thread = get_context()
    if not is_below(address - thread.hole_start, thread.hole_bytes):
        _mark_card(address)


@helper
@inline
@bootstrap
def checked_write_barrier(address: int) -> None:
    thread = get_context()
    if is_below(address - thread.heap_start, thread.heap_bytes):
        write_barrier(address)


@helper
@bootstrap
def move_references(target: int, source: int, size: int) -> None:
    """Copy `size` bytes from `source` to `target` like `memmove`, without tearing any reference, and mark the cards.

    `size` need not be a multiple of a word: CoreLib also uses this for a `Nullable<T>` that has no references.
    """
    targets, sources, count = cast(Ptr[int], target), cast(Ptr[int], source), size // WORD_BYTES
    unrolled_count = count & -4
    if unlikely(size % WORD_BYTES):  # A type that holds a reference has a size of whole words.
        memmove(target, source, size)
    elif is_below(target - source, size):
        for index in range(count - 1, unrolled_count - 1, -1):
            atomic_store(targets + index, atomic_load(sources + index))
        for index in range(unrolled_count - 4, -1, -4):
            move_four_words(cast(int, targets + index), cast(int, sources + index))
    else:
        for index in range(0, unrolled_count, 4):
            move_four_words(cast(int, targets + index), cast(int, sources + index))
        for index in range(unrolled_count, count):
            atomic_store(targets + index, atomic_load(sources + index))
    thread = get_context()
    is_in_heap = is_below(target - thread.heap_start, thread.heap_bytes)
    if size and is_in_heap and not is_below(target - thread.hole_start, thread.hole_bytes):
        for card in range(target >> CARD_SHIFT, (target + size - 1 >> CARD_SHIFT) + 1):
            _mark_card(card << CARD_SHIFT)
