"""Handlers of the queries and requests that native code sends to the engine, one module per area."""
