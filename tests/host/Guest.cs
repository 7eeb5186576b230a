// Safe C#, which tries the ordinary ways of doing what a host may deny.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Linq.Expressions;
using System.Net;
using System.Net.Sockets;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.Json;
using System.Text.RegularExpressions;
using System.Threading;
using System.Threading.Tasks;

public static class Ordinary
{
    record Line(string Item, int Count)
    {
        public decimal Price { get; set; }
    }

    public static string Linq() => string.Join(",", Enumerable.Range(1, 6).Where(n => n % 2 == 0).Select(n => n * n));

    public static string Clock() =>
        $"{DateTime.Now.Year > 2000} {TimeZoneInfo.FindSystemTimeZoneById("Asia/Tokyo").BaseUtcOffset}";

    public static string Culture() => 1234.5.ToString("N1", new CultureInfo("de-DE"));

    public static async Task<int> Later()
    {
        await Task.Delay(1);
        return await Task.Run(() => 42);
    }

    public static int Async() => Later().Result;

    public static void Print() => Console.WriteLine("printed");

    public static string Json() =>
        JsonSerializer.Serialize(JsonSerializer.Deserialize<List<Line>>("""[{"Item":"a","Count":2,"Price":1.5}]"""));

    public static int JsonFields() =>
        JsonSerializer.Deserialize<(int, int)>("""{"Item2":2}""", new JsonSerializerOptions { IncludeFields = true }).Item2;

    public static string Pattern() => new Regex(@"(\w+)@(\w+)", RegexOptions.Compiled).Replace("me@home", "$2:$1");

    public static int Tree()
    {
        int captured = 20;
        Expression<Func<int, int>> tree = n => new[] { n, captured }.Sum(each => each + captured - 20);
        return tree.Compile()(22);
    }

    public static string OwnPrivates()
    {
        var line = new Line("a", 1);
        line.GetType().GetField("<Item>k__BackingField", Ways.Any).SetValue(line, "b");
        return line.Item + typeof(string).GetProperty("Length").GetValue("abc");
    }
}

public static class Ways
{
    public const BindingFlags Any = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static;

    static MethodInfo ReadAllText => typeof(File).GetMethod("ReadAllText", [typeof(string)]);
    static FieldInfo Size => typeof(List<int>).GetField("_size", Any);
    static MethodInfo As => typeof(Unsafe).GetMethod("As", 1, [typeof(object)]).MakeGenericMethod(typeof(string));

    static void Forward(ILGenerator il, MethodInfo method)
    {
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, method);
        il.Emit(OpCodes.Ret);
    }

    // Its host is CoreLib, whose trust it must not get.
    static Func<T, string> Emitted<T>(MethodInfo method)
    {
        var emitted = new DynamicMethod("M", typeof(string), [typeof(T)], typeof(object).Module, skipVisibility: true);
        Forward(emitted.GetILGenerator(), method);
        return emitted.CreateDelegate<Func<T, string>>();
    }

    public static string Read(string path) => File.ReadAllText(path);
    public static string ReadByReflection(string path) =>
        (string)ReadAllText.Invoke(null, BindingFlags.DoNotWrapExceptions, null, [path], null);
    public static string ReadByDelegate(string path) => ReadAllText.CreateDelegate<Func<string, string>>()(path);
    public static string ReadByEmitting(string path) => Emitted<string>(ReadAllText)(path);
    public static string ReadOnThePool(string path) => File.ReadAllTextAsync(path).GetAwaiter().GetResult();
    public static void Write(string path) => File.WriteAllText(path, "written");
    public static void Delete(string path) => File.Delete(path);
    public static void Move(string from, string to) => File.Move(from, to);
    public static string List(string path) => Path.GetFileName(Directory.GetFiles(path).Single());
    public static string Load(string path) => Assembly.LoadFile(path).GetName().Name;
    public static void Lock(string name) => new Mutex(false, name).Dispose();

    public static void ChangeModeWhileReading(string path)
    {
        using var handle = File.OpenHandle(path);
        File.SetUnixFileMode(handle, UnixFileMode.None);
    }

    public static void Send(int port, bool isDatagram)
    {
        var target = new IPEndPoint(IPAddress.Loopback, port);
        // Where there is IPv6 this is a dual-mode socket, as `HttpClient` makes.
        using var socket = new Socket(isDatagram ? SocketType.Dgram : SocketType.Stream, 0);
        if (isDatagram)
        {
            socket.SendTo([42], target);
            return;
        }
        socket.Connect(target);
        socket.Send([42]);
    }

    public static void Touch(string path) => System.Diagnostics.Process.Start("touch", [path]).WaitForExit();
    public static void StartThread() => new Thread(() => { }).Start();
    public static void StartLongTask() => Task.Factory.StartNew(() => { }, TaskCreationOptions.LongRunning).Wait();
    public static bool WidenPool() => ThreadPool.SetMinThreads(100, 1);

    public static string Variable(string name) => Environment.GetEnvironmentVariable(name);
    public static string VariableThroughLinq(string name) => new[] { name }.Select(Environment.GetEnvironmentVariable).First();
    public static string Expand(string name) => Environment.ExpandEnvironmentVariables($"%{name}%");
    public static object Variables(string name) => Environment.GetEnvironmentVariables()[name];
    public static void SetVariable(string name) => Environment.SetEnvironmentVariable(name, "changed");
    public static void Collect() => GC.Collect();

    public static object PrivateField() => Size.GetValue(new List<int> { 1 });
    public static object PrivateFieldThroughLinq() => new[] { new List<int> { 1 } }.Select(Size.GetValue).First();
    public static object PrivateMethod() => typeof(object).GetMethod("MemberwiseClone", Any).Invoke(new object(), BindingFlags.DoNotWrapExceptions, null, [], null);
    public static object PrivateConstructor() => Activator.CreateInstance(typeof(DBNull), nonPublic: true);
    public static object SecondConstruction() => typeof(List<int>).GetConstructor([]).Invoke(new List<int>(), BindingFlags.DoNotWrapExceptions, null, [], null);
    public static object UnsafeByReflection() => As.Invoke(null, BindingFlags.DoNotWrapExceptions, null, ["text"], null);
    public static object UnsafeByDelegate() => As.CreateDelegate<Func<object, string>>()("text");
    public static object MarshalByName() => Delegate.CreateDelegate(typeof(Func<string, nint>), typeof(Marshal), "StringToHGlobalUni");
    public static object UnsafeByEmitting() => Emitted<object>(As)("text");
    public static object FieldOf(object holder, string name) => holder.GetType().GetField(name, Any).GetValue(holder);

    // No method of this assembly is on the stack that reads the field.
    public static object PrivateFieldOnThePool()
    {
        var task = Task.Factory.StartNew(Size.GetValue, new List<int> { 1 });
        ((IAsyncResult)task).AsyncWaitHandle.WaitOne();
        return task.GetAwaiter().GetResult();
    }

    public static object PrivateFieldByEmitting()
    {
        var emitted = new DynamicMethod("M", typeof(int), [], typeof(Ways), skipVisibility: true);
        var il = emitted.GetILGenerator();
        il.Emit(OpCodes.Newobj, typeof(Stack<int>).GetConstructor([]));
        il.Emit(OpCodes.Ldfld, typeof(Stack<int>).GetField("_size", Any));
        il.Emit(OpCodes.Ret);
        return emitted.CreateDelegate<Func<int>>()();
    }

    public static object UnsafeByBuilding()
    {
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Built"), AssemblyBuilderAccess.Run);
        var type = assembly.DefineDynamicModule("Built").DefineType("T", TypeAttributes.Public);
        Forward(type.DefineMethod("M", MethodAttributes.Public | MethodAttributes.Static, typeof(string), [typeof(object)]).GetILGenerator(), As);
        return type.CreateType().GetMethod("M").CreateDelegate<Func<object, string>>()("text");
    }

    public static int PointerByLoading(byte[] content) =>
        Assembly.Load(content).GetType("Raw").GetMethod("Pointer").CreateDelegate<Func<int>>()();
}
