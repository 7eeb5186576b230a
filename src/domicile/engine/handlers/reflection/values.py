"""Handlers for enum members, default struct equality and hashing, and `Stream` overrides."""

from domicile.corelib.reflection import values
from domicile.corelib.reflection.values import AuxiliaryFlags, HashStrategy
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import NotSupported
from domicile.engine.handlers.reflection.names import encode_name
from domicile.linker.data import Record
from domicile.metadata import schema
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.layout import get_field_offset, get_inline_array_length, get_layout
from domicile.typesystem.types import NamedType, Type

_UNSIGNED = {E.BOOLEAN: E.U1, E.I1: E.U1, E.I2: E.U2, E.I4: E.U4, E.I8: E.U8, E.I: E.U}
_FLOAT_STRATEGIES = {E.R4: HashStrategy.SINGLE, E.R8: HashStrategy.DOUBLE}


@query_handler(values.query_enum_metadata)
def _get_enum_metadata(enum: NamedType) -> Record:
    size, element = get_layout(enum.underlying).size, enum.underlying.element
    constants = enum.module.tables[schema.ConstantRow]
    members = [(field, row) for field in enum.fields for row in constants.where("parent", field.token)]
    return Record(
        values.EnumMetadata,
        array_type=enum.system.get_primitive_type(_UNSIGNED.get(element, element)).vector,
        values=b"".join([row.value[:size].ljust(size, b"\0") for _, row in members]),
        names=[encode_name(field.name) for field, _ in members],
    )


def _overrides_method(type_: Type, base: str, selector: str) -> bool:
    method = type_.system.get_core_type(base).get_method(selector)
    return resolve_virtual(type_, method) is not method


def _get_struct_type(type_: Type) -> NamedType | None:
    return type_ if isinstance(type_, NamedType) and type_.underlying.element is E.VALUETYPE else None


@query_handler(values.is_bitwise_comparable)
def _can_compare_bits(type_: NamedType) -> bool:
    if get_inline_array_length(type_) is not None:
        raise NotSupported("Calling built-in Equals() or GetHashCode() on type marked as InlineArray is invalid.")
    layout, end = get_layout(type_), 0
    if layout.references or any(
        _overrides_method(type_, "System.ValueType", name) for name in ("Equals", "GetHashCode")
    ):
        return False
    for field in sorted(type_.instance_fields, key=get_field_offset):
        inner = _get_struct_type(field.stored_type)
        if (
            get_field_offset(field) != end
            or field.stored_type.element in _FLOAT_STRATEGIES
            or (inner and not _can_compare_bits(inner))
        ):
            return False
        end += get_layout(field.stored_type).size
    return end == layout.size


@query_handler(values.query_hashed_fields)
def _get_hashed_fields(type_: NamedType, start: int = 0) -> list[Record]:
    references = []
    for field in type_.instance_fields:
        offset, inner = start + get_field_offset(field), _get_struct_type(field.stored_type)
        if field.stored_type.is_reference:
            references.append(Record(values.HashedField, strategy=HashStrategy.REFERENCE, offset=offset))
            continue
        if not inner or _can_compare_bits(inner):
            strategy = _FLOAT_STRATEGIES.get(field.stored_type.element, HashStrategy.BITS)
            return [
                *references,
                Record(values.HashedField, strategy=strategy, offset=offset, size=get_layout(field.stored_type).size),
            ]
        if _overrides_method(inner, "System.ValueType", "GetHashCode"):
            return [*references, Record(values.HashedField, strategy=HashStrategy.OVERRIDE, offset=offset, type=inner)]
        return references + _get_hashed_fields(inner, offset)
    return references


@query_handler(values.query_stream_overrides)
def _get_stream_overrides(type_: Type) -> int:
    reads, writes = (
        any(_overrides_method(type_, "System.IO.Stream", stage + operation) for stage in ("Begin", "End"))
        for operation in ("Read", "Write")
    )
    return AuxiliaryFlags.OVERRIDES_READ * reads | AuxiliaryFlags.OVERRIDES_WRITE * writes
