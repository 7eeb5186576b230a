// Under the default configuration a listener receives the events and counters of the program's and the framework's
// sources, including those that were constructed before the first listener.
using System;
using System.Buffers;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics.Tracing;
using System.Threading;
using System.Threading.Tasks;

[EventSource(Name = "Early")]
sealed class EarlySource : EventSource
{
    public static readonly EarlySource Log = new();
    [Event(1)] public void Sell(string item, int count) => WriteEvent(1, item, count);
    protected override void OnEventCommand(EventCommandEventArgs command) => Console.WriteLine($"command {command.Command}");
    protected override void Dispose(bool disposing) { Console.WriteLine("disposed at exit"); base.Dispose(disposing); }
}

sealed class LateSource : EventSource
{
    public void Tick() => WriteEvent(1);
}

sealed class Listener : EventListener
{
    public readonly ConcurrentDictionary<string, EventSource> Sources = new();
    public readonly List<string> SourceNames = [];
    readonly HashSet<string> events = [];

    protected override void OnEventSourceCreated(EventSource source)
    {
        Sources[source.Name] = source;
        lock (SourceNames) SourceNames.Add(source.Name);
    }

    protected override void OnEventWritten(EventWrittenEventArgs data)
    {
        if (data.EventSource.Name is "Early" or "LateSource" or "Named" or "Disposed")
            Console.WriteLine($"{data.EventSource.Name} {data.EventName} {string.Join(",", data.Payload ?? new([]))}");
        lock (events)
        {
            events.Add(data.EventName == "EventCounters" ? (string)((IDictionary<string, object>)data.Payload[0])["Name"] : data.EventName);
            Monitor.PulseAll(events);
        }
    }

    public void WaitFor(string name)
    {
        lock (events)
            while (!events.Contains(name))
                if (!Monitor.Wait(events, 60_000)) throw new TimeoutException(name);
        Console.WriteLine($"received {name}");
    }
}

static class Program
{
    static void Main()
    {
        EarlySource.Log.Sell("before any listener", 0);
        Task.Run(() => ArrayPool<byte>.Shared.Rent(1)).Wait();
        var named = new EventSource("Named", EventSourceSettings.EtwSelfDescribingEventFormat, "trait", "value");
        var disposed = new EventSource("Disposed");
        disposed.Dispose();
        Console.WriteLine($"{EarlySource.Log.IsEnabled()} {EarlySource.Log.Settings} {named.GetTrait("trait")}");

        using var listener = new Listener();
        Console.WriteLine($"{listener.SourceNames[0]} {listener.SourceNames[1]}");
        var late = new LateSource();
        foreach (EventSource source in new[] { EarlySource.Log, named, disposed, late })
        {
            listener.EnableEvents(source, EventLevel.Verbose);
            Console.WriteLine($"{source.Name} {source.Guid} {source.IsEnabled()} {source.ConstructionException is null}");
        }
        EarlySource.Log.Sell("tea", 2);
        named.Write("Opened");
        disposed.Write("Ignored");
        late.Tick();

        listener.EnableEvents(listener.Sources["System.Buffers.ArrayPoolEventSource"], EventLevel.Verbose);
        ArrayPool<byte>.Shared.Rent(1);
        listener.WaitFor("BufferRented");
        listener.EnableEvents(listener.Sources["System.Threading.Tasks.TplEventSource"], EventLevel.Informational, (EventKeywords)2);
        Task.Run(() => { }).Wait();
        listener.WaitFor("TaskScheduled");
        var interval = new Dictionary<string, string> { ["EventCounterIntervalSec"] = "0.05" };
        listener.EnableEvents(listener.Sources["System.Runtime"], EventLevel.Informational, EventKeywords.None, interval);
        foreach (string counter in new[] { "cpu-usage", "gc-heap-size", "gen-0-gc-budget", "time-in-gc", "poh-size", "assembly-count", "time-in-jit" })
            listener.WaitFor(counter);
    }
}
