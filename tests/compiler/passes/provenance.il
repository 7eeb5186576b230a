#include "common.inc"

// check: launder ptr %s\d+
// check: offset .*is_unbounded
.method static int32 ExposedLocalIsLaundered(native int target) {
  .locals init (int32 number)
  ldloca number ldarg target ldloca number conv.i sub add ldind.i4 ret
}

// check: offset .*is_unbounded
// not: launder
.method static int32 UnexposedLocalIsNotLaundered(int32& start, native int distance) {
  .locals init (int32 number)
  ldloca number ldarg start ldarg distance add ldind.i4 stind.i4 ldloc number ret
}

// not: launder
.method static int32 ConstantOffsetNeedsNoLaundering() {
  .locals init (int64 pair)
  ldloca pair conv.i pop ldloca pair ldc.i4.4 add ldind.i4 ret
}
