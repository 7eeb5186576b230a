// Threads mutate one random object graph, and check it against a model that holds only numbers. The argument is a seed.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

struct Edge { public long Stamp; public Node Target; }

// Each way of holding an edge has its own barrier or its own scanning code.
sealed class Node
{
    static readonly ConditionalWeakTable<Node, Node> Attached = new();
    public const int Ways = 6;

    public readonly int Id;
    readonly byte[] payload;
    readonly Node[] elements;
    readonly Edge[] edges;
    readonly Node[,] grid = new Node[2, 2];
    Node field;
    Edge inline;

    public Node(int id, Random random)
    {
        Id = id;
        payload = new byte[Size(random)];
        payload.AsSpan().Fill((byte)id);
        elements = new Node[1 + Size(random) / 8];
        edges = new Edge[1 + Size(random) / 16];
    }

    static int Size(Random random) => random.Next(random.Next(40) == 0 ? 30_000 : random.Next(8) == 0 ? 3_000 : 64);

    public bool IsIntact => !payload.AsSpan().ContainsAnyExcept((byte)Id);

    public Node this[int way]
    {
        get => way switch
        {
            0 => field,
            1 => inline.Target,
            2 => elements[Id % elements.Length],
            3 => edges[Id % edges.Length].Target,
            4 => grid[1, Id % 2],
            _ => Attached.TryGetValue(this, out Node attached) ? attached : null,
        };
        set
        {
            switch (way)
            {
                case 0: Interlocked.Exchange(ref field, value); break;
                case 1: inline = new Edge { Stamp = Id, Target = value }; break;
                case 2: elements[Id % elements.Length] = value; break;
                case 3: Array.Copy(new[] { new Edge { Target = value } }, 0, edges, Id % edges.Length, 1); break;
                case 4: grid[1, Id % 2] = value; break;
                default: Attached.AddOrUpdate(this, value); break;
            }
        }
    }
}

static class Program
{
    const int Threads = 3, Steps = 4000, Roots = 24;

    static readonly int[,] Model = new int[Threads * Steps + 1, Node.Ways];
    static readonly GCHandle[] Watches = new GCHandle[Threads * Steps + 1];
    static readonly Node[] Shared = new Node[Roots];
    [ThreadStatic] static Node perThread;
    static int faults;

    static void Expect(bool holds) { if (!holds) Interlocked.Increment(ref faults); }

    static Node Follow(Node node, int way)
    {
        lock (node)
        {
            Node target = node[way];
            Expect(node.IsIntact && (target?.Id ?? 0) == Model[node.Id, way] && Watches[node.Id].Target == node);
            return target;
        }
    }

    static Node Wander(Node node, Random random)
    {
        for (int hops = random.Next(12); node != null && hops > 0; hops--) node = Follow(node, random.Next(Node.Ways)) ?? node;
        return node;
    }

    static void Mutate(int thread, Random random)
    {
        Node onStack = null;
        GCHandle handle = GCHandle.Alloc(null);
        for (int step = 1; step <= Steps; step++)
        {
            var fresh = new Node(thread * Steps + step, random);
            Watches[fresh.Id] = GCHandle.Alloc(fresh, GCHandleType.Weak);
            Node Pick() => Wander(random.Next(6) switch
            {
                0 => perThread,
                1 => (Node)handle.Target,
                _ => Volatile.Read(ref Shared[random.Next(Roots)]),
            }, random);
            Node holder = Pick() ?? fresh, target = random.Next(4) == 0 ? Pick() : fresh;
            int way = random.Next(Node.Ways);
            lock (holder) (holder[way], Model[holder.Id, way]) = (target, target?.Id ?? 0);
            switch (random.Next(100))
            {
                case < 3: Volatile.Write(ref Shared[random.Next(Roots)], fresh); break;
                case < 5: perThread = fresh; break;
                case < 7: handle.Target = fresh; break;
                case < 9: onStack = fresh; break;
                case < 11: GC.Collect(random.Next(8) == 0 ? 2 : 0); break;
                default: Wander(onStack, random); break;
            }
        }
        handle.Free();
    }

    static HashSet<int> Reach()
    {
        var reached = new HashSet<int>();
        for (var pending = new Stack<Node>(Shared); pending.TryPop(out Node node);)
            if (node != null && reached.Add(node.Id))
                for (int way = 0; way < Node.Ways; way++) pending.Push(Follow(node, way));
        return reached;
    }

    static void Main(string[] args)
    {
        int seed = args.Length > 0 ? int.Parse(args[0]) : 1;
        var threads = new Thread[Threads];
        for (int i = 0; i < Threads; i++)
        {
            int thread = i;
            (threads[i] = new Thread(() => Mutate(thread, new Random(seed * Threads + thread)))).Start();
        }
        foreach (Thread thread in threads) thread.Join();
        GC.Collect();
        int alive = 0;
        for (int id = 1; id < Watches.Length; id++) alive += Watches[id].Target != null ? 1 : 0;
        int reached = Reach().Count;
        Console.WriteLine($"faults: {faults}");
        Console.WriteLine($"exactly the reachable nodes are alive: {alive == reached && reached > 0}");
    }
}
