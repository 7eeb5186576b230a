// What dies when: chains of dependent handles, critical finalizers, locked objects, and locals of finished calls.
using System;
using System.Collections.Generic;
using System.Runtime;
using System.Runtime.CompilerServices;
using System.Runtime.ConstrainedExecution;
using System.Threading;

class Ordinary { ~Ordinary() => Program.Order.Add('o'); }
class Critical : CriticalFinalizerObject { ~Critical() => Program.Order.Add('c'); }
class Twice { public static int Runs; ~Twice() => Runs++; }

class Program
{
    public static readonly List<char> Order = new();
    static readonly DependentHandle[] Chain = new DependentHandle[300];
    static object head;
    [ThreadStatic] static object perThread;

    [MethodImpl(MethodImplOptions.NoInlining)] static WeakReference Watch(Func<object> make) => new(make());

    static void Collect()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
    }

    static object MakeChain()
    {
        object link = head = new object();
        for (int i = 0; i < Chain.Length; i++) Chain[i * 7 % Chain.Length] = new DependentHandle(link, link = new object());
        return link;
    }

    static void ChainInOrder(bool isForwards)
    {
        var links = new object[1000];
        for (int i = 0; i < links.Length; i++) links[i] = new object();
        var table = new ConditionalWeakTable<object, object>();
        for (int i = 1; i < links.Length; i++)
        {
            int place = isForwards ? i : links.Length - i;
            table.Add(links[place - 1], links[place]);
        }
        object link = links[0];
        Array.Clear(links);
        GC.Collect();
        int length = 0;
        while (table.TryGetValue(link, out link)) length++;
        Console.WriteLine($"links in a table: {length}");
    }

    static void Main()
    {
        ChainInOrder(true);
        ChainInOrder(false);
        WeakReference tail = Watch(MakeChain);
        GC.Collect(0);
        Collect();
        Console.WriteLine($"a chain holds: {Watch(() => tail.Target != null ? "yes" : "no").Target}");
        head = null;
        Collect();
        Console.WriteLine($"and dies with its head: {tail.IsAlive} {Chain[7].TargetAndDependent}");

        Watch(() => new object[] { new Critical(), new Ordinary(), new Critical(), new Ordinary() });
        Collect();
        Console.WriteLine(string.Concat(Order));

        Watch(() => { var twice = new Twice(); GC.ReRegisterForFinalize(twice); return twice; });
        Watch(() => { var once = new Twice(); GC.SuppressFinalize(once); GC.ReRegisterForFinalize(once); return once; });
        Collect();
        Console.WriteLine($"finalizer runs: {Twice.Runs}");

        WeakReference locked = Watch(() => { var gate = new object(); Monitor.Enter(gate); return gate; });
        Collect();
        bool inherited = false;
        for (int i = 0; i < 1_000_000; i++) inherited |= Monitor.IsEntered(head = new object());
        Console.WriteLine($"a locked object dies, and its lock with it: {locked.IsAlive} {inherited}");

        foreach (int length in new[] { 0, 16, 1024, 100_000 })
        {
            WeakReference young = Watch(() => new byte[length]);
            GC.Collect();
            Console.WriteLine($"{length} bytes: {young.IsAlive}");
        }

        WeakReference departed = null;
        var thread = new Thread(() => departed = new WeakReference(perThread = new object()));
        thread.Start();
        thread.Join();
        for (int i = 0; i < 100 && departed.IsAlive; i++) { Thread.Sleep(i); Collect(); }
        Console.WriteLine($"thread statics end with their thread: {departed.IsAlive}");

        WeakReference literal = Watch(() => "literal"), type = Watch(() => typeof(Program));
        Collect();
        Console.WriteLine($"{literal.Target} {type.Target}");
    }
}
