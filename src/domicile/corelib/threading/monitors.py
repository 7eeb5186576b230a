"""`System.Threading.Monitor`."""

from domicile.native.declarations import implements, inline
from domicile.native.primitives import I32, NULL, Ptr
from domicile.runtime.threading.monitors import (
    enter_monitor_slow,
    exit_monitor,
    find_owned_monitor,
    monitors,
    pulse_monitor,
    try_enter_monitor,
    wait_for_pulse,
)

_NO_LEAVE_ACTION = 0  # `LeaveHelperAction.None`


@implements("System.Threading.Monitor::TryEnter_FastPath")
@inline
def enter_monitor_fast(instance: object) -> bool:
    return try_enter_monitor(instance)


@implements("System.Threading.Monitor::TryEnter_FastPath_WithTimeout")
@inline
def try_enter_monitor_fast(instance: object) -> I32:
    """Try to enter the monitor of `instance`. Return `EnterHelperResult.Entered` (1) or `Contention` (0)."""
    return 1 if try_enter_monitor(instance) else 0


@implements("Monitor_Enter_Slowpath")
def enter_contended_monitor(instance: Ptr[object]) -> None:
    enter_monitor_slow(instance[0], -1)


@implements("Monitor_TryEnter_Slowpath")
def try_enter_contended_monitor(instance: Ptr[object], milliseconds: I32) -> I32:
    return 1 if enter_monitor_slow(instance[0], milliseconds) else 0


@implements("System.Threading.Monitor::Exit_FastPath")
@inline
def exit_monitor_fast(instance: object) -> I32:
    exit_monitor(instance)
    return _NO_LEAVE_ACTION


@implements("System.Threading.Monitor::IsEnteredNative")
@inline
def is_monitor_entered(instance: object) -> bool:
    return find_owned_monitor(instance) is not NULL


@implements("Monitor_Wait")
def wait_on_monitor(instance: Ptr[object], milliseconds: I32) -> I32:
    return 1 if wait_for_pulse(instance[0], milliseconds) else 0


@implements("Monitor_Pulse")
def pulse_one_waiter(instance: Ptr[object]) -> None:
    pulse_monitor(instance[0], False)


@implements("Monitor_PulseAll")
def pulse_all_waiters(instance: Ptr[object]) -> None:
    pulse_monitor(instance[0], True)


@implements("Monitor_GetLockContentionCount")
def get_contention_count() -> int:
    return monitors.contention_count
