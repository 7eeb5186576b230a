// Assemblies and modules: identity, tokens, forwarders, resources, binding by name, and the values of attributes.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Metadata;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

[assembly: AssemblyVersion("1.2.3.4"), TypeForwardedTo(typeof(Dictionary<,>))]
[module: Values("module")]

[AttributeUsage(AttributeTargets.All, Inherited = false, AllowMultiple = true)]
public class ValuesAttribute(params object[] items) : Attribute
{
    public Type[] Types;
    public DayOfWeek[] Days { get; set; }
    public string Text { get; set; }
    static string Show(object item) => item is Array array ? $"{array}({string.Join(",", array.Cast<object>().Select(Show))})" : $"{item}:{item?.GetType().Name}";
    public override string ToString() => $"{Show(items)} {Show(Types)} {Show(Days)} {Text?.Length}";
}

[Values(1.5f, 'c', new[] { "a", null }, new object[] { ConsoleKey.A, typeof(int?[]), null }, new ushort[0]), Values(null, Types = [typeof(Uri), null], Days = [DayOfWeek.Friday])]
[Values(Text = Long + Long + Long + Long, Days = null)]
public class Outer<[Values("parameter")] T>
{
    const string Long = "0123456789012345678901234567890123456789";
    [Values("property")] public int Property { get; set; }
    [Values("event")] public event Action Event;
    public class Inner { }
    class Secret { }
    public static T Stored;
    public static object Use<U>() { Stored = default; Array.Empty<U>(); return typeof(KeyValuePair<T, U>).Name + "literal"; }
}

class Program
{
    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action() ?? "null"}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.InnerException?.GetType().Name} {e.Message}"); }
    }

    static string List<T>(IEnumerable<T> items) => string.Join(" | ", items);

    static void Main()
    {
        Assembly self = typeof(Program).Assembly, core = typeof(object).Assembly;
        Module module = self.ManifestModule;
        foreach (Assembly assembly in new[] { self, core, typeof(Enumerable).Assembly })
        {
            AssemblyName name = assembly.GetName();
            assembly.ManifestModule.GetPEKind(out var kind, out var machine);
            Console.WriteLine($"{assembly} {name.FullName == assembly.FullName} {name.Flags} {name.GetPublicKey().Length} {Path.GetFileName(assembly.Location)} {assembly.ImageRuntimeVersion}");
            Console.WriteLine($"  {kind} {machine} {assembly.ManifestModule.MDStreamVersion:x} {assembly.ManifestModule.ModuleVersionId} {assembly.IsDynamic} {assembly.IsCollectible} {assembly.EntryPoint}");
        }
        Console.WriteLine($"{module.ScopeName} {module.MetadataToken} {module.FullyQualifiedName == self.Location} {self.GetModule(module.Name.ToUpperInvariant()) == module} {self.GetModules().Single() == module}");
        unsafe { Console.WriteLine($"{self.TryGetRawMetadata(out byte* metadata, out int size)} {*(int*)metadata:x} {size}"); }
        Console.WriteLine(List(self.GetReferencedAssemblies()));
        Console.WriteLine(List(self.GetExportedTypes()));
        Console.WriteLine(List(self.GetForwardedTypes()));

        Type[] ofType = [typeof(string)], ofMethod = [typeof(byte)];
        byte[] code = typeof(Outer<>).GetMethod("Use").GetMethodBody().GetILAsByteArray();
        for (int end = 4; end < code.Length; end++)
        {
            int token = BitConverter.ToInt32(code, end - 3);
            if (code[end - 1] != 0 || code[end - 4] is not (0x7f or 0x28 or 0xd0 or 0x72)) continue;
            Try($"{token:x8}", () => code[end] == 0x70 ? module.ResolveString(token) : module.ResolveMember(token, ofType, ofMethod));
        }
        Try("constant", () => module.ResolveField(typeof(Outer<>).GetField("Long", BindingFlags.NonPublic | BindingFlags.Static).MetadataToken));
        Try("signature", () => Convert.ToHexString(module.ResolveSignature(self.EntryPoint.MetadataToken)));
        Try("locals", () => module.ResolveSignature(self.EntryPoint.GetMethodBody().LocalSignatureMetadataToken)[0]);
        Try("no such type", () => module.ResolveType(0x02ffffff));
        Try("no such method", () => module.ResolveMethod(0x06ffffff));
        Try("no such string", () => module.ResolveString(0x70ffffff));

        Type outer = typeof(Outer<>);
        foreach (var target in new ICustomAttributeProvider[] { module, outer, outer.GetGenericArguments()[0], outer.GetProperty("Property"), outer.GetEvent("Event") })
            Console.WriteLine(List(target.GetCustomAttributes(false)));

        Console.WriteLine($"{List(core.GetManifestResourceNames())} {core.GetManifestResourceInfo("System.Private.CoreLib.Strings.resources").ResourceLocation}");
        Console.WriteLine($"{core.GetManifestResourceStream("absent") is null} {core.GetManifestResourceInfo("absent") is null}");
        AppDomain.CurrentDomain.ResourceResolve += (_, _) => core;
        Try("resolved resource", () => self.GetManifestResourceStream("System.Private.CoreLib.Strings.resources").Length);

        Try("older", () => Assembly.Load("system.linq, Version=4.0").GetName().Version);
        Try("newer", () => Assembly.Load("System.Linq, Version=99.0.0.0"));
        Try("satellite", () => self.GetSatelliteAssembly(System.Globalization.CultureInfo.InvariantCulture));
        AppDomain.CurrentDomain.AssemblyLoad += (_, e) => { if (e.LoadedAssembly.FullName.Contains("Tar")) Console.WriteLine("loaded " + e.LoadedAssembly.GetName().Name); };
        Try("twice", () => Assembly.Load("System.Formats.Tar") == Assembly.Load("System.Formats.Tar"));
        AssemblyLoadContext.Default.Resolving += (_, name) => { Console.WriteLine("resolving " + name); return null; };
        AppDomain.CurrentDomain.AssemblyResolve += (_, e) => e.Name.StartsWith("Alias") && e.RequestingAssembly == self ? self : null;
        Try("alias", () => Assembly.Load("Alias") == self);
        Try("absent", () => Assembly.Load("Absent, Version=1.0.0.0"));
        Console.WriteLine($"{AppDomain.CurrentDomain.GetAssemblies().Intersect([self, core]).Count()} {AssemblyLoadContext.GetLoadContext(self).Name}");
    }
}
