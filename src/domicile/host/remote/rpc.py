"""The RPC protocol, which is symmetric between the parent and the child.

A *channel* is a socket between one thread of each process, which send in strict alternation. A thread that waits for a
reply serves nested requests, so a callback runs on the calling thread and may make further calls.
"""

import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from domicile.errors import Error
from domicile.host.remote import wire
from domicile.host.remote.handles import Export, ExportTable, ImportTable
from domicile.host.remote.protocol import Kind, Tag
from domicile.host.remote.wire import ProtocolError, Tagged

Frame = bytes | bytearray

_RESERVED_STACK_FRAMES = 40


def _require_stack_frames(count: int) -> None:
    """Raise `RecursionError` unless `count` more stack frames fit within the recursion limit.

    A `RecursionError` during a request would leave the channel unusable.
    """
    if count:
        _require_stack_frames(count - 1)


class Channel:
    __slots__ = (
        "__del__",
        "__weakref__",
        "abort_error",
        "channel_id",
        "is_closed",
        "peer_socket",
        "reply_pins",
        "serial",
        "socket",
    )

    def __init__(self, connection: socket.socket, channel_id: int) -> None:
        self.socket, self.channel_id, self.is_closed = connection, channel_id, False
        self.__del__ = partial(socket.SocketType.close, connection)  # It must run no bytecode: see `host.finalizers`.
        self.serial = 0  # The number of requests that the parent has sent on this channel.
        self.peer_socket: socket.socket | None = None  # None once it has been sent to the child.
        # Pins on the handles in the last reply, so that no release arrives before it.
        self.reply_pins: list[object] | None = None
        # Raised by the call if the channel is shut down. None selects the domain's termination error.
        self.abort_error: Exception | None = None

    def shut_down(self) -> None:
        """Wake the thread that is blocked on this channel. Only that thread may close it, since descriptors are
        reused.
        """
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.is_closed = True
        self.socket.close()
        if self.peer_socket:
            self.peer_socket.close()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.ready_channels: list[Channel] = []  # The channels on which this thread may send a request now.
        self.nesting_depth = 0  # The number of requests that this thread is serving.


class RpcEndpoint[CopiedArguments](ABC):
    _services: ClassVar[tuple[str, ...]]  # The names of the methods that the peer may call.

    def __init__(self) -> None:
        self.exports, self.imports = ExportTable(), ImportTable()
        self._thread_state = _ThreadState()

    # Requests.

    def call_service(self, service: str, *arguments: Any, extra_timeout: float = 0.0) -> Any:
        return self.send_request(Kind.SERVICE, (service, arguments), extra_timeout)

    def send_request(
        self,
        kind: int,
        body: tuple[Any, ...],
        extra_timeout: float = 0.0,
        copied_arguments: CopiedArguments | None = None,
    ) -> Any:
        """Send the request `kind` with `body`, and return its result.

        `extra_timeout` is added to the domain's call timeout. `copied_arguments` tracks the arguments that are passed
        by copy, and is new by default.
        """
        if self._thread_state.nesting_depth:
            _require_stack_frames(_RESERVED_STACK_FRAMES)
        copied_arguments = copied_arguments or self._create_copied_arguments()
        message, ready_channels = self._encode_frame(kind, body, copied_arguments), self._thread_state.ready_channels
        channel = ready_channels.pop() if ready_channels else self._open_channel()
        try:
            self._begin_request(channel, extra_timeout)
            channel.socket.sendall(message, socket.MSG_NOSIGNAL)
            while (reply := wire.receive_frame(channel.socket))[wire.KIND_OFFSET] > Kind.RAISED:
                self._serve_nested_request(channel, reply)
        except BaseException as error:
            raise self._handle_broken_channel(channel, error, extra_timeout) from None
        self._end_request(channel, ready_channels)
        return self._process_reply(reply, copied_arguments)

    def serve_request(self, channel: Channel, request: Frame) -> None:
        copied_arguments, thread_state = self._create_copied_arguments(), self._thread_state
        pins: list[object] = []
        thread_state.ready_channels.append(channel)
        thread_state.nesting_depth += 1
        try:
            try:
                reply = self._encode_frame(
                    Kind.RETURNED,
                    self._build_return_body(self._execute_request(request, copied_arguments), copied_arguments),
                    copied_arguments,
                    pins,
                )
            except BaseException as error:
                is_ctrl_c = (
                    isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
                )
                # The program must not catch these.
                if channel.is_closed or is_ctrl_c or isinstance(error, ProtocolError):
                    raise
                reply = self._encode_error(error, copied_arguments, pins)
        finally:
            thread_state.nesting_depth -= 1
            if channel in thread_state.ready_channels:
                thread_state.ready_channels.remove(channel)
        if channel.is_closed:
            raise Error(
                "expected an open `channel` for the reply, but it is closed: the call was interrupted during a callback"
            )
        channel.reply_pins = pins
        channel.socket.sendall(reply, socket.MSG_NOSIGNAL)

    def _encode_error(self, error: BaseException, copied_arguments: CopiedArguments, pins: list[object]) -> bytearray:
        try:
            return self._encode_frame(
                Kind.RAISED, self._build_error_body(error, copied_arguments), copied_arguments, pins
            )
        except Error as size_error:  # The changed arguments or the error message exceed the frame size limit.
            return self._encode_frame(
                Kind.RAISED, self._build_error_body(size_error, self._create_copied_arguments()), copied_arguments
            )

    def _execute_request(self, request: Frame, copied_arguments: CopiedArguments) -> Any:
        kind, body = request[wire.KIND_OFFSET], self._decode_frame(request, copied_arguments)
        if kind != Kind.SERVICE:
            return self._access_member(kind, body)
        if len(body) != 2 or type(body[0]) is not str or body[0] not in self._services or type(body[1]) is not tuple:
            raise ProtocolError(
                f"the requested service does not exist: {body[0][:80]!r}"
                if len(body) == 2 and type(body[0]) is str and type(body[1]) is tuple
                else "a service request must have a str name and a tuple of arguments, "
                f"not {[type(field).__name__[:80] for field in body[:3]]}"
            )
        return getattr(self, body[0])(*body[1])

    # Values.

    def _encode_frame(
        self, kind: int, body: tuple[Any, ...], copied_arguments: CopiedArguments, pins: list[object] | None = None
    ) -> bytearray:
        """Encode a frame of `kind` with `body`, tracking the values passed by copy in `copied_arguments`.

        If `pins` is given, a pin on each of the receiver's handles is appended to `pins`. Handle releases are encoded
        last, so that no release is lost if `body` cannot be encoded.
        """
        exported: list[int] = []

        def export_value(value: Any, identity: Hashable) -> Export:
            entry = self.exports.add_export(value, identity)
            exported.extend((entry.handle, 1))
            return entry

        def serialize_value(value: Any) -> Tagged:
            if value is _TRAILER_PLACEHOLDER:
                return Tag.SUBCLASS, (self._build_trailer(),)
            tagged = self._serialize_value(value, copied_arguments, export_value)
            if pins is not None and tagged[0] == Tag.RECEIVER_OBJECT:
                pins.append(self.imports.pin_handle(tagged[1][0]))
            return tagged

        try:
            return wire.serialize_frame(
                kind, (*body, _TRAILER_PLACEHOLDER if self._has_trailer() else None), serialize_value
            )
        except BaseException:
            self.exports.apply_releases(tuple(exported))
            raise

    def _decode_frame(self, frame: Frame, copied_arguments: CopiedArguments) -> tuple[Any, ...]:
        values = wire.deserialize_frame(
            frame, lambda tag, fields: self._deserialize_value(tag, fields, copied_arguments)
        )
        if not values:
            raise ProtocolError("the frame is empty: expected at least 1 value after the header")
        if values[-1] is not None:
            self._process_trailer(values[-1])
        return values[:-1]

    def _serve_nested_request(self, channel: Channel, request: Frame) -> None:
        self.serve_request(channel, request)

    @abstractmethod
    def _create_copied_arguments(self) -> CopiedArguments: ...

    @abstractmethod
    def _open_channel(self) -> Channel: ...

    @abstractmethod
    def _begin_request(self, channel: Channel, extra_timeout: float) -> None: ...

    @abstractmethod
    def _end_request(self, channel: Channel, ready_channels: list[Channel]) -> None: ...

    @abstractmethod
    def _handle_broken_channel(self, channel: Channel, error: BaseException, extra_timeout: float) -> BaseException:
        """Discard `channel`, whose protocol state is unknown after `error`, and return the exception to raise.

        `extra_timeout` is the value that the interrupted request was sent with.
        """

    @abstractmethod
    def _access_member(self, kind: int, body: tuple[Any, ...]) -> Any: ...

    @abstractmethod
    def _build_return_body(self, value: Any, copied_arguments: CopiedArguments) -> tuple[Any, ...]: ...

    @abstractmethod
    def _build_error_body(self, error: BaseException, copied_arguments: CopiedArguments) -> tuple[Any, ...]: ...

    @abstractmethod
    def _process_reply(self, reply: Frame, copied_arguments: CopiedArguments) -> Any: ...

    @abstractmethod
    def _serialize_value(
        self, value: Any, copied_arguments: CopiedArguments, export: Callable[[Any, Hashable], Export]
    ) -> Tagged: ...

    @abstractmethod
    def _deserialize_value(self, tag: int, fields: tuple[Any, ...], copied_arguments: CopiedArguments) -> Any: ...

    @abstractmethod
    def _has_trailer(self) -> bool: ...

    @abstractmethod
    def _build_trailer(self) -> Any:
        """Return the handle releases and status that are appended to the next frame."""

    @abstractmethod
    def _process_trailer(self, trailer: Any) -> None: ...


_TRAILER_PLACEHOLDER = object()
