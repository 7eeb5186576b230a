// What the class library asks of the operating system: sockets on loopback, processes, pipes, mappings and signals.
using System;
using System.Diagnostics;
using System.IO;
using System.IO.MemoryMappedFiles;
using System.IO.Pipes;
using System.Net;
using System.Net.Sockets;
using System.Runtime.InteropServices;
using System.Text;
using System.Threading;
using System.Threading.Channels;
using System.Threading.Tasks;

static class Program
{
    [DllImport("libc")] static extern int kill(int process, int signal);

    static string folder = Directory.CreateTempSubdirectory().FullName;

    static async Task Main()
    {
        foreach (var part in new[] { Sockets, Processes, Pipes, Mappings, Signals, Timers, Watching })
            await part();
        Directory.Delete(folder, true);
    }

    static async Task Sockets()
    {
        using var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        using var client = new TcpClient();
        var accepted = listener.AcceptSocketAsync();
        await client.ConnectAsync((IPEndPoint)listener.LocalEndpoint);
        using var server = await accepted;
        var buffer = new byte[16];
        var read = server.ReceiveAsync(buffer.AsMemory());
        client.GetStream().Write("ping"u8);
        Console.WriteLine(Encoding.ASCII.GetString(buffer, 0, await read));
        try { await server.ReceiveAsync(buffer, new CancellationTokenSource(10).Token); }
        catch (OperationCanceledException) { Console.WriteLine("cancelled"); }
    }

    static async Task Processes()
    {
        var start = new ProcessStartInfo("/bin/sh", ["-c", "read line; echo $line $WORD; echo oops >&2; exit 3"])
        {
            RedirectStandardInput = true, RedirectStandardOutput = true, RedirectStandardError = true,
            Environment = { ["WORD"] = "na\u00efve" },
        };
        using var child = Process.Start(start);
        child.StandardInput.WriteLine("hello");
        Console.Write(await child.StandardOutput.ReadToEndAsync() + child.StandardError.ReadToEnd());
        await child.WaitForExitAsync();
        Console.WriteLine(child.ExitCode);

        // A child must not inherit what the host did to its signals.
        using var status = Process.Start(new ProcessStartInfo("grep", "^Sig[BI] /proc/self/status") { RedirectStandardOutput = true });
        Console.Write(status.StandardOutput.ReadToEnd());
        using var sleeper = Process.Start("sleep", "100");
        sleeper.Kill();
        sleeper.WaitForExit();
        Console.WriteLine(sleeper.ExitCode);
        try { Process.Start(Path.Join(folder, "absent")); }
        catch (System.ComponentModel.Win32Exception e) { Console.WriteLine(e.NativeErrorCode); }
    }

    static async Task Pipes()
    {
        using var writer = new AnonymousPipeServerStream(PipeDirection.Out);
        var reader = new AnonymousPipeClientStream(PipeDirection.In, writer.ClientSafePipeHandle);
        await writer.WriteAsync(new byte[] { 7 });
        Console.WriteLine(reader.ReadByte());
        reader.Dispose();
        try { writer.WriteByte(8); }
        catch (IOException e) { Console.WriteLine(e.Message); }
    }

    static async Task Mappings()
    {
        var path = Path.Join(folder, "mapped");
        using (var file = MemoryMappedFile.CreateFromFile(path, FileMode.Create, null, 4096))
        using (var view = file.CreateViewAccessor())
        {
            var id = new Guid(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
            view.Write(16, ref id);
            view.WriteArray(64, [1.5, 2.5], 0, 2);
            Console.WriteLine(view.ReadDouble(72));
        }
        Console.WriteLine(new Guid((await File.ReadAllBytesAsync(path)).AsSpan(16, 16)));
    }

    static async Task Signals()
    {
        foreach (var (signal, number) in new[] { (PosixSignal.SIGTERM, 15), ((PosixSignal)10, 10), ((PosixSignal)12, 12) })
        {
            var seen = new TaskCompletionSource<PosixSignal>(TaskCreationOptions.RunContinuationsAsynchronously);
            using var registration = PosixSignalRegistration.Create(signal, context => { context.Cancel = true; seen.SetResult(context.Signal); });
            kill(Environment.ProcessId, number);
            Console.WriteLine(await seen.Task);
        }
    }

    static async Task Timers()
    {
        var ticks = Channel.CreateBounded<int>(1);
        using var timer = new Timer(_ => ticks.Writer.TryWrite(1), null, 1, 1);
        using var periodic = new PeriodicTimer(TimeSpan.FromMilliseconds(1));
        Console.WriteLine($"{await ticks.Reader.ReadAsync() + await ticks.Reader.ReadAsync()} {await periodic.WaitForNextTickAsync()}");
    }

    static async Task Watching()
    {
        using var watcher = new FileSystemWatcher(folder, "*.txt");
        var created = new TaskCompletionSource<string>();
        watcher.Created += (_, e) => created.TrySetResult(e.Name);
        watcher.EnableRaisingEvents = true;
        File.WriteAllText(Path.Join(folder, "new.txt"), "");
        Console.WriteLine(await created.Task);
    }
}
