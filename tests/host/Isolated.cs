using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

[Flags] public enum Shade { Light = 1, Dark = 2 }

public struct Point
{
    public int X;
    public static Point operator +(Point left, int right) => new() { X = left.X + right };
}

public interface IScale
{
    string Unit { get; }
    int Weigh(int count);
}

public class Spoilt(string what, Exception cause) : Exception(what, cause);

public class Box(string label = "plain") : IDisposable
{
    public static int Made;
    public string Label = label;
    public bool IsDisposed;
    public Point Corner { get; set; }
    public event Action<Box, int> Shaken;

    public void Shake(int times) => Shaken?.Invoke(this, times);
    public void Dispose() => IsDisposed = true;
}

public static class Far
{
    public static object Held;
    public static Memory<double> Kept;
    public static WeakReference Watched;
    public static bool WasCancelled;
    public static int Finallies;
    [ThreadStatic] public static int Mine;
    static int arrived;

    public static object Echo(object value) => value;
    public static string Which(int value) => "int";
    public static string Which(long value) => "long";
    public static string Which(short value) => "short";
    public static string Name<T>(T value) => typeof(T).Name;
    public static bool Halve(int whole, out int half) { half = whole / 2; return whole % 2 == 0; }
    public static string Text(int length) => new('x', length);

    public static void Scale(Span<double> values, double by) { foreach (ref double each in values) each *= by; }
    public static void Mark(double[] left, double[] right) { left[0] = 1; right[1] = 2; }
    public static void Corner(int[,] grid) => grid[1, 2] = 7;
    public static void Edit(Dictionary<string, int[]> rows) { rows.Remove("gone"); rows["kept"][0] = 9; rows["new"] = null; }
    public static void FillAndFail(int[] cells) { cells[0] = 5; Fail(); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Fail() => throw new Spoilt("milk", new InvalidOperationException("warm"));
    public static int Apply(Func<int, int> function, int value) => function(value);
    public static string Catch(Action action) { try { action(); return null; } catch (Exception e) { return e.Message; } }
    public static void OnThread(Action action) { var thread = new Thread(() => action()); thread.Start(); thread.Join(); }
    public static string Use(IScale scale) => scale.Weigh(2) + scale.Unit;
    public static IEnumerable<int> Counting(Action done) { try { for (int i = 0; ; i++) yield return i; } finally { done(); } }
    public static Box[] Watch() { Box[] boxes = [new()]; Watched = new(boxes); return boxes; }
    public static int StartThreads(int count)
    {
        for (int i = 0; i < count; i++) new Thread(() => Thread.Sleep(Timeout.Infinite)).Start();
        return count;
    }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Hot(int value) => value + 1;
    public static void Heat() { for (int i = 0; i < 10_000; i = Hot(i)) { } }
    public static bool Meet()
    {
        Interlocked.Increment(ref arrived);
        return SpinWait.SpinUntil(() => Volatile.Read(ref arrived) >= 2, 60_000);
    }

    public static async Task<int> Through(Func<int, Task<int>> step) { await Task.Yield(); return await step(20) + 1; }
    public static async Task Fill(Memory<byte> bytes, Task start) { await start; bytes.Span[0] = 7; }
    public static async IAsyncEnumerable<int> Count(int end) { for (int i = 0; i < end; i++) { await Task.Yield(); yield return i; } }
    public static Task Forever(CancellationToken token)
    {
        token.Register(() => WasCancelled = true);
        return new TaskCompletionSource().Task;
    }

    [DllImport("libc")] static extern int pause();
    [DllImport("libc")] static extern int raise(int signal);
    [DllImport("libc")] static extern nint malloc(nint size);
    [DllImport("libc")] static extern nint memset(nint place, int value, nint size);

    public static int Process => Environment.ProcessId;
    public static void Crash() => memset(8, 0, 8);
    public static void Block() => pause();
    public static void Freeze() => raise(19);
    public static bool CanMap(long size) => malloc((nint)size) != 0;
    public static void Hog() { while (malloc(1 << 20) is not 0 and var block) memset(block, 1, 1 << 20); Block(); }
    public static void Spin(Action started) { try { started(); while (true) { } } finally { Console.Write(++Finallies); } }
}
