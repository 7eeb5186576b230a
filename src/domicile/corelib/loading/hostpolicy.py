"""The two functions of `libhostpolicy` that `AssemblyDependencyResolver` imports."""

from typing import cast

from domicile.native.declarations import implements, request
from domicile.native.primitives import I32, Struct, allocate_local, call_c, external
from domicile.runtime.libc import free
from domicile.runtime.threading.threads import get_current_thread


class ComponentPaths(Struct):
    """The result of resolving a component's dependencies: either three path lists or `error`.

    The engine sets the fields, and the caller frees the strings.
    """

    assemblies: bytes
    native_directories: bytes
    resource_roots: bytes
    error: bytes


@request
def resolve_component(path: bytes, component: ComponentPaths) -> int:
    """Fill `component` with the dependencies of the assembly at `path`.

    Return 0, or the error status of `dotnet`'s host.
    """
    external()


@implements("corehost_set_error_writer")
def set_error_writer(writer: int) -> int:
    thread = get_current_thread()
    previous, thread.host_error_writer = thread.host_error_writer, writer
    return previous


@implements("corehost_resolve_component_dependencies")
def resolve_dependencies(path: bytes, result_callback: int) -> I32:
    component, writer = allocate_local(ComponentPaths), get_current_thread().host_error_writer
    status = resolve_component(path, component)
    if not status:
        call_c(result_callback, component.assemblies, component.native_directories, component.resource_roots)
    elif writer:
        call_c(writer, component.error)
    free(cast(int, component.assemblies))
    free(cast(int, component.native_directories))
    free(cast(int, component.resource_roots))
    free(cast(int, component.error))
    return status
