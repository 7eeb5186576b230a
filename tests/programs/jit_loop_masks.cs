// An index that wraps, by a mask or a narrowing, must not be vectorised as if it ran straight on.
using System;
using System.Runtime.CompilerServices;

unsafe class Program
{
    const MethodImplOptions Optimized = MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;

    [MethodImpl(Optimized)]
    static int Rectangle(int[] a, int[,] m, int n, int k) { for (int i = 0; i < n; i++) m[k & 1, i & 7] ^= a[i]; return 0; }

    [MethodImpl(Optimized)]
    static int Key(int[] a, int[] key, int n, int k) { for (int i = 0; i < n; i++) a[i] ^= key[k + (i & 3)]; return 0; }

    [MethodImpl(Optimized)]
    static int Ring(int[] a, int[] ring, int n, int k) { for (int i = 0; i < n; i++) ring[k + i % 16] += a[i]; return 0; }

    [MethodImpl(Optimized)]
    static int TwoMasks(int[] a, int[] b, int n, int k)
    {
        int sum = 0;
        if (a.Length >= 256 && b.Length >= 256) for (int i = 0; i < n; i++) sum += a[i & 255] * b[i & 7];
        return sum;
    }

    [MethodImpl(Optimized)]
    static int Pointers(int* a, int* b, int n, int k)
    {
        int sum = 0;
        for (int i = 0; i < n; i++) sum += a[(byte)i] * b[i & 7];
        return sum;
    }

    [MethodImpl(Optimized)]
    static int FixedCount(int* a, int* b, int n, int k)
    {
        int sum = 0;
        for (int i = 0; i < 200; i++) { int wrapped = i & 15; sum += a[(i + k) & 255] * b[wrapped]; }
        return sum;
    }

    [MethodImpl(Optimized)]
    static int Shifts(int* a, int* b, int n, int k)
    {
        int sum = 0;
        for (uint i = 0; i < n; i++) sum += a[(ushort)i] * b[i << 28 >> 28];
        return sum;
    }

    [MethodImpl(Optimized)]
    static void Counter(int* a, int n, int k) { for (int i = 0, j = 200; i < n; i++, j = (byte)j + 1) a[(uint)(i + k)] += j; }

    static void Main()
    {
        foreach (int n in new[] { 7, 100, 256, 600 })
        {
            int[] a = new int[700], b = new int[700];
            var m = new int[2, 700];
            for (int i = 0; i < a.Length; i++) (a[i], b[i]) = (i * 7 + 1, i * i);
            fixed (int* p = a, q = b)
            {
                Counter(p, n, 3);
                Console.WriteLine($"{TwoMasks(a, b, n, 3)} {Pointers(p, q, n, 3)} {FixedCount(p, q, n, 3)} {Shifts(p, q, n, 3)}");
            }
            Rectangle(a, m, n, 3);
            Key(a, b, n, 3);
            Ring(a, b, n, 3);
            Console.WriteLine($"{Hash(m)} {Hash(a)} {Hash(b)}");
        }
    }

    static int Hash(Array items)
    {
        int hash = 0;
        foreach (int item in items) hash = hash * 31 + item;
        return hash;
    }
}
