"""Handlers of the core runtime's queries: casts, dispatch, arrays, delegates and literals."""

from domicile.corelib.delegates import query_invoke_method, query_multicast_thunk
from domicile.corelib.objects import query_matching_ancestor
from domicile.corelib.strings import LiteralList, get_method_literals, get_module_literals
from domicile.engine.handler_registry import query_handler
from domicile.importer.decoding import decode
from domicile.linker.data import Record
from domicile.metadata.opcodes import Op
from domicile.native.symbols import Symbol, SymbolKind, get_object_entry_symbol
from domicile.runtime.arrays import get_vector_type
from domicile.runtime.casts import get_display_name, is_castable
from domicile.runtime.delegates import DelegateBinding, get_delegate_binding
from domicile.runtime.dispatch import resolve_virtual_method
from domicile.typesystem.casting import can_cast, is_dynamically_castable
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, NamedType, Type

query_handler(is_castable)(can_cast)


@query_handler(get_display_name)
def _get_display_name(type_: Type) -> str:
    """Return the name of `type_` without its enclosing type, as in CoreCLR's cast errors."""
    element_type = type_
    while isinstance(element_type, ArrayType):
        element_type = element_type.item
    enclosing = element_type.enclosing if isinstance(element_type, NamedType) else None
    return str(type_).removeprefix(f"{enclosing.full_name}+" if enclosing else "")


@query_handler(resolve_virtual_method)
def _resolve_virtual_method(type_: Type, method: Method) -> Symbol:
    if is_dynamically_castable(type_) and not can_cast(type_, method.owner):
        return SymbolKind.THUNK.make_symbol("castable", method.key)
    return get_object_entry_symbol(resolve_virtual(type_, method))


@query_handler(get_vector_type)
def _get_vector_type(array: ArrayType) -> Type:
    return array.item.vector


@query_handler(query_matching_ancestor)
def _find_matching_ancestor(type_: Type, pattern: NamedType) -> Type | None:
    return next(
        (ancestor for ancestor in type_.ancestry if getattr(ancestor, "definition", None) is pattern.definition), None
    )


@query_handler(get_delegate_binding)
def _get_delegate_binding(delegate_type: NamedType, method: Method | None) -> Record:
    if not method:
        raise LoadError(
            f"The 'method' argument of the constructor of '{delegate_type}' must be a pointer to a managed method, but "
            "it is null or points to unmanaged code."
        )
    if len(method.argument_types) == len(delegate_type.get_method("Invoke").signature.parameters):
        return Record(DelegateBinding, code=method, shuffle=SymbolKind.THUNK.make_symbol("shuffle", delegate_type.key))
    return Record(DelegateBinding, code=get_object_entry_symbol(method))


@query_handler(query_invoke_method)
def _get_invoke_method(delegate_type: NamedType) -> Method:
    return delegate_type.get_method("Invoke")


@query_handler(query_multicast_thunk)
def _get_multicast_thunk(delegate_type: NamedType) -> Symbol:
    return SymbolKind.THUNK.make_symbol("multicast", delegate_type.key)


@query_handler(get_method_literals)
def _get_method_literals(method: object) -> Record | None:
    """Return the string literals of `method`, or None if `method` has no literals or belongs to the framework.

    CoreCLR does not compile the framework's methods, and their literals vary by tier.
    """
    if not isinstance(method, Method) or method.module.is_framework or not method.body:
        return None
    tokens = [instruction.operand for instruction in decode(method.body.code) if instruction.op is Op.LDSTR]
    texts = sorted({method.module.tables.user_string(token) for token in tokens} - {""})
    return Record(LiteralList, literals=texts) if texts else None


@query_handler(get_module_literals)
def _get_module_literals(module: Module) -> Record:
    return Record(LiteralList, literals=sorted(set(module.tables.literals()) - {""}))
