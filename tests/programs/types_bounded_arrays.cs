// Multi-dimensional arrays: lower bounds, per-dimension checks, element addresses, covariance and impossible sizes.
using System;
using System.Runtime.CompilerServices;

struct Cell { public string Name; public short Count; }

class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)] static T Opaque<T>(T x) => x;

    static void Try(string name, Func<object> action)
    {
        try { Console.WriteLine($"{name}: {action()}"); }
        catch (Exception e) { Console.WriteLine($"{name}: {e.GetType().Name}"); }
    }

    static string Shape(Array a)
    {
        string text = $"{a.GetType()} of {a.Length}";
        for (int d = 0; d < a.Rank; d++) text += $" {a.GetLowerBound(d)}..{a.GetUpperBound(d)}/{a.GetLength(d)}";
        return text;
    }

    static string Items(Array a)
    {
        string text = "";
        foreach (object item in a) text += item + ",";
        return text;
    }

    static T[,] Transpose<T>(T[,] a)
    {
        var result = new T[a.GetLength(1), a.GetLength(0)];
        for (int i = 0; i < a.GetLength(0); i++)
            for (int j = 0; j < a.GetLength(1); j++) result[j, i] = a[i, j];
        return result;
    }

    static string NameAt<T>(T[,] a) => a[0, 0].ToString();

    static void Main()
    {
        var based = (int[,])Array.CreateInstance(typeof(int), new[] { 3, 4 }, new[] { -1, 10 });
        for (int i = -1; i <= 1; i++)
            for (int j = 10; j < 14; j++) based[i, j] = i * 100 + j;
        based[0, 11] += 5000;
        Console.WriteLine($"{Shape(based)}: {Items(based)} {based.GetValue(1, 13)}");
        foreach (var (i, j) in new[] { (-2, 10), (2, 10), (0, 9), (0, 14), (0, 0), (int.MinValue, 10), (0, int.MaxValue), (0, int.MinValue + 10) })
            Try($"[{i}, {j}]", () => based[i, j]);
        Try("zero-based loop", () => Transpose(based));
        var clone = (int[,])based.Clone();
        Array.Clear(based, 0, 3);
        Console.WriteLine($"{Shape(clone)} {clone[-1, 11]} {Items(based)}");

        var top = (byte[,])Array.CreateInstance(typeof(byte), new[] { 1, 2 }, new[] { int.MinValue, int.MaxValue - 1 });
        top[int.MinValue, int.MaxValue] = 200;
        Console.WriteLine($"{Shape(top)} {top[int.MinValue, int.MaxValue]}");

        Array line = Array.CreateInstance(typeof(string), new[] { 2 }, new[] { 5 });
        line.SetValue("six", 6);
        Console.WriteLine($"{Shape(line)} {line is string[]} {Items(line)} {Array.IndexOf(line, "six")} {Array.IndexOf(line, "none")}");
        Console.WriteLine(Shape(Array.CreateInstance(typeof(string), new[] { 2 }, new[] { 0 })));
        Try("below the line", () => line.GetValue(0));

        double[,,] cube = { { { 1, 2 }, { 3, 4 }, { 5, 6 } }, { { 7, 8 }, { 9, 10 }, { 11, 12 } } };
        ref double corner = ref cube[1, 2, 0];
        Unsafe.Add(ref corner, 1) = -corner;
        Console.WriteLine($"{Shape(cube)} {Items(cube)}");
        Try("inside the block, outside the row", () => cube[0, 0, Opaque(2)]);
        Try("wrong rank", () => cube.GetValue(0, 0));
        Try("no such dimension", () => cube.GetLength(Opaque(3)));
        var five = new sbyte[2, 1, 3, 1, 2];
        five[1, 0, 2, 0, 0] = -3;
        Console.WriteLine($"{Items(five)} {five[1, 0, 2, 0, 0]} {Items(Transpose(new[,] { { "a", "b", "c" }, { "d", "e", "f" } }))}");

        var cells = new Cell[2, 2];
        cells[1, 0].Count--;
        cells[1, 0].Name = "kept";
        Console.WriteLine($"{Transpose(cells)[0, 1].Name} {cells[1, 0].Count} {Shape(new int[2][,])} {Shape(new int[1, 2][])}");

        object[,] covariant = new string[1, 1] { { "text" } };
        Try("store", () => covariant[0, 0] = "other");
        Try("bad store", () => covariant[0, 0] = 1);
        Try("address", () => { ref object slot = ref covariant[0, 0]; return slot; });
        Try("readonly address", () => NameAt(covariant));
        Try("null", () => Opaque<int[,]>(null)[0, 0]);
        Try("empty", () => Shape(new int[Opaque(0), 7]));
        Try("negative", () => new int[2, Opaque(-1)]);
        Try("empty and negative", () => new int[0, Opaque(-1)]);
        Try("too many", () => new byte[Opaque(65536), 65536]);
        Try("bounds overflow", () => Array.CreateInstance(typeof(int), new[] { 1, 3 }, new[] { 0, int.MaxValue - 1 }));
        Try("copy", () => { var to = new long[2, 3]; Array.Copy(clone, 1, to, 1, 4); return Items(to); });
        Try("copy across ranks", () => { Array.Copy(clone, new int[12], 2); return "copied"; });
    }
}
