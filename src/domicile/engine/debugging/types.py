"""DWARF descriptions of .NET types, with which a debugger prints variables."""

import re
from collections import deque
from contextlib import suppress

from domicile.compiler.arrays import get_data_offset
from domicile.errors import Error
from domicile.linker.dwarf import Entry, Tag, encode_count_expression
from domicile.metadata import schema
from domicile.metadata.flags import ElementType as E
from domicile.native.objects import ArrayHeader, StringHeader
from domicile.native.types import get_member_offset
from domicile.typesystem.layout import get_inline_array_length, get_instance_layout, get_layout
from domicile.typesystem.load_contexts import BindRequired
from domicile.typesystem.members import Field
from domicile.typesystem.types import ArrayType, NamedType, PointerType, Type

# Generating debug information must never fail the program, or resolve an assembly before the program does.
LOAD_ERRORS = Error, BindRequired
MAX_REFERENCE_DEPTH = 4  # Types that are more references away from a variable are only declared.

_BOOLEAN, _FLOAT, _SIGNED, _UNSIGNED, _UNICODE = 0x02, 0x04, 0x05, 0x07, 0x10
_PRIMITIVES = {
    E.BOOLEAN: ("bool", _BOOLEAN),
    E.CHAR: ("char16_t", _UNICODE),
    E.I1: ("sbyte", _SIGNED),
    E.U1: ("byte", _UNSIGNED),
    E.I2: ("short", _SIGNED),
    E.U2: ("ushort", _UNSIGNED),
    E.I4: ("int", _SIGNED),
    E.U4: ("uint", _UNSIGNED),
    E.I8: ("long", _SIGNED),
    E.U8: ("ulong", _UNSIGNED),
    E.I: ("nint", _SIGNED),
    E.U: ("nuint", _UNSIGNED),
    E.R4: ("float", _FLOAT),
    E.R8: ("double", _FLOAT),
}
# How C# names the field behind a property, a primary constructor's parameter, or a local of an async method.
_GENERATED_FIELD_NAME = re.compile(r"<(\w+)>(?:k__BackingField|P|5__\d+)")


def _get_field_type(field: Field) -> Type:
    """Return the type of `field`, or `object` for a reference type whose assembly is missing."""
    with suppress(*LOAD_ERRORS):
        return field.type
    return field.stored_type


class DebugTypes:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._entries_by_type: dict[Type, Entry] = {}
        self._pending: deque[tuple[Type, Entry, int]] = deque()

    def _add_entry(self, tag: Tag, *children: Entry) -> Entry:
        self.entries.append(Entry(tag, children=list(children)))
        return self.entries[-1]

    def get_entry(self, type_: Type, depth: int = 0) -> Entry:
        """Return the entry for a variable or field of `type_` that is `depth` references away from a variable.

        `complete_entries` fills in the structures that it references.
        """
        if type_ not in self._entries_by_type:
            self._entries_by_type[type_] = self._describe_type(type_, depth)
        return self._entries_by_type[type_]

    def _describe_type(self, type_: Type, depth: int) -> Entry:
        size = get_layout(type_).size
        if type_.is_primitive:
            name, encoding = _PRIMITIVES[type_.element]
            return self._add_entry(Tag.BASE_TYPE).set_attributes(name=name, encoding=encoding, byte_size=size)
        if isinstance(type_, PointerType) and not type_.target.is_void:
            tag = Tag.REFERENCE if type_.element is E.BYREF else Tag.POINTER
            return self._add_entry(tag).set_attributes(byte_size=size, type=self.get_entry(type_.target, depth))
        if isinstance(type_, NamedType) and type_.is_enum:
            enumeration = self._add_entry(Tag.ENUMERATION, *self._describe_enumerators(type_))
            return enumeration.set_attributes(name=str(type_), byte_size=size, type=self.get_entry(type_.underlying))
        if not type_.is_value_type and not type_.is_reference:
            return self._add_entry(Tag.POINTER).set_attributes(byte_size=size)
        structure = self._add_entry(Tag.STRUCTURE).set_attributes(name=str(type_))
        if type_.is_value_type:  # A struct may contain a pointer to itself, so its fields are deferred too.
            self._pending.appendleft((type_, structure, depth))
            return structure
        self._pending.append((type_, structure, depth + 1))
        return self._add_entry(Tag.POINTER).set_attributes(byte_size=size, type=structure)

    def _describe_enumerators(self, type_: NamedType) -> list[Entry]:
        constants, is_signed = (
            type_.module.tables[schema.ConstantRow],
            _PRIMITIVES[type_.underlying.element][1] == _SIGNED,
        )
        return [
            Entry(Tag.ENUMERATOR).set_attributes(
                name=field.name, const_value=int.from_bytes(row.value[:8], "little", signed=is_signed)
            )
            for field in type_.fields
            for row in constants.where("parent", field.token)
        ]

    def complete_entries(self) -> list[Entry]:
        # A struct can name ever larger instantiations of itself through pointers, so those count as steps too.
        while self._pending:
            type_, structure, depth = self._pending.popleft()
            try:
                if depth <= MAX_REFERENCE_DEPTH or (type_.is_value_type and depth <= 2 * MAX_REFERENCE_DEPTH):
                    self._add_members(type_, structure, depth)
                    continue
            except LOAD_ERRORS:
                pass
            structure.set_attributes(declaration=True)
        return self.entries

    def _add_members(self, type_: Type, structure: Entry, depth: int) -> None:
        integer, length = (
            self.get_entry(type_.system.get_primitive_type(E.I4)),
            get_member_offset(ArrayHeader, "length"),
        )
        if isinstance(type_, ArrayType) or type_.element is E.STRING:
            is_array = isinstance(type_, ArrayType)
            item = type_.item if isinstance(type_, ArrayType) else type_.system.get_primitive_type(E.CHAR)
            size = get_data_offset(type_) if isinstance(type_, ArrayType) else get_member_offset(StringHeader, "chars")
            items = self._add_array(self.get_entry(item, depth), encode_count_expression(size - length))
            members = [("Length", integer, length), ("Items" if is_array else "Text", items, size)]
        else:
            assert isinstance(type_, NamedType)
            size, members = get_instance_layout(type_).size, self.describe_fields(type_, depth)
        structure.set_attributes(byte_size=size).children = [
            Entry(Tag.MEMBER).set_attributes(name=name, type=entry, data_member_location=offset)
            for name, entry, offset in members
        ]

    def describe_fields(self, type_: NamedType, depth: int = 0) -> list[tuple[str, Entry, int]]:
        """Return the name, type entry and offset of each instance field of `type_`.

        `depth` is the number of references between a variable and `type_`.
        """
        owners = (
            [type_]
            if type_.is_value_type
            else [ancestor for ancestor in type_.ancestry if isinstance(ancestor, NamedType)]
        )
        inline_length, fields = type_.is_value_type and get_inline_array_length(type_), []
        for owner in owners:  # Declared fields come first, since they hide inherited ones of the same name.
            for field, offset in sorted(get_instance_layout(owner).offsets.items(), key=lambda pair: pair[0].token):
                field_type = _get_field_type(field)
                entry = self.get_entry(field_type, depth + isinstance(field_type, PointerType))
                name = "self" if field.name == "<>4__this" else _GENERATED_FIELD_NAME.sub(r"\1", field.name)
                fields.append((name, self._add_array(entry, inline_length) if inline_length else entry, offset))
        return fields

    def _add_array(self, item: Entry, count: int | bytes) -> Entry:
        return self._add_entry(Tag.ARRAY, Entry(Tag.SUBRANGE).set_attributes(count=count)).set_attributes(type=item)
