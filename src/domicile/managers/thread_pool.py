"""The `thread_pool` manager, which controls where a domain's work items run, and how many run concurrently."""

from collections.abc import Callable
from typing import NamedTuple, Protocol
lazy from concurrent.futures import Executor


class ThreadPoolManager(Protocol):
    """The protocol of the `thread_pool` manager. Both members are optional, so a thread-based `Executor` satisfies
    it.
    """

    @property
    def most_threads(self) -> int | None:
        """The maximum number of concurrent work items. The program cannot raise it."""

    def submit(self, run: Callable[[], None], /) -> object:
        """Schedule one call of `run` on any thread. `run` executes the next work item, unless the queue is empty."""


class PoolLimit(NamedTuple):
    most_threads: int


class SharedExecutor:
    """Runs a domain's work items on `executor`, using at most `most_threads` of its threads at a time."""

    def __init__(self, executor: Executor, most_threads: int) -> None:
        self._executor, self.most_threads = executor, most_threads

    def submit(self, run: Callable[[], None], /) -> None:
        self._executor.submit(run)
