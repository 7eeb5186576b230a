// Every directive and every kind of type, in the spellings that the various tools use. It is never run.
.assembly extern legacy library mscorlib { .publickeytoken = (B7 7A 5C 56 19 34 E0 89) .ver 4:0:0:0 auto }
.assembly extern retargetable Other as Old { .ver 1:0:0:0 .locale "de" .hash = (01 02) }
.assembly extern Other { .ver 2:0:0:0 .publickey = (00 24) }
.typedef .custom instance void [mscorlib]System.ObsoleteAttribute::.ctor() = (01 00 00 00) as Obsolete
.assembly features
{
  Obsolete
  .permissionset reqmin = { [mscorlib]System.Security.SecurityPermissionAttribute = { property bool Skip = bool(true) } }
  .hash algorithm 0x8004
  .ver 1:2:3:4
}
.module extern 'lib c.so'
.file nometadata notes.txt .hash = (AA BB)
.mresource private notes { .file notes.txt at 0 }
.mresource public Elsewhere { .assembly extern Other }
.class extern forwarder Moved.Outer { .assembly extern Other }
.class extern Inner { .class extern Moved.Outer }
.module features.dll
Obsolete
.imagebase 0x10000000 .file alignment 0x200 .stackreserve 0x100000 .subsystem 2 .corflags 1
.custom ([Old]Thing) instance void [mscorlib]System.ObsoleteAttribute::.ctor()

.class '<Module>' { Obsolete .class nested assembly InModule {} }
.field int32 global at Numbers
.data Numbers = { int32(1) [2], char*("ab") }
.data bytearray (1 02 0304)

.namespace Shop
{
  .class public sequential serializable value 'Odd name'<+ class .ctor (class [mscorlib]System.IComparable`1<!U>) T, valuetype U>
         implements [mscorlib]System.IDisposable
  {
    .param type T Obsolete
    .param constraint [1], class [mscorlib]System.IComparable`1<!U> Obsolete
    .interfaceimpl type [mscorlib]System.IDisposable Obsolete
    .pack 4 .size 16
    .field [8] private notserialized !T 'it\'s';
    .custom instance void [Other]Mark::.ctor(int32, string, class [mscorlib]System.Type, object, uint8[]) =
      { int32(-1) string('s') type([Other]A/B) object(bool(true)) uint8[2](1 2) field enum [Other]E F = int32(2) }
    .field public static literal string text = "tab\t\"quote\" \101 é" + "\000"
    .field public static literal string broken = bytearray (00 D8)
    .field public static literal float32 nan = float32(0xFFC00001)
    .field public static literal float64 tenth = float64(0.1)
    .field public static literal char letter = char(0x41)
    .field public static literal object nothing = nullref
    .field public marshal(fixed sysstring [8]) string fixedText
    .field public marshal(fixed array [4] unsigned int8) unsigned int8[] fixedBytes
    .field public marshal({ 77 01 }) int32 unknown
    .field privatescope int32 twin$PST04000001
    .field privatescope int32 twin$PST04000002
    .field assembly method unmanaged stdcall int32* *(native unsigned int, typedref) pointer
    .field family int32 modreq([mscorlib]V) modopt([Old]Thing)[0...4, -2..., ][...][]* shapes

    .class nested private 'a.b' {}
    .class interface nested public abstract Dotted.Inner {}

    .method public virtual final instance !!R Map<R>([in][opt] !T item, [out] !!R& marshal(lpwstr[3+1]) 'out') il managed
    {
      .param [0] Obsolete
      .param [1] = int64(-1)
      .param type R Obsolete
      .override method instance !!0 class [Other]IMap`1<!T>::Map<[1]>(!0, !!0&)
      .permissionset demand = (2E 00)
      .locals ([0] int32& pinned 'pinned', class [.module Part.netmodule]Piece piece, class [*]Moved.Outer)
      ldtoken method void *(int32)
      ldtoken method instance !!0 valuetype 'Shop.Odd name'<int8, int16>::Map<string>(!0, !!0&)
      ldtoken field int32 global
      ldsfld int32 'Shop'.'Odd name'::twin$PST04000002
      call vararg void Print(string, ..., int32)
      call void [.module Part.netmodule]::Helper()
      calli unmanaged int32*(int32)
      { .locals (int8 piece) ldloc piece }
      ldc.r4 (01 00 C0 7F) ldc.r8 -0.0 ldc.r8 5 ldc.r4 1e-45 ldc.i4 010
    'a label': switch ('a label', 0)
      br.s End
      .try 'a label' to End filter End handler 0 to 'a label'
    End:
    }
    .method public specialname instance int32 get_Item(int32) { ldc.i4.0 ret }
    .property instance int32 Item(int32) = int32(5) { Obsolete .get instance int32 'Shop.Odd name'::get_Item(int32) }
    .event specialname [mscorlib]System.EventHandler Changed { .addon instance int32 get_Item(int32) .other instance int32 get_Item(int32) }
    .override [Other]IThing::Do with instance void [Other]Base::Do()
  }
}
.class public ''.'No.Namespace' extends object {}
.class '日本語\342\200\256\377' { .method flags(0x4000) void 'ret'() runtime managed internalcall {} }
.method vararg void Print(string) { .zeroinit ret }
.method public pinvokeimpl("lib c.so" as "real" unicode lasterr cdecl bestfit:off) bool marshal(variant bool)
  Native(object marshal(custom("Type", "cookie")), object marshal(interface(iidparam = 1)), int32[] marshal([+0]),
         int32[] marshal(safearray int32)) preservesig {}
