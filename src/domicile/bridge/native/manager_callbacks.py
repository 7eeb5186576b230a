"""The native side of `host/manager_dispatch.py`."""

from typing import cast

from domicile.bridge.native.cpython import (
    Py_BuildValue,
    Py_DecRef,
    Py_IncRef,
    PyErr_CheckSignals,
    PyErr_GetRaisedException,
    PyErr_SetObject,
    PyGILState_Ensure,
    PyGILState_Release,
    PyLong_AsUnsignedLongMask,
    PyObject,
    PyObject_CallFunctionObjArgs,
)
from domicile.native.context import Context, set_context
from domicile.native.declarations import bootstrap, c_entry, declare_state
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.primitives import NULL, Struct, get_function_address
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.manager_calls import managers


class ManagerHooks(Struct):
    """Borrowed references to the host's hooks, which stay alive until the domain has terminated."""

    on_manager_call: PyObject
    on_error: PyObject
    on_interrupt: PyObject
    on_failure: PyObject


hooks = declare_state(ManagerHooks)


@bootstrap
def _forward_error(hook: PyObject) -> None:
    error = PyErr_GetRaisedException()
    value = PyObject_CallFunctionObjArgs(hook, error, NULL)
    Py_DecRef(value or PyErr_GetRaisedException())
    Py_DecRef(error)


@c_entry
@bootstrap
def _call_manager(callback: Callback, first: int, second: int, third: int) -> int:
    set_context(cast(Context, NULL))
    gil_state = PyGILState_Ensure()
    result: int = CallbackResult.FAILED
    if not host_state.is_closed:
        hook = hooks.on_manager_call
        Py_IncRef(hook)  # Keeps the hook's owner alive, which may have no other reference.
        arguments = Py_BuildValue(b"llll", callback, first, second, third)
        if reply := PyObject_CallFunctionObjArgs(hook, arguments, NULL) if arguments else NULL:
            result = PyLong_AsUnsignedLongMask(reply)
        else:
            _forward_error(hooks.on_error)
        Py_DecRef(reply)
        Py_DecRef(arguments)
        Py_DecRef(hook)
    PyGILState_Release(gil_state)
    return result


@c_entry
@bootstrap
def _check_signals() -> None:
    set_context(cast(Context, NULL))
    gil_state = PyGILState_Ensure()
    if not host_state.is_closed and PyErr_CheckSignals():
        _forward_error(hooks.on_interrupt)
    PyGILState_Release(gil_state)


@c_entry
@bootstrap
def install_manager_hooks(
    on_manager_call: PyObject, on_error: PyObject, on_interrupt: PyObject, on_failure: PyObject
) -> None:
    hooks.on_manager_call, hooks.on_error = on_manager_call, on_error
    hooks.on_interrupt, hooks.on_failure = on_interrupt, on_failure
    managers.dispatch_callback, managers.check_signals = (
        get_function_address(_call_manager),
        get_function_address(_check_signals),
    )


@bootstrap
def apply_failure_hook(result: PyObject, aborted: int, depth: int) -> PyObject:
    """Call the failure hook with `result` or the pending exception, then return `result` or restore that exception.

    An exception from the hook replaces either outcome. `aborted` is the serial number of the aborted call, or 0.
    `depth` is the call's nesting depth, which is 0 for the outermost call.
    """
    value = result or PyErr_GetRaisedException()
    arguments = Py_BuildValue(b"Oll", value, aborted, depth)
    status: PyObject = PyObject_CallFunctionObjArgs(hooks.on_failure, arguments, NULL) if arguments else NULL
    Py_DecRef(arguments)
    if status:
        Py_DecRef(status)
        if result:
            return result
        PyErr_SetObject(value.type, value)
    Py_DecRef(value)
    return cast(PyObject, NULL)
