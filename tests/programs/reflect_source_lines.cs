// Stack traces name the file and line of each of the program's frames, whether or not they were inlined.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;

class Program
{
    int[] items = new int[2];
    Program next;

    int Item(int index) => items[index];
    static int Quotient(int a, int b) => a / b;
    static T Twice<T>(Func<T> f) { f(); return f(); }

    static int Pick(Program p, int which)
    {
        int total = 0;
        for (int i = 0; i < 3; i++)
        {
            if (which == 0) total += p.Item(i);
            if (which == 1) total += Quotient(10, 2 - i);
            if (which == 2) total += Quotient(10, 1 - i);
            if (which == 3) total += p.next.Item(0);
            if (which == 4) throw new FormatException();
        }
        return total;
    }

    static IEnumerable<int> Lazily()
    {
        yield return 1;
        yield return Quotient(1, "".Length);
    }

    static void Show(StackTrace trace) => Console.WriteLine(string.Join(" < ", trace.GetFrames()
        .Where(f => f.GetMethod().Module == typeof(Program).Module)
        .Select(f => $"{f.GetMethod().Name} {Path.GetFileName(f.GetFileName())}:{f.GetFileLineNumber()}:{f.GetFileColumnNumber()}")));

    static void Try(Func<int> f)
    {
        try { Twice(f); }
        catch (Exception e) { Show(new StackTrace(e, true)); }
    }

    static void Main()
    {
        for (int which = 0; which < 5; which++) Try(() => Pick(new Program(), which));
        Try(() => Lazily().Sum());
        Show(Twice(() => new StackTrace(true)));
        Console.WriteLine(new StackFrame(0, false).GetFileLineNumber());
        try { Pick(null, 4); }
        catch (Exception e) { Console.WriteLine(e.StackTrace.Split('\n').Count(line => line.Contains(".cs:line "))); }
    }
}
