"""Emits array allocation, bounds checks and element access, for vectors and multidimensional arrays."""

from collections.abc import Sequence

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import I32, I64, NULL, Access, AliasTag, Constant, Value
from domicile.compiler.objects import make_exact_operand
from domicile.compiler.operands import Operand
from domicile.importer.stack import INTEGERS, StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.native.helpers import Helper
from domicile.native.objects import ArrayHeader, MethodTable
from domicile.native.types import get_struct_layout
from domicile.typesystem.casting import can_cast, is_variant
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import ArrayMethod
from domicile.typesystem.types import ArrayType, Type

HEADER_BYTES = get_struct_layout(ArrayHeader).size
_BOUND_BYTES = 4


def get_data_offset(type_: ArrayType) -> int:
    """Return the offset of the first element in an array of `type_`."""
    return HEADER_BYTES + 2 * _BOUND_BYTES * type_.shape


def emit_new_vector(emitter: Emitter, element_type: Type, length: Value) -> Operand:
    """Emit the allocation of a vector of `length` elements of `element_type`."""
    element_size = get_layout(element_type).size
    arguments = emitter.get_type_handle(element_type.vector), length, Constant(I64, element_size)
    if isinstance(length, Constant) and length.number >= 0:
        return make_exact_operand(
            element_type.vector,
            emitter.emit_allocation(Helper.ALLOCATE_VECTOR, HEADER_BYTES + length.number * element_size, *arguments),
        )
    return make_exact_operand(element_type.vector, emitter.call_helper(Helper.ALLOCATE_VECTOR, *arguments))


def emit_array_length(emitter: Emitter, array: Value) -> Value:
    """Emit a null check of `array` and a load of its `i32` length. A string has its length at the same offset."""
    emitter.emit_null_check(array)
    return emitter.load_field(array, ArrayHeader, "length", I32)


def emit_bounds_check(emitter: Emitter, index: Operand, length: Value) -> Value:
    """Emit a check that `index` is below `length`, and return the index as an `i64`."""
    if index.kind not in INTEGERS:
        raise InvalidProgram(
            f"invalid array index operand: expected an index of type int32 or native int, found {index.kind}"
        )
    index_value = index.value if index.kind is StackKind.INT32 else value_access.to_word(emitter, index)
    emitter.emit_check(
        emitter.emit_icmp("ult", index_value, emitter.emit_convert(length, index_value.type, signed=False)),
        Helper.THROW_INDEX_OUT_OF_RANGE,
    )
    return emitter.emit_convert(index_value, I64, signed=False)


def emit_element_address(emitter: Emitter, array: Operand, index: Operand, element_type: Type) -> Value:
    """Emit the null and bounds checks for `array[index]`, and return the address of that `element_type` element."""
    vector = value_access.to_pointer(emitter, array)
    checked_index = emit_bounds_check(emitter, index, emit_array_length(emitter, vector))
    return emitter.emit_offset(
        emitter.emit_offset(vector, HEADER_BYTES, is_inside=True),
        checked_index,
        get_layout(element_type).size,
        is_inside=True,
    )


def _find_exact_element_type(array: Operand) -> Type | None:
    """Return the run-time element type of `array`, or None if covariance allows more than one element type."""
    if not isinstance(array.type, ArrayType):
        return None
    element_type = array.type.item
    return element_type if array.is_exact or (element_type.is_sealed and not is_variant(element_type)) else None


def emit_store_element(emitter: Emitter, array: Operand, address: Value, value: Operand, element_type: Type) -> None:
    """Emit a store of `value` to the element of `array` at `address`.

    If `element_type` is a reference type, a covariance check precedes the store, unless it cannot fail.
    """
    if element_type.is_reference:
        value, exact_type = value.materialize_value(), _find_exact_element_type(array)
        is_assignable = exact_type and (
            exact_type is emitter.system.object
            or (value.type and not value.type.is_interface and can_cast(value.type, exact_type))
        )
        if not is_assignable and not isinstance(value.value, Constant):
            emitter.call_helper(Helper.CHECK_ARRAY_STORE, value_access.to_pointer(emitter, array), value.value)
    value_access.store_value(emitter, address, value, element_type, AliasTag.ELEMENT)


def emit_element_byref(
    emitter: Emitter, array: Operand, address: Value, element_type: Type, *, is_readonly: bool
) -> Operand:
    """Return `address` as a byref. Unless `is_readonly`, emit a check that `array` has exactly `element_type`."""
    if element_type.is_reference and not is_readonly and _find_exact_element_type(array) is not element_type:
        actual = emitter.load_field(
            emitter.load_method_table(value_access.to_pointer(emitter, array)), MethodTable, "item"
        )
        emitter.emit_check(
            emitter.emit_icmp("eq", actual, emitter.get_type_handle(element_type)), Helper.THROW_ARRAY_TYPE_MISMATCH
        )
    return Operand(StackKind.BYREF, (address,), element_type.byref, tag=AliasTag.ELEMENT)


def _emit_multidimensional_address(
    emitter: Emitter, type_: ArrayType, array: Operand, indexes: Sequence[Operand]
) -> Value:
    if not type_.shape:
        return emit_element_address(emitter, array, indexes[0], type_.item)
    instance = value_access.to_checked_pointer(emitter, array)
    if type_.rank == 1:  # The instance may be a vector, which stores no bounds.
        address = emitter.call_helper(Helper.GET_ELEMENT_ADDRESS, instance, emitter.emit_convert(indexes[0].value, I32))
        return emitter.emit_convert(address, instance.type)

    def load_bound(bound_index: int) -> Value:
        address = emitter.emit_offset(instance, HEADER_BYTES + _BOUND_BYTES * bound_index, is_inside=True)
        return emitter.emit_load(address, I32, Access(AliasTag.HEADER, is_signed=bound_index >= type_.rank))

    flat_index: Value = Constant(I64, 0)
    for dimension, index in enumerate(indexes):
        length = load_bound(dimension)
        relative = emitter.emit_binary(
            "sub", emitter.emit_convert(index.value, I32), load_bound(type_.rank + dimension)
        )
        checked_index = emit_bounds_check(emitter, Operand(StackKind.INT32, (relative,)), length)
        flat_index = (
            emitter.emit_binary(
                "add", emitter.emit_binary("mul", flat_index, emitter.emit_convert(length, I64)), checked_index
            )
            if dimension
            else checked_index
        )
    data = emitter.emit_offset(instance, get_data_offset(type_), is_inside=True)
    return emitter.emit_offset(data, flat_index, get_layout(type_.item).size, is_inside=True)


def emit_array_method_call(
    emitter: Emitter, method: ArrayMethod, arguments: Sequence[Operand], *, is_readonly: bool = False
) -> Operand | None:
    """Emit a call of `method`, an array type's `Get`, `Set` or `Address`, with `arguments`.

    With `is_readonly`, `Address` omits the check of the array's exact element type.
    """
    type_, array = method.owner, arguments[0].materialize_value()
    address = _emit_multidimensional_address(emitter, type_, array, arguments[1 : 1 + type_.rank])
    if method.name == "Get":
        return value_access.load_value(emitter, address, type_.item, AliasTag.ELEMENT)
    if method.name == "Address":
        return emit_element_byref(emitter, array, address, type_.item, is_readonly=is_readonly)
    if method.name != "Set":
        raise InvalidProgram(
            f"an array constructor can only be called by newobj, but {method} is the operand of a call"
        )
    emit_store_element(emitter, array, address, arguments[-1], type_.item)
    return None


def emit_new_array(emitter: Emitter, type_: ArrayType, arguments: Sequence[Operand]) -> Operand:
    """Emit the allocation of an array of `type_` with the constructor `arguments`, and return the array.

    `arguments` are lengths, or pairs of a lower bound and a length.
    """

    def spill_integers(numbers: Sequence[Operand]) -> Value:
        slot = emitter.allocate_slot(_BOUND_BYTES * len(numbers))
        for index, number in enumerate(numbers):
            emitter.emit_store(emitter.emit_offset(slot, _BOUND_BYTES * index), emitter.emit_convert(number.value, I32))
        return slot

    handle = emitter.get_type_handle(type_)
    if not type_.shape:
        array = emitter.call_helper(Helper.ALLOCATE_JAGGED_ARRAY, handle, spill_integers(arguments), len(arguments))
    elif len(arguments) == type_.rank:
        array = emitter.call_helper(Helper.ALLOCATE_MD_ARRAY, handle, spill_integers(arguments), NULL)
    else:
        array = emitter.call_helper(
            Helper.ALLOCATE_MD_ARRAY, handle, spill_integers(arguments[1::2]), spill_integers(arguments[::2])
        )
    return Operand.from_type(type_, array)
