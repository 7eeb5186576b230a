"""Builds the unit of a type's `MethodTable` or `TypeDesc`."""

from typing import Any

from domicile.compiler.arrays import get_data_offset
from domicile.linker.data import DataWriter, Record, build_data_unit
from domicile.linker.units import SELF, Unit
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MethodAttributes
from domicile.native import types as nt
from domicile.native.declarations import get_qualified_name
from domicile.native.objects import (
    CORELIB_HEADER_BYTES,
    STRING_FIXED_BYTES,
    AuxiliaryData,
    MethodTable,
    NullableValue,
    TypeDesc,
    TypeFlags,
    TypeObject,
)
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_object_entry_symbol,
    get_type_object_symbol,
    has_method_table,
)
from domicile.runtime.dispatch import EmptyCache
from domicile.typesystem.casting import is_dynamically_castable, is_variant
from domicile.typesystem.dispatch import get_vtable, get_vtable_slot, has_finalizer
from domicile.typesystem.layout import (
    WORD_BYTES,
    Layout,
    get_allocation_size,
    get_field_offset,
    get_instance_layout,
    get_layout,
)
from domicile.typesystem.types import VECTOR_INTERFACES, ArrayType, NamedType, Type

_MIN_BASE_SIZE = 24
# CoreLib stores these handles and entries without a companion object that would keep their arenas alive.
_HANDLE_FIELDS = {
    "System.Delegate": ("_methodPtr", "_methodPtrAux"),
    "System.Reflection.RuntimeAssembly": ("m_assembly",),
    "System.Reflection.Emit.DynamicResolver+DestroyScout": ("m_methodHandle",),
}
_ARRAY_INTERFACES = frozenset(f"System.Collections.Generic.{name}" for name in VECTOR_INTERFACES)


def build_descriptor_unit(type_: Type) -> Unit:
    exposed = get_type_object_symbol(type_)
    type_object = Record(TypeObject, method_table=type_.system.get_core_type("System.RuntimeType"), handle=type_)
    if not has_method_table(type_):
        return build_data_unit(
            Record(TypeDesc, element_type=type_.element, exposed_object=exposed, type_object=type_object)
        )
    assert isinstance(type_, NamedType | ArrayType)
    fields = _get_array_fields(type_) if isinstance(type_, ArrayType) else _get_named_type_fields(type_)
    fields["flags"] |= TypeFlags.CONTAINS_REFERENCES * bool(fields["references"])
    fields["flags"] |= TypeFlags.CONTAINS_GENERIC_VARIABLES * type_.is_open
    fields["flags"] |= TypeFlags.DYNAMICALLY_CASTABLE * is_dynamically_castable(type_)
    writer = DataWriter()
    writer.append_record(
        Record(
            MethodTable,
            depth=len(type_.ancestry) - 1,
            interface_count=len(type_.interfaces),
            parent=type_.base,
            dispatch_cache=SymbolKind.STATE.make_symbol(get_qualified_name(EmptyCache)),
            auxiliary=Symbol(SELF, nt.get_member_offset(MethodTable, "auxiliary_data")),
            interfaces=None if type_.is_nullable else list(type_.interfaces),
            ancestors=type_.ancestry[::-1],
            auxiliary_data=Record(AuxiliaryData, type_object=exposed),
            type_object=type_object,
            vtable=_get_vtable_entries(type_),
            **fields,
        )
    )
    if isinstance(type_, NamedType) and type_.is_nullable and not type_.is_open:
        value = type_.get_field("value")
        value_layout = Record(NullableValue, offset=get_field_offset(value), size=get_layout(value.type).size)
        writer.write_record(nt.get_member_offset(MethodTable, "interfaces"), value_layout)
    return writer.build_unit()


def _get_vtable_entries(type_: Type) -> list[Symbol | None]:
    """Return the vtable of `type_`, with None in slots that no call can use.

    Omitting these slots avoids most of the hundreds of stubs that a primitive type would need.
    """
    if type_.is_open or type_.is_interface or type_.is_byref_like or getattr(type_, "is_abstract", False):
        return []
    entries = []
    for slot, method in enumerate(get_vtable(type_)):
        is_final_new_slot = (
            method.is_final and method.row.flags & MethodAttributes.NEW_SLOT and get_vtable_slot(method) == slot
        )
        entries.append(None if method.arguments or is_final_new_slot else get_object_entry_symbol(method))
    while entries and not entries[-1]:
        entries.pop()
    return entries


def _get_array_fields(type_: ArrayType) -> dict[str, Any]:
    item = Layout(WORD_BYTES) if type_.item.is_open else get_layout(type_.item)
    return {
        "flags": TypeFlags.HAS_COMPONENT_SIZE | item.size | (TypeFlags.ARRAY if type_.shape else TypeFlags.VECTOR),
        "base_size": CORELIB_HEADER_BYTES + get_data_offset(type_),
        "element_type": type_.element,
        "is_variant": type_.shape == 1 or type_.item.underlying.element is not E.VALUETYPE,
        "rank": type_.rank,
        "references": item.references,
        "item": type_.item,
    }


def _get_named_type_fields(type_: NamedType) -> dict[str, Any]:
    start = WORD_BYTES if type_.is_value_type else 0
    layout = Layout(WORD_BYTES) if type_.is_open or type_.is_void else get_instance_layout(type_)
    flags = _get_category_flags(type_) | TypeFlags.HAS_FINALIZER * has_finalizer(type_)
    size = start + WORD_BYTES if type_.is_open or type_.is_void else get_allocation_size(type_)
    base_size = max(CORELIB_HEADER_BYTES + size, _MIN_BASE_SIZE)
    if type_.element is E.STRING:
        flags, base_size = TypeFlags.HAS_COMPONENT_SIZE | 2, CORELIB_HEADER_BYTES + STRING_FIXED_BYTES
    else:
        flags |= TypeFlags.BYREF_LIKE * type_.is_byref_like
        flags |= TypeFlags.HAS_DEFAULT_CONSTRUCTOR * bool(type_.default_constructor)
        if type_.arguments:
            flags |= TypeFlags.GENERIC_DEFINITION if type_.definition is type_ else TypeFlags.INSTANTIATION
    handles = _get_handle_offsets(type_)
    return {
        "flags": flags | TypeFlags.HOLDS_HANDLES * bool(handles),
        "base_size": base_size,
        "element_type": type_.underlying.element,
        "is_variant": is_variant(type_) or type_.core_name in _ARRAY_INTERFACES,
        "references": sorted([*[start + offset for offset in layout.references], *handles]),
        "item": type_.arguments[0] if type_.is_nullable else None,
        "definition": (type_.definition,) if is_variant(type_) else None,
        "value_bytes": start + layout.size - WORD_BYTES,
    }


def _get_handle_offsets(type_: NamedType) -> list[int]:
    names = _HANDLE_FIELDS.get("System.Delegate" if type_.is_delegate else type_.core_name, ())
    return [] if type_.is_open else [get_field_offset(type_.get_field(name)) for name in names]


def _get_category_flags(type_: NamedType) -> int:
    if type_.is_interface:
        return TypeFlags.INTERFACE
    if type_.is_primitive or type_.is_void:
        return TypeFlags.PRIMITIVE
    if type_.is_enum:
        return TypeFlags.ENUM
    return TypeFlags.NULLABLE if type_.is_nullable else TypeFlags.STRUCT * type_.is_value_type
