"""The finalizer thread, which is started on demand."""

from domicile.native.context import set_context
from domicile.native.declarations import c_entry, calls, declare_state, implements, native
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import (
    NULL,
    U32,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_function_address,
    take_address,
)
from domicile.runtime.gc.finalization import (
    dequeue_finalizable_object,
    get_finalization_queue_length,
    register_finalizer,
    suppress_finalizer,
)
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.threading.fibers import get_thread_time
from domicile.runtime.threading.safepoints import scrub_stack
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    Thread,
    create_thread,
    enter_managed_state,
    get_current_thread,
    get_or_attach_context,
)
from domicile.runtime.threading.waits import (
    Waitable,
    WaitFlags,
    lock_waits,
    satisfy_waiters,
    throw_if_interrupted,
    unlock_waits,
    wait_and_unlock,
    wait_until_deadline,
    wake_all_waiters,
)

_STACK_BYTES = 32 << 20


class FinalizerState(Struct):
    """The state of the finalizer thread. Each round drains the finalization queue."""

    is_started: bool
    thread: Thread
    rounds_begun: int
    rounds_ended: int
    round_requested: Inline[Waitable]
    round_ended: Inline[Waitable]


finalizer = declare_state(FinalizerState)


@calls("System.GC::RunFinalizers")
def _run_finalizers() -> U32:
    external()


@calls("System.Object::Finalize")
def _call_virtual_finalize(instance: object) -> None:
    external()


@native
def _finalize_object(instance: object) -> None:
    _call_virtual_finalize(instance)


@native
def _run_finalization_pass() -> None:
    wait_until_deadline(finalizer.round_requested, INFINITE, 0)
    lock_waits()
    finalizer.rounds_begun += 1
    unlock_waits()
    _run_finalizers()


@native
def _end_finalization_pass() -> None:
    finalizer.rounds_ended += 1
    wake_all_waiters(finalizer.round_ended)


@c_entry
def _run_finalizer_thread() -> None:
    set_context(get_or_attach_context())
    enter_managed_state(allocate_local(ReversePInvokeFrame))
    finalizer.thread = get_current_thread()
    while True:
        _run_finalization_pass()
        scrub_stack()
        _end_finalization_pass()


@native
def request_finalization_pass() -> int:
    """Wake the finalizer thread, and return the sequence number of the next finalization round to start."""
    lock_waits()
    if not finalizer.is_started and not create_thread(get_function_address(_run_finalizer_thread), 0, _STACK_BYTES):
        unlock_waits()
        abort_with_trace(b"Cannot create the finalizer thread.")
    finalizer.is_started, finalizer.round_requested.count = True, 1
    satisfy_waiters(finalizer.round_requested)
    round_number = finalizer.rounds_begun + 1
    unlock_waits()
    return round_number


@native
def wake_finalizer() -> None:
    request_finalization_pass()


@implements("GCInterface_WaitForPendingFinalizers")
def wait_for_finalizers() -> None:
    thread = get_current_thread()
    if finalizer.thread is thread or not (
        finalizer.is_started or get_finalization_queue_length() or thread.is_interrupted
    ):
        return
    round_number, round_ended = request_finalization_pass(), finalizer.round_ended
    lock_waits()
    while finalizer.rounds_ended < round_number or thread.is_interrupted:
        throw_if_interrupted(wait_and_unlock(take_address(round_ended), 1, INFINITE, WaitFlags.INTERRUPTIBLE))
        lock_waits()
    unlock_waits()


@native
def wait_for_finalizers_until(deadline: int) -> None:
    """Wait for pending finalizers until `deadline`.

    The wait is bounded because a finalizer may need a lock that this thread holds.
    """
    if finalizer.is_started and finalizer.thread is not get_current_thread():
        round_number, round_ended = request_finalization_pass(), finalizer.round_ended
        lock_waits()
        while finalizer.rounds_ended < round_number and get_thread_time() < deadline:
            wait_and_unlock(take_address(round_ended), 1, deadline, 0)
            lock_waits()
        unlock_waits()


@implements("GCInterface_GetNextFinalizableObject")
def get_next_finalizable_object(result: Ptr[object]) -> int:
    result[0] = dequeue_finalizable_object()
    return 0 if result[0] is NULL else get_function_address(_finalize_object)


@implements("System.GC::SuppressFinalizeInternal")
def suppress_finalize(instance: object) -> None:
    suppress_finalizer(instance)


@implements("GCInterface_ReRegisterForFinalize")
def reregister_for_finalize(instance: Ptr[object]) -> None:
    register_finalizer(instance[0], False)
