"""Measures the steady-state speed of the C# benchmarks.

Each benchmark takes a seed, prints a checksum, and reports the time of its fastest round.
"""

from collections.abc import Sequence

from measurement import (
    DOMICILE,
    MEASURED_SEED,
    TRAINING_SEED,
    BenchmarkRunner,
    CommandArgument,
    RunResult,
    Table,
    require_same_output,
)


def _run_alternately(
    bench: BenchmarkRunner, peer_command: Sequence[CommandArgument], domicile_command: Sequence[CommandArgument]
) -> tuple[RunResult, RunResult]:
    """Run `peer_command` and `domicile_command` alternately with `bench`, and return the fastest run of each."""
    pairs = [
        [bench.run_with_peak_memory(*command, MEASURED_SEED) for command in (peer_command, domicile_command)]
        for _ in range(bench.repeats)
    ]
    require_same_output(*[run for pair in pairs for run in pair])
    best_theirs, best_ours = (min(runs, key=lambda run: run.best_round_ms) for runs in zip(*pairs, strict=True))
    return best_theirs, best_ours


def measure_jit(bench: BenchmarkRunner) -> list[Table]:
    speed = Table("`dotnet`", ["After `warm`", "Third plain run"], has_means=True)
    memory = Table("`dotnet`, peak memory", has_means=True)
    for source in bench.programs:
        program = bench.compile_file(source)
        for _ in range(2):
            bench.run_command(*DOMICILE, "run", program, TRAINING_SEED)
        third = bench.run_command(*DOMICILE, "run", program, MEASURED_SEED)
        bench.run_command(*DOMICILE, "warm", program, TRAINING_SEED)
        theirs, ours = _run_alternately(bench, [bench.sdk.dotnet, program], [*DOMICILE, "run", program])
        require_same_output(theirs, third)
        speed.add_row(source.stem, "ms", theirs.best_round_ms, ours.best_round_ms, third.best_round_ms)
        memory.add_row(source.stem, "MB", theirs.peak_megabytes, ours.peak_megabytes)
    return [speed, memory]


def measure_aot(bench: BenchmarkRunner) -> list[Table]:
    speed, sizes = Table("`dotnet`", ["Binary"], has_means=True), []
    for source in bench.programs:
        program, binary = bench.compile_file(source), bench.create_directory() / source.stem
        bench.run_command(*DOMICILE, "build", program, "-o", binary, "--cpu", "native", "--record", TRAINING_SEED)
        bench.run_command("strip", binary)
        theirs, ours = _run_alternately(bench, [bench.sdk.dotnet, program], [binary])
        speed.add_row(source.stem, "ms", theirs.best_round_ms, ours.best_round_ms)
        sizes.append((binary.stat().st_size / 2**20, source.stem))
    size = Table("", ["Stripped size"])
    for label, (megabytes, name) in (("Smallest", min(sizes)), ("Largest", max(sizes))):
        size.add_row(f"{label} binary, `{name}`", "MB", None, megabytes)
    return [speed, size]
