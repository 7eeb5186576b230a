"""The host's and the collector's settings have the same effect as on `dotnet`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from domicile import Closed, Domain, Error
from support.harness import assert_same_output, run_domicile
from support.installations import make_deps_json, make_runtime_config, write_file

DIRECTORY = Path(__file__).parent
MEGABYTE = 1 << 20
DEPENDENCY_SOURCE = """
class StartupHook
{
    public static void Initialize() =>
        System.AppContext.SetData("HookCalls", System.AppContext.GetData("HookCalls") + "+");
}
"""


@pytest.fixture(scope="module")
def dependency_path(toolchain):
    return toolchain.compile_library(DEPENDENCY_SOURCE, name="Dependency")


@pytest.fixture(scope="module")
def create_program(toolchain, tmp_path_factory):
    def copy_program(**runtime_options):
        path = Path(shutil.copy(toolchain.compile(DIRECTORY / "Settings.cs"), tmp_path_factory.mktemp("program")))
        write_file(path.with_suffix(".runtimeconfig.json"), make_runtime_config(tfm="net10.0", **runtime_options))
        return path

    return copy_program


@pytest.fixture(scope="module")
def program_path(create_program):
    return create_program()


@pytest.fixture(scope="module")
def limited_program_path(create_program):
    properties = {"HeapHardLimit": "0x20000000", "Concurrent": False, "HighMemoryPercent": 50, "Server": True}
    return create_program(configProperties={f"System.GC.{name}": value for name, value in properties.items()})


@pytest.fixture
def compare_with_dotnet(toolchain):
    def run_on_both_runtimes(*arguments, **variables):
        expected = toolchain.run_dotnet(*arguments, **variables)
        assert expected.status == 0, expected.stderr
        assert_same_output(actual := run_domicile("run", *arguments, **variables), expected)
        return parse_output(actual.stdout)

    return run_on_both_runtimes


def parse_output(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def copy_file(source_path, target_path):
    target_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source_path, target_path)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"DOTNET_GCHeapHardLimit": ""},
        {"DOTNET_GCHeapHardLimit": "", "COMPlus_GCHeapHardLimit": "10000000"},
        {"DOTNET_GCHeapHardLimit": "0x8000000", "COMPlus_GCHeapHardLimit": "10000000"},
        {"DOTNET_GCHeapHardLimit": "invalid", "DOTNET_gcServer": "invalid"},
        {"DOTNET_GCHeapHardLimit": 20 * "f"},
        {"DOTNET_GCHeapHardLimit": "0", "COMPlus_GCHeapHardLimitPercent": "a"},
        {"DOTNET_GCHeapHardLimit": "0", "DOTNET_GCTotalPhysicalMemory": "40000000"},
        {f"COMPlus_GCHeapHardLimit{heap}Percent": "a" for heap in ("SOH", "LOH", "POH")},
        {"DOTNET_GCHighMemPercent": "ff", "COMPlus_gcConcurrent": "1", "COMPlus_gcServer": "0"},
        {"DOTNET_GCHeapHardLimit": "8000000000"},
        {"CORECLR_ENABLE_PROFILING": "1", "DOTNET_EnableDiagnostics": "0", "DOTNET_EnableEventPipe": "0"},
        {"COMPlus_PROCESSOR_COUNT": "1"},
        {"DOTNET_PROCESSOR_COUNT": "70000"},
    ],
    ids=str,
)
def test_variables_override_gc_properties(compare_with_dotnet, limited_program_path, variables):
    compare_with_dotnet(limited_program_path, **variables)


@pytest.mark.parametrize(
    ("small_heap_limit", "large_heap_limit", "expected"),
    [("4000000", "10000000", ["False", "True"]), ("10000000", "4000000", ["True", "False"])],
)
def test_each_object_heap_has_its_own_limit(program_path, small_heap_limit, large_heap_limit, expected):
    limits = {"SOH": small_heap_limit, "LOH": large_heap_limit, "POH": "400000"}
    variables = {f"DOTNET_GCHeapHardLimit{heap}": limit for heap, limit in limits.items()}
    output = parse_output(run_domicile("run", program_path, "1000", "1000000", **variables).stdout)
    assert [output["heap_limit"], output["allocates_1000"], output["allocates_1000000"]] == ["324", *expected]


@pytest.mark.parametrize("name", ["GCHeapHardLimitSOH", "GCHeapHardLimitLOHPercent", "GCHeapHardLimit"])
def test_invalid_heap_limit_error_names_setting(toolchain, program_path, name):
    assert toolchain.run_dotnet(program_path, **{f"DOTNET_{name}": "10"}).status
    outcome = run_domicile("run", program_path, **{f"DOTNET_{name}": "10"})
    assert (outcome.status, outcome.stdout) == (134, "")
    assert name in outcome.stderr


@pytest.mark.parametrize("name", ["CORECLR_ENABLE_PROFILING", "DOTNET_EnableEventPipe"])
def test_diagnostic_setting_is_refused_by_name(program_path, name):
    outcome = run_domicile("run", program_path, **{name: "1"})
    assert (outcome.status, outcome.stdout) == (134, "")
    assert name in outcome.stderr


@pytest.mark.parametrize(
    "assignment",
    [
        "DOTNET_EnableHWIntrinsic=0",
        "COMPlus_EnableAVX2=0",
        "DOTNET_MaxVectorTBitWidth=128",
        "DOTNET_PreferredVectorBitWidth=128",
    ],
)
def test_variable_restricts_instruction_sets(compare_with_dotnet, toolchain, assignment):
    name, value = assignment.split("=")
    assert compare_with_dotnet(toolchain.compile(DIRECTORY / "VectorWidths.cs"), **{name: value})["width"] == "16"


def test_invalid_heap_limit_terminates_only_its_domain(toolchain, monkeypatch):
    monkeypatch.setenv("DOTNET_GCHeapHardLimitSOH", "4000000")
    with Domain() as domain, pytest.raises(Closed, match="GCHeapHardLimitSOH"):
        domain.type("System.String")


def test_startup_hooks_run_from_variable_and_property(compare_with_dotnet, create_program, dependency_path):
    path = create_program(configProperties={"STARTUP_HOOKS": "Dependency"})
    shutil.copy(dependency_path, path.parent)
    assert compare_with_dotnet(path)["hook_calls"] == "+"
    assert compare_with_dotnet(path, DOTNET_STARTUP_HOOKS=path.with_name("Dependency.dll"))["hook_calls"] == "++"


def test_domain_run_applies_hooks_and_properties(limited_program_path, dependency_path, monkeypatch, capsys):
    monkeypatch.setenv("DOTNET_STARTUP_HOOKS", str(dependency_path))
    with Domain() as domain:
        domain.run(limited_program_path)
    output = parse_output(capsys.readouterr().out)
    assert (output["heap_limit"], output["hook_calls"]) == ("512", "+")


def test_started_domain_rejects_program_with_heap_limit(limited_program_path):
    with Domain() as domain:
        domain.type("System.String")
        with pytest.raises(Error, match=r"System\.GC\.HeapHardLimit"):
            domain.run(limited_program_path)


def test_image_depends_on_probing_variables(compare_with_dotnet, create_program, dependency_path, tmp_path):
    path, asset = create_program(), "lib/net10.0/Dependency.dll"
    manifest = make_deps_json(**{"Settings/1.0.0": {"runtime": {"Settings.dll": {}}}})
    additional_manifest = make_deps_json(**{"Dependency/1.0.0": {"runtime": {asset: {}}}})
    description = {"type": "package", "sha512": "", "serviceable": False}
    write_file(path.with_suffix(".deps.json"), manifest | {"libraries": {"Settings/1.0.0": description}})
    libraries = {"Dependency/1.0.0": description | {"path": "dependency/1.0.0"}}
    additional_path = write_file(tmp_path / "extra.deps.json", additional_manifest | {"libraries": libraries})
    copy_file(dependency_path, tmp_path / "x64/net10.0/dependency/1.0.0" / asset)
    assert compare_with_dotnet(path)["dependency"] == "none"
    output = compare_with_dotnet(
        path, DOTNET_ADDITIONAL_DEPS=additional_path, DOTNET_SHARED_STORE=tmp_path, DOTNET_RUNTIME_ID="custom-x64"
    )
    assert output["dependency"].endswith(asset)


def test_app_paths_hold_assemblies_and_satellites(
    compare_with_dotnet, create_program, dependency_path, toolchain, tmp_path
):
    satellite_path = toolchain.compile_library(
        '[assembly: System.Reflection.AssemblyCulture("de")]', name="Settings.resources"
    )
    copy_file(satellite_path, tmp_path / "de/Settings.resources.dll")
    shutil.copy(dependency_path, tmp_path)
    output = compare_with_dotnet(create_program(configProperties={"APP_PATHS": str(tmp_path)}))
    assert "none" not in (output["dependency"], output["satellite"])


@pytest.fixture(scope="module")
def preload_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("preload") / "redirect_proc.so"
    subprocess.run(["cc", "-shared", "-fPIC", DIRECTORY / "redirect_proc.c", "-o", path], check=True)
    return path


V2_MOUNT = "30 25 0:26 / {0}/v2 rw shared:4 - cgroup2 cgroup2 rw"
V1_MOUNTS = (
    "31 25 0:27 {1} {0}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {1} {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {1} {0}/memory rw - cgroup cgroup rw,memory"
)
V1_MEMBERSHIP = "4:memory:/pod/app\n3:cpu,cpuacct:/pod/app\n2:cpuset:/other\n0::/other"
V1_UNLIMITED = 0x7FFF_FFFF_FFFF_F000


def describe_v2_cgroup(directory):
    return {
        f"{directory}/memory.max": 400 * MEGABYTE,
        f"{directory}/memory.current": 130 * MEGABYTE,
        f"{directory}/memory.stat": f"anon 1\ninactive_file {20 * MEGABYTE}\nactive_file {10 * MEGABYTE}",
        f"{directory}/cpu.max": "50000 100000",
    }


def describe_v1_cgroup(directory, limit=400 * MEGABYTE):
    return {
        f"memory/{directory}/memory.limit_in_bytes": limit,
        f"memory/{directory}/memory.usage_in_bytes": 130 * MEGABYTE,
        f"memory/{directory}/memory.stat": (
            f"inactive_file 1\nhierarchical_memory_limit {400 * MEGABYTE}\ntotal_inactive_file {30 * MEGABYTE}"
        ),
        f"cpu/{directory}/cpu.cfs_quota_us": 100000,
        f"cpu/{directory}/cpu.cfs_period_us": 100000,
    }


CGROUP_LAYOUTS = {
    "v2_namespace_root": ("0::/", "/", describe_v2_cgroup("v2")),
    "v2_limit_on_ancestor": (
        "0::/pod/app",
        "/",
        describe_v2_cgroup("v2/pod") | {"v2/pod/app/memory.max": "max", "v2/pod/app/cpu.max": "max 100000"},
    ),
    "v2_lowest_limit_wins": (
        "0::/pod/app",
        "/",
        describe_v2_cgroup("v2/pod/app") | {"v2/pod/memory.max": 800 * MEGABYTE, "v2/pod/cpu.max": "400000 100000"},
    ),
    "v1_host": (V1_MEMBERSHIP, "/", describe_v1_cgroup("pod/app") | {"cpu/cpu.cfs_quota_us": -1}),
    "v1_container": (V1_MEMBERSHIP, "/pod/app", describe_v1_cgroup(".")),
    "v1_nested_container": (V1_MEMBERSHIP, "/pod", describe_v1_cgroup("app")),
    "v1_limit_on_hidden_ancestor": (V1_MEMBERSHIP, "/pod/app", describe_v1_cgroup(".", V1_UNLIMITED)),
}


@pytest.mark.parametrize("layout", CGROUP_LAYOUTS)
def test_cgroup_limits_apply(program_path, preload_path, tmp_path, layout):
    membership, mount_root, control_files = CGROUP_LAYOUTS[layout]
    overlay_mount = f"20 1 0:20 / / rw - overlay overlay lowerdir={9000 * 'x'}"
    mounts = "\n".join([overlay_mount, V1_MOUNTS, V2_MOUNT]).format(tmp_path, mount_root)
    for relative_path, content in (control_files | {"cgroup": membership, "mountinfo": mounts}).items():
        write_file(tmp_path / relative_path, f"{content}\n")
    output = parse_output(run_domicile("run", program_path, "load", LD_PRELOAD=preload_path, FAKE_PROC=tmp_path).stdout)
    assert [output[name] for name in ("heap_limit", "high_load", "load", "processor_count")] == [
        "300",
        "360",
        "100",
        "1",
    ]
