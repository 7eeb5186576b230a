"""The child's RPC endpoint, which serves the parent's requests from an in-process domain."""

import socket
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any
lazy from asyncio import _set_running_loop
lazy from inspect import Parameter, signature

from domicile.bridge.classes import LazyDataMember, LazyMember, ManagedClass, lookup_member
from domicile.bridge.event_loops import find_running_loop
from domicile.bridge.special_methods import get_array_shape
from domicile.bridge.struct_copies import MutatingMethod, TemporaryMethod, require_effective_assignment
from domicile.bridge.unload_gates import find_successor
from domicile.errors import Closed, Error
from domicile.host.base_domain import BaseDomain
from domicile.host.remote import by_value, copy_in_out, wire
from domicile.host.remote.child import proxies
from domicile.host.remote.child.proxies import ParentEventLoop, ParentProxy
from domicile.host.remote.copy_in_out import ReceivedArguments
from domicile.host.remote.handles import Export
from domicile.host.remote.protocol import SPECIAL_METHODS, Kind, Notification, Tag
from domicile.host.remote.rpc import Channel, Frame, RpcEndpoint
from domicile.host.remote.wire import Tagged
lazy from domicile.bridge.conversions.stdlib_types import to_python
lazy from domicile.host.remote.awaitables import AwaitOperation, get_child_event_loop

_MAX_CAUSES, _MAX_FRAMES = 100, 1000
_MAX_TERMINATION_MESSAGE_LENGTH = 8000
_CHANNEL_WAIT_SECONDS = 1.0


class ChildEndpoint(RpcEndpoint[ReceivedArguments]):
    _services = (
        *(
            "describe_class",
            "describe_signature",
            "subscript_class",
            "is_subclass",
            "read_array_content",
            "get_array_items",
            "to_python",
        ),
        *("advance_iterator", "advance_async_iterator", "begin_awaiting", "report_late_changes"),
        *("process_releases", "call_domain_service"),
        *("require_effective_assignment", "bind_mutating_method", "is_method", "list_attributes"),
    )

    def __init__(self, control: socket.socket, service: object) -> None:
        super().__init__()
        self.domain: BaseDomain | None = None
        self.idle_channels: SimpleQueue[Channel] = SimpleQueue()  # Callback channels that no thread is using.
        self._control, self.service = control, service
        self.active_channels: set[Channel] = set()

    def send_notification(self, notification: int, *fields: Any) -> None:
        with suppress(ConnectionError):
            self._control.send(
                wire.serialize_frame(notification, fields, by_value.serialize_error), socket.MSG_NOSIGNAL
            )

    def find_termination_error(self) -> Exception | None:
        if not self.domain or not (backend := self.domain._backend) or not backend.is_terminated:
            return None
        error = backend.get_termination_error()
        error.args = (str(error)[:_MAX_TERMINATION_MESSAGE_LENGTH], *error.args[1:])
        return error

    # Channels.

    def serve_channel(self, channel: Channel) -> None:
        """Serve the requests of one parent thread on `channel`, until that thread exits or abandons the channel."""
        try:
            with suppress(EOFError, ConnectionError, Error):
                while True:
                    request, channel.reply_pins = wire.receive_frame(channel.socket), None
                    self.active_channels.add(channel)
                    self.serve_request(channel, request)
                    self.active_channels.discard(channel)
                    del request
        finally:
            self.active_channels.discard(channel)
            channel.close()
            self.send_notification(Notification.CHANNEL_CLOSED, channel.channel_id)

    def serve_request(self, channel: Channel, request: Frame) -> None:
        channel.serial += 1
        super().serve_request(channel, request)

    def _create_copied_arguments(self) -> ReceivedArguments:
        return ReceivedArguments(self.call_service)

    def _open_channel(self) -> Channel:
        while True:
            if self.idle_channels.empty():
                self.send_notification(Notification.NEEDS_CHANNEL)
            with suppress(Empty):
                return self.idle_channels.get(timeout=_CHANNEL_WAIT_SECONDS)

    def _begin_request(self, channel: Channel, extra_timeout: float) -> None:
        pass

    def _end_request(self, channel: Channel, ready_channels: list[Channel]) -> None:
        channel.reply_pins = None
        ready_channels.append(channel)

    def send_request(
        self,
        kind: int,
        body: tuple[Any, ...],
        extra_timeout: float = 0.0,
        copied_arguments: ReceivedArguments | None = None,
    ) -> Any:
        """Send the request `kind` with `body` to the parent, and return its result.

        A thread that the parent did not call has no channel, and uses an idle channel until the reply arrives.
        `extra_timeout` and `copied_arguments` are ignored in the child.
        """
        if ready_channels := self._thread_state.ready_channels:
            try:
                return super().send_request(kind, body)
            # The parent abandoned the call, and this request comes from one of its `finally` blocks.
            except BrokenPipeError:
                pass
        try:
            return super().send_request(kind, body)
        finally:
            while ready_channels:
                self.idle_channels.put(ready_channels.pop())

    def _handle_broken_channel(self, channel: Channel, error: BaseException, extra_timeout: float) -> BaseException:
        channel.close()
        if channel.abort_error and self.domain and not self.domain.closed:
            self.domain._dispatcher.failures.interrupt_call(threading.get_ident(), channel.abort_error)
        return (
            error
            if isinstance(error, BrokenPipeError)
            else channel.abort_error or Closed("the host abandoned the call")
        )

    def _serve_nested_request(self, channel: Channel, request: Frame) -> None:
        try:
            self.serve_request(channel, request)
        except BrokenPipeError:  # The enclosing request was delivered, so it must not be retried.
            raise EOFError from None

    # Replies.

    def _process_reply(self, reply: Frame, copied_arguments: ReceivedArguments) -> Any:
        (value,) = self._decode_frame(reply, copied_arguments)
        if reply[wire.KIND_OFFSET] == Kind.RETURNED:
            return value
        try:
            raise value.with_traceback(None)
        finally:
            del value

    def _build_return_body(self, value: Any, copied_arguments: ReceivedArguments) -> tuple[Any, ...]:
        if type(value) is ReceivedArguments:
            copied_arguments.adopt_copies(value)
            value = None
        if not copied_arguments.copies:
            return value, (), None
        return (
            value,
            copied_arguments.collect_changes(),
            copied_arguments if hasattr(type(value), "__await__") else None,
        )

    def _build_error_body(self, error: BaseException, copied_arguments: ReceivedArguments) -> tuple[Any, ...]:
        frames, traceback, causes = [], error.__traceback__, [error]
        while traceback:
            if traceback.tb_lasti < 0:  # Only the entries of managed frames have no instruction.
                code = traceback.tb_frame.f_code
                frames.append((code.co_name, code.co_filename, traceback.tb_lineno))
            traceback = traceback.tb_next
        error.__traceback__ = None
        while (
            isinstance(type(causes[-1]), ManagedClass) and (cause := causes[-1].__cause__) and len(causes) < _MAX_CAUSES
        ):
            causes.append(cause)
        return error, copied_arguments.collect_changes(), (tuple(frames[-_MAX_FRAMES:]), tuple(causes[1:]))

    def _has_trailer(self) -> bool:
        return bool(self.imports.dead_entries) or bool(self.domain and self.domain.closed)

    def _build_trailer(self) -> Any:
        return self.imports.take_releases(), self.find_termination_error()

    def _process_trailer(self, trailer: Any) -> None:
        self.exports.apply_releases(trailer)

    # Services that the parent may call.

    def _access_member(self, kind: int, body: tuple[Any, ...]) -> Any:
        if kind == Kind.INVOKE:
            target, name, arguments, keywords = body
            return (target if name is None else getattr(target, name))(*arguments, **dict(keywords))
        if kind == Kind.GET:
            return getattr(*body)
        target, name, value = body
        return setattr(target, name, *value) if value else delattr(target, name)

    def call_domain_service(self, method_name: str, *arguments: Any) -> Any:
        return getattr(self.service, method_name)(*arguments)

    def describe_class(self, class_: Any) -> tuple[Any, ...]:
        """Return the description of `class_` that the parent passes to `proxies.create_proxy_class`."""
        category, traits = "python", []
        bases: tuple[type, ...] = ()
        if isinstance(class_, ManagedClass):
            bridge, category = class_._clr_bridge, class_._clr_category
            category = "exception" if issubclass(class_, Exception) else category
            bases = tuple([base for base in class_.__bases__ if isinstance(base, ManagedClass)])
            if issubclass(class_, bridge.native_types.buffer):
                traits.append("buffer")
            elif "__array__" in vars(class_):
                traits.append("multidimensional")
            traits += ["collectible"] * bool(class_._clr_gates)
        members = {
            name: member
            for mro_class in reversed(class_.__mro__)
            if mro_class is not object and not any(mro_class in base.__mro__ for base in bases)
            for name, member in vars(mro_class).items()
        }
        special = {name for name in SPECIAL_METHODS & members.keys() if members[name] is not None}
        special |= {"__getattr__", "__repr__"} if category == "python" else set()
        traits += ["sequence"] * hasattr(class_, "_clr_is_sequence") + ["iterator"] * ("__next__" in special)
        traits += ["dynamic"] * ("__dir__" in members)
        if {"__iter__", "__next__"} <= special and category != "python" and "GetEnumerator" in members:
            traits.remove("iterator")
        names = [name for name in members if not name.startswith(("__", "_clr_"))]
        methods = {name for name in names if _is_method(members[name])}
        data = tuple([name for name in names if name not in methods])
        return class_.__name__, class_.__module__, category, bases, tuple(special), tuple(traits), tuple(methods), data

    def describe_signature(self, function: Any) -> tuple[Any, ...]:
        def format_annotation(annotation: Any) -> str | None:
            return None if annotation is Parameter.empty else str(annotation)

        function_signature = signature(function)
        return tuple(
            [
                (
                    name,
                    int(parameter.kind),
                    () if parameter.default is Parameter.empty else (parameter.default,),
                    format_annotation(parameter.annotation),
                )
                for name, parameter in function_signature.parameters.items()
            ]
        ), format_annotation(function_signature.return_annotation)

    def subscript_class(self, class_: Any, arguments: Any) -> Any:
        return class_[arguments]

    def is_subclass(self, class_: type, base: type) -> bool:
        return issubclass(class_, base)

    def require_effective_assignment(self, temporary: Any, member_name: str) -> None:
        require_effective_assignment(temporary, member_name)

    def bind_mutating_method(self, temporary: Any, name: str, source_name: str) -> TemporaryMethod | None:
        """Return the method `name` of the struct `temporary`, or None if it cannot change the struct.

        `source_name` is the member from which `temporary` was read.
        """
        may_mutate = isinstance(lookup_member(type(temporary), name), MutatingMethod)
        return TemporaryMethod(getattr(temporary, name), source_name) if may_mutate else None

    def is_method(self, class_: ManagedClass, name: str) -> bool:
        """Return whether `name` is a method in the current version of the plugin's `class_`."""
        current_class = find_successor(class_) or class_
        return _is_method(
            next((vars(mro_class)[name] for mro_class in current_class.__mro__ if name in vars(mro_class)), None)
        )

    def list_attributes(self, class_: type) -> tuple[str, ...]:
        return tuple(dir(class_))

    def read_array_content(self, array: Any) -> tuple[Any, ...]:
        view = memoryview(array)
        wire.check_frame_size(view.nbytes)
        return view.tobytes(), view.format, view.shape

    def get_array_items(self, array: Any) -> tuple[Any, ...]:
        return tuple(array), get_array_shape(array)

    def to_python(self, value: Any) -> Any:
        return to_python(value)

    def advance_iterator(self, iterator: Any) -> tuple[Any, ...]:
        return next(zip(iterator), ())

    async def advance_async_iterator(self, iterator: Any) -> tuple[Any, ...]:
        try:
            return (await anext(iterator),)
        except StopAsyncIteration:
            return ()

    def begin_awaiting(self, awaitable: Any, notify: Callable[[], object]) -> Any:
        return AwaitOperation(awaitable, get_child_event_loop(), notify)

    def report_late_changes(self, copied_arguments: ReceivedArguments) -> ReceivedArguments:
        """Return `copied_arguments` of an earlier call, so that the reply contains their changes since that call."""
        return copied_arguments

    def process_releases(self) -> None:
        """Do nothing. The request exists only to deliver the handle releases in its trailer."""

    # Values.

    def _serialize_value(
        self, value: Any, copied_arguments: ReceivedArguments, export: Callable[[Any, Hashable], Export]
    ) -> Tagged:
        kind = type(value)
        if isinstance(value, ParentProxy):
            return Tag.RECEIVER_OBJECT, (value._handle,)
        if not isinstance(kind, ManagedClass) and not isinstance(value, ManagedClass):
            if isinstance(value, BaseException):
                return by_value.serialize_error(value)
            if tagged := by_value.serialize_value(value) or copied_arguments.serialize_value(value):
                return tagged
        handle = export(value, id(value)).handle
        if isinstance(value, type):
            return Tag.CLASS, (handle,)
        if not isinstance(value, BaseException):
            return Tag.OBJECT, (handle, kind)
        return Tag.EXCEPTION, (handle, kind, str(value))

    def _deserialize_value(self, tag: int, fields: tuple[Any, ...], copied_arguments: ReceivedArguments) -> Any:
        if tag == Tag.RECEIVER_OBJECT:
            return self.exports.by_handle[fields[0]].value
        if tag in copy_in_out.TAGS:
            return copied_arguments.deserialize_value(tag, fields)
        if tag == Tag.MEMBER:
            return getattr(*fields)
        if tag == Tag.SCALAR:
            assert self.domain
            bridge = self.domain._bridge
            return bridge.box_value(fields[1], bridge.get_core_key(fields[0]))
        if tag < Tag.FUNCTION:
            return by_value.deserialize_value(tag, fields)
        if tag in (Tag.FUNCTION, Tag.AWAITABLE, Tag.IMPLEMENTATION):
            _set_parent_loop(fields[1])
        return self.imports.get_or_create_proxy(fields[0], proxies.create_proxy, self, tag, fields[2:])


def _is_method(member: Any) -> bool:
    if isinstance(member, LazyMember | MutatingMethod):
        return not isinstance(member, LazyDataMember)
    return callable(member) and not isinstance(member, type) and not hasattr(type(member), "__set__")


def _set_parent_loop(loop: ParentEventLoop | None) -> None:
    """Make `loop` this thread's running loop, which the bridge records for a callback."""
    current_loop = find_running_loop()
    if current_loop is not loop and isinstance(current_loop, ParentEventLoop | None):
        _set_running_loop(loop)  # type: ignore[arg-type]


class ForwardingStream:
    """A replacement for `sys.stdout` or `sys.stderr` that forwards writes to the parent's stream."""

    def __init__(self, endpoint: ChildEndpoint, *, is_error: bool) -> None:
        self._endpoint, self._is_error = endpoint, is_error

    def write(self, text: str) -> int:
        self._endpoint.call_service("write", self._is_error, text)
        return len(text)

    def flush(self) -> None:
        self._endpoint.call_service("flush", self._is_error)


def redirect_output(endpoint: ChildEndpoint) -> None:
    sys.stdout, sys.stderr = ForwardingStream(endpoint, is_error=False), ForwardingStream(endpoint, is_error=True)
