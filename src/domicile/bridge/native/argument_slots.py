"""Argument slots, which carry arguments and results between CPython objects and a thunk.

The inline cache or `bridge/conversions/` has already checked that each value matches its parameter.
"""

from typing import cast

from domicile.bridge.conversions.primitives import MAX_SINGLE
from domicile.bridge.native.cpython import (
    PyBool_FromLong,
    PyFloat_AsDouble,
    PyFloat_FromDouble,
    PyLong_AsLongAndOverflow,
    PyLong_AsUnsignedLongMask,
    PyLong_FromLong,
    PyLong_FromUnsignedLong,
    PyObject,
    PyTuple_GetItem,
    PyUnicode_AsUCS4,
    PyUnicode_DecodeUTF16,
    PyUnicode_FromOrdinal,
    PyUnicode_GetLength,
    PyUnicode_ReadChar,
    get_new_reference,
)
from domicile.bridge.native.wrappers import find_header, get_managed_object, python, wrap_object
from domicile.bridge.type_metadata import MarshalKind
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import bootstrap, inline, optimized
from domicile.native.objects import MethodTable, TypeFlags, get_core_method_table, get_method_table
from domicile.native.primitives import (
    F32,
    I8,
    I16,
    I32,
    NULL,
    U8,
    U16,
    U32,
    WORD_BYTES,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    get_char_pointer,
    get_data_pointer,
    take_address,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.gc.allocation import allocate_sized_object, allocate_string

_MAX_STACK_CHARS = 512
_MAX_CHAR, _FIRST_ASTRAL, _HIGH_SURROGATE, _LOW_SURROGATE = 0xFFFF, 0x10000, 0xD800, 0xDC00
_MAX_DOUBLE = 1.7976931348623157e308
_BOX_BYTES = 16


class ArgumentSlot(Struct):
    value: int
    length: int  # A span's length. In the result of an enumerator step, -1 means that there was no item.


class Int32Output(Struct):
    code: I32


@inline
def _encode_utf16(code_points: Ptr[U32], count: int) -> str:
    length = count
    for index in range(count):
        length += 1 if code_points[index] > _MAX_CHAR else 0
    text = allocate_string(length)
    chars = get_char_pointer(text)
    if length == count:
        for index in range(count):
            chars[index] = code_points[index]
        return text
    for index in range(count):
        code_point = code_points[index]
        if code_point > _MAX_CHAR:
            chars[0], code_point = (
                _HIGH_SURROGATE + (code_point - _FIRST_ASTRAL >> 10),
                _LOW_SURROGATE + (code_point & 0x3FF),
            )
            chars += 1
        chars[0] = code_point
        chars += 1
    return text


@optimized
def convert_python_string(text: PyObject) -> str:
    count = PyUnicode_GetLength(text)
    if not count:
        return ""
    allocated = allocate_native_memory(4 * count) if count > _MAX_STACK_CHARS else 0
    code_points = cast(Ptr[U32], allocated or allocate_local_bytes(4 * _MAX_STACK_CHARS))
    try:
        PyUnicode_AsUCS4(text, code_points, count, 0)
        return _encode_utf16(code_points, count)
    finally:
        free_native_memory(allocated)


@inline
def _box_primitive(type_: MethodTable, bits: int) -> object:
    box = allocate_sized_object(type_, _BOX_BYTES)
    cast(Ptr[int], box)[1] = bits
    return box


@optimized
def convert_python_object(value: PyObject) -> object:
    """Return the managed object for `value`, or NULL if `value` has no managed object."""
    if value.type is python.str_type:
        return convert_python_string(value)
    if value.type is python.bool_type:
        return _box_primitive(get_core_method_table("System.Boolean"), 1 if value is python.true else 0)
    if value.type is python.float_type:
        double_value = PyFloat_AsDouble(value)
        return _box_primitive(get_core_method_table("System.Double"), cast(Ptr[int], take_address(double_value))[0])
    if value.type is python.int_type:
        number = PyLong_AsUnsignedLongMask(value)
        if number << 32 >> 32 == number:
            return _box_primitive(get_core_method_table("System.Int32"), number & 0xFFFF_FFFF)
        return _box_primitive(get_core_method_table("System.Int64"), number)
    return get_managed_object(find_header(value))


@optimized
def convert_python_span(value: PyObject, slot: ArgumentSlot) -> bool:
    if value.type is python.tuple_type:
        slot.value = PyLong_AsUnsignedLongMask(PyTuple_GetItem(value, 0))
        slot.length = PyLong_AsUnsignedLongMask(PyTuple_GetItem(value, 1))
        return True
    instance = convert_python_object(value)
    if instance is NULL:
        return False
    is_text, items = value.type is python.str_type, cast(list[U8], instance)
    slot.value = cast(int, get_char_pointer(cast(str, instance))) if is_text else cast(int, get_data_pointer(items))
    slot.length = len(items)
    return True


@inline
def write_slot(marshal_kind: int, value: PyObject, slot: ArgumentSlot) -> bool:
    """Store `value` in `slot` as `marshal_kind`, or return False if it is out of range or has no managed object.

    It runs in managed state with the GIL, and calls no Python code.
    """
    slot.value = slot.length = 0
    if not value or value is python.none:
        return True
    if marshal_kind in (MarshalKind.SIGNED, MarshalKind.UNSIGNED):
        slot.value = PyLong_AsUnsignedLongMask(value)
    elif marshal_kind == MarshalKind.OBJECT:
        link = NULL if value.type is python.str_type else find_header(value)
        slot.value = cast(int, get_managed_object(link) if link else convert_python_object(value))
        return slot.value != 0
    elif marshal_kind in (MarshalKind.DOUBLE, MarshalKind.SINGLE):
        is_integer = value.type is python.int_type
        number = float(PyLong_AsUnsignedLongMask(value)) if is_integer else PyFloat_AsDouble(value)
        cast(Ptr[float], slot)[0] = number
        return marshal_kind == MarshalKind.DOUBLE or not MAX_SINGLE < abs(number) <= _MAX_DOUBLE
    elif marshal_kind == MarshalKind.BOOLEAN:
        slot.value = 1 if value is python.true else 0
    elif marshal_kind == MarshalKind.CHAR:
        slot.value = PyUnicode_ReadChar(value, 0)
        return slot.value <= _MAX_CHAR
    else:
        return convert_python_span(value, slot)
    return True


@inline
@bootstrap
def is_in_range(value: PyObject, low: int, high: int) -> bool:
    """Return whether the integer `value`, or the length of the string `value`, is in [`low`, `high`]."""
    if value.type is python.str_type:
        return low <= PyUnicode_GetLength(value) <= high
    overflow = allocate_local(Int32Output)
    number = PyLong_AsLongAndOverflow(value, take_address(overflow.code))
    return low <= number <= high and not overflow.code


@bootstrap
def _convert_primitive(element: int, address: int) -> PyObject:
    if element == E.I4:
        return PyLong_FromLong(cast(Ptr[I32], address)[0])
    if element in (E.R4, E.R8):
        return PyFloat_FromDouble(cast(Ptr[F32], address)[0] if element == E.R4 else cast(Ptr[float], address)[0])
    if element == E.BOOLEAN:
        return PyBool_FromLong(cast(Ptr[U8], address)[0])
    if element == E.CHAR:
        return PyUnicode_FromOrdinal(cast(Ptr[U16], address)[0])
    if element in (E.I1, E.U1):
        return PyLong_FromLong(cast(Ptr[I8], address)[0] if element == E.I1 else cast(Ptr[U8], address)[0])
    if element in (E.I2, E.U2):
        return PyLong_FromLong(cast(Ptr[I16], address)[0] if element == E.I2 else cast(Ptr[U16], address)[0])
    if element in (E.I8, E.I):
        return PyLong_FromLong(cast(Ptr[int], address)[0])
    return PyLong_FromUnsignedLong(cast(Ptr[U32], address)[0] if element == E.U4 else cast(Ptr[int], address)[0])


@bootstrap
def convert_managed_object(instance: object) -> PyObject:
    if instance is NULL:
        return get_new_reference(python.none)
    type_ = get_method_table(instance)
    if type_ is get_core_method_table("System.String"):
        text, byte_order = cast(str, instance), allocate_local(Int32Output)
        byte_order.code = -1
        return PyUnicode_DecodeUTF16(
            get_char_pointer(text), 2 * len(text), b"surrogatepass", take_address(byte_order.code)
        )
    if type_.flags & TypeFlags.CATEGORY_MASK == TypeFlags.PRIMITIVE:
        return _convert_primitive(type_.element_type, cast(int, instance) + WORD_BYTES)
    return wrap_object(instance, True)


@inline
@bootstrap
def read_slot(marshal_kind: int, slot: ArgumentSlot) -> PyObject:
    """Return a new reference to the Python value of `slot`, which holds a value of `marshal_kind`.

    It runs in native state with the GIL.
    """
    if marshal_kind == MarshalKind.SIGNED:
        return PyLong_FromLong(slot.value)
    if marshal_kind in (MarshalKind.OBJECT, MarshalKind.SPAN):
        return convert_managed_object(cast(object, slot.value))
    if marshal_kind in (MarshalKind.DOUBLE, MarshalKind.SINGLE):
        return PyFloat_FromDouble(cast(Ptr[float], slot)[0])
    if marshal_kind == MarshalKind.BOOLEAN:
        return PyBool_FromLong(slot.value)
    if marshal_kind == MarshalKind.UNSIGNED:
        return PyLong_FromUnsignedLong(slot.value)
    if marshal_kind == MarshalKind.CHAR:
        return PyUnicode_FromOrdinal(slot.value)
    return (
        wrap_object(cast(object, slot.value), False)
        if marshal_kind == MarshalKind.WRAPPER
        else get_new_reference(python.none)
    )
