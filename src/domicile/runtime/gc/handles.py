"""GC handles. A handle is the address of a slot that holds its target, which CoreLib reads with a plain load."""

from enum import IntEnum
from typing import Annotated, cast

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.primitives import (
    Embedded,
    Inline,
    Ptr,
    Struct,
    atomic_store,
    compare_exchange,
    get_struct_size,
    take_address,
)
from domicile.runtime.domain import allocate_native_memory
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock

HANDLES_PER_CHUNK = 128


class HandleKind(IntEnum):
    """The kind of a GC handle. The first four values match `GCHandleType`."""

    WEAK = 0
    WEAK_TRACKING_RESURRECTION = 1
    STRONG = 2
    PINNED = 3
    DEPENDENT = 6


class GcHandle(Struct):
    """The slot of one GC handle. References are stored as plain addresses, since no write barrier applies.

    A free handle's target is 0.
    """

    target: int
    dependent: int  # In a free handle, the next free handle.
    kind: HandleKind
    chunk: HandleChunk


class HandleChunk(Struct):
    next: HandleChunk
    is_dirty: bool  # Written since the last collection. A young collection skips the other chunks.
    handles: Annotated[Ptr[Inline[GcHandle]], Embedded(HANDLES_PER_CHUNK)]


class HandleTable(Struct):
    chunks: HandleChunk
    first_free: GcHandle
    lock: Inline[Mutex]


handles = declare_state(HandleTable)


@bootstrap
def _add_chunk() -> None:
    chunk = cast(HandleChunk, allocate_native_memory(get_struct_size(HandleChunk)))
    chunk.next, handles.chunks = handles.chunks, chunk
    for index in range(HANDLES_PER_CHUNK):
        handle = chunk.handles[index]
        handle.chunk, handle.dependent = chunk, cast(int, handles.first_free)
        handles.first_free = handle


@bootstrap
def allocate_handle(kind: HandleKind, target: object, dependent: object) -> GcHandle:
    pthread_mutex_lock(handles.lock)
    if not handles.first_free:
        _add_chunk()
    handle = handles.first_free
    handles.first_free = cast(GcHandle, handle.dependent)
    pthread_mutex_unlock(handles.lock)
    handle.kind, handle.dependent = kind, cast(int, dependent)
    set_slot(handle, take_address(handle.target), target)
    return handle


@bootstrap
def free_handle(handle: GcHandle) -> None:
    pthread_mutex_lock(handles.lock)
    handle.target, handle.kind, handle.dependent = 0, HandleKind.WEAK, cast(int, handles.first_free)
    handles.first_free = handle
    pthread_mutex_unlock(handles.lock)


@inline
@bootstrap
def set_slot(handle: GcHandle, slot: Ptr[int], value: object) -> None:
    handle.chunk.is_dirty = True
    atomic_store(slot, cast(int, value))


@bootstrap
def compare_exchange_target(handle: GcHandle, expected: object, target: object) -> object:
    handle.chunk.is_dirty = True
    return cast(object, compare_exchange(take_address(handle.target), cast(int, expected), cast(int, target)))
