"""Checks of constants, arithmetic and conversions (ECMA-335 III.1.5)."""

from domicile.importer.decoding import Instruction
from domicile.importer.stack import FLOATS, INTEGERS, StackKind, get_additive_result_kind, get_numeric_result_kind
from domicile.metadata.opcodes import Op
from domicile.verifier import raw_memory
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.stack_values import (
    FLOAT,
    INT32,
    INT64,
    NATIVE_INT,
    NUMBERS,
    KnownValue,
    StackValue,
    UpperBound,
    get_constant,
)

_ADDITIVE = (Op.ADD, Op.SUB, Op.ADD_OVF_UN, Op.SUB_OVF_UN)
_NUMERIC_OPS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM)
_INTEGER_OPS = (
    *(Op.AND, Op.OR, Op.XOR, Op.DIV_UN, Op.REM_UN),
    *(Op.ADD_OVF, Op.ADD_OVF_UN, Op.SUB_OVF, Op.SUB_OVF_UN, Op.MUL_OVF, Op.MUL_OVF_UN),
)
_RESULTS_BY_SUFFIX = {"I8": INT64, "U8": INT64, "I": NATIVE_INT, "U": NATIVE_INT, "R": FLOAT, "R4": FLOAT, "R8": FLOAT}
_CONVERSIONS = {
    op: _RESULTS_BY_SUFFIX.get(op.name.removesuffix("_UN").rpartition("_")[2], INT32)
    for op in Op
    if op.name.startswith("CONV")
}


@register_check(Op.LDC_I4)
def check_load_int32(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(StackValue(StackKind.INT32, fact=KnownValue(instruction.operand)))


@register_check(Op.LDC_I8, Op.LDC_R4, Op.LDC_R8)
def check_load_constant(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(INT64 if instruction.op is Op.LDC_I8 else FLOAT)


def require_same_width(verifier: MethodVerifier, left: StackValue, right: StackValue) -> None:
    """Report a mismatch to `verifier` if exactly one of the operands `left` and `right` is an int64.

    CoreCLR widens the narrower operand, but ECMA-335 does not allow that combination.
    """
    if (left.kind is StackKind.INT64) != (right.kind is StackKind.INT64):
        verifier.record_violation(create_mismatch(Rule.STACK_KIND, left, right))


@register_check(*_NUMERIC_OPS, *_INTEGER_OPS)
def check_binary_operation(verifier: MethodVerifier, instruction: Instruction) -> None:
    op, right, left = instruction.op, verifier.pop(), verifier.pop()
    kind = get_numeric_result_kind(left.kind, right.kind, floats=op in _NUMERIC_OPS)
    require_same_width(verifier, left, right)
    if StackKind.BYREF not in (left.kind, right.kind):
        fact = _compute_result_fact(op, left, right) if left.fact and right.fact else None
        verifier.push(StackValue(kind, fact=fact) if fact else NUMBERS[kind])
        return
    if op in _ADDITIVE:
        verifier.report_violation(Rule.POINTER, "arithmetic on a managed pointer cannot be verified")
        kind = get_additive_result_kind(left.kind, right.kind, subtracts=op in (Op.SUB, Op.SUB_OVF_UN))
    else:
        verifier.record_violation(create_mismatch(Rule.STACK_KIND, "numbers", f"{left} and {right}"))
    verifier.push(NUMBERS.get(kind) or (left if left.kind is StackKind.BYREF else right)._replace(fact=None))


def _compute_result_fact(op: Op, left: StackValue, right: StackValue) -> object:
    if op is Op.ADD and isinstance(left.fact, UpperBound):
        is_increment = get_constant(right) == 1 and left.fact.bound < raw_memory.INT32_LIMIT
        return UpperBound(left.fact.bound + 1) if is_increment else None
    if op is Op.ADD:
        return raw_memory.advance_address(left.fact, right.fact)
    cannot_wrap = op is Op.MUL_OVF_UN or (op is Op.MUL and StackKind.NATIVE_INT in (left.kind, right.kind))
    return raw_memory.multiply_known_values(left.fact, right.fact) if cannot_wrap else None


@register_check(Op.SHL, Op.SHR, Op.SHR_UN)
def check_shift(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_index()
    verifier.push(NUMBERS.get(verifier.pop_kind(INTEGERS, "an integer").kind, INT32))


@register_check(Op.NEG)
def check_negate(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(NUMBERS.get(verifier.pop_kind(INTEGERS | FLOATS, "a number").kind, INT32))


@register_check(Op.NOT)
def check_not(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(NUMBERS.get(verifier.pop_kind(INTEGERS, "an integer").kind, INT32))


@register_check(Op.CKFINITE)
def check_finite(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_kind(FLOATS, "a float")
    verifier.push(FLOAT)


@register_check(*_CONVERSIONS)
def check_conversion(verifier: MethodVerifier, instruction: Instruction) -> None:
    value, result = verifier.pop(), _CONVERSIONS[instruction.op]
    if value.kind in (StackKind.BYREF, StackKind.OBJECT) and result in (NATIVE_INT, INT64):
        verifier.report_violation(Rule.POINTER, f"converting {value} to a number cannot be verified")
    elif value.kind not in NUMBERS:
        verifier.report_mismatch(value, "a number")
    preserves_fact = result is NATIVE_INT and isinstance(value.fact, KnownValue) and value.fact.number >= 0
    verifier.push(StackValue(StackKind.NATIVE_INT, fact=value.fact) if preserves_fact else result)
