"""Resolution of the target member of an `[UnsafeAccessor]` method."""

from enum import IntEnum
from typing import NamedTuple

from domicile.errors import BadImage
from domicile.metadata.assembly import qualify_name
from domicile.metadata.custom_attribute import (
    read_first_string,
    read_fixed_arguments,
    read_named_arguments,
)
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.errors import LoadError, MissingField, MissingMethod
from domicile.typesystem.members import Field, Method
from domicile.typesystem.types import NamedType, PointerType, Type

ATTRIBUTE = "System.Runtime.CompilerServices.UnsafeAccessorAttribute"
_TYPE_ATTRIBUTE = "System.Runtime.CompilerServices.UnsafeAccessorTypeAttribute"
_INVALID = "Invalid usage of UnsafeAccessorAttribute."


class AccessorKind(IntEnum):
    """CoreLib's `UnsafeAccessorKind`."""

    CONSTRUCTOR = 0
    METHOD = 1
    STATIC_METHOD = 2
    FIELD = 3
    STATIC_FIELD = 4


class UnsupportedAccessor(LoadError):
    exception = "System.NotSupportedException"


class AmbiguousMatch(LoadError):
    exception = "System.Reflection.AmbiguousMatchException"


class AccessorTarget(NamedTuple):
    kind: AccessorKind
    member: Method | Field
    types: tuple[Type, ...]  # The return and parameter types, after `[UnsafeAccessorType]` substitution.


def get_accessor_type_names(accessor: Method) -> dict[int, str]:
    """Return the `[UnsafeAccessorType]` names of `accessor` by parameter position. Position 0 is the return value."""
    file = accessor.module.file
    return {
        position: read_first_string(value)
        for position, token in file.parameters_by_position(accessor.token).items()
        if (value := file.attribute(token, _TYPE_ATTRIBUTE)) is not None
    }


def resolve_accessor(accessor: Method, resolved_types: tuple[Type, ...] = ()) -> AccessorTarget:
    """Return the target of `accessor`. `resolved_types` corresponds, in order, to
    `get_accessor_type_names(accessor)`.
    """
    kind, name = _read_accessor_attribute(accessor)
    types = [accessor.signature.result, *accessor.signature.parameters]
    for position, type_ in zip(get_accessor_type_names(accessor), resolved_types, strict=True):
        if position >= len(types):
            raise BadImage(_INVALID)
        _check_substituted_type(types[position], type_, is_result=not position)
        types[position] = type_
    if not accessor.is_static or (kind is not AccessorKind.CONSTRUCTOR and len(types) < 2):
        raise BadImage(_INVALID)
    receiver = types[0 if kind is AccessorKind.CONSTRUCTOR else 1]
    owner = receiver.target if isinstance(receiver, PointerType) and receiver.element is E.BYREF else receiver
    needs_address = owner.is_value_type and kind in (AccessorKind.METHOD, AccessorKind.FIELD)
    if not isinstance(owner, NamedType) or owner.is_void or (needs_address and receiver is owner):
        raise BadImage(_INVALID)
    if kind >= AccessorKind.FIELD:
        return AccessorTarget(
            kind, _find_target_field(owner, name, types, is_static=kind is AccessorKind.STATIC_FIELD), tuple(types)
        )
    if kind is AccessorKind.CONSTRUCTOR and (receiver is not owner or name):
        raise BadImage(_INVALID)
    return AccessorTarget(kind, _find_target_method(accessor, kind, owner, name or ".ctor", types), tuple(types))


def _read_accessor_attribute(accessor: Method) -> tuple[AccessorKind, str]:
    value = accessor.find_attribute(ATTRIBUTE) or b""
    (number,), name = read_fixed_arguments(value, E.I4), read_named_arguments(value, E.I4).get("Name")
    if number not in tuple(AccessorKind) or not isinstance(name, str | None):
        raise BadImage(_INVALID)
    return AccessorKind(number), name or ("" if number == AccessorKind.CONSTRUCTOR else accessor.name)


def _check_substituted_type(declared: Type, substituted: Type, *, is_result: bool) -> None:
    if (
        isinstance(declared, PointerType)
        and isinstance(substituted, PointerType)
        and declared.element is substituted.element
    ):
        is_compatible = not is_result and declared.target is declared.system.object and substituted.target.is_reference
        is_compatible = declared.target.is_void if declared.element is E.PTR else is_compatible
    else:
        is_compatible = declared is declared.system.object and substituted.is_reference
    if not is_compatible:
        raise UnsupportedAccessor("Invalid usage of UnsafeAccessorTypeAttribute.")


def _find_target_field(owner: NamedType, name: str, types: list[Type], *, is_static: bool) -> Field:
    result, _, *rest = types
    if rest or result.element is not E.BYREF:
        raise BadImage(_INVALID)
    for field in owner.fields:
        if field.name == name and field.is_static == is_static and not field.is_literal and field.type.byref is result:
            return field
    raise MissingField(f"Field not found: '{qualify_name(owner.row.namespace, owner.name)}.{name}'.")


def _find_target_method(accessor: Method, kind: AccessorKind, owner: NamedType, name: str, types: list[Type]) -> Method:
    """Return the method `name` of `owner` that `accessor`, of the given `kind`, targets.

    `types` holds the accessor's result type, followed by its argument types. Inherited methods are not considered.
    """
    skipped = 0 if kind is AccessorKind.CONSTRUCTOR else 1
    expected = types[0] if skipped else owner.system.get_primitive_type(E.VOID), tuple(types[1 + skipped :])
    arguments = accessor.arguments if skipped else ()
    candidates = [
        candidate.instantiate_method(*arguments)
        for candidate in owner.get_methods_by_name(name)
        if candidate.is_static == (kind is AccessorKind.STATIC_METHOD) and len(candidate.arguments) == len(arguments)
    ]
    candidates = [candidate for candidate in candidates if candidate.signature[1:] == expected]
    if len(candidates) > 1:  # `M(T)` and `M(int)` of `C<int>` differ only before instantiation.
        pattern = _get_open_parameter_flags(accessor)[skipped:]
        candidates = [
            candidate for candidate in candidates if _get_open_parameter_flags(candidate) == pattern
        ] or candidates
    if len(candidates) > 1:
        raise AmbiguousMatch("Ambiguity in binding of UnsafeAccessorAttribute.")
    if not candidates:
        raise MissingMethod(f"Method not found: '{qualify_name(owner.row.namespace, owner.name)}.{name}'.")
    return candidates[0]


def _get_open_parameter_flags(method: Method) -> list[bool]:
    return [parameter.is_open for parameter in method.definition.signature.parameters]
