"""The list of finalizable objects, and the queues of those that are ready for finalization."""

from typing import cast

from domicile.native.declarations import bootstrap, declare_state, inline
from domicile.native.primitives import Inline, Struct
from domicile.runtime.address_list import AddressList, append_address
from domicile.runtime.gc.heap import GRANULE_SHIFT, heap, is_in_heap
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock


class Finalization(Struct):
    registered: Inline[AddressList]
    old_count: int  # The number of leading entries that have survived a collection.
    ready: Inline[AddressList]
    ready_critical: Inline[AddressList]  # Finalized last, so that a stream is flushed before its handle is closed.
    notify: int  # Native code to call after a collection that has queued objects.
    lock: Inline[Mutex]


finalization = declare_state(Finalization)


@bootstrap
def exchange_suppression_bit(address: int, is_suppressed: bool) -> bool:
    """Set the suppression bit of the object at `address` to `is_suppressed`, and return its old value.

    The caller must hold the lock or have stopped the world.
    """
    granule = address - heap.start >> GRANULE_SHIFT
    word, bit = heap.suppressed + (granule >> 6), 1 << (granule & 63)
    was_suppressed = word[0] & bit != 0
    if was_suppressed != is_suppressed:
        word[0] ^= bit
    return was_suppressed


@bootstrap
def register_finalizer(instance: object, is_new: bool) -> None:
    """Register `instance` for finalization. `is_new` is True if `instance` has just been allocated.

    As on CoreCLR, re-registering cancels a suppression, or else makes the finalizer run one more time.
    """
    pthread_mutex_lock(finalization.lock)
    if not exchange_suppression_bit(cast(int, instance), False) or is_new:
        append_address(finalization.registered, cast(int, instance))
    pthread_mutex_unlock(finalization.lock)


@bootstrap
def suppress_finalizer(instance: object) -> None:
    if is_in_heap(cast(int, instance)):
        pthread_mutex_lock(finalization.lock)
        exchange_suppression_bit(cast(int, instance), True)
        pthread_mutex_unlock(finalization.lock)


@inline
@bootstrap
def get_finalization_queue_length() -> int:
    return finalization.ready.count + finalization.ready_critical.count


@bootstrap
def dequeue_finalizable_object() -> object:
    """Remove and return the next object to finalize, or NULL."""
    pthread_mutex_lock(finalization.lock)
    address = 0
    while not address and get_finalization_queue_length():
        queue = finalization.ready if finalization.ready.count else finalization.ready_critical
        queue.count -= 1
        if not exchange_suppression_bit(queue.items[queue.count], False):
            address = queue.items[queue.count]
    pthread_mutex_unlock(finalization.lock)
    return cast(object, address)
