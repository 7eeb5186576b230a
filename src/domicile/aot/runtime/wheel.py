"""The entry points of a wheel's library, which replace the entry points of a JIT domain."""

from domicile.bridge.native.services import initialize_hosting
from domicile.native.declarations import bootstrap, c_entry, native
from domicile.runtime.control.host_state import host_state
from domicile.runtime.threading.threads import threads


@c_entry
@bootstrap
def embed_in_python() -> int:
    return 1 if initialize_hosting() else 0


@c_entry
@bootstrap
def handle_fork_in_child() -> None:
    """Close the domain in a forked child if any thread had frames in the runtime, or was created by the runtime."""
    thread = threads.first
    while thread and thread.is_native and not thread.stack_top:
        thread = thread.next
    host_state.is_closed |= bool(thread) or bool(host_state.joinable)


@native
def start_wheel(argument_slots: int) -> None:
    """Start the wheel's library, ignoring `argument_slots`.

    The body is empty, because the first call of any entry point starts the library.
    """
