"""How a value of each type is represented: as a few scalars, or in memory. This determines the calling convention.

An argument is passed as its scalars, or as the address of a copy that the callee may modify. A result of more than two
scalars is written through a pointer parameter that follows the context.
"""

from collections.abc import Iterator
from typing import NamedTuple

from domicile.compiler.ir.nodes import DOUBLE, FLOAT, I8, I16, I32, I64, PTR, SIZES, VECTOR, make_vector_type
from domicile.importer.stack import StackKind, get_stack_kind
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.layout import VECTORS, Layout, get_layout
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import Type

MAX_PARTS = 4
MAX_RESULT_PARTS = 2
_MAX_CHUNKED_BYTES = 16

INTEGERS_BY_SIZE = {8: I64, 4: I32, 2: I16, 1: I8}
SIGNED_ELEMENTS = frozenset({E.I1, E.I2, E.I4, E.I8, E.I})
STACK_TYPES = {
    StackKind.INT32: I32,
    StackKind.INT64: I64,
    StackKind.NATIVE_INT: I64,
    StackKind.FLOAT32: FLOAT,
    StackKind.FLOAT64: DOUBLE,
    StackKind.BYREF: PTR,
    StackKind.OBJECT: PTR,
}


class Part(NamedTuple):
    offset: int
    type: str
    is_reference: bool = False


class ValueLayout(NamedTuple):
    kind: StackKind
    type_layout: Layout
    parts: tuple[Part, ...]  # The scalars as stored in memory; empty if the value stays in memory.
    registers: tuple[str, ...]  # Their types in registers, where a small integer is widened.
    is_signed: bool = False
    padding: tuple[Part, ...] = ()  # The gaps in a struct that a program may view as bytes.

    @property
    def is_in_memory(self) -> bool:
        return not self.parts

    @property
    def needs_result_buffer(self) -> bool:
        return not 0 < len(self.parts) <= MAX_RESULT_PARTS


@memoized
def get_value_layout(type_: Type) -> ValueLayout:
    kind, layout = get_stack_kind(type_), get_layout(type_)
    if kind is StackKind.VALUE:
        parts = (
            _get_vector_parts(layout)
            if type_.core_name in VECTORS
            else _compute_field_parts(layout) or _compute_chunk_parts(layout)
        )
        padding = (
            _compute_padding_parts(layout, parts) if parts and not layout.references and not layout.has_byrefs else ()
        )
        return ValueLayout(kind, layout, parts, tuple([part.type for part in parts]) or (PTR,), padding=padding)
    element = type_.underlying.element
    # Pointers stay pointers, since LLVM cannot reason about addresses that are made from integers.
    register = PTR if element in (E.PTR, E.FNPTR) else STACK_TYPES[kind]
    stored = INTEGERS_BY_SIZE[layout.size] if kind is StackKind.INT32 else register
    return ValueLayout(
        kind, layout, (Part(0, stored, kind is StackKind.OBJECT),), (register,), element in SIGNED_ELEMENTS
    )


def _get_vector_parts(layout: Layout) -> tuple[Part, ...]:
    """Return the parts of the vector `layout`: one part for 16 bytes, and an empty tuple for a wider vector.

    Wider vectors are passed in memory, so the convention is the same on every processor and stubs save only the xmm
    registers.
    """
    return (Part(0, VECTOR),) if layout.size == SIZES[VECTOR] else ()


def _compute_field_parts(layout: Layout) -> tuple[Part, ...]:
    """Return the flattened scalar fields of `layout` as parts.

    Return an empty tuple if `layout` cannot be split into at most `MAX_PARTS` parts.
    """
    if layout.is_custom or len(layout.offsets) > MAX_PARTS:
        return ()
    parts = []
    for field, offset in layout.offsets.items():
        inner = get_value_layout(field.stored_type)
        if inner.is_in_memory:
            return ()
        parts += [part._replace(offset=offset + part.offset) for part in inner.parts]
    return tuple(sorted(parts)) if len(parts) <= MAX_PARTS else ()


def _compute_chunk_parts(layout: Layout) -> tuple[Part, ...]:
    return tuple(_split_into_chunks(layout, 0, layout.size)) if layout.size <= _MAX_CHUNKED_BYTES else ()


def _compute_padding_parts(layout: Layout, parts: tuple[Part, ...]) -> tuple[Part, ...]:
    ends = [0, *[part.offset + SIZES[part.type] for part in parts]]
    starts = [*[part.offset for part in parts], layout.size]
    return tuple([part for gap in zip(ends, starts, strict=True) for part in _split_into_chunks(layout, *gap)])


def _split_into_chunks(layout: Layout, offset: int, end: int) -> Iterator[Part]:
    """Yield the widest integer or reference parts that cover the bytes of `layout` from `offset` up to `end`."""
    for size, type_ in INTEGERS_BY_SIZE.items():
        while end - offset >= size:
            is_reference = offset in layout.references
            yield Part(offset, PTR if is_reference else type_, is_reference)
            offset += size


@memoized
def split_into_words(type_: Type) -> tuple[Part, ...]:
    """Return parts that cover all bytes of `type_` and divide no aligned field. Floats stay in vector registers."""
    layout = get_layout(type_)
    if type_.core_name in VECTORS and layout.size >= SIZES[VECTOR]:
        return (Part(0, make_vector_type(I64, layout.size // SIZES[I64])),)
    floats, offset = dict(_find_floats(type_, 0)), 0
    parts: list[Part] = []
    while offset < layout.size:
        run = [floats.get(offset + SIZES[FLOAT] * lane) == FLOAT for lane in range(4)]
        if all(run[:2]):
            parts.append(Part(offset, make_vector_type(FLOAT, 4 if all(run) else 2)))
        elif floats.get(offset) in (DOUBLE, VECTOR):
            parts.append(Part(offset, floats[offset]))
        else:
            parts.append(next(_split_into_chunks(layout, offset, layout.size)))
        offset += SIZES[parts[-1].type]
    return tuple(parts)


def _find_floats(type_: Type, offset: int) -> Iterator[tuple[int, str]]:
    """Yield the offset and type of each float, double and 128-bit vector in a `type_` that lies at `offset`."""
    shape = get_value_layout(type_)
    yield from [(offset + part.offset, part.type) for part in shape.parts if part.type in (FLOAT, DOUBLE, VECTOR)]
    if shape.is_in_memory and not shape.type_layout.is_custom:
        for field, field_offset in shape.type_layout.offsets.items():
            yield from _find_floats(field.stored_type, offset + field_offset)


def get_result_registers(result: Type) -> tuple[str, ...]:
    return () if result.is_void or get_value_layout(result).needs_result_buffer else get_value_layout(result).registers


def has_result_buffer(result: Type) -> bool:
    return not result.is_void and get_value_layout(result).needs_result_buffer
