"""Loop versioning: clones a counted loop without its checks and polls, so that LLVM can vectorise the clone.

A test before the loop selects the version. If the test fails, the original loop runs and throws at the correct
iteration. A loop that a host may abort must poll periodically, so a high trip count selects a third, strip-mined
version.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from domicile.compiler.ir.builder import IRBuilder
from domicile.compiler.ir.nodes import (
    I64,
    SIZES,
    Block,
    Constant,
    Function,
    Instruction,
    Module,
    Slot,
    Value,
    get_base_address,
)
from domicile.compiler.passes.induction_variables import IterationAnalysis
from domicile.compiler.passes.loop_predication import LoopPredicator, UnprovableCheck
from domicile.compiler.passes.loops import Loop
from domicile.compiler.passes.vectorization import relax_accesses
from domicile.compiler.passes.wraparound_detection import has_possible_wraparound

_MAX_INSTRUCTIONS = 1500
_MAX_UNPOLLED_INSTRUCTIONS = 1 << 24


class LoopExit(NamedTuple):
    """A guard or branch with exactly one successor among the loop's hot blocks."""

    instruction: Instruction
    stays_if: bool
    exit_block: Block


class UseIndex:
    """The blocks that use each value or branch to each block, so that no loop has to search the whole function."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks: defaultdict[object, list[Block]] = defaultdict(list)
        self.add_blocks(blocks)

    def add_blocks(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for used in {
                used for instruction in block.instructions for used in (*instruction.operands, *instruction.targets)
            }:
                self._blocks[used].append(block)

    def find_users_outside(self, blocks: set[Block], used: Value | Block) -> list[Block]:
        return [block for block in self._blocks.get(used, ()) if block not in blocks]


def _find_loop_exit(iteration: IterationAnalysis, exit_: Instruction) -> LoopExit | None:
    if exit_.op == "guard":
        return LoopExit(exit_, True, exit_.targets[0])
    stays = [target in iteration.blocks for target in exit_.targets]
    return LoopExit(exit_, stays[0], exit_.targets[stays[0]]) if exit_.op == "branch" and any(stays) else None


class _LoopVersion:
    """A version test, and the clone of the loop that it selects."""

    def __init__(self, builder: IRBuilder, iteration: IterationAnalysis, test: Block, fallback: Block) -> None:
        self.builder, self.iteration, self.test = builder, iteration, test
        builder.block, test.is_reached = test, True
        self.predicator = LoopPredicator(builder, iteration, fallback)
        self.proved, self.counter_exit = _predicate_exits(self.predicator, iteration)
        # The exits that remain in the cloned loop.
        self.exits = [instruction for instruction in iteration.get_exits() if instruction not in self.proved]
        self.strip_exit: tuple[Instruction, Block] | None = None  # Replaces the counter exit's condition and target.

    def strip_mine(self, trip_count: int, poll: Instruction) -> list[Block]:
        """Make the clone exit after `trip_count` iterations, run `poll`, and repeat the version test.

        Return the new blocks.
        """
        builder, loop_exit = self.builder, self.counter_exit
        assert loop_exit
        is_longer, condition = self.predicator.limit_trip_count(trip_count)
        end, poll_block = builder.create_block(), builder.create_block()
        self.strip_exit, end.is_reached = (condition, end), True
        with builder.use_block(end):
            builder.emit_branch(is_longer, poll_block, loop_exit.exit_block)
            builder.block = poll_block
            builder.emit_instruction("poll", poll.type, poll.operands, poll.detail, poll.targets)
            builder.emit_jump(self.test)
        return [end, poll_block]


def version_loop(module: Module, function: Function, loop: Loop, private_slots: set[Slot], uses: UseIndex) -> None:
    """Add check-free versions of the innermost `loop` to `function` in `module`.

    This applies only to a counted loop whose checks can be predicated. `private_slots` are the slots whose addresses do
    not escape, and the index `uses` is updated with the new blocks.
    """
    if sum([len(block.instructions) for block in loop.blocks if not block.is_cold]) > _MAX_INSTRUCTIONS:
        return
    iteration = IterationAnalysis(loop, private_slots)
    poll = next((instruction for instruction in iteration.instructions if instruction.op == "poll"), None)
    if not iteration.is_analyzable or not poll:
        return
    builder = IRBuilder(module, function)
    test, otherwise = builder.create_block(), builder.create_block()
    versions = [first := _LoopVersion(builder, iteration, test, otherwise)]
    # A cold block that re-enters the loop could change anything, so the analysis holds only if none is reachable.
    has_cold_reentry = any(
        target.is_cold and target in loop.blocks for instruction in first.exits for target in instruction.targets
    )
    # The loop's values that are used outside it, where either version may have computed them.
    hot = set(iteration.blocks)
    escaping = {value: users for value in iteration.instructions if (users := uses.find_users_outside(hot, value))}
    if not first.counter_exit or has_cold_reentry or any(value.type not in SIZES for value in escaping):
        return
    added = [test, otherwise]
    if poll.detail.may_abort:
        trip_count = _MAX_UNPOLLED_INSTRUCTIONS // len(iteration.instructions)
        first.predicator.require_max_trip_count(trip_count)
        if not first.predicator.has_small_bound and iteration.can_restart_at(first.counter_exit.instruction):
            versions.append(_LoopVersion(IRBuilder(module, function), iteration, otherwise, loop.header))
            added += versions[-1].strip_mine(trip_count, poll)
    if len(versions) == 1:
        with builder.use_block(otherwise):
            builder.emit_jump(loop.header)
    _demote_to_slots(IRBuilder(module, function), iteration, escaping)
    added += [block for version in versions for block in _clone_loop(version)]
    for block in uses.find_users_outside(loop.blocks, loop.header):
        for instruction in block.instructions:
            instruction.targets = [test if target is loop.header else target for target in instruction.targets]
    uses.add_blocks(added)


def _predicate_exits(
    predicator: LoopPredicator, iteration: IterationAnalysis
) -> tuple[dict[Instruction, bool], LoopExit | None]:
    """Prove the exit conditions of `iteration` with `predicator`, where possible.

    Return the exits that the version test eliminates, with each condition's value, and the counter's exit.
    """
    counter_exit = None
    proved: dict[Instruction, bool] = {}
    postponed: list[LoopExit] = []
    for instruction in iteration.get_exits():
        if not (loop_exit := _find_loop_exit(iteration, instruction)):
            predicator.is_speculating = True
            continue
        condition, is_always_executed = (
            instruction.operands[0],
            iteration.instructions[instruction] in iteration.always_executed,
        )
        try:
            with predicator.begin_transaction():
                if not loop_exit.exit_block.is_cold and is_always_executed and not predicator.is_counted:
                    predicator.set_loop_condition(condition, expected=loop_exit.stays_if)
                # A conditional check may well fail in the iterations that skip it, as at the edge of a grid.
                elif loop_exit.exit_block.is_cold and (
                    is_always_executed or loop_exit.exit_block in iteration.loop.blocks
                ):
                    predicator.prove_condition(condition, expected=loop_exit.stays_if, precedes_test=False)
                else:
                    raise UnprovableCheck
            if loop_exit.exit_block.is_cold:
                proved[loop_exit.instruction] = loop_exit.stays_if
            else:
                counter_exit = loop_exit
        except UnprovableCheck:
            predicator.is_speculating = True
            if loop_exit.exit_block.is_cold and is_always_executed and not predicator.is_counted:
                postponed.append(loop_exit)
    for loop_exit in postponed:
        with suppress(UnprovableCheck):
            with predicator.begin_transaction():
                predicator.prove_condition(
                    loop_exit.instruction.operands[0], expected=loop_exit.stays_if, precedes_test=True
                )
            proved[loop_exit.instruction] = loop_exit.stays_if
    return proved, counter_exit


def _demote_to_slots(
    builder: IRBuilder, iteration: IterationAnalysis, escaping: dict[Instruction, list[Block]]
) -> None:
    """Pass the `escaping` values of `iteration` to their users outside the loop through slots.

    `builder` emits the loads and stores. Every version of the loop stores to the same slots.
    """
    slots: dict[Value, Slot] = {value: builder.allocate_slot(SIZES[value.type]) for value in escaping}
    users = dict.fromkeys([block for blocks in escaping.values() for block in blocks])
    for builder.block in [*iteration.blocks, *users]:
        instructions, builder.block.instructions = builder.block.instructions, []
        for instruction in instructions:
            if builder.block in users:
                instruction.operands = [
                    builder.emit_load(slots[value], value.type) if value in slots else value
                    for value in instruction.operands
                ]
            builder.block.instructions.append(instruction)
            if instruction in slots:
                builder.emit_store(slots[instruction], instruction)


def _clone_loop(version: _LoopVersion) -> list[Block]:
    """Emit the clone of the loop for `version`, without its proved checks and polls, and return the new blocks."""
    builder, iteration, predicator, proved = version.builder, version.iteration, version.predicator, version.proved
    # The clone must use the arrays that were tested, even if another thread replaces them.
    values = dict(predicator.hoisted)
    blocks = {block: builder.create_block() for block in iteration.blocks}
    for root in dict.fromkeys(_iterate_indexed_bases(iteration)):
        with suppress(UnprovableCheck), predicator.begin_transaction():
            builder.emit_keep_alive(predicator.emit_first_value(root))
    index_slot = builder.spill_value(Constant(I64, 0))
    builder.continue_in_block(blocks[iteration.loop.header])
    iteration_index = builder.emit_load(index_slot, I64)
    builder.emit_store(index_slot, builder.emit_instruction("add", I64, [iteration_index, Constant(I64, 1)], "nuw nsw"))
    if has_possible_wraparound(iteration, [instruction.operands[0] for instruction in version.exits]):
        builder.emit_keep_alive(iteration_index)  # This prevents vectorisation.
    strides: dict[Value, tuple[Value, Value]] = {}
    relaxed_accesses = relax_accesses(iteration)

    def clone_instruction(original: Instruction) -> Instruction:
        operands = [values.get(operand, operand) for operand in original.operands]
        detail = relaxed_accesses.get(original, original.detail)
        return builder.emit_instruction(
            original.op, original.type, operands, detail, [blocks.get(t, t) for t in original.targets]
        )

    for block, builder.block in blocks.items():
        builder.block.weight = block.weight
        for instruction in block.instructions:
            # Valid only after this check: the last iteration may exit before it, with the index out of range.
            if instruction in proved:
                strides |= predicator.strides.get(iteration.resolve_value(instruction.operands[0]), {})
            if instruction in proved and instruction.op == "branch":
                builder.emit_instruction(
                    "jump", instruction.type, [], targets=[blocks[instruction.targets[not proved[instruction]]]]
                )
            elif version.strip_exit and version.counter_exit and instruction is version.counter_exit.instruction:
                condition, end = version.strip_exit
                builder.emit_instruction(
                    instruction.op,
                    instruction.type,
                    [clone_instruction(condition)],
                    instruction.detail,
                    [blocks.get(t, end) for t in instruction.targets],
                )
            elif instruction.op == "zext" and (stride := strides.get(iteration.resolve_value(instruction.operands[0]))):
                # LLVM cannot prove that the 32-bit index never wraps.
                values[instruction] = builder.emit_instruction(
                    "add",
                    I64,
                    [stride[0], builder.emit_instruction("mul", I64, [iteration_index, stride[1]], "nsw")],
                    "nsw",
                )
            elif instruction not in proved and instruction not in values and instruction.op != "poll":
                values[instruction] = clone_instruction(instruction)
    return list(blocks.values())


def _iterate_indexed_bases(iteration: IterationAnalysis) -> Iterator[Value]:
    for instruction in iteration.instructions:
        if is_indexed_address(instruction) and iteration.is_invariant(root := get_base_address(instruction)):
            yield root


def is_indexed_address(instruction: Instruction) -> bool:
    is_variable = instruction.op == "offset" and not isinstance(instruction.operands[1], Constant)
    return is_variable and not isinstance(get_base_address(instruction), Slot)
