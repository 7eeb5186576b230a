"""The heap's address space budget in a process that has `ulimit -v` or `ulimit -d`."""

from domicile.native.declarations import bootstrap
from domicile.native.primitives import allocate_local, take_address
from domicile.runtime.control.data_rlimit import ResourceLimit, getrlimit
from domicile.runtime.control.host_state import host_state
from domicile.runtime.domain import domain
from domicile.runtime.gc.pages import PAGE_SHIFT
from domicile.runtime.os_services import read_numbers

_RLIMIT_DATA, _RLIMIT_AS = 2, 9
_UNLIMITED_BYTES = 1 << 60
_ENGINE_BYTES = 512 << 20  # For LLVM and the arenas' tables, if an engine attaches later.
_GIGABYTE = 1 << 30


@bootstrap
def _get_unused_bytes(resource: int, used_pages: int) -> int:
    limit = allocate_local(ResourceLimit)
    if getrlimit(resource, limit) or limit.soft < 0:
        return _UNLIMITED_BYTES
    return min(limit.soft - (used_pages << PAGE_SHIFT), _UNLIMITED_BYTES)


@bootstrap
def get_reservation_budget() -> int:
    """Return the bytes of address space that the heap may reserve.

    The remainder is for thread stacks and `malloc`, and in a host's process also for the host and its other domains.
    """
    total_pages, data_pages = 0, 0
    read_numbers(b"/proc/self/statm", b"%ld %*d %*d %*d %*d %ld", take_address(total_pages), take_address(data_pages))
    unused_bytes = min(_get_unused_bytes(_RLIMIT_AS, total_pages), _get_unused_bytes(_RLIMIT_DATA, data_pages))
    if domain.channel:
        unused_bytes -= min(_ENGINE_BYTES, unused_bytes // 3)
    if host_state.is_embedded:
        return min(unused_bytes // 2, unused_bytes // 4 + _GIGABYTE)
    return max(unused_bytes // 2, unused_bytes // 4 * 3 - _GIGABYTE)
