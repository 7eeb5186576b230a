// Cases for test_collector.py, chosen by the argument.
using System;
using System.IO;
using System.Runtime;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

class Link { public Link Next; public object Payload; }
class Leak;
class Faulty { ~Faulty() => throw new FormatException(); }

static class Program
{
    static Link head;
    static GCHandle handle;
    static DependentHandle dependent;

    [MethodImpl(MethodImplOptions.NoInlining)] static void Step(Action action) => action();
    [MethodImpl(MethodImplOptions.NoInlining)] static void Throw() => throw new FormatException();
    static int Recurse(int depth) => Recurse(depth + 1) + Recurse(depth + 2);
    [InlineArray(1 << 18)] struct Megabyte { int element; }
    [MethodImpl(MethodImplOptions.AggressiveOptimization)] static int RecurseWidely(Span<int> outer) { Megabyte inner = default; return RecurseWidely(inner) + outer.Length; }
    [MethodImpl(MethodImplOptions.AggressiveOptimization)] static Exception RecurseToThrow() => throw RecurseToThrow();
    static long ResidentBytes() => long.Parse(File.ReadAllText("/proc/self/statm").Split(' ')[1]) * Environment.SystemPageSize;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Fill(int payloadBytes, long count = long.MaxValue)
    {
        while (count-- > 0)
        {
            byte[] payload = payloadBytes > 0 ? new byte[payloadBytes] : null;
            payload.AsSpan().Fill(1);
            head = new Link { Next = head, Payload = payload };
        }
    }

    static void Corrupt(long offset)
    {
        head = new Link();
        GC.Collect();
        object young = new Leak();
        Unsafe.As<object, nint>(ref head.Payload) = Unsafe.As<object, nint>(ref young) + (nint)offset;
        if (offset != 0) head.Next = head;
        GC.Collect(0);
    }

    static void Main(string[] args)
    {
        switch (args[0])
        {
            case "unbarriered": Corrupt(0); break;
            case "dangling": Corrupt(1L << 50); break;
            case "recurse": Recurse(0); break;
            case "recurse on a thread": new Thread(() => Recurse(0), 300_000).Start(); break;
            case "recurse with large frames": RecurseWidely(default); break;
            case "recurse before a throw": RecurseToThrow(); break;
            case "fill": Fill(0); break;
            case "fill with arrays": Fill(1_000_000); break;
            case "fill whatever happens":
                while (true) try { Fill(0); } catch (OutOfMemoryException) { }
            case "throw on a thread": new Thread(Throw).Start(); break;
            case "throw in a finalizer": Step(() => new Faulty()); GC.Collect(); GC.WaitForPendingFinalizers(); break;
            case "fail fast": Environment.FailFast("as asked"); break;
            case "settings": Console.WriteLine($"{GCSettings.IsServerGC} {GC.GetGCMemoryInfo().TotalAvailableMemoryBytes}"); break;
            case "recover":
                foreach (int payloadBytes in new[] { 0, 1_000_000, 100, 100_000_000, 20_000, 0 })
                    try { Fill(payloadBytes); }
                    catch (OutOfMemoryException e) { head = null; Console.WriteLine(e.Message); }
                break;
            case "fragment":  // Every block keeps some objects, so new ones have only the holes between them.
                for (int round = 0; round < 20; round++)
                {
                    Fill(0, 375_000);
                    Step(() => { for (Link link = head; link != null; link = link.Next) link.Next = link.Next?.Next; });
                }
                Console.WriteLine("done");
                break;
            case "compete":  // What a collection frees for one thread, the others may take first.
                Fill(2000, 28_000);
                for (int i = 0; i < 6; i++)
                    new Thread(() => { for (int j = 0; j < 2000; j++) head.Payload = new byte[j % 2 == 0 ? 300_000 : 4000]; }).Start();
                break;
            case "shrink":
                Fill(1000, 150_000);
                Fill(100_000, 1500);
                Console.WriteLine(ResidentBytes());
                head = null;
                GC.Collect();
                Console.WriteLine(ResidentBytes());
                break;
            case "leak":
                Step(() =>
                {
                    head = new Link { Payload = new object[] { new Leak() } };
                    handle = GCHandle.Alloc(new Link());
                    dependent = new DependentHandle(handle.Target, new Leak());
                });
                GC.Collect();
                head = null;
                GC.Collect();
                handle.Free();
                GC.Collect();
                break;
        }
    }
}
