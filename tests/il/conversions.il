// Every conversion. Those that check for overflow are tried on each edge of each type, from each kind of integer.
#include "checks.inc"

#define MIN "ldc.i8 0x8000000000000000"
#define MAX "ldc.i8 0x7FFFFFFFFFFFFFFF"
#define SWEEP "call void Sweep(native int, int64, int64, bool, string)"
#define BODY "(int64 x, int32 source) { ldarg x ldarg source switch (Long, Native) conv.i4 CONVERT ret \
              Native: conv.i CONVERT ret Long: CONVERT ret }"

#define CONVERT "conv.ovf.i1 conv.i8"
.method static int64 'conv.ovf.i1' BODY
#define CONVERT "conv.ovf.u1 conv.u8"
.method static int64 'conv.ovf.u1' BODY
#define CONVERT "conv.ovf.i2 conv.i8"
.method static int64 'conv.ovf.i2' BODY
#define CONVERT "conv.ovf.u2 conv.u8"
.method static int64 'conv.ovf.u2' BODY
#define CONVERT "conv.ovf.i4 conv.i8"
.method static int64 'conv.ovf.i4' BODY
#define CONVERT "conv.ovf.u4 conv.u8"
.method static int64 'conv.ovf.u4' BODY
#define CONVERT "conv.ovf.i8 conv.i8"
.method static int64 'conv.ovf.i8' BODY
#define CONVERT "conv.ovf.u8 conv.u8"
.method static int64 'conv.ovf.u8' BODY
#define CONVERT "conv.ovf.i conv.i8"
.method static int64 'conv.ovf.i' BODY
#define CONVERT "conv.ovf.u conv.u8"
.method static int64 'conv.ovf.u' BODY
#define CONVERT "conv.ovf.i1.un conv.i8"
.method static int64 'conv.ovf.i1.un' BODY
#define CONVERT "conv.ovf.u1.un conv.u8"
.method static int64 'conv.ovf.u1.un' BODY
#define CONVERT "conv.ovf.i2.un conv.i8"
.method static int64 'conv.ovf.i2.un' BODY
#define CONVERT "conv.ovf.u2.un conv.u8"
.method static int64 'conv.ovf.u2.un' BODY
#define CONVERT "conv.ovf.i4.un conv.i8"
.method static int64 'conv.ovf.i4.un' BODY
#define CONVERT "conv.ovf.u4.un conv.u8"
.method static int64 'conv.ovf.u4.un' BODY
#define CONVERT "conv.ovf.i8.un conv.i8"
.method static int64 'conv.ovf.i8.un' BODY
#define CONVERT "conv.ovf.u8.un conv.u8"
.method static int64 'conv.ovf.u8.un' BODY
#define CONVERT "conv.ovf.i.un conv.i8"
.method static int64 'conv.ovf.i.un' BODY
#define CONVERT "conv.ovf.u.un conv.u8"
.method static int64 'conv.ovf.u.un' BODY

.class explicit sealed Edges extends [System.Runtime]System.ValueType { .size 184 }
.field static valuetype Edges edges at EDGES
.data EDGES = {
  int64(-9223372036854775808), int64(-2147483649), int64(-2147483648), int64(-32769), int64(-32768), int64(-129),
  int64(-128), int64(-1), int64(0), int64(1), int64(127), int64(128), int64(255), int64(256), int64(32767),
  int64(32768), int64(65535), int64(65536), int64(2147483647), int64(2147483648), int64(4294967295),
  int64(4294967296), int64(9223372036854775807)
}

// Source 0 is an int64, 1 a native int and 2 an int32. A value must come through if it is from `low` to `high`.
.method static void Sweep(native int convert, int64 low, int64 high, bool isUnsigned, string what)
{
  .locals init (int32 source, int32 offset, int64 x, bool fits, int32 right)
Next:
  ldsflda valuetype Edges edges ldloc offset add ldind.i8 stloc x
  ldloc source ldc.i4.2 bne.un Ready
  ldloc x conv.i4 ldarg isUnsigned brtrue Zeros
  conv.i8 br Extended
Zeros:
  conv.u8
Extended:
  stloc x
Ready:
  ldloc x ldarg low clt ldloc x ldarg high cgt or ldc.i4.0 ceq stloc fits
  .try
  {
    ldloc x ldloc source ldarg convert calli int64(int64, int32)
    ldloc x ceq ldloc fits and ldloc right add stloc right
    leave Tried
  }
  catch [System.Runtime]System.OverflowException
  {
    pop ldloc fits ldc.i4.0 ceq ldloc right add stloc right
    leave Tried
  }
Tried:
  ldloc offset ldc.i4.8 add dup stloc offset sizeof Edges blt Next
  ldc.i4.0 stloc offset
  ldloc source ldc.i4.1 add dup stloc source ldc.i4.3 blt Next
  ldloc right sizeof Edges ldc.i4.8 div ldc.i4.3 mul ldarg what IS32
  ret
}

.method static int32 Hide(int32 x) noinlining { ldarg.0 ret }
.method static int64 Hide(int64 x) noinlining { ldarg.0 ret }
.method static float64 Hide(float64 x) noinlining { ldarg.0 ret }
#define I4 "call int32 Hide(int32)"
#define I8 "call int64 Hide(int64)"
#define R8 "call float64 Hide(float64)"

.method static void RealTooLarge() { ldc.r8 2147483648.0 R8 conv.ovf.i4 pop ret }
.method static void RealTooSmall() { ldc.r8 -1.0 R8 conv.ovf.u8 pop ret }
.method static void RealAtTheEdge() { ldc.r8 9223372036854775808.0 R8 conv.r4 conv.ovf.i8 pop ret }
.method static void RealIsNan() { NAN R8 conv.ovf.u1 pop ret }
.method static int8 AsInt8(int32 x) noinlining { ldarg.0 ret }
.method static int32 FromUInt16(uint16 x) noinlining { ldarg.0 ret }

.method static int32 Main()
{
  .entrypoint
  .locals init (int8 small, native int wide, float32 single)
  ldftn int64 'conv.ovf.i1'(int64, int32) ldc.i8 -128 ldc.i8 127 ldc.i4.0 ldstr "conv.ovf.i1" SWEEP
  ldftn int64 'conv.ovf.u1'(int64, int32) ldc.i8 0 ldc.i8 255 ldc.i4.0 ldstr "conv.ovf.u1" SWEEP
  ldftn int64 'conv.ovf.i2'(int64, int32) ldc.i8 -32768 ldc.i8 32767 ldc.i4.0 ldstr "conv.ovf.i2" SWEEP
  ldftn int64 'conv.ovf.u2'(int64, int32) ldc.i8 0 ldc.i8 65535 ldc.i4.0 ldstr "conv.ovf.u2" SWEEP
  ldftn int64 'conv.ovf.i4'(int64, int32) ldc.i8 -2147483648 ldc.i8 2147483647 ldc.i4.0 ldstr "conv.ovf.i4" SWEEP
  ldftn int64 'conv.ovf.u4'(int64, int32) ldc.i8 0 ldc.i8 4294967295 ldc.i4.0 ldstr "conv.ovf.u4" SWEEP
  ldftn int64 'conv.ovf.i8'(int64, int32) MIN MAX ldc.i4.0 ldstr "conv.ovf.i8" SWEEP
  ldftn int64 'conv.ovf.u8'(int64, int32) ldc.i8 0 MAX ldc.i4.0 ldstr "conv.ovf.u8" SWEEP
  ldftn int64 'conv.ovf.i'(int64, int32) MIN MAX ldc.i4.0 ldstr "conv.ovf.i" SWEEP
  ldftn int64 'conv.ovf.u'(int64, int32) ldc.i8 0 MAX ldc.i4.0 ldstr "conv.ovf.u" SWEEP
  ldftn int64 'conv.ovf.i1.un'(int64, int32) ldc.i8 0 ldc.i8 127 ldc.i4.1 ldstr "conv.ovf.i1.un" SWEEP
  ldftn int64 'conv.ovf.u1.un'(int64, int32) ldc.i8 0 ldc.i8 255 ldc.i4.1 ldstr "conv.ovf.u1.un" SWEEP
  ldftn int64 'conv.ovf.i2.un'(int64, int32) ldc.i8 0 ldc.i8 32767 ldc.i4.1 ldstr "conv.ovf.i2.un" SWEEP
  ldftn int64 'conv.ovf.u2.un'(int64, int32) ldc.i8 0 ldc.i8 65535 ldc.i4.1 ldstr "conv.ovf.u2.un" SWEEP
  ldftn int64 'conv.ovf.i4.un'(int64, int32) ldc.i8 0 ldc.i8 2147483647 ldc.i4.1 ldstr "conv.ovf.i4.un" SWEEP
  ldftn int64 'conv.ovf.u4.un'(int64, int32) ldc.i8 0 ldc.i8 4294967295 ldc.i4.1 ldstr "conv.ovf.u4.un" SWEEP
  ldftn int64 'conv.ovf.i8.un'(int64, int32) ldc.i8 0 MAX ldc.i4.1 ldstr "conv.ovf.i8.un" SWEEP
  ldftn int64 'conv.ovf.u8.un'(int64, int32) MIN MAX ldc.i4.1 ldstr "conv.ovf.u8.un" SWEEP
  ldftn int64 'conv.ovf.i.un'(int64, int32) ldc.i8 0 MAX ldc.i4.1 ldstr "conv.ovf.i.un" SWEEP
  ldftn int64 'conv.ovf.u.un'(int64, int32) MIN MAX ldc.i4.1 ldstr "conv.ovf.u.un" SWEEP

  ldc.r8 -0.9 R8 conv.ovf.u4                      ldc.i4.0 ldstr "conv.ovf.u4 of -0.9" IS32
  ldc.r8 -128.9 R8 conv.ovf.i1                    ldc.i4 -128 ldstr "conv.ovf.i1 of -128.9" IS32
  ldc.r8 65535.9 R8 conv.ovf.u2.un                ldc.i4 65535 ldstr "conv.ovf.u2.un of 65535.9" IS32
  ldc.r8 1e19 R8 conv.ovf.u8                      ldc.i8 10000000000000000000 ldstr "conv.ovf.u8 of 1e19" IS64
  ldftn void RealTooLarge()                       ldstr "OverflowException" ldstr "conv.ovf.i4 of 2^31" THROWS
  ldftn void RealTooSmall()                       ldstr "OverflowException" ldstr "conv.ovf.u8 of -1.0" THROWS
  ldftn void RealAtTheEdge()                      ldstr "OverflowException" ldstr "conv.ovf.i8 of 2^63" THROWS
  ldftn void RealIsNan()                          ldstr "OverflowException" ldstr "conv.ovf.u1 of NaN" THROWS

  ldc.i4 0x18281 I4 conv.i1                       ldc.i4 -127 ldstr "conv.i1" IS32
  ldc.i4 0x18281 I4 conv.u1                       ldc.i4 0x81 ldstr "conv.u1" IS32
  ldc.i8 0x18281 I8 conv.i2                       ldc.i4 -32127 ldstr "conv.i2" IS32
  ldc.i8 0x18281 I8 conv.u2                       ldc.i4 0x8281 ldstr "conv.u2" IS32
  ldc.i8 0x1FFFFFFFF I8 conv.u4 conv.i8           ldc.i8 -1 ldstr "conv.u4 leaves a plain int32" IS64
  ldc.i4.m1 I4 conv.u conv.i8                     ldc.i8 0xFFFFFFFF ldstr "conv.u extends with zeros" IS64
  ldc.i4.m1 I4 conv.i conv.u8                     ldc.i8 -1 ldstr "conv.i extends the sign" IS64
  ldc.i4.m1 I4 conv.r.un conv.r8                  ldc.r8 4294967295.0 ldstr "conv.r.un of an int32" ISREAL
  ldc.i8 -1 I8 conv.r.un                          ldc.r8 18446744073709551616.0 ldstr "conv.r.un of an int64" ISREAL
  ldc.i4 16777217 I4 conv.r4                      ldc.r8 16777216.0 ldstr "conv.r4 rounds" ISREAL
  ldc.r8 -2.9 R8 conv.i4                          ldc.i4 -2 ldstr "conv.i4 truncates" IS32
  ldc.r8 1e30 R8 conv.i8                          MAX ldstr "conv.i8 saturates" IS64
  NAN R8 conv.u4                                  ldc.i4.0 ldstr "conv.u4 of NaN" IS32

  ldc.i4 0x180 I4 stloc small ldloc small         ldc.i4 -128 ldstr "a small local truncates" IS32
  ldc.i4 -5 I4 stloc wide ldloc wide conv.i8      ldc.i8 -5 ldstr "an int32 stored in a native int" IS64
  ldc.r8 0.1 R8 stloc single ldloc single         ldc.r8 0.10000000149011612 ldstr "a float32 local rounds" ISREAL
  ldc.i4 0x1FF call int8 AsInt8(int32)            ldc.i4.m1 ldstr "a small result truncates" IS32
  ldc.i4.m1 call int32 FromUInt16(uint16)         ldc.i4 0xFFFF ldstr "a small argument truncates" IS32
  ldc.i8 0x100000007 I8 conv.i I4                 ldc.i4.7 ldstr "a native int as an int32 argument" IS32
  DONE
}
