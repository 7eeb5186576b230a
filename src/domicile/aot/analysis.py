"""Computes the complete contents of a binary from its entry points."""

import ctypes
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from domicile.aot import cpu_targets
from domicile.aot.exports import find_exports
from domicile.aot.options import BuildOptions, OutputKind, get_portable_properties
from domicile.aot.output import stack_frame_names
from domicile.aot.output.header import get_library_prefix
from domicile.aot.output.object_writer import BINARY, ON_LOAD, build_default_result_units
from domicile.aot.parallel_compiler import BinaryUnitProvider, ParallelCompiler
from domicile.aot.reachability.dependency_graph import MAX_OPTIMIZED_DEPTH, DependencyGraph, Reason
from domicile.aot.reachability.keep_patterns import resolve_keep_pattern
from domicile.aot.reachability.metadata_levels import MetadataLevel
from domicile.aot.reachability.query_precomputation import QueryPrecomputer
from domicile.aot.runtime import initializer, library, startup
from domicile.compiler.emitter import Tier
from domicile.compiler.interop.pinvoke import get_function_pointer_symbol
from domicile.engine.entry_point import build_program_record, get_entry_point, load_main_assembly
from domicile.errors import Error
from domicile.linker import x86_64
from domicile.linker.data import Record, build_data_unit
from domicile.linker.elf_writer import strip_search_paths
from domicile.linker.units import Area, RelocationKind, Unit
from domicile.native.declarations import get_declaration
from domicile.native.primitives import WORD_BYTES
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_native_symbol,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.typesystem.members import Method

# Naming the module forces its import, which registers a handler, even with lazy imports.
_REGISTERING_MODULES = (stack_frame_names,)
_LINKED_OBJECT_TYPES = ("System.String", "System.RuntimeType")  # Linked data contains objects of these types.


def _get_native_symbol_name(function: Callable[..., Any]) -> str:
    return get_native_symbol(get_declaration(function)).name


class Analysis:
    def __init__(
        self, compiler: ParallelCompiler, options: BuildOptions, on_progress: Callable[[DependencyGraph], None]
    ) -> None:
        self.options = options
        self.application = compiler.application
        self.graph = graph = DependencyGraph(compiler, options.recording.executed, options.recording.hot)
        self.module = load_main_assembly(self.application, graph.system)
        self.exported = self._find_exported_methods()
        self.precomputer = QueryPrecomputer(graph, self.module)
        graph.observers.append(lambda name, unit: on_progress(graph))
        self.exports = self._get_entry_points()
        self._add_roots()
        self.precomputer.run_to_fixed_point()
        self._check_export_conflicts()
        self.native_libraries = self._find_native_libraries()
        self._finalize_binary_record()

    def _find_exported_methods(self) -> dict[str, Method]:
        return {} if self.options.kind is OutputKind.EXE else find_exports(self.module)

    def _get_entry_points(self) -> dict[str, str]:
        if self.options.kind is OutputKind.EXE:
            return {"main": _get_native_symbol_name(startup.main)}
        exports = {name: get_function_pointer_symbol(method).name for name, method in self.exported.items()}
        shutdown = f"{get_library_prefix(self.options.name)}_shutdown"
        if shutdown in exports:
            raise Error(f"{self.exported[shutdown]} is exported as {shutdown}, which the library defines itself")
        return exports | {shutdown: _get_native_symbol_name(library.shut_down_library)}

    def _add_roots(self) -> None:
        graph, provider = self.graph, self.graph.compiler.provider
        baseline_provider = BinaryUnitProvider(
            self.application, provider.store, cpu_targets.get_target_processor("x86-64")
        )
        graph.local_units |= {
            ON_LOAD: baseline_provider.get_code_at_tier(ON_LOAD, Tier.COMPACT),
            **build_default_result_units(),
        }
        graph.local_units[BINARY] = self._build_binary_record([], [])
        kept_types = [
            (pattern, type_) for pattern in self.options.keep for type_ in resolve_keep_pattern(graph.system, pattern)
        ]
        if self.options.kind is OutputKind.EXE:
            graph.add_symbol(
                SymbolKind.METHOD + get_entry_point(self.module).key, Reason("", "it is the program's entry point")
            )
        for name, symbol in self.exports.items():
            graph.add_symbol(symbol, Reason("", f"it is exported as {name}"))
        for name in graph.local_units:
            graph.add_symbol(name, Reason("", "every binary has it"))
        for name in _LINKED_OBJECT_TYPES:
            self.precomputer.add_to_level(MetadataLevel.NAMED, graph.system.get_core_type(name), Reason(BINARY))
            graph.mark_type_instantiated(graph.system.get_core_type(name), BINARY, MAX_OPTIMIZED_DEPTH)
        for pattern, type_ in kept_types:
            self.precomputer.add_to_level(MetadataLevel.KEPT, type_, Reason("", f"of --keep {pattern}"))
        for result_symbol in self.options.recording.query_results:
            self.precomputer.add_recorded_result(result_symbol)

    def _check_export_conflicts(self) -> None:
        """Raise `Error` if an export has the name of an imported C function.

        The linker would bind the runtime's calls of that function to the export.
        """
        for name, method in self.exported.items():
            if SymbolKind.C_FUNCTION + name in self.graph.reasons and not _is_libm_function(name):
                raise Error(
                    f"{method} is exported as {name}, a function that the runtime needs from the C library\n"
                    "  help: give the export a prefix"
                )

    def _find_native_libraries(self) -> list[Path]:
        """Return the framework and application files that the reachable P/Invokes import."""
        keys = [get_symbol_key(name) for name in self.graph.units if get_symbol_kind(name) == SymbolKind.PINVOKE]
        imports = [self.graph.resolve_entity(SymbolKind.METHOD + key) for key in keys]
        directories = [*self.application.native_directories, os.path.dirname(self.application.entry)]
        libraries: dict[Path, None] = {}
        for name in dict.fromkeys([method.pinvoke_library for method in imports]):
            files = [f"{prefix}{name}{suffix}" for suffix in (".so", "") for prefix in ("", "lib") if "/" not in name]
            paths = [Path(directory, file) for file in files for directory in directories]
            libraries |= dict.fromkeys([path for path in paths if path.is_file()][:1])
        return list(libraries)

    @property
    def embedded_libraries(self) -> list[Path]:
        embeds = self.options.kind in (OutputKind.STATIC, OutputKind.OBJECT)
        return [path for path in self.native_libraries if embeds and self.is_framework_library(path)]

    def is_framework_library(self, library: Path) -> bool:
        return library.parent == Path(self.application.framework.directory)

    def read_library(self, library: Path) -> bytes:
        """Return the content of the file `library`, with its search paths removed if it is a framework library.

        The search paths are relative to the installation, and could resolve to untrusted files from another directory.
        """
        return strip_search_paths(library.read_bytes()) if self.is_framework_library(library) else library.read_bytes()

    def _finalize_binary_record(self) -> None:
        """Rebuild the `Binary` record with the embedded libraries and libm imports that the analysis found."""
        graph, math_imports, libraries = self.graph, [], []
        for name in [
            name
            for name in graph.reasons
            if get_symbol_kind(name) == SymbolKind.C_FUNCTION and _is_libm_function(get_symbol_key(name))
        ]:
            address_slot = SymbolKind.STATE + name
            jump = x86_64.encode_import_stub(0, 0)
            relocation = (
                x86_64.IMPORT_STUB_DISPLACEMENT,
                RelocationKind.RELATIVE.value,
                address_slot,
                -x86_64.DISPLACEMENT_BYTES,
            )
            graph.units[name] = Unit(
                Area.CODE.value, len(jump), jump, (relocation,), display_name=f"jump to {get_symbol_key(name)}"
            )
            graph.units[address_slot] = Unit(Area.ZEROED.value, WORD_BYTES)
            math_imports.append(
                Record(initializer.MathImport, address_slot=Symbol(address_slot), name=get_symbol_key(name).encode())
            )
        for path in self.embedded_libraries:
            content, symbol = self.read_library(path), SymbolKind.STATE.make_symbol(path.name)
            graph.units[symbol.name] = Unit(Area.DATA.value, len(content), content)
            libraries.append(
                Record(initializer.EmbeddedLibrary, file_name=os.fsencode(path.name), content=symbol, size=len(content))
            )
        graph.units[BINARY] = self._build_binary_record(math_imports, libraries)

    def _build_binary_record(self, math_imports: list[Record], libraries: list[Record]) -> Unit:
        main = get_entry_point(self.module) if self.options.kind is OutputKind.EXE else None
        portable_application = dataclasses.replace(  # A binary holds no path of the build machine.
            self.application,
            entry=os.path.basename(self.application.entry),
            properties=get_portable_properties(self.application),
            native_directories=("",),
            resource_roots=(),
            app_paths=(),
        )
        return build_data_unit(
            Record(
                initializer.Binary,
                name=os.fsencode(self.options.name),
                program=build_program_record(portable_application, main=main, assembly=self.module),
                features=cpu_targets.get_required_features(self.graph.compiler.provider.processor),
                math_imports=math_imports,
                libraries=libraries,
                start=None if main else Symbol(_get_native_symbol_name(library.start_library)),
            )
        )


def _is_libm_function(function: str) -> bool:
    return hasattr(ctypes.CDLL("libm.so.6"), function) and not hasattr(ctypes.CDLL("libc.so.6"), function)
