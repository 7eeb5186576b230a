// Built against .NET Standard 2.0, so that all its references go through the netstandard facade.
using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;

public static class Portable
{
    [DllImport("checksum", EntryPoint = "checksum")]
    public static extern uint Checksum(string text);

    public static Type ListType() => typeof(List<int>);

    public static SortedDictionary<string, int> Count(string text)
    {
        var counts = new SortedDictionary<string, int>(StringComparer.Ordinal);
        foreach (string word in text.Split(' '))
            counts[word] = counts.TryGetValue(word, out int seen) ? seen + 1 : 1;
        return counts;
    }
}
