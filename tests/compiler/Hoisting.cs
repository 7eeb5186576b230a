// Loads that look the same on every trip, but that must not be made before the loop.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

unsafe class Program
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static int[] published;
    static volatile bool isWaiting, isReady;

    [MethodImpl(Apart)]
    static int AfterAcquiring(int patience)
    {
        int sum = 0;
        for (int i = 0; i < patience && sum < 100; i++)
        {
            isWaiting = true;
            bool wasReady = isReady;
            int value = published[0];
            if (wasReady) sum += value;
        }
        return sum;
    }

    [MethodImpl(Apart)]
    static int AfterASwitch(int kind, int* count)
    {
        for (int i = 0; ; i++)
        {
            switch (kind) { case 0: return -1; case 1: return -2; case 2: return -3; case 3: return -4; }
            if (i >= *count) return i;
        }
    }

    static void Main()
    {
        published = [1000];
        new Thread(() => { while (!isWaiting) Thread.Yield(); published = [1]; isReady = true; }).Start();
        int sum = 0;
        while (sum == 0) sum = AfterAcquiring(int.MaxValue);
        Console.WriteLine(sum <= 100);

        int count = 5;
        Console.WriteLine($"{AfterASwitch(2, (int*)0x7000000)} {AfterASwitch(4, &count)}");
    }
}
