"""Field layout (ECMA-335 II.10.7). Struct layouts match CoreCLR exactly, since programs can observe them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from domicile.errors import BadImage
from domicile.metadata import schema
from domicile.metadata.custom_attribute import (
    read_fixed_arguments,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import TypeAttributes
from domicile.shim.instruction_sets import NARROW_VECTOR_T, NO_VECTOR256
from domicile.typesystem.depth_limits import check_nesting_depth
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Field
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import NamedType, Type

WORD_BYTES = 8
MAX_INSTANCE_BYTES = 1 << 27
MAX_REFERENCES = 1 << 20  # A type descriptor lists the offset of each reference.
_NARROWING_RESTRICTIONS = frozenset({NO_VECTOR256, NARROW_VECTOR_T})
_NUMERIC_VECTOR = "System.Numerics.Vector`1"
VECTORS = frozenset({_NUMERIC_VECTOR, *[f"System.Runtime.Intrinsics.Vector{bits}`1" for bits in (128, 256, 512)]})

_PACKINGS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
_SMALL_SIZES = {E.VOID: 1, E.BOOLEAN: 1, E.I1: 1, E.U1: 1, E.CHAR: 2, E.I2: 2, E.U2: 2, E.I4: 4, E.U4: 4, E.R4: 4}
_WIDE_ALIGNMENTS = {
    "System.Int128": 16,
    "System.UInt128": 16,
    "System.Runtime.Intrinsics.Vector128`1": 16,
    "System.Runtime.Intrinsics.Vector256`1": 32,
    "System.Runtime.Intrinsics.Vector512`1": 64,
}


def align_up(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


@dataclass
class Layout:
    size: int = 0
    alignment: int = 1
    offsets: dict[Field, int] = field(default_factory=dict)  # Declared fields only, not inherited ones.
    references: list[int] = field(default_factory=list)  # The offset of every object reference, at any depth.
    byrefs: list[int] = field(default_factory=list)  # The offset of every managed pointer, at any depth.
    is_custom: bool = False  # Has significant bytes outside any field, or overlapping fields.

    @property
    def has_byrefs(self) -> bool:
        return bool(self.byrefs)

    @property
    def pointer_count(self) -> int:
        return len(self.references) + len(self.byrefs)

    def get_packed_alignment(self, packing: int) -> int:
        """Return the alignment under `packing`, which does not apply to references or byrefs: the collector scans whole
        words.
        """
        return min(self.alignment, packing) if packing and not self.pointer_count else self.alignment

    def add_field(self, member: Field, offset: int, packing: int = 0) -> None:
        field_layout = get_layout(member.stored_type)
        self.offsets[member] = offset
        self.size = max(self.size, offset + field_layout.size)
        self.alignment = max(self.alignment, field_layout.get_packed_alignment(packing))
        _check_reference_count(member.owner, self.pointer_count + field_layout.pointer_count)
        self.references += [offset + inner for inner in field_layout.references]
        self.byrefs += [offset + inner for inner in field_layout.byrefs]
        self.is_custom |= field_layout.is_custom

    def append_fields(self, members: Iterable[Field], packing: int = 0) -> None:
        for member in members:
            self.add_field(
                member, align_up(self.size, get_layout(member.stored_type).get_packed_alignment(packing)), packing
            )


def _check_reference_count(type_: NamedType, reference_count: int) -> None:
    if reference_count > MAX_REFERENCES:
        raise LoadError(
            f"The type '{type_}' contains {reference_count} references, but may not have more than "
            f"{MAX_REFERENCES} references."
        )


def _get_struct_field_types(type_: NamedType) -> list[NamedType]:
    types = [member.stored_type for member in type_.instance_fields]
    return [
        field_type for field_type in types if isinstance(field_type, NamedType) and field_type.element is E.VALUETYPE
    ]


@memoized
def get_layout(type_: Type) -> Layout:
    """Return the layout of a storage location of `type_`: a local, a field or an array element."""
    if type_.is_reference:
        return Layout(WORD_BYTES, WORD_BYTES, references=[0])
    if type_.element in (E.VAR, E.MVAR):
        raise LoadError(f"The generic parameter '{type_}' has no layout: expected a closed type.")
    if type_.element in (E.VALUETYPE, E.TYPEDBYREF):
        assert isinstance(type_, NamedType)
        return get_instance_layout(type_)
    size = _SMALL_SIZES.get(type_.element, WORD_BYTES)
    return Layout(size, size, byrefs=[0] if type_.element is E.BYREF else [])


@memoized
def get_instance_layout(type_: NamedType) -> Layout:
    """Return the instance layout of `type_`.

    For a value type it covers the fields. For a class it covers the whole object, including the type word.
    """
    if type_.underlying.is_primitive:  # An enum is stored as its underlying type, whatever layout it declares.
        size = get_layout(type_.underlying).size
        return Layout(size, size, dict.fromkeys(type_.instance_fields, 0))
    check_nesting_depth(type_, _get_struct_field_types)
    layout = _get_inherited_layout(type_)
    start, fields = layout.size, type_.instance_fields
    packing, min_size = get_packing_and_size(type_)
    kind = type_.layout_kind
    if kind == TypeAttributes.EXPLICIT_LAYOUT:
        _apply_explicit_layout(type_, layout, packing)
    elif kind == TypeAttributes.SEQUENTIAL_LAYOUT and not any(map(_contains_references, fields)):
        layout.append_fields(fields, packing)
    else:
        _apply_auto_layout(layout, fields)
        min_size = 0
        if type_.is_value_type:
            layout.alignment = _compute_auto_alignment(layout)
    layout.alignment = _WIDE_ALIGNMENTS.get(type_.core_name, layout.alignment)
    features = type_.system.options.processor_features
    if type_.core_name == _NUMERIC_VECTOR and "avx2" in features and _NARROWING_RESTRICTIONS.isdisjoint(features):
        min_size = 32
    if min_size:
        layout.is_custom |= start + min_size > layout.size
        layout.size = align_up(max(layout.size, start + min_size), WORD_BYTES if layout.pointer_count else 1)
    elif type_.is_value_type:
        layout.size = align_up(max(layout.size, 1), layout.alignment)
    if layout.references:
        layout.alignment = WORD_BYTES
    if type_.is_value_type and len(fields) == 1:
        _repeat_inline_array(type_, layout)
    if layout.size > MAX_INSTANCE_BYTES:
        raise LoadError(f"The type '{type_}', of {layout.size} bytes, is larger than {MAX_INSTANCE_BYTES} bytes.")
    if layout.has_byrefs and not type_.is_byref_like:
        raise LoadError(f"The type '{type_}' has a byref or byref-like field, but is not byref-like itself.")
    return layout


def get_packing_and_size(type_: NamedType) -> tuple[int, int]:
    """Return the `.pack` and `.size` values of `type_` (II.22.8), or (0, 0) if the type declares neither."""
    for packing, size, _ in type_.module.tables[schema.ClassLayoutRow].where("parent", type_.token):
        if packing not in _PACKINGS and type_.layout_kind:
            raise LoadError(f"Could not load type '{type_}' because its packing, {packing}, is not one of {_PACKINGS}.")
        return packing, size
    return 0, 0


def get_allocation_size(type_: NamedType) -> int:
    """Return the size in bytes of an object or a box of `type_`.

    An object that may end in a buffer is padded, so that a byref to the end of the buffer still points into it.
    """
    layout = get_instance_layout(type_)
    return align_up(layout.size + (WORD_BYTES if type_.is_value_type else layout.is_custom), WORD_BYTES)


def _get_inherited_layout(type_: NamedType) -> Layout:
    if type_.is_value_type:
        return Layout()
    if not type_.base:
        return Layout(WORD_BYTES, WORD_BYTES)
    base = Layout()
    for ancestor in type_.ancestry[:0:-1]:  # Root first, which limits Python's recursion depth.
        assert isinstance(ancestor, NamedType)
        base = get_instance_layout(ancestor)
    return Layout(base.size, base.alignment, references=list(base.references), is_custom=base.is_custom)


def _contains_references(member: Field) -> bool:
    return bool(get_layout(member.stored_type).references)


def _is_struct(member: Field) -> bool:
    return member.stored_type.underlying.element in (E.VALUETYPE, E.TYPEDBYREF)


def _compute_auto_alignment(layout: Layout) -> int:
    """Return the alignment of an auto-layout struct with `layout`.

    The alignment lets the struct be copied in one move or in whole words.
    """
    if layout.size <= WORD_BYTES:
        return 1 << max(layout.size - 1, 0).bit_length()
    if layout.references:
        return WORD_BYTES
    return layout.alignment if all(map(_is_struct, layout.offsets)) else max(layout.alignment, WORD_BYTES)


def _apply_auto_layout(layout: Layout, fields: list[Field]) -> None:
    """Add `fields` to `layout` in this order: references, primitives by decreasing size, then structs.

    Small fields first fill the trailing padding of the base class.
    """

    def get_sort_key(member: Field) -> int:
        if member.stored_type.is_reference:
            return -2 * WORD_BYTES
        return 0 if _is_struct(member) else -get_layout(member.stored_type).size

    pending = sorted(fields, key=get_sort_key)
    while layout.size % WORD_BYTES:
        filler = next(
            (
                candidate
                for candidate in pending
                if -WORD_BYTES < get_sort_key(candidate) < 0 and not layout.size % -get_sort_key(candidate)
            ),
            None,
        )
        if not filler:
            break
        pending.remove(filler)
        layout.append_fields([filler])
    layout.append_fields(pending)


def _apply_explicit_layout(type_: NamedType, layout: Layout, packing: int) -> None:
    start = layout.size
    layout.is_custom = True
    for member in type_.instance_fields:
        rows = type_.module.tables[schema.FieldLayoutRow].where("field", member.token)
        if not rows:
            raise LoadError(f"The field '{member}' has no offset, though its type has explicit layout.")
        layout.add_field(member, start + rows[0].offset, packing)
    layout.references, layout.byrefs = sorted(set(layout.references)), sorted(set(layout.byrefs))
    if invalid_offsets := _find_invalid_pointer_offsets(
        layout, attrgetter("references")
    ) | _find_invalid_pointer_offsets(layout, attrgetter("byrefs")):
        raise LoadError(
            f"Could not load type '{type_}' because it contains an object field at offset "
            f"{min(invalid_offsets) - start} "
            "that is incorrectly aligned or overlapped by a non-object field."
        )


def _find_invalid_pointer_offsets(layout: Layout, get_pointers: Callable[[Layout], list[int]]) -> set[int]:
    """Return offsets from `get_pointers(layout)` that are misaligned or overlap a field of another kind.

    The search stops at the first overlapping field, so the result may be incomplete.
    """
    pointers = get_pointers(layout)
    for member, offset in layout.offsets.items():
        field_layout = get_layout(member.stored_type)
        first, end = (bisect_left(pointers, edge) for edge in (offset - WORD_BYTES + 1, offset + field_layout.size))
        if overlapped := {*pointers[first:end]} - {
            offset + inner_offset for inner_offset in get_pointers(field_layout)
        }:
            return overlapped
    return {pointer for pointer in pointers if pointer % WORD_BYTES}


def get_inline_array_length(type_: NamedType) -> int | None:
    value = type_.find_attribute("System.Runtime.CompilerServices.InlineArrayAttribute")
    try:
        return None if value is None else read_fixed_arguments(value, E.I4)[0]
    except BadImage:  # CoreCLR ignores a truncated attribute.
        return None


def _repeat_inline_array(type_: NamedType, layout: Layout) -> None:
    length = get_inline_array_length(type_)
    if length is None:
        return
    stride = layout.size
    if not 0 < length * stride <= MAX_INSTANCE_BYTES:
        raise LoadError(
            f"The inline array '{type_}' cannot have {length} elements because its size must be "
            f"1 to {MAX_INSTANCE_BYTES} bytes, not {length * stride}."
        )
    _check_reference_count(type_, length * layout.pointer_count)
    layout.references, layout.byrefs = (
        [stride * index + offset for offset in pointers for index in range(length)]
        for pointers in (layout.references, layout.byrefs)
    )
    layout.size *= length
    layout.is_custom = True


def get_field_offset(member: Field) -> int:
    """Return the offset of `member` from the start of its object or value."""
    return get_instance_layout(member.owner).offsets[member]


class Statics(NamedTuple):
    shared: Layout
    per_thread: Layout


@memoized
def get_statics_layout(type_: NamedType) -> Statics:
    statics = Statics(Layout(), Layout())
    for member in type_.fields:
        if member.is_static and not member.is_literal and not member.rva:
            if member.stored_type.is_byref_like or member.stored_type.element is E.BYREF:
                raise LoadError(
                    f"The static field '{member}' cannot be a byref or byref-like, "
                    f"but has the type '{member.stored_type}'."
                )
            (statics.per_thread if member.is_thread_static else statics.shared).append_fields([member])
    return statics
