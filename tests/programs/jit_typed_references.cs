// mkrefany, refanytype and refanyval; and the other instructions that C# seldom emits: localloc, cpblk, initblk, sizeof.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

struct Point { public int X, Y; public override string ToString() => $"({X}, {Y})"; }
enum Colour : byte { Red, Green }

unsafe class Program
{
    static long counter = 5;
    static volatile bool flag;
    string name = "field";

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Bump(TypedReference reference)
    {
        Type type = __reftype(reference);
        if (type == typeof(int)) __refvalue(reference, int)++;
        else if (type == typeof(long)) __refvalue(reference, long) *= 2;
        else if (type == typeof(string)) __refvalue(reference, string) += "!";
        else if (type == typeof(Point)) __refvalue(reference, Point).Y = 9;
        Console.WriteLine($"{type.Name} {TypedReference.ToObject(reference) ?? "null"}");
    }

    static string ReadAs<T, U>(T value)
    {
        TypedReference reference = __makeref(value);
        try { return __refvalue(reference, U).ToString(); }
        catch (InvalidCastException) { return "InvalidCast"; }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int StackBlocks(int count)
    {
        int** blocks = stackalloc int*[count];
        for (int i = 0; i < count; i++)
        {
            int* block = stackalloc int[i + 1];
            block[i] += i + 1;
            blocks[i] = block;
        }
        int sum = 0;
        for (int i = 0; i < count; i++)
            for (int j = 0; j <= i; j++) sum += blocks[i][j];
        return sum;
    }

    // Inlined into a loop, this must still get zeroed memory each time, and give it back.
    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    static int Scratch(int n)
    {
        Span<int> scratch = stackalloc int[256];
        return scratch[n & 255] += n & 3;
    }

    static void Main()
    {
        int number = 1;
        var points = new Point[2];
        var program = new Program();
        object boxed = 3, nothing = null;
        int? some = 4, none = null;
        Colour colour = Colour.Green;
        Bump(__makeref(number)); Bump(__makeref(counter)); Bump(__makeref(program.name)); Bump(__makeref(points[1]));
        Bump(__makeref(points[0].X)); Bump(__makeref(boxed)); Bump(__makeref(nothing)); Bump(__makeref(some)); Bump(__makeref(none));
        Bump(__makeref(colour));
        Console.WriteLine($"{number} {counter} {program.name} {points[0]} {points[1]}");
        Console.WriteLine($"{ReadAs<int, int>(1)} {ReadAs<int, uint>(1)} {ReadAs<string, object>("s")} {ReadAs<string, string>("s")} {ReadAs<Colour, byte>(colour)}");
        TypedReference first = __makeref(number), second = __makeref(counter);
        Console.WriteLine(TypedReference.GetTargetType(number > 5 ? first : second));

        int total = 0;
        for (int i = 0; i < 100000; i++) total += Scratch(i);
        Console.WriteLine($"{StackBlocks(0)} {StackBlocks(20)} {total}");

        byte* bytes = stackalloc byte[40];
        Unsafe.InitBlock(bytes, 0xAB, 40);
        Unsafe.InitBlockUnaligned(bytes + 3, 0, 0);
        Unsafe.WriteUnaligned(bytes + 1, 0x0102030405060708);
        Unsafe.CopyBlockUnaligned(bytes + 21, bytes, 11);
        Unsafe.WriteUnaligned(bytes + 11, points[1]);
        Console.WriteLine($"{Unsafe.ReadUnaligned<ulong>(bytes + 23):x} {*(sbyte*)bytes} {*(ushort*)(bytes + 8)} {*(Point*)(bytes + 11)}");
        Console.WriteLine($"{sizeof(Point)} {sizeof(Colour)} {Unsafe.SizeOf<string>()} {Unsafe.SizeOf<Point?>()} {(Point*)(bytes + 32) - (Point*)bytes}");
        flag = !flag;
        Volatile.Write(ref counter, Volatile.Read(ref counter) + 1);
        Console.WriteLine($"{flag} {Interlocked.Add(ref counter, 4)} {Interlocked.CompareExchange(ref number, 7, 2)} {Interlocked.Exchange(ref *bytes, (byte)1)} {number}");
    }
}
