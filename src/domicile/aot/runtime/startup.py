"""Starts a binary's domain, and locates its files relative to its current path."""

from typing import cast

from domicile.aot.runtime.initializer import EmbeddedLibrary, binary
from domicile.aot.runtime.substitution_registry import substitute_function
from domicile.corelib.protection.caller_trust import get_new_code_trust
from domicile.corelib.startup import call_startup_hooks, initialize_domain, run_program
from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state, native
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    external,
    get_data_pointer,
)
from domicile.runtime.crashes import ignore_broken_pipes, install_crash_handlers
from domicile.runtime.domain import allocate_native_memory, report_fatal_error
from domicile.runtime.exceptions import abort_on_unhandled_exception
from domicile.runtime.libc import Mutex, memfd_create, pthread_mutex_lock, pthread_mutex_unlock, snprintf, strcmp, write
from domicile.runtime.libraries import dlopen
from domicile.runtime.text import decode_c_string
from domicile.runtime.threading.threads import ReversePInvokeFrame, enter_managed_state, get_or_attach_context
from domicile.runtime.throw_helpers import NotSupportedException
from domicile.typesystem.trust import TrustLevel

BASE_DIRECTORY_INDEX = 0  # An index into the program's properties.
EXECUTABLE = b"/proc/self/exe"
_PATH_BYTES = 4096
_CLOSE_ON_EXEC = 1
_SLASH = ord("/")


class BinaryLocation(Struct):
    """The binary's path and directory, held as GC roots because the `Program` references these strings."""

    path: str
    directory: str
    extraction_lock: Inline[Mutex]


binary_location = declare_state(BinaryLocation)


@c_function
def realpath(path: bytes, resolved: int) -> bytes:
    external()


@c_function
def strrchr(text: bytes, character: I32) -> Ptr[U8]:
    external()


@native
def set_base_directory(file: bytes) -> None:
    """Make the directory of `file` the base directory and the native library search directory."""
    program, path = binary.program, realpath(file, allocate_native_memory(_PATH_BYTES))
    if path is NULL:
        report_fatal_error(b"Cannot resolve the directory that contains this binary.")
    strrchr(path, _SLASH)[1] = 0
    get_data_pointer(program.property_values)[BASE_DIRECTORY_INDEX] = binary_location.directory = decode_c_string(path)
    get_data_pointer(program.native_directories)[0] = path
    # As under .NET's own launcher, the command line starts with the assembly, and `ProcessPath` gives the binary.
    program.path = binary_location.path = binary_location.directory + program.path


@c_entry
def main(argument_count: I32, arguments: Ptr[bytes]) -> I32:
    initialize_domain(binary.program, max(argument_count - 1, 0), arguments + 1)
    install_crash_handlers()
    ignore_broken_pipes()
    set_context(get_or_attach_context())
    enter_managed_state(allocate_local(ReversePInvokeFrame))
    try:
        set_base_directory(EXECUTABLE)
        run_program(binary.program)
    finally:
        abort_on_unhandled_exception()


@bootstrap
def _load_embedded_library(library: EmbeddedLibrary, flags: I32) -> int:
    """Copy `library` to a memory file, and `dlopen` that file with `flags`.

    The file descriptor stays open, because the loader would treat a later file with the same descriptor number as
    already loaded.
    """
    descriptor, path = memfd_create(library.file_name, _CLOSE_ON_EXEC), cast(bytes, allocate_local_bytes(_PATH_BYTES))
    if descriptor < 0 or write(descriptor, library.content, library.size) != library.size:
        report_fatal_error(b"Cannot unpack one of the framework's native libraries.")
    snprintf(path, _PATH_BYTES, b"/proc/self/fd/%ld", descriptor)
    return dlopen(path, flags)


@substitute_function(dlopen)
@bootstrap
def open_library_or_embedded(path: bytes, flags: I32) -> int:
    """Open the embedded library that has the file name of `path`, or else `path`, with the `dlopen` `flags`.

    A static library embeds the framework's libraries, since the program that links it may be installed anywhere.
    """
    slash = cast(Ptr[U8], strrchr(path, _SLASH) if path is not NULL else NULL)
    for library in binary.libraries:
        if slash and not strcmp(cast(bytes, slash + 1), library.file_name):
            pthread_mutex_lock(binary_location.extraction_lock)
            library.handle = library.handle or _load_embedded_library(library, flags)
            pthread_mutex_unlock(binary_location.extraction_lock)
            return library.handle
    return dlopen(path, flags)


@substitute_function(call_startup_hooks)
def reject_startup_hooks() -> None:
    raise NotSupportedException(
        "A built binary cannot load the assemblies of DOTNET_STARTUP_HOOKS or STARTUP_HOOKS. Unset them, or build it "
        "with System.StartupHookProvider.IsSupported set to false."
    )


@substitute_function(get_new_code_trust)
def get_full_trust_level() -> int:
    """Return the trusted level, since a binary has no host protection."""
    return TrustLevel.TRUSTED
