// Usage: Host.dll SCENARIO OLD_FOLDER NEW_FOLDER. Each folder has the plugin, the contract and one version of Helper.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.IO;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;

class Context(string folder, bool collectible = true, bool shares = true) : AssemblyLoadContext("rules", collectible)
{
    readonly AssemblyDependencyResolver resolver = new($"{folder}/Plugin.dll");
    public readonly SortedSet<string> Asked = new(StringComparer.Ordinal);

    public Assembly Plugin() => LoadFromAssemblyPath($"{folder}/Plugin.dll");

    protected override Assembly Load(AssemblyName name)
    {
        Asked.Add(name.Name);
        string path = shares && name.Name == "Contract" ? null : resolver.ResolveAssemblyToPath(name);
        return path == null ? null : LoadFromAssemblyPath(path);
    }

    protected override IntPtr LoadUnmanagedDll(string name) => name == "elsewhere" ? LoadUnmanagedDllFromPath(Host.Library) : 0;
}

static class Host
{
    // One of the framework's native libraries, which nothing else here uses.
    public static readonly string Library = $"{Path.GetDirectoryName(typeof(object).Assembly.Location)}/libSystem.IO.Compression.Native.so";

    static string old, fresh;
    static object kept;
    static readonly List<object> methods = [];
    static readonly ConcurrentDictionary<Type, string> cache = new();

    static void Main(string[] args)
    {
        (old, fresh) = (args[1], args[2]);
        typeof(Host).GetMethod(args[0], BindingFlags.NonPublic | BindingFlags.Static).Invoke(null, args.Length > 3 ? [args[3]] : null);
    }

    static object Call(Assembly plugin, string name, params object[] arguments) =>
        plugin.GetType("Entry").GetMethod(name).Invoke(null, BindingFlags.DoNotWrapExceptions, null, arguments, null);

    static object New(Assembly plugin, string name) => Activator.CreateInstance(plugin.GetType(name));

    static void Show(string label, Func<object> action, bool withMessage = true)
    {
        try { Console.WriteLine($"{label}: {action()}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {(withMessage ? $"{e.Message} {e.InnerException?.Message}" : "")}"); }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Apart(Action action) => action();

    static void Binding()
    {
        AppDomain.CurrentDomain.AssemblyLoad += (_, e) => { if (e.LoadedAssembly.GetName().Name == "Helper") Console.WriteLine($"loaded {e.LoadedAssembly}"); };
        foreach (string folder in new[] { old, fresh, old })
        {
            Context context = new(folder, collectible: false);
            Assembly plugin = context.Plugin();
            Show("rule", () => ((IRule)New(plugin, "Rule")).Describe() + ((IRule)New(plugin, "Rule")).Describe());
            Show("asked", () => string.Join(",", context.Asked));
            Show("context", () => $"{AssemblyLoadContext.GetLoadContext(plugin) == context} {plugin == context.Plugin()} {plugin.IsCollectible}");
            Show("by name", () => Call(plugin, "Find"));
            Show("satellite", () => AssemblyLoadContext.GetLoadContext(plugin.GetSatelliteAssembly(new("de"))) == context, withMessage: false);
            Show("native", () => Call(plugin, "Native"));
            Show("other build", () => context.LoadFromAssemblyPath($"{(folder == old ? fresh : old)}/Helper.dll"));
            Show("newer", () => context.LoadFromAssemblyName(new("System.Runtime, Version=99.0.0.0")));
        }
        Show("namesake", () => (Base)New(Assembly.LoadFile($"{old}/Contract.dll"), "Base"));
        Show("from bytes", () => (Base)New(Assembly.Load(File.ReadAllBytes($"{old}/Contract.dll")), "Base"));
        AppDomain.CurrentDomain.TypeResolve += (_, e) => e.Name == "Item" ? new Context(old, collectible: false).Plugin() : null;
        Show("by an event", () => Type.GetType("Item").Assembly);
        Show("junk", () => Assembly.Load([1, 2, 3]));
        Show("no component", () => new AssemblyDependencyResolver($"{old}/Absent.dll"));

        AssemblyLoadContext bare = new("bare");
        Assembly orphan = bare.LoadFromStream(new MemoryStream(File.ReadAllBytes($"{old}/Plugin.dll")));
        Show("stream", () => $"[{orphan.Location}] {orphan.ManifestModule.Name}");
        Show("before the handler", () => orphan.GetType("Rule", throwOnError: true), withMessage: false);
        bare.Resolving += (context, name) => name.Name == "Helper" ? context.LoadFromAssemblyPath($"{fresh}/Helper.dll") : throw new FormatException("mine");
        Show("after it", () => ((IRule)New(orphan, "Rule")).Describe());
        Show("handler throws", () => bare.LoadFromAssemblyName(new("Other")), withMessage: false);
        AssemblyLoadContext lasting = new("lasting");
        lasting.Resolving += (_, _) => new Context(old).Plugin();
        Show("to a collectible one", () => lasting.LoadFromAssemblyName(new("Plugin")));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string UseHelper() => $"{Helper.Name} {new Helper().Number}";

    static string UseHelperInPlace() => Helper.Name;

    // The host refers to Helper, and has no copy of it.
    static void Late(string folder)
    {
        Show("missing", UseHelper, withMessage: false);
        AppDomain.CurrentDomain.AssemblyResolve += (_, e) =>
        {
            Console.WriteLine($"{e.RequestingAssembly.GetName().Name} needs {e.Name}");
            return Assembly.LoadFile($"{folder}/Helper.dll");
        };
        Show("found", UseHelper);
        Show("again", UseHelperInPlace);
    }

    static void Overwriting()
    {
        string folder = Directory.CreateTempSubdirectory().FullName;
        void Copy(string source) { foreach (string file in Directory.GetFiles(source, "*.dll")) File.Copy(file, $"{folder}/{Path.GetFileName(file)}", true); }
        Copy(old);
        Context context = new(folder);
        Assembly plugin = context.Plugin();
        context.LoadFromAssemblyName(new("Helper"));
        Copy(fresh);
        Show("reloaded", () => ((IRule)New(new Context(folder).Plugin(), "Rule")).Describe());
        File.WriteAllText($"{folder}/Plugin.dll", "");
        Directory.Delete(folder, true);
        Show("first", () => ((IRule)New(plugin, "Rule")).Describe());
        Show("private contract", () => (IRule)New(new Context(old, shares: false).Plugin(), "Rule"));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference Use(Action<Assembly> use, bool unloads = true)
    {
        Context context = new(old);
        use(context.Plugin());
        if (unloads) context.Unload();
        return new WeakReference(context, trackResurrection: true);
    }

    static bool Dies(WeakReference context)
    {
        for (int i = 0; i < 8 && context.IsAlive; i++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        return !context.IsAlive;
    }

    static void Holds(string label, Func<Assembly, object> take, Func<object, object> use)
    {
        WeakReference context = Use(plugin => kept = take(plugin));
        bool held = !Dies(context);
        Apart(() => { Console.Write($"{label}: held={held} {use(kept)}"); kept = null; });
        Console.WriteLine($" unloaded={Dies(context)}");
    }

    static Exception Thrown(Assembly plugin)
    {
        try { Call(plugin, "Throw"); return null; }
        catch (Exception e) { return e; }
    }

    static void Lifetimes()
    {
        Holds("object", p => New(p, "Rule"), o => ((IRule)o).Describe());
        Holds("static delegate", p => Call(p, "Delegate"), o => ((Func<int>)o)());
        Holds("empty array", p => Call(p, "Array"), o => o);
        Holds("type", p => Call(p, "Type"), o => ((Type)o).IsCollectible);
        Holds("assembly", p => p, o => Call((Assembly)o, "Seven"));
        Holds("module", p => p.ManifestModule, o => ((Module)o).Name);
        Holds("method handle", p => p.GetType("Entry").GetMethod("Seven").MethodHandle, o => MethodBase.GetMethodFromHandle((RuntimeMethodHandle)o).Name);
        Holds("instantiation", p => typeof(Base).GetMethod("Name").MakeGenericMethod(p.GetType("Item")), o => ((MethodInfo)o).Invoke(new Base(), null));
        Holds("trace", Thrown, o => ((Exception)o).TargetSite.Name);
        Holds("literal", p => Call(p, "Text"), o => o);
        Holds("thread static", p => $"{Call(p, "PerThread")}{Call(p, "PerThread")}", o => o);
        Holds("the next thread static", p => Call(p, "PerThread"), o => o);
        Holds("failed initializer", p => Call(p, "Initialize"), o => o);
        Holds("generic virtual call", p => Call(p, "Dispatch", new Base()), o => o);
        Holds("finalizer", p => Call(p, "KeepMortal"), _ => Bus.Finalized);
        Holds("weak table", p => { ConditionalWeakTable<Type, object> table = new(); table.Add(p.GetType("Item"), New(p, "Item")); return table; }, _ => "");
        Console.WriteLine($"never asked to unload: {Dies(Use(p => Call(p, "Seven"), unloads: false))}");

        WeakReference pooled = Use(p => Parallel.For(0, 8, _ => { Thread.Sleep(5); Call(p, "Seven"); }));
        Console.WriteLine($"after the pool has used it: {SpinWait.SpinUntil(() => Dies(pooled), 10_000)}");

        WeakReference assembly = null;
        Use(p => (kept, assembly) = (AssemblyLoadContext.GetLoadContext(p), new WeakReference(p, true)));
        Console.WriteLine($"the context alone: {Dies(assembly)}");

        WeakReference second = null, first = Use(p => second = Use(q =>
        {
            Type pair = p.GetType("Pair`2").MakeGenericType(p.GetType("Item"), q.GetType("Item"));
            ((List<object>)pair.GetField("Kept").GetValue(null)).Add(New(q, "Item"));
            kept = pair;
        }));
        Console.Write($"a type of two contexts: {Dies(first)} {Dies(second)} ");
        Apart(() => { Console.Write(((List<object>)((Type)kept).GetField("Kept").GetValue(null))[0]); kept = null; });
        Console.WriteLine($" {Dies(first)} {Dies(second)}");

        WeakReference provider = Use(p =>
        {
            AssemblyLoadContext user = new("user", true), home = AssemblyLoadContext.GetLoadContext(p);
            Assembly helper = home.LoadFromAssemblyName(new("Helper"));
            Func<AssemblyLoadContext, AssemblyName, Assembly> lend = (_, _) => helper;
            user.Resolving += lend;
            kept = New(user.LoadFromAssemblyPath($"{old}/Plugin.dll"), "Rule");
            user.Resolving -= lend;
            user.Unload();
        });
        Console.Write($"a context that another binds to: {Dies(provider)} ");
        Apart(() => { Console.Write(((IRule)kept).Describe()); kept = null; });
        Console.WriteLine($" {Dies(provider)}");
        Console.WriteLine($"left: {Array.FindAll(AppDomain.CurrentDomain.GetAssemblies(), each => each.IsCollectible).Length}");
    }

    static void Cycles(string count)
    {
        for (int cycle = 1, last = int.Parse(count); cycle <= last; cycle++)
        {
            if (!Dies(Use(p => Call(p, "Work", 1)))) Console.WriteLine($"cycle {cycle} stayed");
            if (cycle == 3 || cycle == last / 2 || cycle == last) Console.Error.WriteLine($"resident {Environment.WorkingSet >> 10}");
        }
    }

    static void Libraries()
    {
        static bool IsMapped() => File.ReadAllText("/proc/self/maps").Contains(Path.GetFileName(Library));
        Console.WriteLine($"{Dies(Use(p => Console.Write($"{Call(p, "Native")} {IsMapped()} ")))} {IsMapped()}");
    }

    static void Hot() => Console.WriteLine(Call(new Context(fresh).Plugin(), "Hot"));

    // Leaves one context behind for each kind of root, or with "freed" removes each cause again.
    static void Roots(string mode)
    {
        List<Action> undo = [];
        void Pin(Action<Assembly> hold, Action<Assembly> release) => Use(plugin =>
        {
            WeakReference<Assembly> weak = new(plugin);
            hold(plugin);
            undo.Add(Later(weak, release));
        });
        GCHandle handle = default;
        Thread thread = null;
        Pin(p => Call(p, "Subscribe"), p => Call(p, "Unsubscribe"));
        Pin(p => methods.Add(p.GetType("Entry").GetMethod("Seven")), _ => methods.Clear());
        Pin(p => Call(p, "StartTimer"), p => Call(p, "StopTimer"));
        Pin(p => { (thread = new(p.GetType("Entry").GetMethod("Wait").CreateDelegate<ThreadStart>()) { IsBackground = true }).Start(); Bus.Entered.Wait(); },
            _ => { Bus.MayLeave.Set(); thread.Join(); });
        Pin(p => handle = GCHandle.Alloc(New(p, "Item")), _ => handle.Free());
        Pin(p => cache[p.GetType("Item")] = "", _ => cache.Clear());
        if (mode == "freed") undo.ForEach(Apart);
    }

    static Action Later(WeakReference<Assembly> weak, Action<Assembly> release) => () => { if (weak.TryGetTarget(out Assembly plugin)) release(plugin); };
}
