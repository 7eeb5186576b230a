"""Analyses one iteration of an innermost loop: its invariant values and its induction variables."""

from typing import NamedTuple

from domicile.compiler.ir.nodes import (
    SIZES,
    Address,
    AliasTag,
    Block,
    Constant,
    Function,
    Instruction,
    Slot,
    Value,
    get_base_address,
)
from domicile.compiler.passes.loops import Loop, compute_reverse_postorder
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_kind,
)

PURE_OPS = frozenset(
    {
        *("add", "sub", "mul", "and", "or", "xor", "shl", "ashr", "lshr", "icmp", "select"),
        *("trunc", "zext", "sext", "ptrtoint", "inttoptr", "offset", "other_than"),
    }
)
# A loop that contains one of these operations can modify any memory, and would gain little.
_OPAQUE_OPS = frozenset(
    {"call", "call_c", "tail_call", "atomic", "compare_exchange", "fence", "allocate", "spill_registers"}
)
_WRITE_OPS = frozenset({"store", "copy", "fill"})
ADDRESS_OPERAND_COUNTS = {"load": 1, "store": 1, "fill": 1, "copy": 2}  # Address operands come first.


class FrameVariable(NamedTuple):
    """A scalar in a slot whose address does not escape."""

    slot: Slot
    offset: int
    type: str


class HeaderValue(Value):
    """The value of a frame variable at the start of an iteration, equivalent to a phi in the loop header."""

    __slots__ = ("variable",)

    def __init__(self, variable: FrameVariable) -> None:
        super().__init__(variable.type, f"initial {variable}")
        self.variable = variable


def split_address(address: Value) -> tuple[Value, int]:
    """Return `address` as a base and a constant offset."""
    offset = 0
    while isinstance(address, Instruction) and address.op == "offset":
        base, step = address.operands
        if not isinstance(step, Constant):
            break
        address, offset = base, offset + step.number
    return address, offset


def find_private_slots(function: Function) -> set[Slot]:
    """Return the slots of `function` whose addresses are used only to load and store."""
    private_slots = set(function.slots)
    for block in function.get_reachable_blocks():
        for instruction in block.instructions:
            if split_address(instruction)[0] is instruction:
                for operand in instruction.operands[ADDRESS_OPERAND_COUNTS.get(instruction.op, 0) :]:
                    if isinstance(base := split_address(operand)[0], Slot):
                        private_slots.discard(base)
    return private_slots


class IterationAnalysis:
    """An analysis of a loop's hot blocks. It is valid if no cold block that leads back into the loop is entered."""

    def __init__(self, loop: Loop, private_slots: set[Slot]) -> None:
        self.loop = loop
        self.blocks = compute_reverse_postorder(loop.header, {block for block in loop.blocks if not block.is_cold})
        self.instructions = {instruction: block for block in self.blocks for instruction in block.instructions}
        self.always_executed: set[Block] = set()  # The blocks that every iteration executes.
        self.depths: dict[Value, int] = {}  # The length of each value's longest dependency chain in the loop.
        self._private_slots = private_slots
        self._stored_tags: set[str | None] = set()
        self._forwarded: dict[Value, Value] = {}
        self._header_values: dict[FrameVariable, HeaderValue] = {}
        self._back_edge_values: dict[FrameVariable, Value | None] = {}
        self._invariants: set[Value] = set()
        self._variable_by_access: dict[Instruction, FrameVariable] = {}
        self.is_analyzable = self._is_loop_analyzable() and self._forward_stores()
        if self.is_analyzable:
            self._find_invariants()

    def _is_loop_analyzable(self) -> bool:
        order = {block: position for position, block in enumerate(self.blocks)}
        for instruction, block in self.instructions.items():
            if instruction.op in _OPAQUE_OPS:
                return False
            for target in instruction.targets:
                goes_back = target is not self.loop.header and order.get(target, len(order)) <= order[block]
                if goes_back or (target in order and instruction is not block.instructions[-1]):
                    return False
        return True

    def _find_frame_variables(self) -> dict[Instruction, FrameVariable]:
        """Map each access of a private slot to its `FrameVariable`, omitting slots with overlapping accesses."""
        variables, excluded_slots = {}, set()
        for instruction in self.instructions:
            if instruction.op in _WRITE_OPS or instruction.op == "load":
                base, offset = split_address(instruction.operands[0])
                if not (isinstance(base, Slot) and base in self._private_slots):
                    if instruction.op != "load":
                        self._stored_tags.add(instruction.detail.tag if instruction.op == "store" else None)
                    elif instruction.detail.is_ordered and not is_initializer_flag(instruction):
                        self._stored_tags.add(None)  # An acquire load can observe any store by another thread.
                elif instruction.op in ("load", "store"):
                    variables[instruction] = FrameVariable(
                        base, offset, (instruction if instruction.op == "load" else instruction.operands[1]).type
                    )
                else:
                    excluded_slots.add(base)
        ends: dict[Slot, int] = {}
        for variable in sorted(set(variables.values()), key=lambda variable: variable.offset):
            if variable.offset < ends.get(variable.slot, 0) or variable.type not in SIZES:
                excluded_slots.add(variable.slot)
            ends[variable.slot] = variable.offset + SIZES.get(variable.type, 0)
        return {access: variable for access, variable in variables.items() if variable.slot not in excluded_slots}

    def _forward_stores(self) -> bool:
        """Forward stores to loads over one iteration, and return whether the hot blocks reach the back edge."""
        variables = self._variable_by_access = self._find_frame_variables()
        self._header_values = {variable: HeaderValue(variable) for variable in variables.values()}
        contents: dict[Block, dict[FrameVariable, Value | None]] = {self.loop.header: dict(self._header_values)}
        dominators: dict[Block, set[Block]] = {self.loop.header: set()}
        for block in self.blocks:
            values, block_dominators = contents.pop(block), dominators.pop(block) | {block}
            for instruction in block.instructions:
                if instruction.op == "store" and instruction in variables:
                    values[variables[instruction]] = self.resolve_value(instruction.operands[1])
                elif instruction in variables and (value := values[variables[instruction]]):
                    self._forwarded[instruction] = value
            for target in block.instructions[-1].targets:
                others = contents.get(target, values)
                contents[target] = {
                    variable: value if others[variable] is value else None for variable, value in values.items()
                }
                dominators[target] = dominators.get(target, block_dominators) & block_dominators
        self._back_edge_values, self.always_executed = (
            contents.get(self.loop.header, {}),
            dominators.get(self.loop.header, set()),
        )
        return bool(self.always_executed)

    def resolve_value(self, value: Value) -> Value:
        """Return the value that was forwarded to the load `value`, or else `value` itself."""
        return self._forwarded.get(value, value)

    def is_invariant(self, value: Value) -> bool:
        value = self.resolve_value(value)
        if isinstance(value, HeaderValue):
            return self._back_edge_values[value.variable] is value
        return value in self._invariants or value not in self.instructions

    def _find_invariants(self) -> None:
        for instruction in self.instructions:  # Each instruction follows its operands.
            self.depths[instruction] = 1 + max(
                [self.depths.get(self.resolve_value(value), 0) for value in instruction.operands], default=0
            )
            is_hoistable = instruction.op in PURE_OPS or (instruction.op == "load" and self._is_unchanged(instruction))
            if is_hoistable and all(map(self.is_invariant, instruction.operands)):
                self._invariants.add(instruction)

    def _is_unchanged(self, load: Instruction) -> bool:
        tag = load.detail.tag
        if is_initializer_flag(load):
            return True
        if (
            load.detail.is_ordered
            or load.detail.is_volatile
            or get_base_address(load.operands[0]) in self._private_slots
        ):
            return False
        if tag == AliasTag.HEADER:  # Each iteration may allocate an object in the same frame slot.
            return tag not in self._stored_tags
        return not self._stored_tags & {None, tag} if tag else not self._stored_tags

    def get_exits(self) -> list[Instruction]:
        """Return the instructions, other than polls, that may leave the hot blocks."""
        hot = set(self.blocks)
        return [
            instruction
            for instruction in self.instructions
            if instruction.op != "poll" and not hot.issuperset(instruction.targets)
        ]

    def get_carried_values(self) -> dict[HeaderValue, Value | None]:
        """Map each variable that an iteration modifies to its back-edge value, or to None if it varies by path."""
        return {
            header_value: self._back_edge_values[variable]
            for variable, header_value in self._header_values.items()
            if self._back_edge_values[variable] is not header_value
        }

    def can_restart_at(self, point: Instruction) -> bool:
        """Return whether a jump from `point` to the loop header neither repeats nor skips a side effect."""
        order, variables = list(self.instructions), self._variable_by_access
        before, after = order[: order.index(point)], order[order.index(point) + 1 :]
        loads = [instruction for instruction in order if instruction.op == "load" and instruction in variables]
        carried = {
            variables[instruction]
            for instruction in loads
            if self.resolve_value(instruction) in (instruction, self._header_values[variables[instruction]])
        }
        is_repeatable = all(
            instruction in variables and variables[instruction] not in carried
            for instruction in before
            if instruction.op in _WRITE_OPS
        )
        return is_repeatable or all(instruction.op == "jump" for instruction in after)

    def find_step(self, header_value: HeaderValue) -> Value | None:
        """Return the loop-invariant value that each iteration adds to `header_value`, or None."""
        final = self._back_edge_values[header_value.variable]
        if not isinstance(final, Instruction) or final.op not in ("add", "sub") or final not in self.instructions:
            return None
        before, step = map(self.resolve_value, final.operands)
        if before is not header_value or not self.is_invariant(step):
            return None
        if final.op == "add":
            return step
        return Constant(step.type, -step.number) if isinstance(step, Constant) else None


def is_initializer_flag(load: Instruction) -> bool:
    """Return whether `load` reads a class's initialised flag, which is never cleared once set."""
    address = load.operands[0]
    return (
        isinstance(address, Address)
        and get_symbol_kind(address.symbol.name) == SymbolKind.INITIALIZER
        and load.detail.is_ordered
    )
