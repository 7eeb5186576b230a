using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using static System.Reflection.Emit.OpCodes;

struct Pair { public int Left; public string Right; }
class Secret { int hidden = 41; }

static class Program
{
    static DynamicMethod Make(string name, Type result, Type[] parameters, Action<ILGenerator> emit)
    {
        var method = new DynamicMethod(name, result, parameters, typeof(Program).Module, skipVisibility: true);
        emit(method.GetILGenerator());
        return method;
    }

    static DynamicMethod Constant(int value) => Make("Constant", typeof(int), [], il => { il.Emit(Ldc_I4, value); il.Emit(Ret); });

    static void Try(Action action)
    {
        try { action(); Console.WriteLine("no exception"); }
        catch (Exception e) { Console.WriteLine(e.GetType().Name); }
    }

    public static int Twice(int n) => 2 * n;

    static void Twins()
    {
        DynamicMethod one = Constant(1), other = Constant(1);
        Func<int> first = one.CreateDelegate<Func<int>>(), second = other.CreateDelegate<Func<int>>();
        Console.WriteLine($"{first()} {second()} {first == second} {first == one.CreateDelegate<Func<int>>()} {first.Method == one}");
        Console.WriteLine(((first + second) - first) == second);

        DynamicMethod Thrower() => Make("Thrower", typeof(void), [], il => il.ThrowException(typeof(FormatException)));
        foreach (var thrower in new[] { Thrower(), Thrower() })
        {
            try { thrower.CreateDelegate<Action>()(); }
            catch (FormatException e) { Console.WriteLine($"{e.TargetSite == thrower} {e.StackTrace.Split('\n')[0].Trim()}"); }
            GC.KeepAlive(thrower);
        }
        var current = Make("Current", typeof(MethodBase), [], il => { il.Emit(Call, typeof(MethodBase).GetMethod("GetCurrentMethod")); il.Emit(Ret); });
        Console.WriteLine(current.CreateDelegate<Func<MethodBase>>()() == current);
    }

    static void Recursion()
    {
        var even = new DynamicMethod("Even", typeof(bool), [typeof(int)], typeof(Program));
        var odd = new DynamicMethod("Odd", typeof(bool), [typeof(int)], typeof(Program));
        void Emit(DynamicMethod method, DynamicMethod next, int atZero)
        {
            var il = method.GetILGenerator();
            var more = il.DefineLabel();
            il.Emit(Ldarg_0); il.Emit(Brtrue_S, more); il.Emit(Ldc_I4, atZero); il.Emit(Ret);
            il.MarkLabel(more);
            il.Emit(Ldarg_0); il.Emit(Ldc_I4_1); il.Emit(Sub); il.Emit(Tailcall); il.Emit(Call, next); il.Emit(Ret);
        }
        Emit(even, odd, 1);
        var isEven = even.CreateDelegate<Func<int, bool>>();
        Emit(odd, even, 0);  // It gets its body only after its caller has been finished.
        Console.WriteLine($"{isEven(10)} {isEven(7)} {isEven(20_000_000)}");

        // The two callers are the same word for word, and must still reach different methods.
        Func<int> Calling(int value) => Make("Caller", typeof(int), [], il => { il.Emit(Call, Constant(value)); il.Emit(Ret); }).CreateDelegate<Func<int>>();
        for (int value = 0; value < 4; value++)
        {
            Console.Write(Calling(value)());
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
        Console.WriteLine();
    }

    static void Collect()
    {
        for (int round = 0; round < 4; round++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static Func<int> CollectsAndThenCalls() => Make("Survivor", typeof(int), [], il =>
    {
        il.Emit(Call, ((Action)Collect).Method); il.Emit(Call, Constant(77)); il.Emit(Ret);
    }).CreateDelegate<Func<int>>();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference UsedOnce() { var method = Constant(5); method.Invoke(null, null); return new WeakReference(method, trackResurrection: true); }

    static void Lifetimes()
    {
        Console.WriteLine(CollectsAndThenCalls()());
        var weak = UsedOnce();
        Collect();
        Console.WriteLine(weak.IsAlive);
    }

    static void Clauses()
    {
        var write = typeof(Console).GetMethod("WriteLine", [typeof(string)]);
        var guarded = Make("Guarded", typeof(int), [typeof(int)], il =>
        {
            var result = il.DeclareLocal(typeof(int));
            il.BeginExceptionBlock();
            il.BeginExceptionBlock();
            il.Emit(Ldc_I4, 100); il.Emit(Ldarg_0); il.Emit(Div); il.Emit(Conv_Ovf_U1); il.Emit(Stloc, result);
            il.BeginFaultBlock();
            il.Emit(Ldstr, "fault"); il.Emit(Call, write);
            il.EndExceptionBlock();
            il.BeginExceptFilterBlock();
            il.Emit(Isinst, typeof(DivideByZeroException)); il.Emit(Ldnull); il.Emit(Cgt_Un);
            il.BeginCatchBlock(null);
            il.Emit(Pop); il.Emit(Ldc_I4_M1); il.Emit(Stloc, result);
            il.BeginCatchBlock(typeof(OverflowException));
            il.Emit(Pop); il.Emit(Ldc_I4, -2); il.Emit(Stloc, result);
            il.BeginFinallyBlock();
            il.Emit(Ldstr, "finally {$} {+1}"); il.Emit(Call, write);
            il.EndExceptionBlock();
            il.Emit(Ldloc, result); il.Emit(Ret);
        }).CreateDelegate<Func<int, int>>();
        Console.WriteLine($"{guarded(5)} {guarded(0)} {guarded(-1)}");
    }

    static void Tokens()
    {
        var mixed = Make("Mixed", typeof(string), [typeof(Secret), typeof(Pair).MakeByRefType(), typeof(List<Pair>), typeof(int[,])], il =>
        {
            il.DeclareLocal(typeof(Dictionary<Pair, int[,]>));
            il.Emit(Ldarg_1); il.Emit(Ldarg_0);
            il.Emit(Ldfld, typeof(Secret).GetField("hidden", BindingFlags.NonPublic | BindingFlags.Instance));
            il.Emit(Ldftn, typeof(Program).GetMethod("Twice"));
            il.EmitCalli(Calli, CallingConventions.Standard, typeof(int), [typeof(int)], null);
            il.Emit(Ldarg_3); il.Emit(Ldc_I4_0); il.Emit(Ldc_I4_1); il.Emit(Call, typeof(int[,]).GetMethod("Get")); il.Emit(Add);
            il.Emit(Stfld, typeof(Pair).GetField("Left"));
            il.Emit(Ldarg_2); il.Emit(Ldarg_1); il.Emit(Ldobj, typeof(Pair)); il.Emit(Callvirt, typeof(List<Pair>).GetMethod("Add"));
            il.Emit(Ldtoken, typeof(List<>)); il.Emit(Call, typeof(Type).GetMethod("GetTypeFromHandle"));
            il.Emit(Callvirt, typeof(object).GetMethod("ToString")); il.Emit(Ret);
        });
        var list = new List<Pair>();
        object[] arguments = [new Secret(), new Pair { Right = "r" }, list, new[,] { { 1, 2 } }];
        Console.WriteLine($"{mixed.Invoke(null, arguments)} {((Pair)arguments[1]).Left} {list[0].Right} {mixed}");

        var closed = Make("Closed", typeof(int), [typeof(string)], il => { il.Emit(Ldarg_0); il.Emit(Callvirt, typeof(string).GetMethod("get_Length")); il.Emit(Ret); });
        Console.WriteLine(closed.CreateDelegate<Func<int>>("four")());
        var assembly = Make("Home", typeof(Assembly), [], il => { il.Emit(Call, typeof(Assembly).GetMethod("GetExecutingAssembly")); il.Emit(Ret); });
        Console.WriteLine(assembly.CreateDelegate<Func<Assembly>>()() == typeof(Program).Assembly);

        var raw = new DynamicMethod("Raw", typeof(int), [], typeof(Program));
        var info = raw.GetDynamicILInfo();
        info.SetLocalSignature(SignatureHelper.GetLocalVarSigHelper().GetSignature());
        info.SetCode([0x1F, 21, 0x28, .. BitConverter.GetBytes(info.GetTokenFor(typeof(Program).GetMethod("Twice").MethodHandle)), 0x2A], 1);
        Console.WriteLine(raw.Invoke(null, null));

        var anonymous = new DynamicMethod("Anonymous", typeof(void), []).Module.Assembly;
        Console.WriteLine($"{anonymous.FullName} {anonymous.IsDynamic} {anonymous.GetTypes().Length}");
    }

    static void Faults()
    {
        Try(() => Make("Empty", typeof(int), [], il => { }).CreateDelegate<Func<int>>());
        Try(() => Make("Underflow", typeof(int), [], il => il.Emit(Ret)).CreateDelegate<Func<int>>()());
        Try(() => Make("Endless", typeof(void), [], il => il.Emit(Nop)).CreateDelegate<Action>()());
        Try(() => Constant(1).CreateDelegate<Func<string>>());
    }

    static void Main() { Twins(); Recursion(); Lifetimes(); Clauses(); Tokens(); Faults(); }
}
