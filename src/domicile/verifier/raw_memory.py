"""Verification of unmanaged memory of known size: `stackalloc` that becomes a span, and an image's constant data.

An address is tracked only while it is on the evaluation stack, so that every copy of it can be found.
"""

from collections.abc import Sequence
from typing import NamedTuple

from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.opcodes import Op
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import Field, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import NamedType, Type
from domicile.verifier.diagnostics import Rule
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.names import format_name
from domicile.verifier.stack_values import (
    KnownValue,
    Lifetime,
    StackValue,
    get_constant,
    has_lifetime,
    has_same_verification_type,
)

INT32_LIMIT = 1 << 31


class Allocation(NamedTuple):
    """An address within the memory that one `localloc` allocated."""

    site: int
    size: KnownValue | None
    position: KnownValue = KnownValue(0)
    written: frozenset[Type | None] = frozenset()  # The types stored at aligned positions; None for any other write.


class FieldData(NamedTuple):
    """The address of a field that is mapped to the image."""

    field: Field


@memoized
def is_plain_data(type_: Type) -> bool:
    """Return whether every bit pattern is a safe value of `type_`.

    A native int in a framework struct may be an address.
    """
    if type_.underlying.is_primitive:
        return True
    if not isinstance(type_, NamedType) or not type_.is_value_type or type_.is_byref_like:
        return False
    types = [field.type for field in type_.instance_fields]
    may_contain_address = type_.module.is_framework and any(field_type.element in (E.I, E.U) for field_type in types)
    return not may_contain_address and all(map(is_plain_data, types))


def get_field_data_fact(field: Field) -> FieldData | None:
    return FieldData(field) if field.is_static and field.rva else None


def _get_type_size(type_: Type) -> KnownValue:
    return KnownValue(1, type_) if type_.is_open else KnownValue(get_layout(type_).size)


def multiply_known_values(left: object, right: object) -> KnownValue | None:
    if (
        not (isinstance(left, KnownValue) and isinstance(right, KnownValue))
        or left.unit
        or min(left.number, right.number) < 0
    ):
        return None
    return KnownValue(left.number * right.number, right.unit) if left.number * right.number < INT32_LIMIT else None


def _add_known_values(left: KnownValue, right: object) -> KnownValue | None:
    if not isinstance(right, KnownValue) or right.number < 0 or (left.number and left.unit is not right.unit):
        return None
    return KnownValue(left.number + right.number, right.unit)


def advance_address(address: object, distance: object) -> Allocation | None:
    position = _add_known_values(address.position, distance) if isinstance(address, Allocation) else None
    return address._replace(position=position) if position and isinstance(address, Allocation) else None


def _is_in_bounds(address: Allocation, size: object) -> bool:
    end, limit = _add_known_values(address.position, size), address.size
    return bool(end and limit and end.unit is limit.unit and end.number <= limit.number)


def _record_write(verifier: MethodVerifier, site: int, written: Type | None, *, stop_tracking: bool = False) -> None:
    for depth, value in enumerate(verifier.stack):
        if isinstance(value.fact, Allocation) and value.fact.site == site:
            fact = None if stop_tracking else value.fact._replace(written=value.fact.written | {written})
            verifier.stack[depth] = value._replace(fact=fact)


@register_check(Op.SIZEOF)
def check_sizeof(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(StackValue(StackKind.INT32, fact=_get_type_size(verifier.resolve_type_operand(instruction.operand))))


@register_check(Op.LOCALLOC)
def check_localloc(verifier: MethodVerifier, instruction: Instruction) -> None:
    size = verifier.pop_index().fact
    verifier.require_empty_stack()
    if not verifier.graph.body.init_locals:
        verifier.report_violation(Rule.INIT_LOCALS, "the memory of localloc is not initialised")
    if instruction.offset not in verifier.span_allocations:
        verifier.report_violation(
            Rule.UNCHECKED, "localloc can be verified only if its memory is passed directly to a span constructor"
        )
    known_size = size if isinstance(size, KnownValue) and size.number >= 0 else None
    verifier.push(StackValue(StackKind.NATIVE_INT, fact=Allocation(instruction.offset, known_size)))


def check_allocation_store(verifier: MethodVerifier, pointer: StackValue, type_: Type) -> bool:
    """Check a store of `type_` through `pointer` into `localloc` memory.

    Return whether `pointer` points into such memory; any other store is not checked.
    """
    address = pointer.fact
    if not isinstance(address, Allocation):
        return False
    size = _get_type_size(type_)
    if not _is_in_bounds(address, size) or has_lifetime(type_):
        verifier.report_violation(
            Rule.BOUNDS, f"the {format_name(type_)} is not known to fit in the memory of localloc"
        )
    _record_write(verifier, address.site, None if address.position.number % size.number else type_)
    return True


@register_check(Op.CPBLK, Op.INITBLK)
def check_block_operation(verifier: MethodVerifier, instruction: Instruction) -> None:
    size, source, address = verifier.pop_index(), verifier.pop(), verifier.pop().fact
    is_copy = instruction.op is Op.CPBLK
    if source.kind not in ((StackKind.BYREF, StackKind.NATIVE_INT) if is_copy else (StackKind.INT32,)):
        verifier.report_mismatch(source, "an address" if is_copy else "int32")
    field = _find_copied_field(verifier, source) if is_copy else None
    if not isinstance(address, Allocation) or (is_copy and not field):
        verifier.report_violation(Rule.UNCHECKED, f"{instruction.op.mnemonic} cannot be verified")
        return
    if not _is_in_bounds(address, size.fact) or (field and not _field_contains(field, size.fact)):
        verifier.report_violation(Rule.BOUNDS, f"{instruction.op.mnemonic} is not known to stay within its memory")
    _record_write(verifier, address.site, None)


def _field_contains(field: Field, size: object) -> bool:
    return is_plain_data(field.type) and _is_in_bounds(Allocation(0, _get_type_size(field.type)), size)


def _find_copied_field(verifier: MethodVerifier, source: StackValue) -> Field | None:
    """Return the RVA field that `source` points to, or None. C# reads non-byte data as `CreateSpan<T>(field)[0]`."""
    if isinstance(source.fact, FieldData):
        return source.fact.field
    instructions = verifier.get_nearby_instructions(-7, 0)
    if [instruction.op for instruction in instructions] != [
        Op.LDTOKEN,
        Op.CALL,
        Op.STLOC,
        Op.LDLOCA,
        Op.LDC_I4,
        Op.CALL,
        Op.LDC_I4,
    ]:
        return None
    token, create, stored, loaded, index, item, _ = (instruction.operand for instruction in instructions)
    callees = [
        f"{callee.owner.core_name}::{callee.name}" for callee in map(verifier.resolve_method_operand, (create, item))
    ]
    if callees != ["System.Runtime.CompilerServices.RuntimeHelpers::CreateSpan", "System.ReadOnlySpan`1::get_Item"]:
        return None
    field = verifier.resolve_token_operand(token)
    return field if isinstance(field, Field) and get_field_data_fact(field) and stored == loaded and not index else None


def _has_matching_count(verifier: MethodVerifier, size: KnownValue) -> bool:
    """Return whether the preceding instructions allocate `n * size` bytes, and then load the same variable `n`."""
    *sizing, allocation, length = [(Op.NOP, 0)] * 2 + [
        (instruction.op, instruction.operand or 0) for instruction in verifier.get_nearby_instructions(-6, 0)
    ]
    if allocation[0] is not Op.LOCALLOC or length[0] not in (Op.LDLOC, Op.LDARG):
        return False
    widened = [length, (Op.CONV_U, 0)]
    if sizing[-2:] == widened:
        return size == KnownValue(1)
    if sizing[-4:-2] != widened or sizing[-1][0] is not Op.MUL_OVF_UN:
        return False
    op, operand = sizing[-2]
    return size == (
        _get_type_size(verifier.resolve_type_operand(operand))
        if op is Op.SIZEOF
        else op is Op.LDC_I4 and KnownValue(operand)
    )


def check_span_construction(
    verifier: MethodVerifier, constructor: Method, arguments: Sequence[StackValue]
) -> StackValue | None:
    """Check a call of `constructor` with `arguments`, if it is `new Span<T>(void*, int)` on a tracked address.

    Return the span, or None for any other call. The constructor itself rejects a `T` that contains references.
    """
    span = constructor.owner
    address = arguments[0].fact if len(arguments) == 2 else None
    if not isinstance(address, Allocation | FieldData) or span.core_name not in (
        "System.Span`1",
        "System.ReadOnlySpan`1",
    ):
        return None
    if [type_.element for type_ in constructor.signature.parameters] != [E.PTR, E.I4]:
        return None
    (item,), length = span.arguments, arguments[1]
    verifier.check_assignable(length, constructor.signature.parameters[1])
    size = multiply_known_values(length.fact, _get_type_size(item))
    if isinstance(address, FieldData):
        is_in_bounds, is_reinterpreted = _field_contains(address.field, size), not is_plain_data(item)
        if span.core_name == "System.Span`1":
            verifier.require_writable(arguments[0])
    else:
        is_in_bounds = _is_in_bounds(address, size) or (
            get_constant(length) is None and _has_matching_count(verifier, _get_type_size(item))
        )
        is_typed = not address.position.number and all(
            has_same_verification_type(written_type, item) for written_type in address.written
        )
        is_reinterpreted = not is_typed and not is_plain_data(item)
        _record_write(verifier, address.site, None, stop_tracking=True)
        verifier.span_allocations.add(address.site)
        verifier.violations.pop((address.site, Rule.UNCHECKED), None)
    if not is_in_bounds:
        verifier.report_violation(Rule.BOUNDS, f"the {format_name(span)} is not known to fit in its memory")
    if is_reinterpreted:
        verifier.report_violation(Rule.TYPE_MISMATCH, f"a {format_name(item)} cannot be made from raw bytes")
    return StackValue(
        StackKind.VALUE, span, lifetime=Lifetime.HEAP if isinstance(address, FieldData) else Lifetime.FRAME
    )
