"""Method bodies: header, IL bytes and exception clauses (ECMA-335 II.25.4)."""

import struct
from enum import IntEnum
from typing import NamedTuple

from domicile.metadata.pe import PEFile

TINY, FAT, MORE_SECTIONS, INIT_LOCALS = 0x2, 0x3, 0x8, 0x10
SECTION_CLAUSES, SECTION_FAT, SECTION_MORE = 0x1, 0x40, 0x80


class ClauseKind(IntEnum):
    CATCH = 0
    FILTER = 1
    FINALLY = 2
    FAULT = 4


class Clause(NamedTuple):
    kind: ClauseKind
    protected: range
    handler: range
    token_or_filter: int  # The caught type, or the offset at which the filter starts.

    @property
    def filter(self) -> range:
        return range(self.token_or_filter, self.handler.start) if self.kind is ClauseKind.FILTER else range(0)

    @property
    def catches(self) -> bool:
        return self.kind <= ClauseKind.FILTER


class MethodBody(NamedTuple):
    code: bytes
    max_stack: int = 8
    locals_token: int = 0
    init_locals: bool = False
    clauses: tuple[Clause, ...] = ()  # Inner ones come first.


def read_body(file: PEFile, rva: int) -> MethodBody:
    (first,) = file.read(rva, 1)
    if first & 3 == TINY:
        return MethodBody(file.read(rva + 1, first >> 2))
    if first & 3 != FAT:
        raise file.create_format_error(
            f"the method body at {rva:#x} has no valid header: expected format {TINY} (tiny) or {FAT} (fat), found "
            f"{first & 3}"
        )
    flags, max_stack, size, locals_token = struct.unpack("<HHII", file.read(rva, 12))
    start = rva + 4 * (flags >> 12)
    clauses = read_clauses(file, start + size) if flags & MORE_SECTIONS else ()
    return MethodBody(file.read_stored(start, size), max_stack, locals_token, bool(flags & INIT_LOCALS), clauses)


def read_clauses(file: PEFile, rva: int) -> tuple[Clause, ...]:
    clauses = []
    kind = SECTION_MORE
    while kind & SECTION_MORE:
        rva = rva + 3 & ~3
        header = file.read(rva, 4)
        kind = header[0]
        size = max(4, int.from_bytes(header[1:], "little") if kind & SECTION_FAT else header[1])
        layout = struct.Struct("<6I" if kind & SECTION_FAT else "<HHBHBI")
        if kind & SECTION_CLAUSES:
            rows = file.read_stored(rva + 4, size // layout.size * layout.size)
            for flags, start, length, handler, handler_length, extra in layout.iter_unpack(rows):
                if flags not in tuple(ClauseKind):
                    raise file.create_format_error(
                        f"an exception clause has the unknown kind {flags:#x}: expected catch (0), filter (1), "
                        "finally (2) or fault (4)"
                    )
                protected, handling = range(start, start + length), range(handler, handler + handler_length)
                clauses.append(Clause(ClauseKind(flags), protected, handling, extra))
        rva += size
    return tuple(clauses)
