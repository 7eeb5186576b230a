// jmp, tail calls, calls through pointers, and overrides that go by token and not by name.
#include "checks.inc"

#define CONSTRUCTOR ".method public void .ctor() { ldarg.0 call instance void .base::.ctor() ret }"

.class interface abstract IShape
{
  .method public abstract virtual int32 Sides() {}
  .method public abstract virtual int32 Corners() {}
}
.class Base implements IShape
{
  CONSTRUCTOR
  .method public virtual newslot string Name() { ldstr "base" ret }
  .method public virtual newslot string Other() { ldstr "other" ret }
  .method public virtual newslot string Kind<T>() { ldstr "none" ret }
  .method private virtual newslot final int32 Count() { .override IShape::Sides .override IShape::Corners ldc.i4.4 ret }
  .method public int32 Plain(int32 x) { ldarg x ldc.i4.1 add ret }
  .method public int32 JumpToPlain(int32 x) { jmp instance int32 Base::Plain(int32) }
}
.class Derived extends Base
{
  CONSTRUCTOR
  .override Base::Name with instance string Derived::Renamed()
  .method public virtual newslot string Renamed() { ldstr "renamed" ret }
  .method public virtual newslot string Other() { ldstr "hidden" ret }
  .method public virtual string Kind<T>()
  {
    ldc.i4.0 newarr !!T call string NameOf(object) ret
  }
}
// Overriding Renamed overrides Name as well.
.class Leaf extends Derived
{
  CONSTRUCTOR
  .method public virtual string Renamed() { ldstr "leaf" ret }
}
.class sequential sealed Counter extends [System.Runtime]System.ValueType implements IShape
{
  .field public int32 count
  .method public virtual int32 Sides() { ldarg.0 dup ldfld int32 .this::count ldc.i4.1 add stfld int32 .this::count ldc.i4.0 ret }
  .method public virtual int32 Corners() { ldarg.0 ldfld int32 .this::count ret }
}
.class sequential sealed Big extends [System.Runtime]System.ValueType
{
  .field public int64 a
  .field public int64 b
  .field public int64 c
  .field public string text
}

.method static int64 Mix(int32 a, float64 b, valuetype Big big) { ldarg a conv.i8 ldarg b conv.i8 add ldarg big ldfld int64 Big::c add ret }
.method static int64 JumpToMix(int32 a, float64 b, valuetype Big big)
{
  ldarg a ldc.i4 100 mul starg a
  jmp int64 Mix(int32, float64, valuetype Big)
}

// These would overflow any stack if their frames stayed.
.method static int32 JumpDown(int32 n) { ldarg n brtrue More ldc.i4.7 ret More: jmp int32 JumpBack(int32) }
.method static int32 JumpBack(int32 n) { ldarg n ldc.i4.1 sub starg n jmp int32 JumpDown(int32) }
.method static int32 Few(int32 n)
{
  .maxstack 10
  ldarg n brtrue More ldc.i4.8 ret
More:
  ldarg n ldc.i4.1 dup dup dup dup dup dup dup dup
  tail. call int32 Many(int32, int32, int32, int32, int32, int32, int32, int32, int32, int32)
  ret
}
.method static int32 Many(int32 n, int32, int32, int32, int32, int32, int32, int32, int32, int32 last)
{
  ldarg n ldarg last sub ldftn int32 Few(int32) tail. calli int32(int32) ret
}
.method static valuetype Big Accumulate(valuetype Big big, int32 n)
{
  ldarg n brtrue More ldarg big ret
More:
  ldarga big ldflda int64 Big::c dup ldind.i8 ldc.i8 1 add stind.i8
  ldarg big ldarg n ldc.i4.1 sub tail. call valuetype Big Accumulate(valuetype Big, int32) ret
}
.method static string TailName(class Base target) { ldarg target tail. callvirt instance string Base::Name() ret }

.method static int32 Overloaded() { ldc.i4.1 ret }
.method static int64 Overloaded() { ldc.i8 2 ret }
.method static int32 modopt([System.Runtime]System.Runtime.CompilerServices.IsLong) Overloaded() { ldc.i4.3 ret }
.method static pinvokeimpl("libc" as "abs" cdecl) int32 Absolute(int32) preservesig {}
.method static int32 Twice(int32 x)
{
  .custom instance void [System.Runtime.InteropServices]System.Runtime.InteropServices.UnmanagedCallersOnlyAttribute::.ctor() = {}
  ldarg x dup add ret
}
.method static void VirtualCallOnNull() { ldnull ldc.i4.0 callvirt instance int32 Base::Plain(int32) pop ret }

#define LEAF "newobj instance void Leaf::.ctor()"

.method static int32 Main()
{
  .entrypoint
  .locals init (valuetype Big big, valuetype Counter counter, class Base held, method int32 *(int32) pointer)
  break
  ldloca big ldc.i8 3 stfld int64 Big::c
  ldc.i4.1 ldc.r8 20.0 ldloc big call int64 JumpToMix(int32, float64, valuetype Big)
                                                  ldc.i8 123 ldstr "jmp passes the arguments as they are now" IS64
  LEAF ldc.i4.1 call instance int32 Base::JumpToPlain(int32)
                                                  ldc.i4.2 ldstr "jmp with this" IS32
  ldc.i4 2000000 call int32 JumpDown(int32)       ldc.i4.7 ldstr "jmp keeps no frame" IS32
  ldc.i4 2000000 call int32 Few(int32)            ldc.i4.8 ldstr "tail. call and calli, to more arguments and fewer" IS32
  ldloc big ldc.i4 1000000 call valuetype Big Accumulate(valuetype Big, int32) ldfld int64 Big::c
                                                  ldc.i8 1000003 ldstr "tail. with a large struct both ways" IS64
  LEAF call string TailName(class Base)           ldstr "leaf" ldstr "tail. callvirt" ISTEXT

  ldftn int32 Few(int32) stloc pointer ldc.i4.0 ldloc pointer calli int32(int32)
                                                  ldc.i4.8 ldstr "calli through a typed pointer" IS32
  LEAF dup ldvirtftn instance string Base::Name() calli instance string()
                                                  ldstr "leaf" ldstr "ldvirtftn" ISTEXT
  LEAF ldftn instance string Base::Name() calli instance explicit string(class Base)
                                                  ldstr "base" ldstr "calli with an explicit this" ISTEXT
  LEAF dup ldvirtftn instance int32 IShape::Sides() calli instance int32()
                                                  ldc.i4.4 ldstr "ldvirtftn of an interface method" IS32
  LEAF dup ldvirtftn instance string Base::Kind<int16>() calli instance string()
                                                  ldstr "Int16[]" ldstr "ldvirtftn of a generic method" ISTEXT
  ldc.i4 21 ldftn int32 Twice(int32) calli unmanaged cdecl int32(int32)
                                                  ldc.i4 42 ldstr "calli unmanaged" IS32
  ldc.i4 -6 call int32 Absolute(int32)            ldc.i4.6 ldstr "a global P/Invoke" IS32

  newobj instance void Derived::.ctor() callvirt instance string Base::Name()
                                                  ldstr "renamed" ldstr "an override of another name" ISTEXT
  LEAF callvirt instance string Base::Other()     ldstr "other" ldstr "newslot hides" ISTEXT
  LEAF call instance string Base::Name()          ldstr "base" ldstr "call does not dispatch" ISTEXT
  LEAF callvirt instance int32 IShape::Corners()  ldc.i4.4 ldstr "one body for two slots" IS32
  LEAF callvirt instance string Leaf::Name()      ldstr "leaf" ldstr "a method named through a subclass" ISTEXT
  ldnull ldc.i4.4 call instance int32 Base::Plain(int32)
                                                  ldc.i4.5 ldstr "call with a null this" IS32
  ldftn void VirtualCallOnNull()                  ldstr "NullReferenceException" ldstr "callvirt with a null this" THROWS
  ldloca counter constrained. Counter callvirt instance int32 IShape::Sides() pop
  ldloc counter ldfld int32 Counter::count        ldc.i4.1 ldstr "constrained. does not copy" IS32
  ldloca counter constrained. Counter callvirt instance string [System.Runtime]System.Object::ToString()
                                                  ldstr "Counter" ldstr "constrained. boxes for an inherited method" ISTEXT
  LEAF stloc held ldloca held constrained. Base callvirt instance string Base::Name()
                                                  ldstr "leaf" ldstr "constrained. on a reference" ISTEXT
  call int32 Overloaded() call int64 Overloaded() conv.i4 ldc.i4 10 mul add
  call int32 modopt([System.Runtime]System.Runtime.CompilerServices.IsLong) Overloaded() ldc.i4 100 mul add
                                                  ldc.i4 321 ldstr "overloads by result and by modifier" IS32
  DONE
}
