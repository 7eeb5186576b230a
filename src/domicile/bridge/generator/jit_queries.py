"""The bridge queries that need a running engine: address lookups, and queries for unload gates and plugins.

An assembly is identified by its key, which keeps the results out of saved images. Results are cached by their
arguments, so a query whose result can change takes a `serial`, which only bypasses the cache.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from domicile.bridge.generator.members import describe_member
from domicile.bridge.generator.queries import TypeSystemQueries, serialize_overloads
from domicile.bridge.queries import EngineQueries
from domicile.engine.driver import Engine
from domicile.engine.handlers.source_lines import find_pdb
from domicile.engine.protection import install_access_checker
from domicile.errors import Error
from domicile.metadata import schema
from domicile.metadata.assembly import AssemblyName
from domicile.metadata.custom_attribute import (
    read_first_string,
)
from domicile.metadata.flags import MethodImplAttributes
from domicile.native.symbols import (
    SymbolKind,
    get_handle_symbol,
    get_symbol_kind,
)
from domicile.typesystem.emitted import extract_module_ids
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type
from domicile.typesystem.validation import require_loadable
lazy from domicile.verifier.verification import require_verifiable

_UPDATE_HANDLER = "System.Reflection.Metadata.MetadataUpdateHandlerAttribute"


@memoized
def _find_clear_cache_methods(module: Module) -> list[str]:
    """Return the keys of the `ClearCache` methods that `module` declares for hot reload."""
    method_keys = []
    for row in module.tables[schema.CustomAttributeRow].where("parent", schema.THIS_ASSEMBLY):
        if module.file.get_attribute_name(row.constructor) == _UPDATE_HANDLER:
            name = read_first_string(row.value).partition(",")[0]
            handler = module.find_type(*name.rpartition(".")[::2])
            methods = handler.get_methods_by_name("ClearCache") if handler else []
            method_keys += [method.key for method in methods if method.is_static and len(method.syntax.parameters) == 1]
    return method_keys


class JitQueries(TypeSystemQueries, EngineQueries):
    def __init__(self, engine: Engine, libraries: Iterable[str]) -> None:
        super().__init__(engine.provider, engine.image.link_symbol, libraries)
        self._engine = engine

    # Addresses.

    def get_type_at(self, offset: int) -> str:
        """Return the key of the type at `offset`.

        For a plugin's `AsyncStateMachineBox`, return the key of its base task type, which stays valid after a reload.
        """
        type_: Type = self._engine.resolve_handle(self._engine.region.base + offset)
        is_box = "AsyncStateMachineBox" in type_.core_name and self._system.get_collectible_contexts(
            extract_module_ids(type_.key)
        )
        return type_.base.key if is_box and type_.base else type_.key

    def get_method_at(self, offset: int) -> tuple[Any, ...]:
        method = self._engine.resolve_handle(self._engine.region.base + offset)
        if not (overload := describe_member(method)):
            raise Error(f"the signature of {method} has a parameter or return type that cannot be marshaled to Python")
        return serialize_overloads([overload])[0]

    def find_frame(self, offset: int, il_offset: int) -> tuple[str, str, int] | None:
        """Return the name, file and line for the method at `offset` and `il_offset`, or None if the frame is hidden."""
        is_thunk = get_symbol_kind(self._engine.get_symbol_name(self._engine.region.base + offset)) == SymbolKind.THUNK
        method = None if is_thunk else self._engine.resolve_handle(self._engine.region.base + offset)
        if not isinstance(method, Method) or not method.body:
            return None
        if any(
            definition.find_attribute("System.Diagnostics.StackTraceHiddenAttribute")
            for definition in (method, method.owner)
        ):
            return None
        try:
            pdb = find_pdb(method.module)
            source = pdb.source_line(method.token, il_offset) if pdb and il_offset >= 0 else None
        except Error:  # A corrupt PDB only loses the source line.
            source = None
        name = f"{method.owner.full_name}.{method.name}"
        return (name, source.file, source.line) if source else (name, f"<{method.module}>", 0)

    # Plugins.

    def _get_loaded_module(self, key: str) -> Module:
        return self._system.get_module(key[1:-1])

    def find_arena(self, key: str) -> int | None:
        """Return the arena address of the assembly `key`: 0 if it is not collectible, None if it has been unloaded."""
        system = self._system
        module = system.dynamic_assemblies.get(key[1:-1]) or system.emitted.builder_modules.get(key[1:-1])
        if not module:
            return None
        context = module.load_context
        return self._engine.arena_manager.get_arena(context).address if context.is_collectible else 0

    def get_first_assembly(self, display_name: str) -> str:
        return (
            next(
                context
                for context in self._engine.arena_manager.contexts.values()
                if context.display_name == display_name
            )
            .dynamic_assemblies[0]
            .key
        )

    def list_context_assemblies(self, key: str) -> list[str]:
        """Return the keys of all assemblies in the load context of `key`, in load order."""
        return [module.key for module in self._get_loaded_module(key).load_context.dynamic_assemblies]

    def list_unloaded_references(self, key: str, serial: int) -> list[str]:
        """Return the names that assemblies in the load context of `key` reference, but that are not loaded in it.

        `serial` only bypasses the query cache.
        """
        modules = self._get_loaded_module(key).load_context.dynamic_assemblies
        referenced = {reference.name.lower() for module in modules for reference in module.file.references}
        return sorted(referenced - {module.file.name.name.lower() for module in modules})

    def bind_plugin(self, key: str, shared: Sequence[str], is_trusted: bool) -> None:
        """Bind every reference of the plugin `key` eagerly, so that no callback is needed.

        `shared` names the assemblies that the plugin shares with the domain, which must be compatible. Its assemblies
        are marked as untrusted unless `is_trusted` is true. Raise `Error` if the plugin is invalid.
        """
        main = self._get_loaded_module(key)
        context, default = main.load_context, main.system.default_context
        plugin_modules = {module.file.name.name.lower(): module for module in context.dynamic_assemblies}
        context.is_trusted &= is_trusted
        for module in context.dynamic_assemblies:
            module.is_trusted &= is_trusted
            for reference in module.file.references:
                name = reference.name.lower()
                target = plugin_modules.get(name) or default.load(name)
                if name in shared and target:
                    _require_compatible(module, reference, target)
                if target and (name in plugin_modules or target.file.name.version >= reference.version):
                    context.record_binding(reference, target)
                elif module is main:
                    reason = f"only {target.file.name} is available" if target else f"there is no {reference.name}.dll"
                    raise Error(f"cannot load {main.file.path}: it needs {reference}, and {reason}")
        provider = self._provider
        if not provider.store.get_entry(
            cache_key := provider.keys.compute_key(get_handle_symbol(main).name, f"checked {is_trusted}")
        ):
            for token in main.tables[schema.TypeDefRow].tokens:
                require_loadable(main.get_type_definition(token))
            for row in main.tables[schema.MethodDefRow]:
                if row.rva and not row.impl_flags & MethodImplAttributes.CODE_TYPE_MASK:
                    main.file.body(row.rva)
            if not is_trusted:
                require_verifiable(context.dynamic_assemblies)
            provider.store.put_entry(cache_key, True)
        if not is_trusted:
            install_access_checker(self._engine)

    def list_clear_cache_methods(self, key: str, serial: int) -> list[str]:
        """Return the `ClearCache` methods of the default load context.

        CoreLib's methods are omitted, since its caches hold weak references. The assembly `key` only keeps the result
        out of saved images, and `serial` only bypasses the query cache.
        """
        corelib = self._system.corelib  # Read before the iteration, since the first access loads CoreLib.
        modules = [module for module in self._system.default_context.loaded.values() if module is not corelib]
        return [method for module in modules for method in _find_clear_cache_methods(module)]

    def list_framework_assemblies(self, key: str, serial: int) -> list[str]:
        return [name for name, module in self._system.default_context.loaded.items() if module.is_framework]

    def take_report(self, key: str, gate: int, serial: int) -> dict[str, Any] | None:
        report = self._engine.arena_manager.reports.pop(gate, None)
        return report.as_dict() if report else None


def _require_compatible(module: Module, expected: AssemblyName, contract: Module) -> None:
    actual = contract.file.name
    if actual.version < expected.version or actual.version[0] != expected.version[0]:
        raise Error(
            f"cannot load {module.file.path}: it was built against {expected}, and the host shares {actual}\n"
            f"  help: rebuild it against {contract.file.path}"
        )
