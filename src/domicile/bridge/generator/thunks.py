"""Thunks between argument slots and managed code. Each takes the address of the slots; slot 0 is for the result."""

from collections.abc import Sequence

from domicile.bridge.generator.signatures import get_marshal_kind, get_passing_modes, strip_byref
from domicile.bridge.native.argument_slots import ArgumentSlot
from domicile.bridge.native.callbacks import Callback
from domicile.bridge.type_metadata import OUTPUT_FLAG, MarshalKind
from domicile.compiler import calls, objects, value_access
from domicile.compiler.arrays import emit_array_method_call, emit_new_array
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.intrinsic_registry import PYTHON_ASSEMBLY_PREFIX, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.nodes import DOUBLE, I8, I32, I64, NULL, PTR, Constant, Value
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import begin_thunk, register_thunk
from domicile.compiler.value_layout import get_value_layout
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.native.helpers import Helper
from domicile.native.symbols import SymbolKind, get_handle_symbol
from domicile.native.types import get_member_offset, get_struct_layout
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.layout import get_field_offset
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.types import NamedType, Type

_SLOT_BYTES, _LENGTH_OFFSET = get_struct_layout(ArgumentSlot).size, get_member_offset(ArgumentSlot, "length")


def _require_operand(operand: Operand | None) -> Operand:
    assert operand
    return operand


class SlotArray:
    def __init__(self, emitter: Emitter, start: Value) -> None:
        self.emitter = emitter
        self.start = start

    def get_address(self, index: int) -> Value:
        return self.emitter.emit_offset(self.start, index * _SLOT_BYTES)

    def load_object(self, index: int) -> Operand:
        return Operand(StackKind.OBJECT, (self.emitter.emit_load(self.get_address(index), PTR),))

    def load_value(self, index: int, type_: Type) -> Operand:
        """Emit a load of slot `index` as `type_`. A null box gives `default(T)`.

        Objects are cast, so that an error in Python cannot break type safety.
        """
        emitter, address, marshal_kind = self.emitter, self.get_address(index), get_marshal_kind(type_)
        if marshal_kind in (MarshalKind.SINGLE, MarshalKind.DOUBLE):
            return value_access.coerce_operand(
                emitter, Operand(StackKind.FLOAT64, (emitter.emit_load(address, DOUBLE),)), type_
            )
        if type_.is_primitive:
            return value_access.coerce_operand(
                emitter, Operand(StackKind.INT64, (emitter.emit_load(address, I64),)), type_
            )
        if not isinstance(type_, NamedType) or not type_.is_value_type:
            return objects.emit_castclass(emitter, self.load_object(index), type_)
        copy = value_access.spill_operand(emitter, value_access.emit_default_value(emitter, type_), type_)
        if marshal_kind is MarshalKind.SPAN:
            emitter.emit_store(
                emitter.emit_offset(copy, get_field_offset(type_.get_field("_reference"))),
                emitter.emit_load(address, PTR),
            )
            length = emitter.emit_convert(emitter.emit_load(emitter.emit_offset(address, _LENGTH_OFFSET), I64), I32)
            emitter.emit_store(emitter.emit_offset(copy, get_field_offset(type_.get_field("_length"))), length)
        else:
            box = self.load_object(index).value
            with emitter.emit_if(emitter.emit_icmp("ne", box, NULL)):
                value_access.store_value(
                    emitter,
                    copy,
                    value_access.load_value(emitter, objects.emit_unbox(emitter, box, type_), type_),
                    type_,
                )
        return value_access.load_value(emitter, copy, type_)

    def store_value(self, index: int, operand: Operand | None, type_: Type) -> None:
        """Emit a store of `operand`, a value of `type_`, to slot `index`.

        A span is copied, since its memory may not outlive the call.
        """
        emitter = self.emitter
        if not operand:
            return
        if type_.element is E.BYREF:
            emitter.emit_null_check(operand.value)
            operand, type_ = value_access.load_value(emitter, operand.value, strip_byref(type_)), strip_byref(type_)
        marshal_kind = get_marshal_kind(type_)
        if marshal_kind in (MarshalKind.SINGLE, MarshalKind.DOUBLE):
            value = emitter.emit_convert(operand.value, DOUBLE)
        elif type_.is_primitive:
            value = emitter.emit_convert(operand.value, I64, signed=get_value_layout(type_).is_signed)
        elif isinstance(type_, NamedType) and marshal_kind is MarshalKind.SPAN:
            is_text = type_.core_name == "System.ReadOnlySpan`1" and type_.arguments[0].element is E.CHAR
            span = Operand.from_type(type_.byref, value_access.spill_operand(emitter, operand, type_))
            value = _require_operand(
                calls.emit_direct_call(emitter, type_.get_method("ToString" if is_text else "ToArray"), [span])
            ).value
        else:
            value = objects.emit_box(emitter, operand.materialize_value(), type_).value
        emitter.emit_store(self.get_address(index), value)

    def load_receiver(self, owner: Type) -> Operand:
        """Emit a load of the receiver as `owner`. A value type's receiver is the address of the data in its box."""
        emitter, instance = self.emitter, self.load_object(1)
        emitter.emit_null_check(instance.value)
        if owner.is_value_type:
            return Operand.from_type(owner.byref, objects.emit_unbox(emitter, instance.value, owner))
        return objects.emit_castclass(emitter, instance, owner)


def _begin_python_thunk(compilation: Compilation) -> tuple[Emitter, SlotArray]:
    system = compilation.system
    compilation.may_inline = False  # Methods that inspect their callers need their own stack frames.
    emitter, (start,) = begin_thunk(compilation, [system.object.pointer], system.get_primitive_type(E.VOID))
    return emitter, SlotArray(emitter, start.value)


def _emit_invocation(compilation: Compilation, method: Method | ArrayMethod, call_kind: str) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    has_receiver = call_kind != "new" and method.signature.has_this
    arguments, outputs = [], []
    for index, (type_, passing) in enumerate(zip(method.signature.parameters, get_passing_modes(method), strict=True)):
        slot_index, argument = 1 + has_receiver + index, slots.load_value(1 + has_receiver + index, strip_byref(type_))
        if type_.element is E.BYREF:
            argument = Operand.from_type(type_, value_access.spill_operand(emitter, argument, strip_byref(type_)))
        if passing != "value":
            outputs.append((slot_index, argument, type_))
        arguments.append(argument)
    if call_kind == "new":
        if isinstance(method, ArrayMethod):
            instance = emit_new_array(emitter, method.owner, arguments)
        else:
            instance = calls.emit_newobj(emitter, method, arguments)
        emitter.emit_store(slots.get_address(0), objects.emit_box(emitter, instance, method.owner).value)
    else:
        arguments = [slots.load_receiver(method.owner), *arguments] if has_receiver else arguments
        if isinstance(method, ArrayMethod):
            result = emit_array_method_call(emitter, method, arguments)
        else:
            result = (calls.emit_virtual_call if call_kind == "virtual" else calls.emit_direct_call)(
                emitter, method, arguments
            )
        slots.store_value(0, result, method.signature.result)
    for output in outputs:
        slots.store_value(*output)
    emitter.emit_terminator("return")


@register_thunk("python call")
def emit_direct_call(compilation: Compilation, method: Method | ArrayMethod) -> None:
    _emit_invocation(compilation, method, "direct")


@register_thunk("python virtual")
def emit_virtual_call(compilation: Compilation, method: Method) -> None:
    _emit_invocation(compilation, method, "virtual")


@register_thunk("python new")
def emit_constructor_call(compilation: Compilation, constructor: Method | ArrayMethod) -> None:
    _emit_invocation(compilation, constructor, "new")


def _emit_field_address(emitter: Emitter, slots: SlotArray, field: Field) -> tuple[Value, str | None]:
    if field.is_static:
        return objects.emit_static_field_address(emitter, field)
    return objects.emit_field_address(emitter, slots.load_receiver(field.owner), field)


@register_thunk("python get")
def emit_field_getter(compilation: Compilation, field: Field) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    address, tag = _emit_field_address(emitter, slots, field)
    slots.store_value(0, value_access.load_value(emitter, address, field.type, tag), field.type)
    emitter.emit_terminator("return")


@register_thunk("python set")
def emit_field_setter(compilation: Compilation, field: Field) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    value = slots.load_value(1 if field.is_static else 2, field.type)
    address, tag = _emit_field_address(emitter, slots, field)
    value_access.store_value(emitter, address, value, field.type, tag)
    emitter.emit_terminator("return")


@register_thunk("python box")
def emit_box(compilation: Compilation, type_: Type) -> None:
    """Emit into `compilation` a thunk that boxes a value as `type_`.

    An enum is read as its underlying integer.
    """
    emitter, slots = _begin_python_thunk(compilation)
    emitter.emit_store(
        slots.get_address(0), objects.emit_box(emitter, slots.load_value(1, type_.underlying), type_).value
    )
    emitter.emit_terminator("return")


@register_thunk("python unbox")
def emit_unbox(compilation: Compilation, type_: Type) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    slots.store_value(
        0, value_access.load_value(emitter, slots.load_receiver(type_).value, type_.underlying), type_.underlying
    )
    emitter.emit_terminator("return")


@register_thunk("python allocate")
def emit_allocation(compilation: Compilation, type_: NamedType) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    emitter.emit_store(slots.get_address(0), objects.emit_allocate_object(emitter, type_).value)
    emitter.emit_terminator("return")


@register_thunk("python typeof")
def emit_typeof(compilation: Compilation, type_: Type) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    emitter.emit_store(slots.get_address(0), objects.get_type_object(emitter, type_).value)
    emitter.emit_terminator("return")


@register_thunk("python pin")
def emit_memory_handle(compilation: Compilation, type_: NamedType) -> None:
    """Emit into `compilation` a thunk that creates a `MemoryHandle` (`type_`) from an address and its owner.

    Python cannot pass the pointer itself.
    """
    emitter, slots = _begin_python_thunk(compilation)
    constructor = type_.get_method(".ctor")
    pointer, handle, owner = constructor.signature.parameters
    arguments = [
        Operand.from_type(pointer, slots.load_object(1).value),
        value_access.emit_default_value(emitter, handle),
        slots.load_value(2, owner),
    ]
    slots.store_value(0, calls.emit_newobj(emitter, constructor, arguments), type_)
    emitter.emit_terminator("return")


@register_thunk("python step")
def emit_enumerator_step(compilation: Compilation, enumerator: NamedType, current: Method) -> None:
    """Emit into `compilation` a thunk that calls `MoveNext` and then `current` on `enumerator`."""
    emitter, slots = _begin_python_thunk(compilation)
    compilation.may_inline = True
    move = emitter.system.get_core_method("System.Collections.IEnumerator::MoveNext")
    this = slots.load_receiver(enumerator)
    has_item = _require_operand(calls.emit_direct_call(emitter, resolve_virtual(enumerator, move), [this])).value
    emitter.emit_store(emitter.emit_offset(slots.get_address(0), _LENGTH_OFFSET), Constant(I64, -1))
    with emitter.emit_if(emitter.emit_icmp("ne", has_item, 0)):
        emitter.emit_store(emitter.emit_offset(slots.get_address(0), _LENGTH_OFFSET), Constant(I64, 0))
        slots.store_value(
            0, calls.emit_direct_call(emitter, resolve_virtual(enumerator, current), [this]), current.signature.result
        )
    emitter.emit_terminator("return")


@register_thunk("python delegate")
def emit_delegate_creation(compilation: Compilation, type_: NamedType) -> None:
    emitter, slots = _begin_python_thunk(compilation)
    delegate, code = (
        objects.emit_allocate_object(emitter, type_),
        emitter.get_symbol_address(SymbolKind.THUNK.make_symbol("python callback", type_.get_method("Invoke").key)),
    )
    target = Operand.from_type(emitter.system.object, slots.load_object(1).value)
    calls.emit_corelib_call(
        emitter, "System.MulticastDelegate::CtorClosed", delegate, target, Operand(StackKind.NATIVE_INT, (code,))
    )
    emitter.emit_store(slots.get_address(0), delegate.value)
    emitter.emit_terminator("return")


@register_thunk("python callback")
def emit_delegate_callback(compilation: Compilation, invoke: Method) -> None:
    """Emit into `compilation` the target method of a delegate with the signature of `invoke`.

    The delegate's target object holds the Python callable that it calls.
    """
    types, result = [compilation.system.object, *invoke.signature.parameters], invoke.signature.result
    emitter, arguments = begin_thunk(compilation, types, result)
    emitter.emit_poll(is_prologue=True)
    value_access.emit_return(emitter, _emit_python_call(emitter, invoke, arguments), result)


@register_intrinsic(f"{PYTHON_ASSEMBLY_PREFIX}.*")
def emit_python_override(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    return _emit_python_call(emitter, call.method, call.arguments)


def _emit_python_call(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> Operand | None:
    instance, *parameter_values = arguments
    result, types = method.signature.result, method.signature.parameters
    parameters = list(enumerate(zip(parameter_values, types, get_passing_modes(method), strict=True), 1))
    slots, marshal_kinds = (
        SlotArray(emitter, emitter.allocate_slot(len(arguments) * _SLOT_BYTES)),
        chr(get_marshal_kind(result)),
    )
    emitter.emit_memset(slots.start, len(arguments) * _SLOT_BYTES)
    for index, (argument, type_, passing) in parameters:
        marshal_kinds += chr(get_marshal_kind(strip_byref(type_)) | OUTPUT_FLAG * (passing != "value"))
        if passing != "out":
            slots.store_value(index, value_access.duplicate_operand(emitter, argument), type_)
    allows_direct_result = marshal_kinds.isupper() and (
        result.is_primitive or result.is_void or result is emitter.system.object
    )
    record = emitter.allocate_slot(get_struct_layout(Callback).size)
    emitter.emit_memset(record, record.size)
    emitter.store_field(record, Callback, "method", emitter.get_symbol_address(get_handle_symbol(method)))
    emitter.store_field(record, Callback, "is_delegate", Constant(I8, method.owner.is_delegate))
    emitter.store_field(
        record, Callback, "marshal_kinds", emitter.get_symbol_address(SymbolKind.BYTES.make_symbol(marshal_kinds))
    )
    emitter.store_field(record, Callback, "count", Constant(I64, len(marshal_kinds)))
    emitter.store_field(record, Callback, "slots", slots.start)
    bits = 8 * get_value_layout(result).type_layout.size if result.is_primitive else 64
    emitter.store_field(record, Callback, "direct_result_bits", Constant(I64, bits * allows_direct_result))
    emitter.call_helper(Helper.CALL_PYTHON, instance.value, record)
    for index, (argument, type_, passing) in parameters:
        if passing != "value":
            value_access.store_value(
                emitter, argument.value, slots.load_value(index, strip_byref(type_)), strip_byref(type_)
            )
        elif type_.core_name == "System.Span`1":
            copy = emitter.system.get_core_method("System.MemoryExtensions::CopyTo(T[],Span`1)").instantiate_method(
                *type_.arguments
            )
            calls.emit_direct_call(emitter, copy, [slots.load_object(index), argument])
    return None if result.is_void else slots.load_value(0, result)
