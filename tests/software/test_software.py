"""Large third-party programs. They take minutes with an empty cache, so they have a separate make target."""

import json
import shutil
from pathlib import Path

from domicile.shim import fetch
from domicile.shim.sdk import write_runtime_config
from support.harness import TESTS, assert_same_output, run_domicile, run_process

SOURCE_DIRECTORY = Path(__file__).parent
ASP_NET_CORE = fetch.Package("dotnet-aspnetcore", "10.0.0", "ASP.NET Core")


def test_roslyn_compiles_to_the_same_bytes(toolchain, tmp_path):
    sdk = toolchain.sdk
    references = [f"-r:{path}" for path in sdk.references if Path(path).stem.count(".") == 1]
    options = ["-nologo", "-nostdlib", "-deterministic", "-optimize+", "-debug:portable", *references]
    command = [Path(sdk.directory, "Roslyn/bincore/csc.dll"), *options, TESTS / "programs/core_linq.cs", "-out:out.dll"]
    outputs = []
    for run in (toolchain.run_dotnet, lambda *arguments, **where: run_domicile("run", *arguments, **where)):
        result = run(*command, cwd=tmp_path)
        assert result.status == 0, result.stdout + result.stderr
        outputs.append([(tmp_path / name).read_bytes() for name in ("out.dll", "out.pdb")])
        (tmp_path / "out.dll").unlink()
    assert outputs[0] == outputs[1]


def test_newtonsoft_round_trips_a_graph(toolchain, tmp_path):
    library = Path(toolchain.sdk.directory, "Newtonsoft.Json.dll")
    built = toolchain.compile(SOURCE_DIRECTORY / "newtonsoft.cs", references=[library])
    program = shutil.copytree(built.parent, tmp_path / "app") / built.name
    shutil.copy(library, program.parent)
    expected = toolchain.run_dotnet(program)
    assert "\nTrue\n" in expected.stdout
    assert_same_output(run_domicile("run", program), expected)


def test_fsharp_program_runs(toolchain, tmp_path):
    tools, program = Path(toolchain.sdk.directory, "FSharp"), tmp_path / "functional.dll"
    references = [f"-r:{path}" for path in (*toolchain.sdk.references, tools / "FSharp.Core.dll")]
    options = ["--targetprofile:netcore", "--noframework", "--optimize+", "--tailcalls+", f"-o:{program}"]
    compiled = toolchain.run_dotnet(tools / "fsc.dll", *options, *references, SOURCE_DIRECTORY / "functional.fs")
    assert compiled.status == 0, compiled.stdout + compiled.stderr
    write_runtime_config(str(program), {})
    expected = toolchain.run_dotnet(program)
    assert expected.status == 0
    assert_same_output(run_domicile("run", program), expected)


def test_kestrel_responds_on_loopback(toolchain, tmp_path):
    """Check that a Kestrel server responds on loopback, with the same output as on `dotnet`.

    The package includes another patch release of the base framework, so the test also exercises the contract check.
    """
    root = fetch.fetch_package(ASP_NET_CORE)
    references = sorted(Path(toolchain.sdk.root).glob("packs/Microsoft.AspNetCore.App.Ref/10.*/ref/net10.0/*.dll"))
    program = Path(shutil.copy(toolchain.compile(SOURCE_DIRECTORY / "kestrel.cs", references=references), tmp_path))
    framework = {"name": "Microsoft.AspNetCore.App", "version": ASP_NET_CORE.version}
    program.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
    expected = run_process(Path(root, "dotnet"), program, DOTNET_ROOT=root, cwd=tmp_path)
    assert expected.stdout.startswith("Hello, Kestrel! Hello, Kestrel!")
    assert_same_output(run_domicile("run", program, DOTNET_ROOT=root, cwd=tmp_path), expected)
