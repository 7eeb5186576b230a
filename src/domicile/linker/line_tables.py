"""A reader of DWARF 4 line tables (section 6.2), through which LLVM reports the address of each call."""

import struct
from collections.abc import Iterator, Mapping

_HEADER = struct.Struct("<6xI3xbBB")
_HEADER_LENGTH_END = 10


class Opcode:
    EXTENDED, COPY, ADVANCE_PC, ADVANCE_LINE, SET_FILE, SET_COLUMN, NEGATE_STATEMENT = range(7)
    CONST_ADD_PC, SET_PROLOGUE_END = 8, 10
    END_SEQUENCE, SET_ADDRESS = 1, 2  # After EXTENDED and a length.


def read_line_rows(table: bytes, addresses: Mapping[int, int]) -> Iterator[tuple[int, int, int]]:
    """Yield the address, line and column of each row of the line table `table`.

    `addresses` maps offsets in `table` to their relocated values.
    """
    header_length, line_base, line_range, opcode_base = _HEADER.unpack_from(table)
    position, address, line, column = _HEADER_LENGTH_END + header_length, 0, 1, 0

    def read_leb128(*, signed: bool = False) -> int:
        nonlocal position
        value = shift = 0
        while not shift or table[position - 1] & 0x80:
            value |= (table[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
        return value - (1 << shift) if signed and value >> shift - 1 else value

    while position < len(table):
        opcode = table[position]
        position += 1
        if opcode >= opcode_base:
            address += (opcode - opcode_base) // line_range
            line += line_base + (opcode - opcode_base) % line_range
            yield address, line, column
        elif opcode == Opcode.EXTENDED:
            length = read_leb128()
            if table[position] == Opcode.SET_ADDRESS:
                address = addresses[position + 1]
            elif table[position] == Opcode.END_SEQUENCE:
                line, column = 1, 0
            position += length
        elif opcode == Opcode.COPY:
            yield address, line, column
        elif opcode == Opcode.ADVANCE_PC:
            address += read_leb128()
        elif opcode == Opcode.ADVANCE_LINE:
            line += read_leb128(signed=True)
        elif opcode == Opcode.SET_COLUMN:
            column = read_leb128()
        elif opcode == Opcode.CONST_ADD_PC:
            address += (255 - opcode_base) // line_range
        else:
            for _ in range(table[_HEADER.size + opcode - 1]):
                read_leb128()
