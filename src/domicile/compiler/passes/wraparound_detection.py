"""Detects the loops that LLVM 22.1 may vectorise incorrectly.

LLVM's vectoriser assumes that `i & 7` or `(byte)i` does not wrap, and emits a run-time test of that assumption. It
wrongly omits the test if a similar test exists for a wider value (llvm/llvm-project#191382). Such a loop seldom passes
the test anyway.
"""

from collections.abc import Iterable

from domicile.compiler.ir.nodes import I8, I16, INTEGER_BITS, Slot, Value, get_base_address
from domicile.compiler.passes.induction_variables import ADDRESS_OPERAND_COUNTS, HeaderValue, IterationAnalysis

_LINEAR = frozenset({"add", "sub", "mul", "shl", "sext", "zext", "trunc", "offset", "ptrtoint", "inttoptr", "icmp"})
_NARROW = (I8, I16)


def has_possible_wraparound(iteration: IterationAnalysis, conditions: Iterable[Value]) -> bool:
    """Return whether an address, one of the exit `conditions` or an induction variable of `iteration` may wrap."""
    carried = iteration.get_carried_values()
    # The header values and loads on which each value depends.
    origins: dict[Value, set[Value]] = {header_value: {header_value} for header_value in carried}
    wrapping: set[Value] = {header_value for header_value in carried if header_value.type in _NARROW}
    watched = list(conditions)
    for instruction in iteration.instructions:
        operands = list(map(iteration.resolve_value, instruction.operands))
        watched += operands[: ADDRESS_OPERAND_COUNTS.get(instruction.op, 0)]
        if iteration.is_invariant(instruction):
            continue
        if instruction.op == "load":
            origins[instruction] = {instruction}
            # LLVM may forward a store that this analysis cannot.
            wraps = isinstance(get_base_address(operands[0]), Slot)
        else:
            origins[instruction] = set().union(*[origins.get(operand, ()) for operand in operands])
            is_nonlinear = instruction.op not in _LINEAR or instruction.type in _NARROW
            depends_on_counter = any(isinstance(origin, HeaderValue) for origin in origins[instruction])
            wraps = (is_nonlinear and depends_on_counter) or not wrapping.isdisjoint(operands)
        if wraps:
            wrapping.add(instruction)
    for header_value, final in carried.items():
        if final and header_value.type in INTEGER_BITS and origins.get(final) == {header_value}:
            watched.append(final)
    return not wrapping.isdisjoint(map(iteration.resolve_value, watched))
