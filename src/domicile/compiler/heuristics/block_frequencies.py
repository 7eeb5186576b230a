"""Block frequencies: instrumented code counts its branches, and optimised code derives frequencies from the counts.

A method's counters have one row for its entry and one for each branch or switch. A row has one count per edge, preceded
by their sum, which only eager code maintains.
"""

from collections.abc import Sequence
from typing import NamedTuple

from domicile.compiler.emitter import Emitter, Tier
from domicile.compiler.ir.nodes import I32, VOID, Block, Constant, Value
from domicile.importer.flow import BasicBlock, get_flow_graph
from domicile.metadata.opcodes import Op
from domicile.native.context import BRANCH_COUNTER_BYTES
from domicile.native.declarations import REGISTRY
from domicile.native.helpers import Helper
from domicile.native.symbols import Symbol, SymbolKind, get_native_symbol
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized

_ENTRY_ROW = range(1, 2)
_MIN_SAMPLES = 50  # A branch with fewer executions counts as unprofiled.
_COLD_PROBABILITY = 0.005
_DEFAULT_TRIP_COUNT = 8
_UNPROFILED_LOOP_FREQUENCY = 0.5  # The program may reach the loop later and run it for long.
_MAX_WEIGHT = 2000


class _CounterLayout(NamedTuple):
    rows: dict[BasicBlock, range]
    length: int


@memoized
def _compute_counter_layout(definition: Method) -> _CounterLayout:
    rows, end = {}, _ENTRY_ROW.stop
    for block in get_flow_graph(definition).blocks.values():
        if len(block.successors) > 1:
            rows[block] = range(end + 1, end := end + 1 + len(block.successors))
    return _CounterLayout(rows, end)


def _compute_branch_weight(probability: float) -> int:
    """Return the LLVM branch weight for `probability`.

    The weight is rounded to a power of two, so that similar runs give equal LLVM text.
    """
    return max(1, 1 << int(probability * _MAX_WEIGHT).bit_length() >> 1)


def set_branch_weights(edges: Sequence[Block], probabilities: Sequence[float]) -> None:
    for edge, probability in zip(edges, probabilities, strict=True):
        edge.weight = _compute_branch_weight(probability)


class BlockFrequencies:
    """The frequencies of one method's blocks, per call of the function that the method is compiled or inlined into."""

    def __init__(self, emitter: Emitter, method: Method) -> None:
        compilation = emitter.compilation
        self._emitter = emitter
        self._graph = get_flow_graph(method)
        self._rows, length = _compute_counter_layout(method.definition)
        self._symbol = SymbolKind.BRANCH_COUNTERS.make_symbol(method.key, str(length)) if self._rows else None
        self._is_instrumented = compilation.tier in (Tier.BASELINE, Tier.EAGER)
        self._branch_counts = (
            compilation.profile.get_branch_counts(self._symbol.name) if compilation.profile and self._symbol else ()
        )
        self._entry_count = self._branch_counts[_ENTRY_ROW.start] if self._branch_counts else 0
        self._incoming_frequencies: dict[BasicBlock, float] = {}
        self.entry_frequency = compilation.frequency

    # Instrumentation.

    def _emit_counter(self, row: range, edge_index: Value) -> None:
        assert self._symbol
        emitter = self._emitter
        start = emitter.get_symbol_address(Symbol(self._symbol.name, (row.start - 1) * BRANCH_COUNTER_BYTES))
        operands = [start, emitter.emit_convert(edge_index, I32)]
        if emitter.optimizes:
            operands += [
                emitter.get_symbol_address(get_native_symbol(REGISTRY.helpers[Helper.RECORD_BRANCH_AND_HOTNESS])),
                emitter.context,
            ]
            operands.append(emitter.get_symbol_address(emitter.compilation.symbol))
        emitter.emit_instruction("count_branch", VOID, operands)

    def emit_entry_counter(self) -> None:
        if self._is_instrumented and self._symbol:
            self._emit_counter(_ENTRY_ROW, Constant(I32, 0))

    def emit_branch_counter(self, block: BasicBlock, selector: Value) -> None:
        """Emit an increment of the counter of `block` that `selector` indexes. A switch's default edge is last."""
        if self._is_instrumented and block in self._rows and not isinstance(selector, Constant):
            emitter, row = self._emitter, self._rows[block]
            if block.instructions[-1].op is Op.SWITCH:
                selector = emitter.emit_intrinsic(
                    "umin", selector.type, selector, Constant(selector.type, len(row) - 1)
                )
            self._emit_counter(row, selector)

    # Profile use.

    def _get_counter_row(self, block: BasicBlock) -> Sequence[int]:
        row = self._rows.get(block)
        return self._branch_counts[row.start : row.stop] if row else ()

    def _get_successor_counts(self, block: BasicBlock) -> list[tuple[BasicBlock, int]]:
        """Return each successor of `block` with its count. A branch's target is successor 0, but has counter index
        1.
        """
        counts = self._get_counter_row(block)
        is_switch = block.instructions[-1].op is Op.SWITCH
        return list(zip(block.successors, counts if is_switch else counts[::-1], strict=False))

    def add_incoming_edge(self, block: BasicBlock) -> None:
        self._incoming_frequencies[block] = (
            self._incoming_frequencies.get(block, 0) + self._emitter.compilation.frequency
        )

    def enter_block(self, block: BasicBlock) -> None:
        frequency = self._incoming_frequencies[block]
        if self._entry_count and (execution_count := sum(self._get_counter_row(block))) >= _MIN_SAMPLES:
            frequency = self.entry_frequency * execution_count / self._entry_count
        elif block.is_loop_header:
            frequency = max(frequency * _DEFAULT_TRIP_COUNT, min(self.entry_frequency, _UNPROFILED_LOOP_FREQUENCY))
        self._emitter.compilation.frequency = frequency

    def compute_edge_frequencies(self, block: BasicBlock, edges: Sequence[Block]) -> list[float]:
        """Set the branch weights of `edges`, one per successor of `block`, and return the frequency of each edge."""
        frequency, edge_counts = self._emitter.compilation.frequency, self._get_successor_counts(block)
        execution_count = sum([count for _, count in edge_counts])
        if execution_count < _MIN_SAMPLES:
            return [frequency / (sum([edge.is_reached for edge in edges]) or 1)] * len(edges)
        set_branch_weights(edges, [count / execution_count for _, count in edge_counts])
        loops = [loop for loop in self._graph.loops if block.offset in loop]
        # A loop exit that was never taken counts as taken once.
        return [
            frequency * max(count, 1) / execution_count
            if any(target.offset not in loop for loop in loops)
            else frequency * count / execution_count
            for target, count in edge_counts
        ]

    @property
    def hot_il_bytes(self) -> int:
        """The IL size of the method's hot paths. Cold IL has a weight of 1/8, since no call in cold code is inlined."""
        total_bytes = len(self._graph.body.code)
        if self._entry_count < _MIN_SAMPLES:
            return total_bytes
        min_count = self._entry_count * _COLD_PROBABILITY
        hot_blocks = {block for block in self._rows if sum(self._get_counter_row(block)) > min_count}
        hot_blocks |= {
            target for block in hot_blocks for target, count in self._get_successor_counts(block) if count > min_count
        }
        return min(
            total_bytes // 8 + sum([block.instructions[-1].offset + 2 - block.offset for block in hot_blocks]),
            total_bytes,
        )

    @property
    def branches_per_call(self) -> float | None:
        if self._entry_count < _MIN_SAMPLES:
            return None
        return sum([sum(self._get_counter_row(block)) for block in self._rows]) / self._entry_count
