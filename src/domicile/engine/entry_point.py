"""Finds an application's entry point, and builds the `Program` record for the runtime."""

import os
from typing import Any

from domicile.corelib.loading.unload_diagnostics import explain_unloads
from domicile.engine.protection import get_protection_fields
from domicile.errors import Error
from domicile.linker.data import Record, build_data_unit
from domicile.linker.units import Unit
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import THIS_ASSEMBLY, Table, table_of
from domicile.native.context import Program
from domicile.native.declarations import get_declaration
from domicile.native.symbols import get_native_symbol
from domicile.shim.application import Application
from domicile.shim.deps import get_simple_name
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.system import TypeSystem


def load_main_assembly(application: Application, system: TypeSystem) -> Module:
    module = system.default_context.load(get_simple_name(application.entry))
    assert module
    framework = system.corelib.file.name.version
    for reference in module.file.references:
        if reference.name == "System.Runtime" and reference.version[0] > framework[0]:
            raise Error(
                f"{application.entry} needs .NET {reference.version[0]}, and Domicile runs on .NET {framework[0]}\n"
                f"  help: build it for net{framework[0]}.0"
            )
    return module


def get_entry_point(module: Module) -> Method:
    """Return the validated entry point of `module` (ECMA-335 II.15.4.1.2)."""
    token, path = module.file.pe.entry_point, module.file.path
    if table_of(token) != Table.METHOD_DEF:
        raise Error(f"{path} has no Main method: it is a library\n  help: run the program that references it")
    if module.file.attribute(THIS_ASSEMBLY, "System.Runtime.CompilerServices.ReferenceAssemblyAttribute") is not None:
        raise Error(
            f"{path} is a reference assembly, which has no code\n  help: run the one that the build put in bin/"
        )
    main = module.resolve_method(token)
    strings = module.system.get_primitive_type(E.STRING).vector
    has_valid_signature = main.signature.parameters in ((), (strings,)) and main.signature.result.element in (
        E.VOID,
        E.I4,
        E.U4,
    )
    if not has_valid_signature or not main.is_static or main.is_open:
        raise Error(
            f"{path} declares {main} as its Main method, which does not have the signature of one: "
            + (
                "an entry point must be static and not generic, "
                f"but it is {'generic' if main.is_static else 'an instance method'}"
                if has_valid_signature
                else "expected the parameters () or (string[]), and the return type void, int or uint; "
                f"got ({', '.join(map(str, main.signature.parameters))}) and {main.signature.result}"
            )
        )
    return main


def build_program_record(application: Application, *, main: Method | None = None, **fields: Any) -> Record:
    """Return the `Program` with the paths and properties of `application`, the entry point `main`, and `fields`."""
    return Record(
        Program,
        main=main,
        returns_code=bool(main and not main.signature.result.is_void),
        path=application.entry,
        property_names=list(application.properties),
        property_values=list(application.properties.values()),
        native_directories=[os.fsencode(directory) for directory in application.native_directories],
        satellite_directories=[*application.resource_roots, *application.app_paths],
        app_paths=list(application.app_paths),
        **fields,
    )


def build_program_unit(application: Application, system: TypeSystem, *, explains_unloads: bool = False) -> Unit:
    """Return the `Program` unit that runs the `Main` method of `application` under the JIT.

    If `explains_unloads` is true, the program calls `explain_unloads` before it exits.
    """
    module = load_main_assembly(application, system)
    return build_data_unit(
        build_program_record(
            application,
            main=get_entry_point(module),
            assembly=module,
            before_exit=get_native_symbol(get_declaration(explain_unloads)) if explains_unloads else None,
            **get_protection_fields(application, system),
        )
    )
