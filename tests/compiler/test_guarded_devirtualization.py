"""Devirtualized call sites must stay correct when the target differs from the profiled one."""

from support.harness import assert_same_output, run_domicile

PROGRAM = """
using System;
using System.Linq;
using System.Runtime.CompilerServices;
interface IShape { long Area(long scale); }
struct Square(long side) : IShape { public long Area(long scale) => side * side * scale; }
class Strip : IShape { public virtual long Area(long scale) => 100 / scale; }
class Wide : Strip { public override long Area(long scale) => 7; }
static class Program
{
    static long Negate(long x) => -x;
    static long Add(this string text, long x) => text.Length + x;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Mix(IShape shape, Strip strip, Func<long, long> closed, Func<long, long> open, long x)
        => shape.Area(x) + strip.Area(x) + closed(x) + open(x);

    static void Show(Func<long> f)
    {
        try { Console.WriteLine(f()); } catch (Exception e) { Console.WriteLine(e.GetType().Name); }
    }

    static void Main(string[] args)
    {
        IShape[] shapes = { new Square(3), new Strip(), new Wide(), null };
        Func<long, long>[] functions =
            { x => x + args.Length, Negate, "abc".Add, new Wide().Area, shapes[0].Area, null };
        var strip = new Strip();
        Show(() => Enumerable.Range(1, 20000).Sum(x => Mix(shapes[x & 1], strip, functions[0], functions[1], x)));
        foreach (var f in functions.Append(functions[0] + functions[1]).Append(functions[1] + functions[0]))
            for (int i = 0; i < 8; i++) Show(() => Mix(shapes[i % 4], (Strip)shapes[1 + i / 4], f, f, i));
        Show(() => Mix(shapes[0], null, Negate, Negate, 1));
    }
}
"""


def test_failed_guard_falls_back_to_virtual_call(toolchain, on_dotnet, tmp_path):
    program = toolchain.compile(PROGRAM)
    training = run_domicile("warm", "--dump", "Program::Mix", program, DOMICILE_CACHE=tmp_path)
    optimized = training.stderr.partition("===== Program::Mix (optimized)")[2].partition("define ")[2]
    assert "sdiv" in optimized  # Strip.Area was inlined, which requires the profile.
    assert_same_output(training, on_dotnet(program))
    assert_same_output(run_domicile("run", program, DOMICILE_CACHE=tmp_path), on_dotnet(program))


ENVIRONMENT = """
int refusals = 0;
for (int i = 0; i < 5000; i++)
    try { System.Array.ConvertAll(["PATH"], System.Environment.GetEnvironmentVariable); } catch { refusals++; }
System.Console.Write(refusals);
"""


def test_hot_delegate_called_by_framework_is_access_checked(toolchain):
    program = toolchain.compile(ENVIRONMENT)
    for command in ("warm", "run"):
        assert run_domicile(command, "--deny", "environment", program).stdout == "5000"
