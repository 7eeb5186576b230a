"""Managed stack traces of threads and exceptions, and `StackCrawlMark` lookup."""

from typing import cast

from domicile.corelib.reflection.methods import get_method_metadata, query_entry_method
from domicile.corelib.reflection.objects import create_method_object, get_assembly_object
from domicile.corelib.reflection.types import query_type_metadata
from domicile.native.context import InlineFrame, get_context
from domicile.native.declarations import implements, managed, native, query
from domicile.native.objects import MethodHandle, get_core_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    Inline,
    Items,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_frame_address,
)
from domicile.runtime.domain import domain, region
from domicile.runtime.exceptions import ENDS_FOREIGN_TRACE
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.stacks import (
    StackWalk,
    advance_stack_walk,
    begin_walk,
    find_code_range,
    find_innermost_frame,
    find_method_entry,
    get_outer_frame,
    is_compiled_code,
)
from domicile.runtime.throw_helpers import ManagedException

_UNKNOWN_OFFSET = -1
_THREAD_ABORT = 1
_THREAD_INTERRUPTED = 2


@managed("System.Diagnostics.StackFrameHelper")
class StackFrameHelper(Managed):
    rgMethodHandle: list[MethodHandle]
    rgiOffset: list[I32]
    rgiILOffset: list[I32]
    rgFilename: list[str]
    rgiLineNumber: list[I32]
    rgiColumnNumber: list[I32]
    rgiLastFrameFromForeignExceptionStackTrace: list[bool]
    iFrameCount: I32


@query
def is_invocation_frame(method: MethodHandle) -> bool:
    """Return whether `method` is part of the framework's implementation of invocation by reflection."""
    external()


class SourceLine(Struct):
    il_offset: I32
    line: I32
    column: I32
    file: str


@query
def query_source_lines(method: MethodHandle) -> Items[Inline[SourceLine]]:
    """Return the sequence points of `method` from the portable PDB, ordered by IL offset."""
    external()


@native
def find_compiled_method(address: int) -> MethodHandle:
    entry = find_method_entry(address) if is_compiled_code(address) else NULL
    return query_entry_method(entry) if entry else NULL


@native
def get_frame_method(frame: InlineFrame, compiled_method: MethodHandle) -> MethodHandle:
    return cast(MethodHandle, cast(int, frame) + frame.method) if frame and frame.method else compiled_method


@implements("StackFrame_GetMethodDescFromNativeIP")
def find_innermost_method(return_address: int) -> MethodHandle:
    """Return the innermost inlined method at `return_address`, or NULL for runtime code."""
    address = return_address & ~ENDS_FOREIGN_TRACE
    compiled_method = find_compiled_method(address)
    return get_frame_method(find_innermost_frame(address), compiled_method) if compiled_method else NULL


@native
def _allocate_trace(count: int) -> list[int]:
    trace = cast(list[int], allocate_array(get_core_method_table("System.IntPtr[]"), count + 1))
    trace[0] = count
    return trace


@native
def capture_trace(frame: int) -> list[int]:
    walk, count = allocate_local(StackWalk), 0
    begin_walk(walk, frame)
    while advance_stack_walk(walk):
        count += 1
    trace = _allocate_trace(count)
    begin_walk(walk, frame)
    for index in range(count):
        trace[index + 1] = advance_stack_walk(walk)
    return trace


@native
def _copy_trace(exception: ManagedException) -> list[int]:
    """Return a copy of the stack trace of `exception`.

    The copy has no spare capacity, so that a rethrow reallocates the trace and never mutates the copy.
    """
    original = cast(list[int], exception._stackTrace)
    trace = _allocate_trace(0 if original is NULL else original[0])
    for index in range(1, len(trace)):
        trace[index] = original[index]
    return trace


@native
def _allocate_int32_array(count: int) -> list[I32]:
    return cast(list[I32], allocate_array(get_core_method_table("System.Int32[]"), count))


@native
def _fill_frame_info(frames: StackFrameHelper, method: MethodHandle, il_offset: int, *, needs_file_info: bool) -> None:
    index = frames.iFrameCount
    frames.rgMethodHandle[index], frames.rgiILOffset[index] = method, il_offset
    if needs_file_info and il_offset != _UNKNOWN_OFFSET:
        for line in query_source_lines(method):
            if line.il_offset <= il_offset:
                frames.rgFilename[index] = line.file
                frames.rgiLineNumber[index], frames.rgiColumnNumber[index] = line.line, line.column


@native
def _add_frames(frames: StackFrameHelper, address: int, *, needs_file_info: bool) -> None:
    """Add the methods active at the return address `address` to `frames`.

    If the arrays of `frames` are not allocated yet, only count the methods. `needs_file_info` adds their source
    locations.
    """
    compiled_method, frame = find_compiled_method(address), find_innermost_frame(address)
    while True:
        if method := get_frame_method(frame, compiled_method):
            if frames.rgMethodHandle is not NULL:
                frames.rgiOffset[frames.iFrameCount] = address - region.base - find_code_range(address).start
                _fill_frame_info(
                    frames, method, frame.il_offset if frame else _UNKNOWN_OFFSET, needs_file_info=needs_file_info
                )
            frames.iFrameCount += 1
        if not (frame := get_outer_frame(frame)):
            return


@implements("System.Diagnostics.StackFrameHelper::InitializeSourceInfo")
def get_frames(frames: StackFrameHelper, needs_file_info: bool, exception: ManagedException) -> None:
    """Fill `frames` from the stack trace of `exception`, or from the current stack if `exception` is NULL.

    `needs_file_info` adds source locations. This function replaces CoreLib's body, whose managed PDB reader requires
    compiling about 350 methods.
    """
    trace = _copy_trace(exception) if exception else capture_trace(get_frame_address())
    frames.iFrameCount = 0
    for index in range(1, len(trace)):
        _add_frames(frames, trace[index] & ~ENDS_FOREIGN_TRACE, needs_file_info=False)
    count, frames.iFrameCount = frames.iFrameCount, 0
    frames.rgMethodHandle = cast(list[MethodHandle], allocate_array(get_core_method_table("System.IntPtr[]"), count))
    frames.rgiOffset, frames.rgiILOffset = _allocate_int32_array(count), _allocate_int32_array(count)
    frames.rgiLineNumber, frames.rgiColumnNumber = _allocate_int32_array(count), _allocate_int32_array(count)
    frames.rgFilename = cast(list[str], allocate_array(get_core_method_table("System.String[]"), count))
    ends_foreign_trace = cast(list[bool], allocate_array(get_core_method_table("System.Boolean[]"), count))
    for index in range(1, len(trace)):
        _add_frames(frames, trace[index] & ~ENDS_FOREIGN_TRACE, needs_file_info=needs_file_info)
        if frames.iFrameCount and trace[index] & ENDS_FOREIGN_TRACE:
            ends_foreign_trace[frames.iFrameCount - 1] = True
    frames.rgiLastFrameFromForeignExceptionStackTrace = ends_foreign_trace


@implements("StackTrace_GetStackFramesInternal")
def get_frames_by_reference(
    frames: Ptr[StackFrameHelper], needs_file_info: I32, exception: Ptr[ManagedException]
) -> None:
    get_frames(frames[0], bool(needs_file_info), exception[0])


@implements("ExceptionNative_GetFrozenStackTrace")
def freeze_trace(exception: Ptr[ManagedException], result: Ptr[object]) -> None:
    if exception[0]._stackTrace is not NULL:
        result[0] = _copy_trace(exception[0])


@implements("ExceptionNative_GetMethodFromStackTrace")
def get_throwing_method(trace: Ptr[list[int]], result: Ptr[object]) -> None:
    for index in range(1, trace[0][0] + 1):
        if method := find_innermost_method(trace[0][index]):
            result[0] = create_method_object(get_method_metadata(method).definition)
            return


@implements("System.Exception::PrepareForForeignExceptionRaise")
def keep_trace_in_next_throw() -> None:
    get_context().keeps_trace = True


@implements("System.Exception::IsImmutableAgileException")
def is_preallocated() -> bool:
    return False


@implements("ExceptionNative_GetMessageFromNativeResources")
def get_default_message(kind: I32, result: Ptr[str]) -> None:
    if kind == _THREAD_ABORT:
        result[0] = "Thread was being aborted."
    elif kind == _THREAD_INTERRUPTED:
        result[0] = "Thread was interrupted from a waiting state."
    else:
        result[0] = "Insufficient memory to continue the execution of the program."


@native
def _find_marked_caller(mark: Ptr[I32]) -> MethodHandle:
    """Return the calling method that the `StackCrawlMark` `mark` selects, or NULL if there is no caller.

    If the stack is too short, return the outermost caller. The mark is a local variable of a method that is never
    inlined. Its value is 1 for that method's caller, and 2 for the caller's caller. Inlined callers are counted, so
    that the result is the same at every tier. Reflection invocation frames are skipped.
    """
    walk, remaining, caller = allocate_local(StackWalk), mark[0], cast(MethodHandle, NULL)
    begin_walk(walk, get_frame_address())
    while walk.frame and walk.frame < cast(int, mark):  # Stop in the frame that contains `mark`.
        advance_stack_walk(walk)
    while address := advance_stack_walk(walk):
        compiled_method, frame = find_compiled_method(address), find_innermost_frame(address)
        while True:  # A thunk has no method handle, but may contain inlined methods.
            if (method := get_frame_method(frame, compiled_method)) and not is_invocation_frame(method):
                caller, remaining = method, remaining - 1
                if remaining <= 0:
                    return caller
            if not (frame := get_outer_frame(frame)):
                break
    return caller


@implements("MethodBase_GetCurrentMethod")
def get_current_method(mark: Ptr[I32]) -> MethodHandle:
    method = _find_marked_caller(mark)
    return get_method_metadata(method).definition if method else NULL


@implements("AssemblyNative_GetExecutingAssembly")
def get_executing_assembly(mark: Ptr[I32], result: Ptr[object]) -> None:
    result[0] = find_marked_assembly(mark)


@native
def find_marked_assembly(mark: Ptr[I32]) -> object:
    method = _find_marked_caller(mark) if mark else NULL
    return get_assembly_object(
        query_type_metadata(get_method_metadata(method).owner).module if method else domain.program.assembly
    )
