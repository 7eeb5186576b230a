"""Lookup of whether an external type is a class or a value type, for IL text that omits the keyword.

Mono's `ikdasm` omits `class` and `valuetype` for every type of an assembly that it has not loaded.
"""

import os
from functools import cache, cached_property

from domicile.metadata import AssemblyFile, schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, table_of
lazy from domicile.shim.frameworks import find_installed_frameworks

_MAX_FORWARDS = 8


class ExternalTypeLookup:
    def __init__(self, directory: str) -> None:
        self._source_directory = directory
        self._open_assembly = cache(self._find_assembly)
        self.find_type_kind = cache(self._read_type_kind)

    @cached_property
    def _search_directories(self) -> list[str]:
        return [self._source_directory, *(framework.directory for framework in reversed(find_installed_frameworks()))]

    def _find_assembly(self, assembly: str) -> AssemblyFile | None:
        paths = (os.path.join(directory, f"{assembly}.dll") for directory in self._search_directories)
        return next(map(AssemblyFile.open, filter(os.path.isfile, paths)), None)

    def _read_type_kind(self, assembly: str, nesting: tuple[str, ...]) -> E | None:
        """Return CLASS or VALUETYPE for the type `nesting` of `assembly`, or None if no search directory defines it."""
        name = "+".join(nesting)
        for _ in range(_MAX_FORWARDS):
            if not (file := self._open_assembly(assembly)):
                break
            if token := file.types.get(name):
                base = file.tables[schema.TypeDefRow][token].extends
                is_value = file.type_name(base) in ("System.ValueType", "System.Enum")
                return E.VALUETYPE if is_value and name != "System.Enum" else E.CLASS
            exports = file.tables[schema.ExportedTypeRow]
            forwarder = next((row for row in exports if qualify_name(row.namespace, row.name) == nesting[0]), None)
            if not forwarder or table_of(forwarder.implementation) != Table.ASSEMBLY_REF:
                break
            assembly = file.tables[schema.AssemblyRefRow][forwarder.implementation].name
        return None
