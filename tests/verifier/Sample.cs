// Bodies for the mutation test: many kinds of instruction and operand in little space.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Threading;

public struct Pair { public int Low; public long High; }
public struct Wide { public object First; public double Second; public Pair Third; public string Fourth; }
public enum Colour : byte { Red, Green }
public interface IShape { double Area(); static abstract int Corners(); }

public class Square(double side) : IShape
{
    public static int Made;
    public static Wide Shared;
    [ThreadStatic] public static object Current;
    public volatile int Version;
    public Pair Place;
    public virtual double Area() => side * side;
    public static int Corners() => 4;
    public override string ToString() => "square" + Made++;
}

public class Cell<T> { public T Value; public static T Last; public T Swap(T next) { (Value, Last) = (next, Value); return Last; } }

public static unsafe class Sample
{
    public static long Arithmetic(int a, long b, float c, double d, nint e) =>
        checked(a * 3 + (int)b) / (a | 1) + (b << a) % 7 + (long)(c * d - -c) + (~e >>> 2) + (byte)d + (uint)a / 3u;
    public static int Loop(int[] items, byte[] bytes) { int sum = 0; for (int i = 0; i < items.Length; i++) sum += items[i] > 0 ? items[i] : bytes[i]++; return sum; }
    public static int Choose(int n, Colour colour, string text) => n switch { 0 => 5, 1 => text.Length, 2 => (int)colour, 3 => n > 2 && text != null ? 1 : 0, _ => -1 };
    public static Wide Structs(Pair pair, ref Wide wide, Wide[] all) { var copy = wide; copy.Third = pair; all[0] = copy; wide = default; Square.Shared = all[1]; return pair.Low > 0 ? copy : all[2]; }
    public static object Boxes(object o, int? n, Pair pair) => o is Pair p ? p.High : o is string s ? s : (int?)o > n ? (object)n : ((Pair)o).Low + pair.GetHashCode();
    public static double Calls(IShape shape, Square square) { square.Version = ++square.Place.Low; Square.Current = new Square(2); return shape.Area() + square.Area() + square.ToString().Length; }
    public static int Delegates(Square square) { Func<double> area = square.Area; Func<int> corners = Square.Corners; return (int)area() + corners(); }
    public static string Generics(Cell<string> cell, Cell<Pair> other, List<int> list) { other.Swap(default); foreach (int n in list) Square.Made += n; return cell.Swap(typeof(Pair).Name) + Count<Square>(); }
    static int Count<T>() where T : IShape => T.Corners();
    public static int Handlers(int n, object gate)
    {
        try { lock (gate) { if (n > 0) throw new ArgumentException("n"); } }
        catch (ArgumentException e) when (e.Message.Length > n) { n++; }
        catch (Exception) { if (n > 3) throw; }
        finally { Square.Made = n; }
        return n;
    }
    public static int Pointers(byte* bytes, int[] items, delegate*<int, int> call) { int* room = stackalloc int[] { 1, 2, 3 }; fixed (int* first = items) room[1] = first[*bytes]; return call(room[1] + sizeof(Pair)); }
    public static float Grids(float[,] grid, string[] names, Span<int> span) { grid[0, 1] += span[0]; names[0] = names[1]; ref string name = ref names[2]; name = null; return (new float[2, 2])[0, 0] + new int[] { 1, 2, 3, 4 }[0]; }
    public static int Intrinsics(ref int n, Colour colour, object o) => Unsafe.Add(ref Unsafe.As<int, short>(ref n), 1) + Interlocked.Exchange(ref n, 2) + (colour.HasFlag(Colour.Green) ? Unsafe.SizeOf<Wide>() : Volatile.Read(ref n)) + (o.GetType() == typeof(Pair) || typeof(Wide).IsValueType ? 1 : 0);
    public static int Data(int n) { ReadOnlySpan<int> table = [1, 2, 3]; return table[n] + "text"u8[n] + new string('x', n)[0] + Activator.CreateInstance<Pair>().Low; }
    public static int References(int n) { TypedReference r = __makeref(n); __refvalue(r, int) = 2; return __reftype(r) == typeof(int) ? Math.Max(n, 1) : (int)Math.Sqrt(n); }
}
