""".NET types as Python classes."""

import copyreg
from functools import partial
from typing import Any, NoReturn
lazy from difflib import get_close_matches

from domicile.bridge import special_methods
from domicile.bridge.binding import Binder, MemberBase, NoOverloadError, create_constructor_selector
from domicile.bridge.call_types import CallMode
from domicile.bridge.conversions import primitives
from domicile.bridge.interface_views import InterfaceView, cast_to_interface
from domicile.bridge.struct_copies import MutatingMethod, TemporaryMethod, find_loaded_member, is_temporary
from domicile.bridge.type_metadata import TypeMetadata
from domicile.bridge.unload_gates import Gate, find_successor, require_successor
from domicile.errors import Closed, Denied, ManagedError, VerificationError
lazy from domicile.bridge.constants import convert_constant
lazy from domicile.bridge.documentation import describe_type
lazy from domicile.bridge.errors import AssignmentError
lazy from domicile.bridge.protocols import ClassContext

_MAX_PREDECESSORS = 32  # Bounds the MRO of an exception class, however often its plugin is reloaded.
_FORWARDED_SPECIAL_NAMES = ("__doc__", "__overloads__", "__signature__")

# The .NET exceptions whose classes also derive from a Python exception class.
PYTHON_EXCEPTION_BASES: dict[str, type] = {
    "System.Security.SecurityException": Denied,
    "System.Security.VerificationException": VerificationError,
    "System.InsufficientExecutionStackException": RecursionError,
}


def create_missing_member_error(class_: type, name: str) -> AttributeError:
    names = {member_name.lower(): member_name for member_name in dir(class_) if not member_name.startswith("_")}
    hints = [f" Did you mean {names[member_name]!r}?" for member_name in get_close_matches(name.lower(), names, 1)]
    return AttributeError(f"{class_.__name__} has no member {name!r}.{''.join(hints)}")


def raise_assignment_error(wrapper: Any, name: str, error: BaseException) -> NoReturn:
    if isinstance(error, AttributeError) and not hasattr(type(wrapper), name) and not hasattr(wrapper, "__dict__"):
        raise create_missing_member_error(type(wrapper), name)
    raise error


def lookup_member(class_: type, name: str) -> Any:
    member = next((vars(base)[name] for base in class_.__mro__ if name in vars(base)), None)
    return member.resolve_member() if isinstance(member, LazyMember) else member


class ManagedClass(type):
    """The metaclass of .NET types, and of the Python classes that derive from them."""

    _clr_bridge: ClassContext
    _clr_key: str
    _clr_gates: tuple[Gate, ...]
    _clr_category: str  # Copied from the type's metadata, which is evicted when its plugin unloads.
    _clr_base: str  # The class's key, or for a Python class the key of its .NET base class.

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> ManagedClass:
        if "_clr_key" in namespace:  # `type.__new__` defers to this method if a base is a `ReplacedClass`.
            return super().__new__(mcs, name, bases, namespace)
        namespace.pop("__slots__", None)
        class_ = super().__new__(IndirectClass, name, bases, namespace, **options)
        class_._clr_bridge.peers.derive_class(class_)
        return class_

    def __getitem__(cls, arguments: Any) -> Any:
        bridge, metadata = cls._clr_bridge, cls._clr_bridge.get_metadata(cls._clr_key)
        type_arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        # The optional second argument is the rank.
        if metadata.core_name == "System.Array" and len(type_arguments) in (
            1,
            2,
        ):
            return bridge.get_class(
                bridge.queries.get_array_key(
                    bridge.conversions.get_type_key(type_arguments[0]), (*type_arguments, 1)[1]
                )
            )
        keys = tuple(map(bridge.conversions.get_type_key, type_arguments))
        key = (
            bridge.queries.instantiate_type(metadata.definition, keys)
            if metadata.category != "array" and keys
            else None
        )
        if not key:
            raise TypeError(
                f"{metadata.name} cannot take the arguments "
                f"[{', '.join([bridge.get_metadata(argument_key).display_name for argument_key in keys])}]: expected "
                "a generic type, and arguments that match its type parameters in count and constraints"
            )
        return bridge.get_class(key)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, other: type) -> bool:
        if super().__subclasscheck__(other):
            return True
        if issubclass(other, InterfaceView):
            return issubclass(other._clr_target_class, cls)
        is_related = (
            isinstance(other, ManagedClass) and other._clr_bridge is cls._clr_bridge and cls._clr_key == cls._clr_base
        )
        return is_related and isinstance(other, ManagedClass) and cls._clr_bridge.can_cast(other._clr_key, cls._clr_key)

    def __setattr__(cls, name: str, value: Any) -> None:
        member = lookup_member(cls, name)
        if type(member) in (cls._clr_bridge.native_types.static_property, Event, Constant, OpenGenericMember):
            member.__set__(None, value)
        elif cls._clr_key != cls._clr_base or name.startswith("_") or (callable(value) and member is None):
            super().__setattr__(name, value)
        else:
            raise (
                create_missing_member_error(cls, name)
                if member is None
                else AssignmentError(f"cannot assign to {cls.__name__}.{name}: it is not a writable static member")
            )

    def __delattr__(cls, name: str) -> None:
        if cls._clr_key == cls._clr_base and (name.startswith("__") or is_managed_member(vars(cls).get(name))):
            raise AssignmentError(f"cannot delete {cls.__name__}.{name}: the members of a .NET class are read-only")
        super().__delattr__(name)

    @property
    def Overloads(cls) -> Any:  # noqa: N802
        """A selector that is indexed by the parameter types of a constructor."""
        return create_constructor_selector(cls)

    __overloads__ = Overloads

    @property
    def __signature__(cls) -> Any:
        if cls._clr_key != cls._clr_base:
            return None
        return cls._clr_bridge.get_method_group(cls._clr_key, ".ctor", mode=CallMode.NEW)._binder.build_signature(
            is_bound=True
        )


class IndirectClass(ManagedClass):
    """The metaclass of interfaces and of classes that are defined in Python. Calling an interface performs a cast."""

    def __call__(cls, /, *arguments: Any, **kwargs: Any) -> Any:
        if cls._clr_key != cls._clr_base:
            return cls._clr_bridge.peers.create_peer(cls, arguments, kwargs)
        if len(arguments) != 1 or kwargs or not isinstance(arguments[0], cls):
            raise TypeError(
                f"the interface {cls.__name__} takes one object that implements it; got "
                f"({', '.join([type(value).__name__ for value in arguments])}) and {len(kwargs)} keyword arguments"
            )
        return cast_to_interface(cls, arguments[0], lookup_member)


class ReplacedClass(ManagedClass):
    """The metaclass of a reloaded plugin's old class, which forwards attribute access to the current version's class.

    Other classes have no attribute hook, since a hook would slow down every access to a static member.
    """

    def __getattribute__(cls, name: str) -> Any:
        if _is_forwarded(cls, name) and (successor := find_successor(cls)):
            return getattr(successor, name)
        return super().__getattribute__(name)

    def __setattr__(cls, name: str, value: Any) -> None:
        if _is_forwarded(cls, name) and (successor := find_successor(cls)):
            setattr(successor, name, value)
        else:
            super().__setattr__(name, value)

    def __call__(cls, /, *arguments: Any, **kwargs: Any) -> Any:
        return (find_successor(cls) or super().__call__)(*arguments, **kwargs)

    def __getitem__(cls, arguments: Any) -> Any:
        return successor[arguments] if (successor := find_successor(cls)) else super().__getitem__(arguments)

    def __dir__(cls) -> list[str]:
        return dir(successor) if (successor := find_successor(cls)) else list(super().__dir__())

    def __subclasscheck__(cls, other: type) -> bool:
        if cls in other.__mro__:
            return True
        is_managed = isinstance(other, ManagedClass) or issubclass(other, InterfaceView)
        successor = find_successor(cls) if is_managed else None
        return issubclass(other, successor) if successor else super().__subclasscheck__(other)


class ReplacedInterface(ReplacedClass, IndirectClass):
    pass


def forward_to_successor(class_: ManagedClass) -> None:
    type.__setattr__(class_, "__class__", ReplacedInterface if isinstance(class_, IndirectClass) else ReplacedClass)


def _is_forwarded(class_: ManagedClass, name: str) -> bool:
    """Return whether access to the attribute `name` of `class_` is forwarded to its successor.

    The bridge's own attributes and attributes that Python code has assigned to `class_` are not forwarded.
    """
    if name.startswith(("__", "_clr_")):
        return name in _FORWARDED_SPECIAL_NAMES
    return name not in vars(class_) or is_managed_member(vars(class_)[name])


def _restore(domain: Any, key: str) -> Any:
    return domain._bridge.get_class(key)


def _reduce_class(class_: Any) -> Any:
    is_python = class_._clr_key != class_._clr_base
    return (
        class_.__qualname__ if is_python else (_restore, (class_._clr_bridge.owner._pickle_reference, class_._clr_key))
    )


copyreg.pickle(ManagedClass, _reduce_class)
copyreg.pickle(IndirectClass, _reduce_class)


class Constant:
    def __init__(self, value: Any, display_name: str) -> None:
        self._value, self._display_name = value, display_name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._value

    def __set__(self, instance: Any, value: Any) -> NoReturn:
        raise AssignmentError(
            f"cannot assign to {self._display_name}: expected a writable field, but {self._display_name} is a constant"
        )

    def __delete__(self, instance: Any) -> NoReturn:
        self.__set__(instance, None)


def _require_wrapper(instance: Any, member: str) -> None:
    if not isinstance(type(instance), ManagedClass):
        raise TypeError(f"{member} is not a member of {type(instance).__name__}: `instance` must be a .NET object")


class Event:
    """The descriptor of a .NET event, which supports `+=` and `-=` on an instance or a class."""

    def __init__(
        self, bridge: ClassContext, key: str, name: str, is_static: bool, receiver: tuple[Any, ...] = ()
    ) -> None:
        self._declaration, self._receiver = (bridge, key, name, is_static), receiver

    def __get__(self, instance: Any, owner: type | None = None) -> Event:
        if instance is None or self._declaration[3]:
            return self
        _require_wrapper(instance, self._declaration[2])
        return Event(*self._declaration, (instance,))

    def __set__(self, instance: Any, value: Any) -> None:
        if not isinstance(value, Event) or value._declaration != self._declaration:
            raise AssignmentError(f"the event {self._declaration[2]} supports only += and -=, not assignment")

    def __delete__(self, instance: Any) -> None:
        self.__set__(instance, None)

    def _call_accessor(self, role: str, handler: Any) -> Event:
        bridge, key, name, _ = self._declaration
        if handler is None:
            raise TypeError(f"a handler of {name} must be callable, not None")
        accessor = bridge.get_method_group(key, name, role)
        if role == "remove":
            accessor(*self._receiver, bridge.peers.take_subscription(handler, accessor, self._receiver))
        else:
            accessor(*self._receiver, handler)
            bridge.peers.record_subscription(handler, accessor, self._receiver)
        return self

    def __iadd__(self, handler: Any) -> Event:
        return self._call_accessor("add", handler)

    def __isub__(self, handler: Any) -> Event:
        try:
            return self._call_accessor("remove", handler)
        except NoOverloadError:
            if not callable(handler):
                raise
            return self  # A handler that does not convert cannot have been added.


def _create_setter(bridge: ClassContext, key: str, name: str, is_static: bool) -> Any:
    setter = bridge.get_method_group(key, name, "set")

    def reject_assignment(*arguments: Any) -> NoReturn:
        raise AssignmentError(f"{setter._binder.display_name} cannot be {'set' if len(arguments) > 1 else 'deleted'}")

    def assign_value(receiver: Any, *value: Any) -> None:
        if not value:
            reject_assignment()
        setter(*value) if is_static else setter(receiver, *value)

    def set_instance_attribute(receiver: Any, *value: Any) -> None:
        if not (value and bridge.peers.store_attribute(receiver, key, name, *value)):
            default_setter(receiver, *value)

    default_setter: Any = assign_value if setter._binder.overloads else reject_assignment
    return set_instance_attribute if bridge.get_metadata(key).is_abstract and not is_static else default_setter


class OpenGenericMember:
    """A member of a generic type definition. Every use raises an error, since type arguments are required."""

    def __init__(self, owner: str) -> None:
        self._message = f"{owner} needs its generic arguments first, as in {owner}[int]"

    def reject_call(self, bridge: ClassContext, /, *arguments: Any, **kwargs: Any) -> NoReturn:
        raise bridge.create_dual_error(TypeError, "System.InvalidOperationException", self._message)

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise AssignmentError(self._message)

    def __set__(self, instance: Any, value: Any) -> NoReturn:
        self.__get__(instance)


class LazyMember:
    """A placeholder descriptor that is replaced with the actual member on first use."""

    __slots__ = ("_class", "_kind", "_name")

    def __init__(self, class_: ManagedClass, name: str, kind: str) -> None:
        self._class, self._name, self._kind = class_, name, kind

    def resolve_member(self) -> Any:
        member = self._create_member(self._class._clr_bridge, self._class._clr_key, self._name, self._kind)
        type.__setattr__(self._class, self._name, member)
        return member

    @staticmethod
    def _create_member(bridge: ClassContext, key: str, name: str, kind: str) -> Any:
        if bridge.get_metadata(key).is_open and kind not in ("type", "constant"):
            open_member = OpenGenericMember(bridge.get_metadata(key).name)
            return staticmethod(partial(open_member.reject_call, bridge)) if kind == "method" else open_member
        native_types, is_static, display_name = (
            bridge.native_types,
            kind.startswith("static"),
            f"{bridge.get_metadata(key).display_name}.{name}",
        )
        if kind == "method":
            binder = Binder(bridge, key, name, "call", CallMode.BOUND)
            is_struct = bridge.get_metadata(key).category == "struct"
            may_mutate = is_struct and any(overload.mutates_receiver for overload in binder.overloads)
            return MutatingMethod(binder.create_method()) if may_mutate else binder.create_method()
        if kind == "constructor":
            return Binder(bridge, key, ".ctor", "call", CallMode.NEW).create_method()
        if kind == "type":
            return Constant(bridge.get_class(bridge.queries.find_nested_type(key, name) or ""), display_name)
        if kind == "constant":
            type_, value = bridge.queries.get_constant(key, name)
            return Constant(convert_constant(bridge, value, type_), display_name)
        if kind.endswith("event"):
            return Event(bridge, key, name, is_static)
        getter = Binder(bridge, key, name, "get", CallMode.UNBOUND)
        return getter.create_function(
            native_types.static_property if is_static else native_types.property,
            _create_setter(bridge, key, name, is_static),
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        try:
            member = self.resolve_member()
        except Closed:
            if instance is not None and self._kind != "constructor":
                raise
            successor = require_successor(self._class._clr_key, self._class._clr_gates)
            if instance is not None:
                instance.__class__ = successor
            return getattr(successor if instance is None else instance, self._name)
        may_mutate = type(member) is MutatingMethod and instance is not None
        if may_mutate and (source_name := find_loaded_member()) and is_temporary(instance):
            return TemporaryMethod(member.__get__(instance, owner), source_name)
        return member.__get__(instance, owner)


class LazyDataMember(LazyMember):
    __slots__ = ()

    def __set__(self, instance: Any, value: Any) -> None:
        self.resolve_member().__set__(instance, value)

    def __delete__(self, instance: Any) -> NoReturn:
        raise AssignmentError(f"{self._name} cannot be deleted: .NET members do not support `del`")


class _Documentation:
    def __get__(self, instance: Any, owner: Any) -> str | None:
        return describe_type(owner._clr_bridge, owner._clr_base)


def is_managed_member(value: Any) -> bool:
    return isinstance(value, LazyMember | MemberBase | MutatingMethod | Event | Constant)


def add_members(bridge: ClassContext, key: str, class_: Any) -> None:
    """Add a lazy descriptor to `class_` for each member of the type `key`.

    Existing methods are replaced, since they may have gained extension methods.
    """
    for name, kind in bridge.get_members(key).items():
        if not kind.endswith("indexer") and (name not in vars(class_) or kind == "method"):
            type.__setattr__(class_, name, (LazyMember if kind == "method" else LazyDataMember)(class_, name, kind))


def create_mixin_class(class_: Any, mixin: type) -> type:
    """Return another class for the .NET type of `class_`, with `mixin` as an additional base."""
    namespace = {"__module__": class_.__module__, "__slots__": (), "_clr_key": class_._clr_key}
    return type.__new__(ManagedClass, class_.__name__, (class_, mixin), namespace)


def get_retired_exception_class(bridge: ClassContext, key: str) -> Any:
    """Return a class for the exception type `key`, whose unload gate has closed.

    Such a class is needed when, for example, a task fails after a reload. The exception keeps its load context loaded,
    so the type's metadata is still available.
    """
    gates = bridge.gates.find_gates(key)
    if cached_class := next((class_ for gate in gates for class_ in gate.classes if class_._clr_key == key), None):
        return cached_class
    if not gates:
        return bridge.get_class(key)
    metadata = TypeMetadata(*bridge.provider.queries.describe_type(key))
    namespace = {
        "__module__": metadata.namespace,
        "__slots__": (),
        "_clr_key": key,
        "_clr_base": key,
        "_clr_gates": gates,
    }
    return type.__new__(
        ManagedClass, metadata.display_name, (get_retired_exception_class(bridge, metadata.base or ""),), namespace
    )


class _RemovedMember:
    """A descriptor that raises `AttributeError` for the member `name`, which only an earlier class version defines."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no member {self._name!r}")


def _find_predecessor(gates: tuple[Gate, ...], full_name: str, base: type) -> Any:
    """Return the newest earlier version of the exception class `full_name` that `gates` record, or None.

    A version qualifies only if its other base classes are also bases of `base`. An `except` clause ignores
    `__subclasscheck__`, so a reference to an earlier version matches only the classes that derive from that version.
    """
    for candidate in reversed([class_ for gate in gates for class_ in gate.predecessors.get(full_name, ())]):
        ancestors = {*candidate.__mro__} - {*base.__mro__}
        if len(ancestors) < _MAX_PREDECESSORS and {class_.__name__ for class_ in ancestors} == {candidate.__name__}:
            return candidate
    return None


def _hide_predecessor_members(class_: Any, predecessor: type, base: type) -> None:
    for name, member in vars(predecessor).items():
        is_member = is_managed_member(member) or type(member) is _RemovedMember
        if is_member and not name.startswith("__") and name not in vars(class_):
            type.__setattr__(class_, name, lookup_member(base, name) or _RemovedMember(name))


def collect_predecessors(gate: Gate) -> dict[str, list[Any]]:
    """Return `Gate.predecessors` for the version that replaces `gate`: the oldest and the newest class of each name."""
    exception_classes = {
        gate.names[class_._clr_key]: class_ for class_ in gate.classes if issubclass(class_, Exception)
    }
    return gate.predecessors | {
        name: [*gate.predecessors.get(name, ())[:1], class_] for name, class_ in exception_classes.items()
    }


def create_class(bridge: ClassContext, key: str) -> type:
    metadata, native_types, gates = bridge.get_metadata(key), bridge.native_types, bridge.gates.find_gates(key)
    namespace = {"__module__": metadata.namespace, "__slots__": (), "__doc__": _Documentation()}
    namespace |= {"_clr_bridge": bridge, "_clr_key": key, "_clr_base": key, "_clr_gates": gates}
    namespace["_clr_category"] = metadata.category
    if metadata.core_name == "System.Object":
        bases: tuple[type, ...] = (native_types.object_wrapper,)
        namespace["__slots__"] = ("__weakref__",)
    elif metadata.core_name == "System.Exception":
        bases = (native_types.exception_wrapper, ManagedError)
    else:
        bases = (bridge.get_class(metadata.base or bridge.get_core_key("System.Object")),)
    if metadata.core_name in PYTHON_EXCEPTION_BASES:
        bases += (PYTHON_EXCEPTION_BASES[metadata.core_name],)
    if metadata.category == "array" and bridge.get_metadata(metadata.item or "").core_name in primitives.CODES:
        bases += (native_types.buffer,)
    namespace |= special_methods.build_special_methods(bridge, key)
    is_interface = metadata.category == "interface"
    name = (metadata.name if metadata.is_open else metadata.display_name).encode(errors="backslashreplace").decode()
    base = bases[0]
    if predecessor := None if metadata.arguments else _find_predecessor(gates, metadata.full_name, base):
        bases = (predecessor,) if base in predecessor.__mro__ else (base, predecessor)
    class_ = type.__new__(IndirectClass if is_interface else ManagedClass, name, bases, namespace)
    add_members(bridge, key, class_)
    if predecessor:
        type.__setattr__(class_, "__class__", ManagedClass)  # The class has inherited the metaclass `ReplacedClass`.
        predecessors = [ancestor for ancestor in predecessor.__mro__ if getattr(ancestor, "_clr_gates", ())]
        type.__setattr__(class_, "_clr_predecessors", predecessors)
        _hide_predecessor_members(class_, predecessor, base)
    if not is_interface and "__init__" not in namespace:
        type.__setattr__(class_, "__init__", LazyMember(class_, "__init__", "constructor"))
    special_methods.register_sequence_class(bridge, key, class_)
    for gate in class_._clr_gates if metadata.definition == key and metadata.category != "array" else ():
        gate.names[key] = metadata.full_name
        gate.classes.append(class_)
        if gate.is_replaced:
            forward_to_successor(class_)
    return class_
