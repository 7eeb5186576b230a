"""The native side of `bridge/retention.py`: finds retained arrays in the heap, and detects changes to them."""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.bridge.native.cpython import (
    Py_DecRef,
    PyDict_GetItem,
    PyList_Append,
    PyLong_FromLong,
    PyObject,
)
from domicile.bridge.native.services import memcmp
from domicile.bridge.native.wrappers import WrapperHeader, find_header, lookup_header, python
from domicile.bridge.type_metadata import EXCLUSIVE_RETAINER, RETAINER
from domicile.native.declarations import bootstrap, native
from domicile.native.objects import CORELIB_HEADER_BYTES, ArrayHeader, ObjectHeader, TypeFlags
from domicile.native.primitives import NULL, WORD_BYTES, Inline, Ptr, Struct, allocate_local
from domicile.runtime.address_list import AddressList, append_address, free_address_list
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.gc.heap import is_in_heap
from domicile.runtime.hashing import hash_word

_DISCOVERY_SLOT_LIMIT = 256
_INITIAL_SET_CAPACITY = 64


class Comparison(Struct):
    """The addresses of an array's items and of their snapshot, which are compared when `credit` reaches `size`."""

    items: int
    snapshot: int  # If 0, the array is reported as changed, and the caller compares it.
    size: int
    credit: int
    credit_per_call: int


class Traversal(Struct):
    """The state of a breadth-first heap search.

    The search runs in managed state and never polls, so no collection interrupts it.
    """

    queue: Inline[AddressList]
    visited: Ptr[int]  # A hash set of the addresses in `queue`.
    capacity: int
    slot_count: int
    matches: PyObject  # A list, or NULL to stop at the first match.
    has_match: bool


@bootstrap
def _find_set_entry(traversal: Traversal, address: int) -> Ptr[int]:
    index = hash_word(address) & traversal.capacity - 1
    while traversal.visited[index] and traversal.visited[index] != address:
        index = index + 1 & traversal.capacity - 1
    return traversal.visited + index


@bootstrap
def _grow_set(traversal: Traversal) -> None:
    free_native_memory(cast(int, traversal.visited))
    traversal.capacity = max(4 * traversal.capacity, _INITIAL_SET_CAPACITY)
    traversal.visited = cast(Ptr[int], allocate_native_memory(traversal.capacity * WORD_BYTES))
    for index in range(traversal.queue.count):
        _find_set_entry(traversal, traversal.queue.items[index])[0] = traversal.queue.items[index]


@bootstrap
def _add_match(traversal: Traversal, match: PyObject) -> None:
    traversal.has_match = True
    if traversal.matches:
        PyList_Append(traversal.matches, match)


@bootstrap
def _visit_object(traversal: Traversal, address: int) -> None:
    if not is_in_heap(address):
        return
    flags = cast(ObjectHeader, address).method_table.flags
    if flags & TypeFlags.CONTAINS_REFERENCES:
        if 2 * traversal.queue.count >= traversal.capacity:
            _grow_set(traversal)
        entry = _find_set_entry(traversal, address)
        if not entry[0]:
            entry[0] = address
            append_address(traversal.queue, address)
    elif flags & TypeFlags.KIND_MASK == TypeFlags.ARRAY:
        key = PyLong_FromLong(address)
        if key and (array := PyDict_GetItem(python.retained_arrays, key)):
            _add_match(traversal, array)
        Py_DecRef(key)


@bootstrap
def _visit_references(traversal: Traversal, address: int, slot_limit: int) -> None:
    type_, start, count = cast(ObjectHeader, address).method_table, address, 1
    if type_.flags & TypeFlags.HAS_COMPONENT_SIZE:
        start, count = address + type_.base_size - CORELIB_HEADER_BYTES, cast(ArrayHeader, address).length
    for index in range(min(count, slot_limit)):
        item = start + index * (type_.flags & TypeFlags.COMPONENT_SIZE_MASK)
        for offset in type_.references:
            traversal.slot_count += 1
            _visit_object(traversal, cast(Ptr[int], item + offset)[0])


@bootstrap
def _traverse_heap(traversal: Traversal, root: WrapperHeader, slot_limit: int) -> None:
    """Record in `traversal` each tracked array, and the `id` of each other retainer, that `root` reaches.

    The search stops after `slot_limit` reference slots.
    """
    _visit_object(traversal, root.handle.target if root.address else 0)
    index = 0
    while index < traversal.queue.count and traversal.slot_count < slot_limit:
        address = traversal.queue.items[index]
        header = lookup_header(cast(object, address))
        if header and header is not root and header.retention_epoch <= RETAINER:
            if key := PyLong_FromLong(cast(int, header.wrapper)):
                _add_match(traversal, key)
            Py_DecRef(key)
        if traversal.has_match and not traversal.matches:
            break
        _visit_references(traversal, address, slot_limit)
        index += 1
    free_address_list(traversal.queue)
    free_native_memory(cast(int, traversal.visited))


@bootstrap
def is_retainer(value: PyObject) -> bool:
    """Return whether `value` reaches a retained array. It runs in managed state with the GIL.

    An object that is not a known retainer is searched once per epoch.
    """
    header = find_header(value)
    if not header or header.retention_epoch == python.retention_epoch:
        return False
    if header.retention_epoch <= RETAINER:
        return True
    traversal = allocate_local(Traversal)
    _traverse_heap(traversal, header, _DISCOVERY_SLOT_LIMIT + (max(python.search_credit, 0) >> 1))
    if not traversal.has_match:  # Otherwise Python repeats the search, and deducts its cost.
        python.search_credit -= max(traversal.slot_count - _DISCOVERY_SLOT_LIMIT, 0)
        header.retention_epoch = python.retention_epoch
    return traversal.has_match


@bootstrap
def is_exclusive_read(receiver: PyObject, code: int) -> bool:
    """Return whether `receiver` is an exclusive retainer, and the thunk `code` only reads its array."""
    if find_header(receiver).retention_epoch != EXCLUSIVE_RETAINER:
        return False
    key = PyLong_FromLong(code)
    name: PyObject = PyDict_GetItem(python.reading_methods, key) if key else NULL
    Py_DecRef(key)
    return cast(int, name) != 0


@bootstrap
def end_exclusivity(value: PyObject) -> None:
    """Mark `value` as a non-exclusive retainer if it is exclusive, since managed code may store a reference to it."""
    header = find_header(value)
    if header and header.retention_epoch == EXCLUSIVE_RETAINER:
        header.retention_epoch = RETAINER


@bootstrap
def _list_changes(comparisons: Ptr[Comparison], count: int, indexes: PyObject) -> None:
    for index in range(count):
        comparison = comparisons[index]
        comparison.credit += comparison.credit_per_call
        if comparison.credit >= comparison.size:
            comparison.credit -= comparison.size
            may_differ = not comparison.snapshot or memcmp(comparison.items, comparison.snapshot, comparison.size) != 0
            if may_differ and (key := PyLong_FromLong(index)):
                PyList_Append(indexes, key)
                Py_DecRef(key)


# Python calls these like thunks that keep the GIL. It passes objects by `id`, so they trigger no hook.


@native
def find_retained_arrays(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    """Append the arrays that the wrapper in `slots[1]` reaches to the list in `slots[2]`.

    `slots[3]` limits the number of reference slots to visit, and the number visited is returned in `slots[0]`.
    """
    traversal = allocate_local(Traversal)
    traversal.matches = cast(PyObject, slots[2].value)
    _traverse_heap(traversal, find_header(cast(PyObject, slots[1].value)), slots[3].value)
    slots[0].value = traversal.slot_count


@native
def find_changed_arrays(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    """Append the index of each changed array to the list in `slots[3]`.

    `slots[1]` points to the comparisons, and `slots[2]` is their count.
    """
    _list_changes(cast(Ptr[Comparison], slots[1].value), slots[2].value, cast(PyObject, slots[3].value))


@native
def get_object_address(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = find_header(cast(PyObject, slots[1].value)).address


@native
def get_base_size(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    instance = cast(ObjectHeader, find_header(cast(PyObject, slots[1].value)).address)
    slots[0].value = instance.method_table.base_size - CORELIB_HEADER_BYTES


@native
def create_weak_handle(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    instance = cast(object, slots[1].value)
    slots[0].value = cast(int, allocate_handle(HandleKind.WEAK_TRACKING_RESURRECTION, instance, NULL))


@native
def get_handle_target(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = cast(GcHandle, slots[1].value).target


@native
def free_weak_handle(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    free_handle(cast(GcHandle, slots[1].value))


THUNKS = (
    find_retained_arrays,
    find_changed_arrays,
    get_object_address,
    get_base_size,
    create_weak_handle,
    get_handle_target,
    free_weak_handle,
)
