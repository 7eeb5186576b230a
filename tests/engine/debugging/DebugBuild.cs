using System;
using System.Runtime.CompilerServices;

class Program
{
    static int Inner(int n) => n < 0 ? throw new ArgumentException() : n;
    static int Outer(int n) => Inner(n) + 1;

    static bool OutlivesItsLastUse(object argument)
    {
        object local = new();
        WeakReference one = new(argument), other = new(local);
        GC.Collect();
        return one.IsAlive && other.IsAlive;
    }

    [MethodImpl(MethodImplOptions.NoOptimization)]
    static int Marked(int n) { for (int i = 0; i < 5000; i++) n += i; return n; }

    static void Main()
    {
        try
        {
            for (int i = 10_000; ; i--) Outer(i);
        }
        catch (ArgumentException e)
        {
            Console.WriteLine(e.StackTrace);
        }
        Console.WriteLine(OutlivesItsLastUse(new object()));
        Console.WriteLine(Marked(1));
    }
}
