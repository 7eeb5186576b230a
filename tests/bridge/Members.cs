using System;
using System.Collections;
using System.Collections.Generic;
using System.Globalization;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading.Tasks;

public interface IMovable { int Y { get; set; } }

public struct Point : IMovable
{
    public int X;
    public int Y { get; set; }
    public int this[int axis] { get => X; set => X = value; }
    public int Offset(int distance) => X += distance;
    public void Offset<T>() => Y++;
}

public struct Segment { public Point Start; }

public struct Label
{
    string text;
    int hash;
    int? length;
    int serial;
    bool isLocked;
    public string GetText() => text ??= $"label {serial}";
    public int GetHash() { if (hash == 0) hash = 42; return hash; }
    public int GetLength() => length ??= 7;
    public int GetNextSerial() => ++serial;
    public bool TryLock() { if (isLocked) return false; isLocked = true; return true; }
}

public struct ArrayView
{
    public int[] Items;
    public int First { get => Items[0]; set => Items[0] = value; }
    public int this[int index] { get => Items[index]; set => Items[index] = value; }
}

public class Shape
{
    public Point Origin { get; set; }
    public Segment Edge;
    public Label Label;
    public List<int> Weights = new() { 1 };
    public List<int>.Enumerator WeightEnumerator => Weights.GetEnumerator();
    public Point[] Vertices = new Point[1];
    public ArrayView View = new() { Items = new int[2] };
}

public interface IReader
{
    string GetChannel();
    string Name { get; set; }
    string this[int index] { get; }
    event Action Changed;
    string Describe<T>(T value);
    string Mode { get; }
    string Shared();
}

public interface IWriter
{
    string GetChannel();
    string Name { get; set; }
    string this[int index] { get; }
    event Action Changed;
    string Describe<T>(T value);
    string Mode();
    string Shared();
    string Flush(int count = 2);
}

public interface ISource<T> { T Read(); }

public interface IDuplex : IReader, IWriter { }

public class Port : IDuplex, ISource<int>, ISource<string>, IEnumerable<int>, IEnumerable<string>
{
    public string Log = "";

    string IReader.GetChannel() => "input";
    string IWriter.GetChannel() => "output";
    string IReader.Name { get; set; } = "reader";
    string IWriter.Name { get; set; } = "writer";
    string IReader.this[int index] => "read";
    string IWriter.this[int index] => "written";
    event Action IReader.Changed { add => Log += "+r"; remove => Log += "-r"; }
    event Action IWriter.Changed { add => Log += "+w"; remove => Log += "-w"; }
    string IReader.Describe<T>(T value) => "reader";
    string IWriter.Describe<T>(T value) => "writer";
    string IReader.Mode => "property";
    string IWriter.Mode() => "method";
    int ISource<int>.Read() => 1;
    string ISource<string>.Read() => "one";
    IEnumerator<int> IEnumerable<int>.GetEnumerator() { yield return 1; }
    IEnumerator<string> IEnumerable<string>.GetEnumerator() { yield return "one"; }
    IEnumerator IEnumerable.GetEnumerator() => throw new NotSupportedException();
    public string Shared() => "shared";
    public string Flush(int count = 1) => "public " + count;
    string IWriter.Flush(int count) => "explicit " + count;

    public static string Classify(IReader reader) => "reader";
    public static string Classify(IWriter writer) => "writer";
    public static object Echo(object value) => value;
}

public static class Defaults
{
    static string Format(object value) =>
        value is null ? "null" : $"{value.GetType().Name} {(value is DateTime time ? time.Ticks : Convert.ToString(value, CultureInfo.InvariantCulture))}";

    public static string Int64Object([Optional, DefaultParameterValue(5L)] object value) => Format(value);
    public static string ByteObject([Optional, DefaultParameterValue((byte)5)] object value) => Format(value);
    public static string UInt64Object([Optional, DefaultParameterValue(ulong.MaxValue)] object value) => Format(value);
    public static string CharObject([Optional, DefaultParameterValue('c')] object value) => Format(value);
    public static string SingleComparable([Optional, DefaultParameterValue(0.1f)] IComparable value) => Format(value);
    public static string DecimalObject([Optional, DecimalConstant(2, 1, 0u, 0u, 150u)] object value) => Format(value);
    public static string DateTimeObject([Optional, DateTimeConstant(123)] object value) => Format(value);
    public static string DateTimeValue([Optional, DateTimeConstant(630822816000000001)] DateTime value) => Format(value);
    public static string NullableDateTime([Optional, DateTimeConstant(123)] DateTime? value) => Format(value);
    public static string DecimalAsInt32([Optional, DecimalConstant(1, 0, 0u, 0u, 57u)] int value) => Format(value);
    public static string DateTimeAsString([Optional, DateTimeConstant(123)] string value) => Format(value);
    public static string DecimalAsDouble([Optional, DecimalConstant(0, 0, 0u, 0u, 5u)] double value) => Format(value);
    public static string NullableDecimal(decimal? value = 1.50m) => Format(value);
    public static string NullableEnum(DayOfWeek? value = DayOfWeek.Friday) => Format(value);
    public static string NullableChar(char? value = 'c') => Format(value);
    public static string WidenedDouble([Optional, DefaultParameterValue(-5)] double value) => Format(value);
    public static string DefaultStruct(Point value = default) => Format(value.X);
    public static string MissingObject([Optional] object value) => Format(value == Type.Missing);
    public static string MissingNullable([Optional] int? value) => Format(value);
    public static string MissingEnum([Optional] DayOfWeek value) => Format(value);

    public static bool TryRead(string key, out int value, int fallback = 7) { value = fallback; return true; }
    public static void OutputFirst(out int sum, int value, int addend = 1) => sum = value + addend;
}

public interface IHandler { Task<int> HandleAsync(); }

public class AsyncCaller
{
    public event Func<Task<int>> Requested;

    public event Action<int> Changed;

    public bool RaiseChanged(int value) { Changed?.Invoke(value); return Changed != null; }

    public int HandlerCount => Requested?.GetInvocationList().Length ?? 0;

    public Task<int> RaiseAsync() => Requested();

    public static async Task<int> InvokeAfter(Task gate, Func<Task<int>> callback)
    {
        await gate;
        return await callback();
    }

    public static async Task<int> HandleAfter(Task gate, IHandler handler)
    {
        await gate;
        return await handler.HandleAsync();
    }
}
