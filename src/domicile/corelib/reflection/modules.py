"""`RuntimeModule` and `ModuleHandle`: token resolution and type lookup."""

from typing import cast

from domicile.corelib.reflection.activation import run_class_initializer
from domicile.corelib.reflection.errors import ReflectionTypeLoadException
from domicile.corelib.reflection.metadata import query_row
from domicile.corelib.reflection.objects import (
    append_types,
    are_names_equal,
    create_field_object,
    create_type_array,
    get_type_handle,
)
from domicile.corelib.reflection.types import query_type_metadata
from domicile.metadata.schema import GLOBAL_TYPE, THIS_MODULE
from domicile.native.declarations import implements, native, query
from domicile.native.objects import FieldHandle, MethodHandle, ModuleHandle, TypeHandle, TypeList, get_core_method_table
from domicile.native.primitives import I32, NULL, U8, U16, Inline, Items, Ptr, Struct, external, get_data_pointer
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.text import create_string_from_utf16, decode_c_string, encode_utf8

TYPE_COUNT_SHIFT = 32
_TOKEN_MASK = 0xFFFF_FFFF
BUCKET_MASK = 0xFF
_LOWER_CASE_BIT = 0x20
_FIRST_NON_ASCII = 0x80


class ImageMetadata(Struct):
    kind: I32  # A `PortableExecutableKinds`.
    machine: I32
    table_version: I32
    runtime_version: str


class NamedToken(Struct):
    name: bytes
    token: int


@query
def query_image_metadata(module: ModuleHandle) -> ImageMetadata:
    external()


@query
def query_raw_metadata(module: ModuleHandle) -> Items[U8]:
    external()


@query
def query_type_token(module: ModuleHandle, token: int, arguments: TypeList) -> object:
    """Resolve the type `token` in `module`, with the generic context `arguments`.

    An ExportedType resolves to the forwarded type, or to NULL for a nested type. `arguments` holds the class type
    arguments, then the method type arguments. `token` holds the number of class type arguments at `TYPE_COUNT_SHIFT`.
    """
    external()


@query
def query_method_token(module: ModuleHandle, token: int, arguments: TypeList) -> MethodHandle:
    external()


@query
def query_field_token(module: ModuleHandle, token: int, arguments: TypeList) -> FieldHandle:
    external()


@query
def query_defined_types(module: ModuleHandle) -> Items[object]:
    """Return the types that `module` defines, in table order and excluding the global type.

    The entry is NULL for each type that fails to load.
    """
    external()


@query
def query_visible_types(module: ModuleHandle) -> Items[object]:
    external()


@query
def query_top_level_names(module: ModuleHandle, bucket: int) -> Items[Inline[NamedToken]]:
    """Return the defined and forwarded types of `module` whose full names hash to `bucket`."""
    external()


@query
def query_nested_names(type_: TypeHandle) -> Items[Inline[NamedToken]]:
    external()


@native
def compute_name_bucket(name: list[U8]) -> int:
    """Return the case-insensitive hash bucket of `name`. The engine also runs this function, as interpreted Python."""
    bucket = 0
    for byte in name:
        if byte < _FIRST_NON_ASCII:
            bucket = bucket * 31 + (byte | _LOWER_CASE_BIT) & BUCKET_MASK
    return bucket


@native
def _pack_token_and_count(token: int, type_count: int) -> int:
    return (token & _TOKEN_MASK) + (type_count << TYPE_COUNT_SHIFT)


@implements("ModuleHandle_ResolveType")
def resolve_type(
    module: ModuleHandle,
    token: I32,
    type_arguments: Ptr[TypeHandle],
    type_count: I32,
    method_arguments: Ptr[TypeHandle],
    method_count: I32,
    result: Ptr[object],
) -> None:
    arguments = append_types(append_types(NULL, type_arguments, type_count), method_arguments, method_count)
    result[0] = query_type_token(module, _pack_token_and_count(token, type_count), arguments)


@implements("ModuleHandle_ResolveMethod")
def resolve_method(
    module: ModuleHandle,
    token: I32,
    type_arguments: Ptr[TypeHandle],
    type_count: I32,
    method_arguments: Ptr[TypeHandle],
    method_count: I32,
) -> MethodHandle:
    arguments = append_types(append_types(NULL, type_arguments, type_count), method_arguments, method_count)
    return query_method_token(module, _pack_token_and_count(token, type_count), arguments)


@implements("ModuleHandle_ResolveField")
def resolve_field(
    module: ModuleHandle,
    token: I32,
    type_arguments: Ptr[TypeHandle],
    type_count: I32,
    method_arguments: Ptr[TypeHandle],
    method_count: I32,
    result: Ptr[object],
) -> None:
    arguments = append_types(append_types(NULL, type_arguments, type_count), method_arguments, method_count)
    result[0] = create_field_object(query_field_token(module, _pack_token_and_count(token, type_count), arguments))


@implements("ModuleHandle_GetModuleType")
def get_global_type(module: ModuleHandle, result: Ptr[object]) -> None:
    result[0] = query_type_token(module, GLOBAL_TYPE, NULL)


@implements("ReflectionInvocation_RunModuleConstructor")
def run_module_initializer(module: ModuleHandle) -> None:
    run_class_initializer(get_type_handle(query_type_token(module, GLOBAL_TYPE, NULL)))


@implements("ModuleHandle_GetToken")
def get_token() -> I32:
    return THIS_MODULE


@implements("ModuleHandle_GetMDStreamVersion")
def get_table_version(module: ModuleHandle) -> I32:
    return query_image_metadata(module).table_version


@implements("ModuleHandle_GetPEKind")
def get_image_kind(module: ModuleHandle, kind: Ptr[I32], machine: Ptr[I32]) -> None:
    kind[0], machine[0] = query_image_metadata(module).kind, query_image_metadata(module).machine


@implements("AssemblyNative_GetImageRuntimeVersion")
def get_runtime_version(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = query_image_metadata(module).runtime_version


@implements("AssemblyNative_InternalTryGetRawMetadata")
def get_raw_metadata(module: ModuleHandle, start: Ptr[Ptr[U8]], size: Ptr[I32]) -> I32:
    start[0], size[0] = get_data_pointer(query_raw_metadata(module)), len(query_raw_metadata(module))
    return size[0] > 0


@native
def read_scope_name(module: ModuleHandle) -> str:
    return decode_c_string(query_row(module, THIS_MODULE).name)


@implements("RuntimeModule_GetScopeName")
def get_scope_name(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = read_scope_name(module)


@implements("RuntimeModule_GetTypes")
def get_types(module: ModuleHandle, result: Ptr[object]) -> None:
    types, failure_count = query_defined_types(module), 0
    for type_ in types:
        failure_count += type_ is NULL
    result[0] = create_type_array(types, not failure_count)
    if not failure_count:
        return
    failures = cast(list[object], allocate_array(get_core_method_table("System.Exception[]"), failure_count))
    for index in range(len(types) - 1, -1, -1):
        if types[index] is NULL:
            failure_count -= 1
            failures[failure_count] = _capture_load_exception(module, GLOBAL_TYPE + 1 + index)
    raise ReflectionTypeLoadException(result[0], failures)


@native
def _capture_load_exception(module: ModuleHandle, token: int) -> object:
    try:
        query_type_token(module, token, NULL)
    except Exception as failure:
        return failure
    return NULL


@implements("AssemblyNative_GetExportedTypes")
def get_visible_types(module: ModuleHandle, result: Ptr[object]) -> None:
    result[0] = create_type_array(query_visible_types(module), False)


@implements("AssemblyNative_GetForwardedType")
def get_forwarded_type(module: ModuleHandle, token: I32, result: Ptr[object]) -> None:
    result[0] = query_type_token(module, token, NULL)


@implements("AssemblyNative_GetTypeCore")
def find_type(module: ModuleHandle, name: bytes, nested: Ptr[bytes], depth: I32, result: Ptr[object]) -> None:
    result[0] = _find_top_level_type(module, decode_c_string(name), False)
    for index in range(depth):
        result[0] = _find_nested_type(result[0], decode_c_string(nested[index]), False)


@implements("AssemblyNative_GetTypeCoreIgnoreCase")
def find_type_ignoring_case(
    module: ModuleHandle, name: Ptr[U16], nested: Ptr[Ptr[U16]], depth: I32, result: Ptr[object]
) -> None:
    result[0] = _find_top_level_type(module, create_string_from_utf16(name), True)
    for index in range(depth):
        result[0] = _find_nested_type(result[0], create_string_from_utf16(nested[index]), True)


@native
def _find_top_level_type(module: ModuleHandle, name: str, ignores_case: bool) -> object:
    return _find_type_by_name(
        module, query_top_level_names(module, compute_name_bucket(encode_utf8(name))), name, ignores_case
    )


@native
def _find_nested_type(enclosing: object, name: str, ignores_case: bool) -> object:
    if enclosing is NULL:
        return NULL
    handle = get_type_handle(enclosing)
    return _find_type_by_name(query_type_metadata(handle).module, query_nested_names(handle), name, ignores_case)


@native
def _find_type_by_name(
    module: ModuleHandle, candidates: Items[Inline[NamedToken]], name: str, ignores_case: bool
) -> object:
    for candidate in candidates:
        if are_names_equal(decode_c_string(candidate.name), name, ignores_case):
            return query_type_token(module, candidate.token, NULL)
    return NULL
