"""Downloading .NET from a local conda channel."""

import asyncio
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from domicile.shim import fetch
from domicile.shim.application import resolve_application
from support.harness import TIMEOUT_SECONDS
from support.installations import create_application, install_framework, write_file


@pytest.fixture
def archive(empty_root, tmp_path, monkeypatch):
    """The only package of a local channel that replaces conda-forge."""
    package, channel = tmp_path / "package", tmp_path / "channel"
    install_framework(package / fetch.ROOT_IN_PREFIX, fetch.RUNTIME.version)
    files = [str(path.relative_to(package)) for path in package.rglob("*") if path.is_file()]
    index = {"name": fetch.RUNTIME.name, "version": fetch.RUNTIME.version, "build": "0", "build_number": 0}
    write_file(package / "info/index.json", index)
    write_file(
        package / "info/paths.json",
        {"paths": [{"_path": f, "path_type": "hardlink"} for f in files], "paths_version": 1},
    )
    archive = write_file(channel / "noarch" / f"{fetch.RUNTIME.name}-{fetch.RUNTIME.version}-0.tar.bz2")
    with tarfile.open(archive, "w:bz2") as tar:
        for name in ("info", "lib"):
            tar.add(package / name, name)
    record = {**index, "subdir": "noarch", "depends": [], "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    write_file(channel / "noarch/repodata.json", {"packages": {archive.name: record}})
    monkeypatch.setattr(fetch, "CHANNEL", channel.as_uri())
    monkeypatch.delenv("DOMICILE_OFFLINE")
    return archive


def test_framework_is_downloaded_once_with_message(archive, tmp_path, capfd, monkeypatch):
    app = create_application(tmp_path / "app")
    first = resolve_application(app)
    assert first.framework.directory.startswith(str(tmp_path / "data"))
    output = capfd.readouterr()
    assert output.out == ""
    assert output.err.startswith(f"Fetching the .NET runtime {fetch.RUNTIME.version}")

    shutil.rmtree(archive.parent)
    monkeypatch.setenv("DOMICILE_OFFLINE", "1")
    assert resolve_application(app).assemblies == first.assemblies
    assert capfd.readouterr().err == ""


@pytest.mark.usefixtures("archive")
def test_fetching_works_inside_an_event_loop():
    async def fetch_in_coroutine():
        return fetch.fetch_package(fetch.RUNTIME)

    assert os.listdir(asyncio.run(fetch_in_coroutine())) == ["shared"]


@pytest.mark.usefixtures("archive")
def test_offline_mode_prevents_download(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMICILE_OFFLINE", "1")
    with pytest.raises(fetch.FetchFailed, match="DOMICILE_OFFLINE"):
        resolve_application(create_application(tmp_path / "app"))
    assert not (tmp_path / "data").exists()


def test_failed_download_leaves_no_files_and_can_be_retried(archive):
    content = archive.read_bytes()
    archive.write_bytes(content[:100])
    with pytest.raises(fetch.FetchFailed, match="cannot fetch"):
        fetch.fetch_package(fetch.RUNTIME)
    assert not os.path.exists(fetch.RUNTIME.prefix)
    archive.write_bytes(content)
    assert os.path.isdir(fetch.fetch_package(fetch.RUNTIME))


@pytest.fixture
def unresponsive_channel(archive, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(fetch, "CHANNEL", "http://{}:{}/channel".format(*server.getsockname()))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server


@pytest.mark.usefixtures("unresponsive_channel")
def test_unresponsive_server_times_out(monkeypatch):
    monkeypatch.setattr(fetch, "INDEX_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(fetch.FetchFailed, match=r"the index request timed out.*\n  help: check the network"):
        fetch.fetch_package(fetch.RUNTIME)


@pytest.mark.parametrize("sent_bytes", [0, 100])
def test_stalled_download_times_out_and_can_be_retried(archive, monkeypatch, sent_bytes):
    resumed = threading.Event()

    class StallingHandler(SimpleHTTPRequestHandler):
        def copyfile(self, source, destination):
            if self.path.endswith(archive.name) and not resumed.is_set():
                destination.write(source.read(sent_bytes))
                resumed.wait()
            else:
                super().copyfile(source, destination)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(StallingHandler, directory=archive.parents[1])) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(fetch, "CHANNEL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            with monkeypatch.context() as patch:
                patch.setattr(fetch, "STALL_TIMEOUT_SECONDS", 1)
                with pytest.raises(fetch.FetchFailed, match=r"no progress for 1 seconds\n  help: check the network"):
                    fetch.fetch_package(fetch.RUNTIME)
            assert not os.path.exists(fetch.RUNTIME.prefix)
            resumed.set()
            assert os.listdir(fetch.fetch_package(fetch.RUNTIME)) == ["shared"]
        finally:
            resumed.set()
            server.shutdown()


def test_progressing_download_does_not_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "STALL_TIMEOUT_SECONDS", 0.2)

    async def simulate_slow_download():
        for size in range(1, 50):
            (tmp_path / "package").write_bytes(bytes(size))
            await asyncio.sleep(0.01)
        return "complete"

    assert asyncio.run(fetch._await_while_progressing(simulate_slow_download(), str(tmp_path))) == "complete"


def test_sigint_cancels_download(unresponsive_channel):
    code = f"from domicile.shim import fetch; fetch.CHANNEL, fetch.INDEX_TIMEOUT_SECONDS = {fetch.CHANNEL!r}, None\n"
    code += "from domicile.cli import main; raise SystemExit(main(['frameworks', 'install']))"
    unresponsive_channel.settimeout(TIMEOUT_SECONDS)
    with subprocess.Popen([sys.executable, "-c", code]) as process, unresponsive_channel.accept()[0]:
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) == 130
    assert not os.path.exists(fetch.RUNTIME.prefix)
