// Uses memory in every way that a domain pays for.
using System;
using System.Buffers;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

public static unsafe class Hogs
{
    static readonly List<object> kept = new();
    static readonly List<Thread> threads = new();
    static readonly ManualResetEvent release = new(false);
    static nint blocks;
    static WeakReference pooled;

    public static int Count;

    public static void Heap(int size)
    {
        var arrays = new List<byte[]>();
        for (Count = 0; ; Count++) arrays.Add(new byte[size]);
    }

    public static void Keep(int megabytes)
    {
        for (int i = 0; i < megabytes; i++) kept.Add(new byte[1 << 20]);
    }

    public static void Drop() => kept.Clear();

    public static void Churn(int megabytes)
    {
        var recent = new object[64];
        for (int i = 0; i < megabytes * 1024; i++) recent[i % 64] = new byte[1000];
    }

    static void* Allocate(string how, nuint size) => how switch
    {
        "Alloc" => NativeMemory.Alloc(size),
        "AllocZeroed" => NativeMemory.AllocZeroed(size / 8, 8),
        "AlignedAlloc" => NativeMemory.AlignedAlloc(size, 64),
        "Realloc" => NativeMemory.Realloc(null, size),
        _ => (void*)Marshal.AllocHGlobal((nint)size),
    };

    // The blocks form a chain, so that the heap has no part in it.
    public static void Native(string how, int size, int most)
    {
        for (Count = 0; Count < most; Count++)
        {
            var block = (nint*)Allocate(how, (nuint)size);
            (*block, blocks) = (blocks, (nint)block);
        }
    }

    public static void FreeNative()
    {
        while (blocks != 0)
        {
            nint block = blocks;
            blocks = *(nint*)block;
            NativeMemory.Free((void*)block);
        }
    }

    public static bool Shuffle(int seed)
    {
        var random = new Random(seed);
        var live = new nint[3000];
        for (int step = 0; step < 30_000; step++)
        {
            int i = random.Next(live.Length);
            nuint size = (nuint)random.Next(1, 40) * 16;
            if (live[i] != 0 && *(int*)live[i] != i) return false;
            if (random.Next(3) == 0)
            {
                NativeMemory.Free((void*)live[i]);
                live[i] = 0;
                continue;
            }
            bool isNew = live[i] == 0;
            live[i] = (nint)(i % 2 == 0 ? NativeMemory.Realloc((void*)live[i], size) : NativeMemory.AlignedRealloc((void*)live[i], size, 16));
            if (isNew) *(int*)live[i] = i;
        }
        foreach (nint block in live) NativeMemory.Free((void*)block);
        return true;
    }

    sealed class Owner
    {
        readonly void* block = NativeMemory.Alloc(1 << 20);
        ~Owner() => NativeMemory.Free(block);
    }

    public static void LeaveToFinalizers(int megabytes)
    {
        for (int i = 0; i < megabytes; i++) new Owner();
    }

    [DllImport("libc")] static extern void free(void* block);

    public static void LetCFree(int count)
    {
        for (int i = 0; i < count; i++) free(NativeMemory.Alloc(1000));
    }

    public static void Threads()
    {
        for (Count = 0; ; Count++)
        {
            var thread = new Thread(() => release.WaitOne());
            thread.Start();
            threads.Add(thread);
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Descend(int depth, ManualResetEvent arrived)
    {
        byte* room = stackalloc byte[4096];
        if (depth > 0) return Descend(depth - 1, arrived) + room[depth % 4096];
        arrived.Set();
        release.WaitOne();
        return 0;
    }

    public static void DeepThread(int megabytes)
    {
        var arrived = new ManualResetEvent(false);
        var thread = new Thread(() => { try { Descend(256 * megabytes, arrived); } finally { arrived.Set(); } });
        thread.Start();
        threads.Add(thread);
        arrived.WaitOne();
    }

    public static void EndThreads()
    {
        release.Set();
        foreach (var thread in threads) thread.Join();
        threads.Clear();
        release.Reset();
    }

    public static void Pool()
    {
        byte[] buffer = ArrayPool<byte>.Shared.Rent(1 << 20);
        ArrayPool<byte>.Shared.Return(buffer);
        pooled = new WeakReference(buffer);
    }

    public static bool IsPooled => pooled.IsAlive;

    public static long Available => GC.GetGCMemoryInfo().TotalAvailableMemoryBytes;

    public static int CollectionsAsked(int times)
    {
        int before = GC.CollectionCount(2);
        for (int i = 0; i < times; i++) GC.Collect();
        return GC.CollectionCount(2) - before;
    }
}
