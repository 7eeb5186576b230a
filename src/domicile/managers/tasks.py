"""The `tasks` manager, which limits, creates and schedules a domain's threads."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple, Protocol


class Thread(NamedTuple):
    id: int  # Its `ManagedThreadId`.
    name: str | None  # The name at the time of `Thread.Start`.
    kind: Literal["program", "pool", "host"]  # "host" is a host thread during a call into the domain.


class TaskManager(Protocol):
    """The protocol of the `tasks` manager. Every member is optional, but `start` and `choose` are mutually
    exclusive.
    """

    @property
    def most_threads(self) -> int | None:
        """The maximum number of live threads that the domain has started."""

    @property
    def seed(self) -> int | None:
        """The seed for `Random` when the threads are fibers."""

    def admit(self, thread: Thread) -> bool:
        """Return whether `thread` may start. If the result is False, `Thread.Start` throws `OutOfMemoryException`.

        This method runs on the thread that starts `thread`.
        """

    def start(self, thread: Thread, run: Callable[[], None]) -> None:
        """Call `run` on another host thread. `run` returns when the managed `thread` has terminated."""

    def on_end(self, thread: Thread) -> None:
        """Handle the termination of `thread`.

        This method runs on `thread`, before the threads that joined it resume.
        """

    def choose(self, ready: Sequence[Thread], number: int) -> tuple[int, int]:
        """Return the ID of the next thread to run from `ready`, and its maximum step count.

        Defining this method makes the domain's threads run as fibers. `ready` has two or more threads, the oldest
        first. `number` is the count of earlier calls.
        """


class ThreadLimit(NamedTuple):
    most_threads: int


class SeededScheduler(NamedTuple):
    """A stateless scheduler that interleaves threads pseudo-randomly, and identically for the same `seed`."""

    seed: int  # Seeds both the scheduler and `Random`.
    longest_turn: int = 4096

    def choose(self, ready: Sequence[Thread], number: int) -> tuple[int, int]:
        """Return a thread of `ready` and a step count, derived pseudo-randomly from the seed and the choice `number`.

        The step count is log-uniform, since race windows vary widely in length.
        """
        digest = blake2b(f"{self.seed} {number}".encode(), digest_size=8).digest()
        random_index, exponent = int.from_bytes(digest[:6]), int.from_bytes(digest[6:]) / 0xFFFF
        return ready[random_index % len(ready)].id, round(self.longest_turn**exponent)
