"""Domain startup and shutdown: the steps before and after `Main`."""

from typing import NoReturn, cast

from domicile.corelib.memory.finalizers import wake_finalizer
from domicile.corelib.threading.threads import wait_for_foreground_threads
from domicile.native.context import Program, set_context
from domicile.native.declarations import bootstrap, c_entry, calls, declare_state, implements, native, request
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    WORD_BYTES,
    Items,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    atomic_exchange,
    call_indirect,
    call_indirect_void,
    external,
    get_char_pointer,
    get_function_address,
    get_static_field_address,
    keep_alive,
    take_address,
)
from domicile.runtime.configuration import find_property, find_variable, parse_number
from domicile.runtime.control.polls import PollReason, poll_host
from domicile.runtime.crashes import install_crash_handlers
from domicile.runtime.domain import domain, report_fatal_error
from domicile.runtime.exceptions import abort_on_unhandled_exception
from domicile.runtime.gc.allocation import allocate_array, initialize_collector
from domicile.runtime.gc.finalization import finalization
from domicile.runtime.gc.options import options
from domicile.runtime.libc import getenv
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.text import decode_c_string
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    create_thread,
    enter_managed_state,
    get_or_attach_context,
    initialize_threads,
)

# Unoptimised frames are several times the size of CoreCLR's, whose main thread usually has 8 MB.
MAIN_STACK_BYTES = 64 << 20
_HOOKS_PROPERTY, _HOOKS_SWITCH, _FALSE = "STARTUP_HOOKS", "System.StartupHookProvider.IsSupported", "false"


class ProcessState(Struct):
    argument_count: int
    arguments: Ptr[bytes]
    is_exiting: bool


process = declare_state(ProcessState)


@calls("System.AppContext::Setup")
def _set_properties(names: int, values: int, count: I32) -> None:
    external()


@calls("System.AppContext::SetData")
def _set_property(name: str, value: str) -> None:
    external()


@calls("System.StartupHookProvider::ProcessStartupHooks")
def _process_startup_hooks(diagnostic_hooks: str) -> None:
    external()


@calls("System.Environment::InitializeCommandLineArgs")
def _set_command_line(path: Ptr[U16], count: I32, arguments: int) -> list[str]:
    external()


@calls("System.AppContext::OnProcessExit")
def raise_process_exit() -> None:
    external()


@request
def end_process(code: I32) -> NoReturn:
    external()


@bootstrap
def initialize_domain(program: Program, argument_count: int, arguments: Ptr[bytes]) -> None:
    """Initialise the domain's state for `program` and its `argument_count` command-line `arguments`.

    This runs without a thread context.
    """
    domain.program = program
    process.argument_count, process.arguments = argument_count, arguments
    initialize_collector()
    finalization.notify = get_function_address(wake_finalizer)
    initialize_threads()


@c_entry
def start_main_thread(channel: int, program: Program, argument_count: int, arguments: Ptr[bytes]) -> None:
    """Start `program` on a new thread, with `argument_count` command-line `arguments`.

    The calling thread is then free to serve requests on `channel`.
    """
    domain.channel = channel
    initialize_domain(program, argument_count, arguments)
    install_crash_handlers()
    if not create_thread(get_function_address(_run_main_thread), 0, MAIN_STACK_BYTES):
        report_fatal_error(b"Cannot create the main thread.")


@c_entry
def _run_main_thread() -> None:
    set_context(get_or_attach_context())
    enter_managed_state(allocate_local(ReversePInvokeFrame))
    try:
        run_program(domain.program)
    finally:  # `run_program` exits the process, so only an unhandled exception reaches this.
        abort_on_unhandled_exception()


@native
def _reject_diagnostic_settings() -> None:
    """Abort the process if an environment variable enables a profiler or EventPipe tracing.

    Neither feature is implemented, so the variable would otherwise be silently ignored.
    """
    if parse_number(find_variable(b"EnableEventPipe"), 16) > 0:
        abort_with_trace(b"DOTNET_EnableEventPipe is set, but Domicile does not implement EventPipe.")
    if parse_number(find_variable(b"EnableDiagnostics"), 16) == 0:
        return
    if parse_number(find_variable(b"EnableDiagnostics_Profiler"), 16) == 0:
        return
    if parse_number(getenv(b"CORECLR_ENABLE_PROFILING"), 16) > 0:
        abort_with_trace(b"CORECLR_ENABLE_PROFILING is set, but Domicile cannot load a profiler.")
    if parse_number(getenv(b"CORECLR_ENABLE_NOTIFICATION_PROFILERS"), 16) > 0:
        abort_with_trace(b"CORECLR_ENABLE_NOTIFICATION_PROFILERS is set, but Domicile cannot load a profiler.")


@native
def initialize_class_library(program: Program) -> list[str]:
    """Initialise CoreLib with the properties and command line of `program`, and return the arguments for `Main`."""
    if options.error_message is not NULL:
        abort_with_trace(options.error_message)
    _reject_diagnostic_settings()
    cast(Ptr[str], get_static_field_address("System.String::Empty"))[0] = ""
    count = len(program.property_names)
    names, values = allocate_local_bytes(count * WORD_BYTES), allocate_local_bytes(count * WORD_BYTES)
    _fill_char_pointers(program.property_names, cast(Ptr[Ptr[U16]], names))
    _fill_char_pointers(program.property_values, cast(Ptr[Ptr[U16]], values))
    _set_properties(names, values, count)
    return _initialize_command_line(program)


@native
def update_program(updated: Program) -> None:
    """Apply the assemblies, directories and properties of `updated` to the running domain."""
    program = domain.program
    program.native_directories, program.assembly_names = updated.native_directories, updated.assembly_names
    program.satellite_directories, program.app_paths = updated.satellite_directories, updated.app_paths
    for index in range(len(updated.property_names)):
        name, value = updated.property_names[index], updated.property_values[index]
        if find_property(program, name) is not value:
            _set_property(name, value)
    program.property_names, program.property_values = updated.property_names, updated.property_values
    if program.path is not updated.path:
        program.path = updated.path
        _initialize_command_line(program)


@native
def run_startup_hooks() -> None:
    """Call the startup hooks listed in DOTNET_STARTUP_HOOKS, then the hooks listed in the STARTUP_HOOKS property."""
    variable, configured_hooks = getenv(b"DOTNET_STARTUP_HOOKS"), find_property(domain.program, _HOOKS_PROPERTY)
    has_variable = variable is not NULL and variable[0] != 0
    if has_variable or (configured_hooks is not NULL and len(configured_hooks) > 0):
        _merge_and_call_hooks(variable if has_variable else NULL, configured_hooks)


@native
def _merge_and_call_hooks(variable: bytes, hooks: str) -> None:
    if variable is not NULL:
        hooks = decode_c_string(variable) if hooks is NULL else f"{decode_c_string(variable)}:{hooks}"
        _set_property(_HOOKS_PROPERTY, hooks)
    if find_property(domain.program, _HOOKS_SWITCH) is not _FALSE:
        call_startup_hooks()


@native
def call_startup_hooks() -> None:
    """Run the startup hooks. An AOT binary substitutes this function, since it cannot load assemblies."""
    _process_startup_hooks("")


@native
def run_program(program: Program) -> None:
    arguments = initialize_class_library(program)
    run_startup_hooks()
    if program.returns_code:
        domain.exit_code = call_indirect(cast(int, program.main), arguments)
    else:
        call_indirect_void(cast(int, program.main), arguments)
    wait_for_foreground_threads()
    shut_down_process()


@native
def _fill_char_pointers(strings: Items[str], pointers: Ptr[Ptr[U16]]) -> None:
    for index in range(len(strings)):
        pointers[index] = get_char_pointer(strings[index])


@native
def _initialize_command_line(program: Program) -> list[str]:
    count = process.argument_count
    strings = cast(list[str], allocate_array(get_core_method_table("System.String[]"), count))
    pointers = cast(Ptr[Ptr[U16]], allocate_local_bytes(count * WORD_BYTES))
    for index in range(count):
        strings[index] = decode_c_string(process.arguments[index])
        pointers[index] = get_char_pointer(strings[index])
    arguments = _set_command_line(get_char_pointer(program.path), count, cast(int, pointers))
    keep_alive(strings)
    return arguments


@native
def shut_down_process() -> NoReturn:
    if not atomic_exchange(take_address(process.is_exiting), True):
        raise_process_exit()
        if domain.program.before_exit:
            call_indirect_void(domain.program.before_exit)
    end_process(domain.exit_code)


@implements("Environment_Exit")
def exit_process(code: I32) -> NoReturn:
    poll_host(PollReason.EXIT, code)
    domain.exit_code = code
    shut_down_process()


@implements("System.Environment::get_ExitCode")
def get_exit_code() -> I32:
    return domain.exit_code


@implements("System.Environment::set_ExitCode")
def set_exit_code(code: I32) -> None:
    domain.exit_code = code
