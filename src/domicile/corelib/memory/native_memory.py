"""Charges native memory to an embedded domain's quota: thread stacks and `NativeMemory` blocks."""

from domicile.corelib.memory.finalizers import wait_for_finalizers_until
from domicile.native.declarations import c_function, implements, inline, native
from domicile.native.host_abi import OLD_GENERATION
from domicile.native.manager_abi import CollectionCause
from domicile.native.primitives import (
    compare_exchange,
    external,
    fetch_add,
    get_frame_address,
    get_function_address,
    is_below,
    take_address,
)
from domicile.runtime.control.native_blocks import (
    CREDIT_BYTES,
    get_charged_bytes,
    native_blocks,
    register_block,
    unregister_block,
)
from domicile.runtime.control.polls import get_abort_stage, report_out_of_memory
from domicile.runtime.gc.allocation import MAX_FULL_COLLECTION_ATTEMPTS, throw_out_of_memory
from domicile.runtime.gc.collector import collect_garbage, history
from domicile.runtime.gc.pages import memory_usage
from domicile.runtime.gc.quota import release_native_quota, reserve_native_quota
from domicile.runtime.libc import calloc, free, memmove, realloc
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.threading.blocking import compute_deadline
from domicile.runtime.threading.monitors import enter_monitor, exit_monitor
from domicile.runtime.threading.threads import get_current_thread, get_normal_stack_limit

_STACK_STEP_BYTES = 256 << 10
_BLOCK_OVERHEAD_BYTES = 64  # The C library's header, plus the block's entry in the tracking table.
_MAX_BLOCK_BYTES = 1 << 47  # The size of the user address space.
_FINALIZER_MILLISECONDS = 2000


@c_function
def malloc(size: int) -> int:
    external()


@c_function
def aligned_alloc(alignment: int, size: int) -> int:
    external()


@c_function
def malloc_usable_size(memory: int) -> int:
    external()


@native
def reclaim_memory() -> None:
    """Run a garbage collection, the pending finalizers, and then a second collection.

    Buffer pools are trimmed in a finalizer, so only the second collection frees their buffers.
    """
    collect_garbage(OLD_GENERATION, CollectionCause.SHORTAGE, 0)
    wait_for_finalizers_until(compute_deadline(_FINALIZER_MILLISECONDS))
    collect_garbage(OLD_GENERATION, CollectionCause.SHORTAGE, 0)


@native
def _collect_and_reserve_quota(size: int) -> bool:
    """Run collections and finalizers to reserve `size` bytes of quota, and return whether the reservation succeeded.

    The heap may hold unused pages, and unreachable objects may own native memory.
    """
    deadline = compute_deadline(_FINALIZER_MILLISECONDS)
    for _ in range(MAX_FULL_COLLECTION_ATTEMPTS):
        count = history.counts[0]
        collect_garbage(OLD_GENERATION, CollectionCause.SHORTAGE, 0)
        if reserve_native_quota(size):
            return True
        wait_for_finalizers_until(deadline)
        if reserve_native_quota(size):
            return True
        if history.counts[0] == count + 1 and memory_usage.committed <= history.last.committed:
            break  # No other thread consumed the freed memory, so a retry cannot succeed.
    return False


@native
def _try_reserve_quota(size: int) -> bool:
    return reserve_native_quota(size) or _collect_and_reserve_quota(size)


# Stacks.


@native
def charge_for_stack(thread: object) -> int:
    """Charge the first stack increment of `thread` to the quota, and return the bytes to release at thread exit."""
    if not memory_usage.tracks_native_bytes:
        return 0
    host_call = get_current_thread().host_call
    # Unwinding may need the pool, which fails fast without its threads.
    if host_call.depth and get_abort_stage(host_call):
        fetch_add(take_address(memory_usage.native_bytes), _STACK_STEP_BYTES)
    elif not _try_reserve_quota(_STACK_STEP_BYTES):
        exit_monitor(thread)  # CoreLib holds this monitor, and a failure under a lock would close the domain.
        try:
            throw_out_of_memory()
        finally:
            enter_monitor(thread)
    return _STACK_STEP_BYTES


@native
def _charge_stack_growth() -> None:
    """Charge the current thread's stack growth to the memory quota.

    A poll calls this function. If the quota is exhausted, the domain is terminated as for a stack overflow.
    """
    thread = get_current_thread()
    size = thread.stack_watermark - get_frame_address() + _STACK_STEP_BYTES & -_STACK_STEP_BYTES
    thread.stack_watermark -= size
    if not _try_reserve_quota(size):
        report_out_of_memory()
        abort_with_trace(b"Out of memory.")
    thread.stack_growth += size


@native
def enable_stack_accounting() -> None:
    """Set the current thread's stack watermark, beyond which stack growth is charged to the memory quota.

    The thread that started the current thread has already charged the first increment.
    """
    if memory_usage.tracks_native_bytes:
        thread = get_current_thread()
        thread.stack_watermark, thread.on_stack_watermark = (
            thread.stack_start - _STACK_STEP_BYTES,
            get_function_address(_charge_stack_growth),
        )
        compare_exchange(take_address(thread.stack_limit), thread.stack_end, get_normal_stack_limit(thread))


# Blocks.


@inline
def _compute_charge(size: int) -> int:
    return (size if is_below(size, _MAX_BLOCK_BYTES) else _MAX_BLOCK_BYTES) + _BLOCK_OVERHEAD_BYTES


@native
def _reserve_quota_or_throw(size: int) -> int:
    if not _try_reserve_quota(size):
        throw_out_of_memory()
    return size


@inline
def _ensure_credit(charged_bytes: int) -> int:
    """Reserve quota if the allocation credit is below `charged_bytes`, and return the number of bytes reserved.

    The credit is quota that was reserved in advance. Racing threads may each exceed the credit by one small block.
    """
    return (
        _reserve_quota_or_throw(charged_bytes + CREDIT_BYTES)
        if memory_usage.tracks_native_bytes and charged_bytes > native_blocks.credit
        else 0
    )


@inline
def _track_block(block: int, charged_bytes: int, reserved_bytes: int) -> int:
    if memory_usage.tracks_native_bytes and (
        surplus_bytes := register_block(block, charged_bytes, reserved_bytes) if block else reserved_bytes
    ):
        release_native_quota(surplus_bytes)
    return block


@implements("SystemNative_Malloc")
def allocate_block(size: int) -> int:
    reserved_bytes = _ensure_credit(_compute_charge(size))
    return _track_block(malloc(size), _compute_charge(size), reserved_bytes)


@implements("SystemNative_Calloc")
def allocate_zeroed_block(count: int, size: int) -> int:
    fits = not size or (is_below(size, _MAX_BLOCK_BYTES) and is_below(count, _MAX_BLOCK_BYTES // size))
    charged_bytes = _compute_charge(count * size if fits else _MAX_BLOCK_BYTES)
    reserved_bytes = _ensure_credit(charged_bytes)
    return _track_block(calloc(count, size), charged_bytes, reserved_bytes)


@implements("SystemNative_AlignedAlloc")
def allocate_aligned_block(alignment: int, size: int) -> int:
    reserved_bytes = _ensure_credit(_compute_charge(size))
    return _track_block(aligned_alloc(alignment, size), _compute_charge(size), reserved_bytes)


@implements("SystemNative_Free", "SystemNative_AlignedFree")
def free_block(block: int) -> None:
    surplus_bytes = unregister_block(block, True) if memory_usage.tracks_native_bytes else 0
    free(block)
    if surplus_bytes:
        release_native_quota(surplus_bytes)


@implements("SystemNative_Realloc")
def reallocate_block(block: int, size: int) -> int:
    """Resize `block` to `size` bytes. CoreLib never passes 0, so a null result means that `block` is unchanged."""
    if not memory_usage.tracks_native_bytes:
        return realloc(block, size)
    old_charged_bytes = get_charged_bytes(block)
    reserved_bytes = old_charged_bytes + _ensure_credit(max(_compute_charge(size) - old_charged_bytes, 0))
    unregister_block(block, False)
    if new_block := realloc(block, size):
        return _track_block(new_block, _compute_charge(size), reserved_bytes)
    _track_block(block if old_charged_bytes else 0, old_charged_bytes, reserved_bytes)
    return 0


@implements("SystemNative_AlignedRealloc")
def reallocate_aligned_block(block: int, alignment: int, size: int) -> int:
    if new_block := allocate_aligned_block(alignment, size):
        memmove(new_block, block, min(malloc_usable_size(block), size))
        free_block(block)
    return new_block
