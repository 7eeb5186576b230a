// The GC class and GCSettings report what has really happened.
using System;
using System.Runtime;
using System.Runtime.CompilerServices;

class Program
{
    static object kept, sink;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Keep(int count)
    {
        var arrays = new byte[count][];
        for (int i = 0; i < count; i++) arrays[i] = new byte[i % 100 == 0 ? 100_000 : 1000];
        kept = arrays;
    }

    static bool IsNear(long actual, long expected) => Math.Abs(actual - expected) < expected / 10;

    static void Attempt(Action action)
    {
        try { action(); Console.WriteLine("done"); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name}: {e.Message}"); }
    }

    static void Main()
    {
        Console.WriteLine($"{GC.MaxGeneration} {GCSettings.IsServerGC} {GCSettings.LatencyMode}");
        long baseline = GC.GetTotalMemory(true), mine = GC.GetAllocatedBytesForCurrentThread(), all = GC.GetTotalAllocatedBytes(true);
        Keep(10_000);
        Console.WriteLine($"{IsNear(GC.GetAllocatedBytesForCurrentThread() - mine, 20_000_000)} {IsNear(GC.GetTotalAllocatedBytes(true) - all, 20_000_000)}");
        Console.WriteLine(IsNear(GC.GetTotalMemory(true) - baseline, 20_000_000));
        GCMemoryInfo info = GC.GetGCMemoryInfo(GCKind.FullBlocking);
        Console.WriteLine($"{info.Generation} {info.Index == GC.CollectionCount(0)} {info.Concurrent} {IsNear(info.PromotedBytes, 20_000_000)}");
        Console.WriteLine($"{info.HeapSizeBytes >= info.PromotedBytes} {info.TotalCommittedBytes >= info.HeapSizeBytes}");
        Console.WriteLine($"{info.MemoryLoadBytes > 0} {info.HighMemoryLoadThresholdBytes < info.TotalAvailableMemoryBytes * 2}");
        Console.WriteLine($"{info.PauseDurations[0] > TimeSpan.Zero} {GC.GetTotalPauseDuration() >= info.PauseDurations[0]}");
        kept = null;
        Console.WriteLine(GC.GetTotalMemory(true) - baseline < 1_000_000);

        mine = GC.GetAllocatedBytesForCurrentThread();
        Console.WriteLine(GC.GetAllocatedBytesForCurrentThread() - mine);
        int young = GC.CollectionCount(0), full = GC.CollectionCount(2);
        sink = new object();
        Console.WriteLine($"{GC.GetGeneration(sink)} {GC.GetGeneration("literal")}");
        GC.Collect(0);
        GC.Collect();
        GC.Collect();
        Console.WriteLine($"{GC.GetGeneration(sink)} {GC.CollectionCount(0) - young} {GC.CollectionCount(2) - full}");

        Console.WriteLine($"{GC.TryStartNoGCRegion(40_000_000)} {GCSettings.LatencyMode}");
        young = GC.CollectionCount(0);
        for (int i = 0; i < 30_000; i++) sink = new byte[1000];
        Console.WriteLine(GC.CollectionCount(0) - young);
        Attempt(GC.EndNoGCRegion);
        Attempt(GC.EndNoGCRegion);
        GCSettings.LatencyMode = GCLatencyMode.Batch;
        Console.WriteLine(GCSettings.LatencyMode);
        GCSettings.LargeObjectHeapCompactionMode = GCLargeObjectHeapCompactionMode.CompactOnce;
        GC.Collect();
        Console.WriteLine(GCSettings.LargeObjectHeapCompactionMode);

        full = GC.CollectionCount(2);
        for (int i = 0; i < 20; i++) GC.AddMemoryPressure(100_000_000);
        GC.RemoveMemoryPressure(2_000_000_000);
        Console.WriteLine($"{GC.AllocateUninitializedArray<int>(5000, pinned: true).Length} {GC.AllocateArray<string>(3)[2] == null}");
        Attempt(() => sink = new long[int.MaxValue]);
    }
}
