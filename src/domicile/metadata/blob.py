"""A cursor over a blob, with the compressed encodings of ECMA-335 II.23.2."""

from domicile.errors import BadImage
from domicile.metadata.schema import Table, make_token

TYPE_TABLES = (Table.TYPE_DEF, Table.TYPE_REF, Table.TYPE_SPEC)


class BlobReader:
    __slots__ = ("blob", "position")

    def __init__(self, blob: bytes, position: int = 0) -> None:
        self.blob = blob
        self.position = position

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.blob)

    def peek_byte(self) -> int:
        try:
            return self.blob[self.position]
        except IndexError:
            raise BadImage(
                f"a blob is truncated: expected a byte at offset {self.position}, but its length is {len(self.blob)}"
            ) from None

    def read_byte(self) -> int:
        value = self.peek_byte()
        self.position += 1
        return value

    def read_bytes(self, count: int) -> bytes:
        content = self.blob[self.position : self.position + count]
        if len(content) != count:
            raise BadImage(
                f"a blob is truncated: expected {count} bytes at offset {self.position}, found {len(content)}"
            )
        self.position += count
        return content

    def read_unsigned(self) -> int:
        first = self.read_byte()
        if first < 0x80:
            return first
        if first < 0xC0:
            return (first & 0x3F) << 8 | self.read_byte()
        if first < 0xE0:
            return (first & 0x1F) << 24 | int.from_bytes(self.read_bytes(3), "big")
        raise BadImage(f"a compressed integer cannot start with {first:#x}: the first byte must be below 0xe0")

    def read_signed(self) -> int:
        start = self.position
        rotated = self.read_unsigned()
        magnitude_bits = {1: 6, 2: 13, 4: 28}[self.position - start]
        return (rotated >> 1) - ((rotated & 1) << magnitude_bits)

    def read_type_token(self) -> int:
        coded = self.read_unsigned()
        if coded & 3 == 3:
            raise BadImage("a signature has a type token with an invalid table tag: expected 0, 1 or 2, found 3")
        return make_token(TYPE_TABLES[coded & 3], coded >> 2)

    def read_serialized_string(self) -> str | None:
        """Read a `SerString` of a custom attribute value (II.23.3)."""
        if self.peek_byte() == 0xFF:
            self.position += 1
            return None
        return self.read_bytes(self.read_unsigned()).decode(errors="replace")
