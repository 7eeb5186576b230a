// Everyday collections over keys whose default comparers the runtime picks: enums, nullables, tuples and plain structs.
using System;
using System.Collections;
using System.Collections.Generic;
using System.Collections.Immutable;
using System.Linq;

enum Suit : sbyte { Clubs = -2, Hearts = 1, Spades = 100 }
enum Huge : ulong { Small = 1, Large = ulong.MaxValue }
struct Bare { public int A; public byte B; public override string ToString() => $"{A}/{B}"; }
struct Loose { public double Weight; public string Name; public override string ToString() => Name; }
record struct Card(Suit Suit, int Rank);

class Legacy(int rank) : IComparable
{
    readonly int rank = rank;
    public int CompareTo(object other) => rank - ((Legacy)other).rank;
    public override string ToString() => $"L{rank}";
}

class Colliding : IEqualityComparer<int>
{
    public bool Equals(int a, int b) => a == b;
    public int GetHashCode(int value) => value & 1;
}

class Program
{
    static void Print<T>(IEnumerable<T> items) => Console.WriteLine(string.Join(" ", items));

    static void Distinct<T>(params T[] items)
    {
        var set = new HashSet<T>(items);
        Console.WriteLine($"{set.Count} of {items.Length}, last first seen at {Array.IndexOf(items, items[^1])}: {string.Join(" ", set)}");
    }

    static void Ordered<T>(params T[] items)
    {
        var tree = new SortedSet<T>(items);
        Array.Sort(items);
        Console.WriteLine($"{string.Join(" ", items)} / {tree.Min} {tree.Max} {Array.BinarySearch(items, items[1])}");
    }

    static void Try(Action action)
    {
        try { action(); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name}: {e.Message}"); }
    }

    static void Main()
    {
        Distinct(Suit.Clubs, Suit.Spades, Suit.Clubs);
        Distinct<Suit?>(null, Suit.Hearts, null);
        Distinct(0.0, double.NaN, -0.0, double.NaN);
        Distinct(new Bare { A = 1 }, new Bare { A = 1, B = 2 }, new Bare { A = 1, B = 2 });
        Distinct(new Loose { Weight = 0.0, Name = "aa" }, new Loose { Weight = -0.0, Name = new string('a', 2) });
        Distinct((1, "a"), (1, "b"), (1, "a"));
        Distinct<object>(1, 1L, "1", Suit.Hearts, (sbyte)1, 1);
        Distinct(new Card(Suit.Hearts, 2), new Card(Suit.Hearts, 2));
        Ordered(Suit.Spades, Suit.Clubs, Suit.Hearts);
        Ordered(Huge.Large, Huge.Small);
        Ordered<long?>(4, null, -4);
        Ordered(1f, float.NaN, -1f);
        Ordered((2, 'a'), (1, 'z'), (1, 'b'));
        Ordered(new Legacy(3), new Legacy(1), new Legacy(2));

        var random = new Random(11);
        var counts = new Dictionary<int, long>(new Colliding());
        var queue = new PriorityQueue<int, (int, int)>();
        for (int i = 0; i < 2000; i++)
        {
            int key = random.Next(150);
            if (i % 5 == 4) counts.Remove(key); else counts[key] = counts.GetValueOrDefault(key) + i;
            queue.Enqueue(i, (key, i));
        }
        Print(counts.Take(5));
        Console.WriteLine($"{counts.Count} {counts.Values.Sum()} {queue.Dequeue()} {queue.Dequeue()}");

        var words = new Dictionary<string, List<int>>(StringComparer.OrdinalIgnoreCase);
        foreach (var (index, word) in "The cat and THE hat and the bat".Split(' ').Index())
            (words.TryGetValue(word, out var places) ? places : words[word] = new()).Add(index);
        Print(words.OrderByDescending(pair => pair.Value.Count).ThenBy(pair => pair.Key, StringComparer.Ordinal).Select(pair => $"{pair.Key}:{string.Join('+', pair.Value)}"));

        var ring = new Queue<Card>(2);
        var chain = new LinkedList<int>();
        var stack = new Stack<string>();
        for (int i = 0; i < 7; i++)
        {
            ring.Enqueue(new Card(Suit.Clubs, i));
            if (i % 2 == 1) chain.AddFirst(ring.Dequeue().Rank); else stack.Push($"s{i}");
        }
        Print(ring.Select(card => card.Rank).Concat(chain).Cast<object>().Concat(stack));
        ImmutableList<int> frozen = [3, 1, 2];
        Print(frozen.Add(0).Sort().Concat(frozen));
        var bits = new BitArray(70) { [3] = true, [69] = true };
        var table = new Hashtable { [1] = "one", [Suit.Hearts] = "hearts" };
        Console.WriteLine($"{bits.Not()[69]} {bits[68]} {table[1]} {table[Suit.Hearts]} {table[1L] == null}");

        Try(() => _ = words["dog"]);
        Try(() => words.Add("CAT", null));
        Try(() => new Stack<int>().Pop());
        Try(() => ((IList<int>)new int[1]).Add(1));
        Try(() => ((IList)new List<Suit>()).Add("text"));
        Try(() => new List<Bare> { default, default }.Sort());
    }
}
