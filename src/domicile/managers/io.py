"""The `io` manager, which controls where and when asynchronous operations complete."""

from collections.abc import Callable, Collection
from typing import Literal, Protocol, get_args
lazy from asyncio import AbstractEventLoop

Source = Literal["socket", "file", "timer", "handle"]
SOURCES: tuple[Source, ...] = get_args(Source)


class IoManager(Protocol):
    def dispatch(self, source: Source, complete: Callable[[], None]) -> bool:
        """Schedule one call of `complete` on any thread and return True, or return False to use the thread pool.

        `complete` finishes the ready operations of `source`, and runs their continuations. For a file it also performs
        the read or write, since Linux has no readiness notification for regular files.
        """


class OnEventLoop:
    """Completes operations on an asyncio event loop, until the loop is closed."""

    def __init__(self, loop: AbstractEventLoop, sources: Collection[Source] = ("socket", "timer", "handle")) -> None:
        if unknown := set(sources) - set(SOURCES):
            raise ValueError(f"sources must be among {', '.join(map(repr, SOURCES))}, not {min(unknown)!r}")
        self._loop, self._sources = loop, sources

    def dispatch(self, source: Source, complete: Callable[[], None]) -> bool:
        if source not in self._sources:
            return False
        try:
            self._loop.call_soon_threadsafe(complete)
        except RuntimeError:  # The loop has been closed.
            return False
        return True
