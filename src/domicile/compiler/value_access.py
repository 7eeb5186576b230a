"""Emits loads, stores, coercions and calls of typed values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.ir.builder import make_zero_constant
from domicile.compiler.ir.nodes import (
    FLOAT,
    I32,
    I64,
    PLAIN,
    PLAIN_BLOCK,
    PTR,
    SHARED,
    VECTOR,
    Access,
    Address,
    AliasTag,
    BlockAccess,
    Constant,
    Slot,
    Value,
    get_provenance,
    make_vector_type,
)
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import (
    Part,
    ValueLayout,
    get_result_registers,
    get_value_layout,
    has_result_buffer,
    split_into_words,
)
from domicile.importer.stack import FLOATS, StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.native.helpers import Helper
from domicile.typesystem.types import Type

_MAX_UNROLLED_BYTES = 128
_MAX_WORDWISE_BYTES = 64
_FLOAT_QUADS = ("System.Numerics.Vector4", "System.Numerics.Quaternion", "System.Numerics.Plane")


def allocate_temporary(emitter: Emitter, type_: Type) -> Slot:
    layout = get_value_layout(type_).type_layout
    return emitter.allocate_slot(layout.size, min(layout.alignment, 16))


def make_boolean(emitter: Emitter, condition: Value | bool) -> Operand:
    value = Constant(I32, condition) if isinstance(condition, bool) else emitter.emit_convert(condition, I32)
    return Operand(StackKind.INT32, (value,), emitter.system.get_core_type("System.Boolean"))


def emit_default_value(emitter: Emitter, type_: Type) -> Operand:
    value_layout = get_value_layout(type_)
    if not value_layout.is_in_memory:
        return Operand(value_layout.kind, [make_zero_constant(register) for register in value_layout.registers], type_)
    copy = allocate_temporary(emitter, type_)
    emitter.emit_memset(copy, value_layout.type_layout.size)
    return Operand(value_layout.kind, (copy,), type_)


def coerce_operand(emitter: Emitter, operand: Operand, type_: Type) -> Operand:
    """Convert `operand` to `type_` as a store, an argument or a return does implicitly (ECMA-335 III.1.6)."""
    operand, value_layout = operand.materialize_value(), get_value_layout(type_)
    kind = value_layout.kind
    if kind is StackKind.VALUE or operand.kind is StackKind.VALUE:
        if operand.type is type_ and operand.kind is kind:  # A box has the type of its content too.
            return operand
        if (
            operand.kind is not kind
            or not operand.type
            or get_value_layout(operand.type).type_layout.size != value_layout.type_layout.size
        ):
            raise InvalidProgram(f"invalid stack operand: expected {type_}, found {operand.type or operand.kind}")
        return load_value(emitter, spill_operand(emitter, operand), type_)
    if (kind in FLOATS) != (operand.kind in FLOATS):
        raise InvalidProgram(f"invalid stack operand: expected {type_}, found {operand.kind}")
    value, register, stored = operand.parts[0], value_layout.registers[0], value_layout.parts[0].type
    if kind is operand.kind and value.type == register and (stored == register or operand.type is type_):
        return operand if operand.type or kind is not StackKind.OBJECT else Operand(kind, (value,), type_)
    value = emitter.emit_convert(emitter.emit_convert(value, stored), register, signed=value_layout.is_signed)
    return Operand(kind, (value,), type_, known_value=operand.known_value)


def _get_part_access(part: Part, tag: str | None, *, is_ordered: bool, is_shared: bool) -> Access:
    is_shared &= tag != AliasTag.HEADER  # A string's length never changes.
    if not (tag or is_ordered or is_shared):
        return PLAIN
    return Access(AliasTag.REFERENCE if tag and part.is_reference else tag, is_ordered, is_shared=is_shared)


def _may_race(emitter: Emitter, address: Value, type_: Type) -> bool:
    """Return whether another thread may access the value of `type_` at `address`.

    Byrefs and byref-like values are stored only in stack frames.
    """
    return (
        emitter.is_shared(address) and not type_.is_byref_like and get_value_layout(type_).kind is not StackKind.BYREF
    )


def _needs_fence(value_layout: ValueLayout) -> bool:
    """Return whether a volatile access to a value of `value_layout` needs a fence, because it is not atomic."""
    return value_layout.is_in_memory or VECTOR in value_layout.registers


def load_value(
    emitter: Emitter, address: Value, type_: Type, tag: str | None = None, *, is_volatile: bool = False
) -> Operand:
    """Emit a load of a `type_` from `address`, with the alias `tag`.

    `is_volatile` gives the load acquire semantics. A value that stays in memory is copied to a temporary.
    """
    value_layout, is_shared = get_value_layout(type_), _may_race(emitter, address, type_)
    if is_shared and not is_volatile and type_.core_name in _FLOAT_QUADS:  # LLVM cannot merge shared loads.
        vector = emitter.emit_load(address, make_vector_type(FLOAT, 4), Access(tag, is_shared=True))
        return Operand.from_type(
            type_,
            *[emitter.emit_instruction("extractelement", FLOAT, [vector, Constant(I32, lane)]) for lane in range(4)],
        )
    parts: list[Value] = []
    if value_layout.is_in_memory:
        parts.append(allocate_temporary(emitter, type_))
        _copy_struct(emitter, parts[0], address, type_)
    for part, register in zip(value_layout.parts, value_layout.registers, strict=False):
        part_address = emitter.emit_offset(address, part.offset, is_inside=True)
        value = emitter.emit_load(
            part_address, part.type, _get_part_access(part, tag, is_ordered=is_volatile, is_shared=is_shared)
        )
        parts.append(emitter.emit_convert(value, register, signed=value_layout.is_signed))
    if is_volatile and _needs_fence(value_layout):
        emitter.emit_fence("acquire")
    return Operand(value_layout.kind, parts, type_)


def store_value(
    emitter: Emitter,
    address: Value,
    operand: Operand,
    type_: Type,
    tag: str | None = None,
    *,
    is_volatile: bool = False,
) -> None:
    """Emit a store of `operand` to `address` as a `type_`, with write barriers.

    An alias `tag` means that `address` is in an object or a static. `is_volatile` gives the store release semantics.
    """
    value_layout, operand = get_value_layout(type_), coerce_operand(emitter, operand, type_)
    if is_volatile and _needs_fence(value_layout):
        emitter.emit_fence("release")
    if value_layout.is_in_memory:
        _copy_struct(emitter, address, operand.parts[0], type_)
        return
    root, is_shared = get_provenance(address), _may_race(emitter, address, type_)
    for part in value_layout.padding if isinstance(root, Slot) else ():  # Padding would expose stale stack data.
        emitter.emit_store(emitter.emit_offset(address, part.offset, is_inside=True), make_zero_constant(part.type))
    for part, value in zip(value_layout.parts, operand.parts, strict=True):
        part_address = emitter.emit_offset(address, part.offset, is_inside=True)
        publishes = part.is_reference and not isinstance(value, Constant | Address) and not isinstance(root, Slot)
        access = _get_part_access(part, tag, is_ordered=is_volatile or publishes, is_shared=is_shared)
        emitter.emit_store(part_address, emitter.emit_convert(value, part.type), access)
        if publishes and not isinstance(root, Address) and root not in emitter.fresh_objects:
            emitter.emit_write_barrier(part_address, is_in_object=bool(tag))


def _choose_copy_access(emitter: Emitter, target: Value, source: Value, type_: Type) -> BlockAccess:
    """Return the `BlockAccess` for copying a value of `type_` from `source` to `target`.

    The copy accesses shared memory once, and tears no field. With a plain `memcpy`, LLVM reads `source` again for each
    later copy of `target`, and may split the copy at any byte.
    """
    if not (_may_race(emitter, target, type_) or _may_race(emitter, source, type_)):
        return PLAIN_BLOCK
    if get_value_layout(type_).type_layout.size > _MAX_WORDWISE_BYTES:
        return BlockAccess(is_volatile=True)
    return BlockAccess(pieces=tuple([(part.offset, part.type) for part in split_into_words(type_)]))


def _copy_struct(emitter: Emitter, target: Value, source: Value, type_: Type) -> None:
    layout, access = get_value_layout(type_).type_layout, _choose_copy_access(emitter, target, source, type_)
    size, references = layout.size, layout.references
    if not references or isinstance(get_provenance(target), Slot):
        emitter.emit_memcpy(target, source, size, access)
    elif emitter.optimizes and size <= _MAX_UNROLLED_BYTES:
        # These span two cards at most.
        emitter.emit_fence("release")
        emitter.emit_memcpy(target, source, size, access)
        for offset in dict.fromkeys([min(references), max(references)]):
            emitter.emit_write_barrier(emitter.emit_offset(target, offset), is_in_object=False)
    else:
        emitter.call_helper(Helper.MOVE_REFERENCES, target, source, size)


def zero_value(emitter: Emitter, address: Value, type_: Type, tag: str | None = None) -> None:
    """Emit code that zeroes the `type_` at `address`, whose alias tag is `tag`.

    The padding is zeroed too, since callers may compare or write out the bytes.
    """
    value_layout, may_race = get_value_layout(type_), _may_race(emitter, address, type_)
    if not value_layout.is_in_memory and (value_layout.kind is not StackKind.VALUE or isinstance(address, Slot)):
        store_value(emitter, address, emit_default_value(emitter, type_), type_, tag)
    elif may_race and value_layout.type_layout.size <= _MAX_WORDWISE_BYTES:
        for part in split_into_words(type_):
            emitter.emit_store(
                emitter.emit_offset(address, part.offset, is_inside=True), make_zero_constant(part.type), SHARED
            )
    else:
        emitter.emit_memset(address, value_layout.type_layout.size, is_volatile=may_race)


def spill_operand(emitter: Emitter, operand: Operand, type_: Type | None = None) -> Value:
    """Return the address of a copy of `operand` that the caller may modify.

    The copy is a `type_`, which defaults to the operand's own type.
    """
    type_ = type_ or operand.type
    if not type_:
        return emitter.spill_value(operand.value)
    if get_value_layout(type_).is_in_memory:
        return coerce_operand(emitter, operand, type_).parts[0]
    copy = allocate_temporary(emitter, type_)
    store_value(emitter, copy, operand, type_)
    return copy


def duplicate_operand(emitter: Emitter, operand: Operand) -> Operand:
    """Return a copy of `operand` that is unaffected if a callee modifies the original."""
    if operand.kind is StackKind.VALUE and operand.type and get_value_layout(operand.type).is_in_memory:
        return load_value(emitter, operand.parts[0], operand.type)
    return operand


def to_pointer(emitter: Emitter, operand: Operand) -> Value:
    if operand.kind in FLOATS:
        raise InvalidProgram(f"invalid stack operand: expected an address, found {operand.kind}")
    return emitter.emit_convert(operand.materialize_value().value, PTR)


def to_checked_pointer(emitter: Emitter, operand: Operand) -> Value:
    """Return `operand` as a pointer, after a null check."""
    address = to_pointer(emitter, operand)
    emitter.emit_null_check(address, is_unmanaged=operand.kind is StackKind.NATIVE_INT)
    return address


def to_word(emitter: Emitter, operand: Operand, *, signed: bool = True) -> Value:
    if operand.kind in FLOATS:
        raise InvalidProgram(f"invalid stack operand: expected an integer, found {operand.kind}")
    return emitter.emit_convert(operand.value, I64, signed=signed)


@contextmanager
def _emit_if_nonempty(emitter: Emitter, count: Operand, *operands: Operand) -> Iterator[list[Value]]:
    """Yield the null-checked addresses of `operands` and `count` as a word, in a block skipped if `count` is 0."""
    size = to_word(emitter, count, signed=False)
    with emitter.emit_if(emitter.emit_icmp("ne", size, 0)):
        yield [*[to_checked_pointer(emitter, operand) for operand in operands], size]


def copy_block(emitter: Emitter, target: Operand, source: Operand, count: Operand) -> None:
    with _emit_if_nonempty(emitter, count, target, source) as (to, origin, size):
        emitter.emit_memcpy(to, origin, size, BlockAccess(may_overlap=True, is_volatile=emitter.is_shared(origin)))


def fill_block(emitter: Emitter, target: Operand, byte: Value, count: Operand) -> None:
    with _emit_if_nonempty(emitter, count, target) as (to, size):
        emitter.emit_memset(to, size, byte)


# The calling convention.


def begin_function(compilation: Compilation, types: Sequence[Type], result: Type) -> tuple[Emitter, list[Operand]]:
    """Start a managed function in `compilation` with the parameter `types` and the return type `result`.

    Return its emitter and its arguments.
    """
    buffer = [PTR] if has_result_buffer(result) else []
    registers = [register for type_ in types for register in get_value_layout(type_).registers]
    function = compilation.module.add_function([PTR, *buffer, *registers], get_result_registers(result))
    function.has_immutable_headers = True
    emitter = Emitter(compilation, function)
    values: Iterator[Value] = iter(function.parameters[1:])
    if buffer:
        emitter.result_buffer = next(values)
    arguments = [
        Operand.from_type(type_, *[next(values) for _ in get_value_layout(type_).registers]) for type_ in types
    ]
    function.frame_parameters = {
        argument.parts[0]
        for argument, type_ in zip(arguments, types, strict=True)
        if get_value_layout(type_).is_in_memory
    }
    return emitter, arguments


def emit_return(emitter: Emitter, operand: Operand | None, result: Type) -> None:
    if not operand:
        emitter.emit_terminator("return")
    elif emitter.result_buffer:
        value_layout, operand = get_value_layout(result), coerce_operand(emitter, operand, result)
        if value_layout.is_in_memory:
            emitter.emit_memcpy(emitter.result_buffer, operand.parts[0], value_layout.type_layout.size)
        for part, value in zip(value_layout.parts, operand.parts, strict=False):
            emitter.emit_store(emitter.emit_offset(emitter.result_buffer, part.offset, is_inside=True), value)
        emitter.emit_terminator("return")
    else:
        emitter.emit_terminator("return", coerce_operand(emitter, operand, result).parts)


def _flatten_arguments(emitter: Emitter, arguments: Sequence[Operand], types: Sequence[Type]) -> list[Value]:
    return [
        part
        for argument, type_ in zip(arguments, types, strict=True)
        for part in coerce_operand(emitter, argument, type_).parts
    ]


def emit_managed_call(
    emitter: Emitter,
    target: Value,
    arguments: Sequence[Operand],
    types: Sequence[Type],
    result: Type,
    *,
    is_tail: bool = False,
) -> Operand | None:
    """Emit a call of the managed code at `target` with `arguments`, and return its result.

    The callee has the parameter `types` and the return type `result`. With `is_tail`, the call ends the function, which
    must have the same result type and no code left to run.
    """
    if emitter.is_debugged:
        emitter.call_helper(Helper.PREPARE_CALL, target)
    values = _flatten_arguments(emitter, arguments, types)
    buffer = has_result_buffer(result)
    keeps_frame = any(isinstance(value, Slot) for value in values)  # An argument points into the frame.
    if (
        is_tail
        and not keeps_frame
        and (get_result_registers(result), buffer) == (emitter.function.results, bool(emitter.result_buffer))
    ):
        emitter.emit_terminator(
            "tail_call", [target, emitter.context, *([emitter.result_buffer] if emitter.result_buffer else []), *values]
        )
        return None if result.is_void else emit_default_value(emitter, result)
    if not buffer:
        parts = emitter.emit_call(target, values, get_result_registers(result))
        return None if result.is_void else Operand.from_type(result, *parts)
    copy = allocate_temporary(emitter, result)
    emitter.emit_call(target, [copy, *values], ())
    return (
        Operand.from_type(result, copy) if get_value_layout(result).is_in_memory else load_value(emitter, copy, result)
    )
