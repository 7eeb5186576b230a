"""Stack walking by frame pointers, and lookup of the code that contains a return address."""

from typing import NoReturn, cast

from domicile.native.arenas import OWNER_SHIFT
from domicile.native.context import CallSites, CodeHeader, CodeRange, InlineFrame, NativeFrame, get_context
from domicile.native.declarations import bootstrap, inline
from domicile.native.objects import Entry
from domicile.native.primitives import (
    NULL,
    Ptr,
    Struct,
    allocate_local,
    atomic_load,
    call_c,
    get_frame_address,
    is_below,
    take_address,
)
from domicile.runtime.arenas import arenas, find_arena
from domicile.runtime.control.host_state import host_state
from domicile.runtime.domain import region
from domicile.runtime.libc import STANDARD_ERROR, abort, dprintf, strstr

_MAX_PRINTED_FRAMES = 200
_RUNTIME_NAME_PREFIX = b"runtime "  # The display names of native Python functions start with this.


class StackWalk(Struct):
    frame: int  # A frame of compiled code, or 0 at the end of the stack.
    native_frame: NativeFrame


@inline
@bootstrap
def is_compiled_code(address: int) -> bool:
    return is_below(address - region.stubs, region.code_end - region.stubs)


@inline
@bootstrap
def begin_walk(walk: StackWalk, frame: int) -> None:
    """Initialise the stack walk `walk` at `frame`, which belongs to the calling thread."""
    walk.frame = frame
    walk.native_frame = get_context().native_frame


@bootstrap
def advance_stack_walk(walk: StackWalk) -> int:
    """Advance `walk` to the next frame of compiled code, and return the return address, or 0 after the last frame."""
    while walk.frame:
        frame = cast(Ptr[int], walk.frame)
        if is_compiled_code(frame[1]):
            walk.frame = frame[0]
            return frame[1]
        # Foreign frames need not keep frame pointers.
        while walk.native_frame and walk.native_frame.frame <= walk.frame:
            walk.native_frame = walk.native_frame.previous
        walk.frame = walk.native_frame.frame if walk.native_frame else 0
    return 0


@bootstrap
def find_code_range(return_address: int) -> CodeRange:
    if find_arena(return_address - 1):
        return cast(CodeRange, region.base + arenas.code_ranges[return_address - 1 - region.base >> OWNER_SHIFT])
    offset, low, high = return_address - region.base, 0, atomic_load(take_address(region.code_count))
    while low < high:
        middle = low + high >> 1
        if region.code_map[middle].start < offset:
            low = middle + 1
        else:
            high = middle
    return region.code_map[low - 1] if low else NULL


@bootstrap
def find_method_entry(return_address: int) -> Entry:
    """Return the stub of the code that contains `return_address`, or NULL for bootstrap code."""
    code = find_code_range(return_address)
    return cast(Entry, region.base + code.stub if code and code.stub else 0)


@bootstrap
def find_innermost_frame(return_address: int) -> InlineFrame:
    """Return the innermost inline frame at `return_address`, or NULL if its code has no call site table."""
    if not is_compiled_code(return_address) or not find_method_entry(return_address):
        return cast(InlineFrame, NULL)
    start, frame_record = region.base + find_code_range(return_address).start, 0
    if table := cast(CodeHeader, start).sites:
        sites = cast(CallSites, start + table)
        for index in range(sites.count):
            if start + sites.entries[index].call < return_address:
                frame_record = start + sites.entries[index].frame
    return cast(InlineFrame, frame_record)


@inline
@bootstrap
def get_outer_frame(frame: InlineFrame) -> InlineFrame:
    """Return the frame into which `frame` was inlined, or NULL if `frame` is NULL or was not inlined."""
    return cast(InlineFrame, cast(int, frame) + frame.caller if frame and frame.caller else 0)


@bootstrap
def print_frame(return_address: int) -> None:
    if code := find_code_range(return_address):
        dprintf(STANDARD_ERROR, b"   at %s\n", region.base + code.display_name)


@bootstrap
def _is_runtime_code(return_address: int) -> bool:
    code = find_code_range(return_address)
    return (
        not code
        or strstr(display_name := cast(bytes, region.base + code.display_name), _RUNTIME_NAME_PREFIX) is display_name
    )


@bootstrap
def print_trace(walk: StackWalk, *, shows_runtime: bool) -> None:
    """Print the remaining frames of `walk`, including the runtime's own frames only if `shows_runtime`.

    This uses neither the heap nor the engine, so it works during a crash.
    """
    previous, repeat_count, printed_count = 0, 0, 0
    while printed_count < _MAX_PRINTED_FRAMES:
        address = advance_stack_walk(walk)
        if address == previous and address:
            repeat_count += 1
            continue
        if address and not shows_runtime and _is_runtime_code(address):
            continue
        if repeat_count:
            dprintf(STANDARD_ERROR, b"   (repeated %ld more times)\n", repeat_count)
        if not address:
            return
        print_frame(address)
        previous, repeat_count, printed_count = address, 0, printed_count + 1


@bootstrap
def print_current_trace() -> None:
    """Print the calling thread's managed frames."""
    walk = allocate_local(StackWalk)
    begin_walk(walk, get_frame_address())
    print_trace(walk, shows_runtime=False)


@bootstrap
def abort_with_trace(message: bytes) -> NoReturn:
    if host_state.on_fatal:
        call_c(host_state.on_fatal, get_context(), message)
    dprintf(STANDARD_ERROR, b"%s\n", message)
    print_current_trace()
    abort()
