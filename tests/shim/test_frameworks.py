import pytest

from domicile.shim.application import resolve_application
from domicile.shim.fetch import RUNTIME, FetchFailed
from domicile.shim.frameworks import MissingFramework
from domicile.shim.versions import Version
from support.installations import CORE, create_application, install_framework, make_runtime_config, write_file

ASP = "Microsoft.AspNetCore.App"


def test_versions_sort_in_semver_order():
    texts = ["9.0.20", "10.0.0-1", "10.0.0-preview.7", "10.0.0-rc", "10.0.0-rc.2", "10.0.0-rc.10", "10.0.0", "10.0.10"]
    assert [version.text for version in sorted(map(Version.try_parse, reversed(texts)))] == texts


@pytest.mark.parametrize(
    ("runtimeconfig", "expected"),
    [
        (None, "10.0.10"),
        ({}, "10.0.10"),
        (make_runtime_config("10.0.0"), "10.0.10"),
        (make_runtime_config("10.0.0-rc.1"), "10.0.10"),
        (make_runtime_config("10.0.11"), "10.0.13-servicing.1"),
        (make_runtime_config("8.0.0"), "10.0.10"),
        (make_runtime_config("3.1.0", rollForward="Disable"), "10.0.10"),
        (make_runtime_config("10.0.0", rollForward="LatestMajor"), "10.0.10"),
        (make_runtime_config("10.0.3", rollForward="disable"), "10.0.3"),
        (make_runtime_config("10.0.2", applyPatches=False), "10.0.3"),
        ({"runtimeOptions": {"includedFrameworks": [{"name": CORE, "version": "10.0.40"}]}}, "10.0.10"),
    ],
)
def test_roll_forward_selects_expected_version(empty_root, tmp_path, runtimeconfig, expected):
    for version in ("8.0.5", "10.0.1", "10.0.3", "10.0.10", "10.0.13-servicing.1", "11.0.0"):
        install_framework(empty_root, version)
    (empty_root / "shared" / CORE / "10.0.99").mkdir()  # An empty directory, as left by an uninstaller.
    assert resolve_application(create_application(tmp_path / "app", runtimeconfig)).framework.version == expected


def test_environment_overrides_roll_forward_policy(empty_root, tmp_path, monkeypatch):
    install_framework(empty_root, "10.0.7")
    app = create_application(tmp_path / "app", make_runtime_config("10.0.3", rollForward="Disable"))
    with pytest.raises(MissingFramework, match=r"10\.0\.3 exactly(?s:.*)found  10\.0\.7"):
        resolve_application(app)
    monkeypatch.setenv("DOTNET_ROLL_FORWARD", "LatestPatch")
    assert resolve_application(app).framework.version == "10.0.7"


@pytest.mark.parametrize("version", ["10.1.0", "11.0.0-preview.1", "11.0.0"])
def test_newer_series_is_rejected_even_if_installed(empty_root, tmp_path, version):
    install_framework(empty_root, version)
    with pytest.raises(MissingFramework, match=f"App.dll needs {CORE} {version}, which is newer"):
        resolve_application(create_application(tmp_path / "app", make_runtime_config(version)))


def test_installation_roots_are_searched_in_order(empty_root, tmp_path, monkeypatch):
    app = create_application(tmp_path / "app")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    write_file(tmp_path / "linked/dotnet")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/dotnet").symlink_to(tmp_path / "linked/dotnet")
    fetched = tmp_path / "data/domicile" / f"dotnet-runtime-{RUNTIME.version}/lib/dotnet"
    for patch, root in zip(
        (9, 8, 7, 6), (fetched, tmp_path / "linked", tmp_path / "conda/lib/dotnet", empty_root), strict=True
    ):
        directory = install_framework(root, f"10.0.{patch}")
        assert resolve_application(app).framework.directory == str(directory)


def test_compatibility_check_applies_only_to_untested_releases(empty_root, tmp_path):
    app = create_application(tmp_path / "app")
    install_framework(empty_root, "10.0.30")
    install_framework(empty_root, "10.0.20")
    assert resolve_application(app, lambda framework: framework.version != "10.0.30").framework.version == "10.0.20"
    with pytest.raises(FetchFailed, match="DOMICILE_OFFLINE"):
        resolve_application(app, lambda _: False)
    install_framework(empty_root, RUNTIME.version)
    assert resolve_application(app, lambda _: False).framework.version == RUNTIME.version


def test_layered_frameworks_merge_assemblies_and_properties(empty_root, tmp_path):
    core = install_framework(
        empty_root, "10.0.4", runtimeconfig={"runtimeOptions": {"configProperties": {"A": 1, "B": 1}}}
    )
    install_framework(empty_root, "10.0.5")
    base_config = make_runtime_config("10.0.4", rollForward="Disable", configProperties={"B": 2, "C": 2})
    web = install_framework(empty_root, "10.0.4", ASP, ["Microsoft.AspNetCore"], base_config)
    resolved = resolve_application(
        create_application(tmp_path / "app", make_runtime_config("9.0.0", ASP, configProperties={"C": 3}))
    )
    assert resolved.framework.directory == str(core)
    assert resolved.assemblies["microsoft.aspnetcore"] == str(web / "Microsoft.AspNetCore.dll")
    assert resolved.framework_assemblies == {"microsoft.aspnetcore", "system.private.corelib", "system.text.json"}
    assert [resolved.properties[name] for name in "ABC"] == ["1", "2", "3"]


def test_missing_dependent_framework_is_reported(empty_root, tmp_path):
    install_framework(empty_root, "10.0.4")
    with pytest.raises(MissingFramework, match=f"needs {ASP} 10.0.0"):
        resolve_application(create_application(tmp_path / "app", make_runtime_config(name=ASP)))
