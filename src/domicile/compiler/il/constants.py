"""Finds `static readonly` numbers that an initializer sets without running code that could read or change them.

A unit must not depend on what has run, so this analyses the initializer's IL instead of reading the field.
"""

from collections import Counter
from collections.abc import Sequence

from domicile.errors import BadImage
from domicile.importer.decoding import Instruction
from domicile.importer.flow import get_flow_graph
from domicile.metadata.flags import FieldAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.metadata.schema import Table, table_of
from domicile.typesystem.errors import LoadError
from domicile.typesystem.load_contexts import BindRequired
from domicile.typesystem.members import Field, Method
from domicile.typesystem.memo import memoized

_NUMBERS = frozenset({Op.LDC_I4, Op.LDC_I8, Op.LDC_R4, Op.LDC_R8})
_WIDENINGS = frozenset({Op.CONV_I8, Op.CONV_U8})
_INERT = _NUMBERS | _WIDENINGS | {Op.NOP, Op.DUP, Op.LDSTR, Op.LDNULL, Op.LDTOKEN, Op.NEWARR, Op.STELEM}
_PLAIN_CLASSES = ("System.Collections.Generic.", "System.Random", "System.Text.StringBuilder", "System.Object")


def find_constant_initializer(field: Field) -> Sequence[Instruction]:
    """Return the instructions that push the constant value of `field`, or an empty sequence."""
    owner = field.owner
    if not field.row.flags & FieldAttributes.INIT_ONLY or field.is_thread_static or owner.arguments:
        return ()
    try:
        return _collect_constants(owner.initializer).get(field.token, ()) if owner.initializer else ()
    except InvalidProgram, BadImage, LoadError, BindRequired:  # The initializer reports the error when it runs.
        return ()


@memoized
def _collect_constants(initializer: Method) -> dict[int, Sequence[Instruction]]:
    code, constants = get_flow_graph(initializer).entry.instructions, dict[int, Sequence[Instruction]]()
    if code[-1].op is not Op.RET or not all(_runs_no_other_code(initializer, instruction) for instruction in code[:-1]):
        return constants
    writes = Counter([instruction.operand for instruction in code if instruction.op is Op.STSFLD])
    for position, instruction in enumerate(code):
        push_instructions = code[max(position - 1 - (code[position - 1].op in _WIDENINGS), 0) : position]
        if (
            instruction.op is Op.STSFLD
            and writes[instruction.operand] == 1
            and push_instructions
            and push_instructions[0].op in _NUMBERS
        ):
            constants[instruction.operand] = push_instructions
    return constants


def _runs_no_other_code(initializer: Method, instruction: Instruction) -> bool:
    module, op = initializer.module, instruction.op
    if op is Op.STSFLD:
        return (
            table_of(instruction.operand) == Table.FIELD
            and module.resolve_field(instruction.operand).owner is initializer.owner
        )
    if op not in (Op.CALL, Op.NEWOBJ):
        return op in _INERT
    callee = module.resolve_method(instruction.operand)
    if not isinstance(callee, Method):
        return True  # An array method.
    if op is Op.CALL:
        return callee.name == "InitializeArray" and bool(callee.owner.core_name)
    owner = callee.owner.definition
    # A collection that is given items may call their methods.
    takes_items = any(
        parameter.core_name not in ("System.Int32", "System.String") for parameter in callee.signature.parameters
    )
    return owner.module.is_framework and owner.full_name.startswith(_PLAIN_CLASSES) and not takes_items
