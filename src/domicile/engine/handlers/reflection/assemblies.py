"""Handlers for an assembly's identity, references, resources and friend assemblies."""

from domicile.corelib.reflection import assemblies, attributes
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.names import encode_name, get_assembly_display_name, get_type_module
from domicile.linker.data import Record
from domicile.metadata import schema
from domicile.metadata.flags import AssemblyFlags, ElementType
from domicile.metadata.schema import Table, make_token, row_of, table_of
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type


def _create_name_parts(row: schema.AssemblyRow | schema.AssemblyRefRow, key: bytes, flags: int) -> Record:
    name, culture = ((text + "\0").encode("utf-16-le", "surrogatepass") for text in (row.name, row.culture))
    version = {part: getattr(row, part) for part in ("major", "minor", "build", "revision")}
    return Record(assemblies.NameParts, name=name, culture=culture, key=key, key_size=len(key), flags=flags, **version)


@query_handler(assemblies.query_assembly_identity)
def _get_identity(module: Module) -> Record:
    row = module.file.manifest
    return Record(
        assemblies.AssemblyIdentity,
        parts=_create_name_parts(row, b"", row.flags | AssemblyFlags.PUBLIC_KEY * bool(row.public_key)),
        public_key=row.public_key,
        display_name=get_assembly_display_name(module),
        hash_algorithm=row.hash_algorithm,
        is_dynamic=module.is_emitted,
    )


@query_handler(assemblies.query_assembly_references)
def _get_references(module: Module) -> list[Record]:
    return [_create_name_parts(row, row.public_key_or_token, row.flags) for row in module.tables[schema.AssemblyRefRow]]


@query_handler(assemblies.query_entry_point)
def _find_entry_point(module: Module) -> Method | None:
    token = module.file.pe.entry_point
    return module.resolve_method(token) if table_of(token) == Table.METHOD_DEF and row_of(token) else None


@query_handler(assemblies.query_resource_names)
def _get_resource_names(module: Module) -> list[bytes]:
    return [encode_name(row.name) for row in module.tables[schema.ManifestResourceRow]]


@query_handler(assemblies.query_resource_content)
def _read_resource(module: Module, index: int) -> bytes | None:
    row = module.tables[schema.ManifestResourceRow][make_token(Table.MANIFEST_RESOURCE, index + 1)]
    return None if row_of(row.implementation) else module.file.pe.resource(row.offset)


@query_handler(attributes.query_primitive_type)
def _get_primitive_type(module: Module, element: int) -> Type:
    return module.system.get_primitive_type(ElementType(element))


@query_handler(attributes.can_access_attribute)
def _can_access_attribute(module: Module, attribute: Type) -> bool:
    declaring_file = get_type_module(attribute).file
    return (
        module.file.name.name.lower() in declaring_file.friend_assemblies
        or declaring_file.name.name.lower() in module.file.unchecked_assemblies
    )


@query_handler(assemblies.query_assembly_path, cached=False)
def _get_assembly_path(module: Module) -> bytes:
    return encode_name(module.file.path)
