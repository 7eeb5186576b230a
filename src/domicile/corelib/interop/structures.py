"""Struct layout and marshalling for `Marshal`, and the cache of custom marshaler instances."""

from typing import cast

from domicile.corelib.reflection.objects import get_type_handle, resolve_type_name
from domicile.native.declarations import bootstrap, declare_state, helper, implements, native, query
from domicile.native.objects import Entry, FieldHandle, ModuleHandle, TypeHandle
from domicile.native.primitives import (
    I32,
    NULL,
    Ptr,
    Struct,
    atomic_load,
    call_indirect,
    compare_exchange,
    external,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.arenas import allocate_with_owner, retain_with_owner
from domicile.runtime.throw_helpers import ApplicationException


class StructMarshalInfo(Struct):
    stub: Entry  # NULL if the struct is blittable.
    size: int


class MarshalerEntry(Struct):
    next: MarshalerEntry
    module: ModuleHandle
    type_name: int  # `type_name` and `cookie` are interned literals, compared by address.
    cookie: int
    instance: int  # The instance and this record live as long as the module.


class MarshalerCache(Struct):
    newest: MarshalerEntry


marshaler_cache = declare_state(MarshalerCache)


@query
def query_native_size(type_: TypeHandle) -> int:
    external()


@query
def query_native_offset(field: FieldHandle) -> int:
    external()


@query
def query_struct_marshal_info(type_: TypeHandle) -> StructMarshalInfo:
    """Return the marshalling stub and native size of `type_`, or NULL if it has no layout."""
    external()


@query
def query_instance_getter(marshaler: TypeHandle) -> int:
    """Return the code address of the `GetInstance` method of `marshaler`."""
    external()


@implements("MarshalNative_SizeOfHelper")
def get_native_size(type_: TypeHandle) -> I32:
    return query_native_size(type_)


@implements("MarshalNative_OffsetOf")
def get_native_offset(field: FieldHandle) -> int:
    return query_native_offset(field)


@implements("MarshalNative_TryGetStructMarshalStub")
def try_get_marshal_stub(type_: TypeHandle, stub: Ptr[Entry], size: Ptr[int]) -> I32:
    marshal_info = query_struct_marshal_info(type_)
    if marshal_info:
        stub[0], size[0] = marshal_info.stub, marshal_info.size
    return bool(marshal_info)


@implements("System.StubHelpers.StubHelpers::TryGetStringTrailByte")
def has_trail_byte() -> bool:
    """Return whether a string has a trailing odd byte: always False, since only COM strings have odd sizes."""
    return False


@bootstrap
def _unlink_marshaler(unloaded: MarshalerEntry) -> None:
    """Remove the entry `unloaded` from the custom marshaler cache, if present.

    The entry is absent if another thread inserted an equal entry first.
    """
    link = take_address(marshaler_cache.newest)
    while link[0] and link[0] is not unloaded:
        link = take_address(link[0].next)
    if link[0]:
        link[0] = unloaded.next


@native
def _create_marshaler(module: ModuleHandle, type_name: str, cookie: str) -> MarshalerEntry:
    instance = cast(
        object, call_indirect(query_instance_getter(get_type_handle(resolve_type_name(type_name, module))), cookie)
    )
    if instance is NULL:
        raise ApplicationException(f"GetInstance of the custom marshaler '{type_name}' returned null.")
    new_entry = cast(
        MarshalerEntry,
        allocate_with_owner(
            cast(int, module), get_struct_size(MarshalerEntry), get_function_address(_unlink_marshaler)
        ),
    )
    new_entry.module, new_entry.type_name, new_entry.cookie = module, cast(int, type_name), cast(int, cookie)
    retain_with_owner(cast(int, module), instance)
    new_entry.instance = cast(int, instance)
    return new_entry


@helper
def get_custom_marshaler(module: ModuleHandle, type_name: str, cookie: str) -> object:
    new_entry = cast(MarshalerEntry, NULL)
    while True:
        entry = newest = atomic_load(take_address(marshaler_cache.newest))
        while entry:
            if entry.module is module and entry.type_name == cast(int, type_name) and entry.cookie == cast(int, cookie):
                return cast(object, entry.instance)
            entry = entry.next
        new_entry = new_entry or _create_marshaler(module, type_name, cookie)
        new_entry.next = newest
        compare_exchange(take_address(marshaler_cache.newest), newest, new_entry)
