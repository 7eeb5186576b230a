// The shape of the stack, and the kinds that instructions take.
#include "common.inc"

.method static int32 Add() { ldc.i4.1 ldc.i4.2 add ret }
.method static int32 Underflow()
{
  ldc.i4.1
  add  // malformed: the stack is empty
  ret
}
.method static void LeftOver()
{
  ldc.i4.1
  ret  // malformed: the stack is not empty at ret
}
.method static void FallsOff()
{
  nop  // malformed: control falls through the end of the method
}
.method static void NoSuchLocal()
{
  ldloc.0  // malformed: there is no local 0
  pop ret
}
.method static void IntoAnOperand()
{
  br.s 1  // malformed: no instruction starts at IL_0003
  ldc.i4 0 pop ret
}

.method static void Fits() { .maxstack 2 ldc.i4.1 dup pop pop ret }
.method static void Overflows()
{
  .maxstack 1 .locals init (int32) ldc.i4.1
  dup  // max-stack: the stack exceeds its declared maxstack of 1
  pop pop ret
}

.method static native int MixedWords(native int) { ldarg.0 ldc.i4.1 add ret }
.method static int64 MixedWidths(int64)
{
  ldarg.0 ldc.i4.1
  add  // stack-kind: expected int64, found int32
  ret
}
.method static void MixedFloats()
{
  ldc.r8 1 ldc.i4.1
  add  // malformed: float64 and int32 cannot be combined
  pop ret
}
.method static int64 Shift(int64) { ldarg.0 ldc.i4.1 shl ret }
.method static int64 LongShift(int64)
{
  ldarg.0 dup
  shl  // stack-kind: expected int32 or native int, found int64
  ret
}
.method static bool NotNull(object) { ldarg.0 ldnull cgt.un ret }
.method static bool Ordered(object)
{
  ldarg.0 ldnull
  clt  // stack-kind: clt cannot compare object and null
  ret
}
.method static int32 FloatAsInteger()
{
  ldc.r8 1
  ret  // stack-kind: expected int32, found float
}

.method static object Widened(string) { ldarg.0 ret }
.method static string Narrowed(object)
{
  ldarg.0
  ret  // type-mismatch: expected string, found object
}
.method static string Forged()
{
  ldc.i4.1
  ret  // type-mismatch: expected string, found int32
}
.method static uint32& SameStorage(int32&) { ldarg.0 ret }
.method static object& Covariant(string&)
{
  ldarg.0
  ret  // type-mismatch: expected object&, found string&
}
.method static object Boxed<T>(!!T) { ldarg.0 box !!T ret }
.method static object Unboxed<T>(!!T)
{
  ldarg.0
  ret  // stack-kind: expected object, found T
}

// The two have no common base but object, and share an interface.
.method static class [System.Runtime]System.IComparable Merged(bool)
{
  ldstr "" ldarg.0 brtrue Join pop ldc.i4.1 box int32 Join: ret
}
.method static string MergedAndNarrowed(bool)
{
  ldstr "" ldarg.0 brtrue Join pop ldc.i4.1 box int32
  Join: ret  // type-mismatch: expected string, found boxed int32 or string
}
.method static void DepthsDiffer(bool)
{
  ldarg.0 brtrue Join
  ldc.i4.1  // malformed: paths meet with 1 and 0 values on the stack
  Join: ret
}
.method static void KindsDiffer(bool)
{
  ldnull ldarg.0 brtrue Join pop
  ldc.i4.1  // stack-kind: expected null, found int32 at the merge point IL_0009
  Join: pop ret
}
.method static void ChangesInALoop(object)
{
  ldstr "" Again:
  callvirt instance string string::Trim()  // type-mismatch: expected string, found object or string
  pop ldarg.0 br Again
}

.method static void Initialized() { .locals init (object) ret }
.method static void Uninitialized()
{
  .locals (object)
  ret  // init-locals: the locals are not initialised
}

.method static int32 Volatile(int32&) { ldarg.0 volatile. ldind.i4 ret }
.method static void MisplacedPrefix()
{
  volatile. nop  // malformed: volatile. cannot stand before nop
  ret
}
.method static void Found() { ldnull isinst [System.Runtime]System.Version pop ret }
.method static void Missing()
{
  ldnull
  isinst [System.Runtime]System.Absent  // load: Could not load type 'System.Absent' from assembly 'System.Runtime'.
  pop ret
}
