// The reflection that ordinary programs reach: names, kinds, enums, members, attributes, activation and invocation.
using System;
using System.Collections.Generic;
using System.Reflection;

namespace Shop
{
    [AttributeUsage(AttributeTargets.All, AllowMultiple = true)]
    class NoteAttribute(string text, params int[] codes) : Attribute
    {
        public Type About { get; set; }
        public Access Access;
        public override string ToString() => $"{text}({string.Join(",", codes)}) {About?.Name} {Access}";
    }

    [Flags] enum Access : byte { None = 0, Read = 1, Write = 2, All = 255 }
    enum Signed : long { Lowest = long.MinValue, Zero = 0, One }

    [Note("base")]
    abstract class Item
    {
        public virtual decimal Price { get; set; } = 2.5m;
        protected int stock = 3;
    }

    [Note("book", 1, 2, About = typeof(List<int>), Access = Access.Read | Access.Write)]
    class Book : Item, IComparable<Book>
    {
        public const string Kind = "paper";
        public static int Printed;
        public string Title { get; }
        public Book() : this("untitled") { }
        public Book(string title) { Title = title; Printed++; }
        public int CompareTo(Book other) => 0;
        public bool Take(int count, out int left, string why = "sale") { left = stock -= count; return left >= 0 ? true : throw new InvalidOperationException(why); }
        public static T Last<T>(params T[] items) => items[^1];
        public class Page<T> { public struct Line<U> { } }
    }

    struct Point { public int X; public void Move(int by) => X += by; }

    class Program
    {
        static void Describe(Type t) => Console.WriteLine(
            $"{t} | {t.Name} | {t.Namespace} | {t.BaseType?.Name} | {t.DeclaringType?.Name} | {t.GetElementType()?.Name} | {Type.GetTypeCode(t)} | " +
            $"{(t.IsValueType ? "value " : "")}{(t.IsPrimitive ? "primitive " : "")}{(t.IsEnum ? "enum " : "")}{(t.IsInterface ? "interface " : "")}" +
            $"{(t.IsAbstract ? "abstract " : "")}{(t.IsSealed ? "sealed " : "")}{(t.IsGenericType ? "generic " : "")}{(t.ContainsGenericParameters ? "open " : "")}{(t.IsByRefLike ? "stack" : "")}");

        static string Sorted<T>(IEnumerable<T> items)
        {
            var texts = new List<string>();
            foreach (T item in items) texts.Add(item.ToString());
            texts.Sort(string.CompareOrdinal);
            return string.Join("; ", texts);
        }

        static void Main()
        {
            foreach (Type t in new[]
            {
                typeof(int), typeof(string), typeof(void), typeof(Access), typeof(Item), typeof(Book[,]), typeof(int*), typeof(int).MakeByRefType(), typeof(int?),
                typeof(IList<>), typeof(List<>).GetGenericArguments()[0], typeof(Book.Page<int>.Line<string[]>), typeof(Span<byte>), typeof(Action), typeof(Enum),
            })
                Describe(t);
            Console.WriteLine(typeof(Book.Page<int>).FullName);
            Console.WriteLine($"{typeof(Book).Assembly.GetName().Name} {Assembly.GetEntryAssembly() == typeof(Book).Assembly} {MethodBase.GetCurrentMethod().Name}");
            Console.WriteLine($"{Type.GetType("Shop.Book+Page`1[System.Int32]") == typeof(Book.Page<int>)} {Type.GetType("System.String[]")} {Type.GetType("Shop.None") == null}");
            Console.WriteLine($"{Sorted(typeof(Book).GetInterfaces())} / {Sorted(typeof(int[]).GetInterfaces())}");

            Console.WriteLine($"{(Access)3} {(Access)4} {Access.All:D} {Access.Write:X} {Signed.Lowest} {(Signed)7} {Enum.Parse<Access>("read, WRITE", true)} {Enum.IsDefined((Signed)1)}");
            Console.WriteLine($"{string.Join(",", Enum.GetNames<Signed>())} {string.Join(",", Enum.GetValues<Access>())} {Enum.GetUnderlyingType(typeof(Access))} {Enum.ToObject(typeof(Access), 2)}");

            const BindingFlags Instance = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic;
            Console.WriteLine(Sorted(typeof(Book).GetMembers(BindingFlags.Public | BindingFlags.Static | BindingFlags.Instance | BindingFlags.DeclaredOnly)));
            Console.WriteLine(Sorted(typeof(Book).GetCustomAttributes<NoteAttribute>(true)));

            var book = (Book)Activator.CreateInstance(typeof(Book), "Emma");
            typeof(Book).GetProperty("Price").SetValue(book, 9.75m);
            typeof(Book).GetField("stock", Instance).SetValue(book, 5);
            Console.WriteLine($"{typeof(Book).GetProperty("Title").GetValue(book)} {book.Price} {Activator.CreateInstance<Book>().Title} {typeof(Book).GetField("Printed").GetValue(null)} {typeof(Book).GetField("Kind").GetValue(null)}");

            MethodInfo take = typeof(Book).GetMethod("Take");
            object[] arguments = { (short)4, null, Type.Missing };
            Console.WriteLine($"{take.Invoke(book, arguments)} {arguments[1]} {take.GetParameters()[1].IsOut} {take.GetParameters()[2].DefaultValue}");
            try { take.Invoke(book, new object[] { 4, null, "sold out" }); }
            catch (TargetInvocationException e) { Console.WriteLine(e.InnerException.Message); }
            try { take.Invoke(book, new object[] { "four", null, null }); }
            catch (ArgumentException) { Console.WriteLine("wrong argument"); }
            try { Activator.CreateInstance(typeof(Item)); }
            catch (MissingMethodException) { Console.WriteLine("abstract"); }

            MethodInfo last = typeof(Book).GetMethod("Last").MakeGenericMethod(typeof(double));
            Console.WriteLine($"{last} {last.Invoke(null, new object[] { new[] { 1.5, 2.5 } })} {last.CreateDelegate<Func<double[], double>>()(new[] { 3.5 })}");
            object point = new Point();
            typeof(Point).GetMethod("Move").Invoke(point, new object[] { 6 });
            var list = (System.Collections.IList)Activator.CreateInstance(typeof(List<>).MakeGenericType(typeof(Point)));
            list.Add(point);
            Console.WriteLine($"{((List<Point>)list)[0].X} {new Func<Book, int>(book.CompareTo).Method.Name}");
        }
    }
}
