"""Validation of the nesting of exception regions and of control transfers between them (ECMA-335 I.12.4.2.7-8)."""

from typing import NamedTuple

from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
lazy from domicile.importer.flow import BasicBlock, FlowGraph

_TRY, _FILTER, _CATCH = "try block", "filter", "catch handler"
_HANDLERS = {ClauseKind.FINALLY: "finally handler", ClauseKind.FAULT: "fault handler"}
MAX_REGION_NESTING = 500  # Each catch clause of one try block counts.
REGION_ONLY_OPS = frozenset({Op.ENDFINALLY, Op.ENDFILTER, Op.RETHROW})


class _Region(NamedTuple):
    name: str
    span: range
    clause: Clause


def _get_clause_regions(clause: Clause) -> list[_Region]:
    regions = [_Region(_HANDLERS.get(clause.kind, _CATCH), clause.handler, clause)]
    regions.append(_Region(_TRY, clause.protected, clause))
    return regions + [_Region(_FILTER, clause.filter, clause)] * (clause.kind is ClauseKind.FILTER)


def check_nesting(clauses: tuple[Clause, ...], size: int) -> None:
    """Regions nest or lie apart. A clause's own lie side by side in the same region, and inner clauses come first."""
    numbered = [(number, region) for number, clause in enumerate(clauses) for region in _get_clause_regions(clause)]
    # Of two regions with the same span, that of the later clause is the outer one.
    numbered.sort(key=lambda item: (item[1].span.start, -item[1].span.stop, -item[0]))
    enclosing: list[tuple[int, _Region]] = []
    parents: dict[int, _Region | None] = {}
    for number, region in numbered:
        name, span, _ = region
        if not span or span.stop > size:
            raise InvalidProgram(f"a {name} is empty, or reaches past the end of the method", min(span.start, size))
        while enclosing and enclosing[-1][1].span.stop <= span.start:
            enclosing.pop()
        if enclosing and (enclosing[-1][1].span.stop < span.stop or enclosing[-1][0] == number):
            raise InvalidProgram(f"a {name} overlaps a {enclosing[-1][1].name}", span.start)
        if enclosing and enclosing[-1][1].name == _FILTER:
            raise InvalidProgram(f"a {name} lies in a filter", span.start)
        if enclosing and enclosing[-1][1].name == name == _TRY and enclosing[-1][0] < number:
            raise InvalidProgram("a try block is listed after the one around it", span.start)
        if len(enclosing) == MAX_REGION_NESTING:
            raise InvalidProgram(f"exception clauses nest more than {MAX_REGION_NESTING} deep", span.start)
        protected = region.clause.protected
        parent = next(
            (outer for _, outer in reversed(enclosing) if outer.name != _TRY or outer.span != protected), None
        )
        if parents.setdefault(number, parent) != parent or (enclosing and name != _TRY and enclosing[-1][1] != parent):
            raise InvalidProgram(f"a {name} does not lie in the same region as the rest of its clause", span.start)
        enclosing.append((number, region))


def _get_enclosing_regions(block: BasicBlock) -> list[_Region]:
    """Return the exception regions that contain `block`, innermost first."""
    clauses = dict.fromkeys([*block.protected_by, *block.handler_of, *filter(None, [block.filter_of])])
    regions = [region for clause in clauses for region in _get_clause_regions(clause) if block.offset in region.span]
    return sorted(regions, key=lambda region: (len(region.span), region.name != _TRY))


def check_transfers(graph: FlowGraph) -> None:
    regions = {block: _get_enclosing_regions(block) for block in graph.blocks.values() if block.order >= 0}
    if entered := next((region for region in regions[graph.entry] if region.name != _TRY), None):
        raise InvalidProgram(f"the method starts in a {entered.name}", 0)
    for block, inside in regions.items():
        last = block.instructions[-1]
        reason = _find_placement_error(last.op, inside)
        for successor in block.successors:
            verb = "control falls" if successor is block.next else f"{last.op.mnemonic} goes"
            if crossing := _find_transfer_error(last.op, inside, regions[successor], successor.offset):
                reason = f"{verb} {crossing}"
        if reason:
            raise InvalidProgram(reason, last.offset)
        handler = next((region for region in inside if region.name != _TRY), None)
        for instruction in block.instructions if handler else ():
            if handler and instruction.op is Op.LOCALLOC:
                raise InvalidProgram(f"localloc stands in a {handler.name}", instruction.offset)


def _find_placement_error(op: Op, inside: list[_Region]) -> str | None:
    """Return why `op` is invalid in the regions `inside`, or None if it is valid."""
    innermost = inside[0].name if inside else None
    if op in (Op.RET, Op.JMP) and innermost:
        return f"{op.mnemonic} stands in a {innermost}"
    if op is Op.ENDFINALLY and innermost not in _HANDLERS.values():
        return "endfinally stands outside a finally or fault handler"
    if op is Op.ENDFILTER and innermost != _FILTER:
        return "endfilter stands outside a filter"
    if op is Op.RETHROW and all(region.name != _CATCH for region in inside):
        return "rethrow stands outside a catch handler"
    return None


def _find_transfer_error(op: Op, source: list[_Region], target: list[_Region], offset: int) -> str | None:
    """Return why `op` may not transfer control from the regions `source` to `offset` in `target`, or None."""
    before, after = set(source), set(target)
    left = [region for region in source if region not in after]
    for region in left:
        if op is not Op.LEAVE or region.name not in (_TRY, _CATCH):
            return f"out of a {region.name}"
    for region in target:
        if region in before or (region.name == _TRY and offset == region.span.start):
            continue
        # A catch handler may go back to anywhere in its own try block, as Visual Basic's `Resume` does.
        if region.name != _TRY or not any(
            exited.name == _CATCH and exited.clause.protected == region.span for exited in left
        ):
            return f"into {'the middle of ' * (region.name == _TRY)}a {region.name}"
    return None
