// How each shape of struct, and each narrow or variadic argument, travels to C and back.
using System;
using System.Runtime.InteropServices;

struct Bytes3 { public byte A, B, C; }
struct Ints3 { public int A, B, C; }
struct Floats3 { public float A, B, C; }
struct IntFloatDouble { public int A; public float B; public double C; }
struct DoubleShorts { public double A; public short B, C; }
struct Longs3 { public long A, B, C; }
[StructLayout(LayoutKind.Sequential, Pack = 1)] struct Packed { public byte A; public int B; public short C; }
[StructLayout(LayoutKind.Explicit)] struct Union { [FieldOffset(0)] public float A; [FieldOffset(0)] public int B; [FieldOffset(8)] public double C; }
unsafe struct Buffer { public fixed float A[4]; }
struct Nested { public Floats3 A; public float B; }
struct Flagged { public bool A; public char B; public double C; }

unsafe class Program
{
    static readonly nint Library = NativeLibrary.Load("probe", typeof(Program).Assembly, null);

    static string Bytes<T>(T value)
    {
        var bytes = new byte[Marshal.SizeOf<T>()];
        fixed (byte* start = bytes) Marshal.StructureToPtr(value, (nint)start, false);
        return Convert.ToHexString(bytes, 0, typeof(T) == typeof(DoubleShorts) ? 12 : bytes.Length);
    }

    static void Forward<T>(T value)
    {
        var step = (delegate* unmanaged<T, T>)NativeLibrary.GetExport(Library, "step_" + typeof(T).Name);
        var late = (delegate* unmanaged<long, long, long, long, long, double, double, double, double, double, double, double, T, long*, float, T>)
            NativeLibrary.GetExport(Library, "late_" + typeof(T).Name);
        long sum;
        Console.WriteLine($"{typeof(T).Name} {Bytes(step(value))} {Bytes(late(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, value, &sum, 13))} {sum}");
    }

    static void Backward<T>(T value, Delegate early, Delegate late)
    {
        foreach (var (name, callback) in new[] { ("back_", early), ("lateback_", late) })
        {
            var call = (delegate* unmanaged<nint, T, T>)NativeLibrary.GetExport(Library, name + typeof(T).Name);
            Console.WriteLine(Bytes(call(Marshal.GetFunctionPointerForDelegate(callback), value)));
            GC.KeepAlive(callback);
        }
    }

    // Instance methods: the thunk that `dotnet` puts before a static one loses the last float of some of these.
    T Same<T>(T value) => value;

    T Late<T>(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, T s, long m, float n)
    {
        Console.Write($"{a} {b} {c} {d} {e} {f} {g} {h} {i} {j} {k} {l} {m} {n} ");
        return s;
    }

    delegate Bytes3 EarlyBytes3(Bytes3 s);
    delegate Bytes3 LateBytes3(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Bytes3 s, long m, float n);
    delegate Ints3 EarlyInts3(Ints3 s);
    delegate Ints3 LateInts3(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Ints3 s, long m, float n);
    delegate Floats3 EarlyFloats3(Floats3 s);
    delegate Floats3 LateFloats3(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Floats3 s, long m, float n);
    delegate IntFloatDouble EarlyIntFloatDouble(IntFloatDouble s);
    delegate IntFloatDouble LateIntFloatDouble(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, IntFloatDouble s, long m, float n);
    delegate DoubleShorts EarlyDoubleShorts(DoubleShorts s);
    delegate DoubleShorts LateDoubleShorts(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, DoubleShorts s, long m, float n);
    delegate Longs3 EarlyLongs3(Longs3 s);
    delegate Longs3 LateLongs3(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Longs3 s, long m, float n);
    delegate Packed EarlyPacked(Packed s);
    delegate Packed LatePacked(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Packed s, long m, float n);
    delegate Union EarlyUnion(Union s);
    delegate Union LateUnion(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Union s, long m, float n);
    delegate Buffer EarlyBuffer(Buffer s);
    delegate Buffer LateBuffer(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Buffer s, long m, float n);
    delegate Nested EarlyNested(Nested s);
    delegate Nested LateNested(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, double k, double l, Nested s, long m, float n);
    delegate Flagged EarlyFlagged(Flagged s);

    [UnmanagedCallersOnly] static Floats3 Reversed(Floats3 s) => new() { A = s.C, B = s.B, C = s.A };
    [UnmanagedCallersOnly] static Longs3 Rotated(Longs3 s) => new() { A = s.B, B = s.C, C = s.A };
    [UnmanagedCallersOnly] static sbyte Negative(int value) => (sbyte)value;

    [DllImport("probe")] static extern Floats3 back_Floats3(delegate* unmanaged<Floats3, Floats3> f, Floats3 s);
    [DllImport("probe")] static extern Longs3 back_Longs3(delegate* unmanaged<Longs3, Longs3> f, Longs3 s);
    [DllImport("probe")] static extern Flagged step_Flagged(Flagged s);
    [DllImport("probe")] static extern Flagged back_Flagged(EarlyFlagged f, Flagged s);
    [DllImport("probe")] static extern int call(delegate* unmanaged<int, sbyte> f, int value);
    [DllImport("probe")] static extern int whole_register(sbyte value);
    [DllImport("probe"), SuppressGCTransition] static extern int whole_register(ushort value);
    [DllImport("probe", EntryPoint = "dirty")] static extern sbyte DirtySigned();
    [DllImport("probe", EntryPoint = "dirty")] static extern ushort DirtyUnsigned();
    [DllImport("probe", EntryPoint = "dirty")] static extern DayOfWeek DirtyEnum();

    static void Check<T>(T value, Delegate early, Delegate late)
    {
        Forward(value);
        Backward(value, early, late);
    }

    static void Main()
    {
        var self = new Program();
        Check<Bytes3>(new() { A = 1, B = 200, C = 30 }, new EarlyBytes3(self.Same), new LateBytes3(self.Late));
        Check<Ints3>(new() { A = -1, B = 20, C = 300 }, new EarlyInts3(self.Same), new LateInts3(self.Late));
        Check<Floats3>(new() { A = 1.5f, B = -2, C = 8 }, new EarlyFloats3(self.Same), new LateFloats3(self.Late));
        Check<IntFloatDouble>(new() { A = 4, B = 0.25f, C = 1e10 }, new EarlyIntFloatDouble(self.Same), new LateIntFloatDouble(self.Late));
        Check<DoubleShorts>(new() { A = 0.5, B = -7, C = 9 }, new EarlyDoubleShorts(self.Same), new LateDoubleShorts(self.Late));
        Check<Longs3>(new() { A = 1L << 40, B = -2, C = 3 }, new EarlyLongs3(self.Same), new LateLongs3(self.Late));
        Check<Packed>(new() { A = 1, B = 70000, C = 3 }, new EarlyPacked(self.Same), new LatePacked(self.Late));
        Check<Union>(new() { A = 1, C = 2 }, new EarlyUnion(self.Same), new LateUnion(self.Late));
        Check<Buffer>(default, new EarlyBuffer(self.Same), new LateBuffer(self.Late));
        Check<Nested>(new() { A = new() { B = 5 }, B = 6 }, new EarlyNested(self.Same), new LateNested(self.Late));
        var flagged = new Flagged { A = true, B = 'a', C = 2 };
        Console.WriteLine($"{Bytes(step_Flagged(flagged))} {Bytes(back_Flagged(s => s with { C = 7 }, flagged))}");
        Console.WriteLine($"{Bytes(back_Floats3(&Reversed, new() { A = 1, C = 9 }))} {Bytes(back_Longs3(&Rotated, new() { A = 1, C = 9 }))}");
        Console.WriteLine($"{whole_register((sbyte)-3)} {whole_register((ushort)65535)} {DirtySigned()} {DirtyUnsigned()} {DirtyEnum()} {call(&Negative, 200)}");
    }
}
