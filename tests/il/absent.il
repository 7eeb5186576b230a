// An optional dependency: a class works though its fields and signatures name types of an assembly that is absent.
#include "checks.inc"

#define NEW ".method public instance void .ctor() { ret }"
#define THING "class [Optional]Optional.Thing"
#define ACTION "class [System.Runtime]System.Action`1<THING>"

.class Holds
{
  NEW
  .field public THING one
  .field public valuetype [Optional]Optional.Value[] many
  .field public int32 number
  .field public static ACTION cached
  .field public static int32 count
}

.class interface abstract IUses`1<T>
{
  .method public newslot abstract virtual instance int32 Use(THING) { }
  .method public newslot abstract virtual instance int32 Use(!T) { }
}
.class Base`1<T>
{
  .method public newslot virtual instance int32 Use(ACTION, !T) { ldc.i4.1 ret }
  .method public newslot virtual instance int32 Use(int32, !T) { ldc.i4.2 ret }
}
.class Heir extends class Base`1<string> implements class IUses`1<int32>
{
  NEW
  .method public virtual instance int32 Use(ACTION, string) { ldc.i4.3 ret }
  .method public virtual instance int32 Use(int32, string) { ldc.i4.4 ret }
  .method private newslot virtual final instance int32 Explicit(THING)
  {
    .override method instance int32 class IUses`1<int32>::Use(THING) ldc.i4.5 ret
  }
  .method public newslot virtual instance int32 Use(int32) { ldc.i4.6 ret }
}

.method static void Makes() { newobj void [Optional]Optional.Thing::.ctor() pop ret }

.method static int32 Main()
{
  .entrypoint
  newobj void Holds::.ctor() ldfld int32 Holds::number ldc.i4.0 ldstr "a field" IS32
  ldsfld int32 Holds::count ldc.i4.0 ldstr "a static" IS32
  newobj void Heir::.ctor() ldc.i4.0 ldnull callvirt int32 class Base`1<string>::Use(int32, !0) ldc.i4.4 ldstr "an override" IS32
  newobj void Heir::.ctor() ldc.i4.0 callvirt int32 class IUses`1<int32>::Use(!0) ldc.i4.6 ldstr "an interface" IS32
  ldftn void Makes() ldstr "FileNotFoundException" ldstr "the type itself" THROWS
  DONE
}
