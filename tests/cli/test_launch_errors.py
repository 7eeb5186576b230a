"""Launch failures print one error message, without a Python traceback, and exit with a nonzero status."""

import json
import shutil
import struct
import sys
from pathlib import Path

import pytest

from domicile.shim.application import resolve_application
from support.harness import TESTS, assert_error_exit, run_domicile, run_process


@pytest.fixture
def hello(toolchain, tmp_path):
    """A copy of a valid program that the test may corrupt."""
    program = toolchain.compile(TESTS / "programs/core_hello.cs")
    return shutil.copytree(program.parent, tmp_path / "app") / program.name


def test_missing_file_is_reported(tmp_path):
    assert_error_exit(run_domicile("run", tmp_path / "Absent.dll"), "Absent.dll", "no such file")


def test_deleted_working_directory_is_reported(hello, tmp_path):
    command = (
        "sh",
        "-c",
        'mkdir gone && cd gone && rmdir ../gone && exec "$@"',
        "sh",
        sys.executable,
        "-P",
        "-m",
        "domicile",
    )
    assert_error_exit(run_process(*command, "run", hello.name, cwd=tmp_path), hello.name, "working directory")
    assert run_process(*command, "run", hello, cwd=tmp_path) == run_domicile("run", hello)


def test_directory_is_rejected(tmp_path):
    assert_error_exit(run_domicile("run", tmp_path), "is not a file")


def test_native_windows_dll_is_rejected(hello):
    image = bytearray(hello.read_bytes())
    (pe_header,) = struct.unpack_from("<I", image, 0x3C)
    cli_directory = pe_header + 24 + 208  # ECMA-335 II.25.2.3.3
    image[cli_directory : cli_directory + 8] = bytes(8)
    hello.write_bytes(image)
    assert_error_exit(run_domicile("run", hello), hello.name, "native")


def test_native_linux_library_is_rejected(hello):
    shutil.copy(Path(resolve_application(str(hello)).framework.directory, "libSystem.Native.so"), hello)
    assert_error_exit(run_domicile("run", hello), hello.name)


@pytest.mark.parametrize("fraction", [0, 0.02, 0.1, 0.3, 0.5])
def test_truncated_assembly_is_rejected(hello, fraction):
    image = hello.read_bytes()
    hello.write_bytes(image[: int(len(image) * fraction)])
    assert_error_exit(run_domicile("run", hello), hello.name)


def test_library_without_main_is_rejected(toolchain):
    library = toolchain.compile_library("public class Shelf { }", name="Shelf")
    assert_error_exit(run_domicile("run", library), "Shelf", "Main")


def test_missing_dependency_is_reported(toolchain):
    library = toolchain.compile_library("public static class Pantry { public static int Jars() => 3; }", name="Pantry")
    result = run_domicile("run", toolchain.compile("return Pantry.Jars();", references=[library]))
    # As on `dotnet`, this is a FileNotFoundException that the program may catch, so the status may be an abort's.
    assert result.status not in (0, 3)
    assert result.stdout == ""
    assert "Pantry" in result.stderr
    assert "Traceback" not in result.stderr


def test_newer_target_framework_is_rejected(hello):
    framework = {"name": "Microsoft.NETCore.App", "version": "11.0.0"}
    hello.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
    assert_error_exit(run_domicile("run", hello), hello.name, "11.0.0", "newer")


def test_invalid_runtime_config_is_reported(hello):
    hello.with_suffix(".runtimeconfig.json").write_text('{"runtimeOptions": ')
    assert_error_exit(run_domicile("run", hello), "core_hello.runtimeconfig.json", "not valid JSON")


@pytest.mark.usefixtures("toolchain")
def test_csharp_compile_error_is_reported(tmp_path):
    (source := tmp_path / "typo.cs").write_text("Console.WriteLine(1);\nConsole.WriteLin(2);\n")
    assert_error_exit(run_domicile("run", source), "typo.cs(2,9)", "CS0117")
