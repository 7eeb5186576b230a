// A comment `// RULE: REASON` marks the instruction, or the declaration, that has that finding. Nothing else may have one.
.assembly extern System.Runtime {}
.assembly cases {}

#define OBJECT "[System.Runtime]System.Object"
#define STRUCT "[System.Runtime]System.ValueType"
#define SPAN "valuetype [System.Runtime]System.Span`1<int32>"
#define READ_ONLY_SPAN "valuetype [System.Runtime]System.ReadOnlySpan`1<int32>"
#define BYTES "valuetype [System.Runtime]System.ReadOnlySpan`1<uint8>"
#define ACTION "class [System.Runtime]System.Action"
#define UNSAFE "[System.Runtime]System.Runtime.CompilerServices.Unsafe"
#define REF_STRUCT ".custom instance void [System.Runtime]System.Runtime.CompilerServices.IsByRefLikeAttribute::.ctor()"
#define READ_ONLY ".custom instance void [System.Runtime]System.Runtime.CompilerServices.IsReadOnlyAttribute::.ctor()"
#define SCOPED ".custom instance void [System.Runtime]System.Runtime.CompilerServices.ScopedRefAttribute::.ctor()"
#define UNSCOPED ".custom instance void [System.Runtime]System.Diagnostics.CodeAnalysis.UnscopedRefAttribute::.ctor()"
