"""Handlers that read rows of a module's metadata tables."""

from collections.abc import Sequence
from typing import Any

from domicile.corelib.reflection import metadata
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.names import encode_name
from domicile.errors import BadImage
from domicile.linker.data import Record
from domicile.metadata import schema
from domicile.metadata.marshal_descriptor import decode_descriptor
from domicile.metadata.schema import ROW_TYPES, Table, make_token, row_of, table_of
from domicile.metadata.tables import Rows
from domicile.typesystem.modules import Module

# The map table that assigns each type its range of properties or events, and the column that starts the range.
_MAPS: dict[int, tuple[Table, str]] = {
    Table.PROPERTY: (Table.PROPERTY_MAP, "property_list"),
    Table.EVENT: (Table.EVENT_MAP, "event_list"),
}
_BLOB_COLUMNS = ("signature", "value", "instantiation", "mvid")
_PARENT_COLUMNS = ("parent", "owner", "method")


def _get_rows(module: Module, table: int) -> Rows[Any]:
    return module.tables[ROW_TYPES[Table(table)]]


def create_blob_record(module: Module, token: int, content: bytes) -> Record:
    return Record(metadata.Blob, module=module, token=token, size=len(content), content=content)


def get_signature_blob(module: Module, token: int) -> bytes:
    signature: bytes = _get_rows(module, table_of(token))[token].signature
    return signature


@query_handler(metadata.query_row)
def _read_row(module: Module, token: int) -> Record | None:
    table = table_of(token)
    if table == Table.USER_STRING:
        return _read_user_string(module, token)
    if table not in ROW_TYPES or token not in _get_rows(module, table).tokens:
        return None
    columns = _get_rows(module, table)[token]._asdict()
    content = next((columns[name] for name in _BLOB_COLUMNS if name in columns), None)
    return Record(
        metadata.Row,
        name=encode_name(columns.get("name", "")),
        namespace=encode_name(columns.get("namespace", "")),
        blob=None if content is None else create_blob_record(module, token, content),
        parent=next((columns[name] for name in _PARENT_COLUMNS if name in columns), 0)
        or _find_owner_token(module, token),
        **{name: columns[name] for name in ("flags", "sequence", "constructor") if name in columns},
    )


def _read_user_string(module: Module, token: int) -> Record | None:
    try:
        chars = module.tables.user_string(token).encode("utf-16-le", "surrogatepass")
    except BadImage:
        return None
    return Record(metadata.Row, blob=create_blob_record(module, token, chars)) if row_of(token) else None


def _find_owner_token(module: Module, token: int) -> int:
    """Return the parent token of the row `token` of `module`, whose table has no parent column."""
    table = table_of(token)
    if table in (Table.FIELD, Table.METHOD_DEF):
        return module.file.owner_of(token)
    if table == Table.PARAM:
        return module.tables[schema.MethodDefRow].find_owner(token, "param_list")
    if table in _MAPS:
        maps, column = _get_rows(module, _MAPS[table][0]), _MAPS[table][1]
        parent: int = maps[maps.find_owner(token, column)].parent
        return parent
    enclosing = module.get_type_definition(token).enclosing if table == Table.TYPE_DEF else None
    return enclosing.token if enclosing else make_token(Table.TYPE_DEF, 0)


@query_handler(metadata.query_child_tokens)
def _get_child_tokens(module: Module, kind: int, parent: int) -> Sequence[int]:
    table, tables = table_of(kind), module.tables
    if table == Table.EXPORTED_TYPE:
        return tables[schema.ExportedTypeRow].tokens
    if not row_of(parent):
        return []
    match table:
        case Table.TYPE_DEF:
            return [row.nested for row in tables[schema.NestedClassRow].where("enclosing", parent)]
        case Table.FIELD:
            return module.file.fields_of(parent)
        case Table.PARAM:
            return module.file.parameters_of(parent)
        case Table.CUSTOM_ATTRIBUTE:
            return tables[schema.CustomAttributeRow].tokens_where("parent", parent)
        case Table.METHOD_DEF:
            accessors = tables[schema.MethodSemanticsRow].where("association", parent)
            return [number for row in accessors for number in (row.method, row.semantics)]
    maps, column = _get_rows(module, _MAPS[table][0]), _MAPS[table][1]
    return [
        token
        for entry in maps.tokens_where("parent", parent)
        for token in maps.get_member_tokens(entry, column, _get_rows(module, table))
    ]


@query_handler(metadata.query_constant)
def _find_constant(module: Module, token: int) -> Record | None:
    for row in module.tables[schema.ConstantRow].where("parent", token):
        return Record(metadata.Constant, element=row.type & 0xFF, content=row.value)
    return None


@query_handler(metadata.query_declared_layout)
def _find_declared_layout(module: Module, token: int) -> Record | None:
    for class_row in module.tables[schema.ClassLayoutRow].where("parent", token):
        return Record(metadata.DeclaredLayout, packing=class_row.packing_size, size=class_row.class_size)
    for field_row in module.tables[schema.FieldLayoutRow].where("field", token):
        return Record(metadata.DeclaredLayout, size=field_row.offset)
    return None


@query_handler(metadata.query_pinvoke_map)
def _find_pinvoke_map(module: Module, token: int) -> Record | None:
    method = module.resolve_method(token)
    if not method.pinvoke:
        return None
    name, library = encode_name(method.pinvoke.import_name), encode_name(method.pinvoke_library)
    return Record(metadata.PInvokeMap, flags=method.pinvoke.flags, name=name, library=library)


@query_handler(metadata.query_marshalling)
def _find_marshalling(module: Module, token: int) -> Record | None:
    for row in module.tables[schema.FieldMarshalRow].where("parent", token):
        descriptor = decode_descriptor(row.native_type)
        operands = {
            name: value.encode() if isinstance(value, str) else value
            for name, value in descriptor._asdict().items()
            if value is not None and name not in ("guid", "native_type_name")  # `MarshalAsAttribute` lacks these.
        }
        return Record(metadata.Marshalling, **operands)
    return None
