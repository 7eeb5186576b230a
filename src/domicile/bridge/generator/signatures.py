"""Classifies signatures: the `MarshalKind` of each type, and the methods that are short enough to keep the GIL."""

from domicile.bridge.type_metadata import MarshalKind
from domicile.compiler.heuristics.inlining import is_throw_only
from domicile.compiler.value_layout import SIGNED_ELEMENTS
from domicile.errors import Error
from domicile.importer.flow import get_flow_graph
from domicile.metadata import schema
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MethodImplAttributes, ParamAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import PointerType, Type

SPANS = ("System.Span`1", "System.ReadOnlySpan`1")

_MARSHAL_KINDS = {
    E.VOID: MarshalKind.VOID,
    E.BOOLEAN: MarshalKind.BOOLEAN,
    E.CHAR: MarshalKind.CHAR,
    E.R4: MarshalKind.SINGLE,
    E.R8: MarshalKind.DOUBLE,
}
_UNBOUNDED = frozenset({Op.CALLI, Op.JMP, Op.NEWARR, Op.CPBLK, Op.INITBLK, Op.LDSFLD, Op.LDSFLDA, Op.STSFLD})
_CALLS = (Op.CALL, Op.CALLVIRT, Op.NEWOBJ)
_MAX_CALL_DEPTH = 3


def strip_byref(type_: Type) -> Type:
    return type_.target if isinstance(type_, PointerType) and type_.element is E.BYREF else type_


def is_supported_type(type_: Type) -> bool:
    """Return whether a value of `type_` can be marshalled to Python."""
    if type_.element in (E.PTR, E.FNPTR, E.TYPEDBYREF):
        return False
    return type_.core_name in SPANS or not type_.is_byref_like


def get_marshal_kind(type_: Type) -> MarshalKind:
    if type_.element in _MARSHAL_KINDS:
        return _MARSHAL_KINDS[type_.element]
    if type_.is_primitive:
        return MarshalKind.SIGNED if type_.element in SIGNED_ELEMENTS else MarshalKind.UNSIGNED
    return MarshalKind.SPAN if type_.core_name in SPANS else MarshalKind.OBJECT


def get_parameter_tokens(method: Method) -> dict[int, int]:
    """Return the Param row tokens of `method` by zero-based index. The return value has index -1."""
    return {sequence - 1: token for sequence, token in method.module.file.parameters_by_position(method.token).items()}


def get_passing_modes(method: Method | ArrayMethod) -> list[str]:
    """Return `value`, `ref` or `out` for each parameter of `method`. C#'s `in` counts as `value`."""
    modes = ["ref" if type_.element is E.BYREF else "value" for type_ in method.signature.parameters]
    if isinstance(method, Method) and "ref" in modes:
        for position, token in get_parameter_tokens(method).items():
            flags = method.module.tables[schema.ParamRow][token].flags & (ParamAttributes.IN | ParamAttributes.OUT)
            if 0 <= position < len(modes) and modes[position] == "ref":
                modes[position] = {ParamAttributes.IN: "value", ParamAttributes.OUT: "out"}.get(flags, "ref")
    return modes


def can_keep_gil(method: Method, depth: int = 0) -> bool:
    """Return whether `method` may run with the GIL held, because neither it nor its callees can loop.

    Paths that lead to a throw are ignored. `depth` counts the calls followed so far, and limits the search. A wrong
    result only delays other Python threads, since the runtime releases the GIL before any wait.
    """
    if is_throw_only(method):
        return True
    if not method.body or depth > _MAX_CALL_DEPTH or method.row.impl_flags & MethodImplAttributes.SYNCHRONIZED:
        return False
    try:
        graph = get_flow_graph(method)
        if graph.loops or graph.ops & _UNBOUNDED:
            return False
        for instruction in graph.instructions:
            if instruction.op in _CALLS:
                callee = method.module.resolve_method(instruction.operand, method.context)
                is_dispatched = instruction.op is Op.CALLVIRT and callee.is_virtual and not callee.is_final
                if is_dispatched or not can_keep_gil(callee, depth + 1):
                    return False
    except Error, InvalidProgram:
        return False
    return True
