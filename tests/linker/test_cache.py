import sqlite3
from contextlib import closing

import pytest

from domicile.linker.cache import FILE_NAME, Cache


def read_cached_value(directory, key):
    with closing(Cache(str(directory))) as cache:
        return cache.get_entry(key)


def test_values_persist_after_reopening(tmp_path):
    with closing(Cache(str(tmp_path))) as cache:
        cache.put_entry(b"key", (1, b"code", "name"))
        assert cache.get_entry(b"key") == (1, b"code", "name")
    assert read_cached_value(tmp_path, b"key") == (1, b"code", "name")
    assert read_cached_value(tmp_path, b"other") is None


def test_corrupt_entry_is_cache_miss(tmp_path):
    with closing(Cache(str(tmp_path))) as cache:
        cache.put_entry(b"key", "value")
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database, database:
        (value,) = database.execute("SELECT value FROM entries").fetchone()
        database.execute("UPDATE entries SET value = ?", (value.replace(b"value", b"other"),))
    assert read_cached_value(tmp_path, b"key") is None


@pytest.mark.parametrize(("valid", "corrupted"), [(b"checksum", b"chocksum"), (b"TABLE", b"T\xffBLE")])
def test_corrupt_schema_is_recreated(tmp_path, valid, corrupted):
    Cache(str(tmp_path)).close()
    (tmp_path / FILE_NAME).write_bytes((tmp_path / FILE_NAME).read_bytes().replace(valid, corrupted))
    assert read_cached_value(tmp_path, b"key") is None
    with closing(Cache(str(tmp_path))) as cache:
        cache.put_entry(b"key", "value")
    assert read_cached_value(tmp_path, b"key") == "value"


def test_full_cache_evicts_oldest_entries(tmp_path):
    with closing(Cache(str(tmp_path), max_bytes=200_000)) as cache:
        for number in range(200):
            cache.put_entry(b"%d" % number, bytes(5000))
            cache.flush()
    assert (tmp_path / FILE_NAME).stat().st_size <= 200_000
    assert read_cached_value(tmp_path, b"0") is None
    assert read_cached_value(tmp_path, b"199") == bytes(5000)


def test_cache_without_directory_stores_nothing(tmp_path):
    for directory in (None, str(tmp_path / "absent")):
        with closing(Cache(directory)) as cache:
            cache.put_entry(b"key", 1)
            cache.flush()
            assert cache.get_entry(b"key") is None
