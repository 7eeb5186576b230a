"""The debug map of a unit that was compiled for a debugger: its IL offsets and variable locations."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from domicile.linker.units import Unit

# LLVM's stack map, version 3, with one function and one record.
_STACK_MAP = struct.Struct("<54xH")
_LOCATION = struct.Struct("<B3xH2xi")
_DIRECT = 2


class DebugMap(NamedTuple):
    # The code offset from the unit's entry, its IL offset, and whether that IL instruction starts there.
    rows: Sequence[tuple[int, int, bool]]
    variables: Sequence[tuple[int, int] | None]  # Arguments, then locals: a DWARF register and an offset from it.


def parse_stack_map(stack_map: bytes, rows: Iterable[tuple[int, int, int]]) -> tuple[Any, ...]:
    """Combine LLVM's `stack_map` and line `rows` into the input of `attach_debug_map`.

    A very large slot is allocated dynamically, and has no fixed location.
    """
    (count,) = _STACK_MAP.unpack_from(stack_map)
    locations = _LOCATION.iter_unpack(stack_map[_STACK_MAP.size :][: count * _LOCATION.size])
    return list(rows), [(register, offset) if kind == _DIRECT else None for kind, register, offset in locations]


def attach_debug_map(unit: Unit, il_offsets: Sequence[int], variable_offsets: Sequence[int]) -> Unit:
    """Return `unit` with its final debug map, built from `il_offsets` and `variable_offsets`.

    `il_offsets` is indexed by site number. `variable_offsets` gives each variable's offset within its frame slot.
    """
    lines, slots = unit.debug
    rows: dict[int, tuple[int, int, bool]] = {}
    il_offset = 0
    for address, line, column in reversed(lines):
        # Code that LLVM inserts at the start of a block has no line, and is attributed to the next line.
        il_offset = il_offsets[line - 1] if line else il_offset
        rows.setdefault(address, (address - unit.entry, il_offset, bool(line and column)))
    variables = [slot and (slot[0], slot[1] + offset) for slot, offset in zip(slots, variable_offsets, strict=True)]
    return unit._replace(debug=(tuple(sorted(rows.values())), tuple(variables)))
