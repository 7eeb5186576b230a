"""Selects the shared-memory accesses that are emitted as non-atomic instructions in the unchecked copy of a loop."""

from collections import defaultdict

from domicile.compiler.ir.nodes import INTEGER_BITS, SIZES, Access, Instruction, Slot, Value
from domicile.compiler.passes.induction_variables import IterationAnalysis, split_address


def relax_accesses(iteration: IterationAnalysis) -> dict[Instruction, Access]:
    """Return a vectorisable `Access` for each shared load or store of an integer in `iteration` that cannot tear."""
    instructions = [instruction for block in iteration.blocks for instruction in block.instructions]
    users: defaultdict[Value, list[Instruction]] = defaultdict(list)
    for instruction in instructions:
        for operand in instruction.operands:
            users[operand].append(instruction)
    ops = ("load",) if _resizes_frame_values(iteration) else ("load", "store")
    return {
        access: access.detail._replace(is_vectorizable=True, is_shared=not _is_widened_for_one_use(access, users))
        for access in instructions
        if access.op in ops and access.detail.is_shared and _get_accessed_type(access) in INTEGER_BITS
    }


def _is_widened_for_one_use(access: Instruction, users: defaultdict[Value, list[Instruction]]) -> bool:
    """Return whether the value that `access` loads is only extended, and then used by one arithmetic instruction.

    `users` maps each value to the instructions that use it. No second use could reload such a value, so the load needs
    no `freeze`, which would prevent LLVM from using an extending load.
    """
    match users[access]:
        case [extension] if extension.op in ("zext", "sext"):
            return [user.op for user in users[extension]] in (["add"], ["sub"], ["mul"])
    return False


def _get_accessed_type(access: Instruction) -> str:
    return access.type if access.op == "load" else access.operands[1].type


def _resizes_frame_values(iteration: IterationAnalysis) -> bool:
    """Return whether `iteration` accesses the same byte of a slot with two different sizes.

    LLVM may store an integer that is assembled in this way in pieces.
    """
    sizes: defaultdict[tuple[Value, int], set[int]] = defaultdict(set)
    for access in [instruction for instruction in iteration.instructions if instruction.op in ("load", "store")]:
        base, offset = split_address(access.operands[0])
        size = SIZES.get(_get_accessed_type(access), 1)
        for byte_offset in range(offset, offset + size) if isinstance(base, Slot) else ():
            sizes[base, byte_offset].add(size)
    return any(len(byte_sizes) > 1 for byte_sizes in sizes.values())
