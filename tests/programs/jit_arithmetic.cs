// Each arithmetic, shift and comparison instruction on all pairs of awkward operands, folded into one hash a line.
using System;
using System.Runtime.CompilerServices;

class Program
{
    static void Table<T>(string name, T[] values, Func<T, T, long> operation)
    {
        ulong hash = 0;
        int overflows = 0, zeroes = 0;
        foreach (T a in values)
            foreach (T b in values)
            {
                hash = (hash ^ hash >> 29) * 1099511628211;
                try { hash ^= (ulong)operation(a, b); }
                catch (DivideByZeroException) { zeroes++; }
                catch (OverflowException) { overflows++; }
            }
        Console.WriteLine($"{typeof(T).Name} {name}: {hash:x16}, {overflows} overflows, {zeroes} divisions by zero");
    }

    static long Flags(bool a, bool b, bool c, bool d) => (a ? 1 : 0) | (b ? 2 : 0) | (c ? 4 : 0) | (d ? 8 : 0);
    static long Bits(double x) => double.IsNaN(x) ? 1 : BitConverter.DoubleToInt64Bits(x);

    static long Branches(double a, double b)
    {
        long taken = 0;
        if (a < b) taken += 1;
        if (!(a <= b)) taken += 2;
        if (a > b) taken += 4;
        if (!(a >= b)) taken += 8;
        if (a != b) taken += 16;
        return taken;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void DiscardQuotient(int a, int b) => _ = a / b;

    static void Main()
    {
        int[] ints = { 0, 1, -1, 2, -7, 31, 32, 33, 46341, -65536, 32768, int.MaxValue, int.MinValue, int.MinValue + 1 };
        Table("add", ints, (a, b) => checked(a + b));
        Table("sub", ints, (a, b) => checked(a - b));
        Table("mul", ints, (a, b) => checked(a * b));
        Table("add.un", ints, (a, b) => { uint x = (uint)a, y = (uint)b; return checked(x + y); });
        Table("sub.un", ints, (a, b) => { uint x = (uint)a, y = (uint)b; return checked(x - y); });
        Table("mul.un", ints, (a, b) => { uint x = (uint)a, y = (uint)b; return checked(x * y); });
        Table("div", ints, (a, b) => a / b);
        Table("rem", ints, (a, b) => a % b);
        Table("div.un", ints, (a, b) => (uint)a / (uint)b);
        Table("rem.un", ints, (a, b) => (uint)a % (uint)b);
        Table("by constants", ints, (a, b) => a / 8 + a % 8 + b / -7 + b % 10 + a / int.MinValue + (uint)b / 7u);
        Table("discarded", ints, (a, b) => { DiscardQuotient(a, b); return a; });
        Table("shifts", ints, (a, b) => (a << b) + 3L * (a >> b) + 5L * (a >>> b));
        Table("wrap", ints, (a, b) => Flags(a + 1 > a, a * 2 / 2 == a, -a < 0, a - b < 0));
        Table("compare", ints, (a, b) => Flags(a < b, a >= b, (uint)a < (uint)b, (uint)a >= (uint)b));
        Table("small", ints, (a, b) => { sbyte x = (sbyte)a; ushort y = (ushort)b; x += (sbyte)y; y -= (ushort)x; x >>>= 1; return x * 100000L + y; });
        Table("native", ints, (a, b) => ((nint)a + b) * 3 + (long)((nuint)(uint)a + (uint)b));

        long[] longs = { 0, 1, -1, 3, 63, 64, 65, 3037000500, -4294967296, 2147483648, uint.MaxValue, long.MaxValue, long.MinValue };
        Table("add", longs, (a, b) => checked(a + b));
        Table("sub", longs, (a, b) => checked(a - b));
        Table("mul", longs, (a, b) => checked(a * b));
        Table("mul.un", longs, (a, b) => { ulong x = (ulong)a, y = (ulong)b, z = checked(x * y); return (long)z; });
        Table("div", longs, (a, b) => a / b);
        Table("rem", longs, (a, b) => a % b);
        Table("div.un", longs, (a, b) => (long)((ulong)a / (ulong)b + (ulong)a % (ulong)b));
        Table("native div", longs, (a, b) => (nint)a / (nint)b);
        Table("shifts", longs, (a, b) => (a << (int)b) + 3 * (a >> (int)b) + 5 * (a >>> (int)b));
        Table("high half", longs, (a, b) => Math.BigMul(a, b, out long low) * 3 + low + (long)Math.BigMul((ulong)a, (ulong)b, out _));

        double[] doubles = { 0.0, -0.0, 1, -2.5, 0.1, 1e308, 5e-324, 16777217, double.NaN, double.PositiveInfinity, double.NegativeInfinity };
        Table("add", doubles, (a, b) => Bits(a + b) + 3 * Bits(a - b) + 5 * Bits(a + 0.0) + 7 * Bits(-b));
        Table("mul", doubles, (a, b) => Bits(a * b) + 3 * Bits(a / b) + 5 * Bits(a * 0.0) + 7 * Bits(b / 10));
        Table("rem", doubles, (a, b) => Bits(a % b) + 3 * Bits((float)a % (float)b));
        Table("not fused", doubles, (a, b) => Bits(a * b - 0.01));
        Table("single", doubles, (a, b) => Bits((float)a * (float)b + (float)a));
        Table("compare", doubles, (a, b) => Flags(a < b, a <= b, a == b, !(a > b)));
        Table("branch", doubles, Branches);
        Table("min and max", doubles, (a, b) => Bits(Math.Min(a, b)) + 3 * Bits(Math.Max(a, b)) + 5 * Bits(double.MaxNumber(a, b)));
    }
}
