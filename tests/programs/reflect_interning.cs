// Equal literals and interned strings are one object, across assemblies and in either order of Intern and ldstr.
using System;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Threading;

public static class Literals
{
    [MethodImpl(MethodImplOptions.NoInlining)] public static string GetLoadedFirst() => "loaded-first";
    [MethodImpl(MethodImplOptions.NoInlining)] public static string GetInternedFirst() => "interned-first";
    [MethodImpl(MethodImplOptions.NoInlining)] public static string GetFromPlugin() => "from-plugin";
    [MethodImpl(MethodImplOptions.NoInlining)] public static string GetForPlugin() => "for-plugin";
}

static class Program
{
    static string Join(string first, string second) => first + "-" + second;
    static string Copy(string text) => new(text.AsSpan());

    [MethodImpl(MethodImplOptions.NoInlining)]
    static bool IsInterned(string text) => string.IsInterned(text) is not null;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int ReadLiterals(string text, int count)
    {
        int sum = 0;
        for (int index = 0; index < count; index++) sum += text == "only-compared" ? 1 : "only-indexed"[index];
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference UsePlugin(out string literal)
    {
        var context = new AssemblyLoadContext("plugin", isCollectible: true);
        Type type = context.LoadFromAssemblyPath(typeof(Program).Assembly.Location).GetType("Literals");
        string Call(string name) => type.GetMethod(name).CreateDelegate<Func<string>>()();
        string interned = string.Intern(Join("for", "plugin"));
        literal = Call("GetFromPlugin");
        Console.WriteLine($"plugin: {(object)Call("GetLoadedFirst") == Literals.GetLoadedFirst()} {(object)Call("GetForPlugin") == interned}");
        Console.WriteLine($"plugin: {(object)string.Intern(Copy(literal)) == literal} {(object)Literals.GetFromPlugin() == literal}");
        context.Unload();
        return new WeakReference(context);
    }

    static void Main()
    {
        string literal = Literals.GetLoadedFirst(), built = Join("interned", "first");
        Console.WriteLine($"ldstr first: {(object)string.IsInterned(Copy(literal)) == literal} {(object)string.Intern(Copy(literal)) == literal}");
        Console.WriteLine($"Intern first: {IsInterned(built)} {(object)string.Intern(built) == built} {(object)Literals.GetInternedFirst() == built}");
        Console.WriteLine($"later in an active method: {IsInterned(Join("not", "reached"))} {(object)string.Intern(Join("not", "reached")) == "not-reached"}");
        Console.WriteLine($"only read: {ReadLiterals(built, 3)} {IsInterned(Join("only", "compared"))} {IsInterned(Join("only", "indexed"))}");
        Console.WriteLine($"empty: {(object)string.Intern(new string('x', 0)) == ""} {(object)string.IsInterned("") == string.Empty}");

        literal = bool.FalseString;
        Console.WriteLine($"CoreLib: {(object)string.Intern(Copy(literal)) == literal} {(object)string.IsInterned(Copy(literal)) == literal}");
        built = string.Intern(Copy("NET.PIPE").ToLowerInvariant());
        Console.WriteLine($"framework: {(object)Uri.UriSchemeNetPipe == built} {(object)string.Intern(Copy(Uri.UriSchemeNntp)) == Uri.UriSchemeNntp}");

        built = string.Intern(Join("dynamic", "method"));
        var method = new DynamicMethod("Get", typeof(string), []);
        method.GetILGenerator().Emit(OpCodes.Ldstr, Copy(built));
        method.GetILGenerator().Emit(OpCodes.Ret);
        Console.WriteLine($"dynamic method: {(object)method.CreateDelegate<Func<string>>()() == built}");

        WeakReference context = UsePlugin(out literal);
        for (int attempt = 0; attempt < 20 && context.IsAlive; attempt++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        Console.WriteLine($"unloaded: {!context.IsAlive} {literal} {(object)string.Intern(Copy(literal)) == literal}");

        var results = new string[2][];
        Thread[] threads = Array.ConvertAll([0, 1], (int thread) => new Thread(() =>
        {
            results[thread] = new string[2000];
            for (int index = 0; index < 2000; index++) results[thread][index] = string.Intern("key" + index);
        }));
        foreach (Thread thread in threads) thread.Start();
        foreach (Thread thread in threads) thread.Join();
        int sameCount = 0, foundCount = 0;
        for (int index = 0; index < 2000; index++) sameCount += (object)results[0][index] == results[1][index] ? 1 : 0;
        results = null;
        GC.Collect();
        for (int index = 0; index < 2000; index++) foundCount += string.IsInterned("key" + index) == "key" + index ? 1 : 0;
        Console.WriteLine($"threads: {sameCount}, after a collection: {foundCount}");
    }
}
