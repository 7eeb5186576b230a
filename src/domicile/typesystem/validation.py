"""The rules of type validity (ECMA-335 II.10, II.22.37).

The loader throws the first violation of a rule that CoreCLR enforces, so that linking code that references a type
cannot fail. The verifier reports every violation.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from domicile.metadata.flags import ElementType, TypeAttributes
from domicile.typesystem.casting import can_cast, find_constraint_violation, is_known_reference
from domicile.typesystem.dispatch import get_explicit_overrides, get_vtable, is_implemented
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import get_instance_layout, get_layout
from domicile.typesystem.members import GenericContext, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import ArrayType, NamedType, Type

MAX_ELEMENT_BYTES = 0xFFFF


class TypeViolation(NamedTuple):
    reason: str
    is_in_supertype: bool = False  # The type may have been valid with an earlier version of a supertype.

    def create_error(self, type_: Type) -> LoadError:
        return LoadError(f"Could not load type '{type_}' because {self.reason}.")


def find_violations(type_: NamedType) -> Iterator[TypeViolation]:
    """Yield every violation in the declaration of `type_`, whether or not the loader enforces its rule."""
    yield from _find_unenforced_violations(type_)
    yield from _find_enforced_violations(type_)


def _find_enforced_violations(type_: NamedType) -> Iterator[TypeViolation]:
    for base in type_.ancestry[1:2]:
        if type_.is_interface and base is not type_.system.object:
            yield TypeViolation(f"it is an interface, and extends a class: '{base}'")
        if base.is_sealed or base.is_interface:
            yield TypeViolation(
                "the parent type is sealed, or is an interface: "
                f"'{base}' is {'an interface' if base.is_interface else 'sealed'}",
                is_in_supertype=True,
            )
        assert isinstance(base, NamedType)
        if type_.layout_kind and not base.layout_kind and type_.is_reference and base.base:
            yield TypeViolation(
                f"it declares a layout, and its base does not: the base is '{base}'", is_in_supertype=True
            )
    for interface in type_.interfaces:
        if not interface.is_interface:
            yield TypeViolation(f"it implements the class '{interface}'", is_in_supertype=True)
    if type_.arguments and type_.layout_kind == TypeAttributes.EXPLICIT_LAYOUT:
        yield TypeViolation("generic types cannot have explicit layout")


def _find_unenforced_violations(type_: NamedType) -> Iterator[TypeViolation]:
    base, interfaces = type_.base, type_.declared_interfaces
    if len(set(interfaces)) < len(interfaces):
        yield TypeViolation(f"it lists an interface twice: '{Counter(interfaces).most_common(1)[0][0]}'")
    if type_.core_name:
        return
    if not base and not type_.is_interface and type_ is not type_.module.global_type:
        yield TypeViolation("it has no base class")
    if base and (
        base.core_name in ("System.Array", "System.Delegate") or (type_.is_interface and base is type_.system.object)
    ):
        yield TypeViolation(f"it cannot derive from {base}")
    if (type_.is_value_type or type_.is_delegate) and not type_.is_sealed:
        yield TypeViolation(
            "a value type or a delegate must be sealed, "
            f"but this {'delegate' if type_.is_delegate else 'value type'} is not"
        )
    if type_.is_delegate:
        if type_.instance_fields or any(method.row.rva and not method.is_static for method in type_.methods):
            yield TypeViolation(
                "a delegate can have no instance fields or methods of its own, but it declares "
                + (f"the field {type_.instance_fields[0].name}" if type_.instance_fields else "a method with a body")
            )
        if any(invoke.is_static or invoke.arguments for invoke in type_.get_methods_by_name("Invoke")):
            yield TypeViolation(
                "Invoke can be neither static nor generic, but it is "
                + ("static" if any(invoke.is_static for invoke in type_.get_methods_by_name("Invoke")) else "generic")
            )
    if type_.is_interface and (type_.instance_fields or not type_.is_abstract):
        yield TypeViolation(
            "an interface must be abstract, and can have no instance fields, but it "
            + (f"declares the field {type_.instance_fields[0].name}" if type_.instance_fields else "is not abstract")
        )


def find_invalid_element_kind(item: Type) -> str | None:
    """Return CoreCLR's name for the kind of `item` if an array cannot have such elements, or else None."""
    if item.element is ElementType.BYREF:
        return "ByRef"
    return "System.Void" if item.is_void else "ByRef-like" if item.is_byref_like else None


def require_descriptor(type_: NamedType) -> None:
    """Raise any error that would prevent building the descriptor of `type_`."""
    for supertype in (type_, *type_.interfaces):
        get_vtable(supertype)
    if not type_.is_open and not type_.is_interface:
        get_instance_layout(type_)


@memoized
def require_loadable(type_: Type) -> None:
    require_valid_shape(type_)
    if isinstance(type_, NamedType) and not type_.module.is_framework:
        _require_valid_overrides(type_.definition)


def require_valid_shape(type_: Type) -> None:
    """Validate `type_`, except for its declared overrides, which the verifier reports in more detail."""
    if isinstance(type_, ArrayType):
        item = type_.item
        require_loadable(item)
        if find_invalid_element_kind(item):
            raise LoadError(
                f"Could not create array type '{type_}' because its element type is not allowed "
                f"to be {find_invalid_element_kind(item)}."
            )
        if not item.is_open and get_layout(item).size > MAX_ELEMENT_BYTES:
            raise LoadError(f"Array of type '{item}' cannot be created because base value type is too large.")
    elif isinstance(type_, NamedType):
        if type_.is_nullable:
            require_loadable(type_.arguments[0])
        if not type_.module.is_framework:
            _require_valid_declaration(type_)
        if not type_.is_open and (type_.arguments or not type_.module.is_framework):
            get_instance_layout(type_)
        if not type_.module.is_trusted:
            _require_satisfied_constraints(type_.definition)


@memoized
def _require_satisfied_constraints(definition: NamedType) -> None:
    """Check the generic constraints of the base, interfaces and field types of `definition`.

    Verified code relies on these constraints, and an inherited method can run on a boxed struct before any method of
    the struct itself has run.
    """
    referenced_types = [*definition.ancestry[1:2], *definition.declared_interfaces]
    referenced_types += [field.stored_type for field in definition.instance_fields]
    for referenced_type in referenced_types:
        referenced_types += referenced_type.parts
        if (
            isinstance(referenced_type, NamedType)
            and referenced_type.parts
            and (index := find_constraint_violation(referenced_type.definition, referenced_type)) is not None
        ):
            raise TypeViolation(
                f"'{referenced_type}' violates a constraint: the type parameter "
                f"'{referenced_type.definition.arguments[index]}' does not accept '{referenced_type.arguments[index]}'"
            ).create_error(definition)


def _require_valid_declaration(type_: NamedType) -> None:
    if violation := next(_find_enforced_violations(type_), None):
        raise violation.create_error(type_)
    for supertype in (*type_.ancestry[1:2], *type_.interfaces):
        require_loadable(supertype)
    _ = type_.default_constructor  # The type descriptor records whether the type has one.
    if not type_.is_interface:
        for method in get_vtable(type_.definition):
            if method.is_abstract and not type_.is_abstract:
                raise _create_unimplemented_error(type_, method)


@memoized
def _require_valid_overrides(definition: NamedType) -> None:
    """Validate the overrides and interface implementations of `definition`.

    The supertypes may have changed since the assembly of `definition` was compiled.
    """
    supertypes = {
        supertype.definition
        for supertype in (*definition.ancestry, *definition.interfaces)
        if isinstance(supertype, NamedType)
    }
    for declaration, body in get_explicit_overrides(definition).items():
        if declaration.owner.definition not in supertypes or not _can_override(body, declaration):
            raise TypeViolation(
                f"'{body}' cannot override '{declaration}': "
                + (
                    "expected virtual methods with matching signatures, and a declaration that is not final"
                    if declaration.owner.definition in supertypes
                    else f"'{declaration.owner}' is not one of its supertypes"
                )
            ).create_error(definition)
    if definition.is_abstract or definition.is_interface:
        return
    base = definition.base
    inherited_interfaces = set(base.interfaces if base and not base.is_abstract else ())
    for interface in [interface for interface in definition.interfaces if interface not in inherited_interfaces]:
        for method in interface.methods:
            # A Python class cannot implement static methods.
            is_needed = method.is_abstract and not method.is_final and not method.is_static
            if is_needed and not is_implemented(definition, method):
                raise _create_unimplemented_error(definition, method)


def _can_override(body: Method, declaration: Method) -> bool:
    """Return whether `body` can override `declaration` (II.22.27), allowing a covariant return type."""
    if not declaration.is_virtual or declaration.is_final or not (body.is_virtual or body.is_static):
        return False
    if (body.is_static, len(body.arguments)) != (declaration.is_static, len(declaration.arguments)):
        return False
    context = GenericContext(body.owner.arguments, declaration.arguments)
    if body.module.matches_signature(body.syntax, context, declaration):
        return True
    actual, expected = body.module.resolve_signature(body.syntax, context), declaration.signature
    is_covariant = is_known_reference(actual.result) and can_cast(actual.result, expected.result)
    return is_covariant and actual.parameters == expected.parameters


def _create_unimplemented_error(type_: NamedType, method: Method) -> LoadError:
    return LoadError(
        f"Method '{method.name}' in type '{type_.full_name}' from assembly '{type_.module.file.display_name}' "
        "does not have an implementation."
    )
