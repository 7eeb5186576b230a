"""The obfuscator: an analysis finds the names that are private to an assembly, and the rewriter replaces them."""
