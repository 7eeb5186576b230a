"""A parser of method bodies (ECMA-335 II.15.4.1, II.19), which emits IL bytes directly."""

import os
import struct
from collections import ChainMap
from typing import NamedTuple
lazy from difflib import get_close_matches

from domicile.ilasm.assembler import model, values
from domicile.ilasm.assembler.references import Parser
from domicile.ilasm.keywords import ARGUMENT_OPS, CONVENTIONS, HANDLERS, LOCAL_OPS, MNEMONICS
from domicile.ilasm.source import SourceError, SourceLocation
from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.flags import CallingConvention
from domicile.metadata.flags import ElementType as E
from domicile.metadata.opcodes import OPERAND_KINDS, Op
from domicile.metadata.opcodes import OperandKind as Kind
from domicile.metadata.pdb import SequencePoint
from domicile.metadata.signatures import PrimitiveSig

_INSTRUCTIONS = {
    mnemonic: (op, op.to_bytes(1 + (op > 0xFF), "big"), OPERAND_KINDS[op]) for mnemonic, op in MNEMONICS.items()
}
_INTEGER_SIZES = {Kind.U8: 1, Kind.I8: 1, Kind.U16: 2, Kind.I32: 4, Kind.I64: 8}
_MAX_LINE, _MAX_COLUMN = 0x1FFFFFFF, 0xFFFE


class _Label(NamedTuple):
    name: str
    location: SourceLocation


_Position = _Label | int


class _Branch(NamedTuple):
    operand: int  # The offset of the displacement operand.
    size: int
    origin: int  # The offset that the displacement is relative to.
    target: _Label


class _Clause(NamedTuple):
    kind: ClauseKind
    protected: tuple[_Position, _Position]
    handler: tuple[_Position, _Position]
    extra: _Position
    location: SourceLocation


def parse_line_directive(parser: Parser) -> SequencePoint:
    """Parse the operands of `.line`: `line[,end] [:column[,end]] ['file']`. The returned point has offset 0."""

    def parse_range(limit: int) -> tuple[int, int]:
        first = parser.parse_integer_in_range(0, limit)
        return first, max(first, parser.parse_integer_in_range(0, limit)) if parser.accept_token(",") else first

    line, end_line = parse_range(_MAX_LINE)
    column = end_column = 1
    if parser.accept_token(":"):
        column = end_column = parser.parse_integer_in_range(0, _MAX_COLUMN)
        if parser.accept_token(","):
            end_column = parser.parse_integer_in_range(0, _MAX_COLUMN)
    if parser.token[:1] in ("'", '"'):
        parser.line_file = parser.parse_name_or_string() or parser.line_file
    return SequencePoint(0, parser.line_file or os.path.abspath(parser.source.path), line, column, end_line, end_column)


class BodyParser:
    def __init__(self, parser: Parser, method: model.Method) -> None:
        self._parser = parser
        self._method = method
        self._body = method.body
        self._code = method.body.code
        self._attributes = method.attributes
        self._labels: dict[str, int] = {}
        self._branches: list[_Branch] = []
        self._clauses: list[_Clause] = []
        self._locals: ChainMap[str, int] = ChainMap()
        self._next_slot = 0
        self._line: SequencePoint | None = None
        self._has_line_directives = False

    def parse_body(self) -> None:
        self._parse_block()
        for operand, size, origin, target in self._branches:
            distance = self._resolve_offset(target) - origin
            if size == 1 and not -128 <= distance < 128:
                reason = f"{target.name} is {distance} bytes away, too far for a short branch; remove the `.s`"
                raise SourceError(reason, target.location)
            self._code[operand : operand + size] = distance.to_bytes(size, "little", signed=True)
        for kind, protected, handler, extra, location in self._clauses:
            regions = [
                range(self._resolve_offset(start), self._resolve_offset(end)) for start, end in (protected, handler)
            ]
            if any(region.stop < region.start for region in regions):
                raise SourceError(
                    "a region of this clause ends before it starts: the try region spans offsets "
                    f"{regions[0].start} to {regions[0].stop}, and the handler {regions[1].start} to {regions[1].stop}",
                    location,
                )
            self._body.clauses.append(Clause(kind, regions[0], regions[1], self._resolve_offset(extra)))
        for slot in range(max(self._body.locals, default=0)):
            self._body.locals.setdefault(slot, PrimitiveSig(E.I4))

    def _resolve_offset(self, position: _Position) -> int:
        if isinstance(position, int):
            return position
        if position.name not in self._labels:
            raise SourceError(f"this method has no label {position.name}", position.location)
        return self._labels[position.name]

    def _parse_block(self) -> tuple[int, int]:
        parser, start = self._parser, len(self._code)
        parser.expect_token("{")
        self._locals = self._locals.new_child()
        while parser.token != "}":
            if parser.token in _INSTRUCTIONS and not parser.source.text.startswith(":", parser.end):
                self._parse_instruction()
            elif parser.token == "{":
                self._parse_block()
            elif parser.at_name and parser.token not in parser.attribute_aliases:
                self._parse_label()
            elif not values.parse_annotation(parser, self._method, self._attributes):
                self._parse_directive()
        parser.consume_token()
        self._locals = self._locals.parents
        return start, len(self._code)

    def _parse_label(self) -> None:
        parser = self._parser
        location, name = parser.location, parser.parse_name()
        if not parser.accept_token(":"):
            hint = "".join(f"; did you mean {suggestion}?" for suggestion in get_close_matches(name, MNEMONICS, 1))
            raise SourceError(f"{name} is not an instruction{hint}", location)
        if name in self._labels:
            raise SourceError(f"the label {name} is defined twice", location)
        self._labels[name] = len(self._code)

    def _parse_directive(self) -> None:
        parser, body, cursor = self._parser, self._body, self._parser.cursor
        self._attributes = self._method.attributes
        match parser.consume_token():
            case ".maxstack":
                body.max_stack = parser.parse_integer(16)
            case ".locals":
                body.init_locals |= parser.accept_token("init")
                parser.parse_list(self._parse_local)
            case ".zeroinit":
                body.init_locals = True
            case ".try":
                self._parse_try()
            case ".entrypoint":
                if parser.module.entry_point and parser.module.entry_point is not self._method:
                    parser.restore_cursor(cursor)
                    raise parser.create_error(
                        f"the module has an entry point already, {parser.module.entry_point.name}, "
                        "and only one method may have .entrypoint"
                    )
                parser.module.entry_point = self._method
            case ".emitbyte":
                self._code.append(parser.parse_integer(8))
            case ".line" | "#line":
                self._line, self._has_line_directives = parse_line_directive(parser), True
            case ".override":
                self._method.overrides.append(self._parse_override_target())
            case ".param" if parser.token == "[":
                parameters = self._method.parameters
                parameter = parameters[
                    parser.parse_enclosed(lambda: parser.parse_integer_in_range(0, len(parameters) - 1), "[]")
                ]
                parameter.constant = values.parse_constant(parser) or parameter.constant
                self._attributes = parameter.attributes
            case ".param":
                self._attributes = values.parse_generic_annotation(parser, self._method.generics)
            case ".vtentry":  # Ignored, since only `.vtfixup` uses it.
                parser.parse_integer()
                parser.expect_token(":")
                parser.parse_integer()
            case _:
                parser.restore_cursor(cursor)
                raise parser.create_expected_error("an instruction, a label, a directive or '}'")

    def _parse_override_target(self) -> model.Handle:
        parser = self._parser
        if parser.accept_token("method"):
            return parser.parse_method_reference()
        location, owner = parser.location, parser.parse_type_reference()
        parser.expect_token("::")
        return parser.module.intern_symbol(model.MethodName(owner, parser.parse_name(), self._method.sig), location)

    def _parse_local(self) -> None:
        parser = self._parser
        location = parser.location
        if (slot := parser.parse_bracketed_number(16)) is None:
            slot = self._next_slot
        if slot >= 0xFFFF:
            raise SourceError(f"a method cannot have more than 65535 locals: this local has index {slot}", location)
        self._next_slot = max(self._next_slot, slot + 1)
        self._body.locals[slot] = parser.parse_type()
        if parser.at_name:
            name = self._body.local_names[slot] = parser.parse_name()
            self._locals.maps[0].setdefault(name, slot)

    def _parse_position(self) -> _Position:
        parser = self._parser
        return parser.parse_integer_in_range(0, 0x7FFFFFFF) if parser.at_number else self._parse_label_reference()

    def _parse_label_reference(self) -> _Label:
        location = self._parser.location
        return _Label(self._parser.parse_name(), location)

    def _parse_region(self) -> tuple[_Position, _Position]:
        if self._parser.token == "{":
            return self._parse_block()
        start = self._parse_position()
        self._parser.expect_token("to")
        return start, self._parse_position()

    def _parse_try(self) -> None:
        parser, protected = self._parser, self._parse_region()
        if parser.token not in HANDLERS:
            raise parser.create_expected_error("catch, filter, finally or fault")
        clauses = []
        while parser.token in HANDLERS and parser.peek_token() != ":":
            location, kind = parser.location, HANDLERS[parser.consume_token()]
            extra: _Position = 0
            if kind is ClauseKind.CATCH:
                extra = parser.parse_type_reference()
            elif kind is ClauseKind.FILTER:
                extra = self._parse_block()[0] if parser.token == "{" else self._parse_position()
            if parser.token != "{":
                parser.expect_token("handler")
            clauses.append(_Clause(kind, protected, self._parse_region(), extra, location))
        self._clauses += clauses  # After those nested in its handlers, since inner clauses come first.

    def _parse_instruction(self) -> None:
        parser, code = self._parser, self._code
        if parser.debug:
            self._add_sequence_point()
        op, encoding, kind = _INSTRUCTIONS[parser.consume_token()]
        code += encoding
        if kind is Kind.NONE:
            return
        if size := _INTEGER_SIZES.get(kind):
            is_named = (op in LOCAL_OPS or op in ARGUMENT_OPS) and not parser.at_number
            code += (self._parse_variable(op, size) if is_named else parser.parse_integer(8 * size)).to_bytes(
                size, "little"
            )
        elif kind is Kind.SHORT_TARGET or kind is Kind.TARGET:
            size = 4 if kind is Kind.TARGET else 1
            self._emit_branch_operand(self._parse_branch_target(size), size, len(code) + size)
        elif kind is Kind.SWITCH:
            targets = parser.parse_list(lambda: self._parse_branch_target(4))
            code += struct.pack("<I", len(targets))
            origin = len(code) + 4 * len(targets)
            for target in targets:
                self._emit_branch_operand(target, 4, origin)
        elif kind is Kind.R32 or kind is Kind.R64:
            code += values.parse_float(parser, 4 if kind is Kind.R32 else 8)
        elif parser.at_number or parser.accept_token("mdtoken"):  # A raw token, for tests of invalid IL.
            code += struct.pack(
                "<I", parser.parse_integer() if parser.at_number else parser.parse_enclosed(parser.parse_integer)
            )
        else:
            self._body.references.append((len(code), self._parse_token_operand(op, kind)))
            code += bytes(4)

    def _add_sequence_point(self) -> None:
        """Add a sequence point for the current instruction.

        After the method's first `.line` directive, only those directives supply locations. Before it, the location is
        the instruction's position in the IL text.
        """
        parser, offset = self._parser, len(self._code)
        if self._line:
            self._body.points.append(self._line._replace(offset=offset))
            self._line = None
        elif not self._has_line_directives:
            location = parser.file_location
            line, column = location.line_and_column
            column, end = min(column, _MAX_COLUMN), min(column + len(parser.token), _MAX_COLUMN)
            self._body.points.append(
                SequencePoint(offset, os.path.abspath(location.source.path), line, column, line, end)
            )

    def _parse_variable(self, op: Op, size: int) -> int:
        location, name = self._parser.location, self._parser.parse_name()
        if op in LOCAL_OPS:
            number = self._locals.get(name)
        else:
            first = int(self._method.sig.has_implicit_this)
            named = enumerate(self._method.parameters[1:], first)
            number = next((number for number, parameter in named if parameter.name == name), None)
        if number is None:
            raise SourceError(f"no {'local' if op in LOCAL_OPS else 'parameter'} named {name} is in scope", location)
        if number >> 8 * size:
            raise SourceError(
                f"{name} is number {number}, too high for {op.mnemonic}; remove the `.s` "
                f"to use an index above {(1 << 8 * size) - 1}",
                location,
            )
        return number

    def _parse_branch_target(self, size: int) -> _Position:
        return self._parser.parse_integer(8 * size) if self._parser.at_number else self._parse_label_reference()

    def _emit_branch_operand(self, target: _Position, size: int, origin: int) -> None:
        if isinstance(target, _Label):
            self._branches.append(_Branch(len(self._code), size, origin, target))
            target = 0
        self._code += target.to_bytes(size, "little")

    def _parse_token_operand(self, op: Op, kind: Kind) -> model.Handle:
        parser = self._parser
        match kind:
            case Kind.METHOD:
                return parser.parse_method_reference(
                    CallingConvention.HAS_THIS if op is Op.NEWOBJ or op is Op.CALLVIRT else 0
                )
            case Kind.FIELD:
                return parser.parse_field_reference()
            case Kind.TYPE:
                return parser.parse_type_reference()
            case Kind.TOKEN:
                return parser.parse_token_reference()
        location = parser.location
        if kind is Kind.SIGNATURE:
            return parser.module.intern_symbol(
                model.CallSite(parser.parse_signature(parser.parse_flags(CONVENTIONS), parser.parse_type())), location
            )
        if not parser.accept_token("bytearray"):
            return parser.module.intern_symbol(model.Literal(parser.parse_string()), location)
        content = parser.parse_hex_bytes()
        text = (content + bytes(len(content) % 2)).decode("utf-16-le", "surrogatepass")
        return parser.module.intern_symbol(model.Literal(text), location)
