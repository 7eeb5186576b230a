"""Native entry points for the domain's lifecycle, the buffer protocol, and helpers that need raw memory access."""

from typing import NoReturn, cast

from domicile.bridge.native.cpython import (
    BUFFER_FORMAT,
    BUFFER_FORTRAN_ORDER,
    BUFFER_SHAPE,
    BUFFER_STRIDES,
    Py_BuildValue,
    Py_DecRef,
    PyBool_FromLong,
    PyBuffer,
    PyBuffer_Release,
    PyErr_GetRaisedException,
    PyErr_SetString,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyLong_AsUnsignedLongMask,
    PyLong_FromLong,
    PyObject,
    PyObject_CallFunctionObjArgs,
    PyObject_GenericSetAttr,
    PyObject_GetBuffer,
    PyTuple_GetItem,
    get_new_reference,
)
from domicile.bridge.native.lifetime import may_have_exit_handlers
from domicile.bridge.native.signals import find_signal_override
from domicile.bridge.native.wrappers import find_header, grow_wrappers, python
from domicile.corelib.startup import initialize_class_library, initialize_domain
from domicile.native.context import InlineFrame, Program, set_context
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state, managed, native
from domicile.native.objects import (
    CORELIB_HEADER_BYTES,
    ArrayHeader,
    MethodTable,
    TypeFlags,
    get_core_method_table,
    get_method_table,
)
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    external,
    get_function_address,
    keep_alive,
)
from domicile.runtime.address_list import AddressList
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.shutdown import release_domain, terminate_and_leave_domain, terminate_domain
from domicile.runtime.domain import allocate_native_memory, domain, free_native_memory
from domicile.runtime.exceptions import ENDS_FOREIGN_TRACE
from domicile.runtime.gc.finalization import finalization
from domicile.runtime.gc.handles import HandleKind
from domicile.runtime.gc.heap import reserve_heap
from domicile.runtime.gc.quota import use_machine_quota
from domicile.runtime.libc import close, memset
from domicile.runtime.stacks import find_innermost_frame, find_method_entry, is_compiled_code
from domicile.runtime.threading.threads import Thread, pthread_getspecific, threads

# Two bytes for each element type from `BOOLEAN` on: its code for the `struct` module, as a C string.
_FORMATS = b"?\0H\0b\0B\0h\0H\0i\0I\0l\0L\0f\0d\0" + 10 * b"\0\0" + b"l\0L"
_FIRST_ELEMENT = 2
_IS_CLOSED = 1
_CALL_FRAME_BYTES = 4 << 10
_SWEEP_REFERENCE_COUNT = 3  # The table of peers, the sweep's copy of it, and the call.


class ShutdownState(Struct):
    fatal_message: bytes
    export_count: int  # Arrays that are exported as buffers. The heap is not released while there are any.


@managed("Microsoft.Win32.SafeHandles.SafeFileHandle")
class SafeFileHandle(Managed):
    handle: int
    _state: I32
    _ownsHandle: bool


shutdown_state = declare_state(ShutdownState)


@c_function
def memcmp(left: int, right: int, size: int) -> I32:
    external()


@c_entry
@bootstrap
def _handle_fatal_error(thread: Thread, message: bytes) -> NoReturn:
    set_context(thread)
    shutdown_state.fatal_message = message
    terminate_and_leave_domain(thread)


@bootstrap
def initialize_hosting() -> bool:
    """Configure the runtime for a Python host. Return False if there is no address space for the heap."""
    host_state.is_embedded, host_state.limits_threads, host_state.on_fatal = (
        True,
        True,
        get_function_address(_handle_fatal_error),
    )
    if not reserve_heap():
        return False
    host_state.release_lock, host_state.reacquire_lock = (
        get_function_address(PyEval_SaveThread),
        get_function_address(PyEval_RestoreThread),
    )
    host_state.rebind = get_function_address(find_signal_override)
    grow_wrappers()
    return True


@c_entry
@bootstrap
def embed_domain(channel: int, program: Program) -> int:
    domain.channel = channel
    if not initialize_hosting():
        return 0
    initialize_domain(program, 0, NULL)
    use_machine_quota()
    return 1


@native
def start_domain(slots: int) -> None:
    initialize_class_library(domain.program)


@c_entry
@bootstrap
def has_exit_handlers() -> int:
    return 1 if not host_state.is_closed and may_have_exit_handlers() else 0


@c_entry
@bootstrap
def close_domain() -> None:
    terminate_domain()


@c_entry
@bootstrap
def is_in_domain() -> int:
    """Return whether the calling thread has frames in the domain, as it does in a callback."""
    thread = cast(Thread, pthread_getspecific(threads.context_key))
    return 1 if thread and thread.stack_top else 0


@c_entry
@bootstrap
def abandon_domain() -> None:
    """Mark the domain as closed in a forked child, where any lock may be held by a thread that no longer exists."""
    host_state.is_closed = True


@bootstrap
def _close_files(finalizable: AddressList) -> None:
    for index in range(finalizable.count):
        file = cast(SafeFileHandle, finalizable.items[index])
        if (
            get_method_table(file) is get_core_method_table(SafeFileHandle)
            and file._ownsHandle
            and not file._state & _IS_CLOSED
        ):
            close(file.handle)


@c_entry
@bootstrap
def try_release_domain() -> int:
    """Release the domain's resources if they are not in use. The caller must hold the GIL.

    Return 1 on success, 0 while threads are running in the domain, and -1 while buffers are exported.
    """
    if not terminate_domain():
        return 0
    if shutdown_state.export_count:
        return -1
    _close_files(finalization.registered)
    _close_files(finalization.ready_critical)
    release_domain()
    return 1


@c_entry
@bootstrap
def get_fatal_message() -> bytes:
    return shutdown_state.fatal_message


@c_entry
@bootstrap
def set_attribute(wrapper: PyObject, name: PyObject, value: PyObject) -> I32:
    """Set the attribute `name` of `wrapper` to `value`.

    On failure, call the hook that adds a name suggestion to the exception.
    """
    if not PyObject_GenericSetAttr(wrapper, name, value):
        return 0
    error = PyErr_GetRaisedException()
    PyObject_CallFunctionObjArgs(python.on_failed_assignment, wrapper, name, error, NULL)
    Py_DecRef(error)
    return -1


@bootstrap
def _is_fortran_contiguous(array: ArrayHeader) -> bool:
    """Return whether `array` is empty, or has at most one dimension that is longer than 1."""
    for dimension in range(array.method_table.rank if array.method_table.rank > 1 else 0):
        if array.bounds[dimension] == array.length:
            return True
    return array.method_table.rank < 2


@c_entry
@bootstrap
def export_array(wrapper: PyObject, view: PyBuffer, flags: I32) -> I32:
    """Implement `bf_getbuffer` for `wrapper`, an array of primitives, by filling in `view` as `flags` request."""
    header = find_header(wrapper)
    view.exporter = NULL
    if host_state.is_closed:
        PyObject_CallFunctionObjArgs(python.on_closed, NULL)
        return -1
    if not header.address:
        PyErr_SetString(python.buffer_error, b"the array has not been constructed")
        return -1
    array = cast(ArrayHeader, header.address)
    type_, rank = array.method_table, array.method_table.rank
    if flags & BUFFER_FORTRAN_ORDER and not _is_fortran_contiguous(array):
        PyErr_SetString(python.buffer_error, b"the array is in C order, and Fortran order was requested")
        return -1
    view.start, view.exporter = header.address + type_.base_size - CORELIB_HEADER_BYTES, get_new_reference(wrapper)
    view.item_size = view.size = type_.flags & TypeFlags.COMPONENT_SIZE_MASK
    view.internal = allocate_native_memory(2 * rank * WORD_BYTES)
    shape = cast(Ptr[int], view.internal)
    for dimension in range(rank - 1, -1, -1):
        shape[dimension], shape[rank + dimension] = array.bounds[dimension] if rank > 1 else array.length, view.size
        view.size *= shape[dimension]
    format_ = cast(int, _FORMATS) + 2 * (cast(MethodTable, type_.item).element_type - _FIRST_ELEMENT)
    view.format = cast(bytes, format_ if flags & BUFFER_FORMAT else 0)
    view.rank, view.shape = (rank if flags & BUFFER_SHAPE else 1), (shape if flags & BUFFER_SHAPE else NULL)
    view.strides = shape + rank if flags & BUFFER_STRIDES else NULL
    view.is_read_only = view.suboffsets = 0
    shutdown_state.export_count += 1
    return 0


@c_entry
@bootstrap
def release_array(wrapper: PyObject, view: PyBuffer) -> None:
    free_native_memory(view.internal)
    shutdown_state.export_count -= 1


@c_entry
@bootstrap
def get_buffer_address(unused: PyObject, exporter: PyObject) -> PyObject:
    """Return the address of the contiguous buffer of `exporter`, which the caller must keep alive."""
    view = allocate_local(PyBuffer)
    if PyObject_GetBuffer(exporter, view, 0):
        return cast(PyObject, NULL)
    PyBuffer_Release(view)
    return PyLong_FromLong(view.start)


@c_entry
@bootstrap
def compare_memory(unused: PyObject, arguments: PyObject) -> PyObject:
    """Return whether two memory ranges differ. `arguments` is a tuple of two addresses and a size."""
    left = PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, 0))
    right = PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, 1))
    return PyBool_FromLong(memcmp(left, right, PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, 2))))


@c_entry
@bootstrap
def clear_call_frames(unused: PyObject, argument: PyObject) -> PyObject:
    """Zero the stack that the caller's next call into the domain will use, and return `argument`.

    The collector scans that call's frames conservatively, and their unused slots hold the references of earlier calls.
    """
    memory = allocate_local_bytes(_CALL_FRAME_BYTES)
    memset(memory, 0, _CALL_FRAME_BYTES)
    keep_alive(memory)
    return get_new_reference(argument)


@c_entry
@bootstrap
def weaken_handle(unused: PyObject, wrapper: PyObject) -> PyObject:
    """Weaken the handle of `wrapper` if only the sweep refers to `wrapper`, and return whether its object is alive.

    The handle becomes strong again when the object is next passed between Python and .NET.
    """
    header = find_header(wrapper)
    if host_state.is_closed or not header.address:
        return PyBool_FromLong(0)
    if wrapper.reference_count <= _SWEEP_REFERENCE_COUNT:
        header.handle.kind = HandleKind.WEAK_TRACKING_RESURRECTION
    return PyBool_FromLong(header.handle.target)


@c_entry
@bootstrap
def find_frame(unused: PyObject, arguments: PyObject) -> PyObject:
    """Return the method and IL offset for `arguments`, a return address and an inlining depth, or return None.

    The method is represented by its entry address or its handle.
    """
    address = PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, 0)) & ~ENDS_FOREIGN_TRACE
    depth = PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, 1))
    entry = cast(int, find_method_entry(address)) if is_compiled_code(address) else 0
    frame: InlineFrame = find_innermost_frame(address) if entry else NULL
    while depth and frame and frame.caller:
        frame, depth = cast(InlineFrame, cast(int, frame) + frame.caller), depth - 1
    if depth or not entry:
        return get_new_reference(python.none)
    method = cast(int, frame) + frame.method if frame and frame.method else entry
    return Py_BuildValue(b"ll", method, frame.il_offset if frame else -1)
