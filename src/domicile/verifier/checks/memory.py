"""Checks of variable access, stack manipulation, and loads and stores of addresses, fields and array elements."""

from domicile.importer.decoding import Instruction
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import FieldAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.typesystem.members import Field
from domicile.typesystem.types import ArrayType, Type
from domicile.verifier import inline_arrays, raw_memory
from domicile.verifier.dataflow import UNCONSTRUCTED
from domicile.verifier.diagnostics import Rule
from domicile.verifier.method import MethodVerifier, register_check
from domicile.verifier.names import format_name
from domicile.verifier.ref_safety import is_init_accessor, is_ref_readonly
from domicile.verifier.stack_values import (
    IN_BOX,
    NATIVE_INT,
    NULL,
    Lifetime,
    StackValue,
    can_read_as,
    get_stack_value,
    has_lifetime,
    has_same_verification_type,
    is_instance_of,
    is_ref_struct,
    make_boxed_value,
)


def _resolve_variable(verifier: MethodVerifier, instruction: Instruction) -> tuple[int, Type]:
    number = instruction.operand
    if instruction.op in (Op.LDLOC, Op.STLOC, Op.LDLOCA):
        return verifier.first_local + number, verifier.get_local_type(number)
    if not number and instruction.op is not Op.LDARG and verifier.construction & UNCONSTRUCTED:
        verifier.report_violation(
            Rule.CONSTRUCTION, "`this` can be replaced before a constructor has been called on it"
        )
    return number, verifier.get_argument_type(number)


@register_check(Op.LDARG, Op.LDLOC)
def check_load_variable(verifier: MethodVerifier, instruction: Instruction) -> None:
    variable, type_ = _resolve_variable(verifier, instruction)
    if variable in verifier.variables:
        verifier.push(verifier.variables[variable])
    elif variable or verifier.method.is_static:
        verifier.push(get_stack_value(type_))
    else:
        is_unconstructed = bool(verifier.construction & UNCONSTRUCTED)
        is_this = verifier.construction == UNCONSTRUCTED or 0 not in verifier.graph.mutable_arguments
        verifier.push(StackValue(StackKind.OBJECT, type_, is_this=is_this, is_unconstructed=is_unconstructed))


@register_check(Op.STARG, Op.STLOC)
def check_store_variable(verifier: MethodVerifier, instruction: Instruction) -> None:
    (variable, type_), value = _resolve_variable(verifier, instruction), verifier.pop()
    verifier.check_assignable(value, type_)
    if variable not in verifier.variables:
        return
    declared = get_stack_value(type_)
    if not has_lifetime(type_):
        verifier.set_variable(variable, inline_arrays.widen_loop_counter(value))
    else:
        verifier.set_variable(
            variable,
            value._replace(kind=declared.kind, type=declared.type, other_types=declared.other_types, fact=None),
        )


@register_check(Op.LDARGA, Op.LDLOCA)
def check_variable_address(verifier: MethodVerifier, instruction: Instruction) -> None:
    variable, type_ = _resolve_variable(verifier, instruction)
    if type_.element is E.BYREF:
        verifier.report_violation(Rule.POINTER, f"the address of a {format_name(type_)} cannot be verified")
    verifier.push(
        StackValue(
            StackKind.BYREF,
            type_,
            lifetime=Lifetime.FRAME,
            referents=frozenset({variable} if is_ref_struct(type_) else ()),
        )
    )


@register_check(Op.DUP)
def check_dup(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.stack += [verifier.pop()] * 2


@register_check(Op.POP)
def check_pop(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop()


def _check_read(verifier: MethodVerifier, pointer: StackValue, type_: Type) -> StackValue:
    if pointer.kind is not StackKind.BYREF or not pointer.type or not can_read_as(pointer.type, type_):
        verifier.report_mismatch(pointer, f"{format_name(type_)}&", StackKind.BYREF)
    return (
        get_stack_value(type_)._replace(lifetime=verifier.get_referent_lifetime(pointer))
        if pointer.referents
        else get_stack_value(type_)
    )


def _check_write(verifier: MethodVerifier, pointer: StackValue, type_: Type, value: StackValue) -> None:
    verifier.check_assignable(value, type_)
    if raw_memory.check_allocation_store(verifier, pointer, type_):
        return
    if pointer.kind is not StackKind.BYREF or not pointer.type or not can_read_as(type_, pointer.type):
        verifier.report_mismatch(pointer, f"{format_name(type_)}&", StackKind.BYREF)
    verifier.require_writable(pointer)
    verifier.record_lifetime_store(pointer, value.lifetime, overwrites=True)


def _get_indirect_type(verifier: MethodVerifier, instruction: Instruction, pointer: StackValue) -> Type:
    """Return the type that `instruction` accesses through `pointer`. The `.ref` forms use the byref's target type."""
    if (
        instruction.operand is E.OBJECT
        and pointer.kind is StackKind.BYREF
        and pointer.type
        and pointer.type.is_reference
    ):
        return pointer.type
    return verifier.resolve_type_operand(instruction.operand)


@register_check(Op.LDOBJ)
def check_load_indirect(verifier: MethodVerifier, instruction: Instruction) -> None:
    pointer = verifier.pop()
    verifier.push(_check_read(verifier, pointer, _get_indirect_type(verifier, instruction, pointer)))


@register_check(Op.STOBJ)
def check_store_indirect(verifier: MethodVerifier, instruction: Instruction) -> None:
    value, pointer = verifier.pop(), verifier.pop()
    _check_write(verifier, pointer, _get_indirect_type(verifier, instruction, pointer), value)


@register_check(Op.CPOBJ)
def check_copy_object(verifier: MethodVerifier, instruction: Instruction) -> None:
    source, target, type_ = verifier.pop(), verifier.pop(), verifier.resolve_type_operand(instruction.operand)
    _check_write(verifier, target, type_, _check_read(verifier, source, type_))


@register_check(Op.INITOBJ)
def check_initialize_object(verifier: MethodVerifier, instruction: Instruction) -> None:
    type_ = verifier.resolve_type_operand(instruction.operand)
    _check_write(verifier, verifier.pop(), type_, get_stack_value(type_))


def _pop_field_instance(verifier: MethodVerifier, instruction: Instruction) -> tuple[Field, StackValue]:
    """Return the field of `instruction` and the popped instance, which is NULL for a static field."""
    op, field = instruction.op, verifier.resolve_field_operand(instruction.operand)
    owner, is_static_op = field.owner, op in (Op.LDSFLD, Op.LDSFLDA, Op.STSFLD)
    instance = NULL if is_static_op else verifier.pop()
    if is_static_op and not field.is_static:
        raise InvalidProgram(f"{field} is not static: {op.mnemonic} requires a static field")
    verifier.check_member_access(field, instance)
    if field.is_static:
        if field.is_literal:
            verifier.report_violation(Rule.OPERAND, f"{format_name(field)} is a constant, and has no storage")
        return field, NULL
    if not owner.is_value_type:
        if owner is not verifier.method.owner:
            verifier.require_constructed(instance)
        if not is_instance_of(instance, owner):
            verifier.report_mismatch(instance, format_name(owner), StackKind.OBJECT)
    elif instance.kind is StackKind.VALUE and op is Op.LDFLD:
        verifier.check_assignable(instance, owner)
    elif instance.kind is not StackKind.BYREF or not has_same_verification_type(instance.type, owner):
        verifier.report_mismatch(instance, f"{format_name(owner)}&", StackKind.BYREF)
    return field, instance


def _is_read_only_field(verifier: MethodVerifier, field: Field, instance: StackValue) -> bool:
    """Return whether `field` of `instance` is initonly and not writable by the method that `verifier` checks.

    Like a constructor, an `init` accessor may write the fields of its own type.
    """
    method = verifier.method
    if not field.row.flags & FieldAttributes.INIT_ONLY:
        return False
    if field.owner is not method.owner:
        return True
    if field.is_static:
        return method is not method.owner.initializer
    return not (instance.is_this and (method.is_constructor or is_init_accessor(method)))


@register_check(Op.LDFLD, Op.LDSFLD)
def check_load_field(verifier: MethodVerifier, instruction: Instruction) -> None:
    field, instance = _pop_field_instance(verifier, instruction)
    value = get_stack_value(field.type)
    if has_lifetime(field.type):
        lifetime = instance.lifetime if instance.kind is StackKind.VALUE else verifier.get_referent_lifetime(instance)
        value = value._replace(lifetime=lifetime, is_readonly=value.kind is StackKind.BYREF and is_ref_readonly(field))
    verifier.push(value)


@register_check(Op.STFLD, Op.STSFLD)
def check_store_field(verifier: MethodVerifier, instruction: Instruction) -> None:
    value = verifier.pop()
    field, instance = _pop_field_instance(verifier, instruction)
    verifier.check_assignable(
        verifier.allow_early_capture(value) if field.owner.enclosing is verifier.method.owner else value, field.type
    )
    if instance.fact is not IN_BOX:
        verifier.require_writable(instance)
    if _is_read_only_field(verifier, field, instance):
        verifier.report_violation(
            Rule.INIT_ONLY, f"{format_name(field)} is initonly, and is written outside its constructor"
        )
    if value.is_readonly and not is_ref_readonly(field):
        verifier.require_writable(value)
    if value.lifetime:
        verifier.record_lifetime_store(instance, value.lifetime)


@register_check(Op.LDFLDA, Op.LDSFLDA)
def check_field_address(verifier: MethodVerifier, instruction: Instruction) -> None:
    field, instance = _pop_field_instance(verifier, instruction)
    if instance.kind is StackKind.NATIVE_INT:
        verifier.push(NATIVE_INT)
        return
    if field.type.element is E.BYREF:
        verifier.report_violation(Rule.POINTER, f"the address of a {format_name(field.type)} cannot be verified")
    verifier.push(
        StackValue(
            StackKind.BYREF,
            field.type,
            is_readonly=instance.is_readonly or _is_read_only_field(verifier, field, instance),
            lifetime=instance.lifetime,
            referents=instance.referents if is_ref_struct(field.type) else frozenset(),
            fact=raw_memory.get_field_data_fact(field),
        )
    )


@register_check(Op.NEWARR)
def check_new_vector(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_index()
    vector = verifier.resolve_type_operand(instruction.operand).vector
    verifier.check_type_access(vector)
    verifier.push(get_stack_value(vector))


def _pop_vector(verifier: MethodVerifier, expected: Type | None = None, *, is_stored: bool = False) -> list[Type]:
    """Pop a vector of `expected` and return its possible element types.

    If `is_stored` and `expected` is a reference type, any vector of references is accepted, since the store is
    type-checked at run time.
    """
    array = verifier.pop()
    items = [type_.item for type_ in array.possible_types if isinstance(type_, ArrayType) and not type_.shape]
    is_compatible = array.kind is StackKind.OBJECT and len(items) == len(array.possible_types)
    if expected and is_compatible:
        is_compatible = all(
            can_read_as(item, verifier.system.object if is_stored and expected.is_reference else expected)
            for item in items
        )
    if not is_compatible:
        verifier.report_mismatch(array, format_name(expected.vector) if expected else "an array", StackKind.OBJECT)
    return items if is_compatible else [expected or verifier.system.object]


@register_check(Op.LDLEN)
def check_load_length(verifier: MethodVerifier, instruction: Instruction) -> None:
    _pop_vector(verifier)
    verifier.push(NATIVE_INT)


@register_check(Op.LDELEM)
def check_load_element(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_index()
    operand_type = verifier.resolve_type_operand(instruction.operand)
    items = _pop_vector(verifier, operand_type)
    if instruction.operand is not E.OBJECT:
        verifier.push(get_stack_value(operand_type))
    else:
        verifier.push(make_boxed_value(items[0])._replace(other_types=frozenset(items[1:])) if items else NULL)


@register_check(Op.STELEM)
def check_store_element(verifier: MethodVerifier, instruction: Instruction) -> None:
    operand_type = verifier.resolve_type_operand(instruction.operand)
    verifier.check_assignable(verifier.pop(), operand_type)
    verifier.pop_index()
    _pop_vector(verifier, operand_type, is_stored=True)


@register_check(Op.LDELEMA)
def check_element_address(verifier: MethodVerifier, instruction: Instruction) -> None:
    verifier.pop_index()
    operand_type = verifier.resolve_type_operand(instruction.operand)
    _pop_vector(verifier, operand_type)
    verifier.push(StackValue(StackKind.BYREF, operand_type, is_readonly=Op.READONLY in instruction.prefixes))
