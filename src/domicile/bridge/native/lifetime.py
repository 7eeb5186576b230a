"""Process-exit handling for an embedded domain. Python calls the functions that take argument slots like thunks."""

from typing import cast

from domicile.corelib.loading.binders import AssemblyLoadContext, default_binder
from domicile.corelib.startup import process, raise_process_exit
from domicile.corelib.threading.threads import join_foreground_threads, reset_foreground_threads
from domicile.native.declarations import bootstrap, managed, native
from domicile.native.primitives import NULL, Managed, Ptr, atomic_exchange, get_static_field_address, take_address


@managed("System.AppDomain")
class AppDomain(Managed):
    ProcessExit: object


@bootstrap
def may_have_exit_handlers() -> bool:
    """Return whether the `ProcessExit` or `Unloading` event may have a handler.

    Any non-default load context is assumed to have a handler.
    """
    app_domain = cast(Ptr[AppDomain], get_static_field_address("System.AppDomain::s_domain"))[0]
    if app_domain and app_domain.ProcessExit is not NULL:
        return True
    context_count = cast(Ptr[int], get_static_field_address("System.Runtime.Loader.AssemblyLoadContext::s_nextId"))[0]
    if context_count != 1 or not default_binder.handle:
        return context_count != 0
    return cast(AssemblyLoadContext, default_binder.handle.target)._unloading is not NULL


@native
def run_exit_handlers(slots: int) -> None:
    if not atomic_exchange(take_address(process.is_exiting), True):
        raise_process_exit()


@native
def begin_program(slots: int) -> None:
    reset_foreground_threads()


@native
def end_program(slots: int) -> None:
    join_foreground_threads()
