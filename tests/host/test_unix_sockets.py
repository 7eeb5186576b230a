"""A process that is denied files cannot reach pathname Unix sockets."""

import socket
import sys
import tempfile
from pathlib import Path

import pytest

from support.harness import run_process

CLIENT_SCRIPT = """
import os, socket, sys
from domicile.host.remote import sandbox

directory, category, maximum_version = sys.argv[1:]
version = min(sandbox.get_landlock_version(), int(maximum_version))
sandbox.get_landlock_version = lambda: version
sandbox.enter_sandbox(sandbox.SandboxConfig(os.getppid(), (category,)))
for send in (
    lambda: socket.socket(socket.AF_UNIX, socket.SOCK_STREAM).connect(f"{directory}/stream"),
    lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", f"{directory}/datagram"),
    lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", f"{directory}/datagram"),
):
    try:
        send()
        print("reached")
    except PermissionError:
        print("denied")
socket.socketpair()
socket.socket(socket.AF_INET)
"""


@pytest.fixture
def socket_directory():
    """A directory outside `tmp_path`, whose length can exceed the 108 bytes of a socket address."""
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as stream_server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram_server,
    ):
        stream_server.bind(str(Path(directory, "stream")))
        stream_server.listen()
        datagram_server.bind(str(Path(directory, "datagram")))
        yield directory


@pytest.mark.parametrize("maximum_landlock_version", [8, 99], ids=["seccomp", "landlock"])
@pytest.mark.parametrize(("category", "expected"), [("files", "denied"), ("processes", "reached")])
def test_pathname_sockets_count_as_files(socket_directory, maximum_landlock_version, category, expected):
    outcome = run_process(
        sys.executable, "-c", CLIENT_SCRIPT, socket_directory, category, str(maximum_landlock_version)
    )
    assert (outcome.status, outcome.stdout.split()) == (0, [expected] * 3), outcome.stderr
