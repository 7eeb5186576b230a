"""Error codes of native calls: the last P/Invoke error, and HRESULTs."""

from typing import cast

from domicile.native.context import get_context
from domicile.native.declarations import bootstrap, helper, implements, inline, managed, native, query
from domicile.native.objects import Entry, MethodTable, get_core_method_table
from domicile.native.primitives import I32, Inline, Items, Ptr, Struct, call_indirect_void, external
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.libc import get_errno_pointer
from domicile.runtime.text import format_hresult
from domicile.runtime.throw_helpers import ManagedException

_MARSHAL = "System.Runtime.InteropServices.Marshal"
_LOW_32_BITS = 0xFFFF_FFFF


@managed("System.Runtime.InteropServices.COMException")
class COMException(ManagedException):
    pass


class HResultMapping(Struct):
    code: I32
    type: MethodTable
    constructor: Entry


@query
def query_hresult_mappings(exception: MethodTable) -> Items[Inline[HResultMapping]]:
    """Return the HRESULTs that map to a subclass of `exception`."""
    external()


@implements(f"{_MARSHAL}::GetLastPInvokeError")
@inline
def get_last_error() -> I32:
    return get_context().last_pinvoke_error


@implements(f"{_MARSHAL}::SetLastPInvokeError")
@inline
def set_last_error(error: I32) -> None:
    get_context().last_pinvoke_error = error


@helper
@inline
@bootstrap
def clear_system_error() -> None:
    get_errno_pointer()[0] = 0


@helper
@inline
@bootstrap
def save_system_error() -> None:
    get_context().last_pinvoke_error = get_errno_pointer()[0]


@native
def _create_exception(code: I32) -> ManagedException:
    for mapping in query_hresult_mappings(get_core_method_table(ManagedException)):
        if mapping.code == code:
            exception = cast(ManagedException, allocate_object(mapping.type))
            call_indirect_void(cast(int, mapping.constructor), exception)
            return exception
    return COMException(f"Error {code & _LOW_32_BITS} (0x{format_hresult(code)})")


@implements("MarshalNative_GetExceptionForHR")
def get_exception_for_hresult(code: I32, error_info: int, result: Ptr[ManagedException]) -> None:
    result[0] = _create_exception(code)
    result[0]._HResult = code
