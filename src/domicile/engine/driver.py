"""The JIT driver, which reads a domain's messages, dispatches each to its handler, and links the results."""

import ctypes
import os
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from domicile.engine import jit_statistics
from domicile.engine.contexts import dynamic_module_queries
from domicile.engine.contexts.arena_manager import ArenaManager
from domicile.engine.contexts.pending_binds import PendingBinds
from domicile.engine.handler_registry import HANDLERS, request_handler
from domicile.engine.tiering.controller import TieringController
from domicile.engine.tiering.hotness import HotnessRanking
from domicile.engine.tiering.workers import WorkerPool
from domicile.engine.units import data
from domicile.engine.units.cache_keys import is_compiler_replaced
from domicile.engine.units.profiles import COLLECTION_INTERVAL_SECONDS
from domicile.engine.units.provider import UnitProvider
from domicile.linker.arenas import Arena
from domicile.linker.cache import Cache
from domicile.linker.image import Image, is_saved
from domicile.linker.region import Region
from domicile.linker.units import Unit
from domicile.native import types as nt
from domicile.native.context import Request
from domicile.native.declarations import REGISTRY, Linkage, get_declaration
from domicile.native.objects import TYPE_DESC_TAG
from domicile.native.symbols import (
    SymbolKind,
    append_key,
    get_native_symbol,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.runtime.queries import TRANSIENT_TAG, compile_entry, invalidate_provisional_code
from domicile.shim import ffi
from domicile.shim.application import Application
from domicile.shim.channel import HOT_TAG, is_hot_report, read_messages, read_request
from domicile.shim.run_options import RunOptions
from domicile.shim.sandbox_resources import get_sandbox_resources
from domicile.typesystem.load_contexts import BindRequired

KIND_OFFSET_BIT = 1  # A bit of the `offsets` mask of a `SavedQueryResult`.

_REPLY, _SEMAPHORE = (nt.get_member_offset(Request, name) for name in ("reply", "semaphore"))
_IDLE_SECONDS = 0.5
_SEM_POST = ffi.find_c_symbol("sem_post")


class DomainEnded(BaseException):
    """Raised by the request that terminates a domain. `code` is the exit code, or None if the domain aborts."""

    def __init__(self, code: int | None) -> None:
        self.code = code


class RunningDomain(NamedTuple):
    """The channel of a domain that started before its engine, and the saved image that the domain resumed, if any."""

    image: Image | None
    base: int | None
    pipe: tuple[int, int]


class Engine:
    """Serves the requests of one domain on one thread. It never runs managed code, and never accesses the heap."""

    def __init__(
        self,
        application: Application,
        options: RunOptions,
        cache_directory: str | None,
        running: RunningDomain | None = None,
    ) -> None:
        is_replaced = is_compiler_replaced()
        cache_directory = None if is_replaced else cache_directory
        self.application = application
        store = Cache(cache_directory, read_only_paths=get_sandbox_resources().read_only_unit_stores)
        self.provider = UnitProvider(application, options, store)
        self.system = self.provider.system
        self.local_units: dict[str, Unit] = {}
        self.image = running.image if running and running.image else Image(self._provide_unit)
        self.image.provide_unit = self._provide_unit
        self.image.is_savable &= not is_replaced
        self.region = Region(self.image, running.base if running else None)
        self.tiering = TieringController(
            self.provider,
            self.region,
            WorkerPool(application, self.provider, cache_directory, HotnessRanking(self.system, self.region)),
            on_code_installed=self._raise_compiled_event,
            publish_changes=self._publish_changes,
        )
        self.arena_manager = ArenaManager(self.provider, self.region)
        self.arena_manager.on_close.append(self._evict_arena)
        self.image.find_arena = self.arena_manager.find_arena
        self.image.lists_all_code = options.perf_map or options.gdb or options.debug
        self.pending_binds = PendingBinds(self.region)
        self.observers: list[Callable[[], None]] = []  # Called before each reply.
        self.on_event: Callable[..., object] | None = None  # Takes the name of a host's event, and its details.
        self._requests, self.channel = running.pipe if running else os.pipe()
        self.is_stopping = False  # Ends `serve_requests` once all messages read so far are handled.

    def _provide_unit(self, name: str) -> Unit:
        return self.local_units.get(name) or self.provider.get_unit(name)

    def link_native_function(self, function: Callable[..., Any]) -> int:
        return self.region.resolve_symbol(get_native_symbol(get_declaration(function)).name)

    def get_symbol_name(self, address: int) -> str:
        offset = address - self.region.base
        return self.image.names.get(offset) or self.image.names[offset - TYPE_DESC_TAG]

    def resolve_handle(self, address: int) -> Any:
        """Return the entity that the handle or entry at `address` identifies."""
        return data.resolve_symbol(self.system, self.get_symbol_name(address))

    def serve_requests(self, initial_messages: Iterable[int] = ()) -> int | None:
        """Handle `initial_messages` and then all requests until the domain terminates.

        Return the domain's exit code, or None if the domain aborts.
        """
        store = self.provider.store
        try:
            for message in initial_messages:
                self._handle_message(message)
            while not self.is_stopping:
                timeout = _IDLE_SECONDS if store.has_unsaved else None
                if workers := self.tiering.busy_workers:  # The profiles of queued methods keep improving.
                    self.provider.profiles.collect_if_due(self.region)
                    timeout = COLLECTION_INTERVAL_SECONDS
                sources: list[int | Connection] = [self._requests, *workers]
                ready: list[Any] = wait(sources, timeout)
                if not ready:
                    store.flush()
                for source in ready:
                    if isinstance(source, int):
                        for message in read_messages(source):
                            self._handle_message(message)
                    else:
                        self.tiering.receive_optimized_code(source)
        except DomainEnded as ended:
            return ended.code
        return None

    def close(self) -> None:
        self.tiering.close()
        self.provider.store.close()

    def _handle_message(self, message: int) -> None:
        if is_hot_report(message):
            self.tiering.handle_hot_report(self.get_symbol_name(message - HOT_TAG))
            return
        kind, *words = read_request(message)
        bind_failures, reply = self.pending_binds.pop_bind_failures(message), 0
        try:
            with self.system.enable_resolve_callbacks(bind_failures):
                reply = self._dispatch_request(get_symbol_key(self.get_symbol_name(kind)), words)
        except BindRequired as required_bind:
            self.pending_binds.request_bind(message, required_bind, bind_failures)
        jit_statistics.flush_statistics(self.provider.statistics, self.region, message)
        self._publish_changes()
        ctypes.c_int64.from_address(message + _REPLY).value = reply
        ffi.call_function(_SEM_POST, message + _SEMAPHORE)

    def _dispatch_request(self, name: str, words: list[int]) -> int:
        declaration = REGISTRY.functions[name]
        types = list(nt.get_prototype(declaration.function).parameters.values())
        if declaration.linkage is Linkage.REQUEST:
            return int(HANDLERS[name](self, *words[: len(types)]) or 0)
        arguments = [
            word if isinstance(type_, nt.Number) or not word else self.get_symbol_name(word)
            for word, type_ in zip(words, types, strict=False)
        ]
        if self.provider.options.log:
            entities = [
                data.resolve_symbol(self.system, argument) if isinstance(argument, str) else argument
                for argument in arguments
            ]
            self.provider.log_event("queried", f"{name}{entities}")
        if self.system.emitted.get_builder_version(*[argument for argument in arguments if isinstance(argument, str)]):
            return dynamic_module_queries.run_dynamic_module_query(self.region, self.system, name, arguments)
        base, symbol = self.region.base, data.get_result_symbol(name, arguments).name
        if self.system.bind_failures and symbol not in self.image.offsets:
            return base + self._link_provisional_result(symbol) + TRANSIENT_TAG
        result_offset = self.image.link_symbol(symbol)
        if is_saved(result_offset):
            self._save_result_in_image(name, arguments, words, result_offset)
        return base + result_offset

    def _save_result_in_image(
        self, query_name: str, arguments: list[data.QueryArgument], words: list[int], result_offset: int
    ) -> None:
        """Record `result_offset` as the `SavedQueryResult` of `query_name` for `arguments`.

        `words` are the native values of `arguments`. The query's kind and handles are stored as offsets, since the next
        run's region has another base.
        """
        handles = [position for position, argument in enumerate(arguments) if isinstance(argument, str)]
        relative = [word - self.region.base * (position in handles) for position, word in enumerate(words)]
        offset_bits = KIND_OFFSET_BIT + sum(2 << position for position in handles)
        self.image.query_results[offset_bits, self.image.offsets[SymbolKind.QUERY + query_name], *relative] = (
            result_offset
        )

    def _link_provisional_result(self, symbol: str) -> int:
        """Link the provisional result `symbol` under an alias.

        An assembly could not be bound, so a later resolve callback may change the result.
        """
        alias = append_key(symbol, self.system.bind_failures)
        arena = self.arena_manager.find_arena(symbol) or self.arena_manager.non_collectible_arena
        return self.image.offsets.get(alias) or self.image.link_data_unit(alias, self.provider.get_unit(symbol), arena)

    def _raise_compiled_event(self, name: str, unit: Unit) -> None:
        if self.on_event and get_symbol_kind(name) == SymbolKind.METHOD:
            self.on_event("method_compiled", unit.display_name, unit.is_final)

    def _evict_arena(self, arena: Arena) -> None:
        self.tiering.evict_methods(arena.names)
        if self.on_event and (context := self.arena_manager.contexts.get(arena)) and context.dynamic_assemblies:
            self.on_event("context_unloaded", tuple(map(str, context.dynamic_assemblies)))

    def _publish_changes(self) -> None:
        self.region.publish_changes()
        for observer in self.observers:
            observer()


@request_handler(compile_entry)
def _handle_stub_call(engine: Engine, stub: int) -> None:
    if not engine.image.is_resolved(stub - engine.region.base):  # Another thread may have been waiting for it too.
        engine.tiering.install_initial_code(engine.get_symbol_name(stub))


@request_handler(invalidate_provisional_code)
def _handle_invalidation(engine: Engine) -> None:
    engine.tiering.invalidate_provisional_code()
