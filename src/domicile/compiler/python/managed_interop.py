"""Converts values and types between native Python and managed code."""

from collections.abc import Sequence

from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import I64, INTEGER_BITS, Value
from domicile.compiler.operands import Operand
from domicile.compiler.python.sources import NativePythonError
from domicile.compiler.value_layout import get_value_layout
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY, Declaration
from domicile.typesystem.members import Method
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import NamedType, Type


def convert_to_native_value(emitter: Emitter, operand: Operand, type_: Type) -> Value:
    """Return `operand`, of the managed `type_`, as a native Python value.

    A struct yields its last field, the payload of CoreLib's handle types.
    """
    value = operand.parts[-1]
    return (
        emitter.emit_convert(value, I64, signed=get_value_layout(type_).is_signed)
        if value.type in INTEGER_BITS
        else value
    )


def convert_to_managed_operand(emitter: Emitter, value: Value, type_: Type) -> Operand:
    value_layout = get_value_layout(type_)
    if len(value_layout.parts) != 1:
        raise NativePythonError(
            f"native Python cannot pass a {type_}, which is not a single scalar: it has {len(value_layout.parts)} parts"
        )
    return Operand.from_type(
        type_,
        emitter.emit_convert(
            emitter.emit_convert(value, value_layout.parts[0].type),
            value_layout.registers[0],
            signed=value_layout.is_signed,
        ),
    )


def emit_native_implementation(
    emitter: Emitter, declaration: Declaration, method: Method, arguments: Sequence[Operand]
) -> Operand | None:
    """Inline the native function `declaration` for a call of the managed `method` with `arguments`."""
    prototype, result = nt.get_prototype(declaration.function), method.signature.result
    lacks_result = isinstance(prototype.result, nt.Void) and prototype.result.returns and not result.is_void
    if len(prototype.parameters) > len(arguments) or lacks_result:
        raise NativePythonError(
            f"the signature of {declaration.name} does not match {method}: "
            + (
                f"expected a return value of type {result}, found none"
                if lacks_result
                else f"expected at most {len(arguments)} parameters, found {len(prototype.parameters)}"
            )
        )
    values = [convert_to_native_value(emitter, *pair) for pair in zip(arguments, method.argument_types, strict=True)]
    value = emitter.compilation.emit_native_call(
        emitter, declaration, values[: len(prototype.parameters)], is_inlined=True
    )
    return None if result.is_void else convert_to_managed_operand(emitter, value, result)


def resolve_view_class(system: TypeSystem, view: type) -> NamedType:
    return system.get_core_type(
        {object: "System.Object", str: "System.String"}.get(view) or REGISTRY.managed_classes[view]
    )


def resolve_view_type(system: TypeSystem, view: type | str) -> Type:
    if not isinstance(view, str):
        return resolve_view_class(system, view)
    return resolve_view_type(system, view[:-2]).vector if view.endswith("[]") else system.get_core_type(view)
