"""The subset of `System.Runtime.Intrinsics.X86` that CoreLib uses.

CoreLib's text routines are many times slower without these classes, so they are reported as supported to CoreLib only.
`tests/corelib/test_vectors.py` checks that every instruction that CoreLib calls is implemented.
"""

from collections.abc import Callable

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.nodes import I8, I16, Constant, Value
from domicile.compiler.operands import Operand
from domicile.corelib.intrinsics import vectors
from domicile.corelib.intrinsics.lanes import Operation, SimdBuilder, expand_vector_call
from domicile.metadata.flags import ElementType as E
from domicile.native.helpers import Helper

NAMESPACE = "System.Runtime.Intrinsics.X86"
FEATURES = {
    f"{NAMESPACE}.{name}": feature
    for name, feature in {
        "Sse": "sse",
        "Sse2": "sse2",
        "Sse2+X64": "sse2",
        "Ssse3": "ssse3",
        "Sse41": "sse4.1",
        "Avx": "avx",
        "Avx2": "avx2",
    }.items()
}
INSTRUCTIONS: dict[str, Operation] = {}

_SECTION_BITS = 128  # Most instructions on wider vectors operate on each 128-bit section independently.


@register_intrinsic(f"{NAMESPACE}.*")
def expand_instruction(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    method, callers = call.method, emitter.compilation.inline_stack
    is_for_corelib = bool(callers and callers[-1].owner.core_name)
    is_supported = is_for_corelib and FEATURES.get(method.owner.core_name) in emitter.system.options.processor_features
    if method.name == "get_IsSupported":
        return value_access.make_boolean(emitter, is_supported)
    if method.owner.element is not E.CLASS or not method.is_public:
        return DECLINED
    if is_supported and (result := expand_vector_call(emitter, call, INSTRUCTIONS[method.name])) is not DECLINED:
        return result
    emitter.call_helper(Helper.THROW_PLATFORM_NOT_SUPPORTED)
    return (
        None if method.signature.result.is_void else value_access.emit_default_value(emitter, method.signature.result)
    )


def _register_instruction(*names: str) -> Callable[[Operation], None]:
    return lambda operation: INSTRUCTIONS.update(dict.fromkeys(names, operation))


_register_instruction("LoadVector128", "LoadAlignedVector128", "LoadVector256")(vectors.emit_load)
_register_instruction("Store", "StoreAligned")(lambda simd, address, vector: vectors.emit_store(simd, vector, address))
_register_instruction("Min", "AddSaturate", "SubtractSaturate")(vectors.emit_integer_intrinsic)
_register_instruction("MoveMask")(vectors.extract_sign_bits)
_register_instruction("ConvertToVector128Single", "ConvertToVector256Single", "ConvertToVector256Double")(
    vectors.emit_conversion
)
_register_instruction("ConvertToUInt32", "ConvertToUInt64")(lambda simd, vector: simd.extract_lane(vector, 0))
_register_instruction("ConvertScalarToVector128UInt64")(lambda simd, number: simd.build_vector([number]))
_register_instruction("LoadScalarVector128")(
    lambda simd, address: simd.build_vector(
        [simd.emitter.emit_load(simd.compute_element_address(address), simd.lanes.scalar)]
    )
)
_register_instruction("And", "Or", "Xor")(lambda simd, left, right: simd.emit_bitwise(simd.name.lower(), left, right))
_register_instruction("Add", "Subtract", "Multiply", "MultiplyLow")(
    lambda simd, left, right: simd.emit_arithmetic(simd.name[:3].lower(), left, right)
)
_register_instruction("CompareEqual")(lambda simd, left, right: vectors.emit_relation(simd, "eq", left, right))
_register_instruction("CompareGreaterThan")(lambda simd, left, right: vectors.emit_relation(simd, "gt", left, right))
_register_instruction("PermuteVar8x32")(
    lambda simd, vector, indexes: simd.emitter.emit_intrinsic("x86.avx2.permd", vector.type, vector, indexes)
)


@_register_instruction("StoreScalar")
def _emit_store_scalar(simd: SimdBuilder, address: Value, vector: Value) -> Value:
    return vectors.emit_store(simd, simd.extract_lane(vector, 0), address)


def _call_sse_or_avx2(simd: SimdBuilder, sse_name: str, avx2_name: str, *operands: Value) -> Value:
    name = sse_name if simd.lanes.bits * simd.lanes.length == _SECTION_BITS else f"avx2.{avx2_name}"
    return simd.emitter.emit_intrinsic(f"x86.{name}", simd.result_lanes.type, *operands)


@_register_instruction("PackUnsignedSaturate")
def _emit_pack(simd: SimdBuilder, left: Value, right: Value) -> Value | None:
    return _call_sse_or_avx2(simd, "sse2.packuswb.128", "packuswb", left, right) if simd.lanes.scalar == I16 else None


@_register_instruction("MultiplyAddAdjacent")
def _emit_multiply_add_adjacent(simd: SimdBuilder, left: Value, right: Value) -> Value:
    if simd.lanes.scalar == I8:
        return _call_sse_or_avx2(simd, "ssse3.pmadd.ub.sw.128", "pmadd.ub.sw", left, right)
    return _call_sse_or_avx2(simd, "sse2.pmadd.wd", "pmadd.wd", left, right)


@_register_instruction("MultiplyHigh")
def _emit_multiply_high(simd: SimdBuilder, left: Value, right: Value) -> Value:
    name = "pmulh.w" if simd.lanes.is_signed else "pmulhu.w"
    return _call_sse_or_avx2(simd, f"sse2.{name}", name, left, right)


def _count_section_lanes(simd: SimdBuilder) -> int:
    return _SECTION_BITS // simd.lanes.bits


def _permute_within_sections(simd: SimdBuilder, section_indexes: list[int], first: Value, second: Value) -> Value:
    """Permute the lanes of `first` and `second` by `section_indexes`, separately in each 128-bit section.

    The indexes refer to the concatenation of a section of `first` and the same section of `second`.
    """
    length, lane_count = _count_section_lanes(simd), simd.lanes.length
    indexes = [
        start + index % length + index // length * lane_count
        for start in range(0, lane_count, length)
        for index in section_indexes
    ]
    return simd.permute_lanes(indexes, first, second)


def _split_immediate(control: Value, bits: int, count: int) -> list[int]:
    """Split the immediate `control` into `count` fields of `bits` bits, least significant first."""
    assert isinstance(control, Constant)
    return [control.unsigned >> bits * index & (1 << bits) - 1 for index in range(count)]


@_register_instruction("UnpackLow", "UnpackHigh")
def _emit_unpack(simd: SimdBuilder, left: Value, right: Value) -> Value:
    length = _count_section_lanes(simd)
    start = length // 2 if simd.name == "UnpackHigh" else 0
    return _permute_within_sections(
        simd, [start + index // 2 + index % 2 * length for index in range(length)], left, right
    )


@_register_instruction("Shuffle")
def _emit_shuffle(simd: SimdBuilder, left: Value, right: Value, control: Value | None = None) -> Value | None:
    if control:
        first, second, third, fourth = _split_immediate(control, 2, 4)
        return _permute_within_sections(simd, [first, second, 4 + third, 4 + fourth], left, right)
    return _call_sse_or_avx2(simd, "ssse3.pshuf.b.128", "pshuf.b", left, right) if simd.lanes.scalar == I8 else None


@_register_instruction("AlignRight")
def _emit_align_right(simd: SimdBuilder, upper: Value, lower: Value, control: Value) -> Value | None:
    (shift,), length = _split_immediate(control, 8, 1), _count_section_lanes(simd)
    fits = simd.lanes.scalar == I8 and shift <= length
    return _permute_within_sections(simd, [*range(shift, shift + length)], lower, upper) if fits else None


@_register_instruction("Blend")
def _emit_blend(simd: SimdBuilder, left: Value, right: Value, control: Value) -> Value:
    length = simd.lanes.length
    return simd.permute_lanes(
        [index + bit * length for index, bit in enumerate(_split_immediate(control, 1, length))], left, right
    )


@_register_instruction("Permute4x64")
def _emit_permute(simd: SimdBuilder, vector: Value, control: Value) -> Value:
    return simd.permute_lanes(_split_immediate(control, 2, 4), vector)


@_register_instruction("Permute2x128")
def _emit_permute_sections(simd: SimdBuilder, left: Value, right: Value, control: Value) -> Value:
    length, fields = _count_section_lanes(simd), _split_immediate(control, 4, 2)
    permuted = simd.permute_lanes(
        [(field & 3) * length + index for field in fields for index in range(length)], left, right
    )
    mask = simd.lanes.as_integers.make_constant([0 if field & 8 else -1 for field in fields for _ in range(length)])
    return simd.emit_bitwise("and", permuted, mask)


@_register_instruction("ShiftRightLogical")
def _emit_shift_right(simd: SimdBuilder, vector: Value, control: Value) -> Value:
    (count,) = _split_immediate(control, 8, 1)
    return (
        simd.emit_bitwise("lshr", vector, simd.lanes.make_splat(count))
        if count < simd.lanes.bits
        else simd.lanes.make_splat(0)
    )
