"""Symbols, by which units refer to each other: one character for the kind, followed by a key."""

import json
from enum import StrEnum
from typing import Any, NamedTuple

from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import Declaration, Linkage
from domicile.native.objects import TYPE_DESC_TAG, MethodTable, TypeDesc
from domicile.native.types import get_member_offset
from domicile.typesystem.keys import Entity
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type
from domicile.typesystem.validation import require_loadable

_SEPARATOR = "\0"  # Between the keys of a symbol that has several.


class SymbolKind(StrEnum):
    # Code. Each has a permanent stub, and is compiled when the stub is first called.
    METHOD = "m"
    UNBOXING = "u"  # A value type's method, entered with a box as `this`.
    NATIVE = "n"
    THUNK = "x"
    # Code that is compiled as soon as it is linked, since a stub needs a context and the bootstrap code.
    EAGER_NATIVE = "k"
    EAGER_THUNK = "y"
    # Handles.
    TYPE = "t"
    METHOD_HANDLE = "h"
    FIELD_HANDLE = "f"
    MODULE_HANDLE = "d"
    TYPE_LIST = "v"
    QUERY = "q"
    # Other data.
    QUERY_RESULT = "a"
    BYTES = "b"
    C_FUNCTION = "c"
    FAILURE = "e"
    FIELD_DATA = "r"
    INITIALIZER = "i"
    LITERAL = "l"
    PINVOKE = "p"
    PROFILE = "o"
    STATE = "g"
    STATICS = "s"
    BRANCH_COUNTERS = "z"
    THREAD_STATICS = "w"

    def make_symbol(self, *keys: str) -> Symbol:
        return Symbol(self.value + _SEPARATOR.join(keys))


NATIVE_KINDS = frozenset({SymbolKind.NATIVE, SymbolKind.EAGER_NATIVE})
STUB_KINDS = frozenset({SymbolKind.METHOD, SymbolKind.UNBOXING, SymbolKind.NATIVE, SymbolKind.THUNK})


class Symbol(NamedTuple):
    name: str
    addend: int = 0


def get_symbol_kind(name: str) -> str:
    """Return the value of the `SymbolKind` of the symbol `name`, or an empty string if `name` is empty.

    The value is not converted to an enum member, since the linker calls this function for every relocation.
    """
    return name[:1]


def get_symbol_key(name: str) -> str:
    """Return the key of the symbol `name`, which may be a composite of several keys that `split_key` separates."""
    return name[1:]


def split_key(key: str) -> list[str]:
    return key.split(_SEPARATOR)


def split_first_key(key: str) -> tuple[str, str]:
    """Return the first key in `key`, such as a thunk's name or a failure's exception type, and the remainder."""
    first_key, _, remainder = key.partition(_SEPARATOR)
    return first_key, remainder


def has_multiple_keys(name: str) -> bool:
    return _SEPARATOR in name


def append_key(name: str, key: object) -> str:
    """Return the symbol `name` with `key` as a further key, which distinguishes a version of its unit."""
    return f"{name}{_SEPARATOR}{key}"


def parse_query_key(key: str) -> tuple[str, list[Any]]:
    """Return the query name and the arguments in `key`, the key of a `QUERY_RESULT` symbol."""
    query_name, *arguments = json.loads(split_first_key(key)[0])
    return query_name, arguments


def parse_counter_count(key: str) -> int:
    """Return the number of counters in `key`, the key of a `BRANCH_COUNTERS` symbol."""
    return int(key.rpartition(_SEPARATOR)[2])


def has_method_table(type_: Type) -> bool:
    return type_.element not in (E.PTR, E.BYREF, E.FNPTR, E.VAR, E.MVAR)


def get_handle_symbol(entity: Entity | tuple[Type, ...]) -> Symbol:
    if isinstance(entity, Type):
        require_loadable(entity)
        return Symbol(SymbolKind.TYPE + entity.key, 0 if has_method_table(entity) else TYPE_DESC_TAG)
    if isinstance(entity, tuple):
        return SymbolKind.TYPE_LIST.make_symbol(*[type_.key for type_ in entity])
    if isinstance(entity, Module):
        return SymbolKind.MODULE_HANDLE.make_symbol(entity.key)
    return (SymbolKind.FIELD_HANDLE if isinstance(entity, Field) else SymbolKind.METHOD_HANDLE).make_symbol(entity.key)


def get_type_object_symbol(type_: Type) -> Symbol:
    require_loadable(type_)
    descriptor = MethodTable if has_method_table(type_) else TypeDesc
    return Symbol(SymbolKind.TYPE + type_.key, get_member_offset(descriptor, "type_object"))


def get_field_data_symbol(field: Field) -> Symbol:
    """Return the symbol of the RVA data of `field`.

    Roslyn emits constant data in the code section. Any other section is linked whole, since its fields may overlap.
    """
    file = field.module.file.pe
    section = file.get_section(field.rva)
    if section is file.get_section(file.metadata.rva):
        return SymbolKind.FIELD_DATA.make_symbol(field.module.key, str(field.rva), str(get_layout(field.type).size))
    section_symbol = SymbolKind.FIELD_DATA.make_symbol(field.module.key, str(section.rva), str(section.virtual_size))
    return section_symbol._replace(addend=field.rva - section.rva)


def get_method_symbol(method: Method | ArrayMethod) -> Symbol:
    return Symbol(SymbolKind.METHOD + method.key)


def get_object_entry_symbol(method: Method) -> Symbol:
    """Return the entry point of `method` for a caller that passes an object as `this`: a virtual or delegate call."""
    is_boxed = method.owner.is_value_type and not method.is_static
    return SymbolKind.UNBOXING.make_symbol(method.key) if is_boxed else get_method_symbol(method)


def get_native_symbol(declaration: Declaration) -> Symbol:
    if declaration.linkage is Linkage.C_FUNCTION:
        return SymbolKind.C_FUNCTION.make_symbol(declaration.function.__name__)
    is_eager = declaration.is_bootstrap or declaration.linkage is Linkage.C_ENTRY
    return (SymbolKind.EAGER_NATIVE if is_eager else SymbolKind.NATIVE).make_symbol(declaration.name)
