// Every conversion between primitive types, checked and unchecked, on the values either side of each limit.
using System;
using System.Runtime.CompilerServices;

class Program
{
    static void Put<T>(T value) => Console.Write(value + " ");

    static void Try<T>(Func<T> convert)
    {
        try { Put(convert()); }
        catch (OverflowException) { Put("!"); }
    }

    static void FromDouble(double x)
    {
        Put(x); Put((sbyte)x); Put((byte)x); Put((short)x); Put((ushort)x); Put((int)(char)x);
        Put((int)x); Put((uint)x); Put((long)x); Put((ulong)x); Put((nint)x); Put((nuint)x); Put((float)x); Put("|");
        Try(() => checked((sbyte)x)); Try(() => checked((byte)x)); Try(() => checked((short)x));
        Try(() => checked((ushort)x)); Try(() => checked((int)x)); Try(() => checked((uint)x));
        Try(() => checked((long)x)); Try(() => checked((ulong)x)); Try(() => checked((nuint)x));
        Console.WriteLine();
    }

    static void FromSingle(float x)
    {
        Put(x); Put((short)x); Put((int)x); Put((uint)x); Put((long)x); Put((ulong)x); Put((double)x); Put("|");
        Try(() => checked((byte)x)); Try(() => checked((int)x)); Try(() => checked((uint)x));
        Try(() => checked((long)x)); Try(() => checked((ulong)x));
        Console.WriteLine();
    }

    static void FromInt64(long x)
    {
        ulong u = (ulong)x;
        Put(x); Put((sbyte)x); Put((byte)x); Put((short)x); Put((ushort)x); Put((int)x); Put((uint)x);
        Put((float)x); Put((double)x); Put((float)u); Put((double)u); Put("|");
        Try(() => checked((sbyte)x)); Try(() => checked((ushort)x)); Try(() => checked((int)x));
        Try(() => checked((uint)x)); Try(() => checked((ulong)x)); Put("|");
        Try(() => checked((sbyte)u)); Try(() => checked((ushort)u)); Try(() => checked((int)u));
        Try(() => checked((uint)u)); Try(() => checked((long)u)); Try(() => checked((nint)u));
        Console.WriteLine();
    }

    static void FromInt32(int x)
    {
        uint u = (uint)x;
        Put(x); Put((long)x); Put((ulong)x); Put((long)u); Put((nint)x); Put((nuint)x); Put((nuint)u); Put((nint)u);
        Put((float)x); Put((float)u); Put((double)u); Put((ulong)(sbyte)x); Put((long)(ushort)x); Put("|");
        Try(() => checked((byte)x)); Try(() => checked((short)x)); Try(() => checked((uint)x));
        Try(() => checked((ulong)x)); Try(() => checked((nuint)x)); Put("|");
        Try(() => checked((sbyte)u)); Try(() => checked((ushort)u)); Try(() => checked((int)u));
        Console.WriteLine();
    }

    // Once inlined these see constants, which a compiler folds by other code than it emits.
    [MethodImpl(MethodImplOptions.AggressiveInlining)] static int ToInt32(double x) => (int)x;
    [MethodImpl(MethodImplOptions.AggressiveInlining)] static ulong ToUInt64(double x) => (ulong)x;
    [MethodImpl(MethodImplOptions.AggressiveInlining)] static long Widen(uint x) => x;
    [MethodImpl(MethodImplOptions.AggressiveInlining)] static int Narrow(int x) => (sbyte)x + (ushort)x;
    [MethodImpl(MethodImplOptions.AggressiveInlining)] static byte Checked(long x) => checked((byte)x);

    static void Main()
    {
        double[] limits = { 128, 256, 32768, 65536, 2147483648.0, 4294967296.0, 9223372036854775808.0, 18446744073709551616.0 };
        foreach (double x in new[] { double.NaN, double.PositiveInfinity, double.NegativeInfinity, -0.0, -0.99, -1, 1e300, 5e-324 })
        {
            FromDouble(x);
            FromSingle((float)x);
        }
        foreach (double limit in limits)
        {
            foreach (double x in new[] { Math.BitDecrement(limit), limit, -limit, Math.BitDecrement(-limit), -limit - 1 })
                FromDouble(x);
            foreach (float x in new[] { MathF.BitDecrement((float)limit), (float)limit, (float)-limit, MathF.BitDecrement((float)-limit) })
                FromSingle(x);
        }
        foreach (int bit in new[] { 0, 7, 8, 15, 16, 24, 31, 32, 53, 63 })
            foreach (long x in new[] { (1L << bit) - 1, 1L << bit, (1L << bit) + 1, -(1L << bit), -(1L << bit) - 1 })
            {
                FromInt64(x);
                if (bit < 32) FromInt32((int)x);
            }
        // Rounding by way of double gives another float for these.
        FromInt64(0x4000004000000001);
        FromInt64(unchecked((long)0x8000008000000001));

        Put(ToInt32(double.NaN)); Put(ToInt32(1e10)); Put(ToInt32(-1e10)); Put(ToUInt64(-1)); Put(ToUInt64(1e19));
        Put(ToUInt64(1e20)); Put(Widen(uint.MaxValue)); Put(Narrow(-129));
        Try(() => Checked(255)); Try(() => Checked(256)); Try(() => Checked(-1)); Try(() => Checked(1L << 32));
        Console.WriteLine();
    }
}
