"""`RuntimeTypeHandle`: type metadata, and construction of derived types."""

from typing import cast

from domicile.corelib.reflection.objects import (
    append_types,
    create_type_array,
    extend_type_list,
    get_assembly_object,
    get_module_object,
    get_type_desc,
    get_type_handle,
)
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import bootstrap, calls, implements, query
from domicile.native.objects import MethodHandle, MethodTable, ModuleHandle, TypeFlags, TypeHandle, TypeList
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    U32,
    WORD_BYTES,
    Items,
    Ptr,
    Struct,
    external,
    get_data_pointer,
    get_function_address,
)
from domicile.runtime.arenas import allocate_in_arena, allocate_with_owner, find_collectible_arena
from domicile.runtime.casts import get_type_kind, is_type_desc
from domicile.runtime.gc.handles import GcHandle, free_handle
from domicile.runtime.libc import memmove

WRAPPER_SHIFT = 8


class TypeMetadata(Struct):
    """The metadata of one type. It references no other type, since that would link the other type's descriptor."""

    module: ModuleHandle
    name: bytes
    token: I32
    attributes: I32
    position: I32  # The index of a generic parameter.
    is_open: bool
    is_visible: bool
    is_unmanaged_function: bool


@query
def query_type_metadata(type_: TypeHandle) -> TypeMetadata:
    external()


@query
def query_formatted_name(type_: TypeHandle, format_: int) -> str:
    external()


@query
def query_pointee_type(type_: TypeHandle) -> TypeHandle:
    """Return the target type of the pointer or byref `type_`, or NULL for any other type."""
    external()


@query
def query_declaring_type(type_: TypeHandle) -> TypeHandle:
    external()


@query
def query_generic_definition(type_: TypeHandle) -> object:
    external()


@query
def query_component_types(type_: TypeHandle) -> Items[object]:
    """Return the generic arguments of `type_`, or for a function pointer its return and parameter types."""
    external()


@query
def query_constraints(type_: TypeHandle) -> Items[object]:
    external()


@query
def query_interfaces(type_: MethodTable) -> Items[object]:
    external()


@query
def query_instantiated_type(generic: TypeHandle, arguments: TypeList) -> object:
    external()


@query
def query_constructed_type(inner: TypeHandle, wrapper: int) -> object:
    """Return the array, pointer or byref type of `inner`.

    `wrapper` is the element type, with an array's rank at `WRAPPER_SHIFT`.
    """
    external()


@query
def accepts_argument(parameter_and_argument: TypeList, type_: TypeHandle, method: MethodHandle) -> bool:
    external()


@query
def query_guid(type_: MethodTable) -> Items[U8]:
    external()


@calls("System.Runtime.InteropServices.GCHandle::InternalAlloc")
def _allocate_handle(target: object, kind: I32) -> int:
    external()


@calls("System.Runtime.InteropServices.GCHandle::InternalFree")
def _free_handle(handle: int) -> None:
    external()


@implements("TypeHandle_GetCorElementType")
def get_cor_element_type(type_: TypeHandle) -> I32:
    if is_type_desc(type_):
        return get_type_desc(type_).element_type
    table = cast(MethodTable, type_)
    if table.flags & TypeFlags.CATEGORY_MASK == TypeFlags.ENUM:
        return E.VALUETYPE
    return E.CLASS if table.element_type in (E.STRING, E.OBJECT) else table.element_type


@implements("System.RuntimeTypeHandle::GetAssemblyIfExists")
def get_assembly(type_: object) -> object:
    return get_assembly_object(query_type_metadata(get_type_handle(type_)).module)


@implements("System.RuntimeTypeHandle::GetModuleIfExists")
def get_module(type_: object) -> object:
    return get_module_object(query_type_metadata(get_type_handle(type_)).module)


@implements("System.RuntimeTypeHandle::GetAttributes")
def get_attributes(type_: object) -> I32:
    return query_type_metadata(get_type_handle(type_)).attributes


@implements("System.RuntimeTypeHandle::GetToken")
def get_token(type_: object) -> I32:
    return query_type_metadata(get_type_handle(type_)).token


@implements("System.RuntimeTypeHandle::GetUtf8NameInternal")
def get_name(type_: MethodTable) -> bytes:
    return query_type_metadata(type_).name


@implements("System.RuntimeTypeHandle::GetArrayRank")
def get_rank(type_: object) -> I32:
    return cast(MethodTable, get_type_handle(type_)).rank


@implements("System.RuntimeTypeHandle::GetElementTypeHandle")
def get_element_type(type_: TypeHandle) -> TypeHandle:
    if is_type_desc(type_):
        return query_pointee_type(type_)
    table = cast(MethodTable, type_)
    return table.item if get_type_kind(table) == TypeFlags.ARRAY else NULL


@implements("System.RuntimeTypeHandle::IsGenericVariable")
def is_generic_parameter(type_: object) -> bool:
    handle = get_type_handle(type_)
    return is_type_desc(handle) and get_type_desc(handle).element_type in (E.VAR, E.MVAR)


@implements("System.RuntimeTypeHandle::GetGenericVariableIndex(RuntimeType)")
def get_parameter_position(type_: object) -> I32:
    return query_type_metadata(get_type_handle(type_)).position


@implements("System.RuntimeTypeHandle::ContainsGenericVariables(RuntimeType)")
def is_open(type_: object) -> bool:
    handle = get_type_handle(type_)
    if is_type_desc(handle):
        return query_type_metadata(handle).is_open
    return bool(cast(MethodTable, handle).flags & TypeFlags.CONTAINS_GENERIC_VARIABLES)


@implements("System.RuntimeTypeHandle::IsUnmanagedFunctionPointer")
def is_unmanaged_function(type_: object) -> bool:
    return query_type_metadata(get_type_handle(type_)).is_unmanaged_function


@implements("System.RuntimeTypeHandle::CompareCanonicalHandles")
def have_same_canonical_type(left: object, right: object) -> bool:
    """Return whether `left` and `right` have the same canonical type.

    Generic instantiations share no code, so each type is its own canonical type.
    """
    return left is right


@implements("RuntimeTypeHandle_IsVisible")
def is_visible(type_: TypeHandle) -> I32:
    return query_type_metadata(type_).is_visible


@implements("RuntimeTypeHandle_ConstructName")
def construct_name(type_: TypeHandle, format_: I32, result: Ptr[str]) -> None:
    result[0] = query_formatted_name(type_, format_)


@implements("RuntimeTypeHandle_GetDeclaringTypeHandle", "RuntimeTypeHandle_GetDeclaringTypeHandleForGenericVariable")
def get_declaring_type(type_: TypeHandle) -> TypeHandle:
    return query_declaring_type(type_)


@implements("RuntimeTypeHandle_GetGenericTypeDefinition")
def get_generic_definition(type_: TypeHandle, result: Ptr[object]) -> None:
    result[0] = query_generic_definition(type_)


@implements("RuntimeTypeHandle_GetInstantiation")
def get_type_arguments(type_: TypeHandle, result: Ptr[object], is_internal: I32) -> None:
    if not is_type_desc(type_):
        result[0] = create_type_array(query_component_types(type_), is_internal)


@implements("RuntimeTypeHandle_GetArgumentTypesFromFunctionPointer")
def get_function_types(type_: TypeHandle, result: Ptr[object]) -> None:
    result[0] = create_type_array(query_component_types(type_), False)


@implements("RuntimeTypeHandle_GetConstraints")
def get_constraints(type_: TypeHandle, result: Ptr[object]) -> None:
    result[0] = create_type_array(query_constraints(type_), False)


@implements("RuntimeTypeHandle_GetInterfaces")
def get_interfaces(type_: MethodTable, result: Ptr[object]) -> None:
    result[0] = create_type_array(query_interfaces(type_), False)


@implements("RuntimeTypeHandle_Instantiate")
def instantiate_type(generic: TypeHandle, arguments: Ptr[TypeHandle], count: I32, result: Ptr[object]) -> None:
    result[0] = query_instantiated_type(generic, append_types(NULL, arguments, count))


@implements("RuntimeTypeHandle_MakeSZArray")
def make_vector(item: TypeHandle, result: Ptr[object]) -> None:
    result[0] = query_constructed_type(item, E.SZARRAY)


@implements("RuntimeTypeHandle_MakeArray")
def make_array(item: TypeHandle, rank: I32, result: Ptr[object]) -> None:
    result[0] = query_constructed_type(item, E.ARRAY + (rank << WRAPPER_SHIFT))


@implements("RuntimeTypeHandle_MakePointer")
def make_pointer(target: TypeHandle, result: Ptr[object]) -> None:
    result[0] = query_constructed_type(target, E.PTR)


@implements("RuntimeTypeHandle_MakeByRef")
def make_byref(target: TypeHandle, result: Ptr[object]) -> None:
    result[0] = query_constructed_type(target, E.BYREF)


@implements("RuntimeTypeHandle_SatisfiesConstraints")
def satisfies_constraints(parameter: TypeHandle, type_: TypeHandle, method: MethodHandle, argument: TypeHandle) -> I32:
    return accepts_argument(extend_type_list(extend_type_list(NULL, parameter), argument), type_, method)


@implements("ReflectionInvocation_GetGuid")
def get_guid(type_: MethodTable, result: int) -> None:
    guid = query_guid(type_)
    memmove(result, cast(int, get_data_pointer(guid)), len(guid))


@implements("QCall_GetGCHandleForTypeHandle")
def allocate_type_handle(type_: TypeHandle, kind: I32) -> int:
    handle = _allocate_handle(NULL, kind)
    if arena := find_collectible_arena(cast(int, type_)):
        cast(Ptr[int], allocate_in_arena(arena, WORD_BYTES, get_function_address(_free_attached_handle)))[0] = handle
    return handle


@bootstrap
def _free_attached_handle(handle: Ptr[GcHandle]) -> None:
    free_handle(handle[0])


@implements("QCall_FreeGCHandleForTypeHandle")
def free_type_handle(type_: TypeHandle, handle: int) -> int:
    if not find_collectible_arena(cast(int, type_)):
        _free_handle(handle)
    return 0


@implements("RuntimeTypeHandle_AllocateTypeAssociatedMemory")
def allocate_type_memory(type_: TypeHandle, size: U32) -> int:
    return allocate_with_owner(cast(int, type_), size, 0)
