"""Finds and validates the methods that a library exports."""

from domicile.aot.output.header import is_c_name
from domicile.aot.reachability.metadata_levels import get_type_definitions
from domicile.compiler.interop import prototypes
from domicile.errors import Error
from domicile.metadata.custom_attribute import read_named_arguments
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module

_ATTRIBUTE = "System.Runtime.InteropServices.UnmanagedCallersOnlyAttribute"


def find_exports(module: Module) -> dict[str, Method]:
    exports: dict[str, Method] = {}
    for method in (method for type_ in get_type_definitions(module) for method in type_.methods):
        name = _read_export_name(method)
        if name is None:
            continue
        if name in exports:
            raise Error(f"each EntryPoint must be unique, but {exports[name]} and {method} are both exported as {name}")
        if not is_c_name(name):
            raise Error(f"{method} is exported as {name!r}, which is not a valid C identifier")
        try:
            if not method.is_static or method.is_open:
                raise LoadError(
                    "the method must be static and not generic, but it is "
                    f"{'generic' if method.is_static else 'an instance method'}"
                )
            prototypes.build_entry_point_prototype(method)
        except LoadError as error:
            raise Error(f"{method} cannot be exported: {error}") from None
        exports[name] = method
    if not exports:
        raise Error(
            f"{module.file.path} exports nothing: no method has an UnmanagedCallersOnly EntryPoint\n"
            '  help: mark static methods with [UnmanagedCallersOnly(EntryPoint = "name")]'
        )
    return exports


def _read_export_name(method: Method) -> str | None:
    """Return the `EntryPoint` of the `UnmanagedCallersOnly` attribute of `method`, or None."""
    name = read_named_arguments(method.find_attribute(_ATTRIBUTE) or b"").get("EntryPoint")
    return name if isinstance(name, str) else None
