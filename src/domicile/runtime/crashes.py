"""Signal handling in a domain that owns its process: a crash prints the managed stack, and SIGPIPE is ignored."""

from typing import Annotated

from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, c_function
from domicile.native.primitives import (
    I32,
    NULL,
    Embedded,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_frame_address,
    get_function_address,
)
from domicile.runtime.libc import STANDARD_ERROR, abort, dprintf
from domicile.runtime.stacks import StackWalk, begin_walk, is_compiled_code, print_frame, print_trace
from domicile.runtime.threading.threads import get_or_attach_context

_SIGILL, _SIGBUS, _SIGSEGV, _SIGPIPE = 4, 7, 11, 13
_SIG_IGN = 1
_CRASH_HANDLER_FLAGS = 0x8000_0004  # SA_SIGINFO | SA_RESETHAND
_RBP, _RIP = 15, 21  # Word indexes into a ucontext_t.


class SignalAction(Struct):
    handler: int
    mask: Annotated[Ptr[int], Embedded(16)]
    flags: I32
    restorer: int


class SignalInfo(Struct):
    number: I32
    error: I32
    code: I32
    address: int


@c_function
def sigaction(number: I32, action: SignalAction, previous: SignalAction) -> None:
    external()


@c_function
def strsignal(number: I32) -> bytes:
    external()


@c_entry
@bootstrap
def _handle_crash_signal(number: I32, info: SignalInfo, registers: Ptr[int]) -> None:
    thread = get_or_attach_context()
    set_context(thread)
    dprintf(STANDARD_ERROR, b"Fatal error. %s at address %p.\n", strsignal(number), info.address)
    walk = allocate_local(StackWalk)
    if is_compiled_code(registers[_RIP]):
        print_frame(registers[_RIP] + 1)
        begin_walk(walk, registers[_RBP])
    elif thread.native_frame:
        begin_walk(walk, thread.native_frame.frame)
    elif (
        get_frame_address() < registers[_RBP] < thread.stack_start
    ):  # Probably in a C leaf function, such as `memmove`.
        begin_walk(walk, registers[_RBP])
    print_trace(walk, shows_runtime=True)
    abort()


@bootstrap
def install_crash_handlers() -> None:
    action = allocate_local(SignalAction)
    action.handler = get_function_address(_handle_crash_signal)
    action.flags = _CRASH_HANDLER_FLAGS
    sigaction(_SIGILL, action, NULL)
    sigaction(_SIGBUS, action, NULL)
    sigaction(_SIGSEGV, action, NULL)


@bootstrap
def ignore_broken_pipes() -> None:
    """Ignore SIGPIPE, as CoreCLR and CPython do, so that the write returns an error instead."""
    action = allocate_local(SignalAction)
    action.handler = _SIG_IGN
    sigaction(_SIGPIPE, action, NULL)
