"""GC stress, heap limits and GC settings."""

import json
import re
import shutil

import pytest

from support.harness import TESTS, assert_same_output, run_domicile

VERIFICATION_VARIABLES = {"DOMICILE_GC_VERIFY": 1, "DOMICILE_GC_POISON": 1}
# Verification time is proportional to the heap size, so allocation-heavy programs use a longer stress interval.
INTERVALS = {"gc_churn": 100_000, "gc_barriers": 2000, "gc_weak": 2000, "threads_gc": 2000, "gc_graphs": 500}
COUNTS_COLLECTIONS = {"gc_figures", "gc_finalizers"}
STRESSED = sorted(path for group in ("core", "gc", "threads") for path in (TESTS / "programs").glob(f"{group}_*.cs"))


@pytest.fixture(scope="module")
def limits_program(toolchain):
    return toolchain.compile(TESTS / "applications/limits/Limits.cs")


@pytest.mark.parametrize("source", STRESSED, ids=lambda source: source.stem)
def test_program_matches_dotnet_under_gc_stress(source, mode, toolchain, on_dotnet):
    program = toolchain.compile(source)
    interval = 0 if source.stem in COUNTS_COLLECTIONS else INTERVALS.get(source.stem, 50)
    assert_same_output(
        run_domicile("run", *mode, program, DOMICILE_GC_STRESS=interval, **VERIFICATION_VARIABLES), on_dotnet(program)
    )


@pytest.mark.parametrize("seed", range(2, 10))
def test_random_graphs_match_model(seed, toolchain):
    program = toolchain.compile(TESTS / "programs/gc_graphs.cs")
    settings = {"DOTNET_gcServer": seed % 2, "DOTNET_GCgen0size": f"{0x8000 << seed:x}"}
    result = run_domicile("run", program, str(seed), **settings, **VERIFICATION_VARIABLES)
    assert result.stdout == "faults: 0\nexactly the reachable nodes are alive: True\n", result.stderr


@pytest.mark.parametrize(
    ("case", "fault"),
    [("unbarriered", "a store missed the write barrier"), ("dangling", "does not point to an object")],
)
def test_verification_finds_corruption(limits_program, case, fault):
    result = run_domicile("run", limits_program, case, **VERIFICATION_VARIABLES)
    assert result.status == 134
    assert fault in result.stderr


@pytest.mark.parametrize(
    ("case", "message", "frame"),
    [
        ("recurse", "Stack overflow.", "Recurse"),
        ("recurse on a thread", "Stack overflow.", "Recurse"),
        ("recurse with large frames", "Stack overflow.", "RecurseWidely"),
        ("recurse before a throw", "Stack overflow.", "RecurseToThrow"),
        ("fill", "OutOfMemoryException", "Fill"),
        ("fill with arrays", "OutOfMemoryException", "Fill"),
        ("fill whatever happens", "Out of memory.", "Fill"),
        ("throw on a thread", "FormatException", "Throw"),
        ("throw in a finalizer", "FormatException", "Finalize"),
        ("fail fast", "Process terminated.\nas asked\n", "Main"),
    ],
)
def test_fatal_faults_abort_with_a_trace(limits_program, case, message, frame):
    result = run_domicile("run", limits_program, case, DOTNET_GCHeapHardLimit="2000000")
    assert result.status == 134
    assert message in result.stderr
    assert re.search(rf"^   at .*{frame}", result.stderr, re.MULTILINE), result.stderr
    assert "   at runtime " not in result.stderr


def test_program_recovers_from_out_of_memory(limits_program):
    """Check that a program can catch `OutOfMemoryException` repeatedly and continue.

    `dotnet` has the same output when it recovers, but sometimes crashes, so it cannot be the reference.
    """
    result = run_domicile("run", limits_program, "recover", DOTNET_GCHeapHardLimit="2000000")
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout == "Exception of type 'System.OutOfMemoryException' was thrown.\n" * 6


def test_fragmented_heap_allocates_up_to_limit(limits_program):
    assert run_domicile("run", limits_program, "fragment", DOTNET_GCHeapHardLimit="2000000").stdout == "done\n"


def test_competing_threads_allocate_near_heap_limit(limits_program):
    result = run_domicile("run", limits_program, "compete", DOTNET_GCHeapHardLimit="4000000")
    assert result.status == 0, result.stderr


def test_freed_memory_is_returned_to_os(limits_program):
    result = run_domicile("run", limits_program, "shrink")
    full, emptied = map(int, result.stdout.split())
    assert full - emptied > 150 << 20


def test_environment_overrides_runtime_config(limits_program, toolchain, tmp_path):
    program = shutil.copytree(limits_program.parent, tmp_path / "app") / limits_program.name
    path = program.with_suffix(".runtimeconfig.json")
    config = json.loads(path.read_text())
    config["runtimeOptions"]["configProperties"] = {"System.GC.Server": True, "System.GC.HeapHardLimit": 200 << 20}
    path.write_text(json.dumps(config))
    assert run_domicile("run", program, "settings").stdout == f"True {200 << 20}\n"
    assert run_domicile("run", "--gc", "workstation", program, "settings").stdout == f"False {200 << 20}\n"
    assert run_domicile("run", program, "settings").stdout == f"True {200 << 20}\n"
    overridden = run_domicile("run", program, "settings", DOTNET_gcServer=0, DOTNET_GCHeapHardLimit="4000000")
    assert overridden.stdout == f"False {64 << 20}\n"


def test_gc_why_prints_root_paths(limits_program):
    assert run_domicile("run", limits_program, "leak", DOMICILE_GC_WHY="Leak, Limits").stderr.splitlines() == [
        "gc: a Leak is kept alive by a static field",
        "    -> Link",
        "    -> System.Object[]",
        "    -> Leak",
        "gc: a Leak is kept alive by a GC handle",
        "    -> Link",
        "    -> Leak",
        "gc: no Leak is alive",
    ]
