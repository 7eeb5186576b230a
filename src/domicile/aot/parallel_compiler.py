"""Provides the units of a binary from the cache, or compiles them in parallel."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from typing import ClassVar

from domicile.aot.substitutions import ClosedWorld, get_feature_switches
from domicile.compiler.backend import Processor
from domicile.compiler.emitter import Compilation, Tier
from domicile.compiler.ir.nodes import UNKNOWN_SITE
from domicile.engine.tiering.workers import set_parent_death_signal
from domicile.engine.units.cache_keys import compute_compiler_digest, get_symbol_module_ids
from domicile.engine.units.profiles import Profiles
from domicile.engine.units.provider import UnitProvider
from domicile.errors import Error
from domicile.linker.cache import Cache
from domicile.linker.units import RelocationKind, Unit
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
    has_multiple_keys,
)
from domicile.shim.application import Application
from domicile.shim.run_options import RunOptions


class BinaryUnitProvider(UnitProvider):
    def __init__(self, application: Application, store: Cache, processor: Processor) -> None:
        substitutions = ClosedWorld(get_feature_switches(application.properties))
        super().__init__(application, RunOptions(), store, processor, substitutions)
        self._application, self._uses_recorded_profiles = application, False
        framework = self.system.default_context.framework
        self._is_application_module = cache(lambda module_id: self.system.get_assembly_name(module_id) not in framework)

    def use_recorded_profiles(self) -> None:
        """Read the profiles that the JIT stored in the cache, under the JIT's keys."""
        if not self._uses_recorded_profiles:
            keys = UnitProvider(self._application, RunOptions(), self.store).keys
            self.profiles, self._uses_recorded_profiles = (
                Profiles(self.system, self.store, keys, self._application.entry),
                True,
            )

    def references_application(self, name: str) -> bool:
        """Return whether the symbol `name` references an application type or method, even as a generic argument."""
        return any(map(self._is_application_module, get_symbol_module_ids(name)))

    def can_provide(self, name: str) -> bool:
        """Return whether a binary can contain the symbol `name`.

        A binary cannot contain code or types that a profile run loaded dynamically or emitted.
        """
        paths = self.system.default_context.paths
        return not has_multiple_keys(name) and all(
            self.system.get_assembly_name(module_id) in paths for module_id in get_symbol_module_ids(name)
        )

    def is_application_method(self, name: str) -> bool:
        key = get_symbol_key(name) if get_symbol_kind(name) == SymbolKind.METHOD else ""
        module_id = key[1:].partition("}")[0] if key.startswith("{") else ""
        return self._is_application_module(module_id)

    def _generate_machine_code(self, compilation: Compilation, display_name: str) -> tuple[Unit, list[tuple[int, int]]]:
        # As with .NET's precompiled code, a trace does not show what the framework has inlined into itself.
        if not self.references_application(compilation.symbol.name):
            compilation.module.sites = {UNKNOWN_SITE: 0}
        template, calls = super()._generate_machine_code(compilation, display_name)
        if all(kind != RelocationKind.ABSOLUTE for _, kind, _, _ in template.relocations):
            return template, calls
        # LLVM has emitted a jump table of absolute addresses, which read-only code cannot contain.
        for function in compilation.module.functions:
            function.attributes += ' "no-jump-tables"="true"'
        return super()._generate_machine_code(compilation, display_name)


class ParallelCompiler:
    """A pool of compiler processes.

    The processes are forked before the cache is opened, since a database connection is invalid after a fork.
    """

    def __init__(self, application: Application, processor: Processor, cache_directory: str | None) -> None:
        self.application = application
        self.compiled_count = 0
        compute_compiler_digest()  # Computed once, so that all workers inherit the same digest.
        self._pool = ProcessPoolExecutor(
            len(os.sched_getaffinity(0)),
            multiprocessing.get_context("fork"),
            _Worker.initialize_worker,
            (application, processor, cache_directory),
        )
        self._pool.submit(int)
        self.provider = BinaryUnitProvider(application, Cache(cache_directory), processor)

    def submit_compilation(self, name: str, tier: Tier, *, uses_profile: bool = False) -> Callable[[], Unit]:
        """Start compiling `name` at `tier`, and return a function that waits for the unit.

        `uses_profile` applies a recorded profile.
        """
        if uses_profile:
            self.provider.use_recorded_profiles()
        if (
            unit := self.provider.find_optimized_code(name)
            if uses_profile
            else self.provider.find_cached_code(name, tier.name)
        ):
            return lambda: unit
        self.compiled_count += 1
        future = self._pool.submit(_Worker.compile_unit, name, tier, uses_profile)

        def wait_for_unit() -> Unit:
            try:
                key, compiled = future.result()
            except BrokenProcessPool:
                raise Error(
                    "a compiler process terminated unexpectedly\n  help: is the machine out of memory?"
                ) from None
            if key != self.provider.keys.compute_key(name):
                raise Error(
                    f"an assembly was changed during the build: the cache key of {name} differs between compiler "
                    "processes\n"
                    "  help: build again"
                )
            return compiled

        return wait_for_unit

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self.provider.store.close()


class _Worker:
    _settings: ClassVar[tuple[Application, Processor, str | None]]
    _provider: ClassVar[BinaryUnitProvider | None] = None

    @classmethod
    def initialize_worker(cls, application: Application, processor: Processor, cache_directory: str | None) -> None:
        set_parent_death_signal()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        cls._settings = application, processor, cache_directory

    @classmethod
    def compile_unit(cls, name: str, tier: Tier, uses_profile: bool) -> tuple[bytes, Unit]:
        if not cls._provider:
            application, processor, cache_directory = cls._settings
            cls._provider = BinaryUnitProvider(application, Cache(cache_directory), processor)
        if uses_profile:
            cls._provider.use_recorded_profiles()
        unit = cls._provider.get_optimized_code(name) if uses_profile else cls._provider.get_code_at_tier(name, tier)
        cls._provider.store.flush()
        return cls._provider.keys.compute_key(name), unit
