// A delegate keeps one function pointer while it lives, however many others come and go.
using System;
using System.Linq;
using System.Runtime.InteropServices;

static unsafe class Program
{
    delegate int Unary(int value);
    delegate int Other(int value);

    static Unary Adding(int amount) => value => value + amount;
    static int Call(nint pointer, int value) => ((delegate* unmanaged<int, int>)pointer)(value);

    static void Main()
    {
        Unary[] kept = Enumerable.Range(0, 3000).Select(Adding).ToArray();
        nint[] pointers = kept.Select(Marshal.GetFunctionPointerForDelegate).ToArray();
        long sum = 0;
        for (int i = 0; i < 20_000; i++)
        {
            Unary brief = Adding(i);
            sum += Call(Marshal.GetFunctionPointerForDelegate(brief), 1);
            GC.KeepAlive(brief);
            if (i % 4000 == 0) GC.Collect();
        }
        Console.WriteLine($"{sum} {pointers.Distinct().Count()} {pointers.Sum(pointer => Call(pointer, 1))}");
        Console.WriteLine(pointers.SequenceEqual(kept.Select(Marshal.GetFunctionPointerForDelegate)));
        Console.WriteLine((object)Marshal.GetDelegateForFunctionPointer<Unary>(pointers[7]) == (object)kept[7]);
        Console.WriteLine(Marshal.GetDelegateForFunctionPointer(pointers[7], typeof(Other)).GetType());
        Unary several = kept[1] + kept[2], open = Math.Abs;
        Console.WriteLine($"{Call(Marshal.GetFunctionPointerForDelegate(several), 0)} {Call(Marshal.GetFunctionPointerForDelegate(open), -4)}");
        GC.KeepAlive((several, open, kept));

        nint abs = NativeLibrary.GetExport(NativeLibrary.Load("libc"), "abs");
        Unary wrapper = Marshal.GetDelegateForFunctionPointer<Unary>(abs);
        Console.WriteLine($"{wrapper(-9)} {Marshal.GetFunctionPointerForDelegate(wrapper) == abs} {wrapper == Marshal.GetDelegateForFunctionPointer<Unary>(abs)}");
        Console.WriteLine($"{wrapper.Method.Name} {wrapper.Target == null} {(wrapper + wrapper)(-2)} {wrapper.DynamicInvoke(-3)}");
        try { Marshal.GetFunctionPointerForDelegate(new Func<int>(() => 1)); } catch (ArgumentException e) { Console.WriteLine(e.Message); }
    }
}
