"""The parent's handling of a child that violates the protocol, and the sandbox's limits on that child."""

import os
import random
import socket
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest

import domicile
from domicile.host.remote import by_value, wire
from domicile.host.remote.caches import PrivateCache
from domicile.host.remote.parent import launcher, supervisor
from domicile.managers.failures import FailurePolicy
from domicile.shim.directories import ensure_cache_directory
from support.managers import is_running, wait_until


@pytest.fixture
def run_in_child(toolchain, monkeypatch):
    """A function that makes the child execute `script` for a call with `arguments`, and returns the result."""
    child_script_path = str(Path(__file__).with_name("malicious_child.py"))
    monkeypatch.setattr(
        launcher, "_BOOTSTRAP", f"import sys; sys.path[:] = sys.argv[2:]; exec(open({child_script_path!r}).read())"
    )

    def call_child(script, *arguments, library=None, **options):
        monkeypatch.setenv("DOMICILE_TEST_SCRIPT", script)
        with domicile.Domain(isolation="process", **options) as domain:
            if library:
                domain.load(library)
            return domain.signal_memory_pressure(*arguments)

    return call_child


REQUEST_SCRIPT = "lane.sendall(encode_frame(Kind.{}, Raw(Tag.RECEIVER_OBJECT, request[2][0].fields[:1]), {}))"
CLASS_DESCRIPTION_SCRIPT = (
    "send_reply(Raw(Tag.CLASS, (1,))); wire.receive_frame(lane); send_reply(('C', '', 'class', None, {}, (), (), ()))"
)


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("lane.sendall(wire.HEADER.pack(1 << 31, 0))", "the limit is 268,435,456"),
        ("lane.sendall(wire.HEADER.pack(10, 0) + b'?????')", "is truncated"),
        ("lane.sendall(wire.HEADER.pack(505, 0) + b'(\\1\\0\\0\\0' * 100)", "nested too deeply"),
        ("lane.sendall(wire.HEADER.pack(10, 0) + b'(\\xff\\xff\\xff\\xff')", "too many items"),
        ("lane.sendall(encode_frame(Kind.RETURNED))", "a reply must have 3 fields"),
        ("lane.sendall(encode_frame(Kind.RAISED, 1, (), ((), ())))", "invalid exception or traceback"),
        ("send_reply(Raw(Tag.ERROR, (('SystemExit',), (), ())))", "cannot be decoded"),
        ("send_reply(Raw(Tag.RECORD, ('pathlib', 'Path', ('a',))))", "is not a Domicile record class"),
        (
            "send_reply(Raw(Tag.RECORD, ('domicile.managers.failures', 'Enum', ('a',))))",
            "is not a Domicile record class",
        ),
        ("send_reply(Raw(Tag.RECEIVER_OBJECT, (99,)))", "cannot be decoded"),
        ("send_reply(None, ((0, b'too long', ()),))", "invalid buffer write"),
        ("send_reply(None, ((1, b'', ()),))", "does not match a copied argument"),
        ("send_reply(Raw(Tag.SET, (None, tuple(range(0, 5000 * (2**61 - 1), 2**61 - 1)))))", "have colliding hashes"),
        (CLASS_DESCRIPTION_SCRIPT.format("('__del__',)"), "cannot be decoded"),
        (REQUEST_SCRIPT.format("GET", "'__globals__'"), "has not exported"),
        (REQUEST_SCRIPT.format("INVOKE", "'__setattr__', ('a', 1), ()"), "has not exported"),
        ("lane.sendall(encode_frame(Kind.INVOKE, 'text', 'format', (), ()))", "has not exported"),
        ("lane.sendall(encode_frame(Kind.SERVICE, 'close', ()))", "does not exist"),
        ("control.send(encode_frame(Notification.ENDED))", "must be a domicile.Error"),
        ("control.send(b'?')", "header does not match its size"),
    ],
)
def test_malformed_message_terminates_domain(run_in_child, script, phrase):
    with pytest.raises(domicile.Closed, match=f"malformed message: .*{phrase}"):
        run_in_child(script, lambda: None, content := bytearray(2))
    assert content == bytes(2)


def test_corrupt_frame_decodes_or_raises_malformed():
    values = (1, "é", (0.5,) * 20, b"ab", 2**70, slice(1, 2), (None, True, ()), KeyError("a"))
    frame = wire.serialize_frame(
        0, values, lambda value: by_value.serialize_value(value) or by_value.serialize_error(value)
    )
    assert wire.deserialize_frame(frame, by_value.deserialize_value)[:-1] == values[:-1]
    rng, rejected_count = random.Random(1), 0
    for _ in range(3000):
        corrupted = frame[: rng.choice([len(frame), rng.randrange(6, len(frame))])]
        corrupted[rng.randrange(5, len(corrupted))] = rng.randrange(256)
        try:
            wire.deserialize_frame(corrupted, by_value.deserialize_value)
        except wire.ProtocolError:
            rejected_count += 1
    assert 1000 < rejected_count < 3000


def test_traceback_does_not_read_non_source_files(run_in_child, tmp_path):
    (secret := tmp_path / "secret").write_text("password")
    error = "Raw(Tag.ERROR, (('ValueError',), (), ()))"
    with pytest.raises(ValueError, match=r"^$") as caught:
        run_in_child(f"lane.sendall(encode_frame(Kind.RAISED, {error}, (), ((('f', {str(secret)!r}, 1),), ())))")
    assert traceback.extract_tb(caught.tb)[-1].line == ""


def test_compilation_suspends_timeout_up_to_limit(run_in_child, monkeypatch):
    monkeypatch.setattr(supervisor, "TIMEOUT_MARGIN_SECONDS", 0.2)
    monkeypatch.setattr("domicile.host.remote.parent.domain.OPERATION_TIMEOUT_SECONDS", 0.2)
    host = SimpleNamespace(failures=FailurePolicy(timeout=0.1, grace=0.1))
    script = (
        "import time; control.send(wire.serialize_frame(Notification.COMPILING, (), tuple)); "
        "time.sleep({}); send_reply(7)"
    )
    assert run_in_child(script.format(1.2), host=host) == 7
    monkeypatch.setattr(supervisor, "MAX_COMPILE_SECONDS", 0.1)
    with pytest.raises(domicile.Timeout):
        run_in_child(script.format(600), host=host)


@pytest.mark.parametrize("deny", [(), "all"])
def test_sandbox_enforces_denied_categories(run_in_child, tmp_path, monkeypatch, deny):
    (private := tmp_path / "private").write_text("mine")
    monkeypatch.setenv("A_PRIVATE_SETTING", "mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [
            f"raises_os_error(open, {str(private)!r})",
            f"raises_os_error(open, {str(tmp_path / 'new')!r}, 'w')",
            f"raises_os_error(os.chmod, {str(private)!r}, 0o600)",
            f"raises_os_error(os.truncate, {str(private)!r}, 4)",
            f"raises_os_error(socket.create_connection, {server.getsockname()})",
            "raises_os_error(lambda: os.fork() or os._exit(0))",
            "'A_PRIVATE_SETTING' not in os.environ",
        ]
        result = run_in_child(f"send_reply(({', '.join(attempts)}))", deny=deny)
    assert dict(zip(attempts, result, strict=True)) == dict.fromkeys(attempts, bool(deny))


def test_child_cannot_access_parent_or_leave_process_group(run_in_child):
    script = (
        "send_reply((raises_os_error(open, f'/proc/{os.getppid()}/maps'), os.system('setsid true 2> /dev/null') != 0))"
    )
    assert run_in_child(script) == (True, True)


def test_descendant_processes_terminate_with_child(run_in_child):
    process = run_in_child("import subprocess; send_reply(subprocess.Popen(['sleep', '600']).pid)")
    wait_until(lambda: not is_running(process))


def test_sandboxed_cache_is_shared_only_with_same_policy_and_libraries(run_in_child, toolchain):
    one, other = (
        toolchain.compile_library(f"public class {name} {{ }}", name=name).read_bytes() for name in ("One", "Other")
    )
    units = os.path.join(ensure_cache_directory(), "units.sqlite")
    script = f"""
scratch, kept, _ = confinement.cache
mark = {os.urandom(8).hex()!r}
os.makedirs(f"{{scratch}}/offered/{{mark}}")
exists = os.path.exists(f"{{kept}}/{{mark}}")
send_reply((exists, raises_os_error(open, {units!r}, "a"), raises_os_error(os.mkdir, kept + "2")))
"""
    runs = [(one, "all"), (other, "all"), (one, ["files"]), (one, "all")]
    results = [run_in_child(script, library=library, deny=deny) for library, deny in runs]
    assert results == [(False, True, True)] * 3 + [(True, True, True)]


def test_cache_entries_written_after_freeze_are_discarded():
    cache = PrivateCache(os.urandom(8), [])
    temporary_directory, persistent_directory, _ = cache.workspace_paths
    for name, step in (("before", cache.commit_and_freeze), ("after", cache.close)):
        os.makedirs(f"{temporary_directory}/offered/{name}")
        step()
    assert (os.listdir(persistent_directory), os.path.exists(temporary_directory)) == (["before"], False)
