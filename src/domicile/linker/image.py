"""Linking of units into an image.

It uses offsets only and never modifies running code: a `Region` publishes the result.
"""

import struct
from array import array
from bisect import bisect
from collections.abc import Callable
from typing import Any, Protocol

from domicile.errors import Error
from domicile.linker import x86_64
from domicile.linker.units import SELF, Area, RelocationKind, Unit
from domicile.native.context import CodeRange
from domicile.native.objects import MAX_STUBS, STUB_BYTES
from domicile.native.symbols import (
    STUB_KINDS,
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.native.types import get_struct_layout
from domicile.typesystem.layout import WORD_BYTES, align_up

_MEGABYTE = 1 << 20
# Together under 2 GB, so that everything can reach everything with a 32-bit displacement.
CAPACITIES = {
    Area.STUBS: MAX_STUBS * STUB_BYTES,
    Area.CODE: 640 * _MEGABYTE,
    Area.CODE_MAP: 64 * _MEGABYTE,
    Area.DISPLAY_NAMES: 256 * _MEGABYTE,
    Area.DATA: 448 * _MEGABYTE,
    Area.ZEROED: 256 * _MEGABYTE,
    Area.ROOTS: 256 * _MEGABYTE,
}
SAVED_CAPACITIES = {area: capacity // 2 for area, capacity in CAPACITIES.items()}  # The rest is for arenas.
STARTS = [sum(CAPACITIES[before] for before in Area if before < area) for area in Area]
TABLES_START = sum(CAPACITIES.values())  # Where a saved image has what it needs to resume.
REGION_BYTES = TABLES_START + 256 * _MEGABYTE
EXECUTABLE_BYTES = STARTS[Area.CODE_MAP]
STORED_AREAS = [area for area in Area if area < Area.ZEROED]
TRAMPOLINE = SymbolKind.EAGER_THUNK + "trampoline"

_CODE_RANGE = struct.Struct("<" + "I" * len(get_struct_layout(CodeRange).members))
_MAX_DISPLAY_NAME_BYTES = 400
_DIRECTORY = ("sizes", "offsets", "final_code", "imports", "code", "query_results", "_callers")


def is_saved(offset: int) -> bool:
    area = Area(bisect(STARTS, offset) - 1)
    return offset - STARTS[area] < SAVED_CAPACITIES[area]


class ArenaStorage(Protocol):
    """An arena, whose units go straight into the region."""

    memory: memoryview
    base: int
    names: list[str]
    call_sites: list[tuple[str, int]]

    def append_content(self, area: int, content: bytes, size: int = 0, alignment: int = 1) -> int: ...

    def map_code(self, start: int, size: int, code_range: bytes) -> None: ...


class Image:
    """What it saves only grows, apart from `patches`, and holds nothing that running has changed.

    A symbol that has a `Home` is linked like any other, but lies in that arena, and nothing that is saved refers to it.
    """

    def __init__(self, provide_unit: Callable[[str], Unit]) -> None:
        self.provide_unit = provide_unit
        self.find_arena: Callable[[str], ArenaStorage | None] = lambda name: None
        self.lists_all_code = False  # Whether `code` has the arenas' too, which is then never forgotten.
        self.contents = [bytearray() for _ in STORED_AREAS]
        self.sizes = [0 for _ in Area]
        self.offsets: dict[str, int] = {}  # Of code that has a stub: the stub's.
        self.names: dict[int, str] = {}
        self.final_code: dict[str, int] = {}
        self.pointers = array("I")  # The words that hold an offset, to which a region adds its base.
        self.imports: list[tuple[int, str]] = []  # The words that hold the address of a C function.
        self.patches: list[tuple[int, bytes]] = []
        self.code: list[tuple[int, int, str]] = []  # Start, size and title, for profilers and debuggers.
        self.debug_maps: dict[int, tuple[int, tuple[Any, ...]]] = {}  # By start, with the stub, until they are taken.
        # By question: which words are offsets, the kind, and the words.
        self.query_results: dict[tuple[int, ...], int] = {}
        self._callers: dict[str, list[int]] = {}
        self._leading_to_arenas: set[int] = set()  # Stubs.
        self._has_arenas = False
        self.is_savable = True  # Unless what it would save points into an arena, as after a host lists more assemblies.
        # Offset 0 must be nobody's, since it reads as null.
        self._append_bytes(Area.STUBS, bytes(STUB_BYTES))

    def get_header_fields(self, base: int = 0) -> dict[str, int]:
        """The fields of the `RegionHeader`."""
        roots = base + STARTS[Area.ROOTS]
        return {
            "base": base,
            "stubs": base,
            "code_end": base + EXECUTABLE_BYTES,
            "code_map": base + STARTS[Area.CODE_MAP],
            "code_count": self.sizes[Area.CODE_MAP] // _CODE_RANGE.size,
            "roots": roots,
            "roots_end": roots + self.sizes[Area.ROOTS],
        }

    def export_directory(self) -> dict[str, Any]:
        """What `adopt` needs, beside the contents, to go on linking in another process."""
        directory = {name: getattr(self, name) for name in _DIRECTORY}
        if self._has_arenas:
            for table in ("offsets", "final_code"):
                directory[table] = {name: offset for name, offset in directory[table].items() if is_saved(offset)}
            directory["_callers"] = {
                name: [*filter(is_saved, sites)]
                for name, sites in self._callers.items()
                if name in directory["offsets"]
            }
        return directory | {"pointers": self.pointers.tobytes()}

    def import_directory(self, directory: dict[str, Any], contents: list[bytearray]) -> None:
        vars(self).update(directory, contents=contents, pointers=array("I", directory["pointers"]))
        self.names = {offset: name for name, offset in self.offsets.items()}

    def link_symbol(self, name: str) -> int:
        """Data is linked with all that it refers to. Code that may come later is just given its stub."""
        if name not in self.offsets:
            self._link_all([name])
        return self.offsets[name]

    def link_data_unit(self, name: str, unit: Unit, arena: ArenaStorage) -> int:
        """Data that `supply` would not give."""
        self._link_all([relocation[2] for relocation in unit.relocations])
        start = self._add_unit(unit, arena)
        self._define_symbol(name, start + unit.entry, arena)
        self._apply_relocations(unit, start, arena)
        return self.offsets[name]

    def install_code(self, name: str, unit: Unit) -> int:
        """Make the symbol's stub lead to this code, and return its entry."""
        stub, arena = self.link_symbol(name), self.find_arena(name)
        self._link_all([relocation[2] for relocation in unit.relocations])
        start = self._add_unit(unit, arena, stub)
        if unit.is_final:
            self.final_code[name] = start + unit.entry
        if arena:
            self._leading_to_arenas.add(stub)
            self._has_arenas = True
        self._apply_relocations(unit, start, arena)
        for site in [stub + x86_64.STUB_DISPLACEMENT, *(self._callers.pop(name, ()) if unit.is_final else ())]:
            self._patch_code(
                site, x86_64.encode_displacement(site, start + unit.entry), is_kept=not arena and is_saved(site)
            )
        return start + unit.entry

    def redirect_stub(self, name: str, entry: int | None) -> None:
        """To code in an arena that is not final, from the same. With None the stub asks for code again."""
        stub = self.offsets[name]
        site = stub + x86_64.STUB_DISPLACEMENT
        (self._leading_to_arenas.add if entry else self._leading_to_arenas.discard)(stub)
        self._patch_code(
            site, x86_64.encode_displacement(site, entry or site + x86_64.DISPLACEMENT_BYTES), is_kept=False
        )

    def is_resolved(self, stub: int) -> bool:
        site = stub + x86_64.STUB_DISPLACEMENT
        displacement = self.contents[Area.STUBS][site : site + x86_64.DISPLACEMENT_BYTES]
        return any(displacement) or stub in self._leading_to_arenas

    def remove_arena(self, arena: ArenaStorage) -> None:
        for name, site in arena.call_sites:
            if name in self._callers:
                self._callers[name].remove(site)
        for name in arena.names:
            self._leading_to_arenas.discard(self.offsets[name])
            del self.names[self.offsets.pop(name)]
            self.final_code.pop(name, None)
            self._callers.pop(name, None)

    def _link_all(self, pending: list[str]) -> None:
        """All units are gathered before any is placed, so that a failure to supply one leaves the image whole."""
        units: dict[str, Unit] = {}
        stubs: dict[str, None] = {}
        while pending:
            name = pending.pop()
            if name == SELF or name in self.offsets or name in units:
                continue
            if get_symbol_kind(name) in STUB_KINDS or get_symbol_kind(name) == SymbolKind.C_FUNCTION:
                stubs[name] = None
                if get_symbol_kind(name) in STUB_KINDS:
                    pending.append(TRAMPOLINE)
            else:
                units[name] = self.provide_unit(name)
                pending += [relocation[2] for relocation in units[name].relocations]
        arenas = {name: self.find_arena(name) for name in (*units, *stubs)}
        starts = {name: self._add_unit(unit, arenas[name]) for name, unit in units.items()}
        for name, start in starts.items():
            self._define_symbol(name, start + units[name].entry, arenas[name])
        for name in stubs:
            self._define_symbol(name, self._new_stub(name, arenas[name]), arenas[name])
        for name, start in starts.items():
            self._apply_relocations(units[name], start, arenas[name])

    def _define_symbol(self, name: str, offset: int, arena: ArenaStorage | None) -> None:
        self.offsets[name] = offset
        self.names[offset] = name
        if arena:
            arena.names.append(name)
            self._has_arenas = True

    def _reserve_bytes(self, area: int, size: int, alignment: int) -> int:
        start = align_up(self.sizes[area], alignment)
        if start + size > (capacity := SAVED_CAPACITIES[Area(area)]):
            raise Error(
                f"the domain's {Area(area).name.lower()} area is full at {capacity >> 20} MB: cannot reserve {size:,} "
                "more bytes"
            )
        self.sizes[area] = start + size
        return STARTS[area] + start

    def _append_bytes(self, area: int, content: bytes, size: int = 0, alignment: int = 1) -> int:
        start = self._reserve_bytes(area, max(size, len(content), 1), alignment)
        if area < Area.ZEROED:
            stored = self.contents[area]
            stored += bytes(start - STARTS[area] - len(stored)) + content.ljust(max(size, 1), b"\0")
        return start

    def _add_unit(self, unit: Unit, arena: ArenaStorage | None, stub: int = 0) -> int:
        append = arena.append_content if arena else self._append_bytes
        start = append(unit.area, unit.content, unit.size, unit.alignment)
        if unit.area == Area.CODE:
            display_name = append(
                Area.DISPLAY_NAMES, unit.display_name.encode(errors="replace")[:_MAX_DISPLAY_NAME_BYTES] + b"\0"
            )
            if arena:
                arena.map_code(start, unit.size, _CODE_RANGE.pack(start, stub, display_name))
            else:
                self._append_bytes(Area.CODE_MAP, _CODE_RANGE.pack(start, stub, display_name))
            if not arena or self.lists_all_code:
                self.code.append((start + unit.entry, unit.size - unit.entry, unit.display_name))
            if unit.debug:
                self.debug_maps[start + unit.entry] = stub, unit.debug
        return start

    def _new_stub(self, name: str, arena: ArenaStorage | None) -> int:
        if arena:
            at = arena.append_content(Area.STUBS, b"", STUB_BYTES, STUB_BYTES)
            arena.memory[at : at + STUB_BYTES] = x86_64.encode_stub(at, self.offsets[TRAMPOLINE])
            return at
        at = STARTS[Area.STUBS] + self.sizes[Area.STUBS]
        if get_symbol_kind(name) != SymbolKind.C_FUNCTION:
            return self._append_bytes(Area.STUBS, x86_64.encode_stub(at, self.offsets[TRAMPOLINE]))
        cell = self._reserve_bytes(Area.ZEROED, WORD_BYTES, WORD_BYTES)
        self.imports.append((cell, get_symbol_key(name)))
        return self._append_bytes(Area.STUBS, x86_64.encode_import_stub(at, cell))

    def _apply_relocations(self, unit: Unit, start: int, arena: ArenaStorage | None) -> None:
        for offset, kind, name, addend in unit.relocations:
            site, target = start + offset, start if name == SELF else self.offsets[name]
            if kind == RelocationKind.CALL and get_symbol_kind(name) in STUB_KINDS:
                if name in self.final_code:
                    target = self.final_code[name]
                elif unit.is_final and site % x86_64.FETCH_BYTES <= x86_64.FETCH_BYTES - x86_64.DISPLACEMENT_BYTES:
                    self._callers.setdefault(name, []).append(site)
                    if arena:
                        arena.call_sites.append((name, site))
            if self._has_arenas and not arena and not is_saved(target):
                self.is_savable = False
            stored, index = (arena.memory, site) if arena else (self.contents[unit.area], site - STARTS[unit.area])
            if kind != RelocationKind.ABSOLUTE:
                struct.pack_into("<i", stored, index, target + addend - site)
            elif arena:
                struct.pack_into("<q", stored, index, arena.base + target + addend)
            else:
                struct.pack_into("<q", stored, index, target + addend)
                self.pointers.append(site)

    def _patch_code(self, site: int, content: bytes, *, is_kept: bool) -> None:
        if is_kept:
            area = Area.STUBS if site < STARTS[Area.CODE] else Area.CODE
            self.contents[area][site - STARTS[area] : site - STARTS[area] + len(content)] = content
        self.patches.append((site, content))
