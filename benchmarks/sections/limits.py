"""Measures the overhead of domain limits that are never reached."""

import sys

import domicile
from measurement import MEASURED_SEED, TRAINING_SEED, BenchmarkRunner, Table, require_same_output
from sections.calls import compile_call_library, measure_nanoseconds

_PROGRAMS = ("numeric_matmul", "numeric_nbody", "objects_ast_interpreter", "objects_binary_trees", "library_dictionary")
_SETTINGS = {"plain": {}, "limited": {"timeout": 3600.0, "memory_limit": 4 << 30}}
_CALLS = {"Static call": "Subject.Add(1000, 2000)", "Call with a loop": "Subject.Numbers(1)"}


def _run_workload(setting: str, assembly: str, *arguments: str) -> None:
    with domicile.Domain(**_SETTINGS[setting]) as domain:
        if arguments:
            domain.run(assembly, arguments)
            return
        namespace = {"Subject": domain.load(assembly).type("Calls.Subject")}
        for name, statement in _CALLS.items():
            print(f"{name}={measure_nanoseconds(statement, namespace)}")


def measure_limits(bench: BenchmarkRunner) -> list[Table]:
    table = Table("Plain `Domain`", ["With both limits"])
    for source in [path for path in bench.programs if path.stem in _PROGRAMS]:
        program = bench.compile_file(source)
        bench.run_module(__name__, "plain", program, TRAINING_SEED)
        runs = [
            bench.run_module(__name__, setting, program, MEASURED_SEED)
            for setting in [*_SETTINGS] * (bench.repeats + 1)
        ]
        require_same_output(*runs)
        table.add_row(source.stem, "ms", *[min(run.best_round_ms for run in runs[side::2]) for side in range(2)])
    library = compile_call_library(bench)
    *_, plain, limited = (bench.run_module(__name__, setting, library).metrics for setting in [*_SETTINGS] * 2)
    for name in _CALLS:
        table.add_row(name, "ns", plain[name], limited[name])
    return [table]


if __name__ == "__main__":
    _run_workload(*sys.argv[1:])
