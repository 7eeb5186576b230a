// Reading and writing fields of every kind and storage, and what metadata states about fields and parameters.
using System;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

record struct Mixed(string Text, long Number);
unsafe class Holder
{
    public string Text = "text";
    public DayOfWeek Day;
    public Mixed Struct;
    public int? Maybe;
    public int* Pointer;
    public delegate*<void> Function;
    public static Mixed SharedStruct = new("shared", 1);
    public static double SharedNumber = 1.5;
    public static object SharedObject;
    public static Guid? SharedMaybe;
    [ThreadStatic] public static int PerThread;
    public static readonly int Fixed = Environment.ProcessorCount * 0 + 3;
    public const string Greeting = "héllo", Blank = "", Absent = null;
    public const float Ratio = 0.25f;
    public const DayOfWeek First = DayOfWeek.Monday;
    public const decimal Money = 1.10m;
    public static ReadOnlySpan<int> Table => [1, 2, 3];
}
class Broken { public static int Value = int.Parse("x"); static Broken() { } }
class Generic<T> { public static T Shared; }
struct Nested { public int Before; public Mixed Inner; }
class Box { public Nested Value; }

[StructLayout(LayoutKind.Explicit, Pack = 2, Size = 32, CharSet = CharSet.Unicode)]
struct Stated
{
    [FieldOffset(4), MarshalAs(UnmanagedType.U1)] public bool Flag;
    [FieldOffset(8), MarshalAs(UnmanagedType.ByValArray, SizeConst = 300, ArraySubType = UnmanagedType.I2)] public short[] Items;
    [FieldOffset(16), MarshalAs(UnmanagedType.ByValTStr, SizeConst = 4), NonSerialized] public string Text;
}

unsafe class Program
{
    [DllImport("libabsent", EntryPoint = "work", SetLastError = true, CallingConvention = CallingConvention.Cdecl)]
    static extern void Work(
        [MarshalAs(UnmanagedType.LPArray, SizeParamIndex = 2)] int[] items,
        [MarshalAs(UnmanagedType.CustomMarshaler, MarshalType = "Program", MarshalCookie = "crumb")] object custom,
        [In, Out] long count = 1L << 33, string name = "none", object nothing = null, char mark = 'm');

    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action() ?? "null"}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.InnerException?.GetType().Name} {e.Message}"); }
    }

    static object Shown(object value) => value is Pointer ? $"pointer {(long)Pointer.Unbox(value)}" : value;

    static void Main()
    {
        var holder = new Holder();
        (string, object)[] values =
        {
            ("Text", "other"), ("Day", 3), ("Struct", new Mixed("m", 2)), ("Maybe", 4), ("Pointer", Pointer.Box((void*)16, typeof(int*))), ("Function", (nint)32),
            ("SharedStruct", new Mixed("s", 3)), ("SharedNumber", 2f), ("SharedObject", 'o'), ("SharedMaybe", Guid.Empty), ("PerThread", (byte)6), ("Fixed", 4), ("Ratio", 1f),
        };
        foreach (var (name, value) in values)
        {
            FieldInfo field = typeof(Holder).GetField(name);
            foreach (object next in new[] { value, value as nint?, value })  // CoreLib takes another path after the first access.
                Try(name, () => { field.SetValue(holder, next); return Shown(field.GetValue(holder)); });
        }
        Console.WriteLine($"{holder.Day} {holder.Struct} {Holder.SharedStruct} {Holder.SharedNumber} {Holder.PerThread} {Holder.Fixed}");
        foreach (FieldInfo field in typeof(Holder).GetFields())
            Console.WriteLine($"{field} {field.Attributes} {(field.IsLiteral ? field.GetValue(null) ?? "null" : FieldInfo.GetFieldFromHandle(field.FieldHandle) == field)}");
        Try("failing initializer", () => typeof(Broken).GetField("Value").GetValue(null));
        Try("open", () => typeof(Generic<>).GetField("Shared").GetValue(null));
        Try("instance", () => { typeof(Generic<long>).GetField("Shared").SetValue(null, 8); return $"{Generic<long>.Shared} {Generic<int>.Shared}"; });

        Nested nested = default;
        typeof(Nested).GetField("Inner").SetValueDirect(__makeref(nested), new Mixed("direct", 5));
        typeof(Holder).GetField("Text").SetValueDirect(__makeref(holder), "through a reference");
        Console.WriteLine($"{typeof(Nested).GetField("Inner").GetValueDirect(__makeref(nested))} {typeof(Holder).GetField("Text").GetValueDirect(__makeref(holder))}");
        Console.WriteLine(TypedReference.ToObject(TypedReference.MakeTypedReference(new Box { Value = nested }, [typeof(Box).GetField("Value"), typeof(Nested).GetField("Inner")])));
        FieldInfo data = Type.GetType("<PrivateImplementationDetails>").GetFields(BindingFlags.NonPublic | BindingFlags.Static).Single();
        var copy = new int[Holder.Table.Length];
        RuntimeHelpers.InitializeArray(copy, data.FieldHandle);
        Console.WriteLine(string.Join(" ", copy));

        StructLayoutAttribute layout = typeof(Stated).StructLayoutAttribute;
        Console.WriteLine($"{layout.Value} {layout.Pack} {layout.Size} {layout.CharSet} {typeof(Nested).StructLayoutAttribute.Pack}");
        MethodInfo work = typeof(Program).GetMethod("Work", BindingFlags.NonPublic | BindingFlags.Static);
        Console.WriteLine(string.Join(" ", work.GetCustomAttributesData()));
        foreach (FieldInfo field in typeof(Stated).GetFields()) Console.WriteLine(string.Join(" ", field.GetCustomAttributesData()));
        foreach (ParameterInfo p in work.GetParameters()) Console.WriteLine($"{p} {p.Attributes} {p.DefaultValue ?? "null"} {string.Join(" ", p.GetCustomAttributesData())}");
    }
}
