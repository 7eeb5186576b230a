// Generic virtual methods on classes, structs and interfaces, met with variance, default bodies and delegates.
using System;
using System.Collections.Generic;

class Animal { }
class Cat : Animal { }
class Kitten : Cat { }

static class Names
{
    public static string Of<T>() => typeof(T).ToString();
}

abstract class Base<A>
{
    public virtual string Pair<B>(A a, B b) => $"Base<{Names.Of<A>()}>.Pair<{Names.Of<B>()}>";
    public abstract B Echo<B>(B value);
    public virtual string Overload(A a) => "Base.Overload(A)";
    public virtual string Overload<B>(B b) => "Base.Overload<B>";
    public virtual Base<A> Clone<B>() => null;
}

class Middle<X, Y> : Base<List<Y>>
{
    public override string Pair<B>(List<Y> a, B b) => $"Middle<{Names.Of<X>()}> then " + base.Pair(a, new[] { b });
    public override B Echo<B>(B value) => value;
    public override Middle<X, Y> Clone<B>() => this;
}

class Leaf : Middle<int, string>
{
    public new virtual string Pair<B>(List<string> a, B b) => "Leaf's own slot";
    public sealed override string Overload(List<string> a) => "Leaf.Overload";
    public override Leaf Clone<B>() => new();
}

interface ISource<out T>
{
    string Get();
    string Map<U>() => $"default Map<{Names.Of<T>()}, {Names.Of<U>()}>";
}

interface ISink<in T> { string Put<U>(T item, U extra); }

class Cats : ISource<Cat> { public virtual string Get() => "cats"; }

class Mixed : Cats, ISource<Kitten>
{
    string ISource<Kitten>.Get() => "kittens";
    string ISource<Kitten>.Map<U>() => $"kittens' Map<{Names.Of<U>()}>";
    public override string Get() => "mixed cats";
}

struct Tally : ISink<Animal>
{
    public int Count;
    public string Put<U>(Animal item, U extra) => $"{++Count} {item.GetType().Name} {extra}";
}

// Both interfaces are the same one when T and U are.
class Outer<T> : ISink<T> { public string Put<V>(T item, V extra) => "outer"; }
class Inner<T, U> : Outer<T>, ISink<U> { string ISink<U>.Put<V>(U item, V extra) => "inner"; }

struct Wrap<T> { }

class Nester
{
    public virtual string Nest<T>(int depth) => depth == 0 ? Names.Of<T>() : Nest<Wrap<T>>(depth - 1);
}

class Program
{
    static string Constrained<S>(ref S sink) where S : ISink<Cat> => sink.Put(new Kitten(), 'c');

    static void Main()
    {
        var leaf = new Leaf();
        Base<List<string>> root = leaf;
        Console.WriteLine(root.Pair(null, 1));
        Console.WriteLine(root.Pair(null, "s"));
        Console.WriteLine(leaf.Pair(null, 1));
        Console.WriteLine($"{root.Echo(2.5)} {root.Echo((1L, 2L, 3L))} {root.Echo("text")} {root.Echo<byte?>(7)}");
        Console.WriteLine($"{root.Overload(null)} {root.Overload(1)} {root.Clone<int>() != leaf} {root.Clone<object>().GetType().Name}");

        Base<List<string>>[] receivers = { leaf, new Middle<byte, string>(), new Middle<Cat, string>() };
        long sum = 0;
        for (int i = 0; i < 30000; i++) sum += receivers[i % 3].Echo(i) + receivers[i % 2].Echo((long)i);
        Func<List<string>, double, string> bound = receivers[2].Pair;
        Console.WriteLine($"{sum} {bound(null, 0)} {bound == receivers[2].Pair} {bound == receivers[1].Pair}");

        foreach (object source in new object[] { new Cats(), new Mixed() })
        {
            Console.WriteLine($"{((ISource<Cat>)source).Get()}; {((ISource<Animal>)source).Get()}; {(source as ISource<Kitten>)?.Get()}");
            Console.WriteLine($"{((ISource<Cat>)source).Map<int>()}; {((ISource<object>)source).Map<string>()}");
        }

        var tally = new Tally();
        ISink<Kitten> boxed = tally;
        Func<Kitten, long, string> put = boxed.Put;
        Console.WriteLine($"{Constrained(ref tally)}, {Constrained(ref tally)}, {boxed.Put(new Kitten(), "i")}, {put(new Kitten(), 9)}, {tally.Count}");

        Console.WriteLine(((ISink<Cat>)new Inner<Cat, string>()).Put(null, 0));
        Console.WriteLine(((ISink<Cat>)new Inner<Cat, Cat>()).Put(null, 0));
        Console.WriteLine(((ISink<Cat>)new Inner<Cat, Animal>()).Put(null, 0));
        Console.WriteLine(((ISink<Kitten>)new Inner<Cat, Animal>()).Put(null, 0));
        Console.WriteLine(new Nester().Nest<int>(4));
    }
}
