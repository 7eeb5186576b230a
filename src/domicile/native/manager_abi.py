"""The part of the interface of `host_abi.py` that only the optional managers use. A warm start does not import it."""

from enum import IntEnum

from domicile.native.host_abi import BooleanField, Convention, DefinedIn, InlineField, IntegerField, StructView
lazy from domicile.native.primitives import external


class ThreadStartMode(IntEnum):
    """The `tasks` manager's decision on how to start a new thread."""

    REFUSED = 0
    AS_THREAD = 1
    AS_FIBER = 2
    BY_HOST = 3


class WaitKind(IntEnum):
    """The operation that a wait on a `Waitable` implements."""

    HANDLE = 0
    MONITOR = 1
    PULSE = 2
    JOIN = 3
    SLEEP = 4
    INITIALIZER = 5
    LOCK = 6
    MUTEX = 7


class CollectionCause(IntEnum):
    """The reason for a collection."""

    BUDGET = 0
    REQUEST = 1
    SHORTAGE = 2  # Release all free memory, and use every hole.


class CompletionSource(IntEnum):
    """The kind of asynchronous operation that a work item completes."""

    NONE = 0
    SOCKET = 1
    FILE = 2
    TIMER = 3
    HANDLE = 4


class CallbackResult(IntEnum):
    """The result of a `Callback` that is a predicate. Any callback may return `FAILED`."""

    FAILED = -1  # The manager raised an exception, which is propagated to the host, or the domain has terminated.
    FALSE = 0
    TRUE = 1


@DefinedIn("runtime.gc.quota", Convention.C_ENTRY)
def set_memory_limit(limit: int, has_manager: int) -> None:
    external()


@DefinedIn("runtime.gc.sizing", Convention.C_ENTRY, keeps_gil=True)
def resize_nursery(size: int) -> None:
    external()


@DefinedIn("bridge.native.deterministic_overrides", Convention.C_ENTRY)
def enable_fibers(seed: int) -> None:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.INDIRECT)
def offer_completion(item: object) -> int:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def run_thread(record: int) -> None:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def run_work_item(handle: int) -> None:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def request_builtin_worker() -> None:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def start_wait_tracking(sleeps_in_host: bool) -> bool:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def list_waits(buffer: int, capacity: int) -> int:
    external()


@DefinedIn("bridge.native.host_scheduling", Convention.SLOTS)
def fail_one_wait(managed_id: int, message: str) -> bool:
    external()


class EventSubscriptions(StructView, module="runtime.control.manager_calls"):
    exceptions = BooleanField()
    assemblies = BooleanField()


class CollectionStatistics(StructView, module="runtime.gc.collector"):
    number = IntegerField()
    generation = IntegerField()
    cause = IntegerField()
    pause = IntegerField()
    young_before = IntegerField()
    old_after = IntegerField()
    committed = IntegerField()


class HostLoadRequest(StructView, module="corelib.loading.files"):
    name = IntegerField()
    culture = IntegerField()
    parts = IntegerField()
    content = IntegerField()
    size = IntegerField()


class NameParts(StructView, module="corelib.reflection.assemblies"):
    major = IntegerField()
    minor = IntegerField()
    build = IntegerField()
    revision = IntegerField()


class DebuggerHooks(StructView, module="corelib.debuggers"):
    names_threads = BooleanField()
    logs = BooleanField()
    breaks = BooleanField()


class ProtectionState(StructView, module="corelib.protection.access_checks"):
    has_manager = BooleanField()


class AccessRequest(StructView, module="corelib.protection.access_checks"):
    category = IntegerField()
    api = IntegerField()
    target = IntegerField()
    target_kind = IntegerField()
    writes = BooleanField()


class ThreadRegistry(StructView, module="corelib.threading.threads"):
    limit = IntegerField()
    has_custom_limit = BooleanField()


class ThreadPoolHooks(StructView, module="corelib.threading.thread_pool"):
    has_executor = BooleanField()
    intercept_item = IntegerField()


class TrackedWait(StructView, module="corelib.threading.wait_tracking"):
    managed_id = IntegerField()
    owner_id = IntegerField()
    wait_kind = IntegerField()
    nanoseconds = IntegerField()
    can_fail = BooleanField()
    name_length = IntegerField()
    name = InlineField()
    target_name_length = IntegerField()
    target_name = InlineField()
