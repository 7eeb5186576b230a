// Floats become integers in loops that are vectorised, and saturate there as they do one by one.
using System;

double[] edges =
[
    double.NaN, double.PositiveInfinity, double.NegativeInfinity, -0.0, -0.9, 70000.5, 2147483647.5, 2147483648, -2147483648,
    -2147483648.9, -2147483649, 9223372036854775808.0, -9223372036854775808.0, 9223372036854774784.0, -1e19,
];
var doubles = new double[1000];
for (int i = 0; i < doubles.Length; i++) doubles[i] = edges[i % edges.Length];
float[] singles = Array.ConvertAll(doubles, each => (float)each);
int[] a = new int[1000], b = new int[1000];
long[] c = new long[1000], d = new long[1000];
var e = new short[1000];
for (int i = 0; i < 1000; i++) a[i] = (int)doubles[i];
for (int i = 0; i < 1000; i++) b[i] = (int)singles[i];
for (int i = 0; i < 1000; i++) c[i] = (long)doubles[i];
for (int i = 0; i < 1000; i++) d[i] = (long)singles[i];
for (int i = 0; i < 1000; i++) e[i] = (short)doubles[i];
for (int i = 0; i < edges.Length; i++) Console.WriteLine($"{a[i]} {b[i]} {c[i]} {d[i]} {e[i]}");
