// With runtime marshalling disabled, values go as they are, and what would need converting is refused.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

[assembly: DisableRuntimeMarshalling]

struct Flags { public bool A, B; public char C; }
struct Text { public string Value; }
[StructLayout(LayoutKind.Auto)] struct Loose { public int Value; }

static class Program
{
    [DllImport("probe")] static extern int whole_register(Flags flags);
    [DllImport("probe")] static extern int whole_register(char letter);
    [DllImport("probe", EntryPoint = "whole_register")] static extern bool LowByte(int value);
    [DllImport("probe")] static extern int whole_register(string text);
    [DllImport("probe")] static extern int whole_register(Text text);
    [DllImport("probe")] static extern int whole_register(Loose loose);
    [DllImport("probe")] static extern int whole_register(ref int value);
    [DllImport("probe", SetLastError = true)] static extern int fail_with(int code);

    static void Try(Func<object> attempt)
    {
        try { Console.WriteLine(attempt()); }
        catch (Exception e) { Console.WriteLine(e.GetType()); }
    }

    static void Main()
    {
        int value = 0;
        Try(() => (whole_register(new Flags { B = true, C = '€' }), whole_register('€'), LowByte(256), Marshal.SizeOf<Flags>()));
        Try(() => whole_register(""));
        Try(() => whole_register(new Text()));
        Try(() => whole_register(new Loose()));
        Try(() => whole_register(ref value));
        Try(() => fail_with(1));
    }
}
