"""Multi-assembly applications, and applications that target older .NET versions."""

import shutil
import subprocess
from pathlib import Path

import pytest

from domicile.shim.application import resolve_application
from support.harness import TESTS, assert_same_output, run_domicile

LAYERED = TESTS / "applications/layered"
SHOW_ITSELF = """using System;
    int line = new System.Diagnostics.StackFrame(0, true).GetFileLineNumber();
    Console.WriteLine($"{AppContext.BaseDirectory} {AppContext.GetData("Word")} {args[0]} {line}");
"""
SHOW_HOST_PROPERTIES = """
    foreach (string name in args)
        System.Console.WriteLine(System.AppContext.GetData(name));
"""


@pytest.fixture(scope="module")
def layered_program(toolchain, tmp_path_factory):
    library, crate, platform = toolchain.compile_library, LAYERED / "Crate.cs", LAYERED / "Platform.cs"
    portable = library(LAYERED / "Portable.cs", framework=[Path(toolchain.sdk.directory, "ref/netstandard.dll")])
    forward_target = library(crate, name="NewHome")
    built_against = [library(LAYERED / "Absent.cs"), library(crate, name="OldHome"), library(platform), portable]
    files = {
        "App.dll": toolchain.compile(LAYERED / "App.cs", references=built_against),
        "App.deps.json": LAYERED / "App.deps.json",
        "App.runtimeconfig.json": LAYERED / "App.runtimeconfig.json",
        "OldHome.dll": library(crate, "-define:FORWARD", name="OldHome", references=[forward_target]),
        "NewHome.dll": forward_target,
        "Portable.dll": portable,
        "Platform.dll": library(platform),
        "runtimes/unix/lib/net8.0/Platform.dll": library(platform, "-define:UNIX"),
        "runtimes/win/lib/net8.0/Platform.dll": library(platform, "-define:WINDOWS"),
    }
    directory = tmp_path_factory.mktemp("layered")
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, directory / name)
    (native := directory / "runtimes/linux-x64/native").mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", native / "libchecksum.so", LAYERED / "checksum.c"], check=True)
    return directory / "App.dll"


def test_layered_application_matches_dotnet(layered_program, mode, on_dotnet):
    expected = on_dotnet(layered_program)
    assert expected.status == 0, expected.stderr
    assert expected.stdout.startswith("unix\n")
    assert_same_output(run_domicile("run", *mode, layered_program), expected)


@pytest.mark.parametrize("with_deps", [True, False])
def test_host_properties_match_dotnet(layered_program, with_deps, toolchain, tmp_path):
    app = shutil.copytree(layered_program.parent, tmp_path / "app") / layered_program.name
    shutil.copy(toolchain.compile(SHOW_HOST_PROPERTIES, name="App"), app)
    shutil.copy(app, app.with_name("Absent.dll"))
    if not with_deps:
        app.with_suffix(".deps.json").unlink()
    actual = resolve_application(str(app)).properties
    names = [name for name in actual if not name.startswith(("System.", "Switch."))]
    expected = toolchain.run_dotnet(app, *names).stdout.splitlines()
    assert {name: set(actual[name].split(":")) for name in names} == {
        name: set(value.split(":")) for name, value in zip(names, expected, strict=True)
    }


def test_dotnet_framework_program_runs(toolchain, on_dotnet, tmp_path):
    """Check that a .NET Framework program has the same output as on `dotnet`.

    The program references only mscorlib 4.0, and lacks the runtimeconfig.json that `dotnet` requires.
    """
    directory = TESTS / "applications/desktop"
    mscorlib = toolchain.compile_library(directory / "mscorlib.cs", "-runtimemetadataversion:v4.0.30319", framework=[])
    program = toolchain.compile(directory / "Desktop.cs", framework=[], references=[mscorlib])
    expected = on_dotnet(program)
    assert expected.status == 2, expected.stderr
    assert_same_output(run_domicile("run", shutil.copy(program, tmp_path / "Desktop.exe")), expected)


def test_symlinked_debug_build_with_edited_config_runs(toolchain, tmp_path):
    """Run a Debug build with an embedded PDB through a symbolic link, with a hand-edited runtimeconfig.json."""
    program = toolchain.compile(SHOW_ITSELF, "-optimize-", "-debug:embedded", name="App")
    (directory := tmp_path / "Мои проекты" / "库 & C# (2)").mkdir(parents=True)
    shutil.copy(program, directory / "Mon appli é.dll")
    config = program.with_suffix(".runtimeconfig.json").read_text()
    edited = config.replace('"configProperties": {', '// Ours\n"configProperties": { /* é */ "Word": "ü"')
    (directory / "Mon appli é.runtimeconfig.json").write_text(edited, encoding="utf-8-sig", newline="\r\n")
    (link := tmp_path / "link.dll").symlink_to(directory / "Mon appli é.dll")
    expected = toolchain.run_dotnet(link, "né ici")
    assert expected.stdout == f"{directory}/ ü né ici 2\n", expected.stderr
    assert_same_output(run_domicile("run", link, "né ici"), expected)
