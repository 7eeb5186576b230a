"""Calls from Python. Each member has an inline cache that maps argument types to an overload's thunk.

A cache miss goes to the member's binder, in interpreted Python, which may add an entry.
"""

from typing import Annotated, cast

from domicile.bridge.native.argument_slots import ArgumentSlot, is_in_range, read_slot, write_slot
from domicile.bridge.native.cpython import (
    ARGUMENT_COUNT_MASK,
    Py_DecRef,
    PyBytes_FromStringAndSize,
    PyErr_GetRaisedException,
    PyErr_SetObject,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyLong_FromLong,
    PyObject,
    PyObject_CallFunctionObjArgs,
    PyObject_Vectorcall,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
    PyTuple_Size,
    PyType_GenericAlloc,
    get_new_reference,
)
from domicile.bridge.native.gates import Gate, are_gates_alive, enter_gates, leave_gates
from domicile.bridge.native.host_scheduling import call_as_task
from domicile.bridge.native.manager_callbacks import apply_failure_hook
from domicile.bridge.native.retention import is_exclusive_read, is_retainer
from domicile.bridge.native.wrappers import attach_object, python, wrap_object
from domicile.bridge.type_metadata import OUTPUT_FLAG, GateState, MarshalKind
from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, inline, optimized
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    call_indirect_void,
    get_data_pointer,
    get_function_address,
    get_struct_size,
    keep_alive,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.manager_calls import managers
from domicile.runtime.control.shutdown import run_until_terminated
from domicile.runtime.control.watchdog import begin_host_call, end_host_call
from domicile.runtime.threading.threads import Thread, get_current_thread, get_or_attach_context, pthread_self
from domicile.runtime.throw_helpers import ManagedException

_MISMATCH = -1  # Returned instead of a result when a cache entry does not apply.


class Guard(Struct):
    type: PyObject
    is_ranged: int
    low: int
    high: int


class ArgumentSource(Struct):
    """The source of one parameter's value."""

    marshal_kind: int
    source: int  # The index of an argument, or -1.
    default: PyObject


class CacheEntry(Struct):
    next: CacheEntry
    argument_count: int  # The number of positional arguments.
    names: PyObject  # The keyword names, or NULL.
    guard_count: int
    guards: Ptr[Inline[Guard]]
    gates: Ptr[Gate]  # NULL, or a list that ends with NULL.
    gate_limit: GateState
    code: int  # Takes the argument slots: one for the result, and one for each source.
    keeps_gil: int  # The call is short, so the GIL is not released.
    result: int
    output_count: int  # The number of values returned, including the result. Several form a tuple.
    source_count: int
    sources: Annotated[Ptr[Inline[ArgumentSource]], Embedded(0)]


class Member(PyObject):
    vectorcall: int
    inline_cache: Ptr[CacheEntry]  # Owned by the binder.
    binder: PyObject
    receiver: PyObject  # Prepended to the arguments, unless it is NULL.
    other: PyObject  # The unbound form of a method, or a property's setter.


class Call(Struct):
    entry: CacheEntry
    code: int  # Stored in the frame to keep the code's arena alive.
    arguments: Ptr[PyObject]
    slots: Ptr[Inline[ArgumentSlot]]
    is_mismatch: bool
    is_synchronized: bool  # The hook for retainers has run.
    has_retainer: bool  # The call was not made, because the retainer hook must run first.
    thread_state: int  # The saved `PyThreadState` while the GIL is released.
    exception: ManagedException


@inline
@bootstrap
def _takes_object(source: ArgumentSource) -> bool:
    return source.source >= 0 and source.marshal_kind & ~OUTPUT_FLAG in (MarshalKind.OBJECT, MarshalKind.SPAN)


@bootstrap
def _has_retainer_argument(entry: CacheEntry, arguments: Ptr[PyObject]) -> bool:
    for index in range(entry.source_count):
        source = entry.sources[index]
        if (
            _takes_object(source)
            and is_retainer(arguments[source.source])
            and (index > 0 or not is_exclusive_read(arguments[source.source], entry.code))
        ):
            return True
    return False


@optimized
def perform_call(call: Call) -> None:
    entry, slots = call.entry, call.slots
    if unlikely(entry.gates):
        call.code, call.is_mismatch = entry.code, not are_gates_alive(entry.gates)
        if call.is_mismatch:
            return
    if unlikely(python.retention_epoch) and not call.is_synchronized and _has_retainer_argument(entry, call.arguments):
        call.is_mismatch = call.has_retainer = True
        return
    try:
        for index in range(entry.source_count):
            source = entry.sources[index]
            value = call.arguments[source.source] if source.source >= 0 else source.default
            if unlikely(not write_slot(source.marshal_kind & ~OUTPUT_FLAG, value, slots[index + 1])):
                call.is_mismatch = True
                return
        if not entry.keeps_gil:
            get_current_thread().holds_host_lock = False
            call.thread_state = PyEval_SaveThread()
            if unlikely(managers.tasks or managers.sync):
                call_as_task(entry.code, slots)
                return
        call_indirect_void(entry.code, slots)
    except Exception as exception:
        call.exception = cast(ManagedException, exception)


@bootstrap
def _raise_in_python(exception: ManagedException) -> None:
    error, trace = wrap_object(exception, True), cast(list[int], exception._stackTrace)
    if not error:
        return
    size = 0 if trace is NULL else trace[0] * WORD_BYTES
    addresses = PyBytes_FromStringAndSize(cast(int, get_data_pointer(trace) + 1) if size else 0, size)
    if status := PyObject_CallFunctionObjArgs(python.on_throw, error, addresses, NULL):
        PyErr_SetObject(error.type, error)
    Py_DecRef(status)
    Py_DecRef(addresses)
    Py_DecRef(error)


@bootstrap
def _convert_outputs(entry: CacheEntry, slots: Ptr[Inline[ArgumentSlot]]) -> PyObject:
    values, count = PyTuple_New(entry.output_count), 0
    for index in range(entry.source_count + 1 if values else 0):
        marshal_kind = entry.sources[index - 1].marshal_kind if index else entry.result | OUTPUT_FLAG
        if marshal_kind & OUTPUT_FLAG and marshal_kind != MarshalKind.VOID | OUTPUT_FLAG:
            value = read_slot(marshal_kind & ~OUTPUT_FLAG, slots[index])
            if not value or entry.output_count == 1:
                Py_DecRef(values)
                return value
            PyTuple_SetItem(values, count, value)
            count += 1
    return values


@inline
@bootstrap
def _convert_result(call: Call) -> PyObject:
    entry, result = call.entry, call.slots[0]
    if unlikely(call.exception):
        host_call = get_current_thread().host_call
        host_call.raising_count += 1
        _raise_in_python(call.exception)
        host_call.raising_count -= 1
        return cast(PyObject, NULL)
    if unlikely(call.is_mismatch):
        return cast(PyObject, _MISMATCH)
    if unlikely(result.length < 0):
        PyErr_SetObject(python.stop_iteration, NULL)
        return cast(PyObject, NULL)
    if entry.result == MarshalKind.NEW:
        attach_object(call.arguments[0], cast(object, result.value))
        return get_new_reference(python.none)
    return _convert_outputs(entry, call.slots) if entry.output_count else read_slot(entry.result, result)


@inline
@bootstrap
def _returns_to_host(thread: Thread) -> bool:
    """Return whether the current call on `thread` returns directly to host code.

    Any other caller, which is a callback or the bridge, could suppress an exception.
    """
    return not thread.host_call.depth and not thread.host_call.raising_count


@bootstrap
def _call_entry(entry: CacheEntry, arguments: Ptr[PyObject], is_synchronized: bool) -> PyObject:
    thread, call = cast(Thread, get_or_attach_context()), allocate_local(Call)
    set_context(thread)
    call.entry, call.arguments, call.is_synchronized = entry, arguments, is_synchronized
    call.slots = cast(
        Ptr[Inline[ArgumentSlot]], allocate_local_bytes((entry.source_count + 1) * get_struct_size(ArgumentSlot))
    )
    call.slots[0].value = call.slots[0].length = 0
    stack_top, held_lock, thread.holds_host_lock = thread.stack_top, thread.holds_host_lock, True
    begin_host_call(thread)
    has_returned = run_until_terminated(thread, get_function_address(perform_call), cast(int, call))
    aborted = thread.host_call.serial if end_host_call(thread) else 0
    if call.thread_state:
        PyEval_RestoreThread(call.thread_state)
    thread.holds_host_lock = held_lock
    result = _convert_result(call) if has_returned and not host_state.is_closed else cast(PyObject, _MISMATCH)
    keep_alive(call)
    thread.stack_top = stack_top
    is_mismatch = cast(int, result) == _MISMATCH
    if unlikely(aborted != 0 or (managers.has_errors and not is_mismatch and _returns_to_host(thread))):
        return apply_failure_hook(
            get_new_reference(python.none) if is_mismatch else result, aborted, thread.host_call.depth
        )
    return _call_with_retention_hooks(entry, arguments) if unlikely(call.has_retainer) else result


@bootstrap
def _collect_objects(entry: CacheEntry, arguments: Ptr[PyObject]) -> PyObject:
    """Return a tuple of a constructor's wrapper and the `arguments` that `entry` may pass as wrappers.

    The other positions hold None.
    """
    objects = PyTuple_New(entry.source_count + 1)
    if objects:
        PyTuple_SetItem(objects, 0, get_new_reference(arguments[0] if entry.result == MarshalKind.NEW else python.none))
        for index in range(entry.source_count):
            source = entry.sources[index]
            PyTuple_SetItem(
                objects,
                index + 1,
                get_new_reference(arguments[source.source] if _takes_object(source) else python.none),
            )
    return objects


@bootstrap
def _call_with_retention_hooks(entry: CacheEntry, arguments: Ptr[PyObject]) -> PyObject:
    """Call `entry` with `arguments` between the pre-call and post-call hooks of `bridge/retention.py`.

    An exception from the post-call hook replaces the result.
    """
    objects = _collect_objects(entry, arguments)
    code: PyObject = PyLong_FromLong(entry.code) if objects else NULL
    end_call: PyObject = PyObject_CallFunctionObjArgs(python.on_retainer_call, code, objects, NULL) if code else NULL
    Py_DecRef(code)
    Py_DecRef(objects)
    result: PyObject = _call_entry(entry, arguments, True) if end_call else NULL
    if end_call and cast(int, result) != _MISMATCH and not host_state.is_closed:
        value = result or PyErr_GetRaisedException()
        status = PyObject_CallFunctionObjArgs(end_call, value, NULL)
        if status and not result:
            PyErr_SetObject(value.type, value)
        if not status or not result:
            Py_DecRef(value)
            result = NULL
        Py_DecRef(status)
    Py_DecRef(end_call)
    return result


@bootstrap
def _call_through_gates(entry: CacheEntry, arguments: Ptr[PyObject]) -> PyObject:
    if not enter_gates(entry.gates, entry.gate_limit):
        return cast(PyObject, _MISMATCH)
    result = _call_entry(entry, arguments, False)
    leave_gates(entry.gates)
    return result


@bootstrap
def _are_same_names(expected: PyObject, actual: PyObject) -> bool:
    if not expected or not actual or PyTuple_Size(expected) != PyTuple_Size(actual):
        return False
    for index in range(PyTuple_Size(actual)):
        if PyTuple_GetItem(expected, index) is not PyTuple_GetItem(actual, index):
            return False
    return True


@inline
@bootstrap
def _matches_entry(entry: CacheEntry, arguments: Ptr[PyObject], count: int, names: PyObject) -> bool:
    if entry.argument_count != count or (entry.names is not names and not _are_same_names(entry.names, names)):
        return False
    for index in range(entry.guard_count):
        guard, value = entry.guards[index], arguments[index]
        if value.type is not guard.type or (guard.is_ranged and not is_in_range(value, guard.low, guard.high)):
            return False
    return True


@bootstrap
def _dispatch_call(member: Member, arguments: Ptr[PyObject], count: int, names: PyObject) -> PyObject:
    if unlikely(host_state.is_closed or pthread_self() == python.engine_thread):
        return PyObject_CallFunctionObjArgs(python.on_closed, NULL)
    entry = member.inline_cache[0]
    while entry and not _matches_entry(entry, arguments, count, names):
        entry = entry.next
    if (
        entry
        and cast(
            int,
            result := (_call_through_gates(entry, arguments) if entry.gates else _call_entry(entry, arguments, False)),
        )
        != _MISMATCH
    ):
        return result
    if host_state.is_closed:
        return PyObject_CallFunctionObjArgs(python.on_closed, NULL)
    return PyObject_Vectorcall(member.binder, arguments, count, names)


@c_entry
@bootstrap
def call_member(member: Member, arguments: Ptr[PyObject], flagged_count: int, names: PyObject) -> PyObject:
    count = flagged_count & ARGUMENT_COUNT_MASK
    if not member.receiver:
        return _dispatch_call(member, arguments, count, names)
    total = count + (PyTuple_Size(names) if names else 0)
    extended = cast(Ptr[PyObject], allocate_local_bytes((total + 1) * WORD_BYTES))
    extended[0] = member.receiver
    for index in range(total):
        extended[index + 1] = arguments[index]
    return _dispatch_call(member, extended, count + 1, names)


@c_entry
@bootstrap
def bind_method(method: Member, receiver: PyObject) -> PyObject:
    if not receiver:
        return get_new_reference(method.other)
    bound = cast(Member, PyType_GenericAlloc(python.function_type, 0))
    if bound:
        bound.vectorcall, bound.inline_cache = method.vectorcall, method.inline_cache
        bound.binder, bound.receiver = get_new_reference(method.binder), get_new_reference(receiver)
    return bound


@c_entry
@bootstrap
def get_property(member: Member, receiver: PyObject) -> PyObject:
    return _dispatch_call(member, take_address(receiver), 1, NULL) if receiver else get_new_reference(member)


@c_entry
@bootstrap
def get_next_item(iterator: Member) -> PyObject:
    return _dispatch_call(iterator, take_address(iterator.receiver), 1, NULL)


@c_entry
@bootstrap
def get_static_property(member: Member) -> PyObject:
    return _dispatch_call(member, NULL, 0, NULL)


@c_entry
@bootstrap
def set_property(member: Member, receiver: PyObject, value: PyObject) -> I32:
    """Call the setter of `member` with `receiver` and `value`.

    For a deletion `value` is NULL, so the setter gets one argument fewer.
    """
    status = PyObject_CallFunctionObjArgs(member.other, receiver, value, NULL)
    Py_DecRef(status)
    return 0 if status else -1
