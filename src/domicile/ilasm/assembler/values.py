"""Parsers of constants, data, custom attributes and permission sets."""

import struct

from domicile.ilasm.assembler import model
from domicile.ilasm.assembler.model import Attribute, Constant
from domicile.ilasm.assembler.references import Parser
from domicile.ilasm.keywords import PRIMITIVES, SECURITY_ACTIONS
from domicile.ilasm.literals import pack_float
from domicile.ilasm.source import SourceError
from domicile.metadata.custom_attribute import (
    encode_attribute,
)
from domicile.metadata.flags import CONSTANT_FORMATS
from domicile.metadata.flags import ElementType as E
from domicile.metadata.writer.blobs import encode_length_prefixed, encode_serialized_string, encode_unsigned

_TYPE, _BOXED, _FIELD, _PROPERTY, _ENUM = 0x50, 0x51, 0x53, 0x54, 0x55  # II.23.3
_NUMBER_TYPES: dict[str, int] = {name: code for name, code in PRIMITIVES.items() if code in CONSTANT_FORMATS}
_ARGUMENT_TYPES = _NUMBER_TYPES | {"string": E.STRING, "type": _TYPE, "object": _BOXED}
_DATA_ALIGNMENT = 8
_MAX_DATA = 1 << 27


def parse_float(parser: Parser, size: int) -> bytes:
    """Parse a float of `size` bytes: a number, its bytes in parentheses, or its bits as in `float32(0x7F800000)`."""
    if parser.token == "(":
        cursor, content = parser.cursor, parser.parse_hex_bytes()
        if len(content) != size:
            parser.restore_cursor(cursor)
            raise parser.create_error(f"invalid float{8 * size} literal: expected {size} bytes, found {len(content)}")
        return content
    if parser.token in ("float32", "float64"):
        element = PRIMITIVES[parser.consume_token()]
        content = parser.parse_enclosed(lambda: _parse_number(parser, element))
        return (
            content if len(content) == size else pack_float(struct.unpack(CONSTANT_FORMATS[element], content)[0], size)
        )
    if not parser.at_number:
        raise parser.create_expected_error("a number")
    return pack_float(
        parser.parse_signed_integer(64) if "x" in parser.token.lower() else float(parser.consume_token()), size
    )


def _parse_number(parser: Parser, element: int) -> bytes:
    """Parse a number of the type `element`. As in ILAsm, an integer given for a float is its bit pattern."""
    size = struct.calcsize(CONSTANT_FORMATS[element])
    if element == E.BOOLEAN and parser.token in ("true", "false"):
        return bytes([parser.consume_token() == "true"])
    if element in (E.R4, E.R8) and not parser.at_integer:
        return parse_float(parser, size)
    return parser.parse_integer(8 * size).to_bytes(size, "little")


def _encode_utf16(text: str) -> bytes:
    return text.encode("utf-16-le")


def parse_constant(parser: Parser) -> Constant | None:
    """Parse the optional `= value` of a field, a parameter or a property."""
    if not parser.accept_token("="):
        return None
    if parser.accept_token("nullref"):
        return Constant(E.CLASS, bytes(4))
    if parser.accept_token("bytearray"):
        return Constant(E.STRING, parser.parse_hex_bytes())
    if parser.at_string:
        return Constant(E.STRING, _encode_utf16(parser.parse_string()))
    if not (element := parser.parse_phrase(_NUMBER_TYPES)):
        raise parser.create_expected_error("a constant such as int32(1)")
    return Constant(element, parser.parse_enclosed(lambda: _parse_number(parser, element)))


def parse_data(parser: Parser) -> None:
    """Parse a `.data` directive (II.16.3).

    Labelled data is aligned to 8 bytes; unlabelled data continues the previous item.
    """
    module = parser.module
    if parser.token == "tls":
        raise parser.create_error(
            "thread-local data is not supported by .NET: expected `.data` or `.data cil`, found `.data tls`"
        )
    parser.accept_token("cil")
    if parser.peek_token() == "=":
        if (label := parser.token) in module.data_labels:
            raise parser.create_error(f"the data label {label} is defined twice")
        module.data += bytes(-len(module.data) % _DATA_ALIGNMENT)
        module.data_labels[parser.parse_name()] = len(module.data)
        parser.consume_token()
    if parser.token == "{":
        parser.parse_list(lambda: _parse_data_item(parser), "{}")
    else:
        _parse_data_item(parser)


def _parse_data_item(parser: Parser) -> None:
    if parser.token == "&":
        raise parser.create_error(
            "data cannot contain an address (`&label`), because an IL-only image has no relocations: "
            "expected a constant"
        )
    if parser.accept_token("bytearray"):
        item = parser.parse_hex_bytes()
    elif not (element := parser.parse_phrase(_NUMBER_TYPES)):
        raise parser.create_expected_error("a data item such as int32(1) or bytearray (01 02)")
    elif element == E.CHAR and parser.accept_token("*"):
        item = _encode_utf16(parser.parse_enclosed(parser.parse_string))
    else:
        size = struct.calcsize(CONSTANT_FORMATS[element])
        item = parser.parse_enclosed(lambda: _parse_number(parser, element)) if parser.token == "(" else bytes(size)
        if parser.token == "[":
            item *= parser.parse_enclosed(
                lambda: parser.parse_integer_in_range(0, max(_MAX_DATA - len(parser.module.data), 0) // size), "[]"
            )
    parser.module.data += item


def parse_custom_attribute(parser: Parser, attributes: list[Attribute]) -> bool:
    """Parse an optional `.custom` directive or attribute alias from `parser`, and return whether it was present.

    An attribute without an explicit owner is appended to `attributes`.
    """
    if parser.token in parser.attribute_aliases:
        attributes.append(parser.attribute_aliases[parser.consume_token()])
        return True
    if not parser.accept_token(".custom"):
        return False
    owner = parser.parse_enclosed(parser.parse_token_reference) if parser.token == "(" else None
    constructor, value = parser.parse_method_reference(), b""
    if parser.accept_token("="):
        if parser.token == "{":
            value = parser.parse_enclosed(lambda: _parse_attribute_value(parser), "{}")
        else:
            value = parser.parse_string().encode() if parser.at_string else parser.parse_hex_bytes()
    if owner:
        parser.module.detached_attributes.append((owner, Attribute(constructor, value)))
    else:
        attributes.append(Attribute(constructor, value))
    return True


def _parse_attribute_value(parser: Parser) -> bytes:
    fixed = bytearray()
    while parser.token not in ("field", "property", "}"):
        fixed += _parse_argument(parser)[1]
    named = _parse_named_arguments(parser)
    return encode_attribute(bytes(fixed), named)


def _parse_named_arguments(parser: Parser) -> list[bytes]:
    arguments = []
    while parser.token in ("field", "property"):
        kind = _FIELD if parser.consume_token() == "field" else _PROPERTY
        code = (
            bytes([_ENUM]) + _parse_serialized_type(parser)
            if parser.accept_token("enum")
            else bytes([_parse_argument_type(parser)])
        )
        if parser.accept_token("["):
            parser.expect_token("]")
            code = bytes([E.SZARRAY]) + code
        name = encode_serialized_string(parser.parse_name())
        parser.expect_token("=")
        arguments.append(bytes([kind]) + code + name + _parse_argument(parser)[1])
    return arguments


def _parse_argument_type(parser: Parser) -> int:
    if not (code := parser.parse_phrase(_ARGUMENT_TYPES)):
        raise parser.create_expected_error("the type of an attribute's argument")
    return code


def _parse_argument(parser: Parser) -> tuple[bytes, bytes]:
    """Parse an attribute argument, and return its encoded type and value."""
    if parser.accept_token("bytearray"):
        return bytes([E.STRING]), parser.parse_hex_bytes()
    code = _parse_argument_type(parser)
    if parser.token != "[":
        return bytes([code]), parser.parse_enclosed(lambda: _parse_element(parser, code))
    content = bytearray(struct.pack("<I", parser.parse_enclosed(parser.parse_integer, "[]")))
    parser.expect_token("(")
    while not parser.accept_token(")"):
        content += _parse_element(parser, code)
    return bytes([E.SZARRAY, code]), bytes(content)


def _parse_element(parser: Parser, code: int) -> bytes:
    if code in CONSTANT_FORMATS:
        return _parse_number(parser, code)
    if code == _BOXED:
        return b"".join(_parse_argument(parser))
    if parser.accept_token("nullref"):
        return encode_serialized_string(None)
    return (
        _parse_serialized_type(parser)
        if code == _TYPE
        else encode_serialized_string(parser.parse_string() if parser.at_string else parser.parse_name())
    )


def _parse_serialized_type(parser: Parser) -> bytes:
    if parser.accept_token("class"):
        return encode_serialized_string(parser.parse_name())
    location = parser.location
    scope, nesting = parser.module.get_type_path(parser.parse_class_name())
    if not nesting:
        raise SourceError(
            "expected the name of a class as the custom attribute's `type` argument, found a type specification",
            location,
        )
    assembly = parser.module.get_assembly_name(scope)
    return encode_serialized_string("+".join(nesting) + (f", {assembly}" if assembly else ""))


def parse_permission_set(parser: Parser) -> tuple[int, bytes]:
    """Parse the operands of `.permissionset` (II.20), and return its action and blob."""
    action = SECURITY_ACTIONS[parser.consume_token()] if parser.token in SECURITY_ACTIONS else parser.parse_integer(16)
    if not parser.accept_token("="):
        parser.accept_token("bytearray")
    if parser.token != "{":
        return action, _encode_utf16(parser.parse_string()) if parser.at_string else parser.parse_hex_bytes()

    def parse_permission() -> bytes:
        name = _parse_serialized_type(parser)
        parser.expect_token("=")
        arguments = parser.parse_enclosed(lambda: _parse_named_arguments(parser), "{}")
        return name + encode_length_prefixed(encode_unsigned(len(arguments)) + b"".join(arguments))

    permissions = parser.parse_list(parse_permission, "{}")
    return action, b"." + encode_unsigned(len(permissions)) + b"".join(permissions)


def parse_annotation(parser: Parser, declaration: model.Declaration, attributes: list[Attribute]) -> bool:
    """Parse an optional shared directive from `parser` into `declaration`, and return whether it was present.

    The shared directives, such as `.custom` and `.permissionset`, are valid in assemblies, classes and methods. A
    custom attribute is appended to `attributes`.
    """
    if parser.accept_token(".permissionset"):
        declaration.permissions.append(parse_permission_set(parser))
    elif parser.accept_token(".language"):
        parser.parse_name_or_string()
        while parser.accept_token(","):
            parser.parse_name_or_string()
    elif parser.accept_token(".data"):
        parse_data(parser)
    elif parser.token in (".permission", ".vtfixup", ".vtable", ".export"):
        raise parser.create_error(f"{parser.token} is not supported: it has no meaning on .NET for Linux")
    else:
        return parse_custom_attribute(parser, attributes)
    return True


def parse_generic_annotation(parser: Parser, generics: list[model.GenericParameter]) -> list[Attribute]:
    """Parse `type T` or `constraint T, Type` after `.param`, and return the target's custom attribute list.

    The target is the parameter `T` in `generics`, or a constraint of that parameter.
    """
    if parser.token not in ("type", "constraint"):
        raise parser.create_expected_error("'type' or 'constraint'")
    is_constraint = parser.consume_token() == "constraint"
    if parser.token == "[":
        parameter = generics[parser.parse_enclosed(lambda: parser.parse_integer_in_range(1, len(generics)), "[]") - 1]
    else:
        cursor, name = parser.cursor, parser.parse_name()
        if not (matches := [generic for generic in generics if generic.name == name]):
            parser.restore_cursor(cursor)
            raise parser.create_error(f"no generic parameter named {name} is in scope")
        parameter = matches[0]
    if not is_constraint:
        return parameter.attributes
    parser.expect_token(",")
    return parameter.constraints.setdefault(parser.parse_type_reference(), [])
