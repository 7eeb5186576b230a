"""Flow-insensitive points-to analysis: the slots and allocations into which each value of a function may point."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from domicile.compiler.ir.nodes import I64, PTR, Constant, Instruction, Value
from domicile.compiler.passes.induction_variables import PURE_OPS

UNKNOWN_LOCATION = 1  # Represents all untracked memory, and everything that has escaped.
_POINTER_CARRYING_TYPES = (PTR, I64)  # A small struct may be moved as words.
_TRACKED_OPS = frozenset({"load", "store", "copy", "offset", "select", "other_than"})
_NON_ESCAPING_OPS = frozenset({"icmp", "fill", "keep_alive", "barrier"})


def iterate_bits(locations: int) -> Iterator[int]:
    while locations:
        yield (lowest := locations & -locations)
        locations ^= lowest


class PointsToAnalysis:
    """Points-to sets as bit masks of locations. A location has escaped if untracked code can reach it.

    The analysis is field-insensitive: a word loaded from a location may point to anything that the location contains.
    Arithmetic on such a word is therefore treated as integer arithmetic, and causes no escape.
    """

    def __init__(self, instructions: Sequence[Instruction], locations: Sequence[Value]) -> None:
        self.bits = {location: 2 << number for number, location in enumerate(locations)}
        self.contents: defaultdict[int, int] = defaultdict(int)
        self.escaped = UNKNOWN_LOCATION
        self._tracked = [instruction for instruction in instructions if instruction.op in _TRACKED_OPS]
        self._targets: dict[Value, int] = dict.fromkeys(self._tracked, 0) | self.bits
        self._exposed = [
            operand
            for instruction in instructions
            if instruction.op not in _TRACKED_OPS and instruction.op not in _NON_ESCAPING_OPS
            for operand in instruction.operands
            if operand in self._targets and (operand.type == PTR or instruction.op not in PURE_OPS)
        ]
        self._by_type: defaultdict[Value, int] = defaultdict(int)
        for location, bit in self.bits.items():
            if isinstance(location, Instruction):
                self._by_type[location.operands[0]] |= bit
        self.mark_locations_escaped(0)

    def get_pointees(self, value: Value) -> int:
        return self._targets.get(value, 0 if isinstance(value, Constant) else UNKNOWN_LOCATION)

    def mark_locations_escaped(self, locations: int) -> None:
        """Mark `locations` as escaped, and propagate to a fixed point."""
        self.escaped |= locations
        while self._run_propagation_pass():
            pass

    def _get_loaded_pointees(self, address: Value) -> int:
        locations = self.get_pointees(address)
        pointees = UNKNOWN_LOCATION if locations & self.escaped else 0
        for location in iterate_bits(locations & ~self.escaped):
            pointees |= self.contents[location]
        return pointees

    def _record_store(self, address: Value, written: int) -> bool:
        locations, has_changed = self.get_pointees(address), False
        if locations & self.escaped:
            self.escaped |= written
        for location in iterate_bits(locations if written else 0):
            has_changed |= bool(written & ~self.contents[location])
            self.contents[location] |= written
        return has_changed

    def _compute_result_pointees(self, instruction: Instruction) -> int:
        match instruction.op:
            case "load":
                return self._get_loaded_pointees(instruction.operands[0])
            case "offset" if instruction.detail.is_unbounded:
                return self.get_pointees(instruction.operands[0]) | UNKNOWN_LOCATION
            case "select":
                return self.get_pointees(instruction.operands[1]) | self.get_pointees(instruction.operands[2])
            case "other_than":
                return self.get_pointees(instruction.operands[0]) & ~sum(
                    [self._by_type[type_] for type_ in set(instruction.operands[1:])]
                )
        return self.get_pointees(instruction.operands[0])

    def _run_propagation_pass(self) -> bool:
        escaped, has_changed = self.escaped, False
        for instruction in self._tracked:
            if instruction.op == "copy":
                has_changed |= self._record_store(
                    instruction.operands[0], self._get_loaded_pointees(instruction.operands[1])
                )
            elif instruction.op == "store":
                if instruction.operands[1].type in _POINTER_CARRYING_TYPES:
                    has_changed |= self._record_store(
                        instruction.operands[0], self.get_pointees(instruction.operands[1])
                    )
            elif (
                instruction.type in _POINTER_CARRYING_TYPES
                and (pointees := self._compute_result_pointees(instruction)) & ~self._targets[instruction]
            ):
                self._targets[instruction] |= pointees
                has_changed = True
        for value in self._exposed:
            self.escaped |= self._targets[value]
        for location in iterate_bits(self.escaped):
            self.escaped |= self.contents[location]
        return has_changed or escaped != self.escaped
