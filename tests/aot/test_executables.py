"""Default contents of AOT executables, build errors, and build options."""

import shutil
import subprocess
from dataclasses import astuple

import pytest
from elftools.elf.elffile import ELFFile

from domicile.aot.options import OutputKind
from domicile.aot.output_files import find_linker
from domicile.aot.reachability.keep_patterns import resolve_keep_pattern
from domicile.shim.application import resolve_application
from domicile.typesystem.system import TypeSystem
from support.harness import TESTS, assert_error_exit, assert_same_output, run_domicile, run_process, run_standalone


@pytest.fixture(scope="module")
def hello(toolchain):
    return toolchain.compile(TESTS / "programs/core_hello.cs")


@pytest.fixture(scope="module")
def assembly(toolchain):
    return toolchain.compile(TESTS / "aot/shop.cs")


@pytest.fixture(scope="module")
def shop_build(build, assembly):
    return build(assembly, "shop", "--why", "Program::Fail", "--why", "System.Net.Sockets.Socket")


@pytest.fixture(scope="module")
def shop(shop_build):
    return shop_build[1]


def test_hello_world_is_small_and_self_contained(build, hello, tmp_path):
    result, program = build(hello, "hello")
    assert (result.stdout, result.stderr) == ("", "")
    assert run_standalone(program).stdout == "Hello, World!\n"
    with subprocess.Popen(["true"], stdin=subprocess.PIPE) as reader:
        reader.wait()
        assert subprocess.call([program], stdout=reader.stdin) == 0  # As on dotnet, a broken pipe is not fatal.
    assert ".NET Foundation" in program.with_name("dotnet-LICENSE.txt").read_text()
    assert run_process("strip", "-o", tmp_path / "stripped", program).status == 0
    assert (tmp_path / "stripped").stat().st_size <= 4_000_000
    for path in (program, program.with_name("libSystem.Native.so")):
        with path.open("rb") as file:
            tags = {tag.entry.d_tag for tag in ELFFile(file).get_section_by_name(".dynamic").iter_tags()}
        assert not tags & {"DT_RPATH", "DT_RUNPATH", "DT_TEXTREL"}
    assert build(hello, "hello")[1].read_bytes() == program.read_bytes()


@pytest.mark.parametrize(
    ("name", "value"), [("DOTNET_STARTUP_HOOKS", "Hook"), ("DOTNET_GCHeapHardLimitSOH", "8000000")]
)
def test_unsupported_setting_aborts_with_its_name(shop, name, value):
    result = run_standalone(shop, "own", **{name: value})
    assert (result.status, result.stdout) == (134, "")
    assert name.removeprefix("DOTNET_") in result.stderr


def test_missing_cpu_feature_is_reported(shop):
    result = run_standalone(shop, "own", GLIBC_TUNABLES="glibc.cpu.hwcaps=-SSE4_2")
    assert (result.status, result.stdout) == (126, "")
    assert "shop cannot run on this processor, which lacks sse4.2" in result.stderr


@pytest.mark.parametrize("mode", ["own", "trace", "culture"])
def test_output_matches_dotnet_without_annotations(shop, assembly, on_dotnet, mode):
    assert_same_output(run_standalone(shop, mode), on_dotnet(assembly, mode))


def test_icu_is_loaded_lazily(shop):
    assert run_standalone(shop, "icu", LANG="C.UTF-8").stdout == "False\n"


def test_executable_resolves_its_path_through_symlink(shop, tmp_path):
    (tmp_path / "link").symlink_to(shop)
    assert run_standalone(tmp_path / "link", "home", "é").stdout == f"{shop.parent}/|{shop}.dll|home|é\n"


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["members"], ["NotSupportedException", "(System.Random)", "--keep 'System.Random'"]),
        (["generic"], ["NotSupportedException", "System.Int64", "--record"]),
        (["deep", "60"], ["NotSupportedException", "Shop.Program::Nest", "--record"]),
        (["emit"], ["PlatformNotSupportedException"]),
        (["load", str(TESTS / "aot/shop.cs")], ["PlatformNotSupportedException", "domicile run"]),
    ],
    ids=lambda arguments: arguments[0],
)
def test_missing_code_throws_with_hint(shop, arguments, phrases):
    result = run_standalone(shop, *arguments)
    assert result.status == 0, result.stderr
    assert [phrase for phrase in phrases if phrase not in result.stdout] == [], result.stdout


def test_build_warns_about_unsupported_calls(shop_build):
    warnings = shop_build[0].stderr
    assert "calls System.Reflection.Emit.DynamicMethod::.ctor, which needs the JIT" in warnings
    assert "calls System.Reflection.Assembly::LoadFile, which needs the JIT" in warnings
    assert (
        "calls System.Type::MakeGenericType, which may need code that the build cannot determine statically" in warnings
    )
    assert "Shop.Program::Nest[T] instantiates generics without end" in warnings


def test_why_prints_dependency_chain(shop_build):
    first, *reasons, root, absent = shop_build[0].stdout.splitlines()
    assert first == "Shop.Program::Fail"
    assert reasons
    assert all(line.startswith("  needed by ") for line in reasons)
    assert root == "  because it is the program's entry point"
    assert absent.startswith("nothing named System.Net.Sockets.Socket is in the binary")


def test_keep_and_record_add_missing_code(build, assembly, on_dotnet, tmp_path):
    response = tmp_path / "options.rsp"
    response.write_text("--keep System.Random --keep 'Shop.Box`1[System.Int64]'\n--invariant-globalization\n")
    _, shop = build(assembly, "shop", f"@{response}", "--record", "deep 60", "--record", "generic crash")
    for arguments in (["members"], ["generic"], ["generic", "byte"], ["deep", "60"]):
        assert_same_output(run_standalone(shop, *arguments), on_dotnet(assembly, *arguments))
    assert "Only the invariant culture is supported" in run_standalone(shop, "culture").stderr
    assert not shop.with_name("libSystem.Globalization.Native.so").exists()


@pytest.mark.parametrize(
    ("options", "variables", "phrase"),
    [
        (["--keep", "No.Such.*"], {}, "--keep finds no type named No.Such.*"),
        (["--keep", "System.Nullable`1[System.Int32"], {}, "brackets"),
        (["--kind", "shared"], {}, "exports nothing"),
        ([], {"CC": "absent-cc"}, "cannot find absent-cc"),
        ([], {"CC": "'cc"}, "cannot parse CC as a command line"),
    ],
)
def test_failed_build_writes_no_files(hello, tmp_path, options, variables, phrase):
    assert_error_exit(run_domicile("build", hello, "-o", tmp_path / "out", *options, **variables), phrase)
    assert list(tmp_path.iterdir()) == []


def test_keep_skips_non_assembly_files(hello, tmp_path):
    (tmp_path / "native.dll").write_bytes(b"MZ")
    application = resolve_application(shutil.copy(hello, tmp_path))
    system = TypeSystem(application.assemblies, application.framework_assemblies)
    assert list(map(str, resolve_keep_pattern(system, "System.Random"))) == ["System.Random"]


def test_linker_path_may_be_relative(tmp_path, monkeypatch):
    (tmp_path / "linker").touch(0o700)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "./linker -s")
    assert find_linker(OutputKind.EXE) == [str(tmp_path / "linker"), "-s"]


def test_output_path_equal_to_input_is_rejected(hello, tmp_path):
    copy = shutil.copytree(hello.parent, tmp_path / "copy") / hello.name
    assert_error_exit(run_domicile("build", copy, "-o", copy), "it is the input")
    assert copy.read_bytes() == hello.read_bytes()


def test_missing_lists_reachable_vm_calls(toolchain, hello):
    source = "class P { static void Main() => Refresh(); static void Refresh() => System.GC.RefreshMemoryLimit(); }"
    result = run_domicile("missing", toolchain.compile(source))
    assert result.status == 1, result.stderr
    _, separator, reasons = result.stdout.partition("(GCInterface_RefreshMemoryLimit).\n  left out since ")
    assert separator
    assert "  needed by P::Main\n  because it is the program's entry point\n" in reasons
    assert astuple(run_domicile("missing", hello, "--brief")) == (0, "", "")
