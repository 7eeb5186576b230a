"""The persistent cache of units. A cache failure only causes recompilation.

SQLite makes the cache safe under concurrent runs and a kill at any point. A checksum on each entry detects other
corruption.
"""

import marshal
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
lazy from urllib.parse import quote

FILE_NAME = "units.sqlite"
MAX_CACHE_BYTES = 1 << 30

_BUSY_TIMEOUT_SECONDS = 2
_BATCH_SIZE = 500
# The statements are constant, so SQLITE_ERROR means a corrupt schema. Its message may quote the schema and fail to
# decode.
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_FAILURES = (sqlite3.Error, UnicodeDecodeError)
_SELECT_ALL = "SELECT key, checksum, value FROM entries"
_SCHEMA_SCRIPT = """
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, checksum INTEGER, value BLOB);
"""


class Cache:
    """A map from keys to values that `marshal` accepts. A key must cover everything that its value depends on."""

    def __init__(
        self, directory: str | None, max_bytes: int = MAX_CACHE_BYTES, *, read_only_paths: Iterable[str] = ()
    ) -> None:
        """Open the cache in `directory`, whose size is limited to `max_bytes`.

        On a cache miss, the key is also looked up in the files `read_only_paths`.
        """
        self._path = os.path.join(directory, FILE_NAME) if directory else None
        self._max_bytes = max_bytes
        self._database: sqlite3.Connection | None = None
        self._unsaved: dict[bytes, bytes] = {}
        self._read_only_databases = list(filter(None, map(_open_read_only, read_only_paths)))
        # Retry once: a corrupt file was removed, or another process was creating the file concurrently.
        for _ in range(2):
            if self._path and not self._database:
                with self._suppress_database_errors():
                    database = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_SECONDS)
                    database.executescript(_SCHEMA_SCRIPT)
                    self._database = database

    @contextmanager
    def _suppress_database_errors(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if (
                isinstance(error, UnicodeDecodeError)
                or getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES
            ):
                self._database = None
                for suffix in ("", "-wal", "-shm"):
                    with suppress(OSError):
                        os.remove(f"{self._path}{suffix}")

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def get_entry(self, key: bytes) -> Any:
        if key in self._unsaved:
            return marshal.loads(self._unsaved[key])
        if self._database:
            with self._suppress_database_errors():
                if value := _find_entry(self._database, key):
                    return marshal.loads(value)
        for database in self._read_only_databases:
            with suppress(*_FAILURES):
                if value := _find_entry(database, key):
                    return marshal.loads(value)
        return None

    def put_entry(self, key: bytes, value: Any) -> None:
        self._unsaved[key] = marshal.dumps(value)
        if len(self._unsaved) >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        rows = [(key, _compute_checksum(key, value), value) for key, value in self._unsaved.items()]
        self._unsaved.clear()
        if rows and (database := self._database):
            with self._suppress_database_errors():
                with database:
                    database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                self._evict_entries(database)

    def _evict_entries(self, database: sqlite3.Connection) -> None:
        """Delete the older half of the entries of `database` if the database exceeds the size limit.

        LRU eviction would require a write for every read.
        """
        (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        if size > self._max_bytes:
            database.executescript("""
                DELETE FROM entries WHERE rowid <= (SELECT (min(rowid) + max(rowid)) / 2 FROM entries);
                PRAGMA incremental_vacuum;
            """)

    def close(self) -> None:
        self.flush()
        while self._read_only_databases:
            self._read_only_databases.pop().close()
        if database := self._database:
            self._database = None
            with self._suppress_database_errors():
                database.close()


def _find_entry(database: sqlite3.Connection, key: bytes) -> bytes | None:
    row = database.execute("SELECT checksum, value FROM entries WHERE key = ?", (key,)).fetchone()
    return row[1] if row and isinstance(row[1], bytes) and row[0] == _compute_checksum(key, row[1]) else None


def _open_read_only(path: str) -> sqlite3.Connection | None:
    """Open the database at `path` read-only, or return None.

    A database that no process has open has no write-ahead log, and SQLite tries to create one unless it is `immutable`.
    """
    for mode in ("mode=ro", "immutable=1"):
        with suppress(*_FAILURES):
            database = sqlite3.connect(f"file:{quote(os.fsencode(path))}?{mode}", uri=True, timeout=0)
            _find_entry(database, b"")
            return database
    return None


def merge_caches(target: str, sources: list[str]) -> None:
    """Copy the entries of each readable cache in `sources` into the cache at `target`."""
    with suppress(*_FAILURES), closing(sqlite3.connect(target)) as merged:
        merged.executescript(_SCHEMA_SCRIPT)
        for source in filter(None, map(_open_read_only, sources)):
            with closing(source), merged:
                merged.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", source.execute(_SELECT_ALL))


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
