"""Prevents `os.fork` from copying a compiler that is running. One hook acquires all compiler locks in lock order."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_STALL_TIMEOUT_SECONDS = 1.0


class _ForkState(threading.local):
    def __init__(self) -> None:
        self.held_locks: list[threading.RLock | threading.Lock] = []


_llvm_lock = threading.Lock()
_installation_lock = threading.Lock()  # Never released.
_engine_locks: dict[threading.RLock, int] = {}  # Maps each engine's lock to its thread's CPU clock.
_fork_state = _ForkState()


def get_llvm_lock() -> threading.Lock:
    """Return the lock that guards each use of LLVM, and that `os.fork` acquires before forking.

    A thread that holds this lock must not acquire another lock.
    """
    install_fork_hooks()
    return _llvm_lock


def register_engine_lock(lock: threading.RLock) -> None:
    """Make forks wait for `lock`, which the calling engine thread holds while it is busy."""
    install_fork_hooks()
    _engine_locks[lock] = time.pthread_getcpuclockid(threading.get_ident())


def unregister_engine_lock(lock: threading.RLock) -> None:
    del _engine_locks[lock]


def _acquire_unless_stalled(lock: threading.RLock, cpu_clock: int) -> None:
    """Acquire the engine's `lock`, or stop waiting if the engine thread's `cpu_clock` stops advancing.

    The engine may then be waiting for this thread: engines call the host's managers, which may need a lock that an
    earlier fork hook holds, such as the `logging` lock.
    """
    previous_cpu_time = None
    with suppress(OSError):  # The thread has ended.
        while (cpu_time := time.clock_gettime_ns(cpu_clock)) != previous_cpu_time:
            if lock.acquire(timeout=_STALL_TIMEOUT_SECONDS):
                _fork_state.held_locks.append(lock)
                return
            previous_cpu_time = cpu_time


def _acquire_locks() -> None:
    for lock, cpu_clock in _engine_locks.copy().items():
        _acquire_unless_stalled(lock, cpu_clock)
    _llvm_lock.acquire()
    _fork_state.held_locks.append(_llvm_lock)


def _release_locks() -> None:
    """Release the locks that `_acquire_locks` acquired before the fork.

    An exception from a signal handler can interrupt `_acquire_locks`, so some locks may not be held.
    """
    while _fork_state.held_locks:
        _fork_state.held_locks.pop().release()


def install_fork_hooks() -> None:
    """Register the `os.fork` hooks that acquire and release the compiler locks, unless already registered.

    A second set of hooks would deadlock on the LLVM lock.
    """
    if _installation_lock.acquire(blocking=False):
        os.register_at_fork(before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
        os.register_at_fork(after_in_child=_engine_locks.clear)


@cache
def register_child_hook(hook: Callable[[], None]) -> None:
    """Register `hook` to be called in each forked child process.

    `hook` must be idempotent, since two racing threads may both register it.
    """
    os.register_at_fork(after_in_child=hook)
