"""Assigns symbols to arenas, and releases the engine's state for an arena when the arena is freed."""

import gc
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from domicile.corelib.reflection.stack_traces import query_source_lines
from domicile.engine.units.cache_keys import get_symbol_module_ids
from domicile.engine.units.data import get_result_symbol
from domicile.engine.units.provider import UnitProvider
from domicile.engine.unload_reports import UnloadReport
from domicile.linker.arenas import Arena, ArenaAllocator
from domicile.linker.region import WORD, Region
from domicile.linker.units import Area
from domicile.native.arenas import ArenaState
from domicile.native.declarations import get_declaration, get_qualified_name
from domicile.native.objects import MAX_STUBS, STUB_BYTES
from domicile.native.symbols import (
    SymbolKind,
    get_native_symbol,
    get_symbol_kind,
)
from domicile.native.types import get_declared_fields
from domicile.runtime import unloading
from domicile.runtime.tiering import HotnessCounters
from domicile.typesystem.load_contexts import LoadContext

_COLLECTOR_ENTRY_POINTS: tuple[Callable[..., Any], ...] = (
    unloading.collect_arena_roots,
    unloading.mark_reached_arenas,
    unloading.sweep_dead_arenas,
    unloading.release_dead_arenas,
)
_BYTES_BETWEEN_SWEEPS, _BYTES_PER_CONTEXT = 8 << 20, 2 << 10
_SOURCE_LINES_PREFIX = get_result_symbol(get_qualified_name(query_source_lines), []).name.removesuffix("]")
_COUNTER_BYTES = get_declared_fields(HotnessCounters)["by_stub"].size // MAX_STUBS


class ArenaManager:
    """Manages the arenas and load contexts of a domain.

    Each collectible context has its own arena. All other symbols that depend on run-time loading share one arena.
    """

    def __init__(self, provider: UnitProvider, region: Region) -> None:
        self.contexts: dict[Arena, LoadContext] = {}
        # Called before the arena's context is unloaded from the type system.
        self.on_close: list[Callable[[Arena], None]] = []
        self.after_close: Callable[[list[int]], None] = lambda records: None
        self.reports: dict[int, UnloadReport] = {}  # Keyed by the `receiver` passed to `find_root_paths`.
        self._unswept_bytes = 0
        self._provider = provider
        self._system = provider.system
        self._region = region
        self._by_context: dict[LoadContext, Arena] = {}
        self._by_binder: dict[int, LoadContext] = {0: self._system.default_context}

    @cached_property
    def arenas(self) -> ArenaAllocator:
        link = self._region.resolve_symbol
        entries = dict(
            zip(
                ("collect_roots", "mark_reached", "sweep_dead", "release_dead"),
                [link(get_native_symbol(get_declaration(function)).name) for function in _COLLECTOR_ENTRY_POINTS],
                strict=True,
            )
        )
        return ArenaAllocator(self._region, entries)

    @property
    def reservation(self) -> tuple[int, int] | None:
        """The address range that is reserved outside the region and must be released with the region, or None."""
        return (self.arenas.base, self.arenas.size) if "arenas" in vars(self) else None

    @cached_property
    def non_collectible_arena(self) -> Arena:
        return self.arenas.open_arena(ArenaState.NON_COLLECTIBLE)

    def open_context(self, *, is_collectible: bool) -> LoadContext:
        """Create a load context, with an arena of its own if `is_collectible` is true.

        A collectible context stays alive until the runtime releases its arena.
        """
        context = self._system.create_load_context(is_collectible=is_collectible)
        if is_collectible:
            arena = self._by_context[context] = self.arenas.open_arena(ArenaState.HELD)
            self.contexts[arena] = context
        return context

    def open_binder(self, size: int, *, is_collectible: bool) -> int:
        """Create a load context, and return the address of `size` bytes in its roots for the binder record.

        `is_collectible` says whether the context can be unloaded.
        """
        context = self.open_context(is_collectible=is_collectible)
        binder = self._region.base + self.get_arena(context).append_content(Area.ROOTS, b"", size, WORD.size)
        self._by_binder[binder] = context
        if is_collectible:
            self.get_arena(context)["binder"] = binder
        return binder

    def get_binder_context(self, binder: int) -> LoadContext:
        return self._by_binder[binder]

    def get_arena(self, context: LoadContext) -> Arena:
        return self._by_context.get(context) or self.non_collectible_arena

    def add_dependencies(self, context: LoadContext, module_ids: Iterable[str]) -> None:
        """Keep the load contexts of `module_ids` alive until `context` is collected.

        A waiting thread must keep all of these contexts alive during the call.
        """
        for dependency in self._system.get_collectible_contexts(module_ids) - {context}:
            offset = self.get_arena(context).append_content(Area.ROOTS, b"", WORD.size, WORD.size)
            self._region.memory[offset : offset + WORD.size] = WORD.pack(self._by_context[dependency]["anchor"])

    def find_arena(self, name: str) -> Arena | None:
        """Return the arena into which the symbol `name` must be linked, or None for the image."""
        # Such a result must not be saved in an image.
        is_host_provided = self._system.symbol_store is not None and name.startswith(_SOURCE_LINES_PREFIX)
        if not self._system.revision and not is_host_provided:
            return None
        module_ids = get_symbol_module_ids(name)
        if contexts := self._system.get_collectible_contexts(module_ids):
            return self.arenas.get_joint_arena(frozenset([self._by_context[context] for context in contexts]))
        # Any query result may contain a startup assembly's handle, which depends on no binding.
        if get_symbol_kind(name) == SymbolKind.MODULE_HANDLE and all(map(self._system.get_assembly_name, module_ids)):
            return None
        return (
            self.non_collectible_arena
            if is_host_provided or self._provider.keys.get_scope(name).is_runtime_dependent
            else None
        )

    def close_arenas(self, first_dead: int) -> None:
        dead = [self.arenas.get_by_address(first_dead)]
        while dead[-1]["next_dead"]:
            dead.append(self.arenas.get_by_address(dead[-1]["next_dead"]))
        for binder in filter(None, [arena["binder"] for arena in dead]):
            del self._by_binder[binder]
        counters = self._region.image.link_symbol(SymbolKind.STATE + get_qualified_name(HotnessCounters))
        for arena in self.arenas.close_arenas(dead):
            for _, *bounds in filter(lambda chunk: chunk[0] == Area.STUBS, arena.chunks):
                start, end = (counters + bound // STUB_BYTES * _COUNTER_BYTES for bound in bounds)
                self._region.memory[start:end] = bytes(end - start)
            for observer in self.on_close:
                observer(arena)
        self.after_close([arena.address for arena in dead])
        for arena in dead:
            context = self.contexts.pop(arena)
            del self._by_context[context]
            self._unswept_bytes += _BYTES_PER_CONTEXT + sum(
                len(module.file.pe.content) for module in context.dynamic_assemblies
            )
            self._system.unload_context(context)
        # Types and modules form cycles, which CPython would otherwise collect much later.
        if self._unswept_bytes >= _BYTES_BETWEEN_SWEEPS:
            self._unswept_bytes = 0
            gc.collect()
