"""Decoding of IL bytes into instructions, without folding short forms or prefixes."""

import struct
from collections.abc import Iterator
from typing import Any

from domicile.errors import Error
from domicile.metadata.opcodes import OPERAND_KINDS, TWO_BYTE_LEAD, Op, OperandKind

OPERAND_FORMATS = dict.fromkeys(OperandKind, "<I") | {
    OperandKind.NONE: "<",
    OperandKind.U8: "<B",
    OperandKind.U16: "<H",
    OperandKind.I8: "<b",
    OperandKind.I32: "<i",
    OperandKind.I64: "<q",
    OperandKind.R32: "<I",  # Floats stay as bits, so that a NaN keeps its payload.
    OperandKind.R64: "<Q",
    OperandKind.SHORT_TARGET: "<b",
    OperandKind.TARGET: "<i",
}
_BRANCH_KINDS = (OperandKind.SHORT_TARGET, OperandKind.TARGET)
_ENCODINGS = {
    op.value: (op, struct.Struct(OPERAND_FORMATS[kind]), kind in _BRANCH_KINDS) for op, kind in OPERAND_KINDS.items()
}


class InvalidProgram(Error):
    """Raised when IL violates a rule of ECMA-335 Partition III."""

    def __init__(self, reason: str, offset: int | None = None) -> None:
        super().__init__(reason)
        self.offset = offset


def read_instructions(code: bytes) -> Iterator[tuple[int, Op, Any]]:
    """Yield the offset, opcode and operand of each instruction in `code`.

    A branch operand is the target offset, and a `switch` operand is a tuple of target offsets.
    """
    position = 0
    while position < len(code):
        offset = position
        encoding = code[position]
        position += 1
        operand: Any = None
        try:
            if encoding == TWO_BYTE_LEAD:
                encoding = encoding << 8 | code[position]
                position += 1
            op, layout, is_branch = _ENCODINGS[encoding]
            if layout.size:
                (operand,) = layout.unpack_from(code, position)
                position += layout.size
                if is_branch:
                    operand += position
                elif op is Op.SWITCH:
                    distances = struct.unpack_from(f"<{operand}i", code, position)
                    position += 4 * operand
                    operand = tuple([position + distance for distance in distances])
        except KeyError:
            raise InvalidProgram(f"the encoding {encoding:#x} is not an opcode defined by ECMA-335", offset) from None
        except IndexError, struct.error:
            raise InvalidProgram(
                f"the body ends inside an instruction: the operand extends past the {len(code)} bytes of IL", offset
            ) from None
        yield offset, op, operand
