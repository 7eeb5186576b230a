// What the hosts and the plugin share.
using System;
using System.Collections.Generic;
using System.Threading;

#if NEW
[assembly: System.Reflection.AssemblyVersion("2.0")]
#else
[assembly: System.Reflection.AssemblyVersion("1.0")]
#endif

public interface IRule
{
    string Describe();
    T Echo<T>(T value);
}

public class Base
{
    public virtual string Name<T>() => typeof(T).Name;
}

public static class Bus
{
    public static event Func<int> Polled;
    public static readonly ManualResetEventSlim Entered = new(), MayLeave = new();
    public static readonly List<object> Kept = [];
    public static readonly Dictionary<Type, string> Cache = [];
    public static int Finalized;

    public static int Poll() => Polled();
}
