// Class initializers under races: one runs, the others wait, cycles do not deadlock, and a failure is kept.
using System;
using System.Threading;

static class Slow
{
    public static readonly int Value;
    static Slow() { Interlocked.Increment(ref Program.Runs); Thread.Sleep(30); GC.Collect(); Value = 42; }
}

static class Left { public static int Value; static Left() { Program.Both.SignalAndWait(); Value = Right.Value + 1; } }
static class Right { public static int Value; static Right() { Program.Both.SignalAndWait(); Value = Left.Value + 1; } }

static class Broken
{
    public static int Value = 1;
    static Broken() { Interlocked.Increment(ref Program.Runs); Thread.Sleep(20); throw new FormatException(new string('x', 3)); }
}

class Program
{
    public static int Runs;
    public static readonly Barrier Both = new(2);

    static string Race(int count, Func<int, object> body)
    {
        var results = new object[count];
        var threads = new Thread[count];
        for (int i = 0; i < count; i++) { int id = i; (threads[i] = new Thread(() => results[id] = body(id))).Start(); }
        foreach (Thread thread in threads) thread.Join();
        Array.Sort(results);
        return string.Join(" ", results);
    }

    static object Failure(int id)
    {
        try { return Broken.Value; }
        catch (TypeInitializationException e) { return e.InnerException.Message; }
    }

    static void Main()
    {
        Console.WriteLine($"{Race(6, _ => Slow.Value)} in {Runs} run");
        Console.WriteLine(Race(2, id => id == 0 ? Left.Value : Right.Value));
        Console.WriteLine(Race(3, Failure));
        GC.Collect();
        Console.WriteLine($"{Race(1, Failure)} in {Runs} runs");
    }
}
