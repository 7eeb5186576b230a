"""The Python-side state of one domain: its classes and functions, and the hooks that native code calls."""

import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import TracebackType
from typing import Any, NoReturn

from domicile.bridge import classes, tracebacks
from domicile.bridge.binding import Binder, MemberBase
from domicile.bridge.call_types import CallMode
from domicile.bridge.conversions.dispatch import ConversionResolver
from domicile.bridge.native_types import InlineCache, NativeTypes
from domicile.bridge.peers import PeerTable
from domicile.bridge.retention import RetentionTracker
from domicile.bridge.type_metadata import (
    INVALIDATED,
    GateState,
    MarshalKind,
    MetadataProvider,
    Overload,
    TypeMetadata,
    create_query_proxy,
    deserialize_overloads,
)
from domicile.bridge.unload_gates import Gate, GateTable, create_unloaded_error
from domicile.errors import Closed
lazy from domicile.bridge.protocols import ClassContext
lazy from domicile.bridge.queries import BridgeQueries, EngineQueries

_MAX_CAUSE_DEPTH = 100
_MAX_CACHED_TRACES = 4096


class _ClassesByTable(dict[int, type]):
    def __init__(self, bridge: ClassContext) -> None:
        self._bridge = bridge

    def __missing__(self, address: int) -> Any:
        bridge = self._bridge
        key = bridge.queries.get_type_at(address - bridge.provider.base)
        try:
            class_ = bridge.get_class(key)
        except Closed:
            if "System.Exception" not in TypeMetadata(*bridge.provider.queries.describe_type(key)).protocols:
                raise
            class_ = classes.get_retired_exception_class(bridge, key)
        self[address] = class_
        return class_


class _FailingBinder:
    """A binder that always raises, for a function whose arguments are already converted.

    Native code calls this binder only if a wrapper is invalid or a gate is closed.
    """

    display_name = name = "function"

    def __init__(self, inline_cache: InlineCache, is_gated: bool) -> None:
        self.inline_cache, self._is_gated = inline_cache, is_gated

    def __call__(self, *arguments: object) -> NoReturn:
        if self._is_gated or any(getattr(argument, "_clr_python_value", 0) == INVALIDATED for argument in arguments):
            raise create_unloaded_error()
        raise ReferenceError(
            f"`arguments` must be live .NET objects, but one of {[type(argument).__name__ for argument in arguments]} "
            "has no .NET object: its constructor has not run, or it was collected"
        )


class BridgeContext[Queries: BridgeQueries = EngineQueries]:
    def __init__(self, provider: MetadataProvider[Queries], owner: Any) -> None:
        """Start the bridge on `provider`. `owner` is the `Domain`, which pickles as a reference."""
        self.provider, self.owner = provider, owner
        self.native_types = NativeTypes(provider, MemberBase)
        self.gates = GateTable(provider, self.native_types.create_record, self)
        self.queries: Queries = create_query_proxy(self.gates.run_query)  # Raises `Closed` for an unloaded key.
        self.classes: dict[str, type] = {}
        self.derived: dict[str, type] = {}  # The classes that are defined in Python.
        self.view_classes: dict[tuple[str, str], type] = {}  # By the keys of the interface and of the object's type.
        self.conversions = ConversionResolver(self)
        self.peers = PeerTable(self)
        self.retention = RetentionTracker(self)
        # By the task's `id`. A `WeakKeyDictionary` would run bytecode in Python's collector, and swallow a signal.
        self._cancellation_sources: dict[int, tuple[Any, weakref.ref[Any]]] = {}
        # Called when a callback raises `KeyboardInterrupt`.
        self.on_interrupt: Callable[[BaseException], None] = lambda error: None
        self._metadata: dict[str, TypeMetadata] = {}
        self._core: dict[str, str] = {}
        self.struct_fields: set[tuple[str, str]] = set()  # The name and type name of each one that Python has read.
        self._functions: dict[tuple[Any, ...], Any] = {}
        self._traces: dict[bytes, list[TracebackType]] = {}
        self._by_table = _ClassesByTable(self)
        self._hooks = {
            "classes": self._by_table,
            "retained_arrays": self.retention.arrays,
            "reading_methods": self.retention.reading_methods,
            "on_retainer_call": self.retention.begin_call,
            "on_throw": self._on_throw,
            "on_override": self.peers.call_override,
            "on_result": self.peers.convert_result,
            "on_error": self.peers.convert_callback_error,
            "on_closed": self._on_closed,
            "on_failed_assignment": classes.raise_assignment_error,
        }
        provider.set_unload_callback(self.gates.evict_arenas)
        self.native_types.initialize_interpreter(provider.engine_thread, **self._hooks)
        self.create_native_function(self.native_types.addresses["start_domain"], False, MarshalKind.VOID, [])()

    @property
    def follows_pythonnet(self) -> bool:
        return bool(self.owner._follows_pythonnet)

    # Types.

    def get_metadata(self, key: str) -> TypeMetadata:
        if key not in self._metadata:
            self._metadata[key] = TypeMetadata(*self.queries.describe_type(key))
        return self._metadata[key]

    def get_core_key(self, full_name: str, *arguments: str) -> str:
        if full_name not in self._core:
            self._core[full_name] = self.queries.get_core_key(full_name)
        key = self._core[full_name]
        if not arguments:
            return key
        if not (instance_key := self.queries.instantiate_type(key, arguments)):
            names = ", ".join([self.get_metadata(argument).display_name for argument in arguments])
            raise TypeError(
                f"{self.get_metadata(key).name} cannot take the arguments [{names}]: `arguments` must match its type "
                "parameters in count and constraints"
            )
        return instance_key

    def get_class(self, key: str) -> Any:
        return (
            self.classes.get(key)
            or self.derived.get(key)
            or self.classes.setdefault(key, classes.create_class(self, key))
        )

    def get_core_class(self, full_name: str, *arguments: str) -> Any:
        return self.get_class(self.get_core_key(full_name, *arguments))

    def find_class(self, full_name: str, assembly: str | None = None) -> Any:
        key = self.queries.find_type(full_name, assembly)
        return self.get_class(key) if key else None

    def can_cast(self, source: str, target: str) -> bool:
        if target in self.get_metadata(source).supertypes:
            return True
        target_metadata = self.get_metadata(target)
        may_vary = target_metadata.category == "array" or (
            target_metadata.arguments and target_metadata.category in ("interface", "delegate")
        )
        return target_metadata.core_name == "System.Object" or bool(may_vary and self.queries.can_cast(source, target))

    def get_members(self, key: str) -> dict[str, str]:
        """Return the kind of each member in the Python class of the type `key`.

        An inherited member is included if no Python base class defines that member.
        """
        metadata = self.get_metadata(key)
        return self.queries.get_members(
            key, metadata.category == "interface" or metadata.core_name == "System.Exception"
        )

    def get_overloads(self, key: str, name: str, role: str) -> list[Overload]:
        return deserialize_overloads(self.queries.get_overloads(key, name, role))

    def refresh_members(self) -> None:
        """Rebuild the members of existing classes, since a new library may define extension methods for them."""
        self._functions.clear()
        self.view_classes.clear()
        for key, class_ in list(self.classes.items()):
            classes.add_members(self, key, class_)

    def evict_gate(self, gate: Gate) -> None:
        """Evict every cached class, function and metadata record that refers to the load context of `gate`."""
        for address, class_ in self._by_table.copy().items():
            if gate in getattr(class_, "_clr_gates", ()):
                self._by_table.pop(address, None)
        tables: list[dict[Any, Any]] = [self.classes, self.view_classes, self._metadata, self._functions]
        for table in tables:
            for key in filter(gate.is_referenced_by, list(table)):
                table.pop(key, None)

    def clear_address_caches(self) -> None:
        """Clear every cache that is keyed by an address, since the engine reuses an unloaded context's addresses."""
        self._by_table.clear()
        self._traces.clear()
        self.peers.clear_address_caches()
        self.retention.container_methods.clear()

    # Functions.

    def create_native_function(
        self, code: int, keeps_gil: bool, result: int, marshal_kinds: Sequence[int], keys: object = ""
    ) -> Any:
        """Return a function that calls `code` with unchecked arguments, marshalled by `marshal_kinds`.

        `result` is the marshal kind of the result. If it is `NEW`, the wrapper precedes the arguments. The call holds
        the GIL if `keeps_gil` is true. `keys` names the types and members that `code` was compiled for.
        """
        inline_cache, first = InlineCache(self.native_types), int(result == MarshalKind.NEW)
        sources, gates = (
            [(marshal_kind, index, None) for index, marshal_kind in enumerate(marshal_kinds, first)],
            self.gates.find_gates(keys),
        )
        inline_cache.add_entry(
            code, keeps_gil, result, sources, first + len(marshal_kinds), gates=gates, limit=GateState.DRAINING
        )
        return self.native_types.create_member(
            self.native_types.function, inline_cache, _FailingBinder(inline_cache, bool(gates))
        )

    def find_thunk(self, operation: str, key: str, receiver: str | None = None) -> tuple[int, bool] | None:
        thunk = self.queries.find_thunk(operation, key, receiver)
        return (self.provider.base + thunk[0], thunk[1]) if thunk else None

    def get_type_operation(self, name: str, key: str, result: int, *marshal_kinds: int) -> Any:
        """Return the function for the thunk `name` of the type `key`, such as `box` or `allocate`.

        `result` is the marshal kind of its result, and `marshal_kinds` are those of its arguments.
        """
        if (index := (name, key, result)) not in self._functions:
            entry = self.find_thunk(name, key)
            assert entry
            self._functions[index] = self.create_native_function(*entry, result, marshal_kinds, key)
        return self._functions[index]

    def get_method_group(self, key: str, name: str, role: str = "call", mode: CallMode = CallMode.UNBOUND) -> Any:
        """Return the function that resolves calls among the members `name` of the type `key`.

        `role` selects the methods or one kind of accessor, and `mode` specifies the meaning of the first argument.
        """
        if (index := (key, name, role, mode)) not in self._functions:
            self._functions[index] = Binder(self, key, name, role, mode).create_function()
        return self._functions[index]

    def box_value(self, value: object, key: str) -> Any:
        """Box `value` as the primitive or enum type `key`. For any other struct, None gives its default value."""
        metadata = self.get_metadata(key)
        marshal_kind = self.get_metadata(metadata.item).marshal_kind if metadata.item else metadata.marshal_kind
        return self.get_type_operation("box", key, MarshalKind.WRAPPER, marshal_kind)(value)

    def unbox_value(self, wrapper: Any) -> Any:
        key = type(wrapper)._clr_key
        metadata = self.get_metadata(key)
        if metadata.core_name == "System.String":
            return wrapper.ToString()
        return self.get_type_operation(
            "unbox", key, self.get_metadata(metadata.item or key).marshal_kind, MarshalKind.OBJECT
        )(wrapper)

    def get_type_object(self, key: str) -> Any:
        return self.get_type_operation("typeof", key, MarshalKind.OBJECT)()

    def create_memory_handle(self, address: int, owner: Any) -> Any:
        key = self.get_core_key("System.Buffers.MemoryHandle")
        return self.get_type_operation("pin", key, MarshalKind.OBJECT, MarshalKind.SIGNED, MarshalKind.OBJECT)(
            address, owner
        )

    @cached_property
    def _exception_getters(self) -> list[Any]:
        """The getters of `Message` and `InnerException`. They do not call a Python class's overrides."""
        return [
            self.get_method_group(self.get_core_key("System.Exception"), name, "get")
            for name in ("Message", "InnerException")
        ]

    @cached_property
    def _ungated_exception_getters(self) -> list[Any]:
        """Functions that call the `Message` and `InnerException` getters virtually, without an unload gate check.

        They are safe while a plugin unloads, since the exception keeps its load context alive.
        """
        keys = [getter._binder.overloads[0].key for getter in self._exception_getters]
        return [self.get_type_operation("call", key, MarshalKind.OBJECT, MarshalKind.OBJECT) for key in keys]

    def set_cancellation_source(self, task: Any, source: Any) -> None:
        """Store the cancellation token `source` for `task`, until `task` is awaited or unreachable."""
        sources = self._cancellation_sources
        sources[id(task)] = source, weakref.ref(task, partial(sources.pop, id(task)))

    def take_cancellation_source(self, task: Any) -> Any:
        return self._cancellation_sources.pop(id(task), (None,))[0]

    # Hooks.

    def is_managed(self, error: BaseException) -> bool:
        return isinstance(error, self.native_types.exception_wrapper)

    def create_dual_error(self, python_class: type[Exception], managed_name: str, message: str) -> Exception:
        """Return an exception of `python_class` with `message`.

        In pythonnet mode the exception is also an instance of the .NET type `managed_name`, for compatibility.
        """
        if not self.follows_pythonnet:
            return python_class(message)
        dual_class = self.peers.get_internal_class(
            managed_name, lambda: classes.create_mixin_class(self.get_core_class(managed_name), python_class)
        )
        return dual_class.Overloads[str, self.get_core_class("System.Exception")](message, None)  # type: ignore[no-any-return]

    def copy_exception_details(self, error: BaseException) -> None:
        """Copy the message and causes of `error` to Python, so that it can be printed after its domain is closed."""
        for _ in range(_MAX_CAUSE_DEPTH):
            is_gated = getattr(error, "_clr_gates", ())
            get_message, get_cause = self._ungated_exception_getters if is_gated else self._exception_getters
            error.args = (get_message(error),)
            if (cause := get_cause(error)) is None:
                return
            error.__cause__ = cause
            if not self.is_managed(cause) or cause.args:
                return
            error = cause

    def _on_throw(self, error: BaseException, trace: bytes) -> None:
        if (frames := self._traces.get(trace)) is None:
            if len(self._traces) >= _MAX_CACHED_TRACES:
                self._traces.clear()
            frames = self._traces[trace] = tracebacks.build_traceback_entries(self, trace)
        inner = error.__traceback__ if self.peers.take_callback_flag(error) else None
        error.__traceback__ = tracebacks.extend_traceback(inner, frames)
        if self.is_managed(error) and not error.args:
            self.copy_exception_details(error)

    def _on_closed(self) -> NoReturn:
        raise self.provider.get_termination_error()
