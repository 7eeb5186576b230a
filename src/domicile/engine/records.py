"""Access to the native records and strings that a waiting thread has passed to the engine."""

from functools import cache

from domicile.native import types as nt
from domicile.native.objects import StringHeader
from domicile.shim import ffi
from domicile.shim.native_records import Layout, NativeRecord, read_utf16


@cache
def describe_layout(struct: type) -> Layout:
    layout = nt.get_struct_layout(struct)
    return layout.size, {name: (member.offset, member.type.size) for name, member in layout.members.items()}


def view_struct(struct: type, address: int) -> NativeRecord:
    """Return a view of the instance of the `Struct` class `struct` at `address`."""
    return NativeRecord(describe_layout(struct), address)


def read_managed_string(address: int) -> str:
    """Return the managed string at `address`, or an empty string if it is null."""
    if not address:
        return ""
    header = view_struct(StringHeader, address)
    return read_utf16(header.get_field_address("chars"), header["length"])


def allocate_c_string(text: str) -> int:
    """Return a `malloc` copy of `text`, which the runtime must free."""
    return ffi.call_function("strdup", text.encode(errors="surrogateescape"))
