"""Load contexts, which bind assembly references to modules.

The default context has the *startup* assemblies, the application's and the framework's, and references to those bind
identically in every run. Any other assembly is *loaded dynamically*, and any other reference is bound by the program's
resolve callbacks. The module id of a dynamically loaded assembly is `#` and a number that is never reused.
"""

from collections.abc import Collection, Mapping
from urllib.parse import quote

from domicile.metadata import schema
from domicile.metadata.assembly import AssemblyFile, AssemblyName, compute_key_token
from domicile.metadata.flags import AssemblyFlags
from domicile.typesystem.errors import LoadError, MissingAssembly, UnloadableAssembly
from domicile.typesystem.modules import Module
lazy from domicile.typesystem.system import TypeSystem

CORELIB = "system.private.corelib"
LOADED_PREFIX = "#"

# The references that the resolve callbacks just failed to bind, keyed with their context's number. The value is the
# exception message, or an empty string if no assembly was found.
BindFailures = dict[tuple[int, AssemblyName], str]


def get_module_id(name: str) -> str:
    """Return the module id of the startup assembly `name`. The id of CoreLib is empty, to keep keys short."""
    return "" if name.lower() == CORELIB else quote(name.lower(), safe="", errors="surrogateescape")


class BindRequired(Exception):
    """Raised when the resolve callbacks must run before an assembly reference can be bound.

    This class does not derive from `Error`, so the exception is never cached as a failure.
    """

    def __init__(self, module: Module, index: int) -> None:
        self.module = module
        self.index = index  # Index into the module's references.


class LoadContext:
    """A scope in which each assembly reference is bound to one module, permanently."""

    def __init__(self, system: TypeSystem, number: int, *, is_collectible: bool = False) -> None:
        self.system = system
        self.number = number
        self.is_collectible = is_collectible
        self.is_trusted = system.is_trusted  # The initial trust of its non-framework modules.
        self.display_name = "Default"
        self.dynamic_assemblies: list[Module] = []
        self.bindings: dict[AssemblyName, Module] = {}  # The results of the resolve callbacks.
        self.requested_references: set[AssemblyName] = set()

    def add_assembly(self, file: AssemblyFile, module_id: str = "") -> Module:
        module = Module(self, file, module_id or self.system.allocate_module_id(), is_framework=False)
        self.register_module(module)
        return module

    def register_module(self, module: Module) -> None:
        """Add `module`, whose id must come from `TypeSystem.allocate_module_id`."""
        self.dynamic_assemblies.append(module)
        self.system.dynamic_assemblies[module.module_id] = module
        self.system.revision += 1

    def record_binding(self, reference: AssemblyName, module: Module) -> None:
        """Bind `reference` to `module`.

        If two threads ran the resolve callbacks concurrently, the first binding is kept.
        """
        self.bindings.setdefault(reference, module)
        self.system.revision += 1

    def record_requested_reference(self, reference: AssemblyName) -> None:
        self.requested_references.add(reference)
        self.system.revision += 1

    def find_binding(self, reference: AssemblyName) -> Module | None:
        """Return the module that `reference` is bound to, or None, without running resolve callbacks."""
        return self.system.corelib if reference.name.lower() == CORELIB else self.bindings.get(reference)

    def find_bind_failure(self, reference: AssemblyName) -> str | None:
        """Return the failure message for `reference`, or None if the resolve callbacks have not run for it yet."""
        bind_failures = self.system.bind_failures
        return "" if bind_failures is None else bind_failures.get((self.number, reference))

    def bind_reference(self, reference: AssemblyName, needed_by: Module) -> Module:
        if module := self.find_binding(reference):
            return module
        bind_failure = self.find_bind_failure(reference)
        if bind_failure is None:
            raise BindRequired(needed_by, needed_by.file.references.index(reference))
        raise (
            UnloadableAssembly(bind_failure)
            if bind_failure
            else self._create_missing_assembly_error(reference, needed_by)
        )

    def _create_missing_assembly_error(self, reference: AssemblyName, needed_by: Module) -> LoadError:
        row = next(row for row in needed_by.tables[schema.AssemblyRefRow] if AssemblyName.from_row(row) == reference)
        key = row.public_key_or_token
        key_token = compute_key_token(key) if row.flags & AssemblyFlags.PUBLIC_KEY else key
        name = (
            f"{row.name}, Version={'.'.join(map(str, reference.version))}, Culture={row.culture or 'neutral'}, "
            f"PublicKeyToken={key_token.hex() or 'null'}"
        )
        return MissingAssembly(
            f"Could not load file or assembly '{name}', which {needed_by} needs: "
            f"{self._describe_bind_failure(reference)}."
        )

    def _describe_bind_failure(self, reference: AssemblyName) -> str:
        return "it is in neither its load context nor the default context"


class DefaultContext(LoadContext):
    def __init__(self, system: TypeSystem, paths: Mapping[str, str], framework: Collection[str]) -> None:
        super().__init__(system, 0)
        self.paths = paths
        self.framework = frozenset(framework)
        # The framework assemblies that still have the file with which the domain started.
        self.initial_framework = self.framework
        # The framework assemblies that a later library has overridden.
        self.replaced_framework: frozenset[str] = frozenset()
        self.loaded: dict[str, Module] = {}
        # File contents by path, as the host or an earlier process read them. They override the files.
        self.snapshots: dict[str, bytes] = {}
        self.trust: dict[str, bool] = {}  # The startup assemblies whose trust differs from `is_trusted`, by name.

    def update_trust(self, trust: Mapping[str, bool]) -> None:
        """Update the trust flags of assemblies from `trust`, which maps each assembly name to its flag.

        No code from those assemblies may have been linked yet.
        """
        if not trust.items() <= self.trust.items():
            self.trust = self.trust | dict(trust)
            self.paths = dict(self.paths)  # A new dict makes the engine recompute its cache keys.
            for name in trust.keys() & self.loaded.keys():
                self.loaded[name].is_trusted = trust[name]

    def replace_assemblies(self, paths: Mapping[str, str], framework: Collection[str]) -> None:
        """Bind the names in `paths` to those files. The names that are also in `framework` become framework assemblies.

        Nothing may have been linked from a file that is replaced.
        """
        if changed_paths := {name: path for name, path in paths.items() if self.paths.get(name) != path}:
            self.paths = {**self.paths, **changed_paths}
            self.framework = self.framework.difference(changed_paths).union(changed_paths.keys() & framework)
            self.replaced_framework |= self.initial_framework.intersection(changed_paths)
            self.initial_framework -= self.replaced_framework
            self.loaded = {name: module for name, module in self.loaded.items() if name not in changed_paths}

    def open_file(self, name: str) -> AssemblyFile:
        """Return the file of the startup assembly `name`, without loading it."""
        if name in self.loaded:
            return self.loaded[name].file
        if snapshot := self.snapshots.get(path := self.paths[name]):
            return AssemblyFile(snapshot, path)
        return AssemblyFile.open(path, snapshot=name not in self.framework)

    def load(self, simple_name: str) -> Module | None:
        """Load and return the startup assembly `simple_name`, or return None if no startup assembly has that name."""
        name = simple_name.lower()
        if name not in self.loaded and name in self.paths:
            file, is_framework = self.open_file(name), name in self.framework
            module = self.loaded[name] = Module(self, file, get_module_id(name), is_framework=is_framework)
            module.is_trusted = self.trust.get(name, module.is_trusted)
        return self.loaded.get(name)

    def find_startup_assembly(self, reference: AssemblyName) -> Module | None:
        module = self.load(reference.name)
        return module if module and module.file.name.version >= reference.version else None

    def find_binding(self, reference: AssemblyName) -> Module | None:
        return self.find_startup_assembly(reference) or self.bindings.get(reference)

    def _describe_bind_failure(self, reference: AssemblyName) -> str:
        module = self.load(reference.name)
        reason = f"only version {module.file.name} is there" if module else f"there is no {reference.name}.dll"
        return f"{reason} among the application's assemblies or the framework's"
