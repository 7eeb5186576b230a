"""The engine's state for assemblies that a program loads or builds at run time."""
