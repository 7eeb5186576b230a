"""The storage of a method's arguments and locals."""

from collections.abc import Sequence

from domicile.compiler import value_access
from domicile.compiler.emitter import Emitter, Tier
from domicile.compiler.ir.nodes import Access, Value
from domicile.compiler.operands import Operand
from domicile.compiler.value_layout import get_value_layout
from domicile.importer.flow import FlowGraph
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType
from domicile.metadata.opcodes import Op
from domicile.metadata.signatures import ModifiedSig, TypeSig, WrapperSig
from domicile.native.context import HandlerRecord
from domicile.native.types import get_struct_layout
from domicile.typesystem.layout import align_up, get_layout
from domicile.typesystem.members import Method
from domicile.typesystem.types import Type

ARGUMENT, LOCAL = "argument", "local"
VariableKey = tuple[str, int]

_FAMILIES = {
    **dict.fromkeys((Op.LDARG, Op.LDARGA, Op.STARG), ARGUMENT),
    **dict.fromkeys((Op.LDLOC, Op.LDLOCA, Op.STLOC), LOCAL),
}


class Variable:
    """An argument that never changes is just its operand. Anything else has a place in memory."""

    def __init__(self, type_: Type, location: Value | Operand, *, is_private: bool, is_pinned: bool = False) -> None:
        self.type = type_
        self.location = location
        # Only its own loads and stores reach it.
        self.is_private = is_private and not get_value_layout(type_).is_in_memory
        self.is_pinned = is_pinned and get_value_layout(type_).kind in (StackKind.OBJECT, StackKind.BYREF)

    def emit_load(self, emitter: Emitter) -> Operand:
        if isinstance(self.location, Operand):
            return value_access.duplicate_operand(emitter, self.location)
        return value_access.load_value(emitter, self.location, self.type)

    def emit_store(self, emitter: Emitter, operand: Operand) -> None:
        assert isinstance(self.location, Value)
        if self.is_pinned:  # Objects never move, but this one must stay alive though nothing reads the variable.
            emitter.emit_store(self.location, operand.parts[0], Access(is_volatile=True))
        else:
            value_access.store_value(emitter, self.location, operand, self.type)


class SharedFrame:
    """The variables that filters use. They follow the handler record, since filters run in a function of their own."""

    def __init__(self, method: Method, graph: FlowGraph) -> None:
        self.offsets: dict[VariableKey, int] = {}
        self.types: dict[VariableKey, Type] = {}
        start = end = get_struct_layout(HandlerRecord).size
        for block in graph.blocks.values():
            for instruction in block.instructions if block.filter_of else ():
                name = _FAMILIES.get(instruction.op, ""), instruction.operand
                types = method.argument_types if name[0] == ARGUMENT else method.local_types
                if name[0] and name not in self.offsets and name[1] < len(types):
                    self.types[name] = types[name[1]]
                    self.offsets[name] = align_up(end, 8)
                    end = self.offsets[name] + get_layout(self.types[name]).size
        self.size = end - start

    def create_variables(self, emitter: Emitter, record: Value) -> dict[VariableKey, Variable]:
        return {
            name: Variable(self.types[name], emitter.emit_offset(record, offset, is_inside=True), is_private=False)
            for name, offset in self.offsets.items()
        }


def _is_pinned(syntax: TypeSig) -> bool:
    while isinstance(syntax, ModifiedSig):
        syntax = syntax.inner
    return isinstance(syntax, WrapperSig) and syntax.element is ElementType.PINNED


def get_variable_addresses(variables: dict[VariableKey, Variable]) -> list[Value]:
    """Return the addresses of the `variables` that are in memory: first the arguments, then the locals."""
    return [variable.location for _, variable in sorted(variables.items()) if isinstance(variable.location, Value)]


def create_variables(
    emitter: Emitter,
    method: Method,
    graph: FlowGraph,
    arguments: Sequence[Operand],
    shared: dict[VariableKey, Variable],
) -> dict[VariableKey, Variable]:
    variables = dict(shared)
    # Programs expect a Debug build to keep what a variable holds alive, and a debugger may change it at any time.
    is_kept = emitter.compilation.tier is Tier.DEBUG and not emitter.compilation.inline_stack
    for number, (type_, operand) in enumerate(zip(method.argument_types, arguments, strict=True)):
        name = ARGUMENT, number
        if name in shared:
            shared[name].emit_store(emitter, operand)
        elif is_kept:
            variables[name] = Variable(type_, value_access.allocate_temporary(emitter, type_), is_private=False)
            variables[name].emit_store(emitter, operand)
        elif number in graph.mutable_arguments:
            location = value_access.spill_operand(emitter, operand, type_)
            variables[name] = Variable(type_, location, is_private=number not in graph.addressed_arguments)
        else:
            variables[name] = Variable(type_, operand, is_private=False)
    for number, type_ in enumerate(method.local_types):
        name = LOCAL, number
        if name not in shared:
            is_private = not is_kept and number not in graph.addressed_locals
            is_pinned = _is_pinned(method.local_syntax[number])
            variables[name] = Variable(
                type_, value_access.allocate_temporary(emitter, type_), is_private=is_private, is_pinned=is_pinned
            )
        address, value_layout = variables[name].location, get_value_layout(type_)
        # Scalars always start at zero: reading an undefined one is undefined behaviour for LLVM.
        if graph.body.init_locals or not value_layout.is_in_memory or value_layout.type_layout.references:
            assert isinstance(address, Value)
            value_access.zero_value(emitter, address, type_)
    return variables
