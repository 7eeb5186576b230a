// Each Kernel method accesses shared memory through its first argument. test_memory_model.py inspects the machine code.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.Intrinsics;
using static System.Runtime.CompilerServices.MethodImplOptions;

struct Medium { public long A, B, C, D, E, F, G, H; }
struct Large { public Medium First, Second; }
struct SmallMixed { public int A, B; public long C, D, E, F, G, H; }
struct LargeMixed { public int A, B; public long C, D, E, F, G, H, I, J, K; }
struct Point { public double X, Y; }
struct Halves { public float Low, High; }

static unsafe class Program
{
    const MethodImplOptions Kernel = NoInlining | AggressiveOptimization;
    static long sink;

    [MethodImpl(NoInlining)] static void Use<T>(T left, T right) { }
    [MethodImpl(NoInlining)] static void UseBytes(void* left, void* right) { }

    [MethodImpl(Kernel)]
    static void KernelMediumStruct(ref Medium shared) { Medium snapshot = shared; Use(snapshot, snapshot); }

    [MethodImpl(Kernel)]
    static void KernelLargeStruct(ref Large shared) { Large snapshot = shared; Use(snapshot, snapshot); }

    [MethodImpl(Kernel)]
    static void KernelBlockCopy(ref byte shared)
    {
        Medium snapshot, left, right;
        Unsafe.CopyBlock(ref *(byte*)&snapshot, ref shared, 64);
        left = snapshot;
        right = snapshot;
        UseBytes(&left, &right);
    }

    [MethodImpl(Kernel)]
    static void KernelVector(ref Vector128<long> shared)
    {
        Vector128<long> snapshot = shared;
        sink = snapshot[1];
        Use(snapshot, snapshot);
    }

    [MethodImpl(Kernel)]
    static void KernelPackedFloats(ref Point shared, ref Point result)
    {
        double x = shared.X, y = shared.Y;
        result.X = x * x * 3 + x + 1;
        result.Y = y * y * 3 + y + 1;
        Use(y, y);
    }

    [MethodImpl(Kernel)]
    static void KernelReadChanged(ref LargeMixed shared) { LargeMixed copy = shared; copy.A = 1; Use(copy, default); }

    [MethodImpl(Kernel)]
    static void KernelWriteChanged(ref SmallMixed shared, SmallMixed value) { value.A = 1; shared = value; }

    [MethodImpl(Kernel)]
    static void KernelWriteLargeChanged(ref LargeMixed shared, LargeMixed value) { value.A = 1; shared = value; }

    [MethodImpl(Kernel)]
    static void KernelClearAndSet(ref LargeMixed shared) { shared = default; shared.A = 1; }

    [MethodImpl(Kernel)]
    static void KernelReadHalves(ref long shared)
    {
        long bits = shared;
        Use(BitConverter.Int32BitsToSingle((int)bits), BitConverter.Int32BitsToSingle((int)(bits >> 32)));
    }

    [MethodImpl(Kernel)]
    static void KernelWriteHalves(ref long shared, float low, uint high) =>
        shared = (long)(BitConverter.SingleToUInt32Bits(low) | (ulong)high << 32);

    [MethodImpl(Kernel)]
    static void KernelUnswitching(ref int shared, Span<int> items)
    {
        for (int index = 0; index < items.Length; index++)
            if (shared > 5) items[index] = index;
    }

    // LLVM would replace this loop by a call of a function that no library defines.
    [MethodImpl(Kernel)]
    static void KernelCopyPointers(int*[] source, int** target)
    {
        for (int index = 0; index < source.Length; index++) target[index] = source[index];
    }

    static void Main()
    {
        ref byte shared = ref (new byte[256])[0];
        KernelMediumStruct(ref Unsafe.As<byte, Medium>(ref shared));
        KernelLargeStruct(ref Unsafe.As<byte, Large>(ref shared));
        KernelBlockCopy(ref shared);
        KernelVector(ref Unsafe.As<byte, Vector128<long>>(ref shared));
        KernelPackedFloats(ref Unsafe.As<byte, Point>(ref shared), ref Unsafe.As<byte, Point>(ref shared));
        KernelReadChanged(ref Unsafe.As<byte, LargeMixed>(ref shared));
        KernelWriteChanged(ref Unsafe.As<byte, SmallMixed>(ref shared), default);
        KernelWriteLargeChanged(ref Unsafe.As<byte, LargeMixed>(ref shared), default);
        KernelClearAndSet(ref Unsafe.As<byte, LargeMixed>(ref shared));
        KernelReadHalves(ref Unsafe.As<byte, long>(ref shared));
        KernelWriteHalves(ref Unsafe.As<byte, long>(ref shared), 0, 0);
        KernelUnswitching(ref Unsafe.As<byte, int>(ref shared), []);
        KernelCopyPointers([], null);
    }
}
