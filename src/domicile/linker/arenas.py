"""Arenas, which allocate units directly in the region, outside the image, and free their addresses on unload."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Mapping

from domicile.errors import Error
from domicile.linker.image import CAPACITIES, SAVED_CAPACITIES, STARTS, TABLES_START
from domicile.linker.region import WORD, Region
from domicile.linker.units import Area
from domicile.native import arenas as layouts
from domicile.native.arenas import OWNER_SHIFT, Anchor, ArenaState, ArenaTables, RootChunk
from domicile.native.declarations import get_qualified_name
from domicile.native.symbols import SymbolKind
from domicile.native.types import get_member_offset, get_struct_layout
from domicile.shim import ffi
from domicile.typesystem.layout import align_up

MAX_ARENAS = 1 << 19

_OWNER_UNIT_BYTES = 1 << OWNER_SHIFT
_MAX_CHUNK_BYTES = 32 << 10
_MIN_DISCARD_BYTES = 64 << 10
_MADV_DONTNEED = 4
_ENTRY = struct.Struct("<I")
_TABLE_BYTES = (TABLES_START >> OWNER_SHIFT) * _ENTRY.size
_RECORD_BYTES = get_struct_layout(layouts.Arena).size
_CHUNK_HEADER_BYTES = get_struct_layout(RootChunk).size


class _AddressSpace:
    """A first-fit allocator of zeroed address ranges."""

    def __init__(self, name: str, *areas: Area) -> None:
        self._name = name
        self._free = [(STARTS[area] + SAVED_CAPACITIES[area], STARTS[area] + CAPACITIES[area]) for area in areas]

    def allocate_range(self, size: int) -> int:
        for index, (start, end) in enumerate(self._free):
            if start + size <= end:
                self._free[index : index + 1] = [(start + size, end)] * (start + size < end)
                return start
        raise Error(
            f"the domain has no address space left for the {self._name} of load contexts and dynamic methods: "
            f"{size:,} bytes were requested"
        )

    def free_range(self, start: int, end: int) -> None:
        low = high = bisect_left(self._free, (start, end))
        if low and self._free[low - 1][1] == start:
            low -= 1
            start = self._free[low][0]
        if high < len(self._free) and self._free[high][0] == end:
            end = self._free[high][1]
            high += 1
        self._free[low:high] = [(start, end)]


class Arena:
    """The engine's view of one arena. It implements `linker.image.ArenaStorage`."""

    def __init__(self, arenas: ArenaAllocator, number: int, members: frozenset[Arena]) -> None:
        self.number = number
        self.members = members
        self.joint_arenas: set[Arena] = set()  # The joint arenas of which this arena is a member.
        self.memory, self.base = arenas.region.memory, arenas.region.base
        self.address = arenas.records + number * _RECORD_BYTES  # The address of the native `Arena` record.
        self.names: list[str] = []
        self.call_sites: list[tuple[str, int]] = []
        self.chunks: list[tuple[int, int, int]] = []  # Area, start and end.
        self._arenas = arenas
        self._free_ranges: dict[int, tuple[int, int]] = {}
        self._record = ffi.view_memory(self.address, _RECORD_BYTES).cast("q")

    def __getitem__(self, field: str) -> int:
        return self._record[get_member_offset(layouts.Arena, field) // WORD.size]

    def __setitem__(self, field: str, value: int) -> None:
        self._record[get_member_offset(layouts.Arena, field) // WORD.size] = value

    def append_content(self, area: int, content: bytes, size: int = 0, alignment: int = 1) -> int:
        size = max(size, len(content), 1)
        if area == Area.CODE:  # Each 64-byte range belongs to one unit, so that a return address identifies the unit.
            alignment = max(alignment, _OWNER_UNIT_BYTES)
        elif area not in (Area.STUBS, Area.ROOTS):
            area = Area.DATA
        start, end = self._free_ranges.get(area, (0, 0))
        if align_up(start, alignment) + size > end:
            start, end = self._allocate_chunk(area, size + max(alignment - _OWNER_UNIT_BYTES, 0), alignment)
        start = align_up(start, alignment)
        self._free_ranges[area] = start + size, end
        self.memory[start : start + len(content)] = content
        return start

    def _allocate_chunk(self, area: int, size: int, alignment: int) -> tuple[int, int]:
        """Allocate a chunk in `area` for `size` bytes with `alignment`, and return its usable start and end.

        The chunk size grows with the arena, so the arena of a small method uses little memory.
        """
        size += align_up(_CHUNK_HEADER_BYTES, min(alignment, _OWNER_UNIT_BYTES)) * (area == Area.ROOTS)
        size = align_up(max(size, min(_OWNER_UNIT_BYTES << len(self.chunks) // 3, _MAX_CHUNK_BYTES)), _OWNER_UNIT_BYTES)
        start = self._arenas.allocate_range(area, size, self.number)
        self.chunks.append((area, start, start + size))
        if area != Area.ROOTS:
            return start, start + size
        struct.pack_into("<2q", self.memory, start, self["roots"], size - _CHUNK_HEADER_BYTES)
        self["roots"] = self.base + start
        return start + _CHUNK_HEADER_BYTES, start + size

    def map_code(self, start: int, size: int, code_range: bytes) -> None:
        record = self.append_content(Area.DATA, code_range, alignment=_ENTRY.size)
        _fill_table(self._arenas.code_ranges, start, start + size, record)


def _fill_table(table: memoryview, start: int, end: int, entry: int) -> None:
    first, last = start >> OWNER_SHIFT, align_up(end, _OWNER_UNIT_BYTES) >> OWNER_SHIFT
    table[first * _ENTRY.size : last * _ENTRY.size] = _ENTRY.pack(entry) * (last - first)


class ArenaAllocator:
    """The arenas of one region. A collection may run at any time, so each record is complete before it is published."""

    def __init__(self, region: Region, collector: Mapping[str, int]) -> None:
        """Reserve the tables for `region`. `collector` maps the collector's fields of `ArenaTables` to entry
        addresses.
        """
        self.region = region
        self.by_number: dict[int, Arena] = {}
        self.size = 2 * _TABLE_BYTES + MAX_ARENAS * _RECORD_BYTES
        self.base = ffi.reserve_memory(self.size, 0)
        self.records = self.base + 2 * _TABLE_BYTES
        self._owners = ffi.view_memory(self.base, _TABLE_BYTES)
        self.code_ranges = ffi.view_memory(self.base + _TABLE_BYTES, _TABLE_BYTES)
        self._joint_arenas: dict[frozenset[Arena], Arena] = {}
        self._unused_numbers: list[int] = []
        data = _AddressSpace("data", Area.DISPLAY_NAMES, Area.DATA, Area.ZEROED, Area.ROOTS)
        stubs, code = _AddressSpace("methods", Area.STUBS), _AddressSpace("code", Area.CODE)
        self._spaces: dict[int, _AddressSpace] = {Area.STUBS: stubs, Area.CODE: code, Area.DATA: data, Area.ROOTS: data}
        self._tables = region.resolve_symbol(SymbolKind.STATE + get_qualified_name(ArenaTables))
        tables = {"owners": self.base, "code_ranges": self.base + _TABLE_BYTES, "records": self.records, "count": 1}
        for name, value in {**tables, **collector, "region_size": TABLES_START}.items():
            self._set_table_field(name, value)

    def _set_table_field(self, name: str, value: int) -> None:
        ffi.view_memory(self._tables + get_member_offset(ArenaTables, name), WORD.size).cast("q")[0] = value

    def open_arena(self, state: ArenaState, members: frozenset[Arena] = frozenset()) -> Arena:
        number = self._unused_numbers.pop() if self._unused_numbers else len(self.by_number) + 1
        if number == MAX_ARENAS:
            raise Error(
                f"cannot open another arena: with {len(self.by_number)} in use, "
                f"the domain has reached its limit of {MAX_ARENAS} load contexts and dynamic methods"
            )
        arena = self.by_number[number] = Arena(self, number, members)
        arena["anchor"] = arena.base + arena.append_content(Area.ROOTS, b"", get_struct_layout(Anchor).size, 16)
        if members:
            items = b"".join(map(WORD.pack, [len(members), *[member.address for member in members]]))
            arena["members"] = arena.base + arena.append_content(Area.DATA, items, alignment=WORD.size)
        arena["state"] = state
        self._set_table_field("count", len(self.by_number) + len(self._unused_numbers) + 1)
        return arena

    def get_joint_arena(self, members: frozenset[Arena]) -> Arena:
        if len(members) == 1:
            return next(iter(members))
        if members not in self._joint_arenas:
            self._joint_arenas[members] = self.open_arena(ArenaState.RELEASED, members)
            for member in members:
                member.joint_arenas.add(self._joint_arenas[members])
        return self._joint_arenas[members]

    def get_by_address(self, record: int) -> Arena:
        return self.by_number[(record - self.records) // _RECORD_BYTES]

    def is_open(self, record: int) -> bool:
        return (record - self.records) // _RECORD_BYTES in self.by_number

    def allocate_range(self, area: int, size: int, number: int) -> int:
        start = self._spaces[area].allocate_range(size)
        _fill_table(self._owners, start, start + size, number)
        return start

    def close_arenas(self, dead: Iterable[Arena]) -> list[Arena]:
        """Free the arenas in `dead` and their joint arenas, and return all that were freed."""
        closed = list(dict.fromkeys([member for arena in dead for member in (*arena.joint_arenas, arena)]))
        for arena in closed:
            arena["state"] = ArenaState.FREE
        for arena in closed:
            self._joint_arenas.pop(arena.members, None)
            for member in arena.members:
                member.joint_arenas.discard(arena)
            self.region.image.remove_arena(arena)
            for area, start, end in arena.chunks:
                self._clear_range(start, end)
                self._spaces[area].free_range(start, end)
            ffi.view_memory(arena.address, _RECORD_BYTES)[:] = bytes(_RECORD_BYTES)
            del self.by_number[arena.number]
            self._unused_numbers.append(arena.number)
        return closed

    def _clear_range(self, start: int, end: int) -> None:
        _fill_table(self._owners, start, end, 0)
        low = high = end
        if end - start >= _MIN_DISCARD_BYTES:
            low, high = align_up(start, ffi.PAGE_BYTES), end & -ffi.PAGE_BYTES
            ffi.call_function("madvise", self.region.base + low, high - low, _MADV_DONTNEED)
        self.region.memory[start:low], self.region.memory[high:end] = bytes(low - start), bytes(end - high)
