"""The `Invoke` method and the multicast thunk of a delegate type, which `Delegate.Combine` needs."""

from domicile.native.declarations import implements, query
from domicile.native.objects import Entry, MethodHandle, MethodTable
from domicile.native.primitives import external


@query
def query_invoke_method(delegate_type: MethodTable) -> MethodHandle:
    external()


@query
def query_multicast_thunk(delegate_type: MethodTable) -> Entry:
    external()


@implements("System.Delegate::GetInvokeMethod(MethodTable*)")
def get_invoke_method(delegate_type: MethodTable) -> MethodHandle:
    return query_invoke_method(delegate_type)


@implements("System.Delegate::GetMulticastInvoke(MethodTable*)", "Delegate_GetMulticastInvokeSlow")
def get_multicast_invoke(delegate_type: MethodTable) -> Entry:
    return query_multicast_thunk(delegate_type)
