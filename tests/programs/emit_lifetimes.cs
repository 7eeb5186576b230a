using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Threading;
using static System.Reflection.Emit.OpCodes;

static class Program
{
    static void Collect()
    {
        for (int round = 0; round < 6; round++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
    }

    static Type Build(string name, AssemblyBuilderAccess access, int value, Type parent = null)
    {
        var type = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName(name), access).DefineDynamicModule(name).DefineType(name, TypeAttributes.Public, parent);
        var il = type.DefineMethod("GetHashCode", MethodAttributes.Public | MethodAttributes.Virtual, typeof(int), []).GetILGenerator();
        il.Emit(Ldc_I4, value); il.Emit(Ret);
        return type.CreateType();
    }

    static DynamicMethod Method(Type result, Action<ILGenerator> emit)
    {
        var method = new DynamicMethod("Made", result, [], typeof(Program));
        emit(method.GetILGenerator());
        method.GetILGenerator().Emit(Ret);
        return method;
    }

    static object held;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference Hold(Func<Type, object> keep)
    {
        var type = Build("Passing", AssemblyBuilderAccess.RunAndCollect, 5);
        held = keep(type);
        return new WeakReference(type.Assembly, trackResurrection: true);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Use() => held switch { Func<object> create => create().GetHashCode(), Type type => Activator.CreateInstance(type).GetHashCode(), _ => held.GetHashCode() };

    static void Check(string keeper, Func<Type, object> keep)
    {
        var weak = Hold(keep);
        Collect();
        Console.Write($"{keeper}: {weak.IsAlive} {Use()} ");
        held = null;
        Collect();
        Console.WriteLine(weak.IsAlive);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference BuildInContext()
    {
        var context = new AssemblyLoadContext("builder", isCollectible: true);
        using (context.EnterContextualReflection())
        {
            var type = Build("Inside", AssemblyBuilderAccess.Run, 6);
            Console.WriteLine($"{type.IsCollectible} {AssemblyLoadContext.GetLoadContext(type.Assembly).Name} {Activator.CreateInstance(type).GetHashCode()}");
        }
        context.Unload();
        return new WeakReference(context, trackResurrection: true);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static Exception Thrown()
    {
        var inner = Method(typeof(void), il => il.Emit(Nop));
        try { Method(typeof(void), il => { il.Emit(Call, inner); il.ThrowException(typeof(FormatException)); }).CreateDelegate<Action>()(); }
        catch (FormatException e) { return e; }
        return null;
    }

    static void Main()
    {
        Check("an instance", Activator.CreateInstance);
        Check("the type", type => type);
        Check("a derived type", type => Build("Derived", AssemblyBuilderAccess.RunAndCollect, 7, type));
        Check("a dynamic method", type => Method(typeof(object), il => il.Emit(Newobj, type.GetConstructor([]))).CreateDelegate<Func<object>>());

        var weak = BuildInContext();
        var thrown = Thrown();
        Collect();
        Console.WriteLine($"{weak.IsAlive} {thrown.TargetSite}");

        try { Build("Lasting", AssemblyBuilderAccess.Run, 0, Build("Brief", AssemblyBuilderAccess.RunAndCollect, 0)); }
        catch (NotSupportedException e) { Console.WriteLine(e.Message); }

        var totals = new int[4];
        var threads = Enumerable.Range(0, totals.Length).Select(number => new Thread(() =>
        {
            for (int value = 0; value < 40; value++)
            {
                var inner = Method(typeof(int), il => il.Emit(Ldc_I4, value % 5));
                totals[number] += Method(typeof(int), il => il.Emit(Call, inner)).CreateDelegate<Func<int>>()();
                if (value % 8 == number) GC.Collect();
            }
        })).ToList();
        threads.ForEach(thread => thread.Start());
        threads.ForEach(thread => thread.Join());
        Console.WriteLine(string.Join(" ", totals));

        // More live twins than are ever kept, of which some die while others get hot.
        var twins = Enumerable.Range(0, 300).Select(_ => Method(typeof(int), il => il.Emit(Ldc_I4_3)).CreateDelegate<Func<int>>()).ToList();
        Console.WriteLine($"{twins.Sum(twin => twin())} {twins.Distinct().Count()}");
        twins.RemoveRange(10, 280);
        Collect();
        Console.WriteLine(twins.Sum(twin => Enumerable.Range(0, 10_000).Sum(_ => twin())));
    }
}
