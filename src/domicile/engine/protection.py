"""Configures a domain's deny list, and installs its access checker once it has any untrusted code."""

from collections.abc import Iterable
from typing import Any

from domicile.compiler.protection.access_checks import validate_denied_methods
from domicile.corelib.protection.access_checks import check_access
from domicile.engine.driver import Engine
from domicile.engine.records import view_struct
from domicile.errors import Error
from domicile.native.context import Program
from domicile.native.declarations import get_declaration
from domicile.native.symbols import SymbolKind, get_native_symbol
from domicile.shim.application import Application
from domicile.typesystem.load_contexts import get_module_id
from domicile.typesystem.system import TypeSystem


def get_protection_fields(application: Application, system: TypeSystem) -> dict[str, Any]:
    """Return the fields of a `Program` that configure host protection for `application`."""
    if not application.deny and all(application.trust.values()):
        return {}
    validate_denied_methods(system)
    return {"access_checker": get_native_symbol(get_declaration(check_access)), "denied": sorted(application.deny)}


def install_access_checker(engine: Engine) -> None:
    view_struct(Program, engine.region.resolve_symbol(SymbolKind.STATE + "program"))["access_checker"] = (
        engine.link_native_function(check_access)
    )


def revoke_trust(engine: Engine, names: Iterable[str], libraries: dict[str, str]) -> None:
    """Mark the assemblies `names` as untrusted in the running domain of `engine`.

    A dependency that is already in use is shared, and stays trusted. If one of `libraries` is in use, raise `Error`.
    """
    context = engine.system.default_context
    trusted = [name for name in sorted(names) if context.trust.get(name, context.is_trusted)]
    in_use = {
        name for name in trusted if any(f"{{{get_module_id(name)}}}" in symbol for symbol in engine.image.offsets)
    }
    if conflicts := in_use & libraries.keys():
        raise Error(
            f"cannot load {libraries[min(conflicts)]} without trust: this domain already uses it with trust\n"
            "  help: load it before the other libraries in its directory, or in another Domain"
        )
    if trusted:
        context.update_trust({name: False for name in trusted if name not in in_use})
        install_access_checker(engine)
