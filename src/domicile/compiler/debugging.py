"""Decides which methods must not be optimised, and emits statement and variable locations for debuggers."""

from collections.abc import Iterable

from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import VOID, Constant, Instruction, Value, get_base_address
from domicile.errors import BadImage
from domicile.metadata.custom_attribute import (
    read_fixed_arguments,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MethodImplAttributes
from domicile.metadata.schema import THIS_ASSEMBLY
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module


def is_debugged(module: Module) -> bool:
    return module.system.options.is_debugged and not module.is_framework and not module.is_emitted


@memoized
def _is_debug_build(module: Module) -> bool:
    if module.is_framework:
        return False
    value = module.file.attribute(THIS_ASSEMBLY, "System.Diagnostics.DebuggableAttribute") or b""
    try:  # The two `bool` arguments of one constructor overlay the two low bytes of the other's `DebuggingModes`.
        tracking_flags, disables_optimizer = read_fixed_arguments(value, E.U1, E.BOOLEAN)
    except BadImage:  # The attribute is absent or malformed.
        return False
    return bool(tracking_flags & 1 and disables_optimizer)


def forbids_optimization(method: Method) -> bool:
    """Return whether `method` must be neither optimised nor inlined."""
    is_marked = bool(method.row.impl_flags & MethodImplAttributes.NO_OPTIMIZATION)
    return is_marked or is_debugged(method.module) or _is_debug_build(method.module)


def emit_statement_marker(emitter: Emitter) -> None:
    """Emit an instruction for the current site, at which a debugger can stop."""
    emitter.emit_instruction("statement", VOID, [], emitter.module.get_site_number(emitter.compilation.site))


def emit_variable_locations(emitter: Emitter, addresses: Iterable[Value]) -> None:
    """Emit a stack map that records the frame offsets of `addresses`, each of which is a slot plus a constant."""
    slots = []
    for address in addresses:
        offset = address.operands[1] if isinstance(address, Instruction) else None
        emitter.module.variable_offsets.append(offset.number if isinstance(offset, Constant) else 0)
        slots.append(get_base_address(address))
    emitter.emit_instruction("locate", VOID, slots)
