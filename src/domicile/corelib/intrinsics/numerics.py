"""Intrinsics for `Math`, `MathF` and `BitOperations`."""

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.builder import make_float_constant
from domicile.compiler.ir.nodes import FALSE, I32, INTEGER_BITS, VOID, Constant, Value
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import get_value_layout
from domicile.importer.stack import INTEGERS, StackKind, get_stack_kind
from domicile.native.symbols import SymbolKind

# CoreCLR takes these from the same C library, so the results are the same to the bit.
_LIBM_FUNCTIONS = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Atan2", "Cbrt", "Cos", "Cosh"),
    *("Exp", "Log2", "Log10", "Pow", "Sin", "Sinh", "Tan", "Tanh", "Log(#)", "ModF(#,#*)", "SinCos(#,#*,#*)"),
)
# These are exact, so LLVM may fold and vectorise them.
_EXACT_OPERATIONS = {
    "Sqrt": "sqrt",
    "Floor(#)": "floor",
    "Ceiling(#)": "ceil",
    "Truncate(#)": "trunc",
    "Round(#)": "roundeven",
    "FusedMultiplyAdd": "fma",
    "CopySign": "copysign",
}
_MIN_MAX_TYPES = ("Int32", "UInt32", "Int64", "UInt64")
_BIT_COUNTS = {"PopCount": "ctpop", "LeadingZeroCount": "ctlz", "TrailingZeroCount": "cttz", "Log2": "ctlz"}


def _qualify_math_selectors(*selectors: str) -> list[str]:
    classes = {"System.Math": "Double", "System.MathF": "Single"}
    return [
        f"{owner}::{selector.replace('#', float_type)}"
        for owner, float_type in classes.items()
        for selector in selectors
    ]


def _get_argument_values(call: IntrinsicCall) -> list[Value]:
    return [argument.value for argument in call.arguments]


def _make_result(call: IntrinsicCall, value: Value) -> Operand:
    return Operand.from_type(call.method.signature.result, value)


@register_intrinsic(*_qualify_math_selectors(*_LIBM_FUNCTIONS))
def expand_libm_call(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    values, is_void = _get_argument_values(call), call.method.signature.result.is_void
    name = call.method.name.lower() + "f" * (call.arguments[0].kind is StackKind.FLOAT32)
    # Functions with pointer arguments write memory, so they are not pure.
    emit = emitter.emit_c_call if values[-1].type != values[0].type else emitter.emit_pure_call
    result = emit(
        emitter.get_symbol_address(SymbolKind.C_FUNCTION.make_symbol(name)), values, VOID if is_void else values[0].type
    )
    return None if is_void else _make_result(call, result)


@register_intrinsic(*_qualify_math_selectors(*_EXACT_OPERATIONS))
def expand_exact_operation(emitter: Emitter, call: IntrinsicCall) -> Operand:
    name, values = (
        _EXACT_OPERATIONS.get(call.method.name) or _EXACT_OPERATIONS[f"{call.method.name}(#)"],
        _get_argument_values(call),
    )
    return _make_result(call, emitter.emit_intrinsic(name, values[0].type, *values))


@register_intrinsic(*[f"System.Math::{name}({type_},{type_})" for name in ("Min", "Max") for type_ in _MIN_MAX_TYPES])
def expand_min_max(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand a `call` of `Min` or `Max` to a `select`.

    The IL has a branch, whose counters would merge all callers and mispredict most of them.
    """
    left, right = _get_argument_values(call)
    sign = "u" if call.method.signature.result.short_name.startswith("U") else "s"
    return _make_result(
        call,
        emitter.emit_select(
            emitter.emit_icmp(sign + ("lt" if call.method.name == "Min" else "gt"), left, right), left, right
        ),
    )


@register_intrinsic("System.Math::Abs(Double)", "System.Math::Abs(Single)")
def expand_float_abs(emitter: Emitter, call: IntrinsicCall) -> Operand:
    (value,) = _get_argument_values(call)
    return _make_result(call, emitter.emit_intrinsic("fabs", value.type, value))


@register_intrinsic(*_qualify_math_selectors("ReciprocalEstimate", "ReciprocalSqrtEstimate"))
def expand_reciprocal_estimate(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call` to the exact reciprocal, which is a valid estimate and is identical on every processor."""
    (value,) = _get_argument_values(call)
    divisor = emitter.emit_intrinsic("sqrt", value.type, value) if "Sqrt" in call.method.name else value
    return _make_result(call, emitter.emit_binary("fdiv", make_float_constant(value.type, 1.0), divisor))


@register_intrinsic("System.Double::MultiplyAddEstimate", "System.Single::MultiplyAddEstimate")
def expand_multiply_add(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call` to a multiply-add that is fused if the processor supports FMA, as on CoreCLR."""
    values = _get_argument_values(call)
    return _make_result(call, emitter.emit_intrinsic("fmuladd", values[0].type, *values))


@register_intrinsic("System.Double::ConvertToIntegerNative", "System.Single::ConvertToIntegerNative")
def expand_native_conversion(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call` to a saturating conversion, since the result for an out-of-range value is platform-defined."""
    target = call.type_argument
    if not target.is_primitive or get_stack_kind(target) not in INTEGERS:
        return DECLINED
    shape = get_value_layout(target)
    is_signed = shape.is_signed or shape.type_layout.size < 4
    converted = emitter.emit_convert(call.arguments[0].value, shape.registers[0], signed=is_signed)
    return value_access.coerce_operand(emitter, Operand(shape.kind, (converted,)), target)


@register_intrinsic(*[f"System.Numerics.BitOperations::{name}" for name in _BIT_COUNTS])
def expand_bit_count(emitter: Emitter, call: IntrinsicCall) -> Operand:
    name, (value,) = call.method.name, _get_argument_values(call)
    operands = [
        emitter.emit_binary("or", value, 1) if name == "Log2" else value,
        *([] if name == "PopCount" else [FALSE]),
    ]
    count = emitter.emit_convert(emitter.emit_intrinsic(_BIT_COUNTS[name], value.type, *operands), I32)
    return _make_result(
        call,
        emitter.emit_binary("sub", Constant(I32, INTEGER_BITS[value.type] - 1), count) if name == "Log2" else count,
    )
