"""Native Python: its primitives, and the struct layouts and symbol names that the compiler and the runtime share."""
