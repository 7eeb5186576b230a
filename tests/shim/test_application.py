import json
import time

import pytest

from domicile.shim import file_stamps
from domicile.shim.application import resolve_application
from domicile.shim.json_config import BadConfiguration
from support.installations import (
    CORE,
    create_application,
    install_framework,
    make_deps_json,
    make_runtime_config,
    write_file,
)


@pytest.fixture
def framework(empty_root):
    return install_framework(empty_root, "10.0.12")


@pytest.fixture
def app_directory(framework, tmp_path):
    return tmp_path / "app"


def get_application_assemblies(resolved, app):
    names = resolved.assemblies.keys() - resolved.framework_assemblies
    return {name: resolved.assemblies[name].removeprefix(f"{app}/") for name in names}


def test_all_directory_assemblies_bind_without_deps_json(app_directory, framework):
    files = ["Lib.DLL", "Tool.exe", "App.exe", "notes.txt", "sub/Deep.dll", "System.Text.Json.dll"]
    resolved = resolve_application(create_application(app_directory, files=files))
    assert get_application_assemblies(resolved, app_directory) == {
        "app": "App.dll",
        "lib": "Lib.DLL",
        "tool": "Tool.exe",
    }
    assert resolved.native_directories == (str(app_directory), str(framework))


def test_only_listed_existing_assemblies_bind_with_deps_json(app_directory):
    listed = make_deps_json(
        Lib={"runtime": {"lib/net8.0/Lib.dll": {}, "lib/net8.0/Gone.dll": {}, "lib/net8.0/_._": {}}}
    )
    resolved = resolve_application(
        create_application(app_directory, dependencies=listed, files=["Lib.dll", "Stray.dll", "_._"])
    )
    assert get_application_assemblies(resolved, app_directory) == {"app": "App.dll", "lib": "Lib.dll"}


def test_closest_rid_is_selected_per_asset_type(app_directory, framework):
    specific = {
        "runtimes/unix/lib/Lib.dll": {"rid": "unix", "assetType": "runtime"},
        "runtimes/linux/lib/Lib.dll": {"rid": "linux", "assetType": "runtime"},
        "runtimes/win/lib/Lib.dll": {"rid": "win", "assetType": "runtime"},
        "runtimes/linux-x64/native/libz.so": {"rid": "linux-x64", "assetType": "native"},
        "runtimes/linux-arm64/native/libz.so": {"rid": "linux-arm64", "assetType": "native"},
    }
    library = {"runtime": {"Lib.dll": {}}, "runtimeTargets": specific, "resources": {"lib/de/Lib.resources.dll": {}}}
    files = ["Lib.dll", "de/Lib.resources.dll", *specific]
    resolved = resolve_application(
        create_application(app_directory, dependencies=make_deps_json(Lib=library), files=files)
    )
    assert get_application_assemblies(resolved, app_directory)["lib"] == "runtimes/linux/lib/Lib.dll"
    assert resolved.native_directories == (str(app_directory / "runtimes/linux-x64/native"), str(framework))
    assert resolved.properties["PLATFORM_RESOURCE_ROOTS"] == f"{app_directory}/:"


@pytest.mark.parametrize(
    ("assembly_version", "file_version", "application_wins"),
    [
        ("9.0.0.0", "99.0.0.0", False),
        ("10.0.0.0", "10.0.5.0", False),
        ("10.0.0.0", "10.0.10.0", True),
        ("11.0.0.0", "1.0.0.0", True),
        ("", "", False),
    ],
)
def test_newer_assembly_version_takes_precedence(
    app_directory, framework, assembly_version, file_version, application_wins
):
    versions = {"assemblyVersion": assembly_version, "fileVersion": file_version}
    runtime = {"System.Text.Json.dll": versions, "System.Private.CoreLib.dll": versions}
    resolved = resolve_application(
        create_application(app_directory, dependencies=make_deps_json(Json={"runtime": runtime}), files=runtime)
    )
    assert (
        resolved.assemblies["system.text.json"]
        == f"{app_directory if application_wins else framework}/System.Text.Json.dll"
    )
    assert ("system.text.json" not in resolved.framework_assemblies) == application_wins
    assert resolved.assemblies["system.private.corelib"] == f"{framework}/System.Private.CoreLib.dll"


def test_self_contained_application_runs_on_shared_framework(app_directory):
    pack = {"runtime": {"System.Text.Json.dll": {"assemblyVersion": "10.0.0.0", "fileVersion": "10.0.99.0"}}}
    listed = make_deps_json(**{f"runtimepack.{CORE}.Runtime.linux-x64/10.0.99": pack})
    resolved = resolve_application(
        create_application(app_directory, dependencies=listed, files=["System.Text.Json.dll"])
    )
    assert get_application_assemblies(resolved, app_directory) == {"app": "App.dll"}


def test_packages_are_found_through_probing_paths(app_directory, tmp_path):
    library = write_file(tmp_path / "packages/lib/1.0.0/lib/net6.0/Lib.dll")
    write_file(
        app_directory / "App.runtimeconfig.dev.json",
        {"runtimeOptions": {"additionalProbingPaths": [f"{tmp_path}/packages"]}},
    )
    resolved = resolve_application(
        create_application(
            app_directory, dependencies=make_deps_json(**{"Lib/1.0.0": {"runtime": {"lib/net6.0/Lib.dll": {}}}})
        )
    )
    assert resolved.assemblies["lib"] == str(library)


def test_relative_probing_path_depends_on_working_directory(app_directory, tmp_path, monkeypatch):
    for directory in ("here", "there"):
        write_file(tmp_path / directory / "packages/lib/1.0.0/Lib.dll")
    write_file(
        app_directory / "App.runtimeconfig.dev.json", {"runtimeOptions": {"additionalProbingPaths": ["packages"]}}
    )
    monkeypatch.chdir(tmp_path / "here")
    resolved = resolve_application(
        create_application(app_directory, dependencies=make_deps_json(**{"Lib/1.0.0": {"runtime": {"Lib.dll": {}}}}))
    )
    assert resolved.assemblies["lib"] == str(tmp_path / "here/packages/lib/1.0.0/Lib.dll")
    recorded = file_stamps.record_stamps(resolved.inputs, 2 * time.time_ns(), "/nowhere")
    assert file_stamps.are_inputs_unchanged(recorded)
    monkeypatch.chdir(tmp_path / "there")
    assert not file_stamps.are_inputs_unchanged(recorded)


def test_config_properties_are_stringified_and_override_defaults(app_directory):
    interpreted_invoke = "Switch.System.Reflection.ForceInterpretedInvoke"
    assert resolve_application(create_application(app_directory)).properties[interpreted_invoke] == "true"
    settings = {interpreted_invoke: False, "Limit": 12, "Name": "Zo\u00eb"}
    properties = resolve_application(
        create_application(app_directory, make_runtime_config(configProperties=settings))
    ).properties
    assert [properties[name] for name in settings] == ["false", "12", "Zo\u00eb"]


def test_bom_and_comments_are_ignored(app_directory):
    clean = json.dumps(make_runtime_config(configProperties={"Pattern": 'a//b /* "c" */'}), indent=1)
    expected = resolve_application(create_application(app_directory, clean))
    saved = "\ufeff// it's \"ours\r\n" + clean.replace("{", "{ /* a\r\n b */", 2) + "\r\n// end"
    assert resolve_application(create_application(app_directory, saved)) == expected


def test_symlinked_application_resolves_its_files(app_directory, tmp_path):
    entry = create_application(app_directory, files=["Lib.dll"])
    (link := tmp_path / "shortcut.dll").symlink_to(entry)
    resolved = resolve_application(str(link))
    assert resolved.entry == entry
    assert "lib" in resolved.assemblies


def test_inputs_include_read_and_missing_files(app_directory, framework):
    expected = [
        app_directory,
        app_directory / "App.deps.json",
        app_directory / "App.runtimeconfig.json",
        framework.parent,
    ]
    expected += [framework / f"{CORE}.deps.json", framework / f"{CORE}.runtimeconfig.json"]
    assert set(map(str, expected)) <= set(resolve_application(create_application(app_directory)).inputs)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("runtimeconfig", "", "not valid JSON"),
        ("runtimeconfig", '/* a\n b */ {"runtimeOptions": {},}', "line 2"),
        ("runtimeconfig", "[]", "must be a JSON object"),
        ("runtimeconfig", "[" * 100_000, "not valid JSON"),
        ("runtimeconfig", {"runtimeOptions": []}, '"runtimeOptions" must be an object'),
        ("runtimeconfig", {"runtimeOptions": {"frameworks": ["x"]}}, 'each item of "frameworks"'),
        ("runtimeconfig", make_runtime_config("10.0"), "not a version"),
        ("runtimeconfig", make_runtime_config(10), '"version" must be a string'),
        ("runtimeconfig", make_runtime_config(name="../x"), "not the name of a framework"),
        ("runtimeconfig", make_runtime_config(rollForward="Sideways"), '"rollForward" must be one of'),
        (
            "runtimeconfig",
            make_runtime_config(configProperties={"FX_DEPS_FILE": "x"}),
            "only the host may set FX_DEPS_FILE",
        ),
        ("deps", make_deps_json(Lib={"runtime": ["Lib.dll"]}), '"runtime" must be an object'),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_config_error_names_file_and_cause(app_directory, name, content, problem):
    write_file(app_directory / f"App.{name}.json", content)
    with pytest.raises(BadConfiguration, match=f"App.{name}.json: .*{problem}"):
        resolve_application(create_application(app_directory))
