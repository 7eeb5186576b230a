"""Merges the evaluation stack, or a result, from several incoming edges into one block."""

from collections.abc import Sequence

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import PTR, Block, Constant, Value
from domicile.compiler.operands import Operand
from domicile.importer.stack import StackKind, get_common_kind, get_stack_kind
from domicile.importer.walker import require_same_depth
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.types import Type

_WIDEST = {
    StackKind.INT32: E.I4,
    StackKind.INT64: E.I8,
    StackKind.NATIVE_INT: E.I,
    StackKind.FLOAT32: E.R4,
    StackKind.FLOAT64: E.R8,
}


class StackWidened(Exception):
    """A back edge carries a wider stack value than its loop header was built for, so compilation must restart."""


class MergePoint:
    """A block with several incoming edges. They stay open until it is entered, so that common types can be chosen."""

    def __init__(self, emitter: Emitter, back_edge_kinds: dict[int, StackKind], *, is_cold: bool = False) -> None:
        """`back_edge_kinds` maps a stack depth to the kind that earlier attempts saw after the block was entered."""
        self._emitter = emitter
        self._back_edge_kinds = back_edge_kinds
        self.block = emitter.create_block()
        self.block.is_cold = is_cold
        self._open_edges: list[tuple[Block, Sequence[Operand]]] = []
        self._slots: list[tuple[Value, Type]] | None = None

    def add_edge(self, operands: Sequence[Operand]) -> None:
        """End the current block with an edge that carries `operands` to the merge point."""
        emitter = self._emitter
        if self._slots is None:
            self._open_edges.append((emitter.block, operands))
            emitter.block = emitter.create_block()
            return
        require_same_depth(len(operands), len(self._slots))
        for depth, (operand, (slot, type_)) in enumerate(zip(operands, self._slots, strict=True)):
            kind = get_common_kind(operand.kind, get_stack_kind(type_))
            if kind is not get_stack_kind(type_) and kind in _WIDEST:
                self._back_edge_kinds[depth] = kind
                raise StackWidened
            value_access.store_value(emitter, slot, operand, type_)
        emitter.emit_jump(self.block)

    def enter_block(self, *, is_complete: bool) -> list[Operand]:
        """Continue in the merged block, and return its operands. `is_complete` means that no more edges will be
        added.
        """
        emitter, edges = self._emitter, self._open_edges
        if is_complete and len(edges) == 1:
            emitter.block = edges[0][0]
            if self.block.is_cold and not emitter.block.is_cold:
                emitter.continue_in_block(self.block)
            return list(edges[0][1])
        by_depth = enumerate(zip(*[operands for _, operands in edges], strict=False))
        types = [
            _compute_common_type(emitter, column, self._back_edge_kinds.get(depth, column[0].kind))
            for depth, column in by_depth
        ]
        self._slots = [(value_access.allocate_temporary(emitter, type_), type_) for type_ in types]
        for emitter.block, operands in edges:
            self.add_edge(operands)
        self.block.is_cold |= all(source.is_cold for source, _ in edges)
        emitter.block = self.block
        return [
            value_access.load_value(emitter, slot, type_) if is_complete else _load_without_class(emitter, slot, type_)
            for slot, type_ in self._slots
        ]


def _load_without_class(emitter: Emitter, slot: Value, type_: Type) -> Operand:
    """Load `slot`, typing a reference as `object`, since a later edge may carry any class."""
    return value_access.load_value(emitter, slot, emitter.system.object if type_.is_reference else type_)


def _compute_common_type(emitter: Emitter, operands: Sequence[Operand], kind: StackKind) -> Type:
    for other in operands:
        kind = get_common_kind(kind, other.kind)
    if kind is StackKind.VALUE and operands[0].type:
        return operands[0].type
    if kind is StackKind.OBJECT:
        types = {operand.type for operand in operands if not isinstance(operand.value, Constant)}
        only = types.pop() if len(types) == 1 else None
        return only if only and only.is_reference else emitter.system.object
    if kind is StackKind.BYREF or (
        kind is StackKind.NATIVE_INT and any(operand.value.type == PTR for operand in operands)
    ):
        target = emitter.system.get_primitive_type(E.U1)
        return target.byref if kind is StackKind.BYREF else target.pointer
    return emitter.system.get_primitive_type(_WIDEST[kind])
