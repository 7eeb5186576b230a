"""Disassembly of method bodies. Invalid opcodes and tokens are printed as numbers."""

import json
import os
from collections.abc import Container, Sequence
from functools import cache
from typing import Any

from domicile.errors import BadImage
from domicile.ilasm.disassembler.references import ReferenceFormatter, make_labels
from domicile.ilasm.disassembler.regions import Block, build_blocks
from domicile.ilasm.keywords import ARGUMENT_OPS, LOCAL_OPS
from domicile.ilasm.literals import format_comment, format_float, format_hex_bytes
from domicile.ilasm.source import Source
from domicile.metadata import schema
from domicile.metadata.body import Clause, ClauseKind, MethodBody
from domicile.metadata.instructions import InvalidProgram, read_instructions
from domicile.metadata.opcodes import OPERAND_KINDS, Op
from domicile.metadata.opcodes import OperandKind as Kind
from domicile.metadata.pdb import PortablePdb, SequencePoint
from domicile.metadata.schema import Table
from domicile.metadata.signatures import parse_locals_signature

_MNEMONICS = {op: op.mnemonic if kind is Kind.NONE else f"{op.mnemonic:10} " for op, kind in OPERAND_KINDS.items()}
_TOKEN_KINDS = {
    Kind.METHOD: (Table.METHOD_DEF,),
    Kind.FIELD: (Table.FIELD,),
    Kind.TYPE: (Table.TYPE_DEF,),
    Kind.TOKEN: (Table.TYPE_DEF, Table.FIELD, Table.METHOD_DEF),
    Kind.STRING: (Table.USER_STRING,),
    Kind.SIGNATURE: (Table.STAND_ALONE_SIG,),
}


def _format_label(offset: int) -> str:
    return f"IL_{offset:04x}"


class BodyPrinter:
    def __init__(self, references: ReferenceFormatter, pdb: PortablePdb | None, lines: list[str]) -> None:
        self._references = references
        self._pdb = pdb
        self._lines = lines
        self._get_token_kind = cache(references.get_token_kind)
        self._get_source = cache(self._read_source)
        self._arguments: Sequence[str] = ()
        self._locals: Sequence[str] = ()
        self._boundaries: Container[int] = ()
        self._is_end_referenced = False
        self._end = 0

    def print_body(self, token: int, body: MethodBody, argument_names: Sequence[str], indent: str) -> None:
        lines = self._lines
        lines.append(f"{indent}.maxstack {body.max_stack}")
        self._arguments = make_labels(argument_names)
        self._print_locals(token, body, indent)
        instructions: list[tuple[int, Op | None, Any]] = []
        try:
            instructions.extend(read_instructions(body.code))
        except InvalidProgram as error:
            instructions += [(offset, None, body.code[offset]) for offset in range(error.offset or 0, len(body.code))]
        self._end, self._is_end_referenced = len(body.code), False
        self._boundaries = {self._end, *(offset for offset, _, _ in instructions)}
        blocks = build_blocks(body.clauses, self._boundaries) if body.clauses else []
        trailer = [self._format_raw_clause(clause) for clause in body.clauses] if blocks is None else []
        points = {point.offset: point for point in self._pdb.sequence_points(token)} if self._pdb else {}
        self._print_code(instructions, blocks or [], points, indent)
        if self._is_end_referenced:
            lines.append(f"{indent}{_format_label(self._end)}:")
        lines += [indent + clause for clause in trailer]

    def _print_locals(self, token: int, body: MethodBody, indent: str) -> None:
        rows = self._references.tables[schema.StandAloneSigRow]
        types = parse_locals_signature(rows[body.locals_token].signature) if body.locals_token else ()
        pdb_names = self._pdb.local_names(token) if self._pdb else {}
        self._locals = make_labels([pdb_names.get(slot) or f"V_{slot}" for slot in range(len(types))])
        if types:
            declared = [
                f"\n{indent}  [{slot}] {self._references.format_type(sig)}{'' if name.isdigit() else ' ' + name}"
                for slot, (sig, name) in enumerate(zip(types, self._locals, strict=True))
            ]
            self._lines.append(f"{indent}.locals {'init ' * body.init_locals}({','.join(declared)})")
        elif body.init_locals:
            self._lines.append(f"{indent}.zeroinit")

    def _print_code(
        self,
        instructions: list[tuple[int, Op | None, Any]],
        blocks: list[Block],
        points: dict[int, SequencePoint],
        indent: str,
    ) -> None:
        add = self._lines.append
        unopened, open_ends = blocks[::-1], []
        following = [offset for offset, _, _ in instructions[1:]] + [self._end]
        for (offset, op, operand), end in zip(instructions, following, strict=False):
            while unopened and unopened[-1].extent.start == offset:
                block = unopened.pop()
                if heading := self._format_block_heading(block):
                    add(indent + heading)
                add(indent + "{")
                indent += "  "
                open_ends.append(block.extent.stop)
            if offset in points and not points[offset].is_hidden:
                add(indent + self._format_source_line(points[offset]))
            if op is None:
                add(f"{indent}IL_{offset:04x}:  .emitbyte  {operand:#04x}")
            elif operand is None:
                add(f"{indent}IL_{offset:04x}:  {_MNEMONICS[op]}")
            else:
                add(f"{indent}IL_{offset:04x}:  {_MNEMONICS[op]}{self._format_operand(op, operand, end)}")
            while open_ends and open_ends[-1] == end:
                open_ends.pop()
                indent = indent[:-2]
                add(indent + "}")

    def _format_block_heading(self, block: Block) -> str:
        if not block.clause:
            return ".try"
        if block.clause.kind is ClauseKind.FILTER:
            return "filter" if block.is_filter else ""
        return self._format_handler(block.clause)

    def _format_handler(self, clause: Clause) -> str:
        caught = (
            f" {self._references.format_type_reference(clause.token_or_filter)}"
            if clause.kind is ClauseKind.CATCH
            else ""
        )
        return clause.kind.name.lower() + caught

    def _format_raw_clause(self, clause: Clause) -> str:
        def format_region(region: range) -> str:
            return f"{self._format_target(region.start)} to {self._format_target(region.stop)}"

        start = f" {self._format_target(clause.token_or_filter)}" if clause.kind is ClauseKind.FILTER else ""
        return (
            f".try {format_region(clause.protected)} "
            f"{self._format_handler(clause)}{start} handler {format_region(clause.handler)}"
        )

    def _format_target(self, offset: int, origin: int = 0) -> str:
        self._is_end_referenced |= offset == self._end
        return _format_label(offset) if offset in self._boundaries else str(offset - origin)

    def _format_operand(self, op: Op, operand: Any, end: int) -> str:
        kind = OPERAND_KINDS[op]
        if kind in _TOKEN_KINDS:
            try:
                if self._get_token_kind(operand) in _TOKEN_KINDS[kind]:
                    return (
                        self._references.format_tagged_token(operand)
                        if kind is Kind.TOKEN
                        else self._references.format_token(operand)
                    )
            except BadImage:
                pass
            return f"{operand:#010x} // invalid token"
        if kind is Kind.SHORT_TARGET or kind is Kind.TARGET:
            return self._format_target(operand, end)
        if kind is Kind.SWITCH:
            return f"({', '.join(self._format_target(target, end) for target in operand)})"
        if kind is Kind.R32 or kind is Kind.R64:
            content = operand.to_bytes(4 if kind is Kind.R32 else 8, "little")
            return format_float(content) or f"({format_hex_bytes(content)})"
        names = self._locals if op in LOCAL_OPS else self._arguments if op in ARGUMENT_OPS else ()
        return names[operand] if 0 <= operand < len(names) else str(operand)

    def _read_source(self, file: str) -> Source:
        content = (self._pdb.source(file) if self._pdb else None) or b""
        return Source(content.decode(json.detect_encoding(content), "replace"), file)

    def _format_source_line(self, point: SequencePoint) -> str:
        text = self._get_source(point.file).get_line(point.line)
        statement = text[point.column - 1 : point.end_column - 1 if point.end_line == point.line else None]
        return format_comment(f"{os.path.basename(point.file)}:{point.line}  {statement}")
