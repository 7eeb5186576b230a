"""Allocates non-escaping objects in the frame, where LLVM can replace them with scalars.

Before this pass, each allocation or write barrier is one instruction. The pass expands the allocations and barriers
that it does not eliminate.
"""

from collections.abc import Sequence

from domicile.compiler.emitter import DeferredHelperCall, Emitter
from domicile.compiler.ir.nodes import I32, I64, PTR, SIZES, Block, Constant, Instruction, Offset, Slot, Value
from domicile.compiler.passes.induction_variables import split_address
from domicile.compiler.passes.points_to import PointsToAnalysis
from domicile.native.helpers import Helper
from domicile.native.objects import ArrayHeader, ObjectHeader

_MAX_OBJECT_BYTES = 256
_MAX_FRAME_BYTES = 1024
_MAX_CANDIDATES = 64
_READ_OPERAND = {"load": 0, "copy": 1}


def allocate_objects_on_stack(emitter: Emitter) -> None:
    """Move the non-escaping objects of the function of `emitter` to its frame, and expand allocations and barriers."""
    blocks = emitter.function.get_reachable_blocks()
    block_by_instruction = {instruction: block for block in blocks for instruction in block.instructions}
    candidates = [
        instruction
        for instruction, block in block_by_instruction.items()
        if instruction.op == "new" and not block.is_cold and instruction.detail.size <= _MAX_OBJECT_BYTES
    ][:_MAX_CANDIDATES]
    stack_objects: set[Instruction] = set()
    if candidates:
        points_to = PointsToAnalysis(list(block_by_instruction), [*candidates, *emitter.function.slots])
        stack_objects = _select_stack_objects(candidates, points_to, block_by_instruction)
        _adjust_write_barriers(blocks, points_to, sum([points_to.bits[instruction] for instruction in stack_objects]))
    for block in blocks:
        if any(instruction.op in ("new", "barrier") for instruction in block.instructions):
            _expand_deferred_calls(emitter, block, stack_objects)


def _select_stack_objects(
    candidates: list[Instruction], points_to: PointsToAnalysis, block_by_instruction: dict[Instruction, Block]
) -> set[Instruction]:
    """Return the `candidates` that, according to `points_to`, do not escape and are read, up to the frame budget.

    `block_by_instruction` maps each instruction of the function to its block.
    """
    read_mask = 0
    for instruction in block_by_instruction:
        if instruction.op in _READ_OPERAND:
            read_mask |= points_to.get_pointees(instruction.operands[_READ_OPERAND[instruction.op]])
    size = 0
    for instruction in candidates:
        bit = points_to.bits[instruction]
        if not bit & points_to.escaped:
            # An object that is never read stays on the heap: programs allocate those to trigger a collection.
            fits = bit & read_mask and size + instruction.detail.size <= _MAX_FRAME_BYTES
            if fits and not _is_live_across_iterations(instruction, points_to, block_by_instruction):
                size += instruction.detail.size
            else:
                points_to.mark_locations_escaped(bit)
    return {instruction for instruction in candidates if not points_to.bits[instruction] & points_to.escaped}


def _is_live_across_iterations(
    allocation: Instruction, points_to: PointsToAnalysis, block_by_instruction: dict[Instruction, Block]
) -> bool:
    """Return whether the object of `allocation` may be used after that instruction runs again and reuses its slot.

    `points_to` gives the values and locations that may refer to the object, and `block_by_instruction` maps each
    instruction of the function to its block.
    """
    if not _is_used_after(allocation, block_by_instruction, {allocation}, set()):
        return False  # The allocation is not in a loop.
    bit = points_to.bits[allocation]
    for location, location_bit in points_to.bits.items():
        if points_to.contents[location_bit] & bit:
            reads = {
                instruction
                for instruction in block_by_instruction
                if instruction.op in _READ_OPERAND
                and points_to.get_pointees(instruction.operands[_READ_OPERAND[instruction.op]]) & location_bit
                and (instruction.op == "copy" or points_to.get_pointees(instruction) & bit)
            }
            if _is_used_after(
                allocation,
                block_by_instruction,
                reads,
                {instruction for instruction in block_by_instruction if _overwrites_location(instruction, location)},
            ):
                return True
    users: dict[Value, set[Instruction]] = {}
    for instruction in block_by_instruction:
        for operand in instruction.operands:
            if points_to.get_pointees(operand) & bit and operand is not allocation:
                users.setdefault(operand, set()).add(instruction)
    return any(_is_used_after(allocation, block_by_instruction, uses, {value}) for value, uses in users.items())


def _overwrites_location(instruction: Instruction, location: Value) -> bool:
    """Return whether `instruction` overwrites all of `location`."""
    if instruction.op not in ("store", "fill", "copy") or not isinstance(location, Slot):
        return instruction is location
    size = instruction.operands[-1]
    written = SIZES.get(size.type) if instruction.op == "store" else size.number if isinstance(size, Constant) else None
    return split_address(instruction.operands[0]) == (location, 0) and written == location.size


def _is_used_after(
    start: Instruction,
    block_by_instruction: dict[Instruction, Block],
    uses: set[Instruction],
    ends: set[Instruction] | set[Value],
) -> bool:
    """Return whether a path from `start` reaches one of `uses` before any of `ends`.

    `block_by_instruction` gives the block that contains `start`.
    """
    first = block_by_instruction[start].instructions
    worklist: list[Sequence[Instruction]] = [first[first.index(start) + 1 :]]
    seen: set[Block] = set()
    while worklist:
        for instruction in worklist.pop():
            if instruction in uses:
                return True
            for target in instruction.targets:
                if target not in seen:
                    seen.add(target)
                    worklist.append(target.instructions)
            if instruction in ends:
                break
    return False


def _adjust_write_barriers(blocks: list[Block], points_to: PointsToAnalysis, stack_objects: int) -> None:
    """Remove the write barriers in `blocks` whose target, according to `points_to`, is always in the frame.

    The frame has no cards, so a barrier that may target one of `stack_objects`, a bit mask, becomes a checked barrier.
    """
    in_frame = stack_objects | sum([bit for location, bit in points_to.bits.items() if isinstance(location, Slot)])
    for block in blocks:
        for barrier in [instruction for instruction in block.instructions if instruction.op == "barrier"]:
            locations = points_to.get_pointees(barrier.operands[0])
            if locations and not locations & ~in_frame:
                block.instructions.remove(barrier)
            elif locations & stack_objects:
                barrier.detail = barrier.detail._replace(helper=Helper.CHECKED_WRITE_BARRIER)


def _expand_deferred_calls(emitter: Emitter, block: Block, stack_objects: set[Instruction]) -> None:
    instructions, block.instructions, emitter.block, block.is_reached = block.instructions, [], block, True
    for instruction in instructions:
        if instruction.op not in ("new", "barrier"):
            emitter.block.instructions.append(instruction)
            continue
        deferred_call: DeferredHelperCall = instruction.detail
        emitter.context, emitter.landing_pad, emitter.compilation.site = (
            deferred_call.context,
            deferred_call.landing_pad,
            deferred_call.site,
        )
        result = (
            _emit_stack_object(emitter, instruction)
            if instruction in stack_objects
            else emitter.call_helper(deferred_call.helper, *instruction.operands)
        )
        if instruction.type == PTR:
            instruction.op, instruction.operands, instruction.targets = "offset", [result, Constant(I64, 0)], ()
            instruction.detail = Offset(is_inside=True)
            emitter.block.instructions.append(instruction)


def _emit_stack_object(emitter: Emitter, allocation: Instruction) -> Value:
    type_, *rest = allocation.operands
    slot = emitter.allocate_slot(allocation.detail.size)
    emitter.emit_memset(slot, slot.size)
    emitter.store_field(slot, ObjectHeader, "method_table", type_)
    if allocation.detail.helper is Helper.ALLOCATE_VECTOR:
        emitter.store_field(slot, ArrayHeader, "length", emitter.emit_convert(rest[0], I32))
    return slot
