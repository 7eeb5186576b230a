"""Lowers arithmetic and conversions, with CoreCLR's results wherever ECMA-335 or LLVM leaves them unspecified."""

import math
import struct

from domicile.compiler.emitter import Emitter
from domicile.compiler.il.method import MethodBuilder, register_lowering
from domicile.compiler.ir.builder import make_float_constant
from domicile.compiler.ir.nodes import (
    DOUBLE,
    FLOAT,
    I1,
    I32,
    I64,
    INTEGER_BITS,
    PTR,
    Constant,
    Value,
    make_aggregate_type,
)
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import STACK_TYPES, get_value_layout
from domicile.importer.decoding import ELEMENTS_BY_SUFFIX, Instruction
from domicile.importer.stack import FLOATS, INTEGERS, StackKind, get_additive_result_kind, get_numeric_result_kind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.helpers import Helper

_BITWISE = {Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_SHIFTS = {Op.SHL: "shl", Op.SHR: "ashr", Op.SHR_UN: "lshr"}
_CHECKED = {
    Op.ADD_OVF: "sadd",
    Op.ADD_OVF_UN: "uadd",
    Op.SUB_OVF: "ssub",
    Op.SUB_OVF_UN: "usub",
    Op.MUL_OVF: "smul",
    Op.MUL_OVF_UN: "umul",
}
_TO_INTEGER = {
    op: ELEMENTS_BY_SUFFIX[op.name.removesuffix("_UN").rpartition("_")[2]]
    for op in Op
    if op.name.startswith("CONV_") and not op.name.startswith("CONV_R")
}


def _pop_pair(builder: MethodBuilder, *, floats: bool = True, signed: bool = True) -> tuple[StackKind, Value, Value]:
    left, right = builder.pop_many(2)
    kind = get_numeric_result_kind(left.kind, right.kind, floats=floats)
    first, second = (
        builder.emitter.emit_convert(operand.value, STACK_TYPES[kind], signed=signed) for operand in (left, right)
    )
    return kind, first, second


def _push_value(builder: MethodBuilder, kind: StackKind, value: Value) -> None:
    builder.push(Operand(kind, (value,)))


def _pop_number(builder: MethodBuilder) -> tuple[StackKind, Value]:
    operand = builder.pop()
    kind = get_numeric_result_kind(operand.kind, operand.kind)
    return kind, builder.emitter.emit_convert(operand.value, STACK_TYPES[kind])


@register_lowering(Op.LDC_I4, Op.LDC_I8)
def lower_integer_constant(builder: MethodBuilder, instruction: Instruction) -> None:
    kind = StackKind.INT32 if instruction.op is Op.LDC_I4 else StackKind.INT64
    _push_value(builder, kind, Constant(STACK_TYPES[kind], instruction.operand))


@register_lowering(Op.LDC_R4, Op.LDC_R8)
def lower_float_constant(builder: MethodBuilder, instruction: Instruction) -> None:
    if instruction.op is Op.LDC_R8:
        _push_value(builder, StackKind.FLOAT64, Value(DOUBLE, f"0x{instruction.operand:016X}"))
        return
    (number,) = struct.unpack("<f", instruction.operand.to_bytes(4, "little"))
    # Widening would make a signalling NaN quiet.
    value = (
        builder.emitter.emit_bitcast(Constant(I32, instruction.operand), FLOAT)
        if math.isnan(number)
        else make_float_constant(FLOAT, number)
    )
    _push_value(builder, StackKind.FLOAT32, value)


@register_lowering(Op.ADD, Op.SUB)
def lower_add_or_subtract(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, (left, right), subtracts = builder.emitter, builder.pop_many(2), instruction.op is Op.SUB
    kind = get_additive_result_kind(left.kind, right.kind, subtracts=subtracts)
    if right.value.type == PTR and left.value.type != PTR and not subtracts:
        left, right = right, left
    if left.value.type == PTR and (right.value.type != PTR or kind is StackKind.BYREF):
        distance = emitter.emit_convert(right.value, I64)
        distance = emitter.emit_binary("sub", Constant(I64, 0), distance) if subtracts else distance
        _push_value(builder, kind, emitter.emit_unchecked_offset(left.value, distance))
        return
    op = ("f" if kind in FLOATS else "") + ("sub" if subtracts else "add")
    type_ = I64 if kind is StackKind.BYREF else STACK_TYPES[kind]
    result = emitter.emit_binary(op, emitter.emit_convert(left.value, type_), emitter.emit_convert(right.value, type_))
    _push_value(builder, kind, emitter.emit_convert(result, STACK_TYPES[kind]))


@register_lowering(Op.MUL)
def lower_multiply(builder: MethodBuilder, instruction: Instruction) -> None:
    kind, left, right = _pop_pair(builder)
    _push_value(builder, kind, builder.emitter.emit_binary("fmul" if kind in FLOATS else "mul", left, right))


@register_lowering(Op.DIV, Op.REM)
def lower_signed_division(builder: MethodBuilder, instruction: Instruction) -> None:
    """Lower `div` and `rem` (ECMA-335 III.3.31 and III.3.55)."""
    emitter, (kind, dividend, divisor) = builder.emitter, _pop_pair(builder)
    op = "div" if instruction.op is Op.DIV else "rem"
    if kind in FLOATS:
        _push_value(builder, kind, emitter.emit_binary(f"f{op}", dividend, divisor))
        return
    # LLVM leaves both cases undefined, so they are ruled out before it sees the operation.
    emitter.emit_check(emitter.emit_icmp("ne", divisor, 0), Helper.THROW_DIVIDE_BY_ZERO)
    cannot_wrap = emitter.emit_icmp("ne", divisor, -1)
    if not (isinstance(cannot_wrap, Constant) and cannot_wrap.number):
        minimum = 1 << INTEGER_BITS[dividend.type] - 1
        emitter.emit_check(
            emitter.emit_binary("or", cannot_wrap, emitter.emit_icmp("ne", dividend, minimum)), Helper.THROW_OVERFLOW
        )
    _push_value(builder, kind, emitter.emit_binary(f"s{op}", dividend, divisor))


@register_lowering(Op.DIV_UN, Op.REM_UN)
def lower_unsigned_division(builder: MethodBuilder, instruction: Instruction) -> None:
    kind, dividend, divisor = _pop_pair(builder, floats=False)
    builder.emitter.emit_check(builder.emitter.emit_icmp("ne", divisor, 0), Helper.THROW_DIVIDE_BY_ZERO)
    _push_value(
        builder, kind, builder.emitter.emit_binary("udiv" if instruction.op is Op.DIV_UN else "urem", dividend, divisor)
    )


@register_lowering(*_BITWISE)
def lower_bitwise(builder: MethodBuilder, instruction: Instruction) -> None:
    kind, left, right = _pop_pair(builder, floats=False)
    _push_value(builder, kind, builder.emitter.emit_binary(_BITWISE[instruction.op], left, right))


@register_lowering(*_SHIFTS)
def lower_shift(builder: MethodBuilder, instruction: Instruction) -> None:
    """Lower `shl`, `shr` and `shr.un`. The count is masked to the operand's width, as on x86-64."""
    emitter, (count_kind, count), (kind, value) = builder.emitter, _pop_number(builder), _pop_number(builder)
    if kind not in INTEGERS or count_kind not in INTEGERS:
        raise InvalidProgram(f"expected integers, found {kind} and {count_kind}")
    count = emitter.emit_binary("and", emitter.emit_convert(count, value.type), INTEGER_BITS[value.type] - 1)
    _push_value(builder, kind, emitter.emit_binary(_SHIFTS[instruction.op], value, count))


@register_lowering(*_CHECKED)
def lower_checked_arithmetic(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, op = builder.emitter, _CHECKED[instruction.op]
    byrefs = [operand.kind for operand in builder.stack[-2:]].count(StackKind.BYREF)
    kind, left, right = _pop_pair(builder, floats=False, signed=op[0] == "s")
    outcome = emitter.emit_intrinsic(f"{op}.with.overflow", make_aggregate_type([left.type, I1]), left, right)
    emitter.emit_check(emitter.emit_not(emitter.emit_extract(outcome, 1, I1)), Helper.THROW_OVERFLOW)
    kind = StackKind.BYREF if byrefs == 1 else kind
    _push_value(builder, kind, emitter.emit_convert(emitter.emit_extract(outcome, 0, left.type), STACK_TYPES[kind]))


@register_lowering(Op.NEG)
def lower_negate(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, (kind, value) = builder.emitter, _pop_number(builder)
    _push_value(
        builder,
        kind,
        emitter.emit_instruction("fneg", value.type, [value])
        if kind in FLOATS
        else emitter.emit_binary("sub", Constant(value.type, 0), value),
    )


@register_lowering(Op.NOT)
def lower_not(builder: MethodBuilder, instruction: Instruction) -> None:
    kind, value = _pop_number(builder)
    _push_value(
        builder, get_numeric_result_kind(kind, kind, floats=False), builder.emitter.emit_binary("xor", value, -1)
    )


@register_lowering(Op.CKFINITE)
def lower_ckfinite(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, (kind, value) = builder.emitter, _pop_number(builder)
    if kind not in FLOATS:
        raise InvalidProgram(f"expected a float, found {kind}")
    emitter.emit_check(
        emitter.emit_fcmp(
            "olt", emitter.emit_intrinsic("fabs", value.type, value), make_float_constant(value.type, math.inf)
        ),
        Helper.THROW_OVERFLOW,
    )
    _push_value(builder, kind, value)


@register_lowering(Op.CONV_R4, Op.CONV_R8, Op.CONV_R_UN)
def lower_float_conversion(builder: MethodBuilder, instruction: Instruction) -> None:
    op = instruction.op
    # There is no `conv.r4.un`, and going through a double would round twice.
    is_single = op is Op.CONV_R4 or (op is Op.CONV_R_UN and builder.peek_opcode() is Op.CONV_R4)
    kind = StackKind.FLOAT32 if is_single else StackKind.FLOAT64
    _push_value(
        builder,
        kind,
        builder.emitter.emit_convert(_pop_number(builder)[1], STACK_TYPES[kind], signed=op is not Op.CONV_R_UN),
    )


@register_lowering(*_TO_INTEGER)
def lower_integer_conversion(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, operand, name = builder.emitter, builder.pop(), instruction.op.name
    target = builder.system.get_primitive_type(_TO_INTEGER[instruction.op])
    value_layout, value, is_checked = get_value_layout(target), operand.value, "OVF" in name
    stored, register = value_layout.parts[0].type, value_layout.registers[0]
    if value.type == PTR and value_layout.kind is StackKind.NATIVE_INT and not is_checked:
        _push_value(builder, StackKind.NATIVE_INT, value)
        return
    bits = INTEGER_BITS[stored]
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if value_layout.is_signed else (0, (1 << bits) - 1)
    if operand.kind in FLOATS:
        if is_checked:
            _emit_float_range_check(emitter, value, low, high)
        # A small type is reached through int32, and only that first step saturates.
        is_signed = value_layout.is_signed or stored != register
        value = (
            _emit_saturating_conversion(emitter, value, register)
            if is_signed and emitter.optimizes
            else emitter.emit_convert(value, register, signed=is_signed)
        )
    elif is_checked:
        is_signed = not name.endswith("_UN")
        value = emitter.emit_convert(value, I64, signed=is_signed)
        _emit_integer_range_check(emitter, value, low, high, is_signed=is_signed)
    value = emitter.emit_convert(
        emitter.emit_convert(value, stored, signed=value_layout.is_signed), register, signed=value_layout.is_signed
    )
    builder.push(Operand.from_type(target, value))


def _emit_saturating_conversion(emitter: Emitter, value: Value, type_: str) -> Value:
    """Convert the float `value` to the signed `type_` with saturation. LLVM would scalarise its own intrinsic."""
    bound, zero = 1 << INTEGER_BITS[type_] - 1, make_float_constant(value.type, 0.0)
    beyond = emitter.emit_select(emitter.emit_fcmp("olt", value, zero), Constant(type_, -bound), Constant(type_, 0))
    beyond = emitter.emit_select(emitter.emit_fcmp("ogt", value, zero), Constant(type_, bound - 1), beyond)
    fits = emitter.emit_fcmp(
        "olt", emitter.emit_intrinsic("fabs", value.type, value), make_float_constant(value.type, bound)
    )
    return emitter.emit_select(fits, emitter.emit_instruction("fptosi", type_, [value]), beyond)


def _emit_float_range_check(emitter: Emitter, value: Value, low: int, high: int) -> None:
    """Emit an overflow check that `value`, once truncated, is between `low` and `high`. NaN fails it."""
    wide = emitter.emit_convert(value, DOUBLE)
    below = min(float(low - 1), math.nextafter(float(low), -math.inf))
    emitter.emit_check(emitter.emit_fcmp("ogt", wide, make_float_constant(DOUBLE, below)), Helper.THROW_OVERFLOW)
    emitter.emit_check(
        emitter.emit_fcmp("olt", wide, make_float_constant(DOUBLE, float(high + 1))), Helper.THROW_OVERFLOW
    )


def _emit_integer_range_check(emitter: Emitter, value: Value, low: int, high: int, *, is_signed: bool) -> None:
    if is_signed:
        high = min(high, (1 << 63) - 1)
    else:
        low = 0
    if high - low < (1 << 64) - 1:
        emitter.emit_check(
            emitter.emit_icmp("ule", emitter.emit_binary("sub", value, low), high - low), Helper.THROW_OVERFLOW
        )
