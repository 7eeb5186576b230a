"""Calls from managed code into Python.

Delegates call their callable directly, and primitive results need no converter.
"""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot, is_in_range, read_slot, write_slot
from domicile.bridge.native.cpython import (
    Py_DecRef,
    Py_IncRef,
    PyErr_GetRaisedException,
    PyGILState_Ensure,
    PyGILState_Release,
    PyLong_FromLong,
    PyObject,
    PyObject_CallFunctionObjArgs,
    PyObject_Vectorcall,
    PyTuple_GetItem,
    PyType_IsSubtype,
)
from domicile.bridge.native.retention import end_exclusivity
from domicile.bridge.native.wrappers import find_header, get_managed_object, python, wrap_object
from domicile.bridge.type_metadata import OUTPUT_FLAG, MarshalKind
from domicile.native.declarations import bootstrap, helper, inline, managed, optimized
from domicile.native.objects import MethodHandle
from domicile.native.primitives import NULL, WORD_BYTES, Inline, Ptr, Struct, allocate_local_bytes, get_function_address
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.polls import PollReason, poll_host
from domicile.runtime.control.shutdown import run_until_terminated
from domicile.runtime.threading.threads import get_current_thread, leave_native_state, transition_to_native
from domicile.runtime.throw_helpers import InvalidOperationException, ManagedException


@managed("System.InsufficientExecutionStackException")
class InsufficientExecutionStackException(ManagedException):
    pass


class Callback(Struct):
    """The state of one callback, in the thunk's frame. The thunk sets all but the last five fields."""

    method: MethodHandle
    is_delegate: bool
    marshal_kinds: bytes  # One for the result, then one for each parameter.
    count: int  # The length of `marshal_kinds`.
    slots: Ptr[Inline[ArgumentSlot]]
    direct_result_bits: int  # The width of an integer result. If nonzero, other primitive results also skip conversion.
    value: PyObject
    is_converted: bool  # The value is a tuple of the result and the outputs.
    is_raised: bool  # The value is a managed exception, or NULL.
    hit_recursion_limit: bool  # The value is NULL because creating the exception hit Python's recursion limit.
    exception: ManagedException


@inline
@bootstrap
def _is_direct_result(callback: Callback) -> bool:
    marshal_kind, type_, bits = callback.marshal_kinds[0], callback.value.type, callback.direct_result_bits
    if not bits or marshal_kind == MarshalKind.VOID:
        return bits != 0 and type_ is not python.coroutine_type
    if type_ is python.int_type:
        return marshal_kind in (MarshalKind.SIGNED, MarshalKind.OBJECT) and is_in_range(
            callback.value, -1 << bits - 1, ~(-1 << bits - 1)
        )
    if marshal_kind == MarshalKind.OBJECT:
        return type_ is python.str_type or type_ is python.float_type or type_ is python.bool_type
    return (marshal_kind == MarshalKind.DOUBLE and type_ is python.float_type) or (
        marshal_kind == MarshalKind.BOOLEAN and type_ is python.bool_type
    )


@bootstrap
def _call_target(peer: PyObject, callback: Callback) -> PyObject:
    """Call the callable of `peer`, or the override hook, with the arguments of `callback`.

    The override hook takes `peer` and the method before the arguments.
    """
    first, count = 2 if callback.is_delegate else 0, callback.count + 1
    arguments, converted_count = cast(Ptr[PyObject], allocate_local_bytes(count * WORD_BYTES)), 2
    arguments[0], arguments[1] = peer, NULL if first else PyLong_FromLong(cast(int, callback.method))
    while converted_count < count and (
        value := read_slot(
            callback.marshal_kinds[converted_count - 1] & ~OUTPUT_FLAG, callback.slots[converted_count - 1]
        )
    ):
        arguments[converted_count] = value
        converted_count += 1
    function = find_header(peer).python_value if first else python.on_override
    result: PyObject = (
        PyObject_Vectorcall(function, arguments + first, count - first, NULL) if converted_count == count else NULL
    )
    for index in range(1, converted_count):
        Py_DecRef(arguments[index])
    return result


@bootstrap
def _run_callback(instance: object, callback: Callback) -> None:
    peer = wrap_object(instance, False)
    returned = callback.value = _call_target(peer, callback) if peer else NULL
    if returned and not _is_direct_result(callback):
        method = PyLong_FromLong(cast(int, callback.method))
        callback.value = PyObject_CallFunctionObjArgs(python.on_result, peer, method, returned, NULL)
        callback.is_converted = True
        Py_DecRef(method)
        Py_DecRef(returned)
    if not callback.value:
        error, callback.is_raised = PyErr_GetRaisedException(), True
        callback.value = PyObject_CallFunctionObjArgs(python.on_error, error, NULL)
        Py_DecRef(error)
        if not callback.value:
            error = PyErr_GetRaisedException()
            callback.hit_recursion_limit = PyType_IsSubtype(error.type, python.recursion_error) != 0
            Py_DecRef(error)
    Py_DecRef(peer)


@optimized
def store_callback_result(callback: Callback) -> None:
    try:
        if callback.is_raised:
            callback.exception = cast(
                ManagedException, get_managed_object(find_header(callback.value) if callback.value else NULL)
            )
            return
        output_index = 0
        for index in range(callback.count):
            marshal_kind = callback.marshal_kinds[index]
            if marshal_kind & OUTPUT_FLAG or (not index and marshal_kind != MarshalKind.VOID):
                value = PyTuple_GetItem(callback.value, output_index) if callback.is_converted else callback.value
                callback.is_raised |= not write_slot(marshal_kind & ~OUTPUT_FLAG, value, callback.slots[index])
                if python.retention_epoch:
                    end_exclusivity(value)
                output_index += 1
    except Exception as exception:
        callback.exception = cast(ManagedException, exception)


@helper
def call_python(instance: object, callback: Callback) -> None:
    thread, frame = get_current_thread(), transition_to_native()
    stack_top, held_lock, gil_state = thread.stack_top, thread.holds_host_lock, PyGILState_Ensure()
    if not host_state.is_closed:
        Py_IncRef(python.on_override)  # Keeps the bridge context alive, which may have no other reference.
        outer_depth, thread.host_call.callback_depth = thread.host_call.callback_depth, thread.host_call.depth
        _run_callback(instance, callback)
        thread.host_call.callback_depth = outer_depth
        marshal_kind = callback.marshal_kinds[0]
        if callback.is_converted or callback.is_raised or marshal_kind == MarshalKind.OBJECT:
            thread.holds_host_lock = True
            run_until_terminated(thread, get_function_address(store_callback_result), cast(int, callback))
            thread.stack_top, thread.holds_host_lock = stack_top, held_lock
        elif marshal_kind != MarshalKind.VOID:  # A number needs no heap, and so no managed state.
            write_slot(marshal_kind, callback.value, callback.slots[0])
        Py_DecRef(callback.value)
        Py_DecRef(python.on_override)
    PyGILState_Release(gil_state)
    leave_native_state(frame)
    if callback.is_raised or callback.exception:
        poll_host(PollReason.CALLBACK_FAILED, 0)
    if callback.exception:
        raise callback.exception
    if callback.hit_recursion_limit:
        raise InsufficientExecutionStackException("maximum recursion depth exceeded in a call into Python")
    if callback.is_raised:
        raise InvalidOperationException(
            "A Python callback raised an error that could not be converted to a .NET exception."
        )
