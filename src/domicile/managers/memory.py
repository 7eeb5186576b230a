"""The `memory` manager, which grants a domain the memory for its heap, native allocations and thread stacks."""

import threading
from typing import NamedTuple, Protocol


class MemoryManager(Protocol):
    """The protocol of the `memory` manager. Sizes are in bytes, and are multiples of a megabyte.

    Memory that the domain uses during `grant` is added to the next request.
    """

    def grant(self, size: int) -> bool:
        """Return whether the domain may use `size` more bytes.

        If the result is False, the domain collects garbage and may retry.
        """

    def release(self, size: int) -> None:
        """Handle the release of `size` previously granted bytes. A closed domain has released all granted bytes."""


class MemoryUsage(NamedTuple):
    """A domain's memory usage, in bytes."""

    heap: int  # The pages that hold objects, or are kept for them.
    outside: int  # Native blocks, and threads' stacks.


class Budget:
    """A quota of `limit` bytes, which several domains may share.

    `memory_limit` creates a budget for a single domain.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._lock = threading.RLock()  # Python's collector may close a domain at any point.

    def grant(self, size: int) -> bool:
        with self._lock:
            is_granted = self.used + size <= self.limit
            self.used += size if is_granted else 0
            return is_granted

    def release(self, size: int) -> None:
        with self._lock:
            self.used -= size
