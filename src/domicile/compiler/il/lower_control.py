"""Lowers branches, comparisons, returns and exception instructions."""

from functools import partial

from domicile.compiler import value_access
from domicile.compiler.il.exception_regions import ExceptionRegions
from domicile.compiler.il.method import MethodBuilder, register_lowering
from domicile.compiler.ir.nodes import I32, NULL, PTR, Block, Value
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import STACK_TYPES
from domicile.importer.decoding import Instruction
from domicile.importer.stack import FLOATS, StackKind, get_common_kind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.helpers import Helper

# For integers and for floats. The `.un` forms are unsigned for the one and unordered for the other.
_PREDICATES = {
    **dict.fromkeys((Op.BEQ, Op.CEQ), ("eq", "oeq")),
    **dict.fromkeys((Op.BGT, Op.CGT), ("sgt", "ogt")),
    **dict.fromkeys((Op.BLT, Op.CLT), ("slt", "olt")),
    **dict.fromkeys((Op.BGT_UN, Op.CGT_UN), ("ugt", "ugt")),
    **dict.fromkeys((Op.BLT_UN, Op.CLT_UN), ("ult", "ult")),
    Op.BGE: ("sge", "oge"),
    Op.BLE: ("sle", "ole"),
    Op.BNE_UN: ("ne", "une"),
    Op.BGE_UN: ("uge", "uge"),
    Op.BLE_UN: ("ule", "ule"),
}
_NON_NULL_PLACEHOLDER = Value(PTR, "inttoptr(i64 16 to ptr)", is_nonnull=True)


def _get_null_test_value(operand: Operand) -> Value:
    """Return the value to compare with null for `operand`, without allocating a deferred box."""
    return (
        _NON_NULL_PLACEHOLDER
        if operand.deferred and operand.kind is StackKind.OBJECT
        else operand.materialize_value().value
    )


def _emit_comparison(builder: MethodBuilder, op: Op) -> Value:
    emitter, (left, right), (integral, floating) = builder.emitter, builder.pop_deferred(2), _PREDICATES[op]
    if right.parts and right.parts[0] is NULL and left.kind is StackKind.OBJECT:
        return emitter.emit_icmp(integral, _get_null_test_value(left), NULL)
    left, right = left.materialize_value(), right.materialize_value()
    kind = get_common_kind(left.kind, right.kind)
    type_ = left.value.type if left.value.type == right.value.type else STACK_TYPES[kind]
    values = [emitter.emit_convert(operand.value, type_, signed=integral[0] != "u") for operand in (left, right)]
    return emitter.emit_fcmp(floating, *values) if kind in FLOATS else emitter.emit_icmp(integral, *values)


def _emit_conditional_branch(builder: MethodBuilder, condition: Value, instruction: Instruction) -> None:
    builder.emit_multiway_branch(
        condition,
        [builder.graph.blocks[instruction.operand], builder.next_block],
        partial(builder.emitter.emit_branch, condition),
    )


@register_lowering(Op.CEQ, Op.CGT, Op.CGT_UN, Op.CLT, Op.CLT_UN)
def lower_compare(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(value_access.make_boolean(builder.emitter, _emit_comparison(builder, instruction.op)))


@register_lowering(Op.BEQ, Op.BNE_UN, Op.BGE, Op.BGE_UN, Op.BGT, Op.BGT_UN, Op.BLE, Op.BLE_UN, Op.BLT, Op.BLT_UN)
def lower_compare_and_branch(builder: MethodBuilder, instruction: Instruction) -> None:
    _emit_conditional_branch(builder, _emit_comparison(builder, instruction.op), instruction)


@register_lowering(Op.BRTRUE, Op.BRFALSE)
def lower_test_and_branch(builder: MethodBuilder, instruction: Instruction) -> None:
    (operand,) = builder.pop_deferred(1)
    if operand.kind in FLOATS:
        raise InvalidProgram(f"expected an integer or a reference, found {operand.kind}")
    value = _get_null_test_value(operand)
    tested = _NON_NULL_PLACEHOLDER if value in builder.emitter.facts else value
    _emit_conditional_branch(
        builder, builder.emitter.emit_icmp("ne" if instruction.op is Op.BRTRUE else "eq", tested, 0), instruction
    )


@register_lowering(Op.BR)
def lower_br(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.flow_to_block(builder.graph.blocks[instruction.operand])


@register_lowering(Op.SWITCH)
def lower_switch(builder: MethodBuilder, instruction: Instruction) -> None:
    operand = builder.pop()
    selector = operand.value if operand.value.type == I32 else value_access.to_word(builder.emitter, operand)

    def emit_dispatch(*edges: Block) -> None:
        builder.emitter.emit_switch(selector, dict(enumerate(edges[:-1])), edges[-1])

    builder.emit_multiway_branch(
        selector, [*[builder.graph.blocks[target] for target in instruction.operand], builder.next_block], emit_dispatch
    )


@register_lowering(Op.RET)
def lower_ret(builder: MethodBuilder, instruction: Instruction) -> None:
    result = builder.method.signature.result
    operands = [] if result.is_void else [value_access.coerce_operand(builder.emitter, builder.pop(), result)]
    builder.require_empty_stack()
    builder.emit_exit(operands)


def _get_regions(builder: MethodBuilder) -> ExceptionRegions:
    assert builder.regions  # The importer has checked that the instruction is in a handler.
    return builder.regions


@register_lowering(Op.LEAVE)
def lower_leave(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.stack.clear()
    if builder.regions:
        builder.regions.emit_leave(builder.block, builder.graph.blocks[instruction.operand])
    else:
        lower_br(builder, instruction)


@register_lowering(Op.ENDFINALLY)
def lower_endfinally(builder: MethodBuilder, instruction: Instruction) -> None:
    _get_regions(builder).emit_endfinally(builder.block)


@register_lowering(Op.ENDFILTER)
def lower_endfilter(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.emit_exit(
        [value_access.coerce_operand(builder.emitter, builder.pop(), builder.system.get_core_type("System.Int32"))]
    )


@register_lowering(Op.THROW)
def lower_throw(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.emitter.call_helper(Helper.THROW, value_access.to_pointer(builder.emitter, builder.pop()))


@register_lowering(Op.RETHROW)
def lower_rethrow(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.emitter.call_helper(Helper.RETHROW_EXCEPTION, _get_regions(builder).load_caught_exception(builder.block))


@register_lowering(Op.NOP, Op.BREAK)
def lower_nop(builder: MethodBuilder, instruction: Instruction) -> None:
    """Lower `nop` and `break` to nothing. `break` stops only in a managed debugger, and none can be attached."""
