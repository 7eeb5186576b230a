"""The collector's interface to virtual memory: reserving, committing and releasing pages."""

from domicile.native.declarations import bootstrap, c_function, declare_state, inline
from domicile.native.primitives import I32, Struct, external
from domicile.runtime.gc.options import options
from domicile.runtime.libc import (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_GROWSDOWN,
    MAP_NORESERVE,
    MAP_PRIVATE,
    PROT_READ,
    PROT_WRITE,
    mmap,
    munmap,
)

PAGE_SHIFT = 12
PAGE_BYTES = 1 << PAGE_SHIFT
HUGE_PAGE_BYTES = 2 << 20
EMERGENCY_STEP_BYTES = 512 << 10

_MADV_DONTNEED, _MADV_HUGEPAGE = 4, 14


class MemoryAccounting(Struct):
    """The bytes of committed object pages, and their limits. Side tables add up to a twelfth more."""

    committed: int
    limit: int
    large_heap_bytes: int  # The part of `committed` that CoreCLR would keep in its large object heap (LOH).
    emergency_bytes: int  # Granted beyond the limit, to allocate and handle an `OutOfMemoryException`.
    # The remaining fields are for an embedded domain. See `runtime/gc/quota.py`.
    tracks_native_bytes: bool
    native_bytes: int  # Native blocks and stacks.
    quota: int  # For `native_bytes` and the heap together.


memory_usage = declare_state(MemoryAccounting)


@c_function
def madvise(address: int, size: int, advice: I32) -> None:
    external()


@bootstrap
def reserve_pages(size: int, flags: int = 0) -> int:
    """Reserve `size` bytes of demand-zero address space with the extra `mmap` `flags`; return the address, or 0."""
    address = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0)
    return 0 if address == MAP_FAILED else address


@bootstrap
def reserve_scratch_pages(size: int) -> int:
    """Reserve `size` bytes of sparsely used scratch space.

    The fallback is a stack mapping, which `RLIMIT_DATA` does not count.
    """
    return reserve_pages(size) or reserve_pages(size, MAP_GROWSDOWN)


@bootstrap
def unmap_pages(address: int, size: int) -> None:
    munmap(address, size)


@bootstrap
def prefer_huge_pages(address: int, size: int) -> None:
    madvise(address, size, _MADV_HUGEPAGE)


@bootstrap
def discard_pages(address: int, size: int) -> None:
    """Return the whole pages within `size` bytes at `address` to the operating system. They then read as zero."""
    start, end = address + PAGE_BYTES - 1 & -PAGE_BYTES, address + size & -PAGE_BYTES
    if start < end:
        madvise(start, end - start, _MADV_DONTNEED)


@inline
@bootstrap
def get_commit_limit() -> int:
    limit = memory_usage.limit
    if options.small_heap_limit:
        limit = min(limit, options.small_heap_limit + memory_usage.large_heap_bytes)
    return min(limit, memory_usage.quota - memory_usage.native_bytes) if memory_usage.tracks_native_bytes else limit


@bootstrap
def try_commit_bytes(size: int) -> bool:
    """Add `size` to the count of committed bytes, or return False if the count would exceed the commit limit.

    The caller must hold the heap lock.
    """
    if size and memory_usage.committed + size > get_commit_limit() + memory_usage.emergency_bytes:
        return False
    memory_usage.committed += size
    return True


@bootstrap
def decommit_pages(address: int, size: int) -> None:
    discard_pages(address, size)
    memory_usage.committed -= size
