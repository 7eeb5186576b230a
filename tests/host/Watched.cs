// Does what a debugger or a listener would want to know of.
using System;
using System.Diagnostics;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Threading;

public static class Watched
{
    static readonly ManualResetEvent arrived = new(false), release = new(false);
    static volatile bool isOver;
    static Thread waiter, spinner;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Fail() => throw new InvalidOperationException("on purpose é😀");

    public static string Trace()
    {
        try { Fail(); }
        catch (InvalidOperationException error) { return error.StackTrace; }
        return null;
    }

    public static string Talk()
    {
        Debugger.Log(3, "orders", "é😀");
        Debugger.Log(0, null, null);
        Debugger.Break();
        return $"{Debugger.IsAttached} {Debugger.IsLogging()}";
    }

    public static string NameOfNewThread(string given)
    {
        string seen = null;
        var thread = new Thread(() => seen = Thread.CurrentThread.Name) { Name = given };
        thread.Start();
        thread.Join();
        return seen;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Wait(int depth)
    {
        if (depth > 0) return Wait(depth - 1) + 1;
        arrived.Set();
        return release.WaitOne() ? 0 : 1;
    }

    static void Spin()
    {
        arrived.Set();
        while (!isOver) { }
    }

    public static void Begin()
    {
        (waiter = new Thread(() => Wait(2)) { Name = "waiter" }).Start();
        arrived.WaitOne();
        arrived.Reset();
        (spinner = new Thread(Spin) { Name = "spinner" }).Start();
        arrived.WaitOne();
    }

    public static void End()
    {
        isOver = true;
        release.Set();
        waiter.Join();
        spinner.Join();
    }

    public static void Load(byte[] content) => Assembly.Load(content);
}
