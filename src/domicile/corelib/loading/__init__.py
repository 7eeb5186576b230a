"""Load contexts, and loading assemblies into them. `docs/internals/load-contexts.md` describes the design."""
