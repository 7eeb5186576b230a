"""An embedded domain's overrides of the class library's signal handling, since signals belong to the host process."""

from typing import cast

from domicile.native.declarations import bootstrap, c_entry
from domicile.native.primitives import I32, U8, Ptr, call_c, get_function_address
from domicile.runtime.control.host_state import host_state
from domicile.runtime.domain import report_fatal_error
from domicile.runtime.libc import strcmp, strlen, strstr, usleep
from domicile.runtime.threading.threads import create_thread

_POLL_MICROSECONDS = 10_000
_STACK_BYTES = 8 << 20
_SPACE = ord(" ")

_IGNORED = (
    b" SystemNative_InitializeTerminalAndSignalHandling SystemNative_SetTerminalInvalidationHandler"
    b" SystemNative_SetPosixSignalHandler SystemNative_EnablePosixSignalHandling"
    b" SystemNative_DisablePosixSignalHandling SystemNative_SetDelayedSigChildConsoleConfigurationHandler "
)


@c_entry
@bootstrap
def _return_success() -> I32:
    return 1


@c_entry
@bootstrap
def _poll_children(on_child_ended: int) -> None:
    """Call `on_child_ended` periodically. With a first argument of 0, `Process` reaps only children that it started."""
    while not host_state.is_closed:
        call_c(on_child_ended, 0, 0)
        usleep(_POLL_MICROSECONDS)


@c_entry
@bootstrap
def _watch_children(on_child_ended: int) -> None:
    if not create_thread(get_function_address(_poll_children), on_child_ended, _STACK_BYTES):
        report_fatal_error(b"Cannot create the thread that watches child processes.")


@c_entry
@bootstrap
def find_signal_override(name: bytes) -> int:
    """Return the address of the override for the entry point `name`, or 0 if `name` has no override."""
    if not strcmp(name, b"SystemNative_RegisterForSigChld"):
        return get_function_address(_watch_children)
    position = cast(Ptr[U8], strstr(_IGNORED, name))
    return get_function_address(_return_success) if position and position[-1] == position[strlen(name)] == _SPACE else 0
