"""Cache keys. A unit's key covers its name, and everything that its compilation could read."""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite

from domicile.compiler.backend import Processor
from domicile.errors import Error
from domicile.linker.cache import Cache
from domicile.linker.units import Unit
from domicile.metadata.assembly import AssemblyName
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_kind,
)
from domicile.shim import IMPORTED_AT
from domicile.shim.file_stamps import is_stamp_stable, read_file_stamp
from domicile.typesystem.emitted import BUILDER_PREFIX, is_emitted
from domicile.typesystem.load_contexts import LOADED_PREFIX, DefaultContext, LoadContext
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.system import TypeSystem

PACKAGE_DIRECTORY = Path(__file__).parents[2]
# These use the compiler, and no layer below them imports them, so no unit depends on them. An image does.
CLIENT_LAYERS = ("cli", "clr", "host", "managers")
_CLIENT_PATH_PREFIXES = tuple(
    f"{PACKAGE_DIRECTORY / layer}{suffix}" for layer in CLIENT_LAYERS for suffix in (os.sep, ".py")
)

# Program text may resemble a module ID, so text symbols and literal query arguments are skipped.
_TEXT_KINDS = frozenset({SymbolKind.LITERAL, SymbolKind.BYTES, SymbolKind.FAILURE})
_MODULE_ID_PATTERN = re.compile(rf'"{SymbolKind.LITERAL}(?:[^"\\]|\\.)*"|\{{([^{{}}]+)\}}')


def compute_digest(*parts: str | bytes | memoryview) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(len(content).to_bytes(8, "little"))
        hasher.update(content)
    return hasher.digest()[:20]


@cache
def list_compiler_sources() -> list[Path]:
    """Return the source files on which an image depends: Domicile's modules and llvmlite's `__init__.py`.

    Installing another version of llvmlite rewrites its `__init__.py`.
    """
    return [*sorted(PACKAGE_DIRECTORY.rglob("*.py")), Path(llvmlite.__file__)]


def is_code_generator_source(path: Path) -> bool:
    """Return whether the source file `path` can affect a unit, or a query result that the unit cache stores."""
    return not str(path).startswith(_CLIENT_PATH_PREFIXES)


@cache
def compute_compiler_digest() -> bytes:
    sources = filter(is_code_generator_source, list_compiler_sources())
    return compute_digest(llvmlite.__version__, *[source.read_bytes() for source in sources])


@cache
def _compute_client_digest() -> bytes:
    return compute_digest(
        *[source.read_bytes() for source in list_compiler_sources() if not is_code_generator_source(source)]
    )


def is_compiler_replaced() -> bool:
    """Return whether the compiler's files have changed since import.

    Cache keys would then not identify the running compiler.
    """
    signatures, now = map(read_file_stamp, map(str, list_compiler_sources())), time.time_ns()
    return any(not signature or IMPORTED_AT < signature[0] <= now for signature in signatures)


def compute_files_digest(store: Cache, paths: Iterable[str]) -> bytes:
    """Return a digest of the names and contents of `paths`.

    It is cached in `store` while their file stamps are unchanged.
    """
    start_time = time.time_ns()
    signatures = {path: read_file_stamp(path) for path in sorted(paths, key=os.path.basename)}
    key = compute_digest(repr(signatures))
    cached_digest: bytes | None = store.get_entry(key)
    if cached_digest:
        return cached_digest
    try:
        new_digest = compute_digest(
            *[compute_digest(os.path.basename(path), Path(path).read_bytes()) for path in signatures]
        )
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    if all(is_stamp_stable(signature, start_time) for signature in signatures.values()):
        store.put_entry(key, new_digest)
    return new_digest


def get_symbol_module_ids(name: str) -> tuple[str, ...]:
    """Return the module IDs in the symbol `name`, except the ID of CoreLib."""
    return (
        ()
        if get_symbol_kind(name) in _TEXT_KINDS
        else tuple(dict.fromkeys(filter(None, _MODULE_ID_PATTERN.findall(name))))
    )


def _replace_module_ids(key: str, replacements: Mapping[str, str]) -> str:
    return _MODULE_ID_PATTERN.sub(
        lambda match: f"{{{replacements[match[1]]}}}" if match[1] in replacements else match[0], key
    )


def rename_symbol(name: str, replacements: Mapping[str, str]) -> str:
    return (
        _replace_module_ids(name, replacements)
        if replacements and "{" in name and get_symbol_kind(name) not in _TEXT_KINDS
        else name
    )


def rename_unit_symbols(unit: Unit, replacements: Mapping[str, str]) -> Unit:
    if not replacements:
        return unit
    relocations = [
        (offset, kind, rename_symbol(target, replacements), addend) for offset, kind, target, addend in unit.relocations
    ]
    dispatched, allocated = (
        [rename_symbol(name, replacements) for name in names] for names in (unit.dispatched, unit.allocated)
    )
    return unit._replace(relocations=tuple(relocations), dispatched=tuple(dispatched), allocated=tuple(allocated))


@memoized
def _compute_file_digest(module: Module) -> bytes:
    if module.is_framework and module.file.name.name.lower() in module.system.default_context.initial_framework:
        return b"framework"  # `CacheKeys.common` covers its content.
    return compute_digest(memoryview(module.file.pe.content)) + b"framework" * module.is_framework


def _compute_module_digest(module: Module) -> bytes:
    options_key = b"" if module.is_framework else module.system.options.cache_key
    return _compute_file_digest(module) + b"untrusted" * (not module.is_trusted) + options_key


class DependencyClosure(NamedTuple):
    """The startup assemblies that one startup assembly references, directly or indirectly."""

    digest: bytes
    names: Collection[str]
    other_references: list[AssemblyName]


class KeyScope(NamedTuple):
    """The inputs that a unit's compilation could read, given the module IDs in its name and the current bindings."""

    digest: bytes
    # In the cache, a dynamically loaded assembly is identified by the order in which it is reached.
    aliases: dict[str, str]
    module_ids: dict[str, str]  # The inverse of `aliases`.
    is_runtime_dependent: bool  # The unit depends on run-time loading, so no image may save it.
    may_grow: bool
    is_bound: bool  # Every reference is bound, so compilation cannot raise `BindRequired`.


class CacheKeys:
    """Computes cache keys. The framework is hashed as a whole, so all applications that run on it share its units.

    Any other assembly is hashed with its transitive references, including which references are unbound. The hash covers
    more than a unit reads, but can be computed before compiling, so one lookup suffices. A cached unit has read only
    references that are bound in this run too, so using the unit skips no resolve callback.
    """

    def __init__(self, system: TypeSystem, store: Cache, overrides: Collection[str], processor: Processor) -> None:
        """Hash the compiler, the framework, `processor` and the options of `system`.

        `store` caches the digest of the framework's files. `overrides` are the application's replacements of framework
        assemblies.
        """
        self._system, self._overrides = system, overrides
        context = system.default_context
        framework = compute_files_digest(store, [context.paths[name] for name in context.framework])
        self.common = compute_digest(
            compute_compiler_digest(), framework, system.options.framework_cache_key, *processor
        )
        self._closures: dict[str, DependencyClosure] = {}
        self._scopes: dict[tuple[tuple[str, ...], bool], KeyScope] = {}
        self._revision, self._paths = system.revision, context.paths

    def compute_image_digest(self) -> bytes:
        """Return the digest that must match for an engine to attach to an image. The digest covers all of Domicile."""
        return compute_digest(self.common, _compute_client_digest())

    def compute_key(self, name: str, variant: str = "") -> bytes:
        scope = self.get_scope(name)
        return compute_digest(self.common + scope.digest, variant, rename_symbol(name, scope.aliases))

    def get_scope(self, name: str) -> KeyScope:
        system, module_ids = self._system, get_symbol_module_ids(name)
        # A previously missing assembly may now be a startup assembly.
        if self._paths is not system.default_context.paths:
            self._closures, self._scopes, self._paths = {}, {}, system.default_context.paths
        if system.bind_failures:
            return self._compute_scope(module_ids)
        if self._revision != system.revision:
            self._scopes, self._revision = {}, system.revision
        key = module_ids, system.bind_failures is None
        scope = self._scopes.get(key) or self._compute_scope(module_ids)
        if not scope.may_grow:
            self._scopes[key] = scope
        return scope

    def _compute_scope(self, module_ids: tuple[str, ...]) -> KeyScope:
        system, order, is_runtime_dependent, is_bound = self._system, list(module_ids), False, True
        parts: list[str | bytes] = []
        for module_id in order:  # The list grows during the loop.
            if is_emitted(module_id):
                order += [
                    referenced_id
                    for referenced_id in system.emitted.get_referenced_ids(module_id)
                    if referenced_id not in order
                ]
                continue
            if module := system.dynamic_assemblies.get(module_id):
                context, references = module.load_context, module.file.references
                parts.append(_compute_module_digest(module))
            else:
                context, references = system.default_context, self.get_closure(module_id).other_references
                parts += module_id, self.get_closure(module_id).digest
            is_runtime_dependent |= bool(module) or not context.requested_references.isdisjoint(references)
            for reference in references:
                target = _try_find_binding(context, reference)
                is_bound &= target is not None
                if target and target.module_id not in order:
                    order.append(target.module_id)
                parts.append(
                    str(order.index(target.module_id)) if target else repr(context.find_bind_failure(reference))
                )
        aliases = {
            module_id: f"{LOADED_PREFIX}{index}"
            for index, module_id in enumerate(order)
            if self._needs_alias(module_id)
        }
        parts += [self._compute_emitted_digest(module_id, aliases) for module_id in order if is_emitted(module_id)]
        may_grow = any(module_id.startswith(BUILDER_PREFIX) for module_id in order)
        reverse = {alias: module_id for module_id, alias in aliases.items()}
        return KeyScope(compute_digest(*parts), aliases, reverse, is_runtime_dependent or may_grow, may_grow, is_bound)

    def _needs_alias(self, module_id: str) -> bool:
        """Return whether `module_id` is a dynamically loaded assembly or a dynamic method, and so needs a cache alias.

        The same content can have another ID in another load, or in another copy of the dynamic method.
        """
        return (
            module_id in self._system.dynamic_assemblies or self._system.emitted.find_descriptor(module_id) is not None
        )

    def _compute_emitted_digest(self, module_id: str, aliases: Mapping[str, str]) -> bytes:
        emitted = self._system.emitted
        content: str | bytes = (
            emitted.builder_modules[module_id].fingerprint if module_id in emitted.builder_modules else b""
        )
        if descriptor := emitted.find_descriptor(module_id):
            content = ascii(descriptor.map_keys(lambda key: _replace_module_ids(key, aliases)))
        return compute_digest(
            aliases.get(module_id, module_id),
            content,
            str(self._system.default_context.is_trusted),
            self._system.options.cache_key,
        )

    def get_closure(self, module_id: str) -> DependencyClosure:
        if module_id not in self._closures:
            self._closures[module_id] = self._compute_closure(self._system.get_assembly_name(module_id))
        return self._closures[module_id]

    def _compute_closure(self, start: str) -> DependencyClosure:
        context, reached, pending = self._system.default_context, {}, [start]
        other_references: set[AssemblyName] = set()
        while pending:
            name = pending.pop()
            if name in reached:
                continue
            try:
                module = context.load(name)
                references = module.file.references if module else []
            except Error as error:
                reached[name] = compute_digest(str(error))
                continue
            reached[name] = _compute_module_digest(module) if module else b""
            # The framework's facades forward some types to packages, which an application may ship.
            if name in (framework := context.initial_framework):
                references = [reference for reference in references if reference.name.lower() not in framework]
                # Any framework assembly may reference an override indirectly.
                pending += (*self._overrides, *context.replaced_framework)
            pending += [reference.name.lower() for reference in references]
            other_references.update(
                reference for reference in references if not _is_startup_assembly(context, reference)
            )
        contents = [part for name in sorted(reached) for part in (name, reached[name])]
        return DependencyClosure(compute_digest(*contents), reached.keys(), sorted(other_references))


def _try_find_binding(context: LoadContext, reference: AssemblyName) -> Module | None:
    try:
        return context.find_binding(reference)
    except Error:  # A corrupt file fails only the code that needs it.
        return None


def _is_startup_assembly(context: DefaultContext, reference: AssemblyName) -> bool:
    try:
        return context.find_startup_assembly(reference) is not None
    except Error:
        return True
