// Declarations that verified code relies on.
#include "common.inc"

.class sealed Cursor extends STRUCT { REF_STRUCT .field SPAN items }
.class Cache extends OBJECT  // declaration: items is a System.Span`1<int32>, so it must be an instance field of a ref struct
{
  .field static SPAN items
}
.class Unsealed extends [System.Runtime]System.MulticastDelegate {}  // declaration: a value type or a delegate must be sealed, but this delegate is not
.class abstract Fake extends [System.Runtime]System.Array {}  // declaration: it cannot derive from System.Array
.class interface abstract IState { .field public int32 state }  // declaration: an interface must be abstract, and can have no instance fields, but it declares the field state

.class explicit sealed Bits extends STRUCT { .field [0] float64 number .field [0] int64 bits .field [8] object tag }
.class explicit sealed Pun extends STRUCT  // layout: text and items overlap, and are not both plain data
{
  .field [0] string text
  .field [0] int32[] items
}

.class Base`1<T> extends OBJECT
{
  .method public newslot virtual instance void Take(object) { ret }
  .method public newslot virtual instance void Any<(!T) U>() { ret }
}
.class Alike extends class Base`1<class [System.Runtime]System.Exception>
{
  .method public virtual instance void Other(object)
  {
    .override method instance void class Base`1<class [System.Runtime]System.Exception>::Take(object) ret
  }
  .method public virtual instance void Any<([System.Runtime]System.Exception) U>() { ret }
}
.class Narrower extends class Base`1<object>  // override: Narrower::Other(string) cannot override Base`1<object>::Take(object): their signatures differ
{
  .method public virtual instance void Other(string)
  {
    .override method instance void class Base`1<object>::Take(object) ret
  }
}
.class Stricter extends class Base`1<object>  // override: Stricter::Any<U>() cannot override Base`1<object>::Any<U>(): it has stricter constraints on U
{
  .method public virtual instance void Any<([System.Runtime]System.Exception) U>() { ret }
}
.class abstract Later extends OBJECT implements [System.Runtime]System.IDisposable {}
.class Never extends OBJECT implements [System.Runtime]System.IDisposable {}  // override: it does not implement System.IDisposable::Dispose()

.class Needs`1<class T> extends OBJECT {}
.class Meets extends class Needs`1<string> {}
.class Misses extends class Needs`1<int32> {}  // constraint: int32 does not satisfy the constraints on T of Needs`1<T>

.class interface abstract ISource`1<+T>
{
  .method public abstract virtual instance !T Get(class [System.Runtime]System.Action`1<!T>) {}
}
.class interface abstract ISink`1<+T>  // variance: Put uses T against its variance
{
  .method public abstract virtual instance void Put(!T) {}
}

.class abstract Intruder extends [System.Runtime]System.Reflection.MemberInfo  // override: Intruder::CacheEquals(object) is not allowed to override System.Reflection.MemberInfo::CacheEquals(object)
{
  .method assembly virtual instance bool CacheEquals(object) { ldc.i4.1 ret }
}
.class Settled extends OBJECT { .method public newslot virtual final instance void Last() { ret } }
.class Unsettles extends Settled  // override: Unsettles::Later() is not allowed to override Settled::Last()
{
  .method public newslot virtual instance void Later() { .override Settled::Last ret }
}
.class FromSealed extends [System.Runtime]System.Version {}  // load: Could not load type 'FromSealed' because the parent type is sealed, or is an interface: 'System.Version' is sealed.
.class explicit Overlaid<T> extends OBJECT {}  // declaration: generic types cannot have explicit layout
