"""Runs benchmark programs on both runtimes, and collects the measurements in tables."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from domicile.shim.sdk import compile_csharp, find_sdk

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARKS_DIRECTORY.parent
SECTIONS_DIRECTORY = BENCHMARKS_DIRECTORY / "sections"
# Same as pip's console script.
DOMICILE = [sys.executable, "-P", "-c", "import sys; from domicile.cli import main; sys.exit(main())"]
TRAINING_SEED, MEASURED_SEED = "7", "1"

CommandArgument = str | Path


class BenchmarkError(Exception):
    """Raised when a benchmark run fails, or when the outputs of the two runtimes differ."""


@dataclass
class Row:
    """One table row of measurements, in which lower values are better. None marks a value that does not apply."""

    label: str
    unit: str
    theirs: float | None
    ours: list[float | None]

    def compute_ratio(self, column: int) -> float | None:
        ours = self.ours[column]
        return self.theirs / ours if self.theirs and ours else None


@dataclass
class Table:
    peer: str
    columns: list[str] = field(default_factory=lambda: ["Domicile"])
    rows: list[Row] = field(default_factory=list)
    has_means: bool = False  # Append means for each label prefix, and over all rows.

    def add_row(self, label: str, unit: str, theirs: float | None, *ours: float | None) -> None:
        theirs, *rounded = (value and float(f"{value:.4g}") for value in (theirs, *ours))
        self.rows.append(Row(label, unit, theirs, rounded))
        print(
            f"  {label}: {', '.join(f'{value} {unit}' for value in (theirs, *rounded) if value is not None)}",
            flush=True,
        )


@dataclass(frozen=True)
class RunResult:
    stdout: str
    stderr: str
    seconds: float

    @property
    def best_round_ms(self) -> float:
        return min(map(float, re.findall(r"best_ms=([\d.]+)", self.stderr)))

    @property
    def peak_megabytes(self) -> float:
        return int(re.findall(r"peak_kb=(\d+)", self.stderr)[-1]) / 1024

    @property
    def metrics(self) -> dict[str, float]:
        """The values of the `NAME=NUMBER` lines in `stdout`."""
        return {name: float(number) for name, number in re.findall(r"(?m)^(.+)=(\S+)$", self.stdout)}


class BenchmarkRunner:
    def __init__(self, scratch_directory: Path, repeats: int, prefixes: Sequence[str]) -> None:
        self.scratch_directory = scratch_directory
        self.repeats = repeats
        self.programs = [
            path for path in sorted(BENCHMARKS_DIRECTORY.glob("*.cs")) if path.name.startswith((*prefixes,) or "")
        ]
        self.sdk = find_sdk()
        self.environment = {**os.environ, "DOTNET_ROOT": self.sdk.root, "DOMICILE_CACHE": str(self.create_directory())}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch_directory))

    def compile_file(self, source: Path, *options: str) -> Path:
        assembly = self.create_directory() / f"{source.stem}.dll"
        compile_csharp([str(source)], str(assembly), options)
        return assembly

    def compile_text(self, name: str, text: str, *options: str) -> Path:
        source = self.create_directory() / f"{name}.cs"
        source.write_text(text, encoding="utf-8")
        return self.compile_file(source, *options)

    def run_command(
        self, *command: CommandArgument, statuses: Container[int] = (0,), **variables: CommandArgument
    ) -> RunResult:
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        start = time.perf_counter()
        try:
            result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            raise BenchmarkError(f"{command[0]} is not installed") from None
        seconds = time.perf_counter() - start
        if result.returncode not in statuses:
            output = (result.stderr or result.stdout).strip()[-500:]
            raise BenchmarkError(f"{' '.join(map(str, command))[:300]} ended with status {result.returncode}: {output}")
        return RunResult(result.stdout, result.stderr, seconds)

    def run_with_peak_memory(self, *command: CommandArgument, **variables: CommandArgument) -> RunResult:
        """Run `command` with the environment `variables` under `time`, to measure its peak memory.

        A direct child process would inherit the peak memory of this process.
        """
        return self.run_command("time", "--format", "peak_kb=%M", *command, **variables)

    def run_module(self, module: str, *arguments: CommandArgument, **variables: CommandArgument) -> RunResult:
        """Run the section `module` with `arguments` and the environment `variables` in a new Python process."""
        path = os.pathsep.join(filter(None, [str(BENCHMARKS_DIRECTORY), self.environment.get("PYTHONPATH")]))
        return self.run_command(sys.executable, "-m", module, *arguments, PYTHONPATH=path, **variables)


def require_same_output(*runs: RunResult) -> None:
    if len(outputs := {run.stdout for run in runs}) > 1:
        raise BenchmarkError(f"expected identical output from all runs, got {sorted(outputs)}")
