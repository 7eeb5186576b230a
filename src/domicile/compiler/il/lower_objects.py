"""Lowers object model instructions: boxing, casts, tokens and typed references."""

from domicile.compiler import calls, objects, value_access
from domicile.compiler.il.method import MethodBuilder, register_lowering
from domicile.compiler.ir.nodes import I64, NULL
from domicile.compiler.operands import Operand
from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.symbols import get_handle_symbol
from domicile.typesystem.casting import can_cast
from domicile.typesystem.members import Field
from domicile.typesystem.types import Type


@register_lowering(Op.LDNULL)
def lower_ldnull(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(Operand(StackKind.OBJECT, (NULL,)))


@register_lowering(Op.LDSTR)
def lower_ldstr(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(objects.emit_interned_literal(builder.emitter, builder.module.tables.user_string(instruction.operand)))


@register_lowering(Op.BOX)
def lower_box(builder: MethodBuilder, instruction: Instruction) -> None:
    """Lower `box` to a deferred allocation, since generic code often boxes only to test or to unbox."""
    operand, type_ = builder.pop(), builder.resolve_type_operand(instruction.operand)
    builder.push(calls.create_deferred_box(builder.emitter, operand, type_))


def _pop_object(builder: MethodBuilder) -> Operand:
    (operand,) = builder.pop_deferred(1)
    if operand.kind is StackKind.VALUE:
        raise InvalidProgram(f"expected an object, found {operand.type}")
    return operand


@register_lowering(Op.ISINST)
def lower_isinst(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(
        objects.emit_isinst(builder.emitter, _pop_object(builder), builder.resolve_type_operand(instruction.operand))
    )


def _emit_cast(builder: MethodBuilder, operand: Operand, target: Type) -> Operand:
    is_assignable = operand.deferred and operand.type and can_cast(operand.type, target)
    return operand if is_assignable else objects.emit_castclass(builder.emitter, operand.materialize_value(), target)


@register_lowering(Op.CASTCLASS)
def lower_castclass(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(_emit_cast(builder, _pop_object(builder), builder.resolve_type_operand(instruction.operand)))


@register_lowering(Op.UNBOX)
def lower_unbox(builder: MethodBuilder, instruction: Instruction) -> None:
    type_ = builder.resolve_type_operand(instruction.operand)
    if not type_.is_value_type:
        raise InvalidProgram(f"{type_} is not a value type")
    builder.push(
        Operand.from_type(
            type_.byref,
            objects.emit_unbox(builder.emitter, value_access.to_pointer(builder.emitter, builder.pop()), type_),
        )
    )


@register_lowering(Op.UNBOX_ANY)
def lower_unbox_any(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, operand, type_ = builder.emitter, _pop_object(builder), builder.resolve_type_operand(instruction.operand)
    if not type_.is_value_type:
        builder.push(_emit_cast(builder, operand, type_))
    elif operand.deferred and operand.type and operand.type.underlying is type_.underlying:
        builder.push(operand.known_value)
    else:
        builder.push(
            value_access.load_value(
                emitter, objects.emit_unbox(emitter, value_access.to_pointer(emitter, operand), type_), type_
            )
        )


@register_lowering(Op.LDTOKEN)
def lower_ldtoken(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, entity = builder.emitter, builder.resolve_token_operand(instruction.operand)
    if isinstance(entity, Type):
        parts = objects.get_type_object(emitter, entity).parts
        builder.push(
            Operand(
                StackKind.VALUE, parts, builder.system.get_core_type("System.RuntimeTypeHandle"), known_value=entity
            )
        )
        return
    member_kind = "Field" if isinstance(entity, Field) else "Method"
    handle_type = builder.system.get_core_type(f"System.Runtime{member_kind}Handle")

    def create_handle() -> Operand:
        handle = Operand(StackKind.NATIVE_INT, (emitter.get_symbol_address(get_handle_symbol(entity)),))
        stub = calls.emit_corelib_call(emitter, f"System.Runtime{member_kind}InfoStub::FromPtr", handle)
        assert stub
        return Operand.from_type(handle_type, stub.value)

    builder.push(Operand(StackKind.VALUE, (), handle_type, known_value=entity, deferred=create_handle))


@register_lowering(Op.MKREFANY)
def lower_mkrefany(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, handle = (
        builder.emitter,
        builder.emitter.get_type_handle(builder.resolve_type_operand(instruction.operand)),
    )
    builder.push(
        Operand.from_type(
            builder.system.get_core_type("System.TypedReference"),
            value_access.to_pointer(emitter, builder.pop()),
            emitter.emit_convert(handle, I64),
        )
    )


@register_lowering(Op.REFANYVAL)
def lower_refanyval(builder: MethodBuilder, instruction: Instruction) -> None:
    type_ = builder.resolve_type_operand(instruction.operand)
    handle = Operand(StackKind.NATIVE_INT, (builder.emitter.get_type_handle(type_),))
    address = calls.emit_corelib_call(builder.emitter, "System.TypedReference::GetRefAny", handle, builder.pop())
    assert address
    builder.push(Operand.from_type(type_.byref, address.value))


@register_lowering(Op.REFANYTYPE)
def lower_refanytype(builder: MethodBuilder, instruction: Instruction) -> None:
    _, handle = value_access.coerce_operand(
        builder.emitter, builder.pop(), builder.system.get_core_type("System.TypedReference")
    ).parts
    name = "System.RuntimeTypeHandle::GetRuntimeTypeFromHandleMaybeNull"
    type_object = calls.emit_corelib_call(builder.emitter, name, Operand(StackKind.NATIVE_INT, (handle,)))
    assert type_object
    builder.push(Operand.from_type(builder.system.get_core_type("System.RuntimeTypeHandle"), type_object.value))
