"""The registry of the interpreted Python functions that handle each `@query` and `@request`."""

from collections.abc import Callable
from typing import Any

from domicile.native.declarations import get_qualified_name, register_unique_key

HANDLERS: dict[str, Callable[..., Any]] = {}
UNCACHED_QUERIES: set[str] = set()


def query_handler[F: Callable[..., Any]](query: Callable[..., Any], *, cached: bool = True) -> Callable[[F], F]:
    """Return a decorator that registers the handler of `query`, which returns a value that `DataWriter` can write.

    The handler receives the entity that each handle identifies. An `Entry` is passed as its method, or as None if it
    belongs to no managed method. A literal `str` is passed as its text.

    Pass `cached=False` if the result depends on more than the arguments' contents, such as on a path. The result is
    then saved only for this application.
    """

    def register_handler(function: F) -> F:
        register_unique_key(HANDLERS, get_qualified_name(query), function, "handler")
        if not cached:
            UNCACHED_QUERIES.add(get_qualified_name(query))
        return function

    return register_handler


def request_handler[F: Callable[..., Any]](request: Callable[..., Any]) -> Callable[[F], F]:
    """Return a decorator that registers the handler of `request`.

    The handler takes the `Engine` and raw words, and returns a word or None.
    """
    return query_handler(request)
