"""Launch of a program from its saved image.

The caller attaches an engine only if the image lacks required code or data.
"""

import _signal
import os
import time

from domicile.shim import ffi
from domicile.shim.channel import is_request, read_request, receive_until_engine_needed
from domicile.shim.directories import resolve_real_path
from domicile.shim.images import MappedImage, compute_image_key, open_image


class ResumedProgram:
    """A program that is running from its saved image, and now needs an engine."""

    def __init__(self, image: MappedImage, pipe: tuple[int, int], native_arguments: object) -> None:
        self.image, self.pipe = image, pipe
        self.pending_messages: list[int] = []  # Read from `pipe`, but not yet handled.
        self._native_arguments = native_arguments  # The program may still read these.


def compute_program_key(path: str, gc_mode: str | None = None, deny: frozenset[str] = frozenset()) -> bytes:
    """Return the image key of the program at `path`, when run with `gc_mode` and the deny list `deny`.

    Symbolic links are resolved, since one file can appear in several directories, with different libraries in each.
    """
    return compute_image_key(f"{resolve_real_path(path)} {gc_mode} {sorted(deny)}")


def launch_program(entry: int, channel: int, program: int, arguments: list[str]) -> object:
    """Start the `Program` record at `program` with `arguments`, by calling the native function at `entry`.

    `channel` is the descriptor on which it sends requests to the engine. Return the native copy of `arguments`, which
    the caller must keep alive.
    """
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:  # A shell script's background job inherits SIG_IGN.
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # The program's handler or the default, not KeyboardInterrupt.
    # A file size limit must not kill the cache's writes. Python ignores the signal, but children would inherit that.
    _signal.signal(_signal.SIGXFSZ, lambda *_: None)
    native_arguments = ffi.make_c_string_array([os.fsencode(argument) for argument in arguments])
    ffi.call_function(entry, channel, program, len(arguments), native_arguments)
    return native_arguments


def exit_process(exit_code: int | None) -> None:
    """Exit with `exit_code`, or abort if it is None. The interpreter is not finalized, since managed threads still
    run.
    """
    if exit_code is None:
        os.abort()
    ffi.call_function("exit", exit_code & 0xFF)


def resume_program(key: bytes, arguments: list[str], *, warm: bool = False) -> ResumedProgram | None:
    """Run the program from the image `key` with `arguments` until it needs an engine.

    Return None if there is no such image. If the program terminates first, exit the process. If `warm` is true, return
    as soon as the program has started.
    """
    image = open_image(key)
    if not image:
        return None
    pipe = os.pipe()
    image.resume_runtime()
    native_arguments = launch_program(image.get_address("launch"), pipe[1], image.get_address("program"), arguments)
    program = ResumedProgram(image, pipe, native_arguments)
    if not warm:
        program.pending_messages = receive_until_engine_needed(pipe[0], time.monotonic())
    for kind, exit_code, *_ in map(read_request, filter(is_request, program.pending_messages)):
        if kind in (image.get_address("end"), image.get_address("abort")):
            exit_process(exit_code if kind == image.get_address("end") else None)
    return program
