"""Converts metadata constants, which are the values of literal fields and the defaults of optional parameters."""

from typing import Any
lazy from decimal import Decimal

from domicile.bridge.type_metadata import MarshalKind, Parameter
lazy from domicile.bridge.protocols import ConstantContext


def convert_constant(bridge: ConstantContext, value: Any, target_key: str, constant_type: str = "") -> Any:
    """Return `value` as an argument of the type `target_key`. None stands for `default(T)`.

    `constant_type` is the full name of the constant's own type, to which a reference type's value is boxed. In `value`
    a `Char` or an enum is an integer, a `Decimal` is text, and a `DateTime` is a tick count.
    """
    if value is None:
        return None
    target = bridge.get_metadata(target_key)
    if target.core_name == "System.Nullable`1":
        return _box_if_primitive(
            bridge, convert_constant(bridge, value, target.arguments[0], constant_type), target.arguments[0]
        )
    if constant_type == "System.Decimal" and target.marshal_kind in (MarshalKind.SINGLE, MarshalKind.DOUBLE):
        return float(value)
    if constant_type == "System.Decimal" and target.marshal_kind in (MarshalKind.SIGNED, MarshalKind.UNSIGNED):
        return bridge.conversions.convert_value(int(Decimal(value)), target_key)
    if constant_type in ("System.DateTime", "System.Decimal"):
        is_date = constant_type == "System.DateTime"
        constant = bridge.get_core_class(constant_type)(value) if is_date else _convert_decimal(bridge, value)
        if isinstance(bridge.conversions.find_conversion(constant, target_key), TypeError):
            return None  # C# ignores an attribute's constant that has no conversion to the parameter's type.
        return bridge.conversions.convert_value(constant, target_key)
    if target.core_name == "System.Decimal":
        return _convert_decimal(bridge, value)
    if target.category == "enum":
        return bridge.box_value(value, target_key)
    if constant_type and target.marshal_kind == MarshalKind.OBJECT and not isinstance(value, str):
        constant_key = bridge.get_core_key(constant_type)
        return _box_if_primitive(bridge, convert_constant(bridge, value, constant_key), constant_key)
    return chr(value) if target.marshal_kind == MarshalKind.CHAR else value


def _convert_decimal(bridge: ConstantContext, value: Any) -> Any:
    return bridge.conversions.convert_value(Decimal(value), bridge.get_core_key("System.Decimal"))


def _box_if_primitive(bridge: ConstantContext, value: Any, key: str) -> Any:
    return value if bridge.get_metadata(key).marshal_kind == MarshalKind.OBJECT else bridge.box_value(value, key)


def get_default_argument(bridge: ConstantContext, parameter: Parameter) -> Any:
    """Return the argument that C# passes when the optional `parameter` is omitted."""
    if parameter.default is ...:
        return (
            bridge.get_core_class("System.Type").Missing
            if bridge.get_metadata(parameter.type).core_name == "System.Object"
            else None
        )
    return convert_constant(bridge, parameter.default, parameter.type, parameter.default_type)
