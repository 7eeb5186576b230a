"""Checks of type declarations, on which verified code relies (ECMA-335 II.9, II.10, II.12)."""

from collections.abc import Iterator

from domicile.importer.stack import StackKind
from domicile.metadata.flags import GenericParamAttributes, MethodAttributes, TypeAttributes
from domicile.typesystem.casting import get_variances, satisfies_constraints
from domicile.typesystem.dispatch import find_overridden_method, get_explicit_overrides, get_vtable, resolve_virtual
from domicile.typesystem.errors import AmbiguousImplementation, NoImplementation
from domicile.typesystem.layout import get_field_offset, get_layout
from domicile.typesystem.members import GenericContext, Method
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type
from domicile.typesystem.validation import find_violations, require_valid_shape
from domicile.verifier.access import find_type_violation, get_access_context
from domicile.verifier.delegates import is_delegate_assignable
from domicile.verifier.diagnostics import Rule, Violation
from domicile.verifier.inline_arrays import is_inline_array_accessor
from domicile.verifier.names import format_name
from domicile.verifier.raw_memory import is_plain_data
from domicile.verifier.ref_safety import find_contract_violation
from domicile.verifier.stack_values import get_stack_value, has_lifetime, is_ref_struct

_OUT, _IN = GenericParamAttributes.COVARIANT, GenericParamAttributes.CONTRAVARIANT
_FLIPPED = {_OUT: _IN, _IN: _OUT, 0: 0}


def check_declaration(type_: NamedType) -> Iterator[Violation]:
    yield from (violations := [*_check_supertypes(type_), *_check_validity(type_), *_check_fields(type_)])
    if not violations:  # The type loader would report the same violations.
        require_valid_shape(type_)
    yield from _check_overrides(type_)
    if any(get_variances(type_)):
        yield from _check_variance(type_)


def _check_supertypes(type_: NamedType) -> Iterator[Violation]:
    base, interfaces = type_.base, type_.declared_interfaces
    closed = type_.instantiate_type(*[type_.system.object] * len(type_.arguments))
    for supertype in filter(None, (closed.base, *closed.declared_interfaces)):
        if supertype.is_open:
            yield Violation(Rule.DECLARATION, f"{format_name(supertype)} lacks its generic arguments")
    for supertype in filter(None, (base, *interfaces)):
        if violation := find_type_violation(supertype):
            yield violation
        if not get_access_context(type_).can_access_type(supertype.definition):
            yield Violation(Rule.ACCESS, f"the type {format_name(supertype)} is not accessible")


def _check_validity(type_: NamedType) -> Iterator[Violation]:
    for violation in find_violations(type_):
        if violation.is_in_supertype:
            yield Violation(Rule.LOAD, str(violation.create_error(type_)))
        else:
            yield Violation(Rule.DECLARATION, violation.reason)


def _check_fields(type_: NamedType) -> Iterator[Violation]:
    for field in type_.fields:
        if field.is_literal:
            continue
        value = get_stack_value(field.type)
        if violation := find_type_violation(field.type):
            yield violation
        if has_lifetime(field.type) and (field.is_static or not type_.is_byref_like):
            yield Violation(
                Rule.DECLARATION, f"{field.name} is a {value}, so it must be an instance field of a ref struct"
            )
        elif value.kind is StackKind.BYREF and is_ref_struct(value.type):
            yield Violation(Rule.LIFETIME, f"{field.name} refers to a ref struct, whose lifetime cannot be tracked")
        if field.rva and not is_plain_data(field.type):
            yield Violation(Rule.LAYOUT, f"{field.name} makes a {format_name(field.type)} from raw bytes")
    if type_.layout_kind != TypeAttributes.EXPLICIT_LAYOUT or type_.arguments:
        return
    # Fields with the same offset and type count as one, unless they can contain a byref.
    fields = {
        (
            get_field_offset(instance_field),
            instance_field if has_lifetime(instance_field.type) else instance_field.type,
        ): instance_field
        for instance_field in type_.instance_fields
    }
    furthest: dict[bool, tuple[int, str]] = {}  # The highest end offset so far, for plain and for non-plain fields.
    for field in sorted(fields.values(), key=get_field_offset):
        start, is_plain_field = get_field_offset(field), is_plain_data(field.type)
        for was_plain, (end, name) in furthest.items():
            if start < end and not (is_plain_field and was_plain):
                yield Violation(Rule.LAYOUT, f"{name} and {field.name} overlap, and are not both plain data")
                return
        furthest[is_plain_field] = max(
            furthest.get(is_plain_field, (0, "")), (start + get_layout(field.type).size, field.name)
        )


def _check_overrides(type_: NamedType) -> Iterator[Violation]:
    pairs = dict.fromkeys(get_explicit_overrides(type_).items())
    for declaration, body in pairs:
        is_valid = (
            (body.is_virtual or body.is_static) and not is_inline_array_accessor(body) and not declaration.is_final
        )
        if not is_valid or not all(map(get_access_context(type_).can_access_member, (declaration, body))):
            yield _create_override_violation(declaration, body)
    for body in [method for method in type_.methods if method.is_virtual and not method.is_static]:
        overridden = find_overridden_method(body)
        if (
            overridden
            and overridden.row.flags & MethodAttributes.STRICT
            and not get_access_context(type_).can_access_member(overridden)
        ):
            yield _create_override_violation(overridden, body)
    if type_.base:
        pairs |= dict.fromkeys(zip(get_vtable(type_.base), get_vtable(type_), strict=False))
    for interface in () if type_.is_interface else type_.interfaces:
        for declaration in [method for method in interface.methods if method.is_virtual and not method.is_final]:
            try:
                pairs[declaration, resolve_virtual(type_, declaration).generic] = None
            except NoImplementation:
                if not type_.is_abstract:
                    yield Violation(Rule.OVERRIDE, f"it does not implement {format_name(declaration)}")
            except AmbiguousImplementation:  # A call throws, which is type-safe.
                continue
    for declaration, body in pairs:
        if body is not declaration and (violation := _find_override_violation(declaration, body)):
            yield violation


def _create_override_violation(declaration: Method, body: Method) -> Violation:
    return Violation(Rule.OVERRIDE, f"{format_name(body)} is not allowed to override {format_name(declaration)}")


def _find_override_violation(declaration: Method, body: Method) -> Violation | None:
    def create_violation(rule: Rule, reason: str) -> Violation:
        return Violation(rule, f"{format_name(body)} cannot override {format_name(declaration)}: {reason}")

    if len(body.arguments) != len(declaration.arguments):
        return create_violation(Rule.OVERRIDE, "their signatures differ")
    instantiated = body.instantiate_method(*declaration.arguments)
    expected, actual = declaration.signature, instantiated.signature
    has_same_shape = expected.convention == actual.convention and len(expected.parameters) == len(actual.parameters)
    if not (
        has_same_shape
        and all(map(is_delegate_assignable, expected.parameters, actual.parameters, strict=True))
        and is_delegate_assignable(actual.result, expected.result)
    ):
        return create_violation(Rule.OVERRIDE, "their signatures differ")
    for parameter, argument in zip(body.definition.arguments, declaration.arguments, strict=True):
        assert isinstance(parameter, GenericParameter)
        if not _are_constraints_implied(parameter, instantiated.context, argument, declaration.context):
            return create_violation(Rule.OVERRIDE, f"it has stricter constraints on {parameter}")
    reason = find_contract_violation(declaration, instantiated, len(instantiated.argument_types))
    return create_violation(Rule.CONTRACT, reason) if reason else None


def _are_constraints_implied(
    parameter: GenericParameter, context: GenericContext, argument: Type, declaration_context: GenericContext
) -> bool:
    """Return whether `argument`, the declaration's generic parameter, satisfies the constraints of `parameter`.

    The constraints of `parameter` are instantiated with `context`, and those of `argument` with `declaration_context`.
    """
    assert isinstance(argument, GenericParameter)
    substitute_parameter = GenericParameter(argument.module, argument.token)
    substitution = GenericContext(
        (),
        tuple(
            [
                substitute_parameter if method_argument is argument else method_argument
                for method_argument in declaration_context.method_arguments
            ]
        ),
    )
    substitute_parameter.constraints = tuple(
        [
            bound.substitute_arguments(declaration_context).substitute_arguments(substitution)
            for bound in argument.constraints
        ]
    )
    return satisfies_constraints(
        parameter, substitute_parameter, context._replace(method_arguments=substitution.method_arguments)
    )


def _check_variance(type_: NamedType) -> Iterator[Violation]:
    """Yield the violations of the variance rules (II.9.7) in `type_`."""
    if not type_.is_interface and not type_.is_delegate:
        yield Violation(Rule.VARIANCE, "only an interface or a delegate can be variant")
    uses: list[tuple[Type, int, str]] = [
        (interface, _OUT, format_name(interface)) for interface in type_.declared_interfaces
    ]
    for method in type_.methods:
        if method.is_virtual or not method.is_static:
            bounds = [
                bound
                for argument in method.arguments
                if isinstance(argument, GenericParameter)
                for bound in argument.constraints
            ]
            uses.append((method.signature.result, _OUT, method.name))
            uses += [(used_type, _IN, method.name) for used_type in (*method.signature.parameters, *bounds)]
    for used, direction, location in uses:
        if parameter := next(_find_invalid_variance_uses(used, direction), None):
            yield Violation(Rule.VARIANCE, f"{location} uses {parameter} against its variance")


def _find_invalid_variance_uses(type_: Type, direction: int) -> Iterator[Type]:
    if isinstance(type_, GenericParameter):
        if type_.row.flags & (_OUT | _IN) not in (0, direction):
            yield type_
    elif isinstance(type_, ArrayType):
        yield from _find_invalid_variance_uses(type_.item, direction)
    elif isinstance(type_, PointerType):
        yield from _find_invalid_variance_uses(type_.target, 0)
    for argument, variance in zip(type_.arguments, get_variances(type_), strict=True):
        yield from _find_invalid_variance_uses(argument, {_OUT: direction, _IN: _FLIPPED[direction]}.get(variance, 0))
