"""Intrinsics: CoreLib methods that the compiler expands at each call site. These modules are interpreted Python."""
