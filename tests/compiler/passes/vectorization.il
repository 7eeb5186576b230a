#include "common.inc"

// check: load i32 .*is_shared is_vectorizable
// check: store .*is_shared is_vectorizable
.method static void IntegerAccessesAreRelaxed(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldarg items ldloc i ldelem.i4 neg stelem.i4 END_FOR ret
}

// check: load i8 .*element is_vectorizable
.method static int32 WidenedLoadWithOneUseIsNotShared(uint8[] items, int32 count) {
  .locals init (int32 i, int32 sum)
  FOR ldloc sum ldarg items ldloc i ldelem.u1 add stloc sum END_FOR ldloc sum ret
}

// check: ^loop guards=0 polls=0
// not: is_vectorizable
.method static object ReferenceLoadStaysAtomic(object[] items, int32 count) {
  .locals init (int32 i, object last)
  FOR ldarg items ldloc i ldelem.ref stloc last END_FOR ldloc last ret
}

// check: store .*is_shared
// not: is_vectorizable
.method static void AccessOutsideALoopStaysAtomic(int32[] items) { ldarg items ldc.i4.0 dup stelem.i4 ret }
