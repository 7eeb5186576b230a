"""Serialises a `DynamicMethod` from its managed `Resolver` into a message."""

from typing import cast

from domicile.corelib.emit.serialization import Message
from domicile.corelib.reflection.objects import extend_type_list, get_type_handle
from domicile.metadata.body import SECTION_CLAUSES, SECTION_FAT
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import calls, managed, native
from domicile.native.objects import Handle, get_core_method_table, get_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    U32,
    WORD_BYTES,
    Managed,
    Ptr,
    external,
    get_char_pointer,
    get_data_pointer,
    keep_alive,
    take_address,
)
from domicile.runtime.domain import may_be_linked
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.libc import memmove
from domicile.typesystem.dynamic_methods import TokenKind

_INTERNAL_TYPE = 0x21  # In CoreLib's own signatures, a type's handle follows it.
_FOUR_BYTE_TYPE_REF = 0xC000_0001
_CLAUSE_BYTES = 24
_SECTION_HEADER_BYTES = 4


@managed("System.Reflection.Emit.DynamicMethod")
class DynamicMethod(Managed):
    _parameterTypes: list[object]
    _returnType: object


@managed("System.Reflection.Emit.VarArgMethod")
class VarArgMethod(Managed):
    m_dynamicMethod: DynamicMethod


@managed("System.Reflection.Emit.DynamicScope")
class DynamicScope(Managed):
    m_tokens: object


@managed("System.Reflection.Emit.DynamicResolver")
class Resolver(Managed):
    m_method: DynamicMethod
    m_scope: DynamicScope


@calls("System.Resolver::GetCodeInfo")
def _get_code_info(resolver: Resolver, max_stack: Ptr[I32], init_locals: Ptr[I32], clause_count: Ptr[I32]) -> list[U8]:
    external()


@calls("System.Resolver::GetLocalsSignature")
def _get_locals_signature(resolver: Resolver) -> list[U8]:
    external()


@calls("System.Resolver::GetRawEHInfo")
def _get_exception_section(resolver: Resolver) -> list[U8]:
    external()


@calls("System.Resolver::GetEHInfo")
def _read_clause(resolver: Resolver, number: I32, clause: Ptr[U8]) -> None:
    external()


@calls("System.Resolver::ResolveToken")
def _resolve_token(resolver: Resolver, token: I32, type_: Ptr[int], method: Ptr[int], field: Ptr[int]) -> None:
    external()


@calls("System.Reflection.Emit.DynamicScope::get_Item")
def _get_scope_item(scope: DynamicScope, token: I32) -> object:
    external()


@calls("System.Collections.ICollection::get_Count")
def _get_collection_count(collection: object) -> I32:
    external()


@native
def serialize_method(message: Message, signature: Ptr[U8], size: int, resolver: Resolver) -> None:
    _write_signature(message, signature, size)
    _write_body(message, resolver)
    for token in range(_get_collection_count(resolver.m_scope.m_tokens)):
        _write_token(message, resolver, token)


@native
def _write_signature(message: Message, signature: Ptr[U8], size: int) -> None:
    """Append the `size` bytes of `signature` to `message`, replacing each embedded type handle with a TypeRef.

    Handles are detected by value: no other eight bytes of a signature can form an address in the region.
    """
    rewritten = cast(list[U8], allocate_array(get_core_method_table("System.Byte[]"), size))
    position, length, handle = 0, 0, 0
    while position < size:
        if signature[position] == _INTERNAL_TYPE and position + WORD_BYTES < size:
            memmove(cast(int, take_address(handle)), cast(int, signature + position + 1), WORD_BYTES)
            if may_be_linked(handle):
                coded_token = _FOUR_BYTE_TYPE_REF | message.add_handle_reference(handle) << 2
                rewritten[length] = E.CLASS
                for index in range(4):
                    rewritten[length + 4 - index] = coded_token >> 8 * index
                position, length = position + 1 + WORD_BYTES, length + 5
                continue
        rewritten[length] = signature[position]
        position, length = position + 1, length + 1
    message.write_bytes(cast(int, get_data_pointer(rewritten)), length)
    keep_alive(rewritten)


@native
def _write_body(message: Message, resolver: Resolver) -> None:
    max_stack, init_locals, clause_count = 0, 0, 0
    code = _get_code_info(resolver, take_address(max_stack), take_address(init_locals), take_address(clause_count))
    message.write_number(max_stack).write_number(init_locals).write_array(code)
    variables = _get_locals_signature(resolver)
    _write_signature(message, get_data_pointer(variables), 0 if variables is NULL else len(variables))
    section = _get_exception_section(resolver) if clause_count else NULL
    if clause_count and section is NULL:
        size = _SECTION_HEADER_BYTES + clause_count * _CLAUSE_BYTES
        section = cast(list[U8], allocate_array(get_core_method_table("System.Byte[]"), size))
        cast(Ptr[U32], cast(int, get_data_pointer(section)))[0] = size << 8 | SECTION_CLAUSES | SECTION_FAT
        for number in range(clause_count):
            _read_clause(resolver, number, get_data_pointer(section) + _SECTION_HEADER_BYTES + number * _CLAUSE_BYTES)
    message.write_array(section)


@native
def _write_token(message: Message, resolver: Resolver, token: int) -> None:
    target = _get_scope_item(resolver.m_scope, token)
    if isinstance(target, VarArgMethod) and target.m_dynamicMethod:
        target = target.m_dynamicMethod
    if target is NULL:
        message.write_number(TokenKind.NONE).write_number(0)
    elif target is resolver.m_method:
        message.write_number(TokenKind.SELF).write_number(0)
    elif isinstance(target, DynamicMethod):
        # The callee may have no body yet, or may call this method, so only its signature is serialised.
        types = extend_type_list(NULL, get_type_handle(target._returnType))
        for parameter in target._parameterTypes:
            types = extend_type_list(types, get_type_handle(parameter))
        message.write_number(TokenKind.CALLEE).write_handle(types)
    elif get_method_table(target) is get_core_method_table("System.String"):
        message.write_number(TokenKind.STRING).write_chars(get_char_pointer(cast(str, target)), len(cast(str, target)))
    elif get_method_table(target) is get_core_method_table("System.Byte[]"):
        message.write_number(TokenKind.SIGNATURE)
        _write_signature(message, get_data_pointer(cast(list[U8], target)), len(cast(list[U8], target)))
    else:
        message.write_number(TokenKind.ENTITY).write_handle(resolve_token_handle(resolver, token))
    keep_alive(target)


@native
def resolve_token_handle(resolver: Resolver, token: int) -> Handle:
    """Return the handle for `token` in `resolver`. Handles are exact, so a member needs no declaring type."""
    type_, method, field = 0, 0, 0
    _resolve_token(resolver, token, take_address(type_), take_address(method), take_address(field))
    return cast(Handle, method or field or type_)
