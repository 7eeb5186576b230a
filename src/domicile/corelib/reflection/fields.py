"""`RuntimeFieldHandle`: field metadata, and reading and writing fields."""

from typing import cast

from domicile.corelib.reflection.activation import query_class_initializer
from domicile.corelib.reflection.errors import FieldAccessException, TargetException, TargetInvocationException
from domicile.corelib.reflection.objects import get_payload_address, get_type_desc, get_type_object
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import FieldAttributes
from domicile.native.context import ThreadStaticBlock
from domicile.native.declarations import calls, implements, managed, native, query
from domicile.native.objects import (
    FieldHandle,
    MethodTable,
    TypeFlags,
    TypeHandle,
    get_core_method_table,
    get_method_table,
)
from domicile.native.primitives import I32, NULL, U32, Inline, Items, Managed, Ptr, Struct, external
from domicile.runtime.casts import get_display_name, get_type_kind, is_type_desc, try_cast_to_any_type
from domicile.runtime.gc.barriers import move_references
from domicile.runtime.libc import memmove, memset
from domicile.runtime.statics import ensure_type_initialized, get_thread_statics
from domicile.runtime.text import decode_c_string
from domicile.runtime.throw_helpers import ArgumentException, ArgumentNullException

_STATIC_READ_ONLY = FieldAttributes.STATIC | FieldAttributes.INIT_ONLY
_TYPE_MISMATCH = "Object type cannot be converted to target type."


class FieldMetadata(Struct):
    handle: FieldHandle
    owner: MethodTable
    name: bytes
    token: I32
    attributes: I32


class FieldLocation(Struct):
    """The location of a field: `offset` from an instance's payload, from a thread statics block, or from `start`."""

    start: int
    thread_block: ThreadStaticBlock
    offset: int
    size: int
    is_direct: bool  # CoreLib may cache the address or offset. It expects a static struct to be boxed.


@managed("System.Reflection.RtFieldInfo")
class RtFieldInfo(Managed):
    m_fieldHandle: FieldHandle


@managed("System.TypedReference")
class TypedReference(Struct):
    _value: int
    _type: TypeHandle


@query
def query_field_metadata(field: FieldHandle) -> FieldMetadata:
    external()


@query
def query_declared_fields(type_: MethodTable) -> Items[Inline[FieldMetadata]]:
    """Return the fields that `type_` declares, except constants, which CoreLib reads from metadata."""
    external()


@query
def query_field_location(field: FieldHandle) -> FieldLocation:
    external()


@calls("System.Runtime.CompilerServices.RuntimeHelpers::Box(MethodTable*,Byte&)")
def box_value(type_: MethodTable, address: int) -> object:
    external()


@calls("System.Runtime.CompilerServices.CastHelpers::Unbox_Nullable")
def _unbox_nullable(address: int, type_: MethodTable, value: object) -> None:
    external()


@calls("System.Reflection.Pointer::Box")
def _box_pointer(pointer: int, type_: object) -> object:
    external()


@calls("System.RuntimeType::CheckValue(Object&)")
def _coerce_value(type_: object, value: Ptr[object]) -> bool:
    external()


@native
def get_field_metadata(field: FieldHandle) -> FieldMetadata:
    if not field.metadata:
        field.metadata = cast(int, query_field_metadata(field))
    return cast(FieldMetadata, field.metadata)


@implements("RuntimeTypeHandle_GetFields")
def get_fields(type_: MethodTable, result: Ptr[FieldHandle], count: Ptr[I32]) -> I32:
    fields, capacity = query_declared_fields(type_), count[0]
    count[0] = len(fields)
    if len(fields) > capacity:
        return False
    for index in range(len(fields)):
        result[index] = fields[index].handle
        result[index].metadata = cast(int, fields[index])  # Avoids one query per field.
    return True


@implements("System.RuntimeFieldHandle::GetAttributes")
def get_attributes(field: FieldHandle) -> I32:
    return get_field_metadata(field).attributes


@implements("System.RuntimeFieldHandle::GetUtf8NameInternal")
def get_name(field: FieldHandle) -> bytes:
    return get_field_metadata(field).name


@implements("System.RuntimeFieldHandle::GetToken(IntPtr)")
def get_token(field: FieldHandle) -> I32:
    return get_field_metadata(field).token


@implements("System.RuntimeFieldHandle::GetApproxDeclaringMethodTable")
def get_declaring_type(field: FieldHandle) -> MethodTable:
    return get_field_metadata(field).owner


@implements("System.RuntimeFieldHandle::AcquiresContextFromThis")
def acquires_context_from_this() -> bool:
    """Return whether a field takes its generic context from `this`, which is always False.

    Each generic instantiation has distinct field handles.
    """
    return False


@implements("System.RuntimeFieldHandle::GetStaticFieldForGenericType(RuntimeFieldHandleInternal,MethodTable*)")
def get_exact_field(field: FieldHandle) -> FieldHandle:
    return field


@implements("System.RuntimeFieldHandle::IsFastPathSupported")
def is_fast_path_supported(field: RtFieldInfo) -> bool:
    return query_field_location(field.m_fieldHandle).is_direct


@implements("System.RuntimeFieldHandle::GetInstanceFieldOffset")
def get_offset(field: RtFieldInfo) -> I32:
    return query_field_location(field.m_fieldHandle).offset


@implements("System.RuntimeFieldHandle::GetStaticFieldAddress")
def get_static_address(field: RtFieldInfo) -> int:
    return _get_field_address(field.m_fieldHandle, 0)


@implements("RuntimeFieldHandle_GetRVAFieldInfo")
def get_field_data(field: FieldHandle, address: Ptr[int], size: Ptr[U32]) -> I32:
    if not get_field_metadata(field).attributes & FieldAttributes.HAS_FIELD_RVA:
        return False
    address[0], size[0] = _get_field_address(field, 0), query_field_location(field).size
    return True


@implements("RuntimeFieldHandle_GetFieldDataReference")
def get_reference(field: FieldHandle, instance: Ptr[object], result: Ptr[int]) -> None:
    result[0] = _get_field_address(field, get_payload_address(instance[0]))


@implements("RuntimeFieldHandle_GetValue")
def get_value(
    field: FieldHandle,
    instance: Ptr[object],
    type_: TypeHandle,
    owner: TypeHandle,
    is_initialized: Ptr[I32],
    result: Ptr[object],
) -> None:
    if not is_initialized[0]:
        is_initialized[0] = _initialize_declaring_type(field)
    result[0] = _load_value(type_, _get_field_address(field, get_payload_address(instance[0])))


@implements("RuntimeFieldHandle_SetValue")
def set_value(
    field: FieldHandle,
    instance: Ptr[object],
    value: Ptr[object],
    type_: TypeHandle,
    owner: TypeHandle,
    is_initialized: Ptr[I32],
) -> None:
    if not is_initialized[0]:
        is_initialized[0] = _initialize_declaring_type(field)
    _assign_field(field, type_, get_payload_address(instance[0]), value[0], is_initialized[0])


@implements("RuntimeFieldHandle_GetValueDirect")
def get_value_direct(
    field: FieldHandle, instance: TypedReference, type_: TypeHandle, owner: TypeHandle, result: Ptr[object]
) -> None:
    _initialize_declaring_type(field)
    result[0] = _load_value(type_, _get_field_address(field, _get_referenced_payload(instance, field)))


@implements("RuntimeFieldHandle_SetValueDirect")
def set_value_direct(field: FieldHandle, instance: TypedReference, value: Ptr[object], type_: TypeHandle) -> None:
    if value[0] is not NULL:
        _convert_direct_value(type_, value)
    elif _is_struct_instance(instance, field) and _is_struct(type_) and not _has_category(type_, TypeFlags.NULLABLE):
        raise ArgumentNullException("value")
    _assign_field(field, type_, _get_referenced_payload(instance, field), value[0], _initialize_declaring_type(field))


@native
def _is_struct(type_: TypeHandle) -> bool:
    return not is_type_desc(type_) and get_type_kind(cast(MethodTable, type_)) == TypeFlags.STRUCT


@native
def _has_category(type_: TypeHandle, category: int) -> bool:
    return not is_type_desc(type_) and cast(MethodTable, type_).flags & TypeFlags.CATEGORY_MASK == category


@native
def _is_struct_instance(reference: TypedReference, field: FieldHandle) -> bool:
    """Return whether `field` is an instance field, and `reference` points to an unboxed struct."""
    return not get_field_metadata(field).attributes & FieldAttributes.STATIC and _is_struct(reference._type)


@native
def _convert_direct_value(type_: TypeHandle, value: Ptr[object]) -> None:
    """Convert the non-null `value` to `type_`, by CoreCLR's rules for `SetValueDirect`.

    These rules are stricter than the rules for `SetValue`: a primitive cannot be converted to an enum, an interface or
    a base class other than `object`, and an enum cannot be converted to a primitive.
    """
    if _has_category(get_method_table(value[0]), TypeFlags.PRIMITIVE):
        is_allowed = is_type_desc(type_) or _is_struct(type_) or type_ is get_core_method_table("System.Object")
        is_allowed = is_allowed and not _has_category(type_, TypeFlags.ENUM)
    elif _has_category(type_, TypeFlags.ENUM):
        is_allowed = get_method_table(value[0]) is type_
    else:
        is_allowed = not _has_category(type_, TypeFlags.PRIMITIVE)
    if not is_allowed:
        raise ArgumentException(_TYPE_MISMATCH)
    try:
        _coerce_value(get_type_object(type_), value)
    except Exception:
        raise ArgumentException(_TYPE_MISMATCH)  # noqa: B904


@native
def _get_referenced_payload(reference: TypedReference, field: FieldHandle) -> int:
    metadata = get_field_metadata(field)
    if metadata.attributes & FieldAttributes.STATIC:
        return 0
    if _is_struct_instance(reference, field):
        if reference._type is not metadata.owner:
            raise ArgumentException("Value does not fall within the expected range.", "obj")
        return reference._value
    instance = _load_value(reference._type, reference._value)
    if instance is NULL:
        raise TargetException("Non-static field requires a target.")
    if try_cast_to_any_type(instance, metadata.owner) is NULL:
        raise ArgumentException(_TYPE_MISMATCH)
    return get_payload_address(instance)


@native
def _initialize_declaring_type(field: FieldHandle) -> bool:
    """Run the class initializer of the declaring type of `field`, and return whether initialization is complete.

    The result is False inside the initializer, which may still write the type's read-only fields.
    """
    initializer = query_class_initializer(get_field_metadata(field).owner)
    if not initializer:
        return True
    try:
        ensure_type_initialized(initializer)
    except Exception as failure:
        raise TargetInvocationException(failure)  # noqa: B904
    return initializer.is_done


@native
def _get_field_address(field: FieldHandle, payload: int) -> int:
    location = query_field_location(field)
    if location.thread_block:
        return get_thread_statics(location.thread_block) + location.offset
    return (location.start or payload) + location.offset


@native
def _load_value(type_: TypeHandle, address: int) -> object:
    if is_type_desc(type_):
        if get_type_desc(type_).element_type == E.PTR:
            return _box_pointer(cast(Ptr[int], address)[0], get_type_object(type_))
        return box_value(get_core_method_table("System.IntPtr"), address)
    table = cast(MethodTable, type_)
    return box_value(table, address) if get_type_kind(table) == TypeFlags.STRUCT else cast(Ptr[object], address)[0]


@native
def _assign_field(field: FieldHandle, type_: TypeHandle, payload: int, value: object, is_initialized: int) -> None:
    metadata = get_field_metadata(field)
    if is_initialized and metadata.attributes & _STATIC_READ_ONLY == _STATIC_READ_ONLY:
        raise FieldAccessException(
            f"Cannot set initonly static field '{decode_c_string(metadata.name)}' after type "
            f"'{get_display_name(metadata.owner)}' is initialized."
        )
    _store_value(
        get_core_method_table("System.IntPtr") if is_type_desc(type_) else cast(MethodTable, type_),
        _get_field_address(field, payload),
        value,
    )


@native
def _store_value(type_: MethodTable, address: int, value: object) -> None:
    """Store `value`, which CoreLib has already converted to `type_`, at `address`."""
    if get_type_kind(type_) != TypeFlags.STRUCT:
        cast(Ptr[object], address)[0] = value
    elif type_.flags & TypeFlags.CATEGORY_MASK == TypeFlags.NULLABLE:
        _unbox_nullable(address, type_, value)
    elif value is NULL:
        memset(address, 0, type_.value_bytes)
    elif type_.flags & TypeFlags.CONTAINS_REFERENCES:
        move_references(address, get_payload_address(value), type_.value_bytes)
    else:
        memmove(address, get_payload_address(value), type_.value_bytes)
