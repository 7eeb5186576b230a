// Loops that a vectoriser or hoister is tempted by, over arrays, spans and lists that overlap or change underneath.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

class Holder
{
    public int[] Data;
    public int Count, Total;
}

class Program
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static int[] shared;

    static int[] Ramp(int length)
    {
        var a = new int[length];
        for (int i = 0; i < length; i++) a[i] = i * 7 % 13 + 1;
        return a;
    }

    static void Show(string name, int[] result, Action<int[]> action)
    {
        string ending = "ok";
        try { action(result); } catch (Exception e) { ending = e.GetType().Name; }
        uint hash = 0;
        foreach (int element in result) hash = hash * 31 + (uint)element;
        Console.WriteLine($"{name}: {hash:x} {ending}");
    }

    [MethodImpl(Apart)] static void Add(int[] to, int[] from, int shift, int n) { for (int i = 0; i < n; i++) to[i + shift] += from[i]; }
    [MethodImpl(Apart)] static void Add(Span<int> to, ReadOnlySpan<int> from) { for (int i = 0; i < to.Length; i++) to[i] += from[i]; }
    [MethodImpl(Apart)] static void Scale(int[] a, ref int factor) { for (int i = 0; i < a.Length; i++) a[i] *= factor; }
    [MethodImpl(Apart)] static void Divide(int[] a, int[] by) { for (int i = 0; i < a.Length; i++) a[i] = 1000 / by[i]; }
    [MethodImpl(Apart)] static void Grow(int[] a) { for (int i = 1; i < a.Length; i++) a[i] = checked(a[i - 1] * 2); }
    [MethodImpl(Apart)] static void Gather(int[] a, int[] index) { for (int i = 0; i < index.Length; i++) a[index[i] * 8]++; }
    [MethodImpl(Apart)] static void Signs(int[] a, uint[] same) { for (int i = 1; i < a.Length; i++) { same[i] = (uint)i; a[i - 1] += a[i]; } }
    [MethodImpl(Apart)] static void Bytes(int[] a, Span<byte> same) { for (int i = 1; i < a.Length; i++) { same[4 * i + 1] = 1; a[i - 1] += a[i]; } }
    [MethodImpl(Apart)] static void Floats(int[] a, float[] same) { for (int i = 0; i < a.Length; i++) { a[i] = 1; same[i] = 2; a[i] += 3; } }
    [MethodImpl(Apart)] static void Shrink() => shared = new int[20];
    [MethodImpl(Apart)] static void Static(int n) { for (int i = 0; i < n; i++) { shared[i] = -1; if (i == 10) Shrink(); } }
    [MethodImpl(Apart)] static void Swap(int[] a, int[] b) { for (int i = 0, n = a.Length; i < n; i++) { a[i] = -2; if (i == 10) a = b; } }
    [MethodImpl(Apart)] static void Field(Holder h, Holder same, int[] next) { for (int i = 0; i < h.Count; i++) { h.Data[i] = -3; if (i == 10) same.Data = next; } }
    [MethodImpl(Apart)] static void Limit(Holder h, ref int count) { for (int i = 0; i < h.Count; i++) { h.Data[i] = -4; count--; } }
    [MethodImpl(Apart)] static void Sum(Holder h, int[] a, int n) { for (int i = 0; i < n; i++) h.Total += a[i]; }
    [MethodImpl(Apart)] static void Reslice(Span<int> s) { for (int i = 0, n = s.Length; i < n; i++) { s[i] = -5; s = s[1..]; } }
    [MethodImpl(Apart)] static void Jagged(int[][] rows, int n) { for (int y = 0; y < rows.Length; y++) for (int x = 0; x < n; x++) rows[y][x] += y + 1; }
    [MethodImpl(Apart)] static void Fill(object[] to, object[] from) { for (int i = 0; i < to.Length; i++) to[i] = from[i]; }
    [MethodImpl(Apart)] static void Bump(List<int> list, int n) { for (int i = 0; i < n; i++) list[i]++; }
    [MethodImpl(Apart)] static float Total(float[] a) { float sum = 0; foreach (float x in a) sum += x; return sum; }

    static void ShowList(string name, Action<List<int>> action)
    {
        var list = new List<int>(64);
        list.AddRange(Ramp(40));
        string ending = "ok";
        try { action(list); } catch (Exception e) { ending = e.GetType().Name; }
        Show($"{name} {list.Count} {ending}", list.ToArray(), _ => { });
    }

    static unsafe void FromNull(int[] a)
    {
        fixed (int* first = a)
            for (int i = 1; i < a.Length; i++) Unsafe.AddByteOffset(ref Unsafe.NullRef<int>(), (nint)(first + i)) += a[i - 1];
    }

    static void Main()
    {
        foreach (int shift in new[] { 0, 1, 3, 8, 33 })
        {
            Show($"arrays {shift}", Ramp(100), a => Add(a, a, shift, 90));
            Show($"spans forward {shift}", Ramp(100), a => Add(a.AsSpan(shift), a));
            Show($"spans backward {shift}", Ramp(100), a => Add(a, a.AsSpan(shift)));
        }
        Show("short source", Ramp(100), a => Add(a, Ramp(41), 0, 100));
        Show("null source", Ramp(100), a => Add(a, null, 0, 100));
        Show("null, never entered", Ramp(100), a => Add(null, null, 0, 0));
        Show("factor inside", Ramp(100), a => Scale(a, ref a[37]));
        Show("zero divisor", Ramp(100), a => { int[] by = Ramp(100); by[45] = 0; Divide(a, by); });
        Show("overflow", Ramp(100), Grow);
        Show("gather", Ramp(100), a => Gather(a, Ramp(50)));
        Show("int as uint", Ramp(100), a => Signs(a, (uint[])(object)a));
        Show("int as bytes", Ramp(100), a => Bytes(a, MemoryMarshal.AsBytes(a.AsSpan())));
        Show("int as float", Ramp(100), a => Floats(a, Unsafe.As<float[]>(a)));
        Show("addresses from null", Ramp(100), FromNull);
        Show("static replaced", Ramp(100), a => { shared = a; Static(100); });
        Show("local replaced", Ramp(100), a => Swap(a, new int[20]));
        Show("field replaced", Ramp(100), a => { var h = new Holder { Data = a, Count = 100 }; Field(h, h, new int[20]); });
        Show("field nulled", Ramp(100), a => { var h = new Holder { Data = a, Count = 100 }; Field(h, h, null); });
        Show("limit falls", Ramp(100), a => { var h = new Holder { Data = a, Count = 100 }; Limit(h, ref h.Count); });
        Show("partial sum", Ramp(100), a => { var h = new Holder(); try { Sum(h, a, 101); } finally { a[0] = h.Total; } });
        Show("resliced", Ramp(100), a => Reslice(a));
        Show("short row", Ramp(100), a => Jagged(new[] { a, a, new int[30], a }, 100));
        Show("null row", Ramp(100), a => Jagged(new[] { a, null, a }, 100));
        var strings = new string[4];
        Show("covariant", Ramp(1), _ => Fill(strings, new object[] { "a", null, 3, "d" }));
        Console.WriteLine(string.Join(",", strings));

        ShowList("past the count", list => Bump(list, 50));
        ShowList("growing", list => { for (int i = 0; i < list.Count && i < 200; i++) list.Add(list[i] + 1); });
        ShowList("shrinking", list => { for (int i = 0, n = list.Count; i < n; i++) { list[i] = 0; list.RemoveAt(list.Count - 1); } });
        ShowList("enumerated", list => { foreach (int x in list) if (x == 13) list[0] = x; });

        var floats = new float[1000];
        for (int i = 0; i < floats.Length; i++) floats[i] = i % 10 == 0 ? 1e7f : 0.3f * i;
        Console.WriteLine(BitConverter.SingleToInt32Bits(Total(floats)));
    }
}
