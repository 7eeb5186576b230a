"""The native Python that only a binary contains. It replaces the engine and the host."""
