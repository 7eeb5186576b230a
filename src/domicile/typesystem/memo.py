"""Memoisation that stores each result on the type or member itself, so that both have the same lifetime."""

from collections.abc import Callable
from functools import wraps

from domicile.typesystem.errors import LoadError

_IN_PROGRESS = object()


def memoized[Entity, Result](function: Callable[[Entity], Result]) -> Callable[[Entity], Result]:
    """Return a wrapper that caches each result of `function` as an attribute of the argument.

    A cyclic computation, such as the layout of a struct that contains itself, raises `LoadError`.
    """
    name = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def lookup_result(entity: Entity) -> Result:
        attributes = vars(entity)
        if name not in attributes:
            attributes[name] = _IN_PROGRESS
            try:
                attributes[name] = function(entity)
            except BaseException:
                del attributes[name]
                raise
        if attributes[name] is _IN_PROGRESS:
            raise LoadError(f"Could not load '{entity}': its definition depends on itself.")
        result: Result = attributes[name]
        return result

    return lookup_result
