// Math.Min and Math.Max at the edges of each integer type, with constants and without.
using System;

long[] edges = [0, 1, -1, int.MinValue, int.MaxValue, uint.MaxValue, long.MinValue, long.MaxValue];
foreach (long a in edges)
    foreach (long b in edges)
        Console.WriteLine(string.Join(' ',
            Math.Min((int)a, (int)b), Math.Max((int)a, (int)b), Math.Min((uint)a, (uint)b), Math.Max((uint)a, (uint)b),
            Math.Min(a, b), Math.Max(a, b), Math.Min((ulong)a, (ulong)b), Math.Max((ulong)a, (ulong)b),
            Math.Min((int)a, -1), Math.Max(7u, (uint)b), Math.Min((byte)a, (int)(sbyte)b)));
Console.WriteLine($"{Math.Min(-1, 1)} {Math.Min(uint.MaxValue, 1u)} {Math.Max(ulong.MaxValue, 1ul)} {Math.Max(-1L, 1L)}");
