"""The graph of the symbols that a program can reach, with the first reason found for including each symbol.

A unit depends on every target of its relocations, with one exception: a virtual method is included only if reachable
code both calls the method and instantiates a type that has the method.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from domicile.aot.parallel_compiler import ParallelCompiler
from domicile.compiler import pipeline
from domicile.compiler.emitter import Tier
from domicile.engine.units import data
from domicile.linker.units import SELF, Unit
from domicile.native.declarations import get_qualified_name
from domicile.native.objects import MethodTable
from domicile.native.primitives import WORD_BYTES
from domicile.native.symbols import (
    STUB_KINDS,
    SymbolKind,
    get_handle_symbol,
    get_symbol_key,
    get_symbol_kind,
    split_first_key,
)
from domicile.native.types import get_member_offset
from domicile.runtime.dispatch import resolve_virtual_method
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dispatch import get_vtable_slot
from domicile.typesystem.members import Method
from domicile.typesystem.types import NamedType, Type

CODE_KINDS = frozenset({*STUB_KINDS, SymbolKind.EAGER_NATIVE, SymbolKind.EAGER_THUNK})
NATIVE_KINDS = frozenset({SymbolKind.NATIVE, SymbolKind.EAGER_NATIVE})
IMPLEMENTATION_OF = get_qualified_name(resolve_virtual_method)

# Code is optimised within this many calls of the application's code. The remaining depth is passed along each edge.
MAX_OPTIMIZED_DEPTH = 4
# Occurrences of one generic method, with increasingly nested arguments, in one chain of reasons.
MAX_GENERIC_RECURSION = 3
MAX_GENERIC_NESTING = 24

_VTABLE_OFFSET = get_member_offset(MethodTable, "vtable")
_BRACKET = re.compile(r"[<>]|\[\d*\]")


class Reason(NamedTuple):
    source: str  # A symbol, or empty for a root.
    text: str = ""  # An explanation, unless the source simply references the symbol.


class DependencyGraph:
    """Computes the reachable symbols of a binary, and stores their units.

    Jobs are processed in FIFO order, so the result does not depend on timing.
    """

    def __init__(self, compiler: ParallelCompiler, executed: Collection[str] = (), hot: Collection[str] = ()) -> None:
        """Create an empty graph whose units are built by `compiler`.

        `executed` contains the code symbols that a profile run executed, and `hot` the symbols that were hot in that
        run.
        """
        self.compiler = compiler
        self.system = compiler.provider.system
        self.units: dict[str, Unit] = {}
        self.reasons: dict[str, Reason] = {}
        self.local_units: dict[str, Unit] = {}
        self.instantiated_types: list[Type] = []
        self.truncated_methods: list[str] = []
        self.fallbacks: dict[tuple[str, int], str] = {}  # For each vtable slot whose method is omitted.
        self.observers: list[Callable[[str, Unit], None]] = []  # Called with each new unit.
        self.resolve_entity: Callable[[str], Any] = cache(lambda name: data.resolve_symbol(self.system, name))
        self._executed, self._hot = executed, hot
        self._jobs: deque[tuple[str, Callable[[], Unit]]] = deque()
        self._tiers: dict[str, Tier] = {}
        self._optimized_depths: dict[str, int] = {}
        self._creators: dict[Type, tuple[str, int]] = {}  # The source symbol and the optimised depth.
        self._callers: dict[Method, tuple[str, int]] = {}
        # Both by the definition of the class or interface that declares the method.
        self._receivers: dict[Type, list[Type]] = defaultdict(list)
        self._dispatched: dict[Type, list[Method]] = defaultdict(list)
        self._get_vtable_slots = cache(self._read_slots)
        self.references_application, self.is_application_method = (
            compiler.provider.references_application,
            compiler.provider.is_application_method,
        )

    def iterate_reason_chain(self, name: str) -> Iterator[str]:
        """Yield the symbol `name`, then each symbol on the dependency path from `name` back to a root."""
        while name:
            yield name
            name = self.reasons[name].source

    def add_symbol(self, name: str, reason: Reason, optimized_depth: int = 0) -> None:
        if name in self.reasons and (not optimized_depth or optimized_depth <= self._optimized_depths.get(name, 0)):
            return
        is_new = name not in self.reasons
        self.reasons.setdefault(name, reason)
        if get_symbol_kind(name) in CODE_KINDS and name not in self.local_units:
            self._add_code(name, optimized_depth)
        elif get_symbol_kind(name) == SymbolKind.QUERY_RESULT:
            self._optimized_depths[name] = optimized_depth
            self._jobs.append((name, lambda: self.units.get(name) or self._get_data_unit(name)))
        elif is_new and get_symbol_kind(name) != SymbolKind.C_FUNCTION:
            self._jobs.append((name, lambda: self._get_data_unit(name)))

    def _get_data_unit(self, name: str) -> Unit:
        return self.local_units.get(name) or self.compiler.provider.get_unit(name)

    def _add_code(self, name: str, optimized_depth: int) -> None:
        self._optimized_depths[name] = optimized_depth = (
            MAX_OPTIMIZED_DEPTH if self.is_application_method(name) else optimized_depth
        )
        should_optimize = optimized_depth or name in self._hot
        is_runtime = (
            get_symbol_kind(name) in NATIVE_KINDS and pipeline.get_initial_tier(self.system, name) is Tier.OPTIMIZED
        )
        tier = Tier.OPTIMIZED if should_optimize or is_runtime else Tier.COMPACT
        if name not in self._tiers and self._is_unbounded_recursion(name):
            self.truncated_methods.append(name)
            self._optimized_depths[name] = MAX_OPTIMIZED_DEPTH
            source, tier = SymbolKind.THUNK.make_symbol("cut_off", get_symbol_key(name)).name, Tier.COMPACT
        else:
            source = name
        if self._tiers.get(name) is tier:  # Only the symbol's optimised depth has increased.
            self._jobs.append((name, lambda: self.units[name]))
        else:
            self._tiers[name] = tier
            self._jobs.append((name, self.compiler.submit_compilation(source, tier, uses_profile=name in self._hot)))

    def _is_unbounded_recursion(self, name: str) -> bool:
        if get_symbol_kind(name) != SymbolKind.METHOD or name in self._executed:
            return False
        base_name, depth = _split_generic_nesting(name)
        if depth <= MAX_GENERIC_RECURSION:
            return False
        depths = {
            link[1]
            for link in map(_split_generic_nesting, self.iterate_reason_chain(name))
            if link[0] == base_name and link[1] < depth
        }
        return len(depths) > MAX_GENERIC_RECURSION or depth > MAX_GENERIC_NESTING

    @property
    def is_complete(self) -> bool:
        return not self._jobs

    def process_jobs(self) -> None:
        while self._jobs:
            name, get_unit = self._jobs.popleft()
            unit = get_unit()
            is_new, self.units[name] = self.units.get(name) is not unit, unit
            self._add_dependencies(name, unit)
            for observer in self.observers if is_new else ():
                observer(name, unit)

    def _add_dependencies(self, name: str, unit: Unit) -> None:
        optimized_depth = self._optimized_depths.get(name, 0)
        # Thunks, and generic code instantiated over application types, consume no depth.
        consumes_depth = (
            optimized_depth
            and get_symbol_kind(name) == SymbolKind.METHOD
            and (self.is_application_method(name) or not self.references_application(name))
        )
        callee_depth, reason = optimized_depth - bool(consumes_depth), Reason(name)
        for _, _, target, _ in unit.relocations:
            if target == SELF:
                continue
            if get_symbol_kind(target) not in CODE_KINDS:
                if target not in self.reasons:
                    self.add_symbol(target, reason)
                # Any unit that references an array type may instantiate it.
                if get_symbol_kind(target) == SymbolKind.TYPE and target[-1] == "]":
                    self.mark_type_instantiated(self.resolve_entity(target), name, callee_depth)
            elif get_symbol_kind(name) != SymbolKind.TYPE:
                self.add_symbol(target, reason, 0 if get_symbol_kind(target) in NATIVE_KINDS else callee_depth)
            elif target in self._executed:
                self.add_symbol(target, Reason(name, "the recorded run called it"))
        for type_ in unit.allocated:
            self.mark_type_instantiated(self.resolve_entity(type_), name, callee_depth)
        for method in unit.dispatched:
            self._add_virtual_call(self.resolve_entity(method), name, callee_depth)

    def mark_type_instantiated(self, type_: Type, source: str, optimized_depth: int = 0) -> None:
        """Record that the symbol `source` may create objects of exactly `type_`.

        `optimized_depth` is the remaining call depth within which code reached from `source` is optimised.
        """
        previous = self._creators.get(type_)
        if type_.is_open or (previous and optimized_depth <= previous[1]):
            return
        self._creators[type_] = source, optimized_depth
        self.add_symbol(get_handle_symbol(type_).name, Reason(source))
        if not previous:
            self.instantiated_types.append(type_)
        for definition in _get_supertype_definitions(type_):
            if not previous:
                self._receivers[definition].append(type_)
            for method in self._dispatched[definition]:
                self._add_override(type_, method)

    def _add_virtual_call(self, method: Method, source: str, optimized_depth: int) -> None:
        previous = self._callers.get(method)
        if previous and optimized_depth <= previous[1]:
            return
        self._callers[method] = source, optimized_depth
        if not previous:
            self._dispatched[method.owner.definition].append(method)
        for type_ in self._receivers[method.owner.definition]:
            self._add_override(type_, method)

    def _add_override(self, type_: Type, method: Method) -> None:
        if method.owner not in type_.ancestry and not can_cast(type_, method.owner):
            return
        (creator, creator_depth), (caller, caller_depth) = self._creators[type_], self._callers[method]
        if method.owner.is_interface or method.arguments:
            handles = get_handle_symbol(type_).name, get_handle_symbol(method).name
            target = data.get_result_symbol(IMPLEMENTATION_OF, handles).name
        else:
            target = self._get_vtable_slots(type_).get(get_vtable_slot(method), "")
        if target:
            # A chain follows whichever side has the deeper generic arguments, so that it shows any recursion.
            by_creator = _split_generic_nesting(creator)[1] > _split_generic_nesting(caller)[1]
            text = "it creates an object that has this method" if by_creator else "it may call this virtually"
            self.add_symbol(target, Reason(creator if by_creator else caller, text), min(creator_depth, caller_depth))

    def _read_slots(self, type_: Type) -> dict[int, str]:
        relocations = self._get_data_unit(get_handle_symbol(type_).name).relocations
        return {
            (offset - _VTABLE_OFFSET) // WORD_BYTES: target
            for offset, _, target, _ in relocations
            if get_symbol_kind(target) in CODE_KINDS
        }

    def add_slot_fallbacks(self, type_: Type) -> None:
        """Fill the omitted vtable slots of `type_` with thunks that throw.

        Reflection may instantiate a type that no code instantiates.
        """
        name, slots = get_handle_symbol(type_).name, self._get_vtable_slots(type_)
        for definition in _get_supertype_definitions(type_) if slots and type_ not in self._creators else ():
            for method in self._dispatched[definition]:
                has_slot = method.owner in type_.ancestry and not method.arguments
                if has_slot and slots.get(get_vtable_slot(method), name) not in self.reasons:
                    fallback = SymbolKind.THUNK.make_symbol("left_out", method.key).name
                    self.fallbacks[name, _VTABLE_OFFSET + WORD_BYTES * get_vtable_slot(method)] = fallback
                    self.add_symbol(fallback, Reason(name, "it lacks the method"))


def _get_supertype_definitions(type_: Type) -> Collection[Type]:
    """Return the type definitions of `type_`, its base classes and its interfaces."""
    return dict.fromkeys(
        [supertype.definition for supertype in (*type_.ancestry, *type_.interfaces) if isinstance(supertype, NamedType)]
    )


@cache
def _split_generic_nesting(name: str) -> tuple[str, int]:
    """Return the symbol `name` without its generic arguments, and its approximate generic and array nesting depth."""
    if get_symbol_kind(name) in ("", SymbolKind.LITERAL):
        return name, 0
    base_parts, start, level, deepest, arrays = [], 0, 0, 0, 0
    for bracket in _BRACKET.finditer(split_first_key(name)[1] or name):
        if not level:
            base_parts.append(bracket.string[start : bracket.start()])
        arrays = arrays + 1 if bracket[0][0] == "[" else 0
        level += {"<": 1, ">": -1}.get(bracket[0], 0)
        start, deepest = bracket.end(), max(deepest, level + arrays)
    return "".join(base_parts) + name[start:], deepest
