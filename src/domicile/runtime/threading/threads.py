"""Thread contexts, thread attachment, and transitions between managed and native state."""

from typing import Annotated, NoReturn, cast

from domicile.native.arenas import Arena
from domicile.native.context import (
    Context,
    HandlerRecord,
    Initializer,
    NativeFrame,
    ThreadStaticBlock,
    get_context,
    set_context,
)
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state, helper, inline
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import (
    I32,
    NULL,
    U32,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_c,
    call_indirect_void,
    external,
    fetch_add,
    get_frame_address,
    get_function_address,
    get_stack_pointer,
    get_struct_size,
    spill_registers,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import (
    abandon_frames,
    host_state,
    join_exited_threads,
    register_joinable_thread,
    wake_watchdog,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory, report_fatal_error
from domicile.runtime.gc.heap import SIZE_CLASSES, Cursor, attach_to_heap
from domicile.runtime.libc import Mutex, memset, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import futex_wait

STACK_RESERVE_BYTES = 192 << 10


class ThreadStaticStorage(Struct):
    """The header of one thread's storage for one type's thread statics."""

    next: ThreadStaticStorage
    size: int
    block: ThreadStaticBlock
    arena: Arena  # Set if the type is collectible.


class HostCall(Struct):
    """The state of the host's latest call on a thread. Nested calls from its callbacks count as part of it."""

    depth: int
    serial: int
    aborted_serial: int  # An abort request for a call that has ended therefore has no effect.
    stage: int  # An `AbortStage`.
    is_stage_acknowledged: bool
    has_pending_signals: bool
    is_swallowed: bool  # The framework has caught the abort without throwing another exception.
    is_reporting_overflow: bool
    thrown_depth: int  # The `depth` at which the abort was last thrown.
    callback_depth: int  # The `depth` of the host callback that is in progress, or 0.
    raising_count: int  # Exceptions that the bridge is converting, which takes further calls.
    # Only the watchdog uses these fields.
    timed_serial: int
    time_left: int
    unchecked_time: int  # The time since the thread last checked for signals.


class Thread(Context):
    """A thread's context, extended with the fields that only the runtime uses."""

    is_native: bool  # The thread uses only references on its stack, so a collection need not wait for it.
    stack_top: int  # In native state: the end of the thread's managed frames, or 0 if it has none.
    serial: int  # Starts at 1, and is never reused.
    managed_id: int
    cursors: Annotated[Ptr[Inline[Cursor]], Embedded(SIZE_CLASSES)]  # The first cursor's hole is in the context.
    allocated_bytes: int  # Includes the unused part of the context's hole.
    allocation_count: int  # Counted only under stress.
    static_storage_list: ThreadStaticStorage
    awaited_initializer: Initializer
    record: int  # The `ThreadRecord` of `corelib.threading.threads` for the thread's `System.Threading.Thread`.
    on_exit: int  # Native code that the thread runs last, after its statics are released, or 0.
    host_error_writer: int  # See `corelib/loading/hostpolicy.py`.
    owned_mutexes: int  # The first `Waitable` of a chain.
    permit: I32  # See `park_thread`.
    is_interrupted: bool
    is_waiting: bool
    is_detaching: bool
    holds_host_lock: bool  # Held in managed code. It must be released before waiting for another thread.
    lock_release_count: int  # The nesting depth of `suspend_host_lock`.
    lock_release_token: int
    jump_buffer: int  # The `_setjmp` buffer of the host's innermost entry, or 0.
    system_thread: int
    stack_floor: int  # A host call may use the stack down to here before it reaches an abortable poll.
    host_call: Inline[HostCall]
    lock_count: int  # The number of named mutexes and managed locks that it holds.
    initializer_depth: int
    busy_ticks: int  # See `runtime/threading/throttling.py` for these three.
    must_throttle: bool
    is_throttled: bool
    last_monitor: int  # The monitor that `owns_any_monitor` last found.
    stack_watermark: int  # The lowest stack address charged to the quota, or 0. Polls trigger there too.
    stack_growth: int  # Stack bytes charged since the thread started.
    on_stack_watermark: int  # Native code that charges more stack to the quota.
    system_id: int  # Valid once `record` is set.
    fiber: int  # See `runtime.threading.fibers`.
    steps_left: int  # Steps until the fiber next checks whether its turn has ended.
    last_time: int  # The last virtual clock value that the thread read outside its turn.
    interruption: int  # A GC handle of the message with which the host interrupted its wait, or 0.
    is_reporting: bool  # See `corelib/threading/wait_tracking.py`.
    sleeps_in_host: bool
    needs_waking: bool
    activity_id: Annotated[Ptr[int], Embedded(2)]  # A GUID, for `EventSource`.
    previous: Thread
    next: Thread


class ThreadList(Struct):
    is_stopping: I32
    context_key: U32
    # Guards the remaining fields. Acquired only in native state, and held while the world is stopped.
    lock: Inline[Mutex]
    list_lock: Inline[Mutex]  # Also held to change the list, so that the watchdog need not queue behind collections.
    first: Thread
    last_serial: int
    exited_thread_bytes: int  # Allocated by threads that have ended.


class ThreadAttributes(Struct):
    storage: Annotated[Ptr[int], Embedded(8)]


class ReversePInvokeFrame(Struct):
    """A record in the frame of a function through which foreign code calls managed code."""

    handlers: HandlerRecord
    stack_top: int
    was_native: bool


class BlockingTransition(Struct):
    frame: NativeFrame
    token: int  # The argument of `reacquire_host_lock`.


threads = declare_state(ThreadList)


@c_function
def pthread_key_create(key: Ptr[U32], destructor: int) -> I32:
    external()


@c_function
def pthread_getspecific(key: U32) -> Context:
    external()


@c_function
def pthread_setspecific(key: U32, value: Context) -> None:
    external()


@c_function
def pthread_self() -> int:
    external()


@c_function
def pthread_getattr_np(thread: int, attributes: ThreadAttributes) -> None:
    external()


@c_function
def pthread_attr_init(attributes: ThreadAttributes) -> None:
    external()


@c_function
def pthread_attr_destroy(attributes: ThreadAttributes) -> None:
    external()


@c_function
def pthread_attr_getstack(attributes: ThreadAttributes, low: Ptr[int], size: Ptr[int]) -> None:
    external()


@c_function
def pthread_attr_setstacksize(attributes: ThreadAttributes, size: int) -> None:
    external()


@c_function
def pthread_create(thread: Ptr[int], attributes: ThreadAttributes, routine: int, argument: int) -> I32:
    external()


@c_function
def pthread_detach(thread: int) -> None:
    external()


@inline
@bootstrap
def get_current_thread() -> Thread:
    return cast(Thread, get_context())


@inline
@bootstrap
def get_normal_stack_limit(thread: Thread) -> int:
    """Return the `stack_limit` of `thread` when no interrupt is pending."""
    return max(thread.stack_end, thread.stack_watermark)


@bootstrap
def initialize_threads() -> None:
    if pthread_key_create(take_address(threads.context_key), get_function_address(_on_thread_exit)):
        report_fatal_error(b"pthread_key_create failed: the process has no free thread-specific key.")


@bootstrap
def create_thread(routine: int, argument: int, stack_bytes: int) -> bool:
    """Start a thread with a stack of `stack_bytes` that runs the `c_entry` function `routine` on `argument`.

    Return whether it started. All runtime threads start here.
    """
    attributes, pthread_id = allocate_local(ThreadAttributes), 0
    pthread_attr_init(attributes)
    pthread_attr_setstacksize(attributes, stack_bytes)
    join_exited_threads()
    pthread_mutex_lock(host_state.joinable_lock)  # Held until the thread is registered as a runtime thread.
    error = pthread_create(take_address(pthread_id), attributes, routine, argument)
    if not error and host_state.is_embedded:
        register_joinable_thread(pthread_id)
        wake_watchdog()
    elif not error:
        pthread_detach(pthread_id)
    pthread_mutex_unlock(host_state.joinable_lock)
    pthread_attr_destroy(attributes)
    return not error


@helper
@bootstrap
def get_or_attach_context() -> Context:
    """Return the calling thread's context, first attaching the thread in native state if it is not attached.

    This function can be called without a thread context.
    """
    return pthread_getspecific(threads.context_key) or _attach_thread()


@bootstrap
def _attach_thread() -> Context:
    thread = cast(Thread, allocate_native_memory(get_struct_size(Thread)))
    attributes, low, size = allocate_local(ThreadAttributes), 0, 0
    pthread_getattr_np(pthread_self(), attributes)
    pthread_attr_getstack(attributes, take_address(low), take_address(size))
    pthread_attr_destroy(attributes)
    thread.stack_start = low + size
    thread.stack_limit = thread.stack_end = low + min(STACK_RESERVE_BYTES, size // 2)
    thread.stack_floor, thread.system_thread = (low + thread.stack_end) // 2, pthread_self()
    thread.is_native = True
    attach_to_heap(thread)
    pthread_setspecific(threads.context_key, thread)
    pthread_mutex_lock(threads.lock)
    thread.serial = threads.last_serial = threads.last_serial + 1
    pthread_mutex_lock(threads.list_lock)
    thread.next, threads.first = threads.first, thread
    if thread.next:
        thread.next.previous = thread
    pthread_mutex_unlock(threads.list_lock)
    pthread_mutex_unlock(threads.lock)
    return thread


@inline
@bootstrap
def get_allocated_bytes(thread: Thread) -> int:
    return thread.allocated_bytes - (thread.allocation_limit - thread.allocation_pointer)


@bootstrap
def sum_allocated_bytes(total: Ptr[int]) -> None:
    """Store the bytes allocated by all threads in `total`. The world must be stopped."""
    thread, total[0] = threads.first, threads.exited_thread_bytes
    while thread:
        total[0] += get_allocated_bytes(thread)
        thread = thread.next


@inline
@bootstrap
def retire_hole(thread: Thread) -> None:
    thread.allocated_bytes = get_allocated_bytes(thread)
    thread.allocation_pointer = thread.allocation_limit = thread.hole_bytes = 0


@bootstrap
def retire_cursors(thread: Thread) -> None:
    retire_hole(thread)
    memset(cast(int, thread.cursors), 0, SIZE_CLASSES * get_struct_size(Cursor))


@bootstrap
def free_thread_statics(thread: Thread) -> None:
    while copy := thread.static_storage_list:
        thread.static_storage_list = copy.next
        free_native_memory(cast(int, copy))
    free_native_memory(cast(int, thread.thread_statics))
    thread.thread_statics, thread.thread_static_count = NULL, 0


@c_entry
@bootstrap
def _on_thread_exit(thread: Thread) -> None:
    """Detach `thread`. The C library calls this key destructor when any attached thread exits."""
    set_context(thread)
    fetch_add(take_address(host_state.detaching_count), 1)
    if not atomic_load(take_address(host_state.is_closed)):
        _detach_thread(thread)
    fetch_add(take_address(host_state.detaching_count), -1)


@bootstrap
def _detach_thread(thread: Thread) -> None:
    thread.is_detaching = True
    callback = allocate_local(ReversePInvokeFrame)
    enter_managed_state(callback)
    free_thread_statics(thread)
    if thread.on_exit:
        call_indirect_void(thread.on_exit)
    leave_managed_state(callback)
    pthread_mutex_lock(threads.lock)
    retire_cursors(thread)
    threads.exited_thread_bytes += thread.allocated_bytes
    pthread_mutex_lock(threads.list_lock)
    (take_address(thread.previous.next) if thread.previous else take_address(threads.first))[0] = thread.next
    if thread.next:
        thread.next.previous = thread.previous
    pthread_mutex_unlock(threads.list_lock)
    pthread_mutex_unlock(threads.lock)
    free_native_memory(cast(int, thread))


@bootstrap
def run_safepoint() -> None:
    frame = transition_to_native()
    leave_native_state(frame)


@bootstrap
def leave_terminated_domain(thread: Thread) -> NoReturn:
    """Discard the frames of `thread`, which is in native state, after the domain has terminated."""
    jump_buffer, is_detaching = thread.jump_buffer, thread.is_detaching
    if not jump_buffer:
        atomic_store(take_address(thread.stack_top), 0)
    fetch_add(take_address(host_state.detaching_count), -1 if is_detaching else 0)
    abandon_frames(jump_buffer)


@bootstrap
def release_host_lock() -> int:
    """Release the host's lock before a wait, if held, and return the token for `reacquire_host_lock`.

    Requires native state.
    """
    return call_c(host_state.release_lock) if get_current_thread().holds_host_lock else 0


@bootstrap
def reacquire_host_lock(token: int) -> None:
    if token:
        call_c(host_state.reacquire_lock, token)


@bootstrap
def _wait_for_world_restart() -> None:
    thread = get_current_thread()
    while atomic_load(take_address(threads.is_stopping)):
        atomic_store(take_address(thread.is_native), True)
        if host_state.is_closed:
            leave_terminated_domain(thread)
        futex_wait(take_address(threads.is_stopping), 1, INFINITE)
        atomic_exchange(take_address(thread.is_native), False)


@inline
@bootstrap
def _transition_to_managed() -> None:
    """Enter managed state, blocking while the world is stopped.

    This thread and the collector each store their own flag and then load the other flag, so at least one of the two
    waits. The collector issues the required memory fence for both threads.
    """
    atomic_store(take_address(get_current_thread().is_native), False)
    if unlikely(atomic_load(take_address(threads.is_stopping))):
        _wait_for_world_restart()


@helper
@inline
@bootstrap
def enter_native_state(record: NativeFrame, frame: int) -> None:
    """Enter native state for a P/Invoke, and push `record` to describe `frame`, which holds the saved registers.

    Native Python calls `transition_to_native` instead.
    """
    thread = get_current_thread()
    record.frame = frame
    record.previous = thread.native_frame
    thread.native_frame = record
    thread.stack_top = get_stack_pointer()
    atomic_store(take_address(thread.is_native), True)


@helper
@inline
@bootstrap
def leave_native_state(record: NativeFrame) -> None:
    _transition_to_managed()
    get_context().native_frame = record.previous


@inline
@bootstrap
def transition_to_native() -> NativeFrame:
    """Enter native state, where the thread may block but not access managed objects, until `leave_native_state`.

    Both functions preserve `errno`. This function is always inlined, so the returned record and the saved registers are
    in the caller's frame.
    """
    record = allocate_local(NativeFrame)
    spill_registers()
    enter_native_state(record, get_frame_address())
    return record


@inline
@bootstrap
def begin_blocking() -> BlockingTransition:
    """Enter native state and release the host's lock, before waiting for a thread that may need that lock."""
    blocking = allocate_local(BlockingTransition)
    blocking.frame = transition_to_native()
    blocking.token = release_host_lock()
    return blocking


@inline
@bootstrap
def end_blocking(blocking: BlockingTransition) -> None:
    reacquire_host_lock(blocking.token)
    leave_native_state(blocking.frame)


@helper
@bootstrap
def enter_managed_state(record: ReversePInvokeFrame) -> None:
    """Enter managed state from foreign code.

    Outer handlers are saved in `record`, since exceptions cannot cross foreign frames.
    """
    thread = get_current_thread()
    record.handlers, record.stack_top, record.was_native = thread.handlers, thread.stack_top, thread.is_native
    thread.handlers = NULL
    if record.was_native:
        _transition_to_managed()


@helper
@bootstrap
def leave_managed_state(record: ReversePInvokeFrame) -> None:
    thread = get_current_thread()
    thread.handlers, thread.stack_top = record.handlers, record.stack_top
    atomic_store(take_address(thread.is_native), record.was_native)
