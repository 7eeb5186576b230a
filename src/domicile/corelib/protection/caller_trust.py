"""Finds the effective caller of a protected API: the nearest non-framework method on the stack."""

from domicile.corelib.reflection.stack_traces import find_compiled_method, get_frame_method
from domicile.native.declarations import native, query
from domicile.native.objects import MethodHandle, ModuleHandle
from domicile.native.primitives import NULL, Items, Struct, allocate_local, external, get_frame_address
from domicile.runtime.domain import domain
from domicile.runtime.stacks import StackWalk, advance_stack_walk, begin_walk, find_innermost_frame, get_outer_frame
from domicile.runtime.threading.threads import get_current_thread
from domicile.typesystem.trust import TrustLevel


class CallerKind:
    UNTRUSTED_CODE = 1
    TRUSTED_CODE = 2
    HOST = 3
    FRAMEWORK = 4  # The framework, acting on its own behalf.
    NONE = 5


class CallerInfo(Struct):
    caller_kind: int  # 0 for a framework method.
    module: ModuleHandle  # The module of a framework method, or NULL for CoreLib.
    exemptions: Items[str]


class CallerSearch(Struct):
    exemption: str
    # If the first method outside CoreLib is in this module, the caller is the framework.
    declaring_module: ModuleHandle


@query
def query_caller_info(method: MethodHandle) -> CallerInfo:
    external()


@native
def is_literal_listed(literal: str, literals: Items[str]) -> bool:
    for candidate in literals:
        if candidate is literal:
            return True
    return False


@native
def _classify_method(method: MethodHandle, search: CallerSearch) -> int:
    caller_info = query_caller_info(method)
    if is_literal_listed(search.exemption, caller_info.exemptions) or (
        caller_info.module and caller_info.module is search.declaring_module
    ):
        return CallerKind.FRAMEWORK
    if caller_info.module:
        search.declaring_module = NULL
    return caller_info.caller_kind


@native
def _classify_return_address(address: int, search: CallerSearch) -> int:
    """Return the first nonzero `CallerKind` that `search` finds among the methods active at `address`, or 0.

    `address` is a return address.
    """
    compiled_method, frame = find_compiled_method(address), find_innermost_frame(address)
    while True:
        if (method := get_frame_method(frame, compiled_method)) and (caller_kind := _classify_method(method, search)):
            return caller_kind
        if not (frame := get_outer_frame(frame)):
            return 0


@native
def find_caller_kind(exemption: str, declaring_module: ModuleHandle) -> int:
    walk, search, host_frame = allocate_local(StackWalk), allocate_local(CallerSearch), get_current_thread().jump_buffer
    search.exemption, search.declaring_module = exemption, declaring_module
    begin_walk(walk, get_frame_address())
    while (address := advance_stack_walk(walk)) and not 0 < host_frame < walk.frame:
        if caller_kind := _classify_return_address(address, search):
            return caller_kind
    return CallerKind.HOST if host_frame else CallerKind.NONE


@native
def is_denied(category: str) -> bool:
    return domain.program.denied is not NULL and is_literal_listed(category, domain.program.denied)


@native
def get_caller_trust(caller_kind: int) -> int:
    if caller_kind == CallerKind.NONE:
        return TrustLevel.UNTRUSTED if is_denied("unsafe") else TrustLevel.UNKNOWN
    return TrustLevel.UNTRUSTED if caller_kind == CallerKind.UNTRUSTED_CODE else TrustLevel.TRUSTED


@native
def get_new_code_trust() -> int:
    """Return the trust level for code that is being emitted or loaded, which is at most the caller's trust level."""
    if not domain.program.access_checker:
        return TrustLevel.TRUSTED
    caller_kind = find_caller_kind("emitting", NULL)
    return (
        TrustLevel.UNTRUSTED
        if caller_kind == CallerKind.HOST and is_denied("unsafe")
        else get_caller_trust(caller_kind)
    )
