"""Sampling of the targets of virtual, interface and delegate calls, in code that may be recompiled."""

from typing import Annotated

from domicile.native.declarations import bootstrap, cold, helper, inline
from domicile.native.primitives import U32, Embedded, Ptr, Struct, unlikely

SAMPLE_COUNT = 32
_MAX_PROFILED_CALLS = 1 << 18  # Writes stop here, so that threads in instrumented code do not contend for the profile.


class CallProfile(Struct):
    call_count: U32
    next_sampled_call: U32
    sample_count: int
    samples: Annotated[Ptr[int], Embedded(SAMPLE_COUNT)]  # Types, or a delegate's code.


@cold
@bootstrap
def _record_call(profile: CallProfile, target: int) -> None:
    """Count a call in `profile`, and sample `target` if a sample is due.

    The intervals grow, so that the samples cover the last two thirds of the calls and do not alias with periodic
    patterns.
    """
    profile.call_count += 1
    if profile.call_count < profile.next_sampled_call:
        return
    sample_count = profile.sample_count
    profile.samples[sample_count % SAMPLE_COUNT] = target
    profile.sample_count = sample_count + 1
    profile.next_sampled_call = profile.call_count + profile.call_count // SAMPLE_COUNT + sample_count % 3


@helper
@inline
@bootstrap
def sample_call_target(profile: CallProfile, target: int) -> None:
    if unlikely(profile.call_count < _MAX_PROFILED_CALLS):
        _record_call(profile, target)
