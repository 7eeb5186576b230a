"""The engine of an embedded domain. Importing this module loads the compiler, which a warm start avoids."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from domicile.bridge.generator.jit_queries import JitQueries
from domicile.bridge.generator.queries import has_transient_key
from domicile.bridge.queries import ADDRESS_QUERY_NAMES
from domicile.engine.bound_assemblies import find_bound_assemblies
from domicile.engine.debugging import attach_jit_listener
from domicile.engine.driver import Engine, RunningDomain
from domicile.engine.entry_point import build_program_record
from domicile.engine.handlers.reflection.names import encode_name
from domicile.engine.protection import get_protection_fields, revoke_trust
from domicile.errors import Error
from domicile.host.library_resolution import resolve_application
from domicile.host.programs import jit_launch
from domicile.host.settings import Libraries, Settings, read_debug_switches
from domicile.linker.data import build_data_unit
from domicile.linker.image import is_saved
from domicile.metadata.assembly import AssemblyFile
from domicile.shim.application import Application
from domicile.shim.directories import find_cache_directory
from domicile.shim.file_stamps import InputStamps
from domicile.shim.images import MappedImage
from domicile.shim.run_options import RunOptions

_ENTRY_POINTS = {point: name for point, name in jit_launch.ENTRY_POINTS.items() if point != "launch"}


class EmbeddedEngine(Engine):
    """An engine that passes each message to its host first, and that runs the bridge's type queries."""

    message_hook: Callable[[int, Callable[[int], None]], None]
    bridge_queries: JitQueries
    recorded_inputs: InputStamps | None
    unregister_debug_symbols: Callable[[], None] | None = None

    @classmethod
    def create_for_new_domain(cls, settings: Settings, libraries: Libraries, pipe: tuple[int, int]) -> EmbeddedEngine:
        cache_directory, start_time_ns = find_cache_directory(), time.time_ns()
        switches = RunOptions(**read_debug_switches())
        application = dataclasses.replace(resolve_application(settings, libraries.paths), is_debugged=switches.debug)
        recorded_inputs = (
            jit_launch.record_image_inputs(application, start_time_ns, cache_directory)
            if cache_directory and switches == RunOptions()
            else None
        )
        engine = cls(application, switches, cache_directory, RunningDomain(None, None, pipe))
        engine.unregister_debug_symbols = attach_jit_listener(engine)
        engine.system.default_context.snapshots |= libraries.snapshots
        program_record = build_program_record(
            application, assembly=engine.system.corelib, **get_protection_fields(application, engine.system)
        )
        engine.local_units[_ENTRY_POINTS["program"]] = build_data_unit(program_record)
        for name in _ENTRY_POINTS.values():
            engine.region.resolve_symbol(name)
        engine.bridge_queries, engine.recorded_inputs = JitQueries(engine, libraries.paths), recorded_inputs
        return engine

    @classmethod
    def attach_to_running_domain(
        cls, mapped_image: MappedImage, libraries: Libraries, pipe: tuple[int, int]
    ) -> EmbeddedEngine:
        engine = jit_launch.create_engine_from_image(cls, mapped_image, pipe)
        engine.system.default_context.snapshots |= libraries.snapshots
        engine.bridge_queries, engine.recorded_inputs = JitQueries(engine, libraries.paths), mapped_image.inputs
        return engine

    @property
    def entry_point_offsets(self) -> dict[str, int]:
        return {point: self.image.offsets[name] for point, name in _ENTRY_POINTS.items()}

    def _handle_message(self, message: int) -> None:
        self.message_hook(message, self.handle_message)

    def close(self) -> None:
        if self.unregister_debug_symbols:
            self.unregister_debug_symbols()
        super().close()

    def handle_message(self, message: int) -> None:
        super()._handle_message(message)

    def run_bridge_query(self, query_name: str, arguments: tuple[Any, ...]) -> tuple[Any, bool]:
        """Run the query `query_name` on `arguments`. Return its result, and whether the image may store that result.

        A result that mentions an assembly that the program loaded dynamically is transient.
        """
        try:
            result = getattr(self.bridge_queries, query_name)(*arguments)
        finally:
            self._publish_changes()
        has_transient_address = query_name in ADDRESS_QUERY_NAMES and not is_saved(arguments[0])
        uses_symbol_store = query_name == "find_frame" and self.system.symbol_store is not None
        return result, not has_transient_address and not uses_symbol_store and not has_transient_key(
            repr((arguments, result))
        )

    def save_image(self, key: bytes, query_results: dict[Any, bytes]) -> None:
        if self.recorded_inputs:
            context = self.system.default_context
            self.application = dataclasses.replace(
                self.application, assemblies=dict(context.paths), trust=context.trust
            )
            jit_launch.save_image(self, key, self.recorded_inputs, self.entry_point_offsets, query_results)

    def _select_bindable_paths(self, application: Application, libraries: Libraries) -> dict[str, str]:
        """Return the assemblies of `application`, except assemblies whose names are already bound to other files.

        Raise `Error` if an excluded assembly is in `libraries`, or is a newer copy of a framework assembly.
        """
        context, paths = self.system.default_context, dict(application.assemblies)
        if conflicts := {name for name, path in paths.items() if context.paths.get(name, path) != path}:
            conflicts &= find_bound_assemblies(self.system, self.image.offsets)
        for name in sorted(conflicts):
            path = paths.pop(name)
            if path in libraries.snapshots or name in application.overrides:
                content = libraries.snapshots.get(path) or AssemblyFile.open(path).pe.content
                if content != context.open_file(name).pe.content:
                    raise Error(
                        f"cannot load {path}: this domain already has {context.paths[name]} in use\n"
                        "  help: load all libraries before the domain is first used, or use another Domain"
                    )
        return paths

    def add_libraries(self, settings: Settings, libraries: Libraries) -> int:
        """Resolve the application again from `settings` and `libraries`, and return the new `Program` address.

        An assembly in use keeps its file. The image no longer matches its key, so it is not saved again.
        """
        context = self.system.default_context
        application = resolve_application(
            settings._replace(framework=self.application.framework.version), libraries.paths
        )
        paths = self._select_bindable_paths(application, libraries)
        revoke_trust(self, application.trust.keys(), libraries.paths)
        self.system.add_startup_assemblies(paths, application.framework_assemblies)
        context.snapshots |= libraries.snapshots
        self.tiering.invalidate_provisional_code()
        self.bridge_queries, self.recorded_inputs = JitQueries(self, libraries.paths), None
        names = [encode_name(name) for name in context.paths]
        symbol = f"{_ENTRY_POINTS['program']}{len(self.local_units)}"
        self.local_units[symbol] = build_data_unit(build_program_record(application, assembly_names=names))
        address = self.region.resolve_symbol(symbol)
        self._publish_changes()
        return address
