"""Implements the queries of `bridge/queries.py` on the type system."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from domicile.bridge.generator import inference, members
from domicile.bridge.generator.members import describe_member, is_visible, strip_arity
from domicile.bridge.generator.signatures import can_keep_gil, get_marshal_kind, is_supported_type
from domicile.bridge.generator.subclasses import ClassWriter
from domicile.bridge.native import calls, gates, retention, services, wrappers
from domicile.bridge.type_metadata import Overload, TypeMetadata
from domicile.compiler.intrinsic_registry import PYTHON_ASSEMBLY_PREFIX
from domicile.engine.entry_point import get_entry_point
from domicile.engine.records import describe_layout
from domicile.engine.units.cache_keys import compute_digest
from domicile.engine.units.provider import UnitProvider
from domicile.errors import Error
from domicile.metadata import schema
from domicile.metadata.assembly import AssemblyFile, qualify_name
from domicile.metadata.flags import TypeAttributes
from domicile.metadata.schema import Table, make_token
from domicile.native.context import Request
from domicile.native.declarations import REGISTRY, get_qualified_name
from domicile.native.symbols import SymbolKind, get_native_symbol
from domicile.shim.directories import build_directory_once, find_cache_directory
from domicile.shim.native_records import Layout
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.emitted import BUILDER_PREFIX
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.load_contexts import LOADED_PREFIX
from domicile.typesystem.members import Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, Type
from domicile.typesystem.validation import require_loadable

_EXTENSION = "System.Runtime.CompilerServices.ExtensionAttribute"
_STRUCTS = (
    Request,
    gates.Gate,
    calls.Guard,
    calls.ArgumentSource,
    calls.CacheEntry,
    calls.Member,
    wrappers.WrapperHeader,
    wrappers.Interpreter,
    retention.Comparison,
)
_NATIVE_MODULES = [module.__name__ for module in (calls, services, wrappers)]


def serialize_overloads(overloads: Iterable[Overload | None]) -> list[tuple[Any, ...]]:
    return [
        tuple(overload._replace(parameters=tuple(map(tuple, overload.parameters))))  # type: ignore[arg-type]
        for overload in overloads
        if overload
    ]


def _format_display_name(type_: Type) -> str:
    if isinstance(type_, ArrayType):
        return f"{_format_display_name(type_.item)}[{',' * (type_.rank - 1)}]"
    arguments = f"[{', '.join(map(_format_display_name, type_.arguments))}]" if type_.arguments else ""
    return strip_arity(type_.short_name) + arguments


def _get_category(type_: Type) -> str:
    tests = {
        "parameter": isinstance(type_, GenericParameter),
        "unusable": not is_supported_type(type_),
        "array": isinstance(type_, ArrayType),
        "interface": type_.is_interface,
        "enum": type_.is_enum,
        "delegate": type_.is_delegate,
        "struct": type_.is_value_type,
    }
    return next((category for category, matches in tests.items() if matches), "class")


def has_transient_key(text: str) -> bool:
    """Return whether a key in `text` refers to a dynamically loaded or emitted assembly, which may unload."""
    return f"{{{LOADED_PREFIX}" in text or f"{{{BUILDER_PREFIX}" in text


def list_public_types(file: AssemblyFile) -> Iterator[tuple[str, str]]:
    """Yield the namespace and name of each public top-level type in `file`."""
    rows = file.tables[schema.TypeDefRow]
    for flags, namespace, name in zip(rows.column("flags"), rows.column("namespace"), rows.column("name"), strict=True):
        if flags & TypeAttributes.VISIBILITY_MASK == TypeAttributes.PUBLIC:
            yield namespace, name


class TypeSystemQueries:
    """The queries that need no running engine, so that a wheel can precompute them.

    `link` returns the number by which the bridge refers to a symbol.
    """

    def __init__(self, provider: UnitProvider, link: Callable[[str], int], libraries: Iterable[str]) -> None:
        self._provider, self._link = provider, link
        self._system = provider.system
        self._context = provider.system.default_context
        self._libraries = list(libraries)

    def _resolve_key(self, key: str) -> Any:
        return resolve_key(self._system, key)

    def _load_module(self, name: str) -> Module:
        if module := self._system.dynamic_assemblies.get(name.strip("{}")) or self._context.load(name):
            return module
        raise Error(f"cannot find the assembly {name}\n  help: load it by its path")

    # Code and layouts.

    def get_native_interface(self) -> tuple[dict[str, int], dict[str, Layout]]:
        """Return the offsets of the native entry points, and the layouts of the structs that Python writes."""
        declarations = [
            declaration
            for declaration in REGISTRY.functions.values()
            if declaration.function.__module__ in _NATIVE_MODULES
        ]
        entries = [
            declaration
            for declaration in declarations
            if declaration.linkage.name == "C_ENTRY" or declaration.function is services.start_domain
        ]
        entries += [REGISTRY.functions[get_qualified_name(function)] for function in retention.THUNKS]
        entry_offsets = {
            declaration.function.__name__: self._link(get_native_symbol(declaration).name) for declaration in entries
        }
        entry_offsets["python"] = self._link(SymbolKind.STATE + get_qualified_name(wrappers.Interpreter))
        return entry_offsets, {struct.__name__: describe_layout(struct) for struct in _STRUCTS}

    def link_function(self, function: str) -> int:
        return self._link(get_native_symbol(REGISTRY.functions[function]).name)

    def describe_struct(self, name: str) -> tuple[int, Layout]:
        """Return the offset of the domain's instance of the struct `name`, and the struct's layout.

        The offset is 0 if the domain has no such instance.
        """
        module, _, short_name = name.rpartition(".")
        layout = describe_layout(getattr(import_module(f"domicile.{module}"), short_name))
        return self._link(SymbolKind.STATE + name) if name in REGISTRY.states else 0, layout

    def find_thunk(self, operation: str, key: str, receiver: str | None) -> tuple[int, bool] | None:
        """Return the offset of the thunk for `operation` on `key`, and whether it keeps the GIL.

        Return None if the method is abstract in `receiver`, the receiver's exact type.
        """
        entity = self._resolve_key(key)
        if operation == "call" and isinstance(entity, Method) and entity.is_virtual and not entity.is_static:
            type_ = self._resolve_key(receiver) if receiver else None
            if not isinstance(type_, NamedType):
                operation = "virtual"
            elif can_cast(type_, entity.owner):  # Otherwise only a Python class implements the interface.
                entity = resolve_virtual(type_, entity)
            if operation == "call" and entity.is_abstract:
                return None
        if isinstance(entity, Method):
            keeps_gil = operation != "virtual" and can_keep_gil(entity)
        else:
            keeps_gil = not isinstance(entity, Field) or not entity.is_static or not entity.owner.initializer
        return self._link(SymbolKind.THUNK.make_symbol(f"python {operation}", entity.key).name), keeps_gil

    def find_step_thunk(self, enumerator: str, interface: str) -> tuple[int, str] | None:
        """Return the thunk that advances `enumerator` and reads `Current` of `interface`, and the item type.

        Return None unless the enumerator can keep the GIL and needs no `Dispose`.
        """
        type_, current = self._resolve_key(enumerator), self._resolve_key(interface).get_method("get_Current")
        methods = [self._system.get_core_method("System.Collections.IEnumerator::MoveNext"), current]
        dispose = self._system.get_core_method("System.IDisposable::Dispose")
        if not all(can_keep_gil(resolve_virtual(type_, method)) for method in methods):
            return None
        if can_cast(type_, dispose.owner):
            body = resolve_virtual(type_, dispose).body
            if not body or len(body.code) > 1:  # The body is not a single `ret`.
                return None
        thunk = SymbolKind.THUNK.make_symbol("python step", enumerator, current.key)
        return self._link(thunk.name), current.signature.result.key

    # Types.

    def describe_type(self, key: str) -> tuple[Any, ...]:
        type_ = self._resolve_key(key)
        is_named, supertypes = isinstance(type_, NamedType), (*type_.ancestry, *type_.interfaces)
        outermost = type_
        while getattr(outermost, "enclosing", None) or isinstance(outermost, ArrayType):
            outermost = outermost.item if isinstance(outermost, ArrayType) else outermost.enclosing
        item = type_.item if isinstance(type_, ArrayType) else type_.underlying if type_.is_enum else None
        metadata = TypeMetadata(
            name=strip_arity(type_.name) if is_named else _format_display_name(type_),
            namespace=outermost.row.namespace if isinstance(outermost, NamedType) else "",
            full_name=type_.full_name if is_named else str(type_),
            display_name=_format_display_name(type_),
            core_name=type_.core_name,
            category=_get_category(type_),
            marshal_kind=int(get_marshal_kind(type_)),
            base=type_.base.key if type_.base else None,
            supertypes=tuple([related_type.key for related_type in supertypes]),
            protocols={
                related_type.core_name: related_type.key
                for related_type in reversed(supertypes)
                if related_type.core_name
            },
            definition=type_.definition.key if is_named else key,
            arguments=tuple([related_type.key for related_type in type_.arguments]),
            item=item.key if item else None,
            rank=getattr(type_, "rank", 0),
            is_open=type_.is_open,
            is_abstract=is_named and type_.is_abstract,
            is_sealed=not is_named or type_.is_sealed,
            assembly=type_.module.file.path if is_named else "",
        )
        return tuple(metadata)

    def is_flags_enum(self, key: str) -> bool:
        return self._resolve_key(key).find_attribute("System.FlagsAttribute") is not None

    def get_core_key(self, full_name: str) -> str:
        return self._system.get_core_type(full_name).key

    def can_cast(self, source: str, target: str) -> bool:
        return can_cast(self._resolve_key(source), self._resolve_key(target))

    def get_array_key(self, item: str, rank: int) -> str:
        require_loadable(array := self._system.get_array_type(self._resolve_key(item), rank if rank > 1 else 0))
        return array.key

    def instantiate_type(self, definition: str, arguments: tuple[str, ...]) -> str | None:
        """Return the key of `definition`, or of the same-named type of matching arity, instantiated with `arguments`.

        Return None if no such type accepts `arguments`.
        """
        base_definition, types = self._resolve_key(definition).definition, [self._resolve_key(key) for key in arguments]
        if base_definition.enclosing:
            candidates = base_definition.module.get_nested_types(base_definition.enclosing)
        else:
            name = f"{qualify_name(base_definition.row.namespace, strip_arity(base_definition.name))}`{len(types)}"
            candidates = [self._resolve_key(key) for key in [self.find_type(name, None)] if key]
        for generic in (base_definition, *candidates):
            if strip_arity(generic.name) == strip_arity(base_definition.name) and len(generic.arguments) == len(types):
                instance = generic.instantiate_type(*types)
                return instance.key if inference.is_valid_instantiation(generic, instance) else None
        return None

    # Names.

    @cached_property
    def _defining_assemblies(self) -> dict[str, dict[str, str]]:
        """The assembly of each public type, by namespace and name. A library type shadows a framework type."""
        context, store = self._context, self._provider.store
        key = compute_digest(self._provider.keys.common, "public types", *sorted(context.replaced_framework))
        assemblies: dict[str, dict[str, str]] = store.get_entry(key) or {}
        if not assemblies:
            for assembly in sorted(context.initial_framework):
                for namespace, name in list_public_types(context.open_file(assembly)):
                    assemblies.setdefault(namespace, {}).setdefault(name, assembly)
            store.put_entry(key, assemblies)
        for assembly in reversed([*self._libraries, *sorted(context.framework - context.initial_framework)]):
            for namespace, name in list_public_types(context.open_file(assembly)):
                assemblies.setdefault(namespace, {})[name] = assembly
        return assemblies

    def find_type(self, full_name: str, assembly: str | None) -> str | None:
        """Return the key of the type `full_name`, or None if the type does not exist.

        If `assembly` is given, only that assembly is searched. The arity is optional, and a nested type may follow `.`
        or `+`.
        """
        namespace, _, name = full_name.replace("+", ".").rpartition(".")
        defining_assembly = assembly or self._defining_assemblies.get(namespace, {}).get(name)
        if (
            defining_assembly
            and (exact := self._load_module(defining_assembly).find_type(namespace, name))
            and is_visible(exact)
        ):
            return exact.key
        if assembly:
            candidates = {
                type_name: assembly
                for type_namespace, type_name in self._load_module(assembly).top_level_types
                if type_namespace == namespace
            }
        else:
            candidates = self._defining_assemblies.get(namespace, {})
        for type_name in sorted(type_name for type_name in candidates if name in (type_name, strip_arity(type_name))):
            definition = self._load_module(candidates[type_name]).find_type(namespace, type_name)
            if definition and is_visible(definition):
                return definition.key
        if namespace and (outer := self.find_type(namespace, assembly)):
            return self.find_nested_type(outer, name)
        return None

    def find_nested_type(self, key: str, name: str) -> str | None:
        enclosing = self._resolve_key(key)
        candidates = [
            candidate
            for _, candidate in members.find_members(enclosing, strip_arity(name), "type")
            if isinstance(candidate, NamedType)
        ]
        for nested in sorted(candidates, key=lambda candidate: (candidate.name != name, candidate.name)):
            takes_outer = enclosing.arguments and len(nested.arguments) == len(enclosing.arguments)
            return (
                nested.instantiate_type(*enclosing.arguments) if takes_outer and not enclosing.is_open else nested
            ).key
        return None

    def list_namespace(self, name: str) -> tuple[list[str], list[str]] | None:
        """Return the types and child namespaces of the namespace `name`, or None if it does not exist."""
        prefix = f"{name}." if name else ""
        inner = {
            namespace.removeprefix(prefix).partition(".")[0]
            for namespace in self._defining_assemblies
            if namespace and namespace.startswith(prefix)
        }
        types = set(map(strip_arity, self._defining_assemblies.get(name, ())))
        return (sorted(types), sorted(inner)) if types or inner else None

    def list_types(self, assembly: str) -> list[str]:
        return sorted(qualify_name(*name_parts) for name_parts in list_public_types(self._load_module(assembly).file))

    def find_assembly_path(self, assembly: str) -> str | None:
        return self._context.paths.get(assembly)

    def is_framework_assembly(self, assembly: str) -> bool:
        return assembly in self._context.framework

    def describe_entry_point(self, assembly: str) -> list[tuple[Any, ...]]:
        return serialize_overloads([describe_member(get_entry_point(self._load_module(assembly)))])

    # Members.

    @cached_property
    def _extensions(self) -> dict[str, list[Method]]:
        """The extension methods of LINQ and of the libraries, by name."""
        methods: dict[str, list[Method]] = {}
        for module in map(self._load_module, dict.fromkeys([*self._libraries, "system.linq"])):
            for row in module.tables[schema.CustomAttributeRow]:
                if (
                    schema.table_of(row.parent) == Table.METHOD_DEF
                    and module.file.get_attribute_name(row.constructor) == _EXTENSION
                ):
                    method = module.resolve_method(row.parent)
                    if method.is_public and is_visible(method.owner) and method.syntax.parameters:
                        methods.setdefault(method.name, []).append(method)
        return methods

    def _find_extension_methods(self, type_: Type, name: str) -> Iterator[Method]:
        for method in self._extensions.get(name, ()):
            try:
                if inference.may_extend_type(method, type_):
                    yield method
            except Error:  # The method's signature refers to a missing assembly.
                continue

    def get_members(self, key: str, with_inherited: bool) -> dict[str, str]:
        """Return the kind of each member of the type `key` by name, including extension methods.

        Inherited members are included if `with_inherited` is true.
        """
        type_ = self._resolve_key(key)
        kinds = members.get_member_kinds(type_, with_inherited=with_inherited)
        all_kinds = members.get_member_kinds(type_, with_inherited=True)
        for name in () if type_.is_open else self._extensions:
            if all_kinds.get(name, "method") == "method" and any(self._find_extension_methods(type_, name)):
                kinds[name] = "method"
        return kinds

    def get_overloads(self, key: str, name: str, role: str) -> list[tuple[Any, ...]]:
        type_ = self._resolve_key(key)
        if isinstance(type_, ArrayType) and name in (".ctor", members.INDEXER):
            method_name = {"call": ".ctor", "get": "Get", "set": "Set"}[role]
            return serialize_overloads(
                [describe_member(next(method for method in type_.methods if method.name == method_name))]
            )
        declared = [
            overload._replace(ambiguous_interfaces=members.find_ambiguous_interfaces(type_, name, role, member))
            for distance, member in members.find_members(type_, name, role)
            if not isinstance(member, NamedType) and (overload := describe_member(member, role, distance))
        ]
        extensions = map(describe_member, self._find_extension_methods(type_, name)) if role == "call" else ()
        return serialize_overloads(
            [*declared, *[extension._replace(is_extension=True) for extension in extensions if extension]]
        )

    def get_constant(self, key: str, name: str) -> tuple[str, Any]:
        (field,) = (
            member
            for _, member in members.find_members(self._resolve_key(key), name, "get")
            if isinstance(member, Field)
        )
        return field.type.key, field.module.file.constant_of(field.token)

    def instantiate_method(self, key: str, arguments: tuple[str, ...]) -> list[tuple[Any, ...]]:
        """Return a one-item list with the method `key` instantiated with the type `arguments`.

        The list is empty if `arguments` violate a constraint.
        """
        generic = self._resolve_key(key)
        instance = generic.instantiate_method(*map(self._resolve_key, arguments))
        return serialize_overloads(
            [describe_member(instance)] if inference.is_valid_instantiation(generic, instance) else []
        )

    def infer_method(self, key: str, pairs: tuple[tuple[str, str | None], ...]) -> list[tuple[Any, ...]]:
        types = [
            (self._resolve_key(parameter), self._resolve_key(argument) if argument else None)
            for parameter, argument in pairs
        ]
        instance = inference.infer_instantiation(self._resolve_key(key), types)
        return serialize_overloads([describe_member(instance)] if instance else [])

    def derive_class(
        self,
        full_name: str,
        serial: int,
        base: str,
        interfaces: tuple[str, ...],
        selectors: tuple[str, ...],
        declared_members: tuple[tuple[Any, ...], ...] = (),
    ) -> str:
        """Define the type `full_name`, which extends `base` and implements `interfaces`, and return its key.

        `selectors` select the methods whose overrides call Python, and `declared_members` are its new methods and
        properties. `serial` distinguishes redefinitions of a class. The assembly is stored as a file, for the worker
        processes that optimise it.
        """
        name = (
            f"{PYTHON_ASSEMBLY_PREFIX}."
            f"{compute_digest(repr((full_name, serial, base, interfaces, selectors, declared_members))).hex()[:16]}"
        )
        writer = ClassWriter(name, full_name, self._resolve_key(base))
        writer.add_overrides([*map(self._resolve_key, interfaces)], selectors)
        for member, result, parameters, accessors in declared_members:
            result_type = self._resolve_key(result or self.get_core_key("System.Void"))
            if accessors:
                writer.add_property(member, result_type, accessors)
            else:
                writer.add_method(member, result_type, [*map(self._resolve_key, parameters)])
        content = writer.build_image()

        def write_assembly(temporary_directory: str) -> None:
            Path(temporary_directory, "class.dll").write_bytes(content)

        class_directory = Path(find_cache_directory() or tempfile.mkdtemp(), "classes", compute_digest(content).hex())
        self._context.update_trust({name.lower(): True})
        if name.lower() not in self._context.paths:
            path = f"{build_directory_once(str(class_directory), write_assembly)}/class.dll"
            self._system.add_startup_assemblies({name.lower(): path})
        require_loadable(type_ := self._load_module(name).get_type_definition(make_token(Table.TYPE_DEF, 2)))
        return type_.key
