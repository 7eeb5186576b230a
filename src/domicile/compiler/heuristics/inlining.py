"""The inlining policy: which calls are replaced by the callee's IL."""

from collections.abc import Sequence
from typing import NamedTuple

from domicile.compiler.debugging import forbids_optimization
from domicile.compiler.emitter import Emitter, Tier
from domicile.compiler.heuristics.block_frequencies import BlockFrequencies
from domicile.compiler.ir.nodes import Slot, get_base_address
from domicile.compiler.operands import Operand
from domicile.importer.flow import get_flow_graph
from domicile.importer.stack import StackKind
from domicile.metadata.flags import MethodAttributes, MethodImplAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import VECTORS
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized

TINY_BYTES = 16  # No larger than the call that it replaces.
SMALL_BYTES = 64
HOT_BYTES = 200
BUDGET_BYTES = 4000
MAX_DEPTH = 16
COLD_FREQUENCY = 0.02  # A call with a lower frequency does not justify code growth.
_MAX_RECURSIVE_BYTES = 100
_MAX_BRANCHES_PER_CALL = 40  # In a longer callee, the call overhead is negligible.


class _Budget(NamedTuple):
    min_frequency: float
    max_hot_il_bytes: int
    max_function_size: int  # The caller's size, in IR instructions and blocks.


_BUDGETS = _Budget(2, 500, 9000), _Budget(0.2, HOT_BYTES, 5000), _Budget(COLD_FREQUENCY, SMALL_BYTES, 4000)

_FRAME_DEPENDENT_OPS = frozenset({Op.LOCALLOC, Op.JMP, Op.ARGLIST})
_NO_INLINE_FLAGS = MethodImplAttributes.NO_INLINING | MethodImplAttributes.SYNCHRONIZED


@memoized
def _can_inline(definition: Method) -> bool:
    row, body = definition.row, definition.body
    if not body or row.impl_flags & _NO_INLINE_FLAGS or row.flags & MethodAttributes.REQUIRE_SEC_OBJECT:
        return False
    if forbids_optimization(definition):
        return False
    try:
        graph = get_flow_graph(definition)
    except InvalidProgram:
        return False
    if any(clause.catches for clause in body.clauses) or any(
        Op.TAIL in instruction.prefixes for instruction in graph.instructions
    ):
        return False
    return Op.RET in graph.ops and not graph.ops & _FRAME_DEPENDENT_OPS


@memoized
def _is_throw_only_definition(definition: Method) -> bool:
    body = definition.body
    if not body or body.code[-1:] != bytes([Op.THROW]) or definition.is_virtual:
        return False
    try:
        return not get_flow_graph(definition).ops & {Op.RET, Op.JMP}
    except InvalidProgram:
        return False


def _calls_stack_crawler(method: Method) -> bool:
    """Return whether `method` calls a method that walks the stack to identify its caller.

    Baseline code does not record inlined frames.
    """
    if not _can_inline(method.definition):
        return False
    calls = [
        instruction for instruction in get_flow_graph(method).instructions if instruction.op in (Op.CALL, Op.CALLVIRT)
    ]
    try:
        callees = [method.module.resolve_method(call.operand, method.context) for call in calls]
    except LoadError:  # Compiling the call will report it.
        return False
    return any(
        isinstance(callee, Method) and callee.row.flags & MethodAttributes.REQUIRE_SEC_OBJECT for callee in callees
    )


def is_throw_only(method: Method) -> bool:
    """Return whether `method` is non-virtual and always throws an exception."""
    return _is_throw_only_definition(method.definition)


def should_inline(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> bool:
    """Return whether to inline the call of `method` with `arguments` at the current position of `emitter`."""
    compilation, body = emitter.compilation, method.body
    if not body or not compilation.may_inline or len(compilation.inline_stack) > MAX_DEPTH:
        return False
    if not method.module.is_complete or method in compilation.never_inlined:
        return False
    size = len(body.code)
    if not emitter.optimizes or (compilation.tier is Tier.EAGER and not compilation.is_in_loop):
        # As with CoreCLR's precompiled framework, every frame of the application shows in a stack trace.
        is_worthwhile = size <= TINY_BYTES and method.module.is_framework and not _calls_stack_crawler(method)
    elif size <= TINY_BYTES:
        is_worthwhile = True
    elif emitter.block.is_cold:
        is_worthwhile = False
    elif compilation.profile:
        return _can_inline(method.definition) and _is_profitable_by_profile(emitter, method, size, arguments)
    else:
        is_within_limit = _is_aggressively_inlined(method) or size <= (
            HOT_BYTES if compilation.is_in_loop else SMALL_BYTES
        )
        is_worthwhile = is_within_limit and compilation.inlined_bytes + size <= BUDGET_BYTES
    if not is_worthwhile or method in compilation.inline_stack or not _can_inline(method.definition):
        return False
    # A loop gains little from its caller, and tier 0 would charge its back edges to the wrong method.
    return not get_flow_graph(method).loops or (compilation.tier is Tier.OPTIMIZED and size <= SMALL_BYTES)


def _is_aggressively_inlined(method: Method) -> bool:
    return bool(method.row.impl_flags & MethodImplAttributes.AGGRESSIVE_INLINING)


def _is_profitable_by_profile(emitter: Emitter, method: Method, size: int, arguments: Sequence[Operand]) -> bool:
    """Return whether `method`, of `size` IL bytes, is within the inlining budget for the call site's frequency.

    A cold call gets a higher budget if inlining would let one of its `arguments` stay in registers.
    """
    compilation = emitter.compilation
    if compilation.inline_stack.count(method) > (size <= _MAX_RECURSIVE_BYTES):
        return False
    # Even a call that never runs keeps a variable out of registers if it takes the variable's address.
    promotes_variable = any(
        argument.kind is StackKind.BYREF and isinstance(get_base_address(argument.value), Slot)
        for argument in arguments
    )
    # A wide vector is passed in memory, which forces the whole frame to be aligned.
    promotes_vector = _is_aggressively_inlined(method) and any(
        argument.type and argument.type.core_name in VECTORS for argument in arguments
    )
    frequency = max(compilation.frequency, COLD_FREQUENCY * (promotes_variable or promotes_vector))
    budget = next((candidate for candidate in _BUDGETS if frequency >= candidate.min_frequency), None)
    is_aggressive = promotes_vector or (_is_aggressively_inlined(method) and compilation.frequency >= COLD_FREQUENCY)
    # Preferred callees get twice the budget, so that an inlined method keeps the inlining that it would have had alone.
    is_preferred = is_aggressive or size <= SMALL_BYTES
    if not budget or emitter.function.last_number > budget.max_function_size * (2 if is_preferred else 1):
        return False
    if is_aggressive:
        return True
    if not is_preferred and len(compilation.inline_stack) > MAX_DEPTH // 2:
        return False
    callee = BlockFrequencies(emitter, method)
    branch_count = callee.branches_per_call
    if (
        size > SMALL_BYTES
        and get_flow_graph(method).loops
        and (branch_count is None or branch_count > _MAX_BRANCHES_PER_CALL)
    ):
        return False
    return callee.hot_il_bytes <= budget.max_hot_il_bytes
