"""Handlers that list the type names of an `[UnsafeAccessor]` method, and return its thunk for the resolved types."""

from domicile.corelib.reflection import accessors
from domicile.engine.handler_registry import query_handler
from domicile.linker.data import Record
from domicile.native.symbols import Symbol, SymbolKind
from domicile.typesystem.accessors import get_accessor_type_names, resolve_accessor
from domicile.typesystem.members import Method
from domicile.typesystem.types import Type


@query_handler(accessors.query_accessor)
def _describe_accessor(method: Method) -> Record:
    return Record(accessors.Accessor, method=method, type_names=list(get_accessor_type_names(method).values()))


@query_handler(accessors.query_accessor_thunk)
def _get_accessor_thunk(method: Method, resolved_types: tuple[Type, ...]) -> Symbol:
    resolve_accessor(method, resolved_types)
    return SymbolKind.THUNK.make_symbol("accessor", method.key, *[type_.key for type_ in resolved_types])
