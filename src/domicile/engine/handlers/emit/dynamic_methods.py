"""Converts a dynamic method's message to a descriptor, and links handles for the descriptor."""

from typing import Any

from domicile.corelib.emit import dynamic_methods
from domicile.engine.driver import KIND_OFFSET_BIT, Engine
from domicile.engine.handler_registry import query_handler, request_handler
from domicile.engine.handlers.emit.serialization import DecodedMessage
from domicile.linker.data import DataWriter, Record
from domicile.linker.image import is_saved
from domicile.native import types as nt
from domicile.native.context import QueryResult
from domicile.native.declarations import get_qualified_name
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_symbol_key,
    split_key,
)
from domicile.typesystem.dynamic_methods import DYNAMIC_METHOD_TOKEN, DynamicMethodDescriptor, TokenKind
from domicile.typesystem.emitted import DYNAMIC_PREFIX, extract_module_ids, get_content_id, is_persistent
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module

MAX_PERSISTENT_CONTENTS = 2048
_TABLE_SYMBOL = SymbolKind.STATE + get_qualified_name(dynamic_methods.DynamicMethods)


def _decode_token(token_kind: int, value: Any) -> tuple[int, Any]:
    if token_kind == TokenKind.CALLEE:
        return token_kind, tuple(split_key(get_symbol_key(value.name)))
    return token_kind, get_symbol_key(value.name) if isinstance(value, Symbol) else value


def _decode_descriptor(message: DecodedMessage) -> DynamicMethodDescriptor:
    host, trust_level, name, signature, max_stack, init_locals, code, variables, clauses, *rest = message.items
    return DynamicMethodDescriptor(
        get_symbol_key(host.name),
        trust_level,
        name.decode(errors="surrogateescape"),
        signature,
        min(max_stack, 0xFFFF),
        bool(init_locals),
        code,
        variables,
        clauses,
        tuple([get_symbol_key(handle.name) for handle in message.referenced_handles]),
        tuple(map(_decode_token, rest[::2], rest[1::2], strict=True)),
    )


def _link_content(engine: Engine, module_id: str, variant: str, **fields: Any) -> int:
    module = SymbolKind.MODULE_HANDLE.make_symbol(f"{{{module_id}.0}}")
    writer, name = DataWriter(), SymbolKind.QUERY_RESULT.make_symbol(module.name, variant).name
    writer.write_value(
        writer.append_record(Record(QueryResult)),
        nt.WORD,
        Record(dynamic_methods.MethodContent, module=module, **fields),
    )
    engine.local_units[name] = writer.build_unit()
    try:
        return engine.image.link_symbol(name)
    finally:
        del engine.local_units[name]


@request_handler(dynamic_methods.define_content)
def _define_content(engine: Engine, address: int, hash_: int, attempt: int) -> int:
    image, emitted, message = engine.image, engine.system.emitted, DecodedMessage(engine, address)
    query_key, descriptor = (
        (KIND_OFFSET_BIT, image.link_symbol(_TABLE_SYMBOL), hash_, attempt, 0),
        _decode_descriptor(message),
    )
    if query_key in image.query_results:
        return engine.region.base + image.query_results[query_key]
    # A frame that may still call other dynamic methods must keep them alive, which requires an arena.
    has_callees = any(token_kind == TokenKind.CALLEE for token_kind, _ in descriptor.tokens)
    if (
        attempt == dynamic_methods.TRANSIENT
        or has_callees
        or len(emitted.persistent) >= MAX_PERSISTENT_CONTENTS
        or not is_persistent(descriptor)
    ):
        context = engine.arena_manager.open_context(is_collectible=True)
        engine.arena_manager.add_dependencies(context, extract_module_ids(*descriptor.keys))
        module_id = emitted.define_transient(descriptor, context)
        return engine.region.base + _link_content(
            engine, module_id, "", callee_capacity=len(descriptor.tokens) * has_callees
        )
    # The message contains offsets into this image, so no other image may share this result.
    result_offset = _link_content(
        engine, emitted.define_persistent(descriptor), f"{hash_:x}.{attempt}", message=message.content
    )
    if is_saved(result_offset):
        image.query_results[query_key] = result_offset
    return engine.region.base + result_offset


@query_handler(dynamic_methods.query_method_copy, cached=False)
def _get_method_copy(first: Module, number: int) -> Method:
    return first.system.get_module(f"{get_content_id(first.module_id)}.{number}").global_type.get_method_by_token(
        DYNAMIC_METHOD_TOKEN
    )


@query_handler(dynamic_methods.query_anonymous_host)
def _get_anonymous_host() -> Symbol:
    return SymbolKind.MODULE_HANDLE.make_symbol(f"{{{DYNAMIC_PREFIX}}}")
