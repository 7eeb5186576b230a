// Loads and stores: variables, indirection, blocks, and fields that are global or mapped to the image.
#include "checks.inc"

.class sequential sealed Pair extends [System.Runtime]System.ValueType
{
  .field public int32 number
  .field public string text
}
.class explicit sealed Overlay extends [System.Runtime]System.ValueType
{
  .field [0] public int64 whole
  .field [4] public int32 high
}
.class sequential sealed Packed extends [System.Runtime]System.ValueType
{
  .pack 1
  .field public int8 tag
  .field public int64 payload
}
.class Table
{
  .field public static int16 first at SQUARES
  .field public static float64 half at HALF
  .field public static int32 counter at COUNTER
}
.data SQUARES = { int16(1), int16(4), int16(9), int16(16), int16(25), int16(36) }
.data HALF = float64(0.5)
.data COUNTER = int32(41)
.field static valuetype Pair globalPair

.method static int32 Digits(int32 a, int32 b, int32 c, int32 d, int32 e) noinlining
{
  .locals init (int32, int32, int32, int32, int32 fifth)
  ldarg.0 stloc.0 ldarg.1 stloc.1 ldarg.2 stloc.2 ldarg.3 stloc.3 ldarg.s e stloc.s fifth
  ldloc.0 ldc.i4 10 mul ldloc.1 add ldc.i4 10 mul ldloc.2 add ldc.i4 10 mul ldloc.3 add ldc.i4 10 mul ldloc.s fifth add
  ret
}

.method static int32 FarLocal() noinlining
{
  .locals init ([300] int32 far)
  ldloca far ldc.i4.5 stind.i4 ldloc far ldloc 299 add ret
}

// Each turn gets memory of its own, linked to that of the turn before.
.method static int32 AllocatedInALoop(int32 turns) noinlining
{
  .locals init (native int last, int32 sum)
Again:
  ldc.i4 16 localloc
  dup ldloc last stind.i
  dup ldc.i4.8 add ldarg turns stind.i4
  stloc last
  ldarg turns ldc.i4.1 sub dup starg turns brtrue Again
Walk:
  ldloc last ldc.i4.8 add ldind.i4 ldloc sum add stloc sum
  ldloc last ldind.i dup stloc last brtrue Walk
  ldloc sum ret
}

.method static void LoadThroughNull() { ldc.i4.0 conv.u ldind.i4 pop ret }
.method static void CopyFromNull() { .locals init (int64 x) ldloca x ldc.i4.0 conv.u ldc.i4.8 cpblk ret }

.method static int32 Main()
{
  .entrypoint
  .locals init (native int p, object thing, valuetype Pair a, valuetype Pair b, valuetype Overlay overlay,
                valuetype Packed packed)
  ldc.i4 64 localloc stloc p
  ldloc p ldc.i4 56 add ldind.i8                  ldc.i8 0 ldstr "localloc is zeroed" IS64
  ldc.i4.4 call int32 AllocatedInALoop(int32)     ldc.i4 10 ldstr "localloc in a loop" IS32
  ldc.i4.1 ldc.i4.2 ldc.i4.3 ldc.i4.4 ldc.i4.5 call int32 Digits(int32, int32, int32, int32, int32)
                                                  ldc.i4 12345 ldstr "short forms of arguments and locals" IS32
  call int32 FarLocal()                           ldc.i4.5 ldstr "local 300" IS32

  ldloc p ldc.i8 0x8182838485868788 stind.i8
  ldloc p ldind.i1                                ldc.i4 -120 ldstr "ldind.i1" IS32
  ldloc p ldind.u1                                ldc.i4 0x88 ldstr "ldind.u1" IS32
  ldloc p ldind.i2                                ldc.i4 0xFFFF8788 ldstr "ldind.i2" IS32
  ldloc p ldind.u2                                ldc.i4 0x8788 ldstr "ldind.u2" IS32
  ldloc p ldind.u4 conv.i8                        ldc.i8 0xFFFFFFFF85868788 ldstr "ldind.u4 leaves a plain int32" IS64
  ldloc p ldc.i4.1 add unaligned. 1 ldind.i4      ldc.i4 0x84858687 ldstr "unaligned. ldind.i4" IS32
  ldloc p ldc.i4 0x1234 stind.i2 ldloc p ldc.i4 0x1FF stind.i1
  ldloc p volatile. ldind.i8                      ldc.i8 0x81828384858612FF ldstr "small stores" IS64
  ldloc p ldc.i4 -2 stind.i ldloc p ldind.i8      ldc.i8 -2 ldstr "stind.i of an int32" IS64
  ldloc p ldc.r8 0.1 stind.r4 ldloc p ldind.r4    ldc.r8 0.10000000149011612 ldstr "stind.r4 of a float64" ISREAL
  ldloc p ldc.i4.3 add ldc.r4 1.5 volatile. unaligned. 1 stind.r8
  ldloc p ldc.i4.3 add unaligned. 1 volatile. ldind.r8
                                                  ldc.r8 1.5 ldstr "both prefixes, in both orders" ISREAL
  ldloca.s thing ldstr "held" stind.ref ldloca.s thing ldind.ref castclass [System.Runtime]System.String
                                                  ldstr "held" ldstr "stind.ref" ISTEXT
  ldftn void LoadThroughNull()                    ldstr "NullReferenceException" ldstr "an unused load of null" THROWS

  ldloc p ldc.i4.0 ldc.i4 64 initblk
  ldloc p ldc.i4.1 add ldc.i4 0x1AB ldc.i4.3 unaligned. 1 initblk
  ldloc p ldind.i8                                ldc.i8 0xABABAB00 ldstr "initblk" IS64
  ldloc p ldc.i4 18 add ldloc p ldc.i4.4 volatile. unaligned. 2 cpblk
  ldloc p ldc.i4 16 add ldind.i8                  ldc.i8 0xABABAB000000 ldstr "cpblk" IS64
  ldloc p ldloc p ldc.i4 16 add ldc.i4.0 cpblk
  ldloc p ldind.i8                                ldc.i8 0xABABAB00 ldstr "cpblk of nothing" IS64
  ldftn void CopyFromNull()                       ldstr "NullReferenceException" ldstr "cpblk from null" THROWS

  ldloca a ldc.i4.7 stfld int32 Pair::number ldloca a ldstr "seven" stfld string Pair::text
  ldloca b ldloca a cpobj Pair ldloca a initobj Pair
  ldloc b ldfld string Pair::text                 ldstr "seven" ldstr "cpobj" ISTEXT
  ldloca a ldfld int32 Pair::number               ldc.i4.0 ldstr "initobj" IS32
  ldsflda valuetype Pair globalPair ldloca b ldobj Pair stobj Pair
  volatile. ldsfld valuetype Pair globalPair ldfld int32 Pair::number
                                                  ldc.i4.7 ldstr "ldobj and stobj to a global field" IS32
  ldloca a ldflda string Pair::text ldloca b ldflda string Pair::text cpobj [System.Runtime]System.String
  ldloca a ldflda string Pair::text ldobj [System.Runtime]System.String
                                                  ldstr "seven" ldstr "cpobj and ldobj of a reference" ISTEXT
  ldloca thing initobj [System.Runtime]System.Object
  ldloc thing ldnull ceq                          ldc.i4.1 ldstr "initobj of a reference" IS32
  ldloc p ldc.i4 0x180 stobj int8 ldloc p ldobj int8
                                                  ldc.i4 -128 ldstr "stobj and ldobj of a primitive" IS32
  ldloca overlay ldc.i8 0x500000000 stfld int64 Overlay::whole
  ldloca overlay conv.u ldfld int32 Overlay::high ldc.i4.5 ldstr "ldfld through a native int" IS32
  ldloca packed ldc.i8 -9 unaligned. 1 stfld int64 Packed::payload
  ldloca packed unaligned. 1 ldfld int64 Packed::payload
                                                  ldc.i8 -9 ldstr "unaligned. on a field" IS64
  ldloca packed ldflda int64 Packed::payload ldloca packed sub
                                                  ldc.i4.1 conv.i ldstr "byref - byref" ISNATIVE
  sizeof Packed                                   ldc.i4 9 ldstr "sizeof with .pack" IS32
  sizeof [System.Runtime]System.String            sizeof native int ldstr "sizeof a reference" IS32

  ldsflda int16 Table::first ldc.i4 10 add ldind.i2
                                                  ldc.i4 36 ldstr "data past a mapped field" IS32
  ldsfld float64 Table::half                      ldc.r8 0.5 ldstr "a mapped real" ISREAL
  ldsfld int32 Table::counter ldc.i4.1 add volatile. stsfld int32 Table::counter
  ldsfld int32 Table::counter                     ldc.i4 42 ldstr "a mapped field can be written" IS32
  ldnull ldfld int32 Table::counter               ldc.i4 42 ldstr "ldfld of a static field" IS32
  DONE
}
