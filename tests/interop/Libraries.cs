// Where libraries are looked for, who may choose one, and what a failure says.
using System;
using System.IO;
using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Loader;

static class Program
{
    [DllImport("probe", EntryPoint = "whole_register")] static extern int Bare(int value);
    [DllImport("libprobe.so", EntryPoint = "whole_register")] static extern int Whole(int value);
    [DllImport("probe.so", EntryPoint = "whole_register")] static extern int Suffixed(int value);
    [DllImport("./libprobe", EntryPoint = "whole_register")] static extern int Relative(int value);
    [DllImport("./probe", EntryPoint = "whole_register")] static extern int RelativeBare(int value);
    [DllImport("resolved", EntryPoint = "whole_register"), DefaultDllImportSearchPaths(DllImportSearchPath.SafeDirectories)] static extern int Resolved(int value);
    [DllImport("rescued", EntryPoint = "whole_register")] static extern int Rescued(int value);
    [DllImport("libc", EntryPoint = "abs"), DefaultDllImportSearchPaths(DllImportSearchPath.AssemblyDirectory)] static extern int NotBeside(int value);
    [DllImport("absent.so.1")] public static extern int Absent(int value);
    [DllImport("probe")] static extern int Missing(int value);

    static void Try(Func<object> attempt)
    {
        try { Console.WriteLine(attempt()); }
        catch (Exception e) { Console.WriteLine($"{e.GetType()}: {e.Message}"); }
    }

    static void Main()
    {
        Assembly self = typeof(Program).Assembly;
        string path = Path.Combine(AppContext.BaseDirectory, "libprobe.so");
        Try(() => Bare(1) + Whole(2) + Suffixed(3) + Relative(4));
        Try(() => RelativeBare(1));
        Try(() => NotBeside(-1));
        Try(() => Missing(1));
        Try(() => { Marshal.Prelink(typeof(Program).GetMethod(nameof(Absent))); return 0; });
        NativeLibrary.SetDllImportResolver(self, (name, assembly, search) =>
        {
            Console.WriteLine($"resolver: {name} {assembly == self} {search}");
            return name == "resolved" ? NativeLibrary.Load(path) : 0;
        });
        AssemblyLoadContext.Default.ResolvingUnmanagedDll += (assembly, name) =>
        {
            Console.WriteLine($"event: {name} {assembly == self}");
            return name == "rescued" ? NativeLibrary.Load(path) : 0;
        };
        Try(() => Resolved(5) + Resolved(6) + Rescued(7));
        Try(() => Absent(1));
        Try(() => NativeLibrary.Load("rescued", self, null) == NativeLibrary.Load(path));
        Try(() => NativeLibrary.Load("probe"));
        Try(() => NativeLibrary.Load(self.Location, self, null));
        Try(() => (NativeLibrary.TryLoad("absent", out _), NativeLibrary.TryLoad("absent", self, null, out _)));
        nint library = NativeLibrary.Load(path);
        Try(() => (NativeLibrary.TryGetExport(library, "dirty", out _), NativeLibrary.TryGetExport(library, "clean", out _)));
        Try(() => NativeLibrary.GetExport(library, "naïve"));
        Try(() => NativeLibrary.GetExport(NativeLibrary.GetMainProgramHandle(), "malloc") != 0);
        NativeLibrary.Free(library);
    }
}
