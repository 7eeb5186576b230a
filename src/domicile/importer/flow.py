"""The basic blocks of a method body, and the exception regions that contain each (ECMA-335 III.1.7, I.12.4.2)."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from domicile.importer.decoding import Instruction, decode
from domicile.importer.regions import REGION_ONLY_OPS, check_nesting, check_transfers
from domicile.metadata.body import Clause, MethodBody
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import OPERAND_KINDS, Op, OperandKind
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized

_BRANCHES = frozenset(op for op, kind in OPERAND_KINDS.items() if kind is OperandKind.TARGET)
NO_FALL_THROUGH = frozenset({Op.BR, Op.LEAVE, Op.RET, Op.THROW, Op.RETHROW, Op.JMP, Op.ENDFINALLY, Op.ENDFILTER})
_BLOCK_ENDS = _BRANCHES | NO_FALL_THROUGH | {Op.SWITCH}


class BasicBlock:
    def __init__(self, offset: int, clauses: tuple[Clause, ...]) -> None:
        self.offset = offset
        self.instructions: list[Instruction] = []
        self.next: BasicBlock | None = None  # Where it falls through to.
        self.successors: list[BasicBlock] = []
        self.predecessor_count = 0
        self.order = -1  # In reverse postorder; -1 if it cannot be reached.
        self.is_loop_header = False
        self.protected_by = [clause for clause in clauses if offset in clause.protected]  # Innermost first.
        self.handler_of = [clause for clause in clauses if offset in clause.handler]
        self.handler_of.sort(key=lambda clause: len(clause.handler))
        self.starts_try = bool(clauses) and any(clause.protected.start == offset for clause in self.protected_by)
        self.starts_handler = bool(clauses) and any(clause.handler.start == offset for clause in self.handler_of)
        self.filter_of = next((clause for clause in clauses if offset in clause.filter), None)


class _ClauseSweep:
    """Gives, for rising offsets, the clauses that have a region there, in their own order."""

    def __init__(self, clauses: tuple[Clause, ...]) -> None:
        self._clauses = clauses
        self._open: list[tuple[int, int, int]] = []
        self._ahead = [
            (part.start, part.stop, number)
            for number, clause in enumerate(clauses)
            for part in (clause.protected, clause.filter, clause.handler)
        ]
        self._ahead.sort(reverse=True)

    def __call__(self, offset: int) -> tuple[Clause, ...]:
        while self._ahead and self._ahead[-1][0] <= offset:
            self._open.append(self._ahead.pop())
        self._open = [region for region in self._open if offset < region[1]]
        return tuple([self._clauses[number] for number in sorted(region[2] for region in self._open)])


class FlowGraph:
    """Holds nothing that depends on generic arguments, so all instantiations of a method share it."""

    def __init__(self, body: MethodBody) -> None:
        self.body = body
        self.instructions = decode(body.code)
        self.blocks: dict[int, BasicBlock] = {}
        self.loops: list[range] = []  # The offsets between each backward branch and its target.
        if not self.instructions:
            raise InvalidProgram("the body is empty", 0)
        if body.clauses:
            check_nesting(body.clauses, len(body.code))
        self._split_blocks()
        self._connect_blocks()
        self._compute_block_order()
        if body.clauses or self.ops & REGION_ONLY_OPS:
            check_transfers(self)

    @property
    def entry(self) -> BasicBlock:
        return self.blocks[0]

    @cached_property
    def ops(self) -> frozenset[Op]:
        return frozenset([instruction.op for instruction in self.instructions])

    @cached_property
    def mutable_arguments(self) -> frozenset[int]:
        return frozenset(
            [instruction.operand for instruction in self.instructions if instruction.op in (Op.STARG, Op.LDARGA)]
        )

    @cached_property
    def addressed_arguments(self) -> frozenset[int]:
        return frozenset([instruction.operand for instruction in self.instructions if instruction.op is Op.LDARGA])

    @cached_property
    def addressed_locals(self) -> frozenset[int]:
        return frozenset([instruction.operand for instruction in self.instructions if instruction.op is Op.LDLOCA])

    @cached_property
    def is_structured(self) -> bool:
        """Nothing catches, and each loop is entered only at its header. So what holds there on entry holds for good."""
        if any(clause.catches for clause in self.body.clauses):
            return False
        if not self.loops:
            return True
        blocks = sorted([block for block in self.blocks.values() if block.order >= 0], key=lambda block: block.order)
        dominators = {self.entry: 0}  # As bits, by order.
        for block in blocks:
            through = dominators[block] | 1 << block.order
            for successor in (*block.successors, *self.get_handler_successors(block)):
                if successor.order > block.order:
                    dominators[successor] = dominators.get(successor, through) & through
                elif not through >> successor.order & 1:
                    return False
        return True

    def is_in_loop(self, offset: int) -> bool:
        starts, furthest_stops = self._loop_extents
        return offset < furthest_stops[bisect_right(starts, offset)]

    @cached_property
    def _loop_extents(self) -> tuple[list[int], list[int]]:
        """The starts in order, and for each count of them, how far those loops reach."""
        loops = sorted(self.loops, key=lambda loop: loop.start)
        return [loop.start for loop in loops], list(accumulate([loop.stop for loop in loops], max, initial=0))

    @cached_property
    def clause_numbers(self) -> dict[Clause, int]:
        """From 1."""
        return {clause: number for number, clause in enumerate(self.body.clauses, 1)}

    def get_enclosing_clauses(self, clause: Clause) -> list[Clause]:
        """Those that get an exception after it: its later siblings, and then the enclosing ones."""
        numbers = self.clause_numbers
        return [other for other in self.blocks[clause.protected.start].protected_by if numbers[other] > numbers[clause]]

    def get_clauses_in_range(self, span: range) -> list[Clause]:
        """Those whose protected regions start in it."""
        by_start = self._clauses_by_start
        first, after = (
            bisect_right(by_start, edge - 1, key=lambda clause: clause.protected.start)
            for edge in (span.start, span.stop)
        )
        return by_start[first:after]

    @cached_property
    def _clauses_by_start(self) -> list[Clause]:
        return sorted(self.body.clauses, key=lambda clause: clause.protected.start)

    def _split_blocks(self) -> None:
        size = len(self.body.code)
        starts = {0}
        for clause in self.body.clauses:
            starts |= {clause.protected.start, clause.handler.start, clause.filter.start}
            starts |= {clause.protected.stop, clause.handler.stop} - {size}
        for instruction in self.instructions:
            if instruction.op in _BLOCK_ENDS:
                starts.update(_get_branch_targets(instruction))
        block, clauses_at = None, _ClauseSweep(self.body.clauses)
        for instruction in self.instructions:
            if block is None or instruction.offset in starts:
                clauses = clauses_at(instruction.offset) if self.body.clauses else ()
                block = self.blocks[instruction.offset] = BasicBlock(instruction.offset, clauses)
            block.instructions.append(instruction)
            if instruction.op in _BLOCK_ENDS:
                block = None
        if invalid_starts := starts - self.blocks.keys():
            branch_offset = next(
                (
                    instruction.offset
                    for instruction in self.instructions
                    if invalid_starts.intersection(_get_branch_targets(instruction))
                ),
                0,
            )
            raise InvalidProgram(f"no instruction starts at IL_{min(invalid_starts):04x}", branch_offset)

    def _connect_blocks(self) -> None:
        blocks = list(self.blocks.values())
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            last = block.instructions[-1]
            block.successors = [self.blocks[target] for target in _get_branch_targets(last)]
            self.loops += [
                range(target, last.offset + 1) for target in _get_branch_targets(last) if target <= last.offset
            ]
            if last.op not in NO_FALL_THROUGH and following:
                block.next = following
                block.successors.append(following)
            for successor in block.successors:
                successor.predecessor_count += 1
        self.entry.predecessor_count += 1
        for clause in self.body.clauses:  # Any number of instructions can throw.
            for part in filter(None, (clause.handler, clause.filter)):
                self.blocks[part.start].predecessor_count += 2

    def get_handler_successors(self, block: BasicBlock) -> list[BasicBlock]:
        """The handlers and filters of the protected regions that start at `block`."""
        starting = [clause for clause in block.protected_by if clause.protected.start == block.offset]
        return [self.blocks[part.start] for clause in starting for part in (clause.filter, clause.handler) if part]

    def _compute_block_order(self) -> None:
        finished: list[BasicBlock] = []
        seen, active = {self.entry}, {self.entry}
        path = [(self.entry, self.entry.successors + self.get_handler_successors(self.entry))]
        while path:
            block, pending = path[-1]
            if not pending:
                active.remove(block)
                finished.append(path.pop()[0])
            elif (successor := pending.pop()) not in seen:
                seen.add(successor)
                active.add(successor)
                path.append((successor, successor.successors + self.get_handler_successors(successor)))
            elif successor in active:
                successor.is_loop_header = True
        for order, block in enumerate(reversed(finished)):
            block.order = order


def _get_branch_targets(instruction: Instruction) -> tuple[int, ...]:
    if instruction.op in _BRANCHES:
        return (instruction.operand,)
    return instruction.operand if instruction.op is Op.SWITCH else ()


def get_flow_graph(method: Method) -> FlowGraph:
    return _graph_of_definition(method.definition)


@memoized
def _graph_of_definition(method: Method) -> FlowGraph:
    if not method.body:
        raise InvalidProgram("the method has no body", 0)
    return FlowGraph(method.body)
