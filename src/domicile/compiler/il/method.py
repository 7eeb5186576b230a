"""Imports one method's IL at the emitter's position, either as a whole function or as an inlined call."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter

from domicile.compiler import debugging, objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.heuristics.block_frequencies import BlockFrequencies
from domicile.compiler.il.exception_regions import ExceptionRegions
from domicile.compiler.il.stack_merge import MergePoint
from domicile.compiler.il.variables import LOCAL, Variable, VariableKey, create_variables, get_variable_addresses
from domicile.compiler.ir.nodes import ROOT_METHOD, UNKNOWN_OFFSET, Value
from domicile.compiler.operands import Operand
from domicile.importer.decoding import Instruction
from domicile.importer.flow import BasicBlock
from domicile.importer.walker import ILWalker
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.helpers import Helper
from domicile.native.symbols import get_handle_symbol, get_method_symbol
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.types import Type
from domicile.verifier.trust import require_trust

Lowering = Callable[["MethodBuilder", Instruction], None]
LOWERINGS: dict[Op, Lowering] = {}

# A fiber can be preempted at a loop header and before these opcodes, which may access shared memory.
_PREEMPTION_OPS = frozenset(
    {Op.LDFLD, Op.STFLD, Op.LDSFLD, Op.STSFLD, Op.LDELEM, Op.STELEM, Op.LDOBJ, Op.STOBJ}
    | {Op.CALL, Op.CALLVIRT, Op.CALLI, Op.NEWOBJ}
)


def register_lowering(*ops: Op) -> Callable[[Lowering], Lowering]:
    """Register the decorated function as the lowering of `ops`."""

    def register_function(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register_function


class MethodBuilder(ILWalker[Operand]):
    def __init__(self, emitter: Emitter, method: Method, *, may_end_function: bool = False) -> None:
        """`may_end_function` means that no code follows `method`, so that its tail calls can be jumps."""
        require_trust(method)
        super().__init__(method)
        self.emitter = emitter
        self.may_end_function = may_end_function
        self.regions: ExceptionRegions | None = None
        self.variables: dict[VariableKey, Variable] = {}
        self._cached_values: dict[Variable, Operand] = {}
        self._merge_points: dict[BasicBlock, MergePoint] = {}
        self._facts_on_entry: dict[BasicBlock, set[Value | Type]] = {}
        self._common_facts = emitter.facts
        self._exit = MergePoint(emitter, {}, is_cold=emitter.block.is_cold)
        self._is_cold = emitter.block.is_cold
        self._is_in_loop = emitter.compilation.is_in_loop
        self._frequencies = BlockFrequencies(emitter, method)
        self._outer_site = emitter.compilation.site
        self._is_root_method = (
            not emitter.compilation.inline_stack and get_method_symbol(method) == emitter.compilation.symbol
        )

    def emit_body(
        self,
        arguments: Sequence[Operand],
        record: Value | None = None,
        shared: dict[VariableKey, Variable] | None = None,
    ) -> Operand | None:
        """Emit the method for `arguments`. One that catches needs a handler `record` and the `shared` filter
        variables.
        """
        emitter, result = self.emitter, self.method.signature.result
        self._begin_statement(0)
        self._frequencies.emit_entry_counter()
        self._trigger_initializers()
        self.variables = create_variables(emitter, self.method, self.graph, arguments, shared or {})
        if emitter.is_debugged and self._is_root_method:
            debugging.emit_variable_locations(emitter, get_variable_addresses(self.variables))
        if self.graph.body.clauses:
            self.regions = ExceptionRegions(emitter, self.method, self.graph, record, self.flow_with_stack)
        operands = self.import_blocks(self.graph.entry, [])
        if result.is_void:
            return None
        return operands[0] if operands else value_access.emit_default_value(emitter, result)

    def import_blocks(self, start: BasicBlock, stack: list[Operand]) -> list[Operand]:
        """Import all blocks reachable from `start`, and return the merged operands of the paths that exit."""
        emitter, compilation = self.emitter, self.emitter.compilation
        self._common_facts = set(emitter.facts)
        compilation.inline_stack.append(self.method)
        compilation.inlined_bytes += len(self.graph.body.code)
        self.flow_with_stack(start, stack)
        self.run()
        if self.regions:
            self.regions.emit_finally_dispatch()
        compilation.inline_stack.pop()
        compilation.is_in_loop, compilation.site = self._is_in_loop, self._outer_site
        compilation.frequency = self._frequencies.entry_frequency
        emitter.facts = self._common_facts
        return self._exit.enter_block(is_complete=True)

    def _begin_statement(self, offset: int) -> None:
        """For stack traces. The framework has no line numbers, and tier 0 inlines only what CoreCLR's code has too."""
        compilation, is_framework = self.emitter.compilation, self.module.is_framework
        if self._is_root_method:
            compilation.site = ((ROOT_METHOD, UNKNOWN_OFFSET if is_framework else offset),)
        elif self.emitter.optimizes:
            frame = get_handle_symbol(self.method).name, UNKNOWN_OFFSET if is_framework else offset
            compilation.site = (*self._outer_site, frame)

    def _trigger_initializers(self) -> None:
        emitter, method, owner = self.emitter, self.method, self.method.owner
        if method is owner.initializer:
            emitter.facts.add(owner)
        objects.emit_class_init_check(emitter, self.module.global_type)
        needs_no_instance = method.is_static or method.is_constructor or owner.is_value_type or owner.is_interface
        if needs_no_instance and objects.is_initialized_precisely(owner):
            objects.emit_class_init_check(emitter, owner)

    def enter_block(self, block: BasicBlock) -> None:
        emitter = self.emitter
        has_one_way_in = block.predecessor_count == 1
        self.stack = self._merge_points[block].enter_block(is_complete=has_one_way_in)
        knows_all_ways = has_one_way_in or (self.graph.is_structured and not block.starts_handler)
        emitter.facts = set(self._facts_on_entry[block] if knows_all_ways else self._common_facts)
        self._cached_values = {}
        if not has_one_way_in or self.regions:  # A path with a safepoint may be built only later.
            emitter.fresh_objects.clear()
        self._begin_statement(block.offset)
        emitter.compilation.is_in_loop = self._is_in_loop or self.graph.is_in_loop(block.offset)
        self._frequencies.enter_block(block)
        if self.regions:
            self.regions.enter_block(block)
        if block.is_loop_header:
            emitter.emit_poll(self.method)
            self._emit_preemption_point()

    def _emit_preemption_point(self) -> None:
        if self.emitter.system.options.counts_steps and not self.module.is_framework:
            self.emitter.call_helper(Helper.COUNT_STEP)

    def visit_instruction(self, instruction: Instruction) -> bool:
        emitter, landing_pad, depth = self.emitter, self.emitter.landing_pad, len(self.emitter.compilation.inline_stack)
        block, length = emitter.block, len(emitter.block.instructions)
        emitter.compilation.il_offset = instruction.offset
        if not self.stack and not self.module.is_framework:
            self._begin_statement(instruction.offset)
        if (
            emitter.is_debugged
            and self._is_root_method
            and (not self.stack or instruction is self.block.instructions[0])
        ):
            debugging.emit_statement_marker(emitter)
        if instruction.op in _PREEMPTION_OPS:
            self._emit_preemption_point()
        try:
            LOWERINGS[instruction.op](self, instruction)
        except LoadError as error:  # It fails if it is reached, and not before.
            emitter.landing_pad, emitter.block, emitter.facts = landing_pad, block, set()
            del block.instructions[length:]  # What it had begun may have branches that lead nowhere yet.
            del emitter.compilation.inline_stack[depth:]
            emitter.emit_throw(error.exception, str(error))
        return emitter.is_live

    def flow_to_block(self, block: BasicBlock) -> None:
        self.flow_with_stack(block, self.materialize_stack())

    def flow_with_stack(self, block: BasicBlock, stack: Sequence[Operand]) -> None:
        emitter = self.emitter
        if not emitter.is_live:
            return
        if block not in self._merge_points:
            is_cold = self._is_cold or block.instructions[-1].op in (Op.THROW, Op.RETHROW)
            self._merge_points[block] = MergePoint(
                emitter, emitter.compilation.back_edge_kinds.setdefault(block, {}), is_cold=is_cold
            )
            self._facts_on_entry[block] = emitter.facts
            self.enqueue_block(block)
        else:
            self._facts_on_entry[block] = self._facts_on_entry[block] & emitter.facts
        self._frequencies.add_incoming_edge(block)
        self._merge_points[block].add_edge(stack)

    def materialize_stack(self) -> list[Operand]:
        """The stack, ready to leave the block on any number of edges."""
        self.stack = [operand.materialize_value() for operand in self.stack]
        if self.block is self.graph.entry and self._merge_points.keys() == {self.block} and not self.block.protected_by:
            self._common_facts = set(self.emitter.facts)  # Every other block lies behind the end of this one.
        return self.stack

    def emit_multiway_branch(
        self, selector: Value, targets: Sequence[BasicBlock], emit_terminator: Callable[..., None]
    ) -> None:
        """End the block with `emit_terminator`, which takes one IR block per target.

        `selector` chooses among `targets`.
        """
        emitter, stack = self.emitter, self.materialize_stack()
        edges = [emitter.create_block() for _ in targets]
        self._frequencies.emit_branch_counter(self.block, selector)
        emit_terminator(*edges)
        frequencies = self._frequencies.compute_edge_frequencies(self.block, edges)
        for emitter.block, emitter.compilation.frequency, target in zip(edges, frequencies, targets, strict=True):
            self.flow_with_stack(target, stack)
        emitter.block = emitter.create_block()

    def emit_exit(self, operands: Sequence[Operand]) -> None:
        self.materialize_stack()
        self._exit.add_edge(operands)

    def pop(self) -> Operand:
        return super().pop().materialize_value()

    def pop_deferred(self, count: int) -> list[Operand]:
        """Boxes and handles among these may not have been made yet."""
        return [ILWalker.pop(self) for _ in range(count)][::-1]

    def peek_opcode(self) -> Op | None:
        """The next opcode, unless another path can reach it."""
        instructions = self.block.instructions
        following = bisect_right(instructions, self.instruction.offset, key=attrgetter("offset"))
        return instructions[following].op if following < len(instructions) else None

    def get_variable(self, variable_kind: str, number: int) -> Variable:
        if (variable_kind, number) not in self.variables:
            (self.get_local_type if variable_kind == LOCAL else self.get_argument_type)(number)
            raise InvalidProgram(f"{variable_kind} {number} cannot be used here")
        return self.variables[variable_kind, number]

    def load_variable(self, variable: Variable) -> Operand:
        """Within a block a private variable is what was last put there, with all that is known about it."""
        if not variable.is_private:
            return variable.emit_load(self.emitter)
        if variable not in self._cached_values:
            self._cached_values[variable] = variable.emit_load(self.emitter)
        return self._cached_values[variable]

    def store_variable(self, variable: Variable, operand: Operand) -> None:
        self._cached_values[variable] = operand = value_access.coerce_operand(self.emitter, operand, variable.type)
        variable.emit_store(self.emitter, operand)
