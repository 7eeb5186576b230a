// The runtime keeps the instance of a custom marshaler, which must not keep its collectible context alive.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;

class Doubler : ICustomMarshaler
{
    static int made;

    public static ICustomMarshaler GetInstance(string cookie) { made++; return new Doubler(); }
    public nint MarshalManagedToNative(object text) => Marshal.StringToCoTaskMemUTF8($"{text}{text}");
    public void CleanUpNativeData(nint text) => Marshal.FreeCoTaskMem(text);
    public object MarshalNativeToManaged(nint text) => throw new NotSupportedException();
    public void CleanUpManagedData(object text) { }
    public int GetNativeDataSize() => -1;

    [DllImport("libc")]
    static extern nint strlen([MarshalAs(UnmanagedType.CustomMarshaler, MarshalType = "Doubler")] string text);

    public static void Measure()
    {
        nint first = strlen("abc");
        GC.Collect();
        Console.WriteLine($"{first} {strlen("abcd")}, from {made} instance");
    }
}

static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference UseCopy()
    {
        var context = new AssemblyLoadContext("copy", isCollectible: true);
        context.LoadFromAssemblyPath(typeof(Program).Assembly.Location).GetType("Doubler").GetMethod("Measure").Invoke(null, null);
        context.Unload();
        return new WeakReference(context);
    }

    static void Main()
    {
        for (int round = 0; round < 2; round++)
        {
            var context = UseCopy();
            for (int attempt = 0; attempt < 10 && context.IsAlive; attempt++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
            Console.WriteLine($"unloaded: {!context.IsAlive}");
            Doubler.Measure();
        }
    }
}
