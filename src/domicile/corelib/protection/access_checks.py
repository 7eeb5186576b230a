"""Allows a protected call, or throws `SecurityException`."""

from typing import cast

from domicile.corelib.protection.caller_trust import CallerKind, find_caller_kind, get_caller_trust, is_denied
from domicile.corelib.reflection.fields import RtFieldInfo
from domicile.corelib.reflection.objects import get_type_handle
from domicile.native.access_targets import AccessTarget
from domicile.native.declarations import c_function, declare_state, managed, native, query
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.objects import FieldHandle, MethodHandle, ModuleHandle, TypeHandle
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    U16,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    external,
    get_data_pointer,
    keep_alive,
)
from domicile.runtime.control.manager_calls import call_host_manager
from domicile.runtime.libc import memmove, memset, strlen, strstr
from domicile.runtime.text import create_string_from_utf16, decode_c_string, encode_c_string
from domicile.runtime.throw_helpers import ManagedException

_WRITING_FLAGS = 0x1 | 0x2 | 0x20 | 0x80  # libSystem's WRONLY, RDWR, CREAT and TRUNC.
_AF_UNIX, _AF_INET6 = 1, 10
_IPV4_MAPPED_PREFIX = b"::ffff:"
_NUMERIC_HOST_AND_PORT = 3
_NAME_BYTES = 128  # More than `sockaddr_un` holds.


@managed("System.Security.SecurityException")
class SecurityException(ManagedException):
    pass


class MessageHeader(Struct):
    address: Ptr[U16]
    buffers: int
    control: int
    address_bytes: I32


class Restriction(Struct):
    """The trust level that reflective access to a restricted member requires."""

    name: str
    required_trust: int
    declaring_module: ModuleHandle


class AccessRequest(Struct):
    """A denied access that is submitted to the host's `protection` manager."""

    category: Ptr[U8]
    api: Ptr[U8]
    target: Ptr[U8]
    target_kind: int
    writes: bool


class ProtectionState(Struct):
    has_manager: bool  # True if the host's `protection` manager may allow a denied access.


protection_state = declare_state(ProtectionState)


@query
def query_method_restriction(method: MethodHandle, has_target: bool) -> Restriction:
    external()


@query
def query_field_restriction(field: FieldHandle, writes: bool) -> Restriction:
    external()


@query
def query_activation_restriction(type_: TypeHandle) -> Restriction:
    external()


@c_function
def getnameinfo(address: int, size: I32, host: int, host_size: I32, port: int, port_size: I32, flags: I32) -> I32:
    external()


@native
def _format_socket_address(address: Ptr[U16], size: int) -> str:
    """Format the socket `address`, of `size` bytes, as `host:port` or as a Unix socket path.

    An abstract path is prefixed with `@`.
    """
    host, port = allocate_local_bytes(_NAME_BYTES), allocate_local_bytes(_NAME_BYTES)
    if size > 2 and address[0] == _AF_UNIX:
        memset(host, 0, _NAME_BYTES)
        memmove(host, cast(int, address + 1), min(size - 2, _NAME_BYTES - 2))
        return (
            decode_c_string(cast(bytes, host)) if cast(bytes, host)[0] else "@" + decode_c_string(cast(bytes, host + 1))
        )
    if getnameinfo(cast(int, address), size, host, _NAME_BYTES, port, _NAME_BYTES, _NUMERIC_HOST_AND_PORT):
        return "an unknown address"
    name, port_text = cast(bytes, host), decode_c_string(cast(bytes, port))
    # An IPv4 address on a dual-mode socket.
    if strstr(name, _IPV4_MAPPED_PREFIX) is name and strstr(name, b".") is not NULL:
        return f"{decode_c_string(cast(bytes, host + strlen(_IPV4_MAPPED_PREFIX)))}:{port_text}"
    return (
        f"[{decode_c_string(name)}]:{port_text}" if address[0] == _AF_INET6 else f"{decode_c_string(name)}:{port_text}"
    )


@native
def _format_target(target_kind: int, first: int, second: int) -> str:
    if target_kind == AccessTarget.DESCRIPTOR:
        return f"/proc/self/fd/{first}"
    if not first or target_kind == AccessTarget.MUTEX:
        return cast(str, NULL)
    if target_kind == AccessTarget.STRING:
        return cast(str, first)
    if target_kind in (AccessTarget.WIDE_TEXT, AccessTarget.ASSEMBLY):
        return create_string_from_utf16(cast(Ptr[U16], first))
    if target_kind == AccessTarget.MESSAGE:
        return _format_socket_address(cast(MessageHeader, first).address, cast(MessageHeader, first).address_bytes)
    if target_kind == AccessTarget.ADDRESS:
        return _format_socket_address(cast(Ptr[U16], first), second)
    return decode_c_string(cast(bytes, first))


@native
def _has_effect(target_kind: int, first: int) -> bool:
    """Return whether a call whose target is `first`, of `target_kind`, needs an access check.

    Creating an unnamed mutex and sending a message on a connected socket need no check.
    """
    if target_kind == AccessTarget.MUTEX:
        return first != 0 and cast(Ptr[U16], first)[0] != 0
    return target_kind != AccessTarget.MESSAGE or cast(MessageHeader, first).address_bytes > 0


@native
def _find_restriction(target_kind: int, writes: bool, first: int, second: int) -> Restriction:
    if target_kind == AccessTarget.METHOD:
        return query_method_restriction(cast(MethodHandle, first), writes)
    if target_kind == AccessTarget.ACTIVATED_TYPE:
        return cast(Restriction, NULL) if second else query_activation_restriction(get_type_handle(cast(object, first)))
    field = cast(FieldHandle, first) if target_kind == AccessTarget.FIELD else cast(RtFieldInfo, first).m_fieldHandle
    return query_field_restriction(field, writes)


@native
def _is_allowed_by_host(category: str, api: str, target: str, target_kind: int, writes: bool) -> bool:
    if not protection_state.has_manager:
        return False
    access_request = allocate_local(AccessRequest)
    encoded_category, encoded_api, encoded_target = (
        encode_c_string(category),
        encode_c_string(api),
        encode_c_string("" if target is NULL else target),
    )
    access_request.category, access_request.api = get_data_pointer(encoded_category), get_data_pointer(encoded_api)
    if target is not NULL:
        access_request.target = get_data_pointer(encoded_target)
    access_request.target_kind, access_request.writes = target_kind, writes
    decision = call_host_manager(Callback.PROTECTION_CHECK_ACCESS, cast(int, access_request), 0, 0)
    keep_alive(encoded_category)
    keep_alive(encoded_api)
    keep_alive(encoded_target)
    return decision == CallbackResult.TRUE


@native
def check_access(category: str, api: str, target_kind: int, writes: int, first: int, second: int) -> None:
    """Throw `SecurityException` if the caller may not use `api`, which belongs to `category`.

    `target_kind` specifies the meaning of `first` and `second`, and `writes` is nonzero if the call modifies its
    target.
    """
    if target_kind >= AccessTarget.METHOD:
        restriction = _find_restriction(target_kind, writes != 0, first, second)
        if (
            not restriction
            or get_caller_trust(find_caller_kind(category, restriction.declaring_module)) >= restriction.required_trust
        ):
            return
        if not _is_allowed_by_host(
            category, restriction.name, NULL, target_kind, writes != 0 and target_kind != AccessTarget.METHOD
        ):
            raise SecurityException(f"The host denies 'unsafe': untrusted code may not reflect on {restriction.name}.")
    elif is_denied(category) and _has_effect(target_kind, first):
        caller_kind = find_caller_kind(category, NULL)
        if caller_kind == CallerKind.FRAMEWORK or (
            caller_kind == CallerKind.HOST and target_kind == AccessTarget.ASSEMBLY
        ):
            return
        target = _format_target(target_kind, first, second)
        is_writing = writes != 0 or (target_kind == AccessTarget.OPENED_PATH and second & _WRITING_FLAGS != 0)
        if not _is_allowed_by_host(category, api, target, target_kind, is_writing):
            detail = "" if target is NULL else f" for '{target}'"
            raise SecurityException(f"The host denies '{category}': {api} was called{detail}.")
