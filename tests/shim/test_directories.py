import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from domicile.errors import Error
from domicile.shim import file_stamps
from domicile.shim.directories import build_directory_once, ensure_cache_directory


def test_cache_directory_has_mode_700(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path))
    directory = Path(ensure_cache_directory())
    assert directory.parent == tmp_path
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    assert Path(ensure_cache_directory()).stat().st_mode & 0o777 == 0o700


def test_cache_defaults_to_xdg_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("DOMICILE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Path(ensure_cache_directory()).parent == tmp_path / "domicile"


def test_cache_owned_by_another_user_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(Error, match="another user"):
        ensure_cache_directory()


def test_cache_creation_failure_is_reported(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path / "file"))
    with pytest.raises(Error, match="cannot create the cache"):
        ensure_cache_directory()


def test_concurrent_callers_share_one_complete_build(tmp_path):
    builds = []

    def build_directory(temporary_directory):
        builds.append(temporary_directory)
        time.sleep(0.1)
        Path(temporary_directory, "done").touch()

    with ThreadPoolExecutor(4) as pool:
        seen = list(
            pool.map(lambda _: os.listdir(build_directory_once(str(tmp_path / "result"), build_directory)), range(4))
        )
    assert seen == [["done"]] * 4
    assert len(builds) == 1


def test_stalled_builder_does_not_block_other_callers(tmp_path, monkeypatch):
    monkeypatch.setattr("domicile.shim.directories.LOCK_TIMEOUT_SECONDS", 0.05)
    result = str(tmp_path / "result")

    def run_stalled_build(temporary_directory):
        Path(temporary_directory, "first").touch()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(
                build_directory_once, result, lambda temporary_directory: Path(temporary_directory, "second").touch()
            ).result()

    assert os.listdir(build_directory_once(result, run_stalled_build)) == ["second"]
    assert not list(tmp_path.glob("*.partial"))


def test_partial_build_directory_is_discarded(tmp_path):
    (tmp_path / "result.partial/stale").mkdir(parents=True)
    assert os.listdir(
        build_directory_once(
            str(tmp_path / "result"), lambda temporary_directory: Path(temporary_directory, "new").touch()
        )
    ) == ["new"]


def test_directory_is_not_stamped_after_concurrent_assembly_change(tmp_path):
    began = tmp_path.stat().st_ctime_ns
    (tmp_path / "notes.log").touch()
    assert file_stamps.record_stamps([str(tmp_path)], began, "/nowhere")
    (tmp_path / "Late.dll").touch()
    assert file_stamps.record_stamps([str(tmp_path)], began, "/nowhere") is None
