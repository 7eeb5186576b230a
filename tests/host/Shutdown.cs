// Work that is still pending when a domain closes, or when Main returns.
using System;
using System.IO;
using System.Runtime.Loader;
using System.Threading;

public static class Shutdown
{
    public static void OnExit(Action action) => AppDomain.CurrentDomain.ProcessExit += (_, _) => action();
    public static void OnUnloading(Action action) => AssemblyLoadContext.Default.Unloading += _ => action();
    public static void PrintOnExit(string text) => OnExit(() => Console.WriteLine(text));
    public static void BlockOnExit() => OnExit(() => Thread.Sleep(Timeout.Infinite));
    public static void ThrowOnExit() => OnExit(() => throw new IOException("disk full"));
    public static void StartEndlessThread() => new Thread(() => Thread.Sleep(Timeout.Infinite)).Start();
    public static bool IsCallerAlive() => Thread.CurrentThread.IsAlive;

    public static int FillHeap()
    {
        var blocks = new byte[1 << 16][];
        int count = 0;
        try
        {
            while (true) blocks[count++] = new byte[1 << 20];
        }
        catch (OutOfMemoryException)
        {
            return count;
        }
    }

    public static void Main(string[] arguments)
    {
        if (arguments[0] == "endless") StartEndlessThread();
        if (arguments[0] == "fill") Console.WriteLine(FillHeap() > 100);
        var mainThread = Thread.CurrentThread;
        new Thread(() => { mainThread.Join(); Environment.ExitCode = 7; }).Start();
    }
}
