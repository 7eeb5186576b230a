"""Pseudo-custom attributes (ECMA-335 II.21.2.1), which are stored as flags and table rows."""

from collections.abc import Callable
from typing import Any

from domicile.metadata import schema
from domicile.metadata import signatures as sig
from domicile.metadata.custom_attribute import read_fixed_arguments, read_named_arguments
from domicile.metadata.flags import (
    FieldAttributes,
    MethodAttributes,
    MethodImplAttributes,
    ParamAttributes,
    PInvokeAttributes,
    TypeAttributes,
)
from domicile.metadata.marshal_descriptor import MarshalDescriptor, encode_descriptor
from domicile.metadata.schema import Table, table_of
lazy from domicile.engine.handlers.emit.module_editor import ModuleEditor

_INTEROP, _SERVICES = "System.Runtime.InteropServices", "System.Runtime.CompilerServices"
_NOT_SERIALIZED, _SPECIAL_TYPE_NAME = 0x80, 0x400
_LAYOUTS = {0: TypeAttributes.SEQUENTIAL_LAYOUT, 2: TypeAttributes.EXPLICIT_LAYOUT}  # By `LayoutKind`.
_FLAGS: dict[tuple[str, int], int] = {
    ("System.SerializableAttribute", Table.TYPE_DEF): TypeAttributes.SERIALIZABLE,
    ("System.NonSerializedAttribute", Table.FIELD): _NOT_SERIALIZED,
    (f"{_INTEROP}.ComImportAttribute", Table.TYPE_DEF): TypeAttributes.IMPORT,
    (f"{_INTEROP}.InAttribute", Table.PARAM): ParamAttributes.IN,
    (f"{_INTEROP}.OutAttribute", Table.PARAM): ParamAttributes.OUT,
    (f"{_INTEROP}.OptionalAttribute", Table.PARAM): ParamAttributes.OPTIONAL,
    (f"{_SERVICES}.SpecialNameAttribute", Table.TYPE_DEF): _SPECIAL_TYPE_NAME,
    (f"{_SERVICES}.SpecialNameAttribute", Table.METHOD_DEF): MethodAttributes.SPECIAL_NAME,
    (f"{_SERVICES}.SpecialNameAttribute", Table.FIELD): FieldAttributes.SPECIAL_NAME,
    (f"{_SERVICES}.SpecialNameAttribute", Table.PROPERTY): FieldAttributes.SPECIAL_NAME,
    (f"{_SERVICES}.SpecialNameAttribute", Table.EVENT): FieldAttributes.SPECIAL_NAME,
}


def apply_pseudo_attribute(editor: ModuleEditor, parent: int, constructor: int, value: bytes) -> bool:
    """Apply the pseudo-attribute of `constructor` to `parent`, or return False if it is an ordinary attribute.

    `value` is the attribute's argument blob, and `editor` edits the module of `parent`.
    """
    key = editor.module.file.get_attribute_name(constructor), table_of(parent)
    if key in _FLAGS:
        editor.set_flags(parent, _FLAGS[key])
    elif key in _HANDLERS and table_of(constructor) == Table.MEMBER_REF:
        parameters = sig.method_signature(editor.tables[schema.MemberRefRow][constructor].signature).parameters
        types = [
            parameter.element for parameter in parameters if isinstance(parameter, sig.PrimitiveSig | sig.NamedSig)
        ]
        first_argument = read_fixed_arguments(value, *types)[0] if types else 0
        _HANDLERS[key](editor, parent, first_argument, read_named_arguments(value, *types))
    return key in _FLAGS or key in _HANDLERS


def _get_character_set(named_arguments: dict[str, Any]) -> int:
    """Return the `CharSet` of `named_arguments`: 0 if unspecified, 1 for ANSI, 2 for Unicode, 3 for automatic."""
    return max(int(named_arguments.get("CharSet", 0)) - 1, 0)


def _apply_dll_import(editor: ModuleEditor, method: int, library: str, named_arguments: dict[str, Any]) -> None:
    flags = _get_character_set(named_arguments) << 1 | named_arguments.get("CallingConvention", 1) << 8
    flags |= PInvokeAttributes.NO_MANGLE * named_arguments.get("ExactSpelling", 0)
    flags |= PInvokeAttributes.SUPPORTS_LAST_ERROR * named_arguments.get("SetLastError", 0)
    for name, enabled in ("BestFitMapping", 0x10), ("ThrowOnUnmappableChar", 0x1000):
        flags |= (enabled if named_arguments[name] else 2 * enabled) if name in named_arguments else 0
    editor.set_pinvoke_map(
        method, library, named_arguments.get("EntryPoint") or editor.tables[schema.MethodDefRow][method].name, flags
    )
    preserved = MethodImplAttributes.PRESERVE_SIG
    editor.set_flags(method, preserved * named_arguments.get("PreserveSig", True), preserved, "impl_flags")


def _apply_struct_layout(editor: ModuleEditor, type_: int, kind: int, named_arguments: dict[str, Any]) -> None:
    flags = _LAYOUTS.get(kind, 0) | max(_get_character_set(named_arguments) - 1, 0) * TypeAttributes.UNICODE_CLASS
    editor.set_flags(type_, flags, TypeAttributes.LAYOUT_MASK | TypeAttributes.STRING_FORMAT_MASK)
    if named_arguments.keys() & {"Pack", "Size"}:
        editor.set_class_layout(type_, named_arguments.get("Pack", 0), named_arguments.get("Size", 0))


def _apply_marshal_as(editor: ModuleEditor, parent: int, kind: int, named_arguments: dict[str, Any]) -> None:
    descriptor = MarshalDescriptor(
        kind,
        element_kind=named_arguments.get("ArraySubType"),
        size=named_arguments.get("SizeConst"),
        size_parameter=named_arguments.get("SizeParamIndex"),
        interface_parameter=named_arguments.get("IidParameterIndex"),
        variant_kind=named_arguments.get("SafeArraySubType"),
        marshaler=named_arguments.get("MarshalType") or named_arguments.get("MarshalTypeRef") or "",
        cookie=named_arguments.get("MarshalCookie") or "",
    )
    editor.set_marshalling(parent, encode_descriptor(descriptor))


def _apply_method_impl(editor: ModuleEditor, method: int, options: int, named_arguments: dict[str, Any]) -> None:
    editor.set_flags(method, options | named_arguments.get("MethodCodeType", 0), column="impl_flags")


_HANDLERS: dict[tuple[str, int], Callable[[ModuleEditor, int, Any, dict[str, Any]], None]] = {
    (f"{_INTEROP}.DllImportAttribute", Table.METHOD_DEF): _apply_dll_import,
    (f"{_INTEROP}.StructLayoutAttribute", Table.TYPE_DEF): _apply_struct_layout,
    (f"{_INTEROP}.FieldOffsetAttribute", Table.FIELD): lambda editor, field, offset, _: editor.set_field_offset(
        field, offset
    ),
    (f"{_INTEROP}.MarshalAsAttribute", Table.FIELD): _apply_marshal_as,
    (f"{_INTEROP}.MarshalAsAttribute", Table.PARAM): _apply_marshal_as,
    (f"{_INTEROP}.PreserveSigAttribute", Table.METHOD_DEF): lambda editor, method, _, named_arguments: (
        _apply_method_impl(editor, method, MethodImplAttributes.PRESERVE_SIG, named_arguments)
    ),
    (f"{_SERVICES}.MethodImplAttribute", Table.METHOD_DEF): _apply_method_impl,
}
