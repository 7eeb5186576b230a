// Readonly statics that are constants, beside some that can be seen with another value.
using System;
using System.Collections.Generic;

enum Mode : byte { Off, On = 200 }

class Plain
{
    public static readonly List<int> Before = new();
    public static readonly int[] Table = [1, 2, 3, 4, 5];
    public static readonly int Modulus = 1_000_003;
    public static readonly long Wide = -7;
    public static readonly ulong Unsigned = 3_000_000_000;
    public static readonly sbyte Narrow = -3;
    public static readonly Mode Mode = Mode.On;
    public static readonly float Half = 0.5f;
    public static readonly bool Flag = true;
    [ThreadStatic] public static readonly int PerThread = 8;
}

class Announced
{
    public static readonly int Value = 4;
    static Announced() => Console.WriteLine($"initializing with {Value}");
}

class Reflected
{
    public static readonly int Value = 1;
    static Reflected() => typeof(Reflected).GetField(nameof(Value)).SetValue(null, 2);
}

class Poked
{
    public static readonly int Value = 1;
    static Poked() => Poke();
    static void Poke() => System.Runtime.CompilerServices.Unsafe.AsRef(in Value) = 2;
}

class SeenEarly
{
    public static readonly int First = Read(), Second = 5;
    static int Read() => Second + 1;
}

class SeenByAnother
{
    public static readonly int First = Another.Copy, Second = 6;
}

class Another
{
    public static readonly int Copy = SeenByAnother.Second + 1;
    static Another() { }
}

struct Key
{
    public static int Seen = -1;
    public override int GetHashCode() => Seen = SeenByItem.Value;
}

class SeenByItem
{
    public static readonly HashSet<Key> Keys = new(new Key[1]);
    public static readonly int Value = 7;
    static SeenByItem() { }
}

class SetTwice
{
    public static readonly int Value = 1, Between;
    static SetTwice() { Between = Read(); Value = 2; }
    static int Read() => Value;
}

class Failing
{
    public static readonly int Value = 3;
    static Failing() => throw new InvalidOperationException();
}

static class Program
{
    static void Main()
    {
        Console.WriteLine(123456789 % Plain.Modulus);
        Console.WriteLine($"{Plain.Wide} {Plain.Unsigned} {Plain.Narrow} {Plain.Mode} {Plain.Half} {Plain.Flag}");
        var thread = new System.Threading.Thread(() => Console.WriteLine(Plain.PerThread));
        thread.Start();
        thread.Join();
        Console.WriteLine($"{SeenEarly.First} {SeenEarly.Second} {SeenByAnother.First} {SetTwice.Between} {SetTwice.Value}");
        Console.WriteLine($"{SeenByItem.Value} {Key.Seen}");
        Console.WriteLine($"{Announced.Value} {Reflected.Value} {Poked.Value}");
        try { Console.WriteLine(Failing.Value); } catch (TypeInitializationException) { Console.WriteLine("failed"); }
    }
}
