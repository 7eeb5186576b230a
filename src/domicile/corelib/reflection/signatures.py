"""`Signature`: a member's signature types and custom modifiers, and method invocation."""

from typing import cast

from domicile.corelib.reflection.metadata import Blob, get_blob_header
from domicile.corelib.reflection.objects import create_type_array, get_type_handle
from domicile.native.access_targets import AccessTarget
from domicile.native.declarations import implements, managed, native, query
from domicile.native.objects import FieldHandle, MethodHandle, ModuleHandle, TypeHandle
from domicile.native.primitives import I32, NULL, Inline, Items, Managed, Ptr, Struct, call_indirect, external
from domicile.runtime.control.access_check import check_protected_call

_ROOT = 0
_NO_NODE = -1


class SignatureMetadata(Struct):
    blob: Blob
    result: object  # The return type, or a field's type.
    parameters: Items[object]
    convention: int  # A `CallingConventions`.


class SignatureNode(Struct):
    """A node of a parsed signature: the whole signature, or one of its types.

    The value that CoreLib treats as a blob offset is a node index.
    """

    children: Items[I32]
    required: Items[object]
    optional: Items[object]
    convention: int  # The calling convention of a function pointer.


@managed("System.Signature")
class Signature(Managed):
    _arguments: object
    _declaringType: object
    _returnTypeORfieldType: object
    _sig: int
    _csig: I32
    _managedCallingConventionAndArgIteratorFlags: I32
    _pMethod: MethodHandle


@query
def query_method_signature(method: MethodHandle) -> SignatureMetadata:
    external()


@query
def query_field_signature(field: FieldHandle) -> SignatureMetadata:
    external()


@query
def query_row_signature(module: ModuleHandle, token: int, owner: TypeHandle) -> SignatureMetadata:
    """Return the signature of the property or constant `token` in `module`, as a member of `owner`."""
    external()


@query
def query_comparison_key(module: ModuleHandle, token: int) -> str:
    """Return an interned key for the signature of `token` in `module`.

    Signatures that are equal before instantiation share one key.
    """
    external()


@query
def query_signature_nodes(module: ModuleHandle, token: int) -> Items[Inline[SignatureNode]]:
    external()


@query
def query_invoke_thunk(method: MethodHandle) -> int:
    """Return a thunk that takes a target and an array of byrefs, calls `method`, and returns the boxed result."""
    external()


@implements("Signature_Init")
def initialize_signature(
    this: Ptr[Signature], content: int, size: I32, field: FieldHandle, method: MethodHandle
) -> None:
    signature = this[0]
    if method:
        metadata = query_method_signature(method)
    elif field:
        metadata = query_field_signature(field)
    else:
        blob = get_blob_header(content)
        metadata = query_row_signature(blob.module, blob.token, get_type_handle(signature._declaringType))
    signature._pMethod = method
    signature._sig, signature._csig = cast(int, metadata.blob.content), metadata.blob.size
    signature._managedCallingConventionAndArgIteratorFlags = metadata.convention
    signature._returnTypeORfieldType = metadata.result
    signature._arguments = create_type_array(metadata.parameters, True)


@implements("Signature_AreEqual")
def are_signatures_equal(left: int, left_size: I32, left_owner: TypeHandle, right: int) -> I32:
    left_blob, right_blob = get_blob_header(left), get_blob_header(right)
    return query_comparison_key(left_blob.module, left_blob.token) is query_comparison_key(
        right_blob.module, right_blob.token
    )


@native
def _get_node(content: int, index: int) -> SignatureNode:
    blob = get_blob_header(content)
    return query_signature_nodes(blob.module, blob.token)[max(index, _ROOT)]


@implements("System.Signature::GetTypeParameterOffsetInternal")
def get_child_node_index(content: int, size: I32, index: I32, position: I32) -> I32:
    children = _get_node(content, index).children
    return children[position] if position < len(children) else _NO_NODE


@implements("System.Signature::GetParameterOffsetInternal")
def get_parameter_node_index(content: int, size: I32, position: I32) -> I32:
    """Return the node index of the parameter at `position` in the signature `content`.

    The signature's `size` is not needed. An array method has only the root node, which has no modifiers.
    """
    return max(get_child_node_index(content, size, _ROOT, position), _ROOT)


@implements("System.Signature::GetCallingConventionFromFunctionPointerAtOffsetInternal")
def get_calling_convention(content: int, size: I32, index: I32) -> I32:
    return _get_node(content, index).convention


@implements("Signature_GetCustomModifiersAtOffset")
def get_custom_modifiers(signature: Ptr[Signature], index: I32, are_required: I32, result: Ptr[object]) -> None:
    node = _get_node(signature[0]._sig, index)
    result[0] = create_type_array(node.required if are_required else node.optional, False)


@implements("RuntimeMethodHandle_InvokeMethod")
def invoke_method(
    target: Ptr[object], arguments: Ptr[int], signature: Ptr[Signature], is_construction: I32, result: Ptr[object]
) -> None:
    method = signature[0]._pMethod
    check_protected_call("unsafe", NULL, AccessTarget.METHOD, 0 if is_construction else 1, cast(int, method), 0)
    result[0] = call_invoke_thunk(method, NULL if is_construction else target[0], arguments)


@native
def call_invoke_thunk(method: MethodHandle, target: object, arguments: Ptr[int]) -> object:
    return cast(object, call_indirect(query_invoke_thunk(method), target, arguments))
