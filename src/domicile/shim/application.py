"""Resolves an application's frameworks, assemblies, native libraries and settings."""

import os
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from domicile.errors import Error
from domicile.shim.deps import AssemblyFile, Assets, get_simple_name, list_directory_assets, read_assets
from domicile.shim.directories import resolve_real_path
from domicile.shim.frameworks import CORE_FRAMEWORK, Framework, select_frameworks
from domicile.shim.instruction_sets import read_restrictions
from domicile.shim.json_config import BadConfiguration
from domicile.shim.probing import (
    Probing,
    configure_probing,
    find_additional_deps_files,
    get_default_rids,
    split_path_list,
)
from domicile.shim.runtimeconfig import RuntimeConfig, get_config_paths, read_assembly_config, read_runtime_config
from domicile.shim.versions import FrameworkReference, RollForward, Version
lazy from domicile.shim.file_based_apps import build_file_based_app

__all__ = ["Application", "Framework", "resolve_application", "resolve_libraries"]

CORE_LIBRARY = "system.private.corelib"
_PROJECT_SUFFIXES = (".csproj", ".fsproj", ".vbproj", ".sln", ".slnx")
# The properties that configure the whole runtime or the class library, rather than one library.
_RUNTIME_PROPERTY_PREFIXES = ("System.", "Switch.System.", "Microsoft.NETCore.", "Domicile.")
_RUNTIME_PROPERTY_NAMES = ("APP_PATHS", "STARTUP_HOOKS")
STEPS_PROPERTY = "Domicile.CountsSteps"  # The application's code is compiled to run as fibers.
DEFAULT_PROPERTIES = {
    # Avoids compiling the IL-emitting invoke path, which few programs need.
    "Switch.System.Reflection.ForceInterpretedInvoke": "true",
}


@dataclass(frozen=True)
class Application:
    entry: str
    """The absolute path of the main assembly."""
    framework: Framework
    """Microsoft.NETCore.App."""
    assemblies: dict[str, str]
    """The path of every assembly that the default load context can bind, by lower-case simple name."""
    framework_assemblies: frozenset[str]
    """The keys of `assemblies` whose files come from a shared framework."""
    native_directories: tuple[str, ...]
    properties: dict[str, str]
    """The properties that are passed to `AppContext.Setup`."""
    inputs: tuple[str, ...]
    """Every file and directory whose content or absence determined the other fields."""
    overrides: frozenset[str] = frozenset()
    """The keys of `assemblies` whose files are newer copies of a framework's."""
    extensions: tuple[str, ...] = ()
    """The Python packages, other than the runtime's, that declare native functions for the domain."""
    is_debugged: bool = False
    """Whether all assemblies outside the framework are compiled for a debugger."""
    deny: frozenset[str] = frozenset()
    """The denied categories and methods. With "unsafe", no assembly outside the framework is trusted."""
    trust: dict[str, bool] = field(default_factory=dict)
    """Per-assembly overrides of the trust that `deny` implies."""
    probing: Probing = field(default_factory=Probing)
    """The rules that `AssemblyDependencyResolver` also applies to a component."""
    resource_roots: tuple[str, ...] = ()
    """The directories whose subdirectories, one for each culture, hold satellite assemblies."""
    app_paths: tuple[str, ...] = ()
    instruction_set_restrictions: frozenset[str] = field(default_factory=read_restrictions)

    def with_deny_list(self, deny: Collection[str]) -> Application:
        """Return a copy of this application with the deny list `deny`.

        A non-empty `deny` removes the application's native library directories, whose files could shadow other
        libraries.
        """
        shared = {os.path.dirname(self.assemblies[name]) for name in self.framework_assemblies}
        directories = tuple(directory for directory in self.native_directories if not deny or directory in shared)
        return replace(self, deny=frozenset(deny), native_directories=directories)


def resolve_application(
    path: str,
    is_compatible: Callable[[Framework], bool] = lambda _: True,
    built_assembly: str | None = None,
    *,
    is_debugged: bool = False,
) -> Application:
    """Resolve the application whose main assembly or C# source is at `path`.

    `is_compatible` tests each installed framework other than the tested release. The tested release is fetched if no
    installed framework passes. `built_assembly` was compiled from `path`, and runs as if it were in the same directory.
    `is_debugged` marks the application for debugging, so C# source is compiled without optimisation.
    """
    entry = _resolve_entry_path(path)
    inputs = [entry]
    if entry.lower().endswith(".cs"):
        inputs.append(entry := build_file_based_app(entry, optimizes=not is_debugged))
    deps_file = _get_deps_path(entry)
    inputs += (*get_config_paths(entry), deps_file)
    config = read_assembly_config(entry)
    frameworks = select_frameworks(os.path.basename(path), config.framework_references, is_compatible, inputs)

    probing = configure_probing(config, frameworks[-1], inputs)
    application_assets = read_assets(deps_file, probing)
    for additional_file in find_additional_deps_files(frameworks, inputs):
        assets = read_assets(additional_file, probing, os.path.dirname(entry))
        for file in assets.assemblies.values():
            application_assets.add_assembly(file)
        application_assets.add_directories(assets)
    application_assets.assemblies[get_simple_name(entry)] = AssemblyFile(built_assembly or entry)
    application = _build_application(entry, application_assets, frameworks, config.properties, probing, inputs)
    return replace(application, entry=built_assembly or entry, is_debugged=is_debugged)


def resolve_libraries(
    libraries: dict[str, str],
    version: str | None,
    properties: dict[str, str],
    is_compatible: Callable[[Framework], bool],
    *,
    finds_dependencies: bool = True,
    untrusted: Collection[str] = (),
) -> Application:
    """Resolve the application of a hosted domain from `libraries`, which maps simple names to paths.

    `version` requests an exact framework version, and `is_compatible` tests an installed framework. The libraries'
    dependencies are included if `finds_dependencies` is true.

    A library also contributes its properties, which `properties` and earlier libraries override. Of two copies of a
    dependency the newer is selected, or else the earlier. A library in `untrusted` replaces no earlier dependency, and
    its runtimeconfig.json only selects frameworks.
    """
    inputs: list[str] = []
    application_assets, requests = Assets(), []
    if version is not None:
        if not (requested_version := Version.try_parse(version)):
            raise Error(f"{version!r} is not a framework version such as 10.0.0")
        requests.append(FrameworkReference(CORE_FRAMEWORK, requested_version, RollForward.EXACT))
    configs = {name: read_assembly_config(path) for name, path in libraries.items()}
    requests += (request for config in configs.values() for request in config.framework_references)
    frameworks = select_frameworks("the domain", requests, is_compatible, inputs)
    library_properties: dict[str, str] = {}
    for name, path in libraries.items():
        inputs += (path, *get_config_paths(path), _get_deps_path(path))
        if name in untrusted:
            assets = replace(read_assets(_get_deps_path(path)), resource_roots=[])
        else:
            assets = read_assets(_get_deps_path(path), configure_probing(configs[name], frameworks[-1], inputs))
            library_properties = _select_library_properties(configs[name]) | library_properties
        if not finds_dependencies:
            assets = replace(assets, assemblies={}, resource_roots=[])
        for dependency_name, file in assets.assemblies.items():
            earlier_file = application_assets.assemblies.get(dependency_name)
            if not earlier_file or (name not in untrusted and file.is_newer_than(earlier_file)):
                application_assets.assemblies[dependency_name] = file
        application_assets.add_directories(assets)
    # A library that a deps.json also lists keeps its versions, which may override the framework.
    listed_files = {file.path: file for file in application_assets.assemblies.values()}
    application_assets.assemblies |= {
        name: listed_files.get(path, AssemblyFile(path)) for name, path in libraries.items()
    }
    entry = next(iter(libraries.values()), os.path.join(frameworks[-1].directory, "System.Private.CoreLib.dll"))
    return _build_application(entry, application_assets, frameworks, library_properties | properties, Probing(), inputs)


def _select_library_properties(config: RuntimeConfig) -> dict[str, str]:
    """Return the properties of `config`, excluding the properties that configure the runtime.

    The runtime caches those properties, so their effect would depend on the order in which libraries are loaded.
    """
    return {
        name: value
        for name, value in config.properties.items()
        if not name.startswith(_RUNTIME_PROPERTY_PREFIXES) and name not in _RUNTIME_PROPERTY_NAMES
    }


def _get_deps_path(assembly_path: str) -> str:
    return f"{os.path.splitext(assembly_path)[0]}.deps.json"


def _build_application(
    entry: str,
    application_assets: Assets,
    frameworks: list[Framework],
    properties: dict[str, str],
    probing: Probing,
    inputs: list[str],
) -> Application:
    config_file, deps_file = get_config_paths(entry)[0], _get_deps_path(entry)
    application_assets.assemblies.pop(CORE_LIBRARY, None)
    layers = [application_assets, *(read_assets(framework.deps_file) for framework in frameworks)]
    assemblies = _select_newest_assemblies(layers)
    if CORE_LIBRARY not in assemblies:
        raise Error(
            f"the framework in {frameworks[-1].directory} has no System.Private.CoreLib.dll\n  help: reinstall it"
        )
    native_directories = _deduplicate_paths(directory for layer in layers for directory in layer.native_directories)
    inputs += (framework.config_file for framework in frameworks)
    inputs += (directory for layer in layers for directory in layer.searched_paths)

    settings = dict(DEFAULT_PROPERTIES)
    for framework in reversed(frameworks):
        settings |= read_runtime_config(framework.config_file).properties
    settings |= properties
    resource_roots = _deduplicate_paths(directory for layer in layers for directory in layer.resource_roots)
    package_directories = map(os.path.realpath, probing.package_directories)
    host_properties = {
        "APP_CONTEXT_BASE_DIRECTORY": os.path.join(os.path.dirname(entry), ""),
        "APP_CONTEXT_DEPS_FILES": ";".join([deps_file, *(framework.deps_file for framework in frameworks)]),
        "FX_DEPS_FILE": frameworks[-1].deps_file,
        "TRUSTED_PLATFORM_ASSEMBLIES": os.pathsep.join(file.path for file in assemblies.values()),
        "NATIVE_DLL_SEARCH_DIRECTORIES": _format_directory_list(native_directories),
        "PLATFORM_RESOURCE_ROOTS": _format_directory_list(resource_roots),
        "PROBING_DIRECTORIES": "".join(directory + os.pathsep for directory in package_directories),
        "RUNTIME_IDENTIFIER": get_default_rids()[0],
    }
    if settings.get("Microsoft.NETCore.DotNetHostPolicy.SetAppPaths", "").lower() == "true":
        host_properties["APP_PATHS"] = host_properties["APP_CONTEXT_BASE_DIRECTORY"]
    if conflicts := sorted(host_properties.keys() & settings.keys()):
        raise BadConfiguration(config_file, f"only the host may set {', '.join(conflicts)}")
    shared = frozenset(name for name, file in assemblies.items() if file != application_assets.assemblies.get(name))
    settings = host_properties | settings
    app_paths = _parse_app_paths(settings.get("APP_PATHS", ""), config_file)
    inputs += app_paths
    for directory in app_paths:
        for name, file in list_directory_assets(directory).assemblies.items():
            assemblies.setdefault(name, file)
    return Application(
        entry=entry,
        framework=frameworks[-1],
        assemblies={name: file.path for name, file in assemblies.items()},
        framework_assemblies=shared,
        native_directories=native_directories,
        properties=settings,
        inputs=_deduplicate_paths(inputs),
        overrides=frozenset(name for layer in layers[1:] for name in layer.assemblies) - shared,
        probing=probing,
        resource_roots=resource_roots,
        app_paths=app_paths,
    )


def _parse_app_paths(path_list: str, config_file: str) -> tuple[str, ...]:
    directories = split_path_list(path_list)
    if relative_paths := [directory for directory in directories if not os.path.isabs(directory)]:
        raise BadConfiguration(config_file, f"APP_PATHS must contain absolute paths, not {relative_paths[0]!r}")
    return _deduplicate_paths(map(os.path.normpath, directories))


def _resolve_entry_path(path: str) -> str:
    """Validate `path`, and return the path with symbolic links resolved.

    The application's files are in the directory of the link's target.
    """
    try:
        is_file = stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError as error:
        raise Error(f"cannot find {path}: there is no such file") from error
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    if not is_file:
        raise Error(f"{path} is not a file\n  help: pass the application's .dll, .exe or .cs")
    if path.lower().endswith(_PROJECT_SUFFIXES):
        raise Error(f"{path} needs MSBuild\n  help: run `dotnet build` on it, and pass the resulting .dll")
    if _is_elf_file(path):
        has_assembly = os.path.isfile(f"{path}.dll")
        hint = (
            f"name {path}.dll, which it starts"
            if has_assembly
            else "a .NET program must not be published as a single file"
        )
        raise Error(f"{path} is a native Linux binary\n  help: {hint}")
    return resolve_real_path(path)


def _is_elf_file(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # The next reader reports the error.
        return file.read(4) == b"\x7fELF"
    return False


def _select_newest_assemblies(layers: list[Assets]) -> dict[str, AssemblyFile]:
    """Return the newest file for each assembly name in `layers`.

    For equal versions, the file of the later layer, which is nearer to CoreLib, is selected.
    """
    newest: dict[str, AssemblyFile] = {}
    for layer in layers:
        for name, file in layer.assemblies.items():
            if name not in newest or not newest[name].is_newer_than(file):
                newest[name] = file
    return newest


def _format_directory_list(directories: Iterable[str]) -> str:
    return "".join(os.path.join(directory, "") + os.pathsep for directory in _deduplicate_paths(directories))


def _deduplicate_paths(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paths))
