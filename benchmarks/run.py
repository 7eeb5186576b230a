"""Benchmark Domicile against its peers, and rewrite docs/performance.md. A ratio above 1 favours Domicile."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import page
import results
from measurement import BenchmarkError, BenchmarkRunner
from sections import calls, collector, faults, isolation, limits, reload, start, steady, tools

# The sections share a code cache, so `steady` runs before any other section optimises its programs.
SECTIONS = {
    "steady": steady.measure_jit,
    "start": start.measure_small_programs,
    "roslyn": start.measure_roslyn,
    "calls": calls.measure_calls,
    "collector": collector.measure_collector,
    "reload": reload.measure_reload,
    "limits": limits.measure_limits,
    "faults": faults.measure_faults,
    "isolation": isolation.measure_isolation,
    "tools": tools.measure_tools,
    "aot": steady.measure_aot,
}
REWRITE_ONLY = "page"


def publish_results(new_results: dict[str, results.Result]) -> None:
    import chart  # A trial needs no matplotlib.

    all_results = results.load_results() | new_results
    results.save_results(all_results)
    page.write_page(all_results)
    chart.write_chart(all_results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"sections among {', '.join(SECTIONS)}; or {REWRITE_ONLY}, which measures nothing; "
        "or the start of programs' names, which makes it a trial that saves nothing",
    )
    parser.add_argument("--repeats", type=int, default=1, help="alternating runs of each program (default 1)")
    options = parser.parse_args()
    if options.names == [REWRITE_ONLY]:
        publish_results({})
        return 0
    prefixes = [name for name in options.names if name not in SECTIONS]
    selected_sections = [name for name in SECTIONS if name in options.names] or (
        ["steady"] if prefixes else [*SECTIONS]
    )
    failure_count = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = BenchmarkRunner(Path(scratch), options.repeats, prefixes)
        if not bench.programs or options.repeats < 1:
            parser.error(f"nothing to run; the sections are {', '.join(SECTIONS)}")
        for name in selected_sections:
            print(name, flush=True)
            start_time = time.monotonic()
            try:
                result = results.run_section(SECTIONS[name], bench)
            except BenchmarkError as failure:
                failure_count += 1
                print(f"{name} failed: {failure}", file=sys.stderr)
                continue
            note = (
                f"{name} took {time.monotonic() - start_time:.0f} s{'' if result.is_quiet else ', on a busy machine'}\n"
            )
            print(*map(page.format_table, result.tables), note, sep="\n\n", flush=True)
            if not prefixes:
                publish_results({name: result})
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
