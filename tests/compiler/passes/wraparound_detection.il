// A `keep_alive` in the unchecked version of a loop prevents its vectorisation.
#include "common.inc"

// check: ^loop .*polls=0 keep_alives=1
// not: ^loop .*polls=0 keep_alives=0
.method static void MaskedIndexMayWrap(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldc.i4.7 and ldloc i stelem.i4 END_FOR ret
}

// check: ^loop .*polls=0 keep_alives=1
// not: ^loop .*polls=0 keep_alives=0
.method static void NarrowedIndexMayWrap(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i conv.u1 ldloc i stelem.i4 END_FOR ret
}

// check: ^loop .*polls=0 keep_alives=0
// not: ^loop .*polls=0 keep_alives=1
.method static void MaskedValueDoesNotAffectTheAddress(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i ldc.i4.7 and stelem.i4 END_FOR ret
}
