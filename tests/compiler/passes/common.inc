// Each `.il` file here has the cases of one pass. A case is a global method with directives in the comments above it:
//
//     // check: REGEX       A line of the method's optimised IR matches, after the line of the previous `check`.
//     // not: REGEX         No line matches.
//     // count: N REGEX     Exactly N lines match.
//
// `format_function` in `../test_passes.py` defines the lines, and a failing case prints them. A method without
// directives is only a callee.
.assembly extern System.Runtime {}
.assembly cases {}

#define OBJECT "[System.Runtime]System.Object"
#define INT32 "[System.Runtime]System.Int32"

// The start and the end of `for (int i = 0; i < count; i++)`, in a method that has those variables.
#define FOR "br TEST BODY:"
#define END_FOR "ldloc i ldc.i4.1 add stloc i TEST: ldloc i ldarg count blt BODY"

.class public Node extends OBJECT {
  .field public int32 number
  .field public object next
  .field public static object global
  .method public specialname rtspecialname instance void .ctor() { ldarg.0 call instance void OBJECT::.ctor() ret }
}

.method static void Opaque(object argument) noinlining { ret }
