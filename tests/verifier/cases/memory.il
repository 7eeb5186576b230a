// Addresses, fields, arrays and boxes.
#include "common.inc"

.class Box extends OBJECT
{
  .field public int32 open
  .field private int32 hidden
  .field family int32 inherited
  .field public initonly int32 fixed
  .field public static literal int32 Constant = int32(1)
  .method public specialname rtspecialname instance void .ctor()
  {
    ldarg.0 call instance void OBJECT::.ctor()
    ldarg.0 ldc.i4.1 stfld int32 Box::fixed ret
  }
  .method instance void Change()
  {
    ldarg.0 ldc.i4.1
    stfld int32 Box::fixed  // init-only: Box::fixed is initonly, and is written outside its constructor
    ret
  }
  .class nested private Inner extends OBJECT
  {
    .method static int32 Peek(class Box) { ldarg.0 ldfld int32 Box::hidden ret }
  }
}
.class Crate extends Box
{
  .method static int32 Own(class Crate) { ldarg.0 ldfld int32 Box::inherited ret }
  .method static int32 Sibling(class Box)
  {
    ldarg.0
    ldfld int32 Box::inherited  // access: Box::inherited is not accessible
    ret
  }
}

.method static int32 Open(class Box) { ldarg.0 ldfld int32 Box::open ret }
.method static int32 Hidden(class Box)
{
  ldarg.0
  ldfld int32 Box::hidden  // access: Box::hidden is not accessible
  ret
}
.method static void HiddenType()
{
  ldnull
  isinst class Box/Inner[]  // access: the type Box+Inner[] is not accessible
  pop ret
}
.method static int32 WrongOwner(string)
{
  ldarg.0
  ldfld int32 Box::open  // type-mismatch: expected Box, found string
  ret
}
.method static int32 Literal()
{
  ldsfld int32 Box::Constant  // operand: Box::Constant is a constant, and has no storage
  ret
}

.method static int32 ReadsFixed(class Box) { ldarg.0 ldflda int32 Box::fixed ldind.i4 ret }
.method static void WritesFixed(class Box)
{
  ldarg.0 ldflda int32 Box::fixed ldc.i4.1
  stind.i4  // read-only: a read-only int32& is used where it could be written through
  ret
}
#define PAIR "valuetype [System.Runtime]System.ValueTuple`2<int32, int32>"
.method static void WritesInBox(object) { ldarg.0 unbox PAIR ldc.i4.1 stfld !0 PAIR::Item1 ret }
.method static void OverwritesBox(object)
{
  ldarg.0 unbox int32 ldc.i4.1
  stind.i4  // read-only: a read-only int32& is used where it could be written through
  ret
}
.method static void TakesIn(int32&) { .param [1] READ_ONLY ret }
.method static void TakesRef(int32&) { ret }
.method static void BreaksIn(int32&)
{
  .param [1] READ_ONLY ldarg.0
  initobj int32  // read-only: a read-only int32& is used where it could be written through
  ret
}
.method static void LendsAsIn(class Box) { ldarg.0 ldflda int32 Box::fixed call void TakesIn(int32&) ret }
.method static void LendsAsRef(class Box)
{
  .locals init (int32&) ldarg.0 ldflda int32 Box::fixed stloc.0 ldloc.0
  call void TakesRef(int32&)  // read-only: a read-only int32& is used where it could be written through
  ret
}

.method static int32 Load(int32&) { ldarg.0 ldind.u4 ret }
.method static int64 LoadMore(int32&)
{
  ldarg.0
  ldind.i8  // type-mismatch: expected int64&, found int32&
  ret
}
.method static int32 LoadRaw(native int)
{
  ldarg.0
  ldind.i4  // pointer: expected int32&, found native int
  ret
}
.method static void Move(int32&)
{
  ldarg.0 ldc.i4.4
  add  // pointer: arithmetic on a managed pointer cannot be verified
  pop ret
}
.method static void Leak(int32&)
{
  ldarg.0
  conv.u  // pointer: converting int32& to a number cannot be verified
  pop ret
}
.method static int32* Forge()
{
  ldc.i4.1 conv.u
  ret  // pointer: the unmanaged pointer int32* cannot be verified
}
.method static void Store(string&) { ldarg.0 ldnull stind.ref ret }
.method static void StoreAny(string&, object)
{
  ldarg.0 ldarg.1
  stobj object  // type-mismatch: expected object&, found string&
  ret
}

.method static string Element(string[]) { ldarg.0 ldc.i4.0 ldelem.ref ret }
.method static object NumberAsObject(int64[])
{
  ldarg.0 ldc.i4.0
  ldelem.ref  // type-mismatch: expected object[], found int64[]
  ret
}
.method static void CheckedWhenRun(string[], object) { ldarg.0 ldc.i4.0 ldarg.1 stelem.ref ret }
.method static native int NotAVector(int32[,])
{
  ldarg.0
  ldlen  // type-mismatch: expected an array, found int32[,]
  ret
}
.method static void Checked(object[]) { ldarg.0 ldc.i4.0 ldelema object ldnull stind.ref ret }
.method static void Unchecked(object[])
{
  ldarg.0 ldc.i4.0 readonly. ldelema object ldnull
  stind.ref  // read-only: a read-only object& is used where it could be written through
  ret
}

.method static bool TestsSpan(SPAN) { ldarg.0 box SPAN ldnull cgt.un ret }
.method static object BoxesSpan(SPAN)
{
  ldarg.0
  box SPAN  // operand: the ref struct System.Span`1<int32> cannot be boxed
  ret
}

// `U` may be `object`, and then `T` may be a number.
.method static object[] Covariant<([System.Runtime]System.Exception) U, (!!U) T>(!!T[]) { ldarg.0 ret }
.method static object[] Forges<class U, (!!U) T>(!!T[])
{
  ldarg.0
  ret  // type-mismatch: expected object[], found T[]
}
