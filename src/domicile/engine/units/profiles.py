"""Branch counters and call samples from instrumented code. They are stored in the cache, for workers and later runs."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from domicile.engine.units import data
from domicile.engine.units.cache_keys import CacheKeys, rename_symbol
from domicile.linker.cache import Cache
from domicile.linker.region import Region
from domicile.native.context import BRANCH_COUNTER_BYTES
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
    parse_counter_count,
)
from domicile.native.types import get_member_offset
from domicile.runtime.call_profiling import SAMPLE_COUNT, CallProfile
from domicile.shim.deps import get_simple_name
from domicile.typesystem.emitted import extract_module_ids, is_emitted
from domicile.typesystem.load_contexts import get_module_id
from domicile.typesystem.system import TypeSystem

COLLECTION_INTERVAL_SECONDS = 0.05  # The minimum time between two collections of the profiles.

_IDLE_TO_WORK_RATIO = 30
_MAX_CANDIDATES = 4
_MIN_CANDIDATE_SAMPLES = SAMPLE_COUNT // 8
_MIN_BRANCH_TOTAL, _SUFFICIENT_BRANCH_TOTAL = 100, 5000  # Summed over a method's branch counters.
_SAMPLE_COUNT_OFFSET, _SAMPLES_OFFSET = (get_member_offset(CallProfile, name) for name in ("sample_count", "samples"))
_PROFILE_KINDS = frozenset({SymbolKind.BRANCH_COUNTERS.value, SymbolKind.PROFILE.value})
_CANDIDATE_KINDS = (SymbolKind.TYPE, SymbolKind.METHOD)


class Profiles:
    """Stores and loads profiles.

    Devirtualisation may make framework code reference application types, so such code is cached per application. A
    plugin, or a library that a host adds, is not part of the application, and its candidates are limited to the types
    that its key already covers. Branch counters name no types, so applications share them and the code optimised with
    them.
    """

    def __init__(self, system: TypeSystem, store: Cache, keys: CacheKeys, entry: str) -> None:
        self._system = system
        self._store = store
        self._keys = keys
        self._entry = get_simple_name(entry)
        self._recorded: dict[str, int] = {}  # Each profile's total when it was last stored.
        self._next_collection_time = 0.0
        self.has_current_application = True  # False in a worker that has read a different version than the running one.

    @property
    def application_digest(self) -> bytes:
        """The digest of the main assembly and of the startup assemblies that it references."""
        return self._keys.get_closure(get_module_id(self._entry)).digest

    @property
    def variant(self) -> str:
        """The cache variant for entries that are specific to this application.

        No samples are stored for an unknown application.
        """
        return (
            self._keys.compute_key(f"{{{get_module_id(self._entry)}}}").hex()
            if self.has_current_application
            else "unknown"
        )

    @cached_property
    def _application_module_ids(self) -> set[str]:
        return {
            get_module_id(name) for name in self._keys.get_closure(get_module_id(self._entry)).names
        } | self._framework_module_ids

    @cached_property
    def _framework_module_ids(self) -> set[str]:
        return {get_module_id(name) for name in self._system.default_context.initial_framework}

    def is_in_application(self, name: str) -> bool:
        return self._application_module_ids.issuperset(extract_module_ids(name))

    def create_reader(self, name: str) -> _ProfileReader:
        return _ProfileReader(self, self.is_in_application(name))

    def _compute_site_key(self, site: str) -> bytes:
        return self._keys.compute_key(site, self.variant if self.is_in_application(site) else "")

    def _is_in_site_scope(self, site: str, target: str) -> bool:
        return all(
            module_id in self._framework_module_ids
            or (module_id in extract_module_ids(site) and not is_emitted(module_id))
            for module_id in extract_module_ids(target)
        )

    def get_likely_targets(self, site: str, *, is_for_application: bool) -> list[tuple[object, float]]:
        module_ids = self._keys.get_scope(site).module_ids
        stored = [
            (rename_symbol(name, module_ids), count)
            for name, count in self._store.get_entry(self._compute_site_key(site)) or ()
        ]
        return [
            (data.resolve_symbol(self._system, name), count / SAMPLE_COUNT)
            for name, count in stored
            if is_for_application or self._is_in_site_scope(site, name)
        ]

    def get_branch_counts(self, name: str) -> Sequence[int]:
        return memoryview(self._store.get_entry(self._keys.compute_key(name)) or b"").cast("I")

    def collect_if_due(self, region: Region) -> None:
        if time.monotonic() >= self._next_collection_time:
            start_time = time.thread_time()
            self.collect_profiles(region, region.image.offsets)
            self._next_collection_time = time.monotonic() + max(
                (time.thread_time() - start_time) * _IDLE_TO_WORK_RATIO, COLLECTION_INTERVAL_SECONDS
            )

    def collect_profiles(self, region: Region, names: Iterable[str]) -> None:
        """Read the profiles among the symbols `names` from `region`, and store those that have changed.

        A profile is stored again only if it has grown significantly since it was last stored.
        """
        offsets = region.image.offsets
        for name, offset in [
            (name, offsets[name]) for name in names if get_symbol_kind(name) in _PROFILE_KINDS and name in offsets
        ]:
            if get_symbol_kind(name) == SymbolKind.BRANCH_COUNTERS:
                size = parse_counter_count(get_symbol_key(name)) * BRANCH_COUNTER_BYTES
                self._record_branch_counts(name, region.memory[offset : offset + size])
            else:
                self._record_samples(name, region, offset)
        self._store.flush()

    def evict_profiles(self, names: Sequence[str]) -> None:
        for name in self._recorded.keys() & names:
            del self._recorded[name]

    def _record_branch_counts(self, name: str, counters: memoryview) -> None:
        total = sum(counters.cast("I"))
        if total >= 2 * self._recorded.get(name, _MIN_BRANCH_TOTAL // 2):
            self._recorded[name] = total
            if total >= _SUFFICIENT_BRANCH_TOTAL or total > sum(self.get_branch_counts(name)):
                self._store.put_entry(self._keys.compute_key(name), bytes(counters))

    def _record_samples(self, site: str, region: Region, offset: int) -> None:
        sample_count = region.memory[offset + _SAMPLE_COUNT_OFFSET :].cast("q")[0]
        if sample_count < self._recorded.get(site, 0) + SAMPLE_COUNT:
            return
        self._recorded[site] = sample_count
        samples = region.memory[offset + _SAMPLES_OFFSET :].cast("q")[:SAMPLE_COUNT]
        target_counts = Counter([region.image.names.get(sample - region.base) for sample in samples])
        candidates = [
            (rename_symbol(name, self._keys.get_scope(site).aliases), count)
            for name, count in target_counts.most_common(_MAX_CANDIDATES)
            if name and get_symbol_kind(name) in _CANDIDATE_KINDS and count >= _MIN_CANDIDATE_SAMPLES
            if (self.is_in_application(name) if self.is_in_application(site) else self._is_in_site_scope(site, name))
        ]
        # At a megamorphic site, the guards would cost more than they save.
        is_worthwhile = 2 * sum([count for _, count in candidates]) > SAMPLE_COUNT
        self._store.put_entry(self._compute_site_key(site), candidates if is_worthwhile else [])


class _ProfileReader(NamedTuple):
    """The `Profile` implementation for one unit."""

    profiles: Profiles
    is_for_application: bool

    def get_likely_targets(self, site: str) -> list[tuple[object, float]]:
        return self.profiles.get_likely_targets(site, is_for_application=self.is_for_application)

    def get_branch_counts(self, name: str) -> Sequence[int]:
        return self.profiles.get_branch_counts(name)
