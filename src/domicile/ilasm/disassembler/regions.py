"""Conversion of exception clauses to nested blocks, where blocks can express the clause table exactly."""

from collections.abc import Container, Sequence
from itertools import groupby
from typing import NamedTuple

from domicile.metadata.body import Clause, ClauseKind

_MAX_OPEN_SPANS = 200  # Deeper nesting would be mostly indentation, and the assembler would reject it.


class Block(NamedTuple):
    extent: range
    clause: Clause | None  # None for the protected block.
    is_filter: bool = False


def build_blocks(clauses: Sequence[Clause], boundaries: Container[int]) -> list[Block] | None:
    """Return the blocks of `clauses` in opening order, or None unless reassembly yields the same clauses in order.

    Each block must start and end at one of the instruction `boundaries`.
    """
    statements: list[list[Block]] = []
    for protected, handlers in groupby(clauses, lambda clause: clause.protected):
        blocks = [Block(protected, None)]
        for clause in handlers:
            if clause.kind is ClauseKind.FILTER:
                blocks.append(Block(clause.filter, clause, is_filter=True))
            blocks.append(Block(clause.handler, clause))
        position = protected.start
        for block in blocks:
            if not block.extent or block.extent.start != position or position not in boundaries:
                return None
            position = block.extent.stop
        if position not in boundaries:
            return None
        statements.append(blocks)
    # The assembler records a statement when it ends, so an inner one comes before an outer one that ends with it.
    ends = [(blocks[-1].extent.stop, -blocks[0].extent.start) for blocks in statements]
    if ends != sorted(set(ends)):
        return None
    spans = [(blocks[0].extent.start, blocks[-1].extent.stop, True) for blocks in statements]
    spans += [(block.extent.start, block.extent.stop, False) for blocks in statements for block in blocks]
    if not _are_spans_nested(spans):
        return None
    return sorted(
        (block for blocks in statements for block in blocks), key=lambda block: (block.extent.start, -block.extent.stop)
    )


def _are_spans_nested(spans: list[tuple[int, int, bool]]) -> bool:
    """Return whether `spans` nest properly, with try statements and blocks at alternating nesting levels."""
    enclosing: list[tuple[int, bool]] = []
    for start, stop, is_statement in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
        while enclosing and enclosing[-1][0] <= start:
            enclosing.pop()
        if enclosing and (enclosing[-1][0] < stop or enclosing[-1][1] == is_statement):
            return False
        if len(enclosing) == _MAX_OPEN_SPANS:
            return False
        enclosing.append((stop, is_statement))
    return True
