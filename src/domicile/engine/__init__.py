"""The compiler's side of a running domain: type descriptors, query handlers, and the tiered JIT driver."""
