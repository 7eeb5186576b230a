"""Thread abort semantics of `catch` blocks: which may catch an abort, and what follows.

See `runtime/control/thread_abort.py`.
"""

from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import I8, I32, PTR, Block, Value
from domicile.importer.flow import get_flow_graph
from domicile.metadata.body import Clause
from domicile.native.context import HandlerRecord
from domicile.native.helpers import Helper
from domicile.typesystem.members import Method

_STATE_MACHINE = "System.Runtime.CompilerServices.IAsyncStateMachine"


def is_async_move_next(method: Method) -> bool:
    return method.name == "MoveNext" and any(
        interface.core_name == _STATE_MACHINE for interface in method.owner.interfaces
    )


def _is_async_root_catch(method: Method, clause: Clause) -> bool:
    """Return whether `clause` is the catch that the C# compiler generates around the whole of the async `method`."""
    return is_async_move_next(method) and not get_flow_graph(method).get_enclosing_clauses(clause)


def _is_inside_finally(method: Method, clause: Clause) -> bool:
    return any(not outer.catches for outer in get_flow_graph(method).blocks[clause.protected.start].handler_of)


def _emit_is_aborted(emitter: Emitter, record: Value) -> Value:
    return emitter.emit_icmp("ne", emitter.load_field(record, HandlerRecord, "is_aborted", I8), 0)


def emit_skip_if_aborted(emitter: Emitter, method: Method, clause: Clause, record: Value, next_test: Block) -> None:
    """Emit a selector's jump to `next_test` during an abort. A `try` that a `finally` entered afterwards still
    catches.
    """
    if method.module.is_framework or _is_async_root_catch(method, clause):
        return
    with emitter.emit_if(_emit_is_aborted(emitter, record), is_cold=True):
        if not _is_inside_finally(method, clause):
            emitter.emit_jump(next_test)
            return
        graph, region = get_flow_graph(method), emitter.load_field(record, HandlerRecord, "aborted_region", I32)
        for inner in graph.get_clauses_in_range(clause.protected):
            emitter.emit_guard(emitter.emit_icmp("ne", region, graph.clause_numbers[inner]), lambda: next_test)


def emit_catch_exit(emitter: Emitter, method: Method, clause: Clause, record: Value, caught: Value) -> None:
    """Emit the abort handling at the exit of the handler of `clause`. `caught` is the exception's slot."""
    if method.module.is_framework:
        if not _is_inside_finally(method, clause):
            with emitter.emit_if(_emit_is_aborted(emitter, record), is_cold=True):
                emitter.call_helper(Helper.RECORD_SWALLOWED_ABORT)
    elif _is_async_root_catch(method, clause):
        with emitter.emit_if(_emit_is_aborted(emitter, record), is_cold=True):
            emitter.call_helper(Helper.RETHROW_ABORT, emitter.emit_load(caught, PTR))
