"""Provides the unit of any symbol, from the cache or else by building it."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from zlib import crc32

import llvmlite

from domicile.compiler import backend, pipeline
from domicile.compiler.emitter import Compilation, Tier
from domicile.compiler.intrinsic_registry import Substitutions
from domicile.compiler.ir.printer import DebugPrinter, Printer
from domicile.engine.registry import load_registrations
from domicile.engine.units import data
from domicile.engine.units.cache_keys import CacheKeys, compute_digest, rename_unit_symbols
from domicile.engine.units.profiles import Profiles
from domicile.linker import debug_maps, elf_reader, line_tables, units, x86_64
from domicile.linker.cache import Cache
from domicile.linker.call_site_table import append_call_site_table
from domicile.linker.elf_reader import read_object_file
from domicile.linker.image import TRAMPOLINE
from domicile.linker.units import SELF, Unit
from domicile.native.context import CodeHeader
from domicile.native.declarations import get_declaration
from domicile.native.symbols import (
    SymbolKind,
    get_native_symbol,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.native.types import get_struct_layout
from domicile.runtime.queries import resolve_stub
from domicile.shim.application import STEPS_PROPERTY, Application
from domicile.shim.deny_list import get_denied_methods
from domicile.shim.instruction_sets import NO_VECTORS, VECTOR_RESTRICTIONS
from domicile.shim.run_options import NAME_HASH_RANGE, RunOptions
from domicile.typesystem.load_contexts import BindRequired
from domicile.typesystem.options import CompilationOptions
from domicile.typesystem.system import TypeSystem

# Entries keyed by LLVM text stay valid when any other part of Domicile changes.
_BACKEND_MODULES = backend, debug_maps, line_tables, elf_reader, units, x86_64
_BACKEND_KEY_PARTS: list[str | bytes] = [
    str(get_struct_layout(CodeHeader).size),
    *[Path(str(module.__file__)).read_bytes() for module in _BACKEND_MODULES],
]
# The cache variants of one symbol, besides those of a forced tier and of one application.
_INITIAL_VARIANT, _SHARED_OPTIMIZED_VARIANT, _HOT_VARIANT, _REQUIRED_BIND_SUFFIX = "first", "optimized", "hot", " needs"
_TICK_NANOSECONDS = 100
_EAGER_KINDS = (SymbolKind.EAGER_NATIVE, SymbolKind.EAGER_THUNK)


class UnitProvider:
    def __init__(
        self,
        application: Application,
        options: RunOptions,
        store: Cache,
        processor: backend.Processor | None = None,
        substitutions: Substitutions | None = None,
    ) -> None:
        application.framework.load_cxx_library()
        load_registrations(*application.extensions)
        self.options = options
        self.store = store
        restrictions = application.instruction_set_restrictions
        self.processor = processor or backend.get_host_processor().disable_features(restrictions - VECTOR_RESTRICTIONS)
        features = () if NO_VECTORS in restrictions else self.processor.supported_features
        compilation_options = CompilationOptions(
            processor_features=tuple(sorted([*features, *restrictions & VECTOR_RESTRICTIONS])),
            denied_methods=tuple(get_denied_methods(application.deny)),
            substitutions=substitutions,
            counts_steps=STEPS_PROPERTY in application.properties,
            is_debugged=application.is_debugged,
        )
        is_trusted = "unsafe" not in application.deny
        self.system = TypeSystem(
            application.assemblies, application.framework_assemblies, compilation_options, is_trusted=is_trusted
        )
        self.system.default_context.update_trust(application.trust)
        self.keys = CacheKeys(self.system, store, application.overrides, self.processor)
        self.profiles = Profiles(self.system, store, self.keys, application.entry)
        self.on_compile: Callable[[], None] = lambda: None
        self.statistics: Counter[str] = Counter()  # The fields of `Compiled`, since they were last reported.
        self._backend_digest = compute_digest(llvmlite.__version__, *self.processor, *_BACKEND_KEY_PARTS)

    def log_event(self, verb: str, detail: object) -> None:
        if self.options.log:
            # A single write, so that a worker's line cannot be interleaved with it.
            print(f"domicile: {verb} {detail}\n", end="", file=sys.stderr, flush=True)

    def get_unit(self, name: str) -> Unit:
        """Return the unit of `name`, a symbol that is linked as soon as it is referenced."""
        if name == TRAMPOLINE:
            return x86_64.build_trampoline(get_native_symbol(get_declaration(resolve_stub)).name)
        if get_symbol_kind(name) in _EAGER_KINDS:
            return self.get_initial_code(name)._replace(is_final=True)
        build = data.DATA_BUILDERS[get_symbol_kind(name)].build
        if not data.is_cached(name):
            return build(self.system, get_symbol_key(name))
        if unit := self._load_unit(name, ""):
            return unit
        with self._cache_required_bind(name, ""):
            unit = build(self.system, get_symbol_key(name))
        self._store_unit(name, "", unit)
        return unit

    def _load_unit(self, name: str, variant: str) -> Unit | None:
        stored = self.store.get_entry(self.keys.compute_key(name, variant))
        return rename_unit_symbols(Unit(*stored), self.keys.get_scope(name).module_ids) if stored else None

    def _store_unit(self, name: str, variant: str, unit: Unit) -> None:
        self.store.put_entry(
            self.keys.compute_key(name, variant), tuple(rename_unit_symbols(unit, self.keys.get_scope(name).aliases))
        )

    @contextmanager
    def _cache_required_bind(self, name: str, variant: str) -> Iterator[None]:
        """Cache any `BindRequired` error that the `with` body raises while building `variant` of the symbol `name`.

        Raise `BindRequired` on a cache hit. Otherwise each load of a plugin would start a compilation and then abort
        it.
        """
        scope, bind_variant = self.keys.get_scope(name), variant + _REQUIRED_BIND_SUFFIX
        if not scope.is_bound and (required_bind := self.store.get_entry(self.keys.compute_key(name, bind_variant))):
            raise BindRequired(
                self.system.get_module(scope.module_ids.get(required_bind[0], required_bind[0])), required_bind[1]
            )
        try:
            yield
        except BindRequired as error:
            module_id = error.module.module_id
            self.store.put_entry(
                self.keys.compute_key(name, bind_variant), (scope.aliases.get(module_id, module_id), error.index)
            )
            raise

    def get_initial_code(self, name: str) -> Unit:
        """Return the most optimised cached code of the symbol `name`, or else compile `name` at its initial tier."""
        if self.options.tier is not None or self.options.optimize_only:
            return self.get_code_at_tier(name, self._get_forced_tier(name))._replace(is_final=True)
        return (
            self.find_optimized_code(name)
            or self.find_cached_code(name, _INITIAL_VARIANT)
            or self._compile_initial_code(name)
        )

    def find_optimized_code(self, name: str) -> Unit | None:
        return self.find_cached_code(name, _SHARED_OPTIMIZED_VARIANT) or self.find_cached_code(
            name, self.profiles.variant
        )

    def get_optimized_code(self, name: str) -> Unit:
        """Return the optimised code of `name`, compiling it with this application's profile if it is not cached."""
        return self.find_optimized_code(name) or self._compile_unit(name, Tier.OPTIMIZED, _SHARED_OPTIMIZED_VARIANT)

    def get_initial_code_references(self, name: str) -> set[str]:
        unit = self._load_unit(name, _INITIAL_VARIANT)
        return {relocation[2] for relocation in unit.relocations} if unit else set()

    def _compile_initial_code(self, name: str) -> Unit:
        return self._compile_unit(name, pipeline.get_initial_tier(self.system, name), _INITIAL_VARIANT)

    def get_code_at_tier(self, name: str, tier: Tier) -> Unit:
        """Return the code of `name` at `tier`, compiled without a profile."""
        return self.find_cached_code(name, tier.name) or self._compile_unit(name, tier, tier.name)

    def _get_forced_tier(self, name: str) -> Tier:
        if self.options.optimize_only:
            low, high = self.options.optimize_only
            is_optimized = low <= crc32(name.encode(errors="surrogatepass")) % len(NAME_HASH_RANGE) <= high
        else:
            is_optimized = self.options.tier == 1
        return Tier.OPTIMIZED if is_optimized else Tier.BASELINE

    def was_hot(self, name: str) -> bool:
        """Return whether the method `name` was hot in an earlier run of this application.

        Runs of other applications are ignored, since the method would otherwise be optimised before its calls were
        sampled in this application.
        """
        return bool(self.store.get_entry(self.keys.compute_key(name, _HOT_VARIANT + self.profiles.variant)))

    def record_hot_method(self, name: str) -> None:
        self.store.put_entry(self.keys.compute_key(name, _HOT_VARIANT + self.profiles.variant), True)

    def _is_dumped(self, display_name: str) -> bool:
        return self.options.dump is not None and fnmatchcase(display_name, f"*{self.options.dump}*".replace("[", "[[]"))

    def find_cached_code(self, name: str, variant: str) -> Unit | None:
        unit = self._load_unit(name, variant)
        if unit and self._is_dumped(unit.display_name):
            return None
        if unit:
            self.log_event("found", f"{unit.display_name} ({'optimized' if unit.is_final else 'to be counted'})")
        return unit

    def _compile_unit(self, name: str, tier: Tier, variant: str) -> Unit:
        start_time = time.perf_counter_ns()
        profile = self.profiles.create_reader(name) if variant == _SHARED_OPTIMIZED_VARIANT else None
        with self._cache_required_bind(name, variant):
            self.on_compile()
            display_name, tier = (
                pipeline.get_display_name(self.system, name),
                pipeline.get_allowed_tier(self.system, name, tier),
            )
            self.log_event("compiling", f"{display_name} ({tier.name.lower()})")
            compilation = pipeline.compile_to_ir(self.system, name, tier, profile)
        if profile and compilation.depends_on_profile and self.profiles.is_in_application(name):
            variant = self.profiles.variant
        template, calls = self._generate_machine_code(compilation, display_name)
        names = {f"s{number}": symbol for symbol, number in compilation.module.symbols.items()} | {SELF: SELF}
        # Any other name is a C function that LLVM has introduced, such as `memcpy`.
        relocations = [
            (offset, kind, names.get(target, SymbolKind.C_FUNCTION + target), addend)
            for offset, kind, target, addend in template.relocations
        ]
        is_final = tier in (Tier.OPTIMIZED, Tier.DEBUG)
        unit = template._replace(relocations=tuple(relocations), display_name=display_name, is_final=is_final)
        unit = unit._replace(
            dispatched=(*sorted(compilation.dispatched_methods),), allocated=(*sorted(compilation.allocated_types),)
        )
        unit = append_call_site_table(unit, calls, list(compilation.module.sites))
        if unit.debug:
            module = compilation.module
            unit = debug_maps.attach_debug_map(unit, [site[0][1] for site in module.sites], module.variable_offsets)
        ticks = (time.perf_counter_ns() - start_time) // _TICK_NANOSECONDS
        self.statistics.update(
            methods=int(compilation.inlined_bytes > 0), il_bytes=compilation.inlined_bytes, ticks=ticks
        )
        self._store_unit(name, variant, unit)
        return unit

    def _generate_machine_code(self, compilation: Compilation, display_name: str) -> tuple[Unit, list[tuple[int, int]]]:
        """Return the machine code and call sites of `compilation`, named `display_name` in dumps and errors.

        They are cached by LLVM text, which instantiations share and which survives most changes to an assembly.
        """
        optimizes = compilation.tier not in (Tier.BASELINE, Tier.DEBUG)
        is_small = compilation.tier is Tier.COMPACT
        printer = DebugPrinter if compilation.is_debugged else Printer
        text = printer(compilation.module, with_hints=optimizes, is_small=is_small).format_module()
        key = compute_digest(self._backend_digest, str(optimizes), text)
        is_dumped = self._is_dumped(display_name)
        if not is_dumped and (stored := self.store.get_entry(key)):
            return Unit(*stored[0]), stored[1]
        dumps: list[str] = []
        try:
            file = backend.compile_to_object(
                text,
                self.processor,
                optimizes=optimizes,
                optimizes_size=is_small,
                listings=dumps if is_dumped else None,
            )
        except RuntimeError as error:
            error.add_note(f"while compiling {display_name}")
            raise
        finally:
            if is_dumped:
                print(
                    *pipeline.format_listing(compilation, display_name),
                    text,
                    *dumps,
                    sep="\n",
                    file=sys.stderr,
                    flush=True,
                )
        template, calls = read_object_file(file, compilation.module.functions[0].name[1:])
        self.store.put_entry(key, (tuple(template), calls))
        return template, calls
