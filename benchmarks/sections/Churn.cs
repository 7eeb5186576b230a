// Allocates objects of mixed sizes over a live set that is slowly replaced. Arguments: live megabytes, total gigabytes.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.InteropServices;

sealed class Entry(Entry next, object payload)
{
    public readonly Entry Next = next;
    public readonly object Payload = payload;
}

static class Program
{
    const int EntriesPerChain = 8, BytesPerChain = 1570, SurvivalOdds = 32, ChainsPerTick = 64;
    static ulong state = 0x9E3779B97F4A7C15;
    static Entry sink;

    static uint Next()
    {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        return (uint)(state >> 32);
    }

    // By bytes, small, medium and large objects have about equal shares.
    static Entry Chain()
    {
        Entry chain = null;
        for (int i = 0; i < EntriesPerChain; i++)
        {
            uint kind = Next() % 4096, size = Next();
            chain = new Entry(chain, kind switch
            {
                < 3 => new byte[8192 + size % 120_000],
                < 40 => new long[128 + size % 768],
                < 300 => new object[16 + size % 64],
                _ => new int[size % 16],
            });
        }
        return chain;
    }

    [DllImport("libc")] static extern int getrusage(int who, ref long usage);

    static long PeakBytes()
    {
        Span<long> usage = stackalloc long[18];
        getrusage(0, ref usage[0]);
        return usage[4] << 10;
    }

    static double Megabytes(long bytes) => bytes / (double)(1 << 20);

    static void Main(string[] args)
    {
        var live = new Entry[(long.Parse(args[0]) << 20) / BytesPerChain];
        long chains = (long)(double.Parse(args[1]) * (1 << 30)) / BytesPerChain, halfwayPeak = 0;
        for (int i = 0; i < live.Length; i++) live[i] = Chain();
        var pauses = new List<double>();
        int collections = GC.CollectionCount(0);
        TimeSpan paused = GC.GetTotalPauseDuration();
        var clock = Stopwatch.StartNew();
        for (long i = 0; i < chains; i++)
        {
            sink = Chain();
            if (i % SurvivalOdds == 0) live[Next() % live.Length] = sink;
            if (i == chains / 2) halfwayPeak = PeakBytes();
            if (i % ChainsPerTick != 0 || collections == GC.CollectionCount(0)) continue;
            collections = GC.CollectionCount(0);
            pauses.Add((GC.GetTotalPauseDuration() - paused).TotalMilliseconds);
            paused = GC.GetTotalPauseDuration();
        }
        double seconds = clock.Elapsed.TotalSeconds, marking = double.MaxValue;
        long peak = PeakBytes();
        for (int i = 0; i < 5; i++)
        {
            clock.Restart();
            GC.Collect();
            marking = Math.Min(marking, clock.Elapsed.TotalMilliseconds);
        }
        if (pauses.Count == 0) pauses.Add(0);
        pauses.Sort();
        void Report(string name, double value) => Console.WriteLine(FormattableString.Invariant($"{name}={value:F2}"));
        Report("Whole run, s", seconds);
        Report("Peak memory at halfway, MB", Megabytes(halfwayPeak));
        Report("Peak memory at the end, MB", Megabytes(peak));
        Report("Median pause, ms", pauses[pauses.Count / 2]);
        Report("99th percentile pause, ms", pauses[pauses.Count * 99 / 100]);
        Report("Longest pause, ms", pauses[^1]);
        Report("Forced full collection, ms", marking);
        GC.KeepAlive(live);
    }
}
