// Many locks at once under contention and collections: on fresh objects, literals, types and synchronized methods.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Threading;

class Cell { public int Count; [MethodImpl(MethodImplOptions.Synchronized)] public void Add() => Count++; }

class Program
{
    static int byLiteral, byType;

    [MethodImpl(MethodImplOptions.Synchronized)] static void AddByType() => byType++;

    static void RunAll(int count, Action<int> body)
    {
        var threads = new Thread[count];
        for (int i = 0; i < count; i++) (threads[i] = new Thread(id => body((int)id))).Start(i);
        foreach (Thread thread in threads) thread.Join();
    }

    static void Main()
    {
        var cells = new Cell[20_000];
        for (int i = 0; i < cells.Length; i++) Monitor.Enter(cells[i] = new Cell());
        GC.Collect();
        Console.WriteLine(Array.TrueForAll(cells, Monitor.IsEntered));
        Array.ForEach(cells, Monitor.Exit);
        RunAll(4, id =>
        {
            for (int i = 0; i < 40_000; i++)
            {
                if (id % 2 == 0) cells[i % cells.Length].Add();
                else lock (cells[i % cells.Length]) cells[i % cells.Length].Count++;
                lock ("literal") byLiteral++;
                if (id % 2 == 0) AddByType();
                else lock (typeof(Program)) byType++;
                if (i % 5000 == id) GC.Collect(0);
            }
        });
        Console.WriteLine($"{Array.TrueForAll(cells, cell => cell.Count == 8)} {byLiteral} {byType}");

        var queue = new Queue<int>();
        long sum = 0;
        RunAll(6, id =>
        {
            for (int i = 0; i < 2000; i++)
                lock (queue)
                {
                    while (queue.Count == (id < 3 ? 2 : 0)) Monitor.Wait(queue, id % 3 == 0 ? 1 : Timeout.Infinite);
                    if (id < 3) queue.Enqueue(i); else sum += queue.Dequeue();
                    Monitor.PulseAll(queue);
                }
        });
        Console.WriteLine(sum);

        var forks = new WaitHandle[] { new Mutex(), new Mutex(), new Mutex() };
        var uses = new int[3];
        RunAll(3, id =>
        {
            int next = (id + 1) % 3;
            for (int meal = 0; meal < 1000; meal++)
            {
                WaitHandle.WaitAll([forks[id], forks[next]]);
                uses[id]++;
                uses[next]++;
                ((Mutex)forks[id]).ReleaseMutex();
                ((Mutex)forks[next]).ReleaseMutex();
            }
        });
        Console.WriteLine(string.Join(" ", uses));
    }
}
