// When precise class initialisers run: not early under hoisting or inlining, once, and in order through cycles and failure.
using System;
using System.Runtime.CompilerServices;

static class Log
{
    public static int Say(string text, int value = 0) { Console.Write(text + " "); return value; }
}

class Announced<T>
{
    public static int Value = 7;
    static Announced() => Log.Say($"[{typeof(T).Name}]");
    public static int Constant() => 1;
}

struct Value<T>
{
    static Value() => Log.Say($"[Value<{typeof(T).Name}>]");
    public int Field;
    public int Method() => Field;
}

class Parent
{
    static Parent() => Log.Say("[Parent]");
    public Parent(int _) => Log.Say("Parent()");
    public static void Inherited() { }
}

class Child : Parent
{
    readonly int field = Log.Say("field");
    static Child() => Log.Say("[Child]");
    public Child(int _) : base(Log.Say("base argument")) => Log.Say("Child()", field);
}

class Ping { public static readonly int A = 1, B = Pong.A + 10, C = 3; static Ping() { } }
class Pong { public static readonly int A = Ping.A * 100 + Ping.C, B = Ping.B; static Pong() { } }

// Read() runs, and gets hot, while the readonly field still changes. Its value must not be folded in.
class Unsettled
{
    static readonly int Level;
    public static readonly long Seen;
    [MethodImpl(MethodImplOptions.NoInlining)] public static int Read() { int sum = 0; for (int i = 0; i < 3; i++) sum += Level; return sum; }

    static Unsettled()
    {
        for (Level = 0; Level < 5000; Level++) Seen += Read();
    }
}

class Broken
{
    public static int Value = Log.Say("[Broken]", 1);
    static Broken() => throw new FormatException("no good");
    public static void Method() { }
}

class Dependent { public static int Value; static Dependent() => Value = Broken.Value; }
class Recovering { public static string State; static Recovering() { try { Broken.Method(); } catch (TypeInitializationException) { State = "recovered"; } } }

class Unwinding
{
    static Unwinding() { try { throw new FormatException(); } finally { Log.Say("initialiser's finally"); } }
    public static void Touch() { }
}

interface IWithState
{
    static int State;
    static IWithState() => State = Log.Say("[IWithState]", 4);
}

class Implementer : IWithState { }

class Chain<T> { public static readonly int Depth; static Chain() => Depth = typeof(T) == typeof(int[][]) ? 0 : Next(); [MethodImpl(MethodImplOptions.NoInlining)] static int Next() => Chain<T[]>.Depth + 1; }

class Slots { [ThreadStatic] public static int PerThread; public static (string, long) Pair; static Slots() => PerThread = Log.Say("[Slots]", 6); }

class Program
{
    static int Loop<T>(int count, int from)
    {
        int sum = 0;
        for (int i = 0; i < count; i++)
        {
            Log.Say($"i{i}");
            if (i >= from) sum += Announced<T>.Value;
        }
        return sum;
    }

    static void Fails(Action action)
    {
        try { action(); }
        catch (TypeInitializationException e) { Log.Say($"{e.TypeName}/{e.InnerException.GetType().Name}"); }
    }

    static void Main()
    {
        Console.WriteLine($"{Loop<byte>(0, 0)} {Loop<byte>(2, 5)} {Loop<short>(3, 1)} {Loop<string>(2, 0)} {Loop<object>(1, 0)} {Loop<short>(1, 0)}");
        Log.Say("before"); _ = Announced<long>.Constant(); Log.Say("between"); Announced<char>.Value = Log.Say("operand", 2);
        Console.WriteLine(Announced<char>.Value);

        Log.Say($"{typeof(Announced<float>).Name} {new Announced<float>[1].Length} {(object)"" is Announced<float>}");
        RuntimeHelpers.RunClassConstructor(typeof(Announced<float>).TypeHandle);
        RuntimeHelpers.RunClassConstructor(typeof(Announced<float>).TypeHandle);
        Value<int> value = default;
        Log.Say($"field {value.Field}");
        Console.WriteLine(value.Method());

        new Child(Log.Say("argument"));
        Console.WriteLine($"{Ping.B} {Pong.A} {Pong.B} {Unsettled.Seen} {Unsettled.Read()} {Chain<int>.Depth}");

        Fails(() => Broken.Value++); Fails(Broken.Method); Fails(() => new Broken()); Fails(() => Dependent.Value++);
        Console.WriteLine(Recovering.State);
        try { Unwinding.Touch(); }
        catch (Exception e) when (Log.Say("filter sees " + e.GetType().Name) == 0) { Console.WriteLine(); }

        Log.Say(new Implementer().ToString());
        Console.WriteLine(IWithState.State);
        ref (string, long) pair = ref Slots.Pair;
        pair.Item2 = Log.Say("address taken", 5);
        Console.WriteLine($"{Slots.PerThread} {Slots.Pair.Item2}");
    }
}
