"""The metadata that a binary keeps for each entity.

A level is a set of entities for which the same queries are precomputed.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from typing import Any, NamedTuple

from domicile.corelib.reflection import fields, metadata, methods, signatures
from domicile.metadata import schema
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type

_TRACING = "System.Diagnostics.Tracing"


class MetadataLevel(IntEnum):
    # Types. Each of the first five levels is a subset of the one before it.
    NAMED = auto()  # Any code can obtain the type. Precomputes its names and casts.
    SHAPED = auto()  # Adds the generic definition and arguments.
    RELATED = auto()  # Referenced by application code. Adds interfaces, attributes, default constructor.
    DESCRIBED = auto()  # Adds the members, without their code.
    KEPT = auto()  # Declared by the application, or named by `--keep`. Adds all metadata.
    CREATED = auto()  # The type may have instances.
    # Members.
    METHODS = auto()
    INVOKED = auto()
    COMPILED = auto()  # A stack walk may encounter the method.
    INLINED = auto()  # A stack walk may encounter the method as an inlined frame.
    LISTED = auto()  # A `StackFrame` may represent the method.
    FIELDS = auto()
    ACCESSED = auto()
    # Modules and their rows.
    MODULES = auto()
    APPLICATION_MODULES = auto()
    ROWS = auto()
    ATTRIBUTES = auto()


class Row(NamedTuple):
    module: Module
    token: int


LevelMembers = Iterator[tuple[MetadataLevel, Any]]


class PropagationRule(NamedTuple):
    """A rule that maps each member of `level` to further entities and the metadata levels that they require.

    If `query` is set, the rule applies only when that query is reachable.
    """

    level: MetadataLevel
    query: Callable[..., Any] | None
    members: Callable[[Any], LevelMembers]


PROPAGATION_RULES: list[PropagationRule] = []


def _register_propagation(
    level: MetadataLevel, query: Callable[..., Any] | None = None
) -> Callable[[Callable[[Any], LevelMembers]], None]:
    return lambda members: PROPAGATION_RULES.append(PropagationRule(level, query, members))


def get_type_definitions(module: Module) -> list[NamedType]:
    return [module.get_type_definition(token) for token in module.tables[schema.TypeDefRow].tokens]


def get_association_tokens(type_: NamedType) -> list[int]:
    """Return the tokens of the properties and events of `type_`."""
    return [*type_.module.file.properties_of(type_.token), *type_.module.file.events_of(type_.token)]


def get_attribute_constructor(row: Row) -> int:
    return row.module.tables[schema.CustomAttributeRow][row.token].constructor


def is_compared_by_reflection(type_: Type) -> bool:
    equals = type_.system.get_core_method("System.ValueType::Equals")
    return type_.is_value_type and resolve_virtual(type_, equals) is equals


@_register_propagation(MetadataLevel.NAMED)
def _add_descriptor_references(type_: Type) -> LevelMembers:
    if type_.base:
        yield MetadataLevel.NAMED, type_.base
    if isinstance(type_, ArrayType) or type_.is_nullable:
        yield MetadataLevel.NAMED, type_.item if isinstance(type_, ArrayType) else type_.arguments[0]
    if isinstance(type_, NamedType) and type_.is_enum:  # An enum's `ToString` looks for `FlagsAttribute`.
        yield MetadataLevel.ROWS, Row(type_.module, type_.token)


@_register_propagation(MetadataLevel.SHAPED)
def _add_element_type(type_: Type) -> LevelMembers:
    if isinstance(type_, ArrayType | PointerType):
        yield MetadataLevel.SHAPED, type_.item if isinstance(type_, ArrayType) else type_.target


@_register_propagation(MetadataLevel.RELATED)
def _add_related_types(type_: Type) -> LevelMembers:
    if type_.base:
        yield MetadataLevel.RELATED, type_.base
    if isinstance(type_, ArrayType):
        yield MetadataLevel.RELATED, type_.item
    if isinstance(type_, NamedType | GenericParameter):
        yield MetadataLevel.ROWS, Row(type_.module, type_.token)
    # CoreLib boxes array elements and fields, and copies delegates, without a query.
    if (type_.is_value_type and not type_.is_byref_like and not type_.is_void) or type_.is_delegate:
        yield MetadataLevel.CREATED, type_.arguments[0] if type_.is_nullable else type_


@_register_propagation(MetadataLevel.CREATED, fields.query_declared_fields)
def _add_compared_fields(type_: Type) -> LevelMembers:
    if isinstance(type_, NamedType) and is_compared_by_reflection(type_):
        yield MetadataLevel.RELATED, type_
        yield from ((MetadataLevel.ACCESSED, field) for field in type_.instance_fields)
        yield from ((MetadataLevel.FIELDS, field) for interface in type_.interfaces for field in interface.fields)


@_register_propagation(MetadataLevel.CREATED)
def _describe_event_sources(type_: Type) -> LevelMembers:
    """Yield the entities and metadata levels that event sources need, if `type_` is `RuntimeEventSource`.

    Enabling an event source reads this metadata by reflection. Only a binary that supports events creates
    `RuntimeEventSource`, the default source.
    """
    if type_.core_name == f"{_TRACING}.RuntimeEventSource":
        for name in ("EventAttribute", "EventSourceAttribute", "NonEventAttribute"):
            yield MetadataLevel.KEPT, type_.system.get_core_type(f"{_TRACING}.{name}")
        for definition in get_type_definitions(type_.system.corelib):
            if (definition.enclosing or definition).base is type_.base:  # Nested types name the keywords and tasks.
                yield MetadataLevel.DESCRIBED, definition


@_register_propagation(MetadataLevel.DESCRIBED)
def _add_base_type(type_: Type) -> LevelMembers:
    if type_.base:
        yield MetadataLevel.DESCRIBED, type_.base


@_register_propagation(MetadataLevel.DESCRIBED, methods.query_declared_methods)
def _add_methods(type_: Type) -> LevelMembers:
    if isinstance(type_, NamedType | ArrayType):
        yield from ((MetadataLevel.METHODS, method) for method in type_.methods)
    if isinstance(type_, NamedType):
        yield from ((MetadataLevel.ROWS, Row(type_.module, token)) for token in get_association_tokens(type_))


@_register_propagation(MetadataLevel.DESCRIBED, fields.query_declared_fields)
def _add_fields(type_: Type) -> LevelMembers:
    if isinstance(type_, NamedType):
        yield from ((MetadataLevel.FIELDS, field) for field in type_.fields)


@_register_propagation(MetadataLevel.KEPT)
def _add_all_members(type_: Type) -> LevelMembers:
    if isinstance(type_, NamedType):
        yield from ((MetadataLevel.INVOKED, method) for method in type_.methods)
        yield from ((MetadataLevel.ACCESSED, field) for field in type_.fields)


@_register_propagation(MetadataLevel.INVOKED)
def _add_invoked_method(method: Method | ArrayMethod) -> LevelMembers:
    yield MetadataLevel.METHODS, method


@_register_propagation(MetadataLevel.LISTED)
def _add_stack_frame_metadata(method: Method | ArrayMethod) -> LevelMembers:
    if isinstance(method, Method):
        yield MetadataLevel.METHODS, method.definition
        yield MetadataLevel.SHAPED, method.owner.definition
        yield MetadataLevel.ROWS, Row(method.module, method.owner.token)


@_register_propagation(MetadataLevel.ACCESSED)
def _add_accessed_field(field: Field) -> LevelMembers:
    yield MetadataLevel.FIELDS, field


@_register_propagation(MetadataLevel.METHODS, metadata.query_child_tokens)
def _add_method_rows(method: Method | ArrayMethod) -> LevelMembers:
    if isinstance(method, Method):
        tokens = method.token, *method.module.file.parameters_of(method.token)
        yield from ((MetadataLevel.ROWS, Row(method.module, token)) for token in tokens)


@_register_propagation(MetadataLevel.FIELDS, metadata.query_child_tokens)
def _add_field_row(field: Field) -> LevelMembers:
    yield MetadataLevel.ROWS, Row(field.module, field.token)


@_register_propagation(MetadataLevel.APPLICATION_MODULES)
def _add_declared_types(module: Module) -> LevelMembers:
    yield from ((MetadataLevel.KEPT, type_) for type_ in get_type_definitions(module))
    yield from ((MetadataLevel.ROWS, Row(module, token)) for token in (schema.THIS_MODULE, schema.THIS_ASSEMBLY))


@_register_propagation(MetadataLevel.ROWS, metadata.query_child_tokens)
def _add_attributes(row: Row) -> LevelMembers:
    tokens = row.module.tables[schema.CustomAttributeRow].tokens_where("parent", row.token)
    yield from ((MetadataLevel.ATTRIBUTES, Row(row.module, token)) for token in tokens)


@_register_propagation(MetadataLevel.ATTRIBUTES)
def _add_attribute_constructor(row: Row) -> LevelMembers:
    constructor = row.module.resolve_method(get_attribute_constructor(row))
    yield MetadataLevel.NAMED, constructor.owner
    yield MetadataLevel.METHODS, constructor


@_register_propagation(MetadataLevel.ATTRIBUTES, signatures.query_invoke_thunk)
def _add_constructed_attribute(row: Row) -> LevelMembers:
    yield (
        (MetadataLevel.RELATED if row.module.is_framework else MetadataLevel.KEPT),
        row.module.resolve_method(get_attribute_constructor(row)).owner,
    )
