// Which body an interface call reaches: most specific defaults, re-abstraction, structs, and static virtual members.
using System;
using System.Numerics;

interface ITop
{
    string Who() => "top";
    string Call() => Hidden() + Who();
    private string Hidden() => "via ";
    sealed string Fixed() => "fixed " + Who();
}

interface ILeft : ITop { string ITop.Who() => "left"; }
interface IRight : ITop { string ITop.Who() => "right"; }
interface IQuiet : ITop { }
interface IBottom : ILeft, IRight { string ITop.Who() => "bottom"; }
interface IBlank : ILeft { abstract string ITop.Who(); }

class Plain : ITop { }
class OneSided : IQuiet, ILeft { }
class Diamond : IRight, IBottom { }
class Refilled : IBlank { public string Who() => "refilled"; }
class Unrelated : Plain { public virtual string Who() => "same name"; }
class Relisted : Unrelated, ITop { }
class Overriding : Relisted { public override string Who() => "overriding"; }
class ClassWins : Refilled, IRight { }
class Deeper : Plain, IRight { }

interface ICounter
{
    int Count { get; set; }
    int Step() => ++Count;
}

struct ByDefault : ICounter { public int Count { get; set; } }
struct ByItself : ICounter { public int Count { get; set; } public int Step() => Count += 10; }

interface IKind<TSelf> where TSelf : IKind<TSelf>
{
    static int Uses;
    static abstract string Name { get; }
    static virtual string Describe() => $"default for {TSelf.Name} #{++Uses}";
    static virtual string With<U>(U value) => $"{TSelf.Name} with {typeof(U).Name}";
}

interface IFancy<TSelf> : IKind<TSelf> where TSelf : IFancy<TSelf>
{
    static string IKind<TSelf>.Describe() => "fancy " + TSelf.Name;
}

class Stone : IKind<Stone> { public static string Name => "stone"; }
class Pebble : Stone { public static new string Name => "not an implementation"; }
class Gravel : Stone, IKind<Stone> { static string IKind<Stone>.Name => "gravel"; }
struct Gem : IFancy<Gem> { public static string Name => "gem"; public static string With<U>(U value) => $"gem set in {value}"; }
struct Bag<T> : IKind<Bag<T>> where T : IKind<T> { public static string Name => "bag of " + T.Name; }

interface IAccept<in T> { static abstract string Accept(T value); }
class Anything : IAccept<object> { public static string Accept(object value) => "accepted " + value; }

readonly record struct Metres(int Value) : IAdditionOperators<Metres, Metres, Metres>
{
    public static Metres operator +(Metres a, Metres b) => new(a.Value + b.Value);
    public static Metres operator checked +(Metres a, Metres b) => new(checked(a.Value + b.Value));
}

ref struct Window(Span<int> items) : IDisposable
{
    readonly Span<int> items = items;
    public void Dispose() => items[0] = 42;
}

class Program
{
    static string Steps<T>(T counter) where T : ICounter => $"{counter.Step()} {counter.Step()} {counter.Count}";
    static string Kind<T>() where T : IKind<T> => $"{T.Describe()}; {T.With(1)}; {T.With("gold")}; {new Func<string>(T.Describe)()}";
    static string AsStone<T>() where T : IKind<Stone> => T.Name;
    static string Offer<T>() where T : IAccept<string> => T.Accept("text");
    static void Close<T>(T resource) where T : IDisposable, allows ref struct => resource.Dispose();

    static string Twice<T>(T x) where T : IAdditionOperators<T, T, T>
    {
        try { return $"{x + x} {checked(x + x)}"; }
        catch (OverflowException) { return $"{x + x} overflows"; }
    }

    static void Main()
    {
        ITop[] all = { new Plain(), new OneSided(), new Diamond(), new Refilled(), new Unrelated(), new Relisted(), new Overriding(), new ClassWins(), new Deeper() };
        foreach (ITop top in all)
            Console.WriteLine($"{top.GetType().Name}: {top.Who()}, {top.Call()}, {top.Fixed()}, {new Func<string>(top.Who)()}");

        // A default body gets a boxed copy, so the caller's struct never changes.
        Console.WriteLine($"{Steps(new ByDefault())} / {Steps(new ByItself())} / {Steps<ICounter>(new ByDefault())}");

        Console.WriteLine(Kind<Stone>());
        Console.WriteLine(Kind<Gem>());
        Console.WriteLine(Kind<Bag<Stone>>());
        Console.WriteLine(Kind<Bag<Bag<Gem>>>());
        Console.WriteLine($"{AsStone<Stone>()} {AsStone<Pebble>()} {AsStone<Gravel>()} {Offer<Anything>()}");
        Console.WriteLine($"{Twice((byte)100)}, {Twice((byte)200)}, {Twice(0.25f)}, {Twice(new Metres(int.MaxValue))}");
        Span<int> cell = stackalloc int[1];
        Close(new Window(cell));
        Console.WriteLine(cell[0]);
    }
}
