"""Measures plugin replacement: load, call, and complete unload."""

import itertools
import shutil
import statistics
import struct
import sys
import time
from pathlib import Path

import domicile
from measurement import DOMICILE, SECTIONS_DIRECTORY, BenchmarkError, BenchmarkRunner, Table

_RATE = 0x5EED_0000
_PLUGIN = f"""
using System.Collections.Generic;
public sealed record Order(int Count, string Name);
public static class Rules
{{
    static int Price(Order order) => order.Count * {_RATE} + order.Name.Length;
    public static int Run(int count)
    {{
        var orders = new List<Order>();
        for (int i = 0; i < count; i++) orders.Add(new Order(i, $"item {{i}}"));
        int sum = 0;
        foreach (Order order in orders) sum += Price(order);
        return sum;
    }}
}}
"""
_SAME_CYCLES, _EDITED_CYCLES = 101, 11


def _measure_python_reload(plugin_path: str, *versions: str) -> None:
    shutil.copy(versions[0], plugin_path)
    with domicile.Domain() as domain:
        plugin, times = domain.plugin(plugin_path), []
        for version in versions:
            shutil.copy(version, plugin_path)
            start = time.perf_counter()
            report = plugin.reload()
            plugin.type("Rules").Run(10)
            times.append(time.perf_counter() - start)
            if not report.unloaded:
                raise BenchmarkError(str(report))
    print(f"median={1000 * statistics.median(times)}")


def measure_reload(bench: BenchmarkRunner) -> list[Table]:
    host, plugin = (
        bench.compile_file(SECTIONS_DIRECTORY / "Reloader.cs"),
        bench.compile_text("Rules", _PLUGIN, "-target:library"),
    )
    rates = itertools.count(_RATE + 1)

    def create_edited_plugin() -> Path:
        """Return a copy of the plugin with a new constant, so that it misses the code cache."""
        copy = bench.create_directory() / plugin.name
        copy.write_bytes(plugin.read_bytes().replace(struct.pack("<i", _RATE), struct.pack("<i", next(rates))))
        return copy

    table = Table("`dotnet`")
    bench.run_command(*DOMICILE, "warm", host, *[plugin] * _SAME_CYCLES)
    cases = {
        "The same plugin": lambda: [plugin] * _SAME_CYCLES,
        "An edited plugin": lambda: [create_edited_plugin() for _ in range(_EDITED_CYCLES)],
    }
    for label, versions in cases.items():
        theirs = bench.run_command(bench.sdk.dotnet, host, *versions()).metrics["median"]
        table.add_row(
            f"{label}, from C#", "ms", theirs, bench.run_command(*DOMICILE, "run", host, *versions()).metrics["median"]
        )
        from_python = bench.run_module(__name__, bench.create_directory() / plugin.name, *versions())
        table.add_row(f"{label}, by `plugin.reload()`", "ms", theirs, from_python.metrics["median"])
    return [table]


if __name__ == "__main__":
    _measure_python_reload(*sys.argv[1:])
