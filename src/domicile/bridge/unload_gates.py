"""Unload gates, through which Python calls into a collectible load context without keeping it alive.

Each collectible context that Python has used has a gate. Every inline cache entry, class and query that refers to the
context checks the gate, and is evicted when the gate closes.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
lazy import re

from domicile.bridge.type_metadata import GateState, MetadataProvider
from domicile.errors import Closed, Error
lazy from domicile.shim.native_records import NativeRecord

_DYNAMIC_MODULE_ID_PATTERN = r"\{([#+]\d+)\}"


def create_unloaded_error() -> Closed:
    return Closed("the plugin or load context that this belongs to has been unloaded")


class Gate:
    def __init__(self, record: NativeRecord, arena: int) -> None:
        self.record = record
        self.record["arena"] = arena
        self.module_ids: list[str] = []
        self.names: dict[str, str] = {}  # The full names of the context's non-generic classes, by key.
        self.classes: list[Any] = []  # The classes that `names` lists.
        self.predecessors: dict[str, list[Any]] = {}  # Earlier versions' exception classes by name, oldest first.
        self.is_replaced = False  # `successor` has been set.
        self.leases: list[int] = []  # The threads that have entered through the Python slow path, once per entry.
        self.on_close: dict[object, Callable[[Gate], None]] = {}
        # Maps a type key to the class that replaces it after a reload.
        self.successor: Callable[[str], Any] = lambda key: None

    @property
    def is_busy(self) -> bool:
        return bool(self.record["calls"] or self.leases)

    def is_referenced_by(self, keys: object) -> bool:
        text = repr(keys)
        return any(f"{{{module_id}}}" in text for module_id in self.module_ids)


class GatedCaches(Protocol):
    """The caches whose entries may refer to a collectible load context."""

    def evict_gate(self, gate: Gate) -> None: ...
    def clear_address_caches(self) -> None: ...


class GateTable:
    def __init__(
        self, provider: MetadataProvider, create_record: Callable[[str], NativeRecord], caches: GatedCaches
    ) -> None:
        self.is_in_use = False
        self._provider, self._create_record, self._caches = provider, create_record, caches
        self._by_module_id: dict[str, Gate | None] = {}  # None for a context that never unloads.
        self._by_arena: dict[int, Gate] = {}
        self._lock = threading.Lock()  # The engine thread acquires it, so no query may run while it is held.

    def find_gates(self, keys: object) -> tuple[Gate, ...]:
        """Return the gates of the load contexts that any key in `keys` refers to."""
        text = keys if isinstance(keys, str) else repr(keys)
        if "{#" not in text and "{+" not in text:  # A domain with no load context of its own never imports `re`.
            return ()
        return tuple(
            dict.fromkeys(filter(None, map(self._find_module_gate, re.findall(_DYNAMIC_MODULE_ID_PATTERN, text))))
        )

    def _find_module_gate(self, module_id: str) -> Gate | None:
        self.is_in_use = True
        if (gate := self._by_module_id.get(module_id)) or module_id in self._by_module_id:
            return gate
        arena = self._provider.queries.find_arena(f"{{{module_id}}}")
        if arena is None:
            raise create_unloaded_error()
        with self._lock:
            gate = self._by_arena.setdefault(arena, Gate(self._create_record("Gate"), arena)) if arena else None
            self._by_module_id[module_id] = gate
            if gate:
                gate.module_ids.append(module_id)
        # The context unloaded before its gate was registered.
        if gate and self._provider.queries.find_arena(f"{{{module_id}}}") is None:
            self.evict_arenas([arena])
        return gate

    def run_query(self, query_name: str, *arguments: Any) -> Any:
        """Run the provider's query `query_name`, or raise `Closed` if `arguments` refer to an unloaded context."""
        gates = self.find_gates(arguments)
        if _are_gates_open(gates):
            try:
                return getattr(self._provider.queries, query_name)(*arguments)
            except Error:
                if _are_gates_open(gates):
                    raise
        raise create_unloaded_error()

    @contextmanager
    def acquire_lease(self, gates: Iterable[Gate]) -> Iterator[bool]:
        """Acquire a lease on `gates` for the current thread, and yield whether the acquisition succeeded.

        A thread that already holds a lease may re-enter while the gates drain.
        """
        thread, entered = threading.get_ident(), []
        try:
            is_admitted = True
            for gate in gates:
                limit = GateState.DRAINING if thread in gate.leases else GateState.OPEN
                # Before the state check, so that a concurrent drain either sees the lease or is seen.
                gate.leases.append(thread)
                entered.append(gate)
                is_admitted &= gate.record["state"] <= limit
            if is_admitted:
                yield True
                return
        finally:
            for gate in entered:
                gate.leases.remove(thread)
        yield False

    def close_gate(self, gate: Gate) -> None:
        gate.record["state"] = GateState.CLOSED
        self._caches.evict_gate(gate)
        gate.predecessors = {}  # Otherwise each version would keep all earlier ones alive.
        while gate.on_close:
            gate.on_close.popitem()[1](gate)

    def evict_arenas(self, arenas: Iterable[int]) -> None:
        """Close and remove the gates of `arenas`, whose addresses the engine will reuse."""
        self._caches.clear_address_caches()
        for arena in arenas:
            with self._lock:
                gate = self._by_arena.pop(arena, None)
                for module_id in gate.module_ids if gate else ():
                    self._by_module_id.pop(module_id, None)
            if gate:
                self.close_gate(gate)
                gate.record["arena"] = 0


def _are_gates_open(gates: Iterable[Gate]) -> bool:
    return all(gate.record["state"] != GateState.CLOSED for gate in gates)


def get_value_gates(values: Iterable[Any]) -> list[Gate]:
    return [gate for value in values for gate in getattr(type(value), "_clr_gates", ())]


def find_successor(class_: Any) -> Any:
    """Return the class that replaces `class_` after a reload, or None if `class_` has not been replaced.

    Also return None if this thread holds a lease on the plugin version of `class_`.
    """
    for gate in class_._clr_gates:
        if gate.record["state"] != GateState.OPEN and threading.get_ident() not in gate.leases:
            return gate.successor(class_._clr_key)
    return None


def require_successor(key: str, gates: Iterable[Gate]) -> Any:
    """Return the class that replaces the type `key` after a reload. Raise `Closed` if `gates` record no successor."""
    if successor := next(filter(None, [gate.successor(key) for gate in gates]), None):
        return successor
    raise create_unloaded_error()
