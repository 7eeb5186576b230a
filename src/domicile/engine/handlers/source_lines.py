"""Handler that maps a method's IL offsets to source lines."""

from domicile.corelib.reflection.stack_traces import SourceLine, query_source_lines
from domicile.engine.handler_registry import query_handler
from domicile.errors import Error
from domicile.linker.data import Record
from domicile.metadata.pdb import PortablePdb
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module


@memoized
def find_pdb(module: Module) -> PortablePdb | None:
    """Return the PDB of `module`, or None. The host's symbol store takes precedence over the program's symbols.

    As on CoreCLR, a corrupt PDB only loses the line numbers.
    """
    if module.is_framework:
        return None
    try:
        file, store = module.file, module.system.symbol_store
        if (
            store
            and (expected_id := PortablePdb.get_expected_id(file))
            and (content := store(file.name.name, expected_id.hex())) is not None
        ):
            return pdb if content and (pdb := PortablePdb(content, file.path)).id == expected_id else None
        return PortablePdb(module.symbols, file.path) if module.symbols else PortablePdb.of(file)
    except Error:
        return None


@query_handler(query_source_lines, cached=False)  # No cache key covers the presence of the PDB.
def _get_source_lines(method: object) -> list[Record]:
    try:
        pdb = find_pdb(method.module) if isinstance(method, Method) else None
        points = pdb.sequence_points(method.token) if pdb and isinstance(method, Method) else []
    except Error:
        return []
    visible_points = [point for point in points if not point.is_hidden]
    return [
        Record(SourceLine, il_offset=point.offset, line=point.line, column=point.column, file=point.file)
        for point in visible_points
    ]
