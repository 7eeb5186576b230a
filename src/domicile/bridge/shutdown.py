"""Shutdown of a runtime that Python hosts: .NET's exit handlers, and hooks that run after `atexit` handlers."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from enum import IntEnum

from domicile.errors import Closed, Exited, Timeout

HANDLER_TIMEOUT_SECONDS = 10.0  # For all of a runtime's handlers together.
MAX_COMPILATION_SECONDS = 60.0  # Compilation time that does not count towards the timeout.
_POLL_INTERVAL_SECONDS = 0.05


class ProcessExitEvent:
    """Runs a runtime's exit handlers once, on a separate thread, so that the caller can stop waiting on a timeout."""

    def __init__(self) -> None:
        self._dispatch_lock = threading.Lock()  # Never released.
        self._finished = threading.Event()
        self._thread: threading.Thread | None = None

    def dispatch_handlers(self, run_handlers: Callable[[], object], is_compiling: Callable[[], bool] = bool) -> None:
        """Run `run_handlers` and wait until it returns or times out.

        Time during which `is_compiling` returns true does not count towards the timeout, up to
        `MAX_COMPILATION_SECONDS`. An error is printed, since closing must continue.
        """
        if self._dispatch_lock.acquire(blocking=False):
            self._thread = threading.Thread(
                target=self._run_handlers, args=(run_handlers,), name="ProcessExit", daemon=True
            )
            self._thread.start()
        if threading.current_thread() is not self._thread:
            try:
                self._wait_for_handlers(is_compiling)
            finally:
                self._finished.set()

    def _run_handlers(self, run_handlers: Callable[[], object]) -> None:
        try:
            run_handlers()
        except Closed, Exited:
            pass
        except Exception as error:
            error.add_note("raised by a handler of ProcessExit or Unloading")
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            self._finished.set()

    def _wait_for_handlers(self, is_compiling: Callable[[], bool]) -> None:
        remaining_seconds, compilation_seconds = HANDLER_TIMEOUT_SECONDS, 0.0
        while not self._finished.wait(_POLL_INTERVAL_SECONDS):
            if is_compiling() and compilation_seconds < MAX_COMPILATION_SECONDS:
                compilation_seconds += _POLL_INTERVAL_SECONDS
            elif (remaining_seconds := remaining_seconds - _POLL_INTERVAL_SECONDS) <= 0:
                message = f"the ProcessExit handlers took more than {HANDLER_TIMEOUT_SECONDS:g} s, and were abandoned"
                sys.excepthook(Timeout, Timeout(message), None)
                return


class ExitPhase(IntEnum):
    NOTIFY = 0  # Every runtime can still be called.
    CLOSE = 1
    REPORT = 2  # Every runtime has been closed.


_exit_hooks: dict[Callable[[], object], ExitPhase] = {}


class _ExitSentinel:
    """Runs the exit hooks when `atexit` releases this object, which happens after the last handler has run.

    The order of registration is therefore irrelevant. `multiprocessing` releases the inherited handlers of a forked
    child without calling them, which must not run the hooks.
    """

    is_registered = False

    def __init__(self) -> None:
        self._process_id = os.getpid()

    def __call__(self) -> None:
        """Disable this sentinel, and register a new sentinel for the current process.

        The result of an earlier `gc.get_objects()` call cannot keep the new sentinel alive.
        """
        self._process_id = 0
        atexit.register(id, _ExitSentinel())

    def __del__(self) -> None:
        _ExitSentinel.is_registered = False
        if self._process_id == os.getpid():
            with ExitStack() as stack:  # Runs every callback in LIFO order, even if Ctrl-C interrupts one.
                for hook in sorted(_exit_hooks, key=_exit_hooks.__getitem__, reverse=True):
                    stack.callback(hook)


def register_exit_hook(phase: ExitPhase, hook: Callable[[], object]) -> None:
    """Call `hook` once in `phase` of interpreter exit, after all non-daemon threads and all `atexit` handlers."""
    _exit_hooks[hook] = phase
    if not _ExitSentinel.is_registered:
        _ExitSentinel.is_registered = True
        atexit.register(_ExitSentinel())
