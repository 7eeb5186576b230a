import time

import pytest

from domicile.shim import file_stamps, images
from domicile.shim.application import resolve_application, resolve_libraries
from domicile.shim.json_config import BadConfiguration
from support.installations import (
    CORE,
    create_application,
    install_framework,
    make_deps_json,
    make_runtime_config,
    write_file,
)

PACKAGE_DEPS = make_deps_json(**{"Lib/1.0.0": {"runtime": {"lib/Lib.dll": {}}}})
PACKAGE_FILE = "lib/1.0.0/lib/Lib.dll"
PROBING_VARIABLES = ("DOTNET_ADDITIONAL_DEPS", "DOTNET_SHARED_STORE", "DOTNET_RUNTIME_ID", "CORE_SERVICING")


@pytest.fixture
def framework_directory(empty_root, monkeypatch):
    for name in PROBING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return install_framework(empty_root, "10.0.12")


@pytest.fixture
def app(framework_directory, tmp_path):
    return tmp_path / "app"


def record_inputs(resolved):
    recorded = file_stamps.record_stamps(resolved.inputs, 2 * time.time_ns(), "/nowhere")
    assert file_stamps.are_inputs_unchanged(recorded)
    return recorded


def test_each_probe_overrides_the_next_and_invalidates_the_image(app, empty_root, tmp_path, monkeypatch):
    monkeypatch.setenv("DOTNET_SHARED_STORE", f"/nowhere:{tmp_path}/store")
    monkeypatch.setenv("CORE_SERVICING", f"{tmp_path}/servicing")
    manifest = PACKAGE_DEPS | {"libraries": {"Lib/1.0.0": {"serviceable": True}}}
    entry = create_application(
        app, make_runtime_config(tfm="net10.0", additionalProbingPaths=f"{tmp_path}/|arch|/|tfm|"), manifest
    )
    write_file(app / "App.runtimeconfig.dev.json", {"runtimeOptions": {"additionalProbingPaths": [f"{tmp_path}/dev"]}})
    for path in (
        tmp_path / "dev" / PACKAGE_FILE,
        tmp_path / "x64/net10.0" / PACKAGE_FILE,
        empty_root / "store/x64/net10.0" / PACKAGE_FILE,
        tmp_path / "store/x64/net10.0" / PACKAGE_FILE,
        app / "Lib.dll",
        tmp_path / "servicing/pkgs" / PACKAGE_FILE,
    ):
        recorded = record_inputs(resolve_application(entry))
        write_file(path)
        assert not file_stamps.are_inputs_unchanged(recorded)
        assert resolve_application(entry).assemblies["lib"] == str(path)


def test_retargeted_probing_link_invalidates_the_image(app, tmp_path):
    for name in ("first", "second"):
        write_file(tmp_path / name / PACKAGE_FILE)
    (link := tmp_path / "link").symlink_to("first")
    resolved = resolve_application(
        create_application(app, make_runtime_config(additionalProbingPaths=[str(link)]), PACKAGE_DEPS)
    )
    assert resolved.assemblies["lib"] == str(tmp_path / "first" / PACKAGE_FILE)
    recorded = record_inputs(resolved)
    link.unlink()
    link.symlink_to("second")
    assert not file_stamps.are_inputs_unchanged(recorded)


def test_new_versioned_native_asset_invalidates_the_image(app):
    entry = create_application(app, dependencies=make_deps_json(Lib={"native": {"libz.so.1": {}}}))
    recorded = record_inputs(resolve_application(entry))
    write_file(app / "libz.so.1")
    assert not file_stamps.are_inputs_unchanged(recorded)


@pytest.mark.parametrize("name", PROBING_VARIABLES)
def test_probing_variable_changes_the_image_key(name, framework_directory, monkeypatch):
    key = images.compute_image_key("App.dll")
    monkeypatch.setenv(name, "/value")
    assert images.compute_image_key("App.dll") != key


def test_additional_deps_directory_selects_the_nearest_lower_patch(app, tmp_path, monkeypatch):
    for version, name in {"10.0.1": "Old", "10.0.5": "Nearest", "10.0.13": "New"}.items():
        write_file(
            tmp_path / "extra/shared" / CORE / version / "x.deps.json",
            make_deps_json(Lib={"runtime": {f"{name}.dll": {}}}),
        )
    monkeypatch.setenv("DOTNET_ADDITIONAL_DEPS", f"{tmp_path}/absent.deps.json:{tmp_path}/extra")
    resolved = resolve_application(
        create_application(app, dependencies=make_deps_json(), files=["Old.dll", "Nearest.dll", "New.dll"])
    )
    assert resolved.assemblies.keys() - resolved.framework_assemblies == {"app", "nearest"}


@pytest.mark.parametrize(
    ("rid", "uses_graph", "expected"),
    [
        ("debian.12-x64", True, "debian-x64"),
        ("debian.12-x64", False, "linux"),
        ("debian-x64", False, "debian-x64"),
        ("unknown", True, "linux"),
    ],
)
def test_runtime_identifier_selects_the_asset(app, framework_directory, monkeypatch, rid, uses_graph, expected):
    graph = {"debian.12-x64": ["debian-x64", "linux"], "linux-x64": ["linux"]}
    core_assets = {"runtime": {"System.Private.CoreLib.dll": {}}}
    write_file(framework_directory / f"{CORE}.deps.json", make_deps_json(Framework=core_assets) | {"runtimes": graph})
    monkeypatch.setenv("DOTNET_RUNTIME_ID", rid)
    targets = {f"{name}/Lib.dll": {"rid": name, "assetType": "runtime"} for name in ("debian-x64", "linux")}
    runtime_config = make_runtime_config(configProperties={"System.Runtime.Loader.UseRidGraph": uses_graph})
    resolved = resolve_application(
        create_application(app, runtime_config, make_deps_json(Lib={"runtimeTargets": targets}), targets)
    )
    assert resolved.assemblies["lib"] == f"{app}/{expected}/Lib.dll"
    assert resolved.properties["RUNTIME_IDENTIFIER"] == rid


def test_set_app_paths_lists_the_application_directory(app):
    runtime_config = make_runtime_config(configProperties={"Microsoft.NETCore.DotNetHostPolicy.SetAppPaths": True})
    resolved = resolve_application(create_application(app, runtime_config, make_deps_json(), ["Unlisted.dll"]))
    assert resolved.assemblies["unlisted"] == f"{app}/Unlisted.dll"
    assert "unlisted" not in resolved.framework_assemblies
    assert "Unlisted" not in resolved.properties["TRUSTED_PLATFORM_ASSEMBLIES"]


def test_relative_app_paths_are_rejected(app):
    with pytest.raises(BadConfiguration, match="APP_PATHS"):
        resolve_application(create_application(app, make_runtime_config(configProperties={"APP_PATHS": "extra"})))


def test_untrusted_library_cannot_add_properties_or_probing_paths(app, tmp_path):
    write_file(tmp_path / PACKAGE_FILE)
    runtime_config = make_runtime_config(configProperties={"App.Mode": "fast"}, additionalProbingPaths=[str(tmp_path)])
    libraries = {"app": create_application(app, runtime_config, PACKAGE_DEPS)}
    for untrusted in ([], ["app"]):
        resolved = resolve_libraries(libraries, None, {}, lambda _: True, untrusted=untrusted)
        assert ("lib" in resolved.assemblies, "App.Mode" in resolved.properties) == (not untrusted, not untrusted)


def test_roll_forward_to_prerelease_prefers_the_higher_version(app, empty_root, monkeypatch):
    install_framework(empty_root, "10.0.13-preview.1")
    assert resolve_application(create_application(app, make_runtime_config())).framework.version == "10.0.12"
    monkeypatch.setenv("DOTNET_ROLL_FORWARD_TO_PRERELEASE", "1")
    assert resolve_application(create_application(app, make_runtime_config())).framework.version == "10.0.13-preview.1"
