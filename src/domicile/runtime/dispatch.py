"""Dispatch of interface methods and generic virtual methods, which have no vtable slot.

Each type has a small cache of their targets, which also stores the results of its casts to interfaces.
"""

from typing import cast

from domicile.native.declarations import calls, cold, declare_state, helper, inline, native, optimized, query
from domicile.native.objects import (
    DISPATCH_CACHE_SIZE,
    DispatchCache,
    Entry,
    Handle,
    MethodHandle,
    MethodTable,
    TypeObject,
)
from domicile.native.primitives import (
    Inline,
    Struct,
    atomic_load,
    atomic_store,
    compare_exchange,
    external,
    get_struct_size,
    take_address,
    tso_load,
    unlikely,
)
from domicile.runtime.arenas import allocate_with_owner, find_arena, find_collectible_arena

_MAX_PROBES = 4


class EmptyCache(Struct):
    """The initial dispatch cache of every type, so that the fast path needs no null check."""

    cache: Inline[DispatchCache]


empty_cache = declare_state(EmptyCache)


@query
def resolve_virtual_method(type_: MethodTable, method: MethodHandle) -> Entry:
    """Return the target of a virtual call of `method` on an object of `type_`."""
    external()


@helper
@inline
def find_implementation(type_: MethodTable, method: MethodHandle, index: int) -> int:
    """Return the code that implements `method` in `type_`. `index` is the compiler's hash of `method`.

    The cache key is read with a plain load, since an acquire load would prevent hoisting. A stale key only causes a
    cache miss, and the value is stored before the key.
    """
    entry = type_.dispatch_cache.entries[index]
    if unlikely(tso_load(entry.key) is not method):
        return _resolve_and_cache_method(type_, method, index)
    return entry.value


@calls("System.Runtime.InteropServices.DynamicInterfaceCastableHelpers::GetInterfaceImplementation")
def _get_interface_implementation(castable: object, interface: object) -> TypeObject:
    external()


@helper
def resolve_dynamic_interface_method(castable: object, interface: MethodTable, method: MethodHandle) -> Entry:
    """Return the implementation that `castable` selects for `method` of `interface`.

    The result is never cached, since the selection may differ on each call.
    """
    implementing_type = _get_interface_implementation(castable, interface.auxiliary.type_object)
    return resolve_virtual_method(cast(MethodTable, implementing_type.handle), method)


@optimized
@cold
def _resolve_and_cache_method(type_: MethodTable, method: MethodHandle, index: int) -> int:
    return lookup_dispatch_cache(type_, method, index) or insert_dispatch_cache(
        type_, method, index, cast(int, resolve_virtual_method(type_, method))
    )


@inline
def lookup_dispatch_cache(type_: MethodTable, key: Handle, index: int) -> int:
    """Return the value that `type_` has cached for `key`, or 0. Entries are probed linearly from `index`."""
    for probe in range(index, index + _MAX_PROBES):
        entry = type_.dispatch_cache.entries[probe % DISPATCH_CACHE_SIZE]
        if atomic_load(take_address(entry.key)) is key:
            return entry.value
    return 0


@native
def insert_dispatch_cache(type_: MethodTable, key: Handle, index: int, value: int) -> int:
    """Store the nonzero `value` for `key` in the dispatch cache of `type_`, and return `value`.

    Probing starts at `index`, and nothing is stored if no probed entry is free.
    """
    arena = find_collectible_arena(cast(int, key))
    if arena and arena is not find_arena(cast(int, type_)):  # The type may outlive the key.
        return value
    if type_.dispatch_cache is empty_cache.cache:
        new_cache = cast(DispatchCache, allocate_with_owner(cast(int, type_), get_struct_size(DispatchCache), 0))
        compare_exchange(take_address(type_.dispatch_cache), empty_cache.cache, new_cache)
    for probe in range(index, index + _MAX_PROBES):
        entry = type_.dispatch_cache.entries[probe % DISPATCH_CACHE_SIZE]
        if not entry.value and not compare_exchange(take_address(entry.value), 0, value):
            atomic_store(take_address(entry.key), key)
            break
    return value
