// A thread's states, its misuse, interrupts at each kind of wait, small stacks, and threads that C code starts.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

unsafe class Program
{
    [DllImport("libc")] static extern int pthread_create(nint* thread, nint attributes, delegate* unmanaged<nint, nint> routine, nint argument);
    [DllImport("libc")] static extern int pthread_join(nint thread, nint* result);
    static Thread foreign;
    static readonly Mutex Forgotten = new();

    [UnmanagedCallersOnly] static nint TakesMutex(nint unused) => Forgotten.WaitOne() ? 1 : 0;

    [UnmanagedCallersOnly]
    static nint Entered(nint count)
    {
        foreign = Thread.CurrentThread;
        var texts = new List<string>();
        for (int i = 0; i < count; i++) texts.Add(i.ToString());
        GC.Collect();
        Console.WriteLine($"foreign: {foreign.IsBackground} {foreign.IsAlive}");
        return texts[^1].Length;
    }

    static void Attempt(Action action)
    {
        try { action(); Console.WriteLine("done"); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name}: {e.Message.Split('\r', '\n')[0]}"); }
    }

    static void Interrupt(Action wait)
    {
        var thread = new Thread(() => Attempt(wait));
        thread.Start();
        while ((thread.ThreadState & ThreadState.WaitSleepJoin) == 0) Thread.Yield();
        thread.Interrupt();
        thread.Join();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Descend() => RuntimeHelpers.TryEnsureSufficientExecutionStack() ? Descend() + 1 : 0;

    static void Main()
    {
        Thread main = Thread.CurrentThread;
        Console.WriteLine($"{main.ThreadState} {main.Priority} {main.ManagedThreadId == Environment.CurrentManagedThreadId}");
        var thread = new Thread(() => Attempt(() => Thread.Sleep(0))) { IsBackground = true, Priority = ThreadPriority.Lowest };
        Console.WriteLine($"{thread.ThreadState} {thread.Priority}");
        Attempt(thread.Join);
        thread.Interrupt();
        thread.Start();
        thread.Join();
        Attempt(thread.Start);
        Attempt(() => thread.Priority = ThreadPriority.Normal);
        Attempt(() => main.Priority = (ThreadPriority)9);

        main.Interrupt();
        Attempt(GC.WaitForPendingFinalizers);

        object gate = new();
        var never = new ManualResetEvent(false);
        Interrupt(() => never.WaitOne());
        Interrupt(() => WaitHandle.WaitAny([never, never]));
        Interrupt(main.Join);
        Interrupt(() => { lock (gate) try { Monitor.Wait(gate); } finally { Console.WriteLine(Monitor.IsEntered(gate)); } });
        lock (gate) Interrupt(() => Monitor.Enter(gate));
        Attempt(() => Monitor.Exit(gate));
        Attempt(() => WaitHandle.WaitAll([never, never], 0));
        Attempt(() => new Mutex().ReleaseMutex());
        Attempt(() => WaitHandle.SignalAndWait(new Mutex(), never));
        Attempt(() => WaitHandle.SignalAndWait(new Semaphore(1, 1), never));
        Console.WriteLine(WaitHandle.SignalAndWait(never, never, 0, false));

        thread = new Thread(() => Console.WriteLine(Descend() > 100), 400_000);
        thread.Start();
        thread.Join();

        nint handle, result;
        pthread_create(&handle, 0, &Entered, 12345);
        pthread_join(handle, &result);
        Console.WriteLine($"{result} {foreign.Join(Timeout.Infinite)}");
        pthread_create(&handle, 0, &TakesMutex, 0);
        pthread_join(handle, &result);
        Attempt(() => Forgotten.WaitOne());

        int largestId = 0;
        for (int i = 0; i < 300; i++)
        {
            thread = new Thread(() => largestId = Math.Max(largestId, Environment.CurrentManagedThreadId));
            thread.Start();
            thread.Join();
            if (i % 20 == 0) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        }
        Console.WriteLine($"ids are reused: {largestId < 150}");
        Interlocked.MemoryBarrierProcessWide();
    }
}
