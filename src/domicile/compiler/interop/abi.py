"""The System V x86-64 C calling convention, for calls in both directions.

LLVM assigns scalars to registers, but its front end must classify structs. Here every C value is in a buffer that has
its C layout, padded to whole eightbytes. The optimiser promotes the buffers to registers.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.ir.nodes import (
    DOUBLE,
    FLOAT,
    I8,
    I16,
    I32,
    I64,
    PTR,
    SIZES,
    VOID,
    ForeignCall,
    Value,
    make_aggregate_type,
)
from domicile.typesystem.layout import align_up

EIGHTBYTE = 8
_MAX_REGISTER_BYTES = 16
_INTEGER_REGISTERS, _FLOAT_REGISTERS = 6, 8

# An entry is a trampoline that makes a closure callable from C: `lea r10, [data]; jmp [r10]`. The closure data is at a
# fixed offset from its entry, so all entries are identical. The callee receives it as its `nest` parameter.
ENTRY_BYTES = 32
CLOSURE_DATA_OFFSET = 32 << 10
ENTRY_CODE = (b"\x4c\x8d\x15" + (CLOSURE_DATA_OFFSET - 7).to_bytes(4, "little") + b"\x41\xff\x22").ljust(
    ENTRY_BYTES, b"\xcc"
)


class CType(NamedTuple):
    size: int
    alignment: int
    scalars: tuple[tuple[int, str], ...] | None  # Offsets and IR types. None if it is always passed in memory.
    is_scalar: bool = False
    is_signed: bool = False


def make_scalar_type(type_: str, *, is_signed: bool = False) -> CType:
    return CType(SIZES[type_], SIZES[type_], ((0, type_),), is_scalar=True, is_signed=is_signed)


POINTER = make_scalar_type(PTR)


def make_record_type(size: int, alignment: int, members: Iterable[tuple[int, CType]]) -> CType:
    """Return the C type of a struct or union with the given `size`, `alignment` and `members`.

    Each member is a pair of an offset and a type.
    """
    if size > _MAX_REGISTER_BYTES:
        return CType(size, alignment, None)
    scalars = []
    for offset, member in members:
        if member.scalars is None:
            return CType(size, alignment, None)
        scalars += [(offset + inner, type_) for inner, type_ in member.scalars]
    return CType(size, alignment, tuple(sorted(scalars)))


def make_array_type(item: CType, count: int) -> CType:
    return make_record_type(item.size * count, item.alignment, ((index * item.size, item) for index in range(count)))


def allocate_buffer(emitter: Emitter, type_: CType) -> Value:
    """Allocate a frame slot for a C value of `type_`, padded to whole eightbytes."""
    return emitter.allocate_slot(align_up(type_.size, EIGHTBYTE), max(type_.alignment, EIGHTBYTE))


def _classify_eightbytes(type_: CType) -> list[str]:
    """Return the register type of each eightbyte of `type_` (System V AMD64 ABI 3.2.3).

    Return an empty list if `type_` has the class MEMORY.
    """
    if type_.scalars is None or any(offset % SIZES[member] for offset, member in type_.scalars):
        return []
    if type_.is_scalar:
        return [type_.scalars[0][1]]
    registers = []
    for start in range(0, type_.size, EIGHTBYTE):
        inside = [member for offset, member in type_.scalars if start <= offset < start + EIGHTBYTE]
        # Where `StructLayout.Size` adds bytes that no field describes, CoreCLR takes them to continue the last field.
        members = inside or [member for offset, member in type_.scalars[-1:] if offset < start]
        registers.append(DOUBLE if members and set(members) <= {FLOAT, DOUBLE} else I64)
    return registers


def _load_registers(emitter: Emitter, buffer: Value, type_: CType, registers: Sequence[str]) -> list[Value]:
    values = [
        emitter.emit_load(emitter.emit_offset(buffer, EIGHTBYTE * index), register)
        for index, register in enumerate(registers)
    ]
    # The ABI does not require it, but clang assumes that small integer arguments are extended.
    return [emitter.emit_convert(value, _widen_register(value.type), signed=type_.is_signed) for value in values]


def _store_registers(emitter: Emitter, buffer: Value, values: Iterable[Value]) -> None:
    for index, value in enumerate(values):
        emitter.emit_store(emitter.emit_offset(buffer, EIGHTBYTE * index), value)


def _widen_register(register: str) -> str:
    return I32 if register in (I8, I16) else register


def _make_result_type(registers: Sequence[str]) -> str:
    return make_aggregate_type(registers) if len(registers) > 1 else registers[0] if registers else VOID


def _format_byval_attribute(type_: CType) -> str:
    return f"byval([{align_up(type_.size, EIGHTBYTE)} x i8]) align {max(type_.alignment, EIGHTBYTE)}"


class CSignature:
    """The register and stack assignment of one C function's arguments and result."""

    def __init__(self, parameters: Sequence[CType], result: CType | None) -> None:
        self._result = result
        self._result_registers = _classify_eightbytes(result) if result else []
        self._has_buffer = bool(result and not self._result_registers)
        self._parameters: list[tuple[CType, list[str]]] = []
        integers, floats = _INTEGER_REGISTERS - self._has_buffer, _FLOAT_REGISTERS
        for type_ in parameters:
            registers = _classify_eightbytes(type_)
            float_count = sum(register in (FLOAT, DOUBLE) for register in registers)
            integer_count = len(registers) - float_count
            if integer_count <= integers and float_count <= floats:
                integers, floats = integers - integer_count, floats - float_count
            elif not type_.is_scalar:  # A struct is never split between registers and the stack.
                registers = []
            self._parameters.append((type_, registers))

    def emit_call(self, emitter: Emitter, code: Value, buffers: Sequence[Value], result_buffer: Value) -> None:
        """Emit a call of `code` with the arguments in `buffers`, and store its result in `result_buffer`."""
        arguments = [(result_buffer, "")] if self._has_buffer else []
        for buffer, (type_, registers) in zip(buffers, self._parameters, strict=True):
            arguments += [(value, "") for value in _load_registers(emitter, buffer, type_, registers)] or [
                (buffer, _format_byval_attribute(type_))
            ]
        # Metadata does not mark a callee as variadic, so AL always holds the vector register count.
        convention = ForeignCall(tuple([attribute for _, attribute in arguments]), len(arguments) or None)
        returned = emitter.emit_c_call(
            code, [value for value, _ in arguments], _make_result_type(self._result_registers), convention
        )
        if len(self._result_registers) == 1:
            emitter.emit_store(result_buffer, returned)
        else:
            _store_registers(
                emitter,
                result_buffer,
                [emitter.emit_extract(returned, *pair) for pair in enumerate(self._result_registers)],
            )

    def begin_function(self, compilation: Compilation) -> tuple[Emitter, list[Value], Value]:
        """Start a function in `compilation` that C calls with this signature.

        Return its emitter, its argument buffers and its closure data pointer.
        """
        declared = [(PTR, "")] if self._has_buffer else []
        for type_, registers in self._parameters:
            declared += [(register, "") for register in registers] or [(PTR, _format_byval_attribute(type_))]
        declared.append((PTR, "nest"))
        function = compilation.module.add_function([register for register, _ in declared], [])
        function.parameter_attributes = tuple([attribute for _, attribute in declared])
        function.c_result = (
            PTR
            if self._has_buffer
            else _make_result_type([_widen_register(register) for register in self._result_registers])
        )
        emitter, values, buffers = Emitter(compilation, function), iter(function.parameters[self._has_buffer :]), []
        for type_, registers in self._parameters:
            buffers.append(allocate_buffer(emitter, type_) if registers else next(values))
            _store_registers(emitter, buffers[-1], [next(values) for _ in registers])
        return emitter, buffers, next(values)

    def emit_return(self, emitter: Emitter, result_buffer: Value) -> None:
        if not self._result:
            emitter.emit_terminator("return")
        elif self._has_buffer:
            caller_buffer = emitter.function.parameters[0]
            emitter.emit_memcpy(caller_buffer, result_buffer, self._result.size)
            emitter.emit_terminator("return", [caller_buffer])
        else:
            emitter.emit_terminator(
                "return", _load_registers(emitter, result_buffer, self._result, self._result_registers)
            )
