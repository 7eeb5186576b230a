// Structs of each size and register class through direct, virtual, generic, delegate and pointer calls; and aliasing.
using System;
using System.Runtime.CompilerServices;

interface IShape<T> { T Next(int step); }

struct Empty : IShape<Empty> { public Empty Next(int n) => this; public override string ToString() => "empty"; }
struct Three : IShape<Three> { public byte A, B; public sbyte C; public Three Next(int n) => new() { A = (byte)(B + n), B = (byte)(A + 200), C = (sbyte)(C - n) }; public override string ToString() => $"{A} {B} {C}"; }
struct Floats : IShape<Floats> { public float X, Y, Z; public Floats Next(int n) => new() { X = Y + n, Y = Z + 0.5f, Z = X - n }; public override string ToString() => $"{X} {Y} {Z}"; }
struct IntFloat : IShape<IntFloat> { public int I; public float F; public IntFloat Next(int n) => new() { I = I - n, F = F + n / 4f }; public override string ToString() => $"{I} {F}"; }
struct DoubleByte : IShape<DoubleByte> { public double D; public byte B; public DoubleByte Next(int n) => new() { D = D + B, B = (byte)(B + n) }; public override string ToString() => $"{D} {B}"; }
struct Single1 : IShape<Single1> { public double D; public Single1 Next(int n) => new() { D = D * 2 + n }; public override string ToString() => $"{D}"; }
struct Text : IShape<Text> { public short N; public string S; public Text Next(int n) => new() { N = (short)(N - n), S = S + n }; public override string ToString() => $"{N} {S}"; }
struct Wide : IShape<Wide> { public byte Tag; public Int128 V; public Wide Next(int n) => new() { Tag = (byte)n, V = (V << 9) + n }; public override string ToString() => $"{Tag} {(ulong)(V >> 64)} {(ulong)V}"; }
struct Pair<A, B> : IShape<Pair<A, B>> where A : IShape<A> where B : IShape<B>
{
    public A First;
    public B Second;
    public Pair<A, B> Next(int n) => new() { First = First.Next(n), Second = Second.Next(n + 1) };
    public override string ToString() => $"({First.ToString()}; {Second.ToString()})";
}

class Relay<T> where T : IShape<T>
{
    public static T Shared;
    public T Field;
    public virtual T Pass(T value) => value.Next(1);
}

class LoudRelay<T> : Relay<T> where T : IShape<T>
{
    public override T Pass(T value) => base.Pass(value.Next(2));
}

struct Big { public long A, B, C, D; public override string ToString() => $"{A} {B} {C} {D}"; }

unsafe class Program
{
    static Big global;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static T Direct<T>(T value) where T : IShape<T> => value.Next(3);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static T Crowded<T>(int a, double b, T c, long d, float e, T f, byte g, short h, T i, double j, int k) where T : IShape<T> =>
        (k > 0 ? i : k < 0 ? f : c).Next(a + (int)b + (int)d + (int)e + g + h + (int)j);

    static void Tour<T>() where T : struct, IShape<T>
    {
        Relay<T> relay = new LoudRelay<T>();
        Func<T, T> open = Direct, bound = relay.Pass;
        delegate*<T, T> pointer = &Direct<T>;
        T value = pointer(bound(open(relay.Pass(Direct(default(T))))));
        for (int k = -1; k <= 1; k++)
            value = Crowded(1, 2, value, 3, 4, value.Next(5), 6, -7, value.Next(8), 9, k);
        var array = new T[3];
        array[1] = relay.Field = Relay<T>.Shared = ((IShape<T>)value).Next(4);
        Func<int, T> boxedTarget = array[1].Next;
        Console.WriteLine($"{Unsafe.SizeOf<T>()}: {boxedTarget(1).ToString()} / {relay.Field.Equals(Relay<T>.Shared)} {array[0].Equals(array[2])}");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static Big Reverse(in Big x) { Big r; r.A = x.D; r.B = x.C; r.C = x.B; r.D = x.A; return r; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Spoil(Big copy) { global.A = -1; copy.B = -2; return copy.A; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static Big FailHalfway(bool fail) { Big r = default; r.A = 99; if (fail) throw new InvalidOperationException(); return r; }

    static long Both(Big before, long _, Big after) => before.A * 1000 + after.A;

    static void Main()
    {
        Tour<Empty>(); Tour<Three>(); Tour<Floats>(); Tour<IntFloat>(); Tour<DoubleByte>(); Tour<Single1>(); Tour<Text>(); Tour<Wide>();
        Tour<Pair<Three, Three>>(); Tour<Pair<Empty, Single1>>(); Tour<Pair<Single1, IntFloat>>(); Tour<Pair<Floats, Three>>();
        Tour<Pair<Pair<Text, Floats>, Pair<DoubleByte, Text>>>();

        var big = new Big { A = 1, B = 2, C = 3, D = 4 };
        big = Reverse(big);
        global = big;
        global = Reverse(global);
        Console.WriteLine($"{big} / {global} / {Spoil(global)} / {global}");
        try { big = FailHalfway(true); } catch (InvalidOperationException) { Console.WriteLine(big); }
        try { global = FailHalfway(true); } catch (InvalidOperationException) { Console.WriteLine(global); }
        Console.WriteLine(Both(big, big.A++, big));
        Big other = new() { A = 7 };
        for (int i = 0; i < 3; i++) (big, other) = (other, big);
        Console.WriteLine($"{big} / {other} / {(big.A > 5 ? Reverse(big) : other)}");
    }
}
