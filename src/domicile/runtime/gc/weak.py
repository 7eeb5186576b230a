"""Processing after marking: weak and dependent handles, finalizable objects and monitors."""

from typing import cast

from domicile.native.declarations import bootstrap, inline
from domicile.native.objects import ObjectHeader, get_core_method_table
from domicile.native.primitives import allocate_local, call_indirect
from domicile.runtime.address_list import AddressList, append_address, free_address_list
from domicile.runtime.arenas import arenas, is_in_unreached_arena, tracing
from domicile.runtime.gc.finalization import exchange_suppression_bit, finalization
from domicile.runtime.gc.handles import HANDLES_PER_CHUNK, GcHandle, HandleKind, handles
from domicile.runtime.gc.heap import is_unmarked
from domicile.runtime.gc.marking import drain_mark_stack, push_mark_entry, push_unmarked_object
from domicile.runtime.threading.monitors import free_idle_monitors


@inline
@bootstrap
def _is_unreached(reference: int) -> bool:
    return is_unmarked(reference) or is_in_unreached_arena(reference)


@bootstrap
def _mark_reached_dependents(pending_handles: AddressList) -> bool:
    """Mark the dependent of each handle in `pending_handles` whose target is reachable, and remove that handle.

    Return whether any handle was removed. The order of the remaining handles is reversed, so that a chain of handles
    takes two passes whether it was built forwards or backwards.
    """
    items, count, remaining_count = pending_handles.items, pending_handles.count, 0
    for index in range(count):
        handle = cast(GcHandle, items[index])
        if _is_unreached(handle.target):
            items[remaining_count] = items[index]
            remaining_count += 1
        else:
            push_unmarked_object(handle.dependent)
            drain_mark_stack()
    for index in range(remaining_count // 2):
        items[index], items[remaining_count - 1 - index] = items[remaining_count - 1 - index], items[index]
    pending_handles.count = remaining_count
    return remaining_count != count


@bootstrap
def _mark_dependents(is_full: bool) -> None:
    """Mark the dependents of the dependent handles in the dirty chunks, or in all chunks if `is_full`.

    This iterates to a fixed point, since a dependent may reach the target of another handle.
    """
    chunk, pending_handles = handles.chunks, allocate_local(AddressList)
    while chunk:
        for index in range(HANDLES_PER_CHUNK if chunk.is_dirty or is_full else 0):
            handle = chunk.handles[index]
            if handle.kind == HandleKind.DEPENDENT and handle.target:
                if _is_unreached(handle.target):
                    append_address(pending_handles, cast(int, handle))
                else:
                    push_unmarked_object(handle.dependent)
        chunk = chunk.next
    drain_mark_stack()
    while _mark_reached_dependents(pending_handles) or (tracing.region_size and call_indirect(arenas.mark_reached)):
        pass
    free_address_list(pending_handles)


@bootstrap
def _clear_handles(is_full: bool, is_final: bool) -> None:
    chunk = handles.chunks
    while chunk:
        for index in range(HANDLES_PER_CHUNK if chunk.is_dirty or is_full else 0):
            handle = chunk.handles[index]
            if (is_final or handle.kind == HandleKind.WEAK) and _is_unreached(handle.target):
                handle.target = handle.dependent = 0
        chunk.is_dirty &= not is_final
        chunk = chunk.next


@inline
@bootstrap
def _has_critical_finalizer(address: int) -> bool:
    type_ = cast(ObjectHeader, address).method_table
    return type_.ancestors[1] is get_core_method_table("System.Runtime.ConstrainedExecution.CriticalFinalizerObject")


@bootstrap
def _resurrect_finalizable_objects(is_full: bool) -> bool:
    registered = finalization.registered
    remaining_count = 0 if is_full else finalization.old_count
    for index in range(remaining_count, registered.count):
        address = registered.items[index]
        if not is_unmarked(address):
            registered.items[remaining_count] = address
            remaining_count += 1
        elif not exchange_suppression_bit(address, False):
            append_address(
                finalization.ready_critical if _has_critical_finalizer(address) else finalization.ready, address
            )
            push_mark_entry(address)
    registered.count = finalization.old_count = remaining_count
    return drain_mark_stack()


@bootstrap
def process_weak_references(is_full: bool) -> None:
    _mark_dependents(is_full)
    _clear_handles(is_full, False)
    if _resurrect_finalizable_objects(is_full):
        _mark_dependents(is_full)
    _clear_handles(is_full, True)
    free_idle_monitors(True)
