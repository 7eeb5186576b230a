// Nullable<T> in and out of boxes, in generic code, arrays and constrained calls, and the box patterns that a JIT folds.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;

enum Level : short { Low = -1, High = 2 }
interface IBump { int Bump(); }
struct Tiny : IBump { public byte N; public int Bump() => ++N; public override string ToString() => $"tiny {N}"; }
struct Roomy { public string Name; public double A, B; public override string ToString() => $"{Name} {A + B}"; }

class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)] static object Box<T>(T value) => value;

    static string Unbox<T>(object boxed)
    {
        try { return $"[{(T)boxed}]"; }
        catch (InvalidCastException) { return "cast"; }
        catch (NullReferenceException) { return "null"; }
    }

    static string Convert<T, U>(T value)
    {
        try { return $"[{(U)(object)value}]"; }
        catch (InvalidCastException) { return "cast"; }
        catch (NullReferenceException) { return "null"; }
    }

    static string TypeOf<T>(T value)
    {
        try { return value.GetType().Name; }
        catch (NullReferenceException) { return "no type"; }
    }

    static void Probe<T>(T value)
    {
        Console.Write($"{value == null} {default(T) == null} {value is int} {value is int?} {value is IComparable} {value is ValueType} {value is Enum} ");
        Console.Write($"{(value is int n ? n + 1 : 0)} {(value is IBump b ? b.Bump() + b.Bump() : 0)} {value as IComparable ?? "-"} {TypeOf(value)} ");
        Console.Write($"'{value.ToString()}' '{value?.ToString() ?? "?"}' {value.Equals(null)} {value.Equals(Box(value))} ");
        Console.WriteLine($"{EqualityComparer<T>.Default.Equals(value, default)} {Unbox<T>(Box(value))} {Unbox<T>(null)} {Unbox<T>("text")}");
    }

    static void Main()
    {
        Probe<int?>(5); Probe<int?>(0); Probe<int?>(null); Probe(5); Probe<Level?>(Level.Low); Probe<bool?>(false); Probe<double?>(double.NaN);
        Probe<Tiny?>(new Tiny { N = 3 }); Probe<Tiny?>(null); Probe<Int128?>(Int128.MinValue);
        Probe<Roomy?>(new Roomy { Name = "roomy", A = 1, B = 2 }); Probe<Roomy?>(null);

        Console.WriteLine($"{Unbox<int?>(1L)} {Unbox<uint?>(1)} {Unbox<short?>(Level.High)} {Unbox<short>(Level.High)} {Unbox<Level?>((short)2)} {Unbox<Level>((short)2)}");
        Console.WriteLine($"{Convert<int?, int>(1)} {Convert<int?, int>(null)} {Convert<int, int?>(2)} {Convert<int?, long?>(3)} {Convert<int?, long?>(null)}");
        Console.WriteLine($"{Convert<Level?, short>(Level.Low)} {Convert<Level, short?>(Level.Low)} {Convert<int?, string>(null)} {Convert<string, int?>(null)} {Convert<int?, IComparable>(4)}");

        int?[] numbers = { 3, null, -1 };
        Array.Sort(numbers);
        Array untyped = numbers;
        untyped.SetValue(null, 1);
        untyped.SetValue(8, 0);
        var objects = new object[3];
        Array.Copy(numbers, objects, 3);
        Console.WriteLine($"{string.Join(",", objects)} {untyped.GetValue(1) == null} {untyped.GetValue(2).GetType().Name} {Array.IndexOf(numbers, null)}");
        objects[1] = 6;
        objects[2] = null;
        Array.Copy(objects, numbers, 3);
        Console.WriteLine(string.Join(",", numbers));

        int? some = numbers[0], none = numbers[2];
        bool? unknown = null;
        Console.WriteLine($"{some + 1} '{some + none}' {some > none} {some <= none} {none == numbers[2]} {none ?? -1} {unknown | true} '{unknown & true}' {(long?)some << 40}");
        Console.WriteLine($"{Activator.CreateInstance<int?>() == null} {Activator.CreateInstance(typeof(int?)) == null} {Nullable.GetUnderlyingType(typeof(Level?))} {none.GetHashCode()} {some.GetHashCode()}");
        try { Console.WriteLine((int)none); } catch (InvalidOperationException e) { Console.WriteLine(e.Message); }
    }
}
