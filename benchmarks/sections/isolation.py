"""Measures the overhead of running a domain in a child process."""

import sys
import time
from array import array

import domicile
from measurement import BenchmarkRunner, Table
from sections.calls import compile_call_library, measure_nanoseconds

_SETTINGS = {
    "plain": {},
    "isolated": {"isolation": "process"},
    "confined": {"isolation": "process", "deny": "all", "timeout": 3600.0, "memory_limit": 4 << 30},
}
_STARTUP_LABEL = "Additional domain: start, one call and close"
_STARTUP_RUN_COUNT = 10
_CALLS = {
    "Static call": "Subject.Add(1000, 2000)",
    "Constructor": "Subject()",
    "Call that converts and invokes a callable": "Subject.Repeat(abs, 1)",
    "A million doubles to a `double[]`": "Subject.Last(doubles)",
}


def _measure_startup(setting: str, library: str) -> float:
    start_time = time.perf_counter()
    with domicile.Domain(**_SETTINGS[setting]) as domain:
        domain.load(library).type("Calls.Subject").Add(1, 2)
    return time.perf_counter() - start_time


def _print_timings(setting: str, library: str) -> None:
    with domicile.Domain(**_SETTINGS[setting]) as domain:
        namespace = {"Subject": domain.load(library).type("Calls.Subject"), "doubles": array("d", range(1_000_000))}
        for name, statement in _CALLS.items():
            print(f"{name}={measure_nanoseconds(statement, namespace)}")
    print(f"{_STARTUP_LABEL}={1e9 * min(_measure_startup(setting, library) for _ in range(_STARTUP_RUN_COUNT))}")


def measure_isolation(bench: BenchmarkRunner) -> list[Table]:
    table, library = Table("In process", ["Isolated", "Isolated, with all limits"]), compile_call_library(bench)
    runs = [bench.run_module(__name__, setting, library).metrics for setting in [*_SETTINGS] * 2][-len(_SETTINGS) :]
    for name in (*_CALLS, _STARTUP_LABEL):
        table.add_row(name, "ns", *[metrics[name] for metrics in runs])
    return [table]


if __name__ == "__main__":
    _print_timings(*sys.argv[1:])
