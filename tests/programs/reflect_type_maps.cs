using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;

[assembly: TypeMap<Java>("java/lang/String", typeof(string))]
[assembly: TypeMap<Java>("java/util/List", typeof(List<int>), typeof(Java))]
[assembly: TypeMap<Swift>("String", typeof(char[]))]
[assembly: TypeMap<Twice>("same", typeof(int))]
[assembly: TypeMap<Twice>("same", typeof(long))]
[assembly: TypeMapAssemblyTarget<Java>("System.Linq")]
[assembly: TypeMapAssociation<Java>(typeof(Java.Inner), typeof(Swift))]
[assembly: TypeMapAssociation<Java>(typeof(Dictionary<string, int[]>), typeof(Twice))]

class Java { public class Inner; }
class Swift;
class Twice;

static class Program
{
    static void Main()
    {
        var names = TypeMapping.GetOrCreateExternalTypeMapping<Java>();
        Console.WriteLine($"{names["java/lang/String"]} {names["java/util/List"]} {names.TryGetValue("String", out _)}");
        Console.WriteLine(TypeMapping.GetOrCreateExternalTypeMapping<Swift>()["String"]);
        var proxies = TypeMapping.GetOrCreateProxyTypeMapping<Java>();
        Console.WriteLine($"{proxies[typeof(Java.Inner)]} {proxies[typeof(Dictionary<string, int[]>)]} {proxies.TryGetValue(typeof(Java), out _)}");
        try { TypeMapping.GetOrCreateExternalTypeMapping<Twice>(); }
        catch (ArgumentException e) { Console.WriteLine(e.Message); }
    }
}
