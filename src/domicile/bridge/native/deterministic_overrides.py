"""Deterministic P/Invoke overrides for fiber runs: clocks, random numbers and processor state."""

from typing import cast

from domicile.native.context import Context, set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    Ptr,
    Struct,
    call_c,
    fetch_add,
    get_function_address,
    shift_right,
    take_address,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.hashing import GOLDEN_RATIO
from domicile.runtime.libc import strcmp
from domicile.runtime.os_services import NANOSECONDS_PER_MILLISECOND, NANOSECONDS_PER_SECOND, get_monotonic_time
from domicile.runtime.threading.fibers import fibers
from domicile.runtime.threading.threads import Thread, get_or_attach_context

# CoreLib has a loop that ends only when two readings in a row differ by more than a microsecond.
_CLOCK_STEP_NANOSECONDS = 2000
_FIRST_MIXER, _SECOND_MIXER = 0xBF58_476D_1CE4_E5B9, 0x94D0_49BB_1331_11EB  # SplitMix64


class ReplayState(Struct):
    previous_resolver: int  # The override resolver that was installed before this one.
    fiber_random_state: int
    thread_random_state: int  # For threads that are not fibers, which must not affect the fibers' random sequence.


replay = declare_state(ReplayState)


@bootstrap
def _read_clock(thread: Thread) -> int:
    """Return the virtual time for `thread`.

    Only the running fiber advances the shared clock; other threads use a private clock.
    """
    if thread.fiber and thread.fiber == cast(int, fibers.running):
        fibers.clock += _CLOCK_STEP_NANOSECONDS
        return fibers.clock
    idle = 0 if fibers.running else get_monotonic_time() - fibers.idle_since
    thread.last_time = max(thread.last_time + _CLOCK_STEP_NANOSECONDS, fibers.clock + idle)
    return thread.last_time


@c_entry
@bootstrap
def _get_nanoseconds() -> int:
    set_context(thread := get_or_attach_context())
    return _read_clock(cast(Thread, thread))


@c_entry
@bootstrap
def _get_milliseconds() -> int:
    set_context(thread := get_or_attach_context())
    return _read_clock(cast(Thread, thread)) // NANOSECONDS_PER_MILLISECOND


@c_entry
@bootstrap
def _fill_random_bytes(buffer: Ptr[U8], length: I32) -> None:
    random_state = (
        take_address(replay.fiber_random_state)
        if cast(Thread, get_or_attach_context()).fiber
        else take_address(replay.thread_random_state)
    )
    for index in range(length):
        word = fetch_add(random_state, GOLDEN_RATIO)
        word = (word ^ shift_right(word, 30)) * _FIRST_MIXER
        buffer[index] = shift_right((word ^ shift_right(word, 27)) * _SECOND_MIXER, 56)


@c_entry
@bootstrap
def _get_processor_id() -> I32:
    return 0


@c_entry
@bootstrap
def _get_cpu_utilization() -> float:
    return 0.0


@c_entry
@bootstrap
def _find_override(name: bytes) -> int:
    if not strcmp(name, b"SystemNative_GetTimestamp"):
        return get_function_address(_get_nanoseconds)
    if not strcmp(name, b"SystemNative_GetLowResolutionTimestamp"):
        return get_function_address(_get_milliseconds)
    if not strcmp(name, b"SystemNative_GetNonCryptographicallySecureRandomBytes"):
        return get_function_address(_fill_random_bytes)
    if not strcmp(name, b"SystemNative_SchedGetCpu"):
        return get_function_address(_get_processor_id)
    if not strcmp(name, b"SystemNative_GetCpuUtilization"):
        return get_function_address(_get_cpu_utilization)
    return call_c(replay.previous_resolver, name)


@c_entry
@bootstrap
def enable_fibers(seed: int) -> None:
    """Enable deterministic scheduling with `seed`. It must be called before any managed code runs."""
    set_context(cast(Context, NULL))
    replay.fiber_random_state, replay.thread_random_state = seed, get_monotonic_time()
    replay.previous_resolver, host_state.rebind = host_state.rebind, get_function_address(_find_override)
    fibers.is_on, fibers.idle_since = True, get_monotonic_time()
    fibers.clock = (fibers.idle_since // NANOSECONDS_PER_SECOND + 1) * NANOSECONDS_PER_SECOND
