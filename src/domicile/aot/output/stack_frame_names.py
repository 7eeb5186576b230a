"""Formats a method as a stack trace line, by the rules of CoreLib's `StackTrace.ToString`."""

from contextlib import suppress

from domicile.aot.runtime.traces import FrameFlags, get_inlined_frame_name
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.names import NameFormat, encode_name, format_type_name
from domicile.errors import BadImage
from domicile.metadata.custom_attribute import (
    read_first_string,
)
from domicile.metadata.flags import MethodImplAttributes
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.types import NamedType

_SERVICES = "System.Runtime.CompilerServices"
_HIDDEN = "System.Diagnostics.StackTraceHiddenAttribute"
_STATE_MACHINES = {"AsyncStateMachine": False, "IteratorStateMachine": True, "AsyncIteratorStateMachine": True}


@query_handler(get_inlined_frame_name)
def format_frame_name(method: Method) -> bytes:
    definition = method.definition
    owner = definition.owner
    is_hidden = (
        definition.row.impl_flags & MethodImplAttributes.AGGRESSIVE_INLINING
        or definition.find_attribute(_HIDDEN) is not None
        or owner.find_attribute(_HIDDEN) is not None
    )
    is_async, displayed_method, suffix = False, definition, ""
    if owner.enclosing and owner.find_attribute(f"{_SERVICES}.CompilerGeneratedAttribute") is not None:
        with suppress(LoadError, BadImage):
            is_async = any(interface.core_name == f"{_SERVICES}.IAsyncStateMachine" for interface in owner.interfaces)
        if origin := _find_kickoff_method(owner, owner.enclosing):
            displayed_method, suffix = origin[0], f"+{definition.name}()" * origin[1]
    arguments = f"[{','.join(map(str, displayed_method.arguments))}]" if displayed_method.arguments else ""
    name = format_type_name(displayed_method.owner, NameFormat.NAMESPACE | NameFormat.FULL_ARGUMENTS).replace("+", ".")
    text = f"{name}.{displayed_method.name}{arguments}{_format_parameters(displayed_method)}{suffix}"
    return bytes(
        [FrameFlags.MANAGED | FrameFlags.HIDDEN * bool(is_hidden) | FrameFlags.ASYNC * is_async]
    ) + encode_name(text)


def _find_kickoff_method(state_machine: NamedType, enclosing: NamedType) -> tuple[Method, bool] | None:
    """Return the method of `enclosing` that `state_machine` was generated from, and whether it is an iterator.

    Return None if `enclosing` has no matching method.
    """
    for method in enclosing.get_methods_by_name(state_machine.name[1:].rpartition(">")[0]):
        for kind, is_iterator in _STATE_MACHINES.items():
            value = method.find_attribute(f"{_SERVICES}.{kind}Attribute")
            if value and read_first_string(value).endswith(state_machine.name):
                return method, is_iterator
    return None


def _format_parameters(method: Method) -> str:
    names = {position: f" {name}" for position, name in method.module.file.parameter_names(method.token).items()}
    try:
        types = enumerate(method.signature.parameters, 1)
        return f"({', '.join([format_type_name(type_, 0) + names.get(position, '') for position, type_ in types])})"
    except LoadError, BadImage:
        return ""
