"""Reports each newly linked unit of code to perf and gdb."""

import os
from functools import cache

from domicile.engine.debugging.gdb import GdbInterface, Registration
from domicile.engine.debugging.methods import CompiledMethod, build_debug_sections
from domicile.engine.debugging.placeholder_lines import PlaceholderLines
from domicile.engine.driver import Engine
from domicile.errors import Error
from domicile.linker.arenas import Arena
from domicile.linker.debug_maps import DebugMap
from domicile.linker.dwarf import build_frame_section
from domicile.linker.elf_writer import Definition, build_relocatable_object, create_loaded_code_section
from domicile.linker.image import CAPACITIES, STARTS
from domicile.linker.units import Area

_get_gdb_interface = cache(GdbInterface)


@cache
def _open_perf_map(process_id: int) -> int:
    path = f"/tmp/perf-{process_id}.map"  # perf requires exactly this path.
    try:
        if os.path.lexists(path):  # An earlier process had the same PID.
            os.unlink(path)
        # O_EXCL rejects a symbolic link that another user has created there.
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


class JitListener:
    def __init__(self, engine: Engine) -> None:
        options = engine.provider.options
        self._engine, self._reported_count = engine, 0
        self._perf = _open_perf_map(os.getpid()) if options.perf_map else None
        self._gdb = _get_gdb_interface() if options.gdb or options.debug else None
        self._registered: dict[int, Registration] = {}  # By offset in the region.
        self._placeholder_lines = PlaceholderLines()
        self._persistent_registrations: list[Registration] = []
        engine.observers.append(self._report_new_code)
        engine.arena_manager.on_close.append(self._unregister_arena)
        if self._gdb:
            # gdb's `step` continues through a section of this name, and so follows a call through its stub.
            stubs = create_loaded_code_section(".plt", engine.region.base + STARTS[Area.STUBS], CAPACITIES[Area.STUBS])
            self._persistent_registrations.append(self._gdb.register_object(build_relocatable_object([stubs], [])))

    def _report_new_code(self) -> None:
        engine = self._engine
        for start, size, display_name in engine.image.code[self._reported_count :]:
            if self._perf is not None:
                line = f"{engine.region.base + start:x} {size:x} {' '.join(display_name.split())}\n"
                os.write(self._perf, line.encode(errors="replace"))
            if self._gdb:
                self._register_with_gdb(self._gdb, start, size, display_name)
        self._reported_count = len(engine.image.code)

    def _register_with_gdb(self, gdb: GdbInterface, start: int, size: int, display_name: str) -> None:
        engine, region, methods = self._engine, self._engine.region, []
        if start in engine.image.debug_maps:
            stub, debug = engine.image.debug_maps.pop(start)
            methods.append(CompiledMethod(engine.resolve_handle(region.base + stub), 0, size, DebugMap(*debug)))
            if placeholder := self._placeholder_lines.build_for_new_document(methods[0].method):
                self._persistent_registrations.append(gdb.register_object(placeholder))
        text = create_loaded_code_section(".text", region.base + start, size)
        frames = build_frame_section(text, [(0, bytes(region.memory[start : start + size]))])
        # A plugin's references are resolved by the program's own callbacks, which cannot run now.
        with engine.system.enable_resolve_callbacks({}):
            sections = [text, frames, *build_debug_sections(text, methods)]
        self._registered[start] = gdb.register_object(
            build_relocatable_object(sections, [Definition(display_name, text, 0, size)])
        )

    def _unregister_arena(self, arena: Arena) -> None:
        """Unregister the code of `arena`.

        Otherwise gdb would insert its breakpoints into code that reuses those addresses.
        """
        ranges = [range(start, end) for area, start, end in arena.chunks if area == Area.CODE]
        for start in [offset for offset in self._registered if any(offset in offsets for offsets in ranges)]:
            _get_gdb_interface().unregister_object(self._registered.pop(start))

    def unregister_all_objects(self) -> None:
        for registration in (*self._registered.values(), *self._persistent_registrations):
            _get_gdb_interface().unregister_object(registration)
        self._registered, self._persistent_registrations = {}, []
