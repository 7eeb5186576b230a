// A library for C programs such as main.c.
using System.Runtime.InteropServices;

public static class Counter
{
    static int count;

    [UnmanagedCallersOnly(EntryPoint = "counter_add")]
    public static int Add(int amount) => count += amount;
}
