"""Checks that a framework has every name that Domicile binds, and every layout that it mirrors."""

import os
from collections.abc import Iterator

from domicile.compiler.intrinsic_registry import INTRINSICS
from domicile.engine.handlers.thread_pool import COMPLETION_TYPES
from domicile.engine.registry import load_registrations
from domicile.errors import Error
from domicile.metadata import AssemblyFile, schema
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY
from domicile.native.objects import ArrayHeader, AuxiliaryData, MethodTable, StringHeader, TypeDesc, TypeObject
from domicile.typesystem.layout import get_field_offset
from domicile.typesystem.system import TypeSystem

_WORK_ITEM_INTERFACE = "System.Threading.IThreadPoolWorkItem"
_SERVICES = "System.Runtime.CompilerServices"
# For each native struct: the CoreLib type that reads it, and that type's name for each field.
_MIRRORED_LAYOUTS: dict[type, tuple[str, dict[str, str]]] = {
    MethodTable: (
        f"{_SERVICES}.MethodTable",
        {
            "flags": "Flags",
            "base_size": "BaseSize",
            "interface_count": "InterfaceCount",
            "parent": "ParentMethodTable",
            "auxiliary": "AuxiliaryData",
            "item": "ElementType",
            "interfaces": "InterfaceMap",
        },
    ),
    AuxiliaryData: (
        f"{_SERVICES}.MethodTableAuxiliaryData",
        {"flags": "Flags", "type_object": "ExposedClassObjectRaw"},
    ),
    TypeDesc: (f"{_SERVICES}.TypeDesc", {"exposed_object": "_exposedClassObject"}),
    TypeObject: ("System.RuntimeType", {"keep_alive": "m_keepalive", "cache": "m_cache", "handle": "m_handle"}),
    ArrayHeader: (f"{_SERVICES}.RawArrayData", {"length": "Length", "bounds": "Data"}),
    StringHeader: ("System.String", {"length": "_stringLength", "chars": "_firstChar"}),
}


def find_violations(system: TypeSystem) -> Iterator[str]:
    load_registrations()
    entry_points = set(system.corelib.tables[schema.ImplMapRow].column("import_name"))
    for name in [*INTRINSICS, *REGISTRY.implementations]:
        owner, separator, selector = name.partition("::")
        try:
            if separator:
                exists = any(
                    method.matches_selector(selector)
                    for method in system.get_core_type(owner).get_methods_by_name(selector.split("(")[0])
                )
            else:
                exists = name.endswith(".*") or name in entry_points
        except Error:
            exists = False
        if not exists:
            yield f"CoreLib has no {name}"
    for declaration in REGISTRY.functions.values():
        try:
            if declaration.target:
                system.get_core_method(declaration.target)
        except Error as error:
            yield str(error)
    yield from _find_field_violations(system)
    yield from _find_completion_violations(os.path.dirname(system.corelib.file.path))


def _find_completion_violations(framework_directory: str) -> Iterator[str]:
    """Yield a violation for each `io` source whose prefix matches no work item type in `framework_directory`."""
    for assembly_name, prefix in COMPLETION_TYPES.values():
        if not os.path.exists(path := os.path.join(framework_directory, f"{assembly_name}.dll")):
            continue  # A trimmed framework has no such completions.
        try:
            file = AssemblyFile.open(path)
            if not any(
                row.interface not in file.tables[schema.TypeSpecRow].tokens
                and file.full_name(row.interface) == _WORK_ITEM_INTERFACE
                and file.full_name(row.owner).startswith(prefix)
                for row in file.tables[schema.InterfaceImplRow]
            ):
                yield f"{assembly_name} has no work item type whose name starts with {prefix}"
        except Error as error:
            yield str(error)


def _find_field_violations(system: TypeSystem) -> Iterator[str]:
    try:
        for view, name in REGISTRY.managed_classes.items():
            for field in nt.get_declared_fields(view):
                system.get_core_type(name).get_field(field)
        for struct, (name, fields) in _MIRRORED_LAYOUTS.items():
            for native_field, corelib_field in fields.items():
                if get_field_offset(system.get_core_type(name).get_field(corelib_field)) != nt.get_member_offset(
                    struct, native_field
                ):
                    yield (
                        f"{name}::{corelib_field} is not at the expected offset "
                        f"{nt.get_member_offset(struct, native_field)}"
                    )
    except Error as error:
        yield str(error)
