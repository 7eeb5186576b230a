"""Lays out units in the three sections of an object file, and resolves the relocations that need no system linker."""

import struct
from array import array
from collections.abc import Mapping
from typing import NamedTuple

from domicile.linker.elf_reader import ALLOCATED, EXECUTABLE, NO_BITS, WRITABLE
from domicile.linker.elf_writer import Reference, Section
from domicile.linker.units import SELF, Area, RelocationKind, Unit
from domicile.linker.x86_64 import R_X86_64_PC32, R_X86_64_PC64, R_X86_64_PLT32, TRAP
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.typesystem.layout import align_up


class SectionLocation(NamedTuple):
    section: Section
    offset: int


class ObjectLayout:
    def __init__(self) -> None:
        self.text = Section(".text", ALLOCATED | EXECUTABLE, bytearray(), alignment=64)
        self.data = Section(".data", ALLOCATED | WRITABLE, bytearray(), alignment=64)
        self.zeroed = Section(".bss", ALLOCATED | WRITABLE, type=NO_BITS, alignment=64)
        self.locations: dict[str, SectionLocation] = {}
        self._units: list[tuple[str, Unit, SectionLocation]] = []

    def get_section_end(self, section: Section) -> SectionLocation:
        return SectionLocation(section, section.size or len(section.content))

    def append_bytes(self, section: Section, content: bytes, size: int = 0, alignment: int = 8) -> SectionLocation:
        section.alignment = max(section.alignment, alignment)
        start, size = align_up(self.get_section_end(section).offset, alignment), max(size, len(content), 1)
        if isinstance(section.content, bytearray):
            padding = (TRAP if section is self.text else b"\0") * (start - len(section.content))
            section.content += padding + content.ljust(size, b"\0")
        else:
            section.size = start + size
        return SectionLocation(section, start)

    def add_unit(self, name: str, unit: Unit) -> SectionLocation:
        """Append `unit` to its section as the symbol `name`, and return the location of the unit's first byte."""
        section = self.text if unit.area == Area.CODE else self.data if unit.area == Area.DATA else self.zeroed
        start = self.append_bytes(section, unit.content, unit.size, unit.alignment)
        self.locations[name] = SectionLocation(section, start.offset + unit.entry)
        self._units.append((name, unit, start))
        return start

    def apply_relocations(self, fallbacks: Mapping[tuple[str, int], str], pointers: str) -> None:
        """Resolve all relocations, and append the `RelativePointerTable` to the text section as the symbol `pointers`.

        Only a descriptor's vtable slot may reference an omitted symbol. Such a slot is set to its entry in `fallbacks`,
        or stays null.
        """
        words = array("I")
        self.locations[pointers] = SectionLocation(self.text, align_up(len(self.text.content), words.itemsize))
        for name, unit, start in self._units:
            section, content = start.section, start.section.content
            assert isinstance(content, bytearray) or not unit.relocations
            for offset, kind, symbol, addend in unit.relocations:
                position, target = start.offset + offset, start if symbol == SELF else self.locations.get(symbol)
                if not target and get_symbol_kind(symbol) == SymbolKind.C_FUNCTION and kind != RelocationKind.ABSOLUTE:
                    section.references.append(Reference(position, R_X86_64_PLT32, get_symbol_key(symbol), addend))
                    continue
                if not target and get_symbol_kind(name) == SymbolKind.TYPE:
                    target = self.locations.get(fallbacks.get((name, offset), ""))
                    if not target:
                        continue
                assert target, f"{name!r} names {symbol!r}, which was not reached"
                is_word = kind == RelocationKind.ABSOLUTE
                if is_word:
                    assert section is self.data
                    words.append(position)
                if target.section is section:
                    struct.pack_into("<q" if is_word else "<i", content, position, target.offset + addend - position)
                else:
                    type_ = R_X86_64_PC64 if is_word else R_X86_64_PC32
                    section.references.append(Reference(position, type_, target.section, target.offset + addend))
        words.insert(0, len(words))
        self.append_bytes(self.text, words.tobytes(), alignment=words.itemsize)
