"""`System.Threading.Thread`. Its state is guarded by the lock of `runtime.threading.waits`."""

from typing import cast

from domicile.corelib.debuggers import apply_host_thread_name, debugger_hooks
from domicile.corelib.memory.native_memory import charge_for_stack, enable_stack_accounting
from domicile.corelib.threading.named_mutexes import abandon_named_mutexes
from domicile.native.context import set_context
from domicile.native.declarations import c_entry, c_function, calls, declare_state, implements, inline, managed, native
from domicile.native.host_abi import INFINITE, Callback
from domicile.native.manager_abi import CallbackResult, ThreadStartMode, WaitKind
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    Inline,
    Managed,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    atomic_load,
    atomic_store,
    external,
    get_data_pointer,
    get_function_address,
    get_struct_size,
    keep_alive,
    take_address,
)
from domicile.runtime.address_list import AddressList, append_address
from domicile.runtime.configuration import read_integer_setting
from domicile.runtime.control.data_rlimit import raise_data_limit
from domicile.runtime.control.host_state import host_state
from domicile.runtime.control.manager_calls import call_host_manager, managers
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.gc.quota import release_native_quota
from domicile.runtime.libc import gettid, memmove
from domicile.runtime.os_services import get_processor_count
from domicile.runtime.text import encode_utf8
from domicile.runtime.threading.blocking import wake_thread
from domicile.runtime.threading.fibers import Fiber, add_fiber, fibers, remove_fiber, wait_for_turn
from domicile.runtime.threading.safepoints import scrub_stack
from domicile.runtime.threading.threads import (
    STACK_RESERVE_BYTES,
    ReversePInvokeFrame,
    Thread,
    create_thread,
    enter_managed_state,
    get_current_thread,
    get_or_attach_context,
    leave_managed_state,
    pthread_self,
)
from domicile.runtime.threading.waits import (
    INTERRUPTED,
    SIGNALLED,
    Waitable,
    WaitableKind,
    WaitFlags,
    abandon_mutexes,
    lock_waits,
    satisfy_waiters,
    throw_if_interrupted,
    unlock_waits,
    wait_until_deadline,
    wait_with_timeout,
)
from domicile.runtime.throw_helpers import ArgumentOutOfRangeException, ManagedException, OutOfMemoryException

# Unoptimised frames are several times the size of CoreCLR's, whose threads usually have 8 MB.
DEFAULT_STACK_BYTES = 32 << 20
_STACK_FACTOR = 4

_NORMAL_PRIORITY, _HIGHEST_PRIORITY = 2, 4
_BACKGROUND, _UNSTARTED, _STOPPED, _WAIT_SLEEP_JOIN = 4, 8, 16, 32  # `ThreadState`
_MAX_OS_NAME_BYTES = 15

# The default limit in a host's process, so that a program cannot exhaust the threads that it shares with the host.
_MAX_THREADS, _MAX_THREADS_PER_PROCESSOR = 512, 4


class ThreadRecord(Struct):
    """The native state of a managed `Thread`, which lives as long as that object."""

    thread: Thread  # Non-null while the thread runs.
    system_thread: int
    object_handle: GcHandle  # A handle to the `Thread` object; strong from start until exit.
    is_started: bool
    is_background: bool
    is_awaited: bool  # A running foreground thread, for which the process waits.
    epoch: int  # The registry's epoch when `is_awaited` was set.
    is_interrupted: bool  # Records an interrupt that arrived before the thread ran.
    charged_stack_bytes: int
    is_counted: bool  # Started by the program, and not yet exited.
    is_host_worker: bool  # A host thread that is running a work item.
    exit_event: Inline[Waitable]
    fiber: Inline[Fiber]


@managed("System.Threading.Thread")
class ManagedThread(Managed):
    _DONT_USE_InternalThread: int
    _name: str
    _priority: I32
    _managedThreadId: I32
    _isDead: bool
    _isThreadPool: bool
    _executionContext: object
    _synchronizationContext: object


@managed("System.Threading.ThreadStateException")
class ThreadStateException(ManagedException):
    pass


class ThreadRegistry(Struct):
    last_id: int
    free_ids: Inline[AddressList]
    count: int
    limit: int
    has_custom_limit: bool
    epoch: int  # Advances when a host runs a program, which does not wait for earlier threads.
    awaited_count: int  # Counts only threads of the current epoch.
    foreground_done_event: Inline[Waitable]


thread_registry = declare_state(ThreadRegistry)


@c_function
def pthread_setname_np(thread: int, name: Ptr[U8]) -> None:
    external()


@calls("System.Threading.Thread::StartCallback")
def _run_start_delegate(thread: ManagedThread) -> None:
    external()


@inline
def _get_thread_record(thread: ManagedThread) -> ThreadRecord:
    return cast(ThreadRecord, thread._DONT_USE_InternalThread)


@inline
def get_thread_object(record: ThreadRecord) -> ManagedThread:
    return cast(ManagedThread, record.object_handle.target)


@native
def _allocate_managed_id() -> int:
    """Return an unused managed thread ID.

    IDs are kept small, since libraries use them as table indexes. ID 1 is reserved for the first thread.
    """
    lock_waits()
    # ID reuse depends on GC timing, which would break deterministic replay.
    if thread_registry.free_ids.count and not fibers.is_on:
        thread_registry.free_ids.count -= 1
        managed_id = thread_registry.free_ids.items[thread_registry.free_ids.count]
    else:
        managed_id = thread_registry.last_id = max(thread_registry.last_id, 1) + 1
    unlock_waits()
    return managed_id


@native
def _create_thread_record(thread: ManagedThread, managed_id: int) -> ThreadRecord:
    record = cast(ThreadRecord, allocate_native_memory(get_struct_size(ThreadRecord)))
    record.exit_event.kind, record.exit_event.wait_kind, record.exit_event.source = (
        WaitableKind.MANUAL_RESET_EVENT,
        WaitKind.JOIN,
        cast(int, record),
    )
    record.object_handle = allocate_handle(HandleKind.WEAK_TRACKING_RESURRECTION, thread, NULL)
    thread._DONT_USE_InternalThread = cast(int, record)
    thread._priority, thread._managedThreadId = _NORMAL_PRIORITY, managed_id
    return record


@native
def _bind_current_thread(record: ThreadRecord) -> None:
    thread = get_current_thread()
    thread.record, thread.on_exit = cast(int, record), get_function_address(handle_thread_exit)
    thread.managed_id = get_thread_object(record)._managedThreadId
    record.thread, record.system_thread, thread.system_id = thread, pthread_self(), gettid()


@native
def get_current_record() -> ThreadRecord:
    """Return the `ThreadRecord` of the current thread.

    If the program did not start the thread, the first call creates its `Thread` object.
    """
    thread = get_current_thread()
    if not thread.record:
        is_first = thread.serial == 1
        instance = cast(ManagedThread, allocate_object(get_core_method_table(ManagedThread)))
        record = _create_thread_record(instance, 1 if is_first else _allocate_managed_id())
        record.object_handle.kind = HandleKind.STRONG
        record.is_started, record.is_background = True, not is_first
        _bind_current_thread(record)
        keep_alive(instance)
    return cast(ThreadRecord, thread.record)


@native
def _set_thread_awaited(record: ThreadRecord, is_awaited: bool) -> None:
    if record.is_awaited != is_awaited:
        record.is_awaited = is_awaited
        if is_awaited:
            record.epoch = thread_registry.epoch
        if record.epoch == thread_registry.epoch:
            thread_registry.awaited_count += 1 if is_awaited else -1
        thread_registry.foreground_done_event.count = 0 if thread_registry.awaited_count else 1
        satisfy_waiters(thread_registry.foreground_done_event)


@native
def _set_thread_counted(record: ThreadRecord, is_counted: bool) -> None:
    if record.is_counted != is_counted:
        record.is_counted = is_counted
        thread_registry.count += 1 if is_counted else -1


@native
def handle_thread_exit() -> None:
    record = get_current_record()
    instance = get_thread_object(record)
    abandon_named_mutexes(record.thread)
    release_native_quota(record.charged_stack_bytes + record.thread.stack_growth)
    if managers.tasks and record.is_counted:
        call_host_manager(Callback.TASKS_END, instance._managedThreadId, 0, 0)
    lock_waits()
    _set_thread_counted(record, False)
    abandon_mutexes(record.thread)
    instance._isDead, record.thread, record.exit_event.count = True, NULL, 1
    satisfy_waiters(record.exit_event)
    _set_thread_awaited(record, False)
    record.object_handle.kind = HandleKind.WEAK_TRACKING_RESURRECTION
    unlock_waits()
    if fibers.is_on:
        remove_fiber(record.fiber)
    keep_alive(instance)


@native
def _leave_foreground(record: ThreadRecord) -> None:
    """Mark the thread of `record` as a background thread, and wake the threads that are joining it."""
    lock_waits()
    record.is_background, record.exit_event.count = True, 1
    _set_thread_awaited(record, False)
    satisfy_waiters(record.exit_event)
    unlock_waits()


@native
def wait_for_foreground_threads() -> None:
    """Wait for all foreground threads after `Main`, in a domain that owns its process."""
    if atomic_load(take_address(thread_registry.awaited_count)):
        _leave_foreground(get_current_record())
        wait_until_deadline(thread_registry.foreground_done_event, INFINITE, 0)


@native
def reset_foreground_threads() -> None:
    """Reset the count of awaited foreground threads, and start a new epoch, before a host calls `Main`.

    The program then does not wait for threads that started earlier.
    """
    lock_waits()
    thread_registry.epoch += 1
    thread_registry.awaited_count, thread_registry.foreground_done_event.count = 0, 1
    unlock_waits()


@native
def join_foreground_threads() -> None:
    """Wait for all foreground threads after `Main`, on a host thread.

    The host can abort the wait, and reuses the thread.
    """
    if not atomic_load(take_address(thread_registry.awaited_count)):
        return
    record = get_current_record()
    was_background, was_awaited = record.is_background, record.is_awaited
    _leave_foreground(record)
    try:
        while (
            result := wait_until_deadline(thread_registry.foreground_done_event, INFINITE, WaitFlags.INTERRUPTIBLE)
        ) != SIGNALLED:
            if result != INTERRUPTED:  # `Thread.Interrupt` has no effect on a thread that has ended.
                throw_if_interrupted(result)
    finally:
        lock_waits()
        record.is_background, record.exit_event.count = was_background, 0
        _set_thread_awaited(record, was_awaited)
        unlock_waits()


@implements("ThreadNative_GetCurrentThread")
def get_current_thread_object(result: Ptr[ManagedThread]) -> None:
    result[0] = get_thread_object(get_current_record())


@implements("System.Environment::get_CurrentManagedThreadId")
@inline
def get_current_managed_id() -> I32:
    return get_current_thread().managed_id or get_current_record().thread.managed_id


@implements("ThreadNative_GetCurrentOSThreadId")
def get_current_os_thread_id() -> int:
    return gettid()


@implements("ThreadNative_Initialize")
def initialize_thread(thread: Ptr[ManagedThread]) -> None:
    _create_thread_record(thread[0], _allocate_managed_id())


@implements("System.Threading.Thread::InternalFinalize")
def finalize_thread(thread: ManagedThread) -> None:
    record = _get_thread_record(thread)
    lock_waits()
    # Another finalizer may have resurrected the object and started the thread.
    if record and record.object_handle.kind != HandleKind.STRONG:
        thread._DONT_USE_InternalThread = 0
        append_address(thread_registry.free_ids, thread._managedThreadId)
        free_handle(record.object_handle)
        free_native_memory(cast(int, record))
    unlock_waits()


@c_entry
def _enter_thread(record: ThreadRecord) -> None:
    set_context(get_or_attach_context())
    callback = allocate_local(ReversePInvokeFrame)
    enter_managed_state(callback)
    enable_stack_accounting()
    run_managed_thread(record)
    scrub_stack()  # Stale stack words must not retain objects after a join.
    leave_managed_state(callback)


@native
def run_managed_thread(record: ThreadRecord) -> None:
    if record.fiber.is_registered:
        wait_for_turn(record.fiber)
    lock_waits()
    _bind_current_thread(record)
    record.thread.is_interrupted = record.is_interrupted
    unlock_waits()
    if debugger_hooks.names_threads:
        apply_host_thread_name(get_thread_object(record))
    update_os_thread_name(record)
    _run_start_delegate(get_thread_object(record))


@native
def _is_below_thread_limit() -> bool:
    if thread_registry.has_custom_limit:
        return thread_registry.count < thread_registry.limit
    if not host_state.limits_threads or thread_registry.count < _MAX_THREADS:
        return True
    return thread_registry.count < _MAX_THREADS_PER_PROCESSOR * get_processor_count()


@native
def _request_start_mode(thread: ManagedThread) -> int:
    name = thread._name
    start_mode = call_host_manager(
        Callback.TASKS_CREATE_THREAD, thread._managedThreadId, cast(int, name), 1 if thread._isThreadPool else 0
    )
    keep_alive(name)
    return start_mode


@native
def _set_thread_started(record: ThreadRecord, is_started: bool) -> None:
    record.is_started = is_started
    record.object_handle.kind = HandleKind.STRONG if is_started else HandleKind.WEAK_TRACKING_RESURRECTION
    _set_thread_counted(record, is_started)
    _set_thread_awaited(record, is_started and not record.is_background)


@native
def _launch_thread(record: ThreadRecord, start_mode: int, stack_bytes: int) -> bool:
    managed_id = get_thread_object(record)._managedThreadId
    if start_mode == ThreadStartMode.BY_HOST:
        return call_host_manager(Callback.TASKS_START, managed_id, cast(int, record), 0) == CallbackResult.TRUE
    if start_mode == ThreadStartMode.AS_FIBER:
        add_fiber(record.fiber, managed_id)
    if create_thread(get_function_address(_enter_thread), cast(int, record), stack_bytes):
        return True
    if start_mode == ThreadStartMode.AS_FIBER:
        remove_fiber(record.fiber)
    return False


@implements("ThreadNative_Start")
def start_thread(record: ThreadRecord, stack_bytes: I32) -> None:
    """Start the thread of `record`, with a requested stack size of `stack_bytes`, or 0 for the default.

    CoreLib holds the monitor of the `Thread`, so two calls never race.
    """
    if record.is_started:
        raise ThreadStateException("Thread is running or terminated; it cannot restart.")
    size = _STACK_FACTOR * max(stack_bytes, STACK_RESERVE_BYTES) + STACK_RESERVE_BYTES
    if not stack_bytes:
        configured_size = read_integer_setting(b"Thread_DefaultStackSize", "System.Threading.DefaultStackSize")
        size = max(_STACK_FACTOR * configured_size + STACK_RESERVE_BYTES, DEFAULT_STACK_BYTES)
    is_below_limit = _is_below_thread_limit()  # The manager is not called for a thread that exceeds the limit.
    start_mode = (
        _request_start_mode(get_thread_object(record))
        if managers.tasks and is_below_limit
        else ThreadStartMode.AS_THREAD
    )
    if start_mode <= ThreadStartMode.REFUSED:
        raise OutOfMemoryException("Cannot start a thread: the host's tasks manager rejected it.")
    record.charged_stack_bytes = charge_for_stack(get_thread_object(record))
    lock_waits()
    _set_thread_started(record, is_below_limit and _is_below_thread_limit())
    count = thread_registry.count
    raise_data_limit(count, size)
    unlock_waits()
    if not record.is_started:
        release_native_quota(record.charged_stack_bytes)
        raise OutOfMemoryException(f"Cannot start a thread: the domain has reached its limit of {count} threads.")
    if not _launch_thread(record, start_mode, size):
        lock_waits()
        _set_thread_started(record, False)
        unlock_waits()
        release_native_quota(record.charged_stack_bytes)
        raise OutOfMemoryException


@implements("ThreadNative_Join")
def join_thread(thread: Ptr[ManagedThread], milliseconds: I32) -> I32:
    record = _get_thread_record(thread[0])
    if not record:
        return 1
    if not record.is_started:
        raise ThreadStateException("Thread has not been started.")
    return (
        1
        if record.exit_event.count
        or wait_with_timeout(record.exit_event, milliseconds, WaitFlags.INTERRUPTIBLE) == SIGNALLED
        else 0
    )


@implements("ThreadNative_Interrupt")
def interrupt_thread(record: ThreadRecord) -> None:
    lock_waits()
    record.is_interrupted = True
    if record.thread:
        atomic_store(take_address(record.thread.is_interrupted), True)
        wake_thread(record.thread)
    unlock_waits()


@implements("ThreadNative_GetThreadState")
def get_thread_state(record: ThreadRecord) -> I32:
    lock_waits()
    flags = _BACKGROUND if record.is_background else 0
    if not record.is_started:
        flags |= _UNSTARTED
    elif record.exit_event.count:
        flags = _STOPPED
    elif record.thread and record.thread.is_waiting:
        flags |= _WAIT_SLEEP_JOIN
    unlock_waits()
    return flags


@implements("ThreadNative_GetIsBackground")
def get_is_background(record: ThreadRecord) -> I32:
    return 1 if record.is_background else 0


@implements("ThreadNative_SetIsBackground")
def set_is_background(record: ThreadRecord, is_background: I32) -> None:
    lock_waits()
    record.is_background = is_background != 0
    _set_thread_awaited(record, record.is_started and not record.exit_event.count and not is_background)
    unlock_waits()


@implements("ThreadNative_SetPriority")
def set_priority(thread: Ptr[ManagedThread], priority: I32) -> None:
    """Record `priority` for `thread`, without affecting scheduling.

    Linux gives all normal threads the same priority.
    """
    if thread[0]._isDead:
        raise ThreadStateException("Thread is dead; priority cannot be accessed.")
    if not 0 <= priority <= _HIGHEST_PRIORITY:
        raise ArgumentOutOfRangeException(NULL, "Value of flags is invalid.")
    thread[0]._priority = priority


@implements("ThreadNative_InformThreadNameChange")
def update_os_thread_name(record: ThreadRecord) -> None:
    """Copy the managed name of `record` to the operating system's thread, for debuggers and `top`."""
    name = get_thread_object(record)._name
    if name is NULL:
        return
    encoded, text = encode_utf8(name), cast(Ptr[U8], allocate_local_bytes(_MAX_OS_NAME_BYTES + 1))
    length = min(len(encoded), _MAX_OS_NAME_BYTES)
    memmove(cast(int, text), cast(int, get_data_pointer(encoded)), length)
    text[length] = 0
    lock_waits()
    if record.thread and record.thread.serial != 1:  # The first thread's name may be the process name.
        pthread_setname_np(record.system_thread, text)
    unlock_waits()
