"""Runs the IR passes in order."""

from domicile.compiler.ir.builder import IRBuilder
from domicile.compiler.ir.nodes import Function, Module, calls_managed_code, get_base_address
from domicile.compiler.passes.induction_variables import find_private_slots
from domicile.compiler.passes.loop_versioning import UseIndex, is_indexed_address, version_loop
from domicile.compiler.passes.loops import Loop, compute_reverse_postorder, find_loops


def optimize_function(module: Module, function: Function) -> None:
    """Run the poll placement and loop versioning passes on `function`, which belongs to `module`."""
    _remove_leaf_prologue_poll(IRBuilder(module, function))
    loops = find_loops(function)
    for loop in loops:
        _remove_counters_from_leaf_loop(loop)
    polling = [loop for loop in loops if not loop.header.is_cold and _contains_op(loop, "poll")]
    if polling:
        private_slots, uses = find_private_slots(function), UseIndex(function.get_reachable_blocks())
        headers = {loop.header for loop in polling}
        for loop in polling:
            if headers & loop.blocks == {loop.header}:
                version_loop(module, function, loop, private_slots, uses)
        _keep_indexed_objects_alive(IRBuilder(module, function), [loop for loop in loops if _contains_op(loop, "poll")])
        _move_polls_to_back_edges(IRBuilder(module, function))


def _contains_op(loop: Loop, op: str) -> bool:
    return any(instruction.op == op for block in loop.blocks for instruction in block.instructions)


def _remove_counters_from_leaf_loop(loop: Loop) -> None:
    """Remove the branch counters of `loop` if the loop contains no calls.

    In such a loop, counters would prevent vectorisation and provide little useful profile data.
    """
    if not any(
        calls_managed_code(instruction)
        for block in loop.blocks
        if not block.is_cold
        for instruction in block.instructions
    ):
        for block in loop.blocks:
            block.instructions = [instruction for instruction in block.instructions if instruction.op != "count_branch"]


def _remove_leaf_prologue_poll(builder: IRBuilder) -> None:
    """Move the prologue poll of `builder.function` to its managed calls, if every such call is on a throwing path."""
    blocks = builder.function.get_reachable_blocks()
    polls = {instruction: block for block in blocks for instruction in block.instructions if instruction.op == "poll"}
    prologue = next((instruction for instruction in polls if instruction.detail.is_prologue), None)
    calls = {block: call for block in blocks if (call := next(filter(calls_managed_code, block.instructions), None))}
    if not prologue or not all(block.is_dead_end for block in calls):
        return
    polls[prologue].instructions.remove(prologue)
    for builder.block, call in calls.items():
        builder.emit_instruction(
            "poll", prologue.type, prologue.operands, call.detail, call.targets or prologue.targets
        )
        builder.block.instructions.insert(builder.block.instructions.index(call), builder.block.instructions.pop())


def _move_polls_to_back_edges(builder: IRBuilder) -> None:
    """Move the poll of each loop in `builder.function` to the loop's back edge.

    LLVM hoists a check or type test only if no preceding instruction can throw.
    """
    loops = find_loops(builder.function)
    order = {block: position for position, block in enumerate(compute_reverse_postorder(builder.function.entry))}
    headers = {loop.header for loop in loops}
    if any(order[target] <= order[block] and target not in headers for block in order for target in block.successors):
        return  # An irreducible cycle may rely on the header poll of a loop that it passes through.
    unpolled = [loop for loop in loops if loop.header.instructions[0].op != "poll"]
    for loop in loops:
        header = loop.header
        if not any(header in other.blocks for other in unpolled):
            builder.block = header
            latch = builder.block = builder.create_block()
            for instruction in [
                instruction
                for block in loop.blocks
                for instruction in block.instructions
                if header in instruction.targets
            ]:
                instruction.targets = [latch if target is header else target for target in instruction.targets]
            latch.instructions.append(header.instructions.pop(0))
            builder.emit_jump(header)


def _keep_indexed_objects_alive(builder: IRBuilder, loops: list[Loop]) -> None:
    """Use `builder` to insert a keep-alive for each object that `loops` index.

    LLVM may fold `a[i - k]` into a base address outside `a`, and drop `a`. A stack scan would then miss the array.
    """
    for builder.block in sorted({block for loop in loops for block in loop.blocks}, key=lambda block: block.number):
        instructions, builder.block.instructions = builder.block.instructions, []
        for instruction in instructions:
            builder.block.instructions.append(instruction)
            if is_indexed_address(instruction):
                builder.emit_keep_alive(get_base_address(instruction))
