"""Parsing and formatting of marshalling descriptors (ECMA-335 II.7.4, II.23.4)."""

from contextlib import suppress

from domicile.errors import BadImage
from domicile.ilasm.assembler.scanner import Scanner
from domicile.ilasm.literals import format_hex_bytes, quote_string
from domicile.metadata.marshal_descriptor import (
    INTERFACE_KINDS,
    MarshalDescriptor,
    UnmanagedType,
    decode_descriptor,
    encode_descriptor,
)

_MAX_COUNT = (1 << 29) - 1


def _parse_code_table(text: str) -> dict[str, int]:
    """Parse `text` into a mapping from phrase to native type code.

    In each `code: phrase, phrase` group, the phrases are numbered consecutively from `code`.
    """
    codes: dict[str, int] = {}
    for run in text.split(";"):
        first, _, phrases = run.partition(":")
        codes |= {phrase.strip(): int(first, 0) + step for step, phrase in enumerate(phrases.split(","))}
    short = {phrase.replace("unsigned ", "u"): code for phrase, code in codes.items() if "unsigned" in phrase}
    return short | codes


_NATIVE_TYPES = _parse_code_table(
    """0x01: void, bool, int8, unsigned int8, int16, unsigned int16, int32, unsigned int32, int64, unsigned int64,
    float32, float64, syschar, variant, currency; 0x11: decimal, date, bstr, lpstr, lpwstr, lptstr;
    0x18: objectref, iunknown, idispatch, struct, interface; 0x1F: int, unsigned int, nested struct, byvalstr,
    ansi bstr, tbstr, variant bool, method; 0x28: as any; 0x2B: lpstruct; 0x2D: error"""
)
_VARIANT_TYPES = _parse_code_table(
    """1: null, int16, int32, float32, float64, currency, date, bstr, idispatch, error, bool, variant, iunknown,
    decimal; 16: int8, unsigned int8, unsigned int16, unsigned int32, int64, unsigned int64, int, unsigned int, void,
    hresult; 27: safearray, carray, userdefined, lpstr, lpwstr; 36: record"""
)
_NATIVE_NAMES = {code: phrase for phrase, code in _NATIVE_TYPES.items()}
_VARIANT_NAMES = {code: phrase for phrase, code in _VARIANT_TYPES.items()}


def parse_native_type(scanner: Scanner) -> bytes:
    """Parse a native type, or its raw bytes, from `scanner`, and return its descriptor blob."""
    return scanner.parse_hex_bytes("{}") if scanner.token == "{" else encode_descriptor(_parse_descriptor(scanner))


def _parse_descriptor(scanner: Scanner) -> MarshalDescriptor:
    def parse_count() -> int:
        return scanner.parse_integer_in_range(0, _MAX_COUNT)

    if scanner.accept_token("custom"):
        strings = ["", "", *scanner.parse_list(scanner.parse_string)]
        if len(strings) not in (4, 6):
            raise scanner.create_error(f"a custom marshaller takes two strings or four, not {len(strings) - 2}")
        guid, name, marshaler, cookie = strings[-4:]
        return MarshalDescriptor(
            UnmanagedType.CUSTOM, guid=guid, native_type_name=name, marshaler=marshaler, cookie=cookie
        )
    if scanner.accept_token("fixed"):
        if scanner.accept_token("sysstring"):
            return MarshalDescriptor(UnmanagedType.BY_VALUE_STRING, size=scanner.parse_enclosed(parse_count, "[]"))
        scanner.expect_token("array")
        length = scanner.parse_enclosed(parse_count, "[]")
        return MarshalDescriptor(UnmanagedType.BY_VALUE_ARRAY, scanner.parse_phrase(_NATIVE_TYPES), length)
    if scanner.accept_token("safearray"):
        variant_kind = scanner.parse_phrase(_VARIANT_TYPES)
        variant_type = scanner.parse_string() if scanner.accept_token(",") else None
        return MarshalDescriptor(UnmanagedType.SAFE_ARRAY, variant_kind=variant_kind, variant_type=variant_type)
    kind = scanner.parse_phrase(_NATIVE_TYPES)
    if scanner.accept_token("["):
        size = parse_count() if scanner.at_number else None
        size_parameter = parse_count() if scanner.accept_token("+") else None
        scanner.expect_token("]")
        return MarshalDescriptor(UnmanagedType.LPARRAY, kind or UnmanagedType.DEFAULT, size, size_parameter)
    if kind is None:
        raise scanner.create_expected_error("a native type")
    if kind in INTERFACE_KINDS and scanner.accept_token("("):
        scanner.expect_token("iidparam")
        scanner.expect_token("=")
        interface_parameter = parse_count()
        scanner.expect_token(")")
        return MarshalDescriptor(kind, interface_parameter=interface_parameter)
    return MarshalDescriptor(kind)


def format_native_type(blob: bytes) -> str:
    """Return the descriptor `blob` in ILAsm syntax, or as raw bytes if the syntax cannot express it exactly."""
    with suppress(BadImage, KeyError):
        descriptor = decode_descriptor(blob)
        if encode_descriptor(descriptor) == blob and (text := _format_descriptor(descriptor)):
            return text
    return "{ " + format_hex_bytes(blob) + " }"


def _format_descriptor(descriptor: MarshalDescriptor) -> str | None:
    """Return `descriptor` in ILAsm syntax. Return None, or raise `KeyError`, if ILAsm cannot express the descriptor."""
    match descriptor:
        case MarshalDescriptor(UnmanagedType.BY_VALUE_STRING, size=int(size)):
            return f"fixed sysstring [{size}]"
        case MarshalDescriptor(UnmanagedType.BY_VALUE_ARRAY, element_kind, int(size)):
            return f"fixed array [{size}]" + ("" if element_kind is None else f" {_NATIVE_NAMES[element_kind]}")
        case MarshalDescriptor(UnmanagedType.SAFE_ARRAY, variant_kind=variant_kind, variant_type=None):
            return "safearray" + ("" if variant_kind is None else f" {_VARIANT_NAMES[variant_kind]}")
        case MarshalDescriptor(
            UnmanagedType.CUSTOM, guid="", native_type_name="", marshaler=str(marshaler), cookie=str(cookie)
        ):
            quoted = quote_string(marshaler), quote_string(cookie)
            return f"custom({quoted[0]}, {quoted[1]})" if all(quoted) else None
        case MarshalDescriptor(UnmanagedType.LPARRAY, int(element_kind), size, size_parameter):
            name = "" if element_kind == UnmanagedType.DEFAULT else _NATIVE_NAMES[element_kind]
            return f"{name}[{'' if size is None else size}{'' if size_parameter is None else f'+{size_parameter}'}]"
        case MarshalDescriptor(kind, interface_parameter=int(interface_parameter)):
            return f"{_NATIVE_NAMES[kind]}(iidparam = {interface_parameter})"
    return _NATIVE_NAMES[descriptor.kind]
