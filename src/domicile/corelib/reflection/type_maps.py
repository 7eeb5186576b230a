"""`TypeMapping`: reads the `TypeMap` attributes of the entry assembly and of its target assemblies."""

from typing import cast

from domicile.corelib.reflection.objects import RuntimeAssembly, get_assembly_object
from domicile.native.declarations import calls, implements, managed, native, query
from domicile.native.objects import ModuleHandle, TypeHandle
from domicile.native.primitives import I32, Inline, Items, Struct, allocate_local, external
from domicile.runtime.address_list import AddressList, append_address, free_address_list

_DICTIONARY = "System.Runtime.InteropServices.TypeMapLazyDictionary"


class EntryKind:
    EXTERNAL = 0
    PROXY = 1
    TARGET = 2


class MapEntry(Struct):
    """The data of one type map attribute. The leading fields match CoreLib's `ProcessAttributesCallbackArg`."""

    first: bytes
    second: bytes
    first_size: I32
    second_size: I32
    kind: int
    target: str  # The name of an assembly.


@managed(f"{_DICTIONARY}+CallbackContext")
class CallbackContext(Struct):
    _currAssembly: object


@query
def query_map_entries(module: ModuleHandle, group: TypeHandle) -> Items[Inline[MapEntry]]:
    external()


@query
def query_resilient_hash(type_: TypeHandle) -> int:
    external()


@calls(f"{_DICTIONARY}::NewExternalTypeEntry")
def _add_external_entry(callback_context: CallbackContext, entry: MapEntry) -> I32:
    external()


@calls(f"{_DICTIONARY}::NewProxyTypeEntry")
def _add_proxy_entry(callback_context: CallbackContext, entry: MapEntry) -> I32:
    external()


@calls("System.Reflection.Assembly::Load(String)")
def _load_assembly(name: str) -> RuntimeAssembly:
    external()


@implements("TypeMapLazyDictionary_ProcessAttributes")
def process_type_map_attributes(
    root_module: ModuleHandle,
    group: TypeHandle,
    includes_external: int,
    includes_proxies: int,
    callback_context: CallbackContext,
) -> None:
    """Report the type map entries of `group` to `callback_context`, breadth first from `root_module`.

    `includes_external` and `includes_proxies` select the kinds of entry. Each assembly is visited once, and the
    traversal stops if CoreLib rejects an entry.
    """
    modules, index = allocate_local(AddressList), 0
    append_address(modules, cast(int, root_module))
    try:
        while index < modules.count:
            module = cast(ModuleHandle, modules.items[index])
            callback_context._currAssembly = get_assembly_object(module)
            for entry in query_map_entries(module, group):
                if entry.kind == EntryKind.TARGET:
                    _append_unique_module(modules, cast(int, _load_assembly(entry.target).m_assembly))
                elif entry.kind == EntryKind.EXTERNAL:
                    if includes_external and not _add_external_entry(callback_context, entry):
                        return
                elif includes_proxies and not _add_proxy_entry(callback_context, entry):
                    return
            index += 1
    finally:
        free_address_list(modules)


@native
def _append_unique_module(modules: AddressList, module: int) -> None:
    for index in range(modules.count):
        if modules.items[index] == module:
            return
    append_address(modules, module)


@implements("VersionResilientHashCode_TypeHashCode")
def get_type_hash_code(type_: TypeHandle) -> I32:
    return query_resilient_hash(type_)
