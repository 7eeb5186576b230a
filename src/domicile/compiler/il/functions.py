"""Emits the code around the IL of a method that is not inlined: its monitor, handler record and selector."""

from collections.abc import Sequence
from contextlib import ExitStack

from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.il.exception_regions import emit_thrown_object, get_clause_number
from domicile.compiler.il.method import MethodBuilder
from domicile.compiler.il.thread_abort import emit_skip_if_aborted
from domicile.compiler.il.variables import SharedFrame
from domicile.compiler.ir.nodes import I32, I64, NULL, PTR, Constant, Value
from domicile.compiler.operands import Operand
from domicile.importer.flow import get_flow_graph
from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.flags import MethodImplAttributes
from domicile.native.context import HandlerRecord
from domicile.native.helpers import Helper
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method


def emit_method_body(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> Operand | None:
    graph = get_flow_graph(method)
    is_synchronized = bool(method.row.impl_flags & MethodImplAttributes.SYNCHRONIZED)
    with ExitStack() as scopes:
        if is_synchronized:
            lock = (objects.get_type_object(emitter, method.owner) if method.is_static else arguments[0]).value
            emitter.call_helper(Helper.ENTER_MONITOR, lock)
            scopes.enter_context(emitter.emit_try_finally(lambda: emitter.call_helper(Helper.EXIT_MONITOR, lock)))
        if not any(clause.catches for clause in graph.body.clauses):
            return MethodBuilder(emitter, method, may_end_function=not is_synchronized).emit_body(arguments)
        frame = SharedFrame(method, graph)
        record = emitter.push_handler_record(_build_selector(emitter.compilation, method, frame), frame.size)
        emitter.store_field(record, HandlerRecord, "region", Constant(I64, 0))
        scopes.enter_context(emitter.emit_try_finally(lambda: emitter.pop_handler_record(record)))
        return MethodBuilder(emitter, method).emit_body(arguments, record, frame.create_variables(emitter, record))


def _build_selector(compilation: Compilation, method: Method, frame: SharedFrame) -> Value:
    """Build the first-pass function of `method`, which returns the number of the clause that catches, or 0."""
    emitter = Emitter(compilation, compilation.module.add_function([PTR, PTR, PTR], [I32]))
    _, record, exception = emitter.function.parameters
    record.is_nonnull = exception.is_nonnull = True
    graph = get_flow_graph(method)
    thrown = emit_thrown_object(emitter, method, exception)
    tests = {clause: emitter.create_block() for clause in graph.body.clauses if clause.catches}
    no_handler = emitter.create_block()
    cases = {get_clause_number(graph, clause): test for clause, test in tests.items()}
    emitter.emit_switch(emitter.load_field(record, HandlerRecord, "region", I64), cases, no_handler)
    for clause, emitter.block in tests.items():
        next_test = next((tests[other] for other in graph.get_enclosing_clauses(clause) if other.catches), no_handler)
        emitter.facts = set()
        emit_skip_if_aborted(emitter, method, clause, record, next_test)
        if clause.kind is ClauseKind.FILTER:
            with emitter.emit_try_catch_all(next_test):  # A filter that throws has declined.
                accepts = _emit_filter(emitter, method, clause, frame, record, thrown)
        else:
            accepts = _emit_catch_type_test(emitter, method, clause, thrown)
        chosen = emitter.create_block()
        emitter.emit_branch(accepts, chosen, next_test)
        emitter.block = chosen
        emitter.emit_terminator("return", [Constant(I32, get_clause_number(graph, clause))])
    emitter.block = no_handler
    emitter.emit_terminator("return", [Constant(I32, 0)])
    return Value(PTR, emitter.function.name)


def _emit_catch_type_test(emitter: Emitter, method: Method, clause: Clause, thrown: Operand) -> Value:
    try:
        caught = objects.emit_isinst(
            emitter, thrown, method.module.resolve_type(clause.token_or_filter, method.context)
        ).value
    except LoadError:  # Nothing can be of a type that does not load.
        caught = NULL
    return emitter.emit_icmp("ne", caught, NULL)


def _emit_filter(
    emitter: Emitter, method: Method, clause: Clause, frame: SharedFrame, record: Value, thrown: Operand
) -> Value:
    builder = MethodBuilder(emitter, method)
    builder.variables = frame.create_variables(emitter, record)
    filter_result = builder.import_blocks(builder.graph.blocks[clause.filter.start], [thrown])
    return emitter.emit_icmp(
        "ne", (filter_result[0] if filter_result else value_access.make_boolean(emitter, False)).value, 0
    )
