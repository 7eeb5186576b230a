"""The native side of `bridge/unload_gates.py`, and the invalidation of wrappers when a plugin unloads."""

from typing import cast

from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.bridge.native.cpython import PyObject
from domicile.bridge.native.wrappers import detach_object, wrappers
from domicile.bridge.type_metadata import INVALIDATED, GateState
from domicile.native.arenas import Arena
from domicile.native.declarations import bootstrap, inline, managed, native
from domicile.native.objects import MethodTable, TypeFlags, get_core_method_table, get_method_table
from domicile.native.primitives import NULL, Inline, Managed, Ptr, Struct, allocate_local, get_function_address
from domicile.runtime.arenas import find_arena
from domicile.runtime.casts import is_subclass
from domicile.runtime.gc.heap import is_in_heap
from domicile.runtime.gc.heap_verification import visit_reference_slots
from domicile.runtime.root_paths import find_root_paths, is_or_includes_arena
from domicile.runtime.unloading import is_live


class Gate(Struct):
    """The state of an unload gate, protected by the GIL."""

    state: GateState
    calls: int
    arena: Arena  # NULL once the engine has closed the arena, whose record may then be reused.


class _Probe(Struct):
    arena: Arena
    is_found: bool


@managed("System.Exception")
class _Exception(Managed):
    _innerException: _Exception
    _watsonBuckets: list[object]  # See `runtime.exceptions`.


@bootstrap
def enter_gates(gates: Ptr[Gate], limit: GateState) -> bool:
    """Increment the call count of each gate in the NULL-terminated array `gates`, and return True.

    If the state of any gate exceeds `limit`, change no count and return False.
    """
    count = 0
    while gates[count]:
        if gates[count].state > limit:
            return False
        count += 1
    for index in range(count):
        gates[index].calls += 1
    return True


@bootstrap
def leave_gates(gates: Ptr[Gate]) -> None:
    while gates[0]:
        gates[0].calls -= 1
        gates += 1


@inline
@bootstrap
def _is_alive(gate: Gate) -> bool:
    return gate.arena is not NULL and is_live(gate.arena)


@bootstrap
def are_gates_alive(gates: Ptr[Gate]) -> bool:
    """Return whether the arenas of all `gates` are live. This function runs in managed state.

    A collection may mark an arena as unreachable before the engine is notified.
    """
    while gates[0] and _is_alive(gates[0]):
        gates += 1
    return not gates[0]


@inline
@bootstrap
def _is_instance(instance: object, type_: MethodTable) -> bool:
    return is_subclass(get_method_table(instance), type_, type_.depth)


@bootstrap
def _probe_slot(slot: Ptr[int], probe: _Probe) -> None:
    word = cast(int, get_method_table(cast(object, slot[0]))) if is_in_heap(slot[0]) else slot[0]
    probe.is_found |= is_or_includes_arena(find_arena(word), probe.arena)


@bootstrap
def _depends_on_arena(instance: object, arena: Arena) -> bool:
    """Return whether `instance` belongs to `arena` or refers to its code or types.

    Tasks are exempt, so that their awaiters keep working.
    """
    if _is_instance(instance, get_core_method_table("System.Threading.Tasks.Task")):
        return False
    probe, type_ = allocate_local(_Probe), get_method_table(instance)
    probe.arena = arena
    if type_.flags & TypeFlags.HOLDS_HANDLES or _is_instance(
        instance, get_core_method_table("System.Reflection.MemberInfo")
    ):
        visit_reference_slots(cast(int, instance), get_function_address(_probe_slot), cast(int, probe))
    exception = cast(_Exception, instance if _is_instance(instance, get_core_method_table(_Exception)) else NULL)
    while exception:
        trace_node = exception._watsonBuckets
        while trace_node is not NULL:
            probe.is_found |= is_or_includes_arena(find_arena(cast(int, trace_node[0])), arena)
            trace_node = cast(list[object], trace_node[1])
        exception = exception._innerException
    return (
        probe.is_found
        or is_or_includes_arena(find_arena(cast(int, type_)), arena)
        or is_or_includes_arena(find_arena(cast(int, instance)), arena)
    )


@bootstrap
def _invalidate_wrappers(gate: Gate) -> None:
    for index in range(wrappers.capacity if _is_alive(gate) else 0):
        next_header = wrappers.buckets[index]
        while header := next_header:
            next_header = header.next
            if header.handle.target and _depends_on_arena(cast(object, header.handle.target), gate.arena):
                detach_object(header)
                header.python_value = cast(PyObject, INVALIDATED)


@bootstrap
def _is_wrapped(handle: int) -> bool:
    for index in range(wrappers.capacity):
        header = wrappers.buckets[index]
        while header and cast(int, header.handle) != handle:
            header = header.next
        if header:
            return True
    return False


# Python calls these like thunks. The first two keep the GIL.


@native
def invalidate_wrappers(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    _invalidate_wrappers(cast(Gate, slots[1].value))


@native
def is_wrapper_handle(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    slots[0].value = 1 if _is_wrapped(slots[1].value) else 0


@native
def find_retention_paths(slots: Ptr[Inline[ArgumentSlot]]) -> None:
    gate = cast(Gate, slots[1].value)
    if _is_alive(gate):
        find_root_paths(gate.arena, cast(int, gate))
