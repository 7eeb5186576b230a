"""Finds the paths from GC roots that retain an arena, or the objects of a given type."""

from enum import IntEnum
from typing import cast

from domicile.native.arenas import Arena, ArenaState
from domicile.native.declarations import bootstrap, declare_state, inline, native, request
from domicile.native.objects import MethodTable, ObjectHeader, TypeFlags
from domicile.native.primitives import (
    NULL,
    U32,
    WORD_BYTES,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_function_address,
    get_struct_size,
)
from domicile.runtime.address_list import AddressList, append_address, free_address_list
from domicile.runtime.arenas import arenas, find_arena
from domicile.runtime.domain import region
from domicile.runtime.gc.collector import inspect_live_objects
from domicile.runtime.gc.finalization import finalization
from domicile.runtime.gc.handles import HANDLES_PER_CHUNK, GcHandle, HandleKind, handles
from domicile.runtime.gc.heap import GRANULE_SHIFT, heap, is_in_heap
from domicile.runtime.gc.heap_verification import visit_reference_slots
from domicile.runtime.gc.pages import discard_pages
from domicile.runtime.gc.roots import find_containing_object
from domicile.runtime.stacks import StackWalk, advance_stack_walk, find_method_entry
from domicile.runtime.threading.threads import Thread, ThreadStaticStorage, threads
from domicile.runtime.unloading import is_live, visit_root_ranges

_MAX_MATCHES_PER_FIELD = 32  # Keeps one large cache from hiding all other paths.
_INDEX_BYTES = 4


class RootSource(IntEnum):
    """The kinds of GC root, in search order, which are stored as the `parent` of a root's `PathNode`.

    Stacks are searched last, since they may hold stale references.
    """

    STATIC = -1
    THREAD_STATIC = -2
    HANDLE = -3
    FINALIZER_QUEUE = -4
    STACK = -5


class PathNode(Struct):
    """The edge through which an object, or an address in an arena, was first reached."""

    address: int
    type: int  # 0 unless the node is a heap object.
    parent: int  # The index of another node, or a `RootSource`.
    location: int  # The reference's offset in the parent, 0 for a dependent, or the root's address.
    # The arena, if the location is one of its roots. Otherwise a root's `ThreadStaticBlock` or thread ID.
    owner: int


class FrameRecord(Struct):
    thread: int
    base: int
    entry: int
    is_in_target: int


class RootPathSearch(Struct):
    """The state of one search for root paths. The caller sets either `target` or `target_type`."""

    target: Arena
    target_type: int
    is_alive: bool
    visits: Inline[AddressList]  # The words of each `PathNode`.
    findings: Inline[AddressList]  # The indexes of the matching nodes, nearest to a root first.
    frames: Inline[AddressList]  # The words of each `FrameRecord`.
    node_numbers: Ptr[U32]  # For each granule, the index of its object's node plus one.
    current: int


class ActiveSearch(Struct):
    search: RootPathSearch  # Valid while the world is stopped.


active_search = declare_state(ActiveSearch)


@request
def report_root_paths(search: RootPathSearch, receiver: int) -> None:
    external()


@inline
@bootstrap
def _get_node_count(search: RootPathSearch) -> int:
    return search.visits.count * WORD_BYTES // get_struct_size(PathNode)


@inline
@bootstrap
def get_path_node(search: RootPathSearch, index: int) -> PathNode:
    return cast(PathNode, cast(int, search.visits.items) + index * get_struct_size(PathNode))


@bootstrap
def is_or_includes_arena(arena: Arena, target: Arena) -> bool:
    """Return whether `arena` is `target`, or is a joint arena that has `target` as a member."""
    for index in range(len(arena.members) if arena and arena.members is not NULL else 0):
        if arena.members[index] is target:
            return True
    return arena is not NULL and arena is target


@inline
@bootstrap
def _is_search_target(search: RootPathSearch, arena: Arena, type_: int) -> bool:
    return type_ == search.target_type if search.target_type else is_or_includes_arena(arena, search.target)


@bootstrap
def _should_report_match(search: RootPathSearch, parent: int, location: int) -> bool:
    """Return whether `search` should report a match at `location` in the node `parent`.

    Only one element of each array is reported.
    """
    parent_type = get_path_node(search, parent).type if parent >= 0 else parent
    is_array = parent_type > 0 and cast(MethodTable, parent_type).flags & TypeFlags.HAS_COMPONENT_SIZE != 0
    similar_count = 0
    for index in range(search.findings.count):
        match = get_path_node(search, search.findings.items[index])
        if is_array and match.parent == parent:
            return False
        if (get_path_node(search, match.parent).type if match.parent >= 0 else match.parent) == parent_type:
            similar_count += 1 if parent < 0 or is_array or match.location == location else 0
    return similar_count < _MAX_MATCHES_PER_FIELD


@bootstrap
def _add_node(search: RootPathSearch, address: int, type_: int, parent: int, location: int, owner: int) -> None:
    append_address(search.visits, address)
    append_address(search.visits, type_)
    append_address(search.visits, parent)
    append_address(search.visits, location)
    append_address(search.visits, owner)


@inline
@bootstrap
def _has_conditional_roots(arena: Arena) -> bool:
    """Return whether the roots of `arena` are live only while `arena` itself is reachable."""
    return arena is not NULL and arena.state == ArenaState.RELEASED and arena.members is NULL


@bootstrap
def _visit_reference(search: RootPathSearch, address: int, parent: int, location: int, owner: int) -> None:
    type_ = cast(int, cast(ObjectHeader, address).method_table) if is_in_heap(address) else 0
    arena, number = find_arena(type_ or address), search.node_numbers + (address - heap.start >> GRANULE_SHIFT)
    if _is_search_target(search, arena, type_):
        if _should_report_match(search, parent, location):
            append_address(search.findings, _get_node_count(search))
            _add_node(search, address, type_, parent, location, owner)
    elif type_ and not number[0]:
        number[0] = _get_node_count(search) + 1
        _add_node(search, address, type_, parent, location, owner)
    elif not type_ and _has_conditional_roots(arena) and not arena.is_reached:
        arena.is_reached = True
        _add_node(search, address, 0, parent, location, owner)


@bootstrap
def _visit_words(search: RootPathSearch, start: int, end: int, root_source: int, owner: int) -> None:
    for slot in range(start, end, WORD_BYTES):
        word = cast(Ptr[int], slot)[0]
        location = slot - start if root_source == RootSource.THREAD_STATIC else slot
        _visit_reference(
            search, find_containing_object(word) if is_in_heap(word) else word, root_source, location, owner
        )


@bootstrap
def _visit_arena_roots(arena: Arena, start: int, end: int) -> None:
    search = active_search.search
    _visit_words(
        search, start, end, search.current if _has_conditional_roots(arena) else RootSource.STATIC, cast(int, arena)
    )


@bootstrap
def _visit_field(slot: Ptr[int], search: RootPathSearch) -> None:
    _visit_reference(
        search, slot[0], search.current, cast(int, slot) - get_path_node(search, search.current).address, 0
    )


@bootstrap
def _visit_dependent(search: RootPathSearch, handle: GcHandle) -> None:
    if is_in_heap(handle.target):
        if key := search.node_numbers[handle.target - heap.start >> GRANULE_SHIFT]:
            _visit_reference(search, handle.dependent, key - 1, 0, 0)
    # A type or a literal, which is equivalent to a root.
    elif not is_or_includes_arena(find_arena(handle.target), search.target):
        _visit_reference(search, handle.dependent, RootSource.HANDLE, cast(int, handle), 0)


@bootstrap
def _visit_handles(search: RootPathSearch, dependents: bool) -> None:
    chunk = handles.chunks
    while chunk:
        for index in range(HANDLES_PER_CHUNK):
            handle = chunk.handles[index]
            if not dependents and handle.kind in (HandleKind.STRONG, HandleKind.PINNED):
                _visit_reference(search, handle.target, RootSource.HANDLE, cast(int, handle), 0)
            elif dependents and handle.kind == HandleKind.DEPENDENT and handle.target:
                _visit_dependent(search, handle)
        chunk = chunk.next


@bootstrap
def _expand_nodes(search: RootPathSearch) -> None:
    """Visit all objects and arenas that are reachable from the pending nodes of `search`.

    The search is breadth first, so that each reported path has minimal length.
    """
    has_grown = True
    while has_grown:
        has_grown = False
        while search.current < _get_node_count(search):
            node = get_path_node(search, search.current)
            address, type_, arena = node.address, node.type, find_arena(node.type or node.address)
            if not _is_search_target(search, arena, type_):
                has_grown = True
                if type_:
                    visit_reference_slots(address, get_function_address(_visit_field), cast(int, search))
                if _has_conditional_roots(arena) and not arena.is_scanned:
                    arena.is_reached = arena.is_scanned = True
                    visit_root_ranges(arena, get_function_address(_visit_arena_roots))
            search.current += 1
        if has_grown:
            _visit_handles(search, True)


@bootstrap
def _visit_statics(search: RootPathSearch) -> None:
    _visit_words(search, region.roots, region.roots_end, RootSource.STATIC, 0)
    for number in range(1, arenas.count):
        arena = arenas.records[number]
        if is_live(arena) and not _has_conditional_roots(arena) and not is_or_includes_arena(arena, search.target):
            visit_root_ranges(arena, get_function_address(_visit_arena_roots))
    thread = threads.first
    while thread:
        copy = thread.static_storage_list
        while copy:
            start = cast(int, copy) + get_struct_size(ThreadStaticStorage)
            if not is_or_includes_arena(copy.arena, search.target):
                _visit_words(search, start, start + copy.size, RootSource.THREAD_STATIC, cast(int, copy.block))
            copy = copy.next
        thread = thread.next


@bootstrap
def _visit_stack(search: RootPathSearch, thread: Thread) -> None:
    walk, is_in_target = allocate_local(StackWalk), False
    walk.frame, walk.native_frame = thread.native_frame.frame if thread.native_frame else 0, thread.native_frame
    while address := advance_stack_walk(walk):
        append_address(search.frames, thread.managed_id)
        append_address(search.frames, walk.frame)
        append_address(search.frames, cast(int, find_method_entry(address)))
        append_address(search.frames, 1 if is_or_includes_arena(find_arena(address), search.target) else 0)
        is_in_target |= is_or_includes_arena(find_arena(address), search.target)
    if not is_in_target:  # Otherwise the frames already explain the retention.
        _visit_words(search, thread.stack_top, thread.stack_start, RootSource.STACK, thread.managed_id)


@bootstrap
def _search_root_paths(search: RootPathSearch) -> None:
    search.is_alive = not search.target or is_live(search.target)
    if not search.is_alive:
        return
    size = (heap.size >> GRANULE_SHIFT) * _INDEX_BYTES
    discard_pages(heap.mark_stack, size)  # Marking has ended, so its stack serves as a zeroed table.
    search.node_numbers, active_search.search = cast(Ptr[U32], heap.mark_stack), search
    _visit_statics(search)
    _expand_nodes(search)
    _visit_handles(search, False)
    _expand_nodes(search)
    for index in range(finalization.ready.count):
        _visit_reference(search, finalization.ready.items[index], RootSource.FINALIZER_QUEUE, 0, 0)
    for index in range(finalization.ready_critical.count):
        _visit_reference(search, finalization.ready_critical.items[index], RootSource.FINALIZER_QUEUE, 0, 0)
    thread = threads.first
    while thread:
        if thread.stack_top:
            _visit_stack(search, thread)
        thread = thread.next
    _expand_nodes(search)
    for number in range(1, arenas.count):  # The collector expects these flags to be clear.
        arenas.records[number].is_reached = arenas.records[number].is_scanned = False
    discard_pages(heap.mark_stack, size)


@native
def run_search(search: RootPathSearch) -> None:
    """Run a full collection and then `search`. The caller must call `free_search` afterwards."""
    inspect_live_objects(get_function_address(_search_root_paths), cast(int, search))


@bootstrap
def free_search(search: RootPathSearch) -> None:
    free_address_list(search.visits)
    free_address_list(search.findings)
    free_address_list(search.frames)


@native
def find_root_paths(arena: Arena, receiver: int) -> None:
    """If `arena` survives a full collection, report its root paths to the engine, along with `receiver`."""
    search = allocate_local(RootPathSearch)
    search.target = arena
    run_search(search)
    if search.is_alive:
        report_root_paths(search, receiver)
    free_search(search)
