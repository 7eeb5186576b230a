// Loops long enough to be run in stretches, in each shape whose restart could lose or repeat a trip.
using System;
using System.Collections.Generic;

const int Length = 3_000_017;
var cells = new int[Length];
var list = new List<int>(cells);
Console.WriteLine(Up(cells, 0, Length));
Console.WriteLine(Down(cells));
Console.WriteLine(Inclusive(5, 4_000_003));
Console.WriteLine(Strided(cells, 3));
Console.WriteLine(Strided(cells, 1));
Console.WriteLine(BottomTested(cells));
Console.WriteLine(CountedDown(cells, Length));
Console.WriteLine(Unequal(cells));
Console.WriteLine(Unsigned(4_000_000));
Console.WriteLine(Wide(-2_000_000, 2_000_001));
Console.WriteLine(Find(cells, cells[Length - 5]));
Console.WriteLine(TestIsReused(cells));
Console.WriteLine(Listed(list));
Console.WriteLine(FromFarBelow(-3_000_000));
try { Up(cells, 7, Length + 1); }
catch (IndexOutOfRangeException) { Console.WriteLine(cells[Length - 1]); }

static long Up(int[] a, int from, int to) { long sum = 0; for (int i = from; i < to; i++) sum += a[i] += i * 31; return sum; }
static long Down(int[] a) { long sum = 0; for (int i = a.Length - 1; i >= 0; i--) sum = sum * 3 + a[i]++; return sum; }
static long Inclusive(int from, int to) { long sum = 0; int i; for (i = from; i <= to; i++) sum = sum * 5 + i; return sum + i; }
static long Strided(int[] a, int step) { long sum = 0; for (int i = 1; i < a.Length; i += step) sum = sum * 7 + a[i]--; return sum; }
static long BottomTested(int[] a) { long sum = 0; int i = 0; do { sum = sum * 3 + a[i]++; } while (++i < a.Length); return sum + i; }
static long CountedDown(int[] a, int n) { long sum = 0; while (n-- > 0) sum = sum * 3 + a[n]++; return sum + n; }
static long Unequal(int[] a) { long sum = 0; for (int i = 0; i != a.Length; i++) sum = sum * 3 + a[i]; return sum; }
static long Unsigned(uint n) { long sum = 0; for (uint i = 0; i < n; i += 2) sum = sum * 3 + i; return sum; }
static long Wide(long from, long to) { long sum = 0; for (long i = from; i < to; i++) sum = sum * 3 + i; return sum; }
static int Find(int[] a, int wanted) { for (int i = 0; i < a.Length; i++) if (a[i] == wanted) return i; return -1; }
static long Listed(List<int> a) { long sum = 0; for (int i = 0; i < a.Count; i++) sum = sum * 3 + a[i] + i; return sum; }
static long FromFarBelow(int from) { long sum = 0; for (int i = from; i < 10; i++) sum = sum * 3 + i; return sum; }

static long TestIsReused(int[] a)
{
    long sum = 0;
    int i = 0, n = a.Length;
    bool goesOn;
    do
    {
        goesOn = ++i < n;
        sum = sum * 3 + (goesOn ? 1 : 2);
    } while (goesOn);
    return sum;
}
