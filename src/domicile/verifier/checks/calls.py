"""Checks of calls and object construction."""

from collections.abc import Sequence

from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.metadata.schema import Table, table_of
from domicile.typesystem.casting import can_cast
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import Type
from domicile.verifier import delegates, inline_arrays, raw_memory
from domicile.verifier.call_targets import check_call_target, check_non_virtual_call, check_static_virtual_call
from domicile.verifier.dataflow import CONSTRUCTED, UNCONSTRUCTED
from domicile.verifier.diagnostics import Rule
from domicile.verifier.lifetimes import compute_call_result
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.names import format_name
from domicile.verifier.ref_safety import get_contract
from domicile.verifier.stack_values import (
    Lifetime,
    StackValue,
    get_stack_value,
    has_same_verification_type,
    make_boxed_value,
)


def _check_arguments(verifier: MethodVerifier, method: Method | ArrayMethod, arguments: Sequence[StackValue]) -> None:
    """Check `arguments`, which exclude `this`, against the parameters of `method`."""
    for number, (value, type_) in enumerate(zip(arguments, method.signature.parameters, strict=True), -len(arguments)):
        verifier.check_assignable(value, type_)
        if value.is_readonly and not (
            isinstance(method, Method) and get_contract(method).arguments[number].is_readonly
        ):
            verifier.require_writable(value)


def _check_constructor_call(verifier: MethodVerifier, constructor: Method, receiver: StackValue) -> None:
    if constructor.owner.is_value_type:
        verifier.check_assignable(receiver, constructor.owner.byref)
        verifier.require_writable(receiver)
        return
    owner = verifier.method.owner
    if not (receiver.is_this and verifier.construction == UNCONSTRUCTED):
        verifier.report_violation(Rule.CONSTRUCTION, "a constructor can be called only on `this`, and only once")
    elif constructor.owner not in (owner, owner.base):
        verifier.report_violation(
            Rule.CONSTRUCTION, f"{format_name(constructor)} constructs neither this class nor its base"
        )
    verifier.construction = CONSTRUCTED
    verifier.stack = [
        value._replace(is_unconstructed=False) if value.is_unconstructed else value for value in verifier.stack
    ]
    verifier.propagate_to_handlers()


def _check_receiver(verifier: MethodVerifier, instruction: Instruction, method: Method, receiver: StackValue) -> None:
    """Check `receiver` as the `this` of `method`, which `instruction` calls.

    A read-only byref is allowed: the value type controls mutation (III.1.8.1.2.2).
    """
    is_virtual = instruction.op is Op.CALLVIRT
    if Op.CONSTRAINED in instruction.prefixes:
        type_ = verifier.resolve_type_operand(instruction.prefixes[Op.CONSTRAINED])
        if not is_virtual or method.is_constructor:
            verifier.report_violation(
                Rule.OPERAND, f"constrained. {instruction.op.mnemonic} cannot call {format_name(method)}"
            )
        if receiver.kind is not StackKind.BYREF or not has_same_verification_type(receiver.type, type_):
            verifier.report_mismatch(receiver, f"{format_name(type_)}&", StackKind.BYREF)
        elif not can_cast(type_, method.owner):
            verifier.report_mismatch(make_boxed_value(type_), format_name(method.owner), StackKind.OBJECT)
    elif method.is_constructor:  # F# calls the base constructor with callvirt.
        _check_constructor_call(verifier, method, receiver)
    else:
        verifier.check_assignable(receiver, method.argument_types[0])
        if not is_virtual:
            check_non_virtual_call(verifier, method, receiver)
        elif method.owner.is_value_type:
            verifier.report_violation(
                Rule.OPERAND, f"callvirt needs constrained. to call {format_name(method)}, of a value type"
            )


def _check_tail_call(verifier: MethodVerifier, arguments: Sequence[StackValue], result: Type) -> None:
    """Check a `tail.` call with `arguments` and the return type `result` (III.2.4)."""
    following = verifier.get_nearby_instructions(1, 2) or (
        verifier.block.next.instructions if verifier.block.next else []
    )
    if not following or following[0].op is not Op.RET:
        verifier.report_violation(Rule.TAIL_CALL, "a tail call must be followed by ret")
    elif verifier.stack or result.is_void != verifier.method.signature.result.is_void:
        verifier.report_violation(Rule.TAIL_CALL, "a tail call must leave only the method's return value on the stack")
    if any(argument.lifetime is Lifetime.FRAME for argument in arguments):
        verifier.report_violation(Rule.LIFETIME, "a tail call is passed a reference into the caller's frame")


def _pop_variable_arguments(verifier: MethodVerifier, token: int, method: Method) -> None:
    if table_of(token) == Table.MEMBER_REF:
        for type_ in reversed(
            verifier.module.resolve_call_signature(token, verifier.method.context).parameters[
                len(method.signature.parameters) :
            ]
        ):
            value = verifier.pop()
            verifier.check_assignable(value, type_)
            verifier.require_writable(value)


def _check_array_method_call(verifier: MethodVerifier, instruction: Instruction, method: ArrayMethod) -> None:
    receiver, *arguments = verifier.pop_many(len(method.argument_types))
    if method.name == ".ctor" or Op.CONSTRAINED in instruction.prefixes:
        verifier.report_violation(
            Rule.OPERAND, f"{format_name(method)} cannot be called directly as a constructor, or with constrained."
        )
    verifier.check_assignable(receiver, method.owner)
    _check_arguments(verifier, method, arguments)
    if not method.signature.result.is_void:
        verifier.push(
            get_stack_value(method.signature.result)._replace(is_readonly=Op.READONLY in instruction.prefixes)
        )


@register_check(Op.CALL, Op.CALLVIRT)
def check_call(verifier: MethodVerifier, instruction: Instruction) -> None:
    method, prefixes = verifier.resolve_method_operand(instruction.operand), instruction.prefixes
    if Op.READONLY in prefixes and not (isinstance(method, ArrayMethod) and method.name == "Address"):
        verifier.report_violation(Rule.OPERAND, "readonly. applies only to the Address method of an array")
    if isinstance(method, ArrayMethod):
        _check_array_method_call(verifier, instruction, method)
        return
    signature = method.signature
    if signature.is_vararg:
        _pop_variable_arguments(verifier, instruction.operand, method)
    arguments = verifier.pop_many(len(method.argument_types))
    if Op.TAIL in prefixes:
        _check_tail_call(verifier, arguments, signature.result)
    check_call_target(verifier, method, arguments[0] if signature.has_this else None)
    if signature.has_this:
        _check_receiver(verifier, instruction, method, arguments[0])
    elif instruction.op is Op.CALLVIRT:
        raise InvalidProgram(f"callvirt cannot call the static method {method}")
    else:
        check_static_virtual_call(verifier, instruction, method)
        if inline_arrays.is_inline_array_accessor(method):
            verifier.push(inline_arrays.check_accessor_call(verifier, method, arguments))
            return
    if method.is_constructor and (span := raw_memory.check_span_construction(verifier, method, arguments[1:])):
        verifier.record_lifetime_store(arguments[0], span.lifetime, overwrites=True)
        return
    _check_arguments(verifier, method, arguments[signature.has_this :])
    result = compute_call_result(verifier, method, arguments, signature.result)
    if not signature.result.is_void:
        verifier.push(result)


@register_check(Op.NEWOBJ)
def check_new_object(verifier: MethodVerifier, instruction: Instruction) -> None:
    constructor = verifier.resolve_constructor_operand(instruction.operand)
    if constructor.name != ".ctor":  # CoreCLR accepts any instance method as a constructor.
        verifier.report_violation(Rule.OPERAND, f"{constructor} is not a constructor")
    owner, arguments = constructor.owner, verifier.pop_many(len(constructor.signature.parameters))
    if isinstance(constructor, ArrayMethod):
        _check_arguments(verifier, constructor, arguments)
        verifier.push(get_stack_value(owner))
        return
    check_call_target(verifier, constructor, make_boxed_value(owner))
    if constructor.owner.is_abstract:
        verifier.report_violation(Rule.OPERAND, f"{format_name(owner)} is abstract")
    if owner.is_delegate:
        delegates.check_delegate_construction(verifier, constructor, arguments)
        verifier.push(get_stack_value(owner))
    elif span := raw_memory.check_span_construction(verifier, constructor, arguments):
        verifier.push(span)
    else:
        _check_arguments(verifier, constructor, arguments)
        verifier.push(compute_call_result(verifier, constructor, arguments, owner))


@register_check(Op.CALLI)
def check_indirect_call(verifier: MethodVerifier, instruction: Instruction) -> None:
    signature = verifier.module.resolve_call_signature(instruction.operand, verifier.method.context)
    verifier.report_violation(Rule.UNCHECKED, "calli cannot be verified")
    verifier.pop_kind(frozenset({StackKind.NATIVE_INT}), "a function pointer")
    for type_ in reversed(signature.parameters):
        verifier.check_assignable(verifier.pop(), type_)
    verifier.pop_many(signature.has_this)
    if not signature.result.is_void:
        verifier.push(get_stack_value(signature.result))


@register_check(Op.JMP)
def check_jump(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.resolve_jump_operand(instruction.operand)
    verifier.report_violation(Rule.UNCHECKED, "jmp cannot be verified")
