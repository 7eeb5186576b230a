"""P/Invoke binding, its library resolution callbacks, and `NativeLibrary`."""

from typing import NoReturn, cast

from domicile.compiler.interop.marshal_as import UNSPECIFIED
from domicile.corelib.reflection.objects import get_assembly_object
from domicile.native.context import PInvokeImport
from domicile.native.declarations import calls, helper, implements, inline, native, query
from domicile.native.objects import MethodHandle, ModuleHandle
from domicile.native.primitives import (
    I32,
    U16,
    U32,
    Ptr,
    allocate_local,
    call_c,
    external,
    get_data_pointer,
    keep_alive,
    unlikely,
)
from domicile.runtime.arenas import find_collectible_arena
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.native_blocks import native_blocks
from domicile.runtime.libc import get_errno_pointer
from domicile.runtime.libraries import LibrarySearch, close_library, dlsym, open_library, open_path
from domicile.runtime.text import create_string_from_utf16, decode_c_string, encode_c_string
from domicile.runtime.throw_helpers import DllNotFoundException, EntryPointNotFoundException, InvalidOperationException
from domicile.runtime.unloading import register_arena_library, unregister_arena_library

_ASSEMBLY_DIRECTORY = 0x2
_CONTEXT = "System.Runtime.Loader.AssemblyLoadContext"


@query
def query_assembly_directory(module: ModuleHandle) -> bytes:
    """Return the directory of `module`, or NULL if it was not loaded from a file."""
    external()


@query
def query_search_path(module: ModuleHandle) -> int:
    """Return the value of the `DefaultDllImportSearchPathsAttribute` of `module`."""
    external()


@query
def query_pinvoke_import(method: MethodHandle) -> PInvokeImport:
    """Return the `PInvokeImport` of `method`, or NULL if `method` is not a P/Invoke.

    Throws if the signature of `method` cannot be marshaled.
    """
    external()


@calls("System.Runtime.InteropServices.NativeLibrary::LoadLibraryCallbackStub")
def _call_import_resolver(name: str, assembly: object, has_search_path: bool, search_path: U32) -> int:
    external()


@calls(f"{_CONTEXT}::GetLoadContext")
def _get_load_context(assembly: object) -> object:
    external()


@calls(f"{_CONTEXT}::LoadUnmanagedDll")
def _load_unmanaged_dll(context: object, name: str) -> int:
    external()


@calls(f"{_CONTEXT}::GetResolvedUnmanagedDll")
def _raise_resolving_event(context: object, assembly: object, name: str) -> int:
    external()


@native
def _throw_not_found(search: LibrarySearch, name: str) -> NoReturn:
    raise DllNotFoundException(
        f"Unable to load shared library '{name}' or one of its dependencies. In order to help diagnose loading "
        "problems, consider using a tool like strace. If you're using glibc, consider setting the LD_DEBUG "
        f"environment variable: \n{decode_c_string(cast(bytes, search.errors))}"
    )


@native
def _resolve_library(module: ModuleHandle, name: str, search_path: int, search: LibrarySearch) -> int:
    """Load the native library `name` for `module`, trying the load context, `search_path`, then the resolve event.

    `search_path` holds `DllImportSearchPath` flags, and `search` collects the errors of the failed attempts.
    """
    assembly = get_assembly_object(module)
    context = _get_load_context(assembly)
    if library := _load_unmanaged_dll(context, name):
        return library
    if search_path & _ASSEMBLY_DIRECTORY:
        search.assembly_directory = query_assembly_directory(module)
    search.skips_system = search_path == _ASSEMBLY_DIRECTORY
    encoded = encode_c_string(name)
    library = open_library(search, cast(bytes, get_data_pointer(encoded)))
    keep_alive(encoded)
    if library and (arena := find_collectible_arena(cast(int, module))):
        register_arena_library(arena, library)
    return library or _raise_resolving_event(context, assembly, name)


@native
def _bind_pinvoke(pinvoke: PInvokeImport) -> None:
    saved_errno, search = get_errno_pointer()[0], allocate_local(LibrarySearch)
    if module := pinvoke.module:
        native_blocks.may_be_shared = True
        name, path = decode_c_string(pinvoke.library), pinvoke.search_path
        library = _call_import_resolver(name, get_assembly_object(module), path != UNSPECIFIED, path)
        library = library or _resolve_library(module, name, path, search)
    else:
        library = open_library(search, pinvoke.library)
    if not library:
        _throw_not_found(search, decode_c_string(pinvoke.library))
    override = call_c(host_state.rebind, pinvoke.entry_point) if host_state.rebind else 0
    pinvoke.address = override or dlsym(library, pinvoke.entry_point)
    if not pinvoke.address:
        raise EntryPointNotFoundException(
            f"Unable to find an entry point named '{decode_c_string(pinvoke.entry_point)}' in shared library "
            f"'{decode_c_string(pinvoke.library)}'."
        )
    get_errno_pointer()[0] = saved_errno


@helper
@inline
def get_pinvoke_target(pinvoke: PInvokeImport) -> int:
    if unlikely(not pinvoke.address):
        _bind_pinvoke(pinvoke)
    return pinvoke.address


@implements("MarshalNative_Prelink")
def prelink_pinvoke(method: MethodHandle) -> None:
    if pinvoke := query_pinvoke_import(method):
        get_pinvoke_target(pinvoke)


@implements("NativeLibrary_LoadByName")
def load_library_by_name(
    name: Ptr[U16], module: ModuleHandle, has_search_path: I32, search_path: U32, throw_on_error: I32
) -> int:
    search = allocate_local(LibrarySearch)
    library = _resolve_library(
        module, create_string_from_utf16(name), search_path if has_search_path else query_search_path(module), search
    )
    if throw_on_error and not library:
        _throw_not_found(search, create_string_from_utf16(name))
    return library


@implements("NativeLibrary_LoadFromPath")
def load_library_from_path(path: Ptr[U16], throw_on_error: I32) -> int:
    search, encoded = allocate_local(LibrarySearch), encode_c_string(create_string_from_utf16(path))
    library = open_path(search, cast(bytes, get_data_pointer(encoded)))
    keep_alive(encoded)
    if throw_on_error and not library:
        _throw_not_found(search, create_string_from_utf16(path))
    return library


@implements("NativeLibrary_GetSymbol")
def find_symbol(library: int, name: Ptr[U16], throw_on_error: I32) -> int:
    native_blocks.may_be_shared = True
    address = dlsym(library, cast(bytes, get_data_pointer(encode_c_string(create_string_from_utf16(name)))))
    if throw_on_error and not address:
        raise EntryPointNotFoundException(
            f"Unable to find an entry point named '{create_string_from_utf16(name)}' in shared library."
        )
    return address


@implements("NativeLibrary_FreeLib")
def free_library(library: int) -> None:
    unregister_arena_library(library)
    if close_library(library):
        raise InvalidOperationException
