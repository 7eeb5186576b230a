using System;
using System.Threading.Tasks;

public class PluginError(string message) : Exception(message)
{
#if !SECOND_VERSION
    public static int Removed => 1;
    public override string HelpLink => "first";
#endif
}

public class LateError(string message) : PluginError(message) { }

public class Invoice { }

public class Rules
{
#if SECOND_VERSION
    public const int Version = 2;
    public static int Threshold { get; set; }
    public static int Limit => 20;
    public static int GetAdded() => 10;
#else
    public const int Version = 1;
    public static int Limit() => 10;
    public static int GetRemoved() => 1;
#endif

    public static Invoice CreateInvoice() => new();

    public static void ThrowAfter(Action callback)
    {
        callback();
        throw new PluginError("thrown");
    }

    public static async Task<Invoice> CreateAfterAsync(Task gate)
    {
        await gate;
        throw new LateError("faulted");
    }

    public static async Task ThrowAfterAsync(Task gate)
    {
        await gate;
        throw new LateError("faulted");
    }
}
