// Methods: overriding, interface maps, generic methods, bodies, signatures, handles, and binding delegates to them.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;

interface IShape
{
    int Area();
    string Name() => "shape";
    T Convert<T>(T value);
    static abstract int Sides { get; }
}
class Shape<T>
{
    public virtual T Tag { get; set; }
    public int Hidden { get; set; }
    public T Open { get; set; }
    public virtual event Action Changed { add { } remove { } }
    public virtual string Describe(T detail) => "shape " + detail;
    public virtual Shape<T> Copy() => null;
    public static string Join(string left, object right) => left + right;
}
class Square : Shape<int>, IShape
{
    public override int Tag { get => 4; }
    public new int Hidden { get; set; }
    public new int Open { get; set; }
    public override string Describe(int detail) => "square " + detail;
    public override Square Copy() => this;
    public int Area() => 16;
    U IShape.Convert<U>(U value) => value;
    public static int Sides => 4;
}
struct Counter : IComparable<int>
{
    public int Value;
    public int Next() => ++Value;
    public int CompareTo(int other) => Value - other;
}
delegate int Step(ref Counter counter);

unsafe class Program
{
    const BindingFlags Own = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static | BindingFlags.DeclaredOnly;
    static volatile int flag;
    static int stored = 11;
    delegate* unmanaged[Cdecl, SuppressGCTransition]<in int, void> callback;
    public int Once { get; init; }

    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action() ?? "null"}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.InnerException?.GetType().Name} {e.Message}"); }
    }

    static MethodInfo M(string name) => typeof(Program).GetMethod(name, Own);
    static string List<T>(IEnumerable<T> items) => string.Join(", ", items);
    static int Day(int day) => day + 1;
    static ref int Place() => ref stored;
    static int* Address(int* start) => start + 1;
    static int? Maybe(int? value, ref long? other) { other = value; return value + 1; }
    static T Pick<T>(T value) where T : IComparable<T> => value;
    static int Guarded(int[] items)
    {
        try { fixed (int* first = &items[0]) return *first; }
        catch (FormatException) { return -1; }
        catch (Exception) when (flag == 0) { return -2; }
        finally { flag = 0; }
    }

    static void Main()
    {
        foreach (MemberInfo member in typeof(Square).GetMembers().OrderBy(m => $"{m}{m.DeclaringType}", StringComparer.Ordinal))
            Console.WriteLine($"{member.DeclaringType}: {member} {(member as MethodInfo)?.GetBaseDefinition().DeclaringType}");
        foreach (var (type, face) in new[] { (typeof(Square), typeof(IShape)), (typeof(Counter), typeof(IComparable<int>)), (typeof(Square), typeof(IDisposable)), (typeof(IShape), typeof(IShape)), (typeof(Square), typeof(object)) })
            Try("map", () => type.GetInterfaceMap(face) is var map ? List(map.InterfaceMethods.Zip(map.TargetMethods, (a, b) => $"{a.Name} = {b.DeclaringType}.{b.Name}")) : "");
        Try("array", () => List(typeof(string[,]).GetMembers(Own).Select(m => $"{m} {((MethodBase)m).Attributes}").Order(StringComparer.Ordinal)));
        Try("array call", () => typeof(int[,]).GetMethod("Get").Invoke(typeof(int[,]).GetConstructors()[0].Invoke([2, 3]), [1, 2]));

        MethodInfo pick = M("Pick").MakeGenericMethod(typeof(string));
        Console.WriteLine($"{pick} {pick.IsGenericMethodDefinition} {pick.GetGenericMethodDefinition() == M("Pick")} {List(pick.GetGenericArguments())} {pick.Invoke(null, ["p"])}");
        Try("constraint", () => M("Pick").MakeGenericMethod(typeof(object)));
        Try("handle", () => MethodBase.GetMethodFromHandle(pick.MethodHandle) == pick);
        Try("other instance", () => MethodBase.GetMethodFromHandle(typeof(Shape<>).GetMethod("Describe").MethodHandle, typeof(Shape<char>).TypeHandle));
        Try("pointer", () => ((delegate*<int, int>)M("Day").MethodHandle.GetFunctionPointer())(1));
        Try("open pointer", () => M("Pick").MethodHandle.GetFunctionPointer());
        Try("prepare", () => { RuntimeHelpers.PrepareMethod(M("Day").MethodHandle); RuntimeHelpers.PrepareDelegate(new Func<int, int>(Day)); return "done"; });
        Try("prepare abstract", () => { RuntimeHelpers.PrepareMethod(typeof(IShape).GetMethod("Area").MethodHandle); return "done"; });
        Try("byref result", () => M("Place").Invoke(null, null));
        Try("pointer result", () => (long)Pointer.Unbox(M("Address").Invoke(null, [Pointer.Box((void*)8, typeof(int*))])));
        Try("nullable", () => new object[] { 1, null } is var both ? $"{M("Maybe").Invoke(null, both)} {both[1]}" : "");
        Try("string", () => typeof(string).GetConstructor([typeof(char), typeof(int)]).Invoke(['s', 3]));

        MethodBody body = M("Guarded").GetMethodBody();
        Console.WriteLine($"{Convert.ToHexString(body.GetILAsByteArray())} {body.MaxStackSize} {body.InitLocals} {List(body.LocalVariables)} {M("Guarded").MethodImplementationFlags}");
        Console.WriteLine($"{List(body.ExceptionHandlingClauses)} {typeof(IShape).GetMethod("Area").GetMethodBody() is null}");
        Console.WriteLine($"{List(typeof(Program).GetField("flag", Own).GetRequiredCustomModifiers())} {List(M("set_Once").ReturnParameter.GetRequiredCustomModifiers())}");
        Type callback = typeof(Program).GetField("callback", Own).GetModifiedFieldType();
        Console.WriteLine($"{List(callback.GetFunctionPointerCallingConventions())} {List(callback.GetFunctionPointerParameterTypes()[0].GetRequiredCustomModifiers())}");

        MethodInfo describe = typeof(Shape<int>).GetMethod("Describe"), join = typeof(Shape<int>).GetMethod("Join"), next = typeof(Counter).GetMethod("Next");
        var open = describe.CreateDelegate<Func<Square, int, object>>();
        Console.WriteLine($"{open(new Square(), 1)} {open.Method.DeclaringType} {open.Target is null} {open.Equals(describe.CreateDelegate<Func<Square, int, object>>())}");
        var square = new Square();
        var closed = describe.CreateDelegate<Func<int, string>>(square);
        Console.WriteLine($"{closed(2)} {closed.Method.DeclaringType} {closed == square.Describe} {closed == new Square().Describe}");
        Try("closed static", () => join.CreateDelegate<Func<string, string>>("left ")("right"));
        Try("closed over null", () => join.CreateDelegate<Func<string, string>>(null)("alone"));
        Try("boxed argument", () => join.CreateDelegate<Func<string, int, string>>());
        Try("enum argument", () => M("Day").CreateDelegate<Func<DayOfWeek, DayOfWeek>>()(DayOfWeek.Monday));
        Try("open generic", () => M("Pick").CreateDelegate<Func<int, int>>());
        Try("struct", () => { Counter counter = default; next.CreateDelegate<Step>()(ref counter); return counter.Value; });
        Try("box", () => next.CreateDelegate<Func<int>>(new Counter { Value = 5 }) is var step ? $"{step()} {step()} {step.Method}" : "");
        Try("interface", () => typeof(IShape).GetMethod("Name").CreateDelegate<Func<Square, string>>()(square));
        Try("by name", () => Delegate.CreateDelegate(typeof(Func<int, string>), square, "describe", ignoreCase: true).DynamicInvoke(3));
        Try("inherited by name", () => Delegate.CreateDelegate(typeof(Func<string, object, string>), typeof(Square), "Join").DynamicInvoke("a", 1));
        Try("absent by name", () => Delegate.CreateDelegate(typeof(Action), square, "Area"));
        Try("lambda", () => $"{new Func<string, string>(Pick).Method} {((Func<int, int>)Day + Math.Abs).Method}");
    }
}
