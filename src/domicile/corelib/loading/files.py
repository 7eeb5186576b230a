"""Loads an assembly from a file or from bytes. The engine copies the content, so the source need not outlive the
call.
"""

from typing import cast

from domicile.corelib.loading.binders import Binder, LoadedAssembly, decode_binder, default_binder, get_load_context
from domicile.corelib.loading.failures import LoadFailure, create_load_exception
from domicile.corelib.loading.loaded_assemblies import publish_assembly
from domicile.corelib.protection.caller_trust import get_new_code_trust
from domicile.corelib.reflection.assemblies import NameParts, query_assembly_identity
from domicile.corelib.reflection.errors import BadImageFormatException, FileLoadException
from domicile.native.declarations import implements, native, request
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.objects import ModuleHandle
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    Ptr,
    Struct,
    allocate_local,
    compare_exchange,
    external,
    get_struct_size,
    keep_alive,
    take_address,
)
from domicile.runtime.arenas import allocate_with_owner
from domicile.runtime.control.manager_calls import call_host_manager, event_subscriptions
from domicile.runtime.libc import free
from domicile.runtime.text import call_to_string, create_string_from_utf16, decode_and_free_utf8
from domicile.typesystem.trust import TrustLevel


class LoadRequest(Struct):
    binder: Binder  # NULL for the default context.
    context_name: str  # Used in error messages.
    path: str  # NULL to load from `content` and `symbols`.
    content: int
    size: int
    symbols: int
    symbols_size: int
    is_trusted: bool
    # The engine fills these in.
    is_new: bool
    display_name: bytes  # Set if the name is already loaded. The caller frees it.


class HostLoadRequest(LoadRequest):
    """A request to the host's `assemblies` manager, whose adapter sets `content`. The caller frees `content`."""

    name: str
    culture: str
    parts: NameParts


@request
def open_assembly(load_request: LoadRequest) -> int:
    """Load the assembly that `load_request` describes. Return a `ModuleHandle` or a `LoadFailure`."""
    external()


@native
def _load_assembly(binder: Binder, load_request: LoadRequest) -> object:
    if binder is not default_binder:
        load_request.binder, load_request.context_name = binder, call_to_string(get_load_context(binder))
    load_request.is_trusted = get_new_code_trust() == TrustLevel.TRUSTED
    status, path = open_assembly(load_request), load_request.path
    if status == LoadFailure.DUPLICATE_NAME:
        name = decode_and_free_utf8(load_request.display_name)
        raise FileLoadException(
            f"Could not load file or assembly '{name}'. Assembly with same name is already loaded", name
        )
    if status == LoadFailure.BAD_IMAGE:
        detail = "" if path is NULL else f" The format of the file '{path}' is invalid."
        raise BadImageFormatException(f"Bad IL format.{detail}", path)
    if status < 0:
        raise create_load_exception(path, status, NULL)
    module = cast(ModuleHandle, status)
    if load_request.is_new:
        loaded = cast(LoadedAssembly, allocate_with_owner(cast(int, binder), get_struct_size(LoadedAssembly), 0))
        module.binder, loaded.module = cast(int, load_request.binder), module
        while (newest := compare_exchange(take_address(binder.newest), loaded.next, loaded)) is not loaded.next:
            loaded.next = newest
        if event_subscriptions.assemblies:
            name = create_string_from_utf16(query_assembly_identity(module).parts.name)
            call_host_manager(Callback.EVENTS_ASSEMBLY, cast(int, name), cast(int, path), 0)
            keep_alive(name)
    return publish_assembly(module)


@native
def load_assembly_from_host(requested: NameParts) -> object:
    """Load the assembly `requested` from the host's `assemblies` manager into the default load context.

    Return NULL if the manager does not provide the assembly.
    """
    load_request = allocate_local(HostLoadRequest)
    load_request.name, load_request.culture, load_request.parts = (
        create_string_from_utf16(requested.name),
        create_string_from_utf16(requested.culture),
        requested,
    )
    try:
        return (
            _load_assembly(default_binder, load_request)
            if call_host_manager(Callback.ASSEMBLIES_PROVIDE, cast(int, load_request), 0, 0) == CallbackResult.TRUE
            else NULL
        )
    finally:
        free(load_request.content)


@native
def load_into_default_context(path: str) -> object:
    load_request = allocate_local(LoadRequest)
    load_request.path = path
    return _load_assembly(default_binder, load_request)


@implements("AssemblyNative_LoadFromPath")
def load_assembly_from_path(binder: int, path: Ptr[U16], native_image: int, result: Ptr[object]) -> None:
    load_request = allocate_local(LoadRequest)
    load_request.path = create_string_from_utf16(path)
    result[0] = _load_assembly(decode_binder(binder), load_request)


@implements("AssemblyNative_LoadFromStream")
def load_assembly_from_bytes(
    binder: int, content: int, size: I32, symbols: int, symbols_size: I32, result: Ptr[object]
) -> None:
    load_request = allocate_local(LoadRequest)
    load_request.content, load_request.size, load_request.symbols, load_request.symbols_size = (
        content,
        size,
        symbols,
        symbols_size,
    )
    result[0] = _load_assembly(decode_binder(binder), load_request)
