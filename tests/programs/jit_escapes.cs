// Objects that may live in the frame, beside others that only look as if they could.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;

class Cell(int value)
{
    public int Value = value;
    public Cell Next;
    public string Text;
    public Cell Plus(Cell other) => new(Value + other.Value);
}

struct Pair { public Cell First, Second; }
struct Wide { public Cell A; public long B, C, D, E; }
ref struct Packed { public ref int Place; public byte A, B, C, D; }

static class Program
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static Cell kept;

    // Overwrites what dead frames held, and frees what the collector cannot see.
    [MethodImpl(Apart)]
    static void Disturb()
    {
        Span<long> junk = stackalloc long[512];
        junk.Fill(-1);
        GC.Collect(0);
        for (int i = 0; i < 300; i++) GC.KeepAlive(new string('x', i % 7 + 1));
    }

    [MethodImpl(Apart)] static int Read(Packed packed) => packed.Place;

    static readonly Dictionary<string, Func<int, object>> Cases = new()
    {
        ["temporaries"] = n => { int sum = 0; for (int i = 0; i < n; i++) sum += new Cell(i).Plus(new Cell(2)).Value; return sum; },
        ["starts zeroed each time"] = n =>
        {
            int sum = 0;
            for (int i = 0; i < n; i++) { var a = new int[4]; sum += a[i & 3] + a[(i + 3) & 3]; a[i & 3] = 9; }
            return sum;
        },
        ["the previous one"] = n =>
        {
            Cell previous = null;
            int sum = 0;
            for (int i = 0; i < n; i++) { var now = new Cell(i); sum = sum * 3 + (previous?.Value ?? 0) + now.Value; previous = now; }
            return sum;
        },
        ["read before the next is made"] = n => { var c = new Cell(1); for (int i = 0; i < n; i++) c = c.Plus(c); return c.Value; },
        ["kept on some trips"] = n =>
        {
            Cell best = null;
            for (int i = 0; i < n; i++) { var c = new Cell(i * 5 % 7); if (best == null || c.Value > best.Value) best = c; }
            return best.Value;
        },
        ["a chain"] = n =>
        {
            Cell head = null;
            for (int i = 0; i < n; i++) head = new Cell(i) { Next = head };
            return head.Next.Next.Value;
        },
        ["held by an older object"] = n =>
        {
            var holder = new Cell(0) { Next = new Cell(100) };
            int sum = 0;
            for (int i = 0; i < n; i++) { var c = new Cell(i); sum = sum * 3 + holder.Next.Value; holder.Next = c; }
            return sum;
        },
        ["held by structs"] = n =>
        {
            var pair = new Pair { First = new Cell(-1), Second = new Cell(-2) };
            Wide wide = new() { A = new Cell(7) }, copy = wide;
            for (int i = 0; i < n; i++) { pair.Second = pair.First; pair.First = new Cell(i); copy = wide; wide.A = new Cell(i * 2); }
            return (pair.First.Value, pair.Second.Value, wide.A.Value, copy.A.Value);
        },
        ["held by a byref"] = n =>
        {
            ref int last = ref new Cell(50).Value;
            int sum = 0;
            for (int i = 0; i < n; i++) { var c = new Cell(i); sum = sum * 3 + last; last = ref c.Value; }
            return sum;
        },
        ["a byref among bytes"] = n => Read(new Packed { Place = ref new Cell(n).Value }),
        ["identity"] = n =>
        {
            Cell previous = null;
            int same = 0;
            for (int i = 0; i < n; i++) { var c = new Cell(i); same += c == previous ? 100 : c.Value; previous = c; }
            return same;
        },
        ["escapes through its holder"] = n => { var inner = new Cell(n); kept = new Cell(inner.Value) { Next = inner }; return 0; },
        ["and is still there"] = n => { Disturb(); return kept.Next.Value; },
        ["the only root of a young object"] = n =>
        {
            var c = new Cell(n);
            Disturb();
            c.Text = n.ToString("D5");
            Disturb();
            return c.Text + c.Value;
        },
        ["either in the frame or old"] = n =>
        {
            string all = "";
            for (int i = 0; i < 4; i++)
            {
                Cell c = i % 2 == 0 ? new Cell(i) : kept;
                Disturb();
                c.Text = (n + i).ToString("D4");
                Disturb();
                all += c.Text;
            }
            return all + kept.Text;
        },
        ["seen by a handler"] = n =>
        {
            Cell last = null;
            var numbers = new int[3];
            try { for (int i = 0; ; i++) { var c = new Cell(i); numbers[i] = c.Value; last = c; } }
            catch (IndexOutOfRangeException) { return last.Value; }
        },
        ["closures"] = n =>
        {
            int sum = 0;
            Func<int> previous = () => -1;
            for (int i = 0; i < n; i++)
            {
                int own = i;
                Func<int> next = () => own++;
                sum = sum * 3 + next() + previous();
                previous = next;
            }
            return sum;
        },
        ["a closure called at once"] = n => { int sum = 0; for (int i = 0; i < n; i++) new Action(() => sum += i)(); return sum; },
        ["boxes"] = n => { long sum = 0; for (int i = 0; i < n; i++) { object o = i % 2 == 0 ? i : (object)(long)i; sum += o is int k ? k : 2 * (long)o; } return sum; },
        ["array stores are checked"] = n =>
        {
            object[] texts = new string[2];
            try { texts[0] = "a"; texts[1] = n; return texts[0]; } catch (ArrayTypeMismatchException) { return "mismatch"; }
        },
    };

    static void Main()
    {
        foreach (var (name, run) in Cases) Console.WriteLine($"{name}: {run(9)}");
    }
}
