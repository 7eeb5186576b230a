// Every branch, and values that stay on the stack across branches and around loops.
#include "checks.inc"

#define ANSWERS "call string Answers(native int)"
#define BODY "(int32 a, native int b, float64 real, bool useReal) { ldarg useReal brtrue Reals \
              ldarg a ldarg b BRANCH Yes ldc.i4.0 ret Reals: ldarg real ldc.r4 1.0 BRANCH Yes ldc.i4.0 ret \
              Yes: ldc.i4.1 ret }"

#define BRANCH "beq"
.method static bool 'beq' BODY
#define BRANCH "beq.s"
.method static bool 'beq.s' BODY
#define BRANCH "bne.un"
.method static bool 'bne.un' BODY
#define BRANCH "bne.un.s"
.method static bool 'bne.un.s' BODY
#define BRANCH "bge"
.method static bool 'bge' BODY
#define BRANCH "bge.s"
.method static bool 'bge.s' BODY
#define BRANCH "bgt"
.method static bool 'bgt' BODY
#define BRANCH "bgt.s"
.method static bool 'bgt.s' BODY
#define BRANCH "ble"
.method static bool 'ble' BODY
#define BRANCH "ble.s"
.method static bool 'ble.s' BODY
#define BRANCH "blt"
.method static bool 'blt' BODY
#define BRANCH "blt.s"
.method static bool 'blt.s' BODY
#define BRANCH "bge.un"
.method static bool 'bge.un' BODY
#define BRANCH "bge.un.s"
.method static bool 'bge.un.s' BODY
#define BRANCH "bgt.un"
.method static bool 'bgt.un' BODY
#define BRANCH "bgt.un.s"
.method static bool 'bgt.un.s' BODY
#define BRANCH "ble.un"
.method static bool 'ble.un' BODY
#define BRANCH "ble.un.s"
.method static bool 'ble.un.s' BODY
#define BRANCH "blt.un"
.method static bool 'blt.un' BODY
#define BRANCH "blt.un.s"
.method static bool 'blt.un.s' BODY

#define ASK "ldarg.0 calli bool(int32, native int, float64, bool) ldc.i4 48 add stelem.i2"

// Whether the branch is taken for 0, 1, 2, -1 and NaN, each against 1.
.method static string Answers(native int)
{
  .maxstack 9
  ldc.i4.5 newarr char
  dup ldc.i4.0 ldc.i4.0  ldc.i4.1 conv.i ldc.r8 0.0 ldc.i4.0 ASK
  dup ldc.i4.1 ldc.i4.1  ldc.i4.1 conv.i ldc.r8 0.0 ldc.i4.0 ASK
  dup ldc.i4.2 ldc.i4.2  ldc.i4.1 conv.i ldc.r8 0.0 ldc.i4.0 ASK
  dup ldc.i4.3 ldc.i4.m1 ldc.i4.1 conv.i ldc.r8 0.0 ldc.i4.0 ASK
  dup ldc.i4.4 ldc.i4.0  ldc.i4.1 conv.i NAN        ldc.i4.1 ASK
  newobj instance void [System.Runtime]System.String::.ctor(char[])
  ret
}

.method static int32 Truths(int64 wide, object thing, int32& place) noinlining
{
  ldc.i4.0
  ldarg wide brfalse.s A ldc.i4.1 add
A:
  ldarg thing brfalse B ldc.i4.2 add
B:
  ldarg place brtrue.s C ldc.i4.4 add
C:
  ret
}

.method static int32 Choose(int32 which) noinlining
{
  ldc.i4 100
  ldarg which switch ()
  ldarg which switch (Zero, Other, Zero)
  ldc.i4.1 add ret
Other:
  ldc.i4.2 add ret
Zero:
  ret
}

// The sum and the counter never leave the stack.
.method static int32 SumOnTheStack(int32 n) noinlining
{
  ldc.i4.0 ldarg n
Again:
  starg.s n ldarg n add
  ldarg n ldc.i4.1 sub dup brtrue Again
  pop ret
}

// Two stack slots trade places on each turn.
.method static int32 Swapping(int32 turns) noinlining
{
  .locals init (int32 a, int32 b)
  ldc.i4.1 ldc.i4.2 br.s Test
Turn:
  stloc a stloc b ldloc a ldloc b
Test:
  ldarg turns dup ldc.i4.1 sub starg turns brtrue Turn
  ldc.i4 10 mul add ret
}

// What was loaded keeps its value when the variable changes.
.method static int32 LoadedBeforeTheStore(int32 x) noinlining
{
  ldarg x ldarg x brfalse Skip
  ldarga.s x ldc.i4 50 stind.i4
Skip:
  ldarg x sub ret
}

.method static int64 NarrowThenWide(bool narrow) noinlining
{
  ldarg narrow brfalse Wide
  ldc.i4.m1 br Join
Wide:
  ldc.i8 0x100000000 conv.i
Join:
  conv.i8 ret
}

.method static int64 WideThenNarrow(bool narrow) noinlining
{
  ldarg narrow brtrue Narrow
  ldc.i8 0x100000000 conv.i br Join
Narrow:
  ldc.i4.m1
Join:
  conv.i8 ret
}

.method static float64 SingleOrDouble(bool single) noinlining
{
  ldarg single brfalse Double
  ldc.r4 0.1 br Join
Double:
  ldc.r8 0.1
Join:
  ret
}

// The slot is a float32 on entry, and a float64 once the loop has come round.
.method static float64 WidenedByTheLoop(int32 turns) noinlining
{
  ldc.r4 0.5
Again:
  ldc.r8 0.1 add
  ldarg turns ldc.i4.1 sub dup starg turns brtrue Again
  ret
}

.method static string NullOrEither(int32 which) noinlining
{
  ldarg which switch (Text, Number)
  ldnull br Join
Text:
  ldstr "text" br Join
Number:
  ldc.i4.7 box [System.Runtime]System.Int32
Join:
  dup brtrue Name
  pop ldstr "null" ret
Name:
  call string NameOf(object) ret
}

.method static int32 Irreducible(int32 n) noinlining
{
  ldc.i4.0 ldarg n ldc.i4.1 and brtrue Odd
Even:
  ldc.i4 10 add ldarg n ldc.i4.1 sub starg n
Odd:
  ldc.i4.1 add ldarg n ldc.i4.1 sub dup starg n ldc.i4.0 bgt Even
  ret
}

.method static int32 Main()
{
  .entrypoint
  .locals init (int32 local)
  ldftn bool 'beq'(int32, native int, float64, bool) ANSWERS              ldstr "01000" ldstr "beq" ISTEXT
  ldftn bool 'beq.s'(int32, native int, float64, bool) ANSWERS            ldstr "01000" ldstr "beq.s" ISTEXT
  ldftn bool 'bne.un'(int32, native int, float64, bool) ANSWERS           ldstr "10111" ldstr "bne.un" ISTEXT
  ldftn bool 'bne.un.s'(int32, native int, float64, bool) ANSWERS         ldstr "10111" ldstr "bne.un.s" ISTEXT
  ldftn bool 'bge'(int32, native int, float64, bool) ANSWERS              ldstr "01100" ldstr "bge" ISTEXT
  ldftn bool 'bge.s'(int32, native int, float64, bool) ANSWERS            ldstr "01100" ldstr "bge.s" ISTEXT
  ldftn bool 'bgt'(int32, native int, float64, bool) ANSWERS              ldstr "00100" ldstr "bgt" ISTEXT
  ldftn bool 'bgt.s'(int32, native int, float64, bool) ANSWERS            ldstr "00100" ldstr "bgt.s" ISTEXT
  ldftn bool 'ble'(int32, native int, float64, bool) ANSWERS              ldstr "11010" ldstr "ble" ISTEXT
  ldftn bool 'ble.s'(int32, native int, float64, bool) ANSWERS            ldstr "11010" ldstr "ble.s" ISTEXT
  ldftn bool 'blt'(int32, native int, float64, bool) ANSWERS              ldstr "10010" ldstr "blt" ISTEXT
  ldftn bool 'blt.s'(int32, native int, float64, bool) ANSWERS            ldstr "10010" ldstr "blt.s" ISTEXT
  ldftn bool 'bge.un'(int32, native int, float64, bool) ANSWERS           ldstr "01111" ldstr "bge.un" ISTEXT
  ldftn bool 'bge.un.s'(int32, native int, float64, bool) ANSWERS         ldstr "01111" ldstr "bge.un.s" ISTEXT
  ldftn bool 'bgt.un'(int32, native int, float64, bool) ANSWERS           ldstr "00111" ldstr "bgt.un" ISTEXT
  ldftn bool 'bgt.un.s'(int32, native int, float64, bool) ANSWERS         ldstr "00111" ldstr "bgt.un.s" ISTEXT
  ldftn bool 'ble.un'(int32, native int, float64, bool) ANSWERS           ldstr "11001" ldstr "ble.un" ISTEXT
  ldftn bool 'ble.un.s'(int32, native int, float64, bool) ANSWERS         ldstr "11001" ldstr "ble.un.s" ISTEXT
  ldftn bool 'blt.un'(int32, native int, float64, bool) ANSWERS           ldstr "10001" ldstr "blt.un" ISTEXT
  ldftn bool 'blt.un.s'(int32, native int, float64, bool) ANSWERS         ldstr "10001" ldstr "blt.un.s" ISTEXT

  ldc.i8 0x100000000 ldnull ldloca local call int32 Truths(int64, object, int32&)
                                                  ldc.i4.1 ldstr "truth of an int64, null and a byref" IS32
  ldc.i8 0 ldstr "" ldc.i4.0 conv.u call int32 Truths(int64, object, int32&)
                                                  ldc.i4.6 ldstr "truth of zero, an object and a null byref" IS32
  ldc.i4.1 call int32 Choose(int32)               ldc.i4 102 ldstr "switch" IS32
  ldc.i4.2 call int32 Choose(int32)               ldc.i4 100 ldstr "switch to a shared target" IS32
  ldc.i4.m1 call int32 Choose(int32)              ldc.i4 101 ldstr "switch falls through" IS32
  ldc.i4 100 call int32 SumOnTheStack(int32)      ldc.i4 5050 ldstr "a loop over the stack" IS32
  ldc.i4.3 call int32 Swapping(int32)             ldc.i4 12 ldstr "slots that swap" IS32
  ldc.i4.8 call int32 LoadedBeforeTheStore(int32) ldc.i4 -42 ldstr "a load before a store" IS32
  ldc.i4.1 call int64 NarrowThenWide(bool)        ldc.i8 -1 ldstr "int32 meets native int" IS64
  ldc.i4.0 call int64 NarrowThenWide(bool)        ldc.i8 0x100000000 ldstr "int32 meets native int" IS64
  ldc.i4.1 call int64 WideThenNarrow(bool)        ldc.i8 -1 ldstr "native int meets int32" IS64
  ldc.i4.0 call int64 WideThenNarrow(bool)        ldc.i8 0x100000000 ldstr "native int meets int32" IS64
  ldc.i4.1 call float64 SingleOrDouble(bool)      ldc.r8 0.10000000149011612 ldstr "float32 meets float64" ISREAL
  ldc.i4.0 call float64 SingleOrDouble(bool)      ldc.r8 0.1 ldstr "float32 meets float64" ISREAL
  ldc.i4.2 call float64 WidenedByTheLoop(int32)   ldc.r8 0.7 ldstr "a slot that a loop widens" ISREAL
  ldc.i4.1 call string NullOrEither(int32)        ldstr "Int32" ldstr "references meet" ISTEXT
  ldc.i4.2 call string NullOrEither(int32)        ldstr "null" ldstr "null meets references" ISTEXT
  ldc.i4.5 call int32 Irreducible(int32)          ldc.i4 23 ldstr "a loop with two entries" IS32
  DONE
}
