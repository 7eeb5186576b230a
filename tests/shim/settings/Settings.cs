// Prints what the host and the collector derive from the configuration. The arguments are array sizes to allocate.
using System;
using System.Collections.Generic;
using System.IO;
using System.Reflection;
using System.Runtime;
using System.Runtime.InteropServices;

static class Program
{
    static string FindAssembly(string name)
    {
        try { return Path.GetRelativePath(AppContext.BaseDirectory, Assembly.Load(name).Location); }
        catch (FileNotFoundException) { return "none"; }
    }

    static bool CanAllocate(int arrayBytes, int totalMegabytes)
    {
        var arrays = new List<byte[]>();
        try
        {
            while ((long)arrays.Count * arrayBytes < (long)totalMegabytes << 20) arrays.Add(new byte[arrayBytes]);
            return true;
        }
        catch (OutOfMemoryException) { arrays.Clear(); return false; }
    }

    static void Main(string[] arguments)
    {
        GC.Collect();
        var info = GC.GetGCMemoryInfo();
        Console.WriteLine($"heap_limit={info.TotalAvailableMemoryBytes >> 20}");
        Console.WriteLine($"high_load={info.HighMemoryLoadThresholdBytes >> 20}");
        Console.WriteLine($"is_server={GCSettings.IsServerGC}");
        Console.WriteLine($"latency_mode={(int)GCSettings.LatencyMode}");
        Console.WriteLine($"processor_count={Environment.ProcessorCount}");
        Console.WriteLine($"hooks={AppContext.GetData("STARTUP_HOOKS")}");
        Console.WriteLine($"hook_calls={AppContext.GetData("HookCalls")}");
        Console.WriteLine($"rid={RuntimeInformation.RuntimeIdentifier}");
        Console.WriteLine($"probing_directories={AppContext.GetData("PROBING_DIRECTORIES")}");
        Console.WriteLine($"dependency={FindAssembly("Dependency")}");
        Console.WriteLine($"satellite={FindAssembly("Settings.resources, Culture=de")}");
        foreach (var argument in arguments)
        {
            if (argument == "load") Console.WriteLine($"load={info.MemoryLoadBytes >> 20}");
            else Console.WriteLine($"allocates_{argument}={CanAllocate(int.Parse(argument), 100)}");
        }
    }
}
