// Every reflection accessor stores and loads all bytes of a value, and no others, for each kind of type and storage.
using System;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text;

enum Small : byte { One = 1, Two }
struct ThreeBytes { public byte A, B, C; public override string ToString() => $"{A},{B},{C}"; }
struct ThreeInts { public int A, B, C; public override string ToString() => $"{A},{B},{C}"; }
struct Referring { public string Text; public byte Tail; public override string ToString() => $"{Text},{Tail}"; }
[StructLayout(LayoutKind.Sequential, Pack = 1)]
struct Packed { public long A, B, C, D; public short Tail; public override string ToString() => $"{A},{D},{Tail}"; }

unsafe class Instance
{
    public bool? Flag; public byte? Byte; public char? Char; public Small? Choice; public int? Int; public long? Long;
    public ThreeBytes? Bytes; public ThreeInts? Ints; public Referring? Reference; public Packed? Wide;
    public byte PlainByte; public long PlainLong; public nint Word; public Small PlainChoice; public ThreeBytes PlainBytes;
    public Referring PlainReference; public string Text; public object Any; public IComparable Interface; public int* Address;
}

unsafe struct Boxed
{
    public bool? Flag; public byte? Byte; public char? Char; public Small? Choice; public int? Int; public long? Long;
    public ThreeBytes? Bytes; public ThreeInts? Ints; public Referring? Reference; public Packed? Wide;
    public byte PlainByte; public long PlainLong; public nint Word; public Small PlainChoice; public ThreeBytes PlainBytes;
    public Referring PlainReference; public string Text; public object Any; public IComparable Interface; public int* Address;
}

unsafe static class Static
{
    public static bool? Flag; public static char? Char; public static ThreeBytes? Bytes; public static Referring? Reference;
    public static byte PlainByte; public static Small PlainChoice; public static ThreeInts PlainInts; public static string Text;
    public static int* Address;
    [ThreadStatic] public static byte? ThreadByte;
    [ThreadStatic] public static ThreeInts? ThreadInts;
    [ThreadStatic] public static Referring ThreadReference;
    [ThreadStatic] public static string ThreadText;
}

class Restricted
{
    public readonly byte? InstanceReadOnly = 1;
    public static readonly byte? StaticReadOnly = 1;
    public static readonly byte PlainReadOnly = 1;
    public const byte Literal = 1;
    public byte? Property { get; set; }
    public static ReadOnlySpan<byte> Data => [1, 2, 3, 4];
    public static void Swap(ref ThreeBytes? first, ref ThreeBytes? second) => (first, second) = (second, first);
    public static ThreeInts? Echo(byte? ignored, ThreeInts? value) => value;
}

unsafe static class Program
{
    static readonly object[] Values =
    [
        true, (byte)7, 'x', Small.Two, 0x01020304, 0x0102030405060708, (nint)48, new ThreeBytes { A = 1, B = 2, C = 3 },
        new ThreeInts { A = -1, B = -2, C = -3 }, new Referring { Text = "r", Tail = 9 }, new Packed { A = 1, D = 4, Tail = -5 },
        "text", Pointer.Box((void*)16, typeof(int*)), null,
    ];

    static string Format(object value) => value is Pointer ? $"*{(long)Pointer.Unbox(value)}" : value?.ToString() ?? "null";

    static string Evaluate(Func<object> function)
    {
        try { return Format(function()); }
        catch (Exception error) { return error.GetType().Name.Replace("Exception", "!"); }
    }

    // Assigns every value to every field. The last line shows whether a store has changed a neighbouring field.
    static void AssignAll(string label, Type type, Action<FieldInfo, object> setValue, Func<FieldInfo, object> getValue)
    {
        foreach (FieldInfo field in type.GetFields())
        {
            var line = new StringBuilder($"{label} {field.Name}:");
            object accepted = null;
            foreach (object value in Values)
                line.Append(' ').Append(Evaluate(() => { setValue(field, value); accepted = value ?? accepted; return getValue(field); }));
            Evaluate(() => { setValue(field, accepted); return null; });
            Console.WriteLine(line);
        }
        Console.WriteLine(string.Join(" ", Array.ConvertAll(type.GetFields(), field => Evaluate(() => getValue(field)))));
    }

    static void PrintError(Action action)
    {
        try { action(); Console.WriteLine("no error"); }
        catch (Exception error) { Console.WriteLine($"{error.GetType().Name}: {error.Message}"); }
    }

    static void Main()
    {
        Instance instance = new(), absent = null;
        Restricted restricted = new();
        Boxed variable = default;
        object box = variable;
        AssignAll("class", typeof(Instance), (field, value) => field.SetValue(instance, value), field => field.GetValue(instance));
        AssignAll("box", typeof(Boxed), (field, value) => field.SetValue(box, value), field => field.GetValue(box));
        AssignAll("static", typeof(Static), (field, value) => field.SetValue(null, value), field => field.GetValue(null));
        AssignAll("restricted", typeof(Restricted), (field, value) => field.SetValue(restricted, value), field => field.GetValue(restricted));
        foreach (Type type in new[] { typeof(Instance), typeof(Static) })
            AssignAll("direct", type, (field, value) => field.SetValueDirect(__makeref(instance), value), field => field.GetValueDirect(__makeref(instance)));
        AssignAll("direct", typeof(Boxed), (field, value) => field.SetValueDirect(__makeref(variable), value), field => field.GetValueDirect(__makeref(variable)));
        AssignAll("direct", typeof(Restricted), (field, value) => field.SetValueDirect(__makeref(restricted), value), field => field.GetValueDirect(__makeref(restricted)));
        Console.WriteLine($"{instance.Flag.Value} {instance.Ints.Value} {variable.Bytes.Value} {((Boxed)box).Wide.Value} {Static.Char.Value} {Static.ThreadInts.Value}");

        FieldInfo classField = typeof(Instance).GetField("PlainByte"), structField = typeof(Boxed).GetField("PlainByte");
        PrintError(() => classField.SetValueDirect(__makeref(instance), "text"));
        PrintError(() => classField.SetValueDirect(__makeref(absent), (byte)1));
        PrintError(() => classField.GetValueDirect(__makeref(absent)));
        PrintError(() => classField.GetValueDirect(__makeref(restricted)));
        PrintError(() => classField.GetValueDirect(__makeref(variable)));
        PrintError(() => structField.SetValueDirect(__makeref(variable), null));
        PrintError(() => structField.SetValueDirect(__makeref(box), (byte)1));
        FieldInfo data = Type.GetType("<PrivateImplementationDetails>").GetFields(BindingFlags.NonPublic | BindingFlags.Static)[0];
        Console.WriteLine($"{data.GetValue(null)} {data.GetValue(null)} {Restricted.Data[0]}");

        foreach (FieldInfo field in typeof(Boxed).GetFields()[..^1])
        {
            Array array = Array.CreateInstance(field.FieldType, 3), grid = Array.CreateInstance(field.FieldType, 1, 2);
            object value = field.GetValue(box);
            array.SetValue(value, 1);
            grid.SetValue(value, 0, 0);
            var boxes = new object[3];
            Array.Copy(array, boxes, 3);
            Array.Copy(new[] { value }, 0, array, 2, 1);
            array.SetValue(null, 1);
            Console.WriteLine($"array {field.Name}: {string.Join(" ", Array.ConvertAll([.. boxes, array.GetValue(1), array.GetValue(2), grid.GetValue(0, 0), grid.GetValue(0, 1)], Format))}");
        }
        for (int call = 0; call < 3; call++)
        {
            object[] arguments = [Values[7], null];
            typeof(Restricted).GetMethod("Swap").Invoke(null, arguments);
            typeof(Restricted).GetProperty("Property").SetValue(restricted, (byte)call);
            object echoed = typeof(Restricted).GetMethod("Echo").Invoke(null, [(byte)1, Values[8]]);
            object boxed = RuntimeHelpers.Box(ref Unsafe.As<ThreeBytes?, byte>(ref variable.Bytes), typeof(ThreeBytes?).TypeHandle);
            Console.WriteLine($"{Format(arguments[0])} {Format(arguments[1])} {restricted.Property.Value} {echoed} {boxed}");
        }
    }
}
