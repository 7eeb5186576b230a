"""The layout of a delegate, and delegate construction from a function pointer that is unknown at compile time."""

from typing import cast

from domicile.native.declarations import helper, managed, query
from domicile.native.objects import Entry, MethodTable, get_method_table
from domicile.native.primitives import Managed, Struct, external
from domicile.runtime.throw_helpers import ArgumentNullException

WRAPS_POINTER = -1  # The `_invocationCount` of a delegate that calls the C function in its `_methodPtrAux`.


@managed("System.MulticastDelegate")
class Delegate(Managed):
    _target: object
    _methodPtr: int
    _methodPtrAux: int
    _invocationList: object
    _invocationCount: int


class DelegateBinding(Struct):
    code: Entry
    shuffle: Entry  # NULL if the delegate is closed over its target.


@query
def get_delegate_binding(delegate_type: MethodTable, code: Entry) -> DelegateBinding:
    external()


@helper
def construct_delegate(delegate: Delegate, target: object, code: Entry) -> None:
    if not code:
        raise ArgumentNullException("method", "Value cannot be null.")
    binding = get_delegate_binding(get_method_table(delegate), code)
    if binding.shuffle:
        delegate._target, delegate._methodPtr = delegate, cast(int, binding.shuffle)
        delegate._methodPtrAux = cast(int, binding.code)
    else:
        delegate._target, delegate._methodPtr = target, cast(int, binding.code)
