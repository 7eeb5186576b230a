"""A sample of the random programs. `make test-random` runs any number of seeds."""

from dataclasses import replace

from random_programs.generator import generate_program
from random_programs.oracle import Oracle
from random_programs.shrinker import shrink_program
from support.harness import run_process


def test_random_programs_match_dotnet(toolchain):
    programs = [generate_program(seed) for seed in range(30)]
    differences = Oracle(toolchain.sdk).find_differences(programs, ["tier0", "tier1", "aot"])
    assert [(difference.program.seed, difference.mode, difference.symptom) for difference in differences] == []


def test_oracle_detects_wrong_result_and_continues_after_crash(toolchain):
    def run_with_faults(assembly):
        result, source = run_process(toolchain.sdk.dotnet, assembly), assembly.with_suffix(".cs").read_text()
        first, *_ = result.stdout.splitlines()
        if "// Seed 0" in source:
            return replace(result, status=139, stdout=f"{first}0\n")
        return replace(result, status=139, stdout="") if "// Seed 1" in source else result

    differences = Oracle(toolchain.sdk, {"faulty": run_with_faults}).find_differences(
        [generate_program(seed) for seed in range(3)], ["faulty"]
    )
    assert [(difference.program.seed, difference.symptom) for difference in differences] == [
        (0, "output mismatch"),
        (1, "status 139: "),
    ]


def test_shrinking_preserves_failure(toolchain):
    def select_failing_programs(programs):
        return [program for program in programs if "finally" in str(program)]

    large = next(
        program
        for program in map(generate_program, range(200))
        if len(str(program)) > 1000 and select_failing_programs([program])
    )
    small = shrink_program(large, select_failing_programs)
    assert select_failing_programs([small])
    assert len(str(small)) < len(str(large)) / 2
    assert Oracle(toolchain.sdk).find_differences([small], []) == []  # The shrunk program still compiles and runs.
