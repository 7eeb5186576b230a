// Boxes, casts, typed references and tokens.
#include "checks.inc"

.typedef [System.Runtime]System.Int32 as Int32
.typedef [System.Runtime]System.Type as Type
.typedef valuetype [System.Runtime]System.Nullable`1<int32> as Maybe
#define TYPENAME "call class Type Type::GetTypeFromHandle(valuetype [System.Runtime]System.RuntimeTypeHandle) \
                  callvirt instance string [System.Runtime]System.Object::ToString()"
#define NAME "callvirt instance string [System.Runtime]System.Reflection.MemberInfo::get_Name()"

.class enum Colour
{
  .field public specialname rtspecialname int32 value__
  .field public static literal valuetype Colour Red = int32(1)
}
.class Holder`1<T> { .field public static int32 'a field' }

.method static object Hide(object box) noinlining { ldarg.0 ret }
#define HIDE "call object Hide(object)"
.method static void Assign(typedref place) noinlining { ldarg place refanyval Int32 ldc.i4 9 stind.i4 ret }
.method static void WrongReference() { .locals init (int32 x) ldloca x mkrefany Int32 refanyval int64 pop ret }
.method static void WrongBox() { ldc.i4.1 box Int32 unbox uint32 pop ret }
.method static void NullBox() { ldnull unbox Int32 pop ret }
.method static void WrongClass() { ldstr "" unbox.any Type pop ret }

.method static int32 Main()
{
  .entrypoint
  .locals init (int32 x, Maybe maybe)
  ldc.i4.1 box Int32 dup unbox Int32 ldc.i4.2 stind.i4 unbox.any Int32
                                                  ldc.i4.2 ldstr "unbox points into the box" IS32
  ldc.i4 0x1FF box uint8 HIDE unbox.any uint8     ldc.i4 255 ldstr "box truncates" IS32
  ldc.r8 0.1 box float32 HIDE unbox.any float32   ldc.r8 0.10000000149011612 ldstr "box rounds" ISREAL
  ldc.i4.1 box Colour unbox.any Int32             ldc.i4.1 ldstr "an enum unboxes as its base" IS32
  ldstr "same" box [System.Runtime]System.String unbox.any [System.Runtime]System.String
                                                  ldstr "same" ldstr "box and unbox.any of a reference" ISTEXT
  ldloc maybe box Maybe ldnull ceq                ldc.i4.1 ldstr "an empty Nullable boxes to null" IS32
  ldc.i4.5 box Int32 unbox Maybe call instance !0 Maybe::get_Value()
                                                  ldc.i4.5 ldstr "unbox of a Nullable" IS32
  ldc.i4.5 box Int32 isinst Maybe call string NameOf(object)
                                                  ldstr "Int32" ldstr "isinst of a Nullable" ISTEXT
  ldc.i4.5 box Int32 HIDE castclass Maybe isinst Int32 ldnull cgt.un
                                                  ldc.i4.1 ldstr "castclass to a Nullable leaves its value's box" IS32
  ldc.i4.5 box Int32 castclass Int32 call string NameOf(object)
                                                  ldstr "Int32" ldstr "castclass to a value type" ISTEXT
  ldftn void WrongBox()                           ldstr "InvalidCastException" ldstr "unbox of another type" THROWS
  ldftn void NullBox()                            ldstr "NullReferenceException" ldstr "unbox of null" THROWS
  ldftn void WrongClass()                         ldstr "InvalidCastException" ldstr "unbox.any casts" THROWS
  ldstr "one" ldstr "o" + "ne" ceq                ldc.i4.1 ldstr "literals are interned" IS32
  ldstr bytearray (00 D8 00 00) callvirt instance int32 [System.Runtime]System.String::get_Length()
                                                  ldc.i4.2 ldstr "a literal that is not Unicode" IS32

  ldloca x mkrefany Int32 call void Assign(typedref) ldloc x
                                                  ldc.i4 9 ldstr "mkrefany and refanyval" IS32
  ldloca x mkrefany Colour refanytype TYPENAME    ldstr "Colour" ldstr "refanytype" ISTEXT
  ldftn void WrongReference()                     ldstr "InvalidCastException" ldstr "refanyval of another type" THROWS

  ldtoken Holder`1 TYPENAME                       ldstr "Holder`1[T]" ldstr "ldtoken of an open type" ISTEXT
  ldtoken int32*[,]& TYPENAME                     ldstr "System.Int32*[,]&" ldstr "ldtoken of a constructed type" ISTEXT
  ldtoken field int32 Colour::value__
  call class [System.Runtime]System.Reflection.FieldInfo
    [System.Runtime]System.Reflection.FieldInfo::GetFieldFromHandle(valuetype [System.Runtime]System.RuntimeFieldHandle)
  NAME                                            ldstr "value__" ldstr "ldtoken of a field" ISTEXT
  ldtoken method void Assign(typedref)
  call class [System.Runtime]System.Reflection.MethodBase
    [System.Runtime]System.Reflection.MethodBase::GetMethodFromHandle(valuetype [System.Runtime]System.RuntimeMethodHandle)
  NAME                                            ldstr "Assign" ldstr "ldtoken of a global method" ISTEXT
  ldc.i4.1 stsfld int32 class Holder`1<string>::'a field' ldsfld int32 class Holder`1<object>::'a field'
                                                  ldc.i4.0 ldstr "each instantiation has its own statics" IS32
  DONE
}
