"""Reads deps.json: the assemblies, native libraries and satellite assemblies of an application or a framework."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from domicile.shim.directories import list_directory
from domicile.shim.file_stamps import is_tracked_by_directory
from domicile.shim.json_config import Section, read_document
from domicile.shim.probing import Probing

PLACEHOLDER = "_._"


@dataclass(frozen=True)
class AssemblyFile:
    path: str
    assembly_version: tuple[int, ...] = ()
    file_version: tuple[int, ...] = ()

    def is_newer_than(self, other: AssemblyFile) -> bool:
        return (self.assembly_version, self.file_version) > (other.assembly_version, other.file_version)


@dataclass
class Assets:
    assemblies: dict[str, AssemblyFile] = field(default_factory=dict)
    native_directories: list[str] = field(default_factory=list)
    resource_roots: list[str] = field(default_factory=list)
    searched_paths: list[str] = field(default_factory=list)
    """The directories and files that determined the other fields."""

    def add_assembly(self, file: AssemblyFile) -> None:
        """Add the assembly `file`, unless these assets already include a newer assembly of the same name."""
        existing_file = self.assemblies.get(name := get_simple_name(file.path))
        if existing_file is None or not existing_file.is_newer_than(file):
            self.assemblies[name] = file

    def add_directories(self, other: Assets) -> None:
        """Append the directories and searched paths of `other`, but not its assemblies."""
        self.native_directories += other.native_directories
        self.resource_roots += other.resource_roots
        self.searched_paths += other.searched_paths


def get_simple_name(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].lower()


def read_assets(deps_file: str, probing: Probing | None = None, base_directory: str | None = None) -> Assets:
    """Return the assets that `deps_file` lists, or all assets in its directory if `deps_file` does not exist.

    A listed file that is absent is omitted: as on `dotnet`, only the code that needs the file fails. `probing` gives
    the rules for locating the files of packages. `base_directory` replaces the directory of `deps_file` as the location
    of the application's files.
    """
    directory = base_directory or os.path.dirname(deps_file)
    document = read_document(deps_file)
    if document is None:
        return list_directory_assets(directory)
    locator = _AssetLocator(directory, probing or Probing())
    assets = Assets()
    packages = document.get_section("libraries")
    for name, library in _get_runtime_target(document).get_child_sections().items():
        # A self-contained application's class library must not replace the selected framework.
        if name.startswith("runtimepack."):
            continue
        description = packages.get_section(name)
        package = _Package(description.get_value("path", name.lower()), description.get_value("serviceable", False))
        for path, asset in locator.find_assets(library, package, "runtime"):
            assets.add_assembly(
                AssemblyFile(
                    path, _parse_asset_version(asset, "assemblyVersion"), _parse_asset_version(asset, "fileVersion")
                )
            )
        assets.native_directories += (
            os.path.dirname(path) for path, _ in locator.find_assets(library, package, "native")
        )
        satellites = locator.find_assets(library, package, "resources")
        assets.resource_roots += (os.path.dirname(os.path.dirname(path)) for path, _ in satellites)
    assets.searched_paths += [*locator.listings, *locator.tracked_files]
    return assets


def list_directory_assets(directory: str) -> Assets:
    assemblies: dict[str, AssemblyFile] = {}
    for name in list_directory(directory):
        path = os.path.join(directory, name)
        # Sorted order puts a .dll before the .exe of the same name, which is its native launcher.
        if name.lower().endswith((".dll", ".exe")) and os.path.isfile(path):
            assemblies.setdefault(get_simple_name(name), AssemblyFile(path))
    return Assets(assemblies, [directory], [directory], [directory])


def _get_runtime_target(document: Section) -> Section:
    target = document.members.get("runtimeTarget")
    name = target if isinstance(target, str) else document.get_section("runtimeTarget").get_value("name", "")
    return document.get_section("targets").get_section(name)


def _parse_asset_version(asset: Section, key: str) -> tuple[int, ...]:
    parts = asset.get_value(key, "").split(".")
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 10 for part in parts) else ()


class _Package(NamedTuple):
    path: str  # Relative to a package directory.
    is_serviceable: bool


class _AssetLocator:
    """Finds a library's assets in the application's directory, or else in the package directories."""

    def __init__(self, directory: str, probing: Probing) -> None:
        self.directory = directory
        self.probing = probing
        self.listings: dict[str, frozenset[str]] = {}
        self.tracked_files: list[str] = []  # Files whose changes the directory listings would not reveal.

    def find_assets(self, library: Section, package: _Package, kind: str) -> Iterator[tuple[str, Section]]:
        for listed_path, asset in _select_listed_assets(library, kind, self.probing.rids).items():
            package_path = listed_path.replace("\\", "/")
            if os.path.basename(package_path) != PLACEHOLDER and (
                path := self._locate_asset(package, package_path, asset, kind)
            ):
                yield path, asset

    def _locate_asset(self, package: _Package, package_path: str, asset: Section, kind: str) -> str | None:
        path_in_store = os.path.join(package.path, package_path)
        candidates = [(self.directory, _get_local_path(package_path, asset, kind))]
        candidates += ((directory, path_in_store) for directory in self.probing.package_directories)
        if package.is_serviceable and self.probing.servicing_directory:
            candidates.insert(0, (self.probing.servicing_directory, path_in_store))
        for directory, relative_path in candidates:
            path = os.path.join(directory, relative_path)
            if not is_tracked_by_directory(path):
                self.tracked_files.append(path)
            if not self._file_exists(path):
                continue
            if directory == self.directory:
                return os.path.abspath(path)
            self.tracked_files.append(path)  # A symbolic link or the working directory may make it another file.
            return os.path.abspath(os.path.join(os.path.realpath(directory), relative_path))
        return None

    def _file_exists(self, path: str) -> bool:
        directory, name = os.path.split(os.path.normpath(path))
        if (directory := directory or os.curdir) not in self.listings:
            self.listings[directory] = frozenset(list_directory(directory))
        return name in self.listings[directory]


def _select_listed_assets(library: Section, kind: str, rids: tuple[str, ...]) -> dict[str, Section]:
    """Return the `kind` assets of `library` for the first matching RID in `rids`, or else the portable assets."""
    specific = library.get_section("runtimeTargets").get_child_sections()
    for identifier in rids:
        chosen = {
            path: asset
            for path, asset in specific.items()
            if asset.get_value("rid", "") == identifier and asset.get_value("assetType", "").lower() == kind
        }
        if chosen:
            return chosen
    return library.get_section(kind).get_child_sections()


def _get_local_path(package_path: str, asset: Section, kind: str) -> str:
    """Return the path of `asset` in the build output, relative to the application's directory.

    `package_path` is the asset's path in the package. If `kind` is "resources", the culture directory is kept.
    """
    if declared_path := asset.get_value("localPath", ""):
        return declared_path.replace("\\", "/")
    if "rid" in asset.members:
        return package_path
    culture_and_name = package_path.split("/")[-2:]
    return "/".join(culture_and_name) if kind == "resources" else culture_and_name[-1]
