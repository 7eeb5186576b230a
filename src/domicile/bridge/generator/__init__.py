"""The part of the bridge that runs in the engine: metadata queries, thunks, and .NET types for Python classes."""
