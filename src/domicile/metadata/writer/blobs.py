"""Encoding of compressed integers, signatures (ECMA-335 II.23.2) and method bodies (II.25.4)."""

import struct
from collections.abc import Callable, Sequence

from domicile.errors import Error
from domicile.metadata import body as header
from domicile.metadata import signatures as sigs
from domicile.metadata.blob import TYPE_TABLES
from domicile.metadata.body import MethodBody
from domicile.metadata.flags import CallingConvention
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, row_of, table_of

# The size in bytes, the number of value bits, and the prefix bits.
_WIDTHS = ((1, 7, 0), (2, 14, 0x8000), (4, 29, 0xC0000000))


def encode_unsigned(value: int) -> bytes:
    for size, bits, prefix in _WIDTHS:
        if not value >> bits:
            return (prefix | value).to_bytes(size, "big")
    raise Error(f"value {value} is out of range for a compressed integer, which has at most 29 bits")


def encode_signed(value: int) -> bytes:
    for size, bits, prefix in _WIDTHS:
        if value >> bits - 1 in (0, -1):
            return (prefix | value << 1 & (1 << bits) - 1 | (value < 0)).to_bytes(size, "big")
    raise Error(f"value {value} is out of range for a compressed integer, which has at most 29 bits")


def encode_length_prefixed(content: bytes) -> bytes:
    return encode_unsigned(len(content)) + content


def encode_serialized_string(text: str | None) -> bytes:
    return b"\xff" if text is None else encode_length_prefixed(text.encode(errors="surrogateescape"))


class SignatureWriter:
    """An encoder of signature trees. `resolve` maps each token in a tree to a token of the module being written."""

    def __init__(self, resolve: Callable[[int], int] = int) -> None:
        self._resolve = resolve

    def _encode_token(self, token: int) -> bytes:
        token = self._resolve(token)
        return encode_unsigned(row_of(token) << 2 | TYPE_TABLES.index(Table(table_of(token))))

    def type(self, sig: sigs.TypeSig) -> bytes:
        match sig:
            case sigs.PrimitiveSig():
                return bytes([sig.element])
            case sigs.NamedSig():
                return bytes([sig.element]) + self._encode_token(sig.token)
            case sigs.VariableSig():
                return bytes([sig.element]) + encode_unsigned(sig.number)
            case sigs.InstanceSig():
                return bytes([E.GENERICINST]) + self.type(sig.generic) + self._encode_types(sig.arguments)
            case sigs.WrapperSig():
                return bytes([sig.element]) + self.type(sig.inner)
            case sigs.ModifiedSig():
                return bytes([sig.element]) + self._encode_token(sig.modifier) + self.type(sig.inner)
            case sigs.ArraySig():
                shape = map(encode_unsigned, (sig.rank, len(sig.sizes), *sig.sizes, len(sig.lower_bounds)))
                return b"".join([bytes([E.ARRAY]), self.type(sig.inner), *shape, *map(encode_signed, sig.lower_bounds)])
            case sigs.MethodSig():
                return bytes([E.FNPTR]) + self.method(sig)

    def _encode_types(self, types: Sequence[sigs.TypeSig]) -> bytes:
        return encode_unsigned(len(types)) + b"".join(map(self.type, types))

    def method(self, sig: sigs.MethodSig) -> bytes:
        """Encode `sig`, the signature of a method, a property or a call site."""
        arity = encode_unsigned(sig.generic_arity) if sig.convention & CallingConvention.GENERIC else b""
        parameters = list(map(self.type, sig.parameters))
        if sig.sentinel is not None:
            parameters.insert(sig.sentinel, bytes([E.SENTINEL]))
        count = encode_unsigned(len(sig.parameters))
        return b"".join([bytes([sig.convention]), arity, count, self.type(sig.result), *parameters])

    def field(self, sig: sigs.TypeSig) -> bytes:
        return bytes([CallingConvention.FIELD]) + self.type(sig)

    def locals(self, types: Sequence[sigs.TypeSig]) -> bytes:
        return bytes([CallingConvention.LOCALS]) + self._encode_types(types)

    def instantiation(self, types: Sequence[sigs.TypeSig]) -> bytes:
        return bytes([CallingConvention.INSTANTIATION]) + self._encode_types(types)


def pad_bytes(content: bytes | bytearray, alignment: int = 4) -> bytes:
    return bytes(content) + bytes(-len(content) % alignment)


def method_body(body: MethodBody) -> bytes:
    """Encode `body`. The result must be stored at an address that is a multiple of four."""
    if len(body.code) < 64 and body == MethodBody(body.code):
        return bytes([len(body.code) << 2 | header.TINY]) + body.code
    flags = 3 << 12 | header.FAT | header.INIT_LOCALS * body.init_locals | header.MORE_SECTIONS * bool(body.clauses)
    start = struct.pack("<HHII", flags, body.max_stack, len(body.code), body.locals_token) + body.code
    if not body.clauses:
        return start
    clauses = b"".join(
        struct.pack("<6I", kind, protected.start, len(protected), handler.start, len(handler), extra)
        for kind, protected, handler, extra in body.clauses
    )
    section = struct.pack("<I", header.SECTION_CLAUSES | header.SECTION_FAT | len(clauses) + 4 << 8)
    return pad_bytes(start) + section + clauses
