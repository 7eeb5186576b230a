// Mutexes with names. With an argument, the program is the other process of a test in test_named_mutexes.py.
using System;
using System.Threading;

static class Program
{
    static void Show(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action()}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name}"); }
    }

    static void OnThread(Action action)
    {
        var thread = new Thread(action.Invoke);
        thread.Start();
        thread.Join();
    }

    static void Obey(string name)
    {
        using var mutex = new Mutex(false, name, out bool isNew);
        Console.WriteLine($"new: {isNew}");
        while (Console.ReadLine() is string command)
            Show(command, () => { if (command != "release") return mutex.WaitOne(command == "try" ? 0 : -1); mutex.ReleaseMutex(); return true; });
    }

    static void Main(string[] arguments)
    {
        if (arguments is [var shared]) { Obey(shared); return; }
        string name = "libs_named_mutexes." + Environment.ProcessId;
        using (Mutex first = new(true, name, out bool isNew), second = new(true, @"Local\" + name, out bool isNewAgain))
        {
            Console.WriteLine($"{isNew} {isNewAgain} {Mutex.TryOpenExisting(@"Global\" + name, out _)}");
            Show("again", () => second.WaitOne(0));
            first.ReleaseMutex();
            OnThread(() => Show("held", () => second.WaitOne(70)));
            OnThread(() => Show("not the owner", () => { first.ReleaseMutex(); return true; }));
            OnThread(() => Show("interrupted", () => { Thread.CurrentThread.Interrupt(); return first.WaitOne(); }));
            Show("with another", () => WaitHandle.WaitAny([first, new Mutex()]));
            Show("signal and wait", () => WaitHandle.SignalAndWait(first, second));
            second.ReleaseMutex();

            int count = 0;
            var threads = new Thread[3];
            foreach (ref var thread in threads.AsSpan())
                (thread = new(() =>
                {
                    using var own = Mutex.OpenExisting(name);
                    for (int i = 0; i < 200; i++) { own.WaitOne(); int seen = count; Thread.Yield(); count = seen + 1; own.ReleaseMutex(); }
                })).Start();
            foreach (var thread in threads) thread.Join();
            Console.WriteLine(count);

            OnThread(() => first.WaitOne());
            Show("abandoned", () => WaitHandle.WaitAny([first], 0));
        }
        Show("closed", () => Mutex.OpenExisting(name));
        using (new Mutex(true, name, new NamedWaitHandleOptions { CurrentUserOnly = true }, out bool isNew))
            Console.WriteLine($"{isNew} {Mutex.TryOpenExisting(name, out _)}");
        foreach (var bad in new[] { "a/b", @"a\b", @"Global\", "..", new string('x', 256) })
            Show("bad name", () => new Mutex(false, bad));
    }
}
