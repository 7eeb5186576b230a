"""Slow paths of polls and stack checks, where a thread handles its host's requests, such as an abort.

The handler, in `runtime/control/thread_abort.py`, is called through a pointer, so a program without a host omits it.
"""

from enum import IntEnum

from domicile.native.context import INTERRUPT
from domicile.native.declarations import bootstrap, cold, helper, inline, native
from domicile.native.host_abi import AbortStage
from domicile.native.primitives import (
    I32,
    atomic_exchange,
    atomic_load,
    call_indirect,
    call_indirect_void,
    get_frame_address,
    is_below,
    take_address,
    unlikely,
)
from domicile.runtime.control.host_state import host_state
from domicile.runtime.stacks import abort_with_trace
from domicile.runtime.threading.threads import (
    HostCall,
    Thread,
    get_current_thread,
    get_normal_stack_limit,
    run_safepoint,
)
from domicile.runtime.threading.throttling import sleep_while_throttled


class PollReason(IntEnum):
    """The reason for a call of `poll_host`."""

    UNSAFE_POLL = 0  # In framework code, which may be in the middle of updating shared state.
    POLL = 1
    WAIT = 2  # The result says whether to cancel the wait.
    WAIT_CANCELLED = 3
    OUT_OF_MEMORY = 4  # The result says whether the exception that follows is an abort.
    EXIT = 5
    INSUFFICIENT_STACK = 6  # For a large frame or a `stackalloc`.
    CALLBACK_FAILED = 7  # The callback's exception serves as the abort, if one is pending.


@inline
@bootstrap
def get_abort_stage(host_call: HostCall) -> int:
    return (
        host_call.stage if atomic_load(take_address(host_call.aborted_serial)) == host_call.serial else AbortStage.NONE
    )


@inline
@bootstrap
def has_pending_host_request(host_call: HostCall) -> bool:
    stage = get_abort_stage(host_call)
    is_abort_due = host_call.is_swallowed if stage == AbortStage.THROWN else stage != AbortStage.NONE
    return host_call.depth != 0 and (is_abort_due or host_call.has_pending_signals)


@inline
@bootstrap
def _get_hard_stack_limit(thread: Thread) -> int:
    return thread.stack_floor if host_state.request_handler and thread.host_call.depth else thread.stack_end


@inline
def poll_host(reason: PollReason, detail: int) -> bool:
    return host_state.request_handler != 0 and call_indirect(host_state.request_handler, reason, detail) != 0


@native
def report_out_of_memory() -> None:
    """Notify the host that an allocation has failed. Call this just before throwing `OutOfMemoryException`."""
    poll_host(PollReason.OUT_OF_MEMORY, 0)


@native
def _handle_poll_slow(reason: PollReason) -> None:
    """Run the slow path of a poll, passing `reason` to the host if the thread is in a host call.

    This path is taken when the frame is below `stack_limit`.
    """
    thread = get_current_thread()
    is_hosted = host_state.request_handler != 0 and thread.host_call.depth != 0
    if get_frame_address() < _get_hard_stack_limit(thread):
        abort_with_trace(b"Stack overflow.")
    if get_frame_address() < thread.stack_watermark:
        call_indirect_void(thread.on_stack_watermark)
    atomic_exchange(take_address(thread.stack_limit), get_normal_stack_limit(thread))
    run_safepoint()
    if thread.must_throttle:
        sleep_while_throttled(thread)
    if is_hosted:
        poll_host(reason, 0)


@helper
@cold
def handle_poll() -> None:
    _handle_poll_slow(PollReason.UNSAFE_POLL)


@helper
@cold
def handle_abortable_poll() -> None:
    _handle_poll_slow(PollReason.POLL)


@helper
@bootstrap
def require_stack(size: int) -> None:
    """Report a fatal stack overflow unless `size` bytes of stack remain.

    This check is for frames that are too large for the reserve below `stack_end`.
    """
    if is_below(max(get_frame_address() - _get_hard_stack_limit(get_current_thread()), 0), size):
        abort_with_trace(b"Stack overflow.")


@cold
def _handle_insufficient_stack(size: int) -> None:
    poll_host(PollReason.INSUFFICIENT_STACK, size)
    require_stack(size)


@helper
@inline
def require_stack_abortably(size: int) -> None:
    if unlikely(is_below(max(get_frame_address() - get_current_thread().stack_end, 0), size)):
        _handle_insufficient_stack(size)


@helper
@bootstrap
def record_swallowed_abort() -> None:
    """Record that a framework `catch` block has exited, so that the next abortable poll rethrows a pending abort."""
    thread = get_current_thread()
    thread.host_call.is_swallowed = True
    atomic_exchange(take_address(thread.stack_limit), INTERRUPT)


@helper
@inline
@bootstrap
def record_lock_owner_change(old_owner: I32, new_owner: I32) -> None:
    """Update `lock_count` when the owner of a managed lock changes from `old_owner` to `new_owner`."""
    get_current_thread().lock_count += (1 if new_owner > 0 else 0) - (1 if old_owner > 0 else 0)
