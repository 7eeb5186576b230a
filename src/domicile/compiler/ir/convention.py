"""The managed calling convention: arguments go in C's registers, and overflow into the thread's context.

Nothing is passed on the stack, so any function can tail-call any other. A callee-pops convention would allow that too,
but it slows every call, and LLVM's fast instruction selector does not support it.

The caller stores the overflow arguments last, and the callee loads them first, before its poll and its class
initializer. Only a stub can run in between, and `resolve_stub` saves them in its frame.
"""

from collections.abc import Sequence

from domicile.compiler.ir.nodes import DOUBLE, FLOAT, SIZES, VECTOR, Value
from domicile.native.context import OVERFLOW_BYTES, Context
from domicile.native.types import get_member_offset

_INTEGER_REGISTERS, _VECTOR_REGISTERS = 6, 8
_IN_VECTOR_REGISTERS = frozenset({FLOAT, DOUBLE, VECTOR})
_OVERFLOW = get_member_offset(Context, "overflow")


def split_arguments(arguments: Sequence[Value]) -> tuple[Sequence[Value], list[tuple[Value, int]]]:
    """Split `arguments` into those that LLVM passes, the context first, and the rest with their context offsets.

    Arguments that do not fit in the context either are left to LLVM, which passes them on the stack.
    """
    if len(arguments) <= 1 + _INTEGER_REGISTERS:
        return arguments, []
    passed, overflow, free, used = [arguments[0]], [], [_INTEGER_REGISTERS, _VECTOR_REGISTERS], 0
    for value in arguments[1:]:
        bank, size = value.type in _IN_VECTOR_REGISTERS, SIZES.get(value.type, 1)
        if free[bank] > 0 or used + size > OVERFLOW_BYTES:
            passed.append(value)
            free[bank] -= 1
        else:
            overflow.append((value, _OVERFLOW + used))
            used += max(size, 8)
    return passed, overflow
