"""Handlers for a type's metadata, and for the types that are constructed from it."""

import hashlib
import struct
import uuid

from domicile.corelib.reflection import objects, types
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadArgument
from domicile.engine.handlers.reflection.names import (
    encode_name,
    format_type_name,
    get_assembly_display_name,
    get_innermost_type,
    get_type_module,
)
from domicile.linker.data import Record
from domicile.metadata.custom_attribute import (
    read_first_string,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import TypeAttributes
from domicile.metadata.schema import Table, make_token
from domicile.typesystem.casting import find_constraint_violation, satisfies_constraints
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import GenericContext, Method
from domicile.typesystem.modules import MAX_RANK
from domicile.typesystem.types import ArrayType, FunctionPointerType, GenericParameter, NamedType, PointerType, Type
from domicile.typesystem.validation import find_invalid_element_kind, require_descriptor

NO_TYPE_TOKEN = make_token(Table.TYPE_DEF, 0)
_ARRAY_ATTRIBUTES = TypeAttributes.PUBLIC | TypeAttributes.SEALED | TypeAttributes.SERIALIZABLE
_GUID_NAMESPACE = uuid.UUID("69f9cbc9-da05-11d1-9408-0000f8083460")


def load_type(type_: Type) -> Type:
    """Validate that a descriptor can be built for `type_`, and return `type_`."""
    root = get_innermost_type(type_)
    if isinstance(root, NamedType):
        require_descriptor(root)
    return type_


def is_visible(type_: Type) -> bool:
    root = get_innermost_type(type_)
    if isinstance(root, FunctionPointerType):
        return all(map(is_visible, (root.signature.result, *root.signature.parameters)))
    if not isinstance(root, NamedType):
        return True
    visibility = root.row.flags & TypeAttributes.VISIBILITY_MASK
    is_public = visibility in (TypeAttributes.PUBLIC, TypeAttributes.NESTED_PUBLIC)
    return is_public and all(map(is_visible, [root.enclosing, *root.arguments] if root.enclosing else root.arguments))


@query_handler(objects.extend_type_list)
def _append_to_type_list(prefix: tuple[Type, ...] | None, last: Type) -> tuple[Type, ...]:
    return (*(prefix or ()), last)


@query_handler(types.query_type_metadata)
def _get_type_metadata(type_: Type) -> Record:
    record = Record(
        types.TypeMetadata,
        module=get_type_module(type_),
        token=type_.token if isinstance(type_, NamedType | GenericParameter) else NO_TYPE_TOKEN,
        attributes=_ARRAY_ATTRIBUTES if isinstance(type_, ArrayType) else TypeAttributes.PUBLIC,
        is_open=type_.is_open,
        is_visible=is_visible(type_),
        is_unmanaged_function=isinstance(type_, FunctionPointerType) and type_.signature.is_unmanaged,
    )
    if isinstance(type_, NamedType):
        record.fields.update(name=encode_name(type_.name), attributes=type_.row.flags)
    elif isinstance(type_, GenericParameter):
        record.fields.update(position=type_.row.number)
    return record


query_handler(types.query_formatted_name)(format_type_name)


@query_handler(types.query_pointee_type)
def _get_pointee_type(type_: Type) -> Type | None:
    return type_.target if isinstance(type_, PointerType) else None


@query_handler(types.query_declaring_type)
def _get_declaring_type(type_: Type) -> Type | None:
    if isinstance(type_, GenericParameter):
        return type_.owner.owner if isinstance(type_.owner, Method) else type_.owner
    return type_.enclosing if isinstance(type_, NamedType) else None


@query_handler(types.query_generic_definition)
def _get_generic_definition(type_: NamedType) -> Type:
    return type_.definition


@query_handler(types.query_component_types)
def _get_component_types(type_: Type) -> tuple[Type, ...]:
    if isinstance(type_, FunctionPointerType):
        return (type_.signature.result, *type_.signature.parameters)
    return type_.arguments


@query_handler(types.query_constraints)
def _get_constraints(parameter: GenericParameter) -> tuple[Type, ...]:
    return parameter.constraints


@query_handler(types.query_interfaces)
def _get_interfaces(type_: Type) -> tuple[Type, ...]:
    """Return the interfaces of `type_`, except a vector's generic ones, which CoreLib adds itself."""
    return type_.base.interfaces if isinstance(type_, ArrayType) else type_.interfaces


@query_handler(types.query_instantiated_type)
def _instantiate_type(generic: NamedType, arguments: tuple[Type, ...]) -> Type:
    instance, parameters = generic.instantiate_type(*arguments), generic.definition.arguments
    position = find_constraint_violation(generic.definition, instance)
    if position is not None:
        raise LoadError(
            f"GenericArguments[{position}], '{arguments[position]}', on '{generic.definition}' violates the "
            f"constraint of type parameter '{parameters[position]}'."
        )
    return load_type(instance)


@query_handler(types.query_constructed_type)
def _construct_type(inner: Type, wrapper: int) -> Type:
    rank, element = divmod(wrapper, 1 << types.WRAPPER_SHIFT)
    if element in (E.SZARRAY, E.ARRAY):
        return create_array_type(inner, rank)
    if inner.element is E.BYREF:
        description = "a ByRef of" if element == E.BYREF else "a pointer to"
        assembly = get_assembly_display_name(get_type_module(inner))
        raise LoadError(f"Could not create {description} a ByRef. Type: '{inner}'. Assembly: '{assembly}'.")
    return inner.byref if element == E.BYREF else inner.pointer


def create_array_type(item: Type, shape: int) -> Type:
    array, is_byref = item.system.get_array_type(item, shape), item.element is E.BYREF
    invalid_kind = find_invalid_element_kind(item)
    if not invalid_kind and shape <= MAX_RANK:
        return array
    name = f"'{item if is_byref else array}' from assembly '{get_assembly_display_name(get_type_module(item))}'"
    if invalid_kind:
        raise LoadError(f"Could not create array type {name} because the element type is {invalid_kind}.")
    raise LoadError(f"{name} has too many dimensions.")


@query_handler(types.accepts_argument)
def _satisfies_constraints(pair: tuple[GenericParameter, Type], type_: Type | None, method: Method | None) -> bool:
    parameter, argument = pair
    return satisfies_constraints(
        parameter, argument, GenericContext(type_.arguments if type_ else (), method.arguments if method else ())
    )


@query_handler(types.query_guid)
def _get_guid(type_: NamedType) -> bytes:
    attribute_blob = type_.find_attribute("System.Runtime.InteropServices.GuidAttribute")
    if attribute_blob is None:
        name = _GUID_NAMESPACE.bytes + _encode_guid_name(type_)
        return uuid.UUID(bytes=hashlib.md5(name, usedforsecurity=False).digest(), version=3).bytes_le
    try:
        return uuid.UUID(read_first_string(attribute_blob)).bytes_le
    except ValueError:
        raise BadArgument(
            f"The GuidAttribute of '{type_}' does not contain a valid GUID. Its value blob is {attribute_blob[:64]!r}."
        ) from None


def _encode_guid_name(type_: NamedType) -> bytes:
    """Return the bytes that CoreCLR hashes into the GUID of `type_`: its name, and its assembly's COM type library
    name.
    """
    row = type_.module.file.manifest
    library = row.name.lower().replace(".", "_").replace(" ", "_")
    numbers = [row.major, row.major, row.build, row.revision] + [row.minor] * bool(row.minor)
    name = (type_.full_name + library).encode("utf-16-le", "surrogatepass") + b"TypeLib"
    name += struct.pack(f"<{len(numbers)}H", *numbers) + row.public_key
    return name + bytes(len(name) % 2)
