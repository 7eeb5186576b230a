"""The probing rules: where the host searches for the assets of a deps.json, and which runtime identifiers it
selects.
"""

import os
from dataclasses import dataclass, field
lazy import platform

from domicile.shim.directories import list_directory
from domicile.shim.json_config import read_document
from domicile.shim.runtimeconfig import RuntimeConfig
from domicile.shim.versions import Version
lazy from domicile.shim.frameworks import Framework

ARCHITECTURE = "x64"
PORTABLE_RIDS = ("linux-x64", "linux", "unix-x64", "unix", "any")
OS_RELEASE_FILES = ("/etc/os-release", "/usr/lib/os-release")

_DEFAULT_SERVICING_ROOT = "/opt/coreservicing"
_MAJOR_VERSION_DISTRIBUTIONS = ("rhel", "rocky")  # Their RIDs omit the minor version.


def get_default_rids() -> tuple[str, ...]:
    """Return the runtime identifiers (RIDs) that apply without the RID graph, in order of preference."""
    override = os.environ.get("DOTNET_RUNTIME_ID")
    return (override, *PORTABLE_RIDS) if override else PORTABLE_RIDS


@dataclass(frozen=True)
class Probing:
    package_directories: tuple[str, ...] = ()
    """The shared stores, then `additionalProbingPaths`. They are searched after the application's directory."""
    servicing_directory: str | None = None
    """It is searched first, for the packages that are marked `serviceable`."""
    rids: tuple[str, ...] = field(default_factory=get_default_rids)


def configure_probing(config: RuntimeConfig, core_framework: Framework, inputs: list[str]) -> Probing:
    """Return the probing rules that `config`, the environment and the installation of `core_framework` specify.

    Each path consulted is appended to `inputs`.
    """
    target_directory = os.path.join(ARCHITECTURE, config.target_framework)
    dotnet_root = os.path.normpath(os.path.join(core_framework.directory, "../../.."))
    stores = [*split_path_list(os.environ.get("DOTNET_SHARED_STORE", "")), os.path.join(dotnet_root, "store")]
    directories = [os.path.join(store, target_directory) for store in stores if config.target_framework]
    directories += (path.replace("|arch|/|tfm|", target_directory, 1) for path in config.probing_paths)
    servicing_roots = [*filter(None, [os.environ.get("CORE_SERVICING")]), _DEFAULT_SERVICING_ROOT]
    inputs += (*directories, *servicing_roots)
    uses_rid_graph = config.properties.get("System.Runtime.Loader.UseRidGraph", "").lower() == "true"
    return Probing(
        tuple(filter(os.path.isdir, directories)),
        next((os.path.join(root, "pkgs") for root in servicing_roots if os.path.isdir(root)), None),
        _read_graph_rids(core_framework, inputs) if uses_rid_graph else get_default_rids(),
    )


def find_additional_deps_files(frameworks: list[Framework], inputs: list[str]) -> list[str]:
    """Return the existing deps.json files that DOTNET_ADDITIONAL_DEPS names for `frameworks`.

    Each path consulted is appended to `inputs`.
    """
    deps_files: list[str] = []
    for path in split_path_list(os.environ.get("DOTNET_ADDITIONAL_DEPS", "")):
        if path.endswith(".deps.json"):
            deps_files.append(path)
        else:
            deps_files += (file for framework in frameworks for file in _find_versioned_deps(path, framework, inputs))
    inputs += deps_files
    return list(filter(os.path.isfile, deps_files))


def split_path_list(path_list: str) -> list[str]:
    return [path for path in path_list.split(os.pathsep) if path]


def _find_versioned_deps(root: str, framework: Framework, inputs: list[str]) -> list[str]:
    """Return the files `root/shared/NAME/VERSION/*.deps.json` that apply to `framework`.

    VERSION is the highest patch version that does not exceed the version of `framework`. Each directory consulted is
    appended to `inputs`.
    """
    inputs.append(parent_directory := os.path.join(root, "shared", framework.name))
    maximum = Version.try_parse(framework.version)
    assert maximum
    versions = filter(None, map(Version.try_parse, list_directory(parent_directory)))
    compatible_versions = [version for version in versions if version.series == maximum.series and version <= maximum]
    if not compatible_versions:
        return []
    inputs.append(directory := os.path.join(parent_directory, str(max(compatible_versions))))
    return [os.path.join(directory, name) for name in list_directory(directory) if name.endswith(".deps.json")]


def _read_graph_rids(core_framework: Framework, inputs: list[str]) -> tuple[str, ...]:
    """Return this machine's RID and its fallbacks, from the `runtimes` graph in the deps.json of `core_framework`.

    The paths of the OS release files are appended to `inputs`.
    """
    document = read_document(core_framework.deps_file)
    if document is None:
        return get_default_rids()
    graph = document.get_section("runtimes")
    inputs += OS_RELEASE_FILES
    rid = os.environ.get("DOTNET_RUNTIME_ID") or _read_distribution_rid()
    if rid not in graph.members:
        rid = PORTABLE_RIDS[0]
    return rid, *graph.get_array(rid, str)


def _read_distribution_rid() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return PORTABLE_RIDS[0]
    name, version = release["ID"], release.get("VERSION_ID", "")
    if name in _MAJOR_VERSION_DISTRIBUTIONS:
        version = version.partition(".")[0]
    return f"{name}.{version}-{ARCHITECTURE}" if version else f"{name}-{ARCHITECTURE}"
