"""The `sync` manager, which observes the waits of a domain's threads, and may implement their blocking."""

import threading
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

Kind = Literal["handle", "monitor", "pulse", "join", "sleep", "initializer", "lock", "mutex"]

_WAIT_DESCRIPTIONS = {
    "handle": "a wait handle",
    "monitor": "the monitor of a {subject}",
    "pulse": "a pulse of a {subject}",
    "join": "the end",
    "sleep": "time to pass",
    "initializer": "the initializer of {subject}",
    "lock": "a Lock",
    "mutex": "a Mutex",
}
_OWNER_PREFIXES = {"join": " of", "initializer": ", run by"}


class Wait(NamedTuple):
    thread: int  # A `ManagedThreadId`.
    name: str | None  # The thread's name.
    kind: Kind
    subject: str | None  # The type of the monitor's object, or the type that is being initialized.
    owner: int | None  # The only thread that can end this wait, if there is one.
    timeout: float | None  # In seconds, from when the wait began.
    can_fail: bool

    def __str__(self) -> str:
        thread_label = f"thread {self.thread}" + (f" ({self.name})" if self.name else "")
        owner = f"{_OWNER_PREFIXES.get(self.kind, ', held by')} thread {self.owner}" if self.owner else ""
        return f"{thread_label} waits for {_WAIT_DESCRIPTIONS[self.kind].format(subject=self.subject)}{owner}"


Waits = Callable[[], list[Wait]]
Fail = Callable[[int, str], bool]


class SyncManager(Protocol):
    """The protocol of the `sync` manager. It has `on_wait`, or both `sleep` and `wake`, or all three."""

    def on_wait(self, wait: Wait, waits: Waits, fail: Fail) -> None:
        """Handle the start of `wait`, on the thread that is about to block.

        `waits()` returns a snapshot of the domain's waits. `fail(thread, message)` makes that thread's wait throw
        `ThreadInterruptedException`, and returns False if the thread has no wait with `can_fail`. `waits` and `fail`
        may be stored and called on any thread.
        """

    def sleep(self, thread: int, timeout: float | None) -> bool:
        """Block the current thread, `thread`, until `wake(thread)` is called or `timeout` expires.

        Return whether `timeout` expired. The `wake` call may precede this call. A spurious return of False is allowed:
        `sleep` is then called again if necessary.
        """

    def wake(self, thread: int) -> None:
        """Wake `thread` from its current or next `sleep`. This must not block."""


def find_wait_cycle(thread: int, waits: Iterable[Wait]) -> list[Wait]:
    """Return the cycle of untimed `waits` that starts and ends at `thread`, or an empty list if no cycle exists."""
    by_thread = {wait.thread: wait for wait in waits if wait.timeout is None}
    cycle: list[Wait] = []
    while wait := by_thread.pop((cycle[-1].owner or 0) if cycle else thread, None):
        cycle.append(wait)
    return cycle if cycle and cycle[-1].owner == thread else []


class DeadlockDetector:
    """Breaks each deadlock as it forms: one of its waits throws, with a message that lists the cycle."""

    def __init__(self) -> None:
        self.cycles: list[list[Wait]] = []  # Each cycle starts with the wait that completed it.
        self._lock = threading.RLock()  # Two threads can close one cycle at once.

    def on_wait(self, wait: Wait, waits: Waits, fail: Fail) -> None:
        if wait.owner and wait.timeout is None:
            with self._lock:
                if cycle := find_wait_cycle(wait.thread, waits()):
                    self.cycles.append(cycle)
                    message = f"Deadlock: {'; '.join(map(str, cycle))}."
                    any(fail(cycle_wait.thread, message) for cycle_wait in cycle)
