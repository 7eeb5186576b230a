"""Creation, extension and invalidation of the image that a program's later runs start from."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import domicile as package
from domicile.linker.cache import FILE_NAME
from domicile.shim import images
from domicile.shim.directories import ensure_cache_directory, trim_directory
from support.harness import run_domicile, run_process

LIBRARY = 'public static class Library {{ public static string Word() => "{}"; }}'
PROGRAM = """
using System;
class Program
{{
    static string Rare(int n) => $"{{n * 1.5}} {{Library.Word()}}";
    static void Main(string[] args)
    {{
        Console.WriteLine("{} " + Library.Word());
        if (args.Length > 1) Console.ReadLine();
        if (args.Length > 0) Console.WriteLine(Rare(args.Length));
    }}
}}
"""


@pytest.fixture
def build_program(toolchain, tmp_path):
    """A function that writes a program and its library into one directory, with fixed modification times."""

    def write_program(greeting="hello", word="world"):
        library = toolchain.compile_library(LIBRARY.format(word), name="Library")
        program = toolchain.compile(PROGRAM.format(greeting), references=[library])
        directory = tmp_path / "app"
        directory.mkdir(exist_ok=True)
        for source in (library, program):
            target = directory / source.name
            if not target.exists() or target.read_bytes() != source.read_bytes():
                assert not target.exists() or target.stat().st_size == source.stat().st_size
                shutil.copyfile(source, target)
                os.utime(target, (1e9, 1e9))
        return directory / program.name

    return write_program


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMICILE_CACHE", str(tmp_path / "cache"))
    return Path(ensure_cache_directory())


def run_program(program, *arguments, **variables):
    """Run `program` with `arguments`, and return its stdout and whether the compiler was imported.

    `variables` are added to its environment.
    """
    result = run_process(sys.executable, "-X", "importtime", "-m", "domicile", "run", program, *arguments, **variables)
    assert result.status == 0, result.stderr[-2000:]
    return result.stdout, "llvmlite" in result.stderr or "domicile.compiler" in result.stderr


def test_second_run_skips_compiler_and_new_code_extends_image(build_program):
    program = build_program()
    assert run_program(program) == ("hello world\n", True)
    assert run_program(program) == ("hello world\n", False)
    assert run_program(program, "x") == ("hello world\n1.5 world\n", True)
    assert run_program(program, "x") == ("hello world\n1.5 world\n", False)
    (program.parent / "notes.log").write_text("A file that is no part of the program changes nothing.")
    assert run_program(program) == ("hello world\n", False)


def test_warm_start_imports_minimal_modules(build_program):
    program = build_program()
    run_program(program)
    start = "import sys; from domicile.cli import main; print('-', file=sys.stderr); main(sys.argv[1:])"
    bare = run_process(sys.executable, "-X", "importtime", "-c", "pass").stderr
    full = run_process(sys.executable, "-X", "importtime", "-c", start, "run", program).stderr
    imported = {line.rpartition("|")[2].strip() for line in full.splitlines()}
    imported -= {line.rpartition("|")[2].strip() for line in bare.splitlines()}
    assert {name for name in imported if not name.startswith("domicile")} <= {"-", "_ctypes", "zlib"}


@pytest.mark.parametrize(
    ("change", "expected"), [({"greeting": "howdy"}, "howdy world"), ({"word": "earth"}, "hello earth")]
)
def test_changed_assembly_with_same_size_and_mtime_invalidates_image(build_program, change, expected):
    run_program(build_program())
    assert run_program(build_program()) == ("hello world\n", False)
    assert run_program(build_program(**change)) == (f"{expected}\n", True)
    assert run_domicile("run", "--tier", "1", build_program()).stdout == "hello world\n"  # With the library inlined.
    assert run_domicile("run", "--tier", "1", build_program(**change)).stdout == f"{expected}\n"


def test_symlinked_path_uses_image_of_its_target(build_program, tmp_path):
    old = build_program().parent.rename(tmp_path / "old")
    new = build_program(word="earth").parent
    (new / "Program.dll").unlink()
    (new / "Program.dll").hardlink_to(old / "Program.dll")
    (new / "inner").mkdir()
    (old / "link").symlink_to(new / "inner")
    current = tmp_path / "current"
    current.symlink_to(old)
    for _ in range(2):
        assert run_program(current / "Program.dll")[0] == run_program(old / "Program.dll")[0] == "hello world\n"
    assert run_program(old / "link/../Program.dll")[0] == "hello earth\n"
    current.unlink()
    current.symlink_to(new)
    assert run_program(current / "Program.dll")[0] == "hello earth\n"


def test_changed_domicile_invalidates_image(build_program, tmp_path):
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "source/domicile")
    program, variables = build_program(), {"PYTHONPATH": copy.parent}
    run_program(program, **variables)
    assert run_program(program, **variables) == ("hello world\n", False)
    with (copy / "runtime/casts.py").open("a") as file:
        file.write("# Another version.\n")
    assert run_program(program, **variables) == ("hello world\n", True)


def test_changed_framework_invalidates_image(build_program, toolchain, tmp_path):
    root = tmp_path / "dotnet"
    shutil.copytree(Path(toolchain.sdk.root, "shared/Microsoft.NETCore.App"), root / "shared/Microsoft.NETCore.App")
    program = build_program()
    run_program(program, DOTNET_ROOT=root)
    assert run_program(program, DOTNET_ROOT=root) == ("hello world\n", False)
    for console in root.rglob("System.Console.dll"):
        console.write_bytes(console.read_bytes() + b"\0")
    assert run_program(program, DOTNET_ROOT=root) == ("hello world\n", True)


@pytest.mark.parametrize(("root", "keys"), [("/opt/dotnet", 1), ("dotnet", 2)])
def test_key_includes_working_directory_only_for_relative_root(monkeypatch, tmp_path, root, keys):
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.setenv("DOTNET_ROOT", root)
    image_keys = set()
    for directory in (tmp_path, tmp_path.parent):
        monkeypatch.chdir(directory)
        image_keys.add(images.compute_image_key("program"))
    assert len(image_keys) == keys


def test_key_includes_cpu_features():
    flags = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("flags"))
    assert flags.partition(":")[2].encode() in images.compute_image_key("program")


def test_running_program_ignores_overwritten_assembly(build_program):
    program = build_program()
    run_program(program)
    command = [sys.executable, "-m", "domicile", "run", program, "x", "wait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "hello world\n"
        (program.parent / "Library.dll").write_bytes(b"half of a rebuild")
        assert process.communicate("\n")[0] == "3 world\n"


def test_closed_standard_streams_act_as_empty(build_program):
    command = sys.executable, "-m", "domicile", "run", build_program(), "x", "read"
    for closing, printed in (("<&- >&- 2>&-", ""), ("<&-", "hello world\n3 world\n"), (">&-", "")):
        result = run_process("sh", "-c", f'exec "$@" {closing}', "sh", *command)
        assert (result.status, result.stdout, result.stderr) == (0, printed, "")


def test_corrupt_cache_falls_back_to_compilation(build_program, private_cache):
    program = build_program()
    run_program(program)
    (image,) = (private_cache / images.IMAGE_DIRECTORY_NAME).iterdir()
    content = image.read_bytes()
    flipped = [
        content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        for offset in (0, 100, len(content) // 2, len(content) - 9)
    ]
    for corrupted in [b"", content[: len(content) // 2], *flipped]:
        image.write_bytes(corrupted)
        assert run_program(program) == ("hello world\n", True)
    image.unlink()
    (private_cache / FILE_NAME).write_bytes(b"not a database" * 1000)
    assert run_program(program) == ("hello world\n", True)
    assert run_program(program) == ("hello world\n", False)


def test_unwritable_cache_falls_back_to_compilation(build_program, tmp_path, private_cache):
    program = build_program()
    assert run_program(program, DOMICILE_CACHE="/proc/no-such-folder") == ("hello world\n", True)
    limited = 'ulimit -f 8; exec "$@"'  # As on a full disk, writes fail.
    result = run_process("sh", "-c", limited, "sh", sys.executable, "-B", "-m", "domicile", "run", program)
    assert (result.status, result.stdout, result.stderr) == (0, "hello world\n", "")
    assert list((private_cache / images.IMAGE_DIRECTORY_NAME).iterdir()) == []


def test_concurrent_and_killed_runs_leave_valid_cache(build_program, private_cache):
    command = [sys.executable, "-m", "domicile", "run", build_program(), "x"]
    victim = subprocess.Popen([*command[:4], "--log", *command[4:]], stderr=subprocess.PIPE)
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    with victim:
        for _ in range(300):
            victim.stderr.readline()
        victim.send_signal(signal.SIGKILL)
    assert [other.communicate()[0] for other in others] == ["hello world\n1.5 world\n"] * 2
    assert run_program(*command[4:]) == ("hello world\n1.5 world\n", False)


def test_world_writable_image_is_ignored(build_program, private_cache):
    run_program(build_program())
    (image,) = (private_cache / images.IMAGE_DIRECTORY_NAME).iterdir()
    assert image.stat().st_mode & 0o077 == 0
    image.chmod(0o666)
    assert run_program(build_program()) == ("hello world\n", True)


def test_least_recently_used_entries_are_evicted(tmp_path):
    for age, name in enumerate(["new", "middle", "old"]):
        (tmp_path / name).write_bytes(bytes(1000))
        os.utime(tmp_path / name, (1e9 - age, 1e9 - age))
    trim_directory(str(tmp_path), 2500)
    assert sorted(os.listdir(tmp_path)) == ["middle", "new"]
