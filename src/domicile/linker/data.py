"""Serialisation of Python values into data units, using the struct layouts that native Python declares."""

import struct
from collections.abc import Sequence
from typing import Any

from domicile.linker.units import SELF, Area, Relocation, RelocationKind, Unit
from domicile.native import types as nt
from domicile.native.objects import Entry
from domicile.native.primitives import WORD_BYTES
from domicile.native.symbols import Symbol, SymbolKind, get_handle_symbol, get_method_symbol, get_type_object_symbol
from domicile.typesystem.keys import Entity
from domicile.typesystem.layout import align_up
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import Type

_FLOAT_FORMATS = {32: "<f", 64: "<d"}


class Record:
    """The value of a `Struct`. Omitted fields are zero."""

    def __init__(self, layout: type, /, **fields: Any) -> None:
        self.layout = layout
        self.fields = fields


class DataWriter:
    """Builds one data unit. A pointer's target is appended to the same unit, unless the target has a symbol.

    | Declared as            | Given as                                                            |
    |------------------------|---------------------------------------------------------------------|
    | a number               | a number                                                            |
    | a `Struct`             | a `Record`                                                          |
    | a handle               | the type, method, field or module; a tuple of types for `TypeList`  |
    | `Items`, `Ptr`         | a list, or `bytes` where the items are bytes                        |
    | `bytes`                | `bytes`, to which a NUL is added                                    |
    | a managed reference    | a `str` for its literal, or a type for its `RuntimeType`            |
    | any word               | a `Symbol`, a plain integer, or None for zero                       |
    """

    def __init__(self) -> None:
        self._content = bytearray()
        self._relocations: list[Relocation] = []

    def build_unit(self) -> Unit:
        return Unit(Area.DATA.value, len(self._content), bytes(self._content), tuple(self._relocations))

    def reserve_bytes(self, size: int) -> int:
        start = align_up(len(self._content), WORD_BYTES)
        self._content += bytes(start + size - len(self._content))
        return start

    def append_record(self, record: Record) -> int:
        """Append `record` and return its offset. Its last field may be a flexible array."""
        layout = nt.get_struct_layout(record.layout)
        size = layout.size
        for name, value in record.fields.items():
            offset, type_ = layout.members[name]
            if isinstance(type_, nt.InlineStorage) and isinstance(type_.address, nt.Pointer):
                size = max(size, offset + _compute_byte_count(type_.address.item, value))
        start = self.reserve_bytes(size)
        self.write_record(start, record)
        return start

    def write_record(self, start: int, record: Record) -> None:
        members = nt.get_struct_layout(record.layout).members
        for name, value in record.fields.items():
            self.write_value(start + members[name].offset, members[name].type, value)

    def write_value(self, offset: int, type_: nt.NativeType, value: Any) -> None:
        if value is None:
            return
        if isinstance(type_, nt.InlineStorage):
            if isinstance(type_.address, nt.Pointer):
                self._write_items(offset, type_.address.item, value)
            else:
                self.write_record(offset, value)
        elif isinstance(type_, nt.Float):
            struct.pack_into(_FLOAT_FORMATS[type_.bits], self._content, offset, value)
        elif isinstance(value, int):
            self._content[offset : offset + type_.size] = (value % (1 << 8 * type_.size)).to_bytes(type_.size, "little")
        else:
            self._relocations.append((offset, RelocationKind.ABSOLUTE.value, *self._get_target_symbol(type_, value)))

    def _write_items(self, start: int, item: nt.NativeType, values: Sequence[Any]) -> None:
        if isinstance(values, bytes):
            self._content[start : start + len(values)] = values
            return
        for index, value in enumerate(values):
            self.write_value(start + index * item.size, item, value)

    def _get_target_symbol(self, type_: nt.NativeType, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            return value
        if isinstance(value, Record):
            return Symbol(SELF, self.append_record(value))
        if isinstance(type_, nt.Reference):
            return get_type_object_symbol(value) if isinstance(value, Type) else SymbolKind.LITERAL.make_symbol(value)
        if isinstance(type_, nt.Pointer):
            start = self.reserve_bytes(_compute_byte_count(type_.item, value) + isinstance(value, bytes))
            self._write_items(start, type_.item, value)
            return Symbol(SELF, start)
        if isinstance(type_, nt.CountedArray):
            start = self.reserve_bytes(WORD_BYTES + _compute_byte_count(type_.item, value))
            self.write_value(start, nt.WORD, _compute_byte_count(type_.item, value) // type_.item.size)
            self._write_items(start + WORD_BYTES, type_.item, value)
            return Symbol(SELF, start)
        if isinstance(value, Method | ArrayMethod) and type_ in (nt.WORD, nt.StructAddress(Entry)):
            return get_method_symbol(value)
        if isinstance(value, Entity | tuple):
            return get_handle_symbol(value)
        raise TypeError(f"`value` must be of type {type_}, not {value!r}")


def _compute_byte_count(item: nt.NativeType, values: Sequence[Any]) -> int:
    return len(values) * (1 if isinstance(values, bytes) else item.size)


def build_data_unit(record: Record) -> Unit:
    writer = DataWriter()
    writer.append_record(record)
    return writer.build_unit()


def build_bytes_unit(content: bytes) -> Unit:
    return Unit(Area.DATA.value, len(content), content)
