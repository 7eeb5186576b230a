"""The table of interned strings, which `ldstr` and `String.Intern` share.

The first of them to look up a text supplies the object: a linked literal, or a heap string. A literal outlives its load
context and objects never move, so the table stores plain addresses, and keeps no context alive.
"""

from typing import cast

from domicile.native.declarations import bootstrap, cold, declare_state, helper, inline
from domicile.native.objects import LiteralPrefix
from domicile.native.primitives import NULL, WORD_BYTES, Inline, Ptr, Struct, get_struct_size, unlikely
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.hashing import hash_word
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock

_INITIAL_CAPACITY = 256


class InternTable(Struct):
    """The hash table of interned strings, which uses open addressing and is at most half full."""

    slots: Ptr[int]
    capacity: int
    count: int
    lock: Inline[Mutex]


intern_table = declare_state(InternTable)


@inline
@bootstrap
def _are_strings_equal(left: str, right: str) -> bool:
    if len(left) != len(right):
        return False
    index = 0
    while index < len(left) and left[index] == right[index]:
        index += 1
    return index == len(left)


@bootstrap
def _find_slot(text: str) -> Ptr[int]:
    """Return the slot of the string that equals `text`, or the empty slot in which to insert `text`.

    The caller must hold the intern table's lock.
    """
    hash_code = cast(int, intern_table)  # A seed that differs between runs.
    for index in range(len(text)):
        hash_code = hash_word(hash_code ^ cast(int, text[index]))
    while True:
        slot = intern_table.slots + (hash_code & intern_table.capacity - 1)
        if not slot[0] or _are_strings_equal(cast(str, slot[0]), text):
            return slot
        hash_code += 1


@inline
@bootstrap
def _grow_table() -> None:
    old_slots, old_capacity = intern_table.slots, intern_table.capacity
    intern_table.capacity = max(2 * old_capacity, _INITIAL_CAPACITY)
    intern_table.slots = cast(Ptr[int], allocate_native_memory(intern_table.capacity * WORD_BYTES))
    for index in range(old_capacity):
        if old_slots[index]:
            _find_slot(cast(str, old_slots[index]))[0] = old_slots[index]
    free_native_memory(cast(int, old_slots))


@bootstrap
def lookup_interned_string(text: str, should_add: bool) -> str:
    """Return the interned string that equals `text`.

    If no such string exists, intern `text` if `should_add`, or else return NULL. The table is not a GC root, so a
    caller that adds a heap string must keep that string alive.
    """
    pthread_mutex_lock(intern_table.lock)
    if 2 * intern_table.count >= intern_table.capacity:
        _grow_table()
    slot = _find_slot(text)
    if should_add and not slot[0]:
        slot[0] = cast(int, text)
        intern_table.count += 1
    interned = cast(str, slot[0])
    pthread_mutex_unlock(intern_table.lock)
    return interned


@inline
@bootstrap
def _get_prefix(literal: str) -> LiteralPrefix:
    return cast(LiteralPrefix, cast(int, literal) - get_struct_size(LiteralPrefix))


@cold
@bootstrap
def _intern_literal(literal: str) -> str:
    interned = lookup_interned_string(literal, True)
    _get_prefix(literal).interned = cast(int, interned)
    return interned


@helper
@inline
@bootstrap
def load_literal(literal: str) -> str:
    """Implement `ldstr`: return the interned string that equals the linked `literal`."""
    interned = cast(str, _get_prefix(literal).interned)
    if unlikely(interned is NULL):
        return _intern_literal(literal)
    return interned
