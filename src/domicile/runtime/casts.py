"""Casts, unboxing and array store checks. Descriptors decide the common cases; variance needs a type-system query."""

from typing import NoReturn, cast

from domicile.native.declarations import calls, cold, helper, inline, native, optimized, query
from domicile.native.objects import (
    DISPATCH_CACHE_SIZE,
    TYPE_DESC_TAG,
    MethodTable,
    TypeFlags,
    TypeHandle,
    get_core_method_table,
    get_method_table,
)
from domicile.native.primitives import NULL, external, tso_load, unlikely
from domicile.runtime.arenas import arenas
from domicile.runtime.dispatch import insert_dispatch_cache, lookup_dispatch_cache
from domicile.runtime.text import decode_c_string
from domicile.runtime.throw_helpers import ArrayTypeMismatchException, InvalidCastException

_CASTABLE, _NOT_CASTABLE = 1, 2
_DESCRIPTOR_SHIFT = 4  # The low bits of descriptor addresses vary too little to hash.


@query
def is_castable(source: TypeHandle, target: TypeHandle) -> bool:
    external()


@query
def get_display_name(type_: TypeHandle) -> str:
    external()


@query
def describe_type_name_conflict(source: TypeHandle, target: TypeHandle) -> bytes:
    """Return an error message if `source` or one of its base types has the same name as `target`, or else NULL.

    The message names the origin of each of the two types.
    """
    external()


@calls("System.Runtime.InteropServices.DynamicInterfaceCastableHelpers::IsInterfaceImplemented")
def _is_interface_implemented(castable: object, interface: object, throw_if_not_implemented: bool) -> bool:
    external()


@inline
def is_type_desc(type_: TypeHandle) -> bool:
    return bool(cast(int, type_) & TYPE_DESC_TAG)


@inline
def get_type_kind(type_: MethodTable) -> int:
    return type_.flags & TypeFlags.KIND_MASK


@inline
def is_subclass(source: MethodTable, target: MethodTable, depth: int) -> bool:
    return source.depth >= depth and source.ancestors[depth] is target


@inline
def _implements_interface(source: MethodTable, target: MethodTable) -> bool:
    for index in range(source.interface_count):
        if source.interfaces[index] is target:
            return True
    return False


@native
def _may_be_variant_compatible(source: MethodTable, target: MethodTable) -> bool:
    """Return whether variance could make `source` castable to `target`.

    This filter avoids queries, whose results would have to be saved in images.
    """
    if get_type_kind(source) == TypeFlags.ARRAY:
        return True
    if not target.definition:
        return False
    for index in range(source.interface_count):
        if source.interfaces[index].definition is target.definition:
            return True
    return source.definition is target.definition


@optimized
def can_cast(source: MethodTable, target: MethodTable) -> bool:
    """Return whether an object whose exact type is `source` can be cast to `target`."""
    if get_type_kind(target) == TypeFlags.INTERFACE:
        if source is target or _implements_interface(source, target):
            return True
    elif is_subclass(source, target, target.depth):
        return True
    if target.flags & TypeFlags.CATEGORY_MASK == TypeFlags.NULLABLE:
        return source is target.item
    return target.is_variant and _may_be_variant_compatible(source, target) and is_castable(source, target)


@helper
@inline
def try_cast_to_exact_type(instance: object, target: MethodTable) -> object:
    return instance if instance is not NULL and get_method_table(instance) is target else NULL


@helper
@inline
def try_cast_to_class(instance: object, target: MethodTable, depth: int) -> object:
    return instance if instance is not NULL and is_subclass(get_method_table(instance), target, depth) else NULL


@inline
def may_cast_dynamically(source: MethodTable, target: MethodTable) -> bool:
    return bool(source.flags & TypeFlags.DYNAMICALLY_CASTABLE) and get_type_kind(target) == TypeFlags.INTERFACE


@inline
def _compute_cache_index(target: MethodTable) -> int:
    return cast(int, target) >> _DESCRIPTOR_SHIFT & DISPATCH_CACHE_SIZE - 1


@inline
def is_instance(instance: object, target: MethodTable, throw_if_not_implemented: bool) -> bool:
    source = get_method_table(instance)
    if source is target:
        return True
    entry = source.dispatch_cache.entries[_compute_cache_index(target)]
    if unlikely(tso_load(entry.key) is not target):
        return _check_cast_slow(instance, target, throw_if_not_implemented)
    return entry.value == _CASTABLE


@optimized
@cold
def _check_cast_slow(instance: object, target: MethodTable, throw_if_not_implemented: bool) -> bool:
    """Return whether `instance` can be cast to `target`, and cache the result.

    The result of an `IDynamicInterfaceCastable` is never cached, and with `throw_if_not_implemented` it may throw.
    """
    source, index = get_method_table(instance), _compute_cache_index(target)
    if cached_result := lookup_dispatch_cache(source, target, index):
        return cached_result == _CASTABLE
    can_be_cast = can_cast(source, target)
    if not can_be_cast and may_cast_dynamically(source, target):
        return _is_interface_implemented(instance, target.auxiliary.type_object, throw_if_not_implemented)
    return insert_dispatch_cache(source, target, index, _CASTABLE if can_be_cast else _NOT_CASTABLE) == _CASTABLE


@helper
@inline
def try_cast_to_any_type(instance: object, target: MethodTable) -> object:
    return instance if instance is NULL or is_instance(instance, target, False) else NULL


@helper
@inline
def require_interface(instance: object, target: MethodTable) -> None:
    if unlikely(instance is not NULL and not is_instance(instance, target, True)):
        throw_invalid_cast(get_method_table(instance), target)


@native
def throw_invalid_cast(source: TypeHandle, target: TypeHandle) -> NoReturn:
    if arenas.region_size and (explanation := describe_type_name_conflict(source, target)) is not NULL:
        raise InvalidCastException(decode_c_string(explanation))
    raise InvalidCastException(
        f"Unable to cast object of type '{get_display_name(source)}' to type '{get_display_name(target)}'."
    )


@helper
@inline
def require_cast(instance: object, result: object, target: MethodTable) -> None:
    """Throw `InvalidCastException` if the cast of `instance` to `target` failed, as indicated by `result`.

    `result` is the result of the equivalent `isinst`. This check completes a `castclass`.
    """
    if unlikely(result is not instance):
        throw_invalid_cast(get_method_table(instance), target)


@helper
@inline
def require_box(box: object, target: MethodTable) -> None:
    if unlikely(get_method_table(box) is not target):
        _require_same_primitive(get_method_table(box), target)


@native
def _require_same_primitive(source: MethodTable, target: MethodTable) -> None:
    """Throw unless `source` and `target` have the same underlying primitive type.

    A boxed enum can be unboxed as its underlying integer type, and a boxed integer as such an enum.
    """
    enum_or_primitive = TypeFlags.CATEGORY_MASK & ~(TypeFlags.ENUM ^ TypeFlags.PRIMITIVE)
    is_integer = source.flags & enum_or_primitive == TypeFlags.ENUM
    if not (is_integer and source.element_type == target.element_type):
        throw_invalid_cast(source, target)


@helper
@inline
def check_array_store(array: object, value: object) -> None:
    item = cast(MethodTable, get_method_table(array).item)
    if value is NULL or get_method_table(value) is item or item is get_core_method_table("System.Object"):
        return
    if not is_subclass(get_method_table(value), item, item.depth):
        _check_unrelated_store(value, item)


@optimized
def _check_unrelated_store(value: object, item: MethodTable) -> None:
    if unlikely(not is_instance(value, item, False)):
        raise ArrayTypeMismatchException
