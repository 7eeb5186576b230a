"""The output files of a build: the result of running `cc` or `ar` on the object file, and its companion files."""

import os
import shlex
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from domicile.aot.analysis import Analysis
from domicile.aot.options import OutputKind
from domicile.aot.output.header import generate_c_header, get_header_name, get_library_prefix
from domicile.aot.output.object_writer import build_object_file
from domicile.errors import Error

NOTICE_NAME = "dotnet-LICENSE.txt"
_HARDENING_FLAGS = "-Wl,-z,relro,-z,noexecstack"


def find_linker(kind: OutputKind) -> list[str]:
    """Return the command that links an output of `kind`.

    Call this before compiling, so that a missing tool fails early.
    """
    if kind is OutputKind.OBJECT:
        return []
    variable, default = ("AR", "ar") if kind is OutputKind.STATIC else ("CC", "cc")
    try:
        command = shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise Error(f"cannot parse {variable} as a command line: {error}") from None
    if not (program := shutil.which(command[0])):
        raise Error(
            f"cannot find {' '.join(command)}, the linker command\n"
            f"  help: install gcc or clang with binutils, or set {variable} to the command"
        )
    return [os.path.abspath(program), *command[1:]]  # The linker runs in another directory.


def build_output_files(analysis: Analysis) -> dict[str, bytes]:
    """Return the content of each output file of `analysis`, by file name."""
    options = analysis.options
    output_files = {NOTICE_NAME: _read_license_notice(analysis)}
    for path in analysis.native_libraries:
        if path not in analysis.embedded_libraries:
            output_files[path.name] = analysis.read_library(path)
    if options.kind is not OutputKind.EXE:
        output_files[get_header_name(options.name)] = generate_c_header(
            get_library_prefix(options.name), analysis.exported
        ).encode()
    if options.name in output_files:
        raise Error(f"cannot name the output {options.name}: the build writes another file with that name")
    return output_files | {
        options.name: _link_object_file(build_object_file(analysis.graph, analysis.exports), options.kind, options.name)
    }


def _link_object_file(content: bytes, kind: OutputKind, name: str) -> bytes:
    if kind is OutputKind.OBJECT:
        return content
    member = f"{get_library_prefix(name)}.o"
    arguments = {
        OutputKind.EXE: ["-pie", _HARDENING_FLAGS, "-o", "result", member],
        OutputKind.SHARED: ["-shared", _HARDENING_FLAGS, "-Xlinker", f"-soname={name}", "-o", "result", member],
        OutputKind.STATIC: ["rcsD", "result", member],
    }
    command = [*find_linker(kind), *arguments[kind]]
    with tempfile.TemporaryDirectory(prefix="domicile-") as temporary_directory:
        Path(temporary_directory, member).write_bytes(content)
        result = subprocess.run(
            command, cwd=temporary_directory, capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode:
            raise Error(f"{command[0]} could not link the result:\n{result.stderr.rstrip()}")
        return Path(temporary_directory, "result").read_bytes()


def _read_license_notice(analysis: Analysis) -> bytes:
    """Return .NET's licence, followed by any third-party notices of the framework that `analysis` uses."""
    third_party_path = Path(analysis.application.framework.directory).parents[2] / "ThirdPartyNotices.txt"
    return (files(__package__) / NOTICE_NAME).read_bytes() + (
        b"\n" + third_party_path.read_bytes() if third_party_path.is_file() else b""
    )
