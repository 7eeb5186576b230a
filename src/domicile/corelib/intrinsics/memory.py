"""Intrinsics for arrays, spans, strings, atomics and `GC.KeepAlive`."""

from domicile.compiler import arrays, objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.ir.nodes import I32, I64, AliasTag, Constant
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import get_value_layout
from domicile.native.objects import StringHeader
from domicile.native.symbols import get_field_data_symbol
from domicile.native.types import get_member_offset
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import Field
from domicile.typesystem.types import ArrayType

_HELPERS = "System.Runtime.CompilerServices.RuntimeHelpers"
_INTERLOCKED = "System.Threading.Interlocked"
_ATOMIC_TYPES = ("Byte", "UInt16", "Int32", "Int64")


@register_intrinsic("System.Runtime.InteropServices.MemoryMarshal::GetArrayDataReference(T[])")
def expand_array_data_reference(emitter: Emitter, call: IntrinsicCall) -> Operand:
    array = call.arguments[0].value
    emitter.emit_null_check(array)
    return Operand.from_type(
        call.method.signature.result, emitter.emit_offset(array, arrays.HEADER_BYTES, is_inside=True)
    )


@register_intrinsic("System.Span`1::get_Item", "System.ReadOnlySpan`1::get_Item")
def expand_span_indexer(emitter: Emitter, call: IntrinsicCall) -> Operand:
    (span, index), owner = call.arguments, call.method.owner
    start, length = (
        objects.emit_load_field(emitter, span, owner.get_field(name)).value for name in ("_reference", "_length")
    )
    position = arrays.emit_bounds_check(emitter, index, length)
    address = emitter.emit_offset(start, position, get_layout(call.type_argument).size)
    address.is_nonnull |= address is not start
    return Operand.from_type(call.method.signature.result, address)


@register_intrinsic("System.String::get_Chars")
def expand_string_indexer(emitter: Emitter, call: IntrinsicCall) -> Operand:
    (text, index), char = call.arguments, call.method.signature.result
    position = arrays.emit_bounds_check(emitter, index, arrays.emit_array_length(emitter, text.value))
    chars = emitter.emit_offset(text.value, get_member_offset(StringHeader, "chars"), is_inside=True)
    return value_access.load_value(
        emitter, emitter.emit_offset(chars, position, get_layout(char).size, is_inside=True), char, AliasTag.ELEMENT
    )


def _get_rva_field(handle: Operand) -> Field | None:
    return handle.known_value if isinstance(handle.known_value, Field) and handle.known_value.rva else None


@register_intrinsic(f"{_HELPERS}::InitializeArray", takes_deferred=True)
def expand_initialize_array(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    array, field = call.arguments[0], _get_rva_field(call.arguments[1])
    type_ = array.type
    if not field or not isinstance(type_, ArrayType) or type_.shape == 1 or not type_.item.underlying.is_primitive:
        return DECLINED
    size = emitter.emit_binary(
        "mul", emitter.emit_convert(arrays.emit_array_length(emitter, array.value), I64), get_layout(type_.item).size
    )
    with emitter.emit_if(emitter.emit_icmp("ugt", size, get_layout(field.type).size), is_cold=True):
        emitter.emit_throw("System.ArgumentException", "The field is invalid for initializing array or span.")
    emitter.emit_memcpy(
        emitter.emit_offset(array.value, arrays.get_data_offset(type_)),
        emitter.get_symbol_address(get_field_data_symbol(field)),
        size,
    )
    return None


@register_intrinsic(f"{_HELPERS}::CreateSpan", takes_deferred=True)
def expand_create_span(emitter: Emitter, call: IntrinsicCall) -> Operand:
    field = _get_rva_field(call.arguments[0])
    if not field or not call.type_argument.underlying.is_primitive:
        return DECLINED
    length = Constant(I32, get_layout(field.type).size // get_layout(call.type_argument).size)
    return Operand.from_type(
        call.method.signature.result, emitter.get_symbol_address(get_field_data_symbol(field)), length
    )


@register_intrinsic("System.GC::KeepAlive")
def expand_keep_alive(emitter: Emitter, call: IntrinsicCall) -> None:
    emitter.emit_keep_alive(call.arguments[0].value)


@register_intrinsic(
    *[f"{_INTERLOCKED}::Exchange({name}&,{name})" for name in _ATOMIC_TYPES],
    *[f"{_INTERLOCKED}::CompareExchange({name}&,{name},{name})" for name in _ATOMIC_TYPES],
    f"{_INTERLOCKED}::ExchangeAdd",
)
def expand_atomic(emitter: Emitter, call: IntrinsicCall) -> Operand:
    (location, *operands), result = call.arguments, call.method.signature.result
    shape = get_value_layout(result)
    value, *expected = (emitter.emit_convert(operand.value, shape.parts[0].type) for operand in operands)
    emitter.emit_null_check(location.value)
    if expected:
        previous = emitter.emit_compare_exchange(location.value, expected[0], value)
    else:
        previous = emitter.emit_atomic_rmw(
            "add" if call.method.name == "ExchangeAdd" else "xchg", location.value, value
        )
    return Operand.from_type(result, emitter.emit_convert(previous, shape.registers[0], signed=shape.is_signed))


_FENCES = {"MemoryBarrier": "seq_cst", "ReadBarrier": "acquire", "WriteBarrier": "release"}


@register_intrinsic(
    f"{_INTERLOCKED}::MemoryBarrier",
    "System.Threading.Volatile::ReadBarrier",
    "System.Threading.Volatile::WriteBarrier",
)
def expand_memory_barrier(emitter: Emitter, call: IntrinsicCall) -> None:
    emitter.emit_fence(_FENCES[call.method.name])


@register_intrinsic("System.Threading.Thread::FastPollGC")
def expand_gc_poll(emitter: Emitter, call: IntrinsicCall) -> None:
    emitter.emit_poll()
