"""Creates objects, boxes and arrays of types that are known only at run time, and runs their initializers."""

from typing import cast

from domicile.corelib.reflection.objects import append_types, get_type_handle, get_type_object
from domicile.corelib.reflection.types import is_open, query_instantiated_type
from domicile.metadata.flags import ElementType as E
from domicile.native.context import Initializer
from domicile.native.declarations import implements, native, query
from domicile.native.objects import MethodTable, NullableValue, TypeFlags, TypeHandle
from domicile.native.primitives import (
    I32,
    NULL,
    U32,
    WORD_BYTES,
    Items,
    Ptr,
    Struct,
    call_indirect_void,
    external,
    get_function_address,
    take_address,
)
from domicile.runtime.arrays import allocate_md_array
from domicile.runtime.casts import get_type_kind, is_type_desc
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.statics import ensure_type_initialized


class ActivationInfo(Struct):
    """The code addresses and visibility of a type's default constructor.

    The addresses are 0 for a struct without a default constructor.
    """

    object_constructor: int
    value_constructor: int
    is_public: bool


@query
def query_activation_info(type_: TypeHandle) -> ActivationInfo:
    external()


@query
def query_allocated_type(type_: TypeHandle) -> MethodTable:
    """Return the type to allocate for an uninitialised object or a box of `type_`."""
    external()


@query
def query_class_initializer(type_: TypeHandle) -> Initializer:
    """Return the class initializer of `type_`, or NULL if `type_` requires no initialization."""
    external()


@query
def query_precise_initializers(type_: MethodTable) -> Items[Initializer]:
    """Return the initializers of `type_` and its bases that must run before an instance exists."""
    external()


@query
def query_array_type(type_: TypeHandle, shape: int, is_array_type: bool) -> MethodTable:
    external()


@implements("System.RuntimeTypeHandle::InternalAllocNoChecks_FastPath")
def allocate_object_unchecked(type_: MethodTable) -> object:
    return allocate_object(type_)


@implements("RuntimeTypeHandle_InternalAlloc")
def allocate_instance(type_: MethodTable, result: Ptr[object]) -> None:
    _initialize_for_instances(type_)
    result[0] = allocate_object(type_)


@native
def _initialize_for_instances(type_: MethodTable) -> None:
    for initializer in query_precise_initializers(type_):
        ensure_type_initialized(initializer)


@implements("RuntimeTypeHandle_GetActivationInfo")
def get_activation_info(
    type_: Ptr[object],
    allocator: Ptr[int],
    allocated: Ptr[MethodTable],
    object_constructor: Ptr[int],
    value_constructor: Ptr[int],
    is_public: Ptr[I32],
) -> None:
    table = cast(MethodTable, get_type_handle(type_[0]))
    activation = query_activation_info(table)
    if table.flags & TypeFlags.CATEGORY_MASK != TypeFlags.NULLABLE:
        allocator[0], allocated[0] = get_function_address(allocate_object), table
    object_constructor[0], value_constructor[0] = activation.object_constructor, activation.value_constructor
    is_public[0] = activation.is_public


@implements("RuntimeTypeHandle_CreateInstanceForAnotherGenericParameter")
def create_instance_of_instantiation(
    template: TypeHandle, arguments: Ptr[TypeHandle], count: I32, result: Ptr[object]
) -> None:
    type_ = cast(MethodTable, get_type_handle(query_instantiated_type(template, append_types(NULL, arguments, count))))
    result[0] = allocate_object(type_)
    call_indirect_void(query_activation_info(type_).object_constructor, result[0])


@implements("ReflectionSerialization_GetCreateUninitializedObjectInfo")
def get_uninitialized_object_info(type_: TypeHandle, allocator: Ptr[int], allocated: Ptr[MethodTable]) -> None:
    allocator[0], allocated[0] = get_function_address(allocate_object), query_allocated_type(type_)
    _initialize_for_instances(allocated[0])


@implements("ReflectionInvocation_GetBoxInfo")
def get_box_info(
    type_: MethodTable, allocator: Ptr[int], allocated: Ptr[MethodTable], value_offset: Ptr[I32], size: Ptr[U32]
) -> None:
    allocator[0], allocated[0] = get_function_address(allocate_object), query_allocated_type(type_)
    size[0] = allocated[0].value_bytes
    if allocated[0] is not type_:
        value_offset[0] = cast(NullableValue, take_address(type_.interfaces)).offset


@implements("ReflectionInvocation_SizeOf")
def get_type_size(type_: TypeHandle) -> I32:
    """Return the size of a value of `type_`, or 0 for an open type or `void`."""
    if is_open(get_type_object(type_)):
        return 0
    table = cast(MethodTable, type_)
    if is_type_desc(type_) or get_type_kind(table) != TypeFlags.STRUCT:
        return WORD_BYTES
    return 0 if table.element_type == E.VOID else table.value_bytes


@implements("ReflectionInvocation_RunClassConstructor")
def run_class_initializer(type_: TypeHandle) -> None:
    if initializer := query_class_initializer(type_):
        ensure_type_initialized(initializer)


@implements("Array_CreateInstance")
def create_array(
    type_: TypeHandle, rank: I32, lengths: Ptr[I32], lower_bounds: Ptr[I32], is_array_type: I32, result: Ptr[object]
) -> None:
    shape = rank if rank > 1 or (lower_bounds and lower_bounds[0]) else 0
    result[0] = allocate_md_array(query_array_type(type_, shape, bool(is_array_type)), lengths, lower_bounds)


@implements("Array_GetElementConstructorEntrypoint")
def get_element_constructor(array_type: MethodTable) -> int:
    return query_activation_info(array_type.item).value_constructor
