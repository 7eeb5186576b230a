"""Load contexts and unloading, tested from a C# host program."""

import json
import re
import shutil
import zlib

import pytest

from support.harness import TESTS, assert_same_output, run_domicile

SOURCES = TESTS / "plugins"


@pytest.fixture(scope="module")
def directory(toolchain, tmp_path_factory):
    """The root of the directories `host`, `old` and `new`.

    `host` lacks Helper. `old` and `new` contain the same plugin, each with its own version of Helper.
    """
    root = tmp_path_factory.mktemp("plugins")
    contract, old = (toolchain.compile_library(SOURCES / f"{name}.cs") for name in ("Contract", "Helper"))
    new = toolchain.compile_library(SOURCES / "Helper.cs", "-define:NEW")
    plugin = toolchain.compile_library(SOURCES / "Plugin.cs", references=[contract, old])
    shutil.copytree(toolchain.compile(SOURCES / "Host.cs", references=[contract, old]).parent, root / "host")
    for name, files in {"host": [contract], "old": [contract, plugin, old], "new": [contract, plugin, new]}.items():
        (root / name).mkdir(exist_ok=True)
        for file in files:
            shutil.copy(file, root / name)
    satellite = toolchain.compile_library(
        '[assembly: System.Reflection.AssemblyCulture("de")]', name="Plugin.resources"
    )
    shutil.copytree(satellite.parent, root / "old/de")  # `new` has no satellite assembly.
    return root


@pytest.fixture
def make_command(directory):
    return lambda scenario, *more: (directory / "host/Host.dll", scenario, directory / "old", directory / "new", *more)


@pytest.mark.parametrize("scenario", ["Binding", "Lifetimes"])
def test_cold_and_warm_runs_match_dotnet(scenario, make_command, on_dotnet):
    expected = on_dotnet(*make_command(scenario))
    assert expected.status == 0
    for _ in range(2):
        assert_same_output(run_domicile("run", *make_command(scenario)), expected)


def test_unloading_passes_heap_verification(make_command, on_dotnet):
    checked = run_domicile("run", *make_command("Lifetimes"), DOMICILE_GC_VERIFY=1, DOMICILE_GC_POISON=1)
    assert_same_output(checked, on_dotnet(*make_command("Lifetimes")))


def test_image_does_not_cache_resolve_callback_results(make_command, directory, on_dotnet):
    for version in ("old", "new", "old"):
        expected = on_dotnet(*make_command("Late", directory / version))
        assert f"found: {version}" in expected.stdout
        assert_same_output(run_domicile("run", *make_command("Late", directory / version)), expected)


def test_loaded_plugin_files_can_be_overwritten(make_command, directory):
    reloaded, first, cast = run_domicile("run", *make_command("Overwriting")).stdout.splitlines()
    assert (reloaded, first) == ("reloaded: new 2 1", "first: old 1 1")
    assert cast.startswith(
        "private contract: InvalidCastException Unable to cast object of type 'Rule' to type 'IRule'."
    )
    assert f"""in the context '"rules" Context #2' at location '{directory}/old/Contract.dll'""" in cast
    assert f"in the context 'Default' at location '{directory}/host/Contract.dll'" in cast


def test_native_libraries_close_with_their_context(make_command):
    assert run_domicile("run", *make_command("Libraries")).stdout == f"{zlib.crc32(bytes([1, 2, 3]))} True True False\n"


def test_worker_optimizes_plugin_code(make_command):
    result = run_domicile("warm", "--log", *make_command("Hot"))
    assert result.stdout == "20000\n"
    assert re.search(r"swapping in Entry::Step|found Entry::Step \(optimized\)", result.stderr)


def test_later_loads_compile_nothing_and_keep_memory_flat(make_command):
    result = run_domicile("run", "--log", *make_command("Cycles", "200"))
    assert (result.status, result.stdout) == (0, "")
    *_, second_half, _ = result.stderr.split("resident ")
    assert "found Entry::Work" in second_half
    assert not re.search(r"compiling .*(Entry|Item|Rule|Helper)\b.*\((baseline|eager)\)", second_half)
    _, middle, last = map(int, re.findall(r"resident (\d+)", result.stderr))
    assert last - middle < 15_000  # In KB. Leaking only the tables would add 100,000.


def test_each_root_is_reported_with_its_path(make_command):
    result = run_domicile("run", "--explain-unloads", "json", *make_command("Roots", "held"))
    reports = [json.loads(line) for line in result.stderr.splitlines()]
    assert [report["context"] for report in reports] == [f'"rules" Context #{number}' for number in range(6)]
    event, method, timer, thread, handle, cache = roots = [root for report in reports for root in report["roots"]]
    assert [root["kind"] for root in roots] == ["event", "reflection", "timer", "thread", "handle", "cache"]

    def summarize_root(root):
        return root["name"], "".join(step["via"] for step in root["path"]), root["path"][-1]["target"]

    assert summarize_root(event) == ("static event Bus.Polled", "._methodPtrAux", "Entry::Seven")
    assert summarize_root(method) == (
        "static field Host.methods",
        "._items[0]",
        "System.Reflection.RuntimeMethodInfo of Entry::Seven",
    )
    assert re.fullmatch(r"\[\d+\]\._longTimers\._timerCallback\._methodPtr", summarize_root(timer)[1])
    assert "<StartTimer>" in summarize_root(timer)[2]
    assert "System.Threading.ManualResetEventSlim::Wait,Entry::Wait" in ",".join(thread["stack"])
    assert reports[3]["state"] == "draining"
    assert re.fullmatch(r"GCHandle 0x\w+,,Item", ",".join(summarize_root(handle)))
    assert re.fullmatch(
        r"static field Host.cache,._tables._buckets\[\d+\]._node._key,typeof\(Item\)", ",".join(summarize_root(cache))
    )
    assert "-=" in event["advice"]


def test_no_roots_are_reported_after_release(make_command):
    result = run_domicile("run", "--explain-unloads", "text", *make_command("Roots", "freed"))
    assert (result.status, result.stderr) == (0, "")
