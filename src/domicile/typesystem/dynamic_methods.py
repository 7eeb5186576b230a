"""The module of one `DynamicMethod`. Its tokens are indexes into the token table of its descriptor."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from domicile.metadata import schema
from domicile.metadata import signatures as sig
from domicile.metadata.body import MethodBody, read_clauses
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MemberAccess, MethodAttributes, MethodImplAttributes
from domicile.metadata.in_memory import InMemoryFile
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.schema import GLOBAL_TYPE, Table, make_token, row_of, table_of
from domicile.metadata.writer.blobs import SignatureWriter, method_body
from domicile.typesystem import keys
from domicile.typesystem.builder_modules import create_manifest_row
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method, Signature
from domicile.typesystem.modules import NO_CONTEXT, Module
from domicile.typesystem.trust import TrustLevel
from domicile.typesystem.types import Type
lazy from domicile.typesystem.load_contexts import LoadContext

DYNAMIC_METHOD_TOKEN = make_token(Table.METHOD_DEF, 1)
_PUBLIC_STATIC = MemberAccess.PUBLIC | MethodAttributes.STATIC


class TokenKind(IntEnum):
    """The kind of entity that a token of a dynamic method references."""

    NONE = 0
    ENTITY = 1  # The value is the entity's key.
    STRING = 2
    SIGNATURE = 3
    SELF = 4
    CALLEE = 5  # Another dynamic method, bound when called. The value has the keys of its signature's types.


class DynamicMethodDescriptor(NamedTuple):
    host: str  # The key of the module that the method is associated with.
    trust_level: int  # The `TrustLevel` of the code that emitted the method.
    name: str
    signature: bytes
    max_stack: int
    init_locals: bool
    code: bytes
    locals: bytes
    clauses: bytes  # Encoded as the data section of a method body.
    types: tuple[str, ...]  # The key of the type for each TypeRef in its signatures.
    tokens: tuple[tuple[int, Any], ...]

    @property
    def keys(self) -> list[str]:
        entities = [value for kind, value in self.tokens if kind == TokenKind.ENTITY]
        callee_keys = [key for kind, value in self.tokens if kind == TokenKind.CALLEE for key in value]
        return [self.host, *self.types, *entities, *callee_keys]

    def map_keys(self, transform: Callable[[str], str]) -> DynamicMethodDescriptor:
        def map_token_value(kind: int, value: Any) -> Any:
            if kind == TokenKind.CALLEE:
                return tuple(map(transform, value))
            return transform(value) if kind == TokenKind.ENTITY else value

        tokens = tuple([(kind, map_token_value(kind, value)) for kind, value in self.tokens])
        return self._replace(host=transform(self.host), types=tuple(map(transform, self.types)), tokens=tokens)


class DynamicModule(Module):
    """A module whose global type has the dynamic method, followed by a bodiless method for each dynamic callee."""

    is_emitted = True

    def __init__(self, load_context: LoadContext, module_id: str, descriptor: DynamicMethodDescriptor) -> None:
        file = InMemoryFile()
        super().__init__(load_context, file, module_id, is_framework=False)
        self.descriptor = descriptor
        self.is_trusted = descriptor.trust_level == TrustLevel.TRUSTED
        self.callees: dict[int, int] = {}  # The token index of each callee, by MethodDef.
        self._types = list(descriptor.types)
        self._methods = {
            index: DYNAMIC_METHOD_TOKEN for index, (kind, _) in enumerate(descriptor.tokens) if kind == TokenKind.SELF
        }
        tables = file.tables
        tables.add_row(create_manifest_row(descriptor.name))
        tables.add_row(schema.TypeDefRow(0, "dynamicClass", "", 0, 0, 0))
        clauses = read_clauses(file.pe, file.pe.append_content(descriptor.clauses)) if descriptor.clauses else ()
        variables = tables.add_row(schema.StandAloneSigRow(descriptor.locals)) if descriptor.locals else 0
        rva = file.pe.append_content(
            method_body(MethodBody(descriptor.code, descriptor.max_stack, variables, descriptor.init_locals, clauses))
        )
        flags = MethodImplAttributes.NO_INLINING
        tables.add_row(
            schema.MethodDefRow(rva, flags, _PUBLIC_STATIC, descriptor.name, descriptor.signature, 0), GLOBAL_TYPE
        )
        for index, (kind, value) in enumerate(descriptor.tokens):
            if kind == TokenKind.STRING:
                tables.user_strings[make_token(Table.USER_STRING, index)] = value
            elif kind == TokenKind.CALLEE:
                row = schema.MethodDefRow(0, 0, _PUBLIC_STATIC, "callee", self._encode_callee_signature(value), 0)
                self._methods[index] = tables.add_row(row, GLOBAL_TYPE)
                self.callees[self._methods[index]] = index

    def _encode_callee_signature(self, type_keys: tuple[str, ...]) -> bytes:
        first = make_token(Table.TYPE_REF, len(self._types) + 1)
        self._types += type_keys
        result, *parameters = [sig.NamedSig(E.CLASS, first + number) for number in range(len(type_keys))]
        return SignatureWriter().method(sig.MethodSig(0, 0, result, tuple(parameters)))

    @property
    def dynamic_method(self) -> Method:
        return self.global_type.get_method_by_token(DYNAMIC_METHOD_TOKEN)

    @property
    def host(self) -> Module:
        return self.system.get_module(self.descriptor.host[1:-1])

    def _get_token_value(self, token: int, expected_kind: TokenKind) -> Any:
        tokens = self.descriptor.tokens
        if row_of(token) >= len(tokens) or tokens[row_of(token)][0] != expected_kind:
            raise InvalidProgram(
                f"the token {token:#010x} does not refer to a value of kind {expected_kind.name}: "
                + (
                    f"its kind is {TokenKind(tokens[row_of(token)][0]).name}"
                    if row_of(token) < len(tokens)
                    else f"the token table has {len(tokens)} entries"
                )
            )
        return tokens[row_of(token)][1]

    def resolve_type(self, token: int, context: GenericContext = NO_CONTEXT) -> Type:
        is_in_signature = table_of(token) == Table.TYPE_REF and 0 < row_of(token) <= len(self._types)
        key = self._types[row_of(token) - 1] if is_in_signature else self._get_token_value(token, TokenKind.ENTITY)
        entity = keys.resolve_key(self.system, key)
        if not isinstance(entity, Type):
            raise InvalidProgram(f"invalid token {token:#010x}: expected a type, found {entity}")
        return entity

    def resolve_call_signature(self, token: int, context: GenericContext) -> Signature:
        return self.resolve_signature(sig.method_signature(self._get_token_value(token, TokenKind.SIGNATURE)), context)

    def _load_member(self, token: int, context: GenericContext) -> Method | ArrayMethod | Field:
        if row_of(token) in self._methods:
            return self.global_type.get_method_by_token(self._methods[row_of(token)])
        entity = keys.resolve_key(self.system, self._get_token_value(token, TokenKind.ENTITY))
        if isinstance(entity, Module | Type):
            raise InvalidProgram(f"invalid token {token:#010x}: expected a member, found {entity}")
        return entity
