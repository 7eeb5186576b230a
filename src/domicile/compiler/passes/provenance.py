"""Erases pointer provenance, so that the address `a + (b - a)` validly accesses the object `b`.

LLVM assumes that an address stays within the object from which it was derived. LLVM can exploit this assumption only
for identified objects: frame memory, symbols and null. A function with an unbounded offset therefore accesses these
objects through laundered addresses. The offset itself stays a `getelementptr`, so its loop can still be vectorised.
"""

from collections.abc import Sequence

from domicile.compiler.ir.builder import IRBuilder
from domicile.compiler.ir.nodes import I64, PTR, Address, Function, Instruction, Module, Value, is_unbounded_offset
from domicile.compiler.passes.induction_variables import ADDRESS_OPERAND_COUNTS, PURE_OPS
from domicile.compiler.passes.points_to import PointsToAnalysis
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_kind,
)

_DATA_KINDS = (SymbolKind.STATICS, SymbolKind.FIELD_DATA, SymbolKind.LITERAL)
_PROPAGATING_OPS = frozenset({"offset", "select", "store", "ptrtoint"})


def erase_provenance(module: Module, function: Function) -> None:
    """Launder each address in `function`, of `module`, that may be the base or the target of an unbounded offset."""
    blocks = function.get_reachable_blocks()
    instructions = [instruction for block in blocks for instruction in block.instructions]
    if not any(map(is_unbounded_offset, instructions)):
        return
    function.attributes += " null_pointer_is_valid"
    builder = IRBuilder(module, function)
    exposed = _find_exposed_allocations(function, instructions)
    laundered: dict[Value, Value] = {}

    def emit_launder(address: Value) -> Value:
        return builder.emit_instruction("launder", PTR, [address])

    for block in sorted(blocks, key=lambda block: block is not function.entry):
        originals, block.instructions, builder.block = block.instructions, [], block
        if block is function.entry:
            laundered |= {slot: emit_launder(slot) for slot in function.slots if slot in exposed}
        for instruction in originals:
            instruction.operands = [
                emit_launder(operand) if _is_propagated_symbol(instruction, index) else laundered.get(operand, operand)
                for index, operand in enumerate(instruction.operands)
            ]
            if instruction in exposed:  # A `localloc`. Its users keep their operand, which becomes the laundered value.
                memory = builder.emit_instruction(instruction.op, PTR, instruction.operands)
                instruction.op, instruction.operands = "launder", [memory]
            block.instructions.append(instruction)


def _find_exposed_allocations(function: Function, instructions: Sequence[Instruction]) -> set[Value]:
    """Return the frame allocations of `function` whose addresses `instructions` may expose as integers.

    The program cannot compute the distance to any other allocation.
    """
    allocations = [*function.slots, *[instruction for instruction in instructions if instruction.op == "allocate"]]
    pointers = PointsToAnalysis(instructions, allocations)
    reinterpreted = 0  # Addresses that were stored as pointers and loaded as integers.
    for instruction in instructions:
        if instruction.op in PURE_OPS and instruction.op != "icmp":
            for operand in instruction.operands:
                reinterpreted |= pointers.get_pointees(operand) if operand.type == I64 else 0
    pointers.mark_locations_escaped(reinterpreted)
    return {allocation for allocation, bit in pointers.bits.items() if bit & pointers.escaped}


def _is_propagated_symbol(instruction: Instruction, index: int) -> bool:
    """Return whether operand `index` of `instruction` is a managed data address that may propagate to an offset."""
    operand = instruction.operands[index]
    is_data = isinstance(operand, Address) and get_symbol_kind(operand.symbol.name) in _DATA_KINDS
    return is_data and instruction.op in _PROPAGATING_OPS and index >= ADDRESS_OPERAND_COUNTS.get(instruction.op, 0)
