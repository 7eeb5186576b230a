"""Parsers of classes and their members (ECMA-335 II.10, II.15 to II.18)."""

from domicile.ilasm import keywords as words
from domicile.ilasm.assembler import model, values
from domicile.ilasm.assembler.bodies import BodyParser, parse_line_directive
from domicile.ilasm.assembler.model import NO_HANDLE, Attribute, Class, Handle
from domicile.ilasm.assembler.references import CURRENT_SCOPE, Parser, split_name
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import CallingConvention, FieldAttributes, MethodAttributes, TypeAttributes
from domicile.metadata.flags import ElementType as E
from domicile.metadata.signatures import PrimitiveSig

_IMPLIED_BASES = {"value": "ValueType", "enum": "Enum"}


def parse_class(parser: Parser, namespace: str, enclosing: Class | None = None) -> None:
    """Parse a `.class` declaration from `parser`, in `namespace` or nested in the class `enclosing`.

    A class may be reopened after a forward declaration; the flags of the first declaration apply.
    """
    outer, outer_variables = parser.owner, parser.variables[E.VAR]
    location = parser.location
    flags, base = parser.parse_flags(words.CLASS_FLAGS), "Object"
    while parser.token in _IMPLIED_BASES:
        base = _IMPLIED_BASES[parser.consume_token()]
        flags = parser.parse_flags(words.CLASS_FLAGS, flags | TypeAttributes.SEALED)
    inner_namespace, name = split_name(parser.parse_name_parts(), nested=bool(enclosing))
    namespace = qualify_name(namespace, inner_namespace) if inner_namespace else namespace
    scope = enclosing.handle if enclosing else NO_HANDLE
    key = scope, qualify_name(namespace, name)
    if not (declared := parser.module.classes.get(key)):
        declared = parser.module.classes[key] = Class(
            location=location, name=name, namespace=namespace, enclosing=enclosing
        )
        declared.flags = _adjust_visibility(flags, nested=bool(enclosing))
    declared.handle = parser.module.intern_symbol(model.TypeName(scope or CURRENT_SCOPE, namespace, name), location)
    parser.owner = declared
    generics = parser.parse_generic_header(lambda: _parse_generic_parameters(parser, E.VAR))
    declared.generics = declared.generics or generics
    parser.variables[E.VAR] = [generic.name for generic in declared.generics]
    if parser.accept_token("extends"):
        declared.extends = _parse_base_class(parser)
    elif not (declared.extends or flags & TypeAttributes.INTERFACE or key[1] in ("System.Object", "<Module>")):
        declared.extends = parser.get_core_type(base)
    declared.is_value_type = _is_value_type(parser, declared)
    if declared.is_value_type:
        declared.flags |= TypeAttributes.SEALED
    if parser.accept_token("implements"):
        declared.interfaces.setdefault(parser.parse_type_reference(), [])
        while parser.accept_token(","):
            declared.interfaces.setdefault(parser.parse_type_reference(), [])
    parser.expect_token("{")
    attributes = declared.attributes
    while not parser.accept_token("}"):
        if not values.parse_annotation(parser, declared, attributes):
            attributes = _parse_member(parser, declared)
    parser.owner, parser.variables[E.VAR] = outer, outer_variables


def _adjust_visibility(flags: int, *, nested: bool) -> int:
    visibility = flags & TypeAttributes.VISIBILITY_MASK
    if nested == (visibility >= TypeAttributes.NESTED_PUBLIC):
        return flags
    if nested:
        adjusted = TypeAttributes.NESTED_PUBLIC if visibility else TypeAttributes.NESTED_PRIVATE
    else:
        adjusted = TypeAttributes.PUBLIC if visibility == TypeAttributes.NESTED_PUBLIC else 0
    return flags - visibility | adjusted


def _parse_base_class(parser: Parser) -> Handle:
    handle = parser.parse_type_reference()
    is_object = parser.module.symbols[handle][0] == model.ConstructedType(PrimitiveSig(E.OBJECT))
    return parser.get_core_type("Object") if is_object else handle


def _is_value_type(parser: Parser, declared: Class) -> bool:
    base = parser.module.symbols[declared.extends][0]
    if not isinstance(base, model.TypeName) or (declared.namespace, declared.name) == ("System", "Enum"):
        return False
    return base.namespace == "System" and base.name in _IMPLIED_BASES.values()


def _parse_generic_parameters(parser: Parser, kind: E) -> list[model.GenericParameter]:
    def parse_parameter() -> model.GenericParameter:
        location, flags = parser.location, parser.parse_flags(words.GENERIC_FLAGS)
        constraints = parser.parse_list(parser.parse_type_reference) if parser.token == "(" else []
        flags = parser.parse_flags(words.GENERIC_FLAGS, flags)
        return model.GenericParameter(
            location=location,
            flags=flags,
            name=parser.parse_name(),
            constraints={constraint: [] for constraint in constraints},
        )

    generics = parser.parse_list(parse_parameter, "<>") if parser.token == "<" else []
    parser.variables[kind] = [generic.name for generic in generics]
    return generics


def _parse_member(parser: Parser, owner: Class) -> list[Attribute]:
    """Parse one member of `owner`, and return the attribute list to which a following `.custom` is added."""
    cursor = parser.cursor
    match parser.consume_token():
        case ".method":
            parse_method(parser)
        case ".field":
            return parse_field(parser).attributes
        case ".class":
            parse_class(parser, "", owner)
        case ".property":
            owner.properties.append(_parse_property(parser))
        case ".event":
            owner.events.append(_parse_event(parser))
        case ".pack":
            owner.packing = parser.parse_integer(16)
        case ".size":
            owner.size = parser.parse_integer()
        case ".override":
            owner.overrides.append(_parse_override(parser))
        case ".param":
            return values.parse_generic_annotation(parser, owner.generics)
        case ".interfaceimpl":
            parser.expect_token("type")
            return owner.interfaces.setdefault(parser.parse_type_reference(), [])
        case ".line" | "#line":
            parse_line_directive(parser)
        case _:
            parser.restore_cursor(cursor)
            raise parser.create_expected_error("a member such as .method or .field, or '}'")
    return owner.attributes


def _parse_override(parser: Parser) -> tuple[Handle, Handle]:
    if parser.accept_token("method"):
        declaration = parser.parse_method_reference()
        parser.expect_token("with")
        parser.expect_token("method")
        return parser.parse_method_reference(), declaration
    location, owner = parser.location, parser.parse_type_reference()
    parser.expect_token("::")
    name = parser.parse_name()
    parser.expect_token("with")
    body = parser.parse_method_reference()
    method = parser.module.symbols[body][0]
    if not isinstance(method, model.MethodName):
        raise parser.create_error(
            f"an instantiated method cannot be an override of {name[:80]}: "
            "the method after `with` must have no type arguments"
        )
    return body, parser.module.intern_symbol(model.MethodName(owner, name, method.sig), location)


def parse_field(parser: Parser) -> model.Field:
    location = parser.location
    offset = parser.parse_bracketed_number(32)
    flags, marshal = parser.parse_flags(words.FIELD_FLAGS), parser.parse_marshal()
    flags = parser.parse_flags(words.FIELD_FLAGS, flags)
    field = model.Field(
        location=location,
        flags=flags,
        offset=offset,
        marshal=marshal,
        sig=parser.parse_type(),
        name=parser.parse_name(),
    )
    if parser.accept_token("at"):
        field.data_label = parser.parse_name()
    field.constant = values.parse_constant(parser)
    if parser.owner is parser.module.globals:
        field.flags |= FieldAttributes.STATIC
    if field.name == "value__" and parser.owner.is_value_type and flags & FieldAttributes.SPECIAL_NAME:
        field.flags |= FieldAttributes.RT_SPECIAL_NAME
    parser.owner.fields.append(field)
    return field


def parse_method(parser: Parser) -> None:
    method = parser.parse_generic_header(lambda: _parse_method_header(parser))
    parser.owner.methods.append(method)
    BodyParser(parser, method).parse_body()
    parser.variables[E.MVAR] = []


def _parse_method_header(parser: Parser) -> model.Method:
    location, flags, pinvoke = parser.location, parser.parse_flags(words.METHOD_FLAGS), None
    if parser.accept_token("pinvokeimpl"):
        pinvoke = parser.parse_enclosed(lambda: _parse_pinvoke(parser))
        flags = parser.parse_flags(words.METHOD_FLAGS, flags | MethodAttributes.PINVOKE_IMPL)
    convention = parser.parse_flags(words.CONVENTIONS)
    parameters = [model.Declaration(location=location, flags=parser.parse_parameter_flags())]
    result = parser.parse_type()
    parameters[0].marshal = parser.parse_marshal()
    location, name = parser.location, parser.parse_name()
    if parser.owner is parser.module.globals or name == ".cctor":
        flags |= MethodAttributes.STATIC
    if name in (".ctor", ".cctor"):
        flags |= MethodAttributes.SPECIAL_NAME | MethodAttributes.RT_SPECIAL_NAME
    convention &= ~CallingConvention.HAS_THIS
    if not flags & MethodAttributes.STATIC:
        convention |= CallingConvention.HAS_THIS
    generics = _parse_generic_parameters(parser, E.MVAR)
    return model.Method(
        location=location,
        name=name,
        flags=flags,
        sig=parser.parse_signature(convention, result, len(generics), parameters),
        impl_flags=parser.parse_flags(words.IMPLEMENTATION_FLAGS),
        parameters=parameters,
        generics=generics,
        pinvoke=pinvoke,
    )


def _parse_pinvoke(parser: Parser) -> model.PInvoke | None:
    if parser.token[:1] not in ("'", '"'):
        parser.parse_flags(words.PINVOKE_FLAGS)
        return None
    return model.PInvoke(
        parser.parse_name_or_string(),
        parser.parse_name_or_string() if parser.accept_token("as") else "",
        parser.parse_flags(words.PINVOKE_FLAGS),
    )


def _parse_property(parser: Parser) -> model.Property:
    location, flags = parser.location, parser.parse_flags(words.ACCESSOR_OWNER_FLAGS)
    convention = parser.parse_flags(words.CONVENTIONS) & CallingConvention.HAS_THIS | CallingConvention.PROPERTY
    result, name = parser.parse_type(), parser.parse_name()
    sig = parser.parse_signature(convention, result)
    declared = model.Property(
        location=location, flags=flags, name=name, sig=sig, constant=values.parse_constant(parser)
    )
    _parse_accessors(parser, declared)
    return declared


def _parse_event(parser: Parser) -> model.Event:
    location, flags = parser.location, parser.parse_flags(words.ACCESSOR_OWNER_FLAGS)
    handler_type = NO_HANDLE if parser.peek_token() == "{" else parser.parse_type_reference()
    declared = model.Event(location=location, flags=flags, handler_type=handler_type, name=parser.parse_name())
    _parse_accessors(parser, declared)
    return declared


def _parse_accessors(parser: Parser, declared: model.Property | model.Event) -> None:
    parser.expect_token("{")
    while not parser.accept_token("}"):
        if parser.token in words.ACCESSORS:
            declared.accessors.append(
                (
                    words.ACCESSORS[parser.consume_token()],
                    parser.parse_method_reference(default_owner=parser.owner.handle),
                )
            )
        elif not values.parse_custom_attribute(parser, declared.attributes):
            raise parser.create_expected_error("an accessor such as .get or .addon, or '}'")
