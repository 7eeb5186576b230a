"""Emits the object operations that IL, thunks and intrinsics share: allocation, boxing, casts, fields and statics."""

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import I8, I64, NULL, PTR, AliasTag, Constant, Value
from domicile.compiler.operands import Operand
from domicile.importer.stack import StackKind
from domicile.metadata.flags import TypeAttributes
from domicile.native.helpers import Helper
from domicile.native.objects import GRANULE_BYTES
from domicile.native.symbols import SymbolKind, get_field_data_symbol, get_type_object_symbol
from domicile.typesystem.casting import can_cast, is_dynamically_castable, is_variant
from domicile.typesystem.dispatch import has_finalizer
from domicile.typesystem.errors import LoadError, MissingField
from domicile.typesystem.layout import (
    WORD_BYTES,
    align_up,
    get_allocation_size,
    get_field_offset,
    get_instance_layout,
    get_statics_layout,
)
from domicile.typesystem.members import Field
from domicile.typesystem.types import ArrayType, NamedType, Type

# CoreLib overlays these on other objects, so their fields may alias any field.
_OVERLAYS = ("System.Runtime.CompilerServices.RawData", "System.Runtime.CompilerServices.RawArrayData")


def make_exact_operand(type_: Type, instance: Value) -> Operand:
    """Return an operand for `instance`, which is not null and has exactly `type_`."""
    instance.is_nonnull = True
    return Operand(StackKind.OBJECT, (instance,), type_, is_exact=True)


def get_string_literal(emitter: Emitter, text: str) -> Operand:
    return make_exact_operand(
        emitter.system.get_core_type("System.String"), emitter.get_symbol_address(SymbolKind.LITERAL.make_symbol(text))
    )


def emit_interned_literal(emitter: Emitter, text: str) -> Operand:
    """Emit `ldstr` for `text`, and return the interned string, which may not be the linked literal object."""
    if not text:
        return get_string_literal(emitter, text)
    string = emitter.system.get_core_type("System.String")

    def emit_literal_load() -> Operand:
        return make_exact_operand(
            string, emitter.call_helper(Helper.LOAD_LITERAL, get_string_literal(emitter, text).value)
        )

    return Operand(StackKind.OBJECT, (), string, is_exact=True, known_value=text, deferred=emit_literal_load)


def get_type_object(emitter: Emitter, type_: Type) -> Operand:
    operand = make_exact_operand(
        emitter.system.get_core_type("System.RuntimeType"), emitter.get_symbol_address(get_type_object_symbol(type_))
    )
    operand.known_value = type_
    return operand


def find_exact_type(operand: Operand) -> Type | None:
    """Return the exact run-time type of `operand`, assuming a non-null value, or None if the type is unknown."""
    type_ = operand.type
    return type_ if type_ and (operand.is_exact or (type_.is_sealed and not is_variant(type_))) else None


def emit_allocate_object(emitter: Emitter, type_: NamedType) -> Operand:
    emitter.compilation.allocated_types.add(SymbolKind.TYPE + type_.key)
    if has_finalizer(type_):
        return make_exact_operand(type_, emitter.call_helper(Helper.ALLOCATE_OBJECT, emitter.get_type_handle(type_)))
    size = align_up(get_allocation_size(type_), GRANULE_BYTES)
    instance = emitter.emit_allocation(
        Helper.ALLOCATE_SIZED_OBJECT, size, emitter.get_type_handle(type_), Constant(I64, size)
    )
    emitter.fresh_objects.add(instance)
    return make_exact_operand(type_, instance)


def emit_payload_address(emitter: Emitter, instance: Value) -> Value:
    """Return the address of the first field of `instance`, or of the value in a box."""
    return emitter.emit_offset(instance, WORD_BYTES, is_inside=True)


def emit_box(emitter: Emitter, operand: Operand, type_: Type) -> Operand:
    if not isinstance(type_, NamedType) or not type_.is_value_type:
        return operand
    if type_.is_byref_like:
        emitter.emit_throw(
            "System.InvalidProgramException", f"A value of the byref-like type '{type_}' cannot be boxed."
        )
    if type_.is_nullable:
        return _emit_nullable_box(emitter, value_access.spill_operand(emitter, operand, type_), type_)
    boxed = emit_allocate_object(emitter, type_)
    value_access.store_value(emitter, emit_payload_address(emitter, boxed.value), operand, type_, AliasTag.FIELD)
    return boxed


def _emit_nullable_box(emitter: Emitter, address: Value, type_: NamedType) -> Operand:
    result, value = emitter.spill_value(NULL), type_.get_field("value")
    with emitter.emit_if(
        emitter.emit_icmp(
            "ne", emitter.emit_load(emitter.emit_offset(address, get_field_offset(type_.get_field("hasValue"))), I8), 0
        )
    ):
        content = value_access.load_value(emitter, emitter.emit_offset(address, get_field_offset(value)), value.type)
        emitter.emit_store(result, emit_box(emitter, content, value.type).value)
    return Operand.from_type(emitter.system.object, emitter.emit_load(result, PTR))


def emit_unbox(emitter: Emitter, instance: Value, type_: Type) -> Value:
    """Emit a check that `instance` is a boxed `type_`, and return the address of its value.

    A Nullable is built in the frame.
    """
    if not (isinstance(type_, NamedType) and type_.is_nullable):
        emitter.emit_null_check(instance)
        emitter.call_helper(Helper.REQUIRE_BOX, instance, emitter.get_type_handle(type_))
        return emit_payload_address(emitter, instance)
    result, value = (
        value_access.spill_operand(emitter, value_access.emit_default_value(emitter, type_)),
        type_.get_field("value"),
    )
    with emitter.emit_if(emitter.emit_icmp("ne", instance, NULL)):
        content = emitter.call_helper(Helper.TRY_CAST_TO_EXACT_TYPE, instance, emitter.get_type_handle(value.type))
        emitter.call_helper(Helper.REQUIRE_CAST, instance, content, emitter.get_type_handle(type_))
        emitter.emit_store(emitter.emit_offset(result, get_field_offset(type_.get_field("hasValue"))), Constant(I8, 1))
        value_access.store_value(
            emitter,
            emitter.emit_offset(result, get_field_offset(value)),
            value_access.load_value(emitter, emit_payload_address(emitter, instance), value.type),
            value.type,
        )
    return result


def emit_isinst(emitter: Emitter, operand: Operand, target: Type) -> Operand:
    """Emit `isinst`: return `operand` if it is an instance of `target`, and otherwise null."""
    if target.is_nullable:
        target = target.arguments[0]
    source = find_exact_type(operand)
    if isinstance(operand.parts[0] if operand.parts else None, Constant) or (source and can_cast(source, target)):
        return operand
    if source and not (target.is_interface and is_dynamically_castable(source)):
        return Operand(StackKind.OBJECT, (NULL,))
    instance = value_access.to_pointer(emitter, operand)
    if target is emitter.system.object:
        return operand
    if isinstance(target, ArrayType) or target.is_interface or is_variant(target):
        result = emitter.call_helper(Helper.TRY_CAST_TO_ANY_TYPE, instance, emitter.get_type_handle(target))
    elif target.is_sealed:
        result = emitter.call_helper(Helper.TRY_CAST_TO_EXACT_TYPE, instance, emitter.get_type_handle(target))
    else:
        result = emitter.call_helper(
            Helper.TRY_CAST_TO_CLASS, instance, emitter.get_type_handle(target), len(target.ancestry) - 1
        )
    return Operand(StackKind.OBJECT, (result,), target)


def emit_castclass(emitter: Emitter, operand: Operand, target: Type) -> Operand:
    """Emit `castclass`: return `operand` as `target`, or throw InvalidCastException."""
    source = find_exact_type(operand)
    if target.is_interface and not (source and can_cast(source, target)):
        instance = value_access.to_pointer(emitter, operand)
        emitter.call_helper(Helper.REQUIRE_INTERFACE, instance, emitter.get_type_handle(target))
        return Operand(StackKind.OBJECT, (instance,), target)
    result = emit_isinst(emitter, operand, target)
    if result is operand:
        return operand
    instance = value_access.to_pointer(emitter, operand)
    emitter.call_helper(Helper.REQUIRE_CAST, instance, result.value, emitter.get_type_handle(target))
    return Operand(StackKind.OBJECT, (instance,), result.type)  # No object is a Nullable.


def get_field_tag(field: Field) -> str | None:
    """Return the alias tag of the class field `field`. A struct's field has the alias tag of its container instead."""
    owner = field.owner
    if owner.core_name == "System.String":
        return AliasTag.HEADER if field.name == "_stringLength" else None
    return None if owner.core_name in _OVERLAYS or get_instance_layout(owner).is_custom else AliasTag.FIELD


def emit_field_address(emitter: Emitter, container: Operand, field: Field) -> tuple[Value, str | None]:
    """Return the address and the alias tag of `field` in `container`, after a null check."""
    if field.is_static:
        return emit_static_field_address(emitter, field)
    base = (
        value_access.spill_operand(emitter, container)
        if container.kind is StackKind.VALUE
        else value_access.to_checked_pointer(emitter, container)
    )
    tag = container.tag if field.owner.is_value_type else get_field_tag(field)
    return emitter.emit_offset(base, get_field_offset(field), is_inside=True), tag


def emit_load_field(emitter: Emitter, container: Operand, field: Field) -> Operand:
    address, tag = emit_field_address(emitter, container, field)
    return value_access.load_value(emitter, address, field.type, tag)


def emit_static_field_address(emitter: Emitter, field: Field) -> tuple[Value, str | None]:
    """Emit the class initialisation that the static `field` requires, and return its address and alias tag."""
    owner = field.owner
    if field.is_literal or owner.is_open:
        raise (MissingField if field.is_literal else LoadError)(
            f"The field '{field}' has no storage: "
            f"{'it is a literal' if field.is_literal else 'its declaring type is an open generic type'}."
        )
    emit_class_init_check(emitter, owner.module.global_type)
    emit_class_init_check(emitter, owner)
    if field.rva:
        return emitter.get_symbol_address(get_field_data_symbol(field)), None
    statics = get_statics_layout(owner)
    if field.is_thread_static:
        block = emitter.call_helper(
            Helper.GET_THREAD_STATICS, emitter.get_symbol_address(SymbolKind.THREAD_STATICS.make_symbol(owner.key))
        )
        return emitter.emit_offset(
            emitter.emit_convert(block, PTR), statics.per_thread.offsets[field], is_inside=True
        ), None
    return emitter.emit_offset(
        emitter.get_symbol_address(SymbolKind.STATICS.make_symbol(owner.key)), statics.shared.offsets[field]
    ), AliasTag.FIELD


def emit_class_init_check(emitter: Emitter, type_: NamedType) -> None:
    """Emit a call that runs the initializer of `type_`, unless the initializer has provably already run."""
    if type_.initializer and type_ not in emitter.facts:
        emitter.call_helper(
            Helper.ENSURE_TYPE_INITIALIZED, emitter.get_symbol_address(SymbolKind.INITIALIZER.make_symbol(type_.key))
        )
        emitter.facts.add(type_)


def is_initialized_precisely(type_: NamedType) -> bool:
    """Return whether method calls, as well as static field accesses, trigger the initializer of `type_`.

    See ECMA-335 I.8.9.5.
    """
    return not type_.row.flags & TypeAttributes.BEFORE_FIELD_INIT
