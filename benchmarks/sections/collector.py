"""Compares each GC mode with CoreCLR's: pauses, memory, and the scaling of marking."""

from measurement import DOMICILE, SECTIONS_DIRECTORY, BenchmarkRunner, Table

_LIVE_MEGABYTES, _TOTAL_GIGABYTES = 200, 20
_FULL_COLLECTION_LABEL = "Forced full collection"


def measure_collector(bench: BenchmarkRunner) -> list[Table]:
    program, tables = bench.compile_file(SECTIONS_DIRECTORY / "Churn.cs"), []
    bench.run_command(*DOMICILE, "warm", program, "20", "1")
    commands = [bench.sdk.dotnet, program], [*DOMICILE, "run", program]

    def run_on_both_runtimes(live_megabytes: int, total_gigabytes: int, is_server: int) -> list[dict[str, float]]:
        return [
            bench.run_command(
                *command, str(live_megabytes), str(total_gigabytes), DOTNET_gcServer=str(is_server)
            ).metrics
            for command in commands
        ]

    for is_server, gc_mode in enumerate(("workstation", "server")):
        tables.append(table := Table(f"`dotnet`, {gc_mode}", [f"Domicile, {gc_mode}"]))
        theirs, ours = run_on_both_runtimes(_LIVE_MEGABYTES, _TOTAL_GIGABYTES, is_server)
        for name in theirs:
            label, unit = name.split(", ")
            table.add_row(label, unit, theirs[name], ours[name])
        large_heap_metrics = run_on_both_runtimes(5 * _LIVE_MEGABYTES, 1, is_server)
        table.add_row(
            f"{_FULL_COLLECTION_LABEL}, 5x live set",
            "ms",
            *[metrics[f"{_FULL_COLLECTION_LABEL}, ms"] for metrics in large_heap_metrics],
        )
    return tables
