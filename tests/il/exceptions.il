// Fault handlers, filters, regions out of order, and throwing what is no Exception.
#include "checks.inc"

.field static string trail
.method static void Mark(string step)
{
  ldsfld string trail ldarg step call string [System.Runtime]System.String::Concat(string, string) stsfld string trail ret
}
.method static string Trail() { ldsfld string trail ldnull stsfld string trail ret }
#define MARK "call void Mark(string)"
#define TRAIL "call string Trail()"
#define FAIL "newobj instance void [System.Runtime]System.InvalidOperationException::.ctor() throw"

.method static void Faulting(bool fail)
{
  .try
  {
    ldarg fail brfalse Fine
    FAIL
  Fine:
    ldstr "try " MARK leave.s Done
  }
  fault { ldstr "fault " MARK endfault }
Done:
  ret
}

.method static void FilterThenFault()
{
  .try { ldc.i4.1 call void Faulting(bool) leave Done }
  filter { pop ldstr "filter " MARK ldc.i4.1 endfilter }
  { pop ldstr "handler" MARK leave Done }
Done:
  ret
}

// An exception that leaves a filter counts as a no.
.method static void ThrowingFilter()
{
  .try { FAIL }
  filter { pop ldstr "filter " MARK ldc.i4.1 call void Faulting(bool) ldc.i4.1 endfilter }
  { pop ldstr "wrong" MARK leave Done }
  catch [System.Runtime]System.Object { pop ldstr "next" MARK leave Done }
Done:
  ret
}

.method static void LeaveThroughTwo()
{
  .try
  {
    .try { ldc.i4.1 ldstr "left on the stack" leave Done }
    finally { ldstr "inner " MARK ldc.i4.1 endfinally }
  }
  finally { ldstr "outer" MARK endfinally }
Done:
  ret
}

.method static void HandlerBeforeItsTry()
{
  br Try
Handler:
  pop ldstr "caught" MARK leave Done
Try:
  ldstr "try " MARK FAIL
Done:
  ret
  .try Try to Done catch [System.Runtime]System.Exception handler Handler to Try
}

.method static void LeaveBackIntoTheTry()
{
  .locals init (int32 tries)
Again:
  .try
  {
    ldloc tries ldc.i4.1 add dup stloc tries ldc.i4.3 bge Enough
    FAIL
  Enough:
    ldstr "done" MARK leave Done
  }
  catch [System.Runtime]System.Exception { pop ldstr "again " MARK leave Again }
Done:
  ret
}

.method static void ThrowText() noinlining { ldstr "text" throw }

// This assembly does not ask for WrapNonExceptionThrows, so it sees the object itself.
.method static string CatchText()
{
  .locals init (string caught)
  .try
  {
    .try { call void ThrowText() leave Done }
    catch [System.Runtime]System.Exception { pop ldstr "an Exception" stloc caught leave Done }
    catch [System.Runtime]System.Object { pop rethrow }
  }
  catch [System.Runtime]System.String { stloc caught leave Done }
Done:
  ldloc caught ret
}

.method static int32 FilterANumber()
{
  .locals init (int32 seen)
  .try { ldc.i4 42 box [System.Runtime]System.Int32 throw }
  filter { unbox.any [System.Runtime]System.Int32 stloc seen ldc.i4.1 endfilter }
  { pop leave Done }
Done:
  ldloc seen ret
}

.method static void ThrowNull() { ldnull throw }
.method static void FaultReplaces() { .try { FAIL } fault { ldnull throw } }
.method static void RethrowAfterAnother()
{
  .try { FAIL }
  catch [System.Runtime]System.Exception
  {
    pop
    .try { ldnull throw } catch [System.Runtime]System.Exception { pop leave Next }
  Next:
    rethrow
  }
}

.method static int32 Main()
{
  .entrypoint
  ldc.i4.0 call void Faulting(bool) TRAIL         ldstr "try " ldstr "leave skips a fault handler" ISTEXT
  call void FilterThenFault() TRAIL               ldstr "filter fault handler" ldstr "the two passes" ISTEXT
  call void ThrowingFilter() TRAIL                ldstr "filter fault next" ldstr "a filter that throws" ISTEXT
  call void LeaveThroughTwo() TRAIL               ldstr "inner outer" ldstr "leave empties the stack" ISTEXT
  call void HandlerBeforeItsTry() TRAIL           ldstr "try caught" ldstr "a handler before its try" ISTEXT
  call void LeaveBackIntoTheTry() TRAIL           ldstr "again again done" ldstr "leave to the start of the try" ISTEXT
  call string CatchText()                         ldstr "text" ldstr "a string is thrown, rethrown and caught" ISTEXT
  call int32 FilterANumber()                      ldc.i4 42 ldstr "a filter sees a boxed number" IS32
  ldftn void ThrowNull()                          ldstr "NullReferenceException" ldstr "throw null" THROWS
  ldftn void FaultReplaces()                      ldstr "NullReferenceException" ldstr "a fault that throws" THROWS
  ldftn void RethrowAfterAnother()                ldstr "InvalidOperationException" ldstr "rethrow after another" THROWS
  DONE
}
