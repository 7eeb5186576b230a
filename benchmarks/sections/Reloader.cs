// Loads each plugin that is named into a collectible context, calls it, and collects until the context has gone.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference Visit(string path)
    {
        var context = new AssemblyLoadContext("plugin", isCollectible: true);
        context.LoadFromAssemblyPath(path).GetType("Rules").GetMethod("Run").CreateDelegate<Func<int, int>>()(10);
        context.Unload();
        return new WeakReference(context, trackResurrection: true);
    }

    static void Main(string[] paths)
    {
        var times = new List<double>();
        foreach (string path in paths)
        {
            var clock = Stopwatch.StartNew();
            WeakReference context = Visit(path);
            for (int tries = 0; context.IsAlive; tries++)
            {
                if (tries == 100) throw new InvalidOperationException("The context does not unload.");
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
            times.Add(clock.Elapsed.TotalMilliseconds);
        }
        times.Sort();
        Console.WriteLine(FormattableString.Invariant($"median={times[times.Count / 2]:F4}"));
    }
}
