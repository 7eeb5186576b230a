// Marshal's view of structs and classes, and its exceptions for HRESULTs.
using System;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.InteropServices.UnmanagedType;

struct Empty { }
struct Mixed { public byte A; public bool B; public char C; public double D; [MarshalAs(U1)] public bool E; public DayOfWeek F; }
[StructLayout(LayoutKind.Sequential, Pack = 2, CharSet = CharSet.Unicode)]
struct Wide { public byte A; public char B; [MarshalAs(ByValTStr, SizeConst = 3)] public string C; public long D; public bool E; }
[StructLayout(LayoutKind.Explicit, Size = 21)] struct Placed { [FieldOffset(1)] public bool A; [FieldOffset(8)] public char B; }
struct Values { public byte A; public decimal B; public DateTime C; public Guid D; [MarshalAs(UnmanagedType.Currency)] public decimal E; }
struct Arrays
{
    [MarshalAs(ByValArray, SizeConst = 3)] public char[] A;
    [MarshalAs(ByValArray, SizeConst = 2)] public Mixed[] B;
    [MarshalAs(ByValArray, SizeConst = 2, ArraySubType = I1)] public bool[] C;
    public Base D;
}
[InlineArray(3)] struct Flags { public bool A; }
struct Inlined { public byte A; public Flags B; }
struct Texts { public string A; [MarshalAs(LPWStr)] public string B; [MarshalAs(BStr)] public string C; [MarshalAs(ByValArray, SizeConst = 2)] public string[] D; }
[StructLayout(LayoutKind.Sequential)] class Base { public long A; public byte B; }
[StructLayout(LayoutKind.Sequential)] class Derived : Base { public byte C; public short D; }
[StructLayout(LayoutKind.Sequential)] class Converted : Base { public bool C; }
struct Unfit { public object A; }
class Plain { }

static unsafe class Program
{
    static void Try(Func<object> attempt)
    {
        try { Console.WriteLine(attempt()); }
        catch (Exception e) { Console.WriteLine(e.GetType()); }
    }

    static string Bytes(object value)
    {
        var bytes = new byte[Marshal.SizeOf(value)];
        fixed (byte* start = bytes) Marshal.StructureToPtr(value, (nint)start, false);
        return Convert.ToHexString(bytes);
    }

    static void RoundTrip(object value)
    {
        Type type = value.GetType();
        Console.WriteLine($"{type} {string.Join(",", type.GetFields().Select(field => Marshal.OffsetOf(type, field.Name)))} {Bytes(value)}");
        fixed (byte* start = Convert.FromHexString(Bytes(value))) Console.WriteLine(Bytes(Marshal.PtrToStructure((nint)start, type)));
    }

    static void Main()
    {
        var mixed = new Mixed { A = 1, B = true, C = 'c', D = 2, E = true, F = DayOfWeek.Friday };
        var inlined = new Inlined { A = 1 };
        inlined.B[2] = true;
        RoundTrip(new Empty());
        RoundTrip(mixed);
        RoundTrip(new Wide { A = 1, B = '€', C = "long", D = -2, E = true });
        RoundTrip(new Placed { A = true, B = 'b' });
        RoundTrip(new Values { A = 1, B = -1.25m, C = new DateTime(2000, 1, 2), D = new Guid(1, 2, 3, new byte[8]), E = 2.5m });
        RoundTrip(new Arrays { A = ['a', 'b', 'c'], B = [default, mixed], C = [true, false], D = new Base { A = 7, B = 8 } });
        RoundTrip(new Arrays());
        RoundTrip(inlined);
        RoundTrip(new Derived { A = 1, B = 2, C = 3, D = 4 });
        RoundTrip(new Converted { A = 1, B = 2, C = true });

        nint memory = Marshal.AllocHGlobal(Marshal.SizeOf<Texts>());
        Marshal.StructureToPtr(new Texts { A = "first" }, memory, false);
        Marshal.StructureToPtr(new Texts { A = "é", B = "wide", C = "a\0b", D = [null, "item"] }, memory, true);
        var texts = Marshal.PtrToStructure<Texts>(memory);
        Console.WriteLine($"{texts.A} {texts.B} {texts.C.Length} {texts.D[0] == null} {texts.D[1]}");
        Marshal.DestroyStructure<Texts>(memory);

        foreach (Type type in new[] { typeof(bool), typeof(char), typeof(nint), typeof(int*), typeof(void), typeof(decimal), typeof(DayOfWeek), typeof(DateTime), typeof(string), typeof(int[]), typeof(Unfit), typeof(Plain) })
            Try(() => Marshal.SizeOf(type));
        Try(() => Marshal.SizeOf(new System.Collections.Generic.KeyValuePair<byte, bool>()));
        Try(() => Marshal.OffsetOf<Unfit>("A"));
        Try(() => { Marshal.StructureToPtr(new Plain(), memory, false); return 0; });
        Try(() => { Marshal.StructureToPtr(new Unfit(), memory, false); return 0; });

        foreach (uint code in new uint[] { 0x80070057, 0x80004001, 0x80004003, 0x80131509, 0x8007000E, 0x81234567 })
        {
            Exception e = Marshal.GetExceptionForHR((int)code);
            Console.WriteLine($"{e.GetType()} {e.HResult:X} {e.Message}");
        }
    }
}
