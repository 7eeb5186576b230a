"""Handler that checks whether a delegate can bind to a method (ECMA-335 II.14.6.1), and selects its code."""

from domicile.corelib.reflection import delegates
from domicile.corelib.reflection.delegates import BindingFlags
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadArgument
from domicile.linker.data import Record
from domicile.native.symbols import SymbolKind, get_method_symbol, get_object_entry_symbol
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import NamedType, Type


def _is_argument_compatible(source: Type, target: Type, flags: int) -> bool:
    if source is target:
        return True
    if source.is_enum or target.is_enum:
        return source.underlying is target.underlying
    return bool(flags & BindingFlags.RELAXED) and source.is_reference and can_cast(source, target)


def _can_close_over(method: Method | ArrayMethod, target: Type | None, flags: int) -> bool:
    first_type = method.owner if method.signature.has_this else method.argument_types[0]
    if not method.signature.has_this and not first_type.is_reference:
        return False
    return can_cast(target, first_type) if target else not flags & BindingFlags.NEVER_CLOSE_OVER_NULL


def _is_signature_compatible(invoke: Method, method: Method | ArrayMethod, target: Type | None, flags: int) -> bool:
    actual_types, expected_types = invoke.signature.parameters, method.argument_types
    if flags & (BindingFlags.STATIC_ONLY if method.signature.has_this else BindingFlags.INSTANCE_ONLY):
        return False
    if len(expected_types) == len(actual_types) + 1:
        if flags & BindingFlags.OPEN_ONLY or not _can_close_over(method, target, flags):
            return False
        expected_types = expected_types[1:]
    elif len(expected_types) != len(actual_types) or flags & BindingFlags.CLOSED_ONLY or target:
        return False
    pairs = [*zip(actual_types, expected_types, strict=True), (method.signature.result, invoke.signature.result)]
    return all(_is_argument_compatible(source, destination, flags) for source, destination in pairs)


@query_handler(delegates.query_delegate_target)
def _bind_delegate(types: tuple[NamedType, ...], method: Method | ArrayMethod, flags: int) -> Record | None:
    invoke, target = types[0].get_method("Invoke"), types[1] if len(types) > 1 else None
    if isinstance(method, Method) and method.is_open:
        raise BadArgument(
            "Cannot bind to the target method because its signature is not compatible with that of the delegate type."
        )
    if not _is_signature_compatible(invoke, method, target, flags):
        return None
    if len(method.argument_types) > len(invoke.signature.parameters):
        if isinstance(method, ArrayMethod):
            return Record(delegates.DelegateTarget, code=get_method_symbol(method))
        implementation = resolve_virtual(target, method) if target and not method.is_static else method
        return Record(delegates.DelegateTarget, code=get_object_entry_symbol(implementation))
    shuffle = SymbolKind.THUNK.make_symbol("shuffle", types[0].key)
    if isinstance(method, Method) and method.is_virtual and not method.is_static and not method.owner.is_value_type:
        dispatch = SymbolKind.THUNK.make_symbol("virtual", method.key)
        return Record(delegates.DelegateTarget, code=shuffle, open_code=dispatch, virtual_method=method)
    return Record(delegates.DelegateTarget, code=shuffle, open_code=get_method_symbol(method))
