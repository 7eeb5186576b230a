"""Resolves an embedded domain's libraries to an `Application`, and decides which of its assemblies are untrusted."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from domicile.errors import Error
from domicile.host.settings import Settings
from domicile.metadata import AssemblyFile
from domicile.shim.application import Application, resolve_libraries
from domicile.shim.deps import Assets, read_assets
lazy from domicile.host.programs.jit_launch import satisfies_corelib_contract

_EXTENSION_PACKAGES = ("domicile.bridge.native", "domicile.bridge.generator")


def resolve_application(settings: Settings, libraries: dict[str, str]) -> Application:
    application = resolve_libraries(
        libraries,
        settings.framework,
        settings.properties,
        satisfies_corelib_contract,
        finds_dependencies=settings.finds_dependencies,
        untrusted=settings.untrusted,
    )
    if settings.untrusted:
        application = _mark_untrusted_assemblies(application, libraries, settings.untrusted)
    return dataclasses.replace(application.with_deny_list(settings.deny), extensions=_EXTENSION_PACKAGES)


def read_library_assets(path: str) -> Assets:
    return read_assets(f"{os.path.splitext(path)[0]}.deps.json")


def compute_reference_closure(
    application: Application, root_names: Iterable[str], should_include: Callable[[str], bool]
) -> list[str]:
    """Return `root_names` and their transitive non-framework references in `application`.

    A reference is followed only if `should_include` accepts its name.
    """
    names, application_names = list(root_names), application.assemblies.keys() - application.framework_assemblies
    for name in names:  # The list is also the work queue.
        with suppress(Error):  # A corrupt file fails only the code that uses it.
            referenced_names = {
                reference.name.lower() for reference in AssemblyFile.open(application.assemblies[name]).references
            }
            names += sorted(filter(should_include, referenced_names & application_names - set(names)))
    return names


def _mark_untrusted_assemblies(
    application: Application, libraries: dict[str, str], untrusted: Collection[str]
) -> Application:
    """Return `application` with the `libraries` named in `untrusted`, and their assets, marked as untrusted.

    An assembly stays trusted if a trusted library both includes and references that assembly.
    """
    untrusted_assets = {name: read_library_assets(path) for name, path in libraries.items() if name in untrusted}
    trusted_assets = {name: read_library_assets(path) for name, path in libraries.items() if name not in untrusted}
    trusted_paths = {file.path for assets in trusted_assets.values() for file in assets.assemblies.values()}
    shared = compute_reference_closure(
        application,
        trusted_assets,
        lambda name: name not in untrusted_assets and application.assemblies[name] in trusted_paths,
    )
    untrusted_names = {*untrusted_assets, *[name for assets in untrusted_assets.values() for name in assets.assemblies]}
    private = untrusted_names & application.assemblies.keys() - application.framework_assemblies - set(shared)
    untrusted_directories = {
        directory for assets in untrusted_assets.values() for directory in assets.native_directories
    }
    untrusted_directories -= {
        directory for assets in trusted_assets.values() for directory in assets.native_directories
    }
    return dataclasses.replace(
        application,
        trust=dict.fromkeys(sorted(private), False),
        native_directories=tuple(
            native_directory
            for native_directory in application.native_directories
            if native_directory not in untrusted_directories
        ),
    )
