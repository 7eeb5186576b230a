"""Intrinsics for `Unsafe`, whose IL bodies only throw. The resulting memory accesses have no alias tag."""

from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.nodes import I8, I32, I64, NULL, Constant, Value
from domicile.compiler.operands import Operand
from domicile.typesystem.layout import get_layout

_COMPARISONS = {"AreSame": "eq", "IsAddressGreaterThan": "ugt", "IsAddressLessThan": "ult"}


def _qualify_selectors(*names: str) -> list[str]:
    return [f"System.Runtime.CompilerServices.Unsafe::{name}" for name in names]


def _make_result(call: IntrinsicCall, value: Value) -> Operand:
    return Operand.from_type(call.method.signature.result, value)


@register_intrinsic(*_qualify_selectors("As", "AsRef", "AsPointer"))
def expand_pointer_cast(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return _make_result(call, call.arguments[0].value)


@register_intrinsic(*_qualify_selectors("NullRef"))
def expand_null_ref(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return _make_result(call, NULL)


@register_intrinsic(*_qualify_selectors("IsNullRef"))
def expand_is_null_ref(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return value_access.make_boolean(emitter, emitter.emit_is_null(call.arguments[0].value))


@register_intrinsic(*_qualify_selectors("SizeOf"))
def expand_size_of(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return _make_result(call, Constant(I32, get_layout(call.type_argument).size))


@register_intrinsic(*_qualify_selectors("Add", "Subtract", "AddByteOffset", "SubtractByteOffset"))
def expand_pointer_arithmetic(emitter: Emitter, call: IntrinsicCall) -> Operand:
    name, (source, count) = call.method.name, call.arguments
    distance = value_access.to_word(emitter, count)
    if name.startswith("Subtract"):
        distance = emitter.emit_binary("sub", Constant(I64, 0), distance)
    scale = 1 if name.endswith("ByteOffset") else get_layout(call.type_argument).size
    return _make_result(call, emitter.emit_unchecked_offset(source.value, distance, scale))


@register_intrinsic(*_qualify_selectors("ByteOffset"))
def expand_byte_offset(emitter: Emitter, call: IntrinsicCall) -> Operand:
    origin, target = call.arguments
    return _make_result(
        call, emitter.emit_binary("sub", value_access.to_word(emitter, target), value_access.to_word(emitter, origin))
    )


@register_intrinsic(*_qualify_selectors(*_COMPARISONS))
def expand_address_comparison(emitter: Emitter, call: IntrinsicCall) -> Operand:
    left, right = call.arguments
    return value_access.make_boolean(
        emitter, emitter.emit_icmp(_COMPARISONS[call.method.name], left.value, right.value)
    )


@register_intrinsic(*_qualify_selectors("Read", "ReadUnaligned"))
def expand_read(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return value_access.load_value(
        emitter, value_access.to_checked_pointer(emitter, call.arguments[0]), call.type_argument
    )


@register_intrinsic(*_qualify_selectors("Write", "WriteUnaligned"))
def expand_write(emitter: Emitter, call: IntrinsicCall) -> None:
    value_access.store_value(
        emitter, value_access.to_checked_pointer(emitter, call.arguments[0]), call.arguments[1], call.type_argument
    )


@register_intrinsic(*_qualify_selectors("Copy"))
def expand_copy(emitter: Emitter, call: IntrinsicCall) -> None:
    (target, source), type_ = call.arguments, call.type_argument
    value_access.store_value(
        emitter,
        value_access.to_checked_pointer(emitter, target),
        value_access.load_value(emitter, value_access.to_checked_pointer(emitter, source), type_),
        type_,
    )


@register_intrinsic(*_qualify_selectors("CopyBlock", "CopyBlockUnaligned"), "System.SpanHelpers::Memmove")
def expand_copy_block(emitter: Emitter, call: IntrinsicCall) -> None:
    target, source, count = call.arguments
    value_access.copy_block(emitter, target, source, count)


@register_intrinsic(*_qualify_selectors("InitBlock", "InitBlockUnaligned"))
def expand_init_block(emitter: Emitter, call: IntrinsicCall) -> None:
    target, byte, count = call.arguments
    value_access.fill_block(emitter, target, emitter.emit_convert(byte.value, I8), count)


@register_intrinsic("System.SpanHelpers::ClearWithoutReferences")
def expand_clear_block(emitter: Emitter, call: IntrinsicCall) -> None:
    target, count = call.arguments
    value_access.fill_block(emitter, target, Constant(I8, 0), count)


@register_intrinsic(*_qualify_selectors("SkipInit"))
def expand_skip_init(emitter: Emitter, call: IntrinsicCall) -> None:
    """Emit nothing for `call`: `SkipInit` only satisfies C#'s definite assignment rule."""


@register_intrinsic(*_qualify_selectors("Unbox"))
def expand_unbox(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return _make_result(call, objects.emit_unbox(emitter, call.arguments[0].value, call.type_argument))


@register_intrinsic(*_qualify_selectors("BitCast"))
def expand_bit_cast(emitter: Emitter, call: IntrinsicCall) -> Operand:
    source, target = call.method.arguments
    if not (source.is_value_type and target.is_value_type) or get_layout(source).size != get_layout(target).size:
        return DECLINED
    return value_access.load_value(emitter, value_access.spill_operand(emitter, call.arguments[0], source), target)
