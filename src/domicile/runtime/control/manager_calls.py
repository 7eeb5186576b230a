"""Calls from native code to the host's managers, which run as interpreted Python on the calling thread.

A `Callback` selects the method that handles it in one of the adapters in `host/adapters/`.
"""

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.host_abi import Callback
from domicile.native.primitives import Struct, call_c
from domicile.runtime.libc import get_errno_pointer
from domicile.runtime.threading.threads import leave_native_state, transition_to_native


class InstalledManagers(Struct):
    """Flags for the managers that the host has installed. All fields are zero without a host."""

    assemblies: bool
    protection: bool
    failures: bool
    memory: bool
    gc: bool
    tasks: bool
    sync: bool
    thread_pool: bool
    io: bool
    debugging: bool
    events: bool
    has_errors: bool  # A manager has raised an exception that has not been delivered to the host.
    dispatch_callback: int  # A C function that takes a `Callback` and three words.
    check_signals: int  # A C function that runs the host's signal handlers.


class EventSubscriptions(Struct):
    """The native events to which the `events` manager subscribes."""

    exceptions: bool
    assemblies: bool


managers = declare_state(InstalledManagers)
event_subscriptions = declare_state(EventSubscriptions)


@inline
@bootstrap
def call_host_manager_from_native(callback: Callback, first: int, second: int, third: int) -> int:
    """Call `callback` with `first`, `second` and `third` from native state, and return its result.

    The calling thread does not need a thread context. The call acquires the GIL, so the caller must hold no lock that
    Python code may wait for.
    """
    saved_errno = get_errno_pointer()[0]
    result = call_c(managers.dispatch_callback, callback, first, second, third)
    get_errno_pointer()[0] = saved_errno
    return result


@bootstrap
def call_host_manager(callback: Callback, first: int, second: int, third: int) -> int:
    """Call `callback` with `first`, `second` and `third` from managed state, and return its result.

    This is a safepoint, and the manager may block or call into the domain.
    """
    frame = transition_to_native()
    result = call_host_manager_from_native(callback, first, second, third)
    leave_native_state(frame)
    return result
