"""A library behaves the same whether it is loaded before or after its domain starts."""

import shutil
import subprocess
from pathlib import Path

import pytest

from domicile import Domain, Error
from support.installations import install_framework, make_deps_json, make_runtime_config, write_file

NATIVE_ASSET = "runtimes/linux-x64/native/libanswer.so"
PACKAGE_ASSET = "packages/rates/1.0.0/Rates.dll"
SATELLITE_ASSET = "packages/texts/1.0.0/de/Billing.resources.dll"


@pytest.fixture(scope="module")
def library_path(toolchain, tmp_path_factory):
    directory = tmp_path_factory.mktemp("billing")
    files = {
        "Billing.dll": toolchain.compile_library(Path(__file__).with_name("Billing.cs")),
        PACKAGE_ASSET: toolchain.compile_library("public class Rates { }", name="Rates"),
        SATELLITE_ASSET: toolchain.compile_library(
            '[assembly: System.Reflection.AssemblyCulture("de")]', name="Billing.resources"
        ),
    }
    for relative_path, source_path in files.items():
        shutil.copy(source_path, write_file(directory / relative_path))
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", write_file(directory / NATIVE_ASSET)]
    subprocess.run(command, input=b"int get_answer(void) { return 42; }", check=True)
    packages = {
        "Rates/1.0.0": {"runtime": {"Rates.dll": {}}},
        "Texts/1.0.0": {"resources": {"de/Billing.resources.dll": {"locale": "de"}}},
        "Answer/1.0.0": {"runtimeTargets": {NATIVE_ASSET: {"rid": "linux-x64", "assetType": "native"}}},
    }
    write_file(directory / "Billing.deps.json", make_deps_json(**packages))
    runtime_config = make_runtime_config(
        configProperties={"Billing.Currency": "EUR", "System.Globalization.Invariant": True},
        additionalProbingPaths=[str(directory / "packages")],
    )
    write_file(directory / "Billing.runtimeconfig.json", runtime_config)
    return directory / "Billing.dll"


@pytest.fixture(scope="module", params=["before_start", "after_start", "isolated_after_start"])
def api(request, library_path):
    with Domain(isolation="process" if "isolated" in request.param else None) as domain:
        if "after_start" in request.param:  # The runtime caches the list of assembly names at its first lookup.
            assert domain.type("System.Type").GetType("Billing.Money, Billing") is None
        yield domain.load(library_path).type("Billing.Api")


def test_own_assembly_resolves_by_name(api):
    assert api.ResolvesOwnTypeName()
    assert api.GetConverterName() == "MoneyConverter"


def test_assets_of_deps_json_are_found(api, library_path):
    assert api.GetNativeAnswer() == 42
    assert api.GetLocation("Rates") == str(library_path.parent / PACKAGE_ASSET)
    assert api.GetSatelliteLocation() == str(library_path.parent / SATELLITE_ASSET)


def test_first_library_sets_base_directory(api, library_path):
    assert api.GetBaseDirectory() == f"{library_path.parent}/"
    assert api.GetProgramPath() == str(library_path)
    assert str(library_path) in api.GetProperty("TRUSTED_PLATFORM_ASSEMBLIES")


def test_library_sets_only_non_runtime_properties(api):
    assert api.GetProperty("Billing.Currency") == "EUR"
    assert api.GetProperty("System.Globalization.Invariant") is None


def test_dependency_in_use_accepts_only_an_identical_copy(toolchain, library_path, tmp_path):
    with Domain() as domain:
        domain.load(library_path).type("Billing.Api").GetLocation("Rates")
        with pytest.raises(Error, match="already has"):
            domain.load(toolchain.compile_library("public class OtherRates { }", name="Rates"))
        assert domain.load(shutil.copy(library_path.parent / PACKAGE_ASSET, tmp_path)).type_names() == ["Rates"]


@pytest.fixture(scope="module")
def rates_paths(toolchain):
    source = "public static class Rates {{ public static int GetVersion() => {}; }}"
    return [toolchain.compile_library(source.format(version), name="Rates") for version in (1, 2)]


def write_library(directory, library_path, dependency_path, version):
    """Copy the files at `library_path` and `dependency_path` to `directory`, and return the library's new path.

    Also write a deps.json that gives the dependency `version`.
    """
    asset = {dependency_path.name: {"assemblyVersion": version}}
    write_file(directory / f"{library_path.stem}.deps.json", make_deps_json(Dependency={"runtime": asset}))
    shutil.copy(dependency_path, directory)
    return shutil.copy(library_path, directory)


@pytest.fixture(scope="module")
def client_paths(toolchain):
    return [toolchain.compile_library(f"public class {name} {{ }}", name=name) for name in ("Orders", "Invoices")]


def test_late_library_replaces_unused_dependency(rates_paths, client_paths, tmp_path):
    with Domain() as domain:
        domain.load(write_library(tmp_path, client_paths[0], rates_paths[0], "1.0.0.0")).type("Orders")
        assert domain.load(rates_paths[1]).type("Rates").GetVersion() == 2


def test_late_library_replaces_dependency_of_unused_library(toolchain, rates_paths, tmp_path):
    source = "public static class Quotes { public static int GetVersion() => Rates.GetVersion(); }"
    library_path = toolchain.compile_library(source, name="Quotes", references=rates_paths[:1])
    with Domain() as domain:
        library = domain.load(write_library(tmp_path, library_path, rates_paths[0], "1.0.0.0"))
        assert domain.type("System.String").Concat("a", "b") == "ab"
        domain.load(rates_paths[1])
        assert library.type("Quotes").GetVersion() == 2


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_newer_dependency_is_selected_in_either_load_order(rates_paths, client_paths, tmp_path, order):
    with Domain() as domain:
        for index in order:
            path = write_library(tmp_path / str(index), client_paths[index], rates_paths[index], f"{index}.0.0.0")
            domain.load(path).type(client_paths[index].stem)
        assert domain.load("Rates").type("Rates").GetVersion() == 2


def test_late_library_overrides_only_unused_framework_assembly(toolchain, client_paths, tmp_path):
    override_path = toolchain.compile_library("public class Marker { }", name="System.Formats.Tar")
    path = write_library(tmp_path, client_paths[0], override_path, "11.0.0.0")
    with Domain() as domain:
        domain.type("System.String")
        domain.load(path)
        assert domain.load("System.Formats.Tar").type_names() == ["Marker"]
    with Domain() as domain:
        domain.load(client_paths[1])  # Gives this domain an image of its own.
        domain.type("System.Formats.Tar.TarEntry")
        with pytest.raises(Error, match=r"already has .*System\.Formats\.Tar\.dll in use"):
            domain.load(path)


def test_late_library_loads_its_framework(toolchain, tmp_path, monkeypatch):
    framework_directory = install_framework(tmp_path / "dotnet", "10.0.0", name="Extra.App", assemblies=["Extra"])
    shutil.copy(
        toolchain.compile_library(
            "public unsafe class Extra { public static int Read(int value) => *&value; }", name="Extra"
        ),
        framework_directory,
    )
    monkeypatch.setenv("DOTNET_ROOT_X64", str(tmp_path / "dotnet"))
    path = Path(shutil.copy(toolchain.compile_library("public class Rates { }", name="Rates"), tmp_path))
    write_file(path.with_suffix(".runtimeconfig.json"), make_runtime_config(name="Extra.App"))
    with Domain(deny="unsafe") as domain:
        domain.type("System.String")
        domain.load(path)
        assert domain.type("Extra").Read(404) == 404  # Only a framework's unsafe code may run.
        assert domain.type("System.Type").GetType("Extra, Extra") is not None
