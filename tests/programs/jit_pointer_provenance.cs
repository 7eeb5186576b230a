// An address computed as `first + (second - first)` must access `second`, wherever the two lie.
// Each test has a loop, so its first call is already optimised.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Intrinsics;
using static System.Runtime.CompilerServices.MethodImplOptions;

static unsafe class Program
{
    static int firstStatic;
    static class Other { public static int SecondStatic; public static object Reference; }
    struct Pair { public int First, Second; }

    [MethodImpl(NoInlining)]
    static nint GetDistance(ref int origin, ref int target) => Unsafe.ByteOffset(ref origin, ref target);

    static int LocalToLocal(int count)
    {
        int first = 1, second = 2;
        long offset = (byte*)&second - (byte*)&first;
        for (int index = 0; index < count; index++) *(int*)((byte*)&first + offset) += 5;
        return second;
    }

    static int NarrowIndex(int count)
    {
        int first = 1, second = 2;
        int distance = (int)(&second - &first);
        for (int index = 0; index < count; index++) (&first)[distance] += second;
        return second;
    }

    static int Subtraction(int count)
    {
        int first = 1, second = 2;
        for (int index = 0; index < count; index++)
        {
            *(&first - (&first - &second)) += 5;
            Unsafe.Subtract(ref first, Unsafe.ByteOffset(ref second, ref first) / 4) *= 2;
        }
        return second;
    }

    static int DistanceFromCall(int count)
    {
        int first = 1;
        Pair pair = default;
        nint offset = GetDistance(ref first, ref pair.Second);
        for (int index = 0; index < count; index++) Unsafe.AddByteOffset(ref first, offset) += pair.Second + 1;
        return pair.Second;
    }

    static int ReinterpretedPointers(int count)
    {
        int first = 1, second = 2;
        int* origin = &first, target = &second;
        long offset = *(long*)&target - *(long*)&origin;
        for (int index = 0; index < count; index++) *(int*)((byte*)origin + offset) += 5;
        return second;
    }

    static int LocalToArray(int[] pinnedArray, int count)
    {
        int origin = 1;
        nint offset = Unsafe.ByteOffset(ref origin, ref pinnedArray[0]);
        for (int index = 0; index < count; index++) Unsafe.AddByteOffset(ref origin, offset) += 5;
        return pinnedArray[0];
    }

    static int ArgumentToLocal(ref int origin, int count)
    {
        int target = 2;
        nint offset = Unsafe.ByteOffset(ref origin, ref target);
        for (int index = 0; index < count; index++) Unsafe.AddByteOffset(ref origin, offset) += 5;
        return target;
    }

    static int StaticToStatic(int count)
    {
        Other.SecondStatic = 2;
        nint offset = GetDistance(ref firstStatic, ref Other.SecondStatic);
        for (int index = 0; index < count; index++) Unsafe.AddByteOffset(ref firstStatic, offset) += Other.SecondStatic;
        return Other.SecondStatic;
    }

    static int BetweenStackAllocations(int count)
    {
        int* first = stackalloc int[count], second = stackalloc int[count];
        long distance = second - first;
        second[0] = 2;
        for (int index = 0; index < count; index++) first[distance] += second[0];
        return second[0];
    }

    static int BetweenNewArrays(int count)
    {
        int[] first = [1, 2], second = [3, 4];
        fixed (int* origin = first, target = second)
            for (int index = 0; index < count; index++) origin[target - origin + 1] += first[0];
        return second[1];
    }

    static int FromNull(int count)
    {
        int target = 2;
        byte* origin = null;
        for (int index = 0; index < count; index++) *(int*)(origin + (long)&target) += 5;
        return target;
    }

    static bool ToNull(int count)
    {
        int origin = 1;
        bool isNull = true;
        nint offset = GetDistance(ref origin, ref Unsafe.NullRef<int>());
        for (int index = 0; index < count; index++) isNull &= Unsafe.IsNullRef(ref Unsafe.AddByteOffset(ref origin, offset));
        return isNull;
    }

    static int ThroughFramework(int count)
    {
        int first = 1, second = 2;
        Vector128<int> vector = default;
        for (int index = 0; index < count; index++)
        {
            Marshal.WriteInt32((nint)(&first), (int)((byte*)&second - (byte*)&first), second + 5);
            Vector128.Create(second).StoreUnsafe(ref first, (nuint)((int*)&vector - &first));
        }
        return second * 100 + vector[3];
    }

    // The store reaches the heap, so it needs a write barrier, and the new object must not be allocated in the frame.
    [MethodImpl(NoInlining)]
    static void StoreReference(object[] pinnedArray, int count)
    {
        object origin = null;
        for (int index = 0; index < count; index++)
            Unsafe.AddByteOffset(ref origin, Unsafe.ByteOffset(ref origin, ref pinnedArray[index])) = new int[] { index };
    }

    static int SumAfterCollections(int count)
    {
        object[] pinnedArray = GC.AllocateArray<object>(count, pinned: true);
        GC.Collect();
        GC.Collect();
        StoreReference(pinnedArray, count);
        GC.Collect(0);
        for (int index = 0; index < 200_000; index++) Other.Reference = new int[] { -1 };
        int sum = 0;
        foreach (object item in pinnedArray) sum += ((int[])item)[0];
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string DereferenceNull(int count, bool usesByref)
    {
        int origin = 1, sum = 0;
        nint offset = Unsafe.ByteOffset(ref origin, ref Unsafe.NullRef<int>());
        try
        {
            for (int index = 0; index < count; index++)
                sum += usesByref ? Unsafe.AddByteOffset(ref origin, offset) : *(int*)((byte*)&origin + offset);
            return sum.ToString();
        }
        catch (NullReferenceException) { return "null"; }
    }

    static void Main()
    {
        int[] pinnedArray = GC.AllocateArray<int>(2, pinned: true);
        Console.WriteLine(LocalToLocal(3));
        Console.WriteLine(NarrowIndex(3));
        Console.WriteLine(Subtraction(3));
        Console.WriteLine(DistanceFromCall(3));
        Console.WriteLine(ReinterpretedPointers(3));
        Console.WriteLine(LocalToArray(pinnedArray, 3));
        Console.WriteLine(ArgumentToLocal(ref pinnedArray[1], 3));
        Console.WriteLine(StaticToStatic(3));
        Console.WriteLine(BetweenStackAllocations(3));
        Console.WriteLine(BetweenNewArrays(3));
        Console.WriteLine(FromNull(3));
        Console.WriteLine(ToNull(3));
        Console.WriteLine(DereferenceNull(3, usesByref: true) + DereferenceNull(3, usesByref: false));
        Console.WriteLine(ThroughFramework(3));
        Console.WriteLine(SumAfterCollections(100));
    }
}
