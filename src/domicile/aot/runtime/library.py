"""The lifecycle of a library: it starts at its first call, and can be shut down so that unloading it is safe.

A started library holds a `dlopen` reference to itself, so `dlclose` unmaps it only after a successful shutdown.
"""

from typing import cast

from domicile.aot.runtime.initializer import RTLD_LAZY, binary
from domicile.aot.runtime.lazy_icu import terminal
from domicile.aot.runtime.startup import EXECUTABLE, set_base_directory
from domicile.aot.runtime.substitution_registry import substitute_function
from domicile.corelib.startup import initialize_class_library, initialize_domain, raise_process_exit
from domicile.native.context import Context, set_context
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state
from domicile.native.primitives import (
    I32,
    Inline,
    Struct,
    allocate_local,
    atomic_load,
    atomic_store,
    call_c,
    external,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.shutdown import has_active_host_calls, release_domain, terminate_domain
from domicile.runtime.domain import report_fatal_error
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock, usleep
from domicile.runtime.libraries import dlclose, dlopen
from domicile.runtime.os_services import NANOSECONDS_PER_SECOND, get_monotonic_time
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    enter_managed_state,
    get_or_attach_context,
    leave_managed_state,
)

_RTLD_NOLOAD = 4
_DONE, _BUSY = 0, -1
_SHUTDOWN_TIMEOUT = 2 * NANOSECONDS_PER_SECOND
_PAUSE_MICROSECONDS = 200


class LibraryStage:
    NEW = 0
    RUNNING = 1
    CLOSED = 2


class LibraryState(Struct):
    stage: int
    lock: Inline[Mutex]
    self_handle: int  # 0 if it is a part of the executable.
    has_raised_exit: bool


class SymbolInfo(Struct):
    """The C library's `Dl_info`."""

    file_name: bytes
    file_start: int
    name: bytes
    start: int


library = declare_state(LibraryState)


@c_function
def dladdr(address: int, symbol_info: SymbolInfo) -> I32:
    external()


@substitute_function(get_or_attach_context)
@bootstrap
def start_and_get_context() -> Context:
    if unlikely(binary.start and atomic_load(take_address(library.stage)) != LibraryStage.RUNNING):
        call_c(binary.start)
    return get_or_attach_context()


@c_entry
def _start_domain() -> None:
    symbol_info, callback = allocate_local(SymbolInfo), allocate_local(ReversePInvokeFrame)
    if dladdr(cast(int, binary), symbol_info):
        library.self_handle = dlopen(symbol_info.file_name, RTLD_LAZY | _RTLD_NOLOAD)
    host_state.is_embedded = True
    initialize_domain(binary.program, max(binary.argument_count - 1, 0), binary.arguments + 1)
    set_context(get_or_attach_context())
    enter_managed_state(callback)
    set_base_directory(symbol_info.file_name if library.self_handle else EXECUTABLE)
    initialize_class_library(binary.program)
    leave_managed_state(callback)


@c_entry
def start_library() -> None:
    pthread_mutex_lock(library.lock)
    if library.stage == LibraryStage.CLOSED:
        report_fatal_error(b"A library was called after its shutdown.")
    if library.stage == LibraryStage.NEW:
        _start_domain()
        atomic_store(take_address(library.stage), LibraryStage.RUNNING)
    pthread_mutex_unlock(library.lock)


@c_entry
def _raise_exit_event() -> None:
    set_context(get_or_attach_context())
    callback = allocate_local(ReversePInvokeFrame)
    enter_managed_state(callback)
    raise_process_exit()
    if terminal.set_handler:  # The `libSystem.Native` thread that calls the handler outlives this library.
        call_c(terminal.set_handler, 0)
    leave_managed_state(callback)


@bootstrap
def _terminate_threads() -> bool:
    """Terminate the domain and its threads, and return whether termination succeeded.

    Termination fails if a host call is active, or if a thread stays in foreign code until the timeout.
    """
    if not host_state.is_closed and has_active_host_calls():
        return False
    deadline = get_monotonic_time() + _SHUTDOWN_TIMEOUT
    while not terminate_domain():
        if get_monotonic_time() >= deadline:
            return False
        usleep(_PAUSE_MICROSECONDS)
    return True


@c_entry
def shut_down_library() -> I32:
    pthread_mutex_lock(library.lock)
    if library.stage == LibraryStage.RUNNING:
        if not library.has_raised_exit and not has_active_host_calls():
            library.has_raised_exit = True
            _raise_exit_event()
        if not library.has_raised_exit or not _terminate_threads():
            pthread_mutex_unlock(library.lock)
            return _BUSY
        release_domain()
        if library.self_handle:
            dlclose(library.self_handle)
    atomic_store(take_address(library.stage), LibraryStage.CLOSED)
    pthread_mutex_unlock(library.lock)
    return _DONE
