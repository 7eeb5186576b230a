using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

struct Point { public double X, Y; }

[StructLayout(LayoutKind.Sequential, Pack = 1)]
struct Packet { public byte Tag; public long Value; }

struct Span3 { public Point Start; public long A, B; }

static unsafe class Counter
{
    static int total;
    static Timer timer;

    sealed class Finalizable { ~Finalizable() => Interlocked.Increment(ref total); }

    [UnmanagedCallersOnly(EntryPoint = "counter_add", CallConvs = [typeof(CallConvCdecl)])]
    static int Add(int amount) => Interlocked.Add(ref total, amount);

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)], EntryPoint = "counter_angle")]
    static double Angle(Point point) => Math.Atan2(point.Y, point.X);

    [UnmanagedCallersOnly(EntryPoint = "counter_unpack")]
    static Span3 Unpack(Packet* packet, long register) => new() { Start = { X = packet->Tag }, A = packet->Value, B = register };

    [UnmanagedCallersOnly(EntryPoint = "counter_call")]
    static int Call(delegate* unmanaged<int, int> callback) => callback(20) + 1;

    [UnmanagedCallersOnly(EntryPoint = "counter_greet")]
    static void Greet(byte* name)
    {
        Console.WriteLine($"Hello, {Marshal.PtrToStringUTF8((nint)name)}");
        AppDomain.CurrentDomain.ProcessExit += (_, _) => Console.WriteLine("exit");
    }

    // Leaves behind every kind of thread that a shutdown must end.
    [UnmanagedCallersOnly(EntryPoint = "counter_churn")]
    static int Churn()
    {
        var kept = new List<int[]>();
        for (var i = 0; i < 100_000; i++) kept.Add(new int[100]);
        _ = new Finalizable();
        GC.Collect();
        GC.WaitForPendingFinalizers();
        timer = new Timer(_ => { }, null, 1, 1);
        new Thread(() => Thread.Sleep(Timeout.Infinite)).Start();
        new Thread(() => { while (true) GC.KeepAlive(new byte[500]); }).Start();
        return Task.Run(() => kept.Count).Result;
    }
}
