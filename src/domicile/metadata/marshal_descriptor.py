"""The encoding of marshalling descriptors, which are the blobs of the FieldMarshal table (ECMA-335 II.23.4)."""

from enum import IntEnum
from typing import Any, NamedTuple

from domicile.metadata.blob import BlobReader
from domicile.metadata.writer.blobs import encode_serialized_string, encode_unsigned


class UnmanagedType(IntEnum):
    """The members of .NET's `UnmanagedType` that have operands, or that the runtime can marshal."""

    BOOL = 0x02
    I1 = 0x03
    U1 = 0x04
    I2 = 0x05
    U2 = 0x06
    I4 = 0x07
    U4 = 0x08
    I8 = 0x09
    U8 = 0x0A
    R4 = 0x0B
    R8 = 0x0C
    CURRENCY = 0x0F
    BSTR = 0x13
    LPSTR = 0x14
    LPWSTR = 0x15
    LPTSTR = 0x16
    BY_VALUE_STRING = 0x17
    IUNKNOWN = 0x19
    IDISPATCH = 0x1A
    STRUCT = 0x1B
    INTERFACE = 0x1C
    SAFE_ARRAY = 0x1D
    BY_VALUE_ARRAY = 0x1E
    SYS_INT = 0x1F
    SYS_UINT = 0x20
    ANSI_BSTR = 0x23
    TBSTR = 0x24
    FUNCTION_POINTER = 0x26
    AS_ANY = 0x28
    LPARRAY = 0x2A
    LPSTRUCT = 0x2B
    CUSTOM = 0x2C
    ERROR = 0x2D
    LPUTF8STR = 0x30
    DEFAULT = 0x50


class MarshalDescriptor(NamedTuple):
    """A native type and its operands. An operand is None if the blob omits it."""

    kind: int = UnmanagedType.DEFAULT
    element_kind: int | None = None
    size: int | None = None
    size_parameter: int | None = None
    interface_parameter: int | None = None
    variant_kind: int | None = None
    variant_type: str | None = None
    guid: str | None = None
    native_type_name: str | None = None
    marshaler: str | None = None
    cookie: str | None = None


INTERFACE_KINDS = (UnmanagedType.IUNKNOWN, UnmanagedType.IDISPATCH, UnmanagedType.INTERFACE)
# For each kind, its operands in blob order, with the value that is written if only a later operand is specified.
_OPERANDS: dict[int, dict[str, int | str]] = {
    **{kind: {"interface_parameter": 0} for kind in INTERFACE_KINDS},
    UnmanagedType.BY_VALUE_STRING: {"size": 0},
    UnmanagedType.BY_VALUE_ARRAY: {"size": 0, "element_kind": UnmanagedType.DEFAULT},
    UnmanagedType.SAFE_ARRAY: {"variant_kind": 0, "variant_type": ""},
    UnmanagedType.LPARRAY: {"element_kind": UnmanagedType.DEFAULT, "size_parameter": 0, "size": 0},
    UnmanagedType.CUSTOM: {"guid": "", "native_type_name": "", "marshaler": "", "cookie": ""},
}
_HAS_SIZE_PARAMETER = 1  # A flag after the `size` of an LPARRAY. If it is clear, `size_parameter` is only padding.


def decode_descriptor(blob: bytes) -> MarshalDescriptor:
    """Return the descriptor that `blob` encodes. Bytes after the last operand of its kind are ignored."""
    reader = BlobReader(blob)
    kind = reader.read_byte()
    operands: dict[str, Any] = {
        name: reader.read_serialized_string() if isinstance(default, str) else reader.read_unsigned()
        for name, default in _OPERANDS.get(kind, {}).items()
        if not reader.at_end
    }
    if kind == UnmanagedType.LPARRAY and not reader.at_end and not reader.read_unsigned() & _HAS_SIZE_PARAMETER:
        del operands["size_parameter"]
    return MarshalDescriptor(kind, **operands)


def encode_descriptor(descriptor: MarshalDescriptor) -> bytes:
    """Return the blob of `descriptor`, up to the last specified operand that applies to its kind."""
    operands = [(getattr(descriptor, name), default) for name, default in _OPERANDS.get(descriptor.kind, {}).items()]
    while operands and operands[-1][0] is None:
        operands.pop()
    values = [default if value is None else value for value, default in operands]
    if descriptor.kind == UnmanagedType.LPARRAY and descriptor.size is not None:
        values.append(0 if descriptor.size_parameter is None else _HAS_SIZE_PARAMETER)
    encoded = [
        encode_serialized_string(value) if isinstance(value, str) else encode_unsigned(value) for value in values
    ]
    return bytes([descriptor.kind]) + b"".join(encoded)
