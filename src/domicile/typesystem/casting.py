"""Assignment compatibility (ECMA-335 I.8.7) and generic constraint checks (II.10.1.7)."""

from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import GenericParamAttributes as Attributes
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import GenericContext, Method
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type

_SIGNED = {E.U1: E.I1, E.U2: E.I2, E.U4: E.I4, E.U8: E.I8, E.U: E.I}
_VARIANCE = Attributes.COVARIANT | Attributes.CONTRAVARIANT
_VALUE_TYPE_BASES = ("System.Object", "System.ValueType", "System.Enum")
_MAX_COMPARISONS = 20_000

# The results for the component types of one cast. A pair that recurs through variance counts as False.
CastCache = dict[tuple[Type, Type], bool]


def get_variances(type_: Type) -> list[int]:
    parameters = type_.definition.arguments if isinstance(type_, NamedType) else ()
    return [parameter.row.flags & _VARIANCE for parameter in parameters if isinstance(parameter, GenericParameter)]


def is_variant(type_: Type) -> bool:
    return any(get_variances(type_))


def is_dynamically_castable(type_: Type) -> bool:
    """Return whether `type_` is a class that implements `IDynamicInterfaceCastable`."""
    name = "System.Runtime.InteropServices.IDynamicInterfaceCastable"
    return (
        type_.is_reference
        and not type_.is_interface
        and any(interface.core_name == name for interface in type_.interfaces)
    )


def can_cast(source: Type, target: Type, cache: CastCache | None = None) -> bool:
    """Return whether an object of the exact type `source`, boxed if it is a value type, can be cast to `target`.

    `cache` memoises the nested checks.
    """
    if source is target:
        return True
    if isinstance(source, GenericParameter):
        bounds: list[Type] = [source.system.object, *source.constraints]
        if source.row.flags & Attributes.NOT_NULLABLE_VALUE_TYPE_CONSTRAINT:
            bounds.append(source.system.get_core_type("System.ValueType"))
        return any(_can_cast_cached(bound, target, cache) for bound in bounds)
    if isinstance(source, PointerType):
        if not isinstance(target, PointerType) or source.element is not target.element:
            return False
        return _are_elements_compatible(source.target, target.target, cache)
    if isinstance(target, ArrayType):
        if not isinstance(source, ArrayType) or target.shape not in (source.shape, source.rank):
            return False
        return _are_elements_compatible(source.item, target.item, cache)
    if not target.is_interface:
        return (target is target.system.object and source.is_interface) or any(
            is_variant_compatible(ancestor, target, cache) for ancestor in source.ancestry
        )
    if isinstance(source, ArrayType) and target.arguments:
        assert isinstance(target, NamedType)
        implemented = any(interface.definition is target.definition for interface in source.interfaces)
        return implemented and _are_elements_compatible(source.item, target.arguments[0], cache)
    return any(is_variant_compatible(candidate, target, cache) for candidate in (source, *source.interfaces))


def _can_cast_cached(source: Type, target: Type, cache: CastCache | None) -> bool:
    cache = {} if cache is None else cache
    if (source, target) not in cache:
        if len(cache) == _MAX_COMPARISONS:
            raise LoadError(
                f"Cannot cast '{source!s:.200}' to '{target!s:.200}' because a cast cannot compare "
                f"more than {_MAX_COMPARISONS} pairs of types, and this is pair {len(cache) + 1}."
            )
        cache[source, target] = False
        cache[source, target] = can_cast(source, target, cache)
    return cache[source, target]


def is_variant_compatible(source: Type, target: Type, cache: CastCache | None = None) -> bool:
    """Return whether `source` is `target`, or instantiates the same definition and converts to it by variance.

    `cache` memoises the checks of the type arguments.
    """
    if source is target:
        return True
    if not (isinstance(source, NamedType) and isinstance(target, NamedType) and source.definition is target.definition):
        return False
    for variance, source_type, target_type in zip(
        get_variances(target), source.arguments, target.arguments, strict=True
    ):
        narrow, wide = (
            (target_type, source_type) if variance == Attributes.CONTRAVARIANT else (source_type, target_type)
        )
        if source_type is not target_type and not (
            variance and is_known_reference(narrow) and _can_cast_cached(narrow, wide, cache)
        ):
            return False
    return True


def is_known_reference(type_: Type) -> bool:
    if not isinstance(type_, GenericParameter):
        return type_.is_reference
    return bool(type_.row.flags & Attributes.REFERENCE_TYPE_CONSTRAINT) or _has_only_reference_subtypes(type_)


def _has_only_reference_subtypes(type_: Type) -> bool:
    """Return whether every subtype of `type_` is a reference type.

    A `class` constraint is not enough: the argument may be `object` or an interface, to which a struct converts.
    """
    if isinstance(type_, GenericParameter):
        return any(map(_has_only_reference_subtypes, type_.constraints))
    return type_.is_reference and not type_.is_interface and type_.core_name not in _VALUE_TYPE_BASES


def _are_elements_compatible(source: Type, target: Type, cache: CastCache | None) -> bool:
    if is_known_reference(source):
        return _can_cast_cached(source, target, cache)
    source_type, target_type = source.underlying, target.underlying
    if source_type.is_primitive and target_type.is_primitive:
        return _SIGNED.get(source_type.element, source_type.element) is _SIGNED.get(
            target_type.element, target_type.element
        )
    return source is target


def satisfies_constraints(parameter: GenericParameter, argument: Type, context: GenericContext) -> bool:
    flags = parameter.row.flags
    inherited = argument.row.flags if isinstance(argument, GenericParameter) else 0
    is_struct = bool(inherited & Attributes.NOT_NULLABLE_VALUE_TYPE_CONSTRAINT) or argument.is_value_type
    if flags & Attributes.REFERENCE_TYPE_CONSTRAINT and not is_known_reference(argument):
        return False
    if flags & Attributes.NOT_NULLABLE_VALUE_TYPE_CONSTRAINT and (not is_struct or argument.is_nullable):
        return False
    if flags & ~inherited & Attributes.DEFAULT_CONSTRUCTOR_CONSTRAINT and not is_struct:
        constructor = argument.default_constructor if isinstance(argument, NamedType) else None
        if not constructor or not constructor.is_public or constructor.owner.is_abstract:
            return False
    if (argument.is_byref_like or inherited & Attributes.ALLOW_BYREF_LIKE) and not flags & Attributes.ALLOW_BYREF_LIKE:
        return False
    return all(can_cast(argument, bound.substitute_arguments(context)) for bound in parameter.constraints)


def find_constraint_violation(generic: NamedType | Method, instance: NamedType | Method) -> int | None:
    """Return the index of the first generic argument of `instance` that `generic` does not accept, or None."""
    for index, (parameter, argument) in enumerate(zip(generic.arguments, instance.arguments, strict=True)):
        if not (
            isinstance(parameter, GenericParameter) and satisfies_constraints(parameter, argument, instance.context)
        ):
            return index
    return None
