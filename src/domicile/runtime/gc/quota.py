"""An embedded domain's memory quota, which covers its heap and native memory, and requests to extend it."""

from enum import IntEnum
from typing import cast

from domicile.native.context import Context, set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state, inline, native
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.primitives import (
    NULL,
    Ptr,
    Struct,
    atomic_load,
    compare_exchange,
    fetch_add,
    take_address,
    unlikely,
)
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.gc.options import get_total_memory, options
from domicile.runtime.gc.pages import memory_usage
from domicile.runtime.gc.sizing import initialize_sizing, sizing
from domicile.runtime.os_services import get_resident_memory, get_system_memory_usage

_MACHINE_STEP, _MANAGER_STEP = 32 << 20, 1 << 20
_MACHINE_PERCENT = 75
# Native memory cannot be collected, so it must leave heap space for the calls that would free it.
_HEAP_RESERVE = 512 << 10


class QuotaSource(IntEnum):
    NONE = 0  # The quota is fixed.
    MACHINE = 1
    MANAGER = 2


class QuotaPolicy(Struct):
    source: QuotaSource
    step: int  # The quota changes in multiples of this.
    limit: int  # The host's memory limit, or 0.
    signalled_percent: int  # The memory load that the host has reported.


quota_policy = declare_state(QuotaPolicy)


@inline
@bootstrap
def get_used_bytes() -> int:
    return atomic_load(take_address(memory_usage.committed)) + atomic_load(take_address(memory_usage.native_bytes))


@bootstrap
def use_machine_quota() -> None:
    """Derive the memory quota from the machine's free memory, for a domain without a memory limit.

    Without a quota, the OOM killer would terminate the host process together with the domain.
    """
    memory_usage.tracks_native_bytes, quota_policy.source = True, QuotaSource.MACHINE
    memory_usage.quota = quota_policy.step = _MACHINE_STEP


@c_entry
@bootstrap
def set_memory_limit(limit: int, has_manager: int) -> None:
    """Set the host's memory `limit`, in bytes, before the first allocation.

    If `has_manager`, the quota starts at 0 and is requested from the host's memory manager in steps.
    """
    set_context(cast(Context, NULL))
    if has_manager:
        quota_policy.source, quota_policy.step, memory_usage.quota = QuotaSource.MANAGER, _MANAGER_STEP, 0
    else:
        quota_policy.source, quota_policy.step, memory_usage.quota = QuotaSource.NONE, 0, limit
    if limit < options.heap_limit:
        quota_policy.limit = options.heap_limit = limit
        options.excess_heap_limit = 0
        initialize_sizing()


@bootstrap
def _has_machine_capacity(size: int) -> bool:
    """Return whether the machine has enough free memory for `size` more bytes of quota.

    The operating system counts pages that the domain has not accessed as free.
    """
    used = get_used_bytes()
    available_bytes = get_total_memory() - get_system_memory_usage() + min(used, get_resident_memory())
    return memory_usage.quota + size <= available_bytes // 100 * _MACHINE_PERCENT


@native
def _request_quota(size: int) -> bool:
    if quota_policy.source == QuotaSource.MANAGER:
        return call_host_manager(Callback.MEMORY_GRANT, size, 0, 0) == CallbackResult.TRUE
    return quota_policy.source == QuotaSource.MACHINE and _has_machine_capacity(size)


@native
def extend_quota(size: int) -> bool:
    """Extend the memory quota to fit `size` more bytes, and return whether the quota was extended.

    The result is False if the extension is denied, or if the quota is not the limit that was reached.
    """
    shortfall = get_used_bytes() + size - atomic_load(take_address(memory_usage.quota))
    if shortfall <= 0 or not memory_usage.tracks_native_bytes:
        return False
    amount = shortfall + quota_policy.step - 1 & -quota_policy.step if quota_policy.step else shortfall
    if not _request_quota(amount):
        sizing.expected_capacity = min(
            sizing.expected_capacity, memory_usage.quota + amount - memory_usage.native_bytes
        )
        return False
    fetch_add(take_address(memory_usage.quota), amount)
    return True


@native
def trim_quota() -> None:
    """Release the unused quota, except for one step, so that fluctuating usage does not repeat requests."""
    quota = atomic_load(take_address(memory_usage.quota))
    surplus = quota - get_used_bytes() - quota_policy.step & -quota_policy.step
    is_trimmed = surplus > 0 and compare_exchange(take_address(memory_usage.quota), quota, quota - surplus) == quota
    if is_trimmed and quota_policy.source == QuotaSource.MANAGER:
        call_host_manager(Callback.MEMORY_RELEASE, surplus, 0, 0)


@native
def reserve_native_quota(size: int) -> bool:
    """Charge `size` bytes of native memory to the quota, or return False if the quota is insufficient."""
    while size:
        native_bytes = atomic_load(take_address(memory_usage.native_bytes))
        if memory_usage.committed + native_bytes + size + _HEAP_RESERVE > atomic_load(take_address(memory_usage.quota)):
            if not extend_quota(size + _HEAP_RESERVE):
                return get_used_bytes() + size + _HEAP_RESERVE <= memory_usage.quota and reserve_native_quota(size)
        elif (
            compare_exchange(take_address(memory_usage.native_bytes), native_bytes, native_bytes + size) == native_bytes
        ):
            break
    return True


@inline
def release_native_quota(size: int) -> None:
    fetch_add(take_address(memory_usage.native_bytes), -size)
    if unlikely(quota_policy.step and memory_usage.quota - get_used_bytes() >= 3 * quota_policy.step):
        trim_quota()


@native
def get_memory_load(available: Ptr[int]) -> int:
    """Return the memory load in bytes, and store the total available bytes in `available`.

    The load is reported to managed code, which trims its caches when the load is high.
    """
    available[0] = quota_policy.limit or get_total_memory()
    return max(
        get_used_bytes() if quota_policy.limit else get_system_memory_usage(),
        available[0] // 100 * quota_policy.signalled_percent,
    )
