// APIs that depend on their caller find the same caller through inlining, tail calls, delegates and reflection.
// The program loads a second copy of itself, so a result names the load context of the copy that counted as the caller.
using System;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

public class Item { }
public class Constructed { public Assembly Caller; [MethodImpl(MethodImplOptions.NoInlining)] public Constructed() => Caller = Assembly.GetCallingAssembly(); }

public static class Callers
{
    const string Name = "reflect_callers", QualifiedName = "Item, " + Name;

    public static Assembly Load() => Assembly.Load(Name);
    public static Assembly LoadByAssemblyName() => Assembly.Load(new AssemblyName(Name));
    public static Assembly LoadWithPartialName() => Assembly.LoadWithPartialName(Name);
    public static Assembly LoadThroughAppDomain() => AppDomain.CurrentDomain.Load(Name);
    public static Assembly CreateThroughAppDomain() => AppDomain.CurrentDomain.CreateInstanceAndUnwrap(Name, "Item").GetType().Assembly;
    public static Assembly CreateByName() => Activator.CreateInstance(Name, "Item").Unwrap().GetType().Assembly;
    public static Assembly CreateWithoutName() => Activator.CreateInstance((string)null, "Item").Unwrap().GetType().Assembly;
    public static Assembly GetSimpleType() => Type.GetType("Item")?.Assembly;
    public static Assembly GetQualifiedType() => Type.GetType(QualifiedName).Assembly;
    public static Assembly GetTypeWithResolvers() => Type.GetType(QualifiedName, null, null).Assembly;
    public static Assembly GetExecuting() => Assembly.GetExecutingAssembly();
    public static Assembly GetCurrent() => MethodBase.GetCurrentMethod() is { Name: "GetCurrent" } method ? method.Module.Assembly : null;
    public static Assembly DefineDynamic() => AssemblyBuilder.DefineDynamicAssembly(new("dynamic"), AssemblyBuilderAccess.Run);
    public static Assembly LoadThroughInlinedMethods() => Load();
    public static Assembly GetCallingInlined() => GetCallingFromMethod();
    public static Assembly LoadThroughDelegate() => new Func<string, Assembly>(Assembly.Load)(Name);
    public static Assembly LoadThroughClosedDelegate() => LoadMethod.CreateDelegate<Func<Assembly>>(Name)();
    public static Assembly LoadThroughDynamicInvoke() => (Assembly)new Func<string, Assembly>(Assembly.Load).DynamicInvoke(Name);
    public static Assembly LoadThroughInvoke() => (Assembly)LoadMethod.Invoke(null, [Name]);
    public static Assembly LoadThroughInvoker() => (Assembly)MethodInvoker.Create(LoadMethod).Invoke(null, Name);
    public static Assembly LoadThroughInvokeMember() => (Assembly)typeof(Assembly).InvokeMember("Load", BindingFlags.InvokeMethod, null, null, [Name]);
    public static Assembly LoadThroughArrayHelper() => Array.ConvertAll<string, Assembly>([Name], Assembly.Load)[0];
    public static Assembly LoadThroughLazy() => new Lazy<Assembly>(Assembly.GetExecutingAssembly).Value;
    public static unsafe Assembly LoadThroughPointer() => ((delegate*<string, Assembly>)&Assembly.Load)(Name);
    public static Assembly GetCallingThroughInvoke() => (Assembly)new Func<Assembly>(GetCallingFromMethod).Method.Invoke(null, null);
    public static Assembly GetCallingThroughActivator() => ((Constructed)Activator.CreateInstance(typeof(Constructed))).Caller;
    public static Assembly GetCallingThroughConstraint() => Activator.CreateInstance<Constructed>().Caller;
    public static Assembly GetCallingThroughConstructorInfo() => ((Constructed)typeof(Constructed).GetConstructor([]).Invoke(null)).Caller;
    public static Assembly LoadFromDynamicMethod() => CallFromDynamicMethod(isTailCall: false);
    public static Assembly LoadByTailCall() => CallFromDynamicMethod(isTailCall: true);
    public static Assembly LoadInReflectionScope() { using (AssemblyLoadContext.Default.EnterContextualReflection()) return Assembly.Load(Name); }
    [MethodImpl(MethodImplOptions.NoInlining)] public static Assembly GetCalling() => Assembly.GetCallingAssembly();

    [MethodImpl(MethodImplOptions.NoInlining)] static Assembly GetCallingFromMethod() => Assembly.GetCallingAssembly();
    static MethodInfo LoadMethod => typeof(Assembly).GetMethod("Load", [typeof(string)]);

    // The dynamic method belongs to CoreLib, so the result tells whether its frame was on the stack.
    static Assembly CallFromDynamicMethod(bool isTailCall)
    {
        var method = new DynamicMethod("Load", typeof(Assembly), [typeof(string)], typeof(object).Module);
        ILGenerator il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        if (isTailCall) il.Emit(OpCodes.Tailcall);
        il.Emit(OpCodes.Call, LoadMethod);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<string, Assembly>>()(Name);
    }
}

static class Program
{
    static string Describe(Assembly assembly) => assembly is null ? "null" : $"{assembly.GetName().Name} in {AssemblyLoadContext.GetLoadContext(assembly).Name}";

    static void Main()
    {
        Type callers = new AssemblyLoadContext("plugin").LoadFromAssemblyPath(typeof(Program).Assembly.Location).GetType("Callers");
        foreach (MethodInfo method in callers.GetMethods(BindingFlags.Public | BindingFlags.Static))
        {
            var call = method.CreateDelegate<Func<Assembly>>();
            Console.WriteLine($"{method.Name}: {Describe(call())}, {Describe(call())}, {Describe(call())}");
        }
        Console.WriteLine(Describe(Assembly.GetCallingAssembly()));
    }
}
