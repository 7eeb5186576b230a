"""Classifies the methods of a struct by their writes to its fields."""

from itertools import pairwise

from domicile.errors import Error
from domicile.importer.flow import get_flow_graph
from domicile.metadata.flags import ElementType as E
from domicile.metadata.instructions import read_instructions
from domicile.metadata.opcodes import Op
from domicile.typesystem.members import Method

_IS_READ_ONLY = "System.Runtime.CompilerServices.IsReadOnlyAttribute"
_ARGUMENT_ACCESSES = (Op.LDARG, Op.LDARG_S, Op.LDARGA, Op.LDARGA_S)
_INTERPOLATOR = "System.Runtime.CompilerServices.DefaultInterpolatedStringHandler"  # Always a local variable.
_TESTS = (Op.BRTRUE, Op.BRFALSE)


def may_mutate_receiver(accessor: Method) -> bool:
    """Return whether `accessor` may write to the fields of its struct receiver.

    The result is False if `accessor` is `readonly`, or only loads fields of `this`.
    """
    owner = accessor.owner
    if accessor.is_static or not owner.is_value_type:
        return owner.is_interface
    if not accessor.body or any(
        definition.find_attribute(_IS_READ_ONLY) is not None for definition in (accessor, owner)
    ):
        return False
    try:
        return any(
            (op is Op.LDARG_0 or (op in _ARGUMENT_ACCESSES and not operand)) and next_op is not Op.LDFLD
            for (_, op, operand), (_, next_op, _) in pairwise(read_instructions(accessor.body.code))
        )
    except Error:  # Calling it reports the invalid IL.
        return False


def fills_only_cache(method: Method) -> bool:
    """Return whether the parameterless `method` only initialises fields lazily, as `text ??= Format()` does.

    `method` must test a field that it stores, must otherwise load such a field only to return its value, and must not
    return a constant.
    """
    if not method.body or method.signature.parameters or method.signature.result.element is E.VOID:
        return False
    try:
        instructions = [
            instruction for instruction in get_flow_graph(method).instructions if instruction.op is not Op.DUP
        ]
        stored_fields = {instruction.operand for instruction in instructions if instruction.op is Op.STFLD}
        has_test = False
        for current, following in pairwise(instructions):
            if current.op is Op.LDFLD and current.operand in stored_fields:
                if following.op not in (*_TESTS, Op.RET):
                    return False
                has_test |= following.op in _TESTS
            elif current.op is Op.LDFLDA:
                if following.op is not Op.CALL:  # A call is checked as the next instruction.
                    return False
                has_test |= current.operand in stored_fields  # A `Nullable<T>`.
            elif current.op in (Op.CALL, Op.CALLVIRT):
                callee = method.module.resolve_method(current.operand, method.context)
                if (
                    callee.owner.is_value_type
                    and callee.owner.core_name != _INTERPOLATOR
                    and may_mutate_receiver(callee)
                ):
                    return False
            elif current.op in (Op.STOBJ, Op.INITOBJ) or (current.op is Op.LDC_I4 and following.op is Op.RET):
                return False
    except Error:  # Calling it reports the invalid IL.
        return False
    return has_test
