// C# that needs no `unsafe`, and that the standard's rules alone would reject.
using System;
using System.Collections.Generic;
using System.Diagnostics.CodeAnalysis;
using System.Numerics;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

[InlineArray(4)] public struct Four<T> { T first; }
public readonly record struct Money(decimal Amount) { public string Currency { get; init; } }
public struct Counter { int count; [UnscopedRef] public ref int Count => ref count; public readonly int Peek() => count; }
public interface IReader { ReadOnlySpan<char> Next(scoped ReadOnlySpan<char> separators); }

public ref struct Reader(ReadOnlySpan<char> text) : IReader, IDisposable
{
    ReadOnlySpan<char> rest = text;
    public ref int Position;
    public ref readonly int Limit;
    public Reader(ref int position, in int limit) : this(default) { Position = ref position; Limit = ref limit; }
    public ReadOnlySpan<char> Next(scoped ReadOnlySpan<char> separators) => rest = rest[rest.IndexOfAny(separators)..];
    public readonly bool Has(ReadOnlySpan<char> part) => rest.StartsWith(part);
    public bool TryTake(out ReadOnlySpan<char> all) { all = rest; return true; }
    public void Reset(ReadOnlySpan<char> text) => rest = text;
    public void Dispose() { }
}

public class Order(int seed)
{
    readonly Money total = new(1) { Currency = "EUR" };
    readonly Func<int> next = () => seed++;
    static readonly Guid Id = Guid.NewGuid();
    public ref readonly Money Total => ref total;
    public override string ToString() => $"{total.Amount} {Id.ToString()} {next()} {seed}";
}

public static class Safe
{
    delegate ReadOnlySpan<int> Choice(scoped ReadOnlySpan<int> keys, ReadOnlySpan<int> values);

    static int Sum(params ReadOnlySpan<int> items) => items.Length;
    static ref T Larger<T>(ref T a, ref T b) where T : IComparable<T> => ref a.CompareTo(b) > 0 ? ref a : ref b;
    static T Twice<T>(T n) where T : INumber<T> { Func<T, T> abs = T.Abs; return abs(n + n * T.One); }
    static ReadOnlySpan<char> First<T>(ref T reader) where T : IReader, allows ref struct => reader.Next(stackalloc char[] { ',', ';' });
    static int Kind<T>(T value) where T : allows ref struct => value is null ? 0 : typeof(T) == typeof(int) ? 1 : 2;
    static string Name<T>(Func<T> get) where T : Exception => get()?.Message;

    static int Stack<T>(int n, T item) where T : unmanaged
    {
        Span<long> either = n < 10 ? stackalloc long[n] : new long[n];
        Span<int> mixed = stackalloc int[] { 1, n > 0 ? n : 2, 3 }, constant = stackalloc int[] { 1, 2, 3, 4 };
        Span<byte> bytes = stackalloc byte[] { 1, 2, 3, 4, 5 }, same = stackalloc byte[] { 7, 7, 7 }, some = stackalloc byte[n];
        Span<Guid> ids = stackalloc Guid[] { Guid.Empty, Guid.NewGuid() };
        Span<T> any = stackalloc T[n], three = stackalloc T[] { item, item, default };
        return either.Length + Sum(mixed) + Sum(constant) + Sum(stackalloc int[n + 1]) + bytes[0] + same[0] + some.Length + ids.Length + any.Length + three.Length;
    }

    static ReadOnlySpan<byte> Text() => "hello"u8;
    static ReadOnlySpan<int> Table() => [1, 2, 3];
    static int Indexed(int i) { ReadOnlySpan<byte> digits = "0123456789"u8; return digits[i] + digits[i + 1]; }

    static int Inline(int i, in Four<string> names)
    {
        Four<int> four = default;
        four[0] = four[2] = four[i] = four[^1];
        foreach (ref int item in four) for (int round = 0; round < i; round++) item++;
        foreach (string name in names) try { i += name.Length; } finally { i += (i + 1).ToString().Length; }
        return Sum(four[1..3]) + Sum(i, i, i) + Sum(i) + names[0].Length + names[3].Length;
    }

    static List<int> Spread(int a, int[] b) => [a, .. b, 3];
    static async Task<int> Later(int a) => Sum(a, a) + await Task.FromResult(a);

    static ReadOnlySpan<char> Read(string text)
    {
        Span<char> scratch = stackalloc char[4];
        using (var near = new Reader(scratch)) near.Has("a");
        var far = new Reader(text);
        if (far.Has(scratch) && far.TryTake(out var all)) return all;
        far.Reset(text.AsSpan(1));
        return First(ref far).IsEmpty ? default : far.Next(scratch);
    }

    static ReadOnlySpan<int> Choose(int[] values, int key)
    {
        Choice choice = (scoped ReadOnlySpan<int> keys, ReadOnlySpan<int> all) => all[keys[0]..];
        static ReadOnlySpan<int> Local(scoped ReadOnlySpan<int> keys, ReadOnlySpan<int> all) => all;
        return Local([key], choice([key, key], values));
    }

    static ref int Counted(Counter[] counters) => ref Larger(ref counters[0].Count, ref counters[1].Count);
    static int Typed(int n) => __refvalue(__makeref(n), int);
}
