using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.UnsafeAccessorKind;

class Vault
{
    int coins = 3;
    readonly string owner;
    static long opened = 10;
    Vault(string owner) => this.owner = owner;
    int Add(int more) => coins += more;
    static string Describe(int n) => $"vault {n}";
    protected virtual string Sound() => "clunk";
    T Echo<T>(T value) => value;
    Key Cut(int teeth) => new Key { Teeth = teeth };
    int Count(Key key) => key.Teeth;
    void Swap(ref Key key) => key = new Key { Teeth = key.Teeth + 1 };
    class Key { public int Teeth; public override string ToString() => $"key {Teeth}"; }
    public class Quiet : Vault { public Quiet() : base("q") { } protected override string Sound() => "hush"; }
}

struct Cell { int value; void Bump() => value++; }

class Shelf<T>
{
    T item;
    string Put(T value) { item = value; return "generic"; }
    string Put(int value) => "int";
    class Label { public override string ToString() => $"label of {typeof(T)}"; }
}

static class Shelves<T>
{
    [UnsafeAccessor(Field, Name = "item")] public static extern ref T Item(Shelf<T> shelf);
    [UnsafeAccessor(Method)] public static extern string Put(Shelf<T> shelf, T value);
    [UnsafeAccessor(Constructor)] [return: UnsafeAccessorType("Shelf`1+Label[[!0]]")] public static extern object Label();
}

static class Program
{
    [UnsafeAccessor(Constructor)] static extern Vault Create(string owner);
    [UnsafeAccessor(Field, Name = "coins")] static extern ref int Coins(Vault vault);
    [UnsafeAccessor(Field)] static extern ref string owner(Vault vault);
    [UnsafeAccessor(StaticField, Name = "opened")] static extern ref long Opened(Vault unused);
    [UnsafeAccessor(Method)] static extern int Add(Vault vault, int more);
    [UnsafeAccessor(Method)] static extern string Sound(Vault vault);
    [UnsafeAccessor(Method)] static extern T Echo<T>(Vault vault, T value);
    [UnsafeAccessor(Method, Name = ".ctor")] static extern void Reset(Vault vault, string owner);
    [UnsafeAccessor(StaticMethod)] static extern string Describe(Vault unused, int n);
    [UnsafeAccessor(Method)] static extern void Bump(ref Cell cell);
    [UnsafeAccessor(Field, Name = "value")] static extern ref int Value(ref Cell cell);
    [UnsafeAccessor(Field, Name = "_size")] static extern ref int Size(List<string> list);

    [UnsafeAccessor(Method)] [return: UnsafeAccessorType("Vault+Key")] static extern object Cut(Vault vault, int teeth);
    [UnsafeAccessor(Method)] static extern int Count(Vault vault, [UnsafeAccessorType("Vault+Key")] object key);
    [UnsafeAccessor(Method)] static extern void Swap(Vault vault, [UnsafeAccessorType("Vault+Key&")] ref object key);
    [UnsafeAccessor(Field)] static extern ref int Teeth([UnsafeAccessorType("Vault+Key")] object key);
    [UnsafeAccessor(StaticMethod)] static extern int Abs([UnsafeAccessorType("System.Math, System.Runtime")] object unused, int n);

    [UnsafeAccessor(Method)] static extern int Absent(Vault vault);
    [UnsafeAccessor(Method, Name = "Add")] static extern long WrongResult(Vault vault, int more);
    [UnsafeAccessor(Method, Name = "Add")] static extern int Inherited(Vault.Quiet vault, int more);
    [UnsafeAccessor(Field, Name = "coins")] static extern ref long WrongField(Vault vault);
    [UnsafeAccessor(Field, Name = "coins")] static extern int NoReference(Vault vault);
    [UnsafeAccessor(Method, Name = "Bump")] static extern void ByValue(Cell cell);
    [UnsafeAccessor(Method)] static extern void Unnamed([UnsafeAccessorType("Nowhere")] object target);
    [UnsafeAccessor(Method, Name = "Bump")] static extern void Boxed([UnsafeAccessorType("Cell")] object target);

    static void Try(Action action, bool withMessage = true)
    {
        try { action(); Console.WriteLine("no exception"); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name} {(withMessage ? e.Message : "")}"); }
    }

    static void Main()
    {
        var vault = Create("Ada");
        Coins(vault) += 4;
        Opened(null)++;
        Console.WriteLine($"{owner(vault)} {Add(vault, 2)} {Opened(null)} {Describe(null, 5)}");
        Console.WriteLine($"{Sound(vault)} {Sound(new Vault.Quiet())} {Echo(vault, 1.5)} {Echo(vault, "echo")}");
        Reset(vault, "Bo");
        Func<Vault, int, int> add = Add;
        Console.WriteLine($"{owner(vault)} {add(vault, 1)} {Size(["a", "b"])}");
        var cell = new Cell();
        Bump(ref cell);
        Console.WriteLine(Value(ref cell));
        var shelf = new Shelf<int>();
        Console.WriteLine($"{Shelves<int>.Put(shelf, 8)} {Shelves<int>.Item(shelf)} {Shelves<int>.Label()} {Shelves<Cell>.Label()}");
        var key = Cut(vault, 6);
        Swap(vault, ref key);
        Teeth(key) *= 2;
        Console.WriteLine($"{key} {Count(vault, key)} {Abs(null, -9)}");

        Try(() => Absent(vault));
        Try(() => WrongResult(vault, 1));
        Try(() => Inherited(new Vault.Quiet(), 1));
        Try(() => WrongField(vault));
        Try(() => NoReference(vault), false);
        Try(() => ByValue(cell), false);
        Try(() => Add(null, 1));
        Try(() => Coins(null)++);
        Try(() => Count(vault, "no key"));
        Try(() => Unnamed(vault), false);
        Try(() => Boxed(cell), false);
    }
}
