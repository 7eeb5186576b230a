using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static Trace;

interface IMix { long Mix(long x); }

static class Shared<T>
{
    public static T Value;
    public static T[] Items;
    public static T[,] Grid;
    public static Box<T> Box;
}

sealed class Box<T>
{
    public T Value;
    public Box(T value) => Value = value;
}

struct Pair<A, B> : IMix
{
    public A F0;
    public B F1;
    public long Mix(long x) => (x * 31 + Bits(F0)) * 31 + Bits(F1);
}

[StructLayout(LayoutKind.Explicit)]
struct Union : IMix
{
    [FieldOffset(0)] public long F0;
    [FieldOffset(0)] public int F1;
    [FieldOffset(4)] public ushort F2;
    [FieldOffset(7)] public sbyte F3;
    public long Mix(long x) { F2 += (ushort)x; return x ^ F0; }
}

[InlineArray(8)] struct Eight<T> { T first; }

class Twig : Node
{
    public Twig(long x) : base(x) { }
    public override long Mix(long x) => base.Mix(x + 1) ^ 5;
    public override T Pick<T>(T a, T b) => b;
}

sealed class Leaf : Twig
{
    public Leaf(long x) : base(x) { if ((x & 15) == 7) Shared<Node>.Value = this; }
    public override int Size => 3;
    public override Node Other() { Shared<Node>.Value = this; return Next ?? this; }
}

sealed class Bud<T> : Node, IMix
{
    public T Extra;
    public Bud(long x, T extra) : base(x) => Extra = extra;
    public override int Size => Unsafe.SizeOf<T>();
    public override Node Other() => new Twig(Size) { Next = this };
    long IMix.Mix(long x) => x - Bits(Extra);
}

sealed class Failure : FormatException
{
    public long Code;
    public Failure(long code) : base("") => Code = code;
}

static class Trace
{
    public const string Text = "The quick brown fox jumps over a lazy dog";
    public static ulong Hash;
    static object garbage;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static bool Note(long x) { Hash = (Hash ^ (ulong)x ^ Hash >> 32) * 1099511628211; return (Hash >> 40 & 1) == 0; }

    // Which NaN an operation gives is not defined.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long BitsOf(double x) => x != x ? 1 : BitConverter.DoubleToInt64Bits(x);

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Bits<T>(T x) => (object)x switch
    {
        null => 0, sbyte n => n, byte n => n, short n => n, ushort n => n, char n => n, int n => n, uint n => n,
        long n => n, ulong n => (long)n, nint n => n, nuint n => (long)n, float n => BitsOf(n), double n => BitsOf(n),
        string s => s.Length, Node n => n.Digest(), IMix m => m.Mix(1),
        Failure f => f.Code, OverflowException => 2, DivideByZeroException => 3, NullReferenceException => 4,
        IndexOutOfRangeException => 5, InvalidCastException => 6, ArgumentException => 7, ArrayTypeMismatchException => 8,
        InvalidOperationException => 9, _ => 10,
    };

    public static T Id<T>(T x) where T : allows ref struct => x;
    [MethodImpl(MethodImplOptions.NoInlining)] public static T Far<T>(T x) where T : allows ref struct => x;
    public static long Doubled(long x) { x += x; x += x; x += x; return x + x; }
    public static T Boxed<T>(T x) => (T)(object)x;
    public static T Reboxed<T>(T x) => (T)Far<object>(x);
    public static T Read<T>(in T x) => x;
    public static void Swap<T>(ref T a, ref T b) { T t = a; a = b; b = t; }
    public static long Constrained<T>(ref T x, long n) where T : IMix => x.Mix(n);
    public static T Apply<T>(Func<T> f) => f();

    // What has been freed by mistake is soon overwritten.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Collect()
    {
        if (Runner.IsTraining) return;
        GC.Collect(0);
        for (int i = 0; i < 200; i++) garbage = i % 2 == 0 ? new Twig(i) : new long[i % 9];
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static unsafe void Reset<T>(delegate*<long, T> make, long x)
    {
        Shared<T>.Value = make(x);
        Shared<T>.Box = new(make(~x));
        Shared<T>.Items = new T[140];
        Shared<T>.Grid = new T[2, 140];
        for (int i = 0; i < 140; i++) Shared<T>.Grid[i & 1, i] = Shared<T>.Items[i] = make((x = x * 5 + i - 9) >> (i & 1) * 56);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Digest<T>()
    {
        Note(Bits(Shared<T>.Value));
        Note(Bits(Shared<T>.Box.Value));
        foreach (T item in Shared<T>.Items) Note(Bits(item));
        foreach (T item in Shared<T>.Grid) Note(Bits(item));
    }
}

static unsafe class Runner
{
    // With an argument, each program runs until it is hot, on inputs that are narrower than those of the real run.
    public static bool IsTraining;
    static readonly long[] inputs =
        [3, 5, 139, 1, -2, 7, -77, 1000003, 70, int.MaxValue, -1, 0, long.MinValue, 255, 141, 0x123456789abcdef, int.MinValue, 16];

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Run(int number, delegate*<long, long, int, long> program)
    {
        Hash = 0;
        for (int i = 0; i < inputs.Length; i += 3)
        {
            World.Reset(inputs[i]);
            for (int round = 0; round < (IsTraining && i == 0 ? 3200 : 1); round++)
                try { Note(program(inputs[i], inputs[i + 1], (int)inputs[i + 2])); }
                catch (Exception e) { Note(Bits(e)); }
            World.Digest();
        }
        Console.WriteLine(number.ToString() + " " + Hash.ToString());
    }
}
