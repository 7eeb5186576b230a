"""`DOMICILE_GC_WHY`: after each full `GC.Collect`, print a retention path of an instance of the named type."""

from typing import cast

from domicile.native.declarations import calls, native
from domicile.native.objects import MethodTable, TypeObject
from domicile.native.primitives import NULL, allocate_local, external
from domicile.runtime.address_list import AddressList, append_address, free_address_list
from domicile.runtime.root_paths import RootPathSearch, RootSource, free_search, get_path_node, run_search
from domicile.runtime.text import call_to_string, print_error


@calls("System.Type::GetType(String)")
def _find_type(name: str) -> object:
    external()


@native
def _describe_root_kind(root_kind: int) -> str:
    if root_kind in (RootSource.STATIC, RootSource.THREAD_STATIC):
        return "a static field"
    if root_kind == RootSource.HANDLE:
        return "a GC handle"
    return "a thread's stack" if root_kind == RootSource.STACK else "the finalizer queue"


@native
def _print_path(search: RootPathSearch, type_object: object) -> None:
    types, node_index = allocate_local(AddressList), search.findings.items[0]
    while node_index >= 0:
        if type_ := get_path_node(search, node_index).type:
            append_address(types, type_)
        node_index = get_path_node(search, node_index).parent
    print_error(f"gc: a {call_to_string(type_object)} is kept alive by {_describe_root_kind(node_index)}\n")
    for index in range(types.count - 1, -1, -1):
        print_error(f"    -> {call_to_string(cast(MethodTable, types.items[index]).auxiliary.type_object)}\n")
    free_address_list(types)


@native
def explain_retention(type_name: str) -> None:
    type_object, search = _find_type(type_name), allocate_local(RootPathSearch)
    if type_object is NULL:
        print_error(f"gc: cannot find type '{type_name}'; qualify it with its assembly, as in 'Shop.Order, Shop'\n")
        return
    search.target_type = cast(int, cast(TypeObject, type_object).handle)
    run_search(search)
    if search.findings.count:
        _print_path(search, type_object)
    else:
        print_error(f"gc: no {call_to_string(type_object)} is alive\n")
    free_search(search)
