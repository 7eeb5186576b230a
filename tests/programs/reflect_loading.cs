// Loading by path: a plug-in and its satellite, both written here; types that cannot be loaded; and files that fail.
using System;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Metadata;
using System.Reflection.Metadata.Ecma335;
using System.Reflection.PortableExecutable;
using System.Resources;

class Program
{
    static readonly string Folder = Directory.CreateTempSubdirectory("Plug in ").FullName;

    static void Try(string label, Func<object> action)
    {
        try { Console.WriteLine($"{label}: {action()}"); }
        catch (Exception e) { Console.WriteLine($"{label}: {e.GetType().Name} {e.HResult:x} {e.Message.Replace(Folder, "")}"); }
    }

    // `Plugin.Main.Answer()` returns `number`, `Plugin.Orphan` derives from a missing type, and `Text` is a resource.
    static string Write(string file, string name, string culture, int number)
    {
        MetadataBuilder tables = new();
        BlobBuilder code = new(), resources = new(), image = new();
        StringHandle S(string text) => tables.GetOrAddString(text);
        tables.AddModule(0, S(name + ".dll"), tables.GetOrAddGuid(new Guid(number, 0, 0, new byte[8])), default, default);
        tables.AddAssembly(S(name), new Version(1, 0, 0, 0), S(culture), default, 0, AssemblyHashAlgorithm.Sha1);
        var runtime = tables.AddAssemblyReference(S("System.Runtime"), new Version(10, 0, 0, 0), default, default, 0, default);
        InstructionEncoder body = new(new BlobBuilder());
        body.LoadConstantI4(number);
        body.OpCode(ILOpCode.Ret);
        var answer = tables.AddMethodDefinition(MethodAttributes.Public | MethodAttributes.Static, 0, S("Answer"),
            tables.GetOrAddBlob(new byte[] { 0, 0, 8 }), new MethodBodyStreamEncoder(code).AddMethodBody(body), MetadataTokens.ParameterHandle(1));
        var noFields = MetadataTokens.FieldDefinitionHandle(1);
        tables.AddTypeDefinition(0, default, S("<Module>"), default, noFields, answer);
        tables.AddTypeDefinition(TypeAttributes.Public, S("Plugin"), S("Main"), tables.AddTypeReference(runtime, S("System"), S("Object")), noFields, answer);
        tables.AddTypeDefinition(0, S("Plugin"), S("Orphan"), tables.AddTypeReference(runtime, S("System"), S("Absent")), noFields, MetadataTokens.MethodDefinitionHandle(2));

        MemoryStream content = new();
        using (ResourceWriter writer = new(content)) writer.AddResource("Text", $"text in '{culture}'");
        resources.WriteInt32(content.ToArray().Length);
        resources.WriteBytes(content.ToArray());
        tables.AddManifestResource(ManifestResourceAttributes.Public, S($"Strings.{culture}.resources".Replace("..", ".")), default, 0);

        new ManagedPEBuilder(PEHeaderBuilder.CreateLibraryHeader(), new MetadataRootBuilder(tables), code, managedResources: resources).Serialize(image);
        string path = Path.Combine(Folder, file);
        Directory.CreateDirectory(Path.GetDirectoryName(path));
        File.WriteAllBytes(path, image.ToArray());
        return path;
    }

    static void Main()
    {
        string path = Write("Plugin.dll", "Plugin", "", 42);
        Write("de/Plugin.resources.dll", "Plugin.resources", "de", 1);
        Assembly plugin = Assembly.LoadFrom(path);
        Console.WriteLine($"{plugin} {plugin.Location == path} {plugin.GetType("Plugin.Main").GetMethod("Answer").Invoke(null, null)}");
        Console.WriteLine($"{Assembly.Load("plugin") == plugin} {Type.GetType("Plugin.Main, Plugin")} {AppDomain.CurrentDomain.GetAssemblies().Contains(plugin)}");
        try { plugin.GetTypes(); }
        catch (ReflectionTypeLoadException e) { Console.WriteLine($"{string.Join(",", e.Types.AsEnumerable())} {e.LoaderExceptions.Single().GetType()}"); }

        ResourceManager strings = new("Strings", plugin);
        foreach (string culture in new[] { "de-AT", "fr" }) Try(culture, () => strings.GetString("Text", new CultureInfo(culture)));

        Try("copy", () => Assembly.LoadFrom(Write("Copy.dll", "Plugin", "", 42)) == plugin);
        Try("other build", () => Assembly.LoadFrom(Write("Other.dll", "Plugin", "", 43)));
        Try("the application's", () => Assembly.LoadFrom(typeof(Enumerable).Assembly.Location) == typeof(Enumerable).Assembly);
        Try("missing", () => Assembly.LoadFrom(Path.Combine(Folder, "Missing.dll")));
        Try("folder", () => Assembly.LoadFrom(Folder));
        File.WriteAllText(path + ".txt", "not an assembly");
        Try("text", () => Assembly.LoadFrom(path + ".txt"));
        Directory.Delete(Folder, recursive: true);
    }
}
