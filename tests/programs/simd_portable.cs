// The portable vector operations, on every width and lane type. Each line is a digest of one kind of result.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Numerics;
using System.Runtime.CompilerServices;
using System.Runtime.Intrinsics;

static class Program
{
    static readonly SortedDictionary<string, uint> Digests = new(StringComparer.Ordinal);

    // Through text, which hides only a NaN's payload.
    static void Note(string kind, params object[] values)
    {
        foreach (char letter in string.Join(" ", values)) Digests[kind] = Digests.GetValueOrDefault(kind) * 31 + letter;
    }

    static void Report(Type type)
    {
        Console.WriteLine($"{type} {string.Join(" ", Digests)}");
        Digests.Clear();
    }

    static IEnumerable<T[]> Samples<T>(int count) where T : INumber<T>
    {
        double[] numbers = [0, 1, -1, 2.5, -0.0, 127, 200, -3.5, 40000, 0.1, -1e5, 3e9, 7, 1e19, -128, 1e-3, 64];
        for (int start = 0; start < 6; start++)
        {
            var lanes = new T[count];
            for (int i = 0; i < count; i++) lanes[i] = T.CreateSaturating(numbers[(start * 5 + i * (start + 1)) % numbers.Length]);
            yield return lanes;
        }
    }

    static void Run128<T>() where T : unmanaged, INumber<T>
    {
        var made = new List<Vector128<T>>();
        foreach (T[] lanes in Samples<T>(Vector128<T>.Count)) made.Add(Vector128.LoadUnsafe(ref lanes[0]));
        for (int i = 0; i < made.Count; i++)
        {
            Vector128<T> a = made[i], b = made[(i * 3 + 1) % made.Count], c = made[(i + 2) % made.Count];
            Note("arithmetic", a + b, a - b, a * b, a * b[0], -a, Vector128.Abs(a), Vector128.AddSaturate(a, b), Vector128.SubtractSaturate(a, b));
            Note("bits", a & b, a | b, a ^ b, ~a, Vector128.AndNot(a, b), Vector128.ConditionalSelect(a, b, c), a << 3, a >> i * 7, a >>> i * 9);
            Note("order", Vector128.Equals(a, b), Vector128.LessThan(a, b), Vector128.LessThanOrEqual(a, b), Vector128.GreaterThan(a, b), Vector128.GreaterThanOrEqual(a, b), Vector128.Min(a, b), Vector128.Max(a, b), Vector128.MinNative(a, b));
            Note("tests", a == b, a != b, a == made[i], a.Equals(made[i]), Vector128.EqualsAny(a, b), Vector128.LessThanAll(a, b), Vector128.GreaterThanOrEqualAll(a, a), Vector128.GreaterThanAny(a, b));
            Note("sums", Vector128.Sum(a), Vector128.Dot(a, b), a.ToScalar(), a.GetElement(1), a[i % Vector128<T>.Count]);
            Note("making", Vector128.Create(a[1]), Vector128.CreateScalar(a[1]), a.WithElement(1, b[0]), Vector128<T>.Indices, Vector128<T>.One, Vector128<T>.AllBitsSet, Vector128.CreateSequence(a[0], T.One));
            Note("signs", a.ExtractMostSignificantBits());
            Note("halves", a.GetLower(), a.GetUpper());
            Note("halves", Vector128.Create(b.GetUpper(), a.GetLower()), a.WithUpper(b.GetLower()));
        }
        Report(typeof(Vector128<T>));
    }

    static void Convert128()
    {
        foreach (float[] lanes in Samples<float>(Vector128<float>.Count))
        {
            Vector128<float> f = Vector128.LoadUnsafe(ref lanes[0]), g = f * 0.37f;
            Vector128<double> d = Vector128.WidenLower(f) * 1.1, e = Vector128.WidenUpper(f);
            Vector128<int> i = Vector128.ConvertToInt32(f) + Vector128.As<float, int>(f == f ? f : default);
            Note("floats", f / g, Vector128.Floor(g), Vector128.Ceiling(g), Vector128.Round(f), Vector128.Truncate(g), Vector128.Sqrt(Vector128.Abs(f)), Vector128.FusedMultiplyAdd(f, g, f), Vector128.MultiplyAddEstimate(f, g, f));
            Note("floats", Vector128.Narrow(d, e), Vector128.ConvertToSingle(i), Vector128.ConvertToSingle(Vector128.As<int, uint>(i)), Vector128.Exp(g), Vector128.Log(f), Vector128.Sin(g), Vector128.Hypot(f, g));
            Note("doubles", Vector128.ConvertToDouble(Vector128.As<int, long>(i)), Vector128.ConvertToDouble(Vector128.As<int, ulong>(i)), Vector128.Cos(d), Vector128.Log2(d));
            Note("integers", Vector128.ConvertToInt64(d), Vector128.ConvertToUInt64(d).As<ulong, long>(), Vector128.WidenUpper(i), Vector128.ConvertToUInt32(f).As<uint, long>(), Vector128.Narrow(i, -i).As<short, long>());
            Note("integers", Vector128.WidenLower(i.As<int, byte>()), Vector128.WidenUpper(i.As<int, sbyte>()).As<short, ushort>(), i.As<int, ushort>() / 7);
            Note("shuffles", Vector128.Shuffle(f, i >> 28 ^ Vector128<int>.Indices), Vector128.Shuffle(i.AsByte(), i.AsByte()).AsSingle(), Vector128.Shuffle(i.AsInt16(), i.AsInt16() >> 10).AsSingle());
        }
        Report(typeof(Vector128));
    }

    static void Run256<T>() where T : unmanaged, INumber<T>
    {
        var made = new List<Vector256<T>>();
        foreach (T[] lanes in Samples<T>(Vector256<T>.Count)) made.Add(Vector256.LoadUnsafe(ref lanes[0]));
        for (int i = 0; i < made.Count; i++)
        {
            Vector256<T> a = made[i], b = made[(i * 3 + 1) % made.Count], c = made[(i + 2) % made.Count];
            Note("arithmetic", a + b, a - b, a * b, a * b[0], -a, Vector256.Abs(a), Vector256.AddSaturate(a, b), Vector256.SubtractSaturate(a, b));
            Note("bits", a & b, a | b, a ^ b, ~a, Vector256.AndNot(a, b), Vector256.ConditionalSelect(a, b, c), a << 3, a >> i * 7, a >>> i * 9);
            Note("order", Vector256.Equals(a, b), Vector256.LessThan(a, b), Vector256.LessThanOrEqual(a, b), Vector256.GreaterThan(a, b), Vector256.GreaterThanOrEqual(a, b), Vector256.Min(a, b), Vector256.Max(a, b), Vector256.MinNative(a, b));
            Note("tests", a == b, a != b, a == made[i], a.Equals(made[i]), Vector256.EqualsAny(a, b), Vector256.LessThanAll(a, b), Vector256.GreaterThanOrEqualAll(a, a), Vector256.GreaterThanAny(a, b));
            Note("sums", Vector256.Sum(a), Vector256.Dot(a, b), a.ToScalar(), a.GetElement(1), a[i % Vector256<T>.Count]);
            Note("making", Vector256.Create(a[1]), Vector256.CreateScalar(a[1]), a.WithElement(1, b[0]), Vector256<T>.Indices, Vector256<T>.One, Vector256<T>.AllBitsSet, Vector256.CreateSequence(a[0], T.One));
            Note("signs", a.ExtractMostSignificantBits());
            Note("halves", a.GetLower(), a.GetUpper());
            Note("halves", Vector256.Create(b.GetUpper(), a.GetLower()), a.WithUpper(b.GetLower()));
        }
        Report(typeof(Vector256<T>));
    }

    static void Convert256()
    {
        foreach (float[] lanes in Samples<float>(Vector256<float>.Count))
        {
            Vector256<float> f = Vector256.LoadUnsafe(ref lanes[0]), g = f * 0.37f;
            Vector256<double> d = Vector256.WidenLower(f) * 1.1, e = Vector256.WidenUpper(f);
            Vector256<int> i = Vector256.ConvertToInt32(f) + Vector256.As<float, int>(f == f ? f : default);
            Note("floats", f / g, Vector256.Floor(g), Vector256.Ceiling(g), Vector256.Round(f), Vector256.Truncate(g), Vector256.Sqrt(Vector256.Abs(f)), Vector256.FusedMultiplyAdd(f, g, f), Vector256.MultiplyAddEstimate(f, g, f));
            Note("floats", Vector256.Narrow(d, e), Vector256.ConvertToSingle(i), Vector256.ConvertToSingle(Vector256.As<int, uint>(i)), Vector256.Exp(g), Vector256.Log(f), Vector256.Sin(g), Vector256.Hypot(f, g));
            Note("doubles", Vector256.ConvertToDouble(Vector256.As<int, long>(i)), Vector256.ConvertToDouble(Vector256.As<int, ulong>(i)), Vector256.Cos(d), Vector256.Log2(d));
            Note("integers", Vector256.ConvertToInt64(d), Vector256.ConvertToUInt64(d).As<ulong, long>(), Vector256.WidenUpper(i), Vector256.ConvertToUInt32(f).As<uint, long>(), Vector256.Narrow(i, -i).As<short, long>());
            Note("integers", Vector256.WidenLower(i.As<int, byte>()), Vector256.WidenUpper(i.As<int, sbyte>()).As<short, ushort>(), i.As<int, ushort>() / 7);
            Note("shuffles", Vector256.Shuffle(f, i >> 28 ^ Vector256<int>.Indices), Vector256.Shuffle(i.AsByte(), i.AsByte()).AsSingle(), Vector256.Shuffle(i.AsInt16(), i.AsInt16() >> 10).AsSingle());
        }
        Report(typeof(Vector256));
    }

    static void Run512<T>() where T : unmanaged, INumber<T>
    {
        var made = new List<Vector512<T>>();
        foreach (T[] lanes in Samples<T>(Vector512<T>.Count)) made.Add(Vector512.LoadUnsafe(ref lanes[0]));
        for (int i = 0; i < made.Count; i++)
        {
            Vector512<T> a = made[i], b = made[(i * 3 + 1) % made.Count], c = made[(i + 2) % made.Count];
            Note("arithmetic", a + b, a - b, a * b, a * b[0], -a, Vector512.Abs(a), Vector512.AddSaturate(a, b), Vector512.SubtractSaturate(a, b));
            Note("bits", a & b, a | b, a ^ b, ~a, Vector512.AndNot(a, b), Vector512.ConditionalSelect(a, b, c), a << 3, a >> i * 7, a >>> i * 9);
            Note("order", Vector512.Equals(a, b), Vector512.LessThan(a, b), Vector512.LessThanOrEqual(a, b), Vector512.GreaterThan(a, b), Vector512.GreaterThanOrEqual(a, b), Vector512.Min(a, b), Vector512.Max(a, b), Vector512.MinNative(a, b));
            Note("tests", a == b, a != b, a == made[i], a.Equals(made[i]), Vector512.EqualsAny(a, b), Vector512.LessThanAll(a, b), Vector512.GreaterThanOrEqualAll(a, a), Vector512.GreaterThanAny(a, b));
            Note("sums", Vector512.Sum(a), Vector512.Dot(a, b), a.ToScalar(), a.GetElement(1), a[i % Vector512<T>.Count]);
            Note("making", Vector512.Create(a[1]), Vector512.CreateScalar(a[1]), a.WithElement(1, b[0]), Vector512<T>.Indices, Vector512<T>.One, Vector512<T>.AllBitsSet, Vector512.CreateSequence(a[0], T.One));
            Note("signs", a.ExtractMostSignificantBits());
            Note("halves", a.GetLower(), a.GetUpper());
            Note("halves", Vector512.Create(b.GetUpper(), a.GetLower()), a.WithUpper(b.GetLower()));
        }
        Report(typeof(Vector512<T>));
    }

    static void Convert512()
    {
        foreach (float[] lanes in Samples<float>(Vector512<float>.Count))
        {
            Vector512<float> f = Vector512.LoadUnsafe(ref lanes[0]), g = f * 0.37f;
            Vector512<double> d = Vector512.WidenLower(f) * 1.1, e = Vector512.WidenUpper(f);
            Vector512<int> i = Vector512.ConvertToInt32(f) + Vector512.As<float, int>(f == f ? f : default);
            Note("floats", f / g, Vector512.Floor(g), Vector512.Ceiling(g), Vector512.Round(f), Vector512.Truncate(g), Vector512.Sqrt(Vector512.Abs(f)), Vector512.FusedMultiplyAdd(f, g, f), Vector512.MultiplyAddEstimate(f, g, f));
            Note("floats", Vector512.Narrow(d, e), Vector512.ConvertToSingle(i), Vector512.ConvertToSingle(Vector512.As<int, uint>(i)), Vector512.Exp(g), Vector512.Log(f), Vector512.Sin(g), Vector512.Hypot(f, g));
            Note("doubles", Vector512.ConvertToDouble(Vector512.As<int, long>(i)), Vector512.ConvertToDouble(Vector512.As<int, ulong>(i)), Vector512.Cos(d), Vector512.Log2(d));
            Note("integers", Vector512.ConvertToInt64(d), Vector512.ConvertToUInt64(d).As<ulong, long>(), Vector512.WidenUpper(i), Vector512.ConvertToUInt32(f).As<uint, long>(), Vector512.Narrow(i, -i).As<short, long>());
            Note("integers", Vector512.WidenLower(i.As<int, byte>()), Vector512.WidenUpper(i.As<int, sbyte>()).As<short, ushort>(), i.As<int, ushort>() / 7);
            Note("shuffles", Vector512.Shuffle(f, i >> 28 ^ Vector512<int>.Indices), Vector512.Shuffle(i.AsByte(), i.AsByte()).AsSingle(), Vector512.Shuffle(i.AsInt16(), i.AsInt16() >> 10).AsSingle());
        }
        Report(typeof(Vector512));
    }

    static void RunNumeric<T>() where T : unmanaged, INumber<T>
    {
        var made = new List<Vector<T>>();
        foreach (T[] lanes in Samples<T>(Vector<T>.Count)) made.Add(Vector.LoadUnsafe(ref lanes[0]));
        for (int i = 0; i < made.Count; i++)
        {
            Vector<T> a = made[i], b = made[(i * 3 + 1) % made.Count], c = made[(i + 2) % made.Count];
            Note("arithmetic", a + b, a - b, a * b, a * b[0], -a, Vector.Abs(a), Vector.AddSaturate(a, b), Vector.SubtractSaturate(a, b));
            Note("bits", a & b, a | b, a ^ b, ~a, Vector.AndNot(a, b), Vector.ConditionalSelect(a, b, c), a << 3, a >> i * 7, a >>> i * 9);
            Note("order", Vector.Equals(a, b), Vector.LessThan(a, b), Vector.LessThanOrEqual(a, b), Vector.GreaterThan(a, b), Vector.GreaterThanOrEqual(a, b), Vector.Min(a, b), Vector.Max(a, b), Vector.MinNative(a, b));
            Note("tests", a == b, a != b, a == made[i], a.Equals(made[i]), Vector.EqualsAny(a, b), Vector.LessThanAll(a, b), Vector.GreaterThanOrEqualAll(a, a), Vector.GreaterThanAny(a, b));
            Note("sums", Vector.Sum(a), Vector.Dot(a, b), a.ToScalar(), a.GetElement(1), a[i % Vector<T>.Count]);
            Note("making", Vector.Create(a[1]), Vector.CreateScalar(a[1]), a.WithElement(1, b[0]), Vector<T>.Indices, Vector<T>.One, Vector<T>.AllBitsSet, Vector.CreateSequence(a[0], T.One));
        }
        Report(typeof(Vector<T>));
    }

    static void ConvertNumeric()
    {
        foreach (float[] lanes in Samples<float>(Vector<float>.Count))
        {
            Vector<float> f = Vector.LoadUnsafe(ref lanes[0]), g = f * 0.37f;
            Vector<double> d = Vector.WidenLower(f) * 1.1, e = Vector.WidenUpper(f);
            Vector<int> i = Vector.ConvertToInt32(f) + Vector.As<float, int>(f == f ? f : default);
            Note("floats", f / g, Vector.Floor(g), Vector.Ceiling(g), Vector.Round(f), Vector.Truncate(g), Vector.SquareRoot(Vector.Abs(f)), Vector.FusedMultiplyAdd(f, g, f), Vector.MultiplyAddEstimate(f, g, f));
            Note("floats", Vector.Narrow(d, e), Vector.ConvertToSingle(i), Vector.ConvertToSingle(Vector.As<int, uint>(i)), Vector.Exp(g), Vector.Log(f), Vector.Sin(g), Vector.Hypot(f, g));
            Note("doubles", Vector.ConvertToDouble(Vector.As<int, long>(i)), Vector.ConvertToDouble(Vector.As<int, ulong>(i)), Vector.Cos(d), Vector.Log2(d));
            Note("integers", Vector.ConvertToInt64(d), Vector.ConvertToUInt64(d).As<ulong, long>(), Vector.WidenUpper(i), Vector.ConvertToUInt32(f).As<uint, long>(), Vector.Narrow(i, -i).As<short, long>());
            Note("integers", Vector.WidenLower(i.As<int, byte>()), Vector.WidenUpper(i.As<int, sbyte>()).As<short, ushort>(), i.As<int, ushort>() / 7);
        }
        Report(typeof(Vector));
    }

    struct Pair { public Vector128<int> Narrow; public byte Tag; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static (Pair, Vector256<float>) Pass(Vector128<int> a, Vector256<float> b, Pair c, Vector512<long> d) =>
        (new Pair { Narrow = a + c.Narrow, Tag = (byte)d[7] }, b + b);

    static void Throws(Func<object> attempt)
    {
        try { Console.WriteLine(attempt()); } catch (Exception e) { Console.WriteLine(e.GetType()); }
    }

    static void Main()
    {
        Run128<byte>(); Run128<sbyte>(); Run128<short>(); Run128<uint>(); Run128<long>(); Run128<float>(); Run128<double>();
        Run256<sbyte>(); Run256<ushort>(); Run256<nuint>(); Run256<float>();
        Run512<byte>(); Run512<int>(); Run512<double>();
        RunNumeric<short>(); RunNumeric<float>();
        Convert128(); Convert256(); Convert512(); ConvertNumeric();
        var pass = Pass;
        var (pair, doubled) = pass(Vector128<int>.Indices, Vector256<float>.Indices, new Pair { Narrow = Vector128.Create(5) }, Vector512<long>.Indices);
        Console.WriteLine($"{pair.Narrow} {pair.Tag} {doubled} {Vector128.IsHardwareAccelerated} {Vector128<char>.IsSupported}");
        Throws(() => Vector128<char>.Zero);
        Throws(() => Vector256<int>.One.GetElement(8));
        Throws(() => Vector128<int>.One / Vector128<int>.Indices);
        Throws(() => Vector128.LoadUnsafe(ref Unsafe.NullRef<int>()) == default);
    }
}
