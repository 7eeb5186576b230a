// What C# emits for stackalloc, constant data and inline arrays, and near misses of each.
#include "common.inc"

#define NEW_SPAN "newobj instance void valuetype [System.Runtime]System.Span`1<int32>::.ctor(void*, int32)"

.method static void Fixed()
{
  .zeroinit ldc.i4.8 conv.u localloc dup ldc.i4.4 add ldc.i4.7 stind.i4 ldc.i4.2 NEW_SPAN pop ret
}
.method static void TooLong()
{
  .zeroinit ldc.i4.8 conv.u localloc ldc.i4.3
  NEW_SPAN  // bounds: the System.Span`1<int32> is not known to fit in its memory
  pop ret
}
.method static void StoresPast()
{
  .zeroinit ldc.i4.8 conv.u localloc dup ldc.i4.5 add ldc.i4.7
  stind.i4  // bounds: the int32 is not known to fit in the memory of localloc
  ldc.i4.2 NEW_SPAN pop ret
}
.method static void Dirty()
{
  ldc.i4.8 conv.u
  localloc  // init-locals: the memory of localloc is not initialised
  ldc.i4.2 NEW_SPAN pop ret
}
.method static void Bare()
{
  .zeroinit ldc.i4.8
  localloc  // unchecked: localloc can be verified only if its memory is passed directly to a span constructor
  pop ret
}
.method static SPAN Escapes()
{
  .zeroinit ldc.i4.8 conv.u localloc ldc.i4.2 NEW_SPAN
  ret  // lifetime: the System.Span`1<int32> that is returned may refer to this method's frame, or is scoped
}
.method static void Counted(int32) { .zeroinit ldarg.0 conv.u ldc.i4.4 mul.ovf.un localloc ldarg.0 NEW_SPAN pop ret }
.method static void OtherCount(int32, int32)
{
  .zeroinit ldarg.0 conv.u ldc.i4.4 mul.ovf.un localloc ldarg.1
  NEW_SPAN  // bounds: the System.Span`1<int32> is not known to fit in its memory
  pop ret
}
.method static void OtherUnit(int32)
{
  .zeroinit ldarg.0 conv.u ldc.i4.2 mul.ovf.un localloc ldarg.0
  NEW_SPAN  // bounds: the System.Span`1<int32> is not known to fit in its memory
  pop ret
}
.method static void Fills()
{
  .zeroinit ldc.i4.8 conv.u localloc dup ldc.i4.1 ldc.i4.8 initblk ldc.i4.2 NEW_SPAN pop ret
}
.method static void FillsPast()
{
  .zeroinit ldc.i4.8 conv.u localloc dup ldc.i4.1 ldc.i4 9
  initblk  // bounds: initblk is not known to stay within its memory
  ldc.i4.2 NEW_SPAN pop ret
}
.method static void FillsAnything(int32&)
{
  ldarg.0 ldc.i4.1 ldc.i4.4
  initblk  // unchecked: initblk cannot be verified
  ret
}
.method static void MayWrap<valuetype T>()
{
  .zeroinit ldc.i4 100000 sizeof !!T mul conv.u localloc ldc.i4 100000
  newobj instance void valuetype [System.Runtime]System.Span`1<!!T>::.ctor(void*, int32)  // bounds: the System.Span`1<T> is not known to fit in its memory
  pop ret
}
.class sealed Handle extends STRUCT { .field private void* address }
.method static void Forges()
{
  .zeroinit ldc.i4.8 conv.u localloc dup ldc.i8 1 stind.i8 ldc.i4.1
  newobj instance void valuetype [System.Runtime]System.Span`1<valuetype Handle>::.ctor(void*, int32)  // type-mismatch: a Handle cannot be made from raw bytes
  pop ret
}

.data Text = int32(0x00636261)
.field static initonly int32 text at Text
.method static BYTES Data() { ldsflda int32 text ldc.i4.4 newobj instance void BYTES::.ctor(void*, int32) ret }
.method static BYTES PastData()
{
  ldsflda int32 text ldc.i4.5
  newobj instance void BYTES::.ctor(void*, int32)  // bounds: the System.ReadOnlySpan`1<uint8> is not known to fit in its memory
  ret
}
.method static SPAN WritableData()
{
  ldsflda int32 text ldc.i4.1
  NEW_SPAN  // read-only: a read-only int32& is used where it could be written through
  ret
}

.class sealed Four extends STRUCT
{
  .custom instance void [System.Runtime]System.Runtime.CompilerServices.InlineArrayAttribute::.ctor(int32) =
  {
    int32(4)
  }
  .field int32 first
}
.method assembly static !!E& AnyName<B, E>(!!B&, int32)
{
  ldarg.0 call !!1& UNSAFE::As<!!B, !!E>(!!0&)
  ldarg.1 call !!0& UNSAFE::Add<!!E>(!!0&, int32) ret
}
#define AT "call !!1& AnyName<valuetype Four, int32>(!!0&, int32)"

.method static int32& Last(valuetype Four&) { ldarg.0 ldc.i4.3 AT ret }
.method static int32& Past(valuetype Four&)
{
  ldarg.0 ldc.i4.4
  AT  // bounds: expected a number from 0 to 3, found 4
  ret
}
.method static int32& Anywhere(valuetype Four&, int32)
{
  ldarg.0 ldarg.1
  AT  // bounds: expected a number from 0 to 3, found any int32
  ret
}
.method static int32& OfALocal(valuetype Four)
{
  ldarga 0 ldc.i4.0 AT
  ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
}
.method static string& OtherElement(valuetype Four&)
{
  ldarg.0 ldc.i4.0
  call !!1& AnyName<valuetype Four, string>(!!0&, int32)  // bounds: expected an inline array of string, found Four
  ret
}
.method static void Pointed()
{
  ldftn !!1& AnyName<int32, string>(!!0&, int32)  // bounds: <Module>::AnyName<int32, string>(int32&, int32) checks no bounds, so it must be called directly
  pop ret
}
.method static void Each(valuetype Four&)
{
  .locals init (int32) ldc.i4.0 stloc.0 br Test
  Body: ldarg.0 ldloc.0 AT pop ldloc.0 ldc.i4.1 add stloc.0
  Test: ldloc.0 ldc.i4.4 blt Body ret
}
.method static void OneTooMany(valuetype Four&)
{
  .locals init (int32) ldc.i4.0 stloc.0 br Test
  Body: ldarg.0 ldloc.0
  AT  // bounds: expected a number from 0 to 3, found any int32
  pop ldloc.0 ldc.i4.1 add stloc.0
  Test: ldloc.0 ldc.i4.5 blt Body ret
}
.method static void FromBelow(valuetype Four&)
{
  .locals init (int32) ldc.i4.m1 stloc.0 br Test
  Body: ldarg.0 ldloc.0
  AT  // bounds: expected a number from 0 to 3, found any int32
  pop ldloc.0 ldc.i4.1 add stloc.0
  Test: ldloc.0 ldc.i4.4 blt Body ret
}
.method static void Tampered(valuetype Four&)
{
  .locals init (int32) ldc.i4.0 stloc.0 br Test
  Body: ldloca 0 ldc.i4 9 stind.i4 ldarg.0 ldloc.0
  AT  // bounds: expected a number from 0 to 3, found any int32
  pop
  Test: ldloc.0 ldc.i4.4 blt Body ret
}

.class '<PrivateImplementationDetails>' extends OBJECT
{
  .method assembly static !!E& InlineArrayFirstElementRef<B, E>(!!B&)
  {
    nop ldarg.0
    call !!1& UNSAFE::As<!!B, !!E>(!!0&)  // unsafe-api: System.Runtime.CompilerServices.Unsafe::As<B, E>(B&) is unsafe or native
    ret
  }
}
