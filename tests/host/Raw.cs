// What only trusted code may do.
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Microsoft.Win32.SafeHandles;

public class Raw
{
    [StructLayout(LayoutKind.Explicit)]
    class Overlapping
    {
        [FieldOffset(0)] public object Any;
        [FieldOffset(0)] public string Text;
    }

    int secret = 7;

    [DllImport("libc")]
    static extern int abs(int number);

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = "_size")]
    static extern ref int SizeOf(System.Collections.ArrayList list);

    public static int Safe() => 1;
    public static int Native() => abs(-1);
    public static int Accessor() => SizeOf([null]);
    public static int Cast() => MemoryMarshal.Cast<int, uint>(new int[1]).Length;
    public static int Descriptor() => new SafeFileHandle(-1, ownsHandle: false).IsInvalid ? 1 : 0;
    public static int Overlap() => new Overlapping { Any = "a" }.Text.Length;
    public static object OverlapByReflection() => Activator.CreateInstance(typeof(Overlapping), nonPublic: true);

    public static unsafe int Pointer()
    {
        int one = 1;
        return *&one;
    }

    public static object PrivateField() =>
        typeof(List<int>).GetField("_size", BindingFlags.NonPublic | BindingFlags.Instance).GetValue(new List<int> { 1 });
}
