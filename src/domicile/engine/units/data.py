"""Builds the unit of each kind of data symbol."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from domicile.compiler.interop.marshal_as import get_search_path
from domicile.engine.handler_registry import HANDLERS, UNCACHED_QUERIES
from domicile.engine.units.descriptors import build_descriptor_unit
from domicile.errors import BadImage
from domicile.linker.data import DataWriter, Record, build_bytes_unit, build_data_unit
from domicile.linker.units import Area, Unit
from domicile.native import types as nt
from domicile.native.context import (
    BRANCH_COUNTER_BYTES,
    Failure,
    Initializer,
    PInvokeImport,
    QueryResult,
    ThreadStaticBlock,
)
from domicile.native.declarations import REGISTRY
from domicile.native.objects import LiteralPrefix, ModuleHandle, StringHeader
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
    parse_counter_count,
    parse_query_key,
    split_first_key,
    split_key,
)
from domicile.runtime.call_profiling import CallProfile
from domicile.typesystem.errors import LoadError, MissingAssembly, UnloadableAssembly
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.layout import WORD_BYTES, get_statics_layout
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import NamedType

QueryArgument = int | str  # An integer, or the symbol name of a handle.

_BINDING_FAILURES = MissingAssembly.exception, UnloadableAssembly.exception


class DataBuilder(NamedTuple):
    build: Callable[[TypeSystem, str], Unit]
    is_cached: bool  # Caching pays off only if building the unit needs the type system.


DATA_BUILDERS: dict[str, DataBuilder] = {}


def _register_builder(
    *kinds: SymbolKind, is_cached: bool = False
) -> Callable[[Callable[[TypeSystem, str], Unit]], None]:
    return lambda build: DATA_BUILDERS.update(dict.fromkeys(kinds, DataBuilder(build, is_cached)))


def _resolve_key_first(build: Callable[[Any], Unit]) -> Callable[[TypeSystem, str], Unit]:
    return lambda system, key: build(resolve_key(system, key))


def _create_zeroed_unit(size: int, *, holds_references: bool, alignment: int = 16) -> Unit:
    return Unit((Area.ROOTS if holds_references else Area.ZEROED).value, size, alignment=alignment)


_register_builder(SymbolKind.TYPE, is_cached=True)(_resolve_key_first(build_descriptor_unit))


@_register_builder(SymbolKind.METHOD_HANDLE, SymbolKind.FIELD_HANDLE, SymbolKind.TYPE_LIST, SymbolKind.QUERY)
def _build_handle(system: TypeSystem, key: str) -> Unit:
    return _create_zeroed_unit(WORD_BYTES, holds_references=False, alignment=WORD_BYTES)


@_register_builder(SymbolKind.PROFILE)
def _build_call_profile(system: TypeSystem, key: str) -> Unit:
    return _create_zeroed_unit(nt.get_struct_layout(CallProfile).size, holds_references=False, alignment=WORD_BYTES)


@_register_builder(SymbolKind.BRANCH_COUNTERS)
def _build_branch_counters(system: TypeSystem, key: str) -> Unit:
    return _create_zeroed_unit(
        parse_counter_count(key) * BRANCH_COUNTER_BYTES, holds_references=False, alignment=BRANCH_COUNTER_BYTES
    )


@_register_builder(SymbolKind.MODULE_HANDLE)
def _build_module_handle(system: TypeSystem, key: str) -> Unit:
    return _create_zeroed_unit(nt.get_struct_layout(ModuleHandle).size, holds_references=True)


@_register_builder(SymbolKind.STATE)
def _build_state(system: TypeSystem, name: str) -> Unit:
    storage = nt.InlineStorage(nt.StructAddress(REGISTRY.states[name]), 0)
    return _create_zeroed_unit(storage.size, holds_references=nt.contains_references(storage), alignment=64)


@_register_builder(SymbolKind.STATICS, is_cached=True)
@_resolve_key_first
def _build_statics(type_: NamedType) -> Unit:
    layout = get_statics_layout(type_).shared
    return _create_zeroed_unit(
        layout.size, holds_references=bool(layout.references), alignment=max(layout.alignment, WORD_BYTES)
    )


@_register_builder(SymbolKind.THREAD_STATICS, is_cached=True)
@_resolve_key_first
def _build_thread_statics(type_: NamedType) -> Unit:
    return build_data_unit(Record(ThreadStaticBlock, size=get_statics_layout(type_).per_thread.size))


@_register_builder(SymbolKind.INITIALIZER, is_cached=True)
@_resolve_key_first
def _build_initializer(type_: NamedType) -> Unit:
    name = type_.name if type_.enclosing else type_.full_name
    return build_data_unit(Record(Initializer, code=type_.initializer, type_name=name))


@_register_builder(SymbolKind.FIELD_DATA, is_cached=True)
def _build_field_data(system: TypeSystem, key: str) -> Unit:
    module_key, rva, size = split_key(key)
    module = resolve_key(system, module_key)
    assert isinstance(module, Module)
    return build_bytes_unit(module.file.pe.read(int(rva), int(size)))


@_register_builder(SymbolKind.PINVOKE, is_cached=True)
@_resolve_key_first
def _build_pinvoke_import(method: Method) -> Unit:
    assert method.pinvoke
    library, entry_point = method.pinvoke_library, method.pinvoke.import_name or method.name
    return build_data_unit(
        Record(
            PInvokeImport,
            library=library.encode(errors="surrogateescape"),
            entry_point=entry_point.encode(errors="surrogateescape"),
            module=None if method.module.is_framework and library.startswith("libSystem.") else method.module,
            search_path=get_search_path(method.module, method),
        )
    )


@_register_builder(SymbolKind.BYTES)
def _build_c_string(system: TypeSystem, text: str) -> Unit:
    return build_bytes_unit(text.encode("latin-1") + b"\0")


@_register_builder(SymbolKind.LITERAL)
def _build_literal(system: TypeSystem, text: str) -> Unit:
    chars = text.encode("utf-16-le", "surrogatepass")
    string, writer = system.get_core_type("System.String"), DataWriter()
    writer.append_record(Record(LiteralPrefix))
    entry = writer.append_record(
        Record(StringHeader, method_table=string, length=len(chars) // 2, chars=chars + bytes(2))
    )
    return writer.build_unit()._replace(entry=entry)


@_register_builder(SymbolKind.FAILURE, is_cached=True)
def _build_failure(system: TypeSystem, key: str) -> Unit:
    name, message = split_first_key(key)
    exception = system.get_core_type(name)
    # The first quoted name in the message.
    assembly = message.partition("'")[2].partition("'")[0] if name in _BINDING_FAILURES else None
    constructor = exception.get_method(".ctor(String)" if assembly is None else ".ctor(String,String)")
    return build_data_unit(Record(Failure, type=exception, constructor=constructor, message=message, assembly=assembly))


def get_result_symbol(query_name: str, arguments: Sequence[QueryArgument]) -> Symbol:
    return SymbolKind.QUERY_RESULT.make_symbol(json.dumps([query_name, *arguments]))


def is_cached(name: str) -> bool:
    if (
        get_symbol_kind(name) == SymbolKind.QUERY_RESULT
        and parse_query_key(get_symbol_key(name))[0] in UNCACHED_QUERIES
    ):
        return False
    return DATA_BUILDERS[get_symbol_kind(name)].is_cached


def resolve_symbol(system: TypeSystem, name: str) -> Any:
    """Return the entity that the handle or entry symbol `name` identifies, or None."""
    kind, key = get_symbol_kind(name), get_symbol_key(name)
    if kind == SymbolKind.TYPE_LIST:
        return tuple([resolve_key(system, type_key) for type_key in split_key(key) if type_key])
    if kind == SymbolKind.LITERAL:
        return key
    if kind == SymbolKind.THUNK:
        thunk_name, entity_key = split_first_key(key)
        return resolve_key(system, entity_key) if thunk_name in ("virtual", "python callback") else None
    return resolve_key(system, key) if kind in _ENTITY_KINDS else None


_ENTITY_KINDS = frozenset(
    SymbolKind[name] for name in ("TYPE", "METHOD", "UNBOXING", "METHOD_HANDLE", "FIELD_HANDLE", "MODULE_HANDLE")
)


@_register_builder(SymbolKind.QUERY_RESULT, is_cached=True)
def _build_query_result(system: TypeSystem, key: str) -> Unit:
    query_name, arguments = parse_query_key(key)
    prototype = nt.get_prototype(REGISTRY.functions[query_name].function)
    try:
        entities = [
            _decode_word(argument, type_) if isinstance(argument, int) else resolve_symbol(system, argument)
            for argument, type_ in zip(arguments, prototype.parameters.values(), strict=True)
        ]
        return build_result_unit(query_name, HANDLERS[query_name](*entities))
    except (LoadError, BadImage) as error:
        exception = error.exception if isinstance(error, LoadError) else "System.BadImageFormatException"
        return build_data_unit(Record(QueryResult, failure=SymbolKind.FAILURE.make_symbol(exception, str(error))))


def build_result_unit(query_name: str, value: Any) -> Unit:
    result, writer = nt.get_prototype(REGISTRY.functions[query_name].function).result, DataWriter()
    writer.write_value(
        writer.append_record(Record(QueryResult)), nt.WORD if isinstance(result, nt.Number) else result, value
    )
    return writer.build_unit()


def _decode_word(word: int, type_: nt.NativeType) -> int | None:
    return bool(word) if type_ == nt.BOOLEAN else word if isinstance(type_, nt.Number) else None
