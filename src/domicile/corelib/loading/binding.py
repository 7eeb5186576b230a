"""Resolves an assembly name through the program's callbacks, for `Assembly.Load` and for the compiler."""

from typing import cast

from domicile.corelib.loading.binders import (
    AssemblyLoadContext,
    Binder,
    decode_binder,
    default_binder,
    get_load_context,
    get_module_binder,
    is_collectible,
)
from domicile.corelib.loading.failures import LoadFailure, create_load_exception
from domicile.corelib.loading.files import load_assembly_from_host, load_into_default_context
from domicile.corelib.loading.loaded_assemblies import publish_assembly
from domicile.corelib.loading.probing import find_assembly_file
from domicile.corelib.reflection.assemblies import (
    ANY_VERSION,
    NameParts,
    create_assembly_name,
    query_assembly_identity,
    query_assembly_references,
)
from domicile.corelib.reflection.loader_allocators import COLLECTIBLE_REFERENCE_MESSAGE
from domicile.corelib.reflection.objects import RuntimeAssembly, are_names_equal, get_assembly_object
from domicile.corelib.reflection.stack_traces import find_marked_assembly
from domicile.native.context import Request
from domicile.native.declarations import calls, implements, native, query, request
from domicile.native.objects import ModuleHandle
from domicile.native.primitives import I32, NULL, Items, Ptr, atomic_load, external, get_char_pointer, take_address
from domicile.runtime.arenas import add_arena_root, arenas, find_collectible_arena
from domicile.runtime.control.manager_calls import managers
from domicile.runtime.domain import domain
from domicile.runtime.text import create_string_from_utf16, decode_c_string
from domicile.runtime.throw_helpers import ArgumentException, ManagedException, NotSupportedException

_CONTEXT = "System.Runtime.Loader.AssemblyLoadContext"


@query
def query_bindable_names(entry: ModuleHandle) -> Items[bytes]:
    """Return the simple names of the application and framework assemblies of `entry`."""
    external()


@query
def query_bindable_assembly(entry: ModuleHandle, index: int) -> ModuleHandle:
    external()


@request
def report_binding(pending_request: Request, module: ModuleHandle, failure: str) -> None:
    """Send the bind result for `pending_request` to the engine: the bound `module`, or the `failure`.

    If `module` and `failure` are both NULL, no assembly was found.
    """
    external()


@calls(f"{_CONTEXT}::ResolveUsingLoad")
def _resolve_using_load(context: AssemblyLoadContext, name: object) -> RuntimeAssembly:
    external()


@calls(f"{_CONTEXT}::ResolveSatelliteAssembly(AssemblyName)")
def _probe_for_satellite(context: AssemblyLoadContext, name: object) -> RuntimeAssembly:
    external()


@calls(f"{_CONTEXT}::ResolveUsingEvent")
def _raise_resolving_event(context: AssemblyLoadContext, name: object) -> RuntimeAssembly:
    external()


@calls(f"{_CONTEXT}::OnAssemblyResolve")
def _raise_assembly_resolve(requester: object, display_name: str) -> RuntimeAssembly:
    external()


@calls("System.Reflection.AssemblyName::get_FullName")
def _get_full_name(name: object) -> str:
    external()


@implements("AssemblyNative_InternalLoad")
def load_assembly_by_name(
    requested: NameParts,
    requester: Ptr[RuntimeAssembly],
    mark: Ptr[I32],
    throw_on_error: I32,
    context: Ptr[AssemblyLoadContext],
    result: Ptr[object],
) -> None:
    if not requested.name:
        raise ArgumentException("String cannot have zero length.")
    # As on CoreCLR, an unspecified culture is neutral and an unspecified key is empty.
    requested.culture = requested.culture or get_char_pointer("")
    requested.key = requested.key or get_char_pointer("")
    requesting_assembly = requester[0]
    if context[0]:
        binder, mark = decode_binder(context[0]._nativeAssemblyLoadContext), NULL
    # Without arenas there is only the default context, and no need to walk the stack.
    elif requesting_assembly or arenas.region_size:
        requesting_assembly = requesting_assembly or cast(RuntimeAssembly, find_marked_assembly(mark))
        binder = get_module_binder(requesting_assembly.m_assembly)
    else:
        binder = default_binder
    if module := _find_without_callbacks(binder, requested):
        result[0] = publish_assembly(module)
        return
    if mark and not requesting_assembly:
        requesting_assembly = cast(RuntimeAssembly, find_marked_assembly(mark))
    result[0] = _resolve_with_callbacks(binder, requested, requesting_assembly, bool(throw_on_error))


@native
def bind_reference(pending_request: Request) -> None:
    """Bind the assembly reference on which `pending_request` is blocked, and report the result to the engine.

    Never throws.
    """
    needed_by, module, failure = pending_request.needed_by, cast(ModuleHandle, NULL), cast(str, NULL)
    try:
        binder, requested = (
            get_module_binder(needed_by),
            query_assembly_references(needed_by)[pending_request.reference],
        )
        module = _find_without_callbacks(binder, requested)
        if not module and (
            assembly := _resolve_with_callbacks(binder, requested, get_assembly_object(needed_by), False)
        ):
            module = assembly.m_assembly
    except Exception as error:
        cause = cast(ManagedException, error)
        failure = f"{cause._message} {_get_exception_message(_get_inner_exception(cause))}"
    arena = find_collectible_arena(cast(int, needed_by))
    if arena and find_collectible_arena(cast(int, module)):
        add_arena_root(arena, cast(int, module))
    report_binding(pending_request, module, failure)


@calls("System.Exception::get_InnerException")
def _get_inner_exception(failure: ManagedException) -> ManagedException:
    external()


@native
def _get_exception_message(failure: ManagedException) -> str:
    return failure._message if failure else ""


@native
def _find_without_callbacks(binder: Binder, requested: NameParts) -> ModuleHandle:
    """Return the assembly that `requested` binds to in `binder` without running any callback, or NULL."""
    name, culture, loaded = (
        create_string_from_utf16(requested.name),
        create_string_from_utf16(requested.culture),
        atomic_load(take_address(binder.newest)),
    )
    while loaded:
        parts = query_assembly_identity(loaded.module).parts
        if are_names_equal(create_string_from_utf16(parts.name), name, True) and are_names_equal(
            create_string_from_utf16(parts.culture), culture, True
        ):
            return loaded.module if _satisfies_version(parts, requested) else NULL
        loaded = loaded.next
    if len(culture) or not (binder is default_binder or are_names_equal(name, "System.Private.CoreLib", True)):
        return cast(ModuleHandle, NULL)
    names = domain.program.assembly_names or query_bindable_names(domain.program.assembly)
    for index in range(len(names)):
        if are_names_equal(decode_c_string(names[index]), name, True):
            module = query_bindable_assembly(domain.program.assembly, index)
            return module if _satisfies_version(query_assembly_identity(module).parts, requested) else NULL
    return cast(ModuleHandle, NULL)


@native
def _satisfies_version(candidate: NameParts, requested: NameParts) -> bool:
    actual_version, requested_version = take_address(candidate.major), take_address(requested.major)
    for index in range(4):
        if actual_version[index] != requested_version[index]:
            return requested_version[index] == ANY_VERSION or actual_version[index] > requested_version[index]
    return True


@native
def _resolve_with_callbacks(
    binder: Binder, requested: NameParts, requester: object, throw_on_error: bool
) -> RuntimeAssembly:
    """Resolve `requested` through the load contexts of `binder`, then by raising `AssemblyResolve` for `requester`.

    A `FileNotFoundException` counts as no result. If there is no result, throw if `throw_on_error`, or else return
    NULL.
    """
    display_name, assembly = _get_full_name(create_assembly_name(requested)), cast(RuntimeAssembly, NULL)
    cause = cast(ManagedException, NULL)
    try:
        assembly = _resolve_in_contexts(binder, requested)
    except Exception as error:
        cause = cast(ManagedException, error)
    if not assembly and (not cause or cause._HResult == LoadFailure.NOT_FOUND):
        try:
            assembly = _resolve_with_domain_event(requester, display_name)
        except Exception as event_error:
            cause = cast(ManagedException, event_error)
    code = cause._HResult if cause else LoadFailure.NOT_FOUND
    if not assembly and (throw_on_error or code != LoadFailure.NOT_FOUND):
        raise create_load_exception(display_name, code, cause)
    return assembly


@native
def _resolve_in_contexts(binder: Binder, requested: NameParts) -> RuntimeAssembly:
    """Resolve the assembly name `requested` through the load context of `binder`, or return NULL.

    The order is CoreCLR's: `Load`, the default context, the satellite culture's directory, then `Resolving`.
    """
    is_satellite, assembly = requested.culture[0] != 0, cast(RuntimeAssembly, NULL)
    if managers.assemblies and binder is default_binder and (host_assembly := load_assembly_from_host(requested)):
        return cast(RuntimeAssembly, host_assembly)
    if binder is default_binder and not is_satellite and (probed_assembly := _probe_directories(requested)):
        return probed_assembly
    if not binder.handle and not is_satellite:  # The managed default context does not exist yet, so it has no handlers.
        return assembly
    context = get_load_context(binder)
    if binder is not default_binder:
        assembly = _resolve_using_load(context, create_assembly_name(requested))
        if not assembly and not is_satellite:
            module = _find_without_callbacks(default_binder, requested)
            assembly = (
                cast(RuntimeAssembly, publish_assembly(module))
                if module
                else _resolve_in_contexts(default_binder, requested)
            )
    if not assembly and is_satellite:
        assembly = _probe_for_satellite(context, create_assembly_name(requested))
        if not assembly and binder is default_binder:
            assembly = _probe_directories(requested)
    assembly = assembly or _raise_resolving_event(context, create_assembly_name(requested))
    if assembly and is_collectible(get_module_binder(assembly.m_assembly)) and not is_collectible(binder):
        raise NotSupportedException(COLLECTIBLE_REFERENCE_MESSAGE)
    return assembly


@native
def _probe_directories(requested: NameParts) -> RuntimeAssembly:
    path = find_assembly_file(requested)
    if path is NULL:
        return cast(RuntimeAssembly, NULL)
    assembly = cast(RuntimeAssembly, load_into_default_context(path))
    parts = query_assembly_identity(assembly.m_assembly).parts
    is_match = are_names_equal(
        create_string_from_utf16(parts.name), create_string_from_utf16(requested.name), True
    ) and _satisfies_version(parts, requested)
    return assembly if is_match else NULL


@native
def _resolve_with_domain_event(requester: object, display_name: str) -> RuntimeAssembly:
    assembly = _raise_assembly_resolve(requester, display_name)
    if assembly and is_collectible(get_module_binder(assembly.m_assembly)):
        raise NotSupportedException("Resolving to a collectible assembly is not supported.")
    return assembly
