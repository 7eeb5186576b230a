"""Raises an isolated domain's `RLIMIT_DATA` with its peak thread count, because the limit counts each entire stack."""

from domicile.native.declarations import bootstrap, c_function, declare_state
from domicile.native.primitives import I32, Struct, allocate_local, external

_RLIMIT_DATA = 2


class DataLimitState(Struct):
    is_limited: bool
    peak_thread_count: int


class ResourceLimit(Struct):
    soft: int
    hard: int


data_limit = declare_state(DataLimitState)


@c_function
def getrlimit(resource: I32, limit: ResourceLimit) -> I32:
    external()


@c_function
def setrlimit(resource: I32, limit: ResourceLimit) -> I32:
    external()


@bootstrap
def raise_data_limit(thread_count: int, stack_bytes: int) -> None:
    """Raise `RLIMIT_DATA` by `stack_bytes` if `thread_count` exceeds the peak thread count so far.

    Callers must serialise their calls.
    """
    if data_limit.is_limited and thread_count > data_limit.peak_thread_count:
        data_limit.peak_thread_count, limit = thread_count, allocate_local(ResourceLimit)
        if not getrlimit(_RLIMIT_DATA, limit) and limit.hard > 0:
            limit.soft = min(limit.soft + stack_bytes, limit.hard)
            setrlimit(_RLIMIT_DATA, limit)
