"""Decoding of IL into canonical instructions: short and typed forms are folded, and prefixes are attached."""

from typing import Any

from domicile.metadata.flags import ElementType as E
from domicile.metadata.instructions import InvalidProgram, read_instructions
from domicile.metadata.opcodes import PREFIXES, Op

ELEMENTS_BY_SUFFIX = {
    **{element.name: element for element in (E.I1, E.U1, E.I2, E.U2, E.I4, E.U4, E.I8, E.U8, E.I, E.U, E.R4, E.R8)},
    "REF": E.OBJECT,
}


class Instruction:
    """For `ldobj`, `stobj`, `ldelem` and `stelem` the operand is a token, or the `ElementType` of a typed form."""

    __slots__ = ("offset", "op", "operand", "prefixes")

    def __init__(self, offset: int, op: Op, operand: Any, prefixes: dict[Op, Any]) -> None:
        self.offset = offset  # Of its first prefix.
        self.op = op
        self.operand = operand
        self.prefixes = prefixes

    def __repr__(self) -> str:
        operand = "" if self.operand is None else f" {self.operand:#x}" if type(self.operand) is int else self.operand
        return f"IL_{self.offset:04x}: {''.join(op.mnemonic for op in self.prefixes)}{self.op.mnemonic} {operand}"


def _general_form(op: Op) -> tuple[Op, Any]:
    """The opcode that `op` abbreviates, and the operand that its name implies."""
    stem, _, suffix = op.name.rpartition("_")
    if suffix == "S":
        return Op[stem], None
    if suffix.isdigit() or suffix == "M1":
        return Op[stem], -1 if suffix == "M1" else int(suffix)
    general = {"LDIND": Op.LDOBJ, "STIND": Op.STOBJ, "LDELEM": Op.LDELEM, "STELEM": Op.STELEM}.get(stem)
    return (general, ELEMENTS_BY_SUFFIX[suffix]) if general else (op, None)


_GENERAL_FORMS = {op: _general_form(op) for op in Op}
_NO_PREFIXES: dict[Op, Any] = {}
_THROUGH_AN_ADDRESS = {Op.LDOBJ, Op.STOBJ, Op.LDFLD, Op.STFLD, Op.CPBLK, Op.INITBLK}
_PREFIXED = {  # III.2. `no.` is in the standard too, but .NET has never taken it.
    Op.UNALIGNED: _THROUGH_AN_ADDRESS,
    Op.VOLATILE: _THROUGH_AN_ADDRESS | {Op.LDSFLD, Op.STSFLD},
    Op.TAIL: {Op.CALL, Op.CALLI, Op.CALLVIRT},
    Op.CONSTRAINED: {Op.CALL, Op.CALLVIRT, Op.LDFTN},
    Op.READONLY: {Op.LDELEMA, Op.CALL, Op.CALLVIRT},
    Op.NO: set(),
}


def decode(code: bytes) -> list[Instruction]:
    instructions = []
    prefixes, start = _NO_PREFIXES, 0
    for offset, written, operand in read_instructions(code):
        if not prefixes:
            start = offset
        if written in PREFIXES:
            prefixes = prefixes | {written: operand}
            continue
        op, implied = _GENERAL_FORMS[written]
        for prefix in prefixes:
            if op not in _PREFIXED[prefix]:
                raise InvalidProgram(f"{prefix.mnemonic} cannot stand before {written.mnemonic}", start)
            if prefix is Op.UNALIGNED and prefixes[prefix] not in (1, 2, 4):
                raise InvalidProgram("unaligned. takes 1, 2 or 4", start)
        instructions.append(Instruction(start, op, operand if implied is None else implied, prefixes))
        prefixes = _NO_PREFIXES
    if prefixes:
        raise InvalidProgram("the body ends with a prefix", start)
    return instructions
