"""Finds the natural loops of a function."""

from typing import NamedTuple

from domicile.compiler.ir.nodes import Block, Function


class Loop(NamedTuple):
    header: Block
    blocks: set[Block]


def compute_reverse_postorder(start: Block, within: set[Block] | None = None) -> list[Block]:
    """Return the blocks reachable from `start` in reverse postorder, restricted to `within` if it is given."""
    finished, seen, path = [], {start}, [(start, start.successors)]
    while path:
        worklist = path[-1][1]
        if not worklist:
            finished.append(path.pop()[0])
        elif (successor := worklist.pop()) not in seen and (within is None or successor in within):
            seen.add(successor)
            path.append((successor, successor.successors))
    return finished[::-1]


def find_loops(function: Function) -> list[Loop]:
    """Return the natural loops of `function`, inner loops first. Irreducible cycles are omitted."""
    blocks = compute_reverse_postorder(function.entry)
    order = {block: position for position, block in enumerate(blocks)}
    predecessors: dict[Block, set[Block]] = {block: set() for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].add(block)
    loops = []
    for header in reversed(blocks):
        worklist = [source for source in predecessors[header] if order[source] >= order[header]]
        members = {header} if worklist else set()
        while worklist and members:
            block = worklist.pop()
            if order[block] < order[header]:
                members = set()
            elif block not in members:
                members.add(block)
                worklist += predecessors[block]
        if members:
            loops.append(Loop(header, members))
    return loops
