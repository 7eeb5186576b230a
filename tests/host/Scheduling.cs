// For the tests of the managers `tasks`, `sync`, `thread_pool` and `io`.
using System;
using System.Diagnostics;
using System.IO;
using System.Net.Sockets;
using System.Runtime.InteropServices;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

namespace Scheduling;

public class Account;

public class Ledger;

public static class Threads
{
    [ThreadStatic] static int visits;

    public static Thread Start(string name, ThreadStart body)
    {
        var thread = new Thread(body) { Name = name, IsBackground = true };
        thread.Start();
        return thread;
    }

    public static void Together(ThreadStart first, ThreadStart second)
    {
        Thread a = Start("a", first), b = Start("b", second);
        a.Join();
        b.Join();
    }

    public static string Try(string name, Action body)
    {
        try
        {
            string seen = null;
            Start(name, () => { body(); seen = $"{Thread.CurrentThread.Name} {++visits}"; }).Join();
            return seen;
        }
        catch (OutOfMemoryException refusal) { return refusal.Message; }
    }

    // Returns how many it could start, once they have all ended.
    public static int Bomb()
    {
        var (release, threads, count) = (new ManualResetEvent(false), new Thread[100_000], 0);
        try
        {
            for (; count < threads.Length; count++) threads[count] = Start(null, () => release.WaitOne());
        }
        catch (OutOfMemoryException) { }
        release.Set();
        for (int index = 0; index < count; index++) threads[index].Join();
        return count;
    }
}

public static class Races
{
    static int total, last;
    static long switches;
    static volatile bool flag;

    static void Add(int who)
    {
        total++;
        if (last != who) switches = switches * 31 + total;
        last = who;
    }

    static void Work(int who, int rounds)
    {
        for (int round = 0; round < rounds; round++) Add(who);
    }

    // The total, and a digest of where the threads changed places.
    public static string Count(int rounds)
    {
        Threads.Together(() => Work(1, rounds), () => Work(2, rounds));
        return $"{total} {switches}";
    }

    // The pool, timers, locks, the clock and chance, all in one story.
    public static string Story()
    {
        var (log, watch, tasks) = (new StringBuilder(), Stopwatch.StartNew(), new Task[4]);
        for (int index = 0; index < tasks.Length; index++)
        {
            char who = (char)('a' + index);
            tasks[index] = Task.Run(async () =>
            {
                for (int round = 0; round < 4; round++)
                {
                    Work(who, 50);
                    lock (log) log.Append(who);
                    await Task.Delay(Random.Shared.Next(1, 20));
                }
            });
        }
        Task.WaitAll(tasks);
        return $"{log} {total} {switches} {watch.ElapsedTicks}";
    }

    public static void SpinOnAFlag() => Threads.Together(() => { while (!flag) { } }, () => { Thread.Sleep(5); flag = true; });

    public static string Letters()
    {
        var (letters, count) = (new char[6], 0);
        void Write(char letter)
        {
            for (int round = 0; round < 3; round++) { letters[count++] = letter; Thread.Yield(); }
        }
        Threads.Together(() => Write('a'), () => Write('b'));
        return new string(letters);
    }

    public static void Starve()
    {
        Threads.Start("hog", () => { while (true) total++; });
        while (true) total++;
    }

    [DllImport("libc")] static extern int pipe(int[] ends);
    [DllImport("libc")] static extern nint read(int descriptor, byte[] buffer, nint count);
    [DllImport("libc")] static extern nint write(int descriptor, byte[] buffer, nint count);
    [DllImport("libc")] static extern int close(int descriptor);

    public static int BlockInForeignCode()
    {
        var (ends, buffer) = (new int[2], new byte[1]);
        pipe(ends);
        Threads.Together(() => read(ends[0], buffer, 1), () => { Thread.Sleep(5); write(ends[1], new byte[] { 42 }, 1); });
        close(ends[0]);
        close(ends[1]);
        return buffer[0];
    }
}

public static class Waits
{
    public static readonly AutoResetEvent Bell = new(false);

    static Action<Action> Guard(string kind, object instance)
    {
        var (gate, mutex) = (new Lock(), new Mutex());
        return kind switch
        {
            "monitor" => body => { lock (instance) body(); },
            "lock" => body => { lock (gate) body(); },
            _ => body => { mutex.WaitOne(); try { body(); } finally { mutex.ReleaseMutex(); } },
        };
    }

    // Returns what each thread was told. Without `crossed` they take the two in the same order.
    public static string TakeBoth(string kind, bool crossed)
    {
        var (first, second, holding, told) = (Guard(kind, new Account()), Guard(kind, new Ledger()), 0, "");
        void Take(Action<Action> outer, Action<Action> inner)
        {
            try
            {
                outer(() =>
                {
                    Interlocked.Increment(ref holding);
                    while (crossed && Volatile.Read(ref holding) < 2) Thread.Yield();
                    Thread.Sleep(20);
                    inner(() => { });
                });
            }
            catch (ThreadInterruptedException broken) { told += broken.Message; }
        }
        Threads.Together(() => Take(first, second), () => Take(crossed ? second : first, crossed ? first : second));
        return told;
    }

    public static void JoinUnderLock()
    {
        var account = new Account();
        lock (account) Threads.Start("child", () => { try { lock (account) { } } catch (ThreadInterruptedException) { } }).Join();
    }

    class Slow
    {
        public static readonly object Gate = new Account();
    }

    class Initialized
    {
        public static int Value;

        static Initialized()
        {
            Bell.Set();
            try { lock (Slow.Gate) Value = 1; } catch (ThreadInterruptedException) { Value = 2; }
        }
    }

    public static int InitializeUnderLock()
    {
        lock (Slow.Gate)
        {
            var other = Threads.Start("initializing", () => _ = Initialized.Value);
            Bell.WaitOne();
            while ((other.ThreadState & System.Threading.ThreadState.WaitSleepJoin) == 0) Thread.Yield();
            return Read();
        }
    }

    [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
    static int Read() => Initialized.Value;

    public static int PingPong(int rounds)
    {
        var (ping, pong, count) = (new AutoResetEvent(false), new AutoResetEvent(false), 0);
        Threads.Together(
            () => { for (int round = 0; round < rounds; round++) { ping.Set(); pong.WaitOne(); } },
            () => { for (; count < rounds; count++) { ping.WaitOne(); pong.Set(); } });
        return count;
    }
}

public static class Pool
{
    public static int Sum(int count, Action<int> tell)
    {
        var (tasks, sum) = (new Task[count], 0);
        for (int index = 0; index < count; index++)
        {
            int number = index;
            tasks[index] = Task.Run(async () => { await Task.Yield(); tell(number); Interlocked.Add(ref sum, number); });
        }
        Task.WaitAll(tasks);
        return sum;
    }

    // How many work items ran at once, at most, when `wanted` tried to.
    public static int Crowd(int wanted, int patience)
    {
        ThreadPool.SetMaxThreads(64, 64);
        ThreadPool.SetMinThreads(wanted, 1);
        var (gate, inside, most, done) = (new object(), 0, 0, new CountdownEvent(wanted));
        for (int index = 0; index < wanted; index++)
            ThreadPool.QueueUserWorkItem(_ =>
            {
                lock (gate)
                {
                    most = Math.Max(most, ++inside);
                    if (most == wanted) Monitor.PulseAll(gate); else Monitor.Wait(gate, patience);
                    inside--;
                }
                done.Signal();
            });
        done.Wait();
        return most;
    }

    public static void SleepOnThePool(int milliseconds, Action then) =>
        ThreadPool.QueueUserWorkItem(_ => { Thread.Sleep(milliseconds); then(); });

    static int Deeper(int depth) => Deeper(depth + 1) + Deeper(depth + 2);

    public static void Fail(bool overflows)
    {
        ThreadPool.QueueUserWorkItem(_ => throw new InvalidOperationException($"nobody catches {(overflows ? Deeper(0) : 0)}"));
        Thread.Sleep(Timeout.Infinite);
    }
}

// Each calls `tell` from the code that has awaited the operation.
public static class Operations
{
    public static async Task<int> Timer(Action tell)
    {
        await Task.Delay(1);
        tell();
        return 7;
    }

    public static async Task<int> File(string path, Action tell)
    {
        using var file = System.IO.File.OpenHandle(path, options: FileOptions.Asynchronous);
        var buffer = new byte[1];
        await RandomAccess.ReadAsync(file, buffer, 0);
        tell();
        return buffer[0];
    }

    public static Task<int> Handle(Action tell)
    {
        var done = new TaskCompletionSource<int>();
        ThreadPool.RegisterWaitForSingleObject(new AutoResetEvent(true), (_, _) => { tell(); done.SetResult(7); }, null, -1, true);
        return done.Task;
    }

    public static async Task<int> Receive(int descriptor, Action tell)
    {
        using var socket = new Socket(new SafeSocketHandle(descriptor, false));
        var buffer = new byte[1];
        await socket.ReceiveAsync(buffer.AsMemory());
        tell();
        return buffer[0];
    }
}
