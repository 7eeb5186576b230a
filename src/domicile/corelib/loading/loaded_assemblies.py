"""The list of loaded assemblies, and the `AssemblyLoad` event."""

from typing import cast

from domicile.corelib.reflection.objects import exposed_assemblies, get_assembly_object
from domicile.native.declarations import bootstrap, calls, implements, native, query
from domicile.native.objects import ModuleHandle, get_core_method_table
from domicile.native.primitives import NULL, U32, Items, Ptr, atomic_load, external, take_address
from domicile.runtime.domain import domain
from domicile.runtime.gc.allocation import allocate_array


@query
def query_startup_assemblies(entry: ModuleHandle) -> Items[ModuleHandle]:
    """Return the assemblies that are reported as loaded at the startup of the program whose module is `entry`.

    A cached run cannot detect when compiled code first uses an assembly.
    """
    external()


@calls("System.Runtime.Loader.AssemblyLoadContext::OnAssemblyLoad")
def raise_assembly_load(assembly: object) -> None:
    external()


@native
def publish_assembly(module: ModuleHandle) -> object:
    """Return the `RuntimeAssembly` of `module`, raising `AppDomain.AssemblyLoad` for a newly loaded assembly."""
    _expose_startup_assemblies()
    if module.assembly_object is NULL:
        raise_assembly_load(get_assembly_object(module))
    return module.assembly_object


@native
def _expose_startup_assemblies() -> None:
    for module in query_startup_assemblies(domain.program.assembly):
        get_assembly_object(module)


@bootstrap
def _copy_exposed_assemblies(assemblies: list[object], capacity: int) -> int:
    """Copy up to `capacity` exposed assemblies to `assemblies`, and return the total number of exposed assemblies.

    No garbage collection can run during the copy, so no assembly is unloaded meanwhile.
    """
    link, count = atomic_load(take_address(exposed_assemblies.newest)), 0
    while link:
        count += 1
        if count <= capacity:
            assemblies[capacity - count] = link.module.assembly_object
        link = link.next
    return count


@implements("AssemblyNative_GetAssemblyCount")
def count_loaded_assemblies() -> U32:
    _expose_startup_assemblies()
    return _copy_exposed_assemblies(NULL, 0)


@implements("AssemblyNative_GetLoadedAssemblies")
def get_loaded_assemblies(result: Ptr[object]) -> None:
    while True:
        count = count_loaded_assemblies()
        result[0] = allocate_array(get_core_method_table("System.Reflection.RuntimeAssembly[]"), count)
        if _copy_exposed_assemblies(cast(list[object], result[0]), count) == count:
            return
