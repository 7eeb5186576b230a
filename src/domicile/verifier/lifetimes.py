"""The effect of a call on the lifetimes of its arguments and its result, derived from the callee's contract."""

from collections.abc import Sequence

from domicile.importer.stack import StackKind
from domicile.typesystem.members import Method
from domicile.typesystem.types import Type
from domicile.verifier.dataflow import DataflowWalker
from domicile.verifier.ref_safety import ArgumentContract, get_contract
from domicile.verifier.stack_values import Lifetime, StackValue, get_stack_value, has_lifetime, is_ref_struct

_PassedArguments = list[tuple[StackValue, ArgumentContract]]


def _is_overwritten(method: Method, argument_contract: ArgumentContract) -> bool:
    """Return whether `method` always overwrites the `out` argument of `argument_contract`.

    Only non-virtual framework methods are trusted to assign their `out` arguments.
    """
    return argument_contract.accepts is Lifetime.RETURN and method.module.is_framework and not method.is_virtual


def _get_shortest_lifetime(
    walker: DataflowWalker, method: Method, passed: _PassedArguments, limit: Lifetime, skipped: int = -1
) -> Lifetime:
    """Return the shortest lifetime in `passed` that `method` may store in a location accepting `limit`.

    `walker` supplies the lifetimes of referents. The content of argument `skipped`, which is that location itself, is
    ignored.
    """
    lifetime = Lifetime.HEAP
    for number, (value, argument_contract) in enumerate(passed):
        if (argument_contract.address if value.kind is StackKind.BYREF else argument_contract.value) <= limit:
            lifetime = max(lifetime, value.lifetime)
        if (
            value.referents
            and argument_contract.value <= limit
            and number != skipped
            and not _is_overwritten(method, argument_contract)
        ):
            lifetime = max(lifetime, walker.get_referent_lifetime(value))
    return lifetime


def compute_call_result(
    walker: DataflowWalker, method: Method, arguments: Sequence[StackValue], result: Type
) -> StackValue:
    """Apply a call of `method` with `arguments` to the lifetimes in `walker`, and return its value of type `result`.

    For `newobj`, `arguments` excludes `this`.
    """
    value = get_stack_value(result)
    if not has_lifetime(result) and not any(argument.referents for argument in arguments):
        return value
    contract = get_contract(method)
    passed = list(zip(arguments, contract.arguments[len(contract.arguments) - len(arguments) :], strict=True))
    sinks = [number for number, (argument, _) in enumerate(passed) if argument.referents]
    for _ in sinks:  # Two arguments may alias, so a value stored through one can escape through the other.
        lifetimes = [
            _get_shortest_lifetime(walker, method, passed, passed[number][1].accepts, number) for number in sinks
        ]
        for number, lifetime in zip(sinks, lifetimes, strict=True):
            pointer, argument_contract = passed[number]
            walker.record_lifetime_store(
                pointer, lifetime, overwrites=len(sinks) == 1 and _is_overwritten(method, argument_contract)
            )
    if not has_lifetime(result):
        return value
    lifetime = _get_shortest_lifetime(walker, method, passed, Lifetime.RETURN)
    if value.kind is not StackKind.BYREF:
        return value._replace(lifetime=lifetime)
    referents = [
        referent
        for argument, argument_contract in passed
        if argument_contract.address <= Lifetime.RETURN
        for referent in argument.referents
    ]
    return value._replace(
        lifetime=lifetime,
        is_readonly=contract.returns_readonly,
        referents=frozenset(referents if is_ref_struct(value.type) else ()),
    )
