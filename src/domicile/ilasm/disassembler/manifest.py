"""Disassembly of a whole module: its manifest, then its classes, then its data."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from domicile.errors import Error
from domicile.ilasm import keywords as words
from domicile.ilasm.disassembler.classes import ClassPrinter
from domicile.ilasm.literals import (
    format_byte_list,
    format_dotted_name,
    format_identifier,
    format_name_literal,
    format_qualified_name,
)
from domicile.metadata import AssemblyFile, schema
from domicile.metadata.flags import AssemblyFlags
from domicile.metadata.pdb import PortablePdb
from domicile.metadata.schema import Table, row_of, table_of


class Disassembly(NamedTuple):
    text: str
    resources: dict[str, bytes]  # The embedded resources, by the relative path under which the text references them.


def disassemble(
    file: AssemblyFile,
    *,
    method: str | None = None,
    source: bool = False,
    remarks: Callable[[int], list[str]] | None = None,
) -> Disassembly:
    """Disassemble `file`, or only the methods that match the pattern `method`, such as `Cart::Add*`.

    With `source`, source lines and local names are read from the PDB. `remarks` maps a method's token to comment lines
    that are printed after its body.
    """
    try:
        printer = _ModulePrinter(file, PortablePdb.of(file) if source else None, remarks)
        if method is None:
            printer.print_module()
        else:
            printer.print_methods(method)
    except RecursionError:
        raise file.pe.create_format_error(
            "its types are defined in terms of themselves: a type reference is cyclic, or nested beyond the recursion "
            "limit"
        ) from None
    return Disassembly("\n".join(printer.lines).lstrip("\n") + "\n", printer.resources)


def _sanitize_file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]", "_", name)[:100]


class _ModulePrinter:
    def __init__(self, file: AssemblyFile, pdb: PortablePdb | None, remarks: Callable[[int], list[str]] | None) -> None:
        self._file = file
        self._tables = file.tables
        self._classes = ClassPrinter(file, pdb)
        if remarks:
            self._classes.remarks = remarks
        self._references = self._classes.references
        self.lines = self._classes.lines
        self.resources: dict[str, bytes] = {}

    def print_methods(self, pattern: str) -> None:
        type_pattern, _, name_pattern = pattern.replace("/", "+").rpartition("::")
        rows = self._tables[schema.MethodDefRow]
        for full_name, owner in self._file.types.items():
            if any(fnmatchcase(full_name, start + (type_pattern or "*")) for start in ("", "*[.+]")):
                for token in self._file.methods_of(owner):
                    if fnmatchcase(rows[token].name, name_pattern):
                        self._classes.print_method(owner, token, "")
        if not self.lines:
            raise Error(
                f"no method of {self._file.path} matches {pattern}; write Name or Type::Name, with * for any text"
            )

    def print_module(self) -> None:
        file, tables, add = self._file, self._tables, self.lines.append
        for token, reference in tables[schema.AssemblyRefRow].items():
            alias = self._references.get_alias(token)
            name = format_dotted_name(reference.name) + (
                f" as {alias}" if alias != format_dotted_name(reference.name) else ""
            )
            self._print_assembly(token, reference, "extern ", name, reference.public_key_or_token)
        for token, assembly in tables[schema.AssemblyRow].items():
            self._print_assembly(token, assembly, "", format_dotted_name(assembly.name), assembly.public_key)
        for name in dict.fromkeys(row.name for row in tables[schema.ModuleRefRow]):
            add(f".module extern {format_dotted_name(name)}")
        for token, file_row in tables[schema.FileRow].items():
            suffix = f" .hash = {format_byte_list(file_row.hash_value, '')}" + " .entrypoint" * (
                token == file.pe.entry_point
            )
            add(f".file {words.FILE_FLAGS.format_flags(file_row.flags)}{format_dotted_name(file_row.name)}{suffix}")
            self._classes.print_annotations(token, "")
        for token, export in tables[schema.ExportedTypeRow].items():
            name = format_qualified_name(export.namespace, export.name, nested=_is_nested(export))
            details = [self._format_implementation(export.implementation)]
            if export.type_def_id:
                details.append(f".class {export.type_def_id:#010x}")
            self._print_block(token, f".class extern {words.EXPORT_FLAGS.format_flags(export.flags)}{name}", details)
        for token, resource in tables[schema.ManifestResourceRow].items():
            self._print_resource(token, resource)
        for token, module in tables[schema.ModuleRow].items():
            add(f".module {format_dotted_name(module.name)}")
            self._classes.print_annotations(token, "")
        add(f".subsystem {file.pe.subsystem:#06x}\n.corflags {file.pe.il_flags:#010x}")
        self._classes.print_detached_attributes()
        self._print_types()
        for rva, content in file.field_data.items():
            add(f".data {self._classes.data_labels[rva]} = bytearray {format_byte_list(content, '')}")

    def _print_types(self) -> None:
        file = self._file
        for token in self._tables[schema.TypeDefRow].tokens:
            if len(file.nesting_of(token)) > 1:
                continue
            attributes = self._tables[schema.CustomAttributeRow].tokens_where("parent", token)
            if token == schema.GLOBAL_TYPE and not (attributes or file.nested_in(token)):
                self._classes.print_members(token, "")
            else:
                self._classes.print_class(token)

    def _print_block(self, token: int, heading: str, details: list[str]) -> None:
        self.lines.append(heading + "\n{")
        self._classes.print_annotations(token, "  ")
        self.lines += [*(f"  {detail}" for detail in details), "}"]

    def _print_assembly(
        self, token: int, row: schema.AssemblyRow | schema.AssemblyRefRow, extern: str, name: str, key: bytes
    ) -> None:
        details = []
        if key:
            is_token = extern and not row.flags & AssemblyFlags.PUBLIC_KEY
            details.append(f"{'.publickeytoken' if is_token else '.publickey'} = {format_byte_list(key, '  ')}")
        if isinstance(row, schema.AssemblyRow):
            details.append(f".hash algorithm {row.hash_algorithm:#010x}")
        elif row.hash_value:
            details.append(f".hash = {format_byte_list(row.hash_value, '  ')}")
        details.append(f".ver {row.major}:{row.minor}:{row.build}:{row.revision}")
        if row.culture:
            details.append(f".locale {format_name_literal(row.culture)}")
        flag_text = words.ASSEMBLY_FLAGS.format_flags(row.flags & ~AssemblyFlags.PUBLIC_KEY)
        self._print_block(token, f".assembly {extern}{flag_text}{name}", details)

    def _format_implementation(self, token: int) -> str:
        if table_of(token) == Table.ASSEMBLY_REF:
            return f".assembly extern {self._references.get_alias(token)}"
        if table_of(token) == Table.FILE:
            return f".file {format_dotted_name(self._tables[schema.FileRow][token].name)}"
        row = self._tables[schema.ExportedTypeRow][token]
        outer = f"{self._format_implementation(row.implementation)}/" if _is_nested(row) else ".class extern "
        return outer + format_qualified_name(row.namespace, row.name, nested=True)

    def _print_resource(self, token: int, row: schema.ManifestResourceRow) -> None:
        heading = f".mresource {words.RESOURCE_FLAGS.format_flags(row.flags)}{format_dotted_name(row.name)}"
        if row_of(row.implementation):
            offset = f" at {row.offset:#x}" if table_of(row.implementation) == Table.FILE else ""
            self._print_block(token, heading, [self._format_implementation(row.implementation) + offset])
            return
        # A resource name is arbitrary text, so it is sanitised before it is used in a path.
        module = next(iter(self._tables[schema.ModuleRow].column("name")), "")
        path = f"{_sanitize_file_name(module)}.resources/{len(self.resources)}-{_sanitize_file_name(row.name)}"
        self.resources[path] = self._file.pe.resource(row.offset)
        self._print_block(token, f"{heading} as {format_identifier(path)}", [])


def _is_nested(row: schema.ExportedTypeRow) -> bool:
    return table_of(row.implementation) == Table.EXPORTED_TYPE
