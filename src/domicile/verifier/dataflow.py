"""The abstract state of a method, and its propagation between blocks to a fixed point."""

from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

from domicile.importer.decoding import Instruction
from domicile.importer.flow import BasicBlock
from domicile.importer.stack import StackKind, get_common_kind
from domicile.importer.walker import ILWalker, require_same_depth
from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.opcodes import Op
from domicile.typesystem.members import Method
from domicile.verifier.diagnostics import Rule, Violation, create_mismatch
from domicile.verifier.ref_safety import get_contract
from domicile.verifier.stack_values import (
    Lifetime,
    StackValue,
    get_stack_value,
    has_lifetime,
    is_ref_struct,
    make_boxed_value,
    merge_values,
)

# The states of `this` in a class constructor, as bits. After a merge both may be set.
UNCONSTRUCTED, CONSTRUCTED = 1, 2


class BlockState(NamedTuple):
    stack: tuple[StackValue, ...]
    variables: dict[int, StackValue]
    construction: int


class DataflowWalker(ILWalker[StackValue]):
    """An IL walker that tracks the abstract values of a method's stack and variables.

    Variable indexes list the arguments first, then the locals. The referent index `~n` denotes the target of argument
    `n`.

    `variables` holds the values of the variables that have a lifetime or are loop counters; for all other variables
    only the type is tracked. Block states share that dict, so it is replaced and never mutated.
    """

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        self.violations: dict[tuple[int, Rule], Violation] = {}
        self.first_local = len(method.argument_types)
        self.variable_types = (*method.argument_types, *method.local_types)
        self.variables = {
            index: self._get_initial_value(index)
            for index, type_ in enumerate(self.variable_types)
            if has_lifetime(type_)
        }
        owner = method.owner
        is_class_constructor = method.is_constructor and not method.is_static and owner.is_reference and owner.base
        self.construction = UNCONSTRUCTED if is_class_constructor else CONSTRUCTED
        self._states: dict[BasicBlock, BlockState] = {}
        self._pending: set[BasicBlock] = set()

    def _get_initial_value(self, variable: int) -> StackValue:
        value = get_stack_value(self.variable_types[variable])
        if variable >= self.first_local:
            return value
        argument_contract = get_contract(self.method).arguments[variable]
        if value.kind is not StackKind.BYREF:
            return value._replace(lifetime=argument_contract.value)
        return value._replace(
            is_this=variable == 0 and not self.method.is_static,
            is_readonly=argument_contract.is_readonly,
            lifetime=argument_contract.address,
            referents=frozenset({~variable} if is_ref_struct(value.type) else ()),
        )

    def record_violation(self, violation: Violation) -> None:
        self.violations.setdefault((self.instruction.offset, violation.rule), violation)

    def report_violation(self, rule: Rule, reason: str) -> None:
        self.record_violation(Violation(rule, reason))

    def get_nearby_instructions(self, start: int, stop: int) -> list[Instruction]:
        """Return the instructions from index `start` to `stop`, relative to the current instruction.

        The range is clipped to the current basic block, so it contains no control flow merge.
        """
        instructions = self.block.instructions
        index = bisect_left(instructions, self.instruction.offset, key=lambda instruction: instruction.offset)
        return instructions[max(index + start, 0) : index + stop]

    def enter_block(self, block: BasicBlock) -> None:
        self._pending.discard(block)
        stack, self.variables, self.construction = self._states[block]
        self.stack = list(stack)
        self.propagate_to_handlers()

    def flow_to_block(self, block: BasicBlock) -> None:
        self.propagate_state(block, tuple(self.stack), self.variables)

    def propagate_state(
        self, block: BasicBlock, stack: tuple[StackValue, ...], variables: dict[int, StackValue]
    ) -> None:
        state, current = BlockState(stack, variables, self.construction), self._states.get(block)
        if current and state != current:
            require_same_depth(len(stack), len(current.stack))
            state = BlockState(
                tuple([self._merge_values(*pair, block) for pair in zip(current.stack, stack, strict=True)]),
                {
                    number: self._merge_values(value, variables[number], block)
                    for number, value in current.variables.items()
                },
                current.construction | self.construction,
            )
        if state != current:
            self._states[block] = state
            if block not in self._pending:
                self._pending.add(block)
                self.enqueue_block(block)

    def _merge_values(self, current: StackValue, incoming: StackValue, block: BasicBlock) -> StackValue:
        if merged := merge_values(current, incoming):
            return merged
        get_common_kind(current.kind, incoming.kind)
        is_valid = {current.kind, incoming.kind} in ({StackKind.BYREF}, {StackKind.BYREF, StackKind.NATIVE_INT})
        violation = create_mismatch(Rule.TYPE_MISMATCH if is_valid else Rule.STACK_KIND, current, incoming)
        self.record_violation(violation._replace(reason=f"{violation.reason} at the merge point IL_{block.offset:04x}"))
        return current

    def propagate_to_handlers(self) -> None:
        """Merge the current state into each enclosing handler, since any protected instruction may throw."""
        clauses = self.block.protected_by
        # A filter runs before the handlers inside the region that it protects.
        if filter_clause := self.block.filter_of:
            clauses = clauses + self.graph.get_clauses_in_range(filter_clause.protected)
        for clause in clauses:
            for part in filter(None, (clause.filter, clause.handler)):
                self.propagate_state(self.graph.blocks[part.start], self._get_handler_stack(clause), self.variables)

    def _get_handler_stack(self, clause: Clause) -> tuple[StackValue, ...]:
        if clause.kind is ClauseKind.CATCH:
            return (make_boxed_value(self.resolve_type_operand(clause.token_or_filter)),)
        return (get_stack_value(self.system.object),) if clause.catches else ()

    def propagate_to_leave_targets(self, clause: Clause) -> None:
        """Propagate the state at the end of the finally handler `clause` to the target of each `leave` that runs it."""
        for target in self._leave_targets.get(clause, ()) if self.variables or self.method.is_constructor else ():
            self.propagate_state(self.graph.blocks[target], (), self.variables)

    @cached_property
    def _leave_targets(self) -> dict[Clause, list[int]]:
        exits: dict[Clause, list[int]] = {}
        for block in self.graph.blocks.values():
            last = block.instructions[-1]
            for clause in block.protected_by if last.op is Op.LEAVE and block.order >= 0 else ():
                if last.operand not in clause.protected:
                    exits.setdefault(clause, []).append(last.operand)
        return exits

    def set_variable(self, variable: int, value: StackValue) -> None:
        current = self.variables[variable]
        if value == current:
            return
        if (
            self.block.filter_of
            and value.kind is StackKind.VALUE
            and value.lifetime > current.lifetime
            and self._is_addressed(variable)
        ):
            # The callee that threw may hold the variable's address, and its finally handlers have not run yet.
            self.report_violation(Rule.LIFETIME, f"a filter shortens the lifetime of a {value} whose address is taken")
        self.variables = self.variables | {variable: value}
        self.propagate_to_handlers()

    def _is_addressed(self, variable: int) -> bool:
        return variable in self.graph.addressed_arguments or variable - self.first_local in self.graph.addressed_locals

    def get_referent_lifetime(self, pointer: StackValue) -> Lifetime:
        """Return the lifetime of the ref struct that `pointer` points to."""
        lifetimes = [
            self.variables[referent].lifetime if referent >= 0 else get_contract(self.method).arguments[~referent].value
            for referent in pointer.referents
        ]
        return max(lifetimes, default=Lifetime.HEAP)

    def record_lifetime_store(self, pointer: StackValue, lifetime: Lifetime, *, overwrites: bool = False) -> None:
        """Record a store of a value with `lifetime` into the ref struct at `pointer`.

        `overwrites` means the whole struct is replaced.
        """
        for referent in pointer.referents:
            if referent >= 0:
                current = self.variables[referent]
                is_whole = overwrites and len(pointer.referents) == 1 and current.type is pointer.type
                self.set_variable(
                    referent, current._replace(lifetime=lifetime if is_whole else max(lifetime, current.lifetime))
                )
            elif lifetime > get_contract(self.method).arguments[~referent].accepts:
                self.report_violation(
                    Rule.LIFETIME, f"a reference escapes through argument {~referent}, which may outlive it"
                )
