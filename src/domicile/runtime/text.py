"""String conversion and formatting for the runtime, implemented by calls to CoreLib."""

from typing import cast

from domicile.native.declarations import calls, helper, native
from domicile.native.primitives import I32, U8, U16, Ptr, external, get_data_pointer, take_address
from domicile.runtime.libc import STANDARD_ERROR, free, strlen, write


@helper
@calls("System.String::Concat(String,String)")
def concatenate_strings(left: str, right: str) -> str:
    external()


@helper
@calls("System.Number::Int64ToDecStr(Int64)")
def format_decimal(number: int) -> str:
    external()


@calls("System.Object::ToString")
def call_to_string(instance: object) -> str:
    external()


@calls("System.String::Ctor(Char*)")
def create_string_from_utf16(chars: Ptr[U16]) -> str:
    external()


@calls("System.String::CreateStringForSByteConstructor")
def decode_utf8(text: bytes, length: I32) -> str:
    external()


@calls("System.Text.Encoding::get_UTF8")
def _get_utf8_encoding() -> object:
    external()


@calls("System.Text.Encoding::GetBytes(String)")
def _encode_string(encoding: object, text: str) -> list[U8]:
    external()


@calls("System.Int32::ToString(String)")
def _format_int32(number: Ptr[I32], format_: str) -> str:
    external()


@native
def format_hresult(code: I32) -> str:
    """Return `code` as eight hexadecimal digits."""
    return _format_int32(take_address(code), "X8")


@native
def decode_c_string(text: bytes) -> str:
    return decode_utf8(text, strlen(text))


@native
def decode_and_free_utf8(text: bytes) -> str:
    """Decode `text`, which `malloc` allocated, and free it."""
    result = decode_c_string(text)
    free(cast(int, text))
    return result


@native
def encode_utf8(text: str) -> list[U8]:
    """Return `text` as UTF-8, without a terminator."""
    return _encode_string(_get_utf8_encoding(), text)


@native
def encode_c_string(text: str) -> list[U8]:
    """Return `text` as null-terminated UTF-8. The caller must keep the array alive while C code uses it."""
    return encode_utf8(text + "\0")


@native
def print_error(text: str) -> None:
    """Write `text` to the standard error descriptor, bypassing `Console.Error`."""
    encoded = encode_utf8(text)
    write(STANDARD_ERROR, cast(int, get_data_pointer(encoded)), len(encoded))
