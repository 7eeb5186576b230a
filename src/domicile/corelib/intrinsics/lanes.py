"""Maps CoreLib's vector types to LLVM vectors, for the portable operations and the x86 instructions."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall
from domicile.compiler.ir.nodes import DOUBLE, FLOAT, I1, I32, I64, PTR, SIZES, Constant, Value, make_vector_type
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import INTEGERS_BY_SIZE, get_value_layout
from domicile.importer.flow import get_flow_graph
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.layout import VECTORS, get_layout
from domicile.typesystem.types import PointerType, Type


class Lanes(NamedTuple):
    scalar: str
    length: int
    is_signed: bool = False

    @property
    def type(self) -> str:
        return make_vector_type(self.scalar, self.length)

    @property
    def is_float(self) -> bool:
        return self.scalar in (FLOAT, DOUBLE)

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return 8 * SIZES[self.scalar]

    @property
    def as_integers(self) -> Lanes:
        return Lanes(INTEGERS_BY_SIZE[SIZES[self.scalar]], self.length, self.is_signed)

    def make_constant(self, numbers: Iterable[int]) -> Value:
        suffix = ".0" * self.is_float
        return Value(self.type, f"<{', '.join([f'{self.scalar} {number}{suffix}' for number in numbers])}>")

    def make_splat(self, number: int) -> Value:
        return Value(self.type, f"splat ({self.scalar} {number}{'.0' * self.is_float})")


def is_lane_type(type_: Type) -> bool:
    return type_.is_primitive and type_.element not in (E.BOOLEAN, E.CHAR)


def get_lanes(type_: Type) -> Lanes | None:
    if type_.core_name not in VECTORS or not is_lane_type(type_.arguments[0]):
        return None
    shape = get_value_layout(type_.arguments[0])
    return Lanes(shape.parts[0].type, get_layout(type_).size // shape.type_layout.size, shape.is_signed)


class SimdBuilder(NamedTuple):
    """Emits the IR of one vector intrinsic call."""

    emitter: Emitter
    name: str
    lanes: Lanes  # The lanes of the first vector type among the parameters, the result and the declaring type.
    result_lanes: Lanes  # Equal to `lanes` if the method returns no vector.

    def cast_to_integers(self, vector: Value) -> Value:
        return self.emitter.emit_bitcast(vector, self.lanes.as_integers.type)

    def emit_arithmetic(self, op: str, left: Value, right: Value) -> Value:
        return self.emitter.emit_instruction("f" * self.lanes.is_float + op, left.type, [left, right])

    def emit_bitwise(self, op: str, left: Value, right: Value) -> Value:
        return self.emitter.emit_instruction(
            op, self.lanes.as_integers.type, [self.cast_to_integers(left), self.cast_to_integers(right)]
        )

    def emit_comparison(self, predicate: str, left: Value, right: Value) -> Value:
        """Compare `left` and `right` by `predicate`, with `fcmp` for floats and `icmp` for integers."""
        op = "fcmp" if left.type.endswith((f"{FLOAT}>", f"{DOUBLE}>")) else "icmp"
        return self.emitter.emit_instruction(op, make_vector_type(I1, self.lanes.length), [left, right], predicate)

    def pack_mask(self, mask: Value) -> Value:
        """Return `mask` as an `i64` with one bit per lane."""
        packed = self.emitter.emit_instruction("bitcast", f"i{self.lanes.length}", [mask])
        return packed if packed.type == I64 else self.emitter.emit_instruction("zext", I64, [packed])

    def permute_lanes(self, indexes: Sequence[int], first: Value, second: Value | None = None) -> Value:
        """Select the lanes at `indexes` from the concatenation of `first` and `second`."""
        scalar, shuffle_mask = (
            first.type[first.type.rindex(" ") + 1 : -1],
            Lanes(I32, len(indexes)).make_constant(indexes),
        )
        return self.emitter.emit_instruction(
            "shufflevector", make_vector_type(scalar, len(indexes)), [first, second or first, shuffle_mask]
        )

    def extract_lane(self, vector: Value, index: Value | int, scalar: str = "") -> Value:
        position = Constant(I32, index) if isinstance(index, int) else index
        return self.emitter.emit_instruction("extractelement", scalar or self.lanes.scalar, [vector, position])

    def insert_lane(self, vector: Value, index: int, value: Value) -> Value:
        return self.emitter.emit_instruction("insertelement", vector.type, [vector, value, Constant(I32, index)])

    def build_vector(self, values: Sequence[Value]) -> Value:
        """Return a vector of `values`, padded with zeros."""
        if all(isinstance(value, Constant) for value in values):
            numbers = [value.number for value in values if isinstance(value, Constant)]
            return self.lanes.make_constant(numbers + [0] * (self.lanes.length - len(numbers)))
        vector = self.lanes.make_splat(0)
        for index, value in enumerate(values):
            vector = self.insert_lane(vector, index, value)
        return vector

    def broadcast_scalar(self, value: Value) -> Value:
        """Return a vector with `value` in every lane, or `value` itself if it is a vector."""
        if value.type.startswith("<"):
            return value
        lanes = self.lanes._replace(scalar=value.type)
        if isinstance(value, Constant):
            return lanes.make_splat(value.number)
        return self.permute_lanes([0] * lanes.length, self.insert_lane(lanes.make_splat(0), 0, value))

    def compute_element_address(self, address: Value, index: Value | int = 0) -> Value:
        element_address = self.emitter.emit_unchecked_offset(address, index, SIZES[self.lanes.scalar])
        callers = self.emitter.compilation.inline_stack
        # The framework's loops have checked that a whole vector is in bounds, which only unsafe code can violate.
        if not (callers and callers[-1].module.is_framework and get_flow_graph(callers[-1]).loops):
            self.emitter.emit_null_check(element_address)
        return element_address


Operation = Callable[..., Value | None]
"""Takes a `SimdBuilder` and the arguments, with scalars at their storage width. Returns None to fall back to the IL."""


def expand_vector_call(emitter: Emitter, call: IntrinsicCall, operation: Operation) -> Operand | None:
    method = call.method
    types, result = method.argument_types, method.signature.result
    vectors = [lanes for type_ in (*types, result, method.owner) if (lanes := get_lanes(type_))]
    is_supported = [
        type_.is_primitive or isinstance(type_, PointerType) or get_lanes(type_) for type_ in (*types, result)
    ]
    if not vectors or not all(is_supported[:-1]) or not (is_supported[-1] or result.is_void):
        return DECLINED
    simd = SimdBuilder(emitter, method.name, vectors[0], get_lanes(result) or vectors[0])
    value = operation(simd, *[_unpack_operand(emitter, *pair) for pair in zip(call.arguments, types, strict=True)])
    if not value:
        return DECLINED
    return None if result.is_void else _pack_result(simd, value, result)


def _unpack_operand(emitter: Emitter, operand: Operand, type_: Type) -> Value:
    shape, lanes, (value,) = get_value_layout(type_), get_lanes(type_), operand.parts
    if not lanes:
        return emitter.emit_convert(value, PTR if isinstance(type_, PointerType) else shape.parts[0].type)
    return emitter.emit_load(value, lanes.type) if shape.is_in_memory else emitter.emit_bitcast(value, lanes.type)


def _pack_result(simd: SimdBuilder, value: Value, type_: Type) -> Operand:
    emitter, shape = simd.emitter, get_value_layout(type_)
    if not get_lanes(type_):
        return Operand.from_type(type_, emitter.emit_convert(value, shape.registers[0], signed=shape.is_signed))
    if value.type == make_vector_type(I1, simd.lanes.length):
        value = emitter.emit_instruction("sext", simd.lanes.as_integers.type, [value])
    if not shape.is_in_memory:
        return Operand.from_type(type_, emitter.emit_bitcast(value, shape.registers[0]))
    copy = value_access.allocate_temporary(emitter, type_)
    emitter.emit_store(copy, emitter.emit_bitcast(value, simd.result_lanes.type))
    return Operand.from_type(type_, copy)
