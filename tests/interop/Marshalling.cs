// Runtime marshalling of arguments and results, in calls and in callbacks.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.InteropServices;
using System.Text;
using static System.Runtime.InteropServices.UnmanagedType;

delegate int Unary(int value);
[UnmanagedFunctionPointer(CallingConvention.Cdecl, SetLastError = true)] delegate int Failing(int code);
[UnmanagedFunctionPointer(CallingConvention.Cdecl, CharSet = CharSet.Unicode)] delegate nint WideCopy(byte[] target, string source, nint size);
delegate string Talk(string text, ref string reply, bool flag, [In, Out, MarshalAs(LPArray, SizeParamIndex = 4)] int[] items, int count, StringBuilder buffer, ref Record record);

struct Record
{
    public string Name;
    public bool Flag;
    public Unary Twice;
    [MarshalAs(ByValTStr, SizeConst = 4)] public string Code;
    [MarshalAs(ByValArray, SizeConst = 3)] public short[] Digits;
    public override string ToString() => $"{Name} {Flag} {Twice?.Invoke(4)} {Code} {string.Join(",", Digits)}";
}

[StructLayout(LayoutKind.Sequential)] class Named { public string Name; }
[StructLayout(LayoutKind.Sequential)] class Boxed : Named { public bool Flag; public Unary Twice; public int Code; public short A, B, C; public override string ToString() => $"{Name} {Flag} {Code} {C}"; }
[StructLayout(LayoutKind.Sequential)] class Counter { public long Value; }
struct Holder { public Token Token; }

class Token : SafeHandle
{
    public Token() : base(-1, true) { }
    public Token(nint value) : this() => SetHandle(value);
    public override bool IsInvalid => handle == -1;
    protected override bool ReleaseHandle() { Console.WriteLine($"released {handle}"); return true; }
    public override string ToString() => handle.ToString();
}

class Critical : CriticalHandle
{
    public Critical() : base(0) { }
    public override bool IsInvalid => true;
    protected override bool ReleaseHandle() => true;
    public override string ToString() => handle.ToString();
}

class Joining(string separator) : ICustomMarshaler
{
    public static ICustomMarshaler GetInstance(string cookie) { Console.WriteLine($"instance for {cookie}"); return new Joining(cookie); }
    public nint MarshalManagedToNative(object value) => Marshal.StringToCoTaskMemUTF8(string.Join(separator, (List<string>)value));
    public object MarshalNativeToManaged(nint text) => Marshal.PtrToStringUTF8(text).Split(separator).ToList();
    public void CleanUpNativeData(nint text) { Console.WriteLine($"freeing {Marshal.PtrToStringUTF8(text)}"); Marshal.FreeCoTaskMem(text); }
    public void CleanUpManagedData(object value) { }
    public int GetNativeDataSize() => -1;
}

static class Program
{
    const string Probe = "probe";
    [DllImport("libc")] static extern nint memcpy(byte[] target, string source, nint size);
    [DllImport("libc", EntryPoint = "memcpy")] static extern nint CopyWide(byte[] target, [MarshalAs(LPWStr)] string source, nint size);
    [DllImport("libc", EntryPoint = "memcpy")] static extern nint CopyBasic(byte[] target, [MarshalAs(BStr)] string source, nint size);
    [DllImport("libc", CharSet = CharSet.Unicode)] static extern nint memcpy(StringBuilder target, string source, nint size);
    [DllImport("libc")] static extern nint memcpy(byte[] target, bool[] source, nint size);
    [DllImport("libc")] static extern nint memcpy([Out, MarshalAs(LPArray, ArraySubType = U1)] bool[] target, byte[] source, nint size);
    [DllImport("libc")] static extern nint memcpy([In, Out] char[] target, byte[] source, nint size);
    [DllImport("libc")] static extern nint memcpy(byte[] target, short[,] source, nint size);
    [DllImport("libc")] static extern nint memcpy(byte[] target, [MarshalAs(LPStruct)] Guid source, nint size);
    [DllImport("libc")] static extern nint memcpy(out double target, ref DateTime source, nint size);
    [DllImport("libc")] static extern nint memcpy(out DateTime target, ref double source, nint size);
    [DllImport("libc")] static extern nint memcpy([In, Out] ArrayWithOffset target, byte[] source, nint size);
    [DllImport("libc")] static extern nint memcpy(out long target, ref Holder source, nint size);
    [DllImport("libc")] static extern nint strlen(string text);
    [DllImport("libc")] static extern char toupper(char letter);
    [DllImport("libc")] [return: MarshalAs(CustomMarshaler, MarshalTypeRef = typeof(Joining), MarshalCookie = "-")]
    static extern List<string> strdup([MarshalAs(CustomMarshaler, MarshalTypeRef = typeof(Joining), MarshalCookie = "+")] List<string> words);
    [DllImport(Probe)] static extern int whole_register(bool flag);
    [DllImport(Probe, EntryPoint = "whole_register")] [return: MarshalAs(U1)] static extern bool LowByte(int value);
    [DllImport(Probe)] static extern nint identity(int[] items);
    [DllImport(Probe)] static extern nint identity(string text);
    [DllImport(Probe)] static extern nint identity(HandleRef handle);
    [DllImport(Probe)] static extern Token identity(Token token);
    [DllImport(Probe)] static extern Unary identity(Unary function);
    [DllImport(Probe)] static extern Critical identity(long value);
    [DllImport(Probe)] static extern nint identity(Critical handle);
    [DllImport(Probe)] static extern nint identity(Token first, Token second);
    [DllImport(Probe)] static extern void exchange(ref Token token, long value);
    [DllImport(Probe, EntryPoint = "exchange")] static extern void Open(out Token token, long value);
    [DllImport(Probe)] static extern void exchange(Counter counter, long value);
    [DllImport(Probe)] static extern void exchange(ref Holder holder, long value);
    [DllImport(Probe, SetLastError = true)] static extern int fail_with(int code);
    [DllImport(Probe, PreserveSig = false)] static extern int halve(int number);
    [DllImport(Probe)] static extern void shout(ref string text);
    [DllImport(Probe, EntryPoint = "shout")] static extern void ShoutAnew(out string text);
    [DllImport(Probe)] static extern void shout_all([In, Out] string[] texts, int count);
    [DllImport(Probe, EntryPoint = "shout_all")] static extern void ShoutUnheard(string[] texts, int count);
    [DllImport(Probe)] static extern void make_squares([MarshalAs(LPArray, SizeParamIndex = 1)] out int[] items, out short count);
    [DllImport(Probe)] static extern void make_words([MarshalAs(LPArray, SizeConst = 2)] out string[] words);
    [DllImport(Probe)] static extern void revise(ref Record record);
    [DllImport(Probe, EntryPoint = "revise")] static extern void ReviseUnseen(in Record record);
    [DllImport(Probe)] static extern void revise([In, Out] Named record);
    [DllImport(Probe, EntryPoint = "revise")] static extern void ReviseUnseen(Boxed record);
    [DllImport(Probe)] static extern void revise_all([In, Out] Record[] records, int count);
    [DllImport(Probe)] static extern Boxed new_record();
    [DllImport(Probe)] static extern void renew(ref Boxed record);
    [DllImport(Probe)] static extern Record revised(Record record);
    [DllImport(Probe)] static extern string converse(Talk talk);
    [DllImport(Probe)] static extern int call(Unary function, int value);
    [DllImport(Probe)] static extern int call_on_new_thread(Unary function);

    static void Show(params object[] values) => Console.WriteLine(string.Join(" | ", values));
    static void Copied(int size, Action<byte[], nint> copy) { var bytes = new byte[size]; copy(bytes, size); Show(Convert.ToHexString(bytes)); }
    static void Throws(Action action) { try { action(); Show("no exception"); } catch (Exception e) { Show(e.GetType(), e.HResult); } }

    static void Text()
    {
        Copied(8, (b, n) => memcpy(b, "aé\U0001F3E0", n));
        Copied(6, (b, n) => CopyWide(b, "aé", n));
        Copied(6, (b, n) => CopyBasic(b, "aé", n));
        Show(string.Join(",", new[] { 168, 169, 170, 171, 5000 }.Select(n => strlen(new string('€', n)))), identity((string)null), toupper('q'));
        var builder = new StringBuilder("previous", 16);
        memcpy(builder, "wéde", 10);
        string text = "hé", nothing = null;
        shout(ref text);
        shout(ref nothing);
        ShoutAnew(out string fresh);
        string[] texts = ["a", null, "c"];
        shout_all(texts, 3);
        ShoutUnheard(texts, 3);
        Show(builder, text, nothing, fresh, string.Join(",", texts), string.Join(",", strdup(["a", "b-c"])));
        strdup(["again"]);
    }

    static void Values()
    {
        Show(whole_register(true), whole_register(false), LowByte(256), LowByte(2), identity((int[])null), identity(new int[0]) != 0);
        Copied(8, (b, n) => memcpy(b, [false, true], n));
        Copied(8, (b, n) => memcpy(b, new short[,] { { 1, 2 }, { 3, 4 } }, n));
        Copied(16, (b, n) => memcpy(b, new Guid("00112233-4455-6677-8899-aabbccddeeff"), n));
        Copied(4, (b, n) => memcpy(new ArrayWithOffset(b, 2), [7, 8], 2));
        bool[] flags = new bool[3];
        char[] letters = ['x', 'y', 'z'];
        memcpy(flags, [0, 9, 1], 3);
        memcpy(letters, [65, 66], 2);
        var date = new DateTime(2001, 2, 3, 12, 0, 0);
        memcpy(out double days, ref date, 8);
        memcpy(out DateTime again, ref days, 8);
        make_squares(out int[] squares, out short count);
        make_words(out string[] words);
        Show(string.Join(",", flags), new string(letters), days, again.Ticks, string.Join(",", squares), count, string.Join(",", words));
    }

    static void Records()
    {
        var record = new Record { Name = "n", Twice = x => 2 * x, Code = "abcdef", Digits = [5, 6, 7, 8] };
        revise(ref record);
        ReviseUnseen(in record);
        Record[] records = [record, default];
        revise_all(records, 2);
        Show(record, records[0], records[1]);
        record.Digits = [1];
        Throws(() => revise(ref record));
        Boxed boxed = new() { Name = "b", A = 4, Twice = x => 3 * x }, original = boxed;
        revise(boxed);
        ReviseUnseen(boxed);
        renew(ref boxed);
        var counter = new Counter();
        exchange(counter, 77);
        Show(original, boxed, new_record(), counter.Value);
    }

    static void Handles()
    {
        Token token = new(5), original = token;
        using (Token copy = identity(token)) Show(copy, copy == token);
        exchange(ref token, 5);
        Show(token == original);
        exchange(ref token, 6);
        Open(out Token opened, 7);
        Show(token, original, opened, identity(new HandleRef(token, 8)), identity(identity(9L)));
        var holder = new Holder { Token = token };
        memcpy(out long held, ref holder, 8);
        Show(held, holder.Token == token);
        Throws(() => exchange(ref holder, 1));
        original.Dispose();
        Throws(() => identity(opened, original));
        Throws(() => identity(opened, null));
        opened.Dispose();
        token.Dispose();
    }

    static void Errors()
    {
        Show(fail_with(33), Marshal.GetLastPInvokeError(), fail_with(0), Marshal.GetLastPInvokeError(), halve(8));
        Throws(() => halve(7));
        nint library = NativeLibrary.Load(Probe, typeof(Program).Assembly, null);
        var failing = Marshal.GetDelegateForFunctionPointer<Failing>(NativeLibrary.GetExport(library, "fail_with"));
        Show(failing(12), Marshal.GetLastPInvokeError());
    }

    static void Callbacks()
    {
        Show(converse((string text, ref string reply, bool flag, int[] items, int count, StringBuilder buffer, ref Record record) =>
        {
            Show(text, reply, flag, string.Join(",", items), buffer, record);
            (reply, items[2], record.Name, record.Flag) = ("new", 30, "renamed", false);
            buffer.Append("ed");
            return "result";
        }));
        Unary twice = x => 2 * x;
        Show((object)identity(twice) == (object)twice, identity((Unary)null) == null, call(x => call(twice, x) + 1, 4), call_on_new_thread(twice));
        Show(call(x => { try { throw new InvalidOperationException(); } catch (InvalidOperationException) { GC.Collect(); return x; } }, 3));
        var copy = Marshal.GetDelegateForFunctionPointer<WideCopy>(NativeLibrary.GetExport(NativeLibrary.Load("libc"), "memcpy"));
        Copied(4, (b, n) => copy(b, "ab", n));
    }

    static void Main()
    {
        Text();
        Values();
        Records();
        Handles();
        Errors();
        Callbacks();
    }
}
