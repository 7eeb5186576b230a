"""Triggers collections by the number of released arenas. Heap growth does not reflect the memory of emitted code."""

from domicile.corelib.memory.gc import induce_collection
from domicile.native.arenas import Arena
from domicile.native.declarations import declare_state, native
from domicile.native.host_abi import OLD_GENERATION
from domicile.native.primitives import Struct, atomic_exchange, take_address
from domicile.runtime.arenas import release_arena, tracing

MIN_ARENAS_BETWEEN_COLLECTIONS = 1024


class CollectionTrigger(Struct):
    survivor_count: int  # Released arenas that survived the last collection triggered here.
    is_collecting: bool


collection_trigger = declare_state(CollectionTrigger)


@native
def release_emitted_arena(arena: Arena) -> None:
    """Release `arena`, and run a garbage collection if the number of released arenas has reached a threshold.

    The caller must hold a reference into `arena`.
    """
    release_arena(arena)
    survivor_count = collection_trigger.survivor_count = min(collection_trigger.survivor_count, tracing.released_count)
    is_due = tracing.released_count > survivor_count + max(survivor_count, MIN_ARENAS_BETWEEN_COLLECTIONS)
    if is_due and not atomic_exchange(take_address(collection_trigger.is_collecting), True):
        try:
            induce_collection(OLD_GENERATION, 0, False)
        finally:
            collection_trigger.survivor_count, collection_trigger.is_collecting = tracing.released_count, False
