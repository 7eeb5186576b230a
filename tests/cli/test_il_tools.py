import json
import os
import pty
import subprocess
import sys

import pytest

from domicile.ilasm import assemble
from domicile.metadata import AssemblyFile
from support.harness import assert_error_exit, run_domicile, run_process

LIBRARY = '.class private Hidden { .method private void Work() { ldstr "é" pop ret } }'


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "lib.dll"
    path.write_bytes(assemble(LIBRARY))
    return path


def test_syntax_error_shows_line_and_preserves_output(tmp_path, library):
    before = library.read_bytes()
    (tmp_path / "lib.il").write_text(".method void M()\n{\n\tbr Nowhere\n}\n")
    result = run_domicile("asm", "lib.il", cwd=tmp_path)
    assert_error_exit(result, "lib.il:3:5: this method has no label Nowhere\n   br Nowhere\n      ^\n")
    assert library.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["asm", "absent.il"], "cannot read absent.il"),
        (["asm", "lib.dll", "-o", "other.dll"], "this is a compiled assembly"),
        (["dasm", "/dev/null"], "it is empty"),
        (["dasm", "lib.dll", "-o", "lib.dll"], "it is the input"),
        (["dasm", "lib.dll", "-o", "."], "cannot write ."),
        (["obfuscate", "lib.dll", "-o", "lib.dll"], "it is the input"),
    ],
)
def test_invalid_arguments_are_rejected(library, arguments, phrase):
    assert_error_exit(run_domicile(*arguments, cwd=library.parent), phrase)
    assert os.listdir(library.parent) == ["lib.dll"]


def test_resource_name_cannot_escape_output_directory(tmp_path):
    (tmp_path / "content").write_bytes(b"payload")
    (tmp_path / "a.il").write_text(".mresource public '../escape' as content {}")
    for arguments in ["asm", "a.il"], ["dasm", "a.dll", "-o", "out/b.il"], ["asm", "out/b.il", "-o", "c.dll"]:
        assert run_domicile(*arguments, cwd=tmp_path).status == 0
    assert not (tmp_path / "escape").exists()
    assert AssemblyFile.open(str(tmp_path / "c.dll")).pe.resource(0) == b"payload"


def test_output_is_colored_only_on_terminal(library):
    piped = run_domicile("dasm", library, LC_ALL="C").stdout
    assert 'ldstr      "é"' in piped
    assert "\x1b" not in piped
    master_fd, slave_fd = pty.openpty()
    with open(master_fd, "rb", buffering=0) as screen, open(slave_fd, "wb") as terminal:
        command = [sys.executable, "-m", "domicile", "dasm", library, "--method", "Work"]
        subprocess.run(command, stdout=terminal, env={**os.environ, "TERM": "xterm", "NO_COLOR": ""}, check=True)
        assert screen.readline().startswith(b"\x1b[35m.method\x1b[0m")


def test_obfuscate_writes_a_map(library):
    assert run_domicile("obfuscate", "lib.dll", "-o", "out/lib.dll", cwd=library.parent).status == 0
    assert json.loads((library.parent / "out/lib.map.json").read_text()) == [
        {"kind": "type", "token": "0x02000002", "old": "Hidden", "new": "a"},
        {"kind": "method", "token": "0x06000001", "old": "Hidden::Work", "new": "a::b"},
    ]


def test_failed_write_leaves_no_partial_output(tmp_path):
    (tmp_path / "a.il").write_text(".method static void Main() { .entrypoint ret }")
    command = "sh", "-c", 'ulimit -f 1; exec "$@"', "sh", sys.executable, "-B", "-m", "domicile", "asm", "a.il"
    assert_error_exit(run_process(*command, cwd=tmp_path), "cannot write a.dll")
    assert os.listdir(tmp_path) == ["a.il"]


def test_symlink_loop_as_output_is_rejected(library):
    (library.parent / "loop").symlink_to("loop")
    assert_error_exit(run_domicile("obfuscate", "lib.dll", "-o", "loop", cwd=library.parent), "cannot write loop")


@pytest.mark.parametrize("arguments", [["--help"], ["dasm", "lib.dll"]])
def test_full_or_closed_stdout_sets_exit_status(library, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full", "wb") as full, open(writing, "wb") as unread:
        for output, expected in (full, (1, b"error: No space left on device\n")), (unread, (141, b"")):
            command = [sys.executable, "-m", "domicile", *arguments]
            result = subprocess.run(command, cwd=library.parent, stdout=output, stderr=subprocess.PIPE)
            assert (result.returncode, result.stderr) == expected
