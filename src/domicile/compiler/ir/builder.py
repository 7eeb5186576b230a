"""The IR builder. It folds constants, so that a dead branch is detected before it is imported."""

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from domicile.compiler.ir.nodes import (
    DOUBLE,
    FALSE,
    FLOAT,
    I1,
    I8,
    I64,
    INTEGER_BITS,
    NULL,
    PLAIN,
    PLAIN_BLOCK,
    PTR,
    SIZES,
    TRUE,
    VOID,
    Access,
    Address,
    Block,
    BlockAccess,
    Constant,
    ForeignCall,
    Function,
    Instruction,
    Module,
    Offset,
    Slot,
    Value,
)
from domicile.native.symbols import Symbol

_Fold = Callable[[Constant, Constant], int]
_FOLDS: dict[str, _Fold] = {
    "add": lambda a, b: a.number + b.number,
    "sub": lambda a, b: a.number - b.number,
    "mul": lambda a, b: a.number * b.number,
    "and": lambda a, b: a.number & b.number,
    "or": lambda a, b: a.number | b.number,
    "xor": lambda a, b: a.number ^ b.number,
    "shl": lambda a, b: a.number << (b.number & 63),
    "ashr": lambda a, b: a.number >> (b.number & 63),
    "lshr": lambda a, b: a.unsigned >> (b.number & 63),
    # A zero divisor has been ruled out by a guard, which makes this code dead.
    "udiv": lambda a, b: a.unsigned // (b.unsigned or 1),
    "urem": lambda a, b: a.unsigned % (b.unsigned or 1),
    "sdiv": lambda a, b: abs(a.number) // abs(b.number or 1) * (-1 if a.number ^ b.number < 0 else 1),
    "srem": lambda a, b: abs(a.number) % abs(b.number or 1) * (-1 if a.number < 0 else 1),
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "ashr": 0, "lshr": 0, "mul": 1}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


def invert_predicate(predicate: str) -> str:
    """Return the negation of the integer comparison `predicate`."""
    return predicate[:-2] + _OPPOSITES[predicate[-2:]]


def make_float_constant(type_: str, number: float) -> Value:
    return Value(type_, f"0x{struct.unpack('<Q', struct.pack('<d', number))[0]:016X}")


def make_zero_constant(type_: str) -> Value:
    return Constant(type_, 0) if type_ in INTEGER_BITS or type_ == PTR else Value(type_, "zeroinitializer")


class IRBuilder:
    """Appends instructions to a function. After a terminator it continues in an unreachable block."""

    def __init__(self, module: Module, function: Function) -> None:
        self.module = module
        self.function = function
        self.block = function.entry

    @property
    def is_live(self) -> bool:
        return self.block.is_reached

    def create_block(self, *, is_cold: bool = False) -> Block:
        """Create a block. It is cold if `is_cold` is set or the current block is cold."""
        self.function.last_number += 1
        return Block(self.function.last_number, is_cold=is_cold or self.block.is_cold)

    def emit_instruction(
        self, op: str, type_: str, operands: Sequence[Value], detail: Any = None, targets: Sequence[Block] = ()
    ) -> Instruction:
        function = self.function
        function.last_number += 1
        instruction = Instruction(type_, f"%v{function.last_number}", op, operands, detail, targets)
        self.block.instructions.append(instruction)
        if targets and self.block.is_reached:
            for target in targets:
                target.is_reached = True
        return instruction

    def emit_terminator(
        self, op: str, operands: Sequence[Value] = (), detail: Any = None, targets: Sequence[Block] = ()
    ) -> None:
        self.emit_instruction(op, VOID, operands, detail, targets)
        self.block = self.create_block()

    @contextmanager
    def use_block(self, block: Block) -> Iterator[None]:
        """Emit into `block` during the `with` body, then restore the insertion point."""
        here, self.block = self.block, block
        try:
            yield
        finally:
            self.block = here

    # Control.

    def emit_jump(self, target: Block) -> None:
        self.emit_terminator("jump", targets=[target])

    def continue_in_block(self, target: Block) -> None:
        self.emit_jump(target)
        self.block = target

    def emit_branch(self, condition: Value, taken: Block, otherwise: Block) -> None:
        if isinstance(condition, Constant):
            self.emit_jump(taken if condition.number else otherwise)
        else:
            self.emit_terminator("branch", [condition], targets=[taken, otherwise])

    def emit_switch(self, selector: Value, cases: dict[int, Block], otherwise: Block) -> None:
        if isinstance(selector, Constant):
            self.emit_jump(cases.get(selector.number, otherwise))
        else:
            self.emit_terminator("switch", [selector], tuple(cases), [otherwise, *cases.values()])

    def emit_guard(self, condition: Value, failure: Callable[[], Block]) -> None:
        """Emit a side exit to the block that `failure` returns, taken unless `condition` is true."""
        if not isinstance(condition, Constant):
            self.emit_instruction("guard", VOID, [condition], targets=[failure()])
        elif not condition.number:
            self.emit_jump(failure())

    # Values.

    def get_symbol_address(self, symbol: Symbol) -> Address:
        return self.module.get_symbol_address(symbol)

    def allocate_slot(self, size: int, alignment: int = 8) -> Slot:
        slots = self.function.slots
        slots.append(Slot(f"%s{len(slots)}", size, alignment))
        return slots[-1]

    def emit_binary(self, op: str, left: Value, right: Value | int) -> Value:
        if isinstance(right, int):
            right = Constant(left.type, right)
        if isinstance(right, Constant):
            if isinstance(left, Constant):
                return Constant(left.type, _FOLDS[op](left, right))
            if _RIGHT_IDENTITIES.get(op) == right.number:
                return left
        if left.type == I1 and op in ("and", "or"):
            for constant, other in ((left, right), (right, left)):
                if isinstance(constant, Constant):
                    return other if constant.number == (op == "and") else constant
        return self.emit_instruction(op, left.type, [left, right])

    def emit_icmp(self, predicate: str, left: Value, right: Value | int) -> Value:
        """Compare the integers or pointers `left` and `right` with the LLVM `icmp` `predicate`."""
        if isinstance(right, int):
            right = Constant(left.type, right)
        relation = _RELATIONS[predicate[-2:]]
        if isinstance(right, Constant):
            if isinstance(left, Constant):
                is_unsigned = predicate[0] == "u"
                holds = relation(left.unsigned, right.unsigned) if is_unsigned else relation(left.number, right.number)
                return TRUE if holds else FALSE
            if not right.number and predicate in ("eq", "ne", "ugt"):
                if left.is_nonnull:
                    return FALSE if predicate == "eq" else TRUE
                if isinstance(left, Instruction) and left.op == "zext" and left.operands[0].type == I1:
                    return self.emit_not(left.operands[0]) if predicate == "eq" else left.operands[0]
        elif isinstance(left, Address) and isinstance(right, Address) and predicate in ("eq", "ne"):
            return TRUE if relation(left.symbol, right.symbol) else FALSE
        return self.emit_instruction("icmp", I1, [left, right], predicate)

    def emit_fcmp(self, predicate: str, left: Value, right: Value) -> Value:
        return self.emit_instruction("fcmp", I1, [left, right], predicate)

    def emit_not(self, condition: Value) -> Value:
        if isinstance(condition, Instruction) and condition.op == "icmp":
            return self.emit_instruction("icmp", I1, condition.operands, invert_predicate(condition.detail))
        return self.emit_binary("xor", condition, TRUE)

    def emit_select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        if isinstance(condition, Constant):
            return chosen if condition.number else otherwise
        return self.emit_instruction("select", chosen.type, [condition, chosen, otherwise])

    def emit_convert(self, value: Value, type_: str, *, signed: bool = True) -> Value:
        """Convert `value` to the scalar `type_`. A float saturates when converted to an integer, and NaN gives 0."""
        source = value.type
        if source == type_:
            return value
        if source in (FLOAT, DOUBLE):
            if type_ in (FLOAT, DOUBLE):
                return self.emit_instruction("fpext" if type_ == DOUBLE else "fptrunc", type_, [value])
            return self.emit_intrinsic("fptosi.sat" if signed else "fptoui.sat", type_, value)
        if type_ in (FLOAT, DOUBLE):
            integer = self.emit_convert(value, I64) if source == PTR else value
            return self.emit_instruction("sitofp" if signed else "uitofp", type_, [integer])
        if isinstance(value, Constant) and (type_ != PTR or not value.number):
            return Constant(type_, value.number if signed else value.unsigned)
        origin = value.operands[0] if isinstance(value, Instruction) and value.op in _WIDENINGS else None
        if origin and origin.type == type_:
            return origin
        if source == PTR:
            return self.emit_convert(self.emit_instruction("ptrtoint", I64, [value]), type_)
        if type_ == PTR:
            return self.emit_instruction("inttoptr", PTR, [self.emit_convert(value, I64, signed=signed)])
        if INTEGER_BITS[type_] > INTEGER_BITS[source]:
            return self.emit_instruction("sext" if signed and source != I1 else "zext", type_, [value])
        if origin and origin.type == I1:
            return self.emit_instruction("zext", type_, [origin])
        return self.emit_instruction("trunc", type_, [value])

    def emit_bitcast(self, value: Value, type_: str) -> Value:
        """Reinterpret the bits of `value` as `type_`, which has the same size."""
        if value.type == type_:
            return value
        if PTR in (value.type, type_):
            bits = self.emit_convert(value, I64) if value.type == PTR else self.emit_bitcast(value, I64)
            return self.emit_convert(bits, PTR) if type_ == PTR else self.emit_bitcast(bits, type_)
        return self.emit_instruction("bitcast", type_, [value])

    def emit_intrinsic(self, name: str, type_: str, *operands: Value) -> Instruction:
        """Emit a call of `llvm.<name>`, whose overload LLVM selects from the operand types."""
        return self.emit_instruction("intrinsic", type_, operands, name)

    def emit_extract(self, aggregate_value: Value, index: int, type_: str) -> Value:
        return self.emit_instruction("extract", type_, [aggregate_value], index)

    def emit_c_call(
        self, target: Value, arguments: Sequence[Value], result: str, convention: ForeignCall | None = None
    ) -> Value:
        return self.emit_instruction("call_c", result, [target, *arguments], convention or ForeignCall())

    def emit_pure_call(self, target: Address, arguments: Sequence[Value], result: str) -> Value:
        """Emit a call of the pure C function `target`. LLVM may move or merge the call, but cannot fold it."""
        return self.emit_instruction("call_pure", result, [target, *arguments])

    def emit_keep_alive(self, value: Value) -> None:
        if not isinstance(value, Constant | Address):
            self.emit_instruction("keep_alive", VOID, [value])

    # Memory.

    def emit_offset(
        self, base: Value, distance: Value | int, scale: int = 1, *, is_inside: bool = False, is_unbounded: bool = False
    ) -> Value:
        """Return `base + distance * scale`. `Offset` defines the flags. A constant `distance` is never unbounded."""
        if isinstance(distance, Constant):
            distance = distance.number
        if isinstance(distance, int):
            distance, scale, is_unbounded = Constant(I64, distance * scale), 1, False
            if isinstance(base, Address):
                return self.get_symbol_address(Symbol(base.symbol.name, base.symbol.addend + distance.number))
            if not distance.number:
                return base
        address = self.emit_instruction(
            "offset", PTR, [base, self.emit_convert(distance, I64)], Offset(scale, is_inside, is_unbounded)
        )
        address.is_nonnull = is_inside or (base.is_nonnull and not is_unbounded)
        return address

    def emit_load(self, address: Value, type_: str, access: Access = PLAIN) -> Value:
        return self.emit_instruction("load", type_, [address], access)

    def emit_store(self, address: Value, value: Value, access: Access = PLAIN) -> None:
        self.emit_instruction("store", VOID, [address, value], access)

    def emit_memcpy(self, target: Value, source: Value, size: Value | int, access: BlockAccess = PLAIN_BLOCK) -> None:
        count = Constant(I64, size) if isinstance(size, int) else size
        self.emit_instruction("copy", VOID, [target, source, count], access)

    def emit_memset(
        self, target: Value, size: Value | int, byte: Value | None = None, *, is_volatile: bool = False
    ) -> None:
        count = Constant(I64, size) if isinstance(size, int) else size
        self.emit_instruction(
            "fill", VOID, [target, byte or Constant(I8, 0), count], BlockAccess(is_volatile=is_volatile)
        )

    def spill_value(self, value: Value) -> Slot:
        slot = self.allocate_slot(SIZES[value.type])
        self.emit_store(slot, value)
        return slot

    def emit_atomic_rmw(self, op: str, address: Value, value: Value) -> Value:
        """Emit the LLVM `atomicrmw` operation `op` on `address`, and return the previous value."""
        return self.emit_instruction("atomic", value.type, [address, value], op)

    def emit_compare_exchange(self, address: Value, expected: Value, value: Value) -> Value:
        outcome = self.emit_instruction("compare_exchange", f"{{{value.type},i1}}", [address, expected, value])
        return self.emit_extract(outcome, 0, value.type)

    def emit_fence(self, ordering: str = "seq_cst") -> None:
        self.emit_instruction("fence", VOID, [], ordering)

    def emit_is_null(self, pointer: Value) -> Value:
        return self.emit_icmp("eq", pointer, NULL)


_WIDENINGS = ("zext", "sext", "ptrtoint", "inttoptr")
