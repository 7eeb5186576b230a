"""Exception regions: the second pass of a throw, and `leave` (ECMA-335 I.12.4.2)."""

from collections.abc import Callable
from functools import partial

from domicile.compiler.emitter import Emitter, LandingPad
from domicile.compiler.il.thread_abort import emit_catch_exit
from domicile.compiler.ir.nodes import I64, PTR, Block, Constant, Value
from domicile.compiler.operands import Operand
from domicile.errors import BadImage
from domicile.importer.flow import BasicBlock, FlowGraph
from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.custom_attribute import (
    read_named_arguments,
)
from domicile.metadata.opcodes import Op
from domicile.metadata.schema import THIS_ASSEMBLY
from domicile.native.context import CLAUSE_SHIFT, Context, HandlerRecord
from domicile.native.helpers import Helper
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module

FlowTo = Callable[[BasicBlock, list[Operand]], None]


@memoized
def _sees_wrapped_exceptions(module: Module) -> bool:
    value = module.file.attribute(THIS_ASSEMBLY, "System.Runtime.CompilerServices.RuntimeCompatibilityAttribute")
    try:
        return read_named_arguments(value or b"").get("WrapNonExceptionThrows") is True
    except BadImage:  # A malformed attribute has no effect.
        return False


def emit_thrown_object(emitter: Emitter, method: Method, exception: Value) -> Operand:
    """Return `exception` as the handlers and filters of `method` receive it: unwrapped, unless the assembly opts
    out.
    """
    seen = (
        exception
        if _sees_wrapped_exceptions(method.module)
        else emitter.call_helper(Helper.UNWRAP_EXCEPTION, exception)
    )
    return Operand.from_type(emitter.system.object, seen)


def get_clause_number(graph: FlowGraph, clause: Clause | None) -> int:
    return graph.clause_numbers[clause] if clause else 0


class _Finally:
    """One copy of the handler serves every way into it. A number in the frame says where to go afterwards."""

    def __init__(self, emitter: Emitter) -> None:
        self.continuation_index = emitter.allocate_slot(8)
        self.pending = emitter.allocate_slot(8), emitter.allocate_slot(8)
        self.end = emitter.create_block()
        self.end.is_cold = False
        self.continuations: list[Block] = []

    def add_continuation(self, emitter: Emitter) -> Block:
        continuation = emitter.create_block()
        continuation.is_reached = True
        emitter.emit_store(self.continuation_index, Constant(I64, len(self.continuations)))
        self.continuations.append(continuation)
        return continuation


class ExceptionRegions:
    def __init__(
        self, emitter: Emitter, method: Method, graph: FlowGraph, record: Value | None, flow_to: FlowTo
    ) -> None:
        self._emitter = emitter
        self._method = method
        self._graph = graph
        self._record = record
        self._flow_to = flow_to
        self._outside = emitter.landing_pad
        clauses = graph.body.clauses
        self._landings = {clause: LandingPad(emitter, partial(self._emit_landing_pad, clause)) for clause in clauses}
        self._finallies = {clause: _Finally(emitter) for clause in clauses if not clause.catches}
        self._caught = {clause: emitter.allocate_slot(8) for clause in clauses if clause.catches}
        self._crossings = {part.start for clause in clauses for part in (clause.protected, clause.handler)}
        if record:
            self._crossings |= {instruction.operand for instruction in graph.instructions if instruction.op is Op.LEAVE}

    def _get_landing_pad(self, clauses: list[Clause]) -> LandingPad:
        return self._landings[clauses[0]] if clauses else self._outside

    def enter_block(self, block: BasicBlock) -> None:
        self._emitter.landing_pad = self._get_landing_pad(block.protected_by)
        if self._record and block.offset in self._crossings:
            catching = next((clause for clause in block.protected_by if clause.catches), None)
            self._emitter.store_field(
                self._record, HandlerRecord, "region", Constant(I64, get_clause_number(self._graph, catching))
            )

    def _emit_landing_pad(self, clause: Clause) -> None:
        emitter, handler = self._emitter, self._graph.blocks[clause.handler.start]
        around = self._graph.get_enclosing_clauses(clause)
        for outer in reversed(around):  # Each needs the next. Made from the outside in, they do not recurse.
            _ = self._landings[outer].block
        with emitter.use_landing_pad(self._get_landing_pad(around)):
            if clause.catches:
                assert self._record
                clause_id = emitter.emit_offset(self._record, get_clause_number(self._graph, clause) << CLAUSE_SHIFT)
                is_selected = emitter.emit_icmp(
                    "eq",
                    emitter.load_field(emitter.context, Context, "catcher", I64),
                    emitter.emit_convert(clause_id, I64),
                )
                emitter.emit_guard(is_selected, lambda: emitter.landing_pad.block)
                exception = emitter.take_exception()
                emitter.emit_store(self._caught[clause], exception)
                self._flow_to(handler, [emit_thrown_object(emitter, self._method, exception)])
                return
            state = self._finallies[clause]
            for slot, value in zip(state.pending, emitter.save_throw_state(), strict=True):
                emitter.emit_store(slot, value)
            continuation = state.add_continuation(emitter)
            self._flow_to(handler, [])
            emitter.block = continuation
            emitter.restore_throw_state(*[emitter.emit_load(slot, PTR) for slot in state.pending])
            emitter.emit_propagate()

    def emit_leave(self, source: BasicBlock, target: BasicBlock) -> None:
        emitter = self._emitter
        for clause in source.handler_of:
            if self._record and clause.catches and target.offset not in clause.handler:
                emit_catch_exit(emitter, self._method, clause, self._record, self._caught[clause])
        for clause in source.protected_by:
            if clause.kind is ClauseKind.FINALLY and target.offset not in clause.protected:
                continuation = self._finallies[clause].add_continuation(emitter)
                self._flow_to(self._graph.blocks[clause.handler.start], [])
                emitter.block = continuation
        self._flow_to(target, [])

    def emit_endfinally(self, block: BasicBlock) -> None:
        self._emitter.emit_jump(self._finallies[block.handler_of[0]].end)

    def load_caught_exception(self, block: BasicBlock) -> Value:
        return self._emitter.emit_load(self._caught[next(clause for clause in block.handler_of if clause.catches)], PTR)

    def emit_finally_dispatch(self) -> None:
        emitter = self._emitter
        emitter.landing_pad = self._outside
        for state in self._finallies.values():
            if state.continuations:
                with emitter.use_block(state.end):
                    *others, last = state.continuations
                    emitter.emit_switch(emitter.emit_load(state.continuation_index, I64), dict(enumerate(others)), last)
