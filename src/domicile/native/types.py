"""The native types that annotations denote, and the layout of a `Struct`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, NamedTuple, NoReturn, TypeAliasType, get_args, get_origin, get_type_hints

from domicile.native.primitives import WORD_BYTES, Embedded, Items, Managed, Ptr, Struct, Width
from domicile.typesystem.layout import align_up


@dataclass(frozen=True)
class NativeType:
    @property
    def size(self) -> int:
        return WORD_BYTES

    @property
    def alignment(self) -> int:
        return self.size


@dataclass(frozen=True)
class Void(NativeType):
    returns: bool = True


@dataclass(frozen=True)
class Number(NativeType):
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8


@dataclass(frozen=True)
class Integer(Number):
    signed: bool = True


@dataclass(frozen=True)
class Boolean(Number):
    pass


@dataclass(frozen=True)
class Float(Number):
    pass


@dataclass(frozen=True)
class Pointer(NativeType):
    item: NativeType


@dataclass(frozen=True)
class CountedArray(NativeType):
    item: NativeType


@dataclass(frozen=True)
class StructAddress(NativeType):
    view: type


@dataclass(frozen=True)
class Reference(NativeType):
    """A managed reference. `view` is `object`, `str` or a `Managed` class."""

    view: type


@dataclass(frozen=True)
class Vector(Reference):
    item: NativeType


@dataclass(frozen=True)
class InlineStorage(NativeType):
    """A struct or array that is stored inline. Reading it yields its address."""

    address: StructAddress | Pointer
    count: int

    @property
    def size(self) -> int:
        if isinstance(self.address, Pointer):
            return self.count * self.address.item.size
        return get_struct_layout(self.address.view).size

    @property
    def alignment(self) -> int:
        if isinstance(self.address, Pointer):
            return self.address.item.alignment
        return get_struct_layout(self.address.view).alignment


VOID = Void()
WORD = Integer(64)
BOOLEAN = Boolean(8)
DOUBLE = Float(64)
C_STRING = Pointer(Integer(8, signed=False))
OBJECT = Reference(object)
STRING = Reference(str)

_BUILTIN_TYPES: dict[object, NativeType] = {
    type(None): VOID,
    NoReturn: Void(returns=False),
    int: WORD,
    bool: BOOLEAN,
    float: DOUBLE,
    bytes: C_STRING,
    object: OBJECT,
    str: STRING,
}


def resolve_native_type(annotation: Any) -> NativeType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(origin, TypeAliasType):
        return resolve_native_type(origin.__value__[arguments])
    if origin is Annotated:
        inner, marker = resolve_native_type(arguments[0]), arguments[1]
        if isinstance(marker, Width):
            return Float(marker.bits) if inner == DOUBLE else Integer(*marker)
        if isinstance(marker, Embedded) and isinstance(inner, StructAddress | Pointer):
            return InlineStorage(inner, marker.length)
    elif origin is list:
        return Vector(list, resolve_native_type(arguments[0]))
    elif origin in (Ptr, Items):
        return (Pointer if origin is Ptr else CountedArray)(resolve_native_type(arguments[0]))
    elif annotation in _BUILTIN_TYPES:
        return _BUILTIN_TYPES[annotation]
    elif isinstance(annotation, type):
        for base, resolved_type in (
            (Struct, StructAddress(annotation)),
            (Managed, Reference(annotation)),
            (IntEnum, WORD),
        ):
            if issubclass(annotation, base):
                return resolved_type
    raise TypeError(f"{annotation!r} is not a type of native Python: expected an annotation that maps to a NativeType")


class Member(NamedTuple):
    offset: int
    type: NativeType


class StructLayout(NamedTuple):
    members: dict[str, Member]
    size: int
    alignment: int


@cache
def get_declared_fields(view: type) -> dict[str, NativeType]:
    return {name: resolve_native_type(hint) for name, hint in get_type_hints(view, include_extras=True).items()}


@cache
def get_struct_layout(struct: type) -> StructLayout:
    """Return the layout of `struct` under the C ABI."""
    members, size, alignment = {}, 0, 1
    for name, type_ in get_declared_fields(struct).items():
        members[name] = Member(align_up(size, type_.alignment), type_)
        size = members[name].offset + type_.size
        alignment = max(alignment, type_.alignment)
    return StructLayout(members, align_up(size, alignment), alignment)


def get_member_offset(struct: type, name: str) -> int:
    return get_struct_layout(struct).members[name].offset


def contains_references(type_: NativeType) -> bool:
    if not isinstance(type_, InlineStorage):
        return isinstance(type_, Reference)
    if isinstance(type_.address, Pointer):
        return contains_references(type_.address.item)
    return any(map(contains_references, get_declared_fields(type_.address.view).values()))


class Prototype(NamedTuple):
    parameters: dict[str, NativeType]
    result: NativeType
    is_variadic: bool


@cache
def get_prototype(function: Callable[..., Any]) -> Prototype:
    hints = get_type_hints(function, include_extras=True)
    code = function.__code__
    parameters = {}
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        is_self = name == "self" and name not in hints
        parameters[name] = resolve_native_type(
            function.__globals__[function.__qualname__.split(".")[0]] if is_self else hints[name]
        )
    return Prototype(parameters, resolve_native_type(hints["return"]), bool(code.co_flags & inspect.CO_VARARGS))
