using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Shop;

[Flags] public enum Size : byte { Small = 1, Large = 2 }

public struct Money : IComparable<Money>
{
    public long Cents;
    public Money(long cents) => Cents = cents;
    public static Money operator +(Money left, Money right) => new(left.Cents + right.Cents);
    public static Money operator *(int count, Money each) => new(count * each.Cents);
    public static implicit operator Money(string text) => new(long.Parse(text));
    public int CompareTo(Money other) => Cents.CompareTo(other.Cents);
}

/// <summary>Holds what a customer has chosen.</summary>
public class Cart : IDisposable
{
    public const int Limit = 9;
    public static int Opened;
    public string Owner { get; set; }
    public int Count { get; private set; }
    public bool IsDisposed;
    public object Note;
    public event Action<Cart, int> Changed;

    public Cart(string owner = "nobody") { Owner = owner; Opened++; }

    /// <summary>Adds <paramref name="count"/> items.</summary>
    public Cart Add(int count, Size size = Size.Large, decimal price = 1.5m)
    {
        Count += count;
        Note = $"{size} {price}";
        Changed?.Invoke(this, count);
        return this;
    }

    public string this[int row, string column] => $"{row}{column}";
    public void Dispose() => IsDisposed = true;
    public class Line { public static string Name => "line"; }
}

public static class Extensions
{
    public static string Label(this Cart cart, string prefix) => prefix + cart.Owner;
}

public static class Which
{
    public static string Number(byte x) => "byte";
    public static string Number(int x) => "int";
    public static string Number(long x) => "long";
    public static string Number(float x) => "float";
    public static string Number(double x) => "double";
    public static string Text(char x) => "char";
    public static string Text(object x) => "object";
    public static string Narrow(byte x, string y) => "byte";
    public static string Narrow(short x, string y) => "short";
    public static string Rest(string first, params int[] rest) => first + rest.Length;
    public static string Generic<T>(T value) => typeof(T).Name;
    public static string Items<T>(IEnumerable<T> values) => typeof(T).Name;
}

public static class Echo
{
    public static sbyte SByte(sbyte x) => x;
    public static ulong UInt64(ulong x) => x;
    public static float Single(float x) => x;
    public static double Double(double x) => x;
    public static char Char(char x) => x;
    public static bool Boolean(bool x) => x;
    public static string String(string x) => x;
    public static object Object(object x) => x;
    public static double? Nullable(double? x) => x;
    public static Money Money(Money x) => x;
    public static DateTimeOffset Offset(DateTimeOffset x) => x;
    public static int Total(Dictionary<string, List<int>> groups, (int, string) pair) => groups[pair.Item2][pair.Item1];
    public static bool Split(int whole, out int half, ref string text) { half = whole / 2; text += "!"; return whole % 2 == 0; }
}

public static class Numbers
{
    public static Memory<double> Kept;
    public static void Scale(Span<double> values, double by) { foreach (ref double each in values) each *= by; }
    public static double First(ReadOnlySpan<double> values) => values[0];
    public static void Negate(double[] values) { for (int i = 0; i < values.Length; i++) values[i] = -values[i]; }
    public static int Span(int from, int to) => to - from;
    public static double Last(double[] values) => values[^1];
    public static void Mark(double[] left, double[] right) { left[0] = 1; right[1] = 2; }
    public static void Double(double[] from, Span<double> to) { for (int i = 0; i < from.Length; i++) to[i] = 2 * from[i]; }
    public static void Around(double[] values, Action action) => action();
    public static void Edit(Dictionary<Guid, int[]> rows, Guid gone, Guid kept) { rows.Remove(gone); rows[kept][0] = 9; rows[Guid.Empty] = null; }
    public static void Swap(ISet<float> numbers) { numbers.Remove(0.1f); numbers.Add(3); }
    public static void Rows(int[][] rows) { foreach (int[] row in rows) row[0] = 9; }
    public static void Corner(int[,] grid) => grid[1, 2] = 7;
    public static void Touch() { using var pin = Kept.Pin(); Kept.Span[0] = 42; }
}

public class Sorter
{
    int[] items;
    public void Sort(int[] given) { items = given; Array.Sort(items); items = null; }
}

public interface IGreets { string Greet() => "hello"; }

public interface IMustGreet : IGreets
{
    abstract string IGreets.Greet();
    static abstract int Rank();
}

public static class Door
{
    public static string Knock(IGreets guest) => guest.Greet();
}

public interface IPricer
{
    string Name { get; }
    double Price(int count);
}

public abstract class Discount
{
    protected Discount(double rate) => Rate = rate;
    public double Rate { get; }
    public abstract bool TryApply(double price, out double reduced);
    public virtual string Describe() => "discount";
    public virtual void Fill(Span<int> cells) { }
}

public class OutOfStock : Exception
{
    public OutOfStock(string item, Exception cause) : base($"no {item}", cause) { }
}

public static class Till
{
    public static object Held;
    public static void OnExit(Action action) => AppDomain.CurrentDomain.ProcessExit += (_, _) => action();
    public static string QuoteNew(Type pricer) => Quote((IPricer)Activator.CreateInstance(pricer));
    public static string Quote(IPricer pricer) => pricer.Name + pricer.Price(2);
    public static string Use(Discount discount)
    {
        Span<int> cells = stackalloc int[2];
        discount.Fill(cells);
        return $"{discount.Describe()} {discount.TryApply(10, out double reduced)} {reduced} {cells[1]}";
    }

    public static int Apply(Func<int, int> function, int x) => function(x);
    public static string Catch(Action action) { try { action(); return null; } catch (Exception e) { return e.Message; } }
    public static void OnThread(Action action) { var thread = new Thread(() => action()); thread.Start(); thread.Join(); }
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Fail() => throw new OutOfStock("tea", new InvalidOperationException("why"));
    public static IEnumerable<int> Counting(Action done) { try { for (int i = 0; ; i++) yield return i; } finally { done(); } }

    static int arrived;
    public static bool Meet()
    {
        Interlocked.Increment(ref arrived);
        long end = Environment.TickCount64 + 60_000;
        while (Volatile.Read(ref arrived) < 2) if (Environment.TickCount64 > end) return false;
        return true;
    }

    public static volatile int Spins;
    public static void Spin() { while (true) Spins |= 1; }
    public static void StartThreads()
    {
        new Thread(Spin).Start();
        new Thread(() => Thread.Sleep(Timeout.Infinite)).Start();
    }
    public static void FailOnThread() { new Thread(() => throw new Exception("lost")).Start(); Thread.Sleep(Timeout.Infinite); }
    public static int Recurse(int depth) => Recurse(depth + 1) + Spins;
}

public static class Later
{
    public static volatile bool WasCancelled;
    public static async Task<int> Double(int x) { await Task.Yield(); return 2 * x; }
    public static async Task Fill(byte[] bytes, Task start) { await start; bytes[0] = 7; }
    public static async Task Borrow(byte[] bytes, List<int> items, ISet<int> set, Dictionary<int, int> map, Task start)
    {
        bytes[0] = 1; items.Add(1); set.Add(1); map.Add(1, 1);
        await start;
        bytes[0] = 0; items.Clear(); set.Clear(); map.Clear();
    }
    public static async ValueTask<int> FillSoon(byte[] bytes) { await Task.Delay(50); return bytes[0] = 7; }
    public static void FillBetween(byte[] bytes, ManualResetEventSlim entered, ManualResetEventSlim resumed)
    {
        entered.Set();
        resumed.Wait();
        bytes[0] = 7;
    }
    public static async ValueTask Fail() { await Task.Yield(); Till.Fail(); }
    public static Task Forever(CancellationToken token)
    {
        token.Register(() => WasCancelled = true);
        return new TaskCompletionSource().Task;
    }
    public static async IAsyncEnumerable<int> Count(int end) { for (int i = 0; i < end; i++) { await Task.Yield(); yield return i; } }
    public static async Task<int> Through(Func<int, Task<int>> step) { await Task.Yield(); return await step(20) + 1; }
}
