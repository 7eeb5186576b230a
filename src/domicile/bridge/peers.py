"""Python objects that .NET can reference and call: instances of classes defined in Python, and holders of other values.

Such a *peer* and its managed object keep each other alive. A sweep breaks the cycle: when only the peer table refers to
a peer, its handle is weakened, and when the managed object dies, the peer is removed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from threading import get_ident
from types import BuiltinMethodType, CoroutineType, FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

from domicile.bridge.binding import MemberBase
from domicile.bridge.call_types import Conversion
from domicile.bridge.tracebacks import strip_internal_frames
from domicile.bridge.type_metadata import DeclaredMember, MarshalKind, Overload, deserialize_overload
lazy from domicile.bridge.event_loops import find_running_loop, get_callback_loop
lazy from domicile.bridge.protocols import PeerContext
lazy from domicile.bridge.tasks import start_coroutine, start_detached_coroutine

_MIN_SWEEP_INTERVAL = 1024
_TASKS = "System.Threading.Tasks."
_UNDERIVABLE_TYPES = ("System.Array", "System.Delegate", "System.MulticastDelegate", "System.Enum", "System.ValueType")
_VARIABLE_ARGUMENTS, COROUTINE = 0x4, 0x80  # Flags of a code object.
_RESULT_COSTS = {"System.Object": 2, "System.Void": 3, "System.Double": 4, "System.Int64": 5}
_OTHER_RESULT_COST, _SYNC_TO_TASK_COST = 6, 8


def accepts_argument_count(function: Any, count: int) -> bool:
    """Return whether `function` accepts `count` positional arguments.

    Return True if the signature of `function` cannot be determined cheaply.
    """
    if isinstance(function, MethodType):
        return accepts_argument_count(function.__func__, count + 1)
    if not isinstance(function, FunctionType):
        return not hasattr(type(function), "_clr_takes") or bool(function._clr_takes(count))
    code = function.__code__
    min_count = code.co_argcount - len(function.__defaults__ or ())
    return min_count <= count and (count <= code.co_argcount or bool(code.co_flags & _VARIABLE_ARGUMENTS))


def get_identity(value: Any) -> Hashable:
    """Return a key that identifies `value`.

    Equal bound methods share a key, so that `-=` finds the delegate from `+=`.
    """
    if isinstance(value, MethodType):
        return id(value.__self__), id(value.__func__)
    return value if isinstance(value, BuiltinMethodType | MemberBase) else id(value)


def _is_coroutine_function(function: Any) -> bool:
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & COROUTINE)


class _LoopBoundIdentity(NamedTuple):
    """The key of an asynchronous delegate's holder. A function has a separate key for each event loop."""

    function_identity: Hashable
    loop: Any


class DeclaredProperty(property):
    """A Python property that is also declared on the class's .NET type."""

    type: Any


class _StoredProperty:
    """A descriptor that shadows an abstract property, so that an instance can have an attribute of the same name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"attribute {self._name!r} must be assigned before it is read, but the {owner.__name__} instance has not "
            f"set {self._name}"
        )


class PeerTable:
    def __init__(self, bridge: PeerContext) -> None:
        self._bridge = bridge
        self._live_peers: dict[int, Any] = {}
        self._holders: dict[Hashable, int] = {}  # Keys of `_live_peers`, by the identity of the held value.
        self.collecting: list[int] = []  # The threads in `collect_garbage`, whose collection no manager may reject.
        self._next_sweep = _MIN_SWEEP_INTERVAL
        self._definition_counts: Counter[str] = Counter()
        self._internal_classes: dict[Hashable, Any] = {}
        self._overloads: dict[int, Overload] = {}  # By the handles of the methods that call Python.
        self._converters: dict[int, list[Callable[[Any], Any]]] = {}

    # Classes.

    def derive_class(self, class_: Any) -> None:
        bridge = self._bridge
        ancestors = [base for base in class_.__mro__ if base not in getattr(class_, "_clr_predecessors", ())]
        managed = [
            ancestor
            for ancestor in ancestors[1:]
            if "_clr_key" in vars(ancestor) and ancestor._clr_base == ancestor._clr_key
        ]
        if any(ancestor._clr_bridge is not bridge for ancestor in managed):
            raise TypeError(
                f"the .NET bases of {class_.__name__} must come from one Domain, but "
                f"{[ancestor.__name__ for ancestor in managed]} belong to different domains"
            )
        keys = [ancestor._clr_key for ancestor in managed]
        interfaces = tuple([key for key in keys if bridge.get_metadata(key).category == "interface"])
        base, *other_bases = (key for key in keys if key not in interfaces)
        metadata = bridge.get_metadata(base)
        if (
            metadata.is_sealed
            or metadata.core_name in _UNDERIVABLE_TYPES
            or any(bridge.get_metadata(key).is_open for key in keys)
        ):
            raise TypeError(
                f"cannot derive from {metadata.display_name if metadata.is_sealed else class_.__bases__[0].__name__}: "
                + (
                    "the class is sealed"
                    if metadata.is_sealed
                    else "the runtime reserves it as a base class"
                    if metadata.core_name in _UNDERIVABLE_TYPES
                    else "a generic base type has no type arguments"
                )
            )
        if not set(other_bases) <= set(metadata.supertypes):
            raise TypeError(
                f"{class_.__name__} cannot derive from more than one .NET class: expected one inheritance chain, but "
                f"got {metadata.display_name} and {[bridge.get_metadata(key).display_name for key in other_bases]}"
            )
        python_bases = [
            ancestor
            for ancestor in ancestors
            if ancestor not in managed and ancestor.__module__ not in ("builtins", "domicile")
        ]
        names = {name for ancestor in python_bases for name in vars(ancestor) if not name.startswith("_")}
        namespace = getattr(class_, "__namespace__", class_.__module__)
        if not isinstance(namespace, str):
            raise TypeError(f"the __namespace__ of {class_.__name__} must be a string, not {type(namespace).__name__}")
        full_name = f"{namespace}.{class_.__name__}".lstrip(".")
        self._definition_counts[full_name] += 1
        selectors = getattr(class_, "_clr_overrides", None) or tuple(sorted(names))
        declared_members = tuple(map(tuple, self._get_declared_members(class_, python_bases)))
        key = bridge.queries.derive_class(
            full_name, self._definition_counts[full_name], base, interfaces, selectors, declared_members
        )
        type.__setattr__(class_, "_clr_key", key)
        type.__setattr__(class_, "_clr_base", base)
        if any(
            _is_coroutine_function(vars(ancestor)[name])
            for ancestor in python_bases
            for name in names & vars(ancestor).keys()
        ):
            type.__setattr__(class_, "_clr_has_coroutines", True)
        bridge.derived[key] = class_

    def _get_declared_members(self, class_: Any, python_bases: list[type]) -> Iterator[DeclaredMember]:
        """Yield the `clrmethod` and `clrproperty` members that `python_bases` define for `class_`.

        Also yield a parameterless constructor if `__init__` requires no arguments or is a `clrmethod`.
        """
        get_key = self._bridge.conversions.get_type_key
        members = {name: member for base in reversed(python_bases) for name, member in vars(base).items()}
        for name, member in members.items():
            if isinstance(member, DeclaredProperty):
                yield DeclaredMember(
                    name, get_key(member.type), (), ("get",) * bool(member.fget) + ("set",) * bool(member.fset)
                )
            elif isinstance(member, FunctionType) and hasattr(member, "_clr_signature"):
                result, parameters, alias = member._clr_signature
                if alias:
                    type.__setattr__(class_, alias, member)
                yield DeclaredMember(alias or name, result and get_key(result), tuple(map(get_key, parameters)))
        if accepts_argument_count(initialize := members.get("__init__"), 1) or hasattr(initialize, "_clr_signature"):
            yield DeclaredMember(".ctor", None, ())

    def get_internal_class(self, name: Hashable, define: Callable[[], Any]) -> Any:
        return self._internal_classes.get(name) or self._internal_classes.setdefault(name, define())

    def clear_address_caches(self) -> None:
        self._overloads.clear()
        self._converters.clear()

    def is_peer(self, value: Any) -> bool:
        return id(value) in self._live_peers

    # Instances.

    def create_peer(self, class_: Any, arguments: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return a new instance of `class_`, constructed with `arguments` and `kwargs`.

        If `__init__` calls no base constructor, the parameterless base constructor runs after `__init__`.
        """
        peer = class_.__new__(class_, *arguments, **kwargs)
        if isinstance(peer, class_) and not self.is_peer(peer):
            self._collect_if_due()
            self._bridge.get_type_operation("allocate", class_._clr_key, MarshalKind.NEW)(peer)
            self._register_peer(peer, lambda: peer.__init__(*arguments, **kwargs))
        return peer

    def _register_peer(self, peer: Any, initialize: Callable[[], object]) -> None:
        self._live_peers[id(peer)], peer._clr_loop = peer, find_running_loop()
        initialize()
        if not getattr(peer, "_clr_is_constructed", False):
            self._bridge.get_class(peer._clr_base).__init__(peer)

    def store_attribute(self, peer: Any, key: str, name: str, value: Any) -> bool:
        """Store `value` on `peer` if `name` is an unimplemented abstract property of the type `key`.

        Return whether `value` was stored.
        """
        if (
            not self.is_peer(peer)
            or _is_defined_in_python(peer, f"get_{name}")
            or _is_defined_in_python(peer, f"set_{name}")
        ):
            return False
        getters = self._bridge.get_overloads(key, name, "get")
        if not getters or self._bridge.find_thunk(getters[0].operation, getters[0].key, peer._clr_base):
            return False
        if not _is_defined_in_python(peer, name):
            type.__setattr__(type(peer), name, _StoredProperty(name))
        vars(peer)[name] = value
        return True

    def sweep_peers(self) -> None:
        peers = list(self._live_peers.values())
        are_alive = list(map(self._bridge.native_types.weaken_handle, peers))
        for peer, is_alive in zip(peers, are_alive, strict=True):
            if not is_alive:
                self._live_peers.pop(id(peer), None)
                if self._holders.get(identity := vars(peer).get("_value_identity")) == id(peer):
                    del self._holders[identity]

    def _collect_if_due(self) -> None:
        if len(self._live_peers) >= self._next_sweep:
            self.collect_garbage(0)

    def collect_garbage(self, generation: int) -> None:
        self._next_sweep = 2 * len(self._live_peers) + _MIN_SWEEP_INTERVAL
        self.sweep_peers()
        self.collecting.append(get_ident())
        try:
            collect = self._bridge.get_core_class("System.GC").Collect
            self._bridge.native_types.clear_call_frames(None)
            collect(generation)
        finally:
            self.collecting.remove(get_ident())
        self.sweep_peers()
        self._next_sweep = 2 * len(self._live_peers) + _MIN_SWEEP_INTERVAL

    def get_holder(self, value: Any, *, is_bound_to_loop: bool = False) -> Any:
        """Return a managed object that holds `value`, and that converts back to `value` when it reaches Python.

        If `is_bound_to_loop` is true, each event loop gets a separate holder.
        """
        identity = (
            _LoopBoundIdentity(get_identity(value), find_running_loop()) if is_bound_to_loop else get_identity(value)
        )
        if (holder := self._live_peers.get(self._holders.get(identity, 0))) is not None:
            try:
                holder.GetType()  # Crossing the bridge makes its handle strong again, unless it has died.
                holder._clr_loop = find_running_loop() or holder._clr_loop
                return holder
            except ReferenceError:
                pass
        holder = self.get_internal_class("holder", self._define_holder_class)(value)
        holder._value_identity, self._holders[identity] = identity, id(holder)
        return holder

    def _define_holder_class(self) -> Any:
        class PythonObject(self._bridge.get_core_class("System.Object")):  # type: ignore[misc]
            __namespace__ = "Domicile"

            def __init__(self, value: Any) -> None:
                self._value, self._clr_python_value, self._clr_is_constructed = value, id(value), True

            def ToString(self) -> str:  # noqa: N802
                return str(self._value)

            def Equals(self, other: Any) -> bool:  # noqa: N802
                return self._value is other or (self._value == other) is True

            def GetHashCode(self) -> int:  # noqa: N802
                return (hash(self._value) if isinstance(self._value, Hashable) else id(self._value)) & 0x7FFF_FFFF

        return PythonObject

    def _define_exception_class(self) -> Any:
        class PythonException(self._bridge.get_core_class("System.Exception")):  # type: ignore[misc]
            __namespace__ = "Domicile"

            def __init__(self, error: BaseException) -> None:
                super().__init__(f"{type(error).__name__}: {error}")
                self._value, self._clr_python_value = error, id(error)

        return PythonException

    # Calls.

    def find_delegate_conversion(self, function: Any, key: str) -> Conversion:
        """Return the conversion of `function` to the delegate type `key`.

        A more general result type has a lower cost.
        """
        bridge = self._bridge
        invokes = bridge.get_overloads(key, "Invoke", "call")
        if not invokes:
            return TypeError(
                f"the signature of {bridge.get_metadata(key).display_name} has types that Python cannot use"
            )
        count, result = len(invokes[0].parameters), bridge.get_metadata(invokes[0].result)
        if not accepts_argument_count(function, count):
            return TypeError(f"a {bridge.get_metadata(key).display_name} is called with {count} arguments")
        if returns_task := result.core_name.startswith(_TASKS):
            is_coroutine = _is_coroutine_function(function)
            cost = (result.arguments != (bridge.get_core_key("System.Object"),)) if is_coroutine else _SYNC_TO_TASK_COST
        else:
            cost = _RESULT_COSTS.get(result.core_name, _OTHER_RESULT_COST)
        create_delegate = bridge.get_type_operation("delegate", key, MarshalKind.OBJECT, MarshalKind.OBJECT)
        return cost, lambda value, _: create_delegate(
            self.get_holder(value, is_bound_to_loop=returns_task or _is_coroutine_function(value))
        )

    def record_subscription(self, handler: Any, accessor: Any, receiver: tuple[Any, ...]) -> None:
        """Record that `accessor` added `handler` to an event of `receiver` under the running loop.

        `receiver` is empty for a static event.
        """
        identity = _LoopBoundIdentity(get_identity(handler), find_running_loop())
        if (holder := self._live_peers.get(self._holders.get(identity, 0))) is not None:
            vars(holder).setdefault("_subscriptions", Counter())[_get_event_key(accessor, receiver)] += 1

    def take_subscription(self, handler: Any, accessor: Any, receiver: tuple[Any, ...]) -> Any:
        """Return the argument with which `accessor` removes `handler` from an event of `receiver`.

        The lookup is independent of the event loop under which the subscription was added.
        """
        bridge, overloads = self._bridge, accessor._binder.overloads
        delegate_key = overloads[0].parameters[0].type if overloads else ""
        invokes = bridge.get_overloads(delegate_key, "Invoke", "call") if delegate_key else []
        if not invokes or not (
            bridge.get_metadata(invokes[0].result).core_name.startswith(_TASKS) or _is_coroutine_function(handler)
        ):
            return handler
        function_identity, event_key = get_identity(handler), _get_event_key(accessor, receiver)
        holders = [
            holder
            for identity, holder_id in self._holders.copy().items()
            if isinstance(identity, _LoopBoundIdentity) and identity.function_identity == function_identity
            if (holder := self._live_peers.get(holder_id)) and vars(holder).get("_subscriptions", {}).get(event_key)
        ]
        for holder in sorted(holders, key=lambda candidate: candidate._clr_loop is not find_running_loop()):
            with suppress(ReferenceError):  # The holder has died, so no event refers to it.
                delegate = bridge.get_type_operation("delegate", delegate_key, MarshalKind.OBJECT, MarshalKind.OBJECT)(
                    holder
                )
                holder._subscriptions[event_key] -= 1
                return delegate
        return handler

    def take_callback_flag(self, error: BaseException) -> bool:
        """Return whether a callback raised `error`, and clear the flag that records this.

        The traceback of such an error continues below the managed frames.
        """
        return bool(vars(error).pop("_clr_is_from_callback", False))

    def convert_callback_error(self, error: BaseException) -> Any:
        vars(error)["_clr_is_from_callback"] = True
        if isinstance(error, KeyboardInterrupt):
            self._bridge.on_interrupt(error)
        return self.to_managed_exception(error.with_traceback(strip_internal_frames(error.__traceback__)))

    def to_managed_exception(self, error: BaseException) -> Any:
        return (
            error
            if self._bridge.is_managed(error)
            else self.get_internal_class("exception", self._define_exception_class)(error)
        )

    def _get_overload(self, method: int) -> Overload:
        if method not in self._overloads:
            self._overloads[method] = deserialize_overload(
                self._bridge.queries.get_method_at(method - self._bridge.provider.base)
            )
        return self._overloads[method]

    def call_override(self, peer: Any, method: int, *arguments: Any) -> Any:
        name = self._get_overload(method).name
        role, _, property_name = name.partition("_")
        if name == ".ctor":  # An `__init__` that needs arguments is a `clrmethod`, which is for .NET to call.
            self._collect_if_due()
            return self._register_peer(
                peer, peer.__init__ if accepts_argument_count(peer.__init__, 0) else lambda: None
            )
        if id(peer) not in self._live_peers:
            raise TypeError(
                f"`peer` must be initialised before .NET calls its method {name}, but no constructor of this "
                f"{type(peer).__name__} has run"
            )
        if _is_defined_in_python(peer, name):
            return getattr(peer, name)(*arguments)
        if role == "get" and not arguments and _is_defined_in_python(peer, property_name):
            return getattr(peer, property_name)
        if role == "set" and len(arguments) == 1 and _is_defined_in_python(peer, property_name):
            return setattr(peer, property_name, *arguments)
        message = f"{type(peer).__name__} does not implement {name}"
        raise self._bridge.create_dual_error(NotImplementedError, "System.NotImplementedException", message)

    def convert_result(self, peer: Any, method: int, returned: Any) -> tuple[Any, ...]:
        """Convert `returned` to the tuple that native code reads: the result of `method`, if any, and its outputs.

        An awaitable is started on the callback loop of `peer`.
        """
        bridge, overload = self._bridge, self._get_overload(method)
        if (converters := self._converters.get(method)) is None:
            types = [overload.result] * (bridge.get_metadata(overload.result).marshal_kind != MarshalKind.VOID)
            types += [parameter.type for parameter in overload.parameters if parameter.passing in ("ref", "out")]
            converters = self._converters[method] = list(map(bridge.conversions.create_converter, types))
        is_awaitable = isinstance(returned, CoroutineType) or (
            hasattr(type(returned), "__await__")
            and not hasattr(type(returned), "_clr_key")
            and bridge.get_metadata(overload.result).core_name.startswith(_TASKS)
        )
        if is_awaitable and not converters:
            start_detached_coroutine(returned, get_callback_loop(peer))
        elif is_awaitable and (loop := get_callback_loop(peer)):
            returned = start_coroutine(bridge, returned, overload.result, loop)
        if len(converters) < 2:
            return (converters[0](returned),) if converters else ()
        if not isinstance(returned, tuple) or len(returned) != len(converters):
            raise TypeError(
                f"{overload.name} must return a tuple of {len(converters)} (the return value, if any, then the ref and "
                "out parameters), not "
                f"{type(returned).__name__}{f' of {len(returned)}' if isinstance(returned, tuple) else ''}"
            )
        return tuple([convert(value) for convert, value in zip(converters, returned, strict=True)])


def _is_defined_in_python(peer: Any, name: str) -> bool:
    """Return whether `name` resolves on `peer` to a Python member. Calling the .NET member instead would recurse."""
    for class_ in type(peer).__mro__:
        if name in vars(class_) and not isinstance(vars(class_)[name], _StoredProperty):
            return name in vars(peer) or vars(class_).get("_clr_key", 0) != vars(class_).get("_clr_base")
    return name in vars(peer)


def _get_event_key(accessor: Any, receiver: tuple[Any, ...]) -> Hashable:
    """Return a key for the event of `receiver` that `accessor` belongs to.

    The key contains the hash code of `receiver`, since a reference would form a cross-heap cycle.
    """
    return accessor.__name__, *[instance.GetHashCode() for instance in receiver]
