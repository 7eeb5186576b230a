// Prints which vector types are accelerated, and a result that CoreLib computes with them.
using System;
using System.Numerics;
using System.Runtime.Intrinsics;

Console.WriteLine("width=" + Vector<byte>.Count);
Console.WriteLine("vector=" + Vector.IsHardwareAccelerated);
Console.WriteLine("vector128=" + Vector128.IsHardwareAccelerated);
Console.WriteLine("vector256=" + Vector256.IsHardwareAccelerated);
Console.WriteLine("index=" + (new string('a', 100) + "b").IndexOf('b'));
