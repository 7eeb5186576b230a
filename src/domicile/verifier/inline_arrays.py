"""Verification of inline arrays, which C# indexes through generated accessors that have no bounds checks.

An accessor is recognised by its body, not its name. Each call must prove that the buffer is an inline array of the
element type, and that the index or length is within its bounds.
"""

from collections.abc import Sequence

from domicile.errors import Error
from domicile.importer.flow import get_flow_graph
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import TypeAttributes
from domicile.metadata.opcodes import Op
from domicile.typesystem.layout import get_inline_array_length, get_packing_and_size
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import NamedType, Type
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.method import MethodVerifier
from domicile.verifier.names import format_name
from domicile.verifier.raw_memory import INT32_LIMIT
from domicile.verifier.stack_values import INT32, StackValue, UpperBound, get_constant, get_stack_value, is_ref_struct

_UNSAFE, _MARSHAL = "System.Runtime.CompilerServices.Unsafe", "System.Runtime.InteropServices.MemoryMarshal"
_ENDINGS: tuple[list[str], ...] = (
    [],
    ["ldarg 1", f"{_UNSAFE}::Add`1"],
    ["ldarg 1", f"{_MARSHAL}::CreateSpan`1"],
    ["ldarg 1", f"{_MARSHAL}::CreateReadOnlySpan`1"],
)
_BODIES = [
    ["ldarg 0", *start, f"{_UNSAFE}::As`2", *ending, "ret"]
    for start in ([], [f"{_UNSAFE}::AsRef`1"])
    for ending in _ENDINGS
]
_MAX_ACCESSOR_BYTES = 18


def is_inline_array_accessor(method: Method) -> bool:
    return len(method.arguments) == 2 and _matches_accessor_pattern(method.definition)


@memoized
def _matches_accessor_pattern(method: Method) -> bool:
    """Return whether the body of `method` matches the IL of an inline array accessor.

    The types in the body are checked when `method` itself is verified.
    """
    if not method.is_static or method.is_virtual or method.is_public:
        return False
    try:
        if not method.body or len(method.body.code) > _MAX_ACCESSOR_BYTES or method.body.clauses:
            return False
        instructions = [
            _format_instruction(method, instruction.op, instruction.operand)
            for instruction in get_flow_graph(method).instructions
        ]
    except Error:  # Verification of the method itself reports the error.
        return False
    other_parameters = [type_.element for type_ in method.signature.parameters[1:]]
    takes_buffer = method.signature.parameters[:1] == (method.arguments[0].byref,)
    return (
        instructions in _BODIES
        and takes_buffer
        and other_parameters == [E.I4] * ("ldarg 1" in instructions)
        and bool(_get_element_type(method))
    )


def _format_instruction(method: Method, op: Op, operand: int) -> str:
    if op is Op.CALL:
        callee = method.module.resolve_method(operand, method.context)
        return f"{callee.owner.core_name}::{callee.name}`{len(callee.arguments)}"
    return f"ldarg {operand}" if op is Op.LDARG else op.mnemonic


def _get_element_type(accessor: Method) -> Type | None:
    result, element = get_stack_value(accessor.signature.result), accessor.arguments[1]
    is_span = result.type and result.type.core_name in ("System.Span`1", "System.ReadOnlySpan`1")
    if result.kind is StackKind.BYREF:
        return element if result.type is element else None
    return element if is_span and result.type and result.type.arguments == (element,) else None


def _get_buffer_length(buffer: Type, element: Type) -> int | None:
    """Return the length of `buffer` if it is an inline array of `element`, or else None.

    The `InlineArray` attribute can be trusted, since it determines the size of the type.
    """
    if not isinstance(buffer, NamedType) or not buffer.is_value_type or is_ref_struct(buffer):
        return None
    is_explicit = buffer.layout_kind == TypeAttributes.EXPLICIT_LAYOUT
    if is_explicit or get_packing_and_size(buffer)[1]:
        return None
    return get_inline_array_length(buffer) if [field.type for field in buffer.instance_fields] == [element] else None


def check_accessor_call(verifier: MethodVerifier, accessor: Method, arguments: Sequence[StackValue]) -> StackValue:
    for value, type_ in zip(arguments, accessor.signature.parameters, strict=True):
        verifier.check_assignable(value, type_)
    (buffer, element), pointer, result = accessor.arguments, arguments[0], get_stack_value(accessor.signature.result)
    length = _get_buffer_length(buffer, element)
    if not length:
        verifier.record_violation(
            create_mismatch(Rule.BOUNDS, f"an inline array of {format_name(element)}", format_name(buffer))
        )
    elif len(arguments) > 1:
        number, limit = get_constant(arguments[1]), length + (result.kind is StackKind.VALUE)
        fact = UpperBound(number + 1) if number is not None and number >= 0 else arguments[1].fact
        if not isinstance(fact, UpperBound) or fact.bound > limit:
            verifier.needs_counter_tracking = True
            verifier.record_violation(
                create_mismatch(
                    Rule.BOUNDS, f"a number from 0 to {limit - 1}", "any int32" if number is None else number
                )
            )
    if result.kind is StackKind.BYREF:
        return result._replace(lifetime=pointer.lifetime, is_readonly=pointer.is_readonly)
    if result.type and result.type.core_name == "System.Span`1":
        verifier.require_writable(pointer)
    return result._replace(lifetime=pointer.lifetime)


# `foreach` counts from zero, and tests `counter < length` before each iteration.


def track_loop_counters(verifier: MethodVerifier) -> None:
    """Make `verifier` track the int32 locals that cannot be modified through their address."""
    exposed = set()
    for instruction, following in zip(verifier.graph.instructions, verifier.graph.instructions[1:], strict=False):
        if instruction.op is Op.LDLOCA and not (
            following.op is Op.CALL and _is_read_only_call(verifier, following.operand)
        ):
            exposed.add(instruction.operand)
    for number, type_ in enumerate(verifier.method.local_types):
        if type_.element is E.I4 and number not in exposed:
            verifier.variables[verifier.first_local + number] = INT32


def _is_read_only_call(verifier: MethodVerifier, token: int) -> bool:
    """Return whether the method `token` only reads its primitive receiver.

    The local variable of a loop counter may be reused as the receiver of `ToString`.
    """
    callee = verifier.module.resolve_member(token, verifier.method.context)
    return isinstance(callee, Method) and callee.owner.is_primitive and callee.argument_types == (callee.owner.byref,)


def widen_loop_counter(value: StackValue) -> StackValue:
    """Widen the counter `value` to any non-negative int32, or to any int32 if it may be negative.

    The analysis of a loop then reaches its fixed point without one pass for each counter value.
    """
    number = get_constant(value)
    is_natural = isinstance(value.fact, UpperBound) or (number is not None and number >= 0)
    return StackValue(StackKind.INT32, fact=UpperBound(INT32_LIMIT)) if is_natural else INT32


def get_variables_on_less_edge(verifier: MethodVerifier) -> dict[int, StackValue]:
    """Return the tracked variables on the taken edge of the current `blt`."""
    operands = verifier.get_nearby_instructions(-2, 0)
    if [instruction.op for instruction in operands] == [Op.LDLOC, Op.LDC_I4]:
        variable = verifier.first_local + operands[0].operand
        if variable in verifier.variables and isinstance(verifier.variables[variable].fact, UpperBound):
            return verifier.variables | {variable: StackValue(StackKind.INT32, fact=UpperBound(operands[1].operand))}
    return verifier.variables
