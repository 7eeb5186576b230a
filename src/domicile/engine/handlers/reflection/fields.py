"""Handlers for a field's metadata and storage location."""

from domicile.corelib.reflection import fields
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import InvalidOperation
from domicile.engine.handlers.reflection.names import encode_name
from domicile.linker.data import Record
from domicile.native.symbols import SymbolKind, get_field_data_symbol
from domicile.typesystem.layout import WORD_BYTES, get_field_offset, get_layout, get_statics_layout
from domicile.typesystem.members import Field
from domicile.typesystem.types import NamedType, Type


def get_payload_offset(field: Field) -> int:
    """Return the offset of `field` from the end of the type word of its object or box."""
    return get_field_offset(field) - (0 if field.owner.is_value_type else WORD_BYTES)


@query_handler(fields.query_field_metadata)
def _get_field_metadata(field: Field) -> Record:
    return Record(
        fields.FieldMetadata,
        handle=field,
        owner=field.owner,
        name=encode_name(field.name),
        token=field.token,
        attributes=field.row.flags,
    )


@query_handler(fields.query_declared_fields)
def _get_declared_fields(type_: Type) -> list[Record]:
    stored_fields = [field for field in type_.fields if not field.is_literal] if isinstance(type_, NamedType) else []
    return [
        _get_field_metadata(field)
        for field in sorted(stored_fields, key=lambda field: (field.is_static, field.is_thread_static))
    ]


@query_handler(fields.query_field_location)
def _get_field_location(field: Field) -> Record:
    owner = field.owner
    if owner.is_open:
        raise InvalidOperation(
            "Late bound operations cannot be performed on fields with types for which "
            "Type.ContainsGenericParameters is true."
        )
    if not field.is_static:
        return Record(fields.FieldLocation, offset=get_payload_offset(field), is_direct=True)
    if field.rva:
        return Record(fields.FieldLocation, start=get_field_data_symbol(field), size=get_layout(field.type).size)
    statics = get_statics_layout(owner)
    if field.is_thread_static:
        block = SymbolKind.THREAD_STATICS.make_symbol(owner.key)
        return Record(fields.FieldLocation, thread_block=block, offset=statics.per_thread.offsets[field])
    return Record(
        fields.FieldLocation,
        start=SymbolKind.STATICS.make_symbol(owner.key),
        offset=statics.shared.offsets[field],
        is_direct=field.type.is_reference or field.type.underlying.is_primitive,
    )
