"""Lowers variable access, stack operations, and loads and stores of addresses, fields and elements."""

from domicile.compiler import arrays, objects, value_access
from domicile.compiler.il.constants import find_constant_initializer
from domicile.compiler.il.method import LOWERINGS, MethodBuilder, register_lowering
from domicile.compiler.il.variables import ARGUMENT, LOCAL
from domicile.compiler.ir.nodes import I8, I32, I64, NULL, PTR, AliasTag, Constant, Value
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import get_value_layout
from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.helpers import Helper
from domicile.typesystem.layout import get_field_offset, get_layout
from domicile.typesystem.members import Field
from domicile.typesystem.types import ArrayType, PointerType, Type

_MAX_STATIC_LOCALLOC_BYTES = 4096


@register_lowering(Op.LDARG, Op.LDLOC)
def lower_load_variable(builder: MethodBuilder, instruction: Instruction) -> None:
    variable = builder.get_variable(ARGUMENT if instruction.op is Op.LDARG else LOCAL, instruction.operand)
    # One field is read, so it needs no copy.
    if get_value_layout(variable.type).is_in_memory and builder.peek_opcode() is Op.LDFLD:
        location = variable.location
        builder.push(location if isinstance(location, Operand) else Operand.from_type(variable.type, location))
    else:
        builder.push(builder.load_variable(variable))


@register_lowering(Op.STARG, Op.STLOC)
def lower_store_variable(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.store_variable(
        builder.get_variable(ARGUMENT if instruction.op is Op.STARG else LOCAL, instruction.operand), builder.pop()
    )


@register_lowering(Op.LDARGA, Op.LDLOCA)
def lower_variable_address(builder: MethodBuilder, instruction: Instruction) -> None:
    variable = builder.get_variable(ARGUMENT if instruction.op is Op.LDARGA else LOCAL, instruction.operand)
    assert isinstance(variable.location, Value)
    variable.location.is_nonnull = True
    builder.push(Operand(StackKind.BYREF, (variable.location,), variable.type.byref))


@register_lowering(Op.DUP)
def lower_dup(builder: MethodBuilder, instruction: Instruction) -> None:
    operand = builder.pop()
    builder.stack += [operand, value_access.duplicate_operand(builder.emitter, operand)]


@register_lowering(Op.POP)
def lower_pop(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.pop_deferred(1)


def _is_volatile(instruction: Instruction) -> bool:
    return Op.VOLATILE in instruction.prefixes


def _resolve_access_type(builder: MethodBuilder, instruction: Instruction, container: Operand) -> Type:
    """Return the type that `instruction` accesses. For a `.ref` form, use the type of `container` if it is known."""
    declared = builder.resolve_type_operand(instruction.operand)
    if instruction.operand is ElementType.OBJECT and isinstance(container.type, ArrayType | PointerType):
        actual = container.type.item if isinstance(container.type, ArrayType) else container.type.target
        return actual if actual.is_reference else declared
    return declared


@register_lowering(Op.LDOBJ)
def lower_ldobj(builder: MethodBuilder, instruction: Instruction) -> None:
    source = builder.pop()
    type_, address = (
        _resolve_access_type(builder, instruction, source),
        value_access.to_checked_pointer(builder.emitter, source),
    )
    builder.push(
        value_access.load_value(builder.emitter, address, type_, source.tag, is_volatile=_is_volatile(instruction))
    )


@register_lowering(Op.STOBJ)
def lower_stobj(builder: MethodBuilder, instruction: Instruction) -> None:
    (target, value), type_ = builder.pop_many(2), builder.resolve_type_operand(instruction.operand)
    address = value_access.to_checked_pointer(builder.emitter, target)
    value_access.store_value(builder.emitter, address, value, type_, target.tag, is_volatile=_is_volatile(instruction))


@register_lowering(Op.CPOBJ)
def lower_cpobj(builder: MethodBuilder, instruction: Instruction) -> None:
    (target, source), type_ = builder.pop_many(2), builder.resolve_type_operand(instruction.operand)
    value = value_access.load_value(
        builder.emitter, value_access.to_checked_pointer(builder.emitter, source), type_, source.tag
    )
    value_access.store_value(
        builder.emitter, value_access.to_checked_pointer(builder.emitter, target), value, type_, target.tag
    )


@register_lowering(Op.INITOBJ)
def lower_initobj(builder: MethodBuilder, instruction: Instruction) -> None:
    target = builder.pop()
    value_access.zero_value(
        builder.emitter,
        value_access.to_checked_pointer(builder.emitter, target),
        builder.resolve_type_operand(instruction.operand),
        target.tag,
    )


@register_lowering(Op.CPBLK, Op.INITBLK)
def lower_block_operation(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, (target, source, count) = builder.emitter, builder.pop_many(3)
    if _is_volatile(instruction):
        emitter.emit_fence()
    if instruction.op is Op.CPBLK:
        value_access.copy_block(emitter, target, source, count)
    else:
        value_access.fill_block(emitter, target, emitter.emit_convert(value_access.to_word(emitter, source), I8), count)
    if _is_volatile(instruction):
        emitter.emit_fence()


@register_lowering(Op.LOCALLOC)
def lower_localloc(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter, size = builder.emitter, value_access.to_word(builder.emitter, builder.pop(), signed=False)
    builder.require_empty_stack()
    memory: Value
    if isinstance(size, Constant) and size.unsigned <= _MAX_STATIC_LOCALLOC_BYTES and not builder.graph.loops:
        memory = emitter.allocate_slot(size.number, 16)
    else:
        emitter.emit_stack_check(size, builder.method)
        memory = emitter.emit_instruction("allocate", PTR, [size])
    if builder.graph.body.init_locals:
        emitter.emit_memset(memory, size)
    builder.push(Operand(StackKind.NATIVE_INT, (emitter.emit_select(emitter.emit_icmp("eq", size, 0), NULL, memory),)))


@register_lowering(Op.SIZEOF)
def lower_sizeof(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(
        Operand(StackKind.INT32, (Constant(I32, get_layout(builder.resolve_type_operand(instruction.operand)).size),))
    )


def _resolve_static_field(builder: MethodBuilder, instruction: Instruction) -> Field:
    field = builder.resolve_field_operand(instruction.operand)
    if not field.is_static:
        raise InvalidProgram(f"{field} is not static")
    return field


def _fold_static_field(builder: MethodBuilder, field: Field) -> Operand | None:
    """Return the constant value of `field`, or None. This covers runtime-set CoreLib statics and read-only numbers."""
    match field.owner.core_name, field.name:
        case "System.String", "Empty":
            return objects.get_string_literal(builder.emitter, "")
        case (("System.IntPtr" | "System.UIntPtr"), "Zero"):
            return Operand.from_type(field.type, Constant(I64, 0))
        case "System.BitConverter", "IsLittleEndian":
            return value_access.make_boolean(builder.emitter, True)
    push_instructions = (
        find_constant_initializer(field)
        if builder.emitter.optimizes and field.owner.initializer not in builder.emitter.compilation.inline_stack
        else ()
    )
    if not push_instructions:
        return None
    objects.emit_static_field_address(builder.emitter, field)  # The initializer runs all the same.
    for instruction in push_instructions:
        LOWERINGS[instruction.op](builder, instruction)
    return value_access.coerce_operand(builder.emitter, builder.pop(), field.type)


def _extract_field(builder: MethodBuilder, container: Operand, field: Field) -> Operand | None:
    """Return `field` from the scalar parts of the struct `container`, or None if it needs a load."""
    if container.type is not field.owner or field.is_static:
        return None
    start, value_layout = get_field_offset(field), get_value_layout(field.type)
    values_by_part = dict(zip(get_value_layout(field.owner).parts, container.parts, strict=False))
    parts = [values_by_part.get(part._replace(offset=start + part.offset)) for part in value_layout.parts]
    values = [
        builder.emitter.emit_convert(part, to, signed=value_layout.is_signed)
        for part, to in zip(parts, value_layout.registers, strict=False)
        if part
    ]
    return Operand.from_type(field.type, *values) if values and len(values) == len(parts) else None


@register_lowering(Op.LDFLD, Op.LDSFLD)
def lower_load_field(builder: MethodBuilder, instruction: Instruction) -> None:
    if instruction.op is Op.LDSFLD:
        field = _resolve_static_field(builder, instruction)
        value = _fold_static_field(builder, field)
        location = None if value else objects.emit_static_field_address(builder.emitter, field)
    else:
        field, container = builder.resolve_field_operand(instruction.operand), builder.pop()
        value = _extract_field(builder, container, field) if container.kind is StackKind.VALUE else None
        location = None if value else objects.emit_field_address(builder.emitter, container, field)
    if location:
        value = value_access.load_value(
            builder.emitter, location[0], field.type, location[1], is_volatile=_is_volatile(instruction)
        )
    assert value
    builder.push(value)


def _pop_field_address(builder: MethodBuilder, instruction: Instruction) -> tuple[Field, Value, str | None]:
    if instruction.op in (Op.LDSFLDA, Op.STSFLD):
        field = _resolve_static_field(builder, instruction)
        return field, *objects.emit_static_field_address(builder.emitter, field)
    field = builder.resolve_field_operand(instruction.operand)
    return field, *objects.emit_field_address(builder.emitter, builder.pop(), field)


# A thread that holds a lock is not aborted. These locks are acquired without a call into the runtime.
_LOCK_OWNERS = {
    "System.Threading.Lock": "_owningThreadId",
    "System.Threading.ReaderWriterLockSlim": "_writeLockOwnerId",
}


@register_lowering(Op.STFLD, Op.STSFLD)
def lower_store_field(builder: MethodBuilder, instruction: Instruction) -> None:
    value = builder.pop()
    field, address, tag = _pop_field_address(builder, instruction)
    if _LOCK_OWNERS.get(field.owner.core_name) == field.name:
        builder.emitter.call_helper(
            Helper.RECORD_LOCK_OWNER_CHANGE,
            *[
                builder.emitter.emit_convert(owner_id, I64)
                for owner_id in (builder.emitter.emit_load(address, I32), value.value)
            ],
        )
    value_access.store_value(builder.emitter, address, value, field.type, tag, is_volatile=_is_volatile(instruction))


@register_lowering(Op.LDFLDA, Op.LDSFLDA)
def lower_field_address(builder: MethodBuilder, instruction: Instruction) -> None:
    emitter = builder.emitter
    if instruction.op is Op.LDFLDA and builder.stack and builder.stack[-1].kind is StackKind.NATIVE_INT:
        field = builder.resolve_field_operand(instruction.operand)
        if not field.is_static:  # Unmanaged, and so plain arithmetic, even on null.
            builder.push(
                Operand(
                    StackKind.NATIVE_INT,
                    (emitter.emit_offset(value_access.to_pointer(emitter, builder.pop()), get_field_offset(field)),),
                )
            )
            return
    field, address, tag = _pop_field_address(builder, instruction)
    # A static's tag is dropped, since a tag on a byref implies a heap address.
    builder.push(Operand(StackKind.BYREF, (address,), field.type.byref, tag=None if field.is_static else tag))


@register_lowering(Op.NEWARR)
def lower_newarr(builder: MethodBuilder, instruction: Instruction) -> None:
    builder.push(
        arrays.emit_new_vector(
            builder.emitter,
            builder.resolve_type_operand(instruction.operand),
            value_access.to_word(builder.emitter, builder.pop()),
        )
    )


@register_lowering(Op.LDLEN)
def lower_ldlen(builder: MethodBuilder, instruction: Instruction) -> None:
    length = arrays.emit_array_length(builder.emitter, value_access.to_pointer(builder.emitter, builder.pop()))
    builder.push(Operand(StackKind.NATIVE_INT, (builder.emitter.emit_convert(length, I64, signed=False),)))


@register_lowering(Op.LDELEM)
def lower_ldelem(builder: MethodBuilder, instruction: Instruction) -> None:
    array, index = builder.pop_many(2)
    element_type = _resolve_access_type(builder, instruction, array)
    builder.push(
        value_access.load_value(
            builder.emitter,
            arrays.emit_element_address(builder.emitter, array, index, element_type),
            element_type,
            AliasTag.ELEMENT,
        )
    )


@register_lowering(Op.STELEM)
def lower_stelem(builder: MethodBuilder, instruction: Instruction) -> None:
    (array, index, value), element_type = builder.pop_many(3), builder.resolve_type_operand(instruction.operand)
    arrays.emit_store_element(
        builder.emitter,
        array,
        arrays.emit_element_address(builder.emitter, array, index, element_type),
        value,
        element_type,
    )


@register_lowering(Op.LDELEMA)
def lower_ldelema(builder: MethodBuilder, instruction: Instruction) -> None:
    (array, index), element_type = builder.pop_many(2), builder.resolve_type_operand(instruction.operand)
    address = arrays.emit_element_address(builder.emitter, array, index, element_type)
    builder.push(
        arrays.emit_element_byref(
            builder.emitter, array, address, element_type, is_readonly=Op.READONLY in instruction.prefixes
        )
    )
