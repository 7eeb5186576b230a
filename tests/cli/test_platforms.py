"""On unsupported platforms, running code reports an error, while the IL tools still work."""

import sys

import pytest

from support.harness import assert_error_exit, run_process

# Import the standard library first, so that it does not see the mocked platform.
PRELUDE = "import argparse, os, shutil, signal, subprocess, sys, tempfile\n"
WINDOWS = """
sys.platform = "win32"
sys.modules |= dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "llvmlite"])
del os.confstr, os.environb, os.fork, os.geteuid, os.pread, os.register_at_fork, os.sched_getaffinity, os.uname
del signal.SIGKILL, signal.SIGPIPE, sys.abiflags
"""
PLATFORM_MOCKS = {
    "Windows": WINDOWS,
    "macOS": "sys.platform = 'darwin'; del os.sched_getaffinity",
    "linux on aarch64": "os.uname = lambda: os.uname_result(['Linux', '', '', '', 'aarch64'])",
    "a 32-bit Python": "sys.maxsize = 2**31 - 1",
    "a Linux without glibc": "os.confstr = int; sys.modules['llvmlite'] = None",
    "a free-threaded Python": "sys.abiflags = 't'",
    "pypy": "sys.implementation.name = 'pypy'",
}
HELLO = """
.method static void Main() { .entrypoint ldstr "Hello" call void [System.Console]System.Console::WriteLine(string) ret }
"""
UNSUPPORTED_OPERATIONS = """
import domicile
from domicile.cli import main

for use in ("domicile.Domain()", "domicile.Domain(isolation='process')", "import domicile.clr"):
    try:
        exec(use)
    except domicile.Error as error:
        print("error:", error, file=sys.stderr)
print(*[main([command, "App.dll"]) for command in ("run", "warm", "build", "missing", "stubs", "cache")])
"""


def run_on_platform(platform, code, *arguments, **options):
    return run_process(sys.executable, "-c", f"{PRELUDE}{PLATFORM_MOCKS[platform]}\n{code}", *arguments, **options)


def run_on_windows(*arguments, **options):
    return run_on_platform("Windows", "from domicile.cli import main; sys.exit(main())", *arguments, **options)


@pytest.mark.parametrize("platform", PLATFORM_MOCKS)
def test_unsupported_platform_error_has_name_and_hint(platform):
    result = run_on_platform(platform, UNSUPPORTED_OPERATIONS)
    assert result.stdout == "1 1 1 1 1 1\n", result.stderr
    error, advice, *others = result.stderr.splitlines()
    assert error.startswith("error: Domicile needs Linux on x86-64")
    assert f"this is {platform}" in error
    assert advice.startswith("  help: ")
    assert others == [error, advice] * 8


def test_architecture_is_read_from_kernel():
    result = run_process("setarch", "i686", sys.executable, "-m", "domicile", "run", "App.dll")
    assert_error_exit(result, "this is linux on i686")


@pytest.mark.usefixtures("toolchain")
def test_il_tools_work_on_windows(tmp_path):
    (tmp_path / "hello.il").write_text(HELLO)
    for command in ("--help", "asm hello.il", "obfuscate hello.dll -o hidden.dll", "verify hidden.dll"):
        result = run_on_windows(*command.split(), cwd=tmp_path)
        assert result.status == 0, result.stderr
    assert '"Hello"' in run_on_windows("dasm", "hidden.dll", cwd=tmp_path).stdout
    assert_error_exit(run_on_windows("dasm", "--native", "hidden.dll", cwd=tmp_path), "this is Windows")


@pytest.mark.usefixtures("empty_root")
def test_unsupported_platform_downloads_nothing(monkeypatch):
    monkeypatch.delenv("DOMICILE_OFFLINE")
    result = run_on_platform(
        "linux on aarch64", "from domicile.cli import main; sys.exit(main(['frameworks', 'install']))"
    )
    assert_error_exit(result, "linux on aarch64", "DOTNET_ROOT")
