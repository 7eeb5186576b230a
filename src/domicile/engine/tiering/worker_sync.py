"""Replicates to a worker's type system the dynamically loaded assemblies and the bindings that a job needs."""

from collections.abc import Iterable
from typing import NamedTuple

from domicile.metadata.assembly import AssemblyFile, AssemblyName
from domicile.typesystem.load_contexts import LoadContext
from domicile.typesystem.system import TypeSystem


class TypeSystemDelta(NamedTuple):
    """The changes to apply in a worker. Contexts are identified by number, and assemblies by module ID."""

    startup_assemblies: dict[str, str]  # All but the initial framework, since a host may add to them.
    late_framework: frozenset[str]
    trust: dict[str, bool]
    unloaded: set[int]
    files: list[tuple[int, str, bytes, str, bool]]
    bindings: list[tuple[int, AssemblyName, str]]


class TypeSystemSync:
    """One endpoint of type system replication. The engine has an instance per worker, and each worker has its own."""

    def __init__(self, system: TypeSystem) -> None:
        self._system = system
        self._sent: dict[str, int] = {}
        self._contexts: dict[int, LoadContext] = {0: system.default_context}

    def compute_delta(self, module_ids: Iterable[str]) -> TypeSystemDelta:
        dynamic_assemblies = self._system.dynamic_assemblies
        unloaded = {self._sent.pop(module_id) for module_id in self._sent.keys() - dynamic_assemblies.keys()}
        modules = [dynamic_assemblies[module_id] for module_id in module_ids if module_id in dynamic_assemblies]
        files = [
            (
                module.load_context.number,
                module.module_id,
                bytes(module.file.pe.content),
                module.file.path,
                module.is_trusted,
            )
            for module in modules
            if module.module_id not in self._sent
        ]
        self._sent |= {module_id: number for number, module_id, *_ in files}
        bindings = [
            (context.number, reference, target.module_id)
            for context in {self._system.default_context, *[module.load_context for module in modules]}
            for reference, target in context.bindings.items()
            if target.module_id in self._sent or target.module_id not in dynamic_assemblies
        ]
        default = self._system.default_context
        startup_assemblies = {
            name: path for name, path in default.paths.items() if name not in default.initial_framework
        }
        late_framework = default.framework - default.initial_framework
        return TypeSystemDelta(startup_assemblies, late_framework, default.trust, unloaded, files, bindings)

    def apply_delta(self, delta: TypeSystemDelta) -> None:
        self._system.add_startup_assemblies(delta.startup_assemblies, delta.late_framework)
        self._system.default_context.update_trust(delta.trust)
        for number in delta.unloaded:
            self._system.unload_context(self._contexts.pop(number))
        for number, module_id, content, path, is_trusted in delta.files:
            context = self._contexts.setdefault(number, LoadContext(self._system, number, is_collectible=True))
            context.add_assembly(AssemblyFile(content, path), module_id).is_trusted = is_trusted
        for number, reference, module_id in delta.bindings:
            self._contexts[number].record_binding(reference, self._system.get_module(module_id))
