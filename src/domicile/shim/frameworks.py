"""Finds the installed shared frameworks, and selects those that an application runs on."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
lazy import ctypes

from domicile.errors import Error
from domicile.shim import fetch
from domicile.shim.directories import list_directory
from domicile.shim.runtimeconfig import read_runtime_config
from domicile.shim.versions import SUPPORTED_SERIES, FrameworkReference, Version, rank_versions

CORE_FRAMEWORK = "Microsoft.NETCore.App"
REGISTERED_ROOT_FILES = ("/etc/dotnet/install_location_x64", "/etc/dotnet/install_location")
DEFAULT_ROOTS = ("/usr/share/dotnet", "/usr/lib/dotnet", "/usr/lib64/dotnet", "/usr/local/share/dotnet", "~/.dotnet")


class MissingFramework(Error):
    """No framework that Domicile can run satisfies the application."""


@dataclass(frozen=True)
class Framework:
    name: str
    version: str
    directory: str

    @property
    def deps_file(self) -> str:
        return os.path.join(self.directory, f"{self.name}.deps.json")

    @property
    def config_file(self) -> str:
        return os.path.join(self.directory, f"{self.name}.runtimeconfig.json")

    def load_cxx_library(self) -> None:
        """Load the libstdc++ of this framework's conda environment, if the framework was installed by conda.

        A process uses the first libstdc++ that it loads, and conda's ICU fails with an older version.
        """
        prefix, separator, _ = self.directory.rpartition(f"/{fetch.ROOT_IN_PREFIX}/shared/")
        if separator and os.path.isdir(f"{prefix}/conda-meta"):
            with suppress(OSError):  # After such an error, ICU does not use it either.
                ctypes.CDLL(f"{prefix}/lib/libstdc++.so.6")


def find_dotnet_roots(inputs: list[str]) -> Iterator[str]:
    """Yield the candidate .NET installation directories in order of preference.

    Each path consulted is appended to `inputs`.
    """
    seen = set()
    for root in filter(None, _iterate_candidate_roots(inputs)):
        if (real := os.path.realpath(root)) not in seen:
            seen.add(real)
            yield os.path.abspath(root)


def _iterate_candidate_roots(inputs: list[str]) -> Iterator[str | None]:
    yield os.environ.get("DOTNET_ROOT_X64")
    yield os.environ.get("DOTNET_ROOT")
    for prefix in filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix)):
        yield os.path.join(prefix, fetch.ROOT_IN_PREFIX)
    for directory in filter(os.path.isabs, os.get_exec_path()):
        inputs.append(launcher := os.path.join(directory, "dotnet"))
        if os.path.isfile(launcher):
            yield os.path.dirname(os.path.realpath(launcher))
    for path in REGISTERED_ROOT_FILES:
        inputs.append(path)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                registered = os.fsdecode(file.readline().strip())
            yield registered
    yield from map(os.path.expanduser, DEFAULT_ROOTS)
    yield fetch.RUNTIME.root
    yield fetch.SDK.root


def find_framework_versions(root: str, name: str, inputs: list[str]) -> dict[Version, Framework]:
    """Return the versions of the framework `name` under `root`, and append each path consulted to `inputs`.

    As in `dotnet`, versions without a deps.json are skipped.
    """
    inputs.append(parent := os.path.join(root, "shared", name))
    frameworks = {}
    for version_name in list_directory(parent):
        framework = Framework(name, version_name, os.path.join(parent, version_name))
        if version := Version.try_parse(version_name):
            inputs.append(framework.deps_file)
            if os.path.isfile(framework.deps_file):
                frameworks[version] = framework
    return frameworks


def find_installed_frameworks() -> list[Framework]:
    """Return every version of every framework in every .NET root."""
    return [
        framework
        for root in find_dotnet_roots([])
        for name in list_directory(os.path.join(root, "shared"))
        for _, framework in sorted(find_framework_versions(root, name, []).items())
    ]


def find_matching_frameworks(requests: list[FrameworkReference], inputs: list[str]) -> Iterator[Framework]:
    """Yield the installed frameworks that satisfy all `requests`, in order of preference.

    All `requests` must name the same framework. Each path consulted is appended to `inputs`.
    """
    for root in find_dotnet_roots(inputs):
        frameworks = find_framework_versions(root, requests[0].name, inputs)
        yield from (frameworks[version] for version in rank_versions(list(frameworks), requests))


def select_frameworks(
    application_name: str,
    requests: list[FrameworkReference],
    is_compatible: Callable[[Framework], bool],
    inputs: list[str],
) -> list[Framework]:
    """Return the frameworks that satisfy `requests`, each before its dependencies, so `CORE_FRAMEWORK` is last.

    `is_compatible` tests an installed core framework, and `application_name` appears in errors. Each path consulted is
    appended to `inputs`.
    """
    requests = list(requests)
    chosen: dict[str, Framework] = {}
    for request in requests:  # Each selected framework appends its own references.
        _check_series(application_name, request)
        if request.name != CORE_FRAMEWORK and request.name not in chosen:
            same_name_requests = [other for other in requests if other.name == request.name]
            framework = next(find_matching_frameworks(same_name_requests, inputs), None)
            if framework is None:
                raise _make_missing_framework_error(application_name, same_name_requests)
            chosen[request.name] = framework
            inputs.append(framework.config_file)
            requests += read_runtime_config(framework.config_file).framework_references
    for_core = [request for request in requests if request.name == CORE_FRAMEWORK] or [
        FrameworkReference(CORE_FRAMEWORK)
    ]
    return [*chosen.values(), _select_core_framework(application_name, for_core, is_compatible, inputs)]


def _select_core_framework(
    application_name: str,
    requests: list[FrameworkReference],
    is_compatible: Callable[[Framework], bool],
    inputs: list[str],
) -> Framework:
    tested = fetch.RUNTIME.version
    for framework in find_matching_frameworks(requests, inputs):
        if framework.version == tested or is_compatible(framework):
            return framework
    version = Version.try_parse(tested)
    if version is None or not rank_versions([version], requests):
        raise _make_missing_framework_error(application_name, requests)
    fetched = find_framework_versions(fetch.fetch_package(fetch.RUNTIME), CORE_FRAMEWORK, inputs)
    if version not in fetched:
        raise MissingFramework(
            f"the fetched framework is damaged: it has no {CORE_FRAMEWORK} {version}\n"
            f"  help: delete {fetch.RUNTIME.prefix} and try again"
        )
    return fetched[version]


def _check_series(application_name: str, request: FrameworkReference) -> None:
    if request.version and request.version.series > SUPPORTED_SERIES:
        series = "{}.{}".format(*SUPPORTED_SERIES)
        raise MissingFramework(
            f"{application_name} needs {request}, which is newer than the .NET {series} that Domicile runs\n"
            f"  help: build it for net{series} or earlier"
        )


def _make_missing_framework_error(application_name: str, requests: list[FrameworkReference]) -> MissingFramework:
    name = requests[0].name
    installed_versions = sorted(
        {framework.version for framework in find_installed_frameworks() if framework.name == name}
    )
    return MissingFramework(
        f"{application_name} needs {' and '.join(dict.fromkeys(map(str, requests)))}, and no installed version is "
        f"compatible\n"
        f"  found  {', '.join(installed_versions) or 'none'}\n"
        f"  help: install {name} for .NET {SUPPORTED_SERIES[0]}, and set DOTNET_ROOT to its directory"
    )
