// Calls, constructors, generic constraints and delegates.
#include "common.inc"

.class Animal extends OBJECT
{
  .field public int32 legs
  .method public specialname rtspecialname instance void .ctor()
  {
    ldarg.0 ldc.i4.4 stfld int32 Animal::legs
    ldarg.0 call instance void OBJECT::.ctor() ret
  }
  .method public specialname rtspecialname instance void .ctor(int8)
  {
    ret  // construction: the constructor returns before it has called another on `this`
  }
  .method public specialname rtspecialname instance void .ctor(int16)
  {
    ldarg.0
    callvirt instance void Animal::Speak()  // construction: `this` is used before a constructor has been called on it
    ldarg.0 call instance void Animal::.ctor() ret
  }
  .method public specialname rtspecialname instance void .ctor(bool)
  {
    ldarg.1 brtrue Done ldarg.0 call instance void Animal::.ctor()
    Done: ret  // construction: the constructor returns before it has called another on `this`
  }
  .method public newslot virtual instance void Speak() { ret }
}
.class Cat extends Animal
{
  .method public specialname rtspecialname instance void .ctor()
  {
    ldarg.0
    call instance void OBJECT::.ctor()  // construction: System.Object::.ctor() constructs neither this class nor its base
    ret
  }
  .method public virtual instance void Speak() { ldarg.0 call instance void Animal::Speak() ret }
  .method instance void Swapped(class Cat)
  {
    ldarg.1 starg 0 ldarg.0
    call instance void Animal::Speak()  // non-virtual: Animal::Speak() is virtual, and is bound non-virtually on an object other than `this`
    ret
  }
}
.method static void Again(class Animal)
{
  ldarg.0
  call instance void Animal::.ctor()  // construction: a constructor can be called only on `this`, and only once
  ret
}
.method static void Abstract(class [System.Runtime]System.IDisposable)
{
  ldarg.0
  call instance void [System.Runtime]System.IDisposable::Dispose()  // operand: System.IDisposable::Dispose() is abstract
  ret
}

.method static void Needs<([System.Runtime]System.IDisposable) T>(!!T)
{
  ldarga 0 constrained. !!T callvirt instance void [System.Runtime]System.IDisposable::Dispose() ret
}
.method static void Assumes<T>(!!T)
{
  ldarga 0
  constrained. !!T callvirt instance void [System.Runtime]System.IDisposable::Dispose()  // type-mismatch: expected System.IDisposable, found boxed T
  ret
}
.method static void Meets() { ldnull call void Needs<class [System.Runtime]System.IO.Stream>(!!0) ret }
.method static void Misses()
{
  ldnull
  call void Needs<string>(!!0)  // constraint: string does not satisfy the constraints on T of <Module>::Needs<T>(T)
  ret
}
.method static void SpanAsArgument(SPAN)
{
  ldarg.0
  call void Assumes<SPAN>(!!0)  // constraint: System.Span`1<int32> does not satisfy the constraints on T of <Module>::Assumes<T>(T)
  ret
}
.class Cell`1<T> extends OBJECT
{
  .field public !T[] items
  .method instance !T[] Own() { ldarg.0 ldfld !0[] class Cell`1<!T>::items ret }
  .method instance void Raw()
  {
    ldarg.0
    castclass Cell`1  // operand: Cell`1<T> lacks its generic arguments
    pop ret
  }
}

.method static void Takes(int32&) { ret }
.method static void Tail(int32&) { ldarg.0 tail. call void Takes(int32&) ret }
.method static void NotLast(int32&)
{
  ldarg.0
  tail. call void Takes(int32&)  // tail-call: a tail call must be followed by ret
  nop ret
}
.method static void TailWithFrame(int32)
{
  ldarga 0
  tail. call void Takes(int32&)  // lifetime: a tail call is passed a reference into the caller's frame
  ret
}
.method static void Jumps(int32&)
{
  jmp void Takes(int32&)  // unchecked: jmp cannot be verified
}
.method static void Nothing() { ret }
.method static void Indirect()
{
  ldftn void Nothing()
  calli void()  // unchecked: calli cannot be verified
  ret
}

.method static ACTION Static()
{
  ldnull ldftn void Nothing() newobj instance void ACTION::.ctor(object, native int) ret
}
.method static ACTION Virtual(class Cat)
{
  ldarg.0 dup ldvirtftn instance void Animal::Speak()
  newobj instance void ACTION::.ctor(object, native int) ret
}
.method static ACTION OtherSignature()
{
  ldnull ldftn string Name()
  newobj instance void ACTION::.ctor(object, native int)  // delegate: expected void(), found string()
  ret
}
.method static string Name() { ldnull ret }
.method static ACTION AnyAddress(native int)
{
  ldnull ldarg.0
  newobj instance void ACTION::.ctor(object, native int)  // delegate: a delegate must be made right after ldftn, or after dup and ldvirtftn
  ret
}
.method static ACTION OtherReceiver(class Animal, class Cat)
{
  ldarg.0 ldarg.1 ldvirtftn instance void Animal::Speak()
  newobj instance void ACTION::.ctor(object, native int)  // delegate: a delegate must be made right after ldftn, or after dup and ldvirtftn
  ret
}
.method static void OfString(string) { ret }
.method static ACTION Closed(string)
{
  ldarg.0 ldftn void OfString(string) newobj instance void ACTION::.ctor(object, native int) ret
}
.method static ACTION OtherTarget(object)
{
  ldarg.0 ldftn void OfString(string)
  newobj instance void ACTION::.ctor(object, native int)  // delegate: expected string, found object
  ret
}
.method static ACTION Undispatched(class Cat)
{
  ldarg.0 ldftn instance void Animal::Speak()
  newobj instance void ACTION::.ctor(object, native int)  // non-virtual: Animal::Speak() is virtual, and is bound non-virtually on an object other than `this`
  ret
}

.method static int32 Measures() { call int32 UNSAFE::SizeOf<string>() ret }
.method static string Reinterprets(object)
{
  ldarg.0
  call !!0 UNSAFE::As<string>(object)  // unsafe-api: System.Runtime.CompilerServices.Unsafe::As<string>(object) is unsafe or native
  ret
}
.method static pinvokeimpl("libc") int32 getpid() {}
.method static int32 Native()
{
  call int32 getpid()  // unsafe-api: <Module>::getpid() is unsafe or native
  ret
}

.class BuiltInFinally extends OBJECT
{
  .method public instance void .ctor()
  {
    .try { leave Again } finally { ldarg.0 call instance void OBJECT::.ctor() endfinally }
  Again:
    ldarg.0
    call instance void OBJECT::.ctor()  // construction: a constructor can be called only on `this`, and only once
    ret
  }
}
