// Every object here is read, so only an escape keeps it in the heap.
#include "common.inc"

// count: 1 call .*allocate
.method static object ResultEscapes() { newobj instance void Node::.ctor() dup ldfld int32 Node::number pop ret }

// count: 1 call .*allocate
.method static int32 ArgumentEscapes() {
  newobj instance void Node::.ctor() dup call void Opaque(object) ldfld int32 Node::number ret
}

// count: 1 call .*allocate
.method static int32 ObjectInStaticFieldEscapes() {
  newobj instance void Node::.ctor() dup stsfld object Node::global ldfld int32 Node::number ret
}

// not: allocate
.method static int32 FieldOfLocalObjectDoesNotEscape() {
  .locals init (class Node outer, class Node inner)
  newobj instance void Node::.ctor() stloc outer newobj instance void Node::.ctor() stloc inner
  ldloc outer ldloc inner stfld object Node::next
  ldloc outer ldfld int32 Node::number ldloc inner ldfld int32 Node::number add ret
}

// count: 2 call .*allocate
.method static int32 FieldOfEscapingObjectEscapes() {
  .locals init (class Node outer, class Node inner)
  newobj instance void Node::.ctor() stloc outer newobj instance void Node::.ctor() stloc inner
  ldloc outer ldloc inner stfld object Node::next
  ldloc outer call void Opaque(object)
  ldloc outer ldfld int32 Node::number ldloc inner ldfld int32 Node::number add ret
}

// count: 1 call .*allocate
.method static int32 LoadedFieldEscapesWithoutItsContainer() {
  .locals init (class Node outer, class Node inner)
  newobj instance void Node::.ctor() stloc outer newobj instance void Node::.ctor() stloc inner
  ldloc outer ldloc inner stfld object Node::next
  ldloc outer ldfld object Node::next call void Opaque(object)
  ldloc inner ldfld int32 Node::number ret
}
