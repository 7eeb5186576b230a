"""The cached results of the bridge's queries, which let a warm start run without an engine."""

from typing import Any

type Query = tuple[str, tuple[Any, ...]]  # The query's name and its arguments.


class QueryCache:
    """Maps each query to its marshalled result. Any thread may read it; only the engine thread changes it."""

    def __init__(self, persistent_results: dict[Query, bytes]) -> None:
        self.persistent_results = persistent_results  # Saved with the image.
        self._transient_results: dict[Query, bytes] = {}  # Valid until an arena is freed.

    def find_result(self, query: Query) -> bytes | None:
        return self.persistent_results.get(query) or self._transient_results.get(query)

    def store_result(self, query: Query, content: bytes, *, is_persistent: bool) -> None:
        (self.persistent_results if is_persistent else self._transient_results)[query] = content

    def evict_persistent_results(self) -> None:
        self.persistent_results = {}

    def evict_transient_results(self) -> None:
        self._transient_results.clear()
