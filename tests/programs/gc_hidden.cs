// Optimised loops keep objects alive though they use only addresses that lie before or after them.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

[InlineArray(7)] struct Seven { long first; }
class Tail { public Seven Items; }

class Program
{
    const MethodImplOptions Optimized = MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;
    static object sink;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Churn()
    {
        GC.Collect(0);
        for (int i = 0; i < 300; i++) sink = new long[i % 20];
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int[] Numbers(int count)
    {
        var numbers = new int[count];
        for (int i = 0; i < count; i++) numbers[i] = i * i + 1;
        return numbers;
    }

    [MethodImpl(Optimized)]
    static long Shifted(nint offset, int count)
    {
        int[] numbers = Numbers(count);
        long sum = 0;
        for (nint i = offset; i < offset + count; i++) { Churn(); sum = sum * 3 + numbers[i - offset]; }
        return sum;
    }

    [MethodImpl(Optimized)]
    static long ShiftedSpan(int offset, int count)
    {
        Span<int> numbers = Numbers(count);
        long sum = 0;
        for (int i = offset; i < offset + count; i++) { Churn(); sum = sum * 3 + numbers[i - offset]; }
        return sum;
    }

    [MethodImpl(Optimized)]
    static long ShiftedByref(nint offset, int count)
    {
        ref int first = ref MemoryMarshal.GetArrayDataReference(Numbers(count));
        long sum = 0;
        for (nint i = offset; i < offset + count; i++) { Churn(); sum = sum * 3 + Unsafe.Add(ref first, i - offset); }
        return sum;
    }

    [MethodImpl(Optimized)]
    static long Backwards(int count)
    {
        int[] numbers = Numbers(count);
        long sum = 0;
        for (int i = count - 1; i >= 0; i -= 2) { Churn(); sum = sum * 3 + numbers[i]; }
        return sum;
    }

    [MethodImpl(Optimized)]
    static long Strided(int count, int stride)
    {
        int[] numbers = Numbers(count);
        long sum = 0;
        for (int i = 0; i < numbers.Length; i += stride) { sum = sum * 3 + numbers[i]; Churn(); }
        return sum;
    }

    [MethodImpl(Optimized)] static ref int End(int count) => ref Unsafe.Add(ref Numbers(count)[0], count);

    [MethodImpl(Optimized)]
    static int FromTheEnd(int count)
    {
        ref int end = ref End(count);
        Churn();
        return Unsafe.Subtract(ref end, 1);
    }

    [MethodImpl(Optimized)]
    static ref long EndOfObject()
    {
        var tail = new Tail();
        tail.Items[6] = 66;
        return ref Unsafe.Add(ref tail.Items[0], 7);
    }

    static void Main()
    {
        Console.WriteLine($"{Shifted(100_000, 20)} {ShiftedSpan(100_000, 20)} {ShiftedByref(-100_000, 20)}");
        Console.WriteLine($"{Backwards(21)} {Strided(40, 7)} {FromTheEnd(4)} {FromTheEnd(7)} {FromTheEnd(4092)}");
        ref long end = ref EndOfObject();
        Churn();
        Console.WriteLine(Unsafe.Subtract(ref end, 1));
    }
}
