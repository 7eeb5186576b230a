"""The result of a cast such as `IWriter(port)`: a view on which names resolve to the interface's members first."""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

from domicile.bridge.struct_copies import guard_assignments
lazy from domicile.bridge.protocols import MetadataSource

type MemberLookup = Callable[[type, str], Any]  # Returns the descriptor of a class's member, by name.

_UNFORWARDED_METHODS = frozenset(
    f"__{name}__" for name in ("new", "init", "getattr", "setattr", "delattr", "dir", "reduce", "init_subclass")
)


class InterfaceView:
    """A view of a wrapper as an interface. A name that the interface lacks resolves on the wrapper.

    When the view is an argument, the wrapper is passed to .NET.
    """

    _clr_interface: Any
    _clr_target_class: Any
    _clr_target: Any

    def __init__(self, target: Any) -> None:
        vars(self)["_clr_target"] = target

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_clr_"):
            raise AttributeError(f"{type(self).__name__} has no member {name!r}")
        return getattr(self._clr_target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(member := vars(type(self)).get(name), _DataMember):
            member.__set__(self, value)
        else:
            setattr(self._clr_target, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._clr_target, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(type(self)), *dir(self._clr_target)})

    def __reduce__(self) -> tuple[Any, ...]:
        return self._clr_interface, (self._clr_target,)


def get_target(value: Any) -> Any:
    """Return the wrapper that `value` refers to if it is a view, and otherwise `value`."""
    return value._clr_target if isinstance(value, InterfaceView) else value


class _Member:
    def __init__(self, interface: Any, name: str) -> None:
        self._interface, self._name = interface, name


class _Method(_Member):
    def __get__(self, view: InterfaceView | None, owner: type | None = None) -> Any:
        if view is None:
            return self
        bridge, key = self._interface._clr_bridge, self._interface._clr_key
        bound = vars(view)[self._name] = bridge.native_types.bind_receiver(
            bridge.get_method_group(key, self._name), view._clr_target
        )
        return bound

    def __call__(self, view: InterfaceView, /, *arguments: Any, **kwargs: Any) -> Any:
        return self.__get__(view)(*arguments, **kwargs)


class _DataMember(_Member):
    """The descriptor of a property or an event in an interface view."""

    def __init__(self, interface: Any, name: str, lookup_member: MemberLookup) -> None:
        super().__init__(interface, name)
        self._lookup_member = lookup_member

    @cached_property
    def _descriptor(self) -> Any:
        return self._lookup_member(self._interface, self._name)

    def __get__(self, view: InterfaceView | None, owner: type | None = None) -> Any:
        return self if view is None else self._descriptor.__get__(view._clr_target, self._interface)

    def __set__(self, view: InterfaceView, value: Any) -> None:
        self._descriptor.__set__(view._clr_target, value)


def _forward_to_target(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_on_target(view: InterfaceView, /, *arguments: Any, **kwargs: Any) -> Any:
        target = view._clr_target
        return function(target, *arguments, **kwargs)

    return call_on_target


def _is_only_inherited_from_object(bridge: MetadataSource, key: str, name: str) -> bool:
    object_key = bridge.get_core_key("System.Object")
    return name in bridge.get_members(object_key) and all(
        overload.owner == object_key for overload in bridge.get_overloads(key, name, "call")
    )


def _create_view_class(interface: Any, target_class: Any, lookup_member: MemberLookup) -> type:
    bridge, key = interface._clr_bridge, interface._clr_key
    functions = {
        name: member
        for class_ in reversed(target_class.__mro__)
        for name, member in vars(class_).items()
        if name.startswith("__")
    }
    namespace: dict[str, Any] = {
        name: _forward_to_target(member)
        for name, member in (functions | dict(vars(interface))).items()
        if isinstance(member, FunctionType) and name not in _UNFORWARDED_METHODS
    }
    if "__next__" in vars(interface):
        namespace["__iter__"] = lambda view: view
    if target_class._clr_category == "struct":
        namespace |= guard_assignments(InterfaceView.__setattr__, namespace.get("__setitem__"))
    namespace["__eq__"] = lambda view, other: view._clr_target == get_target(other)
    namespace["__hash__"] = lambda view: hash(view._clr_target)
    for name, kind in bridge.get_members(key).items():
        if kind in ("property", "event"):
            namespace[name] = _DataMember(interface, name, lookup_member)
        elif kind == "method" and not _is_only_inherited_from_object(bridge, key, name):
            namespace[name] = _Method(interface, name)
    namespace |= {"__module__": interface.__module__, "_clr_interface": interface, "_clr_target_class": target_class}
    namespace["_clr_gates"] = (*interface._clr_gates, *target_class._clr_gates)
    return type(interface.__name__, (InterfaceView,), namespace)


def cast_to_interface(interface: Any, value: Any, lookup_member: MemberLookup) -> Any:
    """Return a view of `value` as `interface`, or `value` itself if its Python class implements `interface`.

    A new view class resolves its members with `lookup_member`.
    """
    bridge, target = interface._clr_bridge, get_target(value)
    target_class = type(target)
    if not bridge.can_cast(target_class._clr_base, interface._clr_key):
        return target
    if (index := (interface._clr_key, target_class._clr_key)) not in bridge.view_classes:
        bridge.view_classes[index] = _create_view_class(interface, target_class, lookup_member)
    return bridge.view_classes[index](target)
