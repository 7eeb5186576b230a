"""Virtual slots (ECMA-335 II.10.3) and interface implementation (II.12.2).

Overrides are computed on generic definitions and then substituted: instantiation can make two signatures equal, but
never changes which method overrides which.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from domicile.metadata import schema
from domicile.metadata.flags import MemberAccess, MethodAttributes
from domicile.typesystem.casting import can_cast, is_variant_compatible
from domicile.typesystem.errors import AmbiguousImplementation, LoadError, NoImplementation
from domicile.typesystem.members import GenericContext, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import ArrayType, NamedType, Type

_PRESERVE_OVERRIDES = "System.Runtime.CompilerServices.PreserveBaseOverridesAttribute"


class _Slots(NamedTuple):
    implementations: list[Method]
    numbers: dict[int, int]  # Slot numbers, by the token of each virtual method that the definition declares.


@memoized
def get_vtable(type_: Type) -> list[Method]:
    """Return the method in each virtual slot of `type_`.

    An interface also has slots, although no object uses its vtable.
    """
    if not isinstance(type_, NamedType):
        return get_vtable(type_.base) if type_.base else []
    return [method.substitute_owner(type_.context) for method in _compute_slots(type_.definition).implementations]


def get_vtable_slot(method: Method) -> int:
    return _lookup_slot(_compute_slots(method.owner.definition).numbers, method)


def _lookup_slot(numbers: dict[int, int], method: Method) -> int:
    if method.token not in numbers:
        raise LoadError(f"The method '{method}' is not a virtual instance method of its type.")
    return numbers[method.token]


def _iterate_class_hierarchy(type_: Type) -> Iterator[NamedType]:
    return (ancestor for ancestor in type_.ancestry if isinstance(ancestor, NamedType))


def _has_same_signature(method: Method, other: Method) -> bool:
    method_syntax, other_syntax = method.syntax, other.syntax
    if (method_syntax.convention, len(method.arguments)) != (other_syntax.convention, len(other.arguments)):
        return False
    context = GenericContext(other.owner.arguments, method.arguments)
    return other.module.matches_signature(other_syntax, context, method) and method.modifiers == other.modifiers


def _find_matching_virtuals(method: Method, owner: NamedType) -> Iterator[Method]:
    """Yield the virtual methods of `owner` with the name and signature of `method`, last declared first.

    Instantiation can make several signatures equal, and CoreCLR then chooses the last.
    """
    for candidate in reversed(owner.get_methods_by_name(method.name)):
        if candidate.is_virtual and not candidate.is_static and _has_same_signature(method, candidate):
            yield candidate


def find_overridden_method(method: Method) -> Method | None:
    """Return the inherited method that `method` overrides by name and signature, or None."""
    if method.row.flags & MethodAttributes.NEW_SLOT or not method.owner.base:
        return None
    for ancestor in _iterate_class_hierarchy(method.owner.base):
        for candidate in _find_matching_virtuals(method, ancestor):
            flags = candidate.row.flags
            if not (flags & MethodAttributes.STRICT and flags & MemberAccess.MASK == MemberAccess.PRIVATE):
                return candidate
    return None


@memoized
def get_explicit_overrides(definition: NamedType) -> dict[Method, Method]:
    """Return the MethodImpl rows of `definition`, as a mapping from declaration to body."""
    module, context = definition.module, definition.context
    rows = module.tables[schema.MethodImplRow].where("owner", definition.token)
    overrides: dict[Method, Method] = {}
    for row in rows:
        declaration, body = module.resolve_method(row.declaration, context), module.resolve_method(row.body, context)
        if body.owner is not definition:
            raise LoadError(
                f"The type '{definition}' overrides '{declaration}' with the method '{body}' of another type."
            )
        if overrides.setdefault(declaration, body) is not body:
            raise LoadError(
                f"The type '{definition}' overrides '{declaration}' twice, "
                f"with '{overrides[declaration]}' and '{body}', but only one override is allowed."
            )
    return overrides


@memoized
def _compute_slots(definition: NamedType) -> _Slots:
    table = list(get_vtable(definition.ancestry[1])) if definition.base else []
    numbers: dict[int, int] = {}
    for method in definition.methods:
        if not method.is_virtual or method.is_static:
            continue
        overridden = find_overridden_method(method)
        if overridden and overridden.is_final:
            raise LoadError(f"The method '{method}' overrides the final method '{overridden}'.")
        slot = numbers[method.token] = get_vtable_slot(overridden) if overridden else len(table)
        table[slot : slot + 1] = [method]

    def get_declared_slot(method: Method) -> int:
        return _lookup_slot(numbers, method) if method.owner is definition else get_vtable_slot(method)

    for declaration, body in get_explicit_overrides(definition).items():
        if declaration.owner.is_interface:
            continue
        if not (declaration.is_virtual and body.is_virtual and declaration.owner in definition.ancestry):
            raise LoadError(
                f"The method '{body}' cannot override '{declaration}' because "
                + (
                    f"'{declaration.owner}' is not a base type of '{definition}'."
                    if declaration.is_virtual and body.is_virtual
                    else f"both must be virtual, and '{body if declaration.is_virtual else declaration}' is not."
                )
            )
        replaced = table[get_declared_slot(declaration)]
        if replaced.find_attribute(_PRESERVE_OVERRIDES) is not None:  # Covariant returns: override all its slots.
            table[get_declared_slot(replaced)] = body
        table[get_declared_slot(declaration)] = body
    # A slot that holds another slot's method inherits later overrides of that slot.
    for slot in range(len(table)):
        seen = {slot}
        while (next_slot := get_declared_slot(table[slot])) not in seen:
            seen.add(next_slot)
            table[slot] = table[next_slot]
    return _Slots(table, numbers)


def resolve_virtual(type_: Type, method: Method) -> Method:
    """Return the target of a virtual or static virtual call of `method` on the exact type `type_`."""
    if not method.is_virtual:
        return method
    if not method.owner.is_interface:
        implementation = get_vtable(type_)[get_vtable_slot(method)]
    elif isinstance(type_, ArrayType) and method.owner.arguments and can_cast(type_, method.owner):
        return (
            type_.system.get_core_type("System.SZArrayHelper")
            .get_method(method.name)
            .instantiate_method(*method.owner.arguments)
        )
    else:
        implementation = _find_class_implementation(type_, method.generic) or _resolve_default_implementation(
            type_, method.generic
        )
    return implementation.instantiate_method(*method.arguments)


@memoized
def _group_interfaces_by_definition(definition: NamedType) -> dict[NamedType, list[NamedType]]:
    groups: dict[NamedType, list[NamedType]] = {}
    for interface in definition.interfaces:
        groups.setdefault(interface.definition, []).append(interface)
    return groups


def _find_compatible_interfaces(owner: NamedType, target: NamedType) -> list[NamedType]:
    """Return the interfaces of `owner`'s definition that convert to `target`: exact matches first, then variant
    ones.
    """
    related = _group_interfaces_by_definition(owner.definition).get(target.definition, [])
    usable = [
        interface
        for interface in related
        if is_variant_compatible(interface.substitute_arguments(owner.context), target)
    ]
    return sorted(usable, key=lambda interface: interface.substitute_arguments(owner.context) is not target)


def _find_class_implementation(type_: Type, method: Method) -> Method | None:
    """Return the implementation of the interface method `method` in the class hierarchy of `type_`, or None.

    The most derived class that declares an implementation takes precedence. The fallback is the least derived class
    that has a matching public method and an abstract base class.
    """
    fallback = None
    for owner in _iterate_class_hierarchy(type_):
        for interface in _find_compatible_interfaces(owner, method.owner):
            interface_method, base = interface.get_method_by_token(method.token), owner.definition.base
            if chosen := _find_declared_implementation(owner.definition, interface_method):
                return _get_final_override(type_, chosen.substitute_owner(owner.context))
            if (
                base
                and base.is_abstract
                and (matching_method := _find_public_match(interface_method, [owner.definition]))
            ):
                fallback = matching_method.substitute_owner(owner.context)
    return fallback and _get_final_override(type_, fallback)


def _get_final_override(type_: Type, method: Method) -> Method:
    return get_vtable(type_)[get_vtable_slot(method)] if method.is_virtual and not method.is_static else method


def _find_declared_implementation(definition: NamedType, method: Method) -> Method | None:
    """Return the method that `definition` itself maps to the interface method `method`, or None.

    A mapping that is only inherited from the base class is ignored.
    """
    if explicit := get_explicit_overrides(definition).get(method):
        return explicit
    if not definition.base or method.owner not in definition.base.interfaces:
        return _find_public_match(method, _iterate_class_hierarchy(definition))
    return _find_public_match(method, [definition]) if method.owner in definition.declared_interfaces else None


def _find_public_match(method: Method, owners: Iterable[NamedType]) -> Method | None:
    if method.is_static:
        return None
    return next(
        (candidate for owner in owners for candidate in _find_matching_virtuals(method, owner) if candidate.is_public),
        None,
    )


def _iterate_default_candidates(type_: Type, method: Method) -> Iterator[list[Method]]:
    """Yield the default implementations in the interfaces of `type_` for `method`, then for each variant of `method`.

    An abstract candidate is a reabstraction.
    """
    interfaces = [
        interface
        for interface in (type_, *type_.interfaces)
        if isinstance(interface, NamedType) and interface.is_interface
    ]
    variants = [
        interface
        for interface in interfaces
        if interface is not method.owner and is_variant_compatible(interface, method.owner)
    ]
    for declaring in (method.owner, *variants):
        interface_method = declaring.get_method_by_token(method.token)
        candidates = [
            body.substitute_owner(interface.context)
            for interface in interfaces
            if declaring in interface.interfaces
            for declaration, body in get_explicit_overrides(interface.definition).items()
            if declaration.substitute_owner(interface.context) is interface_method
        ]
        if declaring in interfaces and not interface_method.is_abstract:
            candidates.append(interface_method)
        yield candidates


def _resolve_default_implementation(type_: Type, method: Method) -> Method:
    for candidates in _iterate_default_candidates(type_, method):
        maximal_candidates = [
            candidate
            for candidate in candidates
            if not any(candidate.owner in other.owner.interfaces for other in candidates)
        ]
        if len(maximal_candidates) > 1:
            raise AmbiguousImplementation(
                f"Could not call method '{method}' on type '{type_}' because there are multiple incompatible "
                "interface methods overriding this method."
            )
        if maximal_candidates and not maximal_candidates[0].is_abstract:
            return maximal_candidates[0]
    raise NoImplementation(f"The type '{type_}' has no implementation of '{method}'.")


def is_implemented(type_: Type, method: Method) -> bool:
    """Return whether `type_` has an implementation of the interface method `method`.

    Ambiguous and abstract implementations are included.
    """
    return bool(_find_class_implementation(type_, method)) or any(_iterate_default_candidates(type_, method))


@memoized
def has_finalizer(type_: Type) -> bool:
    finalize = type_.system.object.get_method("Finalize")
    return type_.is_reference and bool(type_.base) and resolve_virtual(type_, finalize) is not finalize
