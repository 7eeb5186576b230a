#include "common.inc"

// check: ^loop guards=0 polls=0
// check: ^loop guards=2 polls=1
.method static void CountedLoopHasAnUncheckedVersion(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i stelem.i4 END_FOR ret
}

// A host may abort application code, so a long run is strip-mined: its poll is in an enclosing loop.
// count: 2 ^loop guards=0 polls=0
.method static void UnboundedCountIsStripMined(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i stelem.i4 END_FOR ret
}

// count: 1 ^loop guards=0 polls=0
.method static void SmallConstantCountIsNotStripMined(int32[] items) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i stelem.i4
  ldloc i ldc.i4.1 add stloc i TEST: ldloc i ldc.i4 100 blt BODY ret
}

// count: 1 ^loop
// not: ^loop .*polls=0
.method static void LoopWithACallIsNotVersioned(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i stelem.i4 ldnull call void Opaque(object) END_FOR ret
}
