"""Conversion between delegates and C function pointers.

A delegate's pointer is an *entry*: a fixed instruction sequence that loads a `CallbackSlot` at a fixed distance
(`compiler/interop/abi.py`). So a new delegate needs no compilation, and more entries are another mapping of the same
bytes. A slot references its delegate weakly, and is reused after the delegate is collected.
"""

from typing import Annotated, cast

from domicile.compiler.interop.abi import CLOSURE_DATA_OFFSET, ENTRY_BYTES, ENTRY_CODE
from domicile.native.declarations import bootstrap, declare_state, helper, implements, query
from domicile.native.objects import MethodTable, get_method_table
from domicile.native.primitives import (
    NULL,
    WORD_BYTES,
    Embedded,
    Inline,
    Ptr,
    Struct,
    external,
    get_function_address,
    is_below,
    take_address,
)
from domicile.runtime.delegates import WRAPS_POINTER, Delegate
from domicile.runtime.domain import allocate_native_memory, free_native_memory, register_release_callback
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, set_slot
from domicile.runtime.hashing import hash_word
from domicile.runtime.libc import (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_PRIVATE,
    PROT_EXEC,
    PROT_READ,
    PROT_WRITE,
    Mutex,
    close,
    memfd_create,
    mmap,
    munmap,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    write,
)
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.throw_helpers import OutOfMemoryException

_SLOTS_PER_BLOCK = CLOSURE_DATA_OFFSET // ENTRY_BYTES
_CLOSE_ON_EXEC = 1


class CallbackSlot(Struct):
    """The data that one callback entry loads. A slot has the same size as an entry."""

    code: int
    delegate: GcHandle
    next: CallbackSlot  # The next slot in the hash bucket or the free list.
    previous_block: SlotBlock  # Set only in the first slot of a block.


class SlotBlock(Struct):
    """An array of slots, mapped directly after their entries."""

    slots: Annotated[Ptr[Inline[CallbackSlot]], Embedded(_SLOTS_PER_BLOCK)]


class CallbackTable(Struct):
    newest_block: SlotBlock
    capacity: int
    buckets: Ptr[CallbackSlot]  # One bucket per slot, hashed by the delegate's address.
    first_free: CallbackSlot
    lock: Inline[Mutex]


callback_table = declare_state(CallbackTable)


@query
def query_callback_thunk(delegate_type: MethodTable) -> int:
    """Return the C function that marshals the arguments of `delegate_type` and invokes the delegate in a slot."""
    external()


@query
def query_function_pointer_thunk(delegate_type: MethodTable) -> int:
    external()


@bootstrap
def _map_entries(start: int) -> bool:
    """Map a block of callback entries at the address `start`, and return whether the mapping succeeded.

    The pages are never writable in this process.
    """
    file, written = memfd_create(b"domicile-entries", _CLOSE_ON_EXEC), 0
    if file < 0:
        return False
    for _ in range(_SLOTS_PER_BLOCK):
        written += write(file, cast(int, ENTRY_CODE), ENTRY_BYTES)
    flags = MAP_PRIVATE | MAP_FIXED
    is_mapped = written == CLOSURE_DATA_OFFSET and mmap(start, written, PROT_READ | PROT_EXEC, flags, file, 0) == start
    close(file)
    return is_mapped


@bootstrap
def _add_block() -> None:
    """Map another block of entries and slots. On failure the capacity is unchanged."""
    start = mmap(0, 2 * CLOSURE_DATA_OFFSET, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if start == MAP_FAILED:
        return
    if not _map_entries(start):
        munmap(start, 2 * CLOSURE_DATA_OFFSET)
        return
    block = cast(SlotBlock, start + CLOSURE_DATA_OFFSET)
    if not callback_table.newest_block:
        register_release_callback(get_function_address(_unmap_blocks))
    block.slots[0].previous_block, callback_table.newest_block = callback_table.newest_block, block
    callback_table.capacity += _SLOTS_PER_BLOCK


@bootstrap
def _unmap_blocks() -> None:
    while block := callback_table.newest_block:
        callback_table.newest_block = block.slots[0].previous_block
        munmap(cast(int, block) - CLOSURE_DATA_OFFSET, 2 * CLOSURE_DATA_OFFSET)


@bootstrap
def _get_bucket(delegate: int) -> Ptr[CallbackSlot]:
    return callback_table.buckets + hash_word(delegate) % callback_table.capacity


@bootstrap
def _rehash_slots() -> int:
    """Rebuild the hash buckets and the free list, and return the number of free slots."""
    free_native_memory(cast(int, callback_table.buckets))
    callback_table.buckets, callback_table.first_free = (
        cast(Ptr[CallbackSlot], allocate_native_memory(WORD_BYTES * callback_table.capacity)),
        NULL,
    )
    block, free_count = callback_table.newest_block, 0
    while block:
        for index in range(_SLOTS_PER_BLOCK):
            slot = block.slots[index]
            target = slot.delegate.target if slot.delegate else 0
            chain = _get_bucket(target) if target else take_address(callback_table.first_free)
            slot.next, chain[0] = chain[0], slot
            free_count += 0 if target else 1
        block = block.slots[0].previous_block
    return free_count


@bootstrap
def _allocate_slot() -> CallbackSlot:
    """Return a free slot, growing the table if necessary, or NULL if the table cannot grow."""
    if not callback_table.first_free and (not callback_table.capacity or 2 * _rehash_slots() < callback_table.capacity):
        for _ in range(max(callback_table.capacity // _SLOTS_PER_BLOCK, 1)):
            _add_block()
        _rehash_slots()
    if slot := callback_table.first_free:
        callback_table.first_free = slot.next
    return slot


@bootstrap
def _get_or_create_entry(delegate: object, code: int) -> int:
    pthread_mutex_lock(callback_table.lock)
    slot = _get_bucket(cast(int, delegate))[0] if callback_table.capacity else cast(CallbackSlot, NULL)
    while slot and slot.delegate.target != cast(int, delegate):
        slot = slot.next
    if not slot and (slot := _allocate_slot()):
        slot.delegate = slot.delegate or allocate_handle(HandleKind.WEAK_TRACKING_RESURRECTION, NULL, NULL)
        set_slot(slot.delegate, take_address(slot.delegate.target), delegate)
        bucket = _get_bucket(cast(int, delegate))
        slot.code, slot.next, bucket[0] = code, bucket[0], slot
    pthread_mutex_unlock(callback_table.lock)
    return cast(int, slot) - CLOSURE_DATA_OFFSET if slot else 0


@bootstrap
def _find_slot(pointer: int) -> CallbackSlot:
    """Return the slot of the entry at `pointer`, or NULL if `pointer` is not an entry."""
    block = callback_table.newest_block
    while block and not is_below(pointer + CLOSURE_DATA_OFFSET - cast(int, block), CLOSURE_DATA_OFFSET):
        block = block.slots[0].previous_block
    return cast(CallbackSlot, pointer + CLOSURE_DATA_OFFSET if block and not pointer % ENTRY_BYTES else 0)


@helper
@bootstrap
def get_slot_delegate(slot: CallbackSlot) -> object:
    if not slot.delegate or not slot.delegate.target:
        abort_with_trace(b"Process terminated. A callback was made on a garbage collected delegate.")
    return cast(object, slot.delegate.target)


@helper
def marshal_delegate(delegate: Delegate) -> int:
    if not delegate:
        return 0
    if delegate._invocationCount == WRAPS_POINTER:
        return delegate._methodPtrAux
    if entry := _get_or_create_entry(delegate, query_callback_thunk(get_method_table(delegate))):
        return entry
    raise OutOfMemoryException("Cannot create a function pointer for a delegate: memfd_create or mmap failed.")


@helper
def unmarshal_delegate(pointer: int, type_: MethodTable) -> object:
    if not pointer:
        return NULL
    slot = _find_slot(pointer)
    if slot and get_method_table(original := get_slot_delegate(slot)) is type_:
        return original
    code = query_function_pointer_thunk(type_)
    wrapper = cast(Delegate, allocate_object(type_))
    wrapper._target, wrapper._methodPtr, wrapper._methodPtrAux = wrapper, code, pointer
    wrapper._invocationCount = WRAPS_POINTER
    return wrapper


@implements("MarshalNative_GetFunctionPointerForDelegateInternal")
def get_function_pointer(delegate: Ptr[Delegate]) -> int:
    return marshal_delegate(delegate[0])


@implements("MarshalNative_GetDelegateForFunctionPointerInternal")
def get_delegate(pointer: int, type_: MethodTable, result: Ptr[object]) -> None:
    """Store the delegate for `pointer` in `result`.

    As on CoreCLR, an entry yields its original delegate regardless of `type_`.
    """
    slot = _find_slot(pointer)
    result[0] = get_slot_delegate(slot) if slot else unmarshal_delegate(pointer, type_)
