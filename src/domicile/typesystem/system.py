"""The type system of one domain."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any, Final

from domicile.metadata.flags import ElementType as E
from domicile.typesystem.emitted import EmittedModules, extract_module_ids, is_emitted
from domicile.typesystem.errors import LoadError, MissingAssembly
from domicile.typesystem.load_contexts import (
    CORELIB,
    LOADED_PREFIX,
    BindFailures,
    DefaultContext,
    LoadContext,
    get_module_id,
)
from domicile.typesystem.members import Method, Signature
from domicile.typesystem.modules import Module
from domicile.typesystem.options import CompilationOptions
from domicile.typesystem.types import ELEMENT_TYPES, ArrayType, FunctionPointerType, NamedType, Type

__all__ = ["CORELIB", "LOADED_MODULE_ID_PATTERN", "TypeSystem"]

LOADED_MODULE_ID_PATTERN = re.compile(rf"\{{({LOADED_PREFIX}\d+)\}}")
_ELEMENT_NAMES = {element: name for name, element in ELEMENT_TYPES.items()}


class TypeSystem:
    def __init__(
        self,
        paths: Mapping[str, str],
        framework: Collection[str],
        options: CompilationOptions | None = None,
        *,
        is_trusted: bool = True,
    ) -> None:
        """Create a type system for the assemblies in `paths`, which maps lower-case simple names to files.

        `framework` lists the names that belong to the framework, `options` controls compilation, and `is_trusted` is
        the initial trust of a new load context.
        """
        self.options: Final = options or CompilationOptions()
        self.is_trusted = is_trusted  # The initial trust of a new load context.
        self.default_context = DefaultContext(self, paths, framework)
        self.emitted = EmittedModules(self)
        self.dynamic_assemblies: dict[str, Module] = {}  # By module id.
        self.revision = 0  # Incremented on each dynamic load, bind request and binding. Stays 0 in most programs.
        self.bind_failures: BindFailures | None = None  # None while the resolve callbacks cannot be run.
        # The host's lookup of a PDB by assembly name and PDB id. If None, PDBs are read from files.
        self.symbol_store: Callable[[str, str], bytes | None] | None = None
        self._numbers = count(1)
        self._core_types: dict[str, NamedType] = {}
        self._arrays: dict[tuple[Type, int], ArrayType] = {}
        self._function_pointers: dict[Signature, FunctionPointerType] = {}
        # For each collectible context: the cache entries that depend on it, each with its table and all its contexts.
        self._dependent_entries: dict[LoadContext, dict[tuple[int, Any], tuple[dict[Any, Any], set[LoadContext]]]] = {}

    @cached_property
    def corelib(self) -> Module:
        return self.get_module("")

    @cached_property
    def _names_by_module_id(self) -> dict[str, str]:
        return {get_module_id(name): name for name in self.default_context.paths}

    def add_startup_assemblies(self, paths: Mapping[str, str], framework: Collection[str] = ()) -> None:
        """Add or replace the startup assemblies in `paths`, marking the names in `framework` as framework assemblies.

        See `DefaultContext.replace_assemblies`.
        """
        previous_paths = self.default_context.paths
        self.default_context.replace_assemblies(paths, framework)
        if self.default_context.paths is not previous_paths:
            vars(self).pop("_names_by_module_id", None)

    def get_assembly_name(self, module_id: str) -> str:
        """Return the simple name of the startup assembly `module_id`, or an empty string for any other id."""
        return self._names_by_module_id.get(module_id, "")

    def get_module(self, module_id: str) -> Module:
        if is_emitted(module_id):
            return self.emitted.get_module(module_id)
        module = self.dynamic_assemblies.get(module_id) or self.default_context.load(self.get_assembly_name(module_id))
        if not module:
            raise MissingAssembly(f"No assembly is bound to the module id '{module_id or CORELIB}'.")
        return module

    def allocate_module_id(self) -> str:
        return f"{LOADED_PREFIX}{next(self._numbers)}"

    def create_load_context(self, *, is_collectible: bool) -> LoadContext:
        self.revision += 1
        return LoadContext(self, next(self._numbers), is_collectible=is_collectible)

    @contextmanager
    def enable_resolve_callbacks(self, bind_failures: BindFailures) -> Iterator[None]:
        """Within the block, make an unbound reference raise `BindRequired` instead of `LoadError`.

        References in `bind_failures` are exempt.
        """
        previous, self.bind_failures = self.bind_failures, bind_failures
        try:
            yield
        finally:
            self.bind_failures = previous

    def get_collectible_contexts(self, module_ids: Iterable[str]) -> set[LoadContext]:
        """Return the collectible load contexts of the modules in `module_ids`."""
        contexts = set()
        for module_id in module_ids:
            if (
                context := self.dynamic_assemblies[module_id].load_context
                if module_id in self.dynamic_assemblies
                else self.emitted.find_load_context(module_id)
            ):
                contexts.add(context)
        return {context for context in contexts if context.is_collectible}

    def track_cache_entry(self, table: dict[Any, Any], entry: object, key: str) -> None:
        """Remove `entry` from `table` when a context that `key` references is unloaded.

        `table` may outlive that context.
        """
        if self.revision:
            contexts = self.get_collectible_contexts(extract_module_ids(key))
            for context in contexts:
                self._dependent_entries.setdefault(context, {})[id(table), entry] = table, contexts

    def unload_context(self, context: LoadContext) -> None:
        """Discard the modules and cache entries of `context`. None of its entities may be used afterwards."""
        for identity, (table, contexts) in self._dependent_entries.pop(context, {}).items():
            table.pop(identity[1], None)
            for other in contexts - {context}:
                del self._dependent_entries[other][identity]
        for module in context.dynamic_assemblies:
            del self.dynamic_assemblies[module.module_id]
            del module.file, module.tables  # Free the large objects now. The rest is freed by Python's cycle collector.
        self.revision += 1

    def get_core_type(self, full_name: str) -> NamedType:
        """Return the CoreLib type `full_name`, in which `+` precedes a nested type."""
        if full_name not in self._core_types:
            outer, _, nested = full_name.rpartition("+")
            if outer:
                core_type = next(
                    (
                        candidate
                        for candidate in self.corelib.get_nested_types(self.get_core_type(outer))
                        if candidate.name == nested
                    ),
                    None,
                )
            else:
                core_type = self.corelib.find_type(*full_name.rpartition(".")[::2])
            if not core_type:
                raise LoadError(f"CoreLib has no type {full_name}")
            self._core_types[full_name] = core_type
        return self._core_types[full_name]

    def get_core_method(self, name: str) -> Method:
        """Return the CoreLib method `name`: `Namespace.Type::Name`, followed by `(Int32,Char*)` to select an
        overload.
        """
        owner, _, selector = name.partition("::")
        return self.get_core_type(owner).get_method(selector)

    def get_primitive_type(self, element: E) -> NamedType:
        return self.get_core_type(_ELEMENT_NAMES[element])

    @cached_property
    def object(self) -> NamedType:
        return self.get_primitive_type(E.OBJECT)

    def get_array_type(self, item: Type, shape: int) -> ArrayType:
        if not shape:
            return item.vector
        if (item, shape) not in self._arrays:
            self._arrays[item, shape] = ArrayType(item, shape)
            self.track_cache_entry(self._arrays, (item, shape), item.key)
        return self._arrays[item, shape]

    def get_function_pointer_type(self, signature: Signature) -> FunctionPointerType:
        if signature not in self._function_pointers:
            self._function_pointers[signature] = FunctionPointerType(signature)
            self.track_cache_entry(self._function_pointers, signature, signature.key)
        return self._function_pointers[signature]
