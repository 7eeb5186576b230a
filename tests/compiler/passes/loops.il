#include "common.inc"

// not: ^loop
.method static int32 BranchIsNotALoop(int32 number) { ldarg number brfalse ZERO ldc.i4.1 ret ZERO: ldc.i4.0 ret }

// count: 2 ^loop
.method static void NestedLoopsAreSeparate(int32 count) {
  .locals init (int32 i)
  FOR INNER: ldnull call void Opaque(object) ldsfld object Node::global brtrue INNER END_FOR ret
}

// count: 1 ^loop
.method static void BackEdgesToOneHeaderFormOneLoop(int32 first, int32 second) {
  HEADER: ldnull call void Opaque(object) ldarg first brtrue HEADER ldarg second brtrue HEADER ret
}

// not: ^loop
// count: 2 poll
.method static void IrreducibleCycleIsNotALoopButPolls(int32 number) {
  ldarg number brtrue SECOND
  FIRST: ldnull call void Opaque(object)
  SECOND: ldsfld object Node::global brtrue FIRST ret
}
