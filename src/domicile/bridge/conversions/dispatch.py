"""Argument conversion: whether a Python value converts to a .NET type, at what cost, and by which function.

A conversion is exact or is rejected. The only exception is a float for a `Single`, which is rounded.
"""

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from domicile.bridge.call_types import CallScope, Conversion, Converter
from domicile.bridge.conversions import primitives
from domicile.bridge.conversions.primitives import INTERFACE_COST, OBJECT_COST, SPAN_COST
from domicile.bridge.interface_views import InterfaceView, get_target
from domicile.bridge.type_metadata import MarshalKind, TypeMetadata
from domicile.bridge.unload_gates import find_successor
lazy from domicile.bridge import tasks
lazy from domicile.bridge.conversions import containers, stdlib_types
lazy from domicile.bridge.protocols import ConversionContext

_UNBOX_COST, _OPAQUE_COST, _OPERATOR_COST = 10, 55, 70
_BUILTIN_SCALARS = (bool, int, float, str)


def _apply_conversion(conversion: tuple[int, Converter | None], value: Any, scope: CallScope | None) -> Any:
    return conversion[1](value, scope) if conversion[1] else value


def compose_conversion(conversion: Conversion, transform: Callable[[Any], Any], extra_cost: int) -> Conversion:
    """Return a conversion that applies `transform` and then `conversion`, with `extra_cost` added."""
    if isinstance(conversion, Exception):
        return conversion
    return conversion[0] + extra_cost, lambda value, scope: _apply_conversion(conversion, transform(value), scope)


def create_mismatch_error(value: Any, target: TypeMetadata) -> TypeError:
    return TypeError(f"expected {target.display_name}, not {'None' if value is None else type(value).__name__}")


class ConversionResolver:
    def __init__(self, bridge: ConversionContext) -> None:
        self.bridge = bridge
        self._accepts_char_codes = bridge.follows_pythonnet  # An integer for a `Char`.

    def convert_value(self, value: Any, key: str, scope: CallScope | None = None) -> Any:
        conversion = self.find_conversion(value, key)
        if isinstance(conversion, Exception):
            raise conversion
        return _apply_conversion(conversion, value, scope)

    def create_converter(self, key: str, scope: CallScope | None = None) -> Callable[[Any], Any]:
        """Return `convert_value` specialised for the type `key`, with a fast path for common values.

        `scope` collects the keep-alive references and write-backs of the conversions.
        """
        target = self.bridge.get_metadata(key)
        low, high = primitives.RANGES.get(
            target.core_name, primitives.INT64_RANGE if target.core_name == "System.Object" else (1, 0)
        )
        accepted: set[type] = set()

        def convert_item(value: Any) -> Any:
            value_type = type(value)
            if value_type in accepted or (value_type is int and low <= value <= high):
                return value
            conversion = self.find_conversion(value, key)
            if isinstance(conversion, Exception):
                raise conversion
            if (
                not conversion[1]
                and value_type is not int
                and target.marshal_kind not in (MarshalKind.CHAR, MarshalKind.SINGLE)
            ):
                accepted.add(value_type)
            return _apply_conversion(conversion, value, scope)

        return convert_item

    def get_type_key(self, class_: Any) -> str:
        bridge = self.bridge
        if isinstance(class_, type):
            if getattr(class_, "_clr_bridge", None) is bridge:
                return str(vars(find_successor(class_) or class_)["_clr_key"])
            if name := "System.Object" if class_ is object else primitives.NAMES_BY_TYPE.get(class_):
                return bridge.get_core_key(name)
        elif isinstance(class_, bridge.get_core_class("System.Type")):
            return bridge.queries.get_type_at(int(class_.TypeHandle.Value) - bridge.provider.base)
        raise TypeError(
            "the type argument `class_` must be a .NET class, a System.Type or a Python type that maps to one, but "
            f"{class_!r} is not a type of this domain"
        )

    def infer_type(self, value: Any) -> str | None:
        """Return the key of the default .NET type of `value`, or None if `value` has no unique default type."""
        bridge, class_ = self.bridge, type(value)
        if getattr(class_, "_clr_bridge", None) is bridge:
            return class_._clr_key  # type: ignore[no-any-return]
        if isinstance(value, InterfaceView) and value._clr_interface._clr_bridge is bridge:
            return str(value._clr_interface._clr_key)
        if name := primitives.infer_primitive_name(value) or stdlib_types.infer_type_name(value):
            return bridge.queries.find_type(name, None) if "Numerics" in name else bridge.get_core_key(name)
        return containers.infer_container_type(self, value)

    def find_items_conversion(self, items: Sequence[Any], array_key: str) -> Conversion:
        return containers.find_sequence_conversion(self, items, array_key, 0)

    def find_conversion(self, value: Any, key: str, *, uses_operators: bool = True) -> Conversion:
        bridge, target = self.bridge, self.bridge.get_metadata(key)
        is_nullable = target.core_name == "System.Nullable`1"
        if value is None:
            takes_null = (
                is_nullable or target.marshal_kind == MarshalKind.SPAN or target.category not in ("struct", "enum")
            )
            cost = SPAN_COST + 1 if target.marshal_kind == MarshalKind.SPAN else 1
            return (cost, None) if takes_null else create_mismatch_error(value, target)
        if is_nullable:
            return self._add_boxing(self.find_conversion(value, target.arguments[0]), target.arguments[0], 1)
        owner = getattr(type(value), "_clr_bridge", None)
        if owner is bridge:
            conversion = self._find_wrapper_conversion(value, key, target)
        elif owner:
            return TypeError(f"this {type(value).__name__} belongs to another domain")
        elif type(value) in _BUILTIN_SCALARS:
            conversion = self._find_builtin_conversion(value, key, target)
        elif isinstance(value, InterfaceView):  # A parameter of the cast's own type is the best match.
            extra_cost = -INTERFACE_COST if key == value._clr_interface._clr_key else 2
            return compose_conversion(
                self.find_conversion(get_target(value), key, uses_operators=uses_operators), get_target, extra_cost
            )
        else:
            conversion = self._find_other_conversion(value, key, target)
        if not conversion and uses_operators:
            conversion = self._find_operator_conversion(value, key, target)
        return conversion or create_mismatch_error(value, target)

    def _add_boxing(self, conversion: Conversion, key: str, extra_cost: int) -> Conversion:
        if isinstance(conversion, Exception):
            return conversion
        if self.bridge.get_metadata(key).marshal_kind == MarshalKind.OBJECT:
            return conversion[0] + extra_cost, conversion[1]
        return conversion[0] + extra_cost, lambda value, scope: self.bridge.box_value(
            _apply_conversion(conversion, value, scope), key
        )

    def find_receiver_conversion(self, value: Any, key: str) -> Conversion:
        class_ = type(value)
        if getattr(class_, "_clr_bridge", None) is self.bridge and self.bridge.can_cast(class_._clr_key, key):
            return 0, None
        if isinstance(value, InterfaceView):
            return compose_conversion(self.find_receiver_conversion(get_target(value), key), get_target, 0)
        if class_ in _BUILTIN_SCALARS:
            return self._add_boxing(self.find_conversion(value, key, uses_operators=False), key, 0)
        return create_mismatch_error(value, self.bridge.get_metadata(key))

    def _compute_cast_cost(self, source: str, key: str, target: TypeMetadata) -> int | None:
        if not self.bridge.can_cast(source, key):
            return None
        supertypes = self.bridge.get_metadata(source).supertypes
        if target.core_name == "System.Object":
            return OBJECT_COST
        if target.category == "interface":
            return INTERFACE_COST + (not target.arguments)
        return min(supertypes.index(key), INTERFACE_COST) if key in supertypes else 1

    def _find_wrapper_conversion(self, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
        bridge, source = self.bridge, type(value)._clr_key
        source_metadata = bridge.get_metadata(source)
        if (
            target.marshal_kind == MarshalKind.OBJECT
            and (cost := self._compute_cast_cost(source, key, target)) is not None
        ):
            return cost, None
        if source_metadata.marshal_kind != MarshalKind.OBJECT or source_metadata.core_name == "System.String":
            if source == key:
                return 0, lambda wrapper, _: bridge.unbox_value(wrapper)
            if source_metadata.marshal_kind != MarshalKind.CHAR:
                return compose_conversion(
                    self.find_conversion(bridge.unbox_value(value), key), bridge.unbox_value, _UNBOX_COST
                )
        if (
            target.marshal_kind == MarshalKind.SPAN
            and source_metadata.rank == 1
            and source_metadata.item == target.arguments[0]
        ):
            return SPAN_COST + (target.name == "Span"), None
        return None

    def _find_builtin_conversion(self, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
        bridge, cost = self.bridge, primitives.compute_cost(value, target)
        if cost is not None:
            return cost if isinstance(cost, Exception) else (cost, None)
        if self._accepts_char_codes and target.marshal_kind == MarshalKind.CHAR and type(value) is int:
            return (
                OverflowError(f"{value} is out of range for Char (0 to 65535)")
                if value >> 16
                else (_OPERATOR_COST, lambda code, _: chr(code))
            )
        if target.core_name == "System.ReadOnlySpan`1" and type(value) is str:
            return (
                (SPAN_COST, None) if bridge.get_metadata(target.arguments[0]).marshal_kind == MarshalKind.CHAR else None
            )
        if target.marshal_kind != MarshalKind.OBJECT:
            return None
        name = primitives.infer_primitive_name(value)
        if (
            name
            and (cost := self._compute_cast_cost(default_key := bridge.get_core_key(name), key, target)) is not None
        ):
            # A string prefers `object` to an enumerable of characters.
            cost += OBJECT_COST * ("Enumerable" in target.name)
            return self._add_boxing((cost, None), default_key, 0) if name == "System.UInt64" else (cost, None)
        return stdlib_types.find_stdlib_conversion(self.bridge, value, key, target)

    def _find_other_conversion(self, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
        bridge = self.bridge
        if conversion := self._find_scalar_conversion(value, key, target) or stdlib_types.find_stdlib_conversion(
            self.bridge, value, key, target
        ):
            return conversion
        if isinstance(value, os.PathLike) and target.core_name == "System.String":
            return 1, lambda path, _: os.fsdecode(path)
        is_class = isinstance(value, type) and (
            hasattr(value, "_clr_bridge")
            or (target.core_name == "System.Type" and value in (*_BUILTIN_SCALARS, object))
        )
        if is_class and bridge.can_cast(bridge.get_core_key("System.Type"), key):
            cost = OBJECT_COST * (target.core_name == "System.Object")
            return cost, lambda class_, _: bridge.get_type_object(self.get_type_key(class_))
        if target.category == "delegate" and callable(value):
            return bridge.peers.find_delegate_conversion(value, key)
        if hasattr(type(value), "__await__") and target.core_name.startswith("System.Threading.Tasks."):
            return tasks.find_task_conversion(bridge, key)
        if conversion := containers.find_container_conversion(self, value, key, target):
            return conversion
        if target.core_name == "System.Object":
            return _OPAQUE_COST, lambda opaque, _: bridge.peers.get_holder(opaque)
        return None

    def _find_scalar_conversion(self, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
        """Return the conversion of the scalar `value` to the type `key`, whose metadata is `target`, or None.

        It applies to a NumPy scalar, an instance of a built-in scalar's subclass, or an object with `__index__`.
        """
        if name := stdlib_types.find_numpy_scalar_name(value):
            scalar_key, item = self.bridge.get_core_key(name), operator.methodcaller("item")
            if (
                target.marshal_kind == MarshalKind.OBJECT
                and (cost := self._compute_cast_cost(scalar_key, key, target)) is not None
            ):
                return cost, lambda scalar, _: self.bridge.box_value(scalar.item(), scalar_key)
            return (
                (0, lambda scalar, _: scalar.item())
                if scalar_key == key
                else compose_conversion(self.find_conversion(item(value), key), item, 1)
            )
        for value_type, exact in primitives.BASE_CONVERTERS.items():
            if isinstance(value, value_type):
                return compose_conversion(self.find_conversion(exact(value), key), exact, 0)
        if hasattr(value, "__index__") and target.core_name in primitives.RANGES and not hasattr(value, "__len__"):
            return compose_conversion(self.find_conversion(operator.index(value), key), operator.index, 1)
        return None

    def _find_operator_conversion(self, value: Any, key: str, target: TypeMetadata) -> Conversion | None:
        """Return the conversion of `value` to the type `key` through an `op_Implicit` of either type, or None.

        `target` is the metadata of `key`.
        """
        bridge, best = self.bridge, None
        owners = [key] if target.category in ("class", "struct") and target.marshal_kind == MarshalKind.OBJECT else []
        for owner in [*owners, *filter(None, [getattr(type(value), "_clr_key", None)])]:
            for overload in bridge.get_overloads(owner, "op_Implicit", "call"):
                if overload.result == key and not overload.generic_names:
                    source = overload.parameters[0].type
                    conversion = self.find_conversion(value, source, uses_operators=False)
                    if not isinstance(conversion, Exception) and (not best or conversion[0] < best[0][0]):
                        best = conversion, overload
        if not best or target.marshal_kind == MarshalKind.SPAN:
            return None
        conversion, overload = best

        def call_operator(value: Any, scope: CallScope | None) -> Any:
            entry = bridge.find_thunk("call", overload.key)
            assert entry
            function = bridge.create_native_function(
                *entry,
                target.marshal_kind,
                [bridge.get_metadata(overload.parameters[0].type).marshal_kind],
                overload.key,
            )
            return function(_apply_conversion(conversion, value, scope))

        return _OPERATOR_COST + conversion[0], call_operator
