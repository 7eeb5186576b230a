"""Handlers that decide whether reflection may instantiate a type, and select its constructor."""

from domicile.compiler.objects import is_initialized_precisely
from domicile.corelib.reflection import activation
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadArgument, Inaccessible, NotSupported
from domicile.engine.handlers.reflection.types import create_array_type
from domicile.linker.data import Record
from domicile.metadata.flags import ElementType as E
from domicile.native.symbols import Symbol, SymbolKind, get_method_symbol, get_object_entry_symbol
from domicile.typesystem.errors import LoadError, MissingMethod
from domicile.typesystem.types import ArrayType, NamedType, Type

_UNSUPPORTED = "Type is not supported."


def _require_creatable(type_: Type, unsupported_error: type[LoadError], abstract_error: type[LoadError]) -> NamedType:
    """Return `type_` if it can be instantiated.

    Raise `abstract_error` for an interface or an abstract class, and `unsupported_error` for a string or a type that is
    not a `NamedType`. The error classes are parameters, since CoreLib's callers document different exceptions.
    """
    if type_.is_void or type_.is_delegate:
        raise BadArgument(_UNSUPPORTED)
    if not isinstance(type_, NamedType):
        raise unsupported_error(_UNSUPPORTED)
    if type_.element is E.STRING:
        raise unsupported_error("Uninitialized Strings cannot be created.")
    if type_.is_interface:
        raise abstract_error("Cannot create an instance of an interface.")
    if type_.is_abstract:
        raise abstract_error("Cannot create an abstract class.")
    if type_.is_open:
        raise Inaccessible("Cannot create a type for which Type.ContainsGenericParameters is true.")
    return type_


@query_handler(activation.query_activation_info)
def _get_activation_info(type_: Type) -> Record:
    constructor = _require_creatable(type_, MissingMethod, MissingMethod).default_constructor
    if not constructor:
        if not type_.is_value_type:
            raise MissingMethod("No parameterless constructor defined.")
        return Record(activation.ActivationInfo, is_public=True)
    return Record(
        activation.ActivationInfo,
        object_constructor=get_object_entry_symbol(constructor),
        value_constructor=get_method_symbol(constructor) if type_.is_value_type else None,
        is_public=constructor.is_public,
    )


@query_handler(activation.query_allocated_type)
def _get_allocated_type(type_: Type) -> Type:
    if _require_creatable(type_, BadArgument, Inaccessible).is_byref_like:
        raise NotSupported("Cannot create boxed ByRef-like values.")
    return type_.arguments[0] if type_.is_nullable else type_


@query_handler(activation.query_class_initializer)
def _find_initializer(type_: Type) -> Symbol | None:
    has_initializer = isinstance(type_, NamedType) and not type_.is_open and type_.initializer
    return SymbolKind.INITIALIZER.make_symbol(type_.key) if has_initializer else None


@query_handler(activation.query_precise_initializers)
def _get_precise_initializers(type_: Type) -> list[Symbol]:
    precise_types = [
        ancestor
        for ancestor in type_.ancestry
        if isinstance(ancestor, NamedType) and is_initialized_precisely(ancestor)
    ]
    return [initializer for initializer in map(_find_initializer, precise_types) if initializer]


@query_handler(activation.query_array_type)
def _get_created_array_type(type_: Type, shape: int, is_array_type: bool) -> Type:
    item = type_.item if is_array_type and isinstance(type_, ArrayType) else type_
    if item.is_open:
        raise NotSupported("Cannot create arrays of open type.")
    if item.element is E.BYREF:
        raise NotSupported(_UNSUPPORTED)
    if item.is_byref_like:
        raise NotSupported("Cannot create arrays of ByRef-like values.")
    if item.is_void:
        raise NotSupported("Arrays of System.Void are not supported.")
    return create_array_type(item, shape)
