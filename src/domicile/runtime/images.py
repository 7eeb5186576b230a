"""Relocation and initialisation of a saved image at the address where it has been mapped."""

from typing import cast

from domicile.native.context import CodeRange, ImageTables, QueryResult, SavedImport, SavedQueryResult
from domicile.native.declarations import bootstrap, c_entry, inline
from domicile.native.primitives import U32, Inline, Ptr, call_c, get_struct_size
from domicile.runtime.domain import region
from domicile.runtime.queries import cache_query_result

_POINTER_ENTRY_BYTES = 4


@inline
def _relocate_word(saved: SavedQueryResult, index: int, base: int) -> int:
    return saved.words[index] + base * (saved.offsets >> index & 1)


@c_entry
@bootstrap
def resume_image(base: int, tables: ImageTables, dlsym: int, libc: int) -> None:
    """Relocate the image mapped at `base`, bind its imports and restore its query results, using `tables`.

    Each import is looked up by calling `dlsym` on the handle `libc`. Code that runs before the imports are bound must
    not call an imported function.
    """
    start = cast(int, tables)
    for entry in range(start + tables.pointers, start + tables.imports, _POINTER_ENTRY_BYTES):
        cast(Ptr[int], base + cast(Ptr[U32], entry)[0])[0] += base
    for entry in range(start + tables.imports, start + tables.query_results, get_struct_size(SavedImport)):
        saved_import = cast(SavedImport, entry)
        cast(Ptr[int], base + saved_import.cell)[0] = call_c(dlsym, libc, start + saved_import.name)
    header = tables.header
    region.base = region.stubs = base
    region.code_end, region.code_count = base + header.code_end, header.code_count
    region.code_map = cast(Ptr[Inline[CodeRange]], base + cast(int, header.code_map))
    region.roots, region.roots_end = base + header.roots, base + header.roots_end
    for entry in range(start + tables.query_results, start + tables.end, get_struct_size(SavedQueryResult)):
        saved = cast(SavedQueryResult, entry)
        result = cast(QueryResult, base + saved.result)
        cache_query_result(
            _relocate_word(saved, 0, base),
            _relocate_word(saved, 1, base),
            _relocate_word(saved, 2, base),
            _relocate_word(saved, 3, base),
            result,
        )
