// The whole table of which objects are instances of which types, by instruction, by reflection and by array store.
using System;
using System.Collections;
using System.Collections.Generic;

enum Small : byte { One = 1 }
enum Usual { One = 1 }
interface IPet { }
class Animal { }
class Cat : Animal, IPet { }
struct Rock : IPet { }
interface IOut<out T> { }
interface IIn<in T> { }
class Out<T> : IOut<T> { }
class In<T> : IIn<T> { }
class Loop : IIn<IIn<Loop>> { }

class Program
{
    static readonly object[] Objects =
    {
        null, new object(), 1, 1u, (byte)1, Small.One, Usual.One, "text", new Animal(), new Cat(), new Rock(),
        new int[0], new uint[0], new Usual[0], new byte[0], new sbyte[0], new bool[0], new Small[0], new char[0], new ushort[0],
        new long[0], new nint[0], new float[0], new int?[0], new object[0], new string[0], new Cat[0], new IPet[0], new Rock[0],
        new int[0][], new Cat[0][], new int[0, 0], new Cat[0, 0], Array.CreateInstance(typeof(int), new[] { 1 }, new[] { 1 }),
        new List<Cat>(), new List<int>(), new Out<Cat>(), new Out<Rock>(), new Out<int[]>(), new Out<IIn<Animal>>(), new In<Animal>(),
        new In<IOut<object>>(), new Loop(), new Func<Animal, Cat>(_ => null), new Func<int>(() => 0), new Action<object>(_ => { }),
    };

    static void Row<T>()
    {
        var marks = new char[Objects.Length];
        object[] store = typeof(T).IsValueType ? null : (object[])(object)new T[1];
        for (int i = 0; i < marks.Length; i++)
        {
            object item = Objects[i];
            int bits = (item is T ? 1 : 0) | (typeof(T).IsInstanceOfType(item) ? 2 : 0);
            try { Keep((T)item); bits |= 4; } catch (InvalidCastException) { } catch (NullReferenceException) { }
            try { if (store != null) { store[0] = item; bits |= 8; } } catch (ArrayTypeMismatchException) { }
            marks[i] = ".123456789abcdef"[bits];
        }
        Console.WriteLine($"{new string(marks)} {typeof(T)}");
    }

    static void Keep<T>(T value) => Sink<T>.Value = value;
    static class Sink<T> { public static T Value; }

    static void Main()
    {
        Row<object>(); Row<ValueType>(); Row<Enum>(); Row<int>(); Row<uint>(); Row<byte>(); Row<Usual>(); Row<Small>();
        Row<int?>(); Row<Usual?>(); Row<Rock>(); Row<IPet>(); Row<Animal>(); Row<IComparable>(); Row<IComparable<int>>();
        Row<Array>(); Row<IList>(); Row<ICloneable>(); Row<int[]>(); Row<Usual[]>(); Row<byte[]>(); Row<bool[]>(); Row<short[]>();
        Row<char[]>(); Row<ulong[]>(); Row<nuint[]>(); Row<object[]>(); Row<Animal[]>(); Row<IPet[]>(); Row<ValueType[]>(); Row<Array[]>();
        Row<uint[][]>(); Row<object[][]>(); Row<IList<int>[]>(); Row<uint[,]>(); Row<Animal[,]>();
        Row<IList<int>>(); Row<IReadOnlyList<uint>>(); Row<IList<Animal>>(); Row<ICollection<object>>(); Row<IEnumerable<object>>();
        Row<IEnumerable<IPet>>(); Row<IEnumerable<char>>(); Row<IEnumerable<IEnumerable<Animal>>>();
        Row<IOut<object>>(); Row<IOut<IPet>>(); Row<IOut<uint[]>>(); Row<IOut<IIn<Cat>>>(); Row<IIn<Cat>>(); Row<IIn<Out<string>>>();
        Row<IIn<Loop>>(); Row<Delegate>(); Row<Func<Cat, Animal>>(); Row<Func<object>>(); Row<Action<string>>(); Row<Action<int>>();
    }
}
