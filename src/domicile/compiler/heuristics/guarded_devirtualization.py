"""Guarded devirtualisation: a call site tests for the likely targets in its profile, and calls a match directly."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isclose
from typing import NamedTuple

from domicile.compiler import calls, objects, value_access
from domicile.compiler.emitter import Emitter, Tier
from domicile.compiler.heuristics.block_frequencies import set_branch_weights
from domicile.compiler.il.stack_merge import MergePoint
from domicile.compiler.intrinsic_registry import find_substitutions
from domicile.compiler.ir.nodes import PTR, Value
from domicile.compiler.operands import Operand
from domicile.compiler.protection.access_checks import get_access_checks
from domicile.importer.stack import StackKind
from domicile.metadata.schema import TypeDefRow
from domicile.native.helpers import Helper
from domicile.native.symbols import Symbol, get_method_symbol
from domicile.typesystem.casting import can_cast
from domicile.typesystem.errors import LoadError
from domicile.typesystem.load_contexts import BindRequired
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType, Type
from domicile.typesystem.validation import require_loadable

_MAX_IMPLEMENTATIONS = 4


class _Candidate(NamedTuple):
    emit_test: Callable[[], Value]
    emit_call: Callable[[], Operand | None]


def emit_profiled_call(emitter: Emitter, method: Method, arguments: Sequence[Operand], site: Symbol) -> Operand | None:
    """Emit a `callvirt` of `method` with `arguments`, using the profile of the call `site`.

    Instrumented code samples the call's target; optimised code tests for the likely targets and calls them directly.
    """
    compilation, is_invoke = emitter.compilation, method.owner.is_delegate and method.name == "Invoke"
    if is_invoke and isinstance(known_delegate := arguments[0].known_value, calls.KnownDelegate):
        return calls.emit_direct_call(emitter, known_delegate.method, [known_delegate.target, *arguments[1:]])
    if not is_invoke and calls.devirtualize_method(method, arguments[0]):
        return calls.emit_virtual_call(emitter, method, arguments)
    receiver, *rest = arguments = [argument.materialize_value() for argument in arguments]
    instance = value_access.to_checked_pointer(emitter, receiver)
    if compilation.tier in (Tier.BASELINE, Tier.EAGER):
        emitter.call_helper(
            Helper.SAMPLE_CALL_TARGET,
            emitter.get_symbol_address(site),
            _load_delegate_callee(emitter, method, receiver) if is_invoke else emitter.load_method_table(instance),
        )
        return calls.emit_virtual_call(emitter, method, arguments)

    def create_candidate(observed: object) -> _Candidate | None:
        if is_invoke:
            return _create_delegate_candidate(emitter, method, observed, receiver, rest)
        return _create_type_candidate(emitter, method, observed, instance, rest)

    def emit_fallback(tested: list[object]) -> Operand | None:
        if not (types := [emitter.get_type_handle(target) for target in tested if isinstance(target, Type)]):
            return calls.emit_virtual_call(emitter, method, arguments)
        other = emitter.emit_instruction("other_than", PTR, [instance, *types])
        other.is_nonnull = True
        return calls.emit_virtual_call(emitter, method, [Operand(StackKind.OBJECT, (other,), receiver.type), *rest])

    return _emit_guarded_calls(emitter, _get_likely_targets(emitter, method, site), create_candidate, emit_fallback)


def _get_likely_targets(emitter: Emitter, method: Method, site: Symbol) -> list[tuple[object, float]]:
    compilation = emitter.compilation
    compilation.depends_on_profile = True
    if emitter.block.is_cold:
        return []
    if compilation.profile:
        return compilation.profile.get_likely_targets(site.name)
    # An AOT binary is never recompiled, and contains all of its application's classes.
    is_aot = find_substitutions(emitter.system) is not None
    is_closed_world = is_aot and compilation.tier is Tier.OPTIMIZED and not method.arguments
    classes = _find_implementations(method.owner) if is_closed_world else []
    return [(type_, 1 / len(classes)) for type_ in classes]


def _find_implementations(base_type: NamedType) -> list[NamedType]:
    """Return the concrete subtypes of `base_type` in its assembly, or an empty list above `_MAX_IMPLEMENTATIONS`.

    Other assemblies may define more subtypes, so a call still needs its fallback.
    """
    if base_type.module.is_framework or base_type.arguments or base_type.is_delegate:
        return []
    classes = _index_implementations(base_type.module).get(base_type, [])
    return classes if len(classes) <= _MAX_IMPLEMENTATIONS else []


@memoized
def _index_implementations(module: Module) -> dict[Type, list[NamedType]]:
    implementations: dict[Type, list[NamedType]] = {}
    for token in module.tables[TypeDefRow].tokens:
        with suppress(LoadError, BindRequired):
            type_ = module.get_type_definition(token)
            if not (type_.is_abstract or type_.is_open or type_.is_byref_like):
                require_loadable(type_)
                for base_type in (*type_.ancestry, *type_.interfaces):
                    implementations.setdefault(base_type, []).append(type_)
    return implementations


def _emit_guarded_calls(
    emitter: Emitter,
    observed: list[tuple[object, float]],
    create_candidate: Callable[[object], _Candidate | None],
    emit_fallback: Callable[[list[object]], Operand | None],
) -> Operand | None:
    """Emit a guarded direct call for each usable target in `observed`, then a fallback, and merge the results.

    `create_candidate` returns a target's test and call, or None if the target is unusable. `emit_fallback` receives the
    targets that were tested.
    """
    compilation = emitter.compilation
    candidates = [
        (target, candidate, probability) for target, probability in observed if (candidate := create_candidate(target))
    ]
    if not candidates:
        return emit_fallback([])
    join, facts, frequency, remaining = MergePoint(emitter, {}), emitter.facts, compilation.frequency, 1.0
    for _, candidate, probability in candidates:
        match_block, mismatch_block = (
            emitter.create_block(),
            emitter.create_block(is_cold=isclose(probability, remaining)),
        )
        set_branch_weights(
            [match_block, mismatch_block], [probability / remaining, max(1 - probability / remaining, 0)]
        )
        emitter.emit_branch(candidate.emit_test(), match_block, mismatch_block)
        emitter.block, emitter.facts, compilation.frequency = match_block, set(facts), frequency * probability
        _add_result_edge(join, candidate.emit_call())
        emitter.block, emitter.facts, remaining = mismatch_block, set(facts), remaining - probability
    compilation.frequency = frequency * remaining
    _add_result_edge(join, emit_fallback([target for target, _, _ in candidates]))
    emitter.facts, compilation.frequency = facts, frequency
    results = join.enter_block(is_complete=True)
    return results[0] if results else None


def _add_result_edge(join: MergePoint, result: Operand | None) -> None:
    join.add_edge([result] if result else [])


def _create_type_candidate(
    emitter: Emitter, method: Method, observed: object, instance: Value, rest: list[Operand]
) -> _Candidate | None:
    if not isinstance(observed, Type) or not can_cast(observed, method.owner):
        return None
    return _Candidate(
        lambda: emitter.emit_icmp("eq", emitter.load_method_table(instance), emitter.get_type_handle(observed)),
        lambda: calls.emit_virtual_call(
            emitter, method, [Operand(StackKind.OBJECT, (instance,), observed, is_exact=True), *rest]
        ),
    )


def _load_delegate_field(emitter: Emitter, invoke: Method, delegate: Operand, name: str) -> Operand:
    return objects.emit_load_field(emitter, delegate, invoke.owner.get_field(name))


def _load_delegate_callee(emitter: Emitter, invoke: Method, delegate: Operand) -> Value:
    closed, open_ = (
        _load_delegate_field(emitter, invoke, delegate, name).value for name in ("_methodPtr", "_methodPtrAux")
    )
    return emitter.emit_select(emitter.emit_icmp("ne", open_, 0), open_, closed)


def _create_delegate_candidate(
    emitter: Emitter, invoke: Method, observed: object, delegate: Operand, rest: list[Operand]
) -> _Candidate | None:
    if not isinstance(observed, Method) or len(observed.argument_types) - len(rest) not in (0, 1):
        return None
    if get_access_checks(observed):  # The access check would attribute a direct call to the framework.
        return None
    is_open = len(observed.argument_types) == len(rest)

    def emit_test() -> Value:
        code = _load_delegate_field(emitter, invoke, delegate, "_methodPtrAux" if is_open else "_methodPtr").value
        return emitter.emit_icmp(
            "eq", emitter.emit_convert(code, PTR), emitter.get_symbol_address(get_method_symbol(observed))
        )

    def emit_call() -> Operand | None:
        target = (
            []
            if is_open
            else [
                Operand.from_type(
                    observed.argument_types[0], _load_delegate_field(emitter, invoke, delegate, "_target").value
                )
            ]
        )
        return calls.emit_direct_call(emitter, observed, [*target, *rest])

    return _Candidate(emit_test, emit_call)
