"""Run batches of programs on `dotnet` and on Domicile, and report the differences."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from domicile.shim.sdk import compile_csharp
from random_programs.type_universe import get_type_universe
from support.harness import run_domicile, run_process


def _run_aot(assembly):
    binary = assembly.with_name("binary")
    built = run_domicile("build", assembly, "-o", binary)
    return built if built.status else run_process(binary)


def _run_with_profile(assembly):
    """Profile `assembly` on its training inputs, then run it optimized with that profile and return the result.

    The training inputs cover fewer cases, so some speculative optimizations fail their guards.
    """
    training = run_domicile("warm", assembly, "train")
    return replace(training, stdout="") if training.status else run_domicile("run", assembly)


MODES = {
    "tier0": lambda assembly: run_domicile("run", "--tier", "0", assembly),
    "tier1": lambda assembly: run_domicile("run", "--tier", "1", assembly),
    "debug": lambda assembly: run_domicile("run", "--debug", assembly),
    "aot": _run_aot,
    "trained": _run_with_profile,
}


class Difference(NamedTuple):
    program: object
    mode: str
    symptom: str


class Oracle:
    def __init__(self, sdk, modes=MODES):
        self.sdk = sdk
        self.modes = modes

    def find_differences(self, programs, modes):
        """Return the differences from `dotnet` in each of `modes`. All `programs` must share one `TypeUniverse`."""
        with tempfile.TemporaryDirectory(prefix="random-programs-") as directory:
            source, assembly = Path(directory, "Programs.cs"), Path(directory, "Programs.dll")
            source.write_text(get_type_universe(programs[0].seed).generate_source(programs))
            compile_csharp([str(source)], str(assembly))
            reference = run_process(self.sdk.dotnet, assembly)
            expected = reference.stdout.splitlines()
            assert (reference.status, len(expected)) == (0, len(programs)), reference.stderr
            results = {mode: self.modes[mode](assembly) for mode in modes}
        return [
            difference
            for mode, result in results.items()
            for difference in self._compare_output(programs, expected, mode, result)
        ]

    def _compare_output(self, programs, expected, mode, result):
        lines = result.stdout.splitlines()
        for program, expected_line, line in zip(programs, expected, lines, strict=False):
            if line != expected_line:
                yield Difference(program, mode, "output mismatch")
        rest = programs[len(lines) :]
        if len(rest) > 1:  # A crash loses the output of all later programs, and a failed build that of the whole batch.
            middle = 1 if lines else len(rest) // 2
            new_differences = self.find_differences(rest[:middle], [mode]) + self.find_differences(
                rest[middle:], [mode]
            )
            yield from new_differences or [Difference(rest[0], mode, f"only among others: {result.stderr}")]
        elif rest or result.status:
            yield Difference(programs[-1], mode, f"status {result.status}: {result.stderr}")
