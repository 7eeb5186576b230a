"""The `failures` adapter, which escalates a failure to an abort, then a rude abort, then termination of the domain."""

import threading
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

from domicile.errors import Closed, Error, Exited, MemoryLimitExceeded, StackOverflow, Timeout
from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.managers.failures import ACTIONS, DEFAULT_GRACE, Action, Failure, FailureManager, FailurePolicy
from domicile.native import host_abi
from domicile.native.host_abi import AbortStage, Callback
from domicile.shim.native_records import read_utf16

_SHORT_GRACE_SECONDS = 0.03  # Time for an interrupted call to reach a safepoint, and for a rude abort to finish.
_MAX_TIMEOUT_SECONDS = 1e9


class _CallId(NamedTuple):
    thread_id: int
    serial: int


class _PendingAbort(NamedTuple):
    reason: BaseException
    has_had_grace: bool


def _validate_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")
    return min(value, _MAX_TIMEOUT_SECONDS)


def _convert_to_nanoseconds(seconds: float) -> int:
    return max(round(seconds * 1e9), 1)


class FailureAdapter(BaseAdapter[FailureManager]):
    def __init__(self, context: AdapterContext, manager: FailureManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        timeout = context.options.timeout
        timeout = members.get("timeout") if timeout is None else timeout
        self.timeout = None if timeout is None else _validate_seconds("timeout", timeout)
        self.grace = _validate_seconds("grace", members.get("grace", DEFAULT_GRACE))
        self._aborts: dict[_CallId, _PendingAbort] = {}
        self._lock = threading.RLock()
        self._policy_thread_ids: set[int] = set()  # Threads that are calling a manager about an expired deadline.

    def on_runtime_attached(self) -> None:
        self.exports.get_address(host_abi.get_running_call_serial)
        self.exports.get_address(host_abi.advance_abort)

    def on_corelib_started(self) -> None:
        """Start the watchdog. Starting it after the class library exempts class library startup from the timeout."""
        timeout = _convert_to_nanoseconds(self.timeout) if self.timeout else 0
        self.exports.bind_function(host_abi.precompile_abort_path)()
        abort_handler = self.exports.get_address(host_abi.handle_host_request)
        if not self.exports.call_c_entry(
            host_abi.start_watchdog, timeout, threading.main_thread().ident or 0, abort_handler
        ):
            raise Error("cannot start the domain's watchdog thread: the thread creation failed")

    # The dispatcher's interface.

    def interrupt_call(self, thread_id: int, reason: BaseException) -> bool:
        """Abort the call on `thread_id` with `reason`, and return whether that thread was running a call.

        A second interrupt escalates to a rude abort.
        """
        call = _CallId(thread_id, self.exports.call_c_entry(host_abi.get_running_call_serial, thread_id))
        if not call.serial:
            return False
        abort = self._aborts.get(call)
        if not abort or abort.reason is not reason:
            action = self._select_action(Failure.INTERRUPT, f"the call was interrupted by {type(reason).__name__}")
            self._update_abort(call, reason=reason, has_had_grace=False)
            action = Action.RUDE_ABORT if abort and action is Action.ABORT else action
            self._apply_action(call, action, reason, _SHORT_GRACE_SECONDS, has_had_grace=False)
        return True

    def find_abort_reason(self, thread_id: int) -> BaseException | None:
        """Return the reason for which the call on `thread_id` is being aborted, or None."""
        reasons = [abort.reason for call, abort in self._aborts.copy().items() if call.thread_id == thread_id]
        return reasons[-1] if reasons else None

    def take_abort_reason(self, serial: int, is_outermost: bool) -> BaseException:
        """Return the abort reason of this thread's call `serial`, and remove its record if `is_outermost` is true."""
        call = _CallId(threading.get_ident(), serial)
        with self._lock:
            return (self._aborts.pop(call) if is_outermost else self._aborts[call]).reason

    # Native callbacks.

    @handles_callback(Callback.FAILURES_OVERDUE)
    def on_overdue(self, thread_id: int, serial: int, stage: int) -> None:
        """Escalate the call `serial` on `thread_id`, whose deadline for `stage` has expired.

        A custom manager runs on a new thread, since the manager may block, possibly on the overdue call, and the
        watchdog must not block.
        """

        def run_policy() -> None:
            self._policy_thread_ids.add(threading.get_ident())
            try:
                with self.errors.capture_errors():
                    self._escalate_abort(call, stage, self._select_action)
            finally:
                self._policy_thread_ids.remove(threading.get_ident())

        call = _CallId(thread_id, serial)
        may_block = type(self.manager) not in (NoneType, FailurePolicy) or self.context.has_adapter("events")
        if thread_id in self._policy_thread_ids:
            self._escalate_abort(call, stage, lambda failure, _: ACTIONS[failure][0])
        elif may_block:
            threading.Thread(target=run_policy, name="domicile-failures", daemon=True).start()
        else:
            self._escalate_abort(call, stage, self._select_action)

    def _escalate_abort(self, call: _CallId, stage: int, select_action: Callable[[Failure, str], Action]) -> None:
        if stage == AbortStage.NONE:
            assert self.timeout
            reason: BaseException = Timeout(f"the call took more than {self.timeout:g} s")
            action = select_action(Failure.TIMEOUT, str(reason))
            self._apply_action(call, action, reason, self.timeout if action is Action.IGNORE else self.grace)
        elif not (abort := self._aborts.get(call)):
            return
        elif stage != AbortStage.THROWN:
            detail = "the thread did not leave a lock, a class initializer, the class library or foreign code"
            self._apply_action(call, select_action(Failure.UNSAFE_ABORT, detail), abort.reason, self.grace, detail)
        elif abort.has_had_grace:
            detail = f"its finally blocks took more than {self.grace:g} s"
            self._apply_action(call, select_action(Failure.SLOW_ABORT, detail), abort.reason, self.grace, detail)
        else:
            self._update_abort(call, has_had_grace=True)
            self._advance_abort_stage(call, AbortStage.NONE, self.grace)

    @handles_callback(Callback.FAILURES_STACK_OVERFLOW)
    def on_stack_overflow(self, unused: int, serial: int, is_critical: int) -> None:
        self._handle_resource_failure(
            Failure.STACK_OVERFLOW, StackOverflow("the call overflowed its stack"), serial, is_critical
        )

    @handles_callback(Callback.FAILURES_OUT_OF_MEMORY)
    def on_out_of_memory(self, unused: int, serial: int, is_critical: int) -> None:
        reason = MemoryLimitExceeded("the call exceeded the domain's memory limit")
        self._handle_resource_failure(Failure.OUT_OF_MEMORY, reason, serial, is_critical)

    @handles_callback(Callback.FAILURES_EXIT)
    def on_exit(self, code: int, serial: int, is_critical: int) -> None:
        """Apply the policy for `Environment.Exit(code)` in the host call `serial`.

        Unless the policy aborts the call, the domain exits normally. No call is aborted if `serial` is 0 or
        `is_critical` is nonzero. `is_critical` indicates that the thread is inside a lock, a class initializer or
        foreign code.
        """
        reason = Exited(f"the call has ended with the exit code {code}", code)
        action = self._select_action(Failure.EXIT, str(reason))
        if action is not Action.CLOSE and serial and not is_critical:
            self._apply_action(_CallId(threading.get_ident(), serial), action, reason, self.grace)

    @handles_callback(Callback.FAILURES_UNHANDLED_EXCEPTION)
    def on_unhandled_exception(self, chars: int, length: int) -> bool:
        return self._select_action(Failure.UNHANDLED_EXCEPTION, read_utf16(chars, length)) is Action.IGNORE

    # Escalation.

    def _update_abort(self, call: _CallId, **changes: Any) -> None:
        with self._lock:
            if call in self._aborts:
                self._aborts[call] = self._aborts[call]._replace(**changes)

    def _handle_resource_failure(self, failure: Failure, reason: Error, serial: int, is_critical: int) -> None:
        """Apply the policy for `failure` on the failing thread, with `reason` as the error of an aborted call.

        `serial` is 0 if that thread is not in a host call. `is_critical` is nonzero if it is inside a lock, a class
        initializer or foreign code.
        """
        call = _CallId(threading.get_ident(), serial)
        if call in self._aborts and not is_critical:  # Unwinding has hit the same limit again.
            return
        action = self._select_action(failure, str(reason))
        if not serial and action is Action.CLOSE:
            self.exports.runtime.terminate_domain(MemoryLimitExceeded, "a thread exceeded the domain's memory limit")
        elif is_critical and serial and action is not Action.THROW:
            self._apply_action(
                call, Action.CLOSE, reason, 0, "the thread was inside a lock, a class initializer or foreign code"
            )
        elif serial and action is not Action.THROW:
            self._apply_action(call, action, reason, self.grace)

    def _select_action(self, failure: Failure, description: str) -> Action:
        allowed_actions = ACTIONS[failure]
        self.context.notify_limit_hit(failure, description)
        with self.errors.capture_errors():
            action_for = self.members.get("action_for")
            action = action_for(failure, description) if action_for else None
            if action is not None and action not in allowed_actions:
                raise ValueError(
                    f"the action for {failure} must be one of {', '.join(map(str, allowed_actions))}, not {action!r}"
                )
            return action or allowed_actions[0]
        return allowed_actions[0]

    def _apply_action(
        self,
        call: _CallId,
        action: Action,
        reason: BaseException,
        timeout: float,
        detail: str = "",
        has_had_grace: bool = True,
    ) -> None:
        if action is Action.IGNORE:
            self._advance_abort_stage(call, AbortStage.NONE, timeout)
            return
        stage, seconds = (
            (AbortStage.RUDE, _SHORT_GRACE_SECONDS) if action is Action.RUDE_ABORT else (AbortStage.REQUESTED, timeout)
        )
        with self._lock:
            if is_running := self._advance_abort_stage(call, stage, seconds):
                self._aborts.setdefault(call, _PendingAbort(reason, has_had_grace))
        if is_running and action is Action.CLOSE:
            cause = f"could not be aborted: {detail}" if detail else f"failed: {reason}"
            reason.add_note(message := f"the domain has been closed, since a call {cause}")
            self.exports.runtime.terminate_domain(Closed, message)

    def _advance_abort_stage(self, call: _CallId, stage: AbortStage, timeout: float) -> bool:
        return bool(
            self.exports.call_c_entry(
                host_abi.advance_abort, call.thread_id, call.serial, stage, _convert_to_nanoseconds(timeout)
            )
        )
