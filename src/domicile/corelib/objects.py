"""Object and `MethodTable` services: identity hashes, cloning, bulk moves, atomic reference operations and casts."""

from typing import NoReturn, cast

from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import implements, inline, query
from domicile.native.objects import ArrayHeader, MethodTable, TypeFlags, TypeHandle, get_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    WORD_BYTES,
    Ptr,
    atomic_exchange,
    compare_exchange,
    external,
    shift_right,
)
from domicile.runtime.casts import (
    can_cast,
    get_type_kind,
    is_castable,
    is_instance,
    is_type_desc,
    may_cast_dynamically,
    throw_invalid_cast,
)
from domicile.runtime.gc.allocation import allocate_array, allocate_object
from domicile.runtime.gc.barriers import checked_write_barrier, move_references
from domicile.runtime.hashing import GOLDEN_RATIO
from domicile.runtime.libc import memmove, memset

_SERVICES = "System.Runtime.CompilerServices"
_HASH_BITS = 26  # The width of CoreCLR's object hash codes.
_CANNOT_CAST, _CAN_CAST, _MAYBE_CAST = 0, 1, 2


@query
def query_matching_ancestor(type_: MethodTable, pattern: MethodTable) -> MethodTable:
    """Return the base of `type_` that has the same generic definition as `pattern`."""
    external()


@implements(f"{_SERVICES}.RuntimeHelpers::TryGetHashCode")
@inline
def get_identity_hash(instance: object) -> I32:
    """Return the identity hash code of `instance`, computed from its address since objects never move.

    CoreLib treats 0 as an unassigned hash code, so the result is 0 only for NULL.
    """
    if instance is NULL:
        return 0
    return shift_right(cast(int, instance) * GOLDEN_RATIO, 64 - _HASH_BITS) or 1


@implements("ObjectNative_GetHashCodeSlow")
def get_identity_hash_slow(instance: Ptr[object]) -> I32:
    return get_identity_hash(instance[0])


@implements("ObjectNative_AllocateUninitializedClone")
def allocate_uninitialized_clone(result: Ptr[object]) -> None:
    type_ = get_method_table(result[0])
    if type_.flags & TypeFlags.HAS_COMPONENT_SIZE:
        result[0] = allocate_array(type_, cast(ArrayHeader, result[0]).length)
    else:
        result[0] = allocate_object(type_)


@implements(f"{_SERVICES}.RuntimeHelpers::ContentEquals")
def have_equal_box_bytes(left: object, right: object) -> bool:
    first, second = cast(bytes, cast(int, left) + WORD_BYTES), cast(bytes, cast(int, right) + WORD_BYTES)
    for index in range(get_method_table(left).value_bytes):
        if first[index] != second[index]:
            return False
    return True


@implements(f"{_SERVICES}.MethodTable::GetNumInstanceFieldBytes")
@inline
def get_instance_field_bytes(type_: MethodTable) -> int:
    return type_.value_bytes


@implements(f"{_SERVICES}.MethodTable::GetPrimitiveCorElementType")
@inline
def get_primitive_element_type(type_: MethodTable) -> int:
    return type_.element_type


@implements(f"{_SERVICES}.MethodTable::GetLoaderAllocatorHandle")
def get_loader_allocator_handle() -> int:
    """Return 0 as a type's loader allocator handle, which is the value for a non-collectible type."""
    return 0


@implements(f"{_SERVICES}.MethodTable::GetMethodTableMatchingParentClass")
def get_matching_ancestor(type_: MethodTable, pattern: MethodTable) -> MethodTable:
    return query_matching_ancestor(type_, pattern)


@implements(f"{_SERVICES}.MethodTable::InstantiationArg0")
@inline
def get_nullable_argument(nullable: MethodTable) -> TypeHandle:
    return nullable.item


@implements("System.Array::GetCorElementTypeOfElementType")
def get_array_element_type(array: object) -> int:
    item = get_method_table(array).item
    return E.PTR if is_type_desc(item) else cast(MethodTable, item).element_type


@implements("Buffer_MemMove")
def move_bytes(target: int, source: int, size: int) -> None:
    memmove(target, source, size)


@implements("Buffer_Clear")
def clear_bytes(target: int, size: int) -> None:
    memset(target, 0, size)


@implements("System.Buffer::BulkMoveWithWriteBarrierInternal")
@inline
def move_with_barrier(target: int, source: int, size: int) -> None:
    move_references(target, source, size)


@implements(f"{_SERVICES}.CastHelpers::WriteBarrier")
@inline
def store_reference(address: Ptr[object], value: object) -> None:
    address[0] = value


@implements("System.Threading.Interlocked::ExchangeObject")
@inline
def exchange_reference(address: Ptr[object], value: object) -> object:
    previous = atomic_exchange(address, value)
    checked_write_barrier(cast(int, address))
    return previous


@implements("System.Threading.Interlocked::CompareExchangeObject")
@inline
def compare_exchange_reference(address: Ptr[object], value: object, expected: object) -> object:
    previous = compare_exchange(address, expected, value)
    checked_write_barrier(cast(int, address))
    return previous


@implements(f"{_SERVICES}.CastHelpers::IsNullableForType")
@inline
def is_nullable_of(type_: MethodTable, boxed: MethodTable) -> bool:
    return type_.flags & TypeFlags.CATEGORY_MASK == TypeFlags.NULLABLE and type_.item is boxed


@inline
def _is_closed_method_table(type_: TypeHandle) -> bool:
    return not is_type_desc(type_) and not cast(MethodTable, type_).flags & TypeFlags.CONTAINS_GENERIC_VARIABLES


@implements(f"{_SERVICES}.CastCache::TryGet(Int32[],UIntPtr,UIntPtr)")
def lookup_cast(table: object, source: MethodTable, target: MethodTable) -> I32:
    """Return whether `source` can be cast to `target`, or `_MAYBE_CAST` if the two types alone do not determine it.

    For example, an object of type `T` can be cast to `T?`, although the type `T` cannot. CoreLib's cast cache, `table`,
    is unused.
    """
    if (
        not _is_closed_method_table(source)
        or not _is_closed_method_table(target)
        or get_type_kind(source) == TypeFlags.INTERFACE
    ):
        return _MAYBE_CAST
    if target.flags & TypeFlags.CATEGORY_MASK == TypeFlags.NULLABLE or may_cast_dynamically(source, target):
        return _MAYBE_CAST
    return _CAN_CAST if can_cast(source, target) else _CANNOT_CAST


@implements("TypeHandle_CanCastTo_NoCacheLookup")
def can_cast_type(source: TypeHandle, target: TypeHandle) -> bool:
    return is_castable(source, target)


@implements("IsInstanceOf_NoCacheLookup")
def is_instance_of(target: MethodTable, throw_on_failure: I32, instance: Ptr[object]) -> bool:
    is_match = _is_closed_method_table(target) and is_instance(instance[0], target, bool(throw_on_failure))
    if throw_on_failure and not is_match:
        throw_invalid_cast(get_method_table(instance[0]), target)
    return is_match


@implements("ThrowInvalidCastException")
def throw_cast_exception(source: TypeHandle, target: TypeHandle) -> NoReturn:
    throw_invalid_cast(source, target)
