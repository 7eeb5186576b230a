// Byrefs and ref structs must not outlive what they refer to, whatever their attributes claim.
#include "common.inc"

.method static int32& Same(int32&) { ldarg.0 ret }
.method static int32& Local(int32)
{
  ldarga 0
  ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
}
.method static int32& Relayed(int32[]) { ldarg.0 ldc.i4.0 ldelema int32 call int32& Same(int32&) ret }
.method static int32& Laundered(int32)
{
  .locals init (int32&) ldarga 0 call int32& Same(int32&) stloc.0 ldloc.0
  ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
}

.method static int32& Second(int32&, int32&) { .param [1] SCOPED ldarg.1 ret }
.method static int32& ReliesOnScoped(int32, int32&) { ldarga 0 ldarg.1 call int32& Second(int32&, int32&) ret }
.method static int32& LiesAboutScoped(int32&)
{
  .param [1] SCOPED ldarg.0
  ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
}

.class sealed Point extends STRUCT
{
  .field int32 x
  .method instance int32& Declared() { UNSCOPED ldarg.0 ldflda int32 Point::x ret }
  .method instance int32& Undeclared()
  {
    ldarg.0 ldflda int32 Point::x
    ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
  }
}

.class sealed Holder extends STRUCT
{
  REF_STRUCT
  .field public int32& target
  .field public SPAN items
  .method public specialname rtspecialname instance void .ctor(int32&)
  {
    ldarg.0 ldarg.1 stfld int32& Holder::target ret
  }
  .method instance void Aim(int32&)
  {
    ldarg.0 ldarg.1
    stfld int32& Holder::target  // lifetime: a reference escapes through argument 0, which may outlive it
    ret
  }
  .method public instance void Keep(SPAN) { ldarg.0 ldarg.1 stfld SPAN Holder::items ret }
  .method instance void KeepInSecret(SPAN)
  {
    READ_ONLY ldarg.0 ldarg.1
    stfld SPAN Holder::items  // lifetime: a reference escapes through argument 0, which may outlive it
    ret
  }
}
.method static SPAN Over(int32&) { ldarg.0 newobj instance void SPAN::.ctor(!0&) ret }
.method static valuetype Holder Holds(int32&) { ldarg.0 newobj instance void Holder::.ctor(int32&) ret }
.method static int32& HoldsLocal(int32)
{
  ldarga 0 newobj instance void Holder::.ctor(int32&) ldfld int32& Holder::target
  ret  // lifetime: the int32& that is returned may refer to this method's frame, or is scoped
}
.method static void Gives(valuetype Holder&, SPAN) { ldarg.0 ldarg.1 call instance void Holder::Keep(SPAN) ret }
.method static void GivesLocal(valuetype Holder&, int32)
{
  ldarg.0 ldarga 1 call SPAN Over(int32&)
  call instance void Holder::Keep(SPAN)  // lifetime: a reference escapes through argument 0, which may outlive it
  ret
}

// Compilers reuse a temporary, so what it held before does not count.
.method static SPAN Reused(int32, SPAN)
{
  .locals init (SPAN) ldarga 0 call SPAN Over(int32&) stloc.0
  ldarg.1 stloc.0 ldloc.0 ret
}
.method static SPAN ThroughAnAlias(int32, SPAN)
{
  .locals init (SPAN, SPAN&) ldloca 0 stloc.1 ldarg.1 stloc.0
  ldloc.1 ldarga 0 call SPAN Over(int32&) stobj SPAN ldloc.0
  ret  // lifetime: the System.Span`1<int32> that is returned may refer to this method's frame, or is scoped
}
.method static SPAN ThroughFinally(int32)
{
  .locals init (SPAN) .try { leave Done } finally { ldarga 0 call SPAN Over(int32&) stloc.0 endfinally }
  Done: ldloc.0
  ret  // lifetime: the System.Span`1<int32> that is returned may refer to this method's frame, or is scoped
}
.method static SPAN ThroughCatch(int32, SPAN)
{
  .locals init (SPAN)
  .try { ldarga 0 call SPAN Over(int32&) stloc.0 ldarg.1 stloc.0 leave Done } catch OBJECT { leave Done }
  Done: ldloc.0
  ret  // lifetime: the System.Span`1<int32> that is returned may refer to this method's frame, or is scoped
}

// Nothing makes IL write an `out` argument before it reads it.
.method static SPAN ReadsOut([out] SPAN&) { ldarg.0 ldobj SPAN ret }
.method static SPAN ThroughOut(int32)
{
  .locals init (SPAN) ldarga 0 call SPAN Over(int32&) stloc.0 ldloca 0 call SPAN ReadsOut(SPAN&)
  ret  // lifetime: the System.Span`1<int32> that is returned may refer to this method's frame, or is scoped
}

.class interface abstract IPick
{
  .method public abstract virtual instance int32& Pick(int32&) { .param [1] SCOPED }
}
.class Keeps extends OBJECT implements IPick
{
  .method public virtual instance int32& Pick(int32&) { .param [1] SCOPED ldnull throw }
}
.class Breaks extends OBJECT implements IPick  // contract: Breaks::Pick(int32&) cannot override IPick::Pick(int32&): it may let argument 1 escape
{
  .method public virtual instance int32& Pick(int32&) { ldarg.1 ret }
}
.class sealed Picker extends [System.Runtime]System.MulticastDelegate
{
  .method public specialname rtspecialname instance void .ctor(object, native int) runtime {}
  .method public virtual instance int32& Invoke(int32&) runtime { .param [1] SCOPED }
}
.method static object Alike()
{
  ldnull ldftn int32& LiesAboutScoped(int32&) newobj instance void Picker::.ctor(object, native int) ret
}
.method static object Looser()
{
  ldnull ldftn int32& Same(int32&)
  newobj instance void Picker::.ctor(object, native int)  // contract: <Module>::Same(int32&) cannot be a Picker: it may let argument 0 escape
  ret
}
