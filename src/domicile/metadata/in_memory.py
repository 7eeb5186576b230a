"""An in-memory assembly that can be read while it is written. Its rows stay in a `MetadataWriter`; no file is
created.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from domicile.metadata.assembly import AssemblyFile
from domicile.metadata.flags import CliFlags
from domicile.metadata.pe import DebugEntry, Directory, PEFile, Section
from domicile.metadata.schema import ROW_TYPES, Table, make_token, table_of
from domicile.metadata.tables import Metadata, Rows
from domicile.metadata.writer.blobs import pad_bytes
from domicile.metadata.writer.image import ImageOptions
from domicile.metadata.writer.tables import TABLES_BY_ROW, MetadataWriter

_ALIGNMENT = 8


class InMemoryImage(PEFile):
    """Storage for method bodies and field data. An RVA is an offset into one buffer."""

    def __init__(self) -> None:
        self.path = "an emitted assembly"
        self.machine, self.is_64_bit, self.cli_flags, self.entry_point = 0, False, CliFlags.IL_ONLY, 0
        self.metadata = Directory(0, 0)
        self._section = Section(0, 0, 0, 0)
        self._memory = bytearray(_ALIGNMENT)  # RVA 0 is reserved to mean no data.

    def append_content(self, content: bytes) -> int:
        rva = len(self._memory)
        self._memory += pad_bytes(content, _ALIGNMENT)
        return rva

    def get_section(self, rva: int, size: int = 0) -> Section:
        return self._section

    def read_debug_entries(self) -> list[DebugEntry]:
        return []

    def read(self, rva: int, size: int) -> bytes:
        if rva + size > len(self._memory):
            raise self.create_truncation_error()
        return bytes(self._memory[rva : rva + size])

    read_stored = read


class InMemoryRows[Row](Rows[Row]):
    """A mutable table. Members of different owners are interleaved, so a list column yields arbitrary tokens, not a
    range.
    """

    def __init__(self, metadata: InMemoryMetadata, table: Table) -> None:
        self.table = table
        self._metadata = self._mutable_metadata = metadata
        self._rows: list[Any] = metadata.writer.rows[table]
        self._indexes: dict[str, tuple[int, dict[int, list[int]]]] = {}

    @property
    def _count(self) -> int:  # type: ignore[override]
        return len(self._rows)

    def __getitem__(self, token: int) -> Row:
        row: Row = self._rows[self._get_row_index(token)]
        return row

    def update_row(self, token: int, columns: dict[str, Any]) -> None:
        self._rows[self._get_row_index(token)] = self._rows[self._get_row_index(token)]._replace(**columns)
        for column in columns:
            self._indexes.pop(column, None)

    def column(self, column: str) -> Iterator[Any]:
        return (getattr(row, column) for row in self._rows)

    def cells(self, tokens: Iterable[int], column: str) -> list[Any]:
        return [getattr(self[token], column) for token in tokens]

    def tokens_where(self, column: str, token: int) -> list[int]:
        indexed_count, index = self._indexes.get(column) or (0, {})
        for position in range(indexed_count, len(self._rows)):
            index.setdefault(getattr(self._rows[position], column), []).append(make_token(self.table, position + 1))
        self._indexes[column] = len(self._rows), index
        return list(index.get(token, ()))

    def get_member_tokens(self, token: int, column: str, members: Rows[Any]) -> Sequence[int]:
        return tuple(self._mutable_metadata.members[token, members.table])

    def find_owner(self, member: int, column: str) -> int:
        if member not in self._mutable_metadata.owners:
            raise self._metadata.create_format_error(f"token {member:#010x} is not a member of any type")
        return self._mutable_metadata.owners[member]


class InMemoryMetadata(Metadata):
    def __init__(self, image: InMemoryImage) -> None:
        self.create_format_error = image.create_format_error
        self.version, self.table_version = ImageOptions.metadata_version, [2, 0]
        self.writer = MetadataWriter()
        self.members: dict[tuple[int, int], list[int]] = defaultdict(list)  # By owner and table.
        self.owners: dict[int, int] = {}
        self.user_strings: dict[int, str] = {}
        self.content, self._streams = b"", {}
        self._mutable_tables: dict[type, InMemoryRows[Any]] = {}

    def __getitem__[Row](self, row_type: type[Row]) -> InMemoryRows[Row]:
        if row_type not in self._mutable_tables:
            self._mutable_tables[row_type] = InMemoryRows(self, TABLES_BY_ROW[row_type])
        return self._mutable_tables[row_type]

    def get_table(self, token: int) -> InMemoryRows[Any]:
        return self[ROW_TYPES[Table(table_of(token))]]

    def add_row(self, row: tuple[Any, ...], owner: int = 0) -> int:
        """Add `row` and return its token. `owner` is the token of the row whose list column includes it, or 0."""
        token = self.writer.add(row)
        if owner:
            self.members[owner, table_of(token)].append(token)
            self.owners[token] = owner
        return token

    def add_string(self, text: str) -> int:
        token = self.writer.user_string(text)
        self.user_strings[token] = text
        return token

    def user_string(self, token: int) -> str:
        if token not in self.user_strings:
            raise self.create_format_error(f"token {token:#010x} is not a user string")
        return self.user_strings[token]


class InMemoryFile(AssemblyFile):
    pe: InMemoryImage
    tables: InMemoryMetadata

    def __init__(self) -> None:
        self.path = ""
        self.pe = InMemoryImage()
        self.tables = InMemoryMetadata(self.pe)

    def invalidate_attribute_caches(self) -> None:
        """Discard the cached properties that are computed from custom attributes."""
        for name in ("friend_assemblies", "unchecked_assemblies"):
            vars(self).pop(name, None)
