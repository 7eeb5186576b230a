"""The rules that select which queries are precomputed, and with which arguments.

A query without a rule is precomputed for the kept types, or for their members or modules, according to the type of its
single parameter. A rule applies only if its query is reachable.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from domicile.aot.reachability.metadata_levels import (
    MetadataLevel,
    Row,
    get_association_tokens,
    get_attribute_constructor,
    is_compared_by_reflection,
)
from domicile.aot.runtime.query_tables import get_entity_name
from domicile.aot.runtime.traces import get_inlined_frame_name
from domicile.corelib import delegates, objects, strings
from domicile.corelib.interop import delegates as callbacks
from domicile.corelib.interop import errors, libraries, structures
from domicile.corelib.loading import binding, loaded_assemblies
from domicile.corelib.reflection import (
    accessors,
    activation,
    assemblies,
    attributes,
    fields,
    metadata,
    methods,
    modules,
    signatures,
    stack_traces,
    types,
    values,
)
from domicile.engine.handlers.reflection.names import NameFormat, encode_name
from domicile.metadata import schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, make_token, table_of
from domicile.native import types as nt
from domicile.native.declarations import get_qualified_name
from domicile.native.objects import FieldHandle, MethodHandle, ModuleHandle, TypeHandle
from domicile.runtime import arrays, casts
from domicile.typesystem.accessors import ATTRIBUTE as ACCESSOR_ATTRIBUTE
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type

Query = Callable[..., Any]
ArgumentGenerator = Callable[[Any], Iterable[tuple[Any, ...]]]

_FULL_NAME = NameFormat.NAMESPACE | NameFormat.FULL_ARGUMENTS
_LEVELS_BY_PARAMETER_TYPE = {
    TypeHandle: MetadataLevel.KEPT,
    MethodHandle: MetadataLevel.INVOKED,
    FieldHandle: MetadataLevel.ACCESSED,
    ModuleHandle: MetadataLevel.APPLICATION_MODULES,
}


class QueryRule(NamedTuple):
    level: MetadataLevel
    arguments: ArgumentGenerator
    result_level: MetadataLevel = MetadataLevel.NAMED  # The level to which the types in the result are added.
    instantiates: bool = False  # The caller then instantiates those types, or the type in the query.


QUERY_RULES: dict[str, list[QueryRule]] = {}

# The result for arguments without a precomputed row. Every cast that succeeds has a row.
DEFAULT_RESULTS: dict[str, object] = {
    get_qualified_name(casts.is_castable): False,
    # An assembly has no file, as in any single-file .NET program.
    get_qualified_name(assemblies.query_assembly_path): b"",
    get_qualified_name(libraries.query_assembly_directory): None,
    get_qualified_name(stack_traces.query_source_lines): [],
    get_qualified_name(get_entity_name): b"?",
}


def _register_rule(
    level: MetadataLevel, *queries: Query, result_level: MetadataLevel = MetadataLevel.NAMED, instantiates: bool = False
) -> Callable[[ArgumentGenerator], ArgumentGenerator]:
    """Return a decorator for a function that maps each member of `level` to the argument tuples of `queries`.

    The types in each result are added to `result_level`. `instantiates` means that the query's caller then instantiates
    those types, or the type in the query.
    """

    def register_generator(arguments: ArgumentGenerator) -> ArgumentGenerator:
        for query in queries:
            QUERY_RULES.setdefault(get_qualified_name(query), []).append(
                QueryRule(level, arguments, result_level, instantiates)
            )
        return arguments

    return register_generator


def _register_unary_rule(
    level: MetadataLevel,
    *queries: Query,
    where: Callable[[Any], object] = lambda _: True,
    result_level: MetadataLevel = MetadataLevel.NAMED,
    instantiates: bool = False,
) -> None:
    _register_rule(level, *queries, result_level=result_level, instantiates=instantiates)(
        lambda entity: [(entity,)] if where(entity) else []
    )


def get_default_rules(query: Query) -> list[QueryRule]:
    parameters = list(nt.get_prototype(query).parameters.values())
    view = parameters[0].view if len(parameters) == 1 and isinstance(parameters[0], nt.StructAddress) else object
    levels = [level for handle, level in _LEVELS_BY_PARAMETER_TYPE.items() if issubclass(view, handle)]
    return [QueryRule(level, lambda entity: [(entity,)], MetadataLevel.RELATED) for level in levels]


def _is_named_type(type_: Type) -> bool:
    return isinstance(type_, NamedType)


def _has_method_table(type_: Type) -> bool:
    return isinstance(type_, NamedType | ArrayType)


def _is_struct(type_: Type) -> bool:
    return type_.underlying.element is E.VALUETYPE


def _is_closed(entity: Any) -> bool:
    return not getattr(entity, "is_open", False)


def _is_accessor(method: Method | ArrayMethod) -> bool:
    return isinstance(method, Method) and method.find_attribute(ACCESSOR_ATTRIBUTE) is not None


def _is_application_method(method: Method | ArrayMethod) -> bool:
    return isinstance(method, Method) and not method.module.is_framework


def _is_stream(type_: Type) -> bool:
    return any(ancestor.core_name == "System.IO.Stream" for ancestor in type_.ancestry)


def _is_non_generic_delegate(type_: Type) -> bool:
    return type_.is_delegate and not type_.arguments


# Types.

_register_unary_rule(MetadataLevel.NAMED, casts.get_display_name, types.query_type_metadata, types.query_declaring_type)
_register_unary_rule(MetadataLevel.NAMED, types.query_pointee_type, where=lambda type_: not _has_method_table(type_))
_register_unary_rule(
    MetadataLevel.NAMED, arrays.get_vector_type, where=lambda type_: isinstance(type_, ArrayType) and type_.shape
)
_register_unary_rule(MetadataLevel.NAMED, values.query_enum_metadata, where=lambda type_: type_.is_enum)
_register_unary_rule(
    MetadataLevel.NAMED, activation.query_allocated_type, where=lambda type_: type_.underlying.is_primitive
)
_register_unary_rule(
    MetadataLevel.NAMED,
    callbacks.query_callback_thunk,
    callbacks.query_function_pointer_thunk,
    where=_is_non_generic_delegate,
)
_register_unary_rule(
    MetadataLevel.NAMED,
    errors.query_hresult_mappings,
    where=lambda type_: type_.core_name == "System.Exception",
    instantiates=True,
)
_register_unary_rule(
    MetadataLevel.SHAPED,
    types.query_generic_definition,
    where=lambda type_: type_.arguments,
    result_level=MetadataLevel.SHAPED,
)
_register_unary_rule(
    MetadataLevel.SHAPED, types.query_component_types, types.query_declaring_type, result_level=MetadataLevel.SHAPED
)
_register_unary_rule(
    MetadataLevel.SHAPED, methods.query_declaring_method, where=lambda type_: isinstance(type_, GenericParameter)
)
_register_unary_rule(
    MetadataLevel.RELATED,
    types.query_constraints,
    where=lambda type_: isinstance(type_, GenericParameter),
    result_level=MetadataLevel.SHAPED,
)
_register_unary_rule(
    MetadataLevel.RELATED, types.query_interfaces, where=_has_method_table, result_level=MetadataLevel.SHAPED
)
_register_unary_rule(
    MetadataLevel.RELATED, activation.query_activation_info, activation.query_allocated_type, instantiates=True
)
_register_unary_rule(MetadataLevel.RELATED, activation.query_precise_initializers, where=_is_closed)
_register_unary_rule(
    MetadataLevel.RELATED, structures.query_native_size, structures.query_struct_marshal_info, where=_is_closed
)
_register_unary_rule(MetadataLevel.RELATED, fields.query_declared_fields, where=_has_method_table)
_register_unary_rule(
    MetadataLevel.DESCRIBED, methods.query_declared_methods, methods.query_virtual_slots, where=_has_method_table
)
_register_unary_rule(MetadataLevel.DESCRIBED, modules.query_nested_names, types.query_guid, where=_is_named_type)
_register_unary_rule(
    MetadataLevel.CREATED, values.is_bitwise_comparable, values.query_hashed_fields, where=_is_struct, instantiates=True
)
_register_unary_rule(MetadataLevel.CREATED, values.query_stream_overrides, where=_is_stream)
_register_unary_rule(
    MetadataLevel.CREATED,
    delegates.query_invoke_method,
    delegates.query_multicast_thunk,
    activation.query_precise_initializers,
    where=lambda type_: type_.is_delegate,
)


@_register_rule(MetadataLevel.CREATED, fields.query_declared_fields)
def _list_compared_interfaces(type_: Type) -> list[tuple[Type]]:
    """Return the interfaces of `type_` if instances of `type_` are compared by reflection.

    `GetFields` inspects the interfaces even when only instance fields are requested.
    """
    return [(interface,) for interface in type_.interfaces] if is_compared_by_reflection(type_) else []


@_register_rule(MetadataLevel.NAMED, types.query_formatted_name)
def _iterate_short_name_formats(type_: Type) -> Iterator[tuple[Type, int]]:
    yield from ((type_, format_) for format_ in (0, NameFormat.NAMESPACE, *[_FULL_NAME] * (not type_.arguments)))


@_register_rule(MetadataLevel.SHAPED, types.query_formatted_name)
def _iterate_long_name_formats(type_: Type) -> Iterator[tuple[Type, int]]:
    yield from ((type_, format_) for format_ in (_FULL_NAME, _FULL_NAME | NameFormat.ASSEMBLY))


@_register_rule(MetadataLevel.NAMED, types.query_constructed_type)
def _iterate_type_constructions(type_: Type) -> Iterator[tuple[Type, int]]:
    if isinstance(type_, ArrayType):
        yield type_.item, type_.element + (type_.shape << types.WRAPPER_SHIFT)
    elif isinstance(type_, PointerType):
        yield type_.target, type_.element


@_register_rule(MetadataLevel.KEPT, types.query_constructed_type)
def _iterate_derived_types(type_: Type) -> Iterator[tuple[Type, int]]:
    yield from ((type_, element) for element in (E.SZARRAY, E.BYREF))


@_register_rule(MetadataLevel.NAMED, activation.query_array_type)
def _iterate_array_creations(type_: Type) -> Iterator[tuple[Type, int, bool]]:
    if isinstance(type_, ArrayType):
        yield type_.item, type_.shape, False
        yield type_, type_.shape, True


@_register_rule(MetadataLevel.RELATED, activation.query_array_type)
def _iterate_vector_creations(type_: Type) -> Iterator[tuple[Type, int, bool]]:
    if isinstance(type_, NamedType) and (type_.is_enum or type_.is_reference or not type_.module.is_framework):
        yield type_, 0, False


@_register_rule(MetadataLevel.RELATED, types.query_instantiated_type, result_level=MetadataLevel.RELATED)
def _iterate_type_instantiations(type_: Type) -> Iterator[tuple[Type, tuple[Type, ...]]]:
    if isinstance(type_, NamedType) and type_.arguments:
        yield type_.definition, type_.arguments


@_register_rule(MetadataLevel.DESCRIBED, objects.query_matching_ancestor)
def _iterate_ancestors(type_: Type) -> Iterator[tuple[Type, Type]]:
    for ancestor in type_.ancestry:
        if isinstance(ancestor, NamedType):
            yield from ((type_, pattern) for pattern in {ancestor: None, ancestor.definition: None})


@_register_rule(MetadataLevel.KEPT, methods.require_interface)
def _iterate_application_interfaces(type_: Type) -> Iterator[tuple[Type, Type]]:
    yield from ((type_, interface) for interface in type_.interfaces if not interface.module.is_framework)


@_register_rule(MetadataLevel.KEPT, methods.query_interface_implementation)
def _iterate_interface_methods(type_: Type) -> Iterator[tuple[Type, Method]]:
    for _, interface in _iterate_application_interfaces(type_) if not type_.is_interface else ():
        yield from ((type_, method) for method in interface.methods if method.is_virtual)


# Members.

_register_unary_rule(MetadataLevel.METHODS, methods.query_method_metadata)
_register_unary_rule(
    MetadataLevel.METHODS,
    signatures.query_method_signature,
    methods.query_method_type_arguments,
    result_level=MetadataLevel.RELATED,
)
_register_unary_rule(
    MetadataLevel.INVOKED, accessors.query_accessor, where=_is_accessor, result_level=MetadataLevel.RELATED
)
_register_unary_rule(
    MetadataLevel.INVOKED, signatures.query_invoke_thunk, methods.query_function_pointer, where=_is_closed
)
_register_unary_rule(MetadataLevel.COMPILED, methods.query_method_metadata, stack_traces.is_invocation_frame)
_register_unary_rule(
    MetadataLevel.INLINED, methods.query_method_metadata, stack_traces.is_invocation_frame, get_inlined_frame_name
)
_register_unary_rule(MetadataLevel.COMPILED, stack_traces.query_source_lines, where=_is_application_method)
_register_unary_rule(MetadataLevel.INLINED, stack_traces.query_source_lines, where=_is_application_method)
_register_unary_rule(MetadataLevel.FIELDS, fields.query_field_metadata)
_register_unary_rule(MetadataLevel.FIELDS, signatures.query_field_signature, result_level=MetadataLevel.RELATED)
_register_unary_rule(
    MetadataLevel.ACCESSED, signatures.query_field_signature, result_level=MetadataLevel.RELATED, instantiates=True
)
_register_unary_rule(MetadataLevel.ACCESSED, fields.query_field_location, where=lambda field: not field.is_literal)
_register_unary_rule(
    MetadataLevel.ACCESSED,
    structures.query_native_offset,
    where=lambda field: not field.is_static and not field.owner.is_open,
)


@_register_rule(MetadataLevel.ACCESSED, activation.query_class_initializer)
def _iterate_field_owners(field: Field) -> Iterator[tuple[Type]]:
    yield (field.owner,)


_register_unary_rule(MetadataLevel.KEPT, activation.query_class_initializer)


@_register_rule(MetadataLevel.METHODS, methods.query_method_on_type)
def _iterate_method_owners(method: Method | ArrayMethod) -> Iterator[tuple[Method, Type]]:
    if isinstance(method, Method):
        yield from ((variant, method.owner) for variant in {method: None, method.definition: None})


@_register_rule(MetadataLevel.METHODS, methods.query_instantiated_method)
def _iterate_method_instantiations(method: Method | ArrayMethod) -> Iterator[tuple[Method, tuple[Type, ...]]]:
    if isinstance(method, Method) and method.arguments:
        yield method.generic, method.arguments


@_register_rule(MetadataLevel.METHODS, methods.query_formatted_arguments)
def _iterate_argument_formats(method: Method | ArrayMethod) -> Iterator[tuple[Method, int]]:
    if isinstance(method, Method) and method.arguments:
        yield from ((method, format_) for format_ in (0, NameFormat.NAMESPACE))


@_register_rule(MetadataLevel.INVOKED, methods.require_code)
def _iterate_prepared_methods(method: Method | ArrayMethod) -> Iterator[tuple[Method | ArrayMethod, None]]:
    yield method, None


# Metadata.


def _pack_token_and_context(type_: NamedType, token: int) -> tuple[Module, int, tuple[Type, ...] | None]:
    return type_.module, token + (len(type_.arguments) << modules.TYPE_COUNT_SHIFT), type_.arguments or None


def _select_rows(*tables: Table) -> ArgumentGenerator:
    return lambda row: [row] if table_of(row.token) in tables else []


_register_rule(MetadataLevel.ROWS, metadata.query_row)(lambda row: [row])
_register_rule(MetadataLevel.ROWS, metadata.query_constant)(_select_rows(Table.FIELD, Table.PARAM, Table.PROPERTY))
_register_rule(MetadataLevel.ROWS, metadata.query_marshalling)(_select_rows(Table.FIELD, Table.PARAM))
_register_rule(MetadataLevel.ROWS, metadata.query_declared_layout)(_select_rows(Table.FIELD, Table.TYPE_DEF))
_register_rule(MetadataLevel.ROWS, metadata.query_pinvoke_map)(_select_rows(Table.METHOD_DEF))
_register_rule(MetadataLevel.ROWS, signatures.query_comparison_key)(_select_rows(Table.METHOD_DEF, Table.PROPERTY))
_register_rule(MetadataLevel.ROWS, signatures.query_signature_nodes)(
    _select_rows(Table.METHOD_DEF, Table.PROPERTY, Table.FIELD)
)

_CHILD_TABLES: dict[int, tuple[Table, ...]] = {
    Table.TYPE_DEF: (Table.TYPE_DEF, Table.FIELD, Table.PROPERTY, Table.EVENT),
    Table.METHOD_DEF: (Table.PARAM,),
    Table.PROPERTY: (Table.METHOD_DEF,),
    Table.EVENT: (Table.METHOD_DEF,),
}


@_register_rule(MetadataLevel.ROWS, metadata.query_child_tokens)
def _iterate_child_tables(row: Row) -> Iterator[tuple[Module, int, int]]:
    for table in (Table.CUSTOM_ATTRIBUTE, *_CHILD_TABLES.get(table_of(row.token), ())):
        yield row.module, make_token(table, 0), row.token


@_register_rule(MetadataLevel.ROWS, modules.query_type_token)
def _iterate_type_tokens(row: Row) -> Iterator[tuple[Module, int, None]]:
    if table_of(row.token) == Table.TYPE_DEF:
        yield *row, None


@_register_rule(MetadataLevel.NAMED, metadata.query_row)
def _iterate_type_rows(type_: Type) -> Iterator[Row]:
    if isinstance(type_, NamedType):
        yield Row(type_.module, type_.token)


@_register_rule(MetadataLevel.ATTRIBUTES, metadata.query_row)
def _iterate_attribute_rows(row: Row) -> Iterator[Row]:
    yield from (row, Row(row.module, get_attribute_constructor(row)))


@_register_rule(MetadataLevel.ATTRIBUTES, modules.query_method_token)
def _iterate_attribute_constructors(row: Row) -> Iterator[tuple[Module, int, None]]:
    yield row.module, get_attribute_constructor(row), None


@_register_rule(MetadataLevel.ATTRIBUTES, modules.query_type_token)
def _iterate_attribute_types(row: Row) -> Iterator[tuple[Module, int, None]]:
    module, constructor = row.module, get_attribute_constructor(row)
    is_reference = table_of(constructor) == Table.MEMBER_REF
    parent = (
        module.tables[schema.MemberRefRow][constructor].parent if is_reference else module.file.owner_of(constructor)
    )
    yield module, parent, None


@_register_rule(MetadataLevel.ATTRIBUTES, attributes.can_access_attribute)
def _iterate_attribute_accesses(row: Row) -> Iterator[tuple[Module, Type]]:
    yield row.module, row.module.resolve_method(get_attribute_constructor(row)).owner


@_register_rule(MetadataLevel.DESCRIBED, modules.query_type_token)
def _iterate_type_and_nested_tokens(type_: Type) -> Iterator[tuple[Module, int, None]]:
    if isinstance(type_, NamedType):
        yield from ((type_.module, token, None) for token in (type_.token, *type_.module.file.nested_in(type_.token)))


@_register_rule(MetadataLevel.DESCRIBED, modules.query_method_token)
def _iterate_accessor_tokens(type_: Type) -> Iterator[tuple[Module, int, tuple[Type, ...] | None]]:
    if isinstance(type_, NamedType):
        semantics = type_.module.tables[schema.MethodSemanticsRow]
        rows = [row for token in get_association_tokens(type_) for row in semantics.where("association", token)]
        yield from (_pack_token_and_context(type_, row.method) for row in rows)


@_register_rule(MetadataLevel.DESCRIBED, signatures.query_row_signature, result_level=MetadataLevel.RELATED)
def _iterate_signature_rows(type_: Type) -> Iterator[tuple[Module, int, Type]]:
    if isinstance(type_, NamedType):
        constants = [field.token for field in type_.fields if field.is_literal]
        yield from (
            (type_.module, token, type_) for token in (*type_.module.file.properties_of(type_.token), *constants)
        )


@_register_rule(MetadataLevel.KEPT, modules.query_top_level_names)
def _iterate_type_name_buckets(type_: Type) -> Iterator[tuple[Module, int]]:
    if isinstance(type_, NamedType):
        yield (
            type_.module,
            modules.compute_name_bucket(list(encode_name(qualify_name(type_.row.namespace, type_.name)))),
        )


# Modules.

_register_unary_rule(
    MetadataLevel.MODULES, assemblies.query_assembly_identity, modules.query_image_metadata, libraries.query_search_path
)
_register_unary_rule(
    MetadataLevel.APPLICATION_MODULES, binding.query_bindable_names, loaded_assemblies.query_startup_assemblies
)
_register_unary_rule(MetadataLevel.APPLICATION_MODULES, modules.query_defined_types, modules.query_visible_types)
_register_rule(MetadataLevel.MODULES, modules.query_type_token)(lambda module: [(module, schema.GLOBAL_TYPE, None)])
_register_rule(MetadataLevel.MODULES, metadata.query_row)(lambda module: [(module, schema.THIS_MODULE)])


@_register_rule(MetadataLevel.MODULES, metadata.query_row, metadata.query_constant, metadata.query_marshalling)
def _iterate_nil_rows(module: Module) -> Iterator[Row]:
    """Yield the nil tokens of `module`, which are the tokens of array types and of parameters without a row."""
    yield from (Row(module, make_token(table, 0)) for table in (Table.TYPE_DEF, Table.METHOD_DEF, Table.PARAM))


@_register_rule(MetadataLevel.MODULES, metadata.query_child_tokens)
def _iterate_nil_children(module: Module) -> Iterator[tuple[Any, ...]]:
    yield from (arguments for row in _iterate_nil_rows(module) for arguments in _iterate_child_tables(row))


@_register_rule(MetadataLevel.MODULES, attributes.query_primitive_type)
def _iterate_primitive_types(module: Module) -> Iterator[tuple[Module, int]]:
    yield from ((module, element) for element in range(E.BOOLEAN, E.STRING + 1) if not module.is_framework)


@_register_rule(MetadataLevel.APPLICATION_MODULES, modules.query_top_level_names)
def _iterate_module_buckets(module: Module) -> Iterator[tuple[Module, int]]:
    yield from ((module, bucket) for bucket in range(modules.BUCKET_MASK + 1))


@_register_rule(MetadataLevel.APPLICATION_MODULES, assemblies.query_resource_content)
def _iterate_resources(module: Module) -> Iterator[tuple[Module, int]]:
    yield from ((module, index) for index, _ in enumerate(module.tables[schema.ManifestResourceRow]))


_register_unary_rule(MetadataLevel.APPLICATION_MODULES, strings.get_module_literals)
