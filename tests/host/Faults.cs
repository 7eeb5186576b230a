using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.RegularExpressions;
using System.Threading;
using System.Threading.Tasks;

public static class Faults
{
    public static int Finallies, Catches;
    static long sink;

    public static int Ping(int value) => value + 1;

    public static void TightLoop() { while (true) { } }

    public static void CountedLoop()
    {
        double x = 1;
        for (int i = 0; i < int.MaxValue; i++) x = Math.Sin(x) + i;
        sink = (long)x;
    }

    public static void NestedLoops()
    {
        var cells = new int[1000];
        for (long round = 0; round < long.MaxValue; round++)
            for (int i = 0; i < cells.Length; i++) cells[i] += i;
    }

    public static void Sleep() => Thread.Sleep(Timeout.Infinite);

    public static void WaitForTask() => new TaskCompletionSource().Task.Wait();

    public static void Deadlock()
    {
        object first = new(), second = new();
        using var both = new Barrier(2);
        new Thread(() => { lock (second) { both.SignalAndWait(); lock (first) { } } }) { IsBackground = true }.Start();
        lock (first) { both.SignalAndWait(); lock (second) { } }
    }

    public static void CatchAllRetry()
    {
        while (true)
        {
            try { TightLoop(); }
            catch { Catches++; }
            finally { Finallies++; }
        }
    }

    public static void RetryThroughReflection()
    {
        while (true)
        {
            try { typeof(Faults).GetMethod(nameof(TightLoop)).Invoke(null, null); }
            catch (TargetInvocationException) { Catches++; }
        }
    }

    public static void LoopingFinally()
    {
        try { TightLoop(); }
        finally { while (true) { try { TightLoop(); } catch { Catches++; } } }
    }

    public static void CatchInsideFinally()
    {
        try { TightLoop(); }
        finally { Finallies += Parse("x") + 1; }
    }

    public static void CatchInFinallyItself()
    {
        try { TightLoop(); }
        finally
        {
            try { int.Parse("x"); }
            catch (FormatException) { Finallies++; }
            Finallies++;
        }
    }

    public static void CatchInRunningFinally()
    {
        try { }
        finally
        {
            try { TightLoop(); }
            catch { Catches++; }
        }
    }

    public static void CallInFinally(Action callback)
    {
        try { TightLoop(); }
        finally { callback(); Finallies++; }
    }

    public static void LoopInTasks()
    {
        while (true) new Task(() => { Finallies++; TightLoop(); }).RunSynchronously();
    }

    public static Task Resumed;

    static async Task Resume(Task signal, Action work)
    {
        await signal;
        try { work(); }
        catch { Catches++; }
    }

    static async void Forget(Task task) => await task;

    static void Continue(Action work)
    {
        var signal = new TaskCompletionSource();
        Forget(Resumed = Resume(signal.Task, work));
        signal.SetResult();
    }

    public static void LoopInContinuation() => Continue(TightLoop);

    public static void HogInContinuation() => Continue(HeapHog);

    public static void CollectForever()
    {
        while (true) GC.Collect();
    }

    static int Parse(string text)
    {
        try { return int.Parse(text); }
        catch (FormatException) { return 0; }
    }

    public static void RunawayRegex() => Regex.IsMatch(new string('a', 60) + "!", "^(a+)+$");

    public static void LoopInMonitor() { lock (new object()) TightLoop(); }

    public static void LoopInLock() { lock (new Lock()) TightLoop(); }

    public static void LoopInWriteLock()
    {
        new ReaderWriterLockSlim().EnterWriteLock();
        TightLoop();
    }

    public static void LoopAroundLocks()
    {
        var (monitor, scope) = (new object(), new Lock());
        while (true)
        {
            lock (monitor) sink += Ping(1);
            lock (scope) sink += Ping(2);
        }
    }

    static class Endless
    {
        static Endless() => TightLoop();
        public static void Touch() { }
    }

    public static void LoopInInitializer() => Endless.Touch();

    public static void LoopInFramework() => new Random().GetItems([1, 2], 100).ToList().RemoveAll(new SpinLocker().Wait);

    class SpinLocker
    {
        public bool Wait(int unused) { Thread.SpinWait(int.MaxValue); return false; }
    }

    public static void HeapHog()
    {
        var kept = new List<byte[]>();
        while (true)
        {
            try { kept.Add(new byte[1 << 20]); }
            catch (OutOfMemoryException) { Catches++; return; }
        }
    }

    public static unsafe void NativeHog()
    {
        var kept = new List<nint>();
        try { while (true) kept.Add((nint)NativeMemory.Alloc(1 << 20)); }
        finally { foreach (var block in kept) NativeMemory.Free((void*)block); }
    }

    public static void ThreadBomb()
    {
        while (true) new Thread(Sleep) { IsBackground = true }.Start();
    }

    public static void ForkBomb()
    {
        while (true)
        {
            try { new Thread(ForkBomb) { IsBackground = true }.Start(); }
            catch (OutOfMemoryException) { }
        }
    }

    public static void StartSpinners(int count)
    {
        while (count-- > 0) new Thread(() => { Thread.Sleep(500); TightLoop(); }) { IsBackground = true }.Start();
    }

    public static int Recursion(int depth)
    {
        try { return Recursion(depth + 1) + depth.ToString().Length; }
        catch { Catches++; return 0; }
    }

    public static void Recursion() => Recursion(0);

    static int RecursionWithCleanUp(int depth)
    {
        Finallies--;
        try { return RecursionWithCleanUp(depth + 1) + 1; }
        finally { CleanUp(); }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void CleanUp() => Finallies += Parse("1");

    public static void RecursionWithCleanUp() => RecursionWithCleanUp(0);

    public static void RecursionThroughSort() => new List<int> { 2, 1 }.Sort((_, _) => { RecursionThroughSort(); return 0; });

    public static void RecursionWithBuffers()
    {
        Span<byte> buffer = stackalloc byte[300_000];
        RecursionWithBuffers();
        sink += buffer[(int)sink & 7];
    }

    [InlineArray(300_000)]
    struct Large { byte first; }

    public static void RecursionWithLargeFrames()
    {
        Large large = default;
        RecursionWithLargeFrames();
        sink += large[(int)sink & 7];
    }

    public static async Task RecursionInAsync() => await RecursionInAsync();

    public static void RecursionInLock() { lock (new object()) Recursion(); }

    public static void Exit()
    {
        try { Environment.Exit(3); }
        finally { Finallies++; }
    }

    public static void FailFast() => Environment.FailFast("giving up");

    public static void ThrowOnThread()
    {
        var thread = new Thread(() => throw new InvalidOperationException("nobody catches this"));
        thread.Start();
        thread.Join();
    }

    public static void SleepFor(int milliseconds) => Thread.Sleep(milliseconds);

    public static void CallOnce(Action callback)
    {
        try { callback(); }
        catch { Catches++; }
    }

    public static void CallForever(Action callback)
    {
        while (true)
        {
            try { callback(); }
            catch { }
        }
    }
}
