"""The bridge between Python and .NET. `docs/internals/bridge.md` describes its architecture."""
