"""Creates a custom attribute from its value blob (ECMA-335 II.23.3).

The blob is parsed here, not in the engine: its layout depends on the enums that it names, and resolving a type name may
run application code.
"""

from typing import cast

from domicile.corelib.reflection.errors import CustomAttributeFormatException
from domicile.corelib.reflection.objects import (
    are_names_equal,
    get_method_handle,
    get_payload_address,
    get_type_handle,
    get_type_object,
    resolve_type_name,
)
from domicile.corelib.reflection.signatures import call_invoke_thunk, query_method_signature
from domicile.corelib.reflection.types import query_constructed_type, query_type_metadata
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import implements, native, query
from domicile.native.objects import (
    MethodHandle,
    MethodTable,
    ModuleHandle,
    TypeFlags,
    TypeHandle,
    get_core_method_table,
)
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    U16,
    WORD_BYTES,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    external,
    get_data_pointer,
    keep_alive,
)
from domicile.runtime.arrays import is_vector
from domicile.runtime.casts import get_type_kind, is_type_desc
from domicile.runtime.gc.allocation import allocate_array, allocate_object
from domicile.runtime.libc import memmove
from domicile.runtime.text import decode_utf8

_MAX_NESTING_DEPTH = 100  # Limits nested arrays and boxes, since native Python has no stack overflow check.
_PROLOG = 1
_NULL_STRING = 0xFF
_NULL_ARRAY = -1
_TYPE_TAG = 0x50
_OBJECT_TAG = 0x51
_PROPERTY_TAG = 0x54
_ENUM_TAG = 0x55


class BlobReader(Struct):
    position: int
    end: int
    module: ModuleHandle

    @native
    def consume_bytes(self, count: int) -> int:
        if count < 0 or count > self.end - self.position:
            raise CustomAttributeFormatException
        self.position += count
        return self.position - count

    @native
    def read_byte(self) -> int:
        return cast(Ptr[U8], self.consume_bytes(1))[0]

    @native
    def read_uint16(self) -> int:
        return cast(Ptr[U16], self.consume_bytes(2))[0]

    @native
    def read_int32(self) -> int:
        return cast(Ptr[I32], self.consume_bytes(4))[0]

    @native
    def read_string(self) -> str:
        size = self.read_byte()
        if size == _NULL_STRING:
            return cast(str, NULL)
        if size >= 0x80:  # The compressed integer of II.23.2.
            for index in range(3 if size >= 0xC0 else 1):
                size = (size if index else size & 0x3F) << 8 | self.read_byte()
        return decode_utf8(cast(bytes, self.consume_bytes(size)), size)


@query
def query_primitive_type(module: ModuleHandle, element: int) -> MethodTable:
    external()


@query
def can_access_attribute(module: ModuleHandle, attribute: TypeHandle) -> bool:
    external()


@implements("RuntimeMethodHandle_IsCAVisibleFromDecoratedType")
def is_accessible(attribute: TypeHandle, constructor: MethodHandle, decorated: TypeHandle, module: ModuleHandle) -> I32:
    metadata = query_type_metadata(attribute)
    return metadata.is_visible or metadata.module is module or can_access_attribute(module, attribute)


@implements("CustomAttribute_CreateCustomAttributeInstance")
def create_attribute(
    module: ModuleHandle,
    type_: Ptr[object],
    constructor: Ptr[object],
    position: Ptr[int],
    end: int,
    named_count: Ptr[I32],
    result: Ptr[object],
) -> None:
    reader = allocate_local(BlobReader)
    reader.position, reader.end, reader.module = position[0], end, module
    if reader.read_uint16() != _PROLOG:
        raise CustomAttributeFormatException
    method = get_method_handle(constructor[0])
    parameters = query_method_signature(method).parameters
    values = cast(list[object], allocate_array(get_core_method_table("System.Object[]"), len(parameters)))
    byrefs = cast(Ptr[int], allocate_local_bytes(len(parameters) * WORD_BYTES))
    for index in range(len(parameters)):
        parameter = _require_method_table(get_type_handle(parameters[index]))
        values[index] = _read_value(reader, parameter)
        is_boxed = get_type_kind(parameter) == TypeFlags.STRUCT
        byrefs[index] = get_payload_address(values[index]) if is_boxed else cast(int, get_data_pointer(values) + index)
    named_count[0] = reader.read_uint16() if reader.position < end else 0
    position[0] = reader.position
    result[0] = call_invoke_thunk(method, NULL, byrefs)
    keep_alive(values)


@implements("CustomAttribute_CreatePropertyOrFieldData")
def read_named_argument(
    module: ModuleHandle,
    position: Ptr[int],
    end: int,
    name: Ptr[str],
    is_property: Ptr[I32],
    type_: Ptr[object],
    value: Ptr[object],
) -> None:
    reader = allocate_local(BlobReader)
    reader.position, reader.end, reader.module = position[0], end, module
    is_property[0] = reader.read_byte() == _PROPERTY_TAG
    declared_type = _read_type(reader)
    name[0] = reader.read_string()
    value[0] = _read_value(reader, declared_type)
    type_[0] = get_type_object(declared_type)
    position[0] = reader.position


@implements("CustomAttribute_ParseAttributeUsageAttribute")
def parse_attribute_usage(
    start: int, size: I32, targets: Ptr[I32], allows_multiple: Ptr[I32], is_inherited: Ptr[I32]
) -> I32:
    reader = allocate_local(BlobReader)
    reader.position, reader.end = start, start + size
    if reader.read_uint16() != _PROLOG:
        return False
    targets[0], allows_multiple[0], is_inherited[0] = reader.read_int32(), False, True
    for _ in range(reader.read_uint16()):
        if reader.read_byte() != _PROPERTY_TAG or reader.read_byte() != E.BOOLEAN:
            return False
        flag = is_inherited if are_names_equal(reader.read_string(), "Inherited", False) else allows_multiple
        flag[0] = reader.read_byte()
    return True


@native
def _require_method_table(type_: TypeHandle) -> MethodTable:
    if is_type_desc(type_):
        raise CustomAttributeFormatException
    return cast(MethodTable, type_)


@native
def _read_type(reader: BlobReader) -> MethodTable:
    """Read a serialised type from `reader`. II.23.3 allows an array of arrays only through `object`."""
    tag = reader.read_byte()
    if tag == E.SZARRAY:
        return _require_method_table(
            get_type_handle(query_constructed_type(_read_item_type(reader, reader.read_byte()), E.SZARRAY))
        )
    return _read_item_type(reader, tag)


@native
def _read_item_type(reader: BlobReader, tag: int) -> MethodTable:
    if tag == _TYPE_TAG:
        return get_core_method_table("System.Type")
    if tag == _OBJECT_TAG:
        return get_core_method_table("System.Object")
    if tag == _ENUM_TAG:
        return _require_method_table(get_type_handle(resolve_type_name(reader.read_string(), reader.module)))
    if tag < E.BOOLEAN or tag > E.STRING:
        raise CustomAttributeFormatException
    return query_primitive_type(reader.module, tag)


@native
def _is_scalar(type_: MethodTable) -> bool:
    return type_.element_type >= E.BOOLEAN and type_.element_type <= E.R8


@native
def _read_value(reader: BlobReader, type_: MethodTable, depth: int = 0) -> object:
    if depth > _MAX_NESTING_DEPTH:
        raise CustomAttributeFormatException(
            f"A custom attribute's value exceeds the nesting limit of {_MAX_NESTING_DEPTH}."
        )
    if _is_scalar(type_):
        box = allocate_object(type_)
        memmove(get_payload_address(box), reader.consume_bytes(type_.value_bytes), type_.value_bytes)
        return box
    if type_.element_type == E.STRING:
        return reader.read_string()
    if type_.element_type == E.OBJECT:
        return _read_value(reader, _read_type(reader), depth + 1)
    if is_vector(type_):
        return _read_vector(reader, type_, depth)
    if type_ is not get_core_method_table("System.Type"):
        raise CustomAttributeFormatException
    name = reader.read_string()
    return NULL if name is NULL else resolve_type_name(name, reader.module)


@native
def _read_vector(reader: BlobReader, type_: MethodTable, depth: int) -> object:
    length, item = reader.read_int32(), _require_method_table(type_.item)
    if length == _NULL_ARRAY:
        return NULL
    if length < 0 or length > reader.end - reader.position:
        raise CustomAttributeFormatException
    vector = cast(list[object], allocate_array(type_, length))
    if _is_scalar(item):
        memmove(
            cast(int, get_data_pointer(vector)),
            reader.consume_bytes(length * item.value_bytes),
            length * item.value_bytes,
        )
    else:
        for index in range(length):
            vector[index] = _read_value(reader, item, depth + 1)
    return vector
