// Environment variables are read, changed and listed.
using System;

Console.WriteLine($"{Environment.GetEnvironmentVariable("HOME")?.Length} {Environment.GetEnvironmentVariable("HOM") == null}");
int inherited = Environment.GetEnvironmentVariables().Count;
foreach (string value in new[] { "a=b", "na\u00efve", new string('x', 127), new string('y', 128), new string('z', 5000), "", null })
{
    Environment.SetEnvironmentVariable("SAMPLE_VARIABLE", value);
    Console.WriteLine($"{Environment.GetEnvironmentVariable("SAMPLE_VARIABLE") == value} {Environment.GetEnvironmentVariables().Count - inherited}");
}
Console.WriteLine($"{Environment.GetEnvironmentVariable("") == null} {Environment.ProcessorCount}");
