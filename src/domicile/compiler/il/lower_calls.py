"""Lowers calls, `newobj` and function pointer loads."""

from domicile.compiler import arrays, calls, objects, value_access
from domicile.compiler.heuristics.guarded_devirtualization import emit_profiled_call
from domicile.compiler.il.method import MethodBuilder, register_lowering
from domicile.compiler.il.variables import ARGUMENT
from domicile.compiler.interop.pinvoke import emit_unmanaged_calli, get_function_pointer_symbol
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import get_value_layout
from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.symbols import SymbolKind, get_object_entry_symbol
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import NamedType


def _push_result(builder: MethodBuilder, result: Operand | None) -> None:
    if result:
        builder.push(result)


def _is_tail_call(builder: MethodBuilder, instruction: Instruction) -> bool:
    return (
        Op.TAIL in instruction.prefixes
        and builder.may_end_function
        and not builder.block.protected_by
        and builder.peek_opcode() is Op.RET
    )


def _must_keep_caller_frame(builder: MethodBuilder, callee: Method | ArrayMethod) -> bool:
    """Return whether untrusted code calls the trusted `callee`. Access checks must then find the caller's frame."""
    return not builder.module.is_trusted and isinstance(callee, Method) and callee.module.is_trusted


def _box_stack_arguments(builder: MethodBuilder, arguments: list[Operand]) -> list[Operand]:
    """Return `arguments` for a tail call, with each struct that is passed by address copied to a box."""

    def move_to_heap(operand: Operand) -> Operand:
        type_ = operand.type
        if (
            operand.kind is not StackKind.VALUE
            or not type_
            or type_.is_byref_like
            or not get_value_layout(type_).is_in_memory
        ):
            return operand
        assert isinstance(type_, NamedType)
        copy = objects.emit_payload_address(builder.emitter, objects.emit_allocate_object(builder.emitter, type_).value)
        value_access.store_value(builder.emitter, copy, operand, type_)
        return Operand.from_type(type_, copy)

    return [move_to_heap(argument) for argument in arguments]


@register_lowering(Op.CALL, Op.CALLVIRT)
def lower_call(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, method, prefixes = (
        builder.emitter,
        builder.resolve_method_operand(instruction.operand),
        instruction.prefixes,
    )
    arguments = builder.pop_deferred(len(method.argument_types))
    is_tail = _is_tail_call(builder, instruction) and not _must_keep_caller_frame(builder, method)
    if is_tail:
        arguments = _box_stack_arguments(builder, arguments)
    site = SymbolKind.PROFILE.make_symbol(builder.method.key, str(instruction.offset))
    if isinstance(method, ArrayMethod):
        result = arrays.emit_array_method_call(emitter, method, arguments, is_readonly=Op.READONLY in prefixes)
    elif Op.CONSTRAINED in prefixes:
        type_ = builder.resolve_type_operand(prefixes[Op.CONSTRAINED])
        if type_.is_reference and not method.is_static:
            result = emit_profiled_call(
                emitter, method, [calls.load_constrained_receiver(emitter, type_, arguments[0]), *arguments[1:]], site
            )
        else:
            result = calls.emit_constrained_call(emitter, type_, method, arguments)
    elif instruction.op is Op.CALL:
        result = calls.emit_direct_call(emitter, method, arguments, is_tail=is_tail)
    elif method.is_static:
        raise InvalidProgram(f"callvirt cannot call the static method {method}")
    elif is_tail:
        result = calls.emit_virtual_call(emitter, method, arguments, is_tail=True)
    else:
        result = emit_profiled_call(emitter, method, arguments, site)
    _push_result(builder, result)


@register_lowering(Op.CALLI)
def lower_calli(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, signature, target = (
        builder.emitter,
        builder.module.resolve_call_signature(instruction.operand, builder.method.context),
        builder.pop(),
    )
    if signature.is_vararg:
        raise InvalidProgram(calls.VARARGS_UNSUPPORTED_MESSAGE)
    types = (builder.system.object.byref,) * signature.has_this + signature.parameters
    arguments, code = builder.pop_many(len(types)), value_access.to_pointer(emitter, target)
    emitter.emit_null_check(code)
    if signature.is_unmanaged:
        result = emit_unmanaged_calli(
            emitter, builder.method, signature, code, calls.coerce_arguments(emitter, arguments, types)
        )
    elif _is_tail_call(builder, instruction):
        result = value_access.emit_managed_call(
            emitter, code, _box_stack_arguments(builder, arguments), types, signature.result, is_tail=True
        )
    else:
        result = value_access.emit_managed_call(emitter, code, arguments, types, signature.result)
    _push_result(builder, result)


@register_lowering(Op.JMP)
def lower_jmp(builder: MethodBuilder, instruction: Instruction) -> None:
    method = builder.resolve_jump_operand(instruction.operand)
    arguments = [
        builder.load_variable(builder.get_variable(ARGUMENT, number)) for number in range(len(method.argument_types))
    ]
    result = calls.emit_direct_call(
        builder.emitter, method, _box_stack_arguments(builder, arguments), is_tail=builder.may_end_function
    )
    if builder.emitter.is_live:
        builder.emit_exit([result] if result else [])


@register_lowering(Op.NEWOBJ)
def lower_newobj(builder: MethodBuilder, instruction: Instruction) -> None:
    constructor = builder.resolve_constructor_operand(instruction.operand)
    arguments = builder.pop_many(len(constructor.signature.parameters))
    if isinstance(constructor, ArrayMethod):
        builder.push(arrays.emit_new_array(builder.emitter, constructor.owner, arguments))
    else:
        builder.push(calls.emit_newobj(builder.emitter, constructor, arguments))


@register_lowering(Op.LDFTN)
def lower_ldftn(builder: MethodBuilder, instruction: Instruction) -> None:
    method = builder.resolve_function_operand(instruction.operand)
    if Op.CONSTRAINED in instruction.prefixes:
        method = resolve_virtual(builder.resolve_type_operand(instruction.prefixes[Op.CONSTRAINED]), method)
    builder.push(
        Operand(
            StackKind.NATIVE_INT,
            (builder.emitter.get_symbol_address(get_function_pointer_symbol(method)),),
            known_value=method,
        )
    )


@register_lowering(Op.LDVIRTFTN)
def lower_ldvirtftn(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, method, receiver = builder.emitter, builder.resolve_function_operand(instruction.operand), builder.pop()
    instance = value_access.to_checked_pointer(emitter, receiver)
    target = calls.devirtualize_method(method, receiver)
    entry = (
        emitter.get_symbol_address(get_object_entry_symbol(target))
        if target
        else calls.emit_virtual_lookup(emitter, method, instance)
    )
    builder.push(Operand(StackKind.NATIVE_INT, (entry,), known_value=calls.BOUND_TO_INSTANCE))


@register_lowering(Op.ARGLIST)
def lower_arglist(builder: MethodBuilder, instruction: Instruction) -> None:
    """Reject `arglist`, as CoreCLR does outside Windows."""
    raise InvalidProgram(calls.VARARGS_UNSUPPORTED_MESSAGE)
