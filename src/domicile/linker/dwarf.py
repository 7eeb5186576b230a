"""A DWARF 4 writer for code in one section: debugging information entries, line table and call frame information."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from domicile.linker import x86_64
from domicile.linker.elf_writer import Reference, Section, encode_c_string
from domicile.linker.line_tables import Opcode
from domicile.typesystem.layout import WORD_BYTES

DEREFERENCE = b"\x06"

_VERSION = 4
_C_PLUS_PLUS = 4  # The closest language that gdb supports: it has `this`, references and `bool`.
# Operand counts of the standard opcodes of a line program.
_OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
# The CIE id, version, empty augmentation, and a code alignment factor of 1.
_COMMON_FRAME = b"\xff\xff\xff\xff\x01\0\x01"
_ADVANCE_4, _DEFINE_FRAME, _SAVED_AT, _UNCHANGED = 0x04, 0x0C, 0x80, 0x08


class Tag(IntEnum):
    ARRAY = 0x01
    ENUMERATION = 0x04
    PARAMETER = 0x05
    LABEL = 0x0A
    BLOCK = 0x0B
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    UNIT = 0x11
    STRUCTURE = 0x13
    SUBRANGE = 0x21
    BASE_TYPE = 0x24
    ENUMERATOR = 0x28
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34


class Attribute(IntEnum):
    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    LANGUAGE = 0x13
    CONST_VALUE = 0x1C
    COUNT = 0x37
    DATA_MEMBER_LOCATION = 0x38
    DECLARATION = 0x3C
    ENCODING = 0x3E
    EXTERNAL = 0x3F
    TYPE = 0x49
    RANGES = 0x55


class _Form(IntEnum):
    ADDRESS = 0x01
    STRING = 0x08
    FLAG = 0x0C
    SIGNED = 0x0D
    ENTRY = 0x13
    SECTION_OFFSET = 0x17
    EXPRESSION = 0x18


class SectionOffset(NamedTuple):
    section: Section
    offset: int


class Ranges(NamedTuple):
    """Address ranges, as pairs of offsets into the code section."""

    pairs: Sequence[tuple[int, int]]


type Value = str | bool | int | bytes | Entry | SectionOffset | Ranges  # Bytes are an expression.


@dataclass(eq=False)
class Entry:
    tag: Tag
    attributes: dict[Attribute, Value] = field(default_factory=dict)
    children: list[Entry] = field(default_factory=list)

    def set_attributes(self, **attributes: Value | None) -> Entry:
        self.attributes |= {Attribute[name.upper()]: value for name, value in attributes.items() if value is not None}
        return self


class Row(NamedTuple):
    offset: int
    file: str
    line: int
    is_statement: bool  # A debugger stops only at statement rows.


class Function(NamedTuple):
    entry: Entry
    rows: Sequence[Row]  # The second row marks the end of the prologue.
    end: int


def encode_leb128(number: int, *, signed: bool = False) -> bytes:
    count = max(-(-((~number if number < 0 else number).bit_length() + signed) // 7), 1)
    return bytes([number >> 7 * index & 0x7F | 0x80 * (index < count - 1) for index in range(count)])


def encode_frame_location(register: int, offset: int) -> bytes:
    return bytes([0x70 + register]) + encode_leb128(offset, signed=True)


def encode_add_offset(offset: int) -> bytes:
    return b"\x23" + encode_leb128(offset)


def encode_count_expression(distance: int) -> bytes:
    """Return an expression that reads the 32 bits located `distance` bytes before the described object."""
    return b"\x97\x10" + encode_leb128(distance) + b"\x1c\x94\x04"  # push_object_address, constu, minus, deref_size


class _Writer:
    def __init__(self, name: str) -> None:
        self.content = bytearray()
        self.section = Section(name, content=self.content)

    def write_reference(self, target: SectionOffset, size: int = WORD_BYTES) -> None:
        self.section.references.append(Reference(len(self.content), x86_64.ADDRESS_TYPES[size], *target))
        self.content += bytes(size)

    def begin_record(self) -> int:
        """Reserve the length field of a length-prefixed record, and return the offset of its content."""
        self.content += bytes(4)
        return len(self.content)

    def end_record(self, start: int) -> None:
        struct.pack_into("<I", self.content, start - 4, len(self.content) - start)


def build_frame_section(text: Section, functions: Iterable[tuple[int, bytes]]) -> Section:
    """Return `.debug_frame` for `functions`: pairs of an offset into `text` and machine code."""
    writer = _Writer(".debug_frame")
    start = writer.begin_record()
    writer.content += _COMMON_FRAME + encode_leb128(-WORD_BYTES, signed=True) + bytes([x86_64.RETURN_ADDRESS])
    writer.content += bytes([_SAVED_AT | x86_64.RETURN_ADDRESS, 1, 0])
    writer.end_record(start)
    for offset, code in functions:
        start, previous_offset = writer.begin_record(), 0
        writer.write_reference(SectionOffset(writer.section, 0), 4)
        writer.write_reference(SectionOffset(text, offset))
        writer.content += struct.pack("<Q", len(code))
        for code_offset, register, distance, is_saved in x86_64.compute_unwind_rows(code):
            writer.content += struct.pack(
                "<BIBBB", _ADVANCE_4, code_offset - previous_offset, _DEFINE_FRAME, register, distance
            )
            writer.content += bytes([_SAVED_AT | x86_64.RBP, 2] if is_saved else [_UNCHANGED, x86_64.RBP])
            previous_offset = code_offset
        writer.content += bytes(-len(writer.content) % WORD_BYTES)
        writer.end_record(start)
    return writer.section


def _build_line_section(text: Section, functions: Sequence[Function]) -> Section:
    writer = _Writer(".debug_line")
    names = dict.fromkeys([row.file for function in functions for row in function.rows])
    files = {file: number for number, file in enumerate(names, 1)}
    unit_start = writer.begin_record()
    writer.content += struct.pack("<H", _VERSION)
    header = writer.begin_record()
    # Instruction length 1, `is_stmt` initially true, no special opcodes, and no include directories.
    writer.content += bytes([1, 1, 1, 0, 1, len(_OPERAND_COUNTS) + 1]) + _OPERAND_COUNTS + b"\0"
    writer.content += b"".join([encode_c_string(file) + bytes(3) for file in files]) + b"\0"
    writer.end_record(header)
    for _, rows, end in [function for function in functions if function.rows]:
        last = Row(rows[0].offset, "", 1, True)
        writer.content += bytes([Opcode.EXTENDED, 1 + WORD_BYTES, Opcode.SET_ADDRESS])
        writer.write_reference(SectionOffset(text, last.offset))
        for number, row in enumerate(rows):
            writer.content += bytes([Opcode.ADVANCE_PC, *encode_leb128(row.offset - last.offset)])
            writer.content += bytes([Opcode.ADVANCE_LINE, *encode_leb128(row.line - last.line, signed=True)])
            writer.content += bytes([Opcode.SET_FILE, *encode_leb128(files[row.file])]) * (row.file != last.file)
            writer.content += bytes([Opcode.NEGATE_STATEMENT]) * (row.is_statement != last.is_statement)
            writer.content += bytes([Opcode.SET_PROLOGUE_END] * (number == 1) + [Opcode.COPY])
            last = row
        writer.content += bytes(
            [Opcode.ADVANCE_PC, *encode_leb128(end - last.offset), Opcode.EXTENDED, 1, Opcode.END_SEQUENCE]
        )
    writer.end_record(unit_start)
    return writer.section


class _Unit:
    def __init__(self, start: int) -> None:
        self.info, self.abbreviations, self.ranges = map(_Writer, (".debug_info", ".debug_abbrev", ".debug_ranges"))
        self._start = start
        self._codes: dict[bytes, int] = {}
        self._offsets: dict[Entry, int] = {}
        self._fixups: list[tuple[int, Entry]] = []

    def write_unit(self, root: Entry) -> None:
        info = self.info
        start = info.begin_record()
        info.content += struct.pack("<H", _VERSION)
        info.write_reference(SectionOffset(self.abbreviations.section, 0), 4)
        info.content.append(WORD_BYTES)
        self._write_entry(root)
        info.end_record(start)
        for fixup_offset, entry in self._fixups:
            struct.pack_into("<I", info.content, fixup_offset, self._offsets[entry])
        self.abbreviations.content += (
            b"".join([encode_leb128(code) + shape for shape, code in self._codes.items()]) + b"\0"
        )

    def _write_entry(self, entry: Entry) -> None:
        forms = [byte for name, value in entry.attributes.items() for byte in (name, _get_form(name, value))]
        shape = bytes([entry.tag, bool(entry.children), *forms, 0, 0])
        self._offsets[entry] = len(self.info.content)
        self.info.content += encode_leb128(self._codes.setdefault(shape, len(self._codes) + 1))
        for name, value in entry.attributes.items():
            self._write_value(name, value)
        for child in entry.children:
            self._write_entry(child)
        self.info.content += bytes(bool(entry.children))

    def _write_value(self, name: Attribute, value: Value) -> None:
        info = self.info
        match value:
            case Entry():
                self._fixups.append((len(info.content), value))
                info.content += bytes(4)
            case SectionOffset():
                info.write_reference(value, 4 if name is Attribute.STMT_LIST else WORD_BYTES)
            case Ranges(pairs):
                info.write_reference(SectionOffset(self.ranges.section, len(self.ranges.content)), 4)
                packed = [struct.pack("<QQ", low - self._start, high - self._start) for low, high in pairs]
                self.ranges.content += b"".join(packed) + bytes(2 * WORD_BYTES)
            case str():
                info.content += encode_c_string(value)
            case bytes():
                info.content += encode_leb128(len(value)) + value
            case _:
                info.content += encode_leb128(value, signed=True)


def _get_form(name: Attribute, value: Value) -> _Form:
    if name in (Attribute.STMT_LIST, Attribute.RANGES):
        return _Form.SECTION_OFFSET
    forms = {
        Entry: _Form.ENTRY,
        SectionOffset: _Form.ADDRESS,
        str: _Form.STRING,
        bytes: _Form.EXPRESSION,
        bool: _Form.FLAG,
    }
    return forms.get(type(value), _Form.SIGNED)


def build_unit_sections(
    name: str, text: Section, start: int, functions: Sequence[Function], types: Iterable[Entry]
) -> list[Section]:
    """Return the DWARF sections of the compilation unit `name`, which describes `functions` and `types`.

    `functions` are sorted by address, and the first is at `start` in the section `text`.
    """
    lines, unit = _build_line_section(text, functions), _Unit(start)
    root = Entry(Tag.UNIT, children=[*types, *[function.entry for function in functions]])
    root.set_attributes(name=name, language=_C_PLUS_PLUS, stmt_list=SectionOffset(lines, 0))
    unit.write_unit(root.set_attributes(low_pc=SectionOffset(text, start), high_pc=functions[-1].end - start))
    return [unit.info.section, unit.abbreviations.section, unit.ranges.section, lines]
