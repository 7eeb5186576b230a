"""Parsing of a key into the module, type or member that it identifies.

Compiled code refers to entities by key, so a key contains no addresses: only module ids and row numbers.

    module      {id}                       method      TYPE:row  TYPE:row<TYPE,...>
    definition  {id}row                    field       TYPE.row
    instance    {id}row<TYPE,...>          parameter   !{id}row
    array       TYPE[]  TYPE[rank]         pointer     TYPE*  TYPE&  (convention,RESULT,PARAMETER,...)
"""

import re

from domicile.metadata import schema
from domicile.metadata.schema import Table, make_token
from domicile.typesystem.members import ArrayMethod, Field, Method, Signature
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, NamedType, Type
lazy from domicile.typesystem.system import TypeSystem

Entity = Module | Type | Method | ArrayMethod | Field

_LEXEME = re.compile(r"\{[^}]*\}|[0-9a-f]+|.", re.DOTALL)


def resolve_key(system: TypeSystem, key: str) -> Entity:
    return _Parser(system, key).parse_entity()


class _Parser:
    def __init__(self, system: TypeSystem, key: str) -> None:
        self._system = system
        self._remaining: list[str] = ["", *reversed(_LEXEME.findall(key))]

    def _accept_lexeme(self, lexeme: str) -> bool:
        matches = self._remaining[-1] == lexeme
        if matches:
            self._remaining.pop()
        return matches

    def _parse_number(self) -> int:
        return int(self._remaining.pop(), 16)

    def _parse_module(self) -> Module:
        return self._system.get_module(self._remaining.pop()[1:-1])

    def _parse_type_list(self, terminator: str) -> list[Type]:
        types = []
        while not self._accept_lexeme(terminator):
            self._accept_lexeme(",")
            types.append(self._parse_type())
        return types

    def parse_entity(self) -> Entity:
        if len(self._remaining) == 2:
            return self._parse_module()
        owner = self._parse_type()
        if not self._remaining[-1]:
            return owner
        is_field, row = self._remaining.pop() == ".", self._parse_number()
        if isinstance(owner, ArrayType):
            return owner.methods[row]
        assert isinstance(owner, NamedType)
        if is_field:
            return owner.get_field_by_token(make_token(Table.FIELD, row))
        method = owner.get_method_by_token(make_token(Table.METHOD_DEF, row))
        return method.instantiate_method(*self._parse_type_list(">")) if self._accept_lexeme("<") else method

    def _parse_type(self) -> Type:
        type_ = self._parse_base_type()
        while True:
            if self._accept_lexeme("*"):
                type_ = type_.pointer
            elif self._accept_lexeme("&"):
                type_ = type_.byref
            elif self._accept_lexeme("["):
                type_ = self._system.get_array_type(
                    type_, 0 if self._remaining[-1] == "]" else int(self._remaining.pop())
                )
                self._accept_lexeme("]")
            else:
                return type_

    def _parse_base_type(self) -> Type:
        if self._accept_lexeme("("):
            convention = self._parse_number()
            result, *parameters = self._parse_type_list(")")
            return self._system.get_function_pointer_type(Signature(convention, result, tuple(parameters)))
        if self._accept_lexeme("!"):
            module = self._parse_module()
            row = module.tables[schema.GenericParamRow][make_token(Table.GENERIC_PARAM, self._parse_number())]
            return module.get_generic_parameters(row.owner)[row.number]
        definition = self._parse_module().get_type_definition(make_token(Table.TYPE_DEF, self._parse_number()))
        return definition.instantiate_type(*self._parse_type_list(">")) if self._accept_lexeme("<") else definition
