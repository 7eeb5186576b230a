"""`LoaderAllocator` objects and dependencies, which keep collectible types and members loaded."""

from typing import cast

from domicile.native.arenas import Arena
from domicile.native.declarations import implements, managed, native
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import I32, NULL, Managed, compare_exchange, take_address
from domicile.runtime.arenas import add_arena_root, find_collectible_arena, get_arena_anchor
from domicile.runtime.gc.allocation import allocate_array, allocate_object
from domicile.runtime.throw_helpers import NotSupportedException

COLLECTIBLE_REFERENCE_MESSAGE = "A non-collectible assembly may not reference a collectible assembly."


@managed("System.Reflection.LoaderAllocator")
class LoaderAllocator(Managed):
    m_slots: list[object]


@implements(
    "RuntimeTypeHandle_IsCollectible", "RuntimeMethodHandle_GetIsCollectible", "AssemblyNative_GetIsCollectible"
)
def is_collectible(handle: int) -> I32:
    return find_collectible_arena(handle) is not NULL


@implements(
    "System.RuntimeMethodHandle::GetLoaderAllocatorInternal",
    "System.RuntimeFieldHandle::GetLoaderAllocatorInternal",
)
def get_loader_allocator(handle: int) -> object:
    """Return the `LoaderAllocator` of the arena of `handle`, or NULL if the arena is not collectible.

    CoreLib stores the allocator with the handle, and uses the allocator to hold objects that must be freed with the
    arena.
    """
    arena = find_collectible_arena(handle)
    return (arena.anchor.loader_allocator or _create_loader_allocator(arena)) if arena else NULL


@native
def _create_loader_allocator(arena: Arena) -> object:
    allocator = cast(LoaderAllocator, allocate_object(get_core_method_table(LoaderAllocator)))
    allocator.m_slots = cast(list[object], allocate_array(get_core_method_table("System.Object[]"), 1))
    allocator.m_slots[0] = get_arena_anchor(arena)
    return compare_exchange(take_address(arena.anchor.loader_allocator), NULL, cast(object, allocator)) or allocator


@implements("RuntimeTypeHandle_RegisterCollectibleTypeDependency")
def register_dependency(type_: int, module: int) -> None:
    arena, type_arena = find_collectible_arena(module), find_collectible_arena(type_)
    if type_arena and module and not arena:
        raise NotSupportedException(COLLECTIBLE_REFERENCE_MESSAGE)
    if type_arena and arena and type_arena is not arena:
        add_arena_root(arena, type_)


@implements("AssemblyNative_IsApplyUpdateSupported")
def is_apply_update_supported() -> I32:
    return False
