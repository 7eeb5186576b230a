"""Checks of function pointers, and of the two IL sequences that create a delegate (ECMA-335 III.1.8.1.5, II.14.6)."""

from collections.abc import Sequence

from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.opcodes import Op
from domicile.typesystem.casting import can_cast, is_known_reference
from domicile.typesystem.members import DELEGATE_CONSTRUCTORS, Method
from domicile.typesystem.types import Type
from domicile.verifier import inline_arrays
from domicile.verifier.call_targets import check_call_target, check_non_virtual_call, check_static_virtual_call
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.names import format_name
from domicile.verifier.ref_safety import find_contract_violation
from domicile.verifier.stack_values import NULL, StackValue, is_instance_of


@register_check(Op.LDFTN, Op.LDVIRTFTN)
def check_load_function(verifier: MethodVerifier, instruction: Instruction) -> None:
    method, receiver = verifier.resolve_function_operand(instruction.operand), None
    if method.is_constructor:
        verifier.report_violation(Rule.CONSTRUCTION, "a pointer to a constructor could run it again")
    if instruction.op is Op.LDFTN:
        check_static_virtual_call(verifier, instruction, method)
    elif method.is_static:
        verifier.pop()
        verifier.report_violation(Rule.OPERAND, f"ldvirtftn cannot take the static method {format_name(method)}")
    elif not is_instance_of(receiver := verifier.pop_object(), method.owner):
        verifier.report_mismatch(receiver, format_name(method.owner), StackKind.OBJECT)
    check_call_target(verifier, method, receiver)
    if inline_arrays.is_inline_array_accessor(method):
        verifier.report_violation(Rule.BOUNDS, f"{format_name(method)} checks no bounds, so it must be called directly")
    verifier.push(StackValue(StackKind.NATIVE_INT, fact=method))


def is_delegate_assignable(source: Type, target: Type) -> bool:
    """Return whether `source` is delegate-assignable-to `target`: the value is passed without any conversion."""
    return source is target or (is_known_reference(source) and is_known_reference(target) and can_cast(source, target))


def _format_signature(result: Type, parameters: Sequence[Type]) -> str:
    return f"{format_name(result)}({', '.join(map(format_name, parameters))})"


def check_delegate_construction(verifier: MethodVerifier, constructor: Method, arguments: Sequence[StackValue]) -> None:
    if [type_.element for type_ in constructor.signature.parameters] not in DELEGATE_CONSTRUCTORS:
        verifier.report_violation(Rule.DELEGATE, "the constructor of a delegate must take an object and a native int")
        return
    (target, pointer), ops = arguments, [instruction.op for instruction in verifier.get_nearby_instructions(-2, 0)]
    verifier.check_assignable(verifier.allow_early_capture(target), verifier.system.object)
    method = pointer.fact
    if not isinstance(method, Method) or (ops[-1:] != [Op.LDFTN] and ops != [Op.DUP, Op.LDVIRTFTN]):
        verifier.report_violation(
            Rule.DELEGATE, "a delegate must be made right after ldftn, or after dup and ldvirtftn"
        )
        return
    invoke = constructor.owner.get_method("Invoke")
    invoke_parameters, target_parameters = invoke.signature.parameters, method.argument_types
    is_closed = len(target_parameters) == len(invoke_parameters) + 1
    if is_closed:
        _check_target(verifier, method, target)
    elif target != NULL or ops[-1] is Op.LDVIRTFTN:
        verifier.record_violation(create_mismatch(Rule.DELEGATE, "null for a delegate that binds no argument", target))
    if not method.is_static and target_parameters:
        receiver = (
            target if is_closed else StackValue(StackKind.OBJECT, invoke_parameters[0] if invoke_parameters else None)
        )
        verifier.check_member_access(method, receiver)
        if ops[-1] is Op.LDFTN:
            check_non_virtual_call(verifier, method, receiver)
    target_parameters, result = target_parameters[is_closed:], method.signature.result
    parameters_match = (
        len(invoke_parameters) == len(target_parameters)
        and all(map(is_delegate_assignable, invoke_parameters, target_parameters, strict=True))
        and not method.signature.is_vararg
    )
    if not parameters_match or not is_delegate_assignable(result, invoke.signature.result):
        # Report the signature mismatch in preference to the target mismatch.
        verifier.violations.pop((verifier.instruction.offset, Rule.DELEGATE), None)
        verifier.record_violation(
            create_mismatch(
                Rule.DELEGATE,
                _format_signature(invoke.signature.result, invoke_parameters),
                _format_signature(result, method.signature.parameters),
            )
        )
    elif reason := find_contract_violation(invoke, method, len(invoke_parameters)):
        verifier.report_violation(
            Rule.CONTRACT, f"{format_name(method)} cannot be a {format_name(constructor.owner)}: {reason}"
        )


def _check_target(verifier: MethodVerifier, method: Method, target: StackValue) -> None:
    expected = method.argument_types[0] if method.is_static else method.owner
    is_bindable = is_known_reference(expected) if method.is_static else not expected.is_byref_like
    if not is_bindable or not is_instance_of(target, expected):
        verifier.record_violation(create_mismatch(Rule.DELEGATE, format_name(expected), target))
