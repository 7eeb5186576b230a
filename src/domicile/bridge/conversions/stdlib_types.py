"""Converts standard library values to and from .NET, by the entries of `value_table.py`."""

import sys
from collections.abc import Callable
from typing import Any

from domicile.bridge.conversions import primitives
from domicile.bridge.type_metadata import TypeMetadata
lazy from domicile.bridge.call_types import Conversion
lazy from domicile.bridge.conversions import value_table
lazy from domicile.bridge.protocols import ClassSource

_BIG_INTEGER = "System.Numerics.BigInteger"
_FROM_INTEGER_COST = 13  # Higher than the cost of any primitive conversion.


def _find_factories(value: Any) -> dict[str, value_table.Factory]:
    entry = value_table.find_entry(value)
    return entry.factories if entry else {}


def construct_from_value(wrapper: Any, name: str, value: Any) -> bool:
    """Initialise `wrapper` from `value`, as in `Guid(uuid)`.

    Return False if the type `name` has no factory for `value`.
    """

    def initialize_wrapper(*arguments: Any) -> None:
        type(wrapper).__init__(wrapper, *arguments)

    factory = _find_factories(value).get(name)
    if factory:
        if error := value_table.check_exactness(value, name):
            raise error
        initialize_wrapper._clr_bridge = wrapper._clr_bridge  # type: ignore[attr-defined]
        factory(initialize_wrapper, value)
    return bool(factory)


def find_numpy_scalar_name(value: Any) -> str | None:
    """Return the name of the .NET primitive for `value` if it is a NumPy scalar, and otherwise None."""
    is_scalar = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return primitives.NAMES_BY_CODE.get(value.dtype.char) if is_scalar else None


def infer_type_name(value: Any) -> str | None:
    return find_numpy_scalar_name(value) or next(iter(_find_factories(value)), None)


def find_stdlib_conversion(bridge: ClassSource, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
    factories = _find_factories(value)
    name = target.core_name or target.full_name
    if factories and name == "System.Object":
        name, cost = next(iter(factories)), primitives.OBJECT_COST
    elif name in factories:
        cost = list(factories).index(name) + _FROM_INTEGER_COST * isinstance(value, int)
    else:
        return None
    if error := value_table.check_exactness(value, name):
        return error
    return cost, lambda argument, _: factories[name](
        bridge.find_class(name) if name == _BIG_INTEGER else bridge.get_core_class(name), argument
    )


def build_numeric_methods(full_name: str) -> dict[str, Callable[[Any], Any]]:
    """Return the numeric special methods of the type `full_name`.

    They include `__bool__`, without which a zero value would be truthy.
    """
    if full_name == "System.TimeSpan":
        return {"__bool__": lambda self: bool(self.Ticks)}
    if full_name not in ("System.Decimal", _BIG_INTEGER):
        return {}
    return {
        "__bool__": lambda self: bool(to_python(self)),
        "__int__": lambda self: int(to_python(self)),
        "__float__": lambda self: float(to_python(self)),
    }


def to_python(value: Any) -> Any:
    """Return the standard library equivalent of the .NET `value`. Times are truncated to microseconds."""
    if endpoint := getattr(type(value), "_remote_endpoint", None):  # The value is a proxy from an isolated domain.
        return endpoint.call_service("to_python", value)
    bridge = getattr(type(value), "_clr_bridge", None)
    if bridge and (read_value := value_table.READERS.get(bridge.get_metadata(type(value)._clr_key).full_name)):
        return read_value(value)
    raise TypeError(
        f"`value` must be one of {', '.join(value_table.READERS)}, but {type(value).__name__} has no equivalent in "
        "Python's standard library"
    )
