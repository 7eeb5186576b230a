"""Profiling runs: executes a program under the JIT in a subprocess, and records its queries and executed methods."""

import json
import pickle
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TextIO

from domicile.aot.options import Recording
from domicile.corelib.startup import start_main_thread
from domicile.engine.driver import Engine
from domicile.engine.entry_point import build_program_unit, get_entry_point, load_main_assembly
from domicile.errors import Error
from domicile.host.programs import jit_launch
from domicile.host.programs.image_launch import exit_process, launch_program
from domicile.linker.units import Area
from domicile.native.context import CodeRange
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_kind,
)
from domicile.native.types import get_member_offset, get_struct_layout
from domicile.shim.application import Application
from domicile.shim.directories import find_cache_directory
from domicile.shim.run_options import RunOptions
from domicile.typesystem.system import TypeSystem

# Importing that module also registers the handlers for exit and abort.
_PROGRAM_SYMBOL = jit_launch.ENTRY_POINTS["program"]
_QUERIED, _EXECUTED, _HOT = "queried", "executed", "hot"


def record_profile(application: Application, runs: Iterable[list[str]]) -> Recording:
    """Run `application` once for each argument list in `runs`, and return the merged profile.

    The program's output goes to standard error, and its exit status is ignored.
    """
    names_by_kind: dict[str, dict[str, None]] = {_QUERIED: {}, _EXECUTED: {}, _HOT: {}}
    get_entry_point(
        load_main_assembly(application, TypeSystem(application.assemblies, application.framework_assemblies))
    )
    for arguments in runs:
        with tempfile.TemporaryDirectory(prefix="domicile-") as temporary_directory:
            job_path, log_path = Path(temporary_directory, "job"), Path(temporary_directory, "log")
            job_path.write_bytes(pickle.dumps((application, arguments)))
            log_path.touch()
            subprocess.run([sys.executable, "-P", "-m", __name__, job_path, log_path], stdout=sys.stderr, check=False)
            lines = log_path.read_text().split("\n")[:-1]  # A crash may have truncated the last line.
        if not lines:
            raise Error(
                f"expected a log from the profiling process for {application.entry}, but got none: the program to be "
                "profiled did not start"
            )
        for event_kind, name in map(json.loads, lines):
            names_by_kind[event_kind][name] = None
    return Recording(
        tuple(sorted(names_by_kind[_QUERIED])), frozenset(names_by_kind[_EXECUTED]), frozenset(names_by_kind[_HOT])
    )


class _ProfilingEngine(Engine):
    """An engine that logs each event immediately, since the program may crash."""

    def __init__(self, application: Application, log: TextIO) -> None:
        super().__init__(application, RunOptions(), find_cache_directory())
        self._log = log
        self._symbol_count = self._code_bytes = 0
        self.observers.append(self._log_new_symbols)
        self.tiering.on_hot_method = lambda name: self._log_event(_HOT, name)

    def _log_event(self, event_kind: str, name: str) -> None:
        print(json.dumps([event_kind, name]), file=self._log, flush=True)

    def _log_new_symbols(self) -> None:
        image = self.image
        for name in islice(reversed(image.offsets), len(image.offsets) - self._symbol_count):
            if get_symbol_kind(name) == SymbolKind.QUERY_RESULT:
                self._log_event(_QUERIED, name)
        code_map = image.contents[Area.CODE_MAP]
        for start in range(self._code_bytes, len(code_map), get_struct_layout(CodeRange).size):
            if name := image.names.get(
                struct.unpack_from("<I", code_map, start + get_member_offset(CodeRange, "stub"))[0], ""
            ):
                self._log_event(_EXECUTED, name)
                if name in image.final_code:  # Optimised code has no counters, so it is assumed to be hot.
                    self._log_event(_HOT, name)
        self._symbol_count, self._code_bytes = len(image.offsets), len(code_map)


def _run_job(job_path: str, log_path: str) -> None:
    application, arguments = pickle.loads(Path(job_path).read_bytes())
    with open(log_path, "w") as file:
        engine = _ProfilingEngine(application, file)
        try:
            engine.local_units[_PROGRAM_SYMBOL] = build_program_unit(application, engine.system)
            entry, program_address = (
                engine.link_native_function(start_main_thread),
                engine.region.resolve_symbol(_PROGRAM_SYMBOL),
            )
            _native_arguments = launch_program(entry, engine.channel, program_address, arguments)
            engine.serve_requests()
            engine.provider.profiles.collect_profiles(engine.region, engine.image.offsets)
        finally:
            engine.close()
    exit_process(0)


if __name__ == "__main__":
    _run_job(*sys.argv[1:])
