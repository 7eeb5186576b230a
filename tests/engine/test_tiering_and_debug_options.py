"""Tiered compilation and the diagnostic options."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from domicile.compiler.heuristics.initial_tier import MAX_SMALL_ASSEMBLY_METHODS
from domicile.engine.tiering.hotness import HotnessRanking
from domicile.linker.image import Image
from domicile.linker.region import Region
from domicile.linker.units import Area, Unit
from domicile.native.declarations import get_qualified_name
from domicile.native.objects import STUB_BYTES
from domicile.native.symbols import SymbolKind, get_method_symbol
from domicile.runtime.tiering import HOT_COUNT, HotnessCounters
from support.harness import TESTS, run_domicile

HOT = """
using System;
class Program
{
    static long Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);
    static long Sum(int n) { long sum = 0; for (int i = 0; i < n; i++) sum += Math.Clamp(i, 1, 5); return sum; }
    static void Main() => Console.WriteLine(Fibonacci(20) + Sum(3));
}
"""
LOOPS = """
using System.Runtime.CompilerServices;
class Program
{
    PADDING
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Computes(int n) { int sum = 0; for (int i = 0; i < n; i++) sum += i * i; return sum; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Calls(int n) { for (int i = 0; i < n; i++) Computes(i); }
    static void Main() { for (int i = 0; i < 3; i++) Calls(i); }
}
"""
CRASH = """
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
unsafe class Program
{
    [DllImport("libc")] static extern nint strlen(nint text);
    [MethodImpl(MethodImplOptions.NoInlining)] static int Peek(nint address) => *(int*)address;
    static int Main(string[] args) => args.Length > 0 ? (int)strlen(1 << 20) : Peek(1 << 20) + 1;
}
"""


def get_logged_tiers(result, verb, method):
    lines = [line for line in result.stderr.splitlines() if line.startswith(f"domicile: {verb} {method} ")]
    return [line.rpartition(" ")[2] for line in lines]


def test_hot_method_is_optimized_and_cached(toolchain, tmp_path):
    program = toolchain.compile(HOT)
    first = run_domicile("warm", "--log", program, DOMICILE_CACHE=tmp_path)
    assert first.stdout == "6769\n"
    assert get_logged_tiers(first, "compiling", "Program::Fibonacci") == ["(baseline)", "(optimized)"]
    assert get_logged_tiers(first, "compiling", "Program::Sum") == ["(eager)"]
    assert "domicile: swapping in Program::Fibonacci" in first.stderr
    assert get_logged_tiers(first, "compiling", "System.Math::Clamp") == []  # Inlined across assemblies.
    second = run_domicile("run", "--log", program, DOMICILE_CACHE=tmp_path)
    assert get_logged_tiers(second, "found", "Program::Fibonacci") == ["(optimized)"]
    assert "domicile: compiling" not in second.stderr


def test_large_assembly_eagerly_optimizes_only_main_and_compute_loops(toolchain):
    padding = "".join(f"void Unused{number}() {{ }}" for number in range(MAX_SMALL_ASSEMBLY_METHODS))
    result = run_domicile("run", "--dump", "Program::", toolchain.compile(LOOPS.replace("PADDING", padding)))
    tiers = dict(re.findall(r"; ===== Program::(\w+) \((\w+)\)", result.stderr))
    assert tiers == {"Main": "eager", "Computes": "eager", "Calls": "baseline"}


def test_methods_are_prioritized_by_recent_cost(system):
    names = [
        get_method_symbol(system.get_core_method(f"System.Math::{method_name}")).name
        for method_name in ("Abs(Int32)", "IEEERemainder")
    ]
    small, large = names
    region = Region(Image(lambda name: Unit(Area.ZEROED.value, 4096, b"")))
    counters = region.memory[region.image.link_symbol(SymbolKind.STATE + get_qualified_name(HotnessCounters)) :].cast(
        "H"
    )
    hotness = HotnessRanking(system, region)

    def find_hottest_after_calls(*counts):
        for name, count in zip(names, counts, strict=True):
            counters[region.image.link_symbol(name) // STUB_BYTES] = HOT_COUNT + count
        return hotness.select_hottest_method(names)

    assert find_hottest_after_calls(100, 100) == large
    assert find_hottest_after_calls(50_000, 100) == small
    assert [find_hottest_after_calls(0, 100) for _ in range(30)][-1] == large


def test_framework_code_is_shared_between_programs(toolchain):
    run_domicile("run", toolchain.compile(HOT))
    result = run_domicile("run", "--log", toolchain.compile(HOT.replace("20", "19"), name="Another"))
    compiled = [line for line in result.stderr.splitlines() if line.startswith("domicile: compiling")]
    assert [line for line in compiled if " System." in line and "(baseline)" in line] == []


def test_dump_shows_each_stage(toolchain):
    listing = run_domicile("run", "--dump", "Program::Fib*", toolchain.compile(HOT)).stderr
    for stage in ("; IL_0000: ldarg", "= icmp", "ptr swiftself %p0", "pushq\t%rbp"):
        assert stage in listing
    assert "Program::Main" not in listing


def test_optimize_only_selects_methods_by_hash(toolchain):
    program = toolchain.compile(HOT)
    for hashes, tier in (("0:65535", "(optimized)"), ("0:0", "(baseline)")):
        result = run_domicile("run", "--optimize-only", hashes, "--dump", "Program::Fibonacci", program)
        assert result.stdout == "6769\n"
        assert f"; ===== Program::Fibonacci {tier}" in result.stderr


def test_perf_map_contains_method_names(toolchain):
    command = [sys.executable, "-m", "domicile", "run", "--perf-map", toolchain.compile(HOT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.communicate()[0] == b"6769\n"
    names = Path(f"/tmp/perf-{process.pid}.map")
    try:
        assert "Program::Fibonacci" in [line.split(" ", 2)[2] for line in names.read_text().splitlines()]
    finally:
        names.unlink()


def test_native_crash_shows_managed_stack(toolchain):
    program = toolchain.compile(CRASH)
    in_managed_code, in_foreign_code = run_domicile("run", program), run_domicile("run", program, "foreign")
    assert in_managed_code.status == in_foreign_code.status == 134
    assert "Segmentation fault at address 0x100000.\n   at Program::Peek\n   at Program::Main" in in_managed_code.stderr
    assert "   at Program::Main" in in_foreign_code.stderr


def test_progress_shows_on_a_terminal_only(toolchain, tmp_path):
    program = toolchain.compile(TESTS / "programs/core_hello.cs")
    screen, terminal = pty.openpty()
    environment = {**os.environ, "DOMICILE_CACHE": str(tmp_path), "TERM": "xterm"}
    command = [sys.executable, "-m", "domicile", "run", program]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file:
            try:
                while chunk := file.read(65536):
                    shown += chunk
            except OSError:  # The terminal has been closed.
                pass
        assert process.stdout.read() == b"Hello, World!\n"
    assert b"compiling for the first time" in shown
    assert shown.endswith(b"\x1b[K")
    assert run_domicile("run", "--tier", "0", program).stderr == ""
