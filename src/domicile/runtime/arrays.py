"""Allocation and indexing of multidimensional, jagged and non-zero-based arrays."""

from typing import cast

from domicile.native.declarations import helper, inline, query
from domicile.native.objects import (
    CORELIB_HEADER_BYTES,
    MAX_ARRAY_LENGTH,
    ArrayHeader,
    MethodTable,
    TypeFlags,
    get_method_table,
)
from domicile.native.primitives import I32, NULL, Ptr, external, is_below
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.throw_helpers import (
    ArgumentOutOfRangeException,
    IndexOutOfRangeException,
    OutOfMemoryException,
    OverflowException,
)

_INT32_MAX = 0x7FFF_FFFF


@query
def get_vector_type(array_type: MethodTable) -> MethodTable:
    """Return the vector type that has the element type of `array_type`."""
    external()


@inline
def is_vector(type_: MethodTable) -> bool:
    return type_.flags & TypeFlags.CATEGORY_MASK == TypeFlags.VECTOR


@helper
def allocate_md_array(type_: MethodTable, lengths: Ptr[I32], lower_bounds: Ptr[I32]) -> object:
    """Allocate an array of `type_` with `lengths` and `lower_bounds`, which may be NULL.

    A single zero-based dimension gives a vector, even if `type_` is not a vector type.
    """
    rank, element_count, is_too_large = type_.rank, 1, False
    if rank == 1 and not (lower_bounds and lower_bounds[0]):
        return allocate_array(type_ if is_vector(type_) else get_vector_type(type_), lengths[0])
    for dimension in range(rank):
        length = lengths[dimension]
        if length < 0:
            raise OverflowException
        if lower_bounds and lower_bounds[dimension] + length - 1 > _INT32_MAX:
            raise ArgumentOutOfRangeException(
                NULL, "Higher indices will exceed Int32.MaxValue because of large lower bound and/or length."
            )
        element_count = min(element_count * length, MAX_ARRAY_LENGTH + 1)
        is_too_large |= length > MAX_ARRAY_LENGTH
    if is_too_large or element_count > MAX_ARRAY_LENGTH:
        raise OutOfMemoryException("Array dimensions exceeded supported range.")
    array = cast(ArrayHeader, allocate_array(type_, element_count))
    for dimension in range(rank):
        array.bounds[dimension] = lengths[dimension]
        array.bounds[rank + dimension] = lower_bounds[dimension] if lower_bounds else 0
    return cast(object, array)


@helper
def allocate_jagged_array(type_: MethodTable, lengths: Ptr[I32], depth: int) -> object:
    array = cast(list[object], allocate_array(type_, lengths[0]))
    for index in range(len(array) if depth > 1 else 0):
        array[index] = allocate_jagged_array(cast(MethodTable, type_.item), lengths + 1, depth - 1)
    return array


@helper
def get_element_address(array: object, index: I32) -> int:
    """Return the address of element `index` of the one-dimensional `array`, which may have a nonzero lower bound."""
    type_, header = get_method_table(array), cast(ArrayHeader, array)
    position = index if is_vector(type_) else index - header.bounds[1]
    if not is_below(position, header.length):
        raise IndexOutOfRangeException
    data = cast(int, array) + type_.base_size - CORELIB_HEADER_BYTES
    return data + position * (type_.flags & TypeFlags.COMPONENT_SIZE_MASK)
