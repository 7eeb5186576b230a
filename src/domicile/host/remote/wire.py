"""The wire format: size-limited frames of primitive values and tuples.

A frame is its size and kind, followed by its values. A value is a type code followed by a number, a byte count or an
item count. Nothing in a frame names a function or class for the decoder to load.
"""

import socket
from array import array
from collections.abc import Callable
from struct import Struct
from struct import error as struct_error
from typing import Any

from domicile.errors import Error

MAX_FRAME_BYTES = 256 << 20
MAX_ITEMS = 1 << 22
MAX_DEPTH = 64

Tagged = tuple[int, tuple[Any, ...]]  # A non-primitive value is encoded as a tag and its fields.
Serializer = Callable[[Any], Tagged]
Deserializer = Callable[[int, tuple[Any, ...]], Any]

HEADER = Struct("<IB")
KIND_OFFSET = HEADER.size - 1

_INTEGER, _FLOAT, _COUNT = Struct("<Bq"), Struct("<Bd"), Struct("<BI")
_INTEGER_CODE, _FLOAT_CODE, _TEXT, _BYTES, _BIG_INTEGER, _TUPLE, _INTEGERS, _FLOATS = b"idsbn(ID"
_FIRST_TAG = 0x80
_CONSTANTS = {ord("N"): None, ord("T"): True, ord("F"): False}
_PACKED = {int: (_INTEGERS, "q"), float: (_FLOATS, "d")}
_MIN_PACKED_LENGTH = 16
_FIRST_READ_BYTES, _LATER_READ_BYTES = 1 << 14, 1 << 18


class ProtocolError(Error):
    """The peer process violated the protocol."""


class _Writer:
    __slots__ = ("item_count", "out", "serialize")

    def __init__(self, serialize: Serializer) -> None:
        self.out, self.serialize, self.item_count = bytearray(HEADER.size), serialize, 0

    def write_values(self, values: tuple[Any, ...], depth: int) -> None:
        out = self.out
        self.item_count += len(values)
        if depth > MAX_DEPTH or self.item_count > MAX_ITEMS:
            limit_text = f"{MAX_DEPTH} levels" if depth > MAX_DEPTH else f"{MAX_ITEMS:,} items"
            raise Error(
                f"a value with more than {limit_text} cannot cross to or from an isolated domain, but `values` reaches "
                f"depth {depth} with {self.item_count:,} items"
            )
        for value in values:
            kind = type(value)
            if kind is int and -1 << 63 <= value < 1 << 63:
                out += _INTEGER.pack(_INTEGER_CODE, value)
            elif kind is tuple:
                if len(value) < _MIN_PACKED_LENGTH or not self._try_write_packed(value):
                    out += _COUNT.pack(_TUPLE, len(value))
                    if value:
                        self.write_values(value, depth + 1)
            elif kind is str:
                self._write_bytes(_TEXT, value.encode("utf-8", "surrogatepass"))
            elif value is None or kind is bool:
                out += b"N" if value is None else b"T" if value else b"F"
            elif kind is float:
                out += _FLOAT.pack(_FLOAT_CODE, value)
            elif kind is bytes:
                self._write_bytes(_BYTES, value)
            elif kind is int:
                self._write_bytes(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
            else:
                tag, fields = self.serialize(value)
                out += _COUNT.pack(_FIRST_TAG + tag, len(fields))
                self.write_values(fields, depth + 1)

    def _write_bytes(self, type_code: int, content: bytes) -> None:
        check_frame_size(len(self.out) + len(content))
        self.out += _COUNT.pack(type_code, len(content))
        self.out += content

    def _try_write_packed(self, values: tuple[Any, ...]) -> bool:
        kind, *other_types = set(map(type, values))
        if other_types or kind not in _PACKED:
            return False
        try:
            self._write_bytes(_PACKED[kind][0], array(_PACKED[kind][1], values).tobytes())
        except OverflowError:
            return False
        return True


def check_frame_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise Error(
            f"more than {MAX_FRAME_BYTES >> 20} MB cannot cross to or from an isolated domain in one call: the frame "
            f"has {size:,} bytes"
        )


def serialize_frame(kind: int, values: tuple[Any, ...], serialize: Serializer) -> bytearray:
    writer = _Writer(serialize)
    writer.write_values(values, 0)
    check_frame_size(size := len(writer.out))
    HEADER.pack_into(writer.out, 0, size, kind)
    return writer.out


class _Reader:
    __slots__ = ("deserialize", "frame", "item_count", "offset")

    def __init__(self, frame: bytes | bytearray, deserialize: Deserializer) -> None:
        self.frame, self.deserialize, self.offset, self.item_count = frame, deserialize, HEADER.size, 0

    def read_values(self, count: int, depth: int) -> tuple[Any, ...]:
        """Read `count` values. At `depth` 0, stop at the end of the frame."""
        frame, offset, values = self.frame, self.offset, []
        self.item_count += count
        if depth > MAX_DEPTH or self.item_count > 2 * MAX_ITEMS:
            raise ProtocolError(
                f"values are nested too deeply: the limit is {MAX_DEPTH} levels, and the frame has reached {depth}"
                if depth > MAX_DEPTH
                else f"the frame has too many items: {self.item_count:,}, and the limit is {2 * MAX_ITEMS:,}"
            )
        value: Any
        for _ in range(count):
            if not depth and offset == len(frame):
                break
            type_code = frame[offset]
            if type_code in (_INTEGER_CODE, _FLOAT_CODE):
                value = (_INTEGER if type_code == _INTEGER_CODE else _FLOAT).unpack_from(frame, offset)[1]
                offset += _INTEGER.size
            elif type_code in _CONSTANTS:
                value = _CONSTANTS[type_code]
                offset += 1
            else:
                size = _COUNT.unpack_from(frame, offset)[1]
                offset += _COUNT.size
                if type_code == _TUPLE and not size:
                    value = ()
                elif type_code == _TUPLE or type_code >= _FIRST_TAG:
                    self.offset = offset
                    value, offset = self.read_values(size, depth + 1), self.offset
                    if type_code != _TUPLE:
                        value = self.deserialize(type_code - _FIRST_TAG, value)
                elif offset + size > len(frame):
                    raise ProtocolError(
                        f"a value of {size} bytes is truncated: only {len(frame) - offset} bytes remain in the frame"
                    )
                else:
                    value = _decode_bytes(type_code, memoryview(frame)[offset : offset + size])
                    offset += size
            values.append(value)
        self.offset = offset
        return tuple(values)


def _decode_bytes(type_code: int, content: memoryview) -> Any:
    if type_code == _TEXT:
        return str(content, "utf-8", "surrogatepass")
    if type_code == _BYTES:
        return bytes(content)
    if type_code == _BIG_INTEGER:
        return int.from_bytes(content, "little", signed=True)
    if type_code in (_INTEGERS, _FLOATS):
        return tuple(content.cast("q") if type_code == _INTEGERS else content.cast("d"))
    raise ProtocolError(f"unknown type code {type_code}: expected the code of bytes, a str, an int or a packed tuple")


def deserialize_frame(frame: bytes | bytearray, deserialize: Deserializer) -> tuple[Any, ...]:
    """Return the values in `frame`, decoding tagged values with `deserialize`.

    An exception that invalid fields cause in `deserialize` is raised as `ProtocolError`.
    """
    reader = _Reader(frame, deserialize)
    try:
        values = reader.read_values(MAX_ITEMS, 0)
    except (struct_error, LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise ProtocolError(f"the frame cannot be decoded ({type(error).__name__}: {error!s:.200})") from None
    if reader.offset != len(frame):
        raise ProtocolError(f"the frame has trailing bytes: its values end at offset {reader.offset} of {len(frame)}")
    return values


def receive_frame(connection: socket.socket) -> bytes | bytearray:
    """Read one frame from `connection`. The peers alternate, so any trailing data is a protocol error."""
    prefix = b""
    while len(prefix) < HEADER.size:
        if not (chunk := connection.recv(_FIRST_READ_BYTES)):
            raise EOFError
        prefix += chunk
    size = HEADER.unpack_from(prefix)[0]
    if size == len(prefix):
        return prefix
    if size > MAX_FRAME_BYTES:
        raise ProtocolError(f"the frame has {size:,} bytes, and the limit is {MAX_FRAME_BYTES:,}")
    if size < len(prefix):
        raise ProtocolError(
            f"the frame has trailing bytes: its header declares {size} bytes, but {len(prefix)} were received"
        )
    frame = bytearray(prefix)  # Grows with the data received, since the declared size is untrusted.
    while len(frame) < size:
        if not (chunk := connection.recv(min(size - len(frame), _LATER_READ_BYTES))):
            raise EOFError
        frame += chunk
    return frame
