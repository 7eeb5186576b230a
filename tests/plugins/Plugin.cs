using System;
using System.Collections.Generic;
using System.ComponentModel;
using System.ComponentModel.DataAnnotations;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;

public class Rule : Helper, IRule
{
    static int count;

    public string Describe() => $"{Name} {Number} {++count}";
    public T Echo<T>(T value) => value;
}

public class Item { public int Number { get; set; } = 3; }

public class Mortal { ~Mortal() => Interlocked.Increment(ref Bus.Finalized); }

public class Faulty { static Faulty() => throw new Refusal(); public static void Touch() { } }

public class Refusal : Exception;

public static class Pair<A, B> { public static readonly List<object> Kept = []; }

public static class Entry
{
    static readonly byte[] table = new byte[1 << 20];
    static readonly Item own = new();
    static Mortal mortal;
    static Timer timer;
    static GCHandle handle;
    [ThreadStatic] static Item perThread;

    [DllImport("elsewhere")] static extern uint CompressionNative_Crc32(uint crc, byte[] bytes, int count);

    public static uint Native() => CompressionNative_Crc32(0, [1, 2, 3], 3);
    public static int Seven() => 7;
    public static object Text() => "a literal";
    public static object Delegate() => new Func<int>(Seven);
    public static object Array() => new Item[1];
    public static object Type() => typeof(List<Item>);
    public static void Throw() => throw new InvalidOperationException();
    public static void KeepMortal() => mortal = new();
    public static int PerThread() => (perThread ??= new()).Number++;
    public static string Dispatch(Base host) => host.Name<Item>();
    public static string Find() => System.Type.GetType("Helper, Helper").Assembly.GetName().Version.ToString();

    public static string Initialize()
    {
        try { Faulty.Touch(); return "no failure"; }
        catch (TypeInitializationException e) { return e.InnerException.GetType().Name; }
    }

    public static int Work(int number)
    {
        System.Array.Fill(table, (byte)number);
        return new List<Item> { own, new() }.Count + table[number] + PerThread() + new Rule().Echo(own).Number;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Step() => new Rule().Number;

    public static long Hot()
    {
        long sum = 0;
        for (int i = 0; i < 10_000; i++) sum += Step();
        return sum;
    }

    public static void Subscribe() => Bus.Polled += Seven;
    public static void Unsubscribe() => Bus.Polled -= Seven;
    public static void StartTimer() => timer = new Timer(_ => { }, null, 600_000, 600_000);
    public static void StopTimer() => timer.Dispose();

    public static void Keep() => Bus.Kept.Add(typeof(Entry).GetMethod("Seven"));
    public static void Cache() => Bus.Cache[typeof(Item)] = "";
    public static void Pin() => handle = GCHandle.Alloc(own);
    public static void Unpin() => handle.Free();
    public static void StartThread() => new Thread(Wait) { IsBackground = true }.Start();
    public static void StopAtUnloading() => AssemblyLoadContext.GetLoadContext(typeof(Entry).Assembly).Unloading += _ => StopTimer();
    public static List<object> Items() => [own];
    public static string Json(int number) => System.Text.Json.JsonSerializer.Serialize(new Item { Number = number + table[0] });

    public static bool Validate() => Validator.TryValidateObject(own, new ValidationContext(own), null, true);
    public static void Annotate() => TypeDescriptor.AddAttributes(typeof(List<Item>), new DescriptionAttribute("mine"));
    public static string Annotation() => ((DescriptionAttribute)TypeDescriptor.GetAttributes(typeof(List<Item>))[typeof(DescriptionAttribute)]).Description;

    public static async Task<int> Later(Task signal)
    {
        await signal;
        return own.Number;
    }

    public static void Wait()
    {
        Bus.Entered.Set();
        Bus.MayLeave.Wait();
        table[0]++;
    }
}
