// Has a row in most metadata tables. Each part runs on its own, so that damage to one does not hide the others.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Subject;

public enum Size : short { Small = 1, Large = 300 }

public class NoteAttribute(string text, Size size, params int[] numbers) : Attribute
{
    public Type About { get; set; }
    public object Extra;
    public override string ToString() => text + (int)size + numbers.Length;
}

public interface IShape { double Area(); string Title => "shape"; }
public interface ISource<out T> { T Next(); }
public interface IZero<T> where T : IZero<T> { static abstract T Zero { get; } }
public delegate int Step(int value, ref long total);

[StructLayout(LayoutKind.Explicit, Size = 16)]
public struct Overlay { [FieldOffset(0)] public int Whole; [FieldOffset(0)] public byte Low; [FieldOffset(8)] public Point At; }

public struct Point : IShape, IZero<Point>
{
    public int X, Y;
    public static Point Zero => default;
    public double Area() => X * Y;
    public static Point operator +(Point a, Point b) => new() { X = a.X + b.X, Y = a.Y + b.Y };
}

[InlineArray(3)]
public struct Three { int first; }

public struct Pair<A, B> where B : struct { public A First; public B Second; }

[Note("base", Size.Large, 1, 2, About = typeof(List<int>), Extra = 2.5)]
public abstract class Figure : IShape
{
    public const string Kind = "figure";
    [ThreadStatic] public static int Made;
    public event Action<Figure> Changed;
    public abstract double Area();
    public virtual Figure Copy() => this;
    public virtual T Pick<T>(T one, T other) where T : class => one;
    public void Touch([Note("p", Size.Small)] int times = 2) => Changed?.Invoke(this);
}

public sealed class Square(int side) : Figure, ISource<string>, IDisposable
{
    static readonly int[] Sides = [3, 1, 4, 1, 5];
    public int this[int index] => Sides[index];
    public override double Area() => side * side;
    public override Square Copy() => new(side + Made++);
    public override T Pick<T>(T one, T other) => other;
    string ISource<string>.Next() => Kind;
    public void Dispose() => Made--;
    public class Corner<T> { public static T Last; public T[,] Grid = new T[2, 2]; public enum Side { Left } }
}

public static class Program
{
    [DllImport("libc", EntryPoint = "abs")]
    [return: MarshalAs(UnmanagedType.I4)]
    static extern int Magnitude(int value);

    [UnmanagedCallersOnly(EntryPoint = "subject_area")]
    public static double AreaOf(Overlay overlay) => overlay.At.Area();

    public static T Nothing<T>(this int _) where T : IZero<T> => T.Zero;

    static object Classes()
    {
        using var square = new Square(3);
        square.Changed += figure => Figure.Made += 2;
        square.Touch();
        ISource<object> source = square;
        return ((Figure)square).Copy().Area() + square[2] + ((IShape)square).Title.Length > 9 ? square.Pick("a", source.Next()) : null;
    }

    static object Values()
    {
        var overlay = new Overlay { Whole = 258, At = new Point { X = 2, Y = 3 } + 0.Nothing<Point>() };
        Three three = default;
        three[1] = overlay.Low;
        Point? maybe = overlay.At;
        return three[1] + (int)((IShape)maybe).Area() + (int)Size.Large;
    }

    static object Generics()
    {
        Square.Corner<Pair<string, Point>> corner = new();
        corner.Grid[1, 1].First = Square.Corner<string>.Last = "last";
        return new List<Pair<string, Point>> { corner.Grid[1, 1] }[0].First;
    }

    static object Calls()
    {
        long total = 1;
        Step step = (int value, ref long sum) => (int)(sum += value);
        return step(Magnitude(-4), ref total) switch { 3 => "three", 4 => "four", 5 => "five", _ => "many" };
    }

    static object Handlers()
    {
        int count = 0;
        try
        {
            try { return 1 / count; }
            finally { count++; }
        }
        catch (ArithmeticException error) when (count == 0)
        {
            return new StackTrace(error, true).GetFrame(0).GetFileLineNumber();
        }
    }

    static object Reflection(Type type)
    {
        int length = type.GetInterfaces().Length + type.GetCustomAttributes(true).Length;
        foreach (MemberInfo member in type.GetMembers((BindingFlags)62))
        {
            length += member.ToString().Length + member.GetCustomAttributesData().Count;
            if (member is FieldInfo { IsLiteral: true } field)
                length += field.GetRawConstantValue().ToString().Length;
            if (member is MethodInfo method)
                foreach (ParameterInfo parameter in method.GetParameters())
                    length += parameter.HasDefaultValue ? parameter.Name.Length : method.GetMethodBody()?.LocalVariables.Count ?? 0;
        }
        return length;
    }

    static void Show(Func<object> part)
    {
        try { Console.WriteLine(part()); }
        catch (Exception error) { Console.WriteLine(error.Message); }
    }

    static void Main(string[] arguments)
    {
        Show(Classes);
        Show(Values);
        Show(Generics);
        Show(Calls);
        Show(Handlers);
        foreach (Type type in typeof(Program).Assembly.GetTypes())
            Show(() => Reflection(type));
    }
}
