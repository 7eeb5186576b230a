"""Binds a delegate to a method that is selected at run time, and finds the method of a delegate."""

from typing import cast

from domicile.corelib.reflection.methods import query_declared_methods, query_entry_method
from domicile.corelib.reflection.objects import are_names_equal, create_method_object, extend_type_list
from domicile.native.access_targets import AccessTarget
from domicile.native.declarations import calls, implements, native, query
from domicile.native.objects import Entry, MethodHandle, MethodTable, TypeHandle, TypeList, get_method_table
from domicile.native.primitives import I32, NULL, Ptr, Struct, external
from domicile.runtime.casts import is_type_desc
from domicile.runtime.control.access_check import check_protected_call
from domicile.runtime.delegates import WRAPS_POINTER, Delegate
from domicile.runtime.text import decode_c_string


class BindingFlags:
    STATIC_ONLY = 0x1
    INSTANCE_ONLY = 0x2
    OPEN_ONLY = 0x4
    CLOSED_ONLY = 0x8
    NEVER_CLOSE_OVER_NULL = 0x10
    IGNORE_CASE = 0x20
    RELAXED = 0x40


class DelegateTarget(Struct):
    code: int
    open_code: int  # The target that the `code` of an open delegate calls.
    virtual_method: MethodHandle  # Set if `open_code` is a dispatch stub, not the method's entry point.


@query
def query_delegate_target(delegate_and_target: TypeList, method: MethodHandle, flags: int) -> DelegateTarget:
    """Return the code that binds a delegate to `method`, or NULL if `flags` permit no compatible binding.

    `delegate_and_target` holds the delegate type, followed by the target's type unless the target is null.
    """
    external()


@calls("System.Delegate::GetInvokeMethod()")
def _get_invoke_method(delegate: Delegate) -> MethodHandle:
    external()


@implements("Delegate_BindToMethodInfo")
def bind_to_method(
    this: Ptr[Delegate], target: Ptr[object], method: MethodHandle, owner: TypeHandle, flags: I32
) -> I32:
    delegate = this[0]
    types = extend_type_list(NULL, get_method_table(delegate))
    if target[0] is not NULL:
        types = extend_type_list(types, get_method_table(target[0]))
    binding = query_delegate_target(types, method, flags)
    if not binding:
        return False
    check_protected_call("unsafe", NULL, AccessTarget.METHOD, 1, cast(int, method), 0)
    delegate._target = cast(object, delegate) if binding.open_code else target[0]
    delegate._methodPtr, delegate._methodPtrAux = binding.code, binding.open_code
    delegate._invocationCount = cast(int, binding.virtual_method)  # CoreLib expects the method handle in this field.
    return True


@implements("Delegate_BindToMethodName")
def bind_to_method_name(this: Ptr[Delegate], target: Ptr[object], type_: TypeHandle, name: bytes, flags: I32) -> I32:
    owner, method_name = cast(MethodTable, NULL if is_type_desc(type_) else type_), decode_c_string(name)
    while owner:
        for method in query_declared_methods(owner):
            is_match = not method.arity and are_names_equal(
                decode_c_string(method.name), method_name, bool(flags & BindingFlags.IGNORE_CASE)
            )
            if is_match and bind_to_method(this, target, method.handle, owner, flags):
                return True
        owner = owner.parent
    return False


@native
def _get_delegate_method(delegate: Delegate) -> MethodHandle:
    if not delegate._invocationCount:
        return query_entry_method(cast(Entry, delegate._methodPtrAux or delegate._methodPtr))
    if delegate._invocationCount == WRAPS_POINTER or delegate._invocationList is not NULL:
        return _get_invoke_method(delegate)
    return cast(MethodHandle, delegate._invocationCount)


@implements("Delegate_FindMethodHandle")
def find_method(delegate: Ptr[Delegate], result: Ptr[object]) -> None:
    result[0] = create_method_object(_get_delegate_method(delegate[0]))


@implements("Delegate_InternalEqualMethodHandles")
def have_same_method(left: Ptr[Delegate], right: Ptr[Delegate]) -> I32:
    return _get_delegate_method(left[0]) is _get_delegate_method(right[0])


@implements("ReflectionInvocation_PrepareDelegate")
def prepare_delegate() -> None:
    """Ignore a request to precompile a delegate, since the target method is compiled on its first call."""
