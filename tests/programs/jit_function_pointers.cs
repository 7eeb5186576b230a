// Function pointers: managed and unmanaged, in fields, arrays and generics, and structs across the C boundary.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

struct Mixed { public double D; public int I; }
struct Triple { public float X, Y, Z; }
struct Large { public long A, B, C; }
struct Quotient { public long Whole, Rest; }

interface IMaker { static abstract string Make(); }
struct Maker : IMaker { public static string Make() => "made"; }

class Late
{
    static Late() => Console.WriteLine("Late is initialised");
    public static int Value() => 8;
}

unsafe class Program
{
    static delegate*<int, int, int> stored;

    static int Add(int a, int b) => a + b;
    static int Subtract(int a, int b) => a - b;
    static string Name<T>(T value) => typeof(T).Name + " " + value;
    static ref int Larger(ref int a, ref int b) => ref a > b ? ref a : ref b;
    static void Split(in Large value, out long sum) => sum = value.A + value.B + value.C;
    static sbyte Narrow(int x) => (sbyte)x;
    static int Throw(int a, int b) => throw new ArgumentException("through calli");
    static delegate*<int, int, int> Choose(bool add) => add ? &Add : &Subtract;
    static R Apply<T, R>(delegate*<T, R> function, T value) => function(value);
    static string Through<T>() where T : IMaker { delegate*<string> make = &T.Make; return make(); }

    [UnmanagedCallersOnly] static int Compare(void* a, void* b) => *(int*)b - *(int*)a;
    [UnmanagedCallersOnly] static Mixed Blend(Triple t, Mixed m) => new() { D = m.D + t.X + t.Y, I = m.I + (int)t.Z };
    [UnmanagedCallersOnly] static Triple Spread(Large l, float f) => new() { X = l.A + f, Y = l.B, Z = l.C };

    // The registers run out in the middle of q, which must then go to the stack whole, while f still gets one.
    [UnmanagedCallersOnly(CallConvs = new[] { typeof(CallConvCdecl) })]
    static Large Spill(sbyte a, ushort b, int c, long d, Quotient q, int f, double g) =>
        new() { A = a + b + c + d, B = q.Whole * 100 + q.Rest, C = f + (long)g };

    [UnmanagedCallersOnly]
    static int Contained(int x)
    {
        try { return 10 / x; } catch (DivideByZeroException) { return -1; }
    }

    delegate int Binary(int a, int b);

    static void Main()
    {
        var table = new delegate*<int, int, int>[] { &Add, &Subtract, Choose(true), Choose(false) };
        foreach (var entry in table) Console.Write(entry(7, 2) + " ");
        stored = &Add;
        nint before = (nint)stored;
        for (int i = 0, sum = 0; i < 50000; i++) sum = stored(sum, i);
        Console.WriteLine($"{before == (nint)table[0]} {before == (nint)table[1]} {((delegate*<int, int, int>)before)(1, 2)}");
        Console.WriteLine($"{Apply<int, string>(&Name, 1)}, {Apply<string, string>(&Name, "s")}, {Apply<int, sbyte>(&Narrow, 200)}, {Through<Maker>()}");

        int x = 3, y = 4;
        delegate*<ref int, ref int, ref int> larger = &Larger;
        larger(ref x, ref y) = 40;
        delegate*<in Large, out long, void> split = &Split;
        split(new Large { A = 1, B = 2, C = y }, out long total);
        Console.WriteLine(total);
        stored = &Throw;
        try { stored(0, 0); } catch (ArgumentException e) { Console.WriteLine(e.Message); }
        delegate*<int> late = &Late.Value;
        Console.WriteLine("pointer taken");
        Console.WriteLine(late());

        delegate* unmanaged<Triple, Mixed, Mixed> blend = &Blend;
        delegate* unmanaged<Large, float, Triple> spread = &Spread;
        delegate* unmanaged[Cdecl]<sbyte, ushort, int, long, Quotient, int, double, Large> spill = &Spill;
        delegate* unmanaged<int, int> contained = &Contained;
        Mixed mixed = blend(spread(spill(-1, 65535, 3, 4, new Quotient { Whole = 5, Rest = 6 }, 7, 8.5), 0.25f), new Mixed { D = 0.5, I = 1 });
        Console.WriteLine($"{mixed.D} {mixed.I} {contained(5)} {contained(0)}");

        nint libc = NativeLibrary.Load("libc.so.6");
        var divide = (delegate* unmanaged<long, long, Quotient>)NativeLibrary.GetExport(libc, "ldiv");
        var sort = (delegate* unmanaged<void*, nuint, nuint, delegate* unmanaged<void*, void*, int>, void>)NativeLibrary.GetExport(libc, "qsort");
        var absolute = (delegate* unmanaged[SuppressGCTransition]<int, int>)NativeLibrary.GetExport(libc, "abs");
        int* numbers = stackalloc int[] { 2, 9, 4, 7 };
        sort(numbers, 4, sizeof(int), &Compare);
        Quotient quotient = divide(-47, 5);
        Console.WriteLine($"{quotient.Whole} {quotient.Rest} {numbers[0]}{numbers[1]}{numbers[2]}{numbers[3]} {absolute(-6)}");

        Binary closure = (a, b) => a * b + y;
        nint thunk = Marshal.GetFunctionPointerForDelegate(closure);
        Console.WriteLine($"{((delegate* unmanaged<int, int, int>)thunk)(2, 3)} {Marshal.GetDelegateForFunctionPointer<Binary>(thunk) == closure}");
        GC.KeepAlive(closure);
    }
}
