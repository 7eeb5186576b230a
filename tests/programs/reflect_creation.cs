// Creating objects, boxes and arrays from a Type; enums; and the equality that structs inherit.
using System;
using System.IO;
using System.Runtime.CompilerServices;

abstract class Abstract { }
class NeedsArgument(int size) { public int Size = size; }
class Precise { static Precise() => Console.WriteLine("Precise initialised"); public int Field = 5; }
class Eager { static Eager() => Console.WriteLine("Eager initialised"); }
class Throws { public Throws() => throw new FormatException("from the constructor"); }
struct Counted { public int Count; public Counted() => Count = 7; public override string ToString() => "count " + Count; }
struct Plain { public int A; public short B, C; }
struct Padded { public byte A; public long B; }
struct Named { public string First, Second; public int Third; }
struct Real { public double Value; }
struct Lenient { public int Value; public override bool Equals(object other) => true; public override int GetHashCode() => 1; }
struct Outer { public Lenient Inner; }
struct Wrapper { public Named Inner; }
[InlineArray(2)] struct Pair { int item; }
[Flags] enum Bits : ulong { High = 1UL << 63, Low = 1 }
enum Signed : sbyte { Plus = 1, Minus = -1, Zero = 0 }
enum Empty { }

class Source : Stream
{
    public override bool CanRead => true;
    public override bool CanSeek => false;
    public override bool CanWrite => true;
    public override long Length => 0;
    public override long Position { get; set; }
    public override void Flush() { }
    public override int Read(byte[] buffer, int offset, int count) => 3;
    public override long Seek(long offset, SeekOrigin origin) => 0;
    public override void SetLength(long value) { }
    public override void Write(byte[] buffer, int offset, int count) { }
    public override IAsyncResult BeginWrite(byte[] buffer, int offset, int count, AsyncCallback callback, object state) => throw new IOException("overridden");
}

class Program
{
    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action() ?? "null"}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.InnerException?.GetType().Name} {e.Message}"); }
    }

    static void Compare<T>(T left, T right) => Try(typeof(T).Name, () => $"{left.Equals(right)} {left.GetHashCode() == right.GetHashCode()}");

    static void Main()
    {
        Type[] types =
        {
            typeof(Abstract), typeof(IDisposable), typeof(NeedsArgument), typeof(Throws), typeof(Counted), typeof(Plain), typeof(int?), typeof(string),
            typeof(int[]), typeof(Action), typeof(void), typeof(int*), typeof(Span<int>), typeof(Lazy<>), typeof(Signed), typeof(int).MakeByRefType(),
        };
        foreach (Type type in types)
        {
            Try($"create {type}", () => Activator.CreateInstance(type));
            Try("  uninitialised", () => RuntimeHelpers.GetUninitializedObject(type));
            Try("  array", () => Array.CreateInstance(type, 1));
        }
        Try("precise", () => ((Precise)RuntimeHelpers.GetUninitializedObject(typeof(Precise))).Field);
        RuntimeHelpers.RunClassConstructor(typeof(Eager).TypeHandle);
        RuntimeHelpers.RunClassConstructor(typeof(Eager).TypeHandle);
        RuntimeHelpers.RunClassConstructor(typeof(Lazy<>).TypeHandle);
        RuntimeHelpers.RunModuleConstructor(typeof(Eager).Module.ModuleHandle);
        Try("box", () => { long? some = 9; return RuntimeHelpers.Box(ref Unsafe.As<long?, byte>(ref some), typeof(long?).TypeHandle); });
        Try("box", () => { Counted some = new(); return RuntimeHelpers.Box(ref Unsafe.As<Counted, byte>(ref some), typeof(Counted).TypeHandle); });
        Try("bounds", () => Array.CreateInstance(typeof(string), [2], [5]) is var a ? $"{a} {a.GetUpperBound(0)}" : "");
        Try("zero bound", () => Array.CreateInstance(typeof(string), [2], [0]));
        Try("from type", () => Array.CreateInstanceFromArrayType(typeof(byte[,,]), 1, 2, 3).Length);
        Try("initialize", () => { var items = new Counted[2]; items.Initialize(); return items[1]; });

        Console.WriteLine($"{string.Join(",", Enum.GetValues<Signed>())} {Bits.High | Bits.Low} {Enum.GetNames<Empty>().Length} {Enum.Parse<Signed>("minus", true):D}");
        Compare(new Plain { A = 1, C = 2 }, new Plain { A = 1, C = 3 });
        Compare(new Padded { A = 1, B = 2 }, new Padded { A = 1, B = 3 });
        Compare(new Named { Second = "x", Third = 1 }, new Named { Second = "x", Third = 2 });
        Compare(new Named { Third = 1 }, new Named { Third = 2 });
        Compare(new Real { Value = 0.0 }, new Real { Value = -0.0 });
        Compare(new Outer { Inner = { Value = 1 } }, new Outer { Inner = { Value = 2 } });
        Compare(new Wrapper { Inner = { First = new string('a', 2) } }, new Wrapper { Inner = { First = "aa" } });
        Try("inline array", () => new Pair().Equals(new Pair()));
        Try("read", () => new Source().ReadAsync(new byte[4], 0, 4).Result);
        Try("write", () => new Source().WriteAsync(new byte[4], 0, 4).Status);
    }
}
