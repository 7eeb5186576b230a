// An application of several assemblies; test_applications.py says how each is built and laid out.
using System;
using System.IO;
using System.Runtime.CompilerServices;

class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int UseAbsent() => Absent.Value();

    static void Main()
    {
        Console.WriteLine(Platform.Name());
        Console.WriteLine(Path.GetRelativePath(AppContext.BaseDirectory, typeof(Platform).Assembly.Location));

        var crate = new Crate<string>("pears");
        Console.WriteLine($"{crate.Content} {new Crate<int>.Label { Text = "nested" }.Text}");
        Console.WriteLine(crate.GetType().Assembly.GetName().Name);

        foreach (var (word, count) in Portable.Count("to be or not to be"))
            Console.WriteLine($"{word} {count}");
        Console.WriteLine(Portable.ListType() == typeof(System.Collections.Generic.List<int>));
        Console.WriteLine(Portable.Checksum("layered"));

        Console.WriteLine(AppContext.GetData("Layered.Greeting"));
        Console.WriteLine(AppContext.TryGetSwitch("Layered.Enabled", out bool enabled) && enabled);

        try { Console.WriteLine(UseAbsent()); }
        catch (FileNotFoundException e) { Console.WriteLine(e.FileName); }
    }
}
