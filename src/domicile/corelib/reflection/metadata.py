"""`MetadataImport`: reads the rows of a module's tables by token. The scope is the module's handle."""

from typing import Annotated, cast

from domicile.corelib.reflection.objects import RuntimeModule, are_names_equal
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import THIS_MODULE
from domicile.native.declarations import implements, inline, native, query
from domicile.native.objects import ModuleHandle, get_core_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    WORD_BYTES,
    Embedded,
    Items,
    Ptr,
    Struct,
    external,
    get_data_pointer,
    get_struct_size,
)
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.libc import memmove
from domicile.runtime.text import decode_utf8

_OK = 0
_NO_SUCH_ROW = -0x7FEC_EED0  # CLDB_E_RECORD_NOTFOUND


class Blob(Struct):
    """A blob with its module and token.

    CoreLib stores only the address of `content`, from which this header is recovered.
    """

    module: ModuleHandle
    token: I32
    size: I32
    content: Annotated[Ptr[U8], Embedded(0)]


class ConstArray(Struct):
    length: I32
    start: int


class Row(Struct):
    """The columns of a metadata table row that CoreLib reads. A column that the table lacks is zero."""

    name: bytes
    namespace: bytes
    blob: Blob  # A signature, an attribute's value, a module's GUID or a string's characters.
    flags: I32
    parent: I32
    sequence: I32
    constructor: I32


class Constant(Struct):
    element: int
    content: Items[U8]


class DeclaredLayout(Struct):
    packing: I32
    size: I32  # The size of a type, or the offset of a field.


class PInvokeMap(Struct):
    flags: int
    name: bytes
    library: bytes


class Marshalling(Struct):
    """A FieldMarshal row (ECMA-335 II.23.4), parsed into the fields of `MarshalAsAttribute`."""

    kind: I32
    element_kind: I32
    size_parameter: I32
    size: I32
    interface_parameter: I32
    variant_kind: I32
    variant_type: Items[U8]
    marshaler: Items[U8]
    cookie: Items[U8]


@query
def query_row(module: ModuleHandle, token: int) -> Row:
    """Return the metadata row for `token` in `module`, or NULL if the row does not exist.

    The other row queries in this module also return NULL for a missing row.
    """
    external()


@query
def query_child_tokens(module: ModuleHandle, kind: int, parent: int) -> Items[I32]:
    """Return the tokens in table `kind` of `module` that belong to `parent`.

    Each accessor of a property or event is paired with its semantics.
    """
    external()


@query
def query_constant(module: ModuleHandle, token: int) -> Constant:
    external()


@query
def query_declared_layout(module: ModuleHandle, token: int) -> DeclaredLayout:
    external()


@query
def query_pinvoke_map(module: ModuleHandle, token: int) -> PInvokeMap:
    external()


@query
def query_marshalling(module: ModuleHandle, token: int) -> Marshalling:
    external()


@inline
def get_blob_header(content: int) -> Blob:
    return cast(Blob, content - get_struct_size(Blob))


@inline
def _get_lookup_status(row: Struct) -> int:
    return _OK if row else _NO_SUCH_ROW


@implements("System.Reflection.MetadataImport::GetMetadataImport")
def get_metadata_scope(module: RuntimeModule) -> ModuleHandle:
    return module.m_pData


@implements("System.Reflection.MetadataImport::IsValidToken(IntPtr,Int32)")
def is_valid_token(module: ModuleHandle, token: I32) -> bool:
    return bool(query_row(module, token))


@implements("MetadataImport_Enum")
def enumerate_rows(
    module: ModuleHandle, kind: I32, parent: I32, count: Ptr[I32], short_result: Ptr[I32], long_result: Ptr[list[I32]]
) -> None:
    tokens, target = query_child_tokens(module, kind, parent), short_result
    if len(tokens) > count[0]:
        long_result[0] = cast(list[I32], allocate_array(get_core_method_table("System.Int32[]"), len(tokens)))
        target = get_data_pointer(long_result[0])
    count[0] = len(tokens)
    for index in range(len(tokens)):
        target[index] = tokens[index]


@implements("System.Reflection.MetadataImport::GetName(IntPtr,Int32,Byte*&)")
def get_name(module: ModuleHandle, token: I32, name: Ptr[bytes]) -> I32:
    if row := query_row(module, token):
        name[0] = row.name
    return _get_lookup_status(row)


@implements("System.Reflection.MetadataImport::GetNamespace(IntPtr,Int32,Byte*&)")
def get_namespace(module: ModuleHandle, token: I32, namespace: Ptr[bytes]) -> I32:
    if row := query_row(module, token):
        namespace[0] = row.namespace
    return _get_lookup_status(row)


@implements("System.Reflection.MetadataImport::GetParentToken(IntPtr,Int32,Int32&)")
def get_parent(module: ModuleHandle, token: I32, parent: Ptr[I32]) -> I32:
    if row := query_row(module, token):
        parent[0] = row.parent
    return _get_lookup_status(row)


@implements(
    "System.Reflection.MetadataImport::GetFieldDefProps(IntPtr,Int32,Int32&)",
    "System.Reflection.MetadataImport::GetGenericParamProps(IntPtr,Int32,Int32&)",
)
def get_flags(module: ModuleHandle, token: I32, flags: Ptr[I32]) -> I32:
    if row := query_row(module, token):
        flags[0] = row.flags
    return _get_lookup_status(row)


@implements(
    "System.Reflection.MetadataImport::GetSigOfMethodDef(IntPtr,Int32,ConstArray&)",
    "System.Reflection.MetadataImport::GetSigOfFieldDef(IntPtr,Int32,ConstArray&)",
    "System.Reflection.MetadataImport::GetMemberRefProps(IntPtr,Int32,ConstArray&)",
    "System.Reflection.MetadataImport::GetSignatureFromToken(IntPtr,Int32,ConstArray&)",
)
def get_blob(module: ModuleHandle, token: I32, blob: ConstArray) -> I32:
    row = query_row(module, token)
    if not row or not row.blob:
        return _NO_SUCH_ROW
    blob.length, blob.start = row.blob.size, cast(int, row.blob.content)
    return _OK


@implements("System.Reflection.MetadataImport::GetEventProps(IntPtr,Int32,Void*&,Int32&)")
def get_event(module: ModuleHandle, token: I32, name: Ptr[bytes], flags: Ptr[I32]) -> I32:
    return get_name(module, token, name) or get_flags(module, token, flags)


@implements("System.Reflection.MetadataImport::GetPropertyProps(IntPtr,Int32,Void*&,Int32&,ConstArray&)")
def get_property(module: ModuleHandle, token: I32, name: Ptr[bytes], flags: Ptr[I32], signature: ConstArray) -> I32:
    return get_event(module, token, name, flags) or get_blob(module, token, signature)


@implements("System.Reflection.MetadataImport::GetParamDefProps(IntPtr,Int32,Int32&,Int32&)")
def get_parameter(module: ModuleHandle, token: I32, sequence: Ptr[I32], flags: Ptr[I32]) -> I32:
    if row := query_row(module, token):
        sequence[0], flags[0] = row.sequence, row.flags
    return _get_lookup_status(row)


@implements("System.Reflection.MetadataImport::GetCustomAttributeProps(IntPtr,Int32,Int32&,ConstArray&)")
def get_attribute(module: ModuleHandle, token: I32, constructor: Ptr[I32], value: ConstArray) -> I32:
    if row := query_row(module, token):
        constructor[0] = row.constructor
    return get_blob(module, token, value)


@implements("System.Reflection.MetadataImport::GetScopeProps(IntPtr,Guid&)")
def get_module_guid(module: ModuleHandle, result: int) -> I32:
    guid = query_row(module, THIS_MODULE).blob
    memmove(result, cast(int, guid.content), guid.size)
    return _OK


@implements("System.Reflection.MetadataImport::GetUserString(IntPtr,Int32,Char*&,Int32&)")
def get_string(module: ModuleHandle, token: I32, chars: Ptr[Ptr[U8]], length: Ptr[I32]) -> I32:
    if row := query_row(module, token):
        chars[0], length[0] = row.blob.content, row.blob.size // 2
    return _get_lookup_status(row)


@implements("System.Reflection.MetadataImport::GetDefaultValue(IntPtr,Int32,Int64&,Char*&,Int32&,Int32&)")
def get_constant(
    module: ModuleHandle, token: I32, value: Ptr[int], chars: Ptr[Ptr[U8]], length: Ptr[I32], element: Ptr[I32]
) -> I32:
    constant = query_constant(module, token)
    value[0], chars[0], length[0] = 0, NULL, 0
    element[0] = constant.element if constant else E.VOID
    if element[0] == E.STRING:
        chars[0], length[0] = get_data_pointer(constant.content), len(constant.content) // 2
    elif constant:
        length[0] = min(len(constant.content), WORD_BYTES)
        memmove(cast(int, value), cast(int, get_data_pointer(constant.content)), length[0])
    return _OK


@implements("System.Reflection.MetadataImport::GetClassLayout(IntPtr,Int32,Int32&,Int32&)")
def get_class_layout(module: ModuleHandle, token: I32, packing: Ptr[I32], size: Ptr[I32]) -> I32:
    layout = query_declared_layout(module, token)
    packing[0], size[0] = layout.packing if layout else 0, layout.size if layout else 0
    return _OK


@implements("System.Reflection.MetadataImport::GetFieldOffset(IntPtr,Int32,Int32,Int32&,Boolean&)")
def get_field_offset(module: ModuleHandle, owner: I32, token: I32, offset: Ptr[I32], has_offset: Ptr[bool]) -> I32:
    layout = query_declared_layout(module, token)
    offset[0], has_offset[0] = layout.size if layout else 0, bool(layout)
    return _OK


@implements("System.Reflection.MetadataImport::GetPInvokeMap(IntPtr,Int32,Int32&,Byte*&,Byte*&)")
def get_pinvoke_map(module: ModuleHandle, token: I32, flags: Ptr[I32], name: Ptr[bytes], library: Ptr[bytes]) -> I32:
    if row := query_pinvoke_map(module, token):
        flags[0], name[0], library[0] = row.flags, row.name, row.library
    return _get_lookup_status(row)


@implements("System.Reflection.MetadataImport::GetFieldMarshal(IntPtr,Int32,ConstArray&)")
def get_marshalling(module: ModuleHandle, token: I32, result: ConstArray) -> I32:
    """Store the parsed `Marshalling` of `token` in `module` in `result`, instead of the blob.

    CoreLib only passes `result` to `get_marshal_as`.
    """
    row = query_marshalling(module, token)
    result.length, result.start = get_struct_size(Marshalling) if row else 0, cast(int, row)
    return _OK


@implements("MetadataImport_GetMarshalAs")
def get_marshal_as(
    row: Marshalling,
    row_size: I32,
    kind: Ptr[I32],
    variant_kind: Ptr[I32],
    variant_type: Ptr[Ptr[U8]],
    variant_type_size: Ptr[I32],
    element_kind: Ptr[I32],
    size_parameter: Ptr[I32],
    size: Ptr[I32],
    marshaler: Ptr[Ptr[U8]],
    marshaler_size: Ptr[I32],
    cookie: Ptr[Ptr[U8]],
    cookie_size: Ptr[I32],
    interface_parameter: Ptr[I32],
) -> I32:
    kind[0], variant_kind[0], element_kind[0] = row.kind, row.variant_kind, row.element_kind
    size_parameter[0], size[0], interface_parameter[0] = row.size_parameter, row.size, row.interface_parameter
    _store_text(row.variant_type, variant_type, variant_type_size)
    _store_text(row.marshaler, marshaler, marshaler_size)
    _store_text(row.cookie, cookie, cookie_size)
    return True


@native
def _store_text(text: Items[U8], start: Ptr[Ptr[U8]], size: Ptr[I32]) -> None:
    if text is not NULL:
        start[0], size[0] = get_data_pointer(text), len(text)


@implements("MdUtf8String_EqualsCaseInsensitive")
def equals_ignoring_case(left: bytes, right: bytes, size: I32) -> I32:
    return are_names_equal(decode_utf8(left, size), decode_utf8(right, size), True)
