"""The queue of exceptions that a domain's managers raise where no caller can receive them."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from domicile.bridge.shutdown import ExitPhase, register_exit_hook
from domicile.host.finalizers import Finalizer
lazy from domicile.native.host_abi import InstalledManagers

_MAX_PENDING_ERRORS = 100

_queues_with_errors: dict[int, weakref.ref[DeferredErrors]] = {}  # By `id`.


def _print_errors(errors: list[BaseException]) -> None:
    while errors:
        error = errors.pop(0)
        sys.excepthook(type(error), error, error.__traceback__)


def _print_errors_at_exit() -> None:
    for reference in list(_queues_with_errors.values()):
        if queue := reference():
            queue.print_pending_errors()


class DeferredErrors:
    """A queue of manager exceptions. The next call that returns to the host raises a queued exception instead."""

    def __init__(self, try_handle_error: Callable[[BaseException], bool]) -> None:
        """Create an empty queue. An error for which `try_handle_error` returns True is not queued."""
        self._try_handle_error = try_handle_error
        self.native_flags: InstalledManagers | None = None  # Set while the domain runs.
        self._pending_errors: list[BaseException] = []
        self._lock = threading.Lock()
        self._error_printer: Finalizer | None = None  # Prints the errors that no call has raised.
        register_exit_hook(ExitPhase.REPORT, _print_errors_at_exit)

    def report_error(self, error: BaseException) -> None:
        """Queue `error`, which a manager raised."""
        if self._try_handle_error(error):
            return
        with self._lock:
            if len(self._pending_errors) < _MAX_PENDING_ERRORS:
                self._pending_errors.append(error)
            if not self._error_printer:
                self._error_printer = Finalizer(partial(_print_errors, self._pending_errors))
                _queues_with_errors[id(self)] = weakref.ref(self, partial(_queues_with_errors.pop, id(self)))
            self._update_native_flag()

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Queue any exception from the `with` block. Use this for manager calls outside a native callback."""
        try:
            yield
        except Exception as error:
            self.report_error(error)

    def raise_pending_error(self) -> None:
        """Remove and raise the oldest queued error, unless the queue is empty."""
        with self._lock:
            error = self._pending_errors.pop(0) if self._pending_errors else None
            self._update_native_flag()
        if error:
            raise error

    def print_pending_errors(self) -> None:
        if self._error_printer:
            self._error_printer.cancel_callback()
        _print_errors(self._pending_errors)

    def _update_native_flag(self) -> None:
        if flags := self.native_flags:
            flags.has_errors = bool(self._pending_errors)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
