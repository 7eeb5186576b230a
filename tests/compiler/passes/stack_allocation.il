#include "common.inc"

// check: store .*%s\d+ .*type Node
// not: allocate
.method static int32 LocalObjectIsInTheFrame() {
  newobj instance void Node::.ctor() ldfld int32 Node::number ret
}

// not: allocate
.method static int32 LocalBoxIsInTheFrame(int32 number) { ldarg number box INT32 unbox.any INT32 ret }

// not: allocate
.method static int32 ShortArrayIsInTheFrame() { ldc.i4.4 newarr INT32 ldc.i4.1 ldelem.i4 ret }

// count: 1 call .*allocate
.method static int32 LongArrayIsInTheHeap() { ldc.i4 1000 newarr INT32 ldc.i4.1 ldelem.i4 ret }

// count: 1 call .*allocate
.method static int32 ArrayOfUnknownLengthIsInTheHeap(int32 count) { ldarg count newarr INT32 ldc.i4.1 ldelem.i4 ret }

// Programs allocate such objects to trigger a collection.
// count: 1 call .*allocate
.method static void UnreadObjectIsInTheHeap() { ldc.i4.4 newarr INT32 pop ret }

// not: allocate
.method static void ObjectOfOneIterationIsInTheFrame(int32 count) {
  .locals init (int32 i, int32 number)
  FOR newobj instance void Node::.ctor() ldfld int32 Node::number stloc number END_FOR ret
}

// count: 1 call .*allocate
.method static void ObjectUsedInTheNextIterationIsInTheHeap(int32 count) {
  .locals init (int32 i, class Node previous, class Node current)
  FOR
    newobj instance void Node::.ctor() stloc current
    ldloc current ldloc previous ldfld int32 Node::number stfld int32 Node::number
    ldloc current stloc previous
  END_FOR ret
}
