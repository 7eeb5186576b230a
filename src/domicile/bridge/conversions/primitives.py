"""Ranges and conversion costs of Python numbers, booleans and strings as .NET primitives."""

import sys
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from domicile.bridge.type_metadata import MarshalKind, TypeMetadata

# An exact match costs 0. The overload with the lowest total cost is selected.
SPAN_COST, INTERFACE_COST, OBJECT_COST = 3, 20, 50

POINTERS = ("System.IntPtr", "System.UIntPtr")
# The target types of a Python integer, in order of preference.
RANGES = {
    "System.Int32": (-(1 << 31), (1 << 31) - 1),
    "System.Int64": (-(1 << 63), (1 << 63) - 1),
    "System.UInt32": (0, (1 << 32) - 1),
    "System.UInt64": (0, (1 << 64) - 1),
    "System.Int16": (-(1 << 15), (1 << 15) - 1),
    "System.UInt16": (0, (1 << 16) - 1),
    "System.Byte": (0, (1 << 8) - 1),
    "System.SByte": (-(1 << 7), (1 << 7) - 1),
    "System.IntPtr": (-(1 << 63), (1 << 63) - 1),
    "System.UIntPtr": (0, (1 << 64) - 1),
    # Integers outside these ranges would be rounded.
    "System.Double": (-(1 << 53), 1 << 53),
    "System.Single": (-(1 << 24), 1 << 24),
}
# The `struct` module's format codes. If two types share a code, a buffer maps to the first.
CODES = {
    "System.Boolean": "?",
    "System.SByte": "b",
    "System.Byte": "B",
    "System.Int16": "h",
    "System.UInt16": "H",
    "System.Int32": "i",
    "System.UInt32": "I",
    "System.Int64": "l",
    "System.UInt64": "L",
    "System.Single": "f",
    "System.Double": "d",
    "System.Char": "H",
    "System.IntPtr": "l",
    "System.UIntPtr": "L",
}
NAMES_BY_CODE = {code: name for name, code in reversed(CODES.items())} | {"q": "System.Int64", "Q": "System.UInt64"}
NAMES_BY_CODE |= {"c": "System.Byte", "n": "System.Int64", "N": "System.UInt64"}
NAMES_BY_TYPE: dict[Any, str] = {
    bool: "System.Boolean",
    int: "System.Int32",
    float: "System.Double",
    str: "System.String",
}
INT64_RANGE = RANGES["System.Int64"]
MAX_SINGLE = 3.4028235677973362e38  # The largest double that rounds to a finite `Single`.
# From an instance of a subclass to the plain value, whatever the subclass overrides.
BASE_CONVERTERS: dict[type, Callable[[Any], Any]] = {int: int.__index__, float: float.__float__, str: str.__str__}

_COSTS = {name: cost for cost, name in enumerate(RANGES)}
_CHAR_COST, _ROUNDING_COST = 20, 60  # A float prefers `object` to a loss of precision.
_MAX_CHAR = "\uffff"
_BOUNDS = sorted({bound for low, high in RANGES.values() for bound in (low, high + 1) if bound <= INT64_RANGE[1] + 1})


def compute_cost(value: Any, target: TypeMetadata) -> int | Exception | None:
    """Return the cost or error of converting the built-in scalar `value` to `target`.

    Return None if the types are unrelated.
    """
    value_type, name = type(value), target.core_name
    if value_type is int and name in RANGES:
        low, high = RANGES[name]
        if low <= value <= high:
            return _COSTS[name]
        description = value if value.bit_length() < 256 else "the integer"
        if target.marshal_kind in (MarshalKind.SINGLE, MarshalKind.DOUBLE):
            return OverflowError(f"{description} is outside the exact integer range of {target.name}; pass a float")
        return OverflowError(f"{description} is out of range for {target.name}")
    if value_type is float and target.marshal_kind == MarshalKind.SINGLE:
        return (
            OverflowError(f"{value} is out of range for Single")
            if MAX_SINGLE < abs(value) <= sys.float_info.max
            else _ROUNDING_COST
        )
    if value_type is str and target.marshal_kind == MarshalKind.CHAR:
        return _CHAR_COST if len(value) == 1 and value <= _MAX_CHAR else TypeError("a Char is one UTF-16 code unit")
    return 0 if NAMES_BY_TYPE.get(value_type) == name else None


def infer_primitive_name(value: Any) -> str | None:
    """Return the name of the default .NET type of `value`, or None."""
    if type(value) is not int:
        return NAMES_BY_TYPE.get(type(value))
    names = ("System.Int32", "System.Int64", "System.UInt64")
    return next((name for name in names if RANGES[name][0] <= value <= RANGES[name][1]), None)


def compute_guard_range(value: Any, target: TypeMetadata | None) -> tuple[int, int] | None:
    """Return the range of integers, or of string lengths, that have the same conversion to `target` as `value`.

    If `target` is None, the range is valid for every target type.
    """
    if type(value) is str:
        if target and target.marshal_kind != MarshalKind.CHAR:
            return None
        # A length guard cannot distinguish it from a valid `Char`, so return an empty range.
        if len(value) == 1 and value > _MAX_CHAR:
            return 1, 0
        return (len(value), len(value)) if len(value) < 2 else (2, INT64_RANGE[1])
    if type(value) is not int:
        return None
    if target:
        low, high = RANGES.get(target.core_name, INT64_RANGE)
        return low, min(high, INT64_RANGE[1])
    index = min(max(bisect_right(_BOUNDS, value), 1), len(_BOUNDS) - 1)
    return _BOUNDS[index - 1], _BOUNDS[index] - 1
