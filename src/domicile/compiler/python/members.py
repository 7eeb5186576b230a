"""Computes the lvalues that attributes and subscripts denote."""

from domicile.compiler import arrays, objects
from domicile.compiler.emitter import Emitter, get_struct_access
from domicile.compiler.ir.nodes import I32, I64, INTEGER_BITS, PLAIN, Access, AliasTag, Value
from domicile.compiler.python.managed_interop import resolve_view_class
from domicile.compiler.python.values import LValue, TypedValue
from domicile.compiler.value_layout import get_value_layout
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY
from domicile.native.objects import ArrayHeader, StringHeader
from domicile.native.primitives import WORD_BYTES
from domicile.typesystem.layout import get_field_offset

_CHAR = nt.Integer(16, signed=False)


def find_field_lvalue(emitter: Emitter, container: TypedValue, name: str) -> LValue | None:
    """Return the lvalue of the field `name` of `container`, or None if the type of `container` has no such field."""
    if not isinstance(container.type, nt.StructAddress | nt.Reference) or name not in nt.get_declared_fields(
        container.type.view
    ):
        return None
    view = container.type.view
    type_ = nt.get_declared_fields(view)[name]
    if view not in REGISTRY.managed_classes:
        return LValue(
            emitter.emit_offset(container.value, nt.get_member_offset(view, name)), type_, get_struct_access(view, name)
        )
    field = resolve_view_class(emitter.system, view).get_field(name)
    address, value_layout = emitter.emit_offset(container.value, get_field_offset(field)), get_value_layout(field.type)
    if isinstance(type_, nt.Integer) and value_layout.parts and value_layout.parts[0].type in INTEGER_BITS:
        # Metadata determines the width.
        type_ = nt.Integer(INTEGER_BITS[value_layout.parts[0].type], value_layout.is_signed)
    tag = None if field.owner.is_value_type else objects.get_field_tag(field)
    return LValue(
        address,
        type_,
        Access(AliasTag.REFERENCE if tag and value_layout.type_layout.references else tag),
        may_be_in_heap=True,
    )


def find_item_storage(emitter: Emitter, sequence: TypedValue) -> tuple[Value, nt.NativeType] | None:
    """Return the address of the first item of `sequence` and the item type, or None if `sequence` is not indexable."""
    match sequence.type:
        case nt.Pointer(item):
            return sequence.value, item
        case nt.CountedArray(item):
            return emitter.emit_offset(sequence.value, WORD_BYTES), item
        case nt.Vector(_, item):
            return emitter.emit_offset(sequence.value, arrays.HEADER_BYTES), item
        case nt.STRING:
            return emitter.emit_offset(sequence.value, nt.get_member_offset(StringHeader, "chars")), _CHAR
    return None


def find_item_lvalue(emitter: Emitter, sequence: TypedValue, index: Value) -> LValue | None:
    items = find_item_storage(emitter, sequence)
    if not items:
        return None
    start, item = items
    return LValue(
        emitter.emit_offset(start, index, item.size),
        item,
        PLAIN,
        may_be_in_heap=not isinstance(sequence.type, nt.CountedArray),
    )


def emit_length(emitter: Emitter, sequence: TypedValue) -> Value | None:
    if isinstance(sequence.type, nt.CountedArray):
        return emitter.emit_load(sequence.value, I64)
    if isinstance(sequence.type, nt.Vector) or sequence.type == nt.STRING:
        return emitter.emit_convert(emitter.load_field(sequence.value, ArrayHeader, "length", I32), I64, signed=False)
    return None
