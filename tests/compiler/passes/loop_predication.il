// The loop without polls is the one that the version test selects. Its guards are the checks that were not proved.
#include "common.inc"

// check: ^loop guards=0 polls=0
.method static void AffineIndexIsProved(int32[] items, int32 stride, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldarg stride mul ldc.i4.5 add ldloc i stelem.i4 END_FOR ret
}

// check: ^loop guards=1 polls=0
// not: ^loop guards=0
.method static void LoadedIndexKeepsItsBoundsCheck(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldarg items ldloc i ldelem.i4 ldloc i stelem.i4 END_FOR ret
}

// check: ^loop guards=1 polls=0
// not: ^loop guards=0
.method static void QuadraticIndexKeepsItsBoundsCheck(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i mul ldloc i stelem.i4 END_FOR ret
}

// not: ^loop guards=0
.method static void ConditionalAccessKeepsItsChecks(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldloc i brfalse SKIP ldarg items ldloc i ldc.i4.1 sub ldloc i stelem.i4 SKIP: END_FOR ret
}
