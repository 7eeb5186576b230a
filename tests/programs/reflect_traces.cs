// Stack traces of threads and exceptions, across rethrows and reflection, and methods that look for their callers.
using System;
using System.Diagnostics;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.ExceptionServices;

struct Boxed { [MethodImpl(MethodImplOptions.NoInlining)] public override string ToString() => Program.Own(new StackTrace()); }

class Generic<T>
{
    [MethodImpl(MethodImplOptions.NoInlining)] public static MethodBase Current<U>() => MethodBase.GetCurrentMethod();
}

class Program
{
    public static string Own(StackTrace trace) =>
        string.Join(" < ", trace.GetFrames().Select(f => f.GetMethod()).Where(m => m.Module == typeof(Program).Module).Select(m => m.Name));

    [MethodImpl(MethodImplOptions.NoInlining)] public static string Caller() => Assembly.GetCallingAssembly().GetName().Name;
    [MethodImpl(MethodImplOptions.NoInlining)] static int Fail(int depth) => depth == 0 ? throw new FormatException("deep") : Fail(depth - 1) + 1;
    [MethodImpl(MethodImplOptions.NoInlining)] static int Divide(int divisor) => 1 / divisor;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static Exception Catch(Action action)
    {
        try { action(); } catch (Exception e) { return e; }
        return null;
    }

    static void Main()
    {
        object boxed = new Boxed();
        Console.WriteLine($"{boxed} / {new StackFrame(0).GetMethod()} / {Generic<int>.Current<string>()}");
        Console.WriteLine(Caller() == (string)typeof(Program).GetMethod("Caller").Invoke(null, null));

        Exception deep = Catch(() => Console.WriteLine(Fail(20)));
        Console.WriteLine($"{new StackTrace(deep).FrameCount} {deep.TargetSite} {deep.Source == typeof(Program).Assembly.GetName().Name}");
        Exception fault = Catch(() => Console.WriteLine(Divide(0)));
        Console.WriteLine($"{fault.TargetSite.Name} {new FormatException().TargetSite is null} {new StackTrace(new FormatException()).FrameCount}");

        var captured = ExceptionDispatchInfo.Capture(fault);
        for (int round = 0; round < 2; round++)  // Each throw continues the captured trace, and not that of the last.
            Console.Write(new StackTrace(Catch(captured.Throw), fNeedFileInfo: false));
        Console.WriteLine(Own(new StackTrace(Catch(() => throw fault))));
        Console.WriteLine(new OutOfMemoryException().Message);
        Console.WriteLine(new System.Threading.ThreadInterruptedException().Message);
    }
}
