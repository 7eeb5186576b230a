"""Modules that a program emits at run time: one for each `DynamicMethod`, and one for each `AssemblyBuilder`.

Neither kind has a file that another process could load. Each has a *descriptor* of plain values instead, which is sent
to workers with their jobs. The descriptor of a persistent method is saved with the image. The module ids are:

    {$}             the empty assembly that hosts anonymous dynamic methods
    {$digest}       the content of a persistent method, and {$digest.n} its n-th simultaneously live copy
    {$-n}           the content of the n-th transient method, and {$-n.0} its only copy
    {+n}            the n-th assembly that this run has built
"""

import hashlib
import re
from collections.abc import Iterable
from itertools import count
from typing import Any

from domicile.typesystem.builder_modules import BuilderModule, create_manifest_row
from domicile.typesystem.dynamic_methods import DynamicMethodDescriptor, DynamicModule
from domicile.typesystem.errors import MissingAssembly
from domicile.typesystem.load_contexts import LOADED_PREFIX, LoadContext
from domicile.typesystem.modules import Module
lazy from domicile.typesystem.system import TypeSystem

DYNAMIC_PREFIX, TRANSIENT_PREFIX, BUILDER_PREFIX = "$", "$-", "+"
_MODULE_ID_PATTERN = re.compile(r"\{([^{}]+)\}")
_ANONYMOUS_HOST = "Anonymously Hosted DynamicMethods Assembly"
_DIGEST_CHARACTERS = 32
_MAX_IDLE_MODULES = 64


def is_emitted(module_id: str) -> bool:
    return module_id.startswith((DYNAMIC_PREFIX, BUILDER_PREFIX))


def extract_module_ids(*names: str) -> list[str]:
    return list(dict.fromkeys([module_id for name in names for module_id in _MODULE_ID_PATTERN.findall(name)]))


def get_content_id(module_id: str) -> str:
    return module_id.partition(".")[0]


def is_persistent(descriptor: DynamicMethodDescriptor) -> bool:
    """Return whether the keys in `descriptor` identify the same entities in the next run."""
    return not any(
        module_id.startswith((LOADED_PREFIX, BUILDER_PREFIX, TRANSIENT_PREFIX))
        for module_id in extract_module_ids(*descriptor.keys)
    )


class EmittedModules:
    def __init__(self, system: TypeSystem) -> None:
        self._system = system
        # Descriptors by content id, as tuples that `marshal` can store.
        self.persistent: dict[str, tuple[Any, ...]] = {}
        self.builder_modules: dict[str, BuilderModule] = {}
        self._transient: dict[str, tuple[Any, ...]] = {}
        self._contexts: dict[str, LoadContext] = {}  # For transient methods and builder modules.
        self._dynamic: dict[str, Module] = {}
        self._transient_numbers, self._builder_numbers = count(1), count(1)

    def define_persistent(self, descriptor: DynamicMethodDescriptor) -> str:
        """Register `descriptor` as a persistent method, and return its content id."""
        module_id = DYNAMIC_PREFIX + hashlib.sha256(ascii(descriptor).encode()).hexdigest()[:_DIGEST_CHARACTERS]
        self.persistent[module_id] = tuple(descriptor)
        return module_id

    def define_transient(self, descriptor: DynamicMethodDescriptor, context: LoadContext, module_id: str = "") -> str:
        module_id = module_id or f"{TRANSIENT_PREFIX}{next(self._transient_numbers)}"
        self._add_entry(self._contexts, module_id, context)
        self._add_entry(self._transient, module_id, tuple(descriptor))
        return module_id

    def define_assembly(self, context: LoadContext, module_id: str = "") -> BuilderModule:
        module_id = module_id or f"{BUILDER_PREFIX}{next(self._builder_numbers)}"
        self._system.revision += 1
        self._add_entry(self._contexts, module_id, context)
        self._add_entry(self.builder_modules, module_id, BuilderModule(context, module_id))
        return self.builder_modules[module_id]

    def _add_entry(self, table: dict[str, Any], module_id: str, value: object) -> None:
        """Set `table[module_id]` to `value`. The entry is removed when the module's load context is unloaded."""
        table[module_id] = value
        self._system.track_cache_entry(table, module_id, f"{{{module_id}}}")

    def find_load_context(self, module_id: str) -> LoadContext | None:
        """Return the load context of `module_id`, or None if the module has the same lifetime as the image."""
        return self._contexts.get(get_content_id(module_id))

    def find_descriptor(self, module_id: str) -> DynamicMethodDescriptor | None:
        descriptor = self.persistent.get(get_content_id(module_id)) or self._transient.get(get_content_id(module_id))
        return DynamicMethodDescriptor(*descriptor) if descriptor else None

    def get_module(self, module_id: str) -> Module:
        if module_id in self.builder_modules:
            return self.builder_modules[module_id]
        if module_id not in self._dynamic:
            self._add_entry(self._dynamic, module_id, self._create_module(module_id))
        return self._dynamic[module_id]

    def _create_module(self, module_id: str) -> Module:
        context = self._system.default_context
        if module_id == DYNAMIC_PREFIX:
            host = BuilderModule(context, module_id)
            host.initialize_tables(create_manifest_row(_ANONYMOUS_HOST))
            return host
        if not (descriptor := self.find_descriptor(module_id)):
            raise MissingAssembly(f"No emitted module has the id '{module_id}'.")
        return DynamicModule(context, module_id, descriptor)

    def get_referenced_ids(self, module_id: str) -> list[str]:
        """Return the module ids that the emitted module `module_id` references."""
        if module_id in self.builder_modules:
            return list(self.builder_modules[module_id].referenced_module_ids)
        descriptor = self.find_descriptor(module_id)
        return extract_module_ids(*descriptor.keys) if descriptor else []

    def compute_reference_closure(self, module_ids: Iterable[str]) -> list[str]:
        """Return `module_ids` and all module ids that the emitted modules among them reference transitively."""
        reached = list(module_ids)
        for module_id in reached:
            if is_emitted(module_id):
                reached += [
                    referenced_id
                    for referenced_id in self.get_referenced_ids(module_id)
                    if referenced_id not in reached
                ]
        return reached

    def get_builder_version(self, *names: str) -> int:
        """Return a version number that increases with each change to a builder module in `names`.

        Return 0 if `names` contains no builder module.
        """
        module_ids = extract_module_ids(*names) if self.builder_modules else ()
        return sum(
            len(self.builder_modules[module_id].journal)
            for module_id in module_ids
            if module_id in self.builder_modules
        )

    def export_descriptors(self, name: str) -> dict[str, Any]:
        """Return the descriptors that a worker must import before it can resolve the symbol `name`."""
        module_ids = [
            get_content_id(module_id)
            for module_id in self.compute_reference_closure(extract_module_ids(name))
            if is_emitted(module_id)
        ]
        descriptors = {
            module_id: self.builder_modules[module_id].journal
            if module_id in self.builder_modules
            else self.find_descriptor(module_id)
            for module_id in module_ids
        }
        return {module_id: descriptor for module_id, descriptor in descriptors.items() if descriptor}

    def import_descriptors(self, descriptors: dict[str, Any]) -> None:
        """Define the modules in `descriptors` in a worker.

        Workers are not notified of unloads. Each job carries its descriptors, so a worker periodically evicts all
        modules.
        """
        system = self._system
        if len(self._contexts) > _MAX_IDLE_MODULES + len(descriptors):
            for context in list(self._contexts.values()):
                system.unload_context(context)
        for module_id, descriptor in descriptors.items():
            if not module_id.startswith((TRANSIENT_PREFIX, BUILDER_PREFIX)):
                self.persistent[module_id] = tuple(descriptor)
            elif module_id.startswith(BUILDER_PREFIX):
                module = self.builder_modules.get(module_id) or self.define_assembly(
                    system.create_load_context(is_collectible=True), module_id
                )
                module.replay_journal(descriptor)
            elif module_id not in self._transient:
                self.define_transient(descriptor, system.create_load_context(is_collectible=True), module_id)
