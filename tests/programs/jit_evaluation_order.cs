// Values that wait on the evaluation stack while their source changes, and which of two possible faults comes first.
using System;
using System.Runtime.CompilerServices;

struct Counter
{
    public int N;
    public int Next() => ++N;
    public Counter(Counter other) { N = 1; N += other.N; }
}

class Node
{
    public int Value;
    public Counter Counter;
    public Node Link;
    public int Plain(int x) => x;
    public virtual int Virtual(int x) => x;
}

class Program
{
    static int shared;

    static int Say(int x) { Console.Write($"<{x}>"); return x; }
    static int Change() => shared += 10;
    static int Change(ref int x) => x += 10;
    static int Digits(int a, int b, int c) => a * 10000 + b * 100 + c;
    static int Clobber(int argument) { int old = argument; argument = 0; return old + argument; }
    static int ReadAfterWrite(int copy, ref int original) { original = 50; return copy; }
    static int Fresh(bool set) { Counter local = default; if (set) local.N = 5; return local.Next(); }
    [MethodImpl(MethodImplOptions.NoInlining)] static T Opaque<T>(T x) => x;

    static void Try(string name, Action action)
    {
        try { action(); Console.WriteLine($"{name}: ok"); }
        catch (Exception e) { Console.WriteLine($"{name}: {e.GetType().Name}"); }
    }

    static int Select(int x) => x switch { 0 => 10, 1 => 11, 2 => 12, 3 => 13, 5 => 15, int.MinValue => -1, _ => 99 };

    static int Tangle(int n)
    {
        int a = 1, b = 2;
        if (n % 2 == 0) goto middle;
    top:
        (a, b) = (b, a + b);
    middle:
        (a, b) = (b, a);
        if (--n > 0) goto top;
        return a * 1000 + b;
    }

    static void Main()
    {
        int x = Opaque(1);
        Console.WriteLine($"{x + (x = 5) + x} {Digits(x++, x++, x)} {Digits(x, Change(ref x), x)} {Digits(shared, Change(), shared)}");
        Console.WriteLine($"{x + (x > 3 ? x = 2 : 0) * x} {Clobber(x) + x} {ReadAfterWrite(x, ref x)} {x}");
        for (int i = 0; i < 3; i++) Console.Write(Fresh(i == 1) + " ");

        int[] a = { 1, 2, 3 }, first = a;
        int k = 0;
        a[k++] = a[k++] + a[k];
        a[0] += (a = new[] { 7, 8, 9 })[1];
        var node = new Node();
        Node old = node;
        node.Link = node = new Node();
        old.Value += old.Value = 4;
        Console.WriteLine($"{first[0]} {a[0]} {old.Link == node} {node.Link == null} {old.Value}");

        var counter = new Counter { N = 5 };
        counter = new Counter(counter);
        node.Counter = counter;
        Console.WriteLine($"{Digits(counter.N, counter.Next(), counter.N)} {Digits(node.Counter.N, node.Counter.Next(), Opaque(node.Counter).Next())}");

        Node none = Opaque<Node>(null);
        int[] missing = Opaque<int[]>(null);
        object[] strings = Opaque(new string[1]);
        int zero = Opaque(0);
        Try("store to null", () => none.Value = Say(1));
        Try("call on null", () => none.Plain(Say(2)));
        Try("virtual on null", () => none.Virtual(Say(3)));
        Try("address in null", () => Digits(Say(4), none.Counter.Next(), 0));
        Try("unused load", () => _ = Opaque(none).Link.Value);
        Try("element of null", () => missing[Say(5)] = Say(6));
        Try("index or divide", () => a[9] = 1 / zero);
        Try("compound", () => a[9] += 1 / zero);
        Try("load, then effect", () => Digits(a[9], Say(7), 0));
        Try("divide, then null", () => Digits(1 / zero, none.Value, 0));
        Try("index or type", () => strings[1] = 1);
        Try("type", () => strings[0] = 1);
        Try("address of covariant", () => { ref object slot = ref strings[0]; slot = null; });
        Try("cast, then effect", () => Digits((int)Opaque<object>(1L), Say(8), 0));
        Try("negative length", () => Opaque(new int[zero - 1]));
        Try("delegate on null", () => Opaque<Func<int, int>>(none.Virtual));

        foreach (int n in new[] { -1, 0, 3, 4, 5, 6, int.MinValue, int.MaxValue }) Console.Write(Select(n) + " ");
        Console.WriteLine($"{Tangle(7)} {Tangle(8)}");
    }
}
