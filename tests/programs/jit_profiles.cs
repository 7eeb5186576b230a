// Code that is optimised for one behaviour, and then meets another. `domicile warm` sees only the first.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;

interface IStep { long Apply(long value); }
class Twice : IStep { public virtual long Apply(long value) => value * 2 + 1; }
class Thrice : Twice { public override long Apply(long value) => value * 3; }
struct Shift(int by) : IStep { public long Apply(long value) => value >> by; }
class Failing : IStep { public long Apply(long value) => value % 3 == 0 ? throw new ArithmeticException() : value; }

static class Program
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static int disposed;

    static IEnumerable<int> Up(int count)
    {
        try { for (int i = 0; i < count; i++) yield return i; }
        finally { disposed++; }
    }

    [MethodImpl(Apart)]
    static long Sum(IEnumerable<int> numbers)
    {
        long sum = 0;
        foreach (int number in numbers) sum = sum * 3 + number;
        return sum;
    }

    [MethodImpl(Apart)]
    static long Step(IStep step, Func<long, long> after, long value)
    {
        try { return after(step.Apply(value)); }
        catch (Exception e) { return e.GetType().Name.Length; }
    }

    [MethodImpl(Apart)]
    static long Choose(int kind, long value)
    {
        switch (kind)
        {
            case 0: return value + 1;
            case 1: return value ^ 5;
            case 2: for (int i = 0; i < 9; i++) value += Depth(i); return value;
            case 3: return Many(value, 1, 2, 3, 4, 5, "six", 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
            default: return -value;
        }
    }

    static long Depth(int n) => n < 2 ? n : Depth(n - 1) * 2 + Depth(n - 2);

    [MethodImpl(Apart)]
    static long Many(long a, int b, byte c, short d, long e, int f, string g, long h,
        double i, float j, double k, double l, double m, double n, double o, double p, float q) =>
        a + b * 2 + c * 3 + d * 4 + e * 5 + f * 6 + g.Length + h * 8 + (long)(i + j * 2 + k + l + m + n + o + p * 3 + q * 5);

    [MethodImpl(Apart)]
    static int Kind(object o) => o switch { IStep => 1, IEnumerable<object> => 2, IComparable<int> => 3, int[] => 4, _ => 5 };

    static void Main(string[] args)
    {
        List<int> list = [1, 2, 3];
        long total = 0;
        for (int i = 0; i < 20_000; i++)
            total += Sum(list) + Step(new Twice(), x => x + i, i) + Choose(i & 1, i) + Depth(i & 3) + Kind(list);
        Console.WriteLine(total);
        if (args.Length > 0) return;

        foreach (var numbers in new[] { list, [], new List<int>(), new[] { 4, 5 }, Up(4), new Queue<int>(list) })
            Console.WriteLine($"{Sum(numbers)} {disposed}");
        Func<long, long> both = x => x + 1;
        both += Math.Abs;
        foreach (IStep step in new IStep[] { new Twice(), new Thrice(), new Shift(1), new Failing(), null })
            foreach (Func<long, long> after in new[] { both, Math.Abs, new Shift(2).Apply, new Thrice().Apply, null })
                Console.Write($"{Step(step, after, -9)} ");
        for (int kind = -1; kind < 6; kind++) Console.WriteLine(Choose(kind, 40));
        for (int round = 0; round < 2; round++)
            foreach (object o in new object[] { new Shift(), new List<string>(), new string[0], 1, 1L, new uint[0], list, null })
                Console.Write(Kind(o));
    }
}
