#include "common.inc"

// not: poll
.method static int32 LeafHasNoPoll(int32 number) { ldarg number ldc.i4.1 add ret }

// check: poll .*is_prologue
// check: call .*Opaque
.method static void CallerKeepsItsProloguePoll() { ldnull call void Opaque(object) ret }

// check: call .*Opaque
// check: poll
// check: jump
.method static void LoopPollsOnItsBackEdge(int32 count) {
  .locals init (int32 i)
  FOR ldnull call void Opaque(object) END_FOR ret
}

// check: keep_alive
.method static void PollingLoopKeepsItsArrayAlive(int32[] items, int32 count) {
  .locals init (int32 i)
  FOR ldarg items ldloc i ldloc i stelem.i4 ldnull call void Opaque(object) END_FOR ret
}

// not: keep_alive
.method static int32 IndexingOutsideALoopNeedsNoKeepAlive(int32[] items, int32 i) { ldarg items ldarg i ldelem.i4 ret }
