"""The child's main thread, which enters the sandbox and then executes the parent's commands."""

import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from domicile import errors
from domicile.host.base_domain import BaseDomain
from domicile.host.remote import by_value, wire
from domicile.host.remote.child.endpoint import ChildEndpoint, redirect_output
from domicile.host.remote.protocol import MAX_CONTROL_BYTES, Command, Notification
from domicile.host.remote.rpc import Channel
from domicile.host.remote.sandbox import SandboxConfig, enter_sandbox
from domicile.host.settings import Libraries, Settings
from domicile.native import host_abi
from domicile.shim.sandbox_resources import SandboxResources, install_sandbox_resources
lazy from domicile.engine.tiering.workers import run_worker
lazy from domicile.host.remote.caches import CacheWorkspace

_RETRY_SECONDS, _ABORT_TIMEOUT_SECONDS = 0.005, 1.0
_STACK_BYTES = 8 << 20


class _NotifyingEngineLock:
    """A wrapper of the engine lock that notifies the parent of compilation, which does not count towards timeouts."""

    def __init__(self, lock: Any, endpoint: ChildEndpoint) -> None:
        self.acquire, self.release, self._endpoint = lock.acquire, lock.release, endpoint

    def __enter__(self) -> None:
        self.acquire()
        self._endpoint.send_notification(Notification.COMPILING)

    def __exit__(self, *error: object) -> None:
        self._endpoint.send_notification(Notification.COMPILED)
        self.release()


class DomainService:
    """Owns the child's domain, and implements the lifecycle operations that `IsolatedDomain` requests."""

    def __init__(self, control: socket.socket, workspace: CacheWorkspace | None) -> None:
        self._control, self._workspace = control, workspace
        self._endpoint = ChildEndpoint(control, self)
        self._channel_threads: dict[int, tuple[Channel, threading.Thread]] = {}
        self._peak_thread_count = 0
        self._report_error: Callable[[BaseException], None] = lambda error: None

    # Methods that run on channel threads.

    def start_domain(
        self,
        settings: tuple[Any, ...],
        limits: dict[str, Any],
        managers: dict[str, dict[str, Any]],
        libraries: tuple[dict[str, str], dict[str, bytes], tuple[str, ...]],
        report_error: Callable[[BaseException], None],
    ) -> BaseDomain:
        host = SimpleNamespace(**{name: SimpleNamespace(**members) for name, members in managers.items()})
        domain = BaseDomain(host=host if managers else None, **limits)
        domain._settings, self._report_error = Settings(*settings), report_error
        paths, snapshots, reported_assemblies = libraries
        domain._libraries = Libraries(paths, snapshots)
        if events := domain._dispatcher.events:
            events.reported_assemblies.update(reported_assemblies)
        domain._start_runtime()
        runtime = domain._exports.runtime
        if limits["memory_limit"] is not None:
            domain._exports.view_state(host_abi.DataLimitState).is_limited = True
        runtime.thread.shutdown_timeout = _RETRY_SECONDS  # The process exits anyway.
        runtime.thread.lock = _NotifyingEngineLock(runtime.thread.lock, self._endpoint)  # type: ignore[assignment]
        runtime.add_termination_callback(self._notify_termination)
        self._endpoint.domain = domain
        return domain

    def _notify_termination(self) -> None:
        """Notify the parent that the domain has terminated, and of each aborted call that may never return."""
        assert self._endpoint.domain
        for channel_id, (channel, thread) in self._channel_threads.copy().items():
            if isinstance(
                reason := self._endpoint.domain._dispatcher.failures.find_abort_reason(thread.ident or 0), errors.Error
            ):
                self._endpoint.active_channels.discard(channel)
                self._endpoint.send_notification(
                    Notification.STUCK, channel_id, self._endpoint.find_termination_error(), reason
                )
        self._endpoint.send_notification(Notification.ENDED, self._endpoint.find_termination_error())

    def load_assembly(self, source: str | bytes, trusted: bool) -> tuple[str, str]:
        assert self._endpoint.domain
        assembly = self._endpoint.domain.load(source, trusted=trusted)
        return assembly.name, assembly.path

    def run_exit_handlers(self) -> None:
        """Run the `ProcessExit` handlers. The parent enforces their timeout."""
        assert self._endpoint.domain
        if self._endpoint.domain._exports.runtime.can_run_exit_handlers():
            self._endpoint.domain._exports.bind_function(host_abi.run_exit_handlers)()

    def publish_cache(self) -> None:
        assert self._workspace
        assert self._endpoint.domain
        self._endpoint.domain._exports.runtime.thread.save_caches()
        self._workspace.publish_output()

    def _run_channel_thread(self, channel: Channel) -> None:
        self._endpoint.serve_channel(channel)
        del self._channel_threads[channel.channel_id]

    # Methods that run on the main thread.

    def run_command_loop(self) -> None:
        redirect_output(self._endpoint)
        threading.stack_size(_STACK_BYTES)
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._control, MAX_CONTROL_BYTES, 1, socket.MSG_CMSG_CLOEXEC)
            if not message:
                return
            command, fields = message[wire.KIND_OFFSET], wire.deserialize_frame(message, by_value.deserialize_value)
            if command in (Command.SERVE, Command.ADD_CALLBACK_CHANNEL):
                os.set_inheritable(descriptors[0], False)
                os.set_blocking(descriptors[0], True)
                self._accept_channel(Channel(socket.socket(fileno=descriptors[0]), fields[0]), command)
            else:  # These commands may block, and may need a channel that only this thread can receive.
                action: Any = {
                    Command.RELEASE: self._endpoint.exports.apply_releases,
                    Command.CLOSE: self._close_and_exit,
                }.get(command, self._abort_call)
                threading.Thread(target=action, args=fields, daemon=True).start()

    def _accept_channel(self, channel: Channel, command: int) -> None:
        if command == Command.ADD_CALLBACK_CHANNEL:
            self._endpoint.idle_channels.put(channel)
        else:
            channel.abort_error = errors.Interrupted("the host abandoned the call")
            self._channel_threads[channel.channel_id] = (
                channel,
                (thread := threading.Thread(target=self._run_channel_thread, args=(channel,))),
            )
            self._reserve_thread_stack()
            thread.start()

    def _reserve_thread_stack(self) -> None:
        """Raise `RLIMIT_DATA` by the size of one Python thread's stack.

        `runtime/control/data_rlimit.py` does the same for managed threads.
        """
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if len(self._channel_threads) > self._peak_thread_count and hard != resource.RLIM_INFINITY:
            self._peak_thread_count = len(self._channel_threads)
            resource.setrlimit(resource.RLIMIT_DATA, (min(soft + _STACK_BYTES, hard), hard))

    def _abort_call(self, channel_id: int, serial: int = 0) -> None:
        """Abort the request `serial` on `channel_id`, or every call on that channel if `serial` is 0.

        This retries, since the command may arrive before its call starts, or between two calls of one request.
        """
        if not (entry := self._channel_threads.get(channel_id)) or not (domain := self._endpoint.domain):
            return
        (channel, thread), deadline = entry, time.monotonic() + _ABORT_TIMEOUT_SECONDS
        reason = errors.Interrupted("the host interrupted the call") if serial else channel.abort_error
        assert reason
        with suppress(errors.Error):  # The domain has ended.
            while thread.is_alive() and (not serial or (channel.serial <= serial and time.monotonic() < deadline)):
                is_due = not serial or serial == channel.serial
                if is_due and domain._dispatcher.failures.interrupt_call(thread.ident or 0, reason) and serial:
                    return
                time.sleep(_RETRY_SECONDS)

    def _close_and_exit(self) -> None:
        try:
            if domain := self._endpoint.domain:
                try:
                    domain._close_backend()
                    domain._dispatcher.errors.raise_pending_error()
                except Exception as error:  # A manager's exception that no call has raised.
                    self._report_error(error)
                if self._workspace:
                    self._workspace.publish_output()
            deadline = time.monotonic() + _ABORT_TIMEOUT_SECONDS / 4
            # Lets active calls send their own errors.
            while self._endpoint.active_channels and time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
        finally:
            os._exit(0)


def main(encoded_arguments: str) -> None:
    """Run the child with `encoded_arguments`, or a compiler worker if they contain no descriptors."""
    sandbox_fields, *descriptors = wire.deserialize_frame(bytes.fromhex(encoded_arguments), by_value.deserialize_value)
    del sys.argv[1:]
    sandbox_config, workspace = SandboxConfig(*sandbox_fields), None
    enter_sandbox(sandbox_config)
    if sandbox_config.cache:
        workspace = CacheWorkspace(*sandbox_config.cache)
    unit_stores = workspace.read_only_unit_stores if workspace else ()
    install_sandbox_resources(SandboxResources(unit_stores, reversed(descriptors[1:])))
    if not descriptors:
        return run_worker()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, True)
    if workspace:
        workspace.copy_committed_cache()
    try:
        DomainService(socket.socket(fileno=descriptors[0]), workspace).run_command_loop()
    except ConnectionError:
        pass
    os._exit(0)
