"""Serialisation of rows into a metadata root (ECMA-335 II.24), with the column encodings of the schema."""

import hashlib
import struct
from collections.abc import Callable, Mapping
from typing import Any

from domicile.errors import Error
from domicile.metadata.schema import (
    ROW_TYPES,
    SORT_KEYS,
    WIDE_HEAP_FLAGS,
    CodedIndex,
    ColumnKind,
    Table,
    get_column_format,
    get_columns,
    make_token,
    row_of,
)
from domicile.metadata.writer.blobs import encode_length_prefixed, pad_bytes

# In a GUID column, this is replaced by a hash of all other content, which makes builds reproducible.
DERIVED_GUID = b""

TABLES_BY_ROW = {row_type: table for table, row_type in ROW_TYPES.items()}
_PLAIN_CHARACTERS = frozenset(map(chr, (0, *range(9, 14), *range(0x20, 0x7F)))) - set("'-")  # II.24.2.4


class _Heap(dict[Any, int]):
    """A map from values to heap offsets, which appends a value on its first lookup."""

    def __init__(self, encode: Callable[[Any], bytes], content: bytes = b"\0") -> None:
        self.content = bytearray(content)
        self._encode = encode

    def __missing__(self, value: Any) -> int:
        offset = self[value] = len(self.content)
        self.content += self._encode(value)
        return offset


def _encode_user_string(text: str) -> bytes:
    return encode_length_prefixed(
        text.encode("utf-16-le", "surrogatepass") + bytes([not _PLAIN_CHARACTERS.issuperset(text)])
    )


class MetadataWriter:
    """A builder of metadata from the reader's row types. Tables that must be sorted may be filled in any order."""

    def __init__(self, user_strings: bytes = b"") -> None:
        """Create a writer whose `#US` heap starts as `user_strings`, so that string tokens in copied IL stay valid."""
        self.rows: dict[Table, list[Any]] = {table: [] for table in ROW_TYPES}
        self._interned: dict[tuple[type, Any], int] = {}
        self._strings = _Heap(lambda text: text.encode(errors="surrogateescape") + b"\0")
        self._blobs = _Heap(encode_length_prefixed)
        self._user_strings = _Heap(_encode_user_string, user_strings or b"\0")
        self._guids = {bytes(16): 0}
        self._strings[""] = self._blobs[b""] = 0

    def add(self, row: tuple[Any, ...]) -> int:
        table = TABLES_BY_ROW[type(row)]
        self.rows[table].append(row)
        return make_token(table, len(self.rows[table]))

    def intern(self, row: tuple[Any, ...]) -> int:
        """Add `row` unless an equal row was interned before, and return its token."""
        key = type(row), row
        if key not in self._interned:
            self._interned[key] = self.add(row)
        return self._interned[key]

    def next_token(self, table: Table) -> int:
        return make_token(table, len(self.rows[table]) + 1)

    def user_string(self, text: str) -> int:
        offset = self._user_strings[text]
        if offset != row_of(offset):
            raise Error(
                f"the string literals of one module cannot exceed 16 MiB: the #US heap has reached offset {offset:#x}"
            )
        return make_token(Table.USER_STRING, offset)

    def intern_blob(self, content: bytes) -> int:
        """Return the heap offset of `content`, for use in a blob that references other blobs."""
        return self._blobs[content]

    @property
    def counts(self) -> dict[int, int]:
        return {table: len(rows) for table, rows in self.rows.items() if rows}

    def _create_encoder(self, column: ColumnKind | CodedIndex, token_map: Mapping[int, int]) -> Callable[[Any], int]:
        match column:
            case CodedIndex():
                return lambda token: column.encode_token(token_map.get(token, token)) if row_of(token) else 0
            case ColumnKind.STRING:
                return self._strings.__getitem__
            case ColumnKind.BLOB:
                return self._blobs.__getitem__
            case ColumnKind.GUID:
                return lambda guid: self._guids.setdefault(guid, len(self._guids))
        return int

    def _encode_rows(self) -> dict[Table, list[tuple[int, ...]]]:
        cells = {}
        token_map: dict[int, int] = {}
        for table in (*SORT_KEYS, *(table for table in ROW_TYPES if table not in SORT_KEYS)):
            if not self.rows[table]:
                continue
            columns = zip(get_columns(table), zip(*self.rows[table], strict=True), strict=True)
            rows = list(
                zip(*(map(self._create_encoder(column, token_map), values) for column, values in columns), strict=True)
            )
            if table in SORT_KEYS:
                positions = [ROW_TYPES[table]._fields.index(name) for name in SORT_KEYS[table]]
                keys = [[row[position] for position in positions] for row in rows]
                order = sorted(range(len(rows)), key=keys.__getitem__)
                rows = [rows[old] for old in order]
                first = make_token(table, 1)
                token_map.update((first + old, first + new) for new, old in enumerate(order) if new != old)
            cells[table] = rows
        return dict(sorted(cells.items()))

    def _build_table_stream(self, other_counts: Mapping[int, int]) -> bytes:
        cells = self._encode_rows()
        sizes = {ColumnKind.STRING: len(self._strings.content), ColumnKind.BLOB: len(self._blobs.content)}
        sizes[ColumnKind.GUID] = len(self._guids)
        heap_flags = sum(flag for heap, flag in WIDE_HEAP_FLAGS.items() if sizes[heap] >> 16)
        is_sorted = sum(1 << table for table in SORT_KEYS if (table >= Table.DOCUMENT) == bool(other_counts))
        present, counts = encode_table_counts(self.counts)
        parts = [struct.pack("<4xBBBBQQ", 2, 0, heap_flags, 1, present, is_sorted), counts]
        all_counts = {**other_counts, **self.counts}
        for table, rows in cells.items():
            layout = struct.Struct(
                "<" + "".join(get_column_format(column, all_counts, heap_flags) for column in get_columns(table))
            )
            try:
                parts += [layout.pack(*row) for row in rows]
            except struct.error as error:
                raise Error(
                    f"a value in the {table.name} table is too large for its column "
                    f"in the row format {layout.format!r}: {error}"
                ) from None
        return b"".join(parts)

    def serialize(
        self, version: str, *, salt: bytes = b"", pdb: tuple[bytes, Mapping[int, int]] | None = None
    ) -> bytes:
        """Return the metadata root for `version`. `salt` is hashed into derived GUIDs.

        For a PDB, `pdb` is the start of its `#Pdb` stream and the row counts of its assembly.
        """
        streams = {}
        if pdb:
            present, counts = encode_table_counts(pdb[1])
            streams["#Pdb"] = pdb[0] + struct.pack("<Q", present) + counts
        streams["#~"] = self._build_table_stream(pdb[1] if pdb else {})
        for name, heap in ("#Strings", self._strings), ("#US", self._user_strings), ("#Blob", self._blobs):
            streams[name] = bytes(heap.content)
        derived = hashlib.sha256(b"".join([salt, *streams.values()])).digest()[:16]
        streams["#GUID"] = b"".join(guid or derived for guid in list(self._guids)[1:])
        return _build_metadata_root(version, streams)


def encode_table_counts(counts: Mapping[int, int]) -> tuple[int, bytes]:
    """Return the bit mask of the tables in `counts`, and their encoded row counts."""
    return sum(1 << table for table in counts), struct.pack(f"<{len(counts)}I", *map(counts.get, sorted(counts)))


def _build_metadata_root(version: str, streams: Mapping[str, bytes]) -> bytes:
    label = pad_bytes(version.encode() + b"\0")
    header = struct.pack("<4sHH4xI", b"BSJB", 1, 1, len(label)) + label + struct.pack("<2xH", len(streams))
    names = [pad_bytes(name.encode() + b"\0") for name in streams]
    contents = list(map(pad_bytes, streams.values()))
    offset = len(header) + sum(8 + len(name) for name in names)
    for name, content in zip(names, contents, strict=True):
        header += struct.pack("<II", offset, len(content)) + name
        offset += len(content)
    return b"".join([header, *contents])
