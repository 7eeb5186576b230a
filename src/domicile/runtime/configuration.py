"""Reads the runtime's settings from the environment and from `runtimeconfig.json`, by CoreCLR's rules.

The environment is read at each start, so no saved image or built binary depends on it.
"""

from typing import cast

from domicile.native.context import Program
from domicile.native.declarations import bootstrap
from domicile.native.primitives import NULL, U8, Ptr, allocate_local_bytes, get_char_pointer
from domicile.runtime.domain import domain
from domicile.runtime.libc import get_errno_pointer, getenv, snprintf, strtol

_BUFFER_BYTES = 64
_TRUE = "true"


@bootstrap
def find_property(program: Program, name: str) -> str:
    """Return the value of the property `name` of `program`, or NULL.

    `name` and the result are literals, which `is` can compare.
    """
    for index in range(len(program.property_names)):
        if program.property_names[index] is name:
            return program.property_values[index]
    return cast(str, NULL)


@bootstrap
def find_variable(name: bytes) -> bytes:
    """Return the value of DOTNET_`name`, or else of COMPlus_`name`, or NULL. An empty value counts as unset."""
    full_name = cast(bytes, allocate_local_bytes(_BUFFER_BYTES))
    for index in range(2):
        snprintf(full_name, _BUFFER_BYTES, b"COMPlus_%s" if index else b"DOTNET_%s", name)
        value = getenv(full_name)
        if value is not NULL and value[0]:
            return value
    return cast(bytes, NULL)


@bootstrap
def parse_number(text: bytes, base: int) -> int:
    """Parse the integer in `base` at the start of `text`.

    The result is negative if `text` does not start with an integer, or if the integer is out of range.
    """
    if text is NULL:
        return -1
    end = cast(Ptr[bytes], allocate_local_bytes(8))
    get_errno_pointer()[0] = 0
    number = strtol(text, end, base)
    return -1 if get_errno_pointer()[0] or end[0] is text else number


@bootstrap
def read_integer_setting(variable_name: bytes, property_name: str) -> int:
    """Return the environment variable `variable_name` if it is set, or else the property `property_name`, or 0.

    The variable is hexadecimal, and the property has C's integer syntax.
    """
    variable = find_variable(variable_name)
    if variable is not NULL:
        return max(parse_number(variable, 16), 0)
    value = find_property(domain.program, property_name)
    if value is NULL:
        return 0
    digits, length = cast(Ptr[U8], allocate_local_bytes(_BUFFER_BYTES)), min(len(value), _BUFFER_BYTES - 1)
    for index in range(length):
        digits[index] = get_char_pointer(value)[index]
    digits[length] = 0
    return max(parse_number(cast(bytes, digits), 0), 0)


@bootstrap
def read_boolean_setting(variable_name: bytes, property_name: str, default: bool) -> bool:
    """Return the environment variable `variable_name`, or else the property `property_name`, or else `default`.

    The variable applies only if it is a number, and is true if nonzero. The property is true if it is `true`.
    """
    number = parse_number(find_variable(variable_name), 16)
    if number >= 0:
        return number != 0
    value = find_property(domain.program, property_name)
    return default if value is NULL else value is _TRUE
