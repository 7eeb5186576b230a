using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Threading.Tasks;

public static class Values
{
    public static long GetTicks(DateTime value) => value.Ticks;
    public static long GetUtcTicks(DateTimeOffset value) => value.UtcTicks;
    public static long GetDurationTicks(TimeSpan value) => value.Ticks;
    public static long ToInt64(long value) => value;
    public static byte ToByte(byte value) => value;
    public static double ToDouble(double value) => value;
    public static decimal ToDecimal(decimal value) => value;
    public static object ToObject(object value) => value;

    public static double[] CopyArray(double[] items) => (double[])items.Clone();
    public static double[] CopySpan(ReadOnlySpan<double> items) => items.ToArray();
    public static double[] CopyList(List<double> items) => items.ToArray();
    public static uint[] CopyEnumerable(IEnumerable<uint> items) => new List<uint>(items).ToArray();
    public static object[] CopyUntyped(Array items) => items.Cast<object>().ToArray();
    public static void Reverse(Array items)
    {
        var bytes = new byte[Buffer.ByteLength(items)];
        Buffer.BlockCopy(items, 0, bytes, 0, bytes.Length);
        for (int index = 0, size = bytes.Length / Math.Max(items.Length, 1); index < items.Length; index++)
            Buffer.BlockCopy(bytes, index * size, items, bytes.Length - (index + 1) * size, size);
    }

    public static void SetName(string[] items, string name) => items[0] = name;
    public static void SetInArray(double[] items, double value) => items[0] = value;
    public static void SetInList(List<double> items, double value) => items[0] = value;
    public static void SetInTuple((int, double[]) pair) => pair.Item2[0] = 9;
    public static void SetInDictionary(Dictionary<string, int> items) => items["key"] = 9;
    public static void Append(List<double> items) => items.Add(9);
    public static int GetRank(ReadOnlySpan<double> items) => 1;
    public static int GetRank(double[,] items) => 2;
    public static object[,] CreateCells() => new object[,] { { 1, "a" }, { 2, "b" }, { 3, null } };
    public static double[,] CreateMatrix(int rowCount) => new double[rowCount, 2];
}

public class Holder
{
    public double[] Items;
    public Holder Inner;
    public object[] Padding;
    public Holder CreateInner() => Inner = new Holder();
    public void AddPadding(int count) => Padding = Enumerable.Range(0, count).Select(_ => new object[1]).ToArray();
    public void Set(int index, double value) => Items[index] = value;
    public void SetInner(double value) => Inner.Items[0] = value;
    public double Read(double[] items) => items[0];
    public void KeepFarAway(double[] items) => ((object[])Padding[^1])[0] = items;
    public void SetFarAway(double value) => ((double[])((object[])Padding[^1])[0])[0] = value;
    public Holder CreateFarAway() => (Holder)(((object[])Padding[^1])[0] = new Holder());
    public void SetInFarAway(double value) => ((Holder)((object[])Padding[^1])[0]).Items[0] = value;
    public void SetAndThrow(double value) { Items[0] = value; throw new InvalidOperationException(); }
    public void SetAndDrop(double value) { Items[0] = value; Items = null; GC.Collect(); }
    public async Task SetLater(Task signal, double value) { await signal; Items[0] = value; }
    static System.IO.Stream storedStream;
    public static void StoreStream(System.IO.Stream stream) => storedStream = stream;
    public static void StoreFirstStream(System.IO.Stream[] streams) => storedStream = streams[0];
    public static void StoreResult(Func<System.IO.Stream> getStream) => storedStream = getStream();
    public static void StoreFirstResult(Func<System.IO.Stream[]> getStreams) => storedStream = getStreams()[0];
    public static void WriteToStoredStream(byte value) => storedStream.WriteByte(value);
    public static void SetThrough(Holder holder, double value) => holder.Items[0] = value;
    public static void SetAll(List<Holder> holders, double value) => holders.ForEach(each => each.Set(0, value));
    public static ArraySegment<double> CreateSegment(double[] items) => new(items, 1, 1);
    public static Action CreateSetter(double[] items) => () => items[0]++;
    public static async Task<Holder> CreateLater(Task signal, double[] items) { await signal; return new() { Items = items }; }
}
