"""The part of CPython's stable ABI that the bridge uses."""

# ruff: noqa: N802

from domicile.native.declarations import bootstrap, c_function, inline
from domicile.native.primitives import I32, U16, U32, Ptr, Struct, external

ARGUMENT_COUNT_MASK = (1 << 63) - 1  # The top bit of a vectorcall's argument count is a flag.
TP_DEALLOC, TP_FREE = 52, 74
BUFFER_FORMAT, BUFFER_SHAPE, BUFFER_STRIDES, BUFFER_FORTRAN_ORDER = 0x4, 0x8, 0x10, 0x40


class PyObject(Struct):
    reference_count: U32  # The other half of the word holds flags.
    type: PyObject


class PyBuffer(Struct):
    start: int
    exporter: PyObject
    size: int
    item_size: int
    is_read_only: I32
    rank: I32
    format: bytes
    shape: Ptr[int]
    strides: Ptr[int]
    suboffsets: int
    internal: int


@c_function
def Py_IncRef(value: PyObject) -> None:
    external()


@c_function
def Py_DecRef(value: PyObject) -> None:
    external()


@c_function
def PyBool_FromLong(number: int) -> PyObject:
    external()


@c_function
def PyBuffer_Release(view: PyBuffer) -> None:
    external()


@c_function
def PyBytes_FromStringAndSize(start: int, size: int) -> PyObject:
    external()


@c_function
def PyDict_GetItem(dictionary: PyObject, key: PyObject) -> PyObject:
    external()


@c_function
def PyErr_CheckSignals() -> I32:
    external()


@c_function
def PyErr_GetRaisedException() -> PyObject:
    external()


@c_function
def PyErr_NoMemory() -> PyObject:
    external()


@c_function
def PyErr_SetObject(type_: PyObject, value: PyObject) -> None:
    external()


@c_function
def PyErr_SetString(type_: PyObject, message: bytes) -> None:
    external()


@c_function
def PyEval_RestoreThread(state: int) -> None:
    external()


@c_function
def PyEval_SaveThread() -> int:
    external()


@c_function
def PyFloat_AsDouble(value: PyObject) -> float:
    external()


@c_function
def PyFloat_FromDouble(number: float) -> PyObject:
    external()


@c_function
def PyGILState_Ensure() -> I32:
    external()


@c_function
def PyGILState_Release(state: I32) -> None:
    external()


@c_function
def PyList_Append(items: PyObject, value: PyObject) -> I32:
    external()


@c_function
def PyLong_AsLongAndOverflow(value: PyObject, overflow: Ptr[I32]) -> int:
    external()


@c_function
def PyLong_AsUnsignedLongMask(value: PyObject) -> int:
    external()


@c_function
def PyLong_FromLong(number: int) -> PyObject:
    external()


@c_function
def PyLong_FromUnsignedLong(number: int) -> PyObject:
    external()


@c_function
def PyObject_CallFunctionObjArgs(function: PyObject, *arguments: object) -> PyObject:
    external()


@c_function
def PyObject_GenericSetAttr(target: PyObject, name: PyObject, value: PyObject) -> I32:
    external()


@c_function
def PyObject_GetBuffer(exporter: PyObject, view: PyBuffer, flags: I32) -> I32:
    external()


@c_function
def PyObject_GetItem(mapping: PyObject, key: PyObject) -> PyObject:
    external()


@c_function
def PyObject_Vectorcall(function: PyObject, arguments: Ptr[PyObject], count: int, names: PyObject) -> PyObject:
    external()


@c_function
def PyTuple_GetItem(items: PyObject, index: int) -> PyObject:
    external()


@c_function
def PyTuple_New(count: int) -> PyObject:
    external()


@c_function
def PyTuple_SetItem(items: PyObject, index: int, value: PyObject) -> None:
    external()


@c_function
def PyTuple_Size(items: PyObject) -> int:
    external()


@c_function
def PyType_GenericAlloc(type_: PyObject, count: int) -> PyObject:
    external()


@c_function
def PyType_GetSlot(type_: PyObject, slot: I32) -> int:
    external()


@c_function
def PyType_IsSubtype(type_: PyObject, base: PyObject) -> I32:
    external()


@c_function
def PyUnicode_AsUCS4(text: PyObject, buffer: Ptr[U32], capacity: int, is_terminated: I32) -> None:
    external()


@c_function
def PyUnicode_DecodeUTF16(chars: Ptr[U16], size: int, errors: bytes, byte_order: Ptr[I32]) -> PyObject:
    external()


@c_function
def PyUnicode_FromOrdinal(code: I32) -> PyObject:
    external()


@c_function
def PyUnicode_GetLength(text: PyObject) -> int:
    external()


@c_function
def PyUnicode_ReadChar(text: PyObject, index: int) -> U32:
    external()


@c_function
def Py_BuildValue(template: bytes, *values: object) -> PyObject:
    external()


@inline
@bootstrap
def get_new_reference(value: PyObject) -> PyObject:
    Py_IncRef(value)
    return value
