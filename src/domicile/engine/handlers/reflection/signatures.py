"""Handlers for signatures: their types, and the custom modifiers that the type system omits."""

from domicile.corelib.reflection import signatures
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.metadata import create_blob_record, get_signature_blob
from domicile.linker.data import Record
from domicile.metadata import signatures as sig
from domicile.metadata.flags import CallingConvention
from domicile.metadata.flags import ElementType as E
from domicile.native.symbols import Symbol, SymbolKind
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method, Signature
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type

# CoreLib's `CallingConventions` defines these two values, and takes the `this` bits from the signature.
_STANDARD, _VARIABLE_ARGUMENTS = 1, 2


def _create_signature_record(signature: Signature, blob: Record) -> Record:
    this = signature.convention & (CallingConvention.HAS_THIS | CallingConvention.EXPLICIT_THIS)
    return Record(
        signatures.SignatureMetadata,
        blob=blob,
        result=signature.result,
        parameters=signature.parameters,
        convention=this | (_VARIABLE_ARGUMENTS if signature.is_vararg else _STANDARD),
    )


def _parse_signature(module: Module, token: int) -> sig.MethodSig:
    """Parse the signature of `token` in `module` as a method signature.

    A field's type becomes the result type.
    """
    blob = get_signature_blob(module, token)
    if sig.is_field_signature(blob):
        return sig.MethodSig(CallingConvention.FIELD, 0, sig.parse_field_signature(blob), ())
    return sig.method_signature(blob)


def _describe_row_signature(module: Module, token: int, context: GenericContext) -> Record:
    blob = create_blob_record(module, token, get_signature_blob(module, token))
    return _create_signature_record(module.resolve_signature(_parse_signature(module, token), context), blob)


@query_handler(signatures.query_method_signature)
def _get_method_signature(method: Method | ArrayMethod) -> Record:
    if isinstance(method, ArrayMethod):
        return _create_signature_record(method.signature, create_blob_record(method.owner.system.corelib, 0, b""))
    return _describe_row_signature(method.module, method.token, method.context)


@query_handler(signatures.query_field_signature)
def _get_field_signature(field: Field) -> Record:
    return _describe_row_signature(field.module, field.token, field.owner.context)


@query_handler(signatures.query_row_signature)
def _get_property_signature(module: Module, token: int, owner: Type) -> Record:
    return _describe_row_signature(module, token, GenericContext(owner.arguments))


@query_handler(signatures.query_comparison_key)
def _get_comparison_key(module: Module, token: int) -> str:
    def format_node(node: object) -> str:
        if isinstance(node, sig.NamedSig):
            return module.resolve_type(node.token).key
        if isinstance(node, sig.ModifiedSig):
            return f"({node.element},{module.resolve_type(node.modifier).key},{format_node(node.inner)})"
        return f"({','.join(map(format_node, node))})" if isinstance(node, tuple) else str(node)

    return format_node(_parse_signature(module, token))


@query_handler(signatures.query_signature_nodes)
def _flatten_signature(module: Module, token: int) -> list[Record]:
    parts: list[Record] = []

    def add_part(syntax: sig.TypeSig) -> int:
        modifiers: dict[E, list[Type]] = {E.CMOD_REQD: [], E.CMOD_OPT: []}
        while isinstance(syntax, sig.ModifiedSig):
            modifiers[syntax.element].insert(0, module.resolve_type(syntax.modifier))
            syntax = syntax.inner
        part = Record(signatures.SignatureNode, required=modifiers[E.CMOD_REQD], optional=modifiers[E.CMOD_OPT])
        parts.append(part)
        index = len(parts) - 1
        part.fields["children"] = [add_part(child) for child in _get_child_signatures(syntax)]
        if isinstance(syntax, sig.MethodSig):
            part.fields["convention"] = syntax.convention
        return index

    add_part(_parse_signature(module, token) if token else sig.PrimitiveSig(E.VOID))
    return parts


def _get_child_signatures(syntax: sig.TypeSig) -> tuple[sig.TypeSig, ...]:
    if isinstance(syntax, sig.MethodSig):
        return (syntax.result, *syntax.parameters)
    if isinstance(syntax, sig.InstanceSig):
        return syntax.arguments
    return (syntax.inner,) if isinstance(syntax, sig.WrapperSig | sig.ArraySig) else ()


@query_handler(signatures.query_invoke_thunk)
def _get_invoke_thunk(method: Method | ArrayMethod) -> Symbol:
    return SymbolKind.THUNK.make_symbol("invoke", method.key)
