"""Layouts of objects, type descriptors, and the handles by which native code refers to type-system entities.

An object is its type word followed by its fields; it has no header. A descriptor has each field that CoreLib reads from
a `MethodTable` at the offset that CoreLib expects, and Domicile's fields in the gaps.
"""

from typing import Annotated

from domicile.native.primitives import I32, U8, U16, U32, Embedded, Inline, Items, Ptr, Struct, external

GRANULE_BYTES = 16
CORELIB_HEADER_BYTES = 8  # CoreLib includes an object header in every base size, although objects have none.
MAX_ARRAY_LENGTH = 0x7FFFFFC7
STRING_FIXED_BYTES = 14  # The type word, the length and the terminator.
TYPE_DESC_TAG = 2
DISPATCH_CACHE_SIZE = 32
STUB_BYTES = 16
MAX_STUBS = 1 << 22


class Handle(Struct):
    """An address that identifies a type-system entity. Its properties are obtained through queries."""


class TypeHandle(Handle):
    """A `MethodTable`, or a `TypeDesc` plus TYPE_DESC_TAG."""


class MethodHandle(Handle):
    metadata: int  # Reflection caches a query result here, since one query covers all members of a type.


class FieldHandle(Handle):
    metadata: int


class ModuleHandle(Handle):
    """The handle of a module, which also identifies the module's assembly."""

    module_object: object
    assembly_object: object
    binder: int  # The binder of its load context, or 0 for the default context.


class TypeList(Handle):
    """One handle for a list of types, so that a query can take them as one argument. NULL is the empty list."""


class Entry(Handle):
    """A method's permanent stub: its call target, and the result of `ldftn`."""


class TypeFlags:
    HAS_COMPONENT_SIZE = 0x8000_0000
    COMPONENT_SIZE_MASK = 0xFFFF
    CONTAINS_GENERIC_VARIABLES = 0x2000_0000
    DYNAMICALLY_CASTABLE = 0x1000_0000
    CONTAINS_REFERENCES = 0x0100_0000
    HOLDS_HANDLES = 0x0080_0000  # Some of its `references` are handles or entries, which keep their arenas alive.
    HAS_FINALIZER = 0x0010_0000
    CATEGORY_MASK = 0xF_0000
    STRUCT = 0x4_0000
    NULLABLE = 0x5_0000
    ENUM = 0x6_0000
    PRIMITIVE = 0x7_0000
    ARRAY = 0x8_0000
    VECTOR = 0xA_0000
    INTERFACE = 0xC_0000
    KIND_MASK = 0xC_0000  # Leaves 0 for a class, or STRUCT, ARRAY or INTERFACE.
    # These share their bits with the component size.
    BYREF_LIKE = 0x1000
    HAS_DEFAULT_CONSTRUCTOR = 0x200
    INSTANTIATION = 0x10
    GENERIC_DEFINITION = 0x30


class ObjectHeader(Struct):
    method_table: MethodTable


class ArrayHeader(ObjectHeader):
    """The header of an array. A multidimensional array has its lengths and lower bounds between header and elements."""

    length: U32
    padding: U32
    bounds: Annotated[Ptr[I32], Embedded(0)]


class StringHeader(ObjectHeader):
    length: I32
    chars: Annotated[Ptr[U16], Embedded(0)]


class LiteralPrefix(Struct):
    """The record that precedes the `StringHeader` of a string literal."""

    interned: int  # The string that `ldstr` yields for this text, or 0 before its first execution.


class TypeObject(ObjectHeader):
    """A `System.RuntimeType`. Like a string literal, it is allocated outside the heap and lives as long as its code."""

    keep_alive: int
    cache: int
    handle: TypeHandle


class AuxiliaryData(Struct):
    flags: U32
    loader_module: int
    type_object: object


class DispatchEntry(Struct):
    """A dispatch cache entry. It is written once, `value` before `key`, so that readers need no lock."""

    key: Handle  # A method, or the target of a cast.
    value: int  # The method's code address, or the result of the cast.


class DispatchCache(Struct):
    entries: Annotated[Ptr[Inline[DispatchEntry]], Embedded(DISPATCH_CACHE_SIZE)]


class MethodTable(TypeHandle):
    flags: U32
    base_size: U32
    element_type: U8  # An enum has that of its integer type.
    is_variant: bool  # Objects of types that neither derive from it nor implement it may be cast to it.
    depth: U16  # The number of base types.
    rank: U16
    interface_count: U16
    parent: MethodTable
    dispatch_cache: DispatchCache
    auxiliary: AuxiliaryData
    references: Items[U32]  # Offsets of the references in an object, a box or one array element.
    item: TypeHandle  # The element type of an array, or the value type of a Nullable.
    interfaces: Ptr[MethodTable]  # A Nullable has a `NullableValue` here instead.
    ancestors: Ptr[MethodTable]  # Indexed by depth; the last entry is this type.
    definition: TypeList  # The generic definition of a variant interface or delegate, used only for identity.
    value_bytes: int  # The size of its fields.
    auxiliary_data: Inline[AuxiliaryData]
    type_object: Inline[TypeObject]
    vtable: Annotated[Ptr[Entry], Embedded(0)]


class NullableValue(Struct):
    offset: U32
    size: U32


class TypeDesc(Struct):
    """The descriptor of a type that has no instances: a pointer, byref, function pointer or generic parameter."""

    element_type: U32
    exposed_object: object
    type_object: Inline[TypeObject]


def get_method_table(instance: object) -> MethodTable:
    external()


def get_core_method_table(view: type | str) -> MethodTable:
    """Return the method table of `view`: a `Managed` class, or a CoreLib type's full name, with `[]` for a vector."""
    external()
