"""The portable operations on `Vector128`, `Vector256`, `Vector512` and `Vector<T>`.

The IL of the remaining operations is built from these. LLVM splits a vector that is wider than the processor's
registers.
"""

from collections.abc import Callable, Sequence
from functools import partial

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.nodes import FALSE, I8, I32, I64, Access, Constant, Value
from domicile.compiler.operands import Operand
from domicile.corelib.intrinsics.lanes import Operation, SimdBuilder, expand_vector_call, is_lane_type
from domicile.shim.instruction_sets import NO_VECTOR256
from domicile.typesystem.layout import VECTORS

_NUMERIC = "System.Numerics.Vector"
_CLASSES = sorted(name.removesuffix("`1") for name in VECTORS)
_FIXED_WIDTH_CLASSES = [name for name in _CLASSES if name != _NUMERIC]
_TYPES = sorted(VECTORS)
_ELEMENT_TYPE_NAMES = (
    "Byte",
    "SByte",
    "Int16",
    "UInt16",
    "Int32",
    "UInt32",
    "Int64",
    "UInt64",
    "NInt",
    "NUInt",
    "Single",
    "Double",
)
# The CPU feature that accelerates each class. Code that finds Vector512 accelerated also expects the AVX-512 classes.
_REQUIRED_FEATURES = {"Vector": "sse2", "Vector128": "sse2", "Vector256": "avx2", "Vector512": None}


def register_vector_operation[F: Operation](*names: str, on: Sequence[str] = _CLASSES) -> Callable[[F], F]:
    """Return a decorator that registers a function as the expansion of the vector members `names`.

    Operators and properties are members of the generic vector types. Other names are methods of the classes in `on`.
    """

    def register_operation(operation: F) -> F:
        for name in names:
            owners = _TYPES if name.startswith(("op_", "get_")) else on
            register_intrinsic(*[f"{owner}::{name}" for owner in owners])(
                partial(expand_vector_call, operation=operation)
            )
        return operation

    return register_operation


@register_intrinsic(*[f"{name}::get_IsHardwareAccelerated" for name in _CLASSES])
def fold_is_accelerated(emitter: Emitter, call: IntrinsicCall) -> Operand:
    name, features = call.method.owner.name, emitter.system.options.processor_features
    is_disabled = name == "Vector256" and NO_VECTOR256 in features
    return value_access.make_boolean(emitter, _REQUIRED_FEATURES[name] in features and not is_disabled)


@register_intrinsic(*[f"{name}::get_IsSupported" for name in _TYPES])
def fold_is_supported(emitter: Emitter, call: IntrinsicCall) -> Operand:
    return value_access.make_boolean(emitter, is_lane_type(call.type_argument))


@register_intrinsic(
    "System.ThrowHelper::ThrowForUnsupportedNumericsVectorBaseType",
    *[f"System.ThrowHelper::ThrowForUnsupportedIntrinsicsVector{bits}BaseType" for bits in (64, 128, 256, 512)],
)
def fold_element_type_check(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    return None if is_lane_type(call.type_argument) else DECLINED


@register_vector_operation("get_Count")
def _emit_lane_count(simd: SimdBuilder) -> Value:
    return Constant(I32, simd.lanes.length)


@register_vector_operation("get_Zero", "get_One", "get_AllBitsSet", "get_Indices")
def _emit_constant(simd: SimdBuilder) -> Value:
    if simd.name == "get_Indices":
        return simd.lanes.make_constant(range(simd.lanes.length))
    return (
        simd.lanes.as_integers.make_splat(-1)
        if simd.name == "get_AllBitsSet"
        else simd.lanes.make_splat(int(simd.name == "get_One"))
    )


@register_vector_operation("As")
@register_vector_operation(*[f"As{number}" for number in _ELEMENT_TYPE_NAMES], on=_FIXED_WIDTH_CLASSES)
@register_vector_operation(*[f"AsVector{number}" for number in _ELEMENT_TYPE_NAMES], on=[_NUMERIC])
def _emit_reinterpret(simd: SimdBuilder, vector: Value) -> Value:
    return vector


@register_vector_operation("Create")
def _emit_create(simd: SimdBuilder, *values: Value) -> Value | None:
    if simd.lanes != simd.result_lanes:
        return simd.permute_lanes(range(simd.result_lanes.length), *values) if len(values) == 2 else None
    return simd.broadcast_scalar(values[0]) if len(values) == 1 else simd.build_vector(values)


@register_vector_operation("CreateScalar", "CreateScalarUnsafe")
def _emit_create_scalar(simd: SimdBuilder, value: Value) -> Value:
    return simd.build_vector([value])


@register_vector_operation("Load", "LoadUnsafe")
def emit_load(simd: SimdBuilder, address: Value, index: Value | int = 0) -> Value:
    source = simd.compute_element_address(address, index)
    return simd.emitter.emit_load(source, simd.lanes.type, Access(is_shared=simd.emitter.is_shared(source)))


@register_vector_operation("Store", "StoreUnsafe")
def emit_store(simd: SimdBuilder, vector: Value, address: Value, index: Value | int = 0) -> Value:
    simd.emitter.emit_store(simd.compute_element_address(address, index), vector)
    return vector


def _is_in_range(simd: SimdBuilder, index: Value) -> bool:
    return isinstance(index, Constant) and 0 <= index.number < simd.lanes.length


@register_vector_operation("ToScalar", "GetElement")
def _emit_get_element(simd: SimdBuilder, vector: Value, index: Value | None = None) -> Value | None:
    return simd.extract_lane(vector, index or 0) if not index or _is_in_range(simd, index) else None


@register_vector_operation("WithElement")
def _emit_with_element(simd: SimdBuilder, vector: Value, index: Value, value: Value) -> Value | None:
    return (
        simd.insert_lane(vector, index.number, value)
        if isinstance(index, Constant) and _is_in_range(simd, index)
        else None
    )


@register_vector_operation("GetLower", "GetUpper", on=_FIXED_WIDTH_CLASSES)
def _extract_half(simd: SimdBuilder, vector: Value) -> Value:
    half = simd.lanes.length // 2
    return simd.permute_lanes(range(half, 2 * half) if simd.name.endswith("Upper") else range(half), vector)


_ARITHMETIC = {
    **dict.fromkeys(("op_Addition", "Add"), "add"),
    **dict.fromkeys(("op_Subtraction", "Subtract"), "sub"),
    **dict.fromkeys(("op_Multiply", "Multiply"), "mul"),
    **dict.fromkeys(("op_Division", "Divide"), "div"),
}
_BITWISE = {
    **dict.fromkeys(("op_BitwiseAnd", "BitwiseAnd"), "and"),
    **dict.fromkeys(("op_BitwiseOr", "BitwiseOr"), "or"),
    **dict.fromkeys(("op_ExclusiveOr", "Xor"), "xor"),
}
_SHIFTS = {
    **dict.fromkeys(("op_LeftShift", "ShiftLeft"), "shl"),
    **dict.fromkeys(("op_RightShift", "ShiftRightArithmetic"), "ashr"),
    **dict.fromkeys(("op_UnsignedRightShift", "ShiftRightLogical"), "lshr"),
}


@register_vector_operation(*_ARITHMETIC)
def _emit_arithmetic(simd: SimdBuilder, left: Value, right: Value) -> Value | None:
    """Emit the lane-wise operation on `left` and `right`, or return None for an integer division.

    Integer division can throw and has no vector instruction.
    """
    op = _ARITHMETIC[simd.name]
    return (
        simd.emit_arithmetic(op, simd.broadcast_scalar(left), simd.broadcast_scalar(right))
        if op != "div" or simd.lanes.is_float
        else None
    )


@register_vector_operation("op_UnaryNegation", "Negate")
def _emit_negation(simd: SimdBuilder, vector: Value) -> Value:
    return (
        simd.emitter.emit_instruction("fneg", vector.type, [vector])
        if simd.lanes.is_float
        else simd.emit_arithmetic("sub", simd.lanes.make_splat(0), vector)
    )


@register_vector_operation(*_BITWISE)
def _emit_bitwise(simd: SimdBuilder, left: Value, right: Value) -> Value:
    return simd.emit_bitwise(_BITWISE[simd.name], left, right)


@register_vector_operation("op_OnesComplement", "OnesComplement")
def _emit_complement(simd: SimdBuilder, vector: Value) -> Value:
    return simd.emit_bitwise("xor", vector, simd.lanes.as_integers.make_splat(-1))


@register_vector_operation("AndNot")
def _emit_and_not(simd: SimdBuilder, left: Value, right: Value) -> Value:
    return simd.emit_bitwise("and", left, _emit_complement(simd, right))


@register_vector_operation("ConditionalSelect")
def _emit_conditional_select(simd: SimdBuilder, condition: Value, if_true: Value, if_false: Value) -> Value:
    return simd.emit_bitwise(
        "or", simd.emit_bitwise("and", if_true, condition), _emit_and_not(simd, if_false, condition)
    )


@register_vector_operation(*_SHIFTS)
def _emit_shift(simd: SimdBuilder, vector: Value, count: Value) -> Value:
    op, lanes = _SHIFTS[simd.name], simd.lanes.as_integers
    if op == "ashr" and not (lanes.is_signed or simd.lanes.is_float):
        op = "lshr"
    counts = simd.broadcast_scalar(
        count if count.type == simd.lanes.type else simd.emitter.emit_convert(count, lanes.scalar)
    )
    return simd.emit_bitwise(op, vector, simd.emit_bitwise("and", counts, lanes.make_splat(lanes.bits - 1)))


_RELATIONS = {
    "Equals": "eq",
    "LessThan": "lt",
    "LessThanOrEqual": "le",
    "GreaterThan": "gt",
    "GreaterThanOrEqual": "ge",
}


def emit_relation(simd: SimdBuilder, relation: str, left: Value, right: Value) -> Value:
    kind = "o" if simd.lanes.is_float else "" if relation == "eq" else "s" if simd.lanes.is_signed else "u"
    return simd.emit_comparison(kind + relation, left, right)


@register_vector_operation(*[name + quantifier for name in _RELATIONS for quantifier in ("", "All", "Any")])
def _emit_comparison(simd: SimdBuilder, left: Value, right: Value) -> Value:
    if simd.name in _RELATIONS:
        return emit_relation(simd, _RELATIONS[simd.name], left, right)
    mask_bits = simd.pack_mask(emit_relation(simd, _RELATIONS[simd.name[:-3]], left, right))
    return (
        simd.emitter.emit_icmp("eq", mask_bits, (1 << simd.lanes.length) - 1)
        if simd.name.endswith("All")
        else simd.emitter.emit_icmp("ne", mask_bits, 0)
    )


@register_vector_operation("op_Equality", "op_Inequality")
def _emit_equality(simd: SimdBuilder, left: Value, right: Value) -> Value:
    differing = simd.pack_mask(simd.emit_comparison("une" if simd.lanes.is_float else "ne", left, right))
    return simd.emitter.emit_icmp("eq" if simd.name == "op_Equality" else "ne", differing, 0)


@register_vector_operation("ExtractMostSignificantBits", on=_FIXED_WIDTH_CLASSES)
def extract_sign_bits(simd: SimdBuilder, vector: Value) -> Value:
    return simd.pack_mask(
        simd.emit_comparison("slt", simd.cast_to_integers(vector), simd.lanes.as_integers.make_splat(0))
    )


_INTEGER_INTRINSICS = {
    **dict.fromkeys(("Min", "MinNative"), "min"),
    **dict.fromkeys(("Max", "MaxNative"), "max"),
    "AddSaturate": "add.sat",
    "SubtractSaturate": "sub.sat",
}
_FLOAT_INTRINSICS = {
    "Floor": "floor",
    "Ceiling": "ceil",
    "Truncate": "trunc",
    "Round": "roundeven",
    "FusedMultiplyAdd": "fma",
}


@register_vector_operation(*_INTEGER_INTRINSICS)
def emit_integer_intrinsic(simd: SimdBuilder, left: Value, right: Value) -> Value | None:
    name = "us"[simd.lanes.is_signed] + _INTEGER_INTRINSICS[simd.name]
    return None if simd.lanes.is_float else simd.emitter.emit_intrinsic(name, left.type, left, right)


@register_vector_operation(*_FLOAT_INTRINSICS)
@register_vector_operation("Sqrt", on=_FIXED_WIDTH_CLASSES)
@register_vector_operation("SquareRoot", on=[_NUMERIC])
def _emit_float_intrinsic(simd: SimdBuilder, *vectors: Value) -> Value | None:
    return (
        simd.emitter.emit_intrinsic(_FLOAT_INTRINSICS.get(simd.name, "sqrt"), simd.lanes.type, *vectors)
        if simd.lanes.is_float
        else None
    )


@register_vector_operation("MultiplyAddEstimate")
def _emit_multiply_add(simd: SimdBuilder, left: Value, right: Value, addend: Value) -> Value:
    if simd.lanes.is_float and "fma" in simd.emitter.system.options.processor_features:
        return simd.emitter.emit_intrinsic("fma", left.type, left, right, addend)
    return simd.emit_arithmetic("add", simd.emit_arithmetic("mul", left, right), addend)


@register_vector_operation("Abs")
def _emit_abs(simd: SimdBuilder, vector: Value) -> Value:
    if simd.lanes.is_float:
        return simd.emitter.emit_intrinsic("fabs", vector.type, vector)
    return simd.emitter.emit_intrinsic("abs", vector.type, vector, FALSE) if simd.lanes.is_signed else vector


@register_vector_operation("Sum")
def _emit_sum(simd: SimdBuilder, vector: Value) -> Value:
    """Sum the lanes of `vector`. Floats are added in adjacent pairs, to round as CoreCLR does."""
    if not simd.lanes.is_float:
        return simd.emitter.emit_intrinsic("vector.reduce.add", simd.lanes.scalar, vector)
    for step in range(simd.lanes.length.bit_length() - 1):
        vector = simd.emit_arithmetic(
            "add", vector, simd.permute_lanes([index ^ 1 << step for index in range(simd.lanes.length)], vector)
        )
    return simd.extract_lane(vector, 0)


def emit_conversion(simd: SimdBuilder, vector: Value) -> Value:
    """Convert each lane of `vector` to the result's lane type.

    Float-to-integer conversion saturates, and NaN becomes 0.
    """
    source, target = simd.lanes, simd.result_lanes
    if source.is_float and not target.is_float:
        return simd.emitter.emit_intrinsic("fptosi.sat" if target.is_signed else "fptoui.sat", target.type, vector)
    if target.is_float and not source.is_float:
        op = "sitofp" if source.is_signed else "uitofp"
    elif target.bits < source.bits:
        op = "fptrunc" if source.is_float else "trunc"
    else:
        op = "fpext" if source.is_float else "sext" if source.is_signed else "zext"
    return simd.emitter.emit_instruction(op, target.type, [vector])


register_vector_operation("ConvertToSingle", "ConvertToDouble")(emit_conversion)
register_vector_operation(
    *[f"ConvertTo{number}{suffix}" for number in _ELEMENT_TYPE_NAMES[4:8] for suffix in ("", "Native")]
)(emit_conversion)


@register_vector_operation("WidenLower", "WidenUpper")
def _emit_widen(simd: SimdBuilder, vector: Value) -> Value:
    return emit_conversion(simd, _extract_half(simd, vector))


@register_vector_operation("Narrow")
def _emit_narrow(simd: SimdBuilder, lower: Value, upper: Value) -> Value:
    return emit_conversion(simd, simd.permute_lanes(range(simd.result_lanes.length), lower, upper))


@register_vector_operation("Shuffle", "ShuffleNative", on=_FIXED_WIDTH_CLASSES)
def _emit_shuffle(simd: SimdBuilder, vector: Value, indexes: Value) -> Value:
    """Emit a shuffle that selects the lanes of `vector` at `indexes`.

    An out-of-range index yields 0, except that `ShuffleNative` on 16 bytes with SSSE3 has the `pshufb` semantics that
    CoreLib requires.
    """
    emitter, lanes = simd.emitter, simd.lanes.as_integers
    if (lanes.scalar, lanes.length) == (I8, 16) and "ssse3" in emitter.system.options.processor_features:
        if simd.name == "Shuffle":
            indexes = emitter.emit_intrinsic("uadd.sat", indexes.type, indexes, lanes.make_splat(0x70))
        return emitter.emit_intrinsic("x86.ssse3.pshuf.b.128", vector.type, vector, indexes)
    masked_indexes = simd.emit_bitwise("and", indexes, lanes.make_splat(lanes.length - 1))
    lane_indexes = [
        emitter.emit_convert(simd.extract_lane(masked_indexes, index, lanes.scalar), I64, signed=False)
        for index in range(lanes.length)
    ]
    shuffled = simd.build_vector([simd.extract_lane(vector, lane_index) for lane_index in lane_indexes])
    return emitter.emit_select(simd.emit_comparison("eq", masked_indexes, indexes), shuffled, simd.lanes.make_splat(0))
