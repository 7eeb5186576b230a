"""A writer of relocatable ELF objects, for the system linker and for debuggers."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from domicile.linker.elf_reader import (
    ALLOCATED,
    EXECUTABLE,
    NO_BITS,
    PROGRAM_BITS,
    RELOCATION,
    RELOCATION_TABLE,
    SECTION_HEADER,
    STRING_TABLE,
    SYMBOL,
    SYMBOL_TABLE,
    SectionHeader,
)
from domicile.linker.x86_64 import MACHINE
from domicile.typesystem.layout import align_up

INITIALIZER_ARRAY = 14

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1.
_RELOCATABLE = 1
_INFO_IS_SECTION = 0x40
_UNTYPED, _OBJECT, _FUNCTION, _SECTION = 0, 1, 2, 3
_GLOBAL = 1 << 4
_SEGMENT, _DYNAMIC_ENTRY = struct.Struct("<I4xQ16xQ16x"), struct.Struct("<qQ")
_DYNAMIC_SEGMENT = 2
_SEARCH_PATHS = (15, 29)  # DT_RPATH and DT_RUNPATH.


class Reference(NamedTuple):
    offset: int
    type: int  # The architecture's relocation type.
    target: Section | str  # A section's start, or a symbol that another file defines.
    addend: int


@dataclass(eq=False)
class Section:
    name: str
    flags: int = 0
    content: bytes | bytearray = b""
    type: int = PROGRAM_BITS
    size: int = 0  # Used only for a NO_BITS section.
    alignment: int = 1
    address: int = 0  # The load address, for a debugger.
    references: list[Reference] = field(default_factory=list)


def create_loaded_code_section(name: str, address: int, size: int) -> Section:
    """Return the NO_BITS section `name` for `size` bytes of code at `address`, which a debugger reads from memory."""
    return Section(name, ALLOCATED | EXECUTABLE, type=NO_BITS, size=size, address=address)


class Definition(NamedTuple):
    name: str
    section: Section
    offset: int
    size: int
    is_function: bool = True
    is_global: bool = False


def encode_c_string(text: str) -> bytes:
    return text.encode(errors="replace").replace(b"\0", b" ") + b"\0"


class _StringTable:
    def __init__(self) -> None:
        self.content = bytearray(1)

    def add_string(self, text: str) -> int:
        start = len(self.content)
        self.content += encode_c_string(text)
        return start


def build_relocatable_object(sections: Sequence[Section], definitions: Sequence[Definition]) -> bytes:
    numbers = {section: number for number, section in enumerate(sections, 1)}
    names = _StringTable()

    def encode_symbol(definition: Definition) -> bytes:
        info = (_FUNCTION if definition.is_function else _OBJECT) | _GLOBAL * definition.is_global
        return SYMBOL.pack(
            names.add_string(definition.name), info, 0, numbers[definition.section], definition.offset, definition.size
        )

    # Local symbols come first. A section's own symbol has the section's number.
    symbols = [bytes(SYMBOL.size), *[SYMBOL.pack(0, _SECTION, 0, number, 0, 0) for number in numbers.values()]]
    symbols += [encode_symbol(definition) for definition in definitions if not definition.is_global]
    local_count = len(symbols)
    symbols += [encode_symbol(definition) for definition in definitions if definition.is_global]
    indexes: dict[Section | str, int] = dict(numbers.items())
    for section in sections:
        for _, _, target, _ in section.references:
            if isinstance(target, str) and target not in indexes:
                indexes[target] = len(symbols)
                symbols.append(SYMBOL.pack(names.add_string(target), _UNTYPED | _GLOBAL, 0, 0, 0, 0))

    file, headers = bytearray(_FILE_HEADER.size), [SectionHeader(*[0] * len(SectionHeader._fields))]

    def add_section(section: Section, link: int = 0, info: int = 0, entry_size: int = 0) -> None:
        name_offset, start = names.add_string(section.name), align_up(len(file), section.alignment)
        file.extend(bytes(start - len(file)) + section.content)
        size = section.size if section.type == NO_BITS else len(section.content)
        extent = section.address, start, size
        headers.append(
            SectionHeader(name_offset, section.type, section.flags, *extent, link, info, section.alignment, entry_size)
        )

    for section in sections:
        add_section(section)
    relocated = [section for section in sections if section.references]
    symbol_table = len(headers) + len(relocated)
    for section in relocated:
        rows = b"".join(
            [
                RELOCATION.pack(offset, type_, indexes[symbol], addend)
                for offset, type_, symbol, addend in section.references
            ]
        )
        table = Section(f".rela{section.name}", _INFO_IS_SECTION, rows, RELOCATION_TABLE, alignment=8)
        add_section(table, symbol_table, numbers[section], RELOCATION.size)
    add_section(
        Section(".symtab", 0, b"".join(symbols), SYMBOL_TABLE, alignment=8), symbol_table + 1, local_count, SYMBOL.size
    )
    add_section(Section(".strtab", 0, names.content, STRING_TABLE))  # Also holds the section names, including its own.
    start = align_up(len(file), 8)
    file += bytes(start - len(file)) + b"".join([SECTION_HEADER.pack(*header) for header in headers])
    sizes = _FILE_HEADER.size, 0, 0, SECTION_HEADER.size, len(headers), len(headers) - 1
    _FILE_HEADER.pack_into(file, 0, _IDENTITY, _RELOCATABLE, MACHINE, 1, 0, 0, start, 0, *sizes)
    return bytes(file)


def strip_search_paths(library: bytes) -> bytes:
    """Return the shared library `library` without RPATH and RUNPATH, so that it searches only system directories."""
    first, count = struct.unpack_from("<32xQ16xH", library)
    for type_, start, size in _SEGMENT.iter_unpack(library[first : first + count * _SEGMENT.size]):
        if type_ == _DYNAMIC_SEGMENT:
            entries = _DYNAMIC_ENTRY.iter_unpack(library[start : start + size])
            remaining = b"".join([_DYNAMIC_ENTRY.pack(*entry) for entry in entries if entry[0] not in _SEARCH_PATHS])
            return library[:start] + remaining.ljust(size, b"\0") + library[start + size :]
    return library
