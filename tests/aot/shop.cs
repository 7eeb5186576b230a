// Each mode uses one thing that a binary must either have or refuse.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Shop;

[AttributeUsage(AttributeTargets.All)]
class NoteAttribute(string text) : Attribute
{
    public string Text => text;
    public Size Size { get; set; }
}

[Flags]
enum Size { Small = 1, Large = 2 }

struct Point { public double X; public string Label; }

interface IPriced { decimal Price(); }

[Note("never created by code", Size = Size.Large)]
class Cart : IPriced
{
    public const int Limit = 9;
    public static int Count = 3;
    public string Owner { get; set; } = "nobody";
    public List<int> Lines = [1, 2];
    public event Action Changed;
    public decimal Price() => 4.5m;
    public string Describe([Note("how often")] int times = 2) { Changed?.Invoke(); return Owner + times; }
    public static int Twice(int number) => 2 * number;
    public override string ToString() => $"cart of {Owner}";
}

class Box<T> { public override string ToString() => $"box of {typeof(T).Name}"; }

static class Program
{
    static void Main(string[] args)
    {
        try
        {
            Run(args[0], args[1..]);
        }
        catch (NotSupportedException refusal)
        {
            Console.WriteLine($"{refusal.GetType().Name}: {refusal.Message}");
        }
    }

    static void Run(string mode, string[] rest)
    {
        switch (mode)
        {
            case "own": Reflect(); break;
            case "trace": Trace(); break;
            case "members": Console.WriteLine(new Random().GetType().GetMethods().Length); break;
            case "generic": Console.WriteLine(Activator.CreateInstance(typeof(Box<>).MakeGenericType(rest.Length == 0 ? typeof(long) : typeof(byte)))); break;
            case "deep": Console.WriteLine(Nest<int>(int.Parse(rest[0]))); break;
            case "emit": Console.WriteLine(new DynamicMethod("made", null, null).Name); break;
            case "load": Console.WriteLine(Assembly.LoadFile(rest[0])); break;
            case "culture": Console.WriteLine(1.5.ToString(new CultureInfo("de-DE"))); break;
            case "icu": Console.WriteLine(File.ReadAllText("/proc/self/maps").Contains("libicu")); break;
            case "home": Console.WriteLine($"{AppContext.BaseDirectory}|{string.Join('|', Environment.GetCommandLineArgs())}"); break;
        }
        if (rest is ["crash"]) Environment.FailFast("as asked");
    }

    static int Nest<T>(int depth) => depth == 0 ? 0 : 1 + Nest<Box<T>>(depth - 1);

    static void Reflect()
    {
        var type = Type.GetType("Shop." + "Cart".Trim());
        var cart = Activator.CreateInstance(type);
        type.GetProperty("Owner").SetValue(cart, "Ann");
        Console.WriteLine($"{cart} {((IPriced)cart).Price()} {type.FullName} {type.Namespace} {type.GetInterfaces()[0]}");
        foreach (var line in type.GetMembers().Select(member => $"{member.MemberType} {member}").Order(StringComparer.Ordinal))
            Console.WriteLine(line);
        var note = type.GetCustomAttribute<NoteAttribute>();
        Console.WriteLine($"{note.Text} {note.Size} {Size.Small | Size.Large} {string.Join(',', Enum.GetValues(typeof(Size)).Cast<object>())}");
        var describe = type.GetMethod("Describe");
        var times = describe.GetParameters()[0];
        Console.WriteLine($"{describe.Invoke(cart, [5])} {times.Name} {times.DefaultValue} {times.GetCustomAttribute<NoteAttribute>().Text}");
        Console.WriteLine($"{type.GetField("Count").GetValue(null)} {type.GetField("Limit").GetValue(null)} {type.GetField("Lines").FieldType.FullName}");
        Console.WriteLine(type.GetMethod("Twice").CreateDelegate<Func<int, int>>()(21));
        Console.WriteLine(new Point { X = 1, Label = "a" }.Equals(new Point { X = 1, Label = "a" }));
        Console.WriteLine($"{Array.CreateInstance(type, 2)} {type.Assembly.GetName().Name} {type.Assembly.GetTypes().Contains(type)}");
        Console.WriteLine($"{((Func<int, int>)Cart.Twice).Method.Name} {type.GetCustomAttributesData().Count} {type.GetCustomAttributes(true).Length}");
    }

    static void Trace()
    {
        try
        {
            Later().GetAwaiter().GetResult();
        }
        catch (InvalidOperationException failure)
        {
            Console.WriteLine(failure);
        }
    }

    static async Task Later()
    {
        await Task.CompletedTask;
        foreach (var _ in Items("x")) { }
    }

    static IEnumerable<int> Items<T>(T item) { yield return Inlined(item.ToString()); }

    static int Inlined(string text) => Fail(ref text, []) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Fail(ref string text, List<int>[] lists) => throw new InvalidOperationException(text);
}
