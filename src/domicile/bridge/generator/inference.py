"""Infers a method's type arguments from the argument types of a call, approximately as C# does."""

from collections.abc import Sequence

from domicile.bridge.generator.signatures import SPANS, strip_byref
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.casting import can_cast, find_constraint_violation, get_variances
from domicile.typesystem.members import Method
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, Type

_WIDENING = (E.I4, E.I8, E.R8)  # The types that Python's numbers have.

# For each generic parameter, its bounds: whether the bound is exact, and the type.
Bounds = dict[Type, list[tuple[bool, Type]]]


def _collect_bounds(parameter: Type, argument: Type, bounds: Bounds, *, is_exact: bool = False) -> None:
    if isinstance(parameter, GenericParameter):
        bounds.setdefault(parameter, []).append((is_exact, argument))
    elif isinstance(argument, ArrayType) and isinstance(parameter, ArrayType):
        _collect_bounds(parameter.item, argument.item, bounds, is_exact=argument.item.is_value_type)
    elif isinstance(argument, ArrayType) and parameter.core_name in (*SPANS, "System.Memory`1"):
        _collect_bounds(parameter.arguments[0], argument.item, bounds, is_exact=True)
    elif parameter.is_nullable and not argument.is_nullable:
        _collect_bounds(parameter.arguments[0], argument, bounds)
    elif isinstance(parameter, NamedType) and parameter.is_open:
        for supertype in (*argument.ancestry, *argument.interfaces):
            if isinstance(supertype, NamedType) and supertype.definition is parameter.definition:
                for inner, inner_argument, variance in zip(
                    parameter.arguments, supertype.arguments, get_variances(parameter), strict=True
                ):
                    _collect_bounds(
                        inner, inner_argument, bounds, is_exact=not variance or inner_argument.is_value_type
                    )
                return


def _fix_type_argument(bounds: list[tuple[bool, Type]]) -> Type:
    types = [type_ for _, type_ in bounds]
    if exact := [type_ for is_exact, type_ in bounds if is_exact]:
        return exact[0]
    if all(bound.element in _WIDENING for bound in types):
        return max(types, key=lambda bound: _WIDENING.index(bound.element))
    candidates = [*types, *types[0].ancestry, types[0].system.object]
    return next(candidate for candidate in candidates if all(can_cast(bound, candidate) for bound in types))


def _contains_parameter(type_: Type, parameter: Type) -> bool:
    inner = [type_.item] if isinstance(type_, ArrayType) else type_.arguments
    return type_ is parameter or any(_contains_parameter(component, parameter) for component in inner)


def is_valid_instantiation(generic: Method | NamedType, instance: Method | NamedType) -> bool:
    return find_constraint_violation(generic, instance) is None


def infer_instantiation(method: Method, pairs: Sequence[tuple[Type, Type | None]]) -> Method | None:
    """Return `method` instantiated for `pairs` of parameter and argument types, or None if inference fails.

    A type argument that only a lambda or None constrains is `object`.
    """
    bounds: Bounds = {}
    for parameter, argument in pairs:
        if argument:
            _collect_bounds(strip_byref(parameter), argument, bounds)
    arguments = []
    for parameter in method.arguments:
        if parameter in bounds:
            arguments.append(_fix_type_argument(bounds[parameter]))
        elif any(_contains_parameter(type_, parameter) for type_, argument in pairs if not argument):
            arguments.append(method.module.system.object)
        else:
            return None
    instance = method.instantiate_method(*arguments)
    return instance if is_valid_instantiation(method, instance) else None


def may_extend_type(method: Method, type_: Type) -> bool:
    """Return whether the first parameter of the extension `method` can accept an instance of `type_`."""
    first = strip_byref(method.signature.parameters[0])
    if not first.is_open:
        return can_cast(type_, first)
    bounds: Bounds = {}
    _collect_bounds(first, type_, bounds)
    if isinstance(first, GenericParameter):
        return all(constraint.is_open or can_cast(type_, constraint) for constraint in first.constraints)
    return bool(bounds)
