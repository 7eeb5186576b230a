"""The table of native memory blocks that an embedded domain's code has allocated and not freed.

They are plain `malloc` blocks without a header, because ownership may pass to or from C code.
"""

from typing import cast

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.primitives import (
    Inline,
    Ptr,
    Struct,
    atomic_exchange,
    atomic_store,
    get_struct_size,
    take_address,
    unlikely,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.hashing import hash_word
from domicile.runtime.libc import free, sched_yield

CREDIT_BYTES = 32 << 10

_MIN_CAPACITY = 64


class BlockEntry(Struct):
    address: int  # 0 in a free entry.
    charged_bytes: int


class NativeBlocks(Struct):
    entries: Ptr[Inline[BlockEntry]]  # Probed linearly, and at most half full.
    capacity: int
    count: int
    may_be_shared: bool  # The application has its own native library, which may have retained or freed any block.
    credit: int  # Quota reserved in advance, so that a small block needs no atomic operation except the lock.
    is_locked: bool


native_blocks = declare_state(NativeBlocks)


@inline
@bootstrap
def _acquire_spin_lock() -> None:
    """Acquire the spin lock of the native block table. A mutex would double the cost of allocating a small block."""
    while atomic_exchange(take_address(native_blocks.is_locked), True):
        sched_yield()


@inline
@bootstrap
def _release_spin_lock() -> None:
    atomic_store(take_address(native_blocks.is_locked), False)


@inline
@bootstrap
def _add_credit(amount: int) -> int:
    """Add `amount` bytes to the allocation credit, and return the surplus bytes to release to the memory quota."""
    credit = native_blocks.credit + amount
    surplus_bytes = credit - CREDIT_BYTES if credit > 2 * CREDIT_BYTES else 0
    native_blocks.credit = credit - surplus_bytes
    return surplus_bytes


@inline
@bootstrap
def _compute_initial_index(address: int) -> int:
    return hash_word(address) & native_blocks.capacity - 1


@inline
@bootstrap
def _find_entry_index(address: int) -> int:
    """Return the index of the table entry for `address`, or of the free entry in which to insert `address`."""
    index = _compute_initial_index(address)
    while native_blocks.entries[index].address not in (0, address):
        index = index + 1 & native_blocks.capacity - 1
    return index


@bootstrap
def _resize_table(capacity: int) -> None:
    old_entries, old_capacity = native_blocks.entries, native_blocks.capacity
    native_blocks.entries = cast(
        Ptr[Inline[BlockEntry]], allocate_native_memory(capacity * get_struct_size(BlockEntry))
    )
    native_blocks.capacity = capacity
    for index in range(old_capacity):
        if address := old_entries[index].address:
            entry = native_blocks.entries[_find_entry_index(address)]
            entry.address, entry.charged_bytes = address, old_entries[index].charged_bytes
    free_native_memory(cast(int, old_entries))


@inline
@bootstrap
def _remove_entry(gap: int) -> None:
    """Remove the entry at index `gap` by backward-shift deletion."""
    entries, mask = native_blocks.entries, native_blocks.capacity - 1
    index = gap + 1 & mask
    while address := entries[index].address:
        if index - _compute_initial_index(address) & mask >= index - gap & mask:
            entries[gap].address, entries[gap].charged_bytes, gap = address, entries[index].charged_bytes, index
        index = index + 1 & mask
    entries[gap].address = entries[gap].charged_bytes = 0


@inline
@bootstrap
def register_block(address: int, charged_bytes: int, reserved_bytes: int) -> int:
    """Register the block at `address` as costing `charged_bytes`, and return the bytes to release to the quota.

    `reserved_bytes` is what the caller has already reserved for the block. An existing entry for `address` belongs to a
    block that C code has freed.
    """
    _acquire_spin_lock()
    if unlikely(2 * native_blocks.count >= native_blocks.capacity):
        _resize_table(max(2 * native_blocks.capacity, _MIN_CAPACITY))
    entry = native_blocks.entries[_find_entry_index(address)]
    native_blocks.count += 0 if entry.address else 1
    surplus_bytes = _add_credit(reserved_bytes + entry.charged_bytes - charged_bytes)
    entry.address, entry.charged_bytes = address, charged_bytes
    _release_spin_lock()
    return surplus_bytes


@bootstrap
def get_charged_bytes(address: int) -> int:
    """Return the bytes charged for the block at `address`, or 0 if the domain does not own it."""
    _acquire_spin_lock()
    charged_bytes = native_blocks.entries[_find_entry_index(address)].charged_bytes if native_blocks.count else 0
    _release_spin_lock()
    return charged_bytes


@inline
@bootstrap
def unregister_block(address: int, is_refunded: bool) -> int:
    """Unregister the block at `address`, and return the bytes to release to the quota.

    The block's charge is credited back only if `is_refunded`. Call this before freeing the block, after which another
    thread may receive the same address.
    """
    surplus_bytes = 0
    _acquire_spin_lock()
    if native_blocks.count:
        index = _find_entry_index(address)
        if charged_bytes := native_blocks.entries[index].charged_bytes:
            _remove_entry(index)
            native_blocks.count -= 1
            surplus_bytes = _add_credit(charged_bytes if is_refunded else 0)
            if unlikely(native_blocks.capacity > max(16 * native_blocks.count, _MIN_CAPACITY)):
                _resize_table(native_blocks.capacity // 2)
    _release_spin_lock()
    return surplus_bytes


@bootstrap
def free_native_blocks() -> None:
    """Free all registered native memory blocks, after every thread has left the domain.

    The blocks are leaked instead if a native library may still use them or may already have freed them.
    """
    for index in range(0 if native_blocks.may_be_shared else native_blocks.capacity):
        free(native_blocks.entries[index].address)
