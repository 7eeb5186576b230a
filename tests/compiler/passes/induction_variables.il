#include "common.inc"

// check: ^loop guards=0 polls=0
.method static void DecreasingCounterIsCounted(int32[] items, int32 i) {
  FOR ldarg items ldarg i ldarg i stelem.i4
  ldarg i ldc.i4.2 sub starg i TEST: ldarg i ldc.i4.0 bgt BODY ret
}

// check: ^loop guards=0 polls=0
.method static void SecondVariableWithConstantStepIsAffine(int32[] items, int32 count) {
  .locals init (int32 i, int32 index)
  FOR ldarg items ldloc index ldloc i stelem.i4 ldloc index ldc.i4.3 add stloc index END_FOR ret
}

// not: ^loop .*polls=0
.method static void DoublingCounterIsNotCounted(int32[] items, int32 i, int32 count) {
  FOR ldarg items ldarg i ldarg i stelem.i4
  ldarg i ldc.i4.2 mul starg i TEST: ldarg i ldarg count blt BODY ret
}

// not: ^loop .*polls=0
.method static void BoundThatTheLoopMayOverwriteIsNotInvariant(int32& bound, int32& target) {
  .locals init (int32 i)
  FOR ldarg target ldloc i stind.i4
  ldloc i ldc.i4.1 add stloc i TEST: ldloc i ldarg bound ldind.i4 blt BODY ret
}
