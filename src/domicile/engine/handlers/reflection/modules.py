"""Handlers that resolve metadata tokens and list a module's types."""

from collections import defaultdict

from domicile.corelib.reflection import modules
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadFormat
from domicile.engine.handlers.reflection.names import encode_name, get_assembly_display_name
from domicile.engine.handlers.reflection.types import is_visible, load_type
from domicile.linker.data import Record
from domicile.metadata import schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import CliFlags
from domicile.metadata.schema import Table, table_of
from domicile.typesystem.errors import LoadError, MissingField
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType, Type

_I386 = 0x14C
_REQUIRES_32_BITS, _PREFERS_32_BITS = 0x2, 0x2_0000


class ImageKind:
    """CoreLib's `PortableExecutableKinds`."""

    IL_ONLY = 0x1
    REQUIRED_32_BITS = 0x2
    PE32_PLUS = 0x4
    PREFERRED_32_BITS = 0x10


@query_handler(modules.query_image_metadata)
def _get_image_metadata(module: Module) -> Record:
    pe = module.file.pe
    kind, machine = ImageKind.IL_ONLY, _I386
    if module.is_emitted:
        kind = machine = 0
    elif not pe.cli_flags & CliFlags.IL_LIBRARY:  # A ReadyToRun image is described as the IL that it was made from.
        width = ImageKind.PREFERRED_32_BITS if pe.cli_flags & _PREFERS_32_BITS else ImageKind.REQUIRED_32_BITS
        kind = pe.cli_flags & CliFlags.IL_ONLY | ImageKind.PE32_PLUS * pe.is_64_bit
        kind, machine = kind | width * bool(pe.cli_flags & _REQUIRES_32_BITS), pe.machine
    major, minor = module.tables.table_version
    return Record(
        modules.ImageMetadata,
        kind=kind,
        machine=machine,
        table_version=major << 16 | minor,
        runtime_version=module.tables.version,
    )


@query_handler(modules.query_raw_metadata)
def _read_raw_metadata(module: Module) -> bytes:
    return module.file.pe.read(*module.file.pe.metadata)


def _unpack_token_and_context(packed: int, arguments: tuple[Type, ...] | None) -> tuple[int, GenericContext]:
    count, token = divmod(packed, 1 << modules.TYPE_COUNT_SHIFT)
    return token, GenericContext(arguments[:count], arguments[count:]) if arguments else GenericContext()


@query_handler(modules.query_type_token)
def _resolve_type_token(module: Module, packed: int, arguments: tuple[Type, ...] | None) -> Type | None:
    token, context = _unpack_token_and_context(packed, arguments)
    if table_of(token) != Table.EXPORTED_TYPE:
        return load_type(module.resolve_type(token, context))
    row = module.tables[schema.ExportedTypeRow][token]
    if table_of(row.implementation) != Table.ASSEMBLY_REF:
        return None
    forwarded_type = module.find_type(row.namespace, row.name)
    if not forwarded_type:
        target = get_assembly_display_name(module.resolve_assembly_reference(row.implementation))
        raise LoadError(f"Could not load type '{qualify_name(row.namespace, row.name)}' from assembly '{target}'.")
    return load_type(forwarded_type)


@query_handler(modules.query_method_token)
def _resolve_method_token(module: Module, packed: int, arguments: tuple[Type, ...] | None) -> Method | ArrayMethod:
    member = module.resolve_member(*_unpack_token_and_context(packed, arguments))
    if isinstance(member, Field):
        raise BadFormat(f"Expected a method token, but the token refers to the field '{member}'.")
    return member


@query_handler(modules.query_field_token)
def _resolve_field_token(module: Module, packed: int, arguments: tuple[Type, ...] | None) -> Field:
    field = module.resolve_field(*_unpack_token_and_context(packed, arguments))
    if field.is_literal:  # On this exception CoreLib looks for a constant.
        raise MissingField(f"Field not found: '{field.owner}.{field.name}'.")
    return field


def _get_type_definitions(module: Module) -> list[NamedType]:
    return [module.get_type_definition(token) for token in module.tables[schema.TypeDefRow].tokens[1:]]


@query_handler(modules.query_defined_types)
def _get_defined_types(module: Module) -> list[Type | None]:
    def try_load_type(type_: Type) -> Type | None:
        try:
            return load_type(type_)
        except LoadError:
            return None

    return [try_load_type(type_) for type_ in _get_type_definitions(module)]


@query_handler(modules.query_visible_types)
def _get_visible_types(module: Module) -> list[Type]:
    return [load_type(type_) for type_ in _get_type_definitions(module) if is_visible(type_)]


def _compute_name_buckets(module: Module) -> dict[int, list[Record]]:
    buckets = defaultdict(list)
    for (namespace, name), token in module.top_level_types.items():
        full_name = encode_name(qualify_name(namespace, name))
        if token != schema.GLOBAL_TYPE:
            buckets[modules.compute_name_bucket(list(full_name))].append(
                Record(modules.NamedToken, name=full_name, token=token)
            )
    return buckets


_get_cached_name_buckets = memoized(_compute_name_buckets)


@query_handler(modules.query_top_level_names)
def _get_top_level_names(module: Module, bucket: int) -> list[Record]:
    return (_compute_name_buckets if module.is_emitted else _get_cached_name_buckets)(module).get(bucket, [])


@query_handler(modules.query_nested_names)
def _get_nested_names(type_: NamedType) -> list[Record]:
    return [
        Record(
            modules.NamedToken, name=encode_name(qualify_name(nested.row.namespace, nested.name)), token=nested.token
        )
        for nested in type_.module.get_nested_types(type_)
    ]
