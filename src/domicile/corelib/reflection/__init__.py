"""VM services for reflection on types, members, metadata and assemblies. See `docs/internals/reflection.md`."""
