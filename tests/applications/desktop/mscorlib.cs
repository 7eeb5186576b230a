// Declares just enough of .NET Framework's mscorlib to compile Desktop.cs against. It is never run.
[assembly: System.Reflection.AssemblyVersion("4.0.0.0")]

namespace System
{
    public class Object { }
    public class String { }
    public abstract class ValueType { }
    public abstract class Enum : ValueType { }
    public abstract class Attribute { }
    public struct Void { }
    public struct Boolean { }
    public struct Int32 { }
    public enum AttributeTargets { }

    public class AttributeUsageAttribute : Attribute
    {
        public AttributeUsageAttribute(AttributeTargets targets) { }
        public bool AllowMultiple { get; set; }
        public bool Inherited { get; set; }
    }

    public static class Console
    {
        public static void WriteLine(string text) { }
    }
}

namespace System.Collections.Generic
{
    public class List<T>
    {
        public int Count => 0;
        public T this[int index] => default;
        public void Add(T item) { }
    }
}

namespace System.Reflection
{
    public class DefaultMemberAttribute : Attribute
    {
        public DefaultMemberAttribute(string name) { }
    }

    public class AssemblyVersionAttribute : Attribute
    {
        public AssemblyVersionAttribute(string version) { }
    }
}
