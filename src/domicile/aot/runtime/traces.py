"""Formats stack traces from the display names in the code map.

CoreLib's formatter would need reflection over every method.
"""

from typing import cast

from domicile.aot.runtime.substitution_registry import substitute_function
from domicile.corelib.reflection.methods import query_entry_method
from domicile.corelib.reflection.stack_traces import SourceLine, capture_trace, query_source_lines
from domicile.native.declarations import c_function, calls, managed, native, query
from domicile.native.objects import MethodHandle
from domicile.native.primitives import (
    NULL,
    U8,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_data_pointer,
    get_frame_address,
    keep_alive,
    take_address,
)
from domicile.runtime.domain import region, report_fatal_error
from domicile.runtime.exceptions import ENDS_FOREIGN_TRACE
from domicile.runtime.libc import fclose, free
from domicile.runtime.stacks import (
    find_code_range,
    find_innermost_frame,
    find_method_entry,
    get_outer_frame,
    is_compiled_code,
)
from domicile.runtime.text import decode_c_string, encode_utf8

_FOREIGN_TRACE_SEPARATOR = b"--- End of stack trace from previous location ---"


class FrameFlags:
    """The flags in the byte that precedes a frame name."""

    MANAGED = 1
    HIDDEN = 2  # The frame is omitted from a trace, unless it is the last frame.
    ASYNC = 4


@managed("System.Exception")
class ExceptionTraceFields(Managed):
    _stackTrace: object
    _remoteStackTraceString: str


class TracePrinter(Struct):
    file: int
    buffer: int
    size: int
    previous_flags: int  # The `FrameFlags` of the previous method.
    has_begun: bool


@query
def get_inlined_frame_name(method: MethodHandle) -> bytes:
    """Return the `FrameFlags` byte of the inlined `method`, followed by its frame name."""
    external()


@c_function
def open_memstream(buffer: Ptr[int], size: Ptr[int]) -> int:
    external()


@c_function
def fprintf(file: int, template: bytes, *arguments: object) -> None:
    external()


@calls("System.Exception::CanSetRemoteStackTrace")
def _can_set_remote_trace(exception: ExceptionTraceFields) -> bool:
    external()


@native
def _find_frame_name(trace_entry: int) -> Ptr[U8]:
    """Return the frame name for the address in `trace_entry`, or NULL for the runtime's own code."""
    address = trace_entry & ~ENDS_FOREIGN_TRACE
    code = find_code_range(address) if is_compiled_code(address) else NULL
    frame_name = cast(Ptr[U8], region.base + code.display_name if code else 0)
    return frame_name if frame_name and frame_name[-1] & FrameFlags.MANAGED else NULL


@native
def _print_frame(printer: TracePrinter, frame_name: Ptr[U8], *, is_last: bool) -> bool:
    """Print `frame_name` with `printer` unless the frame is hidden, and return whether it was printed.

    `is_last` marks the last frame of the trace, which is never hidden.
    """
    printer.previous_flags = frame_name[-1] & ~FrameFlags.HIDDEN if is_last else frame_name[-1]
    if printer.previous_flags & FrameFlags.HIDDEN:
        return False
    fprintf(printer.file, b"%s   at %s", b"\n" if printer.has_begun else b"", frame_name)
    printer.has_begun = True
    return True


@native
def _print_line_number(printer: TracePrinter, method: MethodHandle, il_offset: int) -> None:
    best_line = cast(SourceLine, NULL)
    for line in query_source_lines(method):
        best_line = line if line.il_offset <= il_offset else best_line
    if best_line:
        path = encode_utf8(best_line.file)
        fprintf(printer.file, b" in %.*s:line %ld", len(path), get_data_pointer(path), best_line.line)
        keep_alive(path)


@native
def _print_frames(printer: TracePrinter, address: int, *, is_last: bool) -> None:
    """Print with `printer` the method and the inlined methods that are active at the return address `address`.

    `is_last` means that `address` is the last one in the trace.
    """
    frame = find_innermost_frame(address)
    if not frame:
        _print_frame(printer, _find_frame_name(address), is_last=is_last)
    while frame:
        method = cast(MethodHandle, cast(int, frame) + frame.method) if frame.method else NULL
        frame_name = cast(Ptr[U8], get_inlined_frame_name(method)) + 1 if method else _find_frame_name(address)
        if _print_frame(printer, frame_name, is_last=is_last and not frame.caller):
            _print_line_number(printer, method or query_entry_method(find_method_entry(address)), frame.il_offset)
        frame = get_outer_frame(frame)


@native
def _format_trace(trace: list[int]) -> str:
    printer, last = allocate_local(TracePrinter), trace[0]
    printer.file = open_memstream(take_address(printer.buffer), take_address(printer.size))
    if not printer.file:
        report_fatal_error(b"The runtime is out of native memory.")
    while last and not _find_frame_name(trace[last]):
        last -= 1
    for index in range(1, trace[0] + 1):
        if _find_frame_name(trace[index]):
            _print_frames(printer, trace[index] & ~ENDS_FOREIGN_TRACE, is_last=index == last)
        if trace[index] & ENDS_FOREIGN_TRACE and printer.previous_flags == FrameFlags.MANAGED:
            fprintf(printer.file, b"\n%s", _FOREIGN_TRACE_SEPARATOR)
            printer.previous_flags = 0
    fclose(printer.file)
    text = decode_c_string(cast(bytes, printer.buffer))
    free(printer.buffer)
    return text


@substitute_function("System.Exception::GetStackTrace")
def format_exception_trace(exception: ExceptionTraceFields) -> str:
    return "" if exception._stackTrace is NULL else _format_trace(cast(list[int], exception._stackTrace))


@substitute_function("System.Environment::get_StackTrace")
def format_current_trace() -> str:
    return _format_trace(capture_trace(get_frame_address()))


@substitute_function("System.Exception::SetCurrentStackTrace")
def set_current_trace(exception: ExceptionTraceFields) -> None:
    if _can_set_remote_trace(exception):
        exception._remoteStackTraceString = (
            f"{_format_trace(capture_trace(get_frame_address()))}\n{decode_c_string(_FOREIGN_TRACE_SEPARATOR)}\n"
        )
