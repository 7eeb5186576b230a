"""Conversion of the ELF object files that LLVM emits into units."""

import struct
from typing import NamedTuple

from domicile.errors import Error
from domicile.linker import debug_maps, line_tables
from domicile.linker.units import SELF, Area, Relocation, RelocationKind, Unit
from domicile.linker.x86_64 import RELOCATION_KINDS
from domicile.native.context import CodeHeader
from domicile.native.types import get_struct_layout
from domicile.typesystem.layout import align_up

SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")
PROGRAM_BITS, SYMBOL_TABLE, STRING_TABLE, RELOCATION_TABLE, NO_BITS = 1, 2, 3, 4, 8
WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4


class SectionHeader(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def read_object_file(file: bytes, entry: str) -> tuple[Unit, list[tuple[int, int]]]:
    """Convert the object `file` into a unit whose entry is the symbol `entry`. Return the unit and its call sites.

    Code and constants form one block after a zeroed `CodeHeader`, and undefined symbols keep their names. A call site
    is a code offset and a site number, which is its line number minus one.
    """
    start, count, names_number = struct.unpack_from("<40xQ12xHH", file)
    sections = [SectionHeader(*row) for row in SECTION_HEADER.iter_unpack(file[start:][: count * SECTION_HEADER.size])]

    def read_section(section: SectionHeader) -> bytes:
        return file[section.offset : section.offset + section.size]

    section_names, stack_map = read_section(sections[names_number]), b""
    content, section_offsets, alignment = bytearray(get_struct_layout(CodeHeader).size), {}, 16
    for number, section in enumerate(sections):
        if section_names.startswith(b".llvm_stackmaps\0", section.name):
            stack_map = read_section(section)
        elif section.type == PROGRAM_BITS and section.flags & ALLOCATED:
            section_offsets[number] = align_up(len(content), section.alignment or 1)
            content += bytes(section_offsets[number] - len(content)) + read_section(section)
            alignment = max(alignment, section.alignment)
    table = next(section for section in sections if section.type == SYMBOL_TABLE)
    names = read_section(sections[table.link])
    symbols = [
        (
            names[name : names.index(b"\0", name)].decode(),
            section_offsets[section_index] + value if section_index in section_offsets else None,
        )
        for name, _, _, section_index, value, _ in SYMBOL.iter_unpack(read_section(table))
    ]
    relocations: list[Relocation] = []
    lines: list[tuple[int, int, int]] = []
    for section in sections:
        if section.type == RELOCATION_TABLE and section_names.startswith(b".debug_line\0", sections[section.info].name):
            entries = RELOCATION.iter_unpack(read_section(section))
            addresses = {offset: (symbols[symbol][1] or 0) + addend for offset, _, symbol, addend in entries}
            lines = list(line_tables.read_line_rows(read_section(sections[section.info]), addresses))
        elif section.type == RELOCATION_TABLE and section.info in section_offsets:
            for offset, type_, symbol, addend in RELOCATION.iter_unpack(read_section(section)):
                if type_ not in RELOCATION_KINDS:
                    raise Error(
                        f"the linker does not implement ELF relocation type {type_}: "
                        f"expected one of {list(RELOCATION_KINDS)}"
                    )
                kind, site, (name, local_offset) = (
                    RELOCATION_KINDS[type_],
                    section_offsets[section.info] + offset,
                    symbols[symbol],
                )
                if local_offset is None:
                    relocations.append((site, kind.value, name, addend))
                elif kind is RelocationKind.ABSOLUTE:
                    relocations.append((site, kind.value, SELF, local_offset + addend))
                else:
                    struct.pack_into("<i", content, site, local_offset + addend - site)
    start = dict(symbols)[entry] or 0
    debug = debug_maps.parse_stack_map(stack_map, lines) if stack_map else ()
    unit = Unit(Area.CODE.value, len(content), bytes(content), tuple(relocations), alignment, start, debug=debug)
    return unit, list({address: line - 1 for address, line, _ in lines if line}.items())
