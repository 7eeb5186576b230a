"""Formatting of names, strings, numbers and bytes as ILAsm literals that round-trip exactly."""

import math
import re
import struct

from domicile.ilasm.keywords import KEYWORDS
from domicile.metadata.flags import CONSTANT_FORMATS
from domicile.metadata.flags import ElementType as E
from domicile.metadata.keywords import PRIMITIVE_NAMES

_IS_PLAIN = re.compile(r"[A-Za-z_$@?][A-Za-z0-9_$@?`]*").fullmatch
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(0x20), 0x7F)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\"}
)
_BYTES_PER_LINE = 24


def format_identifier(name: str) -> str:
    """Return `name`, one part of a dotted name, quoted if necessary."""
    if _IS_PLAIN(name) and name not in KEYWORDS:
        return name
    text = name.translate(_ESCAPES).replace("'", "\\'")
    if not text.isprintable():
        text = "".join(
            character
            if character.isprintable()
            else "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
            for character in text
        )
    return f"'{text}'"


def _is_plain_dotted(name: str) -> bool:
    return all(map(_IS_PLAIN, name.split("."))) and name not in KEYWORDS


def format_dotted_name(name: str) -> str:
    return name if name in (".ctor", ".cctor") or _is_plain_dotted(name) else format_identifier(name)


def format_qualified_name(namespace: str, name: str, *, nested: bool) -> str:
    if namespace:
        full_name = f"{namespace}.{name}"
        if "." not in name and _is_plain_dotted(full_name):
            return full_name
        return f"{namespace if _is_plain_dotted(namespace) else format_identifier(namespace)}.{format_identifier(name)}"
    return ("''." if "." in name[1:] and not nested else "") + format_identifier(name)


def quote_string(text: str) -> str | None:
    """Return `text` in double quotes, or None if it contains characters that have no escape sequence."""
    escaped = text.translate(_ESCAPES).replace('"', '\\"')
    return f'"{escaped}"' if escaped.isprintable() else None


def format_name_literal(name: str) -> str:
    """Format `name` as a string literal, or as an identifier if a string literal cannot represent it."""
    return quote_string(name) or format_identifier(name)


def format_hex_bytes(content: bytes) -> str:
    return content.hex(" ").upper()


def format_byte_list(content: bytes, indent: str) -> str:
    if len(content) <= _BYTES_PER_LINE:
        return f"({format_hex_bytes(content)})"
    rows = [
        format_hex_bytes(content[start : start + _BYTES_PER_LINE]) for start in range(0, len(content), _BYTES_PER_LINE)
    ]
    return "(" + "".join(f"\n{indent}    {row}" for row in rows) + ")"


def format_string_literal(text: str, indent: str) -> str:
    return quote_string(text) or "bytearray " + format_byte_list(text.encode("utf-16-le", "surrogatepass"), indent)


def format_float(content: bytes) -> str | None:
    """Return the shortest decimal for the float32 or float64 in `content`.

    Return None for an infinity, a NaN or negative zero.
    """
    layout = "<f" if len(content) == 4 else "<d"
    (value,) = struct.unpack(layout, content)
    if not math.isfinite(value) or (not value and any(content)):
        return None
    if layout == "<f":
        candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        value = next((candidate for candidate in candidates if pack_float(candidate, 4) == content), value)
    return repr(value)


def pack_float(value: float, size: int) -> bytes:
    try:
        return struct.pack("<f" if size == 4 else "<d", value)
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, value))


def format_constant(element: int, value: bytes, indent: str) -> str:
    """Return the text of a Constant row with the type `element` and the bytes `value`.

    `indent` is the indentation for text that spans several lines.
    """
    if element == E.CLASS:
        return "nullref"
    if element == E.STRING and not len(value) % 2:
        return format_string_literal(value.decode("utf-16-le", "surrogatepass"), indent)
    layout = CONSTANT_FORMATS.get(element)
    if not layout or struct.calcsize(layout) != len(value):
        return "bytearray " + format_byte_list(value, indent)
    bits = f"0x{int.from_bytes(value, 'little'):0{2 * len(value)}X}"
    if element == E.BOOLEAN:
        text = "true" if any(value) else "false"
    elif element in (E.R4, E.R8):
        text = format_float(value) or bits
    else:
        text = bits if element == E.CHAR else str(struct.unpack(layout, value)[0])
    return f"{PRIMITIVE_NAMES[E(element)]}({text})"


def format_comment(text: str) -> str:
    """Return `text` as a one-line comment, with control characters replaced so that it cannot affect a terminal."""
    return "// " + "".join(character if character.isprintable() else " " for character in text).rstrip()
