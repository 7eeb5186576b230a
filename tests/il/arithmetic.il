// Constants and arithmetic, with operands of mixed widths.
#include "checks.inc"

// These keep a compiler from folding what is to be tested.
.method static int32 Hide(int32 x) noinlining { ldarg.0 ret }
.method static int64 Hide(int64 x) noinlining { ldarg.0 ret }
.method static native int Hide(native int x) noinlining { ldarg.0 ret }
.method static float32 Hide(float32 x) noinlining { ldarg.0 ret }
.method static float64 Hide(float64 x) noinlining { ldarg.0 ret }
#define I4 "call int32 Hide(int32)"
#define I8 "call int64 Hide(int64)"
#define I "conv.i call native int Hide(native int)"
#define R4 "call float32 Hide(float32)"
#define R8 "call float64 Hide(float64)"

.method static void AddOverflows() { ldc.i4 0x7FFFFFFF I4 ldc.i4.1 add.ovf pop ret }
.method static void AddCarries() { ldc.i4.m1 I4 ldc.i4.1 add.ovf.un pop ret }
.method static void SubOverflows() { ldc.i8 0x8000000000000000 I8 ldc.i8 1 sub.ovf pop ret }
.method static void SubBorrows() { ldc.i4.0 I ldc.i4.1 sub.ovf.un pop ret }
.method static void MulOverflows() { ldc.i8 0x4000000000000000 I ldc.i4.2 mul.ovf pop ret }
.method static void MulCarries() { ldc.i4 0x10000 I4 dup mul.ovf.un pop ret }
.method static void DivByZero() { ldc.i4.1 ldc.i4.0 I div.un pop ret }
.method static void DivOverflows() { ldc.i4 0x80000000 I4 ldc.i4.m1 I4 div pop ret }
.method static void RemOverflows() { ldc.i8 0x8000000000000000 I8 ldc.i8 -1 I8 rem pop ret }
.method static void NanIsNotFinite() { NAN R8 ckfinite pop ret }
.method static void InfinityIsNotFinite() { ldc.r4 (00 00 80 FF) R4 ckfinite pop ret }

.method static int32 Main()
{
  .entrypoint
  .maxstack 10
  nop
  ldc.i4.m1 ldc.i4.0 ldc.i4.1 ldc.i4.2 ldc.i4.3 ldc.i4.4 ldc.i4.5 ldc.i4.6 ldc.i4.7 ldc.i4.8
  add add add add add add add add add             ldc.i4.s 35 ldstr "the short constants" IS32
  ldc.i4.s -128                                   ldc.i4 -128 ldstr "ldc.i4.s extends its sign" IS32

  ldc.i4 -7 I4 ldc.i4.2 div                       ldc.i4 -3 ldstr "div truncates" IS32
  ldc.i4 -7 I4 ldc.i4.2 rem                       ldc.i4 -1 ldstr "rem has the dividend's sign" IS32
  ldc.i4 -7 I4 ldc.i4.2 div.un                    ldc.i4 0x7FFFFFFC ldstr "div.un" IS32
  ldc.i8 -7 I8 ldc.i8 10 rem.un                   ldc.i8 9 ldstr "rem.un" IS64
  ldc.i4 0x7FFFFFFF I4 ldc.i4.2 mul               ldc.i4 -2 ldstr "mul wraps" IS32
  ldc.i4 0x80000000 I4 neg                        ldc.i4 0x80000000 ldstr "neg wraps" IS32
  ldc.i4 12 I4 ldc.i4 10 and ldc.i4 1 or ldc.i4 3 xor not
                                                  ldc.i4 -11 ldstr "and, or, xor, not" IS32
  ldc.i4 -16 I4 ldc.i4.2 I shr                    ldc.i4 -4 ldstr "shr by a native int" IS32
  ldc.i4 -16 I4 ldc.i4 28 shr.un                  ldc.i4 15 ldstr "shr.un" IS32
  ldc.i8 1 I8 ldc.i4 40 I shl                     ldc.i8 0x10000000000 ldstr "shl of an int64" IS64
  ldc.i4.1 I ldc.i4 40 shl                        ldc.i8 0x10000000000 conv.i ldstr "shl of a native int" ISNATIVE

  ldc.i8 0x100000000 I ldc.i4.m1 I4 add           ldc.i8 0xFFFFFFFF conv.i ldstr "native int + int32" ISNATIVE
  ldc.i4.m1 I4 ldc.i8 0x100000000 I sub           ldc.i8 -4294967297 conv.i ldstr "int32 - native int" ISNATIVE
  ldc.i4 -2 I4 ldc.i8 0x100000000 I mul           ldc.i8 -8589934592 conv.i ldstr "int32 * native int" ISNATIVE
  ldc.i8 0x500000005 I ldc.i4 -2 I4 and           ldc.i8 0x500000004 conv.i ldstr "native int & int32" ISNATIVE
  ldc.i4 0x7FFFFFFF I4 ldc.i4.1 I add.ovf         ldc.i8 0x80000000 conv.i ldstr "add.ovf at native width" ISNATIVE
  ldc.i4.m1 I4 ldc.i4.m1 I ceq                    ldc.i4.1 ldstr "int32 == native int" IS32
  ldc.i4.m1 I4 ldc.i8 0xFFFFFFFF I clt            ldc.i4.1 ldstr "int32 < native int" IS32

  ldc.i4 0x7FFFFFFF I4 ldc.i4.1 add.ovf.un        ldc.i4 0x80000000 ldstr "add.ovf.un" IS32
  ldc.i4.0 I4 ldc.i4.1 sub.ovf                    ldc.i4.m1 ldstr "sub.ovf" IS32
  ldc.i4 0x80000000 I4 ldc.i4.1 sub.ovf.un        ldc.i4 0x7FFFFFFF ldstr "sub.ovf.un" IS32
  ldc.i4 -65536 I4 ldc.i4 32768 mul.ovf           ldc.i4 0x80000000 ldstr "mul.ovf" IS32
  ldc.i4 65535 I4 ldc.i4 65537 mul.ovf.un         ldc.i4.m1 ldstr "mul.ovf.un" IS32
  ldftn void AddOverflows()                       ldstr "OverflowException" ldstr "add.ovf" THROWS
  ldftn void AddCarries()                         ldstr "OverflowException" ldstr "add.ovf.un" THROWS
  ldftn void SubOverflows()                       ldstr "OverflowException" ldstr "sub.ovf" THROWS
  ldftn void SubBorrows()                         ldstr "OverflowException" ldstr "sub.ovf.un" THROWS
  ldftn void MulOverflows()                       ldstr "OverflowException" ldstr "mul.ovf" THROWS
  ldftn void MulCarries()                         ldstr "OverflowException" ldstr "mul.ovf.un" THROWS
  ldftn void DivByZero()                          ldstr "DivideByZeroException" ldstr "an unused div.un" THROWS
  ldftn void DivOverflows()                       ldstr "OverflowException" ldstr "div" THROWS
  ldftn void RemOverflows()                       ldstr "OverflowException" ldstr "rem" THROWS

  ldc.r4 0.1 R4 ldc.r8 0.1 R8 add                 ldc.r8 0.20000000149011612 ldstr "float32 + float64" ISREAL
  ldc.r8 1.0 R8 ldc.r4 3.0 R4 div                 ldc.r8 0.3333333333333333 ldstr "float64 / float32" ISREAL
  ldc.r4 1.0 R4 ldc.r4 3.0 R4 div conv.r4         ldc.r8 0.3333333432674408 ldstr "float32 / float32" ISREAL
  ldc.r8 0.1 R8 R4                                ldc.r8 0.10000000149011612 ldstr "float64 as a float32 argument" ISREAL
  ldc.r8 -5.5 R8 ldc.r8 2.0 rem                   ldc.r8 -1.5 ldstr "rem of reals" ISREAL
  ldc.r8 0.0 R8 neg                               ldc.r8 float64(0x8000000000000000) ldstr "neg of zero" ISREAL
  ldc.r8 1.0 R8 ldc.r8 0.0 div                    INFINITY ldstr "div by 0.0" ISREAL
  ldc.r4 0.1 R4 ldc.r8 0.1 R8 cgt                 ldc.i4.1 ldstr "float32 > float64" IS32
  NAN R8 ldc.r4 1.0 cgt.un NAN R8 ldc.r8 1.0 clt.un and
                                                  ldc.i4.1 ldstr "unordered comparisons" IS32
  NAN R8 dup ceq                                  ldc.i4.0 ldstr "NaN == NaN" IS32
  ldc.r4 2.5 R4 ckfinite                          ldc.r8 2.5 ldstr "ckfinite" ISREAL
  ldftn void NanIsNotFinite()                     ldstr "OverflowException" ldstr "ckfinite of NaN" THROWS
  ldftn void InfinityIsNotFinite()                ldstr "OverflowException" ldstr "ckfinite of -infinity" THROWS
  DONE
}
