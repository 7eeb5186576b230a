"""Wrappers: the unique Python object for each managed object. The GIL protects the wrapper table.

Python code may run only while the thread is in native state, where it can call only bootstrap code.
"""

from typing import cast

from domicile.bridge.native.cpython import (
    TP_DEALLOC,
    TP_FREE,
    Py_DecRef,
    PyErr_NoMemory,
    PyLong_FromLong,
    PyObject,
    PyObject_GetItem,
    PyType_GenericAlloc,
    PyType_GetSlot,
    PyType_IsSubtype,
    get_new_reference,
)
from domicile.native.declarations import bootstrap, c_entry, declare_state, inline
from domicile.native.objects import get_method_table
from domicile.native.primitives import NULL, WORD_BYTES, Ptr, Struct, call_c, get_struct_size, take_address
from domicile.runtime.control.host_state import host_state
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.hashing import hash_word

_INITIAL_BUCKET_COUNT = 256


class WrapperHeader(Struct):
    """The bridge's fields in a wrapper. In an exception they follow CPython's fields."""

    address: int  # The object's last known address, or 0.
    handle: GcHandle
    next: WrapperHeader
    wrapper: PyObject
    python_value: PyObject  # A borrowed reference that Python receives instead of the wrapper, or NULL.
    retention_epoch: int  # `RETAINER`, or the last epoch in which its object reached no retained array.


class Interpreter(Struct):
    """Borrowed references to Python's built-in objects and the bridge's hooks. `BridgeContext` writes and owns them."""

    none: PyObject
    true: PyObject
    bool_type: PyObject
    int_type: PyObject
    float_type: PyObject
    str_type: PyObject
    tuple_type: PyObject
    exception_type: PyObject
    coroutine_type: PyObject
    stop_iteration: PyObject
    buffer_error: PyObject
    recursion_error: PyObject
    exception_header_offset: int
    engine_thread: int  # CPython may run a finalizer on this thread, which must not then wait for the engine.
    object_wrapper: PyObject
    exception_wrapper: PyObject
    function_type: PyObject
    classes: PyObject  # By the address of a `MethodTable`.
    retained_arrays: PyObject  # A dictionary, by address.
    reading_methods: PyObject  # A dictionary, by address: the thunks that leave an exclusive retainer exclusive.
    retention_epoch: int  # 0 while no array is retained.
    search_credit: int  # The reference slots that searches may visit beyond their own limits. Each may use half.
    on_retainer_call: PyObject
    on_throw: PyObject
    on_override: PyObject
    on_result: PyObject
    on_error: PyObject
    on_closed: PyObject
    on_failed_assignment: PyObject


class WrapperTable(Struct):
    buckets: Ptr[WrapperHeader]
    capacity: int
    count: int


python = declare_state(Interpreter)
wrappers = declare_state(WrapperTable)


@inline
@bootstrap
def find_header(value: PyObject) -> WrapperHeader:
    """Return the header of `value`, or NULL if it is not a wrapper of this domain."""
    if PyType_IsSubtype(value.type, python.object_wrapper):
        return cast(WrapperHeader, cast(int, value) + get_struct_size(PyObject))
    is_exception = PyType_IsSubtype(value.type, python.exception_wrapper)
    return cast(WrapperHeader, cast(int, value) + python.exception_header_offset if is_exception else 0)


@inline
@bootstrap
def get_managed_object(header: WrapperHeader) -> object:
    """Return the object of `header` and make its handle strong. It runs in managed state.

    Return NULL if the object has not been constructed, or was collected while its handle was weak.
    """
    if not header or not header.address:
        return NULL
    header.handle.kind = HandleKind.STRONG
    return cast(object, header.handle.target)


@inline
@bootstrap
def _get_bucket(address: int) -> Ptr[WrapperHeader]:
    return wrappers.buckets + (hash_word(address) & wrappers.capacity - 1)


@inline
@bootstrap
def _insert_header(header: WrapperHeader) -> None:
    bucket = _get_bucket(header.address)
    header.next, bucket[0] = bucket[0], header


@bootstrap
def grow_wrappers() -> None:
    old_buckets, old_capacity = wrappers.buckets, wrappers.capacity
    wrappers.capacity = max(4 * old_capacity, _INITIAL_BUCKET_COUNT)
    wrappers.buckets = cast(Ptr[WrapperHeader], allocate_native_memory(wrappers.capacity * WORD_BYTES))
    for index in range(old_capacity):
        while header := old_buckets[index]:
            old_buckets[index] = header.next
            _insert_header(header)
    free_native_memory(cast(int, old_buckets))


@bootstrap
def detach_object(header: WrapperHeader) -> None:
    if not header.address or host_state.is_closed:
        return
    previous_link = _get_bucket(header.address)
    while previous_link[0] is not header:
        previous_link = take_address(previous_link[0].next)
    previous_link[0], header.address = header.next, 0
    wrappers.count -= 1
    free_handle(header.handle)


@bootstrap
def attach_object(wrapper: PyObject, instance: object) -> None:
    header = find_header(wrapper)
    detach_object(header)
    if instance is NULL:  # A `Nullable` without a value.
        return
    if wrappers.count >= wrappers.capacity:
        grow_wrappers()
    header.address, header.wrapper = cast(int, instance), wrapper
    header.handle = allocate_handle(HandleKind.STRONG, instance, NULL)
    wrappers.count += 1
    _insert_header(header)


@inline
@bootstrap
def lookup_header(instance: object) -> WrapperHeader:
    """Return the header of the wrapper of `instance`, or NULL.

    A wrapper that is being deallocated is skipped: it stays in the table while its weak reference callbacks run.
    """
    header = _get_bucket(cast(int, instance))[0]
    while header and (header.handle.target != cast(int, instance) or not header.wrapper.reference_count):
        header = header.next
    return header


@bootstrap
def wrap_object(instance: object, unwraps_holder: bool) -> PyObject:
    """Return a new reference to the wrapper of `instance`, which must be rooted in a frame that the collector scans.

    If `unwraps_holder` is true and the wrapper has a `python_value`, return that value instead.
    """
    new_wrapper: PyObject = NULL
    header = lookup_header(instance)
    if not header:
        key = PyLong_FromLong(cast(int, get_method_table(instance)))
        class_ = PyObject_GetItem(python.classes, key) if key else PyErr_NoMemory()
        Py_DecRef(key)
        new_wrapper = PyType_GenericAlloc(class_, 0) if class_ else NULL
        Py_DecRef(class_)
        if not new_wrapper:
            return new_wrapper
        if not (header := lookup_header(instance)):  # Python code has run, so another thread may have run too.
            attach_object(new_wrapper, instance)
            return new_wrapper
    header.handle.kind = HandleKind.STRONG
    result = get_new_reference(header.python_value if unwraps_holder and header.python_value else header.wrapper)
    Py_DecRef(new_wrapper)
    return result


@c_entry
@bootstrap
def free_wrapper(wrapper: PyObject) -> None:
    class_ = wrapper.type
    detach_object(cast(WrapperHeader, cast(int, wrapper) + get_struct_size(PyObject)))
    call_c(PyType_GetSlot(class_, TP_FREE), wrapper)
    Py_DecRef(class_)


@c_entry
@bootstrap
def free_exception(wrapper: PyObject) -> None:
    class_ = wrapper.type
    detach_object(cast(WrapperHeader, cast(int, wrapper) + python.exception_header_offset))
    call_c(PyType_GetSlot(python.exception_type, TP_DEALLOC), wrapper)
    Py_DecRef(class_)
