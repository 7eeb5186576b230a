"""The domain's global state, and its native memory allocator, whose blocks are all freed with the domain."""

from typing import NoReturn, cast

from domicile.native.context import Program, RegionHeader
from domicile.native.declarations import bootstrap, declare_state, helper, inline
from domicile.native.primitives import (
    I32,
    Inline,
    Struct,
    atomic_exchange,
    call_indirect_void,
    get_struct_size,
    is_below,
    take_address,
)
from domicile.runtime.libc import (
    STANDARD_ERROR,
    Mutex,
    abort,
    calloc,
    dprintf,
    free,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)

_MAX_REGION_BYTES = 1 << 31


class AllocationHeader(Struct):
    """The header of each of the runtime's native allocations. Its size preserves the alignment of `calloc`."""

    previous: AllocationHeader
    next: AllocationHeader


class ReleaseCallback(Struct):
    """A function that releases a resource other than plain memory when the domain is released."""

    code: int
    next: ReleaseCallback


class DomainState(Struct):
    channel: int  # The descriptor to which requests are written.
    program: Program
    exit_code: I32
    blocks: AllocationHeader
    release_callbacks: ReleaseCallback
    blocks_lock: Inline[Mutex]


domain = declare_state(DomainState)
region = declare_state(RegionHeader)


@inline
@bootstrap
def may_be_linked(address: int) -> bool:
    """Return whether `address` lies in the largest address range that the region of linked code and data can occupy."""
    return is_below(address - region.base, _MAX_REGION_BYTES)


@helper
@bootstrap
def report_fatal_error(reason: bytes) -> NoReturn:
    """Print `reason` and abort the process. This is for errors that cannot be thrown."""
    dprintf(STANDARD_ERROR, b"Fatal error. %s\n", reason)
    abort()


@bootstrap
def allocate_native_memory(size: int) -> int:
    """Allocate `size` zeroed bytes, which are valid until `free_native_memory` or the release of the domain."""
    block = cast(AllocationHeader, calloc(1, get_struct_size(AllocationHeader) + size))
    if not block:
        report_fatal_error(b"The runtime is out of native memory.")
    pthread_mutex_lock(domain.blocks_lock)
    block.next, domain.blocks = domain.blocks, block
    if block.next:
        block.next.previous = block
    pthread_mutex_unlock(domain.blocks_lock)
    return cast(int, block) + get_struct_size(AllocationHeader)


@bootstrap
def free_native_memory(memory: int) -> None:
    """Free `memory`, which is a result of `allocate_native_memory` or 0."""
    if memory:
        block = cast(AllocationHeader, memory - get_struct_size(AllocationHeader))
        pthread_mutex_lock(domain.blocks_lock)
        (take_address(block.previous.next) if block.previous else take_address(domain.blocks))[0] = block.next
        if block.next:
            block.next.previous = block.previous
        pthread_mutex_unlock(domain.blocks_lock)
        free(cast(int, block))


@bootstrap
def register_release_callback(code: int) -> None:
    """Register `code` to run after every thread has left a hosted domain.

    `code` must be bootstrap code that needs no thread context.
    """
    callback = cast(ReleaseCallback, allocate_native_memory(get_struct_size(ReleaseCallback)))
    callback.code = code
    callback.next = atomic_exchange(take_address(domain.release_callbacks), callback)


@bootstrap
def free_all_native_memory() -> None:
    while callback := domain.release_callbacks:
        domain.release_callbacks = callback.next
        call_indirect_void(callback.code)
    while block := domain.blocks:
        domain.blocks = block.next
        free(cast(int, block))
