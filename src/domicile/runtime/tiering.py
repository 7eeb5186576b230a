"""Call and back-edge counters for code that may be recompiled."""

from typing import Annotated, cast

from domicile.native.context import get_context
from domicile.native.declarations import bootstrap, cold, declare_state, helper, inline
from domicile.native.objects import MAX_STUBS, STUB_BYTES, Entry
from domicile.native.primitives import U16, U32, Embedded, Ptr, Struct, get_frame_address, is_below, unlikely
from domicile.runtime.control.polls import handle_abortable_poll, handle_poll
from domicile.runtime.domain import region
from domicile.runtime.libc import get_errno_pointer
from domicile.runtime.queries import post_message
from domicile.shim.channel import HOT_TAG

HOT_COUNT = 3000
_MAX_COUNT = 0xFFFF  # Counts above `HOT_COUNT` determine the order of optimisation.


class HotnessCounters(Struct):
    by_stub: Annotated[Ptr[U16], Embedded(MAX_STUBS)]


counters = declare_state(HotnessCounters)


@bootstrap
def _report_hot_method(entry: Entry) -> None:
    saved_errno = get_errno_pointer()[0]
    post_message(cast(int, entry) | HOT_TAG)
    get_errno_pointer()[0] = saved_errno


@helper
@inline
@bootstrap
def increment_hotness(entry: Entry) -> None:
    """Increment the hotness counter of `entry`, and report the method as hot when the counter reaches `HOT_COUNT`.

    The increment is not atomic, since a lost update only delays the report.
    """
    counter = counters.by_stub + (cast(int, entry) - region.stubs) // STUB_BYTES
    old_count = counter[0]
    if unlikely(old_count < _MAX_COUNT):
        counter[0] = old_count + 1
        if old_count + 1 == HOT_COUNT:
            _report_hot_method(entry)


@helper
@cold
@bootstrap
def record_branch_and_hotness(branch_counters: Ptr[U32], successor_index: U32, entry: Entry) -> None:
    """Count a branch to `successor_index` in `branch_counters`, and increment the hotness of `entry`.

    Even a rarely entered eager method benefits from a profile of its loops that make calls.
    """
    branch_counters[0] += 1
    branch_counters[1 + successor_index] += 1
    increment_hotness(entry)


@helper
def count_and_poll(entry: Entry) -> None:
    """Increment the hotness counter of `entry`, and run a safepoint poll.

    Combining both operations in one call minimises the size of tier 0 code for a prologue or a back edge.
    """
    increment_hotness(entry)
    if unlikely(is_below(get_frame_address(), get_context().stack_limit)):
        handle_poll()


@helper
def count_and_poll_abortably(entry: Entry) -> None:
    increment_hotness(entry)
    if unlikely(is_below(get_frame_address(), get_context().stack_limit)):
        handle_abortable_poll()
