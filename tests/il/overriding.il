// Which method a virtual call reaches, in corners that C# seldom or never writes.
#include "checks.inc"

#define NEW ".method public instance void .ctor() { ret }"
#define SLOT ".method public newslot virtual instance"
#define OVER ".method public virtual instance"
#define MARKED "modopt([System.Runtime]System.Runtime.CompilerServices.IsLong)"

// What an abstract class leaves open, the first of its heirs that has such a method fills.
.class interface abstract IOpen
{
  .method public newslot abstract virtual instance int32 Needed() { }
  SLOT int32 Defaulted() { ldc.i4.1 ret }
}
.class abstract Open implements IOpen { }
.class abstract Fills extends Open { SLOT int32 Needed() { ldc.i4.2 ret } SLOT int32 Defaulted() { ldc.i4.3 ret } }
.class Hides extends Fills { NEW SLOT int32 Needed() { ldc.i4.4 ret } OVER int32 Defaulted() { ldc.i4.5 ret } }
.class Closed implements IOpen { SLOT int32 Needed() { ldc.i4.6 ret } }
.class TooLate extends Closed { NEW SLOT int32 Defaulted() { ldc.i4.7 ret } }

// A custom modifier makes another signature.
.class interface abstract IMarked { .method public newslot abstract virtual instance int32 Take(int32 MARKED) { } }
.class Both implements IMarked { SLOT int32 Take(int32) { ldc.i4.1 ret } SLOT int32 Take(int32 MARKED) { ldc.i4.2 ret } }
.class One extends Both { NEW OVER int32 Take(int32 MARKED) { ldc.i4.3 ret } }

// Of methods that instantiation has made alike, the last one counts.
.class Pair`2<T, U> { SLOT int32 Take(!T) { ldc.i4.1 ret } SLOT int32 Take(!U) { ldc.i4.2 ret } }
.class interface abstract ITake { .method public newslot abstract virtual instance int32 Take(int32) { } }
.class Inherits extends class Pair`2<int32, int32> implements ITake { NEW }
.class Replaces extends class Pair`2<int32, int32> { NEW OVER int32 Take(int32) { ldc.i4.3 ret } }

// Each of these was right for an earlier version of its interface or its base, and no longer loads.
.class Lacks implements ITake { NEW }
.class Mistakes implements ITake { NEW SLOT int32 Take(int64) { ldc.i4.1 ret } }
.class Narrows implements ITake { NEW SLOT int32 Other(int64) { .override method instance int32 ITake::Take(int32) ldc.i4.1 ret } }
.class Outlives implements ITake { NEW SLOT int32 Take(int32) { ldc.i4.1 ret } SLOT int32 Gone() { .override ITake::Gone ldc.i4.1 ret } }
.class Intrudes { NEW SLOT int32 Other(int32) { .override ITake::Take ldc.i4.1 ret } }
.class Repeats implements ITake
{
  NEW
  SLOT int32 First(int32) { .override ITake::Take ldc.i4.1 ret }
  SLOT int32 Second(int32) { .override ITake::Take ldc.i4.2 ret }
}
.class ImplementsAClass implements Both { NEW }
.method static void MakeLacks() { newobj void Lacks::.ctor() pop ret }
.method static void MakeMistakes() { newobj void Mistakes::.ctor() pop ret }
.method static void MakeNarrows() { newobj void Narrows::.ctor() pop ret }
.method static void MakeOutlives() { newobj void Outlives::.ctor() pop ret }
.method static void MakeIntrudes() { newobj void Intrudes::.ctor() pop ret }
.method static void MakeRepeats() { newobj void Repeats::.ctor() pop ret }
.method static void MakeImplementsAClass() { newobj void ImplementsAClass::.ctor() pop ret }
#define REFUSED "ldstr \"TypeLoadException\""

// An interface that takes a default back leaves a class that loads, and a call that fails.
.class interface abstract IWithdraws implements IOpen
{
  .method private final abstract virtual instance int32 Withdrawn() { .override IOpen::Defaulted }
}
.class Withdraws implements IWithdraws { NEW SLOT int32 Needed() { ldc.i4.8 ret } }
.method static void CallWithdrawn() { newobj void Withdraws::.ctor() callvirt int32 IOpen::Defaulted() pop ret }

.method static int32 Main()
{
  .entrypoint
  newobj void Hides::.ctor() callvirt int32 IOpen::Needed() ldc.i4.2 ldstr "filled, then hidden" IS32
  newobj void Hides::.ctor() callvirt int32 IOpen::Defaulted() ldc.i4.5 ldstr "filled, then overridden" IS32
  newobj void TooLate::.ctor() callvirt int32 IOpen::Defaulted() ldc.i4.1 ldstr "the base is not abstract" IS32
  newobj void One::.ctor() ldc.i4.0 callvirt int32 Both::Take(int32) ldc.i4.1 ldstr "without the modifier" IS32
  newobj void One::.ctor() ldc.i4.0 callvirt int32 IMarked::Take(int32 MARKED) ldc.i4.3 ldstr "with it" IS32
  newobj void Inherits::.ctor() ldc.i4.0 callvirt int32 ITake::Take(int32) ldc.i4.2 ldstr "the last implements" IS32
  newobj void Replaces::.ctor() ldc.i4.0 callvirt int32 class Pair`2<int32, int32>::Take(!0) ldc.i4.1 ldstr "the first stays" IS32
  newobj void Replaces::.ctor() ldc.i4.0 callvirt int32 class Pair`2<int32, int32>::Take(!1) ldc.i4.3 ldstr "the last is overridden" IS32
  ldftn void MakeLacks() REFUSED ldstr "no implementation" THROWS
  ldftn void MakeMistakes() REFUSED ldstr "another signature" THROWS
  ldftn void MakeNarrows() REFUSED ldstr "an override with another signature" THROWS
  ldftn void MakeOutlives() ldstr "MissingMethodException" ldstr "an override of nothing" THROWS
  ldftn void MakeIntrudes() REFUSED ldstr "an override for a stranger" THROWS
  ldftn void MakeRepeats() REFUSED ldstr "two overrides" THROWS
  ldftn void MakeImplementsAClass() REFUSED ldstr "a class as an interface" THROWS
  newobj void Withdraws::.ctor() callvirt int32 IOpen::Needed() ldc.i4.8 ldstr "loads with a default taken back" IS32
  ldftn void CallWithdrawn() ldstr "EntryPointNotFoundException" ldstr "a default taken back" THROWS
  DONE
}
