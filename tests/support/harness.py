"""Compile C#, run it on `dotnet` and on Domicile, and compare."""

import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from domicile.shim.directories import build_directory_once
from domicile.shim.sdk import DEFAULT_OPTIONS, compile_csharp

TESTS = Path(__file__).parents[1]
BUILD = TESTS.parent / "build" / "tests"
TIMEOUT_SECONDS = 600
MODES = {"default": [], "tier0": ["--tier", "0"], "tier1": ["--tier", "1"]}


@dataclass(frozen=True)
class ProcessResult:
    status: int
    """The exit status, or 128 plus the number of a fatal signal, as in a shell."""
    stdout: str
    stderr: str


def run_process(*command, cwd=None, **variables):
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT_SECONDS,
    )
    status = result.returncode if result.returncode >= 0 else 128 - result.returncode
    return ProcessResult(status, *(text.decode(errors="backslashreplace") for text in (result.stdout, result.stderr)))


def run_domicile(*arguments, **options):
    """Run the `domicile` command with `arguments`. Upper-case keywords in `options` set environment variables."""
    return run_process(sys.executable, "-m", "domicile", *arguments, **options)


def run_standalone(*command, **variables):
    """Run `command` with the environment `variables`, and with neither Python nor .NET on its search paths."""
    return run_process(*command, **{"DOTNET_ROOT": "/nonexistent", "PATH": "/nonexistent", **variables})


def assert_same_output(actual, expected):
    assert actual.stdout.split("\n") == expected.stdout.split("\n"), f"status {actual.status}\n{actual.stderr}"
    assert actual.status == expected.status, actual.stderr


def assert_error_exit(result, *phrases):
    """Assert that `result` has exit status 1, no traceback, and one error message that contains all `phrases`."""
    assert result.status == 1, result.stderr
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\nerror: ") == 0
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


class Toolchain:
    """A wrapper of the SDK that caches its output under build/ across runs. Copy an output before modifying it."""

    def __init__(self, sdk):
        self.sdk = sdk

    def run_dotnet(self, *arguments, **options):
        return run_process(self.sdk.dotnet, *arguments, **options)

    def compile(self, source, *options, name=None, references=(), framework=None):
        """Compile `source`, a Path or C# text, into the assembly `name`, and return the assembly's path.

        Each build has a separate directory. `options` are passed to the compiler. `references` are added to
        `framework`, which defaults to the .NET 10 reference assemblies.
        """
        is_file = isinstance(source, Path)
        name = name or (source.stem if is_file else "Program")
        content = source.read_bytes() if is_file else source.encode()
        reference_hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in references]
        identity = (content, name, options, reference_hashes, framework, self.sdk, DEFAULT_OPTIONS)
        key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]

        def build_assembly(output_directory):
            source_path = Path(output_directory, f"{name}.cs")
            source_path.write_bytes(content)
            all_references = [*(self.sdk.references if framework is None else framework), *references]
            compile_csharp(
                [str(source_path)], f"{output_directory}/{name}.dll", options, list(map(str, all_references))
            )

        return Path(build_directory_once(str(BUILD / f"{name}-{key}"), build_assembly), f"{name}.dll")

    def compile_library(self, source, *options, **keywords):
        return self.compile(source, "-target:library", *options, **keywords)
