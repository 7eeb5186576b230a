"""The parent's thread for one child: it launches the child, enforces timeouts and the memory limit, and reaps it.

The supervisor does not keep the domain alive, and never blocks on the child.
"""

import math
import select
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, NamedTuple

from domicile import errors
from domicile.bridge.shutdown import ExitPhase, register_exit_hook
from domicile.errors import Closed, Error, Exited, MemoryLimitExceeded, Timeout
from domicile.host.remote import by_value, wire
from domicile.host.remote.handles import ImportTable
from domicile.host.remote.parent.launcher import ChildProcess, Launcher
from domicile.host.remote.protocol import MAX_CONTROL_BYTES, Command, Notification
from domicile.host.remote.rpc import Channel
from domicile.host.remote.wire import ProtocolError
from domicile.shim.forking import register_child_hook

# A correct child aborts a call itself, or reports that it cannot. This margin allows for CPU starvation.
TIMEOUT_MARGIN_SECONDS = 1.0
MAX_COMPILE_SECONDS = 300.0  # Per call, since the parent cannot verify that the child is compiling.
MAX_CALLBACK_CHANNELS = 128
PROCESS_OVERHEAD_BYTES = 768 << 20  # Beyond the domain's limit, for the interpreter and the compiler of each process.

_STACK_MAPPING_RATIO = 128  # A new thread costs the domain 256 KB, and maps a stack of 32 MB.
_CLOSE_TIMEOUT_SECONDS = 10.0
_RETRY_SECONDS = 0.02
_TICK_SECONDS, _MEMORY_TICK_SECONDS = 0.5, 0.02
_SIGNAL_EXIT_BASE = 128  # A shell reports death by signal N as the status 128 + N.
_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}

_active_supervisors: set[Supervisor] = set()
_inherited_supervisors: list[Supervisor] = []


class Limits(NamedTuple):
    timeout: float
    grace: float
    memory: int | None


class _CompileTimer:
    """Measures the time that the child spends compiling, which does not count towards deadlines."""

    def __init__(self) -> None:
        # The accumulated seconds, and the start time of the current compilation.
        self._state: tuple[float, float | None] = 0.0, None

    def begin_compilation(self) -> None:
        self._state = self._state[0], self._state[1] or time.monotonic()

    def end_compilation(self) -> None:
        self._state = self.elapsed_seconds, None

    @property
    def elapsed_seconds(self) -> float:
        accumulated, start_time = self._state
        return accumulated + (time.monotonic() - start_time if start_time else 0)

    @property
    def is_compiling(self) -> bool:
        return self._state[1] is not None

    @property
    def is_long_compilation(self) -> bool:
        return time.monotonic() - (self._state[1] or math.inf) > _TICK_SECONDS


class _TimedOperation:
    """A call or another operation of the child that has a deadline."""

    __slots__ = ("_compile_timer", "_initial_compile_seconds", "deadline", "is_paused", "reason", "thread")

    def __init__(self, compile_timer: _CompileTimer, seconds: float) -> None:
        self._compile_timer, self._initial_compile_seconds, self.deadline = (
            compile_timer,
            compile_timer.elapsed_seconds,
            time.monotonic() + seconds,
        )
        self.thread, self.is_paused = threading.get_ident(), False
        self.reason: Exception | None = None

    @property
    def _compile_seconds(self) -> float:
        return min(self._compile_timer.elapsed_seconds - self._initial_compile_seconds, MAX_COMPILE_SECONDS)

    @property
    def remaining_seconds(self) -> float:
        return self.deadline + self._compile_seconds - time.monotonic()

    def shorten_deadline(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds - self._compile_seconds)


class Supervisor:
    def __init__(self, launcher: Launcher, limits: Limits, exit_callback: Callable[[], None]) -> None:
        self.termination_error: Exception | None = None
        self.has_crashed = False
        self.calls: dict[Channel, _TimedOperation] = {}
        self._launcher, self._limits, self._exit_callback = launcher, limits, exit_callback
        self._call_timeout = limits.timeout + limits.grace + TIMEOUT_MARGIN_SECONDS
        self._control, self._child_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._wake_sender, self._wake_receiver = socket.socketpair()
        for connection in (self._control, self._wake_sender):
            connection.setblocking(True)  # Overrides the program's default socket timeout.
        self._channels: dict[int, weakref.ref[Channel]] = {}  # Without callbacks: see `host.finalizers`.
        self._channel_ids, self._callback_channel_count = count(), 0
        # By channel id, with an event that is set when the child has left the call.
        self._abandoned: dict[int, tuple[_TimedOperation, threading.Event]] = {}
        self._processes: list[ChildProcess] = []
        self._compile_timer = _CompileTimer()
        self._close_operation: _TimedOperation | None = None
        self._must_kill = False
        self._send_lock = threading.RLock()  # Prevents closing a descriptor while another thread is using it.
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._supervise_child, name="domicile supervisor", daemon=True)

    def start_supervision(self, imports: ImportTable, serve: Callable[[Channel], None]) -> None:
        self._imports, self._serve_callbacks = imports, serve
        register_child_hook(_detach_all_after_fork)
        _active_supervisors.add(self)
        register_exit_hook(ExitPhase.CLOSE, _close_all_children)
        self._thread.start()

    @property
    def is_finished(self) -> bool:
        return self._finished.is_set()

    def is_compiling(self) -> bool:
        return self._compile_timer.is_compiling

    def get_termination_error(self) -> Exception:
        assert self.termination_error
        return type(self.termination_error)(*self.termination_error.args)

    # Methods that run on calling threads.

    def open_channel(self, *, is_for_callbacks: bool = False) -> Channel:
        parent_socket, child_socket = socket.socketpair()
        parent_socket.setblocking(True)
        channel = Channel(parent_socket, next(self._channel_ids))
        for channel_id, reference in self._channels.copy().items():
            if not reference():
                self._channels.pop(channel_id, None)
        channel.peer_socket, self._channels[channel.channel_id] = child_socket, weakref.ref(channel)
        if is_for_callbacks:
            self._send_command(Command.ADD_CALLBACK_CHANNEL, channel.channel_id, channel=channel)
        return channel

    def begin_call(self, channel: Channel, extra_timeout: float) -> None:
        if self.termination_error:
            raise self.get_termination_error()
        self.calls[channel] = _TimedOperation(self._compile_timer, self._call_timeout + extra_timeout)
        channel.serial += 1
        if channel.peer_socket:
            self._send_command(Command.SERVE, channel.channel_id, channel=channel)

    @contextmanager
    def pause_deadline(self, channel: Channel) -> Iterator[None]:
        """Pause the deadline of the call on `channel` during a callback. A nested call temporarily replaces its
        entry.
        """
        call, start_time = self.calls[channel], time.monotonic() - self._compile_timer.elapsed_seconds
        call.is_paused = True
        yield
        call.deadline += time.monotonic() - self._compile_timer.elapsed_seconds - start_time
        call.is_paused, self.calls[channel] = False, call

    def extend_deadlines(self) -> None:
        """Extend all deadlines by one call timeout, after the host's policy has ignored a failure."""
        for call in self.calls.copy().values():
            call.deadline += self._call_timeout
        for abandoned, _ in self._abandoned.copy().values():
            abandoned.deadline += self._call_timeout

    def interrupt_calls(self, thread_id: int | None, reason: Exception) -> None:
        for channel, call in self.calls.copy().items():
            if thread_id in (None, call.thread):
                call.reason = reason
                call.shorten_deadline(self._limits.grace + TIMEOUT_MARGIN_SECONDS)
                self._send_command(Command.INTERRUPT, channel.channel_id, channel.serial)

    def abandon_call(self, channel: Channel, extra_timeout: float) -> None:
        """Abort the call on `channel` after a signal handler has raised, and wait briefly for the call to return.

        `extra_timeout` is added to the grace period within which the call must return.
        """
        if not channel.peer_socket and not self.termination_error:
            call = _TimedOperation(self._compile_timer, self._limits.grace + TIMEOUT_MARGIN_SECONDS + extra_timeout)
            self._abandoned[channel.channel_id] = call, (exit_event := threading.Event())
            channel.shut_down()
            self._send_command(Command.ABANDON, channel.channel_id)
            exit_event.wait(2 * _RETRY_SECONDS)

    def _send_command(self, command: int, *fields: Any, channel: Channel | None = None) -> None:
        """Send `command` with `fields` on the control socket, along with the peer socket of `channel`, if any.

        If the socket's buffer stays full, the child is treated as unresponsive and is killed.
        """
        message, deadline = (
            wire.serialize_frame(command, fields, by_value.serialize_error),
            time.monotonic() + _CLOSE_TIMEOUT_SECONDS,
        )
        peer_socket = channel.peer_socket if channel else None
        rights = (
            [(socket.SOL_SOCKET, socket.SCM_RIGHTS, peer_socket.fileno().to_bytes(4, "little"))] if peer_socket else []
        )
        while True:
            try:
                with self._send_lock:
                    self._control.sendmsg([message], rights, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            except BlockingIOError:
                if threading.current_thread() is not self._thread and time.monotonic() < deadline:
                    time.sleep(_RETRY_SECONDS)
                    continue
                self._request_kill(Closed("the domain's process has been killed, since it stopped reading commands"))
            except OSError:  # The child has exited. Closing the peer socket then ends the channel too.
                pass
            break
        if channel and peer_socket:
            channel.peer_socket = None
            peer_socket.close()

    def limit_memory(self) -> None:
        if (limit := self._limits.memory) is not None and (processes := self._processes):
            processes[0].set_data_limit(limit + 2 * PROCESS_OVERHEAD_BYTES, _STACK_MAPPING_RATIO * limit)

    # Termination.

    def _begin_shutdown(self, reason: Exception) -> None:
        """Record the termination `reason`, and set the deadline for the child to save its compiled code and exit."""
        self.termination_error, self._close_operation = (
            self.termination_error or reason,
            self._close_operation or _TimedOperation(self._compile_timer, _CLOSE_TIMEOUT_SECONDS),
        )
        with suppress(OSError), self._send_lock:
            self._wake_sender.send(b"!", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _request_kill(self, reason: Exception) -> None:
        self.termination_error, self._must_kill = self.termination_error or reason, True
        self._begin_shutdown(reason)

    def report_protocol_error(self, error: ProtocolError) -> None:
        self._request_kill(Closed(f"the domain's process has been killed, since it sent a malformed message: {error}"))

    def handle_child_termination(self, reason: Any) -> None:
        self._begin_shutdown(_validate_termination_error(reason))

    def close(self, *, waits: bool = True) -> None:
        if not self.termination_error:
            self._begin_shutdown(Closed("the domain has been closed"))
            for channel in self.calls.copy():
                channel.abort_error = self.get_termination_error()
                channel.shut_down()
        if waits and threading.current_thread() is not self._thread:
            self._finished.wait()

    def wait_for_termination(self) -> None:
        """Wait for the child to terminate, after a channel has broken. Kill the child if it keeps running."""
        if not self.termination_error and not self._finished.wait(_CLOSE_TIMEOUT_SECONDS):
            self._request_kill(
                Closed("the domain's process has been killed, since it closed the channel of an active call")
            )
        if self._must_kill:
            self.close()

    # Methods of the supervisor thread. It outlives the processes, which the kernel kills when their creator exits.

    def _supervise_child(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Subprocesses would inherit the signal mask.
        status = None
        try:
            with self._child_control:
                self._processes.append(self._launcher.start_child(self._child_control))
            self._run_poll_loop()
        except ProtocolError as error:
            self.report_protocol_error(error)
        except Exception as error:
            self._request_kill(
                error if isinstance(error, Error) else Error(f"cannot run the domain's process: {error}")
            )
        finally:
            for process in reversed(self._processes):
                status = process.kill_and_wait()
            self._processes = []  # So that `Popen.__del__` runs here, and not in Python's collector.
            self._handle_exit(status or 0)

    def _run_poll_loop(self) -> None:
        poll, has_sent_close = select.poll(), False
        unused_worker_sockets = {connection.fileno(): connection for connection in self._launcher.worker_sockets}
        for descriptor in (self._control.fileno(), self._wake_receiver.fileno(), *unused_worker_sockets):
            poll.register(descriptor, select.POLLIN)
        while (timeout := self._enforce_limits()) is not None:
            if self.termination_error and not has_sent_close:
                has_sent_close = True
                self._send_command(Command.CLOSE)
            for descriptor, events in poll.poll(1000 * timeout):
                # The child's compiler has written to a worker that has not been started.
                if descriptor in unused_worker_sockets:
                    poll.unregister(descriptor)
                    if not events & select.POLLHUP:
                        self._start_worker(unused_worker_sockets[descriptor])
                elif descriptor == self._wake_receiver.fileno():
                    self._wake_receiver.recv(MAX_CONTROL_BYTES)
                elif not self._receive_notification():
                    return

    def _start_worker(self, connection: socket.socket) -> None:
        with suppress(OSError):  # The program continues with unoptimised code.
            self._processes.append(worker := self._launcher.start_worker(connection))
            if self._limits.memory is not None:
                worker.set_data_limit(2 * PROCESS_OVERHEAD_BYTES)

    def _receive_notification(self) -> bool:
        """Receive and handle one notification. Return False at end of file."""
        try:
            message = self._control.recv(MAX_CONTROL_BYTES)
        except ConnectionError:  # The child exited with unread commands. Its pending notifications follow.
            return True
        if not message:
            return False
        if len(message) < wire.HEADER.size or wire.HEADER.unpack_from(message)[0] != len(message):
            raise ProtocolError(
                f"the notification's header does not match its size of {len(message)} bytes: expected a "
                f"{wire.HEADER.size}-byte header that declares that size, but "
                + (
                    "the header is truncated"
                    if len(message) < wire.HEADER.size
                    else f"it declares {wire.HEADER.unpack_from(message)[0]} bytes"
                )
            )
        fields = wire.deserialize_frame(message, by_value.deserialize_value)
        match message[wire.KIND_OFFSET], *fields:
            case (Notification.COMPILING,):
                self._compile_timer.begin_compilation()
            case (Notification.COMPILED,):
                self._compile_timer.end_compilation()
            case (Notification.NEEDS_CHANNEL,):
                if self._callback_channel_count < MAX_CALLBACK_CHANNELS:
                    self._callback_channel_count += 1
                    channel = self.open_channel(is_for_callbacks=True)
                    threading.Thread(
                        target=self._serve_callbacks, args=(channel,), name="domicile callbacks", daemon=True
                    ).start()
            case Notification.CHANNEL_CLOSED, int(channel_id):
                if abandoned := self._abandoned.pop(channel_id, None):
                    abandoned[1].set()
            case Notification.STUCK, int(channel_id), termination_error, reason:
                self.handle_child_termination(termination_error)
                if (reference := self._channels.get(channel_id)) and (stuck_channel := reference()):
                    stuck_channel.abort_error = stuck_channel.abort_error or _validate_termination_error(reason)
                    stuck_channel.shut_down()
            case Notification.ENDED, reason:
                self.handle_child_termination(reason)
            case _:
                raise ProtocolError(
                    f"invalid notification of kind {message[wire.KIND_OFFSET]}: expected a known kind with matching "
                    f"fields, but got {len(fields)} fields of types "
                    f"{[type(field).__name__[:80] for field in fields[:5]]}"
                )
        return True

    def _enforce_limits(self) -> float | None:
        """Enforce deadlines and the memory limit. Return the next poll timeout, or None if the child must be killed."""
        limits, child = self._limits, self._processes[0]
        if self._compile_timer.is_long_compilation and child.is_stopped():
            self._compile_timer.end_compilation()
        calls = {channel: call for channel, call in self.calls.copy().items() if not call.is_paused}
        other_operations = [
            *[call for call, _ in self._abandoned.copy().values()],
            *filter(None, [self._close_operation]),
        ]
        if (
            remaining_seconds := min(
                [call.remaining_seconds for call in (*calls.values(), *other_operations)], default=math.inf
            )
        ) <= 0:
            for channel in [
                channel for channel, call in calls.items() if call.remaining_seconds <= 0 and not channel.abort_error
            ]:
                channel.abort_error = calls[channel].reason or Timeout(f"the call took more than {limits.timeout:g} s")
                channel.abort_error.add_note(
                    "the domain's process has been killed, since the call could not be aborted"
                )
            self._request_kill(Closed("the domain's process has been killed, since a call could not be aborted"))
        if limits.memory is not None and child.get_resident_bytes() > limits.memory + PROCESS_OVERHEAD_BYTES:
            self._request_kill(
                MemoryLimitExceeded("the domain's process has been killed, since it exceeded its memory limit")
            )
        if self._must_kill:
            return None
        if self._imports.dead_entries and not calls and not self.termination_error:
            self._send_command(Command.RELEASE, self._imports.take_releases())
        return max(
            min(remaining_seconds, _TICK_SECONDS if limits.memory is None else _MEMORY_TICK_SECONDS), _RETRY_SECONDS / 4
        )

    def _handle_exit(self, status: int) -> None:
        if not self.termination_error:
            description = (
                f"was killed by {_SIGNAL_NAMES.get(-status, 'a signal')}"
                if status < 0
                else f"has exited with the code {status}"
            )
            self.has_crashed = True
            self.termination_error = Exited(
                f"the domain's process {description}", _SIGNAL_EXIT_BASE - status if status < 0 else status
            )
        try:
            self._launcher.close_cache()
            self._exit_callback()
        finally:
            self._close_descriptors()
            _active_supervisors.discard(self)
            self._finished.set()
            for channel in self._list_channels():
                channel.shut_down()

    def _list_channels(self) -> list[Channel]:
        return [channel for reference in self._channels.copy().values() if (channel := reference())]

    def _close_descriptors(self) -> None:
        with self._send_lock:
            for connection in (
                self._control,
                self._child_control,
                self._wake_sender,
                self._wake_receiver,
                *self._launcher.worker_sockets,
            ):
                connection.close()

    def detach_after_fork(self) -> None:
        """Close the inherited descriptors in a forked process, since they would keep the child alive."""
        self.termination_error = Closed("the domain belongs to the parent process and cannot be used after a fork")
        self.calls, self._send_lock, self._finished = {}, threading.RLock(), threading.Event()
        self._finished.set()
        self._close_descriptors()
        for process in self._processes:
            process.close_liveness_pipe()
        for channel in self._list_channels():
            channel.close()
        _inherited_supervisors.append(self)


def _validate_termination_error(error: Any) -> Exception:
    if type(error) not in vars(errors).values() or not isinstance(error, Error):
        raise ProtocolError(f"the termination reason must be a domicile.Error, not {type(error).__name__}")
    return error


def _detach_all_after_fork() -> None:
    while _active_supervisors:
        _active_supervisors.pop().detach_after_fork()


def _close_all_children() -> None:
    """Close all children at interpreter exit, so that each saves its compiled code."""
    for supervisor in _active_supervisors.copy():
        supervisor.close(waits=False)
    for supervisor in _active_supervisors.copy():
        supervisor.close()
