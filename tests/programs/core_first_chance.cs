// Reflection reaches a private method here, so a binary needs --record.
using System;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.ExceptionServices;

static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Fail(string message) => throw new InvalidOperationException(message);

    static bool Filter() { Console.WriteLine("filter"); return true; }

    static void Listen(object sender, FirstChanceExceptionEventArgs e) =>
        Console.WriteLine($"first chance: {e.Exception.GetType().Name} with a trace {e.Exception.StackTrace != null}, sender {sender != null}");

    static void Main(string[] args)
    {
        var count = typeof(Exception).GetMethod("GetExceptionCount", BindingFlags.NonPublic | BindingFlags.Static);
        var before = (uint)count.Invoke(null, null);
        AppDomain.CurrentDomain.FirstChanceException += Listen;
        try { try { Fail("one"); } finally { Console.WriteLine("finally"); } }
        catch (Exception) when (Filter()) { Console.WriteLine("caught"); }
        try { try { Fail("two"); } catch { throw; } }
        catch { Console.WriteLine("caught again"); }
        try { Console.WriteLine(args[3]); }
        catch (IndexOutOfRangeException) { Console.WriteLine("caught a fault"); }
        AppDomain.CurrentDomain.FirstChanceException -= Listen;
        try { Fail("unheard"); } catch { }
        Console.WriteLine((uint)count.Invoke(null, null) - before);
    }
}
