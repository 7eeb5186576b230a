"""Launch of a program with an engine, in a domain that owns the process. Its image is saved at exit."""

import atexit
import os
import pickle
import time
from collections.abc import Iterable

from domicile.corelib import startup
from domicile.engine.contract import find_violations
from domicile.engine.debugging import attach_jit_listener
from domicile.engine.driver import DomainEnded, Engine, RunningDomain
from domicile.engine.entry_point import build_program_unit
from domicile.engine.handler_registry import request_handler
from domicile.engine.python_gc import reduce_full_collections
from domicile.engine.units.cache_keys import list_compiler_sources
from domicile.errors import Error
from domicile.host.programs.image_launch import (
    ResumedProgram,
    compute_program_key,
    exit_process,
    launch_program,
    resume_program,
)
from domicile.host.programs.progress import ProgressIndicator
from domicile.linker import image_file
from domicile.native.declarations import get_declaration, get_qualified_name
from domicile.native.symbols import SymbolKind, get_native_symbol
from domicile.runtime.exceptions import prepare_to_abort
from domicile.runtime.images import resume_image
from domicile.shim import file_stamps
from domicile.shim.application import Application, Framework, resolve_application
from domicile.shim.directories import find_cache_directory
from domicile.shim.images import MappedImage
from domicile.shim.run_options import RunOptions
from domicile.typesystem.system import CORELIB, TypeSystem
lazy from domicile.ilasm import assemble_file
lazy from domicile.shim.file_based_apps import store_built_files

# A program that runs twice is likely to run again, and heavy use of the class library takes 10 s to optimise.
_GRACE_SECONDS_WHEN_RERUN = 5.0
ENTRY_POINTS = {
    "program": SymbolKind.STATE + "program",
    "launch": get_native_symbol(get_declaration(startup.start_main_thread)).name,
    "resume": get_native_symbol(get_declaration(resume_image)).name,
    "end": SymbolKind.QUERY + get_qualified_name(startup.end_process),
    "abort": SymbolKind.QUERY + get_qualified_name(prepare_to_abort),
}


@request_handler(startup.end_process)
def _handle_exit(engine: Engine, exit_code: int) -> None:
    raise DomainEnded(exit_code)


@request_handler(prepare_to_abort)
def _handle_abort(engine: Engine) -> None:
    raise DomainEnded(None)


def satisfies_corelib_contract(framework: Framework) -> bool:
    paths = {CORELIB: os.path.join(framework.directory, "System.Private.CoreLib.dll")}
    return not any(find_violations(TypeSystem(paths, paths)))


def run_program(path: str, arguments: list[str], switches: RunOptions, warm: bool) -> int:
    """Run the program at `path` with `arguments`, and exit the process.

    Any of `switches` that alters or observes compilation disables the image cache. If `warm` is true, wait for all hot
    methods to be optimised before exiting.
    """
    cache_directory, start_time_ns = find_cache_directory(), time.time_ns()
    has_image = cache_directory is not None and switches == RunOptions(gc=switches.gc, deny=switches.deny)
    assembled_path = _assemble_il_file(path) if path.lower().endswith(".il") else None
    key = compute_program_key(assembled_path or path, switches.gc, switches.deny)
    if has_image and (resumed_program := resume_program(key, arguments, warm=warm)):
        return attach_engine(resumed_program, warm=warm)
    application = resolve_application(
        path, satisfies_corelib_contract, assembled_path, is_debugged=switches.debug
    ).with_deny_list(switches.deny)
    if switches.gc:
        application.properties["System.GC.Server"] = str(switches.gc == "server").lower()
    recorded_inputs = (
        record_image_inputs(application, start_time_ns, cache_directory) if cache_directory and has_image else None
    )
    engine = Engine(application, switches, cache_directory)
    engine.local_units[ENTRY_POINTS["program"]] = build_program_unit(
        application, engine.system, explains_unloads=bool(switches.explain_unloads)
    )
    _configure_engine(engine)
    addresses = {point: engine.region.resolve_symbol(name) for point, name in ENTRY_POINTS.items()}
    _native_arguments = launch_program(addresses["launch"], engine.channel, addresses["program"], arguments)
    return _serve_until_exit(engine, [], key, recorded_inputs, warm=warm)


def _assemble_il_file(path: str) -> str:
    """Assemble the IL file at `path`, and return the assembly's path.

    The result is not cached, since the included files can be determined only by assembling the source.
    """
    stem = os.path.splitext(os.path.basename(os.path.realpath(path)))[0]
    assembled = assemble_file(path, f"{stem}.dll", debug=True)
    output_directory = store_built_files(path, {f"{stem}.dll": assembled.image, f"{stem}.pdb": assembled.pdb or b""})
    return os.path.join(output_directory, f"{stem}.dll")


def record_image_inputs(
    application: Application, start_time_ns: int, cache_directory: str
) -> file_stamps.InputStamps | None:
    application_paths = [
        path for name, path in application.assemblies.items() if name not in application.framework_assemblies
    ]
    pdb_paths = [f"{os.path.splitext(path)[0]}.pdb" for path in application_paths]
    paths = [*pdb_paths, *application.inputs, *application.assemblies.values(), *map(str, list_compiler_sources())]
    return file_stamps.record_stamps(paths, start_time_ns, cache_directory)


def create_engine_from_image[E: Engine](engine_class: type[E], mapped_image: MappedImage, pipe: tuple[int, int]) -> E:
    """Return an `engine_class` for the domain that is already running from `mapped_image`.

    `pipe` is the pair of descriptors that carries the domain's requests.
    """
    image, (pickled, compiler_key, snapshots, dynamic_modules) = image_file.load_image(mapped_image)
    application: Application = pickle.loads(pickled)
    engine = engine_class(
        application, RunOptions(), find_cache_directory(), RunningDomain(image, mapped_image.base, pipe)
    )
    engine.system.default_context.snapshots = snapshots
    engine.system.emitted.persistent = dynamic_modules
    if engine.provider.keys.compute_image_digest() != compiler_key:
        mapped_image.delete_file()
        raise Error("Domicile or the framework was replaced while the program was running\n  help: run it again")
    return engine


def attach_engine(program: ResumedProgram, *, warm: bool = False) -> int:
    """Attach an engine to `program`, and serve its requests until it exits.

    If `warm` is true, then wait for all hot methods to be optimised.
    """
    image = program.image
    engine = create_engine_from_image(Engine, image, program.pipe)
    _configure_engine(engine)
    engine.tiering.max_grace_seconds = _GRACE_SECONDS_WHEN_RERUN
    return _serve_until_exit(engine, program.pending_messages, image.header["key"], image.inputs, warm=warm)


def _configure_engine(engine: Engine) -> None:
    reduce_full_collections()
    attach_jit_listener(engine)
    switches = engine.provider.options
    if ProgressIndicator.is_terminal_attached() and not switches.log and not switches.dump:
        progress = ProgressIndicator()
        engine.provider.on_compile = progress.show_status
        engine.observers.append(progress.hide_status)


def _serve_until_exit(
    engine: Engine,
    pending_messages: Iterable[int],
    key: bytes,
    recorded_inputs: file_stamps.InputStamps | None,
    *,
    warm: bool,
) -> int:
    initial_sizes = list(engine.image.sizes)
    try:
        exit_code = engine.serve_requests(pending_messages)
        engine.tiering.wait_for_optimized_code(wait_for_all=warm)
        if recorded_inputs and engine.image.sizes != initial_sizes:
            save_image(
                engine,
                key,
                recorded_inputs,
                {point: engine.image.offsets[name] for point, name in ENTRY_POINTS.items()},
            )
    finally:
        engine.close()
    atexit._run_exitfuncs()
    exit_process(exit_code)
    return exit_code or 0


def save_image(
    engine: Engine,
    key: bytes,
    recorded_inputs: file_stamps.InputStamps,
    entry_point_offsets: dict[str, int],
    query_results: object = None,
) -> None:
    context, dynamic_modules = engine.system.default_context, engine.system.emitted.persistent
    # An engine that attaches later must compile from the same bytes, even if the files have changed.
    loaded_contents = {
        module.file.path: bytes(module.file.pe.content) for module in context.loaded.values() if not module.is_framework
    }
    extras = (
        pickle.dumps(engine.application),
        engine.provider.keys.compute_image_digest(),
        context.snapshots | loaded_contents,
        dynamic_modules,
    )
    image_file.save_image(engine.image, key, recorded_inputs, entry_point_offsets, extras, query_results)
