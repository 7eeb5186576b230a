using System;
using System.Collections.Generic;

namespace Calls;

public class Subject
{
    public int Value { get; set; } = 1000;
    public static int Add(int left, int right) => left + right;
    public int Plus(int other) => Value + other;
    public static int Pick(string text, int number) => 0;
    public static long Pick(long left, long right) => left;
    public static int Pick(int left, int right) => left;
    public static double Pick(double left, double right) => left;
    public static string Echo(string text) => text;
    public static double Last(double[] values) => values[^1];
    public static void Fail() => throw new InvalidOperationException("no");

    public static int Repeat(Func<int, int> function, int count)
    {
        int sum = 0;
        for (int i = 0; i < count; i++) sum += function(i);
        return sum;
    }

    public static List<int> Numbers(int count)
    {
        var numbers = new List<int>();
        for (int i = 0; i < count; i++) numbers.Add(i);
        return numbers;
    }
}
