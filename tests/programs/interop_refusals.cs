// Signatures that .NET refuses to marshal, beside similar ones that it takes.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Intrinsics;
using System.Text;
using static System.Runtime.InteropServices.UnmanagedType;

[StructLayout(LayoutKind.Auto)] struct Loose { public int A; }
struct HoldsLoose { public Loose A; }
struct HoldsObject { public object A; }
struct HoldsArray { public int[] A; }
struct HoldsBuilder { public StringBuilder A; }
struct HoldsWide { public Int128 A; }
struct HoldsPair { public Pair<bool> A; public int? B; }
struct Pair<T> { public T A, B; }
class Plain { public int A; }
class Unmakeable(int a) : SafeHandle(a, false) { public override bool IsInvalid => true; protected override bool ReleaseHandle() => true; }

static class Imports
{
    const string C = "libc", F = "getpid";
    [DllImport(C, EntryPoint = F)] public static extern void AnObject(object a);
    [DllImport(C, EntryPoint = F)] public static extern void AnInterface(int a, IDisposable b);
    [DllImport(C, EntryPoint = F)] public static extern void ClassWithoutLayout(Plain a);
    [DllImport(C, EntryPoint = F)] public static extern void AutomaticStruct(Loose a);
    [DllImport(C, EntryPoint = F)] public static extern void AutomaticField(HoldsLoose a);
    [DllImport(C, EntryPoint = F)] public static extern void ObjectField(HoldsObject a);
    [DllImport(C, EntryPoint = F)] public static extern void ArrayField(ref HoldsArray a);
    [DllImport(C, EntryPoint = F)] public static extern void BuilderField(HoldsBuilder a);
    [DllImport(C, EntryPoint = F)] public static extern void GenericField(HoldsPair a);
    [DllImport(C, EntryPoint = F)] public static extern void BlittableGeneric(Pair<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void OtherGeneric(Pair<bool> a);
    [DllImport(C, EntryPoint = F)] public static extern void GenericClass(List<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void GenericDelegate(Func<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void ANullable(int? a);
    [DllImport(C, EntryPoint = F)] public static extern void ASpan(Span<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void AVector(Vector128<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void VectorByReference(ref Vector128<int> a);
    [DllImport(C, EntryPoint = F)] public static extern void Vectors(Vector128<int>[] a);
    [DllImport(C, EntryPoint = F)] public static extern void WideInteger(HoldsWide a);
    [DllImport(C, EntryPoint = F)] public static extern void WideIntegerByReference(ref Int128 a);
    [DllImport(C, EntryPoint = F)] public static extern void Jagged(int[][] a);
    [DllImport(C, EntryPoint = F)] public static extern void Handles(SafeHandle[] a);
    [DllImport(C, EntryPoint = F)] public static extern void Builders(StringBuilder[] a);
    [DllImport(C, EntryPoint = F)] public static extern int[] ReturnedArray();
    [DllImport(C, EntryPoint = F)] public static extern ref int ReturnedReference();
    [DllImport(C, EntryPoint = F)] public static extern SafeHandle AbstractHandle();
    [DllImport(C, EntryPoint = F)] public static extern Unmakeable HandleWithoutConstructor();
    [DllImport(C, EntryPoint = F)] public static extern void HandleRefByReference(ref HandleRef a);
    [DllImport(C, EntryPoint = F)] public static extern void NarrowedInteger([MarshalAs(I2)] int a);
    [DllImport(C, EntryPoint = F)] public static extern void UnsignedInteger([MarshalAs(U4)] int a);
    [DllImport(C, EntryPoint = F)] public static extern void BooleanAsInteger([MarshalAs(I4)] bool a);
    [DllImport(C, EntryPoint = F)] public static extern void StringAsInteger([MarshalAs(I4)] string a);
    [DllImport(C, EntryPoint = F)] public static extern void WideStringOut([Out, MarshalAs(LPWStr)] string a);
    [DllImport(C, EntryPoint = F)] public static extern void BadSize([MarshalAs(LPArray, SizeParamIndex = 1)] out int[] a, string b);
    [DllImport(C, EntryPoint = F)] public static extern void ADate(DateTime a, decimal b, Guid c, TimeSpan d);
    [DllImport(C, EntryPoint = F)] public static extern void ADateWithOffset(DateTimeOffset a);
}

static class Program
{
    static void Main()
    {
        foreach (MethodInfo method in typeof(Imports).GetMethods(BindingFlags.Public | BindingFlags.Static).OrderBy(m => m.MetadataToken))
        {
            try { Marshal.Prelink(method); Console.WriteLine($"{method.Name} is taken"); }
            catch (Exception e) { Console.WriteLine($"{method.Name} {e.GetType().Name}"); }
        }
        try { Imports.AnInterface(0, null); } catch (MarshalDirectiveException e) { Console.WriteLine(e.Message.Split(':')[0]); }
        try { Imports.ReturnedArray(); } catch (MarshalDirectiveException e) { Console.WriteLine(e.Message.Split(':')[0]); }
        try { Imports.ObjectField(default); } catch (TypeLoadException e) { Console.WriteLine(e.Message.Split(':')[0]); }
    }
}
