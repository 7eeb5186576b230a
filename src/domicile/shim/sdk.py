"""Compiles C# with the Roslyn of a .NET SDK. The compiler runs on the SDK's own `dotnet`; its output never does."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from domicile.errors import Error
from domicile.shim import fetch
from domicile.shim.directories import list_directory
from domicile.shim.frameworks import CORE_FRAMEWORK, find_dotnet_roots
from domicile.shim.versions import SUPPORTED_SERIES, FrameworkReference, Version, rank_versions

COMPILER = "Roslyn/bincore/csc.dll"
DEFAULT_OPTIONS = (
    "-nologo",
    "-noconfig",
    "-nostdlib",
    "-utf8output",
    "-unsafe",
    "-optimize+",
    "-deterministic",
    "-debug:portable",
    "-warn:0",
)


class CompilationFailed(Error):
    """The C# compiler rejected a source file."""


@dataclass(frozen=True)
class Sdk:
    root: str
    directory: str
    reference_pack: str

    @property
    def dotnet(self) -> str:
        return os.path.join(self.root, "dotnet")

    @property
    def references(self) -> list[str]:
        return _list_assemblies(os.path.join(self.reference_pack, "ref", "net{}.{}".format(*SUPPORTED_SERIES)))

    @property
    def source_generators(self) -> list[str]:
        return _list_assemblies(os.path.join(self.reference_pack, "analyzers/dotnet/cs"))


def find_sdk() -> Sdk:
    """Return the preferred installed .NET SDK, or fetch the tested SDK release if no SDK is installed."""
    sdk = next(filter(None, map(_find_sdk_in_root, find_dotnet_roots([]))), None) or _find_sdk_in_root(
        fetch.fetch_package(fetch.SDK)
    )
    if sdk is None:
        raise Error(
            f"the fetched SDK is damaged: {fetch.SDK.prefix} contains no usable SDK version\n"
            f"  help: delete {fetch.SDK.prefix} and try again"
        )
    return sdk


def compile_csharp(
    sources: Sequence[str], output: str, options: Sequence[str] = (), references: Sequence[str] | None = None
) -> None:
    """Compile `sources` to the assembly `output`, against `references` or else the .NET 10 class library.

    `options` are csc command-line options, which override DEFAULT_OPTIONS. A runtimeconfig.json is also written for an
    executable.
    """
    sdk = find_sdk()
    os.makedirs(os.path.dirname(os.path.abspath(output)), exist_ok=True)
    command = [
        sdk.dotnet,
        os.path.join(sdk.directory, COMPILER),
        *DEFAULT_OPTIONS,
        f"-out:{quote_path(output)}",
        *options,
    ]
    command += (f"-reference:{quote_path(path)}" for path in (sdk.references if references is None else references))
    command += map(quote_path, sources)
    # Most compilations are too short to benefit from server GC or profile-guided recompilation.
    environment = {**os.environ, "DOTNET_gcServer": "0", "DOTNET_TieredPGO": "0", "DOTNET_EnableDiagnostics": "0"}
    try:
        result = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise Error(f"cannot start the C# compiler with {sdk.dotnet}: {error.strerror}") from error
    if result.returncode:
        output_lines = (result.stdout + result.stderr).strip().splitlines() or [
            f"csc ended with status {result.returncode}"
        ]
        raise CompilationFailed("\n  ".join([f"cannot compile {os.path.basename(sources[0])}", *output_lines]))
    if "-target:library" not in options:
        write_runtime_config(output, {})


def format_runtime_config(properties: Mapping[str, str]) -> bytes:
    series = "{}.{}".format(*SUPPORTED_SERIES)
    framework = {"name": CORE_FRAMEWORK, "version": f"{series}.0"}
    options = {"tfm": f"net{series}", "framework": framework, "configProperties": properties}
    return json.dumps({"runtimeOptions": options}, indent=2).encode()


def write_runtime_config(assembly: str, properties: Mapping[str, str]) -> None:
    Path(assembly).with_suffix(".runtimeconfig.json").write_bytes(format_runtime_config(properties))


def quote_path(path: str) -> str:
    """Return `path` quoted for csc, which would otherwise split it at commas and semicolons."""
    if any(character in path for character in '"*?'):
        raise CompilationFailed(f'the C# compiler cannot take a path that contains ", * or ?: {path}')
    # The "/." prefix prevents csc from parsing a file in the root directory as an option.
    return f'"/.{path}"' if os.path.dirname(path := os.path.abspath(path)) == "/" else f'"{path}"'


def _find_sdk_in_root(root: str) -> Sdk | None:
    directory = _find_newest_version(os.path.join(root, "sdk"), COMPILER)
    pack = _find_newest_version(os.path.join(root, "packs", f"{CORE_FRAMEWORK}.Ref"), "ref")
    return Sdk(root, directory, pack) if directory and pack and os.path.isfile(os.path.join(root, "dotnet")) else None


def _find_newest_version(parent: str, required_path: str) -> str | None:
    names = [name for name in list_directory(parent) if os.path.exists(os.path.join(parent, name, required_path))]
    ranked = rank_versions(list(filter(None, map(Version.try_parse, names))), [FrameworkReference(CORE_FRAMEWORK)])
    return os.path.join(parent, ranked[0].text) if ranked else None


def _list_assemblies(directory: str) -> list[str]:
    return [os.path.join(directory, name) for name in list_directory(directory) if name.endswith(".dll")]
