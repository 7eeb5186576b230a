"""The registry of functions that a binary calls instead of a runtime function or a CoreLib method."""

from collections.abc import Callable
from typing import Any

from domicile.native.declarations import Declaration, get_declaration, get_qualified_name, register_unique_key

SUBSTITUTES: dict[str, Declaration] = {}


def substitute_function[F: Callable[..., Any]](original: Callable[..., Any] | str) -> Callable[[F], F]:
    """Return a decorator that substitutes a function for `original`: a native function, or CoreLib's
    `Namespace.Type::Name`.

    Calls from this package still reach the original.
    """

    def register_substitute(function: F) -> F:
        name = original if isinstance(original, str) else get_qualified_name(original)
        register_unique_key(SUBSTITUTES, name, get_declaration(function), "substitute")
        return function

    return register_substitute
