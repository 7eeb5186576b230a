"""DWARF descriptions of compiled methods. A unit has only IL offsets; lines and names are read from the PDB here."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from domicile.engine.debugging.types import LOAD_ERRORS, DebugTypes
from domicile.engine.handlers.source_lines import find_pdb
from domicile.errors import Error
from domicile.linker import dwarf
from domicile.linker.debug_maps import DebugMap
from domicile.linker.dwarf import Entry, Ranges, Row, SectionOffset, Tag
from domicile.linker.elf_writer import Section
from domicile.metadata.pdb import LocalScope, SequencePoint
from domicile.typesystem.members import Method
from domicile.typesystem.types import NamedType, Type

_CLOSURE_PREFIX = "CS$<>8__locals"


class CompiledMethod(NamedTuple):
    method: Method
    start: int  # The offset of the method's code in its section.
    end: int
    map: DebugMap


def get_source_path(point: SequencePoint) -> str:
    """Return the file of `point` with forward slashes, so that gdb can match the base name of a Windows path."""
    return point.file.replace("\\", "/")


def build_debug_sections(text: Section, methods: Sequence[CompiledMethod]) -> list[Section]:
    """Return the DWARF sections for `methods`, whose code is in the section `text`.

    `methods` must be sorted by address.
    """
    if not methods:
        return []
    types = DebugTypes()
    functions = [_MethodDescriber(text, method, types).describe_function() for method in methods]
    name = methods[0].method.module.file.name.name
    return dwarf.build_unit_sections(name, text, methods[0].start, functions, types.complete_entries())


class _MethodDescriber:
    def __init__(self, text: Section, compiled: CompiledMethod, types: DebugTypes) -> None:
        self._text, self._types = text, types
        self._method, self._start, self._end, (rows, self._variables) = compiled
        first = next((index for index, (_, _, is_start) in enumerate(rows) if is_start), len(rows))
        self._rows = [(self._start + distance, il_offset, is_start) for distance, il_offset, is_start in rows[first:]]
        self._points: list[SequencePoint] = []
        self._scopes: list[LocalScope] = []
        with suppress(Error):  # A corrupt PDB only loses the lines and names.
            if pdb := find_pdb(self._method.module):
                self._points = pdb.sequence_points(self._method.token)
                self._scopes = pdb.get_local_scopes(self._method.token)

    def describe_function(self) -> dwarf.Function:
        entry = Entry(Tag.SUBPROGRAM).set_attributes(name=str(self._method), external=True)
        entry.set_attributes(low_pc=SectionOffset(self._text, self._start), high_pc=self._end - self._start)
        result = self._method.signature.result
        if result.is_primitive or result.is_reference:  # Only these types are returned as in the C ABI.
            entry.set_attributes(type=self._types.get_entry(result))
        entry.children += self._describe_parameters()
        entry.children += [
            Entry(Tag.LABEL).set_attributes(name=f"IL_{il_offset:04x}", low_pc=SectionOffset(self._text, address))
            for address, il_offset, is_start in self._rows
            if is_start
        ]
        self._add_locals(entry)
        return dwarf.Function(entry, self._build_line_rows(), self._end)

    def _build_line_rows(self) -> list[Row]:
        """Return the line table.

        Hidden code maps to the preceding statement, as in a stack trace, but is not a step target.
        """
        visible_points = [point for point in self._points if not point.is_hidden]
        offsets = [point.offset for point in visible_points]

        def create_row(address: int, il_offset: int, is_start: bool) -> Row:
            point = visible_points[max(bisect_right(offsets, il_offset) - 1, 0)]
            return Row(address, get_source_path(point), point.line, is_start and point.offset == il_offset)

        return (
            [create_row(self._start, offsets[0], True), *[create_row(*mapping) for mapping in self._rows]]
            if visible_points
            else []
        )

    def _describe_variable(self, tag: Tag, name: str, type_: Type, number: int) -> Entry:
        entry, location = Entry(tag).set_attributes(name=name), self._variables[number]
        with suppress(*LOAD_ERRORS):
            entry.set_attributes(
                type=self._types.get_entry(type_), location=location and dwarf.encode_frame_location(*location)
            )
        return entry

    def _describe_parameters(self) -> Iterator[Entry]:
        method = self._method
        names, has_this = method.module.file.parameter_names(method.token), method.signature.has_this
        for number, type_ in enumerate(method.argument_types):
            if has_this and not number:
                yield self._describe_variable(
                    Tag.PARAMETER, "this", type_ if type_.is_reference else method.owner.pointer, 0
                )
            else:
                yield self._describe_variable(
                    Tag.PARAMETER, names.get(number + (not has_this)) or f"A_{number}", type_, number
                )

    def _add_locals(self, function: Entry) -> None:
        types, first = self._method.local_types, len(self._method.argument_types)
        ends = [address for address, _, _ in self._rows[1:]] + [self._end]
        method_range = range(len(self._method.body.code) if self._method.body else 0)
        open_scopes = [(method_range, function)]
        for scope, names in (
            self._scopes if self._points else [(method_range, {index: f"V_{index}" for index in range(len(types))})]
        ):
            while len(open_scopes) > 1 and scope.start not in open_scopes[-1][0]:
                open_scopes.pop()
            if scope != method_range:
                pairs = [(row[0], end) for row, end in zip(self._rows, ends, strict=False) if row[1] in scope]
                open_scopes[-1][1].children.append(block := Entry(Tag.BLOCK).set_attributes(ranges=Ranges(pairs)))
                open_scopes.append((scope, block))
            for number, name in names.items():
                if number < len(types):
                    open_scopes[-1][1].children += self._describe_local(name, types[number], first + number)

    def _describe_local(self, name: str, type_: Type, number: int) -> list[Entry]:
        """Return the entries for the local `name` of `type_`, which is the method's variable `number`.

        A closure is expanded into its captured variables.
        """
        if not (
            name.startswith(_CLOSURE_PREFIX) and isinstance(type_, NamedType) and (location := self._variables[number])
        ):
            return [self._describe_variable(Tag.VARIABLE, name, type_, number)]
        closure, captured = dwarf.encode_frame_location(*location) + dwarf.DEREFERENCE * type_.is_reference, []
        with suppress(*LOAD_ERRORS):
            captured = [
                Entry(Tag.VARIABLE).set_attributes(
                    name=field, type=entry, location=closure + dwarf.encode_add_offset(offset)
                )
                for field, entry, offset in self._types.describe_fields(type_)
                if field.isidentifier()
            ]
        return captured
