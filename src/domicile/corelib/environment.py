"""`System.Environment`: variables, processors and `FailFast`."""

from typing import NoReturn, cast

from domicile.corelib.win32 import Win32Error
from domicile.native.declarations import calls, declare_state, implements, native
from domicile.native.objects import get_core_method_table
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    U32,
    Ptr,
    Struct,
    compare_exchange,
    external,
    get_char_pointer,
    take_address,
)
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.exceptions import abort_on_unhandled_exception
from domicile.runtime.gc.allocation import allocate_array
from domicile.runtime.libc import get_errno_pointer, memmove
from domicile.runtime.libraries import dlsym
from domicile.runtime.os_services import get_processor_count
from domicile.runtime.stacks import print_current_trace
from domicile.runtime.text import call_to_string, create_string_from_utf16, decode_c_string, print_error

_EQUALS_SIGN = 0x3D


class EnvironmentBlock(Struct):
    """A copy of the process environment. As on CoreCLR, setting a variable does not affect C's `getenv`."""

    entries: list[str]  # Each is `name=value`. The vector is replaced, never changed.


environment = declare_state(EnvironmentBlock)


@calls("System.String::Concat(String,String,String)")
def _concatenate_entry(name: str, separator: str, value: str) -> str:
    external()


@native
def _allocate_entries(count: int) -> list[str]:
    return cast(list[str], allocate_array(get_core_method_table("System.String[]"), count))


@native
def _get_entries() -> list[str]:
    if environment.entries is NULL:
        inherited, count = cast(Ptr[Ptr[bytes]], dlsym(0, b"environ"))[0], 0
        while inherited[count] is not NULL:
            count += 1
        entries = _allocate_entries(count)
        for index in range(count):
            entries[index] = decode_c_string(inherited[index])
        compare_exchange(take_address(environment.entries), NULL, entries)
    return environment.entries


@native
def _find_value_offset(entry: str, name: Ptr[U16]) -> int:
    """Return the offset of the value in `entry`, or 0 if `entry` does not define `name`."""
    chars, index = get_char_pointer(entry), 0
    while name[index] and name[index] == chars[index] and name[index] != _EQUALS_SIGN:
        index += 1
    return index + 1 if index and not name[index] and chars[index] == _EQUALS_SIGN else 0


@implements("GetEnvironmentVariableW")
def get_variable(name: Ptr[U16], buffer: int, capacity: U32) -> U32:
    """Copy the value of the environment variable `name` to `buffer`, and return the value's length.

    If `capacity` is too small, return the required size instead.
    """
    for entry in _get_entries():
        if offset := _find_value_offset(entry, name):
            length = len(entry) - offset
            get_errno_pointer()[0] = 0
            if length >= capacity:
                return length + 1
            memmove(buffer, cast(int, get_char_pointer(entry) + offset), 2 * (length + 1))
            return length
    get_errno_pointer()[0] = Win32Error.ENVVAR_NOT_FOUND
    return 0


@native
def _replace_entry(entries: list[str], name: Ptr[U16], new_entry: str) -> list[str]:
    count = 0 if new_entry is NULL else 1
    for entry in entries:
        count += 0 if _find_value_offset(entry, name) else 1
    new_entries, count = _allocate_entries(count), 0
    for entry in entries:
        if not _find_value_offset(entry, name):
            new_entries[count] = entry
            count += 1
    if new_entry is not NULL:
        new_entries[count] = new_entry
    return new_entries


@implements("SetEnvironmentVariableW")
def set_variable(name: Ptr[U16], value: Ptr[U16]) -> I32:
    new_entry: str = (
        _concatenate_entry(create_string_from_utf16(name), "=", create_string_from_utf16(value)) if value else NULL
    )
    while True:
        entries = _get_entries()
        if (
            compare_exchange(take_address(environment.entries), entries, _replace_entry(entries, name, new_entry))
            is entries
        ):
            return 1


@implements("GetEnvironmentStringsW")
def get_environment_strings() -> int:
    """Return the environment variables as a native block of NUL-terminated entries, followed by an empty entry."""
    entries, length = _get_entries(), 1
    for entry in entries:
        length += len(entry) + 1
    block = end = allocate_native_memory(2 * length)
    for entry in entries:
        memmove(end, cast(int, get_char_pointer(entry)), 2 * len(entry))
        end += 2 * (len(entry) + 1)
    return block


@implements("FreeEnvironmentStringsW")
def free_environment_strings(block: int) -> I32:
    free_native_memory(block)
    return 1


@implements("Environment_GetProcessorCount")
def get_environment_processor_count() -> I32:
    return get_processor_count()


@implements("Environment_FailFast")
def fail_fast(mark: int, message: Ptr[U16], exception: Ptr[object], source: Ptr[U16]) -> NoReturn:
    print_error(f"Process terminated.\n{create_string_from_utf16(source)}\n" if source else "Process terminated.\n")
    print_error(f"{create_string_from_utf16(message)}\n")
    print_current_trace()
    if exception[0] is not NULL:
        print_error(f"{call_to_string(exception[0])}\n")
    abort_on_unhandled_exception()
