"""Native library probing. It calls no managed code, since managed code itself depends on P/Invokes."""

from typing import Annotated, cast

from domicile.native.declarations import c_function, native
from domicile.native.primitives import I32, NULL, U8, Embedded, Ptr, Struct, allocate_local_bytes, external
from domicile.runtime.domain import domain
from domicile.runtime.libc import snprintf, strcmp, strlen, strstr
from domicile.runtime.threading.threads import leave_native_state, transition_to_native

_PATH_BYTES = 4096 + 1  # Exceeds PATH_MAX, so that a truncated path fails to open.
_ERROR_BYTES = 8192
_RTLD_LAZY = 1
_SLASH, _DOT = ord("/"), ord(".")


class LibrarySearch(Struct):
    assembly_directory: bytes  # Probed after the application's native library directories, unless NULL.
    skips_system: bool
    errors: Annotated[Ptr[U8], Embedded(_ERROR_BYTES)]  # The `dlerror` messages, one per line.


@c_function
def dlopen(path: bytes, flags: I32) -> int:
    external()


@c_function
def dlclose(library: int) -> I32:
    external()


@c_function
def dlsym(library: int, name: bytes) -> int:
    external()


@c_function
def dlerror() -> bytes:
    external()


@native
def open_path(search: LibrarySearch, path: bytes) -> int:
    """Open the native library at `path` and return its handle, or append the error to `search` and return 0.

    The call runs in native state, because the library's constructors may run for any length of time.
    """
    frame = transition_to_native()
    library = dlopen(path if strcmp(path, b"libc") else b"libc.so.6", _RTLD_LAZY)  # `libc.so` is a linker script.
    leave_native_state(frame)
    errors = cast(bytes, search.errors)
    if not library and strstr(errors, reason := dlerror()) is NULL:
        used = strlen(errors)
        snprintf(cast(bytes, search.errors + used), _ERROR_BYTES - used, b"%s\n", reason)
    return library


@native
def close_library(library: int) -> int:
    """Close `library`, and return the status of `dlclose`.

    The call runs in native state, so collections do not wait for the library's destructors.
    """
    frame = transition_to_native()
    status = dlclose(library)
    leave_native_state(frame)
    return status


@native
def _open_in_directory(search: LibrarySearch, directory: bytes, prefix: bytes, name: bytes, suffix: bytes) -> int:
    path = cast(bytes, allocate_local_bytes(_PATH_BYTES))
    snprintf(path, _PATH_BYTES, b"%s%s%s%s%s", directory, b"/" if directory[0] else b"", prefix, name, suffix)
    return open_path(search, path)


@native
def _open_variant(search: LibrarySearch, prefix: bytes, name: bytes, suffix: bytes) -> int:
    for directory in domain.program.native_directories:
        if library := _open_in_directory(search, directory, prefix, name, suffix):
            return library
    is_absolute, assembly_directory = name[0] == _SLASH, search.assembly_directory
    if (
        assembly_directory is not NULL
        and not is_absolute
        and (library := _open_in_directory(search, assembly_directory, prefix, name, suffix))
    ):
        return library
    return _open_in_directory(search, b"", prefix, name, suffix) if is_absolute or not search.skips_system else 0


@native
def _open_with_suffix(search: LibrarySearch, name: bytes, suffix: bytes) -> int:
    library = _open_variant(search, b"", name, suffix)
    return library or (_open_variant(search, b"lib", name, suffix) if strstr(name, b"/") is NULL else 0)


@native
def open_library(search: LibrarySearch, name: bytes) -> int:
    """Open the library `name` from the locations that `search` selects, and return its handle, or 0 on failure.

    The name is probed with and without `lib` and `.so`, in CoreCLR's order.
    """
    if name[0] == _SLASH:
        return _open_variant(search, b"", name, b"")
    suffix = strstr(name, b".so")
    if suffix is not NULL and suffix[3] in (0, _DOT):
        return _open_with_suffix(search, name, b"") or _open_with_suffix(search, name, b".so")
    return _open_with_suffix(search, name, b".so") or _open_with_suffix(search, name, b"")
