// Sizes and offsets under explicit, sequential and automatic layout; unions, inheritance and inline arrays.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

[StructLayout(LayoutKind.Explicit)]
struct Union
{
    [FieldOffset(0)] public double Real;
    [FieldOffset(0)] public ulong Bits;
    [FieldOffset(0)] public Halves Halves;
    [FieldOffset(7)] public sbyte Top;
    [FieldOffset(3)] public ushort Straddling;
}

struct Halves { public uint Low; public float High; }
[StructLayout(LayoutKind.Explicit)] struct Gap { [FieldOffset(5)] public int Only; }
[StructLayout(LayoutKind.Explicit, Size = 3)] struct TooSmall { [FieldOffset(0)] public long Value; }
[StructLayout(LayoutKind.Sequential, Size = 13)] struct Sized { public int Value; }
[StructLayout(LayoutKind.Sequential, Pack = 1)] struct Packed1 { public byte A; public long B; public short C; }
[StructLayout(LayoutKind.Sequential, Pack = 2)] struct Packed2 { public byte A; public double B; public byte C; }
struct HoldsPacked { public byte A; public Packed1 B; public Packed2 C; public int D; }
struct Padded { public byte A; public long B; public bool C; public char D; }
[StructLayout(LayoutKind.Auto)] struct Automatic { public byte A; public long B; public byte C; public int D; }
struct WithReference { public byte A; public string B; public int C; public Halves D; public byte E; }
struct Aligned { public byte A; public Int128 B; }
struct Generic<T> { public byte A; public T B; }
struct Nothing { }
unsafe struct Buffered { public byte A; public fixed short B[3]; public byte C; }
[InlineArray(3)] struct Three<T> { T element; }

[StructLayout(LayoutKind.Explicit)]
struct Tagged
{
    [FieldOffset(0)] public int Tag;
    [FieldOffset(8)] public string Text;
    [FieldOffset(8)] public object Anything;
}

[StructLayout(LayoutKind.Explicit)]
class Overlay
{
    [FieldOffset(0)] public int Whole;
    [FieldOffset(1)] public byte Second;
    [FieldOffset(0)] public float Real;
}

[StructLayout(LayoutKind.Sequential)] class Header { public byte A; public int B; }
[StructLayout(LayoutKind.Sequential)] class Message : Header { public byte C; public long D; }
class Parent { public byte A; public object B; }
class Child : Parent { public long C; public byte D; public string E; public short F; }

[StructLayout(LayoutKind.Explicit)] struct Clash { [FieldOffset(0)] public object A; [FieldOffset(0)] public long B; }
[StructLayout(LayoutKind.Explicit)] struct Crooked { [FieldOffset(4)] public object A; }

[StructLayout(LayoutKind.Explicit, Pack = 1)] struct PackedReference { [FieldOffset(0)] public object A; [FieldOffset(8)] public byte B; }
[StructLayout(LayoutKind.Explicit)] struct WideReference { [FieldOffset(0)] public Int128 A; [FieldOffset(16)] public object B; }
[StructLayout(LayoutKind.Explicit)] ref struct ByrefClash { [FieldOffset(0)] public Span<int> A; [FieldOffset(0)] public long B; }

class Program
{
    static long At<A, B>(ref A origin, ref B field) => Unsafe.ByteOffset(ref Unsafe.As<A, byte>(ref origin), ref Unsafe.As<B, byte>(ref field));

    static void Size<T>()
    {
        Generic<T> after = default;
        var array = new T[2];
        Console.WriteLine($"{typeof(T)}: size {Unsafe.SizeOf<T>()}, stride {At(ref array[0], ref array[1])}, after a byte {At(ref after, ref after.B)} of {Unsafe.SizeOf<Generic<T>>()}");
    }

    [MethodImpl(MethodImplOptions.NoInlining)] static Union Negate(Union u) { u.Top ^= -128; return u; }
    [MethodImpl(MethodImplOptions.NoInlining)] static int Pun(Overlay o) { o.Whole = 1; o.Real = 2; o.Second = 3; return o.Whole; }
    [MethodImpl(MethodImplOptions.NoInlining)] static object Make<T>() where T : new() => new T();
    [MethodImpl(MethodImplOptions.NoInlining)] static object MakeClash() => Make<Clash>();
    [MethodImpl(MethodImplOptions.NoInlining)] static object MakeCrooked() => Make<Crooked>();
    [MethodImpl(MethodImplOptions.NoInlining)] static object MakeByrefClash() => Unsafe.SizeOf<ByrefClash>();

    [MethodImpl(MethodImplOptions.NoInlining)] static void Litter() { Span<long> litter = stackalloc long[100]; litter.Fill(-1); }
    [MethodImpl(MethodImplOptions.NoInlining)] static long FirstWord(ref Generic<long> value) => Unsafe.As<Generic<long>, long>(ref value);
    [MethodImpl(MethodImplOptions.NoInlining)] static long PaddingOfLocal() { Generic<long> local = default; local.A = 1; return FirstWord(ref local); }
    [MethodImpl(MethodImplOptions.NoInlining)] static long PaddingOfCopy(Generic<long>[] values) { Generic<long> copy = values[0]; return FirstWord(ref copy); }

    static void Main()
    {
        for (int round = 0; round < 2; round++)
        {
            var values = new Generic<long>[1];
            Litter();
            long ofLocal = PaddingOfLocal();
            Litter();
            long ofCopy = PaddingOfCopy(values);
            Console.WriteLine($"padding {ofLocal} {ofCopy}");
        }
        Size<Union>(); Size<Gap>(); Size<TooSmall>(); Size<Sized>(); Size<Packed1>(); Size<Packed2>(); Size<HoldsPacked>(); Size<Padded>();
        Size<Automatic>(); Size<WithReference>(); Size<Aligned>(); Size<Nothing>(); Size<Buffered>(); Size<Tagged>(); Size<decimal>(); Size<Guid>();
        Size<Three<byte>>(); Size<Three<Padded>>(); Size<Three<string>>(); Size<(byte, long, byte)>(); Size<short?>(); Size<Packed1?>();
        Size<(int, int, int)>(); Size<(byte, byte, byte)?>(); Size<(byte, Guid)>(); Size<(Guid, Halves, Packed2)>(); Size<(string, Int128, byte)>();
        Size<Generic<(short, short, short)>>(); Size<Generic<(int, int)>>(); Size<Generic<(string, Int128)>>();
        Size<PackedReference>(); Size<WideReference>();

        HoldsPacked h = default; Padded p = default; Automatic a = default; WithReference w = default;
        Console.WriteLine($"{At(ref h, ref h.B.B)} {At(ref h, ref h.C.B)} {At(ref h, ref h.D)} / {At(ref p, ref p.C)} {At(ref p, ref p.D)}");
        Console.WriteLine($"{At(ref a, ref a.A)} {At(ref a, ref a.B)} {At(ref a, ref a.C)} {At(ref a, ref a.D)}");
        Console.WriteLine($"{At(ref w, ref w.A)} {At(ref w, ref w.B)} {At(ref w, ref w.C)} {At(ref w, ref w.D)} {At(ref w, ref w.E)}");
        var m = new Message();
        var c = new Child();
        Console.WriteLine($"{At(ref m.A, ref m.B)} {At(ref m.A, ref m.C)} {At(ref m.A, ref m.D)}");
        Console.WriteLine($"{At(ref c.B, ref c.A)} {At(ref c.B, ref c.C)} {At(ref c.B, ref c.D)} {At(ref c.B, ref c.E)} {At(ref c.B, ref c.F)}");

        var union = new Union { Real = 1.5 };
        union.Straddling = 0xBEEF;
        union = Negate(union);
        Console.WriteLine($"{union.Bits:x} {union.Halves.Low:x} {union.Halves.High} {union.Top} {Pun(new Overlay()):x}");
        var tagged = new Tagged { Tag = 1, Text = "shared" };
        Console.WriteLine(((Tagged)(object)tagged).Anything);

        var packed = new Packed1[9];
        long sum = 0;
        for (int i = 0; i < packed.Length; i++) packed[i] = new Packed1 { A = 255, B = -i, C = (short)i };
        foreach (Packed1 item in packed) sum += item.A + item.B * 3 + item.C;
        Three<Three<string>> grid = default;
        grid[2][1] = "corner";
        Three<Three<string>> copy = grid;
        grid[2][1] = null;
        Console.WriteLine($"{sum} {copy[2][1]} {copy[1][2] == null}");

        foreach (Func<object> make in new Func<object>[] { MakeClash, MakeCrooked, MakeByrefClash })
            try { Console.WriteLine(make()); } catch (TypeLoadException) { Console.WriteLine("TypeLoadException"); }
    }
}
