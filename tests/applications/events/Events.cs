using System;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;

[EventSource(Name = "Shop")]
sealed class Shop : EventSource
{
    public static readonly Shop Log = new();
    [Event(1, Level = EventLevel.Informational)] public void Sold(string item, int count) => WriteEvent(1, item, count);
    [Event(2, Level = EventLevel.Verbose)] public void Browsed() => WriteEvent(2);
}

sealed class Ear : EventListener
{
    protected override void OnEventSourceCreated(EventSource source) => EnableEvents(source, EventLevel.Informational, EventKeywords.All);

    protected override void OnEventWritten(EventWrittenEventArgs e)
    {
        if (e.EventSource.Name == "Shop" || e.EventId == 0)
            Console.WriteLine($"{e.EventName} {string.Join(",", e.PayloadNames.Zip(e.Payload))} {e.ActivityId}");
    }
}

static class Program
{
    static void Main()
    {
        Shop.Log.Sold("unheard", 0);
        using (new Ear())
        {
            EventSource.SetCurrentThreadActivityId(new Guid(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
            Shop.Log.Sold("tea", 2);
            Shop.Log.Browsed();
            Shop.Log.Write("Closed", new EventSourceOptions { Level = EventLevel.Warning }, new { Hour = 18 });
            var other = new Thread(() => Console.WriteLine(EventSource.CurrentThreadActivityId));
            other.Start();
            other.Join();
            Task.Delay(1).ContinueWith(_ => { }).Wait();
        }
        Console.WriteLine($"{Shop.Log.IsEnabled()} {Shop.Log.ConstructionException is null}");
        Console.WriteLine(EventSource.GetSources().Any(source => source.Name == "System.Runtime"));
        Console.WriteLine(EventSource.GetSources().Any(source => source.Name == "System.Diagnostics.Metrics"));
    }
}
