"""Selects the tier at which a method is compiled for its first call.

There is no on-stack replacement, so a long loop that starts unoptimised stays unoptimised until its method returns.
Eager optimisation avoids that, at about ten times the baseline's compile time.
"""

from bisect import bisect_left
from collections.abc import Sequence

from domicile.compiler.emitter import Tier
from domicile.errors import BadImage
from domicile.importer.flow import FlowGraph, get_flow_graph
from domicile.metadata.flags import MethodImplAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.metadata.schema import MethodDefRow
from domicile.typesystem.members import Method

MAX_SMALL_ASSEMBLY_METHODS = 2000  # Optimising all loops of such an assembly takes a few seconds at most.
# LLVM's passes take more than linear time. CoreCLR stops optimising at about half of these sizes.
MAX_OPTIMIZED_BYTES, MAX_OPTIMIZED_BLOCKS, MAX_OPTIMIZED_LOOPS = 120_000, 4000, 1000

_CALLS = frozenset({Op.CALL, Op.CALLVIRT, Op.CALLI, Op.NEWOBJ})
_ARITHMETIC = frozenset(
    op
    for op in Op
    if op.name.partition("_")[0] in {"ADD", "SUB", "MUL", "DIV", "REM", "AND", "OR", "XOR", "SHL", "SHR"}
)


def select_initial_tier(method: Method) -> Tier:
    if method.module.is_framework:
        return Tier.BASELINE
    try:
        if method.row.impl_flags & MethodImplAttributes.AGGRESSIVE_OPTIMIZATION:
            return Tier.OPTIMIZED
        return Tier.EAGER if method.body and _should_optimize_eagerly(method) else Tier.BASELINE
    except InvalidProgram, BadImage:  # Compilation reports the error.
        return Tier.BASELINE


def is_too_large_to_optimize(method: Method) -> bool:
    try:
        size = len(method.body.code) if method.body else 0
        if not MAX_OPTIMIZED_LOOPS < size <= MAX_OPTIMIZED_BYTES:
            return size > MAX_OPTIMIZED_BYTES
        graph = get_flow_graph(method)
    except InvalidProgram, BadImage:
        return False
    loops = {loop.start for loop in graph.loops}
    return len(graph.blocks) > MAX_OPTIMIZED_BLOCKS or len(loops) > MAX_OPTIMIZED_LOOPS


def _should_optimize_eagerly(method: Method) -> bool:
    graph, module = get_flow_graph(method), method.module
    if not graph.loops:
        return False
    is_small = len(module.tables[MethodDefRow]) <= MAX_SMALL_ASSEMBLY_METHODS
    return is_small or method.token == module.file.pe.entry_point or _has_arithmetic_loop(graph)


def _has_arithmetic_loop(graph: FlowGraph) -> bool:
    """Return whether a loop of `graph` has at least as many arithmetic instructions as calls.

    A loop that consists mostly of calls gains little from eager optimisation, since its callees are optimised while the
    loop runs.
    """
    calls, arithmetic = (
        [instruction.offset for instruction in graph.instructions if instruction.op in ops]
        for ops in (_CALLS, _ARITHMETIC)
    )
    # A single addition is just the induction variable's increment.
    return any(
        _count_offsets_in_loop(loop, arithmetic) >= max(_count_offsets_in_loop(loop, calls), 2) for loop in graph.loops
    )


def _count_offsets_in_loop(loop: range, offsets: Sequence[int]) -> int:
    return bisect_left(offsets, loop.stop) - bisect_left(offsets, loop.start)
