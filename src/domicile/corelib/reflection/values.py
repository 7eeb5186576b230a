"""The metadata that `Enum`, `ValueType` and `Stream` need about their subclasses."""

from typing import cast

from domicile.corelib.reflection.objects import get_payload_address
from domicile.native.declarations import implements, query
from domicile.native.objects import MethodTable, get_core_method_table
from domicile.native.primitives import I32, NULL, U8, U32, Inline, Items, Ptr, Struct, external, get_data_pointer
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.libc import memmove
from domicile.runtime.text import decode_c_string


class AuxiliaryFlags:
    """Flags in a type's auxiliary data that cache results, so that CoreLib does not repeat the VM call."""

    EQUALITY_CHECKED = 0x2
    COMPARES_BITS = 0x4
    STREAM_CHECKED = 0x400
    OVERRIDES_READ = 0x800
    OVERRIDES_WRITE = 0x1000


class HashStrategy:
    NONE = 0
    REFERENCE = 1
    DOUBLE = 2
    SINGLE = 3
    BITS = 4
    OVERRIDE = 5


class EnumMetadata(Struct):
    array_type: MethodTable
    values: Items[U8]
    names: Items[bytes]


class HashedField(Struct):
    strategy: int
    offset: int
    size: int
    type: MethodTable


@query
def query_enum_metadata(type_: MethodTable) -> EnumMetadata:
    external()


@query
def is_bitwise_comparable(type_: MethodTable) -> bool:
    external()


@query
def query_hashed_fields(type_: MethodTable) -> Items[Inline[HashedField]]:
    """Return the candidate fields for hashing the struct `type_`.

    The hash code uses the first candidate field that is not a null reference.
    """
    external()


@query
def query_stream_overrides(type_: MethodTable) -> int:
    """Return the `AuxiliaryFlags` for the `Stream` methods that `type_` overrides."""
    external()


@implements("Enum_GetValuesAndNames")
def get_enum_members(type_: MethodTable, values: Ptr[object], names: Ptr[list[str]], includes_names: I32) -> None:
    metadata = query_enum_metadata(type_)
    count = len(metadata.names)
    values[0] = allocate_array(metadata.array_type, count)
    memmove(
        cast(int, get_data_pointer(cast(list[U8], values[0]))),
        cast(int, get_data_pointer(metadata.values)),
        len(metadata.values),
    )
    if includes_names:
        names[0] = cast(list[str], allocate_array(get_core_method_table("System.String[]"), count))
        for index in range(count):
            names[0][index] = decode_c_string(metadata.names[index])


@implements("MethodTable_CanCompareBitsOrUseFastGetHashCode")
def can_compare_bits(type_: MethodTable) -> I32:
    is_comparable = is_bitwise_comparable(type_)
    type_.auxiliary.flags |= AuxiliaryFlags.EQUALITY_CHECKED | (AuxiliaryFlags.COMPARES_BITS if is_comparable else 0)
    return is_comparable


@implements("ValueType_GetHashCodeStrategy")
def get_hash_strategy(
    type_: MethodTable, box: Ptr[object], offset: Ptr[U32], size: Ptr[U32], field_type: Ptr[MethodTable]
) -> I32:
    for field in query_hashed_fields(type_):
        if (
            field.strategy != HashStrategy.REFERENCE
            or cast(Ptr[object], get_payload_address(box[0]) + field.offset)[0] is not NULL
        ):
            offset[0], size[0], field_type[0] = field.offset, field.size, field.type
            return field.strategy
    return HashStrategy.NONE


@implements("Stream_HasOverriddenSlow")
def has_stream_async_override(type_: MethodTable, is_read: I32) -> I32:
    flags = query_stream_overrides(type_)
    type_.auxiliary.flags |= AuxiliaryFlags.STREAM_CHECKED | flags
    return flags & (AuxiliaryFlags.OVERRIDES_READ if is_read else AuxiliaryFlags.OVERRIDES_WRITE)
