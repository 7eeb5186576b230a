"""The native side of `host/diagnostics.py`. Python calls these functions like thunks."""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.corelib.memory.native_memory import reclaim_memory
from domicile.corelib.threading.threads import ManagedThread, ThreadRecord
from domicile.native.declarations import bootstrap, native
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import NULL, Inline, Ptr, Struct, allocate_local, get_function_address
from domicile.runtime.arenas import find_collectible_arena, get_arena_anchor
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.gc.quota import quota_policy
from domicile.runtime.stacks import StackWalk, advance_stack_walk
from domicile.runtime.threading.safepoints import run_with_world_stopped
from domicile.runtime.threading.threads import Thread, threads

_MAX_FRAMES = 200


class StackSnapshot(Struct):
    """A snapshot of thread stacks, stored as pairs in the parallel arrays `words` and `references`.

    The first pair is the count and the `words` array itself. The pairs of each thread follow: its ID and name, each
    return address with the anchor of its code, and a zero terminator.
    """

    words: list[int]
    references: list[object]
    count: int  # May exceed the arrays' length, in which case the caller retries.


@bootstrap
def _append_pair(snapshot: StackSnapshot, word: int, reference: object) -> None:
    if snapshot.count < len(snapshot.words):
        snapshot.words[snapshot.count], snapshot.references[snapshot.count] = word, reference
    snapshot.count += 1


@bootstrap
def _add_thread(snapshot: StackSnapshot, thread: Thread) -> None:
    record, walk, count = cast(ThreadRecord, thread.record), allocate_local(StackWalk), 0
    _append_pair(
        snapshot,
        thread.managed_id,
        cast(ManagedThread, record.object_handle.target)._name if record and record.thread else NULL,
    )
    walk.frame, walk.native_frame = thread.native_frame.frame, thread.native_frame
    while (count := count + 1) <= _MAX_FRAMES and (address := advance_stack_walk(walk)):
        arena = find_collectible_arena(address)
        _append_pair(snapshot, address, get_arena_anchor(arena) if arena else NULL)
    _append_pair(snapshot, 0, NULL)


@bootstrap
def _add_threads(snapshot: StackSnapshot) -> None:
    thread = threads.first
    while thread:
        if thread.stack_top and thread.native_frame:
            _add_thread(snapshot, thread)
        thread = thread.next


@native
def list_stacks(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    snapshot = allocate_local(StackSnapshot)
    while not slots[0].value:
        capacity, snapshot.count = 2 * snapshot.count + _MAX_FRAMES, 1
        snapshot.words = cast(list[int], allocate_array(get_core_method_table("System.Int64[]"), capacity))
        snapshot.references = cast(list[object], allocate_array(get_core_method_table("System.Object[]"), capacity))
        run_with_world_stopped(get_function_address(_add_threads), cast(int, snapshot))
        snapshot.words[0], snapshot.references[0] = snapshot.count, snapshot.words
        slots[0].value = cast(int, snapshot.references) if snapshot.count <= capacity else 0


@native
def signal_memory_pressure(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    quota_policy.signalled_percent = slots[1].value
    reclaim_memory()
