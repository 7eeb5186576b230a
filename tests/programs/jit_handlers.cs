// Control flow through nested handlers: jumps out of finally regions, locals that handlers see, filters that misbehave.
using System;
using System.Runtime.CompilerServices;

class Tagged<T> : Exception { }

class Program
{
    static void Say(object text) => Console.Write(text + " ");
    static bool Note(object text, bool verdict) { Say(text); return verdict; }
    [MethodImpl(MethodImplOptions.NoInlining)] static int Fail(string message) => throw new InvalidOperationException(message);

    static int Leave(int how)
    {
        int n = 0;
        for (int i = 0; i < 2; i++)
        {
            try
            {
                try
                {
                    switch (how)
                    {
                        case 0: continue;
                        case 1: goto done;
                        case 2: return n += 100;
                        case 3: Fail("three"); break;
                        case 4: throw new FormatException();
                    }
                    n += 1000;
                }
                catch (InvalidOperationException) { if (i == 0) continue; break; }
                finally { Say($"inner{n++}"); }
                n += 10000;
            }
            catch (FormatException) when (n++ > 0) { return -n; }
            catch (FormatException) { Say("second"); }
            finally { Say($"outer{n++}"); }
        }
        n += 10;
    done:
        return n;
    }

    static void LocalsAtTheThrow(int[] data, int divisor)
    {
        int stage = 0;
        (long count, string name) state = (0, "none");
        try
        {
            stage = 1; state.count += data[0];
            stage = 2; state.name = "read"; state.count += data[1];
            stage = 3; state.count /= divisor;
            stage = 4; Fail("late");
        }
        catch (Exception e) when ((stage *= 10) > 0) { Say($"{e.GetType().Name} {stage} {state.count} {state.name};"); }
    }

    static void HandlersInsideHandlers()
    {
        try
        {
            try { Fail("first"); }
            catch (Exception)
            {
                try { Fail("second"); } catch (Exception e) { Say(e.Message); }
                throw;
            }
            finally
            {
                for (int i = 0; i < 2; i++)
                    try { try { Fail("in finally"); } finally { Say(i); } }
                    catch (Exception e) when (Note("nested filter", true)) { Say(e.Message); }
            }
        }
        catch (Exception e) { Say(e.Message); }
    }

    static bool ThrowingFilter()
    {
        try { return Fail("from filter") > 0; }
        finally { Say("filter's finally"); }
    }

    static bool CatchingFilter(Exception outer)
    {
        try { Fail("inside"); }
        catch (Exception e) when (Note("filter's filter", e != outer)) { return true; }
        return false;
    }

    static void Filters()
    {
        try
        {
            try { try { Fail("original"); } finally { Say("finally"); } }
            catch (Exception) when (ThrowingFilter()) { Say("wrong"); }
        }
        catch (Exception e) when (CatchingFilter(e)) { Say(e.Message); }
    }

    // The first pass chooses the outer handler, and then a finally block throws something that an inner one takes.
    static void Replaced()
    {
        try
        {
            try { try { Fail("lost"); } finally { throw new FormatException("replacement"); } }
            catch (FormatException e) { Say(e.Message); }
            Say("goes on");
        }
        catch (Exception e) when (Note("chose " + e.Message, true)) { Say("wrong"); }
    }

    static void Recurse(int depth)
    {
        try { if (depth == 0) Fail("bottom"); else Recurse(depth - 1); }
        catch (Exception) when (Note($"f{depth}", depth == 2)) { Say($"c{depth}"); }
        finally { Say($"x{depth}"); }
    }

    static string Catch<E>(Exception thrown) where E : Exception
    {
        try { try { throw thrown; } catch (E) { return "typed"; } }
        catch (NullReferenceException) { return "null"; }
        catch { return "general"; }
    }

    static void FilterSeesTheFrame<T>(T argument, ref int counter)
    {
        Span<int> stack = stackalloc int[] { 5, 6 };
        try { Fail("frame"); }
        catch (Exception) when (Note(argument, ++counter + stack[1]++ > 0)) { Say($"{counter} {stack[1]}"); }
    }

    static void Main()
    {
        for (int how = 0; how < 6; how++) Console.WriteLine(Leave(how));
        LocalsAtTheThrow(null, 1); LocalsAtTheThrow(new[] { 4 }, 1); LocalsAtTheThrow(new[] { 4, 6 }, 0); LocalsAtTheThrow(new[] { 4, 6 }, 2);
        Console.WriteLine();
        foreach (Action scene in new Action[] { HandlersInsideHandlers, Filters, Replaced, () => Recurse(3) })
        {
            scene();
            Console.WriteLine();
        }
        Console.WriteLine($"{Catch<Tagged<string>>(new Tagged<string>())} {Catch<Tagged<object>>(new Tagged<string>())} {Catch<Tagged<int>>(null)}");
        int counter = 0;
        FilterSeesTheFrame("text", ref counter);
        FilterSeesTheFrame(2.5, ref counter);
        int caught = 0;
        for (int i = 0; i < 3000; i++)
            try { caught += 100 / (i % 3); } catch (DivideByZeroException) { caught++; }
        Console.WriteLine(caught);
    }
}
