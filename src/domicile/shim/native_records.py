"""Access to the runtime's structs and strings from interpreted Python."""

from array import array
from typing import Any

from domicile.shim import ffi

Layout = tuple[int, dict[str, tuple[int, int]]]  # A struct's size, and the offset and size of each field.

_CODES: dict[int, Any] = {1: "b", 2: "h", 4: "i", 8: "q"}


class NativeRecord:
    """A view of a native struct, whose integer fields are indexed by name."""

    def __init__(self, layout: Layout, address: int = 0) -> None:
        """View the struct with `layout` at `address`.

        If `address` is 0, allocate a zeroed struct that lives as long as this object.
        """
        size, self._fields = layout
        if address:
            self.address, self.content = address, ffi.view_memory(address, size)
        else:
            storage = array("B", bytes(size))
            self.address, self.content = storage.buffer_info()[0], memoryview(storage)

    def get_field_address(self, field: str) -> int:
        return self.address + self._fields[field][0]

    def _get_field_view(self, field: str) -> memoryview:
        offset, size = self._fields[field]
        return self.content[offset : offset + size].cast(_CODES[size])

    def __getitem__(self, field: str) -> int:
        return self._get_field_view(field)[0]

    def __setitem__(self, field: str, value: int) -> None:
        self._get_field_view(field)[0] = value


def read_utf16(address: int, length: int) -> str:
    """Return the `length` UTF-16 code units at `address` as a string."""
    return str(ffi.view_memory(address, 2 * length), "utf-16-le", "replace")


def read_c_string(address: int) -> bytes:
    return bytes(ffi.view_memory(address, ffi.call_function("strlen", address)))
