"""The type system: binding, layout, dispatch and casting. Types and members are interned and loaded lazily."""
