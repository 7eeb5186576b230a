// Arguments that do not fit in registers survive the thunks behind delegates and boxes, the callee's first
// compilation, its class's initializer, and collections.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

interface IWide { string Join(long a, long b, long c, long d, long e, long f, long g); }

struct Wide : IWide
{
    public string Join(long a, long b, long c, long d, long e, long f, long g) => Program.Join(a, b, c, d, e, f, g);
}

static class Late<T>
{
    static Late() { Console.WriteLine(Program.Join(9, 9, 9, 9, 9, 9, 9)); GC.Collect(); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static string Join(long a, long b, long c, long d, long e, long f, string g, string h) => $"{a + f} {g} {h}";
}

static class Program
{
    static volatile bool isDone;

    static void UnderCollections()
    {
        var collector = new Thread(() => { while (!isDone) { GC.Collect(0); Thread.Sleep(1); } });
        collector.Start();
        int wrong = 0;
        for (int i = 0; i < 20000; i++)
            if (Late<byte>.Join(i, 0, 0, 0, 0, 1, $"g{i}", $"h{i}") != $"{i + 1} g{i} h{i}") wrong++;
        isDone = true;
        collector.Join();
        Console.WriteLine($"{wrong} wrong");
    }

    public static string Join(long a, long b, long c, long d, long e, long f, long g) => $"{a} {b} {c} {d} {e} {f} {g}";
    static long Five(long a, long b, long c, long d, long e) => a + 10 * b + 100 * c + 1000 * d + 10000 * e;

    static void Main()
    {
        Func<long, long, long, long, long, long, long, string> open = Join, boxed = ((IWide)new Wide()).Join;
        Func<long, long, long, long, long, long> five = Five;
        Console.WriteLine($"{open(1, 2, 3, 4, 5, 6, 7)}, {boxed(7, 6, 5, 4, 3, 2, 1)}, {five(1, 2, 3, 4, 5)}");
        Console.WriteLine(Late<int>.Join(1, 2, 3, 4, 5, 6, new string('g', 3), new string('h', 3)));
        UnderCollections();
    }
}
