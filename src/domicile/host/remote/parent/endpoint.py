"""The parent's RPC endpoint, which validates every message from the child."""

import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from types import TracebackType
from typing import Any, NamedTuple

from domicile.bridge.conversions.stdlib_types import find_numpy_scalar_name
from domicile.bridge.event_loops import find_running_loop
from domicile.bridge.peers import accepts_argument_count, get_identity
from domicile.bridge.tracebacks import create_traceback_entry, extend_traceback
from domicile.errors import Error
from domicile.host.finalizers import WeakValueTable
from domicile.host.remote import by_value, copy_in_out, wire
from domicile.host.remote.copy_in_out import ExportedBuffer, SentArguments
from domicile.host.remote.handles import Export
from domicile.host.remote.parent import proxies
from domicile.host.remote.parent.proxies import Handle, MethodProxy, Proxy, ProxyEndpoint, RemoteClass
from domicile.host.remote.parent.supervisor import Supervisor
from domicile.host.remote.protocol import MAX_ARGUMENTS, Kind, Tag
from domicile.host.remote.rpc import Channel, Frame
from domicile.host.remote.wire import ProtocolError, Tagged
lazy from domicile.host.remote.awaitables import AwaitOperation

_MAX_FRAMES, _MAX_FRAME_TEXT_LENGTH = 1000, 4096
_MAX_NEW_CLASSES = 4096
_SOURCE_EXTENSIONS = (".cs", ".fs", ".fsx", ".vb", ".il", ".razor", ".cshtml")
_ALWAYS_ALLOWED_METHODS: dict[str, Callable[..., Any]] = {
    "__str__": str,
    "__eq__": lambda value, other: (value == other) is True,
    "__hash__": lambda value: hash(value) if isinstance(value, Hashable) else 0,
}
_CALL, _NEXT, _AWAIT = "__call__", "__next__", "__await__"


class ParentEndpoint(ProxyEndpoint):
    _services = ("begin_awaiting", "is_loop_running", "retain_buffer", "write", "flush")

    def __init__(self, supervisor: Supervisor, owner: object) -> None:
        """Create the endpoint and start `supervisor`. `owner` is kept alive while any proxy of its domain exists."""
        super().__init__()
        self.supervisor, self._owner = supervisor, owner
        self._writable_buffers = WeakValueTable[int, ExportedBuffer]()
        reference = weakref.ref(self)
        supervisor.start_supervision(self.imports, lambda channel: _serve_callback_channel(reference, channel))

    @property
    def is_terminated(self) -> bool:
        return bool(self.supervisor.termination_error)

    def get_termination_error(self) -> Exception:
        return self.supervisor.get_termination_error()

    def require_open(self) -> None:
        if self.supervisor.termination_error:
            raise self.get_termination_error()

    def close(self) -> None:
        self.supervisor.close()
        self._release_resources()

    def _release_resources(self) -> None:
        self._thread_state = type(self._thread_state)()  # Drops the channels of all threads.
        if self.supervisor.is_finished:
            self.exports.clear()

    def refresh_proxy_classes(self) -> None:
        """Update the members of the proxy classes, since newly loaded libraries may add extension methods."""
        for proxy in self.imports.list_live_proxies():
            if isinstance(proxy, RemoteClass) and proxy._remote_category != "python":
                proxies.add_members(proxy, *self.call_service("describe_class", proxy)[-2:])

    # Channels.

    def _create_copied_arguments(self) -> SentArguments:
        return SentArguments(self._writable_buffers)

    def _open_channel(self) -> Channel:
        self.require_open()
        return self.supervisor.open_channel()

    def _begin_request(self, channel: Channel, extra_timeout: float) -> None:
        self.supervisor.begin_call(channel, extra_timeout)

    def _end_request(self, channel: Channel, ready_channels: list[Channel]) -> None:
        self.supervisor.calls.pop(channel, None)
        channel.reply_pins = None
        ready_channels.append(channel)

    def _serve_nested_request(self, channel: Channel, request: Frame) -> None:
        """Serve the callback `request` with the deadline of the call on `channel` paused.

        Time spent in the parent is excluded from the child's timeout.
        """
        with self.supervisor.pause_deadline(channel):
            self.serve_request(channel, request)

    def _handle_broken_channel(self, channel: Channel, error: BaseException, extra_timeout: float) -> BaseException:
        supervisor = self.supervisor
        try:
            if isinstance(error, ProtocolError):
                return self._handle_protocol_error(error)
            if isinstance(error, EOFError | ConnectionError):
                supervisor.wait_for_termination()
                self._release_resources()
                return channel.abort_error or supervisor.get_termination_error()
            if not channel.is_closed:  # Already closed if a nested call from a callback was interrupted.
                supervisor.abandon_call(channel, extra_timeout)
            return error
        finally:
            supervisor.calls.pop(channel, None)
            channel.close()

    def _handle_protocol_error(self, error: ProtocolError) -> Exception:
        self.supervisor.report_protocol_error(error)
        self.supervisor.wait_for_termination()
        self._release_resources()
        return self.supervisor.get_termination_error()

    # Replies.

    def _process_reply(self, reply: Frame, sent_arguments: SentArguments) -> Any:
        try:
            body = self._decode_frame(reply, sent_arguments)
            if len(body) != 3:
                raise ProtocolError(f"a reply must have 3 fields, not {len(body)}")
            value, changes, extra = body
            if changes != ():
                sent_arguments.write_back_changes(changes)
            if reply[wire.KIND_OFFSET] == Kind.RETURNED:
                if extra is not None and isinstance(value, Proxy):
                    value._remote_copied_arguments = sent_arguments, extra
                return value
            _attach_traceback_and_causes(value, extra)
        except ProtocolError as error:
            raise self._handle_protocol_error(error) from None
        try:
            raise value
        finally:
            del value, body  # Avoids a reference cycle through this frame, which is in the traceback.

    def _build_return_body(self, value: Any, sent_arguments: SentArguments) -> tuple[Any, ...]:
        return (value,)

    def _build_error_body(self, error: BaseException, sent_arguments: SentArguments) -> tuple[Any, ...]:
        proxies.hide_rpc_frames(error)
        return (error,)

    def _has_trailer(self) -> bool:
        return bool(self.imports.dead_entries)

    def _build_trailer(self) -> Any:
        return self.imports.take_releases()

    def _process_trailer(self, trailer: Any) -> None:
        if type(trailer) is not tuple or len(trailer) != 2 or type(trailer[0]) is not tuple:
            raise ProtocolError(
                "the frame `trailer` must be a pair of a releases tuple and a termination error, not "
                f"{[type(field).__name__[:80] for field in (trailer[:3] if type(trailer) is tuple else [trailer])]}"
            )
        self.exports.apply_releases(trailer[0])
        if trailer[1] is not None:
            self.supervisor.handle_child_termination(trailer[1])

    # Services that the child may call.

    def _find_export(self, value: Any) -> Export | None:
        """Return the export entry of `value`, or None if the parent did not export it.

        The child may have forged `value`.
        """
        return self.exports.find_export(get_identity(value))

    def _access_member(self, kind: int, body: tuple[Any, ...]) -> Any:
        shapes: dict[int, tuple[type, ...]] = {Kind.INVOKE: (tuple, tuple), Kind.GET: (), Kind.SET: (tuple,)}
        if len(body) < 2 or type(name := body[1]) is not str or tuple(map(type, body[2:])) != shapes.get(kind):
            raise ProtocolError(
                f"the member request of kind {kind} must have a target, a str name and {len(shapes[kind])} tuples, "
                f"not {[type(field).__name__[:80] for field in body[:5]]}"
                if kind in shapes
                else f"the member request kind must be INVOKE, GET or SET, not {kind}"
            )
        target, export = body[0], self._find_export(body[0])
        if export and kind == Kind.INVOKE and name in _ALWAYS_ALLOWED_METHODS and len(body[2]) == (name == "__eq__"):
            return _ALWAYS_ALLOWED_METHODS[name](target, *body[2])
        if not export or name not in export.names or (name.startswith("__") and kind != Kind.INVOKE) or name == _AWAIT:
            raise ProtocolError(
                f"`name` must be an exported member of the target, but the host has not exported {name[:100]!r}"
            )
        if kind == Kind.GET:
            return getattr(target, name)
        if kind == Kind.SET:
            if callable(getattr(type(target), name, None)) or len(body[2]) != 1:
                raise ProtocolError(
                    f"invalid assignment to the member {name!r}: "
                    f"{'the member is a method' if len(body[2]) == 1 else f'expected 1 value, got {len(body[2])}'}"
                )
            return setattr(target, name, body[2][0])
        if name == _NEXT:
            return next(zip(target), ())
        return (target if name == _CALL else getattr(target, name))(*body[2])

    def begin_awaiting(self, awaitable: Any, notify: Callable[[], object], loop: Any = None) -> Any:
        if not (export := self._find_export(awaitable)) or _AWAIT not in export.names or not isinstance(notify, Proxy):
            raise ProtocolError(
                "`awaitable` and `notify` must be an exported awaitable and a callback proxy, but got "
                f"{type(awaitable).__name__:.80} and {type(notify).__name__:.80}, which the host has not exported for "
                "awaiting"
            )
        if loop is None:
            raise RuntimeError(
                f"a {type(awaitable).__name__} argument can only be passed under a running event loop, but `loop` is "
                "None"
            )
        return AwaitOperation(awaitable, self._require_exported_loop(loop), notify)

    def is_loop_running(self, loop: Any) -> bool:
        return bool(self._require_exported_loop(loop).is_running())

    def _require_exported_loop(self, loop: Any) -> Any:
        if not self.exports.find_export((_LoopReference, id(loop))):
            raise ProtocolError(
                f"`loop` must be an exported event loop, but got a {type(loop).__name__:.80} that the host has not "
                "exported"
            )
        return loop

    def retain_buffer(self, serial: int) -> ExportedBuffer | None:
        """Retain and return the writable buffer `serial`, or return None if no unfinished call has sent it."""
        if buffer := self._writable_buffers.get(int.__index__(serial)):
            buffer.release_view()
        return buffer

    def write(self, is_error: bool, text: str) -> None:
        if stream := sys.stderr if is_error is True else sys.stdout:
            stream.write(str.__str__(text))

    def flush(self, is_error: bool) -> None:
        if stream := sys.stderr if is_error is True else sys.stdout:
            stream.flush()

    # Values.

    def _serialize_value(
        self, value: Any, sent_arguments: SentArguments, export: Callable[[Any, Hashable], Export]
    ) -> Tagged:
        kind = type(value)
        if kind is RemoteClass or type(kind) is RemoteClass or kind is MethodProxy:
            if value._remote_endpoint is not self:
                raise TypeError(
                    f"an argument must come from the domain that is called, but the given {kind.__name__:.80} "
                    "belongs to another domain"
                )
            if kind is MethodProxy:
                return Tag.MEMBER, (value.__self__, value.__name__)
            if (handle := value._remote_class_handle if kind is RemoteClass else value._remote_handle) is None:
                raise ReferenceError(
                    f"an argument must be initialised, but the given {kind.__name__:.80} has no .NET object: "
                    "its constructor has not run"
                )
            return Tag.RECEIVER_OBJECT, (handle,)
        if kind is Handle:
            return Tag.RECEIVER_OBJECT, (value.handle,)
        if kind is _LoopReference:
            return Tag.EVENT_LOOP, (export(value.loop, (_LoopReference, id(value.loop))).handle, None)
        if hasattr(value if isinstance(value, type) else kind, "_clr_key"):
            raise TypeError(
                "an argument must come from the isolated domain that is called, but the given "
                f"{(value if isinstance(value, type) else kind).__name__:.80} belongs to another domain"
            )
        if name := find_numpy_scalar_name(value):
            return Tag.SCALAR, (name, value.item())
        is_by_reference = callable(value) or isinstance(value, BaseException) or hasattr(kind, "_remote_interfaces")
        if tagged := by_value.serialize_value(value) or (
            None if is_by_reference else sent_arguments.serialize_value(value)
        ):
            return tagged
        if hasattr(kind, "__index__") and not hasattr(kind, "__len__") and not is_by_reference:
            return Tag.SUBCLASS, (value.__index__(),)
        return self._serialize_reference(value, export(value, get_identity(value)))

    def _serialize_reference(self, value: Any, export: Export) -> Tagged:
        kind, handle = type(value), export.handle
        loop = _LoopReference(current_loop) if (current_loop := find_running_loop()) else None
        if interfaces := getattr(kind, "_remote_interfaces", None):
            methods, data = _list_exported_members(value, interfaces)
            export.names = frozenset(methods + data)
            return Tag.IMPLEMENTATION, (handle, loop, kind.__name__, kind.__module__, interfaces, methods, data)
        if isinstance(value, BaseException):
            return Tag.FAILURE, (handle, False, kind.__name__, str(value))
        if callable(value):
            export.names = frozenset([_CALL])
            arity_mask = sum(accepts_argument_count(value, count) << count for count in range(MAX_ARGUMENTS + 1))
            return Tag.FUNCTION, (handle, loop, arity_mask, iscoroutinefunction(value))
        if hasattr(kind, _AWAIT):
            export.names = frozenset([_AWAIT])
            return Tag.AWAITABLE, (handle, loop)
        if isinstance(value, Iterator):
            export.names = frozenset([_NEXT])
            return Tag.ITERATOR, (handle, False, kind.__name__)
        export.names = frozenset(getattr(kind, "_remote_methods", ()))
        return Tag.OPAQUE, (handle, False, kind.__name__)

    def _deserialize_value(self, tag: int, fields: tuple[Any, ...], sent_arguments: SentArguments) -> Any:
        if tag in copy_in_out.TAGS:
            return sent_arguments.deserialize_value(tag, fields)
        if tag not in (Tag.RECEIVER_OBJECT, Tag.CLASS, Tag.OBJECT, Tag.EXCEPTION):
            return by_value.deserialize_value(tag, fields)
        if type(handle := fields[0]) is not int:
            raise ProtocolError(f"object handle must be an int, not {type(handle).__name__}")
        if tag == Tag.RECEIVER_OBJECT:
            return self.exports.by_handle[handle].value
        if tag == Tag.CLASS:
            return self.imports.get_or_create_proxy(handle, self._create_proxy_class, sent_arguments)
        return self.imports.get_or_create_proxy(handle, proxies.create_proxy_object, *fields[1:])

    def _create_proxy_class(self, handle: int, sent_arguments: SentArguments) -> Any:
        """Request the description of the class `handle`, and return a new proxy class for it.

        The number of such requests per frame, including requests for base classes, is limited and is counted in
        `sent_arguments`.
        """
        sent_arguments.new_class_count += 1
        if sent_arguments.new_class_count > _MAX_NEW_CLASSES:
            raise ProtocolError(
                f"a frame may reference at most {_MAX_NEW_CLASSES} new classes, not {sent_arguments.new_class_count}"
            )
        description = self.send_request(
            Kind.SERVICE, ("describe_class", (Handle(handle),)), copied_arguments=sent_arguments
        )
        return proxies.create_proxy_class(handle, self, *description)


class _LoopReference(NamedTuple):
    """A reference to the event loop that is running when a value is passed to the child.

    The child returns this reference when it awaits that value or the value's result.
    """

    loop: Any


def _list_exported_members(value: Any, interfaces: tuple[type, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the methods and data members of `value` that the child may access.

    These are the public members of the class of `value`, and the attributes that `interfaces` declare.
    """
    kind = type(value)
    names = [name for name in dir(kind) if not name.startswith("_")]
    methods = [name for name in names if callable(getattr(kind, name))]
    interface_names = {name for interface in interfaces for name in vars(interface) if not name.startswith("_")}
    return tuple(methods), tuple(
        sorted({*names, *(interface_names & set(getattr(value, "__dict__", ())))} - set(methods))
    )


def _create_traceback_entry(name: str, file: str, line: int) -> TracebackType:
    """Return a traceback entry for the managed method `name` at `line` of `file`.

    Tracebacks print lines from `file`, so only source files are accepted.
    """
    file = file[:_MAX_FRAME_TEXT_LENGTH]
    is_source = os.path.realpath(file).endswith(_SOURCE_EXTENSIONS) and (
        os.path.isfile(file) or not os.path.exists(file)
    )
    return create_traceback_entry(name[:_MAX_FRAME_TEXT_LENGTH], file if is_source else f"<{file.strip('<>')}>", line)


def _attach_traceback_and_causes(error: Any, details: Any) -> None:
    """Set the managed frames and the cause chain of `error` from `details`."""
    try:
        frames, causes = details
        if not all(isinstance(exception, BaseException) for exception in (error, *causes)) or len(frames) > _MAX_FRAMES:
            raise TypeError
        inner = None if isinstance(error, Proxy) else error.__traceback__
        error.__traceback__ = extend_traceback(inner, [_create_traceback_entry(*frame) for frame in reversed(frames)])
        for outer_error, cause in zip((error, *causes), causes, strict=False):
            if isinstance(outer_error, Proxy):
                outer_error.__cause__ = cause
    except TypeError, ValueError, AttributeError, OverflowError:
        raise ProtocolError(
            "invalid exception or traceback in a reply: `error` must be an exception and `details` its causes and at "
            f"most {_MAX_FRAMES} frames, but got {type(error).__name__:.80} and {type(details).__name__:.80}"
        ) from None


def _serve_callback_channel(reference: weakref.ref[ParentEndpoint], channel: Channel) -> None:
    """Serve callbacks from the domain's own threads on `channel`, using the endpoint that `reference` refers to.

    The reference is weak, so that the domain is not kept alive between requests.
    """
    with suppress(EOFError, ConnectionError, Error):
        try:
            while (request := wire.receive_frame(channel.socket)) and (endpoint := reference()):
                endpoint.serve_request(channel, request)
                del endpoint
        except ProtocolError as error:
            if endpoint := reference():
                endpoint.supervisor.report_protocol_error(error)
    channel.close()
