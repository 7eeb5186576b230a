"""The slow path of a call: overload resolution, argument conversion, and the update of the inline cache."""

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
lazy from inspect import Signature

from domicile.bridge.call_types import CallMode, CallScope
from domicile.bridge.conversions import primitives
from domicile.bridge.native_types import ArgumentSource, Guard, InlineCache
from domicile.bridge.overload_resolution import (
    Arguments,
    Match,
    ParameterBinding,
    copy_lookup_attributes,
    is_cancellation_token,
    match_overload,
    select_best_matches,
)
from domicile.bridge.tracebacks import strip_internal_frames
from domicile.bridge.type_metadata import ENGINE_THREAD_NAME, OUTPUT_FLAG, MarshalKind, Overload, deserialize_overloads
from domicile.bridge.unload_gates import Gate, get_value_gates, require_successor
from domicile.errors import Closed, ManagedError
lazy from domicile.bridge.constants import get_default_argument
lazy from domicile.bridge.documentation import build_signature, describe_overloads, format_declaration
lazy from domicile.bridge.event_loops import flow_running_loop
lazy from domicile.bridge.protocols import BinderContext
lazy from domicile.bridge.tasks import add_continuation

_MAX_CACHED_MATCHES = 64


class NoOverloadError(TypeError):
    binder: Binder

    def __reduce__(self) -> tuple[Any, ...]:
        return TypeError, self.args


class OutOfRangeError(OverflowError, TypeError):
    """No overload is applicable, but one would be if a numeric argument were in range."""


def _has_other_threads() -> bool:
    return sum(thread.name != ENGINE_THREAD_NAME for thread in threading.enumerate()) > 1


def _finish_call(bridge: BinderContext, scope: CallScope, values: Sequence[Any]) -> None:
    """Write back the copies in `scope`, and track for later write-back each array that `values` retain."""
    scope.write_back_copies()
    if copies := [copy for _, copy in scope.buffers if copy]:
        bridge.retention.track_copies(copies, values)


class Binder:
    """The call binder for one member name of one type. `role` is call, get, set, add or remove.

    `selected_overloads`, if set, restricts the candidates.
    """

    def __init__(
        self,
        bridge: BinderContext,
        key: str,
        name: str,
        role: str,
        mode: CallMode,
        selected_overloads: list[Overload] | None = None,
    ) -> None:
        self.bridge, self.key, self.name, self.role, self.mode = bridge, key, name, role, mode
        self.selected_overloads, self.gates = selected_overloads, bridge.gates.find_gates((key, selected_overloads))
        self.inline_cache = InlineCache(bridge.native_types)
        self._functions: dict[tuple[str, str, str | None], tuple[tuple[int, bool], Any]] = {}
        # For calls that need conversions, which the inline cache cannot hold.
        self._matches: dict[Hashable, Match] = {}
        self._selections: dict[tuple[bool, tuple[str, ...]], Binder] = {}

    @cached_property
    def overloads(self) -> list[Overload]:
        return self.selected_overloads or self.bridge.get_overloads(self.key, self.name, self.role)

    @property
    def display_name(self) -> str:
        owner = self.bridge.get_metadata(self.key).display_name
        return {".ctor": owner, "[]": f"{owner}[...]"}.get(self.name, f"{owner}.{self.name}")

    def create_function(self, type_: type | None = None, other: object = None) -> Any:
        return self.bridge.native_types.create_member(
            type_ or self.bridge.native_types.function, self.inline_cache, self, other
        )

    def create_method(self) -> Any:
        """Return the method descriptor that is stored in the class."""
        unbound = self.bridge.get_method_group(
            self.key, self.name, self.role, CallMode.NEW if self.mode is CallMode.NEW else CallMode.UNBOUND
        )
        return self.create_function(self.bridge.native_types.method, unbound)

    def build_signature(self, *, is_bound: bool) -> Signature:
        return build_signature(self.bridge, self.overloads, self.mode, is_bound=is_bound)

    def select_overloads(self, types: Sequence[Any], *, is_generic: bool) -> Binder:
        """Return a binder for the overloads that `types` selects.

        They are generic arguments if `is_generic`, and otherwise parameter types.
        """
        bridge = self.bridge
        keys = tuple(map(bridge.conversions.get_type_key, types))
        if (is_generic, keys) not in self._selections:
            selected, value_keys = [], tuple([key.removesuffix("&") for key in keys])
            for overload in self.overloads:
                if is_generic and len(overload.generic_names) == len(keys):
                    instances = deserialize_overloads(bridge.queries.instantiate_method(overload.key, keys))
                    selected += [copy_lookup_attributes(overload, instance) for instance in instances]
                elif not is_generic and value_keys == tuple([parameter.type for parameter in overload.parameters]):
                    selected.append(overload)
            if len(selected) > 1 and not is_generic:  # The overloads differ in which parameters are byrefs.
                byrefs = [key.endswith("&") for key in keys]
                selected = [
                    candidate
                    for candidate in selected
                    if byrefs == [p.passing in ("ref", "out") for p in candidate.parameters]
                ]
            if not selected:
                names = ", ".join([bridge.get_metadata(key).display_name for key in keys])
                raise TypeError(
                    f"no overload of {self.display_name} takes the {'generic arguments' if is_generic else 'types'} "
                    f"[{names}]"
                )
            self._selections[is_generic, keys] = Binder(bridge, self.key, self.name, self.role, self.mode, selected)
        return self._selections[is_generic, keys]

    def __call__(self, /, *positional: Any, **kwargs: Any) -> Any:
        arguments = Arguments((*positional, *kwargs.values()), tuple(kwargs))
        try:
            if not self.bridge.gates.is_in_use:
                return self._resolve_and_call(arguments)
            with self.bridge.gates.acquire_lease([*self.gates, *get_value_gates(arguments.values)]) as is_admitted:
                if is_admitted:
                    return self._resolve_and_call(arguments)
            return self._get_successor_binder(arguments)(*positional, **kwargs)
        except Exception as error:
            error.__traceback__ = strip_internal_frames(error.__traceback__)
            raise

    def _create_ambiguity_error(self, matches: list[Match]) -> TypeError:
        lines = "".join([f"\n  {format_declaration(self.bridge, candidate.overload)}" for candidate in matches])
        return TypeError(
            f"the call is ambiguous between these overloads of {self.display_name}{lines}\n"
            f"  help: choose with .Overloads[types]"
        )

    def _get_successor_binder(self, arguments: Arguments) -> Any:
        """Return this member's function in the reloaded plugin, for a call with `arguments`.

        Raise `Closed` if `arguments` or the selected overloads require the old version.
        """
        objects = arguments.values[self.mode is CallMode.NEW :]
        needs_old_version = self.selected_overloads or any(gate.record["state"] for gate in get_value_gates(objects))
        successor = require_successor(self.key, () if needs_old_version else self.gates)
        if self.mode is CallMode.NEW:
            arguments.values[0].__class__ = successor
        try:
            return self.bridge.get_method_group(successor._clr_key, self.name, self.role, self.mode)
        except Closed:  # The successor has been replaced too.
            return self

    def _evict_gate(self, gate: Gate) -> None:
        self.inline_cache.evict_entries(gate)
        tables: list[dict[Any, Any]] = [self._functions, self._selections]
        for table in tables:
            for index in filter(gate.is_referenced_by, list(table)):
                table.pop(index, None)

    def _resolve_and_call(self, arguments: Arguments) -> Any:
        cache_key = None if self.bridge.gates.is_in_use else arguments.cache_key
        if cache_key in self._matches:
            return self._call_overload(self._matches[cache_key], arguments)
        results = [match_overload(self.bridge, overload, arguments, self.mode) for overload in self.overloads]
        matches = [result for result in results if isinstance(result, Match)]
        if not matches:
            raise self._create_resolution_error(arguments, results)
        best, *tied = select_best_matches(self.bridge, matches)
        if tied:
            raise self._create_ambiguity_error([best, *tied])
        if interfaces := best.overload.ambiguous_interfaces:
            raise TypeError(
                f"{self.display_name} is ambiguous between the interfaces {', '.join(interfaces)}"
                "\n  help: cast the object to one of them, as in Interface(value)"
            )
        if cache_key and len(self._matches) < _MAX_CACHED_MATCHES:
            self._matches[cache_key] = best
        return self._call_overload(best, arguments)

    def _create_resolution_error(self, arguments: Arguments, errors: list[Any]) -> Exception:
        if not errors:
            return TypeError(
                f"{self.display_name} has no {'constructor' if self.mode is CallMode.NEW else 'overload'} that is "
                f"callable from Python"
            )
        argument_types = [type(value).__name__ for value in arguments.values[self.mode is not CallMode.UNBOUND :]]
        for position, name in enumerate(arguments.names, len(argument_types) - len(arguments.names)):
            argument_types[position] = f"{name}={argument_types[position]}"
        lines = [
            f"\n  {format_declaration(self.bridge, overload)}: {reason}"
            for overload, reason in zip(self.overloads, errors, strict=True)
        ]
        message = f"{self.display_name} cannot take ({', '.join(argument_types)}){''.join(lines)}"
        if any(isinstance(failure, OverflowError) for failure in errors):
            return OutOfRangeError(message)
        if any(isinstance(failure, ValueError) for failure in errors):
            return ValueError(message)
        error = NoOverloadError(message)
        error.binder = self
        return error

    def _call_overload(self, selected: Match, arguments: Arguments) -> Any:
        bridge, overload, values = self.bridge, selected.overload, arguments.values
        operation, result, receiver = overload.operation, bridge.get_metadata(overload.result).marshal_kind, None
        marshal_kinds = [self._get_marshal_kind(binding) for binding in selected.bindings]
        is_peer = bool(values) and bridge.peers.is_peer(values[0])
        is_base_constructor = self.mode is CallMode.NEW and is_peer  # A peer's managed object is already allocated.
        leading_arguments: tuple[Any, ...] = ()
        if self.mode is CallMode.NEW:
            leading_arguments = (self._prepare_instance(values[0]),)
            operation, result = ("call", MarshalKind.VOID) if is_peer else ("new", MarshalKind.NEW)
        elif not overload.is_static and hasattr(type(values[0]), "_clr_key"):
            # Python's attribute lookup has skipped the peer's overrides, so call the base implementation.
            is_through_interface = (
                bridge.get_metadata(overload.owner).category == "interface" and self.mode is CallMode.UNBOUND
            )
            receiver = None if is_peer and is_through_interface else type(values[0])._clr_base
        if (index := (overload.key, operation, receiver)) not in self._functions:
            if not (entry := bridge.find_thunk(operation, overload.key, receiver)):
                raise NotImplementedError(f"{type(values[0]).__name__} does not implement {self.display_name}")
            if receiver:
                bridge.retention.register_method(entry[0], receiver, overload.name, overload.parameters)
            if operation == "get" and (field_type := bridge.get_metadata(overload.result)).category == "struct":
                bridge.struct_fields.add((overload.name, field_type.display_name))
            receiver_kinds = [MarshalKind.OBJECT] if is_base_constructor else []
            self._functions[index] = (
                entry,
                bridge.create_native_function(*entry, result, [*receiver_kinds, *marshal_kinds], index),
            )
        entry, function = self._functions[index]
        gates = self._collect_call_gates(index, values) if bridge.gates.is_in_use else []
        is_boxed = bridge.follows_pythonnet and bridge.get_metadata(overload.result).core_name in primitives.POINTERS
        async_peers = [
            value for value in values[len(leading_arguments) :] if hasattr(type(value), "_clr_has_coroutines")
        ]
        sources = (
            None
            if is_base_constructor or is_boxed or async_peers
            else self._build_argument_sources(selected, marshal_kinds)
        )
        if sources is not None and (guards := self._build_guards(selected, arguments)) is not None:
            self.inline_cache.add_entry(
                *entry, result, sources, arguments.positional_count, arguments.names, guards, gates
            )
        if async_peers:
            with flow_running_loop(bridge, async_peers):
                result_value = self._convert_and_call(function, leading_arguments, selected, values)
        else:
            result_value = self._convert_and_call(function, leading_arguments, selected, values)
        return (
            bridge.box_value(result_value, overload.result)
            if is_boxed and isinstance(result_value, int)
            else result_value
        )

    def _collect_call_gates(self, keys: object, values: Sequence[Any]) -> list[Gate]:
        gates = [*dict.fromkeys([*self.bridge.gates.find_gates(keys), *get_value_gates(values)])]
        for gate in gates:
            if gate not in self.gates:  # This binder outlives the gate.
                gate.on_close[self] = self._evict_gate
        return gates

    def _convert_and_call(
        self, function: Any, leading_arguments: tuple[Any, ...], selected: Match, values: Sequence[Any]
    ) -> Any:
        """Convert `values` for the overload `selected`, and pass them to `function` after `leading_arguments`.

        Copied arguments are written back on return, and again when the returned task completes.
        """
        bridge, overload = self.bridge, selected.overload
        scope = CallScope(overload)
        converted = [self._convert_argument(overload, binding, values, scope) for binding in selected.bindings]
        continues_async = bool(scope.copies) and bridge.get_metadata(overload.result).is_awaitable
        if scope.copies:
            calls_back = any(callable(value) or bridge.peers.is_peer(value) for value in values)
            scope.save_snapshots(is_exposed=continues_async or calls_back or _has_other_threads())
        try:
            result_value = function(*leading_arguments, *converted)
        except BaseException:
            _finish_call(bridge, scope, values)
            raise
        if continues_async and result_value is not None and not result_value.IsCompleted:
            # Another thread is modifying a collection. The write-back is repeated when the task ends.
            with suppress(ManagedError):
                _finish_call(bridge, scope, values)
            result_value = add_continuation(
                bridge, result_value, overload.result, lambda result: _finish_call(bridge, scope, (*values, result))
            )
        elif scope.copies:
            _finish_call(bridge, scope, (*values, result_value))
            if self.mode is CallMode.NEW:
                bridge.retention.register_instance(values[0])
        if scope.cancellation_source and result_value is not None:
            bridge.set_cancellation_source(result_value, scope.cancellation_source)
        return result_value

    def _prepare_instance(self, wrapper: Any) -> Any:
        """Validate and return `wrapper`, the uninitialised object on which a constructor is called."""
        bridge, class_ = self.bridge, type(wrapper)
        if getattr(class_, "_clr_bridge", None) is not bridge or class_._clr_base != self.key:
            raise TypeError(
                f"the constructor of {self.display_name} cannot initialise a {class_.__name__}: `self` must be an "
                f"instance of a Python subclass of {self.display_name} in the same domain, but {class_.__name__} "
                f"{'has another .NET base class' if getattr(class_, '_clr_bridge', None) is bridge else 'is not'}"
            )
        if bridge.peers.is_peer(wrapper):
            wrapper._clr_is_constructed = True
        elif bridge.get_metadata(self.key).is_abstract:
            raise TypeError(
                f"cannot instantiate {self.display_name}: expected a concrete class, but {self.display_name} is "
                "abstract"
            )
        return wrapper

    def _get_marshal_kind(self, binding: ParameterBinding) -> int:
        passing = binding.parameter.passing
        if passing == "receiver":
            return MarshalKind.OBJECT
        return self.bridge.get_metadata(binding.parameter.type).marshal_kind | OUTPUT_FLAG * (passing in ("ref", "out"))

    def _convert_argument(
        self, overload: Overload, binding: ParameterBinding, values: Sequence[Any], scope: CallScope
    ) -> Any:
        parameter, source, converter = binding
        if parameter.passing == "out":
            return None
        if source is None and is_cancellation_token(self.bridge, overload, parameter):
            scope.cancellation_source = self.bridge.get_core_class("System.Threading.CancellationTokenSource")()
            return scope.cancellation_source.Token
        if source is None:
            return get_default_argument(self.bridge, parameter)
        value = [values[index] for index in source] if isinstance(source, tuple) else values[source]
        return converter(value, scope) if converter else value

    def _build_argument_sources(self, selected: Match, marshal_kinds: list[int]) -> list[ArgumentSource] | None:
        """Return the source of each parameter of `selected`, or None if an argument needs a Python conversion.

        `marshal_kinds` has the marshal kind of each parameter.
        """
        sources: list[ArgumentSource] = []
        for marshal_kind, (parameter, source, converter) in zip(marshal_kinds, selected.bindings, strict=True):
            if parameter.passing == "out":
                sources.append((marshal_kind, -1, None))
            elif source is None and not is_cancellation_token(self.bridge, selected.overload, parameter):
                sources.append((marshal_kind, -1, get_default_argument(self.bridge, parameter)))
            elif isinstance(source, int) and not converter:
                sources.append((marshal_kind, source, None))
            else:
                return None
        return sources

    def _build_guards(self, selected: Match, arguments: Arguments) -> list[Guard] | None:
        """Return the inline cache guards under which a call resolves to the overload `selected`.

        Return None if `arguments` would fail those guards.
        """
        targets = {
            source: parameter.type for parameter, source, _ in selected.bindings if parameter.passing != "receiver"
        }
        is_unambiguous = len(self.overloads) == 1 or not selected.cost
        is_inferred = "<" in selected.overload.key.rpartition(":")[2]  # The key names generic arguments.
        guards: list[Guard] = []
        for index, value in enumerate(arguments.values):
            target = self.bridge.get_metadata(targets[index]) if index in targets else None
            bounds = primitives.compute_guard_range(value, target if is_unambiguous and not is_inferred else None)
            if bounds and not bounds[0] <= (len(value) if isinstance(value, str) else value) <= bounds[1]:
                return None
            guards.append((type(value), bounds))
        return guards


class _OverloadSelector:
    def __init__(self, select: Callable[[Sequence[Any]], Any], describe: Callable[[], str]) -> None:
        self._select, self._describe = select, describe

    def __getitem__(self, types: Any) -> Any:
        return self._select(types if isinstance(types, tuple) else (types,))

    def __repr__(self) -> str:
        return self._describe()


def create_constructor_selector(class_: Any) -> _OverloadSelector:
    binder = class_._clr_bridge.get_method_group(class_._clr_base, ".ctor", mode=CallMode.NEW)._binder

    def select_constructor(types: Sequence[Any]) -> Any:
        initialize = binder.select_overloads(types, is_generic=False).create_function()

        def construct_instance(*arguments: Any, **kwargs: Any) -> Any:
            initialize(instance := class_.__new__(class_), *arguments, **kwargs)
            return instance

        return construct_instance

    return _OverloadSelector(select_constructor, lambda: str(binder.create_function().__doc__))


class MemberBase:
    """The Python base class of the native function, method and property types: introspection and overload selection."""

    __slots__ = ()

    if TYPE_CHECKING:
        _binder: Binder
        _receiver: Any

    @property
    def documentation(self) -> str:
        return describe_overloads(self._binder.bridge, self._binder.overloads)

    @property
    def __name__(self) -> str:
        return self._binder.name

    @property
    def __self__(self) -> Any:
        return self._receiver

    @property
    def __signature__(self) -> Any:
        return self._binder.build_signature(is_bound=hasattr(self, "_receiver"))

    @property
    def Overloads(self) -> _OverloadSelector:  # noqa: N802
        """A selector that is indexed by the parameter types of an overload."""
        return _OverloadSelector(
            lambda types: self._select_overloads(types, is_generic=False), lambda: self.documentation
        )

    __overloads__ = Overloads

    def __getitem__(self, types: Any) -> Any:
        return self._select_overloads(types if isinstance(types, tuple) else (types,), is_generic=True)

    def _select_overloads(self, types: Sequence[Any], *, is_generic: bool) -> Any:
        function = self._binder.select_overloads(types, is_generic=is_generic).create_function()
        if hasattr(self, "_receiver"):
            function._receiver = self._receiver
        return function

    def _get_identity(self) -> tuple[object, int]:
        return self._binder, id(getattr(self, "_receiver", None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemberBase) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def __repr__(self) -> str:
        return f"<{'bound ' * hasattr(self, '_receiver')}.NET member {self._binder.display_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        binder = self._binder
        if hasattr(self, "_receiver"):
            raise TypeError(
                f"cannot pickle {binder.display_name}: expected a static or unbound method, but it is bound to a .NET "
                "object"
            )
        return _restore, (binder.bridge.get_class(binder.key), binder.name, binder.selected_overloads)


def _restore(class_: Any, name: str, selected: list[Overload] | None) -> Any:
    if not selected:
        return getattr(class_, name)
    return Binder(class_._clr_bridge, class_._clr_key, name, "call", CallMode.UNBOUND, selected).create_function()
