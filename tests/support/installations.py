"""Fake .NET installations and applications for the shim's tests."""

import json
import sys

from domicile.shim import frameworks

CORE = frameworks.CORE_FRAMEWORK
TARGET = ".NETCoreApp,Version=v10.0"


def isolate_environment(monkeypatch, directory):
    """Hide the machine's .NET installations, disable downloads, and return an empty DOTNET_ROOT under `directory`.

    The changes are made through `monkeypatch`, which reverts them after the test.
    """
    for name in ("DOTNET_ROOT_X64", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOTNET_ROOT", str(directory / "dotnet"))
    monkeypatch.setenv("PATH", str(directory / "bin"))
    monkeypatch.setenv("XDG_DATA_HOME", str(directory / "data"))
    monkeypatch.setenv("DOMICILE_OFFLINE", "1")
    monkeypatch.setattr(sys, "prefix", str(directory / "python"))
    monkeypatch.setattr(frameworks, "DEFAULT_ROOTS", ())
    monkeypatch.setattr(frameworks, "REGISTERED_ROOT_FILES", ())
    return directory / "dotnet"


def write_file(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def make_deps_json(**libraries):
    return {"runtimeTarget": {"name": TARGET}, "targets": {TARGET: libraries}}


def make_runtime_config(version="10.0.0", name=CORE, **options):
    return {"runtimeOptions": {"framework": {"name": name, "version": version}, **options}}


def install_framework(
    root, version, name=CORE, assemblies=("System.Private.CoreLib", "System.Text.Json"), runtimeconfig=None
):
    directory = root / "shared" / name / version
    runtime = {f"{assembly}.dll": {"assemblyVersion": "10.0.0.0", "fileVersion": "10.0.5.0"} for assembly in assemblies}
    write_file(
        directory / f"{name}.deps.json",
        make_deps_json(Framework={"runtime": runtime, "native": {"libSystem.Native.so": {}}}),
    )
    for file in [*runtime, "libSystem.Native.so"]:
        write_file(directory / file)
    if runtimeconfig:
        write_file(directory / f"{name}.runtimeconfig.json", runtimeconfig)
    return directory


def create_application(directory, runtimeconfig=None, dependencies=None, files=()):
    for name, content in (("runtimeconfig", runtimeconfig), ("deps", dependencies)):
        if content is not None:
            write_file(directory / f"App.{name}.json", content)
    for name in files:
        write_file(directory / name)
    return str(write_file(directory / "App.dll"))
