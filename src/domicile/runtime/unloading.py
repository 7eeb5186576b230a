"""Collection of arenas. The collector calls these functions through `ArenaTables`, with the world stopped.

A released arena's roots count only once the arena is reached: by an object of one of its types, or by any reference,
stack word or root that points into it. Its roots are conservative, so they are resolved before the marks are cleared,
and *deferred* until the arena is reached.
"""

from typing import cast

from domicile.native.arenas import Arena, ArenaState, Attachment, RootChunk
from domicile.native.declarations import bootstrap, declare_state, inline, native, request
from domicile.native.primitives import (
    NULL,
    WORD_BYTES,
    Inline,
    Ptr,
    Struct,
    atomic_exchange,
    atomic_load,
    call_indirect_void,
    external,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.address_list import AddressList, append_address
from domicile.runtime.arenas import arenas, find_arena, tracing
from domicile.runtime.domain import free_native_memory
from domicile.runtime.gc.heap import is_in_heap
from domicile.runtime.gc.marking import drain_mark_stack, push_unmarked_object
from domicile.runtime.gc.roots import find_containing_object, push_words
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.libraries import close_library
from domicile.runtime.queries import evict_dead_results
from domicile.runtime.threading.threads import ThreadStaticStorage, threads


class DeferredRoots(Struct):
    entries: Inline[AddressList]  # Pairs: an address, and the end of the pair before it for the same arena.


class ArenaLibraries(Struct):
    entries: Inline[AddressList]  # Pairs: a native library, and the arena that has opened it.
    lock: Inline[Mutex]


deferred = declare_state(DeferredRoots)
libraries = declare_state(ArenaLibraries)


@request
def close_arenas(first_dead: Arena) -> None:
    external()


@inline
@bootstrap
def is_live(arena: Arena) -> bool:
    return atomic_load(take_address(arena.state)) >= ArenaState.NON_COLLECTIBLE


@bootstrap
def visit_root_ranges(arena: Arena, visit: int) -> None:
    """Call `visit` with `arena` and the start and end of each of its root ranges, except thread statics.

    `visit` is bootstrap code.
    """
    chunk, attachment = atomic_load(take_address(arena.roots)), arena.attachments
    while chunk:
        start = cast(int, chunk) + get_struct_size(RootChunk)
        call_indirect_void(visit, arena, start, start + chunk.size)
        chunk = chunk.next
    while attachment:
        start = cast(int, attachment) + get_struct_size(Attachment)
        call_indirect_void(visit, arena, start, start + attachment.size)
        attachment = attachment.next


@bootstrap
def _collect_root_range(arena: Arena, start: int, end: int) -> None:
    if not tracing.region_size or arena.state != ArenaState.RELEASED:
        push_words(start, end)
        return
    for slot in range(start, end, WORD_BYTES):
        word = cast(Ptr[int], slot)[0]
        if is_in_heap(word):
            word = find_containing_object(word)
        elif not find_arena(word) or find_arena(word) is arena:
            continue
        append_address(deferred.entries, word)
        append_address(deferred.entries, arena.last_deferred)
        arena.last_deferred = deferred.entries.count


@bootstrap
def collect_arena_roots() -> None:
    for number in range(1, atomic_load(take_address(arenas.count))):
        arena = arenas.records[number]
        if is_live(arena):
            if tracing.region_size and arena.state != ArenaState.RELEASED:
                arena.is_reached = True
            visit_root_ranges(arena, get_function_address(_collect_root_range))
    thread = threads.first
    while thread:
        copy = thread.static_storage_list
        while copy:
            if copy.arena:
                start = cast(int, copy) + get_struct_size(ThreadStaticStorage)
                _collect_root_range(copy.arena, start, start + copy.size)
            copy = copy.next
        thread = thread.next


@bootstrap
def _are_all_members_reached(joint: Arena) -> bool:
    for member in joint.members:
        if not member.is_reached:
            return False
    return True


@bootstrap
def mark_reached_arenas() -> int:
    """Mark all objects that are reachable from the newly reached arenas, and return the number of those arenas."""
    count = 0
    for number in range(1, atomic_load(take_address(arenas.count))):
        arena = arenas.records[number]
        if atomic_load(take_address(arena.state)) != ArenaState.RELEASED or arena.is_scanned:
            continue
        if not arena.is_reached and (arena.members is NULL or not _are_all_members_reached(arena)):
            continue
        arena.is_reached = arena.is_scanned = True
        count += 1
        for index in range(0 if arena.members is NULL else len(arena.members)):
            arena.members[index].is_reached = True
        while end := arena.last_deferred:
            push_unmarked_object(deferred.entries.items[end - 2])
            arena.last_deferred = deferred.entries.items[end - 1]
        drain_mark_stack()
    return count


@bootstrap
def _destroy_arena(arena: Arena) -> None:
    arena.state = ArenaState.DEAD
    if arena.members is NULL:
        arena.next_dead, tracing.first_dead = tracing.first_dead, arena
        tracing.released_count -= 1
    while attachment := arena.attachments:
        if attachment.destructor:
            call_indirect_void(attachment.destructor, cast(int, attachment) + get_struct_size(Attachment))
        arena.attachments = attachment.next
        free_native_memory(cast(int, attachment))


@bootstrap
def _free_dead_thread_statics() -> None:
    thread = threads.first
    while thread:
        link = take_address(thread.static_storage_list)
        while copy := link[0]:
            if copy.arena and not is_live(copy.arena):
                link[0], thread.thread_statics[copy.block.index] = copy.next, 0
                free_native_memory(cast(int, copy))
            else:
                link = take_address(copy.next)
        thread = thread.next


@bootstrap
def sweep_dead_arenas() -> None:
    """Destroy the released arenas that marking did not reach.

    Dead objects may still reference a dead descriptor, but sweeping never reads their type words.
    """
    count, has_dead_arenas = atomic_load(take_address(arenas.count)), False
    for number in range(1, count):
        arena = arenas.records[number]
        # The engine may have opened a joint arena since marking ended, so its members decide.
        if atomic_load(take_address(arena.state)) == ArenaState.RELEASED and not (
            arena.is_reached if arena.members is NULL else _are_all_members_reached(arena)
        ):
            _destroy_arena(arena)
            has_dead_arenas = True
    for number in range(1, count):
        arena = arenas.records[number]
        arena.is_reached, arena.is_scanned, arena.last_deferred = False, False, 0
    tracing.region_size = deferred.entries.count = 0
    if has_dead_arenas:
        _free_dead_thread_statics()
        evict_dead_results()


@bootstrap
def register_arena_library(arena: Arena, library: int) -> None:
    """Register the native `library` to be closed when `arena` is freed."""
    pthread_mutex_lock(libraries.lock)
    append_address(libraries.entries, library)
    append_address(libraries.entries, cast(int, arena))
    pthread_mutex_unlock(libraries.lock)


@bootstrap
def unregister_arena_library(library: int) -> int:
    """Remove one registration of `library`, or of any library of a dead arena if `library` is 0.

    Return the handle of the unregistered library, or 0 if no registration matches.
    """
    pthread_mutex_lock(libraries.lock)
    items, removed_library = libraries.entries.items, 0
    for index in range(0, libraries.entries.count, 2):
        if items[index] == library or not (library or is_live(cast(Arena, items[index + 1]))):
            removed_library, last = items[index], libraries.entries.count - 2
            items[index], items[index + 1], libraries.entries.count = items[last], items[last + 1], last
            break
    pthread_mutex_unlock(libraries.lock)
    return removed_library


@native
def release_dead_arenas() -> None:
    """Close the libraries of the dead arenas, and report the arenas to the engine. The world must be running."""
    if first := atomic_exchange(take_address(tracing.first_dead), NULL):
        while library := unregister_arena_library(0):
            close_library(library)
        close_arenas(first)
