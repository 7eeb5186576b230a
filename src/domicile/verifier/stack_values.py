"""The verifier's abstract values, and their assignability to storage locations (ECMA-335 III.1.8.1.2, I.8.7)."""

from enum import IntEnum
from typing import NamedTuple

from domicile.importer.stack import FLOATS, StackKind, get_stack_kind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import GenericParamAttributes
from domicile.typesystem.casting import can_cast, is_known_reference
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import GenericParameter, PointerType, Type
from domicile.verifier.names import format_type_name


class Lifetime(IntEnum):
    """The scope to which a byref, or a value that may contain a byref, may escape.

    A greater enum value is a shorter lifetime.
    """

    HEAP = 0  # May escape anywhere.
    CALLER = 1  # May also escape into the caller's variables.
    RETURN = 2  # May escape only as a result or through an `out` parameter.
    FRAME = 3  # May not escape the method.


class StackValue(NamedTuple):
    """An abstract value on the evaluation stack.

    For a byref, `type` is the target type. For an object, `type` is the class: a value type denotes a boxed value, and
    None denotes null.
    """

    kind: StackKind
    type: Type | None = None
    other_types: frozenset[Type] = frozenset()  # Further possible classes of the object, after a control flow merge.
    is_this: bool = False
    is_unconstructed: bool = False
    is_readonly: bool = False
    lifetime: Lifetime = Lifetime.HEAP
    referents: frozenset[int] = frozenset()  # The variables that a byref to a ref struct may point into.
    fact: object = None  # A known value or range of a number or raw address, or the target of a function pointer.

    def __str__(self) -> str:
        if self.kind is StackKind.OBJECT:
            names = [f"{'boxed ' * (not type_.is_reference)}{format_type_name(type_)}" for type_ in self.possible_types]
            return " or ".join(sorted(names)) or "null"
        if not self.type:
            return "float" if self.kind in FLOATS else str(self.kind)
        return format_type_name(self.type) + "&" * (self.kind is StackKind.BYREF)

    @property
    def possible_types(self) -> tuple[Type, ...]:
        return (self.type, *self.other_types) if self.type else ()


class KnownValue(NamedTuple):
    """A compile-time value: `number` times the size of the type `unit`, or `number` if there is no unit."""

    number: int
    unit: Type | None = None


class UpperBound(NamedTuple):
    """A non-negative int32 that is less than `bound`."""

    bound: int


# Marks a byref from `unbox`, which allows stores to fields but not to the whole value (III.1.8.1.2.2).
IN_BOX = object()

INT32, INT64, NATIVE_INT = StackValue(StackKind.INT32), StackValue(StackKind.INT64), StackValue(StackKind.NATIVE_INT)
FLOAT, NULL = StackValue(StackKind.FLOAT64), StackValue(StackKind.OBJECT)
NUMBERS = {
    StackKind.INT32: INT32,
    StackKind.INT64: INT64,
    StackKind.NATIVE_INT: NATIVE_INT,
    StackKind.FLOAT32: FLOAT,
    StackKind.FLOAT64: FLOAT,
}
WORD_KINDS = frozenset({StackKind.INT32, StackKind.NATIVE_INT})  # These kinds are mutually assignable.

_STORED_AS = {E.BOOLEAN: E.I1, E.U1: E.I1, E.CHAR: E.I2, E.U2: E.I2, E.U4: E.I4, E.U8: E.I8, E.U: E.I}


def is_unmanaged_pointer(type_: Type) -> bool:
    return type_.element in (E.PTR, E.FNPTR)


@memoized
def get_stack_value(type_: Type) -> StackValue:
    """Return the abstract value that is loaded from a location of `type_`."""
    kind = get_stack_kind(type_)
    if kind is StackKind.BYREF and isinstance(type_, PointerType):
        return StackValue(kind, type_.target)
    return NUMBERS[kind] if kind in NUMBERS and not is_unmanaged_pointer(type_) else StackValue(kind, type_)


def make_boxed_value(type_: Type) -> StackValue:
    return StackValue(StackKind.OBJECT, type_.arguments[0] if type_.is_nullable else type_)


def get_constant(value: StackValue) -> int | None:
    return value.fact.number if isinstance(value.fact, KnownValue) and not value.fact.unit else None


def is_ref_struct(type_: Type | None) -> bool:
    """Return whether `type_` is a ref struct, or a generic parameter that allows one."""
    if isinstance(type_, GenericParameter):
        return bool(type_.row.flags & GenericParamAttributes.ALLOW_BYREF_LIKE)
    return type_ is not None and type_.is_byref_like


@memoized
def has_lifetime(type_: Type) -> bool:
    return type_.element is E.BYREF or is_ref_struct(type_)


def has_same_verification_type(first: Type | None, second: Type) -> bool:
    """Return whether `first` and `second` have the same verification type (I.8.7).

    Byrefs to such types are interchangeable.
    """
    if first is second or not first:
        return first is second
    left, right = first.underlying.element, second.underlying.element
    return first.underlying.is_primitive and _STORED_AS.get(left, left) is _STORED_AS.get(right, right)


def can_read_as(stored: Type, expected: Type) -> bool:
    return has_same_verification_type(stored, expected) or (
        expected.is_reference and is_known_reference(stored) and can_cast(stored, expected)
    )


def is_instance_of(value: StackValue, type_: Type) -> bool:
    return value.kind is StackKind.OBJECT and all(
        can_cast(possible_type, type_) for possible_type in value.possible_types
    )


def is_assignable(value: StackValue, type_: Type) -> bool:
    """Return whether `value` is verifier-assignable-to `type_` (III.1.8.1.2.3)."""
    expected = get_stack_value(type_)
    if expected.kind is StackKind.OBJECT or (value.kind is StackKind.OBJECT and is_known_reference(type_)):
        return is_instance_of(value, type_)
    if not expected.type:
        return value.kind is expected.kind or (value.kind in WORD_KINDS and expected.kind in WORD_KINDS)
    return value.kind is expected.kind and has_same_verification_type(value.type, expected.type)


def merge_values(first: StackValue, second: StackValue) -> StackValue | None:
    """Merge `first` and `second` (III.1.8.1.3). Return None if no verifiable type covers both.

    An object keeps the set of its classes, since a common base class may lack an interface that all of them implement.
    """
    if first == second:
        return first
    if first.kind is not second.kind:
        return NATIVE_INT if first.kind in WORD_KINDS and second.kind in WORD_KINDS else None
    type_, other_types = first.type, first.other_types
    if first.kind is StackKind.OBJECT:
        type_ = first.type or second.type
        other_types = other_types.union(
            [possible_type for possible_type in second.possible_types if possible_type is not type_]
        )
    elif first.kind is StackKind.NATIVE_INT:
        type_ = type_ if type_ is second.type else None
    elif second.type and not has_same_verification_type(type_, second.type):
        return None
    fact = first.fact if first.fact == second.fact else None
    if isinstance(first.fact, UpperBound) and isinstance(second.fact, UpperBound):
        fact = max(first.fact, second.fact)
    return StackValue(
        first.kind,
        type_,
        other_types,
        first.is_this and second.is_this,
        first.is_unconstructed or second.is_unconstructed,
        first.is_readonly or second.is_readonly,
        max(first.lifetime, second.lifetime),
        first.referents | second.referents,
        fact,
    )
