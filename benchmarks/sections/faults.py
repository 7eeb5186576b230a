"""Measures the delay until each fault raises an error, in each isolation mode."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import domicile
from domicile.managers.failures import FailurePolicy
from measurement import ROOT, BenchmarkRunner, Table

_TIMEOUT, _GRACE, _MEMORY_LIMIT = 0.1, 0.1, 32 << 20
_TIMED = {
    "Tight loop": "TightLoop",
    "Long counted loop": "CountedLoop",
    "Nested loops": "NestedLoops",
    "Sleep": "Sleep",
    "Catch-all retry": "CatchAllRetry",
    "Backtracking regex": "RunawayRegex",
    "Looping `finally`, with the grace period": "LoopingFinally",
    "Deadlock, with the grace period": "Deadlock",
}
_UNTIMED = {
    "Unbounded heap allocation": "HeapHog",
    "Unbounded native allocation": "NativeHog",
    "Unbounded thread creation": "ThreadBomb",
    "Infinite recursion": "Infinite recursion",
    "`Environment.Exit`": "Exit",
}
_INTERRUPTED = {"Ctrl-C in a loop": "TightLoop", "Ctrl-C in a sleep": "Sleep", "Ctrl-C in a deadlock": "Deadlock"}
_ROWS = _TIMED | _UNTIMED | _INTERRUPTED
_TRIALS = 5


def _measure_delay(label: str, library: str, isolation: str) -> float:
    host = SimpleNamespace(failures=FailurePolicy(_TIMEOUT if label in _TIMED else None, _GRACE))
    with domicile.Domain(host=host, memory_limit=_MEMORY_LIMIT, isolation=isolation or None) as domain:
        faults = domain.load(library).type("Faults")
        fault = getattr(faults, _ROWS[label])
        faults.Ping(1)
        limit = time.perf_counter() + (0 if label in _UNTIMED else _TIMEOUT)
        if label in _INTERRUPTED:
            threading.Timer(_TIMEOUT, os.kill, (os.getpid(), signal.SIGINT)).start()
        with suppress(domicile.Error, KeyboardInterrupt):
            fault()
        return time.perf_counter() - limit


def _print_delays(library: str, isolation: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores SIGINT in a background job.
    for label in _ROWS:
        # The first two trials include compilation.
        delays = [_measure_delay(label, library, isolation) for _ in range(2 + _TRIALS)]
        print(f"{label}={1000 * max(delays[2:])}")


def measure_faults(bench: BenchmarkRunner) -> list[Table]:
    library = bench.compile_file(ROOT / "tests/host/Faults.cs", "-target:library")
    in_process, isolated = (bench.run_module(__name__, library, isolation).metrics for isolation in ("", "process"))
    table = Table("", ["In process", '`isolation="process"`'])
    for label in _ROWS:
        table.add_row(label, "ms", None, in_process[label], isolated[label])
    return [table]


if __name__ == "__main__":
    _print_delays(*sys.argv[1:])
