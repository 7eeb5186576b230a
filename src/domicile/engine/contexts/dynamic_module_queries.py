"""Queries about a module that the program is still building."""

from collections.abc import Sequence

from domicile.corelib.reflection.modules import query_nested_names
from domicile.engine.records import view_struct
from domicile.engine.units.data import QueryArgument, get_result_symbol
from domicile.linker.region import Region
from domicile.native.context import QueryResult
from domicile.native.declarations import get_qualified_name
from domicile.native.symbols import (
    SymbolKind,
    append_key,
    get_symbol_kind,
)
from domicile.runtime.queries import TRANSIENT_TAG
from domicile.typesystem.system import TypeSystem


def run_dynamic_module_query(
    region: Region, system: TypeSystem, query_name: str, arguments: Sequence[QueryArgument]
) -> int:
    """Return the address in `region` of the result of `query_name` for `arguments`.

    The address is tagged as transient if the result may still change. A finished type never changes. A module's
    contents can change, and a failed query may succeed after another type is finished.
    """
    handles = [argument for argument in arguments if isinstance(argument, str)]
    result = region.resolve_symbol(
        append_key(get_result_symbol(query_name, arguments).name, system.emitted.get_builder_version(*handles))
    )
    failure = view_struct(QueryResult, result)["failure"]
    has_module_argument = any(get_symbol_kind(handle) == SymbolKind.MODULE_HANDLE for handle in handles)
    return result + TRANSIENT_TAG * bool(
        failure or has_module_argument or query_name == get_qualified_name(query_nested_names)
    )
