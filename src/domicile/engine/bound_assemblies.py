"""Finds the assemblies that a running domain depends on, which a library that is loaded later cannot replace."""

from collections.abc import Iterable
from contextlib import suppress

from domicile.engine.units.cache_keys import get_symbol_module_ids
from domicile.errors import Error
from domicile.typesystem.system import TypeSystem


def find_bound_assemblies(system: TypeSystem, linked_symbols: Iterable[str]) -> set[str]:
    """Return the names of the startup assemblies whose files can no longer be replaced, given `linked_symbols`.

    The result contains each assembly that is linked or has resolved types, and every assembly that it references, since
    referenced code may be inlined.
    """
    context = system.default_context
    module_ids = {module_id for symbol in linked_symbols for module_id in get_symbol_module_ids(symbol)}
    pending = list(map(system.get_assembly_name, module_ids))
    pending += (name for name, module in context.loaded.items() if module.has_resolved_types)
    for module in system.dynamic_assemblies.values():
        pending += (reference.name.lower() for reference in module.file.references)
    names = set()
    while pending:
        if (name := pending.pop()) in context.paths and name not in names:
            names.add(name)
            with suppress(Error):  # A corrupt file references nothing.
                pending += (reference.name.lower() for reference in context.open_file(name).references)
    return names
