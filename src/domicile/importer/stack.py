"""The kinds of value on the evaluation stack (ECMA-335 III.1.1), and their valid combinations (III.1.5)."""

from enum import IntEnum

from domicile.metadata.flags import ElementType as E
from domicile.metadata.instructions import InvalidProgram
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import Type


class StackKind(IntEnum):
    """Among integers, and among floats, the greater kind is the wider one."""

    INT32 = 0
    NATIVE_INT = 1
    INT64 = 2
    FLOAT32 = 3  # The standard has one kind of float, but CoreCLR keeps the two precisions apart.
    FLOAT64 = 4
    BYREF = 5
    OBJECT = 6
    VALUE = 7

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


INTEGERS = frozenset({StackKind.INT32, StackKind.NATIVE_INT, StackKind.INT64})
FLOATS = frozenset({StackKind.FLOAT32, StackKind.FLOAT64})

KINDS_BY_ELEMENT = {
    **dict.fromkeys((E.BOOLEAN, E.CHAR, E.I1, E.U1, E.I2, E.U2, E.I4, E.U4), StackKind.INT32),
    **dict.fromkeys((E.I8, E.U8), StackKind.INT64),
    **dict.fromkeys((E.I, E.U, E.PTR, E.FNPTR), StackKind.NATIVE_INT),
    E.R4: StackKind.FLOAT32,
    E.R8: StackKind.FLOAT64,
    E.BYREF: StackKind.BYREF,
}


@memoized
def get_stack_kind(type_: Type) -> StackKind:
    return StackKind.OBJECT if type_.is_reference else KINDS_BY_ELEMENT.get(type_.underlying.element, StackKind.VALUE)


def get_common_kind(left: StackKind, right: StackKind) -> StackKind:
    """The kind in which two operands are compared, or as which they merge. CoreCLR allows more than Table III.4."""
    if left is right:
        return left
    if StackKind.VALUE in (left, right) or (left in FLOATS) != (right in FLOATS):
        raise InvalidProgram(f"{left} and {right} cannot be combined")
    return max(left, right)


def get_numeric_result_kind(left: StackKind, right: StackKind, *, floats: bool = True) -> StackKind:
    """Tables III.2 and III.5, without pointer arithmetic. A byref counts as the address that it holds."""
    result = get_common_kind(left, right)
    if result > StackKind.BYREF or (result in FLOATS and not floats):
        raise InvalidProgram(f"expected {'numbers' if floats else 'integers'}, found {left} and {right}")
    return StackKind.NATIVE_INT if result is StackKind.BYREF else result


def get_additive_result_kind(left: StackKind, right: StackKind, *, subtracts: bool) -> StackKind:
    """Table III.2 for `add` and `sub`, which also move byrefs."""
    moves_byref = (left is StackKind.BYREF and right in INTEGERS) or (
        right is StackKind.BYREF and left in INTEGERS and not subtracts
    )
    return StackKind.BYREF if moves_byref else get_numeric_result_kind(left, right)
