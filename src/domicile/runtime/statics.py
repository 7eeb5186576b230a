"""Class initializers (ECMA-335 II.10.5.3) and thread statics."""

from typing import cast

from domicile.native.arenas import Arena
from domicile.native.context import Initializer, ThreadStaticBlock, get_context
from domicile.native.declarations import bootstrap, cold, declare_state, helper, inline, native
from domicile.native.host_abi import INFINITE
from domicile.native.manager_abi import WaitKind
from domicile.native.primitives import (
    NULL,
    WORD_BYTES,
    Inline,
    Ptr,
    Struct,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_indirect_void,
    compare_exchange,
    fetch_add,
    get_function_address,
    get_struct_size,
    take_address,
    unlikely,
)
from domicile.runtime.address_list import AddressList, append_address
from domicile.runtime.arenas import allocate_in_arena, find_collectible_arena, retain_with_owner
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.libc import Mutex, get_errno_pointer, memmove, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.threading.blocking import resume_host_lock, suspend_host_lock
from domicile.runtime.threading.threads import Thread, ThreadStaticStorage, get_current_thread
from domicile.runtime.threading.waits import Waitable, lock_waits, unlock_waits, wait_and_unlock, wake_all_waiters
from domicile.runtime.throw_helpers import ManagedException, TypeInitializationException


class StaticsState(Struct):
    block_count: int
    free_indexes: Inline[AddressList]  # The thread static indexes of unloaded types.
    index_lock: Inline[Mutex]
    waiter_count: int
    initializer_finished: Inline[Waitable]  # Threads wait here for any initializer to end.


statics = declare_state(StaticsState)


@helper
@inline
def ensure_type_initialized(initializer: Initializer) -> None:
    if unlikely(not atomic_load(take_address(initializer.is_done))):
        run_initializer(initializer)


@cold
def run_initializer(initializer: Initializer) -> None:
    thread, saved_errno = get_context(), get_errno_pointer()[0]
    while running_thread := compare_exchange(take_address(initializer.running_thread), NULL, thread):
        if running_thread is thread or not _wait_for_initializer(initializer):
            return  # A cycle: this thread sees the partly initialised type.
    if not initializer.is_done and not initializer.failure:
        get_current_thread().initializer_depth += 1
        has_released_lock = suspend_host_lock()
        try:
            call_indirect_void(initializer.code)
            atomic_store(take_address(initializer.is_done), True)
        except Exception as cause:
            failure = TypeInitializationException(initializer.type_name, cause)
            retain_with_owner(cast(int, initializer), failure)
            initializer.failure = failure
        get_current_thread().initializer_depth -= 1
        if has_released_lock:
            resume_host_lock()
    atomic_exchange(take_address(initializer.running_thread), NULL)
    if atomic_load(take_address(statics.waiter_count)):
        wake_all_waiters(statics.initializer_finished)
    get_errno_pointer()[0] = saved_errno
    if initializer.failure:
        raise cast(ManagedException, initializer.failure)


@native
def _wait_for_initializer(initializer: Initializer) -> bool:
    """Block until any class initializer completes, or return False if waiting for `initializer` would deadlock."""
    thread = get_current_thread()
    lock_waits()
    fetch_add(take_address(statics.waiter_count), 1)
    running_thread = blocker = cast(Thread, atomic_load(take_address(initializer.running_thread)))
    while blocker and blocker is not thread:
        blocker = cast(Thread, blocker.awaited_initializer.running_thread if blocker.awaited_initializer else NULL)
    if running_thread and not blocker:
        thread.awaited_initializer = initializer
        event, statics.initializer_finished.wait_kind = statics.initializer_finished, WaitKind.INITIALIZER
        wait_and_unlock(take_address(event), 1, INFINITE, 0)
        lock_waits()
        thread.awaited_initializer = NULL
    fetch_add(take_address(statics.waiter_count), -1)
    unlock_waits()
    return not blocker


@helper
@inline
def get_thread_statics(block: ThreadStaticBlock) -> int:
    """Return the current thread's storage for the thread statics that `block` describes.

    Index 0 is never assigned, so a block that has no index yet also takes the slow path.
    """
    thread, index = get_context(), block.index
    if unlikely(index >= thread.thread_static_count or not thread.thread_statics[index]):
        return _create_thread_statics(block)
    return thread.thread_statics[index]


@bootstrap
def _free_block_index(block: Ptr[ThreadStaticBlock]) -> None:
    append_address(statics.free_indexes, block[0].index)


@bootstrap
def _assign_block_index(block: ThreadStaticBlock, arena: Arena) -> None:
    pthread_mutex_lock(statics.index_lock)
    if not block.index:
        free_indexes = statics.free_indexes
        if free_indexes.count:
            free_indexes.count -= 1
            block.index = free_indexes.items[free_indexes.count]
        else:
            block.index = statics.block_count = statics.block_count + 1
        if arena:
            cast(Ptr[ThreadStaticBlock], allocate_in_arena(arena, WORD_BYTES, get_function_address(_free_block_index)))[
                0
            ] = block
    pthread_mutex_unlock(statics.index_lock)


@cold
@bootstrap
def _create_thread_statics(block: ThreadStaticBlock) -> int:
    thread, arena = get_current_thread(), find_collectible_arena(cast(int, block))
    if not block.index:
        _assign_block_index(block, arena)
    if block.index >= thread.thread_static_count:
        count = 2 * block.index
        table = allocate_native_memory(count * WORD_BYTES)
        memmove(table, cast(int, thread.thread_statics), thread.thread_static_count * WORD_BYTES)
        free_native_memory(cast(int, thread.thread_statics))
        thread.thread_statics, thread.thread_static_count = cast(Ptr[int], table), count
    if not thread.thread_statics[block.index]:
        size = block.size + WORD_BYTES - 1 & -WORD_BYTES
        copy = cast(ThreadStaticStorage, allocate_native_memory(get_struct_size(ThreadStaticStorage) + size))
        copy.size, copy.next, thread.static_storage_list = size, thread.static_storage_list, copy
        copy.block, copy.arena = block, arena
        thread.thread_statics[block.index] = cast(int, copy) + get_struct_size(ThreadStaticStorage)
    return thread.thread_statics[block.index]
