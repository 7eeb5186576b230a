"""Formatting of type and member names for diagnostics: IL keywords, without assembly names."""

from domicile.errors import Error
from domicile.metadata.keywords import PRIMITIVE_NAMES
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.types import ELEMENT_TYPES, ArrayType, FunctionPointerType, NamedType, PointerType, Type


def _format_type_list(types: tuple[Type, ...]) -> str:
    return ", ".join(map(format_type_name, types))


def _format_generic_name(name: str, arguments: tuple[Type, ...]) -> str:
    return f"{name}<{_format_type_list(arguments)}>" if arguments else name


def format_type_name(type_: Type) -> str:
    if isinstance(type_, NamedType):
        element = ELEMENT_TYPES.get(type_.core_name)
        return PRIMITIVE_NAMES[element] if element else _format_generic_name(type_.full_name, type_.arguments)
    if isinstance(type_, ArrayType):
        return format_type_name(type_.item) + str(type_).removeprefix(str(type_.item))
    if isinstance(type_, PointerType):
        return format_type_name(type_.target) + type_.suffix
    if isinstance(type_, FunctionPointerType):
        return f"method {format_type_name(type_.signature.result)} *({_format_type_list(type_.signature.parameters)})"
    return str(type_)


def format_name(entity: Type | Method | ArrayMethod | Field) -> str:
    if isinstance(entity, Type):
        return format_type_name(entity)
    owner = entity.owner
    name = f"{owner.core_name if owner.core_name in ELEMENT_TYPES else format_type_name(owner)}::{entity.name}"
    if isinstance(entity, Field):
        return name
    try:
        parameters = _format_type_list(entity.signature.parameters)
    except Error:  # The error has its own diagnostic, which needs this name.
        parameters = "?"
    return f"{_format_generic_name(name, entity.arguments if isinstance(entity, Method) else ())}({parameters})"
