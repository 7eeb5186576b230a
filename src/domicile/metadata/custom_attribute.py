"""The value blobs of custom attributes (ECMA-335 II.23.3).

The runtime interprets only a fixed set of attributes, so each caller specifies the types of the fixed arguments, and no
constructor or enum has to be resolved. In all of those attributes, the underlying type of an enum is `int32`.
"""

import struct
from collections.abc import Sequence
from typing import Any

from domicile.errors import BadImage
from domicile.metadata.blob import BlobReader
from domicile.metadata.flags import CONSTANT_FORMATS
from domicile.metadata.flags import ElementType as E

_PROLOG = b"\x01\0"
_SYSTEM_TYPE, _ENUM = 0x50, 0x55  # Type codes that only named arguments use.


def read_fixed_arguments(value: bytes, *types: int) -> list[Any]:
    """Return the first arguments in the blob `value`, whose element types are `types`."""
    reader = BlobReader(value, len(_PROLOG))
    return [_read_scalar(reader, type_) for type_ in types]


def read_first_string(value: bytes) -> str:
    """Return the first argument in the blob `value`, which is a string or a type name. Null is returned as ""."""
    return read_fixed_arguments(value, E.STRING)[0] or ""


def read_named_arguments(value: bytes, *fixed_types: int) -> dict[str, Any]:
    """Return the fields and properties that the blob `value` sets. `fixed_types` lists all of its fixed arguments."""
    reader = BlobReader(value, len(_PROLOG))
    for type_ in fixed_types:
        _read_scalar(reader, type_)
    count = 0 if reader.at_end else _read_scalar(reader, E.U2)  # Hand-written IL may omit a count of 0.
    return dict([_read_named_argument(reader) for _ in range(count)])


def encode_attribute(fixed_arguments: bytes, named_arguments: Sequence[bytes] = ()) -> bytes:
    """Return the blob that contains `fixed_arguments` and `named_arguments`, which are already encoded."""
    return _PROLOG + fixed_arguments + struct.pack("<H", len(named_arguments)) + b"".join(named_arguments)


def _read_scalar(reader: BlobReader, type_: int) -> Any:
    if type_ in (E.STRING, E.CLASS, _SYSTEM_TYPE):
        return reader.read_serialized_string()
    layout = CONSTANT_FORMATS.get(E.I4 if type_ in (E.VALUETYPE, _ENUM) else type_)
    if not layout:
        raise BadImage(
            f"a custom attribute has an argument of the unexpected element type {type_:#x}: expected a primitive, "
            "string or enum type"
        )
    return struct.unpack(layout, reader.read_bytes(struct.calcsize(layout)))[0]


def _read_named_argument(reader: BlobReader) -> tuple[str, Any]:
    _, type_ = reader.read_bytes(2)  # The first byte distinguishes a field from a property.
    is_array = type_ == E.SZARRAY
    if is_array:
        type_ = reader.read_byte()
    if type_ == _ENUM:
        reader.read_serialized_string()  # The name of the enum type.
    name = reader.read_serialized_string() or ""
    if not is_array:
        return name, _read_scalar(reader, type_)
    length = _read_scalar(reader, E.I4)
    return name, None if length < 0 else [_read_scalar(reader, type_) for _ in range(length)]
