"""`domicile run --explain-unloads`: at exit, report the retention paths of each context that failed to unload."""

from domicile.corelib.memory.finalizers import wait_for_finalizers
from domicile.native.arenas import ArenaState
from domicile.native.declarations import native
from domicile.native.host_abi import OLD_GENERATION
from domicile.native.manager_abi import CollectionCause
from domicile.runtime.arenas import arenas, tracing
from domicile.runtime.gc.collector import collect_garbage
from domicile.runtime.root_paths import find_root_paths
from domicile.runtime.threading.safepoints import scrub_stack

_MAX_COLLECTIONS = 6  # Each link in a chain of finalizable objects needs one collection.


@native
def collect_released_arenas() -> None:
    for _ in range(_MAX_COLLECTIONS):
        if tracing.released_count:
            scrub_stack()
            collect_garbage(OLD_GENERATION, CollectionCause.REQUEST, 0)
            wait_for_finalizers()


@native
def explain_unloads() -> None:
    collect_released_arenas()
    for number in range(1, arenas.count):
        arena = arenas.records[number]
        if arena.state == ArenaState.RELEASED and arena.binder:
            find_root_paths(arena, 0)
