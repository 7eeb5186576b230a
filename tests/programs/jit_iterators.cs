// State machines: iterators with nested finally blocks, early disposal and faults, and async methods resumed by hand.
using System;
using System.Collections;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

record Tree<T>(Tree<T> Left, T Value, Tree<T> Right) : IEnumerable<T>
{
    public IEnumerator<T> GetEnumerator()
    {
        if (Left is not null) foreach (T item in Left) yield return item;
        yield return Value;
        if (Right is not null) foreach (T item in Right) yield return item;
    }

    IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();
}

struct Countdown(int from) : IDisposable
{
    public int Current { get; private set; } = from + 1;
    public Countdown GetEnumerator() => this;
    public bool MoveNext() => --Current > 0;
    public void Dispose() => Console.Write($"disposed at {Current} ");
}

// Suspends whoever awaits it until Main resumes them, all on one thread.
class Pause : INotifyCompletion
{
    public static readonly Queue<Action> Waiting = new();
    public Pause GetAwaiter() => this;
    public bool IsCompleted => false;
    public void OnCompleted(Action resume) => Waiting.Enqueue(resume);
    public void GetResult() { }
}

class Program
{
    static void Say(object text) => Console.Write(text + " ");

    static IEnumerable<int> Guarded(int failAt)
    {
        try
        {
            for (int i = 0; i < 3; i++)
                try
                {
                    if (i == failAt) throw new InvalidOperationException("fault");
                    yield return i;
                    if (failAt == 9) yield break;
                }
                finally { Say($"inner{i}"); }
        }
        finally { Say("outer"); }
    }

    static IEnumerable<(T, U)> Zip<T, U>(IEnumerable<T> left, IEnumerable<U> right)
    {
        using IEnumerator<T> a = left.GetEnumerator();
        using IEnumerator<U> b = right.GetEnumerator();
        while (a.MoveNext() && b.MoveNext()) yield return (a.Current, b.Current);
    }

    static async ValueTask<long> Add(long a, long b)
    {
        if (b % 2 == 0) await new Pause();
        return checked(a + b);
    }

    static async IAsyncEnumerable<long> Sums(long sum)
    {
        try { for (int i = 1; i <= 4; i++) yield return sum = await Add(sum, i); }
        finally { await new Pause(); Say("sums closed"); }
    }

    static async Task Consume(string name, long start)
    {
        try { await foreach (long sum in Sums(start)) Say($"{name}{sum - start}"); }
        catch (OverflowException) { await new Pause(); Say($"{name} overflowed"); }
    }

    static void Main()
    {
        foreach (int failAt in new[] { -1, 1, 9 })
        {
            try { foreach (int i in Guarded(failAt)) Say(i); }
            catch (Exception e) when (e.Message is var message && message.Length > 0) { Say(message); }
            Console.WriteLine();
        }
        IEnumerable<int> twice = Guarded(-1);
        foreach (int i in twice) foreach (int j in twice) { Say($"{i}{j}"); if (j == 1) break; }
        IEnumerator<int> unstarted = twice.GetEnumerator();
        unstarted.Dispose();
        Console.WriteLine(unstarted.MoveNext());
        try { unstarted.Reset(); } catch (NotSupportedException) { Say("no reset"); }

        var tree = new Tree<string>(new(new(null, "a", null), "b", null), "c", new(null, "d", null));
        foreach (var (letter, number) in Zip(tree, Guarded(-1))) Say(letter + number);
        foreach (object item in (IEnumerable<object>)tree) Say(item);
        foreach (double item in (IEnumerable)new Tree<double>(null, 1.5, new(null, 2.5, null))) Say(item);
        foreach (int n in new Countdown(5)) { Say(n); if (n == 3) break; }
        Console.WriteLine();

        Task first = Consume("p", 0), second = Consume("q", long.MaxValue - 3);
        while (Pause.Waiting.TryDequeue(out Action resume)) resume();
        Console.WriteLine($"{first.Status} {second.Status}");
    }
}
