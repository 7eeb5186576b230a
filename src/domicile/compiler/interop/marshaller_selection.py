"""Selects the marshaller for a type in each position, and computes native struct layouts, by CoreCLR's rules."""

from enum import Enum, auto
from typing import NamedTuple

from domicile.compiler import arrays
from domicile.compiler.interop import abi, composites, handles, marshallers, strings
from domicile.compiler.interop.composites import Member, NativeLayout, StructMarshaller
from domicile.compiler.interop.marshal_as import MarshalDirectiveError, read_marshal_as
from domicile.compiler.interop.marshallers import BlittableMarshaller, Marshaller
from domicile.compiler.ir.nodes import I8, I32
from domicile.compiler.value_layout import get_value_layout
from domicile.metadata import schema
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import TypeAttributes
from domicile.metadata.marshal_descriptor import MarshalDescriptor, UnmanagedType
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import (
    VECTORS,
    WORD_BYTES,
    align_up,
    get_field_offset,
    get_inline_array_length,
    get_layout,
)
from domicile.typesystem.members import Field
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import ArrayType, NamedType, Type

U = UnmanagedType
_SERVICES = "System.Runtime.InteropServices"
_BLITTABLE_KINDS = {
    **dict.fromkeys((E.I1, E.U1), (U.I1, U.U1)),
    **dict.fromkeys((E.I2, E.U2), (U.I2, U.U2)),
    **dict.fromkeys((E.I4, E.U4), (U.I4, U.U4, U.ERROR)),
    **dict.fromkeys((E.I8, E.U8), (U.I8, U.U8)),
    **dict.fromkeys((E.I, E.U), (U.SYS_INT, U.SYS_UINT)),
    E.R4: (U.R4,),
    E.R8: (U.R8,),
    E.PTR: (),
    E.FNPTR: (U.FUNCTION_POINTER,),
}
_VECTORS = {"System.Runtime.Intrinsics.Vector64`1", *VECTORS}
_INVALID_ARGUMENT_TYPES = {"System.Nullable`1", "System.Span`1", "System.ReadOnlySpan`1", *_VECTORS}


class Position(Enum):
    VALUE = auto()  # An argument.
    REFERENCE = auto()
    RESULT = auto()
    FIELD = auto()
    ELEMENT = auto()


class MarshalSite(NamedTuple):
    position: Position
    descriptor: MarshalDescriptor
    is_wide: bool  # True for `CharSet.Unicode`.
    scope: NamedType  # The declaring type.

    @property
    def is_in_signature(self) -> bool:
        return self.position not in (Position.FIELD, Position.ELEMENT)

    def require_kind(self, type_: Type, *kinds: UnmanagedType) -> None:
        if self.descriptor.kind not in (U.DEFAULT, *kinds):
            raise MarshalDirectiveError(
                f"The MarshalAs attribute of '{type_}' must specify UnmanagedType "
                f"{' or '.join([kind.name for kind in (U.DEFAULT, *kinds)])}, not {self.descriptor.kind}."
            )


def has_layout(type_: Type) -> bool:
    return isinstance(type_, NamedType) and bool(type_.layout_kind)


@memoized
def compute_managed_c_type(type_: Type) -> abi.CType:
    """Return the C type that has the managed memory layout of `type_`."""
    layout = get_layout(type_)
    if type_.underlying.element is not E.VALUETYPE:
        return abi.make_scalar_type(get_value_layout(type_).parts[0].type, is_signed=get_value_layout(type_).is_signed)
    assert isinstance(type_, NamedType)
    if type_.core_name in _VECTORS:
        return abi.CType(layout.size, layout.alignment, None)
    members = [(offset, compute_managed_c_type(field.type)) for field, offset in layout.offsets.items()]
    if len(members) == 1 and members[0][0] == 0:  # An inline array or a fixed buffer declares its first element alone.
        members = [(0, abi.make_array_type(members[0][1], layout.size // members[0][1].size))]
    return abi.make_record_type(layout.size, layout.alignment, members)


def _collect_field_types(type_: Type) -> list[Type]:
    """Return `type_` and the types of its fields, recursively."""
    fields = get_layout(type_).offsets if type_.underlying.element is E.VALUETYPE else ()
    return [type_, *[part for inner in {field.type for field in fields} for part in _collect_field_types(inner)]]


def _check_argument(type_: Type, position: Position) -> None:
    if type_.core_name in _INVALID_ARGUMENT_TYPES:
        raise MarshalDirectiveError(
            f"'{type_}' has no native representation: an argument must not be a Nullable, span or vector type."
        )
    wide_integers = ("System.Int128", "System.UInt128")
    if position is not Position.REFERENCE and any(
        part.core_name in wide_integers for part in _collect_field_types(type_)
    ):
        raise MarshalDirectiveError(
            f"'{type_}' is or contains a 128-bit integer, so it must be passed by reference, not by value."
        )


def select_blittable_marshaller(type_: Type, position: Position) -> Marshaller:
    """Return the marshaller that passes `type_` unconverted at `position`, or raise `MarshalDirectiveError`.

    This applies when runtime marshalling is disabled, and under `UnmanagedCallersOnly`.
    """
    layout = get_layout(type_)
    if position is Position.REFERENCE or layout.references or layout.has_byrefs:
        raise MarshalDirectiveError(
            f"'{type_}' {'is passed by reference' if position is Position.REFERENCE else 'holds a managed reference'}, "
            "but must be an unmanaged type passed by value when runtime marshalling is disabled."
        )
    if type_.underlying.element is E.VALUETYPE:
        _check_argument(type_, position)
        if any(part.underlying.element is E.VALUETYPE and not has_layout(part) for part in _collect_field_types(type_)):
            raise MarshalDirectiveError(
                f"'{type_}' and its struct fields must have sequential or explicit layout, not automatic layout."
            )
    return BlittableMarshaller(type_, compute_managed_c_type(type_))


def select_marshaller(type_: Type, site: MarshalSite) -> Marshaller:
    """Return the marshaller for `type_` at `site`, or raise `MarshalDirectiveError`."""
    element, kind = type_.underlying.element, site.descriptor.kind
    if kind == U.CUSTOM:
        if not type_.is_reference or not site.is_in_signature:
            raise MarshalDirectiveError(
                "A custom marshaler requires a parameter or result of a reference type, "
                f"not '{type_}' in {site.position.name} position."
            )
        return marshallers.CustomMarshaller(
            type_, site.scope.module, site.descriptor.marshaler or "", site.descriptor.cookie or ""
        )
    if element in _BLITTABLE_KINDS:
        site.require_kind(type_, *_BLITTABLE_KINDS[element])
        return BlittableMarshaller(type_, compute_managed_c_type(type_))
    if element is E.BOOLEAN:
        site.require_kind(type_, U.BOOL, U.I1, U.U1)
        return marshallers.BooleanMarshaller(type_, abi.make_scalar_type(I8 if kind in (U.I1, U.U1) else I32))
    if element is E.CHAR:
        site.require_kind(type_, U.I1, U.U1, U.I2, U.U2)
        is_wide = site.is_wide if kind == U.DEFAULT else kind in (U.I2, U.U2)
        return (
            BlittableMarshaller(type_, compute_managed_c_type(type_))
            if is_wide
            else marshallers.NarrowCharMarshaller(type_)
        )
    if element is E.STRING:
        return _select_string_marshaller(type_, site)
    if isinstance(type_, ArrayType):
        return _select_array_marshaller(type_, site)
    if isinstance(type_, NamedType) and element is E.VALUETYPE:
        return _select_struct_marshaller(type_, site)
    if isinstance(type_, NamedType) and element is E.CLASS and site.position is not Position.ELEMENT:
        return _select_class_marshaller(type_, site)
    if kind == U.AS_ANY:
        raise MarshalDirectiveError(
            f"Domicile does not implement UnmanagedType.AsAny, which MarshalAs specifies for '{type_}'."
        )
    raise MarshalDirectiveError(
        f"'{type_}' has no native representation in {site.position.name} position: "
        "expected a primitive, pointer, string or struct type."
    )


def _is_wide_text(site: MarshalSite) -> bool:
    return site.is_wide if site.descriptor.kind == U.DEFAULT else site.descriptor.kind in (U.LPWSTR, U.LPTSTR)


def _get_embedded_length(site: MarshalSite) -> int:
    if not site.descriptor.size:
        raise MarshalDirectiveError(
            f"SizeConst of a ByValTStr or ByValArray field in '{site.scope}' must be greater than 0, "
            f"not {site.descriptor.size or 0}."
        )
    return site.descriptor.size


def _select_string_marshaller(type_: Type, site: MarshalSite) -> Marshaller:
    kind = site.descriptor.kind
    if kind == U.BY_VALUE_STRING and site.position is Position.FIELD:
        return strings.EmbeddedStringMarshaller(type_, _get_embedded_length(site), is_wide=site.is_wide)
    if kind in (U.BSTR, U.TBSTR):
        return strings.StringPointerMarshaller(type_, strings.BSTR)
    if kind == U.ANSI_BSTR:
        return strings.AnsiBStrMarshaller(type_)
    site.require_kind(type_, U.LPSTR, U.LPUTF8STR, U.LPWSTR, U.LPTSTR)
    return strings.WideStringMarshaller(type_) if _is_wide_text(site) else strings.NarrowStringMarshaller(type_)


def _select_array_marshaller(type_: ArrayType, site: MarshalSite) -> Marshaller:
    if site.position is Position.ELEMENT:
        raise MarshalDirectiveError(f"The element type of a marshaled array must be a non-array type, not '{type_}'.")
    if site.position is Position.RESULT:
        raise MarshalDirectiveError(f"The return type must be a non-array type, not '{type_}'.")
    if type_.shape and site.position is not Position.VALUE:
        raise MarshalDirectiveError(
            f"The multidimensional array '{type_}' must be a by-value parameter, "
            f"but is in {site.position.name} position."
        )
    if site.position is Position.FIELD and site.descriptor.kind != U.BY_VALUE_ARRAY:
        raise MarshalDirectiveError(
            f"An array field of type '{type_}' must be marshaled as ByValArray, "
            f"not as UnmanagedType {site.descriptor.kind}."
        )
    # CoreCLR lets `ArraySubType` decide only for the types that have several native forms.
    has_subtype = type_.item.element in (E.BOOLEAN, E.CHAR, E.STRING) or type_.item.core_name == "System.Decimal"
    descriptor = (
        MarshalDescriptor(site.descriptor.element_kind or UnmanagedType.DEFAULT) if has_subtype else MarshalDescriptor()
    )
    element_marshaller = select_marshaller(type_.item, site._replace(position=Position.ELEMENT, descriptor=descriptor))
    if site.position is Position.FIELD:
        return composites.EmbeddedArrayMarshaller(type_, element_marshaller, _get_embedded_length(site))
    site.require_kind(type_, U.LPARRAY)
    return composites.ArrayPointerMarshaller(type_, element_marshaller, arrays.get_data_offset(type_), site.descriptor)


_POINTER_ARGUMENT_MARSHALLERS = {
    f"{_SERVICES}.HandleRef": handles.HandleRefMarshaller,
    f"{_SERVICES}.ArrayWithOffset": handles.ArrayWithOffsetMarshaller,
}


def _select_struct_marshaller(type_: NamedType, site: MarshalSite) -> Marshaller:
    name, kind = type_.core_name, site.descriptor.kind
    if name in _POINTER_ARGUMENT_MARSHALLERS or (kind == U.LPSTRUCT and name in ("System.Guid", "System.Decimal")):
        if site.position is not Position.VALUE:
            raise MarshalDirectiveError(
                f"'{type_}' is marshaled as a pointer, so it must be a by-value parameter, "
                f"but is in {site.position.name} position."
            )
        return _POINTER_ARGUMENT_MARSHALLERS.get(name, handles.StructPointerMarshaller)(type_)
    if name == "System.Decimal" and kind == U.CURRENCY:
        return marshallers.CurrencyMarshaller(type_)
    site.require_kind(type_, U.STRUCT)
    if name == "System.DateTime":
        return marshallers.OleDateMarshaller(type_)
    if site.is_in_signature:
        _check_argument(type_, site.position)
    fields = _create_struct_marshaller(type_, site)
    return BlittableMarshaller(type_, compute_managed_c_type(type_)) if fields.layout.is_blittable else fields


def _select_class_marshaller(type_: NamedType, site: MarshalSite) -> Marshaller:
    ancestors = {ancestor.core_name for ancestor in type_.ancestry}
    if "System.Delegate" in ancestors:
        site.require_kind(type_, U.FUNCTION_POINTER)
        if type_.arguments:
            raise MarshalDirectiveError(f"A marshaled delegate type must be non-generic, but '{type_}' is generic.")
        return marshallers.DelegateMarshaller(type_)
    for name, handle in (
        ("SafeHandle", handles.SafeHandleMarshaller),
        ("CriticalHandle", handles.CriticalHandleMarshaller),
    ):
        if f"{_SERVICES}.{name}" in ancestors:
            site.require_kind(type_)
            return handle(type_)
    if type_.core_name == "System.Text.StringBuilder" and site.is_in_signature:
        site.require_kind(type_, U.LPSTR, U.LPUTF8STR, U.LPWSTR, U.LPTSTR)
        return strings.StringBuilderMarshaller(type_, is_wide=_is_wide_text(site))
    if site.is_in_signature:
        site.require_kind(type_, U.LPSTRUCT)
        return composites.ClassPointerMarshaller(_create_struct_marshaller(type_, site))
    site.require_kind(type_, U.STRUCT)
    return composites.EmbeddedClassMarshaller(_create_struct_marshaller(type_, site))


def _create_struct_marshaller(type_: NamedType, site: MarshalSite) -> StructMarshaller:
    if not has_layout(type_):
        raise MarshalDirectiveError(f"'{type_}' must have sequential or explicit layout, not automatic layout.")
    layout = compute_native_layout(type_)
    if type_.arguments and site.position is not Position.FIELD and not (type_.is_value_type and layout.is_blittable):
        raise MarshalDirectiveError(
            f"The generic type '{type_}' must be a blittable struct to be marshaled, "
            f"not a {'non-blittable struct' if type_.is_value_type else 'class'}."
        )
    return StructMarshaller(type_, layout)


def _select_field_marshaller(field: Field) -> Marshaller:
    owner = field.owner
    is_wide = owner.row.flags & TypeAttributes.STRING_FORMAT_MASK == TypeAttributes.UNICODE_CLASS
    try:
        marshaller = select_marshaller(
            field.type, MarshalSite(Position.FIELD, read_marshal_as(field.module, field.token), is_wide, owner)
        )
    except MarshalDirectiveError as error:
        raise LoadError(f"Cannot marshal field '{field.name}' of type '{owner}': {error}") from None
    length = get_inline_array_length(owner)
    return composites.InlineArrayMarshaller(marshaller, length) if length else marshaller


@memoized
def compute_native_layout(type_: NamedType) -> NativeLayout:
    """Return the native layout of `type_`, which must have sequential or explicit layout."""
    members: list[Member] = []
    start, alignment = 0, 1
    if not type_.is_value_type and type_.base and has_layout(type_.base) and compute_native_layout(type_.base).members:
        (start, alignment, *_), inherited = compute_native_layout(type_.base)
        members += inherited
    tables = type_.module.tables
    class_layout = next(iter(tables[schema.ClassLayoutRow].where("parent", type_.token)), None)
    packing, min_size = (class_layout.packing_size, class_layout.class_size) if class_layout else (0, 0)
    is_explicit = type_.layout_kind == TypeAttributes.EXPLICIT_LAYOUT
    size = start
    for field in type_.instance_fields:
        marshaller, managed_offset = (
            _select_field_marshaller(field),
            get_field_offset(field) - WORD_BYTES * type_.is_reference,
        )
        field_alignment = min(marshaller.c_type.alignment, packing or marshaller.c_type.alignment)
        if is_explicit:
            offset = start + tables[schema.FieldLayoutRow].where("field", field.token)[0].offset
        else:
            offset = align_up(size, field_alignment)
        members.append(Member(field, marshaller, managed_offset, offset))
        size, alignment = max(size, offset + marshaller.c_type.size), max(alignment, field_alignment)
    size = max(size, start + min_size) if min_size else align_up(max(size, 1), alignment)
    c_type = abi.make_record_type(
        size, alignment, [(member.native_offset, member.marshaller.c_type) for member in members]
    )
    layout = NativeLayout(c_type, tuple(members))
    is_blittable_struct = type_.is_value_type and layout.is_blittable and not type_.is_void
    return layout._replace(c_type=compute_managed_c_type(type_)) if is_blittable_struct else layout
