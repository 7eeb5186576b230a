using System;
using System.Collections.Generic;
namespace Store
{
    enum Size { Small, Large = 5 }
    struct Price { public int Cents; public double Rate; }
    interface IPriced { int Cost(int count); }

    class Item : IPriced
    {
        public string Name { get; set; }
        public Size Size = Size.Large;
        public Price Price;
        public int Cost(int count)
        {
            int cost = Price.Cents * count; // in Cost
            return cost;
        }
    }

    public static class Shop
    {
        static T Last<T>(T[] items, ref int calls)
        {
            calls++; // in Last
            return items[^1];
        }

        static void Refuse(int limit)
        {
            throw new InvalidOperationException("over " + limit); // throw
        }

        public static int Main()
        {
            var item = new Item { Name = "thé", Price = new Price { Cents = 250, Rate = 0.5 } }; // first
            int[] counts = [3, 1]; // counts
            IPriced priced = item; // cast
            int total = 0, calls = 0; // zero
            for (int i = 0; i < counts.Length; i++) // for
                total += priced.Cost(counts[i]); // add
            total += Last(counts, ref calls); // generic
            try
            { // try
                Refuse(total); // refuse
            }
            catch (InvalidOperationException e) when (calls == 1) // catch
            {
                long i = e.Message.Length; // handler
                total += (int)i;
            }
            new List<int> { 2, 1 }.Sort((a, b) =>
            {
                return a - b + total - total; // lambda
            });
            Console.WriteLine(total); // print
            return 0;
        }
    }
}
