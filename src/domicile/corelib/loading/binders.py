"""Binders: the native state of an `AssemblyLoadContext`, from creation to unloading."""

from typing import cast

from domicile.native.declarations import bootstrap, calls, declare_state, implements, inline, managed, native, request
from domicile.native.objects import ModuleHandle
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Managed,
    Ptr,
    Struct,
    external,
    get_char_pointer,
    get_function_address,
)
from domicile.runtime.arenas import allocate_with_owner, find_arena, find_collectible_arena, release_arena
from domicile.runtime.gc.handles import GcHandle, free_handle
from domicile.runtime.throw_helpers import ArgumentException, InvalidOperationException
from domicile.runtime.unloading import register_arena_library

# Sentinel values that CoreLib stores instead of a binder's address.
_DEFAULT, _UNLOADED = 0, -1
_SLASH = ord("/")


@managed("System.Runtime.Loader.AssemblyLoadContext")
class AssemblyLoadContext(Managed):
    _nativeAssemblyLoadContext: int
    _unloading: object


class LoadedAssembly(Struct):
    module: ModuleHandle
    next: LoadedAssembly


class Binder(Struct):
    """The native state of one load context, allocated among the roots of its arena."""

    handle: GcHandle  # A handle to the `AssemblyLoadContext`; weak if the context is collectible.
    unloading: object  # A reference to the context, set when unloading begins.
    newest: LoadedAssembly


default_binder = declare_state(Binder)


@request
def open_context(is_collectible: bool) -> Binder:
    external()


@calls("System.Runtime.Loader.AssemblyLoadContext::get_Default")
def _get_default_context() -> AssemblyLoadContext:
    external()


@calls("System.ArgumentException::ThrowIfNullOrEmpty")
def _throw_if_null_or_empty(argument: str, name: str) -> None:
    external()


@calls("System.Runtime.InteropServices.NativeLibrary::Load(String)")
def _load_library(path: str) -> int:
    external()


@native
def decode_binder(address: int) -> Binder:
    if address == _UNLOADED:
        raise InvalidOperationException("AssemblyLoadContext is unloading or was already unloaded.")
    return default_binder if address == _DEFAULT else cast(Binder, address)


@inline
def get_module_binder(module: ModuleHandle) -> Binder:
    return cast(Binder, module.binder) or default_binder


@native
def get_load_context(binder: Binder) -> AssemblyLoadContext:
    return _get_default_context() if binder is default_binder else cast(AssemblyLoadContext, binder.handle.target)


@inline
def is_collectible(binder: Binder) -> bool:
    return find_collectible_arena(cast(int, binder)) is not NULL


@bootstrap
def _detach_context(binder_slot: Ptr[Binder]) -> None:
    """Mark the managed context of `binder_slot` as unloaded and free its handle. The context may outlive its binder."""
    handle = binder_slot[0].handle
    if handle.target:
        cast(AssemblyLoadContext, handle.target)._nativeAssemblyLoadContext = _UNLOADED
    free_handle(handle)


@implements("AssemblyNative_InitializeAssemblyLoadContext")
def create_binder(handle: GcHandle, is_default: I32, collectible: I32) -> int:
    if not is_default:
        return cast(int, _allocate_binder(handle, bool(collectible)))
    default_binder.handle = handle
    return _DEFAULT


@native
def _allocate_binder(handle: GcHandle, collectible: bool) -> Binder:
    binder = open_context(collectible)
    binder.handle = handle
    cast(Ptr[Binder], allocate_with_owner(cast(int, binder), WORD_BYTES, get_function_address(_detach_context)))[0] = (
        binder
    )
    return binder


@implements("AssemblyNative_PrepareForAssemblyLoadContextRelease")
def begin_binder_unload(binder: Binder, strong_handle: GcHandle) -> None:
    """Start unloading `binder`, and replace `strong_handle` with an arena root.

    Code in the load context may still need the context's callbacks, but the context must not keep that code alive.
    """
    binder.unloading = cast(object, strong_handle.target)
    free_handle(strong_handle)
    if is_collectible(binder):
        release_arena(find_arena(cast(int, binder)))


@implements("System.Runtime.Loader.AssemblyLoadContext::LoadUnmanagedDllFromPath")
def load_library(context: AssemblyLoadContext, path: str) -> int:
    """Load the native library at `path`, and register the library to be closed when `context` unloads.

    CoreLib's implementation never closes the library.
    """
    _throw_if_null_or_empty(path, "unmanagedDllPath")
    if get_char_pointer(path)[0] != _SLASH:
        raise ArgumentException(f'Path "{path}" is not an absolute path.', "unmanagedDllPath")
    library = _load_library(path)
    if arena := find_collectible_arena(context._nativeAssemblyLoadContext):
        register_arena_library(arena, library)
    return library


@implements("AssemblyNative_GetLoadContextForAssembly")
def get_context_handle(module: ModuleHandle) -> GcHandle:
    return get_module_binder(module).handle


@implements("System.Runtime.Loader.AssemblyLoadContext::IsTracingEnabled")
def is_tracing() -> bool:
    return False


@implements("MultiCoreJIT_InternalSetProfileRoot", "MultiCoreJIT_InternalStartProfile")
def ignore_startup_profile() -> None:
    """Ignore a startup profiling request, since saved images already serve that purpose for every program."""
