// What the programs here share. Each check prints one line; a program exits with the number that failed.
// A check takes the value found, the value expected and a description from the stack.
.assembly extern System.Runtime { .publickeytoken = (B0 3F 5F 7F 11 D5 0A 3A) .ver 10:0:0:0 }
.assembly extern System.Console { .publickeytoken = (B0 3F 5F 7F 11 D5 0A 3A) .ver 10:0:0:0 }

#define IS32 "call void Is(int32, int32, string)"
#define IS64 "call void Is(int64, int64, string)"
#define ISNATIVE "call void Is(native int, native int, string)"
#define ISREAL "call void Is(float64, float64, string)"
#define ISTEXT "call void Is(string, string, string)"
#define THROWS "call void Throws(native int, string, string)"
#define DONE "ldsfld int32 failures ret"
#define NAN "ldc.r8 float64(0x7FF8000000000000)"
#define INFINITY "ldc.r8 float64(0x7FF0000000000000)"
#define WRITE "call void [System.Console]System.Console::Write"
#define WRITELINE "call void [System.Console]System.Console::WriteLine"

.field static int32 failures

.method static void Verdict(bool passed, string what)
{
  ldarg passed brtrue Passed
  ldsfld int32 failures ldc.i4.1 add stsfld int32 failures
  ldstr "FAILED " WRITE(string)
Passed:
  ldarg what WRITE(string)
  ldstr ": " WRITE(string)
  ret
}

.method static void Is(int64 found, int64 expected, string what) noinlining
{
  ldarg found ldarg expected ceq ldarg what call void Verdict(bool, string)
  ldarg found WRITELINE(int64)
  ret
}

.method static void Is(int32 found, int32 expected, string what)
{
  ldarg found conv.i8 ldarg expected conv.i8 ldarg what IS64 ret
}

.method static void Is(native int found, native int expected, string what)
{
  ldarg found conv.i8 ldarg expected conv.i8 ldarg what IS64 ret
}

// Reals are compared and printed by their bits.
.method static void Is(float64 found, float64 expected, string what)
{
  ldarga found ldind.i8 ldarga expected ldind.i8 ldarg what IS64 ret
}

.method static void Is(string found, string expected, string what)
{
  ldarg found ldarg expected call bool [System.Runtime]System.String::Equals(string, string)
  ldarg what call void Verdict(bool, string)
  ldarg found WRITELINE(string)
  ret
}

.method static string NameOf(object thing)
{
  ldarg thing callvirt instance class [System.Runtime]System.Type [System.Runtime]System.Object::GetType()
  callvirt instance string [System.Runtime]System.Reflection.MemberInfo::get_Name()
  ret
}

// `action` is a static void method with no parameters.
.method static void Throws(native int action, string expected, string what)
{
  .locals init (string found)
  ldstr "nothing" stloc found
  .try { ldarg action calli void() leave Done }
  catch [System.Runtime]System.Exception { call string NameOf(object) stloc found leave Done }
Done:
  ldloc found ldarg expected ldarg what ISTEXT ret
}
