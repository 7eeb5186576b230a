"""`System.Reflection.Emit`: dynamic methods and assembly builders. `docs/internals/emit.md` describes the design."""
