"""Measures calls from Python on Domicile and on pythonnet with CoreCLR.

Each runtime executes the same statements in a separate process.
"""

import sys
import timeit
from pathlib import Path
from typing import Any

from measurement import SECTIONS_DIRECTORY, BenchmarkRunner, Table

IMPORTS = {"pythonnet": "import clr", "domicile": "from domicile import clr"}
START = "{}; clr.AddReference({!r}); from Calls import Subject; Subject.Add(1, 2)"
SETUP = """
import numpy
from System import Func, InvalidOperationException
subject, text, numbers, million = Subject(), "x" * 20, Subject.Numbers(1000), numpy.ones(1_000_000)
callback = Func[int, int](lambda number: number)
"""
# Each statement, with the number of operations that it performs.
CASES = {
    "Static call": ("Subject.Add(1000, 2000)", 1),
    "Instance call": ("subject.Plus(1000)", 1),
    "Overloaded call": ("Subject.Pick(0.5, 1.5)", 1),
    "Constructor": ("Subject()", 1),
    "Round trip of a 20-character string": ("Subject.Echo(text)", 1),
    "Property read": ("subject.Value", 1),
    "List iteration, per item": ("for _ in numbers: pass", 1000),
    "Callback through an existing delegate": ("Subject.Repeat(callback, 1000)", 1000),
    "Exception": ("try: Subject.Fail()\nexcept InvalidOperationException: pass", 1),
    "A million doubles to a `double[]`": ("Subject.Last(million)", 1),
}
_STARTUP_RUN_COUNT = 7
# With rounds this short, at least one is uninterrupted even on a busy machine.
_ROUND_SECONDS, _CASE_SECONDS = 0.002, 0.3


def measure_nanoseconds(statement: str, namespace: dict[str, Any]) -> float:
    """Return the minimum time in nanoseconds per execution of `statement` in `namespace`, over many rounds."""
    timer = timeit.Timer(statement, globals=namespace)
    timer.timeit(1)  # The first execution may trigger compilation.
    count = 1
    while (seconds := min(timer.repeat(2, count))) < _ROUND_SECONDS:
        count *= 2
    return 1e9 * min(timer.repeat(int(_CASE_SECONDS / seconds) + 1, count)) / count


def _print_timings(runtime: str, library: str) -> None:
    namespace: dict[str, Any] = {}
    exec(START.format(IMPORTS[runtime], library) + SETUP, namespace)
    # Two passes, since both runtimes optimise in the background.
    passes = [
        {name: measure_nanoseconds(statement, namespace) for name, (statement, _) in CASES.items()} for _ in range(2)
    ]
    for name, (_, operations) in CASES.items():
        print(f"{name}={min(timings[name] for timings in passes) / operations}")


def compile_call_library(bench: BenchmarkRunner) -> Path:
    return bench.compile_file(SECTIONS_DIRECTORY / "Calls.cs", "-target:library")


def measure_calls(bench: BenchmarkRunner) -> list[Table]:
    library, table = compile_call_library(bench), Table("pythonnet")
    startup_commands = [
        [sys.executable, "-c", START.format(import_statement, str(library))] for import_statement in IMPORTS.values()
    ]

    def measure_startup_ms(command: list[str]) -> float:
        return 1000 * min(
            bench.run_command(*command, PYTHONNET_RUNTIME="coreclr").seconds for _ in range(_STARTUP_RUN_COUNT)
        )

    cold = bench.run_command(*startup_commands[1], DOMICILE_CACHE=bench.create_directory())
    their_start, our_start = map(measure_startup_ms, startup_commands)
    bench.run_module(__name__, "domicile", library)  # Warm-up, so that hot methods are optimised.
    theirs, ours = (
        bench.run_module(__name__, runtime, library, PYTHONNET_RUNTIME="coreclr").metrics for runtime in IMPORTS
    )
    for name in CASES:
        table.add_row(name, "ns", theirs[name], ours[name])
    table.add_row("Python startup and first call, from an image", "ms", their_start, our_start)
    table.add_row("Python startup and first call, with an empty cache", "ms", their_start, 1000 * cold.seconds)
    return [table]


if __name__ == "__main__":
    _print_timings(*sys.argv[1:])
