"""Overload resolution: selects the best overload for the arguments of a call."""

import keyword
import sys
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from domicile.bridge.call_types import CallMode, Converter
from domicile.bridge.conversions import primitives
from domicile.bridge.type_metadata import PROTECTED_PENALTY, Overload, Parameter, deserialize_overload
lazy from domicile.bridge.protocols import MetadataSource, OverloadContext

_CANCELLATION = "System.Threading.CancellationToken"
_MISMATCHED_OUT_COST = 100  # The cost of an argument for an `out` parameter that is of another type.


class ParameterBinding(NamedTuple):
    """The source of the value of one parameter, or of the receiver."""

    parameter: Parameter
    # An argument's index, the indexes for a `params` array, or None for the default.
    source: int | tuple[int, ...] | None
    converter: Converter | None = None


class Match(NamedTuple):
    overload: Overload
    bindings: list[ParameterBinding]
    cost: int
    rank: tuple[int, ...]  # The lowest wins.


class Arguments(NamedTuple):
    values: Sequence[Any]  # Keyword arguments come last.
    names: tuple[str, ...]

    @property
    def positional_count(self) -> int:
        return len(self.values) - len(self.names)

    @property
    def cache_key(self) -> Hashable:
        """A key for all inputs of overload resolution, or None if computing the key would be expensive."""
        value_keys = tuple(map(_get_cache_key, self.values))
        return None if None in value_keys else (value_keys, self.names)


def _get_cache_key(value: Any) -> object:
    value_type = type(value)
    if value_type is FunctionType:
        return value.__code__, len(value.__defaults__ or ())
    if value_type is int or value_type is str:
        low, high = bounds = primitives.compute_guard_range(value, None) or (1, 0)
        return (value_type, bounds) if low <= (value if value_type is int else len(value)) <= high else None
    if value_type is float:
        return value_type if abs(value) <= primitives.MAX_SINGLE else None
    if hasattr(value_type, "_clr_key"):  # The conversions of a boxed primitive depend on its value.
        return None if hasattr(value_type, "__float__") or value_type.__name__ == "String" else value_type
    if value_type in (bytes, bytearray):
        return value_type if len(value) < 1 << 31 else None
    if value_type is getattr(sys.modules.get("numpy"), "ndarray", None) and value.ndim and value.dtype.kind in "biuf":
        return value.dtype, value.ndim, value.flags.writeable, value.flags.c_contiguous, value.size >> 31
    return value_type if value is None or value_type is bool else None


def is_cancellation_token(bridge: MetadataSource, overload: Overload, parameter: Parameter) -> bool:
    """Return whether `parameter` is the cancellation token of an awaitable `overload`.

    The bridge supplies a token if the caller omits this argument.
    """
    is_token = bridge.get_metadata(parameter.type).core_name == _CANCELLATION and parameter.passing == "value"
    return is_token and bridge.get_metadata(overload.result).is_awaitable


def to_python_identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else "_"


def _has_out_placeholders(
    bridge: OverloadContext, overload: Overload, parameters: Sequence[Parameter], arguments: Arguments, first_index: int
) -> bool:
    """Return whether the positional `arguments` match the `parameters` of `overload` in declaration order.

    pythonnet binds arguments in that order. Arguments before `first_index` are skipped.
    """
    positional = arguments.values[first_index : arguments.positional_count]
    return not any(
        parameter.passing == "out"
        and value is not None
        and not bridge.get_metadata(parameter.type).is_open
        and isinstance(bridge.conversions.find_conversion(value, parameter.type), TypeError)
        for parameter, value in zip(parameters, positional, strict=False)
    ) and all(
        parameter.is_optional
        or parameter.passing in ("out", "params")
        or to_python_identifier(parameter.name) in map(to_python_identifier, arguments.names)
        or is_cancellation_token(bridge, overload, parameter)
        for parameter in parameters[len(positional) :]
    )


def _bind_parameters(
    bridge: OverloadContext,
    overload: Overload,
    parameters: Sequence[Parameter],
    arguments: Arguments,
    first_index: int,
    is_expanded: bool,
) -> list[ParameterBinding] | TypeError:
    """Map `arguments`, starting at `first_index`, to the `parameters` of `overload`, or return the error.

    If `is_expanded` is true, a `params` parameter takes all remaining positional arguments. Except in `clr`, `out`
    parameters take positional arguments only if there are too many for the other parameters.
    """
    positional = list(range(first_index, arguments.positional_count))
    keywords = {name: index for index, name in enumerate(arguments.names, arguments.positional_count)}
    skips_outs = len(positional) + len(keywords) <= sum(candidate.passing != "out" for candidate in parameters)
    if skips_outs and bridge.follows_pythonnet:
        skips_outs = not _has_out_placeholders(bridge, overload, parameters, arguments, first_index)
    bindings = []
    for parameter in parameters:
        source: int | tuple[int, ...] | None
        if is_expanded and parameter.passing == "params":
            source, positional = tuple(positional), []
        elif positional and not (skips_outs and parameter.passing == "out"):
            source = positional.pop(0)
        elif parameter.name in keywords:
            source = keywords.pop(parameter.name)
        elif keywords and to_python_identifier(parameter.name) in keywords:
            source = keywords.pop(to_python_identifier(parameter.name))
        elif parameter.is_optional or parameter.passing == "out" or is_cancellation_token(bridge, overload, parameter):
            source = None
        else:
            return TypeError(f"missing argument for parameter {parameter.name}")
        bindings.append(ParameterBinding(parameter, source))
    if positional:
        return TypeError(f"too many positional arguments ({len(positional)} extra)")
    for name in keywords:
        is_known = any(candidate.name == name for candidate in parameters)
        return TypeError(f"multiple values for parameter {name}" if is_known else f"there is no parameter {name}")
    return bindings


def _infer_instantiation(
    bridge: OverloadContext, overload: Overload, bindings: list[ParameterBinding], values: Sequence[Any]
) -> Overload | None:
    infer_type, pairs = bridge.conversions.infer_type, []
    for parameter, source, _ in bindings[len(bindings) - len(overload.parameters) :]:
        if isinstance(source, tuple):
            pairs += [(bridge.get_metadata(parameter.type).item or "", infer_type(values[index])) for index in source]
        elif source is not None and parameter.passing != "out":
            pairs.append((parameter.type, infer_type(values[source])))
    rows = bridge.queries.infer_method(overload.key, tuple(dict.fromkeys(pairs)))
    return deserialize_overload(rows[0]) if rows else None


def copy_lookup_attributes(generic: Overload, instance: Overload) -> Overload:
    """Return `instance` with the lookup-dependent attributes of the `generic` overload.

    These attributes depend on the type through which `generic` was looked up.
    """
    return instance._replace(is_extension=generic.is_extension, ambiguous_interfaces=generic.ambiguous_interfaces)


def _match_candidate(
    bridge: OverloadContext, overload: Overload, arguments: Arguments, mode: CallMode, is_expanded: bool
) -> Match | Exception:
    has_receiver = not overload.is_static and mode is not CallMode.NEW
    receiver = [Parameter("self", overload.owner, "receiver")] if has_receiver else []
    ignores_first = mode is not CallMode.UNBOUND and not has_receiver and not overload.is_extension
    bindings = _bind_parameters(
        bridge, overload, [*receiver, *overload.parameters], arguments, ignores_first, is_expanded
    )
    if isinstance(bindings, Exception):
        return bindings
    if overload.generic_names:
        instance = _infer_instantiation(bridge, overload, bindings, arguments.values)
        if not instance:
            return TypeError(f"no suitable {', '.join(overload.generic_names)} can be inferred")
        return _match_candidate(bridge, copy_lookup_attributes(overload, instance), arguments, mode, is_expanded)
    cost = default_count = 0
    for position, (parameter, source, _) in enumerate(bindings):
        if source is None or parameter.passing == "out":
            is_supplied = source is None and is_cancellation_token(bridge, overload, parameter)
            default_count += -1 if is_supplied else source is None
            if isinstance(source, int):  # The placeholder for an `out` parameter only selects the overload.
                placeholder = bridge.conversions.find_conversion(arguments.values[source], parameter.type)
                cost += _MISMATCHED_OUT_COST if isinstance(placeholder, Exception) else placeholder[0]
            continue
        if isinstance(source, tuple):
            conversion = bridge.conversions.find_items_conversion(
                [arguments.values[index] for index in source], parameter.type
            )
        elif parameter.passing == "receiver":
            conversion = bridge.conversions.find_receiver_conversion(arguments.values[source], parameter.type)
        else:
            conversion = bridge.conversions.find_conversion(arguments.values[source], parameter.type)
        if isinstance(conversion, Exception):
            return type(conversion)(f"{parameter.name}: {conversion}")
        cost += conversion[0] * (parameter.passing != "receiver")
        bindings[position] = ParameterBinding(parameter, source, conversion[1])
    # A method that is accessed as declared (static or instance) ranks first, and an extension method last.
    lookup_rank = 2 if overload.is_extension else overload.is_static == (mode is CallMode.BOUND)
    return Match(
        overload,
        bindings,
        cost,
        (lookup_rank, overload.penalty >= PROTECTED_PENALTY, cost, is_expanded, default_count, overload.penalty),
    )


def match_overload(
    bridge: OverloadContext, overload: Overload, arguments: Arguments, mode: CallMode
) -> Match | Exception:
    normal = _match_candidate(bridge, overload, arguments, mode, False)
    if isinstance(normal, Match) or not any(parameter.passing == "params" for parameter in overload.parameters):
        return normal
    expanded = _match_candidate(bridge, overload, arguments, mode, True)
    return normal if isinstance(normal, OverflowError) and isinstance(expanded, Exception) else expanded


def _is_as_specific(bridge: OverloadContext, candidate: Match, other: Match) -> bool:
    """Return whether `candidate` is at least as specific as `other` for each argument that was passed."""
    other_types = {binding.source: binding.parameter.type for binding in other.bindings}
    shared_bindings = [
        binding for binding in candidate.bindings if binding.source is not None and binding.source in other_types
    ]
    return all(bridge.can_cast(binding.parameter.type, other_types[binding.source]) for binding in shared_bindings)


def select_best_matches(bridge: OverloadContext, matches: list[Match]) -> list[Match]:
    """Return the best of `matches`, by rank and then by parameter specificity. Several results mean an ambiguity."""
    lowest = min(candidate.rank for candidate in matches)
    tied = [candidate for candidate in matches if candidate.rank == lowest]
    best = [
        contender
        for contender in tied
        if all(contender is other or _is_as_specific(bridge, contender, other) for other in tied)
    ] or tied
    signatures = {
        (candidate.overload.result, *[binding.parameter.type for binding in candidate.bindings]) for candidate in best
    }
    return best[:1] if len(signatures) == 1 else best
