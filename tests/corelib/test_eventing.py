"""`EventSource` events and `JitInfo` counters, as read by the program itself."""

import shutil

from domicile.shim.sdk import write_runtime_config
from support.harness import TESTS, assert_same_output, run_domicile

WITHOUT_LISTENER = """
using System;
using System.Diagnostics.Tracing;
using System.Reflection;

Source.Log.Tick();
Console.WriteLine(Source.Log.IsEnabled());

sealed class Source : EventSource
{
    public static readonly Source Log = new();
    public void Tick() => WriteEvent(1);

    protected override void Dispose(bool disposing)
    {
        Console.WriteLine("disposed");
        var flags = BindingFlags.NonPublic | BindingFlags.Instance;
        Console.WriteLine(typeof(EventSource).GetField("m_completelyInited", flags).GetValue(this));
    }
}
"""

JIT_INFO_SOURCE = """
using System;
using System.Runtime;
using System.Runtime.CompilerServices;
using System.Threading;

static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)] static int Here(int n) => n + 1;
    [MethodImpl(MethodImplOptions.NoInlining)] static int There(int n) => n + 2;

    static (long Methods, long Bytes, long Ticks) Read(bool mine) =>
        (JitInfo.GetCompiledMethodCount(mine), JitInfo.GetCompiledILBytes(mine),
         JitInfo.GetCompilationTime(mine).Ticks);

    static void Main()
    {
        Read(true);
        var before = Read(true);
        Here(1);
        var after = Read(true);
        var other = new Thread(() => There(1));
        other.Start();
        other.Join();
        long elsewhere = Read(false).Methods - Read(true).Methods;
        Console.Write($"{after.Methods - before.Methods} {after.Bytes - before.Bytes} ");
        Console.WriteLine(after.Ticks > before.Ticks);
        Console.WriteLine(elsewhere >= 2);
    }
}
"""


def test_listener_receives_events_by_default(toolchain, on_dotnet):
    program = toolchain.compile(TESTS / "applications/events/Events.cs")
    expected = on_dotnet(program)
    assert "Sold" in expected.stdout
    assert_same_output(run_domicile("run", program), expected)


def test_application_can_disable_event_sources(toolchain, on_dotnet, tmp_path):
    program = shutil.copy(toolchain.compile(TESTS / "applications/events/Events.cs"), tmp_path)
    write_runtime_config(program, {"System.Diagnostics.Tracing.EventSource.IsSupported": False})
    expected = on_dotnet(program)
    assert "Sold" not in expected.stdout
    assert_same_output(run_domicile("run", program), expected)


def test_sources_without_a_listener_are_disposed_but_never_initialized(toolchain, on_dotnet):
    program = toolchain.compile(WITHOUT_LISTENER)
    assert on_dotnet(program).stdout == "False\ndisposed\nTrue\n"
    assert run_domicile("run", program).stdout == "False\ndisposed\nFalse\n"


def test_jit_info_counts_only_methods_compiled_in_current_run(toolchain, tmp_path):
    program = toolchain.compile(JIT_INFO_SOURCE, "-optimize")
    assert run_domicile("run", "--tier", "0", program, DOMICILE_CACHE=tmp_path).stdout == "1 4 True\nTrue\n"
    assert run_domicile("run", "--tier", "0", program, DOMICILE_CACHE=tmp_path).stdout == "0 0 False\nFalse\n"
