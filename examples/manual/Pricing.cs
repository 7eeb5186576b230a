// The library that the manual's examples call.
using System;
using System.IO;
using System.Threading.Tasks;

namespace Pricing;

public class Engine
{
    public void Scale(Span<double> prices, double factor)
    {
        foreach (ref double price in prices) price *= factor;
    }

    public async Task<decimal> QuoteAsync(string article)
    {
        await Task.Yield();
        return 2.5m * article.Length;
    }
}

public class Discount(double share)
{
    public virtual string Describe() => $"{share * 100}% off";
}

public static class Report
{
    public static void Run() => File.WriteAllText("out/report.txt", new Discount(0.1).Describe());
}
