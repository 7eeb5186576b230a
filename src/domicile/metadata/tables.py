"""A metadata root: its heaps, and tables whose rows are decoded on access (ECMA-335 II.24)."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import call
from typing import Any

from domicile.errors import BadImage
from domicile.metadata.blob import BlobReader
from domicile.metadata.pe import Content
from domicile.metadata.schema import (
    ROW_TYPES,
    CodedIndex,
    ColumnKind,
    Table,
    get_column_format,
    get_columns,
    make_token,
    row_of,
)

MAX_NAME_BYTES = 1 << 16
_EXTRA_DATA_FLAG = 0x40
_COLUMNS = {table: get_columns(table) for table in ROW_TYPES}


def _decode_user_string(entry: bytes) -> str:
    """Decode the `#US` heap `entry`, ignoring the trailing byte that flags special characters (II.24.2.4)."""
    return entry[: len(entry) & ~1].decode("utf-16-le", "surrogatepass")


class Metadata:
    """The heaps and tables of an assembly or a portable PDB."""

    def __init__(self, content: Content, start: int, size: int, create_format_error: Callable[[str], BadImage]) -> None:
        self.content = content
        self.create_format_error = create_format_error
        self._streams: dict[str, range] = {}
        self._tables: dict[type, Rows[Any]] = {}
        try:
            self._read_root(start, min(start + size, len(content)))
            self._read_table_header()
        except (struct.error, ValueError) as error:
            raise create_format_error(
                f"its metadata header is corrupt: cannot decode the metadata root at offset {start:#x} "
                f"or its table header ({error!s:.200})"
            ) from None

    def _read_root(self, start: int, end: int) -> None:
        magic, length = struct.unpack_from("<4s8xI", self.content, start)
        if magic != b"BSJB":
            raise self.create_format_error(f"it has no metadata signature: expected b'BSJB', found {magic!r}")
        self.version = self.content[start + 16 : start + 16 + length].split(b"\0")[0].decode()
        (count,) = struct.unpack_from("<2xH", self.content, start + 16 + length)
        position = start + 20 + length
        for _ in range(count):
            offset, size = struct.unpack_from("<II", self.content, position)
            name = self.content[position + 8 : position + 40].split(b"\0")[0]
            if start + offset + size > end:
                raise self.create_format_error(
                    f"a stream runs past the end of its metadata: {name!r} ends at offset {start + offset + size:#x}, "
                    f"and the metadata at {end:#x}"
                )
            self._streams[name.decode()] = range(start + offset, start + offset + size)
            position += 8 + (len(name) + 4 & ~3)

    def _read_table_header(self) -> None:
        stream = self._streams.get("#~") or self._streams.get("#-")
        if not stream:
            raise self.create_format_error(
                f"it has no metadata tables: expected a #~ or #- stream, found {list(self._streams)[:8]}"
            )
        *self.table_version, self._heap_flags, present = struct.unpack_from("<4xBBBxQ", self.content, stream.start)
        counts = self._read_counts(present, stream.start + 24)
        self._counts = dict(counts)
        if pdb := self._streams.get("#Pdb"):  # A PDB indexes its assembly's tables, so it records their sizes.
            (referenced,) = struct.unpack_from("<24xQ", self.content, pdb.start)
            self._counts |= self._read_counts(referenced, pdb.start + 32)
        if unknown := counts.keys() - ROW_TYPES.keys():
            raise self.create_format_error(
                f"it has the unsupported metadata table {min(unknown):#x}: expected an ECMA-335 or Portable PDB table"
            )
        position = stream.start + 24 + 4 * len(counts) + (4 if self._heap_flags & _EXTRA_DATA_FLAG else 0)
        for table, row_type in ROW_TYPES.items():
            count = counts.get(table, 0)
            layout = (
                "".join(get_column_format(column, self._counts, self._heap_flags) for column in _COLUMNS[table])
                if count
                else ""
            )
            rows = self._tables[row_type] = Rows(self, table, position, count, layout)
            position += rows.size
        if position > stream.stop:
            raise self.create_format_error(
                f"its tables run past the end of their stream: they end at offset {position:#x}, and the stream at "
                f"{stream.stop:#x}"
            )

    def _read_counts(self, present: int, position: int) -> dict[int, int]:
        tables = [table for table in range(64) if present >> table & 1]
        return dict(zip(tables, struct.unpack_from(f"<{len(tables)}I", self.content, position), strict=True))

    def __getitem__[Row](self, row_type: type[Row]) -> Rows[Row]:
        return self._tables[row_type]

    def read_stream(self, name: str) -> bytes:
        extent = self._streams.get(name, range(0))
        return self.content[extent.start : extent.stop]

    def _get_heap_position(self, heap: str, offset: int, size: int) -> int:
        extent = self._streams.get(heap, range(0))
        if offset + size > len(extent):
            raise self.create_format_error(f"offset {offset:#x} is outside its {heap} heap of {len(extent)} bytes")
        return extent.start + offset

    def read_string(self, offset: int) -> str:
        if not offset:
            return ""
        start = self._get_heap_position("#Strings", offset, 1)
        if (end := self.content.find(b"\0", start, start + MAX_NAME_BYTES + 1)) < 0:
            raise self.create_format_error(
                f"a name does not end within {MAX_NAME_BYTES:,} bytes: the string at #Strings offset {offset:#x} has "
                "no null terminator"
            )
        return self.content[start:end].decode(errors="surrogateescape")

    def read_guid(self, number: int) -> bytes:
        if not number:
            return bytes(16)
        start = self._get_heap_position("#GUID", 16 * (number - 1), 16)
        return self.content[start : start + 16]

    def read_blob(self, offset: int, heap: str = "#Blob") -> bytes:
        if not offset:
            return b""
        start = self._get_heap_position(heap, offset, 1)
        prefix = BlobReader(self.content[start : start + 4])
        size = prefix.read_unsigned()
        start = self._get_heap_position(heap, offset + prefix.position, size)
        return self.content[start : start + size]

    def user_string(self, token: int) -> str:
        return _decode_user_string(self.read_blob(row_of(token), "#US"))

    def literals(self) -> Iterator[str]:
        """Yield every string that an `ldstr` of this module can reference."""
        heap = BlobReader(self.read_stream("#US"))
        while not heap.at_end:
            if entry := heap.read_bytes(heap.read_unsigned()):
                yield _decode_user_string(entry)

    def create_decoder(self, column: ColumnKind | CodedIndex) -> Callable[[int], Any]:
        if isinstance(column, ColumnKind):
            heaps: dict[ColumnKind, Callable[[int], Any]] = {
                ColumnKind.STRING: self.read_string,
                ColumnKind.GUID: self.read_guid,
                ColumnKind.BLOB: self.read_blob,
            }
            return heaps.get(column, int)
        bits, tables = column.tag_bits, dict(enumerate(column.tables))

        def decode_token(coded: int) -> int:
            table = tables.get(coded & (1 << bits) - 1)
            if table is None:
                raise self.create_format_error(
                    f"the coded index {coded:#x} has an invalid table tag: expected the tag of one of its target "
                    f"tables, found {coded & (1 << bits) - 1}"
                )
            if coded >> bits > 0xFFFFFF:
                raise self.create_format_error(
                    f"an index is larger than any table: row {coded >> bits:#x} exceeds the maximum of 0xffffff"
                )
            return table << 24 | coded >> bits

        return decode_token


class Rows[Row]:
    """The rows of one metadata table, addressed by token."""

    def __init__(self, metadata: Metadata, table: Table, start: int, count: int, layout: str) -> None:
        self.table = table
        self._metadata = metadata
        self._start = start
        self._count = count
        self._layout = layout
        self._struct = struct.Struct("<" + layout)
        self._make: Callable[[Iterable[Any]], Row] = ROW_TYPES[table]._make
        self._columns: dict[str, list[int]] = {}
        self._lists: dict[str, list[int]] = {}
        self._orders: dict[str, tuple[list[int], list[int]]] = {}
        self.size = count * self._struct.size

    def __len__(self) -> int:
        return self._count

    @property
    def tokens(self) -> range:
        return range(make_token(self.table, 1), make_token(self.table, 1) + self._count)

    @cached_property
    def _decoders(self) -> list[Callable[[int], Any]]:
        return [self._metadata.create_decoder(column) for column in _COLUMNS[self.table]]

    def _get_row_index(self, token: int) -> int:
        index = token - (self.table << 24) - 1
        if not 0 <= index < self._count:
            raise self._metadata.create_format_error(
                f"token {token:#010x} is not a row of the {self.table.name} table, which has {self._count} rows"
            )
        return index

    def __getitem__(self, token: int) -> Row:
        return self._make(map(call, self._decoders, self._read_raw_row(token), strict=True))

    def _read_raw_row(self, token: int) -> tuple[int, ...]:
        return self._struct.unpack_from(
            self._metadata.content, self._start + self._get_row_index(token) * self._struct.size
        )

    def cells(self, tokens: Iterable[int], column: str) -> list[Any]:
        """Return the values of `column` in the rows `tokens`, without decoding the other columns."""
        position = self._get_column_index(column)
        return [self._decoders[position](self._read_raw_row(token)[position]) for token in tokens]

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, self.tokens)

    def items(self) -> Iterator[tuple[int, Row]]:
        return zip(self.tokens, self, strict=True)

    def _get_column_index(self, column: str) -> int:
        position: int = ROW_TYPES[self.table]._fields.index(column)
        return position

    def _read_raw_column(self, column: str) -> list[int]:
        """Return the undecoded values of `column` in all rows, which is much cheaper than decoding the rows."""
        if column not in self._columns:
            position = self._get_column_index(column)
            content = self._metadata.content[self._start : self._start + self.size]
            self._columns[column] = [cells[position] for cells in self._struct.iter_unpack(content)] if content else []
        return self._columns[column]

    def column(self, column: str) -> Iterator[Any]:
        return map(self._decoders[self._get_column_index(column)], self._read_raw_column(column))

    def tokens_where(self, column: str, token: int) -> list[int]:
        """Return the tokens of the rows whose index `column` equals `token`, in table order.

        The table need not be sorted.
        """
        coded = _COLUMNS[self.table][self._get_column_index(column)]
        assert isinstance(coded, CodedIndex)
        if not self._count or token >> 24 not in coded.tables:
            return []
        if column not in self._orders:
            cells = self._read_raw_column(column)
            self._orders[column] = sorted(cells), sorted(range(self._count), key=cells.__getitem__)
        keys, order = self._orders[column]
        key = coded.encode_token(token)
        first = make_token(self.table, 1)
        return [first + index for index in order[bisect_left(keys, key) : bisect_right(keys, key)]]

    def where(self, column: str, token: int) -> list[Row]:
        return [self[row_token] for row_token in self.tokens_where(column, token)]

    def _get_list_starts(self, column: str) -> list[int]:
        """Return the start indexes in the list column `column`.

        The indexes must be sorted; otherwise a member could have several owners.
        """
        if column not in self._lists:
            if (starts := self._read_raw_column(column)) != sorted(starts):
                raise self._metadata.create_format_error(
                    f"the {column} column of its {self.table.name} table is out of order: expected ascending row "
                    "indexes"
                )
            self._lists[column] = starts
        return self._lists[column]

    def get_member_tokens(self, token: int, column: str, members: Rows[Any]) -> Sequence[int]:
        """Return the tokens of `members` that the list `column`, such as `method_list`, assigns to the row `token`."""
        starts, index, end = self._get_list_starts(column), self._get_row_index(token), len(members) + 1
        first, stop = starts[index], starts[index + 1] if index + 1 < self._count else end
        return range(make_token(members.table, min(max(first, 1), end)), make_token(members.table, min(stop, end)))

    def find_owner(self, member: int, column: str) -> int:
        """Return the token of the row whose list column `column` includes `member`."""
        return make_token(self.table, bisect_right(self._get_list_starts(column), row_of(member)))
