"""Verification of the libraries that are loaded with `trusted=False`."""

import os
from hashlib import sha256

from domicile.host.library_resolution import compute_reference_closure, read_library_assets, resolve_application
from domicile.host.settings import Settings
from domicile.shim.directories import build_directory_once, find_cache_directory
from domicile.shim.file_stamps import read_file_stamp
from domicile.shim.images import compute_image_key
lazy from domicile.typesystem.system import TypeSystem
lazy from domicile.verifier.verification import require_verifiable


def verify_library(settings: Settings, libraries: dict[str, str], name: str) -> None:
    """Verify the library `name` of `libraries` and its private dependencies, as resolved under `settings`.

    This raises `VerificationError` at load time. Success is cached, so that a warm start need not load the verifier.
    """

    def run_verifier(staging_directory: str) -> None:
        application = resolve_application(settings, libraries)
        context = TypeSystem(application.assemblies, application.framework_assemblies).default_context
        context.update_trust(application.trust)
        private = compute_reference_closure(
            application, application.trust.keys() & {name}, application.trust.__contains__
        )
        require_verifiable(filter(None, map(context.load, private)))

    paths = [*libraries.values(), *[file.path for file in read_library_assets(libraries[name]).assemblies.values()]]
    key = sha256(compute_image_key(repr((settings, libraries, name, [*map(read_file_stamp, paths)])))).hexdigest()[:32]
    if cache_directory := find_cache_directory():
        build_directory_once(os.path.join(cache_directory, "verified", key), run_verifier)
    else:
        run_verifier("")
