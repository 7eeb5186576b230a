// How control enters and leaves exception regions.
#include "common.inc"

.method static void Leaves() { .try { leave Done } finally { endfinally } Done: ret }
.method static void BranchesOut()
{
  .try {
  br Done  // malformed: br goes out of a try block
  } finally { endfinally } Done: ret
}
.method static void FallsOut()
{
  .try {
  nop  // malformed: control falls out of a try block
  } finally { endfinally } ret
}
.method static void Returns()
{
  .try {
  ret  // malformed: ret stands in a try block
  } finally { endfinally }
}
.method static void LeavesFinally()
{
  .try { leave Done } finally {
  leave Done  // malformed: leave goes out of a finally handler
  } Done: ret
}

.method static void EntersAtTheStart() { br Start .try { Start: leave Done } fault { endfinally } Done: ret }
.method static void EntersLater()
{
  br Later  // malformed: br goes into the middle of a try block
  .try { nop Later: leave Done } fault { endfinally } Done: ret
}
.method static void Resumes() { .try { nop Later: leave Done } catch OBJECT { leave Later } Done: ret }
.method static void EntersLoaded()
{
  ldc.i4.1 .try {
  pop  // malformed: the stack is not empty at the start of a try block
  leave Done } fault { endfinally } Done: ret
}

.method static void Rethrows() { .try { leave Done } catch OBJECT { rethrow } Done: ret }
.method static void RethrowsInFinally()
{
  .try { leave Done } finally {
  rethrow  // malformed: rethrow stands outside a catch handler
  } Done: ret
}
.method static void EndsNothing()
{
  endfinally  // malformed: endfinally stands outside a finally or fault handler
}
.method static void Filters() { .try { leave Done } filter { pop ldc.i4.1 endfilter } { leave Done } Done: ret }
.method static void FiltersByObject()
{
  .try { leave Done } filter {
  endfilter  // stack-kind: expected int32, found object
  } { leave Done } Done: ret
}
.method static void AllocatesInAHandler()
{
  .try { leave Done } fault { ldc.i4.1
  localloc  // malformed: localloc stands in a fault handler
  pop endfinally } Done: ret
}

.method static void Nested()
{
  A: nop B: leave E C: endfinally D: endfinally E: ret
  .try B to C fault handler C to D
  .try A to D fault handler D to E
}
.method static void Overlapping()
{
  A: nop
  B: leave E  // malformed: a try block overlaps a try block
  C: endfinally D: endfinally E: ret
  .try A to C fault handler C to D
  .try B to D fault handler D to E
}
