"""The interface between the host's interpreted Python and a domain's native code.

It declares the shared constants, the callbacks to the host's managers, and the native functions and structs that the
host uses. A warm start must not import the modules that define those, so each is declared here under its own name, and
`tests/host/test_host_abi.py` compares the declaration with the definition. Module names omit `domicile.`.
What only the optional managers use is in `manager_abi.py`.
"""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import Any, ClassVar

lazy from domicile.native.primitives import external
lazy from domicile.shim.native_records import NativeRecord

INFINITE = (1 << 63) - 1  # As a deadline or a duration, in nanoseconds.
OLD_GENERATION = 2
# A scheduling decision is one word: the fiber's managed ID in the low bits, and the step count above.
TURN_ID_BITS = 32


class AbortStage(IntEnum):
    """The progress of a host call's abort."""

    NONE = 0
    REQUESTED = 1  # The abort is thrown at the next abortable poll.
    THROWN = 2  # `finally` blocks are running.
    RUDE = 3  # The abort is rethrown at every abortable poll, which cuts the application's `finally` blocks short.


# Callbacks.


class Callback(IntEnum):
    """The identifier of a call from native code to a host manager's adapter.

    Each member's name starts with the manager's name. A call passes three words, and unused words are 0. A predicate
    returns a `CallbackResult`.
    """

    ASSEMBLIES_PROVIDE = auto()  # (HostLoadRequest) -> whether the request was filled in
    PROTECTION_CHECK_ACCESS = auto()  # (AccessRequest) -> whether to allow the access
    FAILURES_OVERDUE = auto()  # (system thread, call serial, AbortStage)
    FAILURES_STACK_OVERFLOW = auto()  # (0, call serial, is in a critical region)
    FAILURES_OUT_OF_MEMORY = auto()  # (0, call serial, is in a critical region)
    FAILURES_EXIT = auto()  # (exit code, call serial, is in a critical region)
    FAILURES_UNHANDLED_EXCEPTION = auto()  # (UTF-16 text, length) -> whether to ignore the exception
    MEMORY_GRANT = auto()  # (bytes) -> whether they are granted
    MEMORY_RELEASE = auto()  # (bytes)
    GC_REQUEST = auto()  # (generation) -> whether `GC.Collect` may run
    GC_COLLECTED = auto()  # (CollectionStatistics)
    TASKS_CREATE_THREAD = auto()  # (managed id, name, is a pool thread) -> ThreadStartMode
    TASKS_START = auto()  # (managed id, thread record) -> whether the host runs the thread
    TASKS_END = auto()  # (managed id)
    TASKS_CHOOSE = auto()  # (array of managed ids, count) -> a scheduling decision: see `TURN_ID_BITS`
    TASKS_STALL = auto()  # (progress counter) -> whether to preempt the running fiber
    SYNC_WAIT = auto()  # (TrackedWait)
    SYNC_SLEEP = auto()  # (managed id, nanoseconds) -> whether the timeout expired
    SYNC_WAKE = auto()  # (managed id)
    THREAD_POOL_REQUEST = auto()  # () -> whether the host supplies the worker
    IO_COMPLETION = auto()  # (CompletionSource, work item handle) -> whether the host runs the item
    DEBUGGING_NAME = auto()  # (managed id, name) -> a new name in `malloc`ed UTF-8, or 0
    DEBUGGING_LOG = auto()  # (level, category, message)
    DEBUGGING_BREAK = auto()  # (managed id, name, stack trace)
    EVENTS_ASSEMBLY = auto()  # (name, path)
    EVENTS_EXCEPTION = auto()  # (method table, message)


# Functions. An `int` is a word, which may be an address.


class Convention(Enum):
    """The calling convention with which the host calls a native function."""

    C_ENTRY = auto()  # A `c_entry` of the bootstrap code.
    SLOTS = auto()  # Like a thunk, in managed state: the result is in slot 0, and the arguments follow it.
    INDIRECT = auto()  # Only native code calls it, through an address that the host stores.


class Export[**P, R]:
    """A native function with the parameters `P` and the result `R`, which `prototype` declares."""

    def __init__(self, prototype: Callable[P, R], module: str, convention: Convention, keeps_gil: bool) -> None:
        self.prototype, self.convention, self.keeps_gil = prototype, convention, keeps_gil
        self.qualified_name = f"{module}.{prototype.__name__}"


class DefinedIn:
    """A decorator that turns a prototype into the `Export` of the function with the same name in `module`."""

    def __init__(self, module: str, convention: Convention, *, keeps_gil: bool = False) -> None:
        self._arguments = module, convention, keeps_gil

    def __call__[**P, R](self, prototype: Callable[P, R]) -> Export[P, R]:
        return Export(prototype, *self._arguments)


@DefinedIn("bridge.native.manager_callbacks", Convention.C_ENTRY)
def install_manager_hooks(on_manager_call: int, on_error: int, on_interrupt: int, on_failure: int) -> None:
    external()


@DefinedIn("runtime.control.watchdog", Convention.C_ENTRY)
def start_watchdog(timeout: int, signal_thread: int, request_handler: int) -> int:
    external()


@DefinedIn("runtime.control.watchdog", Convention.C_ENTRY, keeps_gil=True)
def get_running_call_serial(system_thread: int) -> int:
    external()


@DefinedIn("runtime.control.watchdog", Convention.C_ENTRY, keeps_gil=True)
def advance_abort(system_thread: int, serial: int, stage: int, timeout: int) -> int:
    external()


@DefinedIn("runtime.control.thread_abort", Convention.INDIRECT)
def handle_host_request(reason: int, detail: int) -> int:
    external()


@DefinedIn("runtime.control.thread_abort", Convention.SLOTS)
def precompile_abort_path() -> None:
    external()


@DefinedIn("bridge.native.configuration", Convention.SLOTS)
def update_program(program: int) -> None:
    external()


@DefinedIn("bridge.native.configuration", Convention.SLOTS)
def run_startup_hooks() -> None:
    external()


@DefinedIn("bridge.native.lifetime", Convention.SLOTS)
def begin_program() -> None:
    external()


@DefinedIn("bridge.native.lifetime", Convention.SLOTS)
def end_program() -> None:
    external()


@DefinedIn("bridge.native.lifetime", Convention.SLOTS)
def run_exit_handlers() -> None:
    external()


@DefinedIn("bridge.native.diagnostics", Convention.SLOTS)
def signal_memory_pressure(percent: int) -> None:
    external()


@DefinedIn("bridge.native.diagnostics", Convention.SLOTS)
def list_stacks() -> Any:
    external()


@DefinedIn("bridge.native.gates", Convention.SLOTS, keeps_gil=True)
def invalidate_wrappers(gate: int) -> None:
    external()


@DefinedIn("bridge.native.gates", Convention.SLOTS, keeps_gil=True)
def is_wrapper_handle(handle: int) -> bool:
    external()


@DefinedIn("bridge.native.gates", Convention.SLOTS)
def find_retention_paths(gate: int) -> None:
    external()


# Structs. A view declares only the fields that the host uses.


class StructView:
    """A typed view of the native struct in `memory`.

    The struct has the same name as the subclass, and is defined in the module that the class argument `module` names.
    """

    qualified_name: ClassVar[str]

    def __init_subclass__(cls, module: str) -> None:
        cls.qualified_name = f"{module}.{cls.__name__}"

    def __init__(self, memory: NativeRecord) -> None:
        self.memory = memory


class Field:
    def __set_name__(self, view_class: type[StructView], name: str) -> None:
        self.name = name


class IntegerField(Field):
    """A struct field that holds an integer, an enum or an address, and is read as a signed integer."""

    def __get__(self, view: StructView, view_class: type[StructView]) -> int:
        return view.memory[self.name]

    def __set__(self, view: StructView, value: int) -> None:
        view.memory[self.name] = value


class BooleanField(Field):
    def __get__(self, view: StructView, view_class: type[StructView]) -> bool:
        return bool(view.memory[self.name])

    def __set__(self, view: StructView, value: bool) -> None:
        view.memory[self.name] = value


class InlineField(Field):
    """An array that is stored in the struct. Reading it yields its address."""

    def __get__(self, view: StructView, view_class: type[StructView]) -> int:
        return view.memory.get_field_address(self.name)


class InstalledManagers(StructView, module="runtime.control.manager_calls"):
    """A view of the flags for the installed managers.

    Besides the field declared here, the native struct has one flag for each manager, named after the manager.
    """

    has_errors = BooleanField()


class DataLimitState(StructView, module="runtime.control.data_rlimit"):
    is_limited = BooleanField()


class NativeBlocks(StructView, module="runtime.control.native_blocks"):
    credit = IntegerField()


class MemoryAccounting(StructView, module="runtime.gc.pages"):
    committed = IntegerField()
    native_bytes = IntegerField()


class StringHeader(StructView, module="native.objects"):
    length = IntegerField()
    chars = InlineField()
