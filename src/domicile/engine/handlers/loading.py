"""Handlers that open load contexts and assemblies, and list the default context's startup assemblies."""

import ctypes
import os

from domicile.corelib.loading import binders, binding, files, hostpolicy, loaded_assemblies
from domicile.corelib.loading.failures import LoadFailure
from domicile.engine.driver import Engine
from domicile.engine.handler_registry import query_handler, request_handler
from domicile.engine.handlers.reflection.names import encode_name, get_assembly_display_name, get_type_module
from domicile.engine.records import allocate_c_string, read_managed_string, view_struct
from domicile.errors import BadImage, Error
from domicile.metadata import schema
from domicile.metadata.assembly import AssemblyFile
from domicile.native.symbols import get_handle_symbol
from domicile.native.types import get_struct_layout
from domicile.runtime.casts import describe_type_name_conflict
from domicile.runtime.unloading import close_arenas
from domicile.shim.deps import read_assets
from domicile.typesystem.load_contexts import CORELIB, LoadContext
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type

# The 32-bit status codes of the `dotnet` host.
_NO_COMPONENT, _BAD_DEPENDENCIES = 0x8000_8092, 0x8000_808B


@query_handler(binding.query_bindable_names, cached=False)
def _get_bindable_names(entry: Module) -> list[bytes]:
    return [encode_name(name) for name in entry.system.default_context.paths]


@query_handler(binding.query_bindable_assembly, cached=False)
def _load_bindable_assembly(entry: Module, index: int) -> Module | None:
    context = entry.system.default_context
    return context.load(list(context.paths)[index])


@query_handler(loaded_assemblies.query_startup_assemblies, cached=False)
def _get_startup_assemblies(entry: Module) -> list[Module]:
    referenced = [entry.system.default_context.load(reference.name) for reference in entry.file.references]
    return [entry.system.corelib, entry, *[module for module in referenced if module]]


@request_handler(binding.report_binding)
def _report_binding(engine: Engine, request: int, module_handle: int, failure: int) -> None:
    engine.pending_binds.record_outcome(
        request, engine.resolve_handle(module_handle) if module_handle else read_managed_string(failure)
    )


@request_handler(close_arenas)
def _close_arenas(engine: Engine, first_dead: int) -> None:
    engine.arena_manager.close_arenas(first_dead)


@request_handler(binders.open_context)
def _open_context(engine: Engine, is_collectible: int) -> int:
    return engine.arena_manager.open_binder(
        get_struct_layout(binders.Binder).size, is_collectible=bool(is_collectible & 1)
    )


@request_handler(files.open_assembly)
def _open_assembly(engine: Engine, address: int) -> int:
    open_request = view_struct(files.LoadRequest, address)
    context = engine.arena_manager.get_binder_context(open_request["binder"])
    path = os.path.normpath(read_managed_string(open_request["path"])) if open_request["path"] else ""
    if open_request["binder"]:
        context.display_name = read_managed_string(open_request["context_name"])
    module = next(
        (loaded_module for loaded_module in context.dynamic_assemblies if path and loaded_module.file.path == path),
        None,
    )
    if not module:
        try:
            content = ctypes.string_at(open_request["content"], open_request["size"])
            file = _open_assembly_file(path) if path else AssemblyFile(content, "")
            # Read eagerly, so that corruption is detected here and not while computing a cache key.
            names = [file.name, *file.references]
            if names[0].name.lower() == CORELIB:
                return LoadFailure.NOT_FOUND
            module = _find_same_name_assembly(context, file)
            if module and module in context.dynamic_assemblies and not _satisfies_request(module.file, file):
                open_request["display_name"] = allocate_c_string(file.display_name)
                return LoadFailure.DUPLICATE_NAME
        except BadImage:
            return LoadFailure.BAD_IMAGE
        except Error:
            return LoadFailure.UNREADABLE if os.path.exists(path) else LoadFailure.NOT_FOUND
        if not module:
            module, open_request["is_new"] = context.add_assembly(file), True
            module.is_trusted &= bool(open_request["is_trusted"])
            module.symbols = ctypes.string_at(open_request["symbols"], open_request["symbols_size"])
    return engine.region.resolve_symbol(get_handle_symbol(module).name)


def _open_assembly_file(path: str) -> AssemblyFile:
    if not os.path.isfile(path):  # Opening a pipe would block the engine.
        raise Error(f"`path` must name an assembly file, but {path} is not a file")
    return AssemblyFile.open(path)


def _satisfies_request(loaded: AssemblyFile, requested: AssemblyFile) -> bool:
    mvids = [[row.mvid for row in file.tables[schema.ModuleRow]] for file in (loaded, requested)]
    return loaded.name.version > requested.name.version or mvids[0] == mvids[1]


def _find_same_name_assembly(context: LoadContext, file: AssemblyFile) -> Module | None:
    """Return the assembly in `context` that has the name of `file`, or None.

    The default context prefers a startup assembly.
    """
    default, name = context.system.default_context, file.name
    if context is default and not name.culture and (startup_assembly := default.load(name.name)):
        return startup_assembly
    identity = name.name.lower(), name.culture.lower()
    return next(
        (
            module
            for module in context.dynamic_assemblies
            if (module.file.name.name.lower(), module.file.name.culture.lower()) == identity
        ),
        None,
    )


@request_handler(hostpolicy.resolve_component)
def _resolve_component(engine: Engine, text: int, address: int) -> int:
    path, component = os.fsdecode(ctypes.string_at(text)), view_struct(hostpolicy.ComponentPaths, address)
    if not os.path.exists(path):
        component["error"] = allocate_c_string(f"Failed to locate managed application [{path}]")
        return _NO_COMPONENT
    try:
        assets = read_assets(f"{os.path.splitext(os.path.realpath(path))[0]}.deps.json", engine.application.probing)
    except Error as error:
        component["error"] = allocate_c_string(str(error))
        return _BAD_DEPENDENCIES
    component["assemblies"] = allocate_c_string(os.pathsep.join([file.path for file in assets.assemblies.values()]))
    component["native_directories"] = allocate_c_string(os.pathsep.join(dict.fromkeys(assets.native_directories)))
    component["resource_roots"] = allocate_c_string(os.pathsep.join(dict.fromkeys(assets.resource_roots)))
    return 0


def _format_type_origin(letter: str, type_: Type) -> str:
    module = _find_distinguishing_module(type_)
    location = f"at location '{module.file.path}'" if module.file.path else "in a byte array"
    return (
        f"Type {letter} originates from '{get_assembly_display_name(module)}' in the context '"
        f"{module.load_context.display_name}' {location}."
    )


def _find_distinguishing_module(type_: Type) -> Module:
    """Return the first non-framework module that `type_` uses: for `List<Item>`, the module of `Item`."""
    modules = [get_type_module(type_), *map(_find_distinguishing_module, type_.arguments if not type_.is_open else ())]
    return next((module for module in modules if not module.is_framework), modules[0])


@query_handler(describe_type_name_conflict, cached=False)
def _describe_type_name_conflict(source: Type, target: Type) -> bytes | None:
    same_name_type = next(
        (supertype for supertype in (*source.ancestry, *source.interfaces) if str(supertype) == str(target)), None
    )
    if not same_name_type:
        return None
    origins = (
        f"[A]{same_name_type} cannot be cast to [B]{target}. "
        f"{_format_type_origin('A', same_name_type)} {_format_type_origin('B', target)}"
    )
    prefix = f"Unable to cast object of type '{source}' to type '{target}'. It is an [A], but "
    return encode_name(origins if same_name_type is source else prefix + origins)
