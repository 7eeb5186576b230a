"""Ref-safety contracts: how far a method may let its byref and ref struct arguments escape.

C# encodes `scoped`, `in`, `out`, `readonly` and `[UnscopedRef]` as attributes. Callers rely on the resulting contract,
so the method's body, its overrides and the targets of delegates are all verified against it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from domicile.importer.stack import StackKind
from domicile.metadata import schema
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import ParamAttributes
from domicile.typesystem.members import Field, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type
from domicile.verifier.stack_values import Lifetime, get_stack_value, has_lifetime, is_ref_struct

_READ_ONLY = "System.Runtime.CompilerServices.IsReadOnlyAttribute"
_REF_READ_ONLY = "System.Runtime.CompilerServices.RequiresLocationAttribute"
_SCOPED = "System.Runtime.CompilerServices.ScopedRefAttribute"
_UNSCOPED = "System.Diagnostics.CodeAnalysis.UnscopedRefAttribute"


class ArgumentContract(NamedTuple):
    """The ref-safety contract of one argument."""

    address: Lifetime = Lifetime.RETURN  # How far the method may let a byref escape.
    value: Lifetime = Lifetime.CALLER  # How far a ref struct may escape, whether passed by value or by reference.
    # The shortest lifetime that the method may store into a ref struct that is passed by reference.
    accepts: Lifetime = Lifetime.CALLER
    is_readonly: bool = False


class Contract(NamedTuple):
    arguments: tuple[ArgumentContract, ...]
    returns_readonly: bool


def get_contract(method: Method) -> Contract:
    return _compute_contract(method.definition)


@memoized
def _compute_contract(method: Method) -> Contract:
    file = method.module.file
    tokens = file.parameters_by_position(method.token)
    argument_contracts = [_compute_this_contract(method)] if method.signature.has_this else []
    for sequence, type_ in enumerate(method.signature.parameters, 1):
        has_attributes = sequence in tokens and has_lifetime(type_)
        argument_contracts.append(
            _compute_parameter_contract(method, type_, tokens[sequence]) if has_attributes else ArgumentContract()
        )
    is_marked = 0 in tokens and file.attribute(tokens[0], _READ_ONLY) is not None
    return Contract(
        tuple(argument_contracts),
        is_marked or _has_return_modifier(method, "System.Runtime.InteropServices.InAttribute"),
    )


def _compute_parameter_contract(method: Method, type_: Type, token: int) -> ArgumentContract:
    def has_attribute(attribute: str) -> bool:
        return method.module.file.attribute(token, attribute) is not None

    if type_.element is not E.BYREF:
        return ArgumentContract(value=Lifetime.FRAME if has_attribute(_SCOPED) else Lifetime.CALLER)
    direction = method.module.tables[schema.ParamRow][token].flags & (ParamAttributes.IN | ParamAttributes.OUT)
    if direction == ParamAttributes.OUT:
        was_returnable = method.signature.result.element is E.BYREF and _uses_legacy_ref_rules(method.module)
        return ArgumentContract(
            Lifetime.RETURN if was_returnable or has_attribute(_UNSCOPED) else Lifetime.FRAME,
            Lifetime.RETURN,
            Lifetime.RETURN,
        )
    address = (
        Lifetime.FRAME if has_attribute(_SCOPED) else Lifetime.CALLER if has_attribute(_UNSCOPED) else Lifetime.RETURN
    )
    is_readonly = has_attribute(_READ_ONLY) or has_attribute(_REF_READ_ONLY)
    return ArgumentContract(address, Lifetime.CALLER, Lifetime.HEAP if is_readonly else Lifetime.CALLER, is_readonly)


def _compute_this_contract(method: Method) -> ArgumentContract:
    if method.is_constructor:
        return ArgumentContract(Lifetime.FRAME, Lifetime.RETURN, Lifetime.RETURN)
    module = method.module
    attribute_owners = method.token, _get_properties_by_accessor(module).get(method.token, method.token)
    is_unscoped = any(module.file.attribute(token, _UNSCOPED) is not None for token in attribute_owners)
    is_readonly = method.find_attribute(_READ_ONLY) is not None or method.owner.find_attribute(_READ_ONLY) is not None
    accepts = Lifetime.HEAP if is_readonly and not is_init_accessor(method) else Lifetime.CALLER
    return ArgumentContract(Lifetime.RETURN if is_unscoped else Lifetime.FRAME, Lifetime.CALLER, accepts)


@memoized
def _get_properties_by_accessor(module: Module) -> dict[int, int]:
    return {row.method: row.association for row in module.tables[schema.MethodSemanticsRow]}


@memoized
def _uses_legacy_ref_rules(module: Module) -> bool:
    return module.file.attribute(schema.THIS_MODULE, "System.Runtime.CompilerServices.RefSafetyRulesAttribute") is None


def _has_return_modifier(method: Method, modifier: str) -> bool:
    return (0, modifier) in method.modifiers


def is_init_accessor(method: Method) -> bool:
    return _has_return_modifier(method, "System.Runtime.CompilerServices.IsExternalInit")


def is_ref_readonly(field: Field) -> bool:
    """Return whether the ref field `field` is declared `ref readonly`."""
    return field.find_attribute(_READ_ONLY) is not None


def _compute_escape_edges(
    argument_contracts: Sequence[ArgumentContract], types: Sequence[Type], result: Type
) -> Iterator[tuple[int, bool, int]]:
    """Yield each escape that `argument_contracts` allow for the argument `types` and the return type `result`.

    An escape is the source argument, whether its address escapes, and the sink argument, or -1 for the result.
    """
    sinks = {-1: Lifetime.RETURN} if has_lifetime(result) else {}
    sources = []
    for number, (argument_contract, value) in enumerate(
        zip(argument_contracts, map(get_stack_value, types), strict=True)
    ):
        if value.kind is StackKind.BYREF:
            sources.append((number, True, argument_contract.address))
        if is_ref_struct(value.type):
            sources.append((number, False, argument_contract.value))
            if value.kind is StackKind.BYREF:
                sinks[number] = argument_contract.accepts
    for number, is_address, lifetime in sources:
        for sink, accepts in sinks.items():
            if lifetime <= accepts and (is_address or sink != number):
                yield number, is_address, sink


def find_contract_violation(declaration: Method, implementation: Method, count: int) -> str | None:
    """Return why `implementation` has a weaker contract than `declaration` for the last `count` arguments, or None."""
    result = implementation.signature.result
    first = len(implementation.argument_types) - count
    types = implementation.argument_types[first:]
    if not any(map(has_lifetime, (result, *types))):
        return None
    declared, implemented = get_contract(declaration), get_contract(implementation)
    expected, actual = declared.arguments[len(declared.arguments) - count :], implemented.arguments[first:]
    if implemented.returns_readonly and not declared.returns_readonly:
        return "it returns a read-only reference"
    for number, (expected_contract, argument_contract) in enumerate(zip(expected, actual, strict=True), first):
        if expected_contract.is_readonly and not argument_contract.is_readonly:
            return f"it may write through argument {number}"
    extra = set(_compute_escape_edges(actual, types, result)) - set(_compute_escape_edges(expected, types, result))
    return f"it may let argument {first + min(extra)[0]} escape" if extra else None
