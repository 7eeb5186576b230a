// A method with invalid IL throws when it is called, and harms no other.
#include "checks.inc"

.method static void Underflow() { pop ret }
.method static void LeftOver() { ldc.i4.1 ret }
.method static void FallsOffTheEnd() { nop }
.method static void NoSuchOpcode() { .emitbyte 0xA6 ret }
.method static void CutShort() { nop .emitbyte 0x20 .emitbyte 0x01 }
.method static void NoSuchLocal() { ldloc.0 pop ret }
.method static void NoSuchArgument() { ldarg.0 pop ret }
.method static void BranchOutOfTheBody() { br 1000 ret }
.method static void BranchIntoAnInstruction() { br.s 1 ldc.i4 0 pop ret }
.method static void DepthsDiffer() { ldsfld int32 failures brtrue Join ldc.i4.1 Join: ret }
.method static void EndfinallyOutside() { endfinally }
.method static void RethrowOutside() { rethrow }
.method static void TryWithAStack() { ldc.i4.1 .try { pop leave Done } finally { endfinally } Done: ret }
.method static void PrefixOfTheWrongKind() { tail. nop ret }
.method static void LocallocWithAStack() { ldc.i4.1 ldc.i4.8 localloc pop pop ret }

// These two are in the standard, and .NET on Linux refuses them.
.method static void SkippedCheck() { ldc.i4.1 newarr int32 ldc.i4.0 no. 2 ldelem.i4 pop ret }
.method static vararg void Variable(int32) { arglist pop ret }
.method static void CallVariable() { ldc.i4.1 ldc.i4.2 call vararg void Variable(int32, ..., int32) ret }

.method static void ArglistInAPlainMethod() { arglist pop ret }
.method static void NoSuchMethod() { call void [System.Runtime]System.Object::Absent() ret }
.method static void NoSuchField() { ldsfld int32 [System.Runtime]System.Object::absent pop ret }
.method static void NoSuchType() { ldnull isinst [System.Runtime]System.Absent pop ret }
.class Unfinished extends [System.Runtime]System.Object
{
  .method public specialname rtspecialname instance void .ctor() { .locals init (valuetype [System.Runtime]System.Absent) ret }
}
.method static void NewUnfinished() { call !!0 [System.Runtime]System.Activator::CreateInstance<class Unfinished>() pop ret }
.class sequential sealed Optional extends [System.Runtime]System.ValueType
{
  .field public class [System.Runtime]System.Absent unused
  .field public int32 number
}
.method static int32 BesideNoSuchType() { .locals init (valuetype Optional o) ldloc o ldfld int32 Optional::number ret }

.class Constants { .field public static literal int32 one = int32(1) }
.method static void LoadLiteral() { ldsfld int32 Constants::one pop ret }
.class HoldsASpan { .field public static valuetype [System.Runtime]System.Span`1<int32> kept }
.method static void StaticSpan() { ldsflda valuetype [System.Runtime]System.Span`1<int32> HoldsASpan::kept pop ret }
.class explicit Overlaid`1<T> { .field [0] int32 number }
.method static void ExplicitGeneric() { ldtoken class Overlaid`1<int32> pop ret }
.class sequential Ordered extends Constants { }
.method static void LayoutOverNone() { ldtoken Ordered pop ret }
.method static void DelegateOfNothing() { ldnull ldc.i4.0 conv.i newobj void [System.Runtime]System.Action::.ctor(object, native int) pop ret }

.method static void IsInvalid(native int action, string what) { ldarg action ldstr "InvalidProgramException" ldarg what THROWS ret }
#define INVALID "call void IsInvalid(native int, string)"

.method static int32 Main()
{
  .entrypoint
  ldftn void Underflow()                          ldstr "pop of nothing" INVALID
  ldftn void Underflow()                          ldstr "the same method again" INVALID
  ldftn void LeftOver()                           ldstr "a value left at ret" INVALID
  ldftn void FallsOffTheEnd()                     ldstr "no ret" INVALID
  ldftn void NoSuchOpcode()                       ldstr "an unknown opcode" INVALID
  ldftn void CutShort()                           ldstr "half an operand" INVALID
  ldftn void NoSuchLocal()                        ldstr "an unknown local" INVALID
  ldftn void NoSuchArgument()                     ldstr "an unknown argument" INVALID
  ldftn void BranchOutOfTheBody()                 ldstr "a branch out of the body" INVALID
  ldftn void BranchIntoAnInstruction()            ldstr "a branch into an instruction" INVALID
  ldftn void DepthsDiffer()                       ldstr "stacks of two depths meet" INVALID
  ldftn void EndfinallyOutside()                  ldstr "endfinally outside a handler" INVALID
  ldftn void RethrowOutside()                     ldstr "rethrow outside a handler" INVALID
  ldftn void TryWithAStack()                      ldstr "a try entered with a stack" INVALID
  ldftn void PrefixOfTheWrongKind()               ldstr "tail. before no call" INVALID
  ldftn void LocallocWithAStack()                 ldstr "localloc over other values" INVALID
  ldftn void SkippedCheck()                       ldstr "no." INVALID
  ldftn void CallVariable()                       ldstr "vararg" INVALID
  ldftn void ArglistInAPlainMethod()              ldstr "arglist without vararg" INVALID
  ldftn void NoSuchMethod()                       ldstr "MissingMethodException" ldstr "an unknown method" THROWS
  ldftn void NoSuchField()                        ldstr "MissingFieldException" ldstr "an unknown field" THROWS
  ldftn void NoSuchType()                         ldstr "TypeLoadException" ldstr "an unknown type" THROWS
  ldftn void NewUnfinished()                      ldstr "TargetInvocationException" ldstr "an unknown type under new T()" THROWS
  call int32 BesideNoSuchType()                   ldc.i4.0 ldstr "an unknown class in a field that nothing uses" IS32
  ldftn void LoadLiteral()                        ldstr "MissingFieldException" ldstr "a literal field" THROWS
  ldftn void StaticSpan()                         ldstr "TypeLoadException" ldstr "a static span" THROWS
  ldftn void DelegateOfNothing()                  ldstr "ArgumentNullException" ldstr "a delegate of no code" THROWS
  ldftn void ExplicitGeneric()                    ldstr "TypeLoadException" ldstr "explicit and generic" THROWS
  ldftn void LayoutOverNone()                     ldstr "TypeLoadException" ldstr "a layout over none" THROWS
  DONE
}
