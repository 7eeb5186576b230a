"""Placeholder line tables, which show gdb the lines of a source file that have code before that code is compiled.

gdb moves a breakpoint on an unknown line to the next known line, which may be in another method. Each line therefore
gets an address in a few bytes that are never executed.
"""

import ctypes
from collections import defaultdict
from contextlib import suppress

from domicile.engine.debugging.methods import get_source_path
from domicile.engine.handlers.source_lines import find_pdb
from domicile.errors import Error
from domicile.linker import dwarf
from domicile.linker.elf_writer import Section, build_relocatable_object, create_loaded_code_section
from domicile.metadata import schema
from domicile.typesystem.members import Method

_PLACEHOLDER_BYTES = 16
_PLACEHOLDER_NAME = "placeholder"


class PlaceholderLines:
    def __init__(self) -> None:
        self._addresses: dict[tuple[bytes, int], ctypes.Array[ctypes.c_char]] = {}  # By PDB and document.

    def build_for_new_document(self, method: Method) -> bytes | None:
        """Return a placeholder object file for the source document of `method`, or None if already built."""
        lines: defaultdict[str, set[int]] = defaultdict(set)
        with suppress(Error):
            if not (pdb := find_pdb(method.module)):
                return None
            rows = pdb.tables[schema.MethodDebugInformationRow]
            document = rows[schema.make_token(rows.table, schema.row_of(method.token))].document
            if (pdb.id, document) in self._addresses:
                return None
            memory = self._addresses[pdb.id, document] = ctypes.create_string_buffer(_PLACEHOLDER_BYTES)
            for token, row_document in zip(rows.tokens, rows.column("document"), strict=True):
                for point in pdb.sequence_points(token) if row_document == document else ():
                    if not point.is_hidden:
                        lines[get_source_path(point)].add(point.line)
        return (
            _build_object_file(create_loaded_code_section(".text", ctypes.addressof(memory), _PLACEHOLDER_BYTES), lines)
            if lines
            else None
        )


def _build_object_file(text: Section, lines: dict[str, set[int]]) -> bytes:
    entry = dwarf.Entry(dwarf.Tag.SUBPROGRAM).set_attributes(
        name=_PLACEHOLDER_NAME, low_pc=dwarf.SectionOffset(text, 0), high_pc=_PLACEHOLDER_BYTES
    )
    rows = [dwarf.Row(_PLACEHOLDER_BYTES // 2, file, line, True) for file in lines for line in sorted(lines[file])]
    function = dwarf.Function(entry, [rows[0]._replace(offset=0, is_statement=False), *rows], _PLACEHOLDER_BYTES)
    return build_relocatable_object([text, *dwarf.build_unit_sections(_PLACEHOLDER_NAME, text, 0, [function], [])], [])
