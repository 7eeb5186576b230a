// Counted loops whose checks fail midway. Everything before the failing element must have happened, and nothing after.
using System;
using System.Runtime.CompilerServices;

class Program
{
    const int Length = 100;
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static int progress;

    [MethodImpl(Apart)] static void Up(int[] a, int from, int to) { for (int i = from; i < to; i++) a[i] = i + 1; }
    [MethodImpl(Apart)] static void Inclusive(int[] a, int from, int to) { for (int i = from; i <= to; i++) a[i] += 2; }
    [MethodImpl(Apart)] static void Down(int[] a, int from, int to) { for (int i = to; i >= from; i--) a[i] = i + 3; }
    [MethodImpl(Apart)] static void Until(int[] a, int from, int to) { for (int i = from; i != to; i++) a[i] = 4; }
    [MethodImpl(Apart)] static void Unsigned(int[] a, int from, int to) { for (uint i = (uint)from; i < (uint)to; i++) a[i] = 5; }
    [MethodImpl(Apart)] static void Wide(int[] a, int from, int to) { for (long i = from; i < to; i++) a[i << 32 | i] = 6; }
    [MethodImpl(Apart)] static void Ahead(int[] a, int from, int to) { for (int i = from; i < to; i++) { a[i] = 7; a[i + 1] += a[i]; } }
    [MethodImpl(Apart)] static void Behind(int[] a, int from, int to) { for (int i = from; i < to; i++) a[i] = a[i - 1] + 1; }
    [MethodImpl(Apart)] static void Mirror(int[] a, int from, int to) { for (int i = from; i < to; i++) a[a.Length - 1 - i] = i; }
    [MethodImpl(Apart)] static void Doubled(int[] a, int from, int to) { for (int i = from; i < to; i++) a[2 * i + 1] = i; }
    [MethodImpl(Apart)] static void Threes(int[] a, int from, int to) { for (int i = from; i < to; i += 3) a[i] = 8; }
    [MethodImpl(Apart)] static void Skipping(int[] a, int from, int to) { for (int i = from; i < to; i++) { if (i % 7 == 0) i += 2; a[i] = 9; } }
    [MethodImpl(Apart)] static void AfterStep(int[] a, int from, int to) { for (int i = from; i < to;) a[++i] = 10; }
    [MethodImpl(Apart)] static void BottomTested(int[] a, int from, int to) { int i = from; do a[i] = 11; while (++i < to); }
    [MethodImpl(Apart)] static void Guarded(int[] a, int from, int to) { for (int i = from; i < to && i < 500; i++) if (i % 50 == 49) a[i] = 12; else if (i < -9) break; }
    [MethodImpl(Apart)] static void MovingLimit(int[] a, int from, int to) { for (int i = from; i < to; i++) { a[i] = 13; if (i == 50) to += 5; } }
    [MethodImpl(Apart)] static void Counted(int[] a, int from, int to) { for (int i = from; i < to; i++) { progress++; a[i] = progress; } }

    [MethodImpl(Apart)]
    static void CaughtHere(int[] a, int from, int to)
    {
        int i = from, sum = 0;
        try { for (; i < to; i++) sum += a[i] + i; }
        catch (IndexOutOfRangeException) { sum = -sum; }
        progress = sum ^ i;
    }

    [MethodImpl(Apart)]
    static void WidenedFirst(int[] a, int from, int to)
    {
        ulong last;
        for (int i = from; ; i--) { last = (uint)i; if (i < to) break; a[i] = 1; }
        progress = (int)(last >> 32);
    }

    [MethodImpl(Apart)] static void Offset(int[] a, int offset, int count) { for (int i = 0; i < count; i++) a[offset + i] = i + 1; }
    [MethodImpl(Apart)] static void WrapsIntoRange(int[] a, int offset, int count) { for (int i = int.MinValue; i < int.MinValue + count; i++) a[i + offset] = 1; }
    [MethodImpl(Apart)] static void Stride(int[] a, int stride, int count) { for (int i = 0; i < count; i++) a[i * stride] += i + 1; }
    [MethodImpl(Apart)] static void Step(int[] a, int step, int from) { for (int i = from; i < a.Length; i += step) a[i] = 1; }
    [MethodImpl(Apart)] static void NearTheTop(int[] a, int step, int last) { for (int i = int.MaxValue - 20; i <= last; i += step) a[i - (int.MaxValue - 20)]++; }
    [MethodImpl(Apart)] static void ByteCounter(int[] a, int from, int to) { for (sbyte i = (sbyte)from; i < to; i++) a[i - 50] = i; }
    [MethodImpl(Apart)] static void Rows(int[] a, int rows, int width) { for (int y = 0; y < rows; y++) for (int x = 0; x < width; x++) a[y * width + x] = y + x; }

    [MethodImpl(Apart)]
    static void WrapsInSixtyFourBits(int[] a, int stride, int count)
    {
        for (int i = 0; i < count; i++) { long x = (long)i * stride; x += x; x += x; x += x; x += x; a[x] = 1; }
    }

    static void Run(string name, Action<int[], int, int> loop, params int[] pairs)
    {
        Console.Write(name + ":");
        for (int p = 0; p < pairs.Length; p += 2)
        {
            var a = new int[Length];
            string ending = "";
            progress = 0;
            try { loop(a, pairs[p], pairs[p + 1]); }
            catch (IndexOutOfRangeException) { ending = "!"; }
            uint hash = (uint)progress;
            foreach (int element in a) hash = hash * 31 + (uint)element;
            Console.Write($" {hash:x}{ending}");
        }
        Console.WriteLine();
    }

    static void Main()
    {
        const int Max = int.MaxValue, Min = int.MinValue;
        int[] ranges = { 0, 100, 0, 99, 1, 101, -1, 50, 3, 3, 60, 40, 200, 150, 99, 100, 100, 101, 37, Max, Min, 5, Max - 1, Max, 0, 50, 5, -1 };
        Run("up", Up, ranges); Run("inclusive", Inclusive, ranges); Run("down", Down, ranges); Run("until", Until, ranges);
        Run("unsigned", Unsigned, ranges); Run("wide", Wide, ranges); Run("ahead", Ahead, ranges); Run("behind", Behind, ranges);
        Run("mirror", Mirror, ranges); Run("doubled", Doubled, ranges); Run("threes", Threes, ranges); Run("skipping", Skipping, ranges);
        Run("after step", AfterStep, ranges); Run("bottom tested", BottomTested, ranges); Run("guarded", Guarded, ranges);
        Run("moving limit", MovingLimit, ranges); Run("counted", Counted, ranges); Run("caught here", CaughtHere, ranges);
        Run("widened first", WidenedFirst, 99, 0, 50, 10, 5, -1);
        Run("offset", Offset, 0, 100, 1, 100, -1, 10, 90, Max, Max, 2, Max - 5, 200, Min, 10, 500, 0, 500, -1);
        Run("wraps into range", WrapsIntoRange, Min, 100, Min + 5, 100, Max, 100, 0, 100);
        Run("stride", Stride, 1, 100, 3, 34, 3, 35, 0, 64, -1, 2, Min, 3, 1 << 30, 5, 0x55555556, 4);
        Run("wraps in 64 bits", WrapsInSixtyFourBits, 1, 7, 1, 8, 1 << 30, (1 << 30) + 1);
        Run("step", Step, 1, 0, 7, 2, -1, 50, Max, 1, Max, 0, Min, 3, 99, 0);
        Run("near the top", NearTheTop, 1, Max - 1, 1, Max, 8, Max - 1, 8, Max - 5);
        Run("byte counter", ByteCounter, 50, 127, 50, 128, 49, 60);
        Run("rows", Rows, 10, 10, 11, 10, 3, 34, 65536, 65536, 5, 0, 5, -3);
    }
}
