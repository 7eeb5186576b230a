"""A growable list of words in native memory. The collector does not scan it."""

from typing import cast

from domicile.native.declarations import bootstrap
from domicile.native.primitives import NULL, WORD_BYTES, Ptr, Struct
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.libc import memmove

_INITIAL_CAPACITY = 64


class AddressList(Struct):
    """A growable list of words. A zeroed struct is an empty list."""

    items: Ptr[int]
    count: int
    capacity: int


@bootstrap
def append_address(addresses: AddressList, address: int) -> None:
    if addresses.count == addresses.capacity:
        addresses.capacity = max(_INITIAL_CAPACITY, 2 * addresses.capacity)
        old_items = cast(int, addresses.items)
        addresses.items = cast(Ptr[int], allocate_native_memory(addresses.capacity * WORD_BYTES))
        memmove(cast(int, addresses.items), old_items, addresses.count * WORD_BYTES)
        free_native_memory(old_items)
    addresses.items[addresses.count] = address
    addresses.count += 1


@bootstrap
def free_address_list(addresses: AddressList) -> None:
    free_native_memory(cast(int, addresses.items))
    addresses.items, addresses.count, addresses.capacity = NULL, 0, 0
