"""The API that Python can use in a wheel: the library's members, and the framework members that they need."""

import marshal
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any, cast

from domicile.aot.runtime import wheel
from domicile.bridge.conversions import primitives
from domicile.bridge.conversions.value_table import VALUE_TYPES
from domicile.bridge.generator.members import INDEXER, describe_member, find_ambiguous_interfaces
from domicile.bridge.generator.queries import TypeSystemQueries, serialize_overloads
from domicile.bridge.native.lifetime import run_exit_handlers
from domicile.bridge.queries import BridgeQueries, LifecycleEntryPoint, QueryKey, WheelEntryPoint, make_query_key
from domicile.bridge.type_metadata import MarshalKind, Overload, TypeMetadata, deserialize_overload
from domicile.engine.units.provider import UnitProvider
from domicile.native.declarations import get_declaration
from domicile.native.symbols import get_handle_symbol, get_native_symbol
from domicile.typesystem.casting import can_cast, is_variant
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import ArrayType, NamedType, Type

_GENERIC, _TASKS = "System.Collections.Generic.", "System.Threading.Tasks."
_FRAMEWORK_MEMBERS = frozenset(
    """
    [] Add AsTask Cancel Clear Collect Combine CompareTo Contains ContainsKey Count Current Dispose DisposeAsync Equals
    GetAsyncEnumerator GetAwaiter GetEnumerator GetHashCode GetLength GetLowerBound GetResult GetType InnerException
    Invoke IsCompleted Item1 Item2 Item3 Item4 Item5 Item6 Item7 Key Keys Length Message Missing MoveNext MoveNextAsync
    ParamName Remove RemoveAt Result StackTrace ToString SetCanceled SetException SetFromTask SetResult Task Token
    TryGetValue UnsafeOnCompleted Value Values
    """.split()  # noqa: SIM905
).union(*[entry.members for entry in VALUE_TYPES])
_ALWAYS_EXPOSED = (
    *[
        f"System.{name}"
        for name in ("Object", "Exception", "GC", "Array", "IDisposable", "Type", "Action", "DateTimeKind")
    ],
    # The default targets of Python's value types. That of `int` is not in CoreLib, and is exposed only if it is used.
    *[next(iter(entry.factories)) for entry in VALUE_TYPES if entry.name != "int"],
)
_BRIDGE_CLASSES = {
    "Domicile.PythonObject": ("System.Object", ("Equals", "GetHashCode", "ToString")),
    "Domicile.PythonException": ("System.Exception", ()),
}
# The class into which a list, set or dictionary is copied, with the interfaces that it is passed as.
_COLLECTION_TARGETS = {"List`1": ("IList`1", "ICollection`1"), "HashSet`1": ("ISet`1", "IReadOnlySet`1")}
_COLLECTION_TARGETS["Dictionary`2"] = ("IDictionary`2", "IReadOnlyDictionary`2")
_ROLES = {"method": ("call",), "event": ("add", "remove"), "property": ("get", "set"), "indexer": ("get", "set")}


class ApiSurface:
    """The types and members that a wheel exposes to Python.

    `symbols` indexes the wheel's address table, and `query_results` holds the results of the bridge's queries.
    """

    def __init__(self, provider: UnitProvider, module: Module) -> None:
        self.symbols: dict[str, int] = {}
        self.application_thunks: list[str] = []
        self.query_results: dict[QueryKey, Any] = {}
        self._type_keys: dict[str, str] = {}  # By full name, and by short name if that is unique.
        self._system, self._module = provider.system, module
        self._queries = TypeSystemQueries(provider, self._intern_symbol, [module.file.name.name.lower()])
        self._exposed: dict[Type, None] = {}  # The types whose members Python can use.
        self._named: dict[Type, None] = {}
        self._pending: deque[Type] = deque()
        self._add_roots()
        while self._pending:
            self._describe_members(self._pending.popleft())

    def _intern_symbol(self, symbol: str) -> int:
        return self.symbols.setdefault(symbol, len(self.symbols))

    def _resolve_type(self, key: str) -> Type:
        return cast(Type, resolve_key(self._system, key))

    def import_type(self, type_: Type) -> Type:
        """Return this type system's equivalent of `type_`, which belongs to the build's type system."""
        return self._resolve_type(type_.key)

    def _precompute_query[*Arguments, Result](
        self, query: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        result: Result = self.query_results.setdefault(make_query_key(query, *arguments), query(*arguments))
        return result

    def _precompute_entry(self, operation: str, key: str) -> None:
        self.query_results[make_query_key(BridgeQueries.find_thunk, operation, key)] = self._queries.find_thunk(
            operation, key, None
        )

    def _add_roots(self) -> None:
        core, queries, assembly = self._system.get_core_type, self._queries, self._module.file.name.name.lower()
        entry_points = self._precompute_query(self._queries.get_native_interface)[0]
        functions: dict[LifecycleEntryPoint | WheelEntryPoint, Callable[..., Any]] = {
            "embed_domain": wheel.embed_in_python,
            "start_domain": wheel.start_wheel,
            "after_fork": wheel.handle_fork_in_child,
            "run_exit_handlers": run_exit_handlers,
        }
        for entry_point, function in functions.items():
            entry_points[entry_point] = self._intern_symbol(get_native_symbol(get_declaration(function)).name)
        keys = {
            name: key
            for name in queries.list_types(assembly)
            if "`" not in name and (key := queries.find_type(name, assembly))
        }
        counts = Counter(name.rpartition(".")[2] for name in keys)
        short = {name.rpartition(".")[2]: key for name, key in keys.items() if counts[name.rpartition(".")[2]] == 1}
        self._type_keys = keys | short
        for type_ in [*map(core, _ALWAYS_EXPOSED), *map(self._resolve_type, keys.values())]:
            self._expose_type(type_)
        for name in ("System.String", "System.Void", *primitives.CODES):
            self._expose_type(core(name).vector if name in primitives.CODES else core(name))
        for name, (base, selectors) in _BRIDGE_CLASSES.items():
            key = self.query_results[make_query_key(BridgeQueries.derive_class, name)] = queries.derive_class(
                name, 1, core(base).key, (), selectors
            )
            self._named[type_ := self._resolve_type(key)] = None
            self._precompute_entry("allocate", key)
            for method in cast(NamedType, type_).methods:
                self._describe_callback(method)

    def _describe_callback(self, method: Method) -> None:
        if overload := describe_member(method):
            self.query_results[
                make_query_key(BridgeQueries.get_method_at, self._intern_symbol(get_handle_symbol(method).name))
            ] = serialize_overloads([overload])[0]

    def _is_application_type(self, type_: Type) -> bool:
        return isinstance(type_, NamedType) and not type_.module.is_framework

    def _expose_type(self, type_: Type) -> None:
        if type_ in self._exposed or type_.is_open:
            return
        self._exposed[type_] = self._named[type_] = None
        self._pending.append(type_)
        core, name = self._system.get_core_type, type_.core_name
        related = [*type_.ancestry, *type_.arguments, *filter(self._is_protocol, type_.interfaces), type_.underlying]
        if isinstance(type_, ArrayType):
            related.append(type_.item)
        if name.startswith(_GENERIC) or name.endswith(("Span`1", "Memory`1")):
            related += [type_.arguments[0].vector] if len(type_.arguments) == 1 else []
        if name == "System.Threading.CancellationToken":
            related.append(core("System.Threading.CancellationTokenSource"))
        for related_type in related:
            self._expose_type(related_type)

    def _expose_completion_source(self, type_: Type) -> None:
        if type_.core_name.removesuffix("`1") in (f"{_TASKS}Task", f"{_TASKS}ValueTask"):
            source = self._system.get_core_type(f"{_TASKS}TaskCompletionSource{'`1' * len(type_.arguments)}")
            self._expose_type(source.instantiate_type(*type_.arguments))

    def _expose_parameter(self, type_: Type) -> None:
        self._expose_type(type_)
        for collection, interfaces in _COLLECTION_TARGETS.items():
            if type_.core_name.removeprefix(_GENERIC) in interfaces:
                self._expose_type(self._system.get_core_type(_GENERIC + collection).instantiate_type(*type_.arguments))
        self._expose_completion_source(type_)  # A coroutine may be passed for this type.
        for inner in [type_.item] if isinstance(type_, ArrayType) else type_.arguments:
            self._expose_parameter(inner)

    def _is_protocol(self, interface: NamedType) -> bool:
        name = interface.core_name
        return (
            self._is_application_type(interface)
            or name.endswith(("Disposable", "IComparable`1", "ITuple"))
            or name.startswith(_GENERIC + "I")
        )

    def _is_supported_parameter(self, type_: Type) -> bool:
        """Return whether a framework member with a parameter of `type_` should be included."""
        is_bytes = isinstance(type_, ArrayType) and type_.item.core_name == "System.Byte"
        return (
            is_bytes
            or type_.core_name == "System.Threading.CancellationToken"
            or (type_ in self._exposed and not type_.is_byref_like)
        )

    def _should_include(self, overload: Overload, name: str, type_: Type) -> bool:
        owner = self._resolve_type(overload.owner)
        if overload.generic_names or self._is_application_type(owner):
            return not overload.generic_names
        is_constructor = name == ".ctor" and (
            not owner.core_name.endswith("Exception") or len(overload.parameters) == 1
        )
        is_builtin = owner.is_primitive or owner.core_name in ("System.String", "System.Type") or owner.is_byref_like
        is_primitive_getter = owner.is_value_type and not overload.parameters and overload.name.startswith("get_")
        is_primitive_getter = is_primitive_getter and self._resolve_type(overload.result).underlying.is_primitive
        is_named = name in _FRAMEWORK_MEMBERS and (name != "GetEnumerator" or owner.is_interface)
        takes_simple = all(
            self._is_supported_parameter(self._resolve_type(parameter.type)) for parameter in overload.parameters
        )
        is_task = owner.core_name in (f"{_TASKS}Task", f"{_TASKS}Task`1")
        return (
            takes_simple
            and not overload.is_extension
            and ((is_constructor and not is_task) or is_primitive_getter or is_named)
            and (not is_builtin or name == "Missing")
        )

    def _describe_overloads(self, type_: Type, name: str, role: str) -> bool:
        candidates = map(deserialize_overload, self._queries.get_overloads(type_.key, name, role))
        included = [candidate for candidate in candidates if self._should_include(candidate, name, type_)]
        self.query_results[make_query_key(BridgeQueries.get_overloads, type_.key, name, role)] = serialize_overloads(
            included
        )
        for overload in included:
            is_application_member, previous_count = (
                self._is_application_type(self._resolve_type(overload.owner)),
                len(self.symbols),
            )
            if name != ".ctor" or type_.core_name in ("System.Object", "System.Exception"):
                self._precompute_entry(overload.operation, overload.key)
            if name == ".ctor" and not getattr(type_, "is_abstract", False):
                self._precompute_entry("new", overload.key)
            self.application_thunks += list(self.symbols)[previous_count:] if is_application_member else []
            for key in (overload.owner, overload.result):
                self._expose_type(self._resolve_type(key))
            if is_application_member and overload.parameters:  # The overload's task may have to wait for a write-back.
                self._expose_completion_source(self._resolve_type(overload.result))
            for parameter in overload.parameters:
                (self._expose_parameter if is_application_member else self._expose_type)(
                    self._resolve_type(parameter.type)
                )
        return bool(included)

    def _describe_members(self, type_: Type) -> None:
        key, is_standalone = type_.key, type_.is_interface or type_.core_name == "System.Exception"
        if type_.is_void or type_.is_byref_like:
            return
        kinds, members = self._queries.get_members(key, is_standalone), {}
        for name, kind in (kinds | ({INDEXER: "indexer"} if isinstance(type_, ArrayType) else {})).items():
            is_included = (
                self._is_application_type(type_) or type_.is_enum or type_.is_value_type or name in _FRAMEWORK_MEMBERS
            )
            if kind == "constant" and is_included:
                self._expose_type(self._resolve_type(self._precompute_query(self._queries.get_constant, key, name)[0]))
            elif (
                kind == "type"
                and self._is_application_type(type_)
                and (nested := self._precompute_query(self._queries.find_nested_type, key, name))
                and not self._resolve_type(nested).is_open
            ):
                self._expose_type(self._resolve_type(nested))
            elif not is_included or not sum(
                self._describe_overloads(type_, name, role) for role in _ROLES.get(kind.split()[-1], ())
            ):
                continue
            members[name] = kind
        self.query_results[make_query_key(BridgeQueries.get_members, key, is_standalone)] = members
        if isinstance(type_, NamedType) and type_.is_delegate:
            if describe_member(invoke := type_.get_method("Invoke")):
                self._precompute_entry("delegate", key)
                self._describe_callback(invoke)
        elif not type_.is_interface:
            self._describe_overloads(type_, ".ctor", "call")
        for operation in ("box", "unbox") if type_.is_value_type and not type_.is_nullable else ():
            self._precompute_entry(operation, key)
        if type_.is_enum:
            self._precompute_query(self._queries.is_flags_enum, key)
        if type_.is_interface:  # The bridge calls a protocol's members through the interface that declares them.
            self._describe_overloads(type_, "Dispose", "call")

    def serialize_metadata(self, instantiated_types: Iterable[Type], methods: Iterable[tuple[str, Method]]) -> bytes:
        """Add the metadata of `instantiated_types` and `methods`, and return all query results, serialised.

        A type that is not exposed gets the members of its exposed supertypes.
        """
        objects = [created_type for created_type in instantiated_types if not created_type.is_open]
        for type_ in objects:
            self.query_results[
                make_query_key(BridgeQueries.get_type_at, self._intern_symbol(get_handle_symbol(type_).name))
            ] = type_.key
            for target in self._exposed:
                if (is_variant(target) or isinstance(target, ArrayType)) and can_cast(type_, target):
                    self.query_results[make_query_key(BridgeQueries.can_cast, type_.key, target.key)] = True
        for symbol, method in methods:
            self.query_results[make_query_key(BridgeQueries.find_frame, self._intern_symbol(symbol))] = (
                f"{method.owner.full_name}.{method.name}",
                f"<{method.module}>",
                0,
            )
        exception_types = [
            ancestor
            for type_ in objects
            if can_cast(type_, self._system.get_core_type("System.Exception"))
            for ancestor in type_.ancestry
        ]
        self._type_keys |= {
            str(ancestor): ancestor.key for ancestor in exception_types if ancestor.core_name.endswith("Exception")
        }
        known_types = dict.fromkeys([*self._named, *objects, *exception_types])
        for type_ in list(known_types):
            self._describe_type(type_, known_types)
        return marshal.dumps(
            (
                len(self.symbols),
                self._type_keys,
                {query: marshal.dumps(result) for query, result in self.query_results.items()},
            )
        )

    def _describe_type(self, type_: Type, known_types: dict[Type, None]) -> None:
        metadata, keys = (
            TypeMetadata(*self._queries.describe_type(type_.key)),
            {supertype.key for supertype in type_.ancestry + type_.interfaces if supertype in self._exposed},
        )
        base = next((ancestor.key for ancestor in type_.ancestry[1:] if ancestor in known_types), None)
        protocols = {name: key for name, key in metadata.protocols.items() if key in keys}
        metadata = metadata._replace(base=base, protocols=protocols, assembly="")
        if type_ not in self._exposed:
            inherited = [
                self.query_results.get(make_query_key(BridgeQueries.get_members, interface.key, True), {})
                for interface in type_.interfaces
                if interface in self._exposed
            ]
            metadata = metadata._replace(
                category="class" if metadata.marshal_kind == MarshalKind.OBJECT else metadata.category,
                item=None,
                rank=0,
            )
            self._inherit_interface_members(
                type_, {name: kind for members in inherited for name, kind in members.items()}
            )
        self.query_results[make_query_key(BridgeQueries.describe_type, type_.key)] = tuple(metadata)
        if type_ in self._exposed:
            self._describe_name(type_, metadata)

    def _describe_name(self, type_: Type, metadata: TypeMetadata) -> None:
        if isinstance(type_, ArrayType):
            self.query_results[make_query_key(BridgeQueries.get_array_key, type_.item.key, type_.rank)] = type_.key
        elif type_.core_name:
            self.query_results[make_query_key(BridgeQueries.get_core_key, type_.core_name)] = metadata.definition
            self.query_results[
                make_query_key(BridgeQueries.instantiate_type, metadata.definition, metadata.arguments)
            ] = type_.key
        if metadata.full_name == "System.Numerics.BigInteger":
            self.query_results[make_query_key(BridgeQueries.find_type, metadata.full_name, None)] = type_.key

    def _inherit_interface_members(self, type_: Type, kinds: dict[str, str]) -> None:
        """Record `kinds` as the members of `type_`, and copy the overloads of its interfaces to `type_`.

        The members are called through the interfaces.
        """
        self.query_results[make_query_key(BridgeQueries.get_members, type_.key, False)] = kinds
        # A derived interface overwrites the entries of its bases.
        for interface in sorted(type_.interfaces, key=lambda candidate: len(candidate.interfaces)):
            for name, kind in self.query_results.get(
                make_query_key(BridgeQueries.get_members, interface.key, True), {}
            ).items():
                for role in _ROLES.get(kind.split()[-1], ()):
                    if rows := self.query_results.get(
                        make_query_key(BridgeQueries.get_overloads, interface.key, name, role)
                    ):
                        overloads = [self._mark_ambiguity(type_, name, role, deserialize_overload(row)) for row in rows]
                        self.query_results[make_query_key(BridgeQueries.get_overloads, type_.key, name, role)] = (
                            serialize_overloads(overloads)
                        )

    def _mark_ambiguity(self, type_: Type, name: str, role: str, overload: Overload) -> Overload:
        member = cast(Method, resolve_key(self._system, overload.key))
        return overload._replace(ambiguous_interfaces=find_ambiguous_interfaces(type_, name, role, member))
