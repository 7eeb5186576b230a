"""Parsers of a whole IL file: the manifest, namespaces and top-level declarations (ECMA-335 II.6)."""

from pathlib import Path

from domicile.ilasm import keywords as words
from domicile.ilasm.assembler import classes, values
from domicile.ilasm.assembler.bodies import parse_line_directive
from domicile.ilasm.assembler.model import Attribute, ManifestEntry, Module
from domicile.ilasm.assembler.references import Parser, split_name
from domicile.ilasm.source import Source, SourceError
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import AssemblyFlags
from domicile.shim.file_io import read_file


def parse_module(source: Source, *, debug: bool) -> Module:
    parser = Parser(source, debug=debug)
    if source.text.startswith("MZ") and "\0" in source.text:
        raise parser.create_error("this is a compiled assembly, not IL text; `domicile dasm` disassembles it")
    try:
        _parse_declarations(parser, "", end="")
    except RecursionError:
        raise parser.create_error("blocks nest too deeply: parsing them exceeds Python's recursion limit") from None
    return parser.module


def _parse_declarations(parser: Parser, namespace: str, end: str) -> None:
    attributes = parser.module.declaration.attributes
    while not parser.accept_token(end):
        if not values.parse_annotation(parser, parser.module.assembly or parser.module.declaration, attributes):
            attributes = _parse_declaration(parser, namespace)


def _parse_declaration(parser: Parser, namespace: str) -> list[Attribute]:
    """Parse one declaration in `namespace`, and return the attribute list to which a following `.custom` is added."""
    module, options, cursor = parser.module, parser.module.options, parser.cursor
    match parser.consume_token():
        case ".class" if parser.accept_token("extern"):
            _parse_export(parser, namespace)
        case ".class":
            classes.parse_class(parser, namespace)
        case ".method":
            classes.parse_method(parser)
        case ".field":
            return classes.parse_field(parser).attributes
        case ".namespace":
            inner = qualify_name(namespace, parser.parse_name())
            parser.expect_token("{")
            _parse_declarations(parser, inner, end="}")
        case ".assembly":
            _parse_assembly(parser)
        case ".module" if parser.accept_token("extern"):
            module.modules.append(parser.parse_name())
        case ".module":
            module.declaration.name = parser.parse_name() if parser.at_name else ""
        case ".mresource":
            _parse_resource(parser)
        case ".file" if parser.accept_token("alignment"):
            parser.parse_integer()  # Ignored: the file alignment is fixed, and programs cannot depend on it.
        case ".file":
            return _parse_file_entry(parser).attributes
        case ".typedef":
            _parse_alias(parser)
        case ".subsystem":
            options.subsystem = parser.parse_integer(16)
        case ".corflags":
            options.cli_flags = parser.parse_integer()
        case ".imagebase":
            # A 64-bit image's base does not fit the image that we write.
            if (base := parser.parse_integer(64)) < 1 << 32:
                options.image_base = base
        case ".stackreserve":
            options.stack_reserve = parser.parse_integer()
        case ".line" | "#line":
            parse_line_directive(parser)
        case ".mscorlib":
            pass  # Ignored: it is implied by a definition of System.Object.
        case _:
            parser.restore_cursor(cursor)
            raise parser.create_expected_error("a directive such as .assembly, .class or .method")
    return module.declaration.attributes


def _parse_alias(parser: Parser) -> None:
    def parse_alias_name() -> str:
        parser.expect_token("as")
        if not parser.at_name:
            raise parser.create_expected_error("a name")
        return parser.consume_token()

    attributes: list[Attribute] = []
    if parser.token == ".custom" and parser.peek_token() != "(" and values.parse_custom_attribute(parser, attributes):
        parser.attribute_aliases[parse_alias_name()] = attributes[0]
    elif parser.token in ("field", "method"):
        parser.member_aliases[parse_alias_name()] = parser.parse_token_reference()
    else:
        parser.define_type_alias(parse_alias_name)


def _parse_assembly(parser: Parser) -> None:
    is_reference = parser.accept_token("extern")
    entry = ManifestEntry(
        location=parser.location, flags=parser.parse_flags(words.ASSEMBLY_FLAGS), name=parser.parse_name()
    )
    if is_reference:
        entry = parser.module.references.setdefault(
            parser.parse_name() if parser.accept_token("as") else entry.name, entry
        )
    elif parser.module.assembly and parser.module.assembly.name != entry.name:
        raise SourceError(
            f"the assembly is already named {parser.module.assembly.name}, so a second .assembly cannot declare "
            f"{entry.name}",
            entry.location,
        )
    else:
        entry = parser.module.assembly = parser.module.assembly or entry
    _parse_entry_body(parser, entry)


def _parse_file_entry(parser: Parser) -> ManifestEntry:
    entry = ManifestEntry(
        location=parser.location, flags=parser.parse_flags(words.FILE_FLAGS), name=parser.parse_name()
    )
    while parser.token in (".entrypoint", ".hash"):
        if parser.consume_token() == ".entrypoint":
            parser.module.entry_point = entry
        else:
            entry.hash_value = _parse_assigned_bytes(parser)
    parser.module.files[entry.name] = entry
    return entry


def _parse_export(parser: Parser, namespace: str) -> None:
    entry = ManifestEntry(location=parser.location, flags=parser.parse_flags(words.EXPORT_FLAGS))
    parts = parser.parse_name_parts()
    _parse_entry_body(parser, entry)
    entry.namespace, entry.name = split_name([namespace, *parts] if namespace else parts, nested=bool(entry.in_type))
    parser.module.exports.append(entry)


def _parse_resource(parser: Parser) -> None:
    """Parse a `.mresource` declaration from `parser`, and add the resource to the module.

    An embedded resource is read from the source file's directory. Its file name is the operand of `as`, and defaults to
    the resource name.
    """
    entry = ManifestEntry(
        location=parser.location, flags=parser.parse_flags(words.RESOURCE_FLAGS), name=parser.parse_name()
    )
    path = Path(parser.source.path).parent / (parser.parse_name() if parser.accept_token("as") else entry.name)
    _parse_entry_body(parser, entry)
    if entry.in_assembly is None and entry.in_file is None:
        try:
            entry.content = read_file(path)
        except OSError as error:
            raise SourceError(f"cannot read the resource {path}: {error.strerror}", entry.location) from None
    parser.module.resources.append(entry)


def _parse_assigned_bytes(parser: Parser) -> bytes:
    parser.expect_token("=")
    return parser.parse_hex_bytes()


def _parse_version(parser: Parser) -> tuple[int, int, int, int]:
    def parse_component() -> int:
        parser.expect_token(":")
        return parser.parse_integer(16)

    return parser.parse_integer(16), parse_component(), parse_component(), parse_component()


def _parse_entry_body(parser: Parser, entry: ManifestEntry) -> None:
    parser.expect_token("{")
    while not parser.accept_token("}"):
        if values.parse_annotation(parser, entry, entry.attributes):
            continue
        cursor = parser.cursor
        match parser.consume_token():
            case ".ver":
                entry.version = _parse_version(parser)
            case ".publickey":
                entry.key = _parse_assigned_bytes(parser)
                entry.flags |= AssemblyFlags.PUBLIC_KEY
            case ".publickeytoken":
                entry.key = _parse_assigned_bytes(parser)
            case ".hash" if parser.accept_token("algorithm"):
                entry.hash_algorithm = parser.parse_integer()
            case ".hash":
                entry.hash_value = _parse_assigned_bytes(parser)
            case ".locale" | ".culture":
                entry.culture = (
                    _parse_assigned_bytes(parser).decode("utf-16-le", "replace").rstrip("\0")
                    if parser.token == "="
                    else parser.parse_name_or_string()
                )
            case ".assembly":
                parser.expect_token("extern")
                entry.in_assembly = parser.parse_name()
            case ".file":
                entry.in_file = parser.parse_name()
                entry.offset = parser.parse_integer() if parser.accept_token("at") else 0
            case ".class" if parser.accept_token("extern"):
                entry.in_type = (parser.parse_name(),)
                while parser.accept_token("/"):
                    entry.in_type += (parser.parse_name(),)
            case ".class":
                entry.type_def_id = parser.parse_integer()
            case "auto":
                pass  # `auto` requests the installed version, and 0:0:0:0 binds to any version.
            case _:
                parser.restore_cursor(cursor)
                raise parser.create_expected_error("a directive such as .ver or .custom, or '}'")
