"""Formatting of type and assembly names in reflection's syntax."""

import re

from domicile.metadata.assembly import qualify_name
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, FunctionPointerType, GenericParameter, NamedType, PointerType, Type

_TYPE_NAME_SYNTAX = re.compile(r"[,\[\]&*+\\]")


class NameFormat:
    """CoreLib's `TypeNameFormatFlags`."""

    NAMESPACE = 0x1
    FULL_ARGUMENTS = 0x2
    ASSEMBLY = 0x4


def encode_name(name: str) -> bytes:
    """Return `name` as the bytes that the metadata contained, even if they are invalid UTF-8."""
    return name.encode(errors="surrogateescape")


def get_innermost_type(type_: Type) -> Type:
    while isinstance(type_, ArrayType | PointerType):
        type_ = type_.item if isinstance(type_, ArrayType) else type_.target
    return type_


def get_type_module(type_: Type) -> Module:
    root = get_innermost_type(type_)
    if isinstance(root, NamedType | GenericParameter):
        return root.module
    assert isinstance(root, FunctionPointerType)
    modules = map(get_type_module, (root.signature.result, *root.signature.parameters))
    return next((module for module in modules if module is not root.system.corelib), root.system.corelib)


def format_type_name(type_: Type, format_: int) -> str:
    if format_ & NameFormat.ASSEMBLY:
        return (
            f"{format_type_name(type_, format_ & ~NameFormat.ASSEMBLY)}, "
            f"{get_assembly_display_name(get_type_module(type_))}"
        )
    if isinstance(type_, ArrayType):
        return f"{format_type_name(type_.item, format_)}[{'*' if type_.shape == 1 else ',' * (type_.rank - 1)}]"
    if isinstance(type_, PointerType):
        return format_type_name(type_.target, format_) + type_.suffix
    if isinstance(type_, FunctionPointerType):
        result, *parameters = [
            format_type_name(component, format_) for component in (type_.signature.result, *type_.signature.parameters)
        ]
        return f"{result}({', '.join(parameters)})" if format_ & NameFormat.NAMESPACE else ""
    if not isinstance(type_, NamedType):
        return _escape_name(str(type_))
    if not format_ & NameFormat.NAMESPACE:
        return _escape_name(type_.name)
    shows_arguments = type_.arguments and (type_.definition is not type_ or format_ == NameFormat.NAMESPACE)
    return _format_nested_name(type_) + (format_argument_list(type_.arguments, format_) if shows_arguments else "")


def format_argument_list(arguments: tuple[Type, ...], format_: int) -> str:
    def format_argument(argument: Type) -> str:
        if format_ & NameFormat.FULL_ARGUMENTS and not isinstance(argument, GenericParameter):
            return f"[{format_type_name(argument, format_ | NameFormat.NAMESPACE | NameFormat.ASSEMBLY)}]"
        return format_type_name(argument, format_ & NameFormat.NAMESPACE)

    return f"[{','.join(map(format_argument, arguments))}]"


def _format_nested_name(type_: NamedType) -> str:
    name = _escape_name(qualify_name(type_.row.namespace, type_.name))
    return f"{_format_nested_name(type_.enclosing)}+{name}" if type_.enclosing else name


def _escape_name(name: str) -> str:
    return _TYPE_NAME_SYNTAX.sub(r"\\\g<0>", name)


def get_assembly_display_name(module: Module) -> str:
    return module.file.display_name
