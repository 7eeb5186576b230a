"""Checks of the object model instructions: boxing, casts, tokens and typed references."""

from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.opcodes import Op
from domicile.typesystem.members import Field
from domicile.typesystem.types import Type
from domicile.verifier.diagnostics import Rule
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.names import format_name
from domicile.verifier.stack_values import (
    IN_BOX,
    NULL,
    Lifetime,
    StackValue,
    get_stack_value,
    is_ref_struct,
    is_unmanaged_pointer,
    make_boxed_value,
)


@register_check(Op.LDNULL)
def check_load_null(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.push(NULL)


@register_check(Op.LDSTR)
def check_load_string(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.module.tables.user_string(instruction.operand)
    verifier.push(get_stack_value(verifier.system.get_primitive_type(E.STRING)))


def _resolve_boxable_operand(verifier: MethodVerifier, instruction: Instruction) -> Type:
    type_ = verifier.resolve_type_operand(instruction.operand)
    if is_unmanaged_pointer(type_):
        verifier.report_violation(Rule.OPERAND, f"{format_name(type_)} is not an object type")
    return type_


def _is_box_elided(verifier: MethodVerifier) -> bool:
    """Return whether the instructions after the current `box` in `verifier` only test or unbox its result.

    Generic code uses these sequences to inspect a ref struct.
    """
    ops = [instruction.op for instruction in verifier.get_nearby_instructions(1, 4)]
    ops = ops[1:] if ops[:1] == [Op.ISINST] else ops
    is_compared = ops[:1] == [Op.LDNULL] and ops[1:2] in ([Op.CEQ], [Op.CGT_UN])
    return is_compared or ops[:1] in ([Op.BRTRUE], [Op.BRFALSE], [Op.UNBOX_ANY])


@register_check(Op.BOX)
def check_box(verifier: MethodVerifier, instruction: Instruction) -> None:
    value, type_ = verifier.pop(), _resolve_boxable_operand(verifier, instruction)
    verifier.check_assignable(value, type_)
    if is_ref_struct(type_) and not _is_box_elided(verifier):
        verifier.report_violation(Rule.OPERAND, f"the ref struct {format_name(type_)} cannot be boxed")
    verifier.push(make_boxed_value(type_)._replace(lifetime=value.lifetime))


@register_check(Op.ISINST, Op.CASTCLASS)
def check_cast(verifier: MethodVerifier, instruction: Instruction) -> None:
    lifetime = verifier.pop_object().lifetime
    value = make_boxed_value(_resolve_boxable_operand(verifier, instruction))
    verifier.push(value._replace(lifetime=lifetime) if lifetime else value)


@register_check(Op.UNBOX)
def check_unbox(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_object()
    type_ = _resolve_boxable_operand(verifier, instruction)
    if not type_.is_value_type or type_.is_byref_like:
        verifier.report_violation(Rule.OPERAND, f"{format_name(type_)} is not a boxable value type")
    # A `Nullable` is never boxed as such, so unboxing creates one in the frame.
    lifetime = Lifetime.FRAME if type_.is_nullable else Lifetime.HEAP
    verifier.push(StackValue(StackKind.BYREF, type_, is_readonly=True, lifetime=lifetime, fact=IN_BOX))


@register_check(Op.UNBOX_ANY)
def check_unbox_any(verifier: MethodVerifier, instruction: Instruction) -> None:
    lifetime, type_ = verifier.pop_object().lifetime, _resolve_boxable_operand(verifier, instruction)
    verifier.push(
        get_stack_value(type_)._replace(lifetime=lifetime) if is_ref_struct(type_) else get_stack_value(type_)
    )


@register_check(Op.LDTOKEN)
def check_load_token(verifier: MethodVerifier, instruction: Instruction) -> None:
    """Check the `ldtoken` `instruction` without an access check, since a handle grants no more than reflection."""
    entity = verifier.resolve_token_operand(instruction.operand)
    family = "Type" if isinstance(entity, Type) else "Field" if isinstance(entity, Field) else "Method"
    verifier.push(get_stack_value(verifier.system.get_core_type(f"System.Runtime{family}Handle")))


def _resolve_typed_reference_operand(verifier: MethodVerifier, instruction: Instruction) -> Type:
    type_ = verifier.resolve_type_operand(instruction.operand)
    if is_ref_struct(type_):
        verifier.report_violation(
            Rule.LIFETIME, f"a typed reference to the ref struct {format_name(type_)} cannot be tracked"
        )
    return type_


@register_check(Op.MKREFANY)
def check_make_typed_reference(verifier: MethodVerifier, instruction: Instruction) -> None:
    pointer = verifier.pop()
    verifier.check_assignable(pointer, _resolve_typed_reference_operand(verifier, instruction).byref)
    verifier.require_writable(pointer)
    verifier.push(
        StackValue(StackKind.VALUE, verifier.system.get_primitive_type(E.TYPEDBYREF), lifetime=pointer.lifetime)
    )


@register_check(Op.REFANYVAL, Op.REFANYTYPE)
def check_read_typed_reference(verifier: MethodVerifier, instruction: Instruction) -> None:
    value = verifier.pop()
    verifier.check_assignable(value, verifier.system.get_primitive_type(E.TYPEDBYREF))
    if instruction.op is Op.REFANYVAL:
        verifier.push(
            StackValue(
                StackKind.BYREF, _resolve_typed_reference_operand(verifier, instruction), lifetime=value.lifetime
            )
        )
    else:
        verifier.push(get_stack_value(verifier.system.get_core_type("System.RuntimeTypeHandle")))


@register_check(Op.ARGLIST)
def check_argument_list(verifier: MethodVerifier, instruction: Instruction) -> None:
    if not verifier.method.signature.is_vararg:
        verifier.report_violation(Rule.OPERAND, "arglist is used in a method that has no variable arguments")
    verifier.push(
        StackValue(
            StackKind.VALUE, verifier.system.get_core_type("System.RuntimeArgumentHandle"), lifetime=Lifetime.FRAME
        )
    )
