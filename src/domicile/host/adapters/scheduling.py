"""Code shared by the `tasks`, `sync`, `thread_pool` and `io` adapters."""

import threading
from collections.abc import Callable

from domicile.host.adapters import AdapterContext
from domicile.host.settings import Settings


def validate_thread_limit(max_threads: object, minimum: int) -> None:
    if max_threads is not None and (type(max_threads) is not int or max_threads < minimum):
        raise ValueError(f"most_threads must be an integer of at least {minimum}, not {max_threads!r}")


def add_thread_pool_options(settings: Settings, options: dict[str, object]) -> Settings:
    properties = {f"System.Threading.ThreadPool.{name}": str(value).lower() for name, value in options.items()}
    return settings._replace(properties=settings.properties | properties)


class WorkItem:
    """A work item that is passed to a manager. It runs once: through `run`, or in the caller that cancels it."""

    def __init__(self, context: AdapterContext, work: Callable[[], object]) -> None:
        self._context, self._work, self._claim_lock = context, work, threading.Lock()

    def try_claim(self) -> bool:
        """Claim the work item for the caller. Return False if it is already claimed."""
        return self._claim_lock.acquire(blocking=False)

    def run(self) -> None:
        """Run the work item unless it is already claimed.

        An exception is queued as a manager error, since an executor would suppress the exception.
        """
        if self.try_claim():
            try:
                self._work()
            except Exception as error:
                if not self._context.exports.is_terminated:
                    self._context.errors.report_error(error)

    def try_submit(self, submit: Callable[[Callable[[], None]], object]) -> bool:
        """Pass `run` to `submit`, and return whether the manager accepted the work item.

        The work item is accepted if `submit` returns true or the work item has started.
        """
        with self._context.errors.capture_errors():
            if submit(self.run):
                return True
        return not self.try_claim()
