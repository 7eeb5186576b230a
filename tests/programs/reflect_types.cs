// What a type says of itself, for every kind of type; making types from others; and finding them by name.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Zoo
{
    public class Cage<T> where T : struct, IComparable<T>
    {
        public class Door<U> where U : class, new() { }
        protected struct Latch { }
        public static void Feed<V>(V food) where V : IList<T> { }
    }
    public class Derived<T> : List<T[]>, IComparable { public int CompareTo(object other) => 0; }
    [Guid("01234567-89ab-cdef-0123-456789abcdef")] interface IKnown { }
    enum Size : short { Small = -1, Large }
    ref struct Glance { }
    class Überraschung { }
}

unsafe class Program
{
    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action() ?? "null"}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.InnerException?.GetType().Name} {e.Message}"); }
    }

    static string List(IEnumerable<object> items) => string.Join(" ", items);

    static void Main()
    {
        Type cage = typeof(Zoo.Cage<>), parameter = cage.GetGenericArguments()[0];
        Type[] types =
        {
            typeof(int), typeof(void), typeof(string), typeof(object), typeof(TypedReference), typeof(Zoo.Size), typeof(Zoo.Glance),
            typeof(long?), typeof(Nullable<>), cage, typeof(Zoo.Cage<int>), typeof(Zoo.Cage<byte>.Door<object>), typeof(Zoo.Cage<>.Door<>),
            cage.GetNestedType("Latch", BindingFlags.NonPublic), parameter, parameter.MakeArrayType(), cage.GetMethod("Feed").GetGenericArguments()[0],
            typeof(Zoo.Derived<>).BaseType, typeof(Zoo.IKnown), typeof(Zoo.Size[][,]), typeof(int).MakeArrayType(1), typeof(char**),
            typeof(Zoo.Size).MakeByRefType(), typeof(delegate*<int, string, void>), typeof(delegate* unmanaged[Cdecl]<Zoo.Size>), typeof(Action),
        };
        foreach (Type t in types)
        {
            Console.WriteLine($"{t} | {t.Name} | {t.Namespace} | {t.AssemblyQualifiedName}");
            Console.WriteLine($"  {t.Attributes} base={t.BaseType} in={t.DeclaringType} element={t.GetElementType()} token={t.MetadataToken >> 24:x} of={t.Module.ScopeName}");
            Console.WriteLine($"  visible={t.IsVisible} open={t.ContainsGenericParameters} generic={t.IsGenericType}/{t.IsGenericTypeDefinition} value={t.IsValueType} primitive={t.IsPrimitive} definition={t.IsTypeDefinition} {t.IsCollectible}");
            Console.WriteLine($"  <{List(t.GetGenericArguments())}> {(t.IsPrimitive ? "" : List(t.GetInterfaces().Select(i => i.Name)))}");
            Try("  size", () => RuntimeHelpers.SizeOf(t.TypeHandle));
            if (t.IsGenericParameter) Console.WriteLine($"  {t.GenericParameterPosition} {t.GenericParameterAttributes} {t.DeclaringMethod} {List(t.GetGenericParameterConstraints())}");
            if (t.IsFunctionPointer) Console.WriteLine($"  {t.IsUnmanagedFunctionPointer} {t.GetFunctionPointerReturnType()} {List(t.GetFunctionPointerParameterTypes())}");
            if (t.IsArray) Console.WriteLine($"  rank {t.GetArrayRank()} {t.IsSZArray}");
        }

        Try("guid", () => $"{typeof(Zoo.IKnown).GUID} {typeof(Program).GUID} {typeof(Version).GUID}");
        Try("instance", () => cage.MakeGenericType(typeof(long)) == typeof(Zoo.Cage<long>));
        Try("own parameters", () => cage.MakeGenericType(parameter) == cage);
        Try("constraint", () => cage.MakeGenericType(typeof(string)));
        Try("second constraint", () => typeof(Zoo.Cage<>.Door<>).MakeGenericType(typeof(int), typeof(string)));
        Try("byref-like argument", () => typeof(List<>).MakeGenericType(typeof(Zoo.Glance)));
        Try("array of byrefs", () => typeof(int).MakeByRefType().MakeArrayType());
        Try("array of spans", () => typeof(Zoo.Glance).MakeArrayType(2));
        Try("array of void", () => typeof(void).MakeArrayType());
        Try("rank 33", () => typeof(int).MakeArrayType(33));
        Try("byref to byref", () => typeof(int).MakeByRefType().MakeByRefType());
        Try("pointer to byref", () => typeof(int).MakeByRefType().MakePointerType());
        Try("memory", () => *(long*)RuntimeHelpers.AllocateTypeAssociatedMemory(cage, 8));

        foreach (string name in new[] { "Zoo.Cage`1+Latch", "zoo.cage`1+LATCH[system.int32]", "zoo.überraschung", "Zoo.Size*[]&", "System.Environment+SpecialFolder", "Zoo.Cage`1+None", "<Module>" })
            Console.WriteLine($"{name}: {Type.GetType(name)} / {Type.GetType(name, false, ignoreCase: true)}");
        Try("absent", () => Type.GetType("Zoo.None", throwOnError: true));
        Try("any case", () => typeof(Zoo.Derived<int>).GetInterface("icomparable", ignoreCase: true));
    }
}
