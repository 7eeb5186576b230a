using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Reflection.Emit.OpCodes;

public interface IShape { double Area(); }
public class NoteAttribute(string text) : Attribute { public string Text => text; public int Rank { get; set; } }

static class Program
{
    const MethodAttributes Static = MethodAttributes.Public | MethodAttributes.Static;
    const MethodAttributes Virtual = MethodAttributes.Public | MethodAttributes.Virtual;

    static ModuleBuilder NewModule(string name = "Made") =>
        AssemblyBuilder.DefineDynamicAssembly(new AssemblyName(name) { Version = new(1, 2) }, AssemblyBuilderAccess.Run).DefineDynamicModule(name);

    static MethodBuilder Method(this TypeBuilder type, string name, MethodAttributes flags, Type result, Type[] parameters, Action<ILGenerator> emit)
    {
        var method = type.DefineMethod(name, flags, result, parameters);
        emit(method.GetILGenerator());
        method.GetILGenerator().Emit(Ret);
        return method;
    }

    static CustomAttributeBuilder Attribute<T>(params object[] arguments) =>
        new(typeof(T).GetConstructor([.. arguments.Select(each => each.GetType())]), arguments);

    static void Try(Action action, bool withMessage = true)
    {
        try { action(); Console.WriteLine("no exception"); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name} {(withMessage ? e.Message : "")}"); }
    }

    static void Twins()
    {
        Type Counter()
        {
            var type = NewModule().DefineType("Tally.Counter", TypeAttributes.Public);
            var count = type.DefineField("count", typeof(int), FieldAttributes.Static | FieldAttributes.Private);
            type.Method("Next", Static, typeof(int), [], il => { il.Emit(Ldsfld, count); il.Emit(Ldc_I4_1); il.Emit(Add); il.Emit(Dup); il.Emit(Stsfld, count); });
            return type.CreateType();
        }
        Type one = Counter(), other = Counter();
        one.GetMethod("Next").Invoke(null, null);
        Console.WriteLine($"{one == other} {one.GetMethod("Next").Invoke(null, null)} {other.GetMethod("Next").Invoke(null, null)}");
        Console.WriteLine($"{one.AssemblyQualifiedName} {one.Assembly.IsDynamic} '{one.Assembly.Location}' {one.Module.ScopeName}");
        Console.WriteLine(AppDomain.CurrentDomain.GetAssemblies().Count(each => each.GetName().Name == "Made"));
        Try(() => Assembly.Load("Made"), false);

        var caller = NewModule("Caller").DefineType("Caller", TypeAttributes.Public, other);
        caller.Method("Next", Static, typeof(int), [], il => il.Emit(Call, other.GetMethod("Next")));
        Console.WriteLine(caller.CreateType().GetMethod("Next").Invoke(null, null));
    }

    static void Growth()
    {
        var module = NewModule();
        Assembly assembly = null;
        for (int size = 1; size <= 3; size++)
        {
            var type = module.DefineType($"Square{size}", TypeAttributes.Public, typeof(object), [typeof(IShape)]);
            type.Method("Area", Virtual, typeof(double), [], il => il.Emit(Ldc_R8, (double)size * size));
            Console.Write($"{assembly?.GetType($"Square{size + 1}") is null} ");
            assembly = type.CreateType().Assembly;
            module.Assembly.GetType();
            ((AssemblyBuilder)module.Assembly).SetCustomAttribute(Attribute<NoteAttribute>($"note {size}"));
            var shape = (IShape)assembly.CreateInstance($"Square{size}");
            double total = 0;
            for (int round = 0; round < 200_000; round++) total += shape.Area();
            Console.WriteLine($"{total} {assembly.GetTypes().Length} {assembly.GetCustomAttributes<NoteAttribute>().Count()}");
        }
    }

    static void Circles()
    {
        var module = NewModule();
        TypeBuilder hen = module.DefineType("Hen", TypeAttributes.Public), egg = module.DefineType("Egg`1", TypeAttributes.Public);
        var yolk = egg.DefineGenericParameters("TYolk")[0];
        yolk.SetGenericParameterAttributes(GenericParameterAttributes.NotNullableValueTypeConstraint);
        var hatch = egg.DefineDefaultConstructor(MethodAttributes.Public);
        var ofInt = egg.MakeGenericType(typeof(int));
        hen.DefineField("Laid", ofInt, FieldAttributes.Public);
        egg.DefineField("Mother", hen, FieldAttributes.Public);
        egg.DefineField("Yolk", yolk, FieldAttributes.Public);
        hen.Method("Lay", Static, typeof(object), [], il => il.Emit(Newobj, TypeBuilder.GetConstructor(ofInt, hatch)));
        egg.Method("Kind", Virtual, typeof(Type), [], il => { il.Emit(Ldtoken, yolk); il.Emit(Call, typeof(Type).GetMethod("GetTypeFromHandle")); });
        hen.Method("Cluck", Static, typeof(string), [], il => il.Emit(Ldstr, "cluck"));
        var henType = hen.CreateType();
        Console.WriteLine(henType.GetMethod("Cluck").Invoke(null, null));
        var eggType = egg.CreateType();
        var laid = henType.GetMethod("Lay").Invoke(null, null);
        Console.WriteLine($"{laid} {laid.GetType().GetMethod("Kind").Invoke(laid, null)} {eggType} {henType.GetField("Laid").FieldType == laid.GetType()}");
        Try(() => eggType.MakeGenericType(typeof(string)), false);

        var outer = module.DefineType("Outer", TypeAttributes.Public);
        var inner = outer.DefineNestedType("Inner", TypeAttributes.NestedPublic | TypeAttributes.Sealed, typeof(ValueType));
        inner.DefineField("Value", typeof(long), FieldAttributes.Public);
        outer.DefineField("Held", inner, FieldAttributes.Public);
        ResolveEventHandler finish = (_, e) => { Console.WriteLine("resolving"); return inner.CreateType().Assembly; };
        AppDomain.CurrentDomain.TypeResolve += finish;
        var outerType = outer.CreateType();
        AppDomain.CurrentDomain.TypeResolve -= finish;
        Console.WriteLine($"{outerType.GetNestedTypes()[0]} {outerType.GetField("Held").GetValue(Activator.CreateInstance(outerType))}");
    }

    static void Members()
    {
        var module = NewModule();
        var colours = module.DefineEnum("Colour", TypeAttributes.Public, typeof(short));
        colours.DefineLiteral("Red", (short)1); colours.DefineLiteral("Blue", (short)-2);
        Console.WriteLine(string.Join(",", Enum.GetValues(colours.CreateType()).Cast<object>()));

        var type = module.DefineType("Members", TypeAttributes.Public);
        type.SetCustomAttribute(new(typeof(NoteAttribute).GetConstructors()[0], ["typed"], [typeof(NoteAttribute).GetProperty("Rank")], [4]));
        type.DefineField("Motto", typeof(string), FieldAttributes.Public | FieldAttributes.Static | FieldAttributes.Literal).SetConstant("onward");
        var property = type.DefineProperty("Name", PropertyAttributes.None, typeof(string), null);
        property.SetGetMethod(type.Method("get_Name", MethodAttributes.Public, typeof(string), [], il => il.Emit(Ldstr, "näme")));
        type.DefineEvent("Rang", EventAttributes.None, typeof(Action)).SetAddOnMethod(type.Method("add_Rang", MethodAttributes.Public, null, [typeof(Action)], il => { }));
        var scale = type.Method("Scale", Static, typeof(int), [typeof(int)], il => il.Emit(Ldarg_0));
        scale.DefineParameter(1, ParameterAttributes.Optional, "factor").SetConstant(12);
        var first = type.DefineMethod("First", Static);
        var item = first.DefineGenericParameters("T")[0];
        first.SetSignature(item, null, null, [typeof(IEnumerable<>).MakeGenericType(item)], null, null);
        var il = first.GetILGenerator();
        il.Emit(Ldarg_0); il.Emit(Call, ((Func<IEnumerable<int>, int>)Enumerable.First).Method.GetGenericMethodDefinition().MakeGenericMethod(item)); il.Emit(Ret);
        var data = type.DefineInitializedData("Bytes", [1, 2, 3, 4, 5], FieldAttributes.Private);
        type.Method("Fourth", Static, typeof(byte), [], il => { il.Emit(Ldsflda, data); il.Emit(Ldc_I4_3); il.Emit(Add); il.Emit(Ldind_U1); });
        type.DefinePInvokeMethod("abs", "libc", Static, CallingConventions.Standard, typeof(int), [typeof(int)], CallingConvention.Cdecl, CharSet.Ansi)
            .SetImplementationFlags(MethodImplAttributes.PreserveSig);
        type.DefineMethod("labs", Static, typeof(long), [typeof(long)]).SetCustomAttribute(Attribute<DllImportAttribute>("libc"));
        var made = type.CreateType();
        Console.WriteLine($"{made.GetCustomAttribute<NoteAttribute>().Rank} {made.GetField("Motto").GetRawConstantValue()} {made.GetEvent("Rang").AddMethod}");
        Console.WriteLine($"{made.GetProperty("Name").GetValue(Activator.CreateInstance(made))} {made.GetMethod("Scale").Invoke(null, [Type.Missing])} {made.GetMethod("Scale").GetParameters()[0]}");
        Console.WriteLine($"{made.GetMethod("First").MakeGenericMethod(typeof(char)).Invoke(null, ["xyz"])} {made.GetMethod("Fourth").Invoke(null, null)}");
        Console.WriteLine($"{made.GetMethod("abs").Invoke(null, [-3])} {made.GetMethod("labs").Invoke(null, [-4L])}");

        var union = module.DefineType("Union", TypeAttributes.Public | TypeAttributes.Sealed, typeof(ValueType));
        union.SetCustomAttribute(Attribute<StructLayoutAttribute>(LayoutKind.Explicit));
        union.DefineField("Whole", typeof(int), FieldAttributes.Public).SetOffset(0);
        union.DefineField("High", typeof(short), FieldAttributes.Public).SetCustomAttribute(Attribute<FieldOffsetAttribute>(2));
        var boxed = Activator.CreateInstance(union.CreateType());
        boxed.GetType().GetField("Whole").SetValue(boxed, 0x0007_0001);
        Console.WriteLine($"{boxed.GetType().GetField("High").GetValue(boxed)} {boxed.GetType().IsExplicitLayout}");

        var global = module.DefineGlobalMethod("Global", Static, typeof(int), []).GetILGenerator();
        global.Emit(Ldc_I4_8); global.Emit(Ret);
        module.CreateGlobalFunctions();
        Console.WriteLine(module.GetMethod("Global").Invoke(null, null));

        var dynamic = new DynamicMethod("Uses", typeof(byte), [], made);
        dynamic.GetILGenerator().Emit(Call, made.GetMethod("Fourth"));
        dynamic.GetILGenerator().Emit(Ret);
        Console.WriteLine(dynamic.Invoke(null, null));
    }

    static void Faults()
    {
        var module = NewModule();
        Try(() => module.DefineType("Lacking", TypeAttributes.Public, null, [typeof(IShape)]).CreateType());
        Try(() => module.DefineType("Unsealing", TypeAttributes.Public, typeof(Version)).CreateType(), false);
        Try(() => module.DefineType("Classy", TypeAttributes.Public, typeof(void)).CreateType(), false);
        var misspelt = module.DefineType("Misspelt", TypeAttributes.Public);
        misspelt.DefineField("a\uDC00b", typeof(int), FieldAttributes.Public);
        Console.WriteLine(misspelt.CreateType().GetFields()[0].Name == "a\uFFFDb");
        var unfinished = module.DefineType("Unfinished", TypeAttributes.Public);
        unfinished.DefineDefaultConstructor(MethodAttributes.Public);
        var child = module.DefineType("Child", TypeAttributes.Public | TypeAttributes.Abstract | TypeAttributes.Sealed, unfinished);
        Try(() => child.CreateType(), false);
        var bodiless = module.DefineType("Bodiless", TypeAttributes.Public);
        bodiless.DefineMethod("Nothing", Static);
        Try(() => bodiless.CreateType(), false);
        Try(() => AssemblyBuilder.DefineDynamicAssembly(new AssemblyName(), AssemblyBuilderAccess.Run), false);
    }

    static void Main() { Twins(); Growth(); Circles(); Members(); Faults(); }
}
