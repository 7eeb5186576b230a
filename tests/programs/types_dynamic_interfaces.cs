// The implementations are chosen at run time, so a binary needs --record.
using System;
using System.Runtime.InteropServices;

interface IGreeter { string Greet(string name); T Same<T>(T value); }
interface IAbsent { void Nothing(); }

[DynamicInterfaceCastableImplementation]
interface IFormal : IGreeter
{
    string IGreeter.Greet(string name) => $"Good day, {name}, from {((Proxy)(object)this).Id}";
    T IGreeter.Same<T>(T value) => value;
}

[DynamicInterfaceCastableImplementation]
interface ICasual : IGreeter
{
    string IGreeter.Greet(string name) => $"Hi {name}";
    T IGreeter.Same<T>(T value) => default;
}

class Proxy(int id, Type implementation) : IDynamicInterfaceCastable
{
    public int Id => id;

    public bool IsInterfaceImplemented(RuntimeTypeHandle type, bool throws)
    {
        Console.WriteLine($"  asked {Type.GetTypeFromHandle(type).Name} {throws}");
        return type.Equals(typeof(IGreeter).TypeHandle);
    }

    public RuntimeTypeHandle GetInterfaceImplementation(RuntimeTypeHandle type) => implementation?.TypeHandle ?? default;
}

// CoreCLR keeps the first choice of each class, so every choice has a class of its own.
sealed class Proxy<T>(int id) : Proxy(id, typeof(T) == typeof(int) ? null : typeof(T));

static class Program
{
    static void Try(Action action)
    {
        try { action(); }
        catch (Exception e) { Console.WriteLine($"{e.GetType().Name}: {e.Message}"); }
    }

    static void Main()
    {
        foreach (object proxy in new Proxy[] { new Proxy<IFormal>(1), new Proxy<ICasual>(2) })
        {
            Console.WriteLine($"{proxy is IGreeter} {proxy is IAbsent} {proxy is IDynamicInterfaceCastable}");
            var greeter = (IGreeter)proxy;
            Console.WriteLine($"{greeter.Greet("Ada")} {greeter.Same(7)}");
            Func<string, string> greet = greeter.Greet;
            Console.WriteLine(greet("Bo"));
            Try(() => ((IAbsent)proxy).Nothing());
        }
        Console.WriteLine((object)new Proxy<int>(3) is IGreeter);
        Console.WriteLine(typeof(IGreeter).IsInstanceOfType(new Proxy<int>(4)));
        Console.WriteLine(typeof(IGreeter).IsAssignableFrom(typeof(Proxy)));
        object[] greeters = new IGreeter[1];
        greeters[0] = new Proxy<IFormal>(5);
        Console.WriteLine(((IGreeter[])greeters)[0].Greet("Cy"));
        Try(() => ((IGreeter)(object)new Proxy<int>(6)).Greet(""));
        Try(() => ((IGreeter)(object)new Proxy<IAbsent>(7)).Greet(""));
    }
}
