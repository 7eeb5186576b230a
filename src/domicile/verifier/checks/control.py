"""Checks of comparisons, branches, returns and exceptions. The importer validates the branch targets."""

from domicile.importer.decoding import Instruction
from domicile.importer.stack import INTEGERS, StackKind, get_common_kind
from domicile.metadata.body import ClauseKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.opcodes import Op
from domicile.verifier import inline_arrays
from domicile.verifier.checks.arithmetic import require_same_width
from domicile.verifier.dataflow import UNCONSTRUCTED
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.ref_safety import get_contract
from domicile.verifier.stack_values import INT32, Lifetime

_EQUALITIES = (Op.BEQ, Op.BNE_UN, Op.CEQ)
_TESTABLE = INTEGERS | {StackKind.BYREF, StackKind.OBJECT}


def _pop_comparison_operands(verifier: MethodVerifier, op: Op) -> None:
    """Pop and check the operands of the comparison `op` (Table III.4)."""
    right, left = verifier.pop(), verifier.pop()
    kind = get_common_kind(left.kind, right.kind)
    if kind < StackKind.BYREF:
        require_same_width(verifier, left, right)
    elif left.kind is not right.kind:
        is_valid = {left.kind, right.kind} == {StackKind.BYREF, StackKind.NATIVE_INT} and op in _EQUALITIES
        verifier.record_violation(create_mismatch(Rule.POINTER if is_valid else Rule.STACK_KIND, left, right))
    elif kind is StackKind.VALUE or (kind is StackKind.OBJECT and op not in (*_EQUALITIES, Op.CGT_UN)):
        verifier.report_violation(Rule.STACK_KIND, f"{op.mnemonic} cannot compare {left} and {right}")


@register_check(Op.CEQ, Op.CGT, Op.CGT_UN, Op.CLT, Op.CLT_UN)
def check_comparison(verifier: MethodVerifier, instruction: Instruction) -> None:
    _pop_comparison_operands(verifier, instruction.op)
    verifier.push(INT32)


@register_check(Op.BEQ, Op.BNE_UN, Op.BGE, Op.BGE_UN, Op.BGT, Op.BGT_UN, Op.BLE, Op.BLE_UN, Op.BLT, Op.BLT_UN)
def check_compare_and_branch(verifier: MethodVerifier, instruction: Instruction) -> None:
    _pop_comparison_operands(verifier, instruction.op)
    variables = (
        inline_arrays.get_variables_on_less_edge(verifier)
        if instruction.op is Op.BLT and verifier.variables
        else verifier.variables
    )
    verifier.propagate_state(verifier.graph.blocks[instruction.operand], tuple(verifier.stack), variables)


@register_check(Op.BRTRUE, Op.BRFALSE)
def check_test_and_branch(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_kind(_TESTABLE, "an integer or a reference")
    verifier.flow_to_block(verifier.graph.blocks[instruction.operand])


@register_check(Op.BR, Op.LEAVE)
def check_branch(verifier: MethodVerifier, instruction: Instruction) -> None:
    if instruction.op is Op.LEAVE:
        verifier.stack.clear()
    verifier.flow_to_block(verifier.graph.blocks[instruction.operand])


@register_check(Op.SWITCH)
def check_switch(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_index()
    for target in dict.fromkeys(instruction.operand):
        verifier.flow_to_block(verifier.graph.blocks[target])


@register_check(Op.RET)
def check_return(verifier: MethodVerifier, instruction: Instruction) -> None:
    result = verifier.method.signature.result
    if not result.is_void:
        value = verifier.pop()
        verifier.check_assignable(value, result)
        if value.lifetime is Lifetime.FRAME:
            verifier.report_violation(
                Rule.LIFETIME, f"the {value} that is returned may refer to this method's frame, or is scoped"
            )
        if value.is_readonly and not get_contract(verifier.method).returns_readonly:
            verifier.require_writable(value)
    verifier.require_empty_stack()
    if verifier.construction & UNCONSTRUCTED:
        verifier.report_violation(Rule.CONSTRUCTION, "the constructor returns before it has called another on `this`")


@register_check(Op.ENDFINALLY)
def check_end_finally(verifier: MethodVerifier, instruction: Instruction) -> None:
    if verifier.block.handler_of[0].kind is ClauseKind.FINALLY:
        verifier.propagate_to_leave_targets(verifier.block.handler_of[0])


@register_check(Op.ENDFILTER)
def check_end_filter(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.check_assignable(verifier.pop(), verifier.system.get_primitive_type(E.I4))
    verifier.require_empty_stack()


@register_check(Op.THROW)
def check_throw(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_object()


@register_check(Op.NOP, Op.BREAK, Op.RETHROW)
def check_no_operands(verifier: MethodVerifier, instruction: Instruction) -> None:
    """Accept `instruction`, which neither pops nor pushes a value."""
