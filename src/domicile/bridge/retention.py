"""Write-back for arrays that were copied from buffers, and that .NET objects retain after the call.

A *retainer* is a wrapper whose object can reach such an array. Native code calls `RetentionTracker.begin_call` for each
call with a retainer argument. A bounded search of the heap determines reachability. If the search reaches its limit,
the object is treated as a retainer until a young collection or a complete search proves otherwise. The cost of that
collection or search is amortised over the object's calls.

A `MemoryStream` that Python constructs is an *exclusive* retainer until it is used in a call other than one of its read
methods. Until then no other code or thread can reach its array, so the read methods need no synchronisation.
"""

import sys
import threading
import weakref
from array import array
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

from domicile.bridge.interface_views import get_target
from domicile.bridge.type_metadata import EXCLUSIVE_RETAINER, RETAINER, MarshalKind, Parameter
lazy from domicile.bridge.conversions.buffers import ArrayCopy, write_patches
lazy from domicile.bridge.patches import MIN_MONITORED_BYTES, Patch, PatchFinder, Snapshot, apply_patches
lazy from domicile.bridge.protocols import RetentionContext
lazy from domicile.bridge.queries import RetentionEntryPoint

_SLOT_LIMIT = 1024
_MAX_SEARCH_CREDIT, _SEARCH_CREDIT_PER_EPOCH = 1 << 19, 1 << 11  # In reference slots.
_CONTAINERS = tuple(
    f"System.Collections.Generic.{name}" for name in ("List`1", "Dictionary`2", "Queue`1", "Stack`1", "LinkedList`1")
)
_MEMORY_STREAM = "System.IO.MemoryStream"
# Its methods that neither write to its array nor store a reference to the array or the stream.
_STREAM_READS = frozenset(
    {"Read", "ReadAsync", "ReadAtLeast", "ReadByte", "ReadExactly", "Seek", "ToArray", "set_Position"}
    | {"get_CanRead", "get_CanSeek", "get_CanWrite", "get_Capacity", "get_Length", "get_Position"}
)
# Costs, in units of one compared byte.
_CALL_COST, _ARRAY_COST, _SLOT_COST = 1 << 16, 1 << 8, 1 << 10
_MIN_SEARCH_COST, _MIN_COLLECTION_COST = 256 * _CALL_COST, 32 * _CALL_COST
_MIN_PRUNE_BYTES, _ARRAY_OVERHEAD_BYTES = 8 << 20, 8 << 10
# A change to a read-only buffer's array loses no data, so after the first calls a large one is compared less often.
_READ_ONLY_BYTES_PER_CALL, _READ_ONLY_INITIAL_COMPARISONS = 1 << 16, 16


class RetainedArray:
    """A weak reference to an array, with its buffer and a snapshot of its items at the last synchronisation."""

    def __init__(self, retention: RetentionTracker, copy: ArrayCopy) -> None:
        self._retention, native_types = retention, retention.bridge.native_types
        self._buffer, snapshot = copy.retain_buffer()
        self.owner_id, self.size = copy.owner_id, len(snapshot)
        self.address = retention.functions.get_object_address(id(copy.array))
        self.handle = retention.functions.create_weak_handle(self.address)
        self.comparison = comparison = native_types.create_record("Comparison")
        credit_per_call = self.size if self._buffer else min(self.size, _READ_ONLY_BYTES_PER_CALL)
        self.cost = min(credit_per_call, MIN_MONITORED_BYTES)
        comparison["items"], comparison["size"] = native_types.get_buffer_address(copy.array), self.size
        comparison["credit"] = _READ_ONLY_INITIAL_COMPARISONS * self.size
        comparison["credit_per_call"] = credit_per_call
        self._patch_finder = PatchFinder(is_private_memory=True)
        self._set_snapshot(snapshot)

    def _set_snapshot(self, snapshot: Snapshot) -> None:
        if self.size < MIN_MONITORED_BYTES:  # Otherwise native code leaves the comparison to `_patch_finder`.
            self.comparison["snapshot"] = self._retention.bridge.native_types.get_buffer_address(snapshot)
        self._snapshot = snapshot

    def _update_snapshot(self, patches: list[Patch]) -> None:
        if (snapshot := apply_patches(self._snapshot, patches)) is not self._snapshot:
            self._set_snapshot(snapshot)

    def get_wrapper(self) -> Any:
        """Return the array's wrapper, or None if the array has been collected."""
        return self._retention.functions.get_handle_target(self.handle) if self.handle else None

    def write_back(self) -> None:
        """Write to the buffer the array items that .NET has changed.

        A change that cannot be written raises an exception only once.
        """
        with self._retention.lock:
            content = memoryview(self.get_wrapper())
            if not self.size or not (patches := self._patch_finder.find_patches(content.cast("B"), self._snapshot)):
                return
            try:
                if not self._buffer:
                    raise TypeError(
                        "the buffer argument must be writable to receive .NET's changes to its array, but it is a "
                        f"read-only buffer of {self.size} bytes"
                    )
                self._retention.written_arrays.add(self)
                self._buffer.write_patches(self._snapshot, patches)
            finally:
                self._update_snapshot(patches)

    def refresh_array(self) -> None:
        """Copy Python's changes from the buffer to the array, so that every later write by .NET is detected."""
        if self._buffer and (patches := self._buffer.read_patches(self._snapshot)):
            write_patches(memoryview(self.get_wrapper()), self._snapshot, patches)
            self._update_snapshot(patches)


class _Retainer:
    """The arrays that one wrapper retains, held strongly so that no write is lost before its write-back."""

    def __init__(self, wrapper: Any, on_release: Callable[[Any], object]) -> None:
        self.reference = weakref.ref(wrapper, on_release)
        # A completed task no longer reaches the arrays that it has changed.
        self.is_awaitable = _is_awaitable(wrapper)
        self.epoch = self.accrued_cost = 0
        self.search_cost = _MIN_SEARCH_COST
        self.clear()

    def clear(self) -> None:
        self.wrappers: dict[RetainedArray, Any] = {}
        self.arrays: list[RetainedArray] = []
        self.comparisons, self.call_cost = array("q"), _CALL_COST

    def end_exclusivity(self) -> None:
        if (wrapper := self.reference()) is not None and wrapper._clr_retention_epoch == EXCLUSIVE_RETAINER:
            _set_epoch(wrapper, RETAINER)

    def add_arrays(self, arrays: Iterable[RetainedArray]) -> bool:
        """Add each live array in `arrays` to this retainer, and return whether any array was new."""
        count = len(self.arrays)
        for retained_array in arrays:
            if retained_array not in self.wrappers and (wrapper := retained_array.get_wrapper()) is not None:
                self.wrappers[retained_array] = None if wrapper is self.reference() else wrapper
                self.arrays.append(retained_array)
                self.comparisons.append(retained_array.comparison.address)
                self.call_cost += retained_array.cost + _ARRAY_COST
        return len(self.arrays) > count


def _is_awaitable(wrapper: Any) -> bool:
    class_ = type(wrapper)
    return hasattr(class_, "__await__") or class_.__module__ == "System.Runtime.CompilerServices"  # Awaiters.


class _NativeFunctions:
    def __init__(self, bridge: RetentionContext) -> None:
        def create_function(name: RetentionEntryPoint, result: MarshalKind, parameter_count: int) -> Any:
            return bridge.create_native_function(
                bridge.native_types.addresses[name], True, result, [MarshalKind.SIGNED] * parameter_count
            )

        self.find_retained_arrays = create_function("find_retained_arrays", MarshalKind.SIGNED, 3)
        self.find_changed_arrays = create_function("find_changed_arrays", MarshalKind.VOID, 3)
        self.get_object_address = create_function("get_object_address", MarshalKind.SIGNED, 1)
        self.get_base_size = create_function("get_base_size", MarshalKind.SIGNED, 1)
        self.create_weak_handle = create_function("create_weak_handle", MarshalKind.SIGNED, 1)
        self.get_handle_target = create_function("get_handle_target", MarshalKind.OBJECT, 1)
        self.free_weak_handle = create_function("free_weak_handle", MarshalKind.VOID, 1)


class RetentionTracker:
    def __init__(self, bridge: RetentionContext) -> None:
        self.bridge, self.lock = bridge, threading.RLock()
        self.arrays: dict[int, Any] = {}  # By address. Native code reads it. A candidate is still an `ArrayCopy`.
        self.owner_ids: set[int] = set()  # The IDs of the objects that own the buffers' memory.
        # Until .NET writes to an array it stays a snapshot, so that a program may reuse a buffer that .NET only reads.
        self.written_arrays: set[RetainedArray] = set()
        self._retainers: dict[int, _Retainer] = {}  # By the wrapper's `id`.
        self.container_methods: set[int] = set()  # The addresses of methods that cannot change their receiver's arrays.
        self.reading_methods: dict[int, str] = {}  # The names in `_STREAM_READS`, by address. Native code reads it.
        self._candidates: set[RetainedArray] = set()  # Arrays that are assumed retained because a search hit its limit.
        self._collection_cost = _MIN_COLLECTION_COST
        self._epoch = self._tracked_bytes = self._candidate_cost = 0
        self._prune_threshold = _MIN_PRUNE_BYTES

    @cached_property
    def functions(self) -> _NativeFunctions:
        return _NativeFunctions(self.bridge)

    def register_method(self, code: int, receiver_key: str, name: str, parameters: Iterable[Parameter]) -> None:
        """Exempt `code`, the method `name` of the type `receiver_key`, from synchronisation where possible.

        The exemption applies to a method that reads a `MemoryStream`, and to a container's method whose `parameters`
        include no delegate or interface. Filling a `List<double[]>` would otherwise take quadratic time.
        """
        get_metadata, receiver = self.bridge.get_metadata, self.bridge.get_metadata(receiver_key)
        if receiver.core_name == _MEMORY_STREAM and name in _STREAM_READS:
            self.reading_methods[code] = name
        is_jagged = (
            receiver.category == "array" and get_metadata(receiver.item or "").marshal_kind == MarshalKind.OBJECT
        )
        if (is_jagged or receiver.full_name.startswith(_CONTAINERS)) and not any(
            get_metadata(parameter.type).category in ("delegate", "interface") for parameter in parameters
        ):
            self.container_methods.add(code)

    def register_instance(self, wrapper: Any) -> None:
        """Make the newly constructed `wrapper` an exclusive retainer if it is a `MemoryStream` over a buffer."""
        if (
            id(wrapper) in self._retainers
            and self.bridge.get_metadata(type(wrapper)._clr_key).core_name == _MEMORY_STREAM
        ):
            _set_epoch(wrapper, EXCLUSIVE_RETAINER)

    def track_copies(self, copies: Collection[ArrayCopy], values: Iterable[Any]) -> None:
        """Start tracking each array in `copies` that an object in `values` retains after a call's write-back."""
        if not (wrappers := self._select_wrappers(values)):
            return
        with self.lock:
            candidates = {self.functions.get_object_address(id(array_copy.array)): array_copy for array_copy in copies}
            for address, copy in candidates.items():
                if not copy.retained:
                    self._remove_array(address)  # A collected array may have had this address.
                    self.arrays[address] = copy
            try:
                searches = [(wrapper, *self._find_arrays(wrapper, _SLOT_LIMIT)) for wrapper in wrappers]
            finally:
                for address, copy in candidates.items():
                    if not copy.retained:
                        del self.arrays[address]
            for wrapper, matches, slot_count in searches:
                retained = [
                    self._track_copy(array_copy)
                    for array_copy in copies
                    if (array_copy.retained or array_copy) in matches
                ]
                if slot_count >= _SLOT_LIMIT:
                    unconfirmed = [
                        self._track_copy(array_copy) for array_copy in copies if array_copy.retained not in retained
                    ]
                    self._candidates.update(unconfirmed)
                    self._candidate_cost += sum(candidate.size for candidate in unconfirmed)
                    retained += unconfirmed
                if retained:
                    retainer = self._get_retainer(wrapper)
                    is_current = retainer.epoch == self._epoch
                    retainer.add_arrays(retained)
                    self._advance_epoch()
                    retainer.epoch = self._epoch if is_current else retainer.epoch
            if self._tracked_bytes >= self._prune_threshold:
                self.prune_arrays()

    def collect_candidates_if_due(self) -> None:
        """Run a young collection if it is due, and release the candidate arrays that are unreachable.

        A young collection is cheaper than a complete search.
        """
        if self._candidate_cost < self._collection_cost:
            return
        with self.lock:
            candidates, self._candidates, self._candidate_cost = self._candidates, set(), 0
            retainers = [
                tracked for tracked in list(self._retainers.values()) if not candidates.isdisjoint(tracked.wrappers)
            ]
            arrays = [tracked.arrays for tracked in retainers]
            for retainer in retainers:
                retainer.clear()
            try:
                self.bridge.peers.collect_garbage(0)
            finally:
                for retainer, retainer_arrays in zip(retainers, arrays, strict=True):
                    retainer.add_arrays(retainer_arrays)
            dead_arrays = [
                candidate for candidate in candidates if candidate.handle and candidate.get_wrapper() is None
            ]
            for dead_array in dead_arrays:
                self._remove_array(dead_array.address)
            for retainer in retainers if dead_arrays else ():
                retainer.accrued_cost = 0
                self._drop_retainer_if_empty(retainer)
            self._collection_cost = _MIN_COLLECTION_COST if dead_arrays else 2 * self._collection_cost

    def begin_call(self, code: int, values: tuple[Any, ...]) -> Callable[[Any], None]:
        """Prepare a call of `code` whose argument `values` include a retainer.

        Return the post-call hook, which takes the call's result or exception.
        """
        with self.lock:
            if self._candidates:
                self._candidate_cost += _CALL_COST
                self.collect_candidates_if_due()
            wrappers = self._select_wrappers(values)
            for wrapper in wrappers:
                if retainer := self._retainers.get(id(wrapper)):
                    retainer.end_exclusivity()
                if (retainer.epoch if retainer else wrapper._clr_retention_epoch) != self._epoch:
                    self._update_retainer(wrapper, (), uses_credit=True)
            writers = self._find_retainers(wrappers[code in self.container_methods :])
            for retainer in writers if self.written_arrays else ():
                for retained_array in retainer.wrappers.keys() & self.written_arrays:
                    retained_array.refresh_array()
            # The call keeps the arrays alive, whatever a collection of candidates does to its retainers.
            return partial(self._end_call, wrappers, writers, [writer.wrappers for writer in writers])

    def _end_call(self, arguments: list[Any], writers: list[_Retainer], live_arrays: object, result: Any) -> None:
        results = self._select_wrappers([result])
        with self.lock:
            retainers = self._find_retainers(arguments)
            for wrapper in [*arguments, *results] if len(arguments) + len(results) > 1 else ():
                sources = [candidate for candidate in retainers if candidate.reference() is not wrapper]
                if (
                    sources
                    and self._update_retainer(wrapper, sources)
                    and not any(wrapper is result_wrapper for result_wrapper in results)
                ):
                    self._advance_epoch()
            self._write_back_arrays(writers)
            for retainer in retainers:
                retainer.accrued_cost += retainer.call_cost if retainer in writers else _CALL_COST
                if retainer.accrued_cost >= retainer.search_cost:
                    self._verify_retainer(retainer)

    def verify_retainers(self) -> None:
        """Drop the strong references to arrays that are no longer reachable from their retainers."""
        with self.lock:
            for retainer in list(self._retainers.values()):
                self._verify_retainer(retainer)

    def prune_arrays(self) -> None:
        """Release the buffers of the arrays that have been collected."""
        with self.lock:
            for address in [
                address for address, retained_array in self.arrays.items() if retained_array.get_wrapper() is None
            ]:
                self._remove_array(address)
            self.owner_ids = {retained_array.owner_id for retained_array in self.arrays.values()}
            self._prune_threshold = self._tracked_bytes + max(self._tracked_bytes // 2, _MIN_PRUNE_BYTES)
            if not self.arrays:
                self.bridge.native_types.interpreter["retention_epoch"] = 0

    def clear(self) -> None:
        """Release every buffer of a closed domain."""
        self._retainers.clear()
        self.written_arrays.clear()
        self._candidates.clear()
        self.arrays.clear()

    def _select_wrappers(self, values: Iterable[Any]) -> list[Any]:
        """Return the wrappers among `values`, including those in a tuple of outputs."""
        types = self.bridge.native_types.object_wrapper, self.bridge.native_types.exception_wrapper
        items = [item for value in values for item in (value if type(value) is tuple else (get_target(value),))]
        return [item for item in items if issubclass(type(item), types)]

    def _find_retainers(self, wrappers: list[Any]) -> list[_Retainer]:
        return [retainer for wrapper in wrappers if (retainer := self._retainers.get(id(wrapper)))]

    def _get_retainer(self, wrapper: Any) -> _Retainer:
        if not (retainer := self._retainers.get(key := id(wrapper))):
            retainer = self._retainers[key] = _Retainer(wrapper, partial(self._retainers.pop, key))
            _set_epoch(wrapper, RETAINER)
        return retainer

    def _advance_epoch(self) -> None:
        """Invalidate earlier search results, since any object may now reach an array through a new retainer."""
        interpreter = self.bridge.native_types.interpreter
        credit = interpreter["search_credit"] + _SEARCH_CREDIT_PER_EPOCH
        is_first_array = not interpreter["retention_epoch"]
        interpreter["search_credit"] = _MAX_SEARCH_CREDIT if is_first_array else min(credit, _MAX_SEARCH_CREDIT)
        self._epoch += 1
        interpreter["retention_epoch"] = self._epoch

    def _track_copy(self, copy: ArrayCopy) -> RetainedArray:
        retained: RetainedArray | None = copy.retained
        if not retained:
            copy.retained = retained = RetainedArray(self, copy)
            self.arrays[retained.address] = retained
            self.owner_ids.add(retained.owner_id)
            self._tracked_bytes += retained.size + _ARRAY_OVERHEAD_BYTES
        return retained

    def _remove_array(self, address: int) -> None:
        if retained := self.arrays.pop(address, None):
            handle, retained.handle = retained.handle, 0
            self.functions.free_weak_handle(handle)
            self.written_arrays.discard(retained)
            self._candidates.discard(retained)
            self._tracked_bytes -= retained.size + _ARRAY_OVERHEAD_BYTES

    def _find_arrays(self, wrapper: Any, slot_limit: int) -> tuple[set[Any], int]:
        """Return the arrays that `wrapper` reaches, and the number of slots visited, up to `slot_limit`."""
        matches: list[Any] = []
        slot_count = self.functions.find_retained_arrays(id(wrapper), id(matches), slot_limit)
        arrays = set(matches)
        for wrapper_id in [match for match in arrays if type(match) is int]:
            arrays.remove(wrapper_id)
            if other := self._retainers.get(wrapper_id):
                other.end_exclusivity()
                if other.is_awaitable or slot_count >= slot_limit:
                    arrays.update(other.arrays)
        return arrays, slot_count

    def _update_retainer(self, wrapper: Any, sources: Collection[_Retainer], *, uses_credit: bool = False) -> bool:
        """Record the arrays that `wrapper` reaches or may have received from `sources`.

        Return whether any array was new. If `uses_credit` is true, the search may use half of the search credit to
        exceed its slot limit.
        """
        interpreter = self.bridge.native_types.interpreter
        credit = max(interpreter["search_credit"], 0) // 2 if uses_credit else 0
        arrays, slot_count = self._find_arrays(wrapper, _SLOT_LIMIT + credit)
        if credit and slot_count > _SLOT_LIMIT:
            interpreter["search_credit"] -= slot_count - _SLOT_LIMIT
        for source in sources if slot_count >= _SLOT_LIMIT or _is_awaitable(wrapper) else ():
            arrays.update(source.arrays)
        if not arrays and id(wrapper) not in self._retainers:
            _set_epoch(wrapper, self._epoch)
            return False
        retainer = self._get_retainer(wrapper)
        retainer.epoch = self._epoch
        return retainer.add_arrays(arrays.difference(retainer.wrappers))

    def _verify_retainer(self, retainer: _Retainer) -> None:
        """Replace the arrays of `retainer` with the result of a complete search."""
        if retainer.is_awaitable or (wrapper := retainer.reference()) is None:
            return
        arrays, slot_count = self._find_arrays(wrapper, sys.maxsize)
        retainer.accrued_cost, retainer.search_cost = 0, max(slot_count * _SLOT_COST, _MIN_SEARCH_COST)
        if unreachable := retainer.wrappers.keys() - arrays:
            for retained_array in unreachable:
                retained_array.write_back()
            retainer.clear()
        retainer.add_arrays(arrays.difference(retainer.wrappers))
        self._drop_retainer_if_empty(retainer)

    def _drop_retainer_if_empty(self, retainer: _Retainer) -> None:
        if not retainer.arrays and (wrapper := retainer.reference()) is not None:
            self._retainers.pop(id(wrapper), None)
            _set_epoch(wrapper, 0)

    def _write_back_arrays(self, retainers: list[_Retainer]) -> None:
        """Write back every changed array of `retainers`, then raise the first error, if any."""
        errors = []
        for retainer in retainers:
            indexes: list[int] = []
            self.functions.find_changed_arrays(*retainer.comparisons.buffer_info(), id(indexes))
            for retained_array in [retainer.arrays[index] for index in indexes]:
                try:
                    retained_array.write_back()
                except (TypeError, BufferError) as error:
                    errors.append(error)
        if errors:
            raise errors[0]


def _set_epoch(wrapper: Any, epoch: int) -> None:
    """Set the retention epoch of `wrapper` to `epoch`.

    This uses the descriptor, since the class of `wrapper` may override `__setattr__`.
    """
    type(wrapper)._clr_retention_epoch.__set__(wrapper, epoch)
