// Vectors of every element type, covariance, and arrays with bounds.
#include "checks.inc"

.method static object[] Strings() noinlining
{
  ldc.i4.1 newarr [System.Runtime]System.String dup ldc.i4.0 ldstr "only" stelem.ref ret
}
.method static void StoreTheWrongType()
{
  call object[] Strings() ldc.i4.0 ldc.i4.1 box [System.Runtime]System.Int32 stelem [System.Runtime]System.Object ret
}
.method static void AddressOfTheWrongType() { call object[] Strings() ldc.i4.0 ldelema [System.Runtime]System.Object pop ret }
.method static void IndexPast32Bits() { call object[] Strings() ldc.i8 0x100000000 conv.i ldelem.ref pop ret }
.method static void NegativeLength() { ldc.i4.m1 conv.i newarr int8 pop ret }
.method static void LengthOfNull() { ldnull ldlen pop ret }
.method static void BelowTheBound()
{
  ldc.i4.5 ldc.i4.2 newobj instance void int32[5...6]::.ctor(int32, int32)
  ldc.i4.4 call instance int32 int32[5...6]::Get(int32) pop ret
}
.method static string Describe<T>(!!T[] items) noinlining
{
  ldarg items ldc.i4.0 readonly. ldelema !!T
  constrained. !!T callvirt instance string [System.Runtime]System.Object::ToString()
  ret
}

#define ONE "ldc.i4.1 newarr"
#define AT "dup ldc.i4.0"
#define GRID "int32[-1...1, 10...]"

.method static int32 Main()
{
  .entrypoint
  .locals init (GRID grid)
  ONE int8 AT ldc.i4 0x180 stelem.i1 ldc.i4.0 ldelem.i1      ldc.i4 -128 ldstr "ldelem.i1" IS32
  ONE int8 AT ldc.i4 0x180 stelem.i1 ldc.i4.0 ldelem.u1      ldc.i4 128 ldstr "ldelem.u1" IS32
  ONE char AT ldc.i4.m1 stelem.i2 ldc.i4.0 ldelem.i2         ldc.i4.m1 ldstr "ldelem.i2" IS32
  ONE int16 AT ldc.i4.m1 stelem.i2 ldc.i4.0 ldelem.u2        ldc.i4 0xFFFF ldstr "ldelem.u2" IS32
  ONE int32 AT ldc.i4 -3 stelem.i4 ldc.i4.0 ldelem.i4        ldc.i4 -3 ldstr "ldelem.i4" IS32
  ONE uint32 AT ldc.i4 -3 stelem.i4 ldc.i4.0 ldelem.u4       ldc.i4 -3 ldstr "ldelem.u4" IS32
  ONE int64 AT ldc.i8 -4 stelem.i8 ldc.i4.0 conv.i ldelem.i8 ldc.i8 -4 ldstr "ldelem.i8 at a native int" IS64
  ONE native int AT ldc.i4 -5 stelem.i ldc.i4.0 ldelem.i     ldc.i4 -5 conv.i ldstr "stelem.i of an int32" ISNATIVE
  ONE float32 AT ldc.r8 0.1 stelem.r4 ldc.i4.0 ldelem.r4     ldc.r8 0.10000000149011612 ldstr "stelem.r4 rounds" ISREAL
  ONE float64 AT ldc.r4 0.5 stelem.r8 ldc.i4.0 ldelem.r8     ldc.r8 0.5 ldstr "stelem.r8 of a float32" ISREAL
  ONE uint8 AT ldc.i4.m1 stelem uint8 ldc.i4.0 ldelem uint8  ldc.i4 255 ldstr "ldelem with a type" IS32
  ldc.i4.3 conv.i newarr int32[] ldlen                       ldc.i4.3 conv.i ldstr "ldlen" ISNATIVE
  ONE uint32 isinst int32[] ldnull cgt.un                    ldc.i4.1 ldstr "uint32[] is an int32[]" IS32

  call object[] Strings() call string Describe<object>(!!0[])
                                                  ldstr "only" ldstr "readonly. ldelema skips the type check" ISTEXT
  ONE int32 call string Describe<int32>(!!0[])    ldstr "0" ldstr "readonly. ldelema of a value" ISTEXT
  ldftn void AddressOfTheWrongType()              ldstr "ArrayTypeMismatchException" ldstr "ldelema" THROWS
  ldftn void StoreTheWrongType()                  ldstr "ArrayTypeMismatchException" ldstr "stelem" THROWS
  ldftn void IndexPast32Bits()                    ldstr "IndexOutOfRangeException" ldstr "index 2^32" THROWS
  ldftn void NegativeLength()                     ldstr "OverflowException" ldstr "newarr of -1" THROWS
  ldftn void LengthOfNull()                       ldstr "NullReferenceException" ldstr "ldlen of null" THROWS

  ldc.i4.m1 ldc.i4.3 ldc.i4 10 ldc.i4.2 newobj instance void GRID::.ctor(int32, int32, int32, int32) stloc grid
  ldloc grid ldc.i4.m1 ldc.i4 11 ldc.i4 77 call instance void GRID::Set(int32, int32, int32)
  ldloc grid ldc.i4.1 ldc.i4 10 call instance int32& GRID::Address(int32, int32) ldc.i4 88 stind.i4
  ldloc grid ldc.i4.m1 ldc.i4 11 call instance int32 GRID::Get(int32, int32)
                                                  ldc.i4 77 ldstr "Set and Get within bounds" IS32
  ldloc grid ldc.i4.1 ldc.i4 10 call instance int32 int32[,]::Get(int32, int32)
                                                  ldc.i4 88 ldstr "bounds are no part of the type" IS32
  ldloc grid ldc.i4.1 callvirt instance int32 [System.Runtime]System.Array::GetLowerBound(int32)
                                                  ldc.i4 10 ldstr "GetLowerBound" IS32
  ldc.i4.5 ldc.i4.2 newobj instance void int32[5...6]::.ctor(int32, int32) call string NameOf(object)
                                                  ldstr "Int32[*]" ldstr "one dimension with a bound" ISTEXT
  ldftn void BelowTheBound()                      ldstr "IndexOutOfRangeException" ldstr "below the bound" THROWS
  ldc.i4.2 ldc.i4.3 newobj instance void int32[][]::.ctor(int32, int32) ldc.i4.1 ldelem.ref ldlen conv.i4
                                                  ldc.i4.3 ldstr "the constructor of a jagged array" IS32
  ldc.i4.2 newobj instance void int32[]::.ctor(int32)
  dup ldc.i4.1 ldc.i4 9 call instance void int32[]::Set(int32, int32) ldc.i4.1 call instance int32 int32[]::Get(int32)
                                                  ldc.i4 9 ldstr "a vector's own methods" IS32
  DONE
}
