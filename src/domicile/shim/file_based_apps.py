"""Compiles a single C# file to an application, as `dotnet run app.cs` does."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from domicile.errors import Error
from domicile.shim.directories import build_directory_once, delete_path, find_cache_directory, trim_directory
from domicile.shim.file_io import read_file
from domicile.shim.sdk import (
    DEFAULT_OPTIONS,
    CompilationFailed,
    compile_csharp,
    find_sdk,
    quote_path,
    write_runtime_config,
)

MAX_CACHE_BYTES = 256 << 20
_CHECKSUM_FILE_NAME = "checksum"
IMPLICIT_USINGS = (
    "System",
    "System.Collections.Generic",
    "System.IO",
    "System.Linq",
    "System.Net.Http",
    "System.Threading",
    "System.Threading.Tasks",
)
ASSEMBLY_ATTRIBUTES = (
    'System.Reflection.AssemblyVersion("1.0.0.0")',
    'System.Reflection.AssemblyFileVersion("1.0.0.0")',
    'System.Reflection.AssemblyInformationalVersion("1.0.0")',
    'System.Runtime.Versioning.TargetFramework(".NETCoreApp,Version=v10.0", FrameworkDisplayName = ".NET 10.0")',
)
PREPROCESSOR_SYMBOLS = (
    "DEBUG",
    "TRACE",
    "NET",
    "NET10_0",
    "NETCOREAPP",
    *(f"NET{major}_0_OR_GREATER" for major in range(5, 11)),
    *(f"NETCOREAPP{version}_OR_GREATER" for version in ("1_0", "1_1", "2_0", "2_1", "2_2", "3_0", "3_1")),
)
DEFAULT_BUILD_PROPERTIES = {
    "checkforoverflowunderflow": "false",
    "implicitusings": "enable",
    "invariantglobalization": "false",
    "langversion": "default",
    "nullable": "enable",
}
"""The properties that `#:property` can set, with their defaults."""
IGNORED_PROPERTIES = ("allowunsafeblocks", "nowarn", "optimize", "packastool", "publishaot", "publishtrimmed")


class _SourceChanged(Exception):
    """The C# source file was modified during compilation."""


def build_file_based_app(path: str, *, optimizes: bool = True) -> str:
    """Compile the C# file at the absolute `path`, unless its content is cached, and return the assembly's path.

    `optimizes` enables the C# compiler's optimisations.
    """
    while True:
        try:
            return _build_app(path, optimizes)
        except _SourceChanged:
            continue


def _build_app(path: str, optimizes: bool) -> str:
    source = _read_source(path)
    properties = _parse_directives(path, source.decode("utf-8-sig", "replace"))
    sdk = find_sdk()
    options = [
        "-features:FileBasedProgram",
        f"-define:{';'.join(PREPROCESSOR_SYMBOLS)}",
        f"-langversion:{properties['langversion']}",
        f"-nullable:{properties['nullable']}",
        "-optimize+" if optimizes else "-optimize-",
        "-checked+" if properties["checkforoverflowunderflow"] == "true" else "-checked-",
        *(f"-analyzer:{quote_path(generator)}" for generator in sdk.source_generators),
    ]
    usings = IMPLICIT_USINGS if properties["implicitusings"] in ("enable", "true") else ()
    prelude = [f"global using global::{name};\n" for name in usings]
    prelude += (f"[assembly: global::{attribute}]\n" for attribute in ASSEMBLY_ATTRIBUTES)
    settings = {"EntryPointFilePath": path, "EntryPointFileDirectoryPath": os.path.dirname(path)}
    if properties["invariantglobalization"] == "true":
        settings["System.Globalization.Invariant"] = "true"
    stem = Path(path).stem

    def compile_sources(directory: str) -> None:
        prelude_file, output = Path(directory, "prelude.g.cs"), os.path.join(directory, f"{stem}.dll")
        prelude_file.write_text("".join(prelude), encoding="utf-8")
        compile_csharp([path, str(prelude_file)], output, options)
        if _read_source(path) != source:
            raise _SourceChanged
        write_runtime_config(output, settings)

    names = [f"{stem}.dll", f"{stem}.pdb", f"{stem}.runtimeconfig.json"]
    return os.path.join(
        _get_or_build_directory((source, sdk, DEFAULT_OPTIONS, options, prelude, settings), names, compile_sources),
        names[0],
    )


def store_built_files(source: str, files: dict[str, bytes]) -> str:
    """Store `files`, which were built from `source`, in the cache, and return their directory."""

    def write_files(directory: str) -> None:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)

    digests = [(name, hashlib.sha256(content).digest()) for name, content in files.items()]
    return _get_or_build_directory((os.path.realpath(source), digests), list(files), write_files)


def _get_or_build_directory(identity: object, names: list[str], build: Callable[[str], None]) -> str:
    """Return the cache directory for `identity`, calling `build` to create the directory if necessary.

    An existing directory is reused if it contains the files `names` and they match their checksum.
    """

    def build_with_checksum(directory: str) -> None:
        build(directory)
        Path(directory, _CHECKSUM_FILE_NAME).write_bytes(_compute_checksum(directory, names))

    cache, key = find_cache_directory(), hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    directory = os.path.join(cache or "", "scripts", key)
    exists = cache and os.path.isdir(directory)
    with suppress(OSError):
        if exists and Path(directory, _CHECKSUM_FILE_NAME).read_bytes() == _compute_checksum(directory, names):
            return directory
    if cache and os.access(cache, os.W_OK):
        if exists:
            delete_path(directory)
        trim_directory(os.path.dirname(directory), MAX_CACHE_BYTES)
        return build_directory_once(directory, build_with_checksum)
    temporary_directory = tempfile.mkdtemp(prefix="domicile-")
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    return build_directory_once(os.path.join(temporary_directory, key), build)


def _compute_checksum(directory: str, names: list[str]) -> bytes:
    return b"".join(hashlib.sha256(Path(directory, name).read_bytes()).digest() for name in names)


def _read_source(path: str) -> bytes:
    try:
        return read_file(path)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def _parse_directives(path: str, text: str) -> dict[str, str]:
    """Return the properties that the leading `#:` directives of `text`, the content of the file `path`, set.

    csc silently ignores those directives.
    """
    properties = dict(DEFAULT_BUILD_PROPERTIES)
    trivia = re.compile(r"\s+|//.*|/\*(?s:.*?)\*/|#:(?P<directive>.*)|#.*")
    position = 0
    while match := trivia.match(text, position):
        position = match.end()
        if match["directive"] is None or match["directive"].split() == ["sdk", "Microsoft.NET.Sdk"]:
            continue
        setting = re.fullmatch(r"\s*property\s+(\w+)\s*=\s*(.*)", match["directive"].rstrip().lower())
        if setting and setting[1] in DEFAULT_BUILD_PROPERTIES:
            properties[setting[1]] = setting[2]
        elif not (setting and setting[1] in IGNORED_PROPERTIES):
            line = text.count("\n", 0, position) + 1
            raise CompilationFailed(
                f"{path}:{line}: `{match[0].strip()}` needs MSBuild, which Domicile does not run\n"
                "  help: build the file with `dotnet build`, and run the .dll"
            )
    return properties
