"""The operations of `System.Threading.Thread` on the current thread: sleep, yield, spin and poll."""

from domicile.native.declarations import implements, inline
from domicile.native.manager_abi import WaitKind
from domicile.native.primitives import (
    I32,
    allocate_local,
    atomic_load,
    get_frame_address,
    is_below,
    pause_processor,
    take_address,
)
from domicile.runtime.control.polls import handle_poll
from domicile.runtime.libc import sched_yield
from domicile.runtime.os_services import fence_other_threads
from domicile.runtime.threading.fibers import IMMEDIATE_DEADLINE, get_current_fiber, yield_turn
from domicile.runtime.threading.threads import get_current_thread, run_safepoint, threads
from domicile.runtime.threading.waits import Waitable, WaitFlags, wait_with_timeout

_SUFFICIENT_STACK_BYTES = 128 << 10
_PAUSES_PER_SPIN = 2  # CoreLib expects a spin to take about 37 ns.
_MAX_SPINS_PER_ITERATION = 7


@implements("ThreadNative_Sleep")
def sleep_thread(milliseconds: I32) -> None:
    if milliseconds or get_current_thread().is_interrupted:
        unsignalled = allocate_local(Waitable)
        unsignalled.wait_kind = WaitKind.SLEEP
        wait_with_timeout(unsignalled, milliseconds, WaitFlags.INTERRUPTIBLE)
    else:
        yield_processor()


@implements("ThreadNative_YieldThread")
def yield_processor() -> I32:
    if get_current_fiber():
        yield_turn(IMMEDIATE_DEADLINE)
    else:
        sched_yield()
    return 1


@implements("System.Threading.Thread::CatchAtSafePoint")
@inline
def is_suspension_pending() -> bool:
    return atomic_load(take_address(threads.is_stopping)) != 0


@implements("ThreadNative_PollGC")
def poll_gc() -> None:
    run_safepoint()


@implements("ThreadNative_SpinWait")
def spin_wait(count: I32) -> None:
    if get_current_fiber():
        yield_turn(IMMEDIATE_DEADLINE)
        return
    for _ in range(count * _PAUSES_PER_SPIN):
        pause_processor()
        if is_below(get_frame_address(), atomic_load(take_address(get_current_thread().stack_limit))):
            handle_poll()


@implements("System.Threading.Thread::get_OptimalMaxSpinWaitsPerSpinIteration")
@inline
def get_max_spins_per_iteration() -> I32:
    return _MAX_SPINS_PER_ITERATION


@implements("Interlocked_MemoryBarrierProcessWide")
def fence_all_threads() -> None:
    fence_other_threads()


@implements("System.Runtime.CompilerServices.RuntimeHelpers::TryEnsureSufficientExecutionStack")
@inline
def has_sufficient_stack() -> bool:
    return get_frame_address() - get_current_thread().stack_end >= _SUFFICIENT_STACK_BYTES
