"""Measures complete runs of short programs: with an empty cache, from an image, and as an AOT binary."""

import statistics
from collections.abc import Iterable
from pathlib import Path

from domicile.shim.application import resolve_application
from domicile.shim.sdk import COMPILER
from measurement import (
    DOMICILE,
    ROOT,
    BenchmarkError,
    BenchmarkRunner,
    CommandArgument,
    RunResult,
    Table,
    require_same_output,
)

HELLO = 'System.Console.WriteLine("Hello, World!");'
# Each N gives a different assembly that needs the same methods of the class library.
SMALL_PROGRAM = """
    var squares = new System.Collections.Generic.List<int>();
    for (int i = 0; i < 10 + N; i++) squares.Add(i * i);
    System.Console.WriteLine($"{squares.Count} squares end with {squares[^1]}");
"""
_SLOW_RUN_COUNT, _FAST_RUN_COUNT = 3, 21


def _compute_median_ms(pairs: Iterable[tuple[RunResult, RunResult]]) -> list[float]:
    return [1000 * statistics.median(run.seconds for run in runs) for runs in zip(*pairs, strict=True)]


def _get_directory_megabytes(directory: Path) -> float:
    return sum(file.stat().st_size for file in directory.iterdir()) / 2**20


def measure_small_programs(bench: BenchmarkRunner) -> list[Table]:
    def run_on_both_runtimes(program: Path, *command: CommandArgument, cache: Path) -> tuple[RunResult, RunResult]:
        runs = bench.run_command(bench.sdk.dotnet, program), bench.run_command(*command, DOMICILE_CACHE=cache)
        require_same_output(*runs)
        return runs

    table, cache, hello = Table("`dotnet`"), bench.create_directory(), bench.compile_text("Hello", HELLO)
    run_hello = [*DOMICILE, "run", hello]
    programs = [bench.compile_text(f"Small{n}", SMALL_PROGRAM.replace("N", str(n))) for n in range(_SLOW_RUN_COUNT + 1)]
    new_program_runs = [run_on_both_runtimes(program, *DOMICILE, "run", program, cache=cache) for program in programs]
    cold = [run_on_both_runtimes(hello, *run_hello, cache=bench.create_directory()) for _ in range(_SLOW_RUN_COUNT)]
    table.add_row("Hello World, with an empty cache", "ms", *_compute_median_ms(cold))
    table.add_row("A new program, with the framework's code cached", "ms", *_compute_median_ms(new_program_runs[1:]))
    bench.run_command(*run_hello, DOMICILE_CACHE=cache)
    table.add_row(
        "Hello World, from its image",
        "ms",
        *_compute_median_ms(run_on_both_runtimes(hello, *run_hello, cache=cache) for _ in range(_FAST_RUN_COUNT)),
    )
    their_peak = bench.run_with_peak_memory(bench.sdk.dotnet, hello).peak_megabytes
    table.add_row(
        "Peak memory from the image",
        "MB",
        their_peak,
        bench.run_with_peak_memory(*run_hello, DOMICILE_CACHE=cache).peak_megabytes,
    )

    binary, cache = bench.create_directory() / "hello", bench.create_directory()
    builds = [bench.run_command(*DOMICILE, "build", hello, "-o", binary, DOMICILE_CACHE=cache) for _ in range(2)]
    bench.run_command("strip", binary)
    table.add_row(
        "Hello World, as a binary",
        "ms",
        *_compute_median_ms(run_on_both_runtimes(hello, binary, cache=cache) for _ in range(_FAST_RUN_COUNT)),
    )
    table.add_row("Peak memory of the binary", "MB", their_peak, bench.run_with_peak_memory(binary).peak_megabytes)
    framework = Path(resolve_application(str(hello), lambda _: True).framework.directory)
    table.add_row(
        "Directory size: framework versus binary",
        "MB",
        *map(_get_directory_megabytes, (framework, binary.parent)),
    )
    table.add_row("Build time with an empty cache", "s", None, builds[0].seconds)
    table.add_row("Build time with a warm cache", "s", None, builds[1].seconds)
    return [table]


def measure_roslyn(bench: BenchmarkRunner) -> list[Table]:
    reference_names = {f"System.{name}.dll" for name in ("Runtime", "Console", "Linq", "Collections")}
    output, cache = bench.create_directory() / "out.dll", bench.create_directory()
    command: list[CommandArgument] = [
        Path(bench.sdk.directory, COMPILER),
        "-nologo",
        "-nostdlib",
        "-deterministic",
        "-optimize+",
    ]
    command += [f"-r:{path}" for path in bench.sdk.references if Path(path).name in reference_names]
    command += ["-debug:portable", f"-out:{output}", ROOT / "tests/programs/core_linq.cs"]
    theirs = min(
        (bench.run_with_peak_memory(bench.sdk.dotnet, *command) for _ in range(_SLOW_RUN_COUNT)),
        key=lambda run: run.seconds,
    )
    expected = output.read_bytes()

    def run_on_domicile(subcommand: str) -> RunResult:
        output.unlink()
        run = bench.run_with_peak_memory(*DOMICILE, subcommand, *command, DOMICILE_CACHE=cache)
        if output.read_bytes() != expected:
            raise BenchmarkError("Roslyn's output assembly differs from its output on dotnet")
        return run

    table, first = Table("`dotnet`"), run_on_domicile("run")
    table.add_row("Roslyn, with an empty cache", "s", theirs.seconds, first.seconds)
    table.add_row("Roslyn, second run", "s", theirs.seconds, run_on_domicile("run").seconds)
    run_on_domicile("warm")
    warm = min((run_on_domicile("run") for _ in range(_SLOW_RUN_COUNT)), key=lambda run: run.seconds)
    table.add_row("Roslyn, after `warm`", "s", theirs.seconds, warm.seconds)
    table.add_row("Peak memory with an empty cache", "MB", theirs.peak_megabytes, first.peak_megabytes)
    table.add_row("Peak memory after `warm`", "MB", theirs.peak_megabytes, warm.peak_megabytes)
    return [table]
