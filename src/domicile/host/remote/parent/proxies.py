"""The parent's proxies for the child's classes and objects. Every member access is a request.

The child supplies only names; the parent defines all the code of a proxy.
"""

import copyreg
import sys
from abc import abstractmethod
from collections import abc
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn
lazy import inspect
lazy from inspect import Parameter, Signature

from domicile.bridge.classes import PYTHON_EXCEPTION_BASES
from domicile.bridge.errors import AssignmentError
from domicile.bridge.special_methods import create_object_array
from domicile.bridge.struct_copies import find_loaded_member, is_temporary
from domicile.bridge.tracebacks import strip_internal_frames
from domicile.errors import Error, ManagedError
from domicile.host.remote.copy_in_out import SentArguments
from domicile.host.remote.protocol import COMPARISONS, SPECIAL_METHODS, Kind
from domicile.host.remote.rpc import RpcEndpoint
from domicile.host.remote.wire import ProtocolError
lazy from domicile.host.remote.awaitables import await_remote_object

_MAX_NAME_COUNT, _MAX_TOTAL_NAME_LENGTH = 1 << 14, 1 << 18
_STRUCT_CATEGORIES = ("struct", "python")  # The second includes the interface view of a struct.
_LOCAL_EXCEPTION_METHODS = COMPARISONS | {"__hash__", "__str__", "__repr__", "__bool__", "__getattr__"}


class ProxyEndpoint(RpcEndpoint[SentArguments]):
    """The part of the parent's endpoint that proxies use."""

    may_have_reloaded = False  # If true, the member lists of plugins' classes may be stale.

    @property
    @abstractmethod
    def is_terminated(self) -> bool: ...

    @abstractmethod
    def require_open(self) -> None:
        """Raise the domain's termination error if the domain has terminated."""

    def write_back_late_changes(self, sent_arguments: SentArguments, received_arguments: Any) -> None:
        """Write back to `sent_arguments` the changes that an asynchronous method has made since it returned.

        `received_arguments` refers to the child's copies of the arguments.
        """
        self.send_request(Kind.SERVICE, ("report_late_changes", (received_arguments,)), copied_arguments=sent_arguments)


def hide_rpc_frames(error: BaseException) -> None:
    error.__traceback__ = strip_internal_frames(error.__traceback__, "domicile.host.remote")


def _is_local_attribute(name: str) -> bool:
    """Return whether `name` is resolved without a request. Python and its tools probe for many such names."""
    return name.startswith(("__", "_remote_", "_clr_", "_repr_", "_ipython_")) and name != "__overloads__"


def _refuse_pickling(target: Any) -> NoReturn:
    name = getattr(target, "__name__", type(target).__name__)
    raise TypeError(
        f"cannot pickle {name}: expected an object of an in-process domain, but it belongs to an isolated domain"
    )


class _Overloaded:
    """The `Overloads` and `__signature__` attributes of method and class proxies."""

    __slots__ = ()
    _remote_endpoint: ProxyEndpoint

    @property
    def Overloads(self) -> Any:  # noqa: N802
        return self._remote_endpoint.send_request(Kind.GET, (self, "Overloads"))

    __overloads__ = Overloads

    @property
    def __signature__(self) -> inspect.Signature:
        parameter_descriptions, result = self._remote_endpoint.call_service("describe_signature", self)
        parameters = [
            Parameter(name, kind, default=(*default, Parameter.empty)[0], annotation=annotation or Parameter.empty)
            for name, kind, default, annotation in parameter_descriptions
        ]
        return Signature(parameters, return_annotation=result or Signature.empty, __validate_parameters__=False)


class _DocstringDescriptor:
    def __get__(self, instance: Any, owner: Any) -> Any:
        target = owner if instance is None else instance
        if (endpoint := getattr(target, "_remote_endpoint", None)) is None:
            return None
        return endpoint.send_request(Kind.GET, (target, "__doc__"))


class MethodProxy(_Overloaded):
    """A proxy for a bound method of a remote class or object.

    Creating the proxy sends no request, so a call takes one round trip.
    """

    __slots__ = ("__name__", "__self__", "_remote_endpoint")
    __doc__ = _DocstringDescriptor()

    def __init__(self, endpoint: ProxyEndpoint, target: Any, name: str) -> None:
        self._remote_endpoint, self.__self__, self.__name__ = endpoint, target, name

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            body = self.__self__, self.__name__, arguments, tuple(keywords.items())
            return self._remote_endpoint.send_request(Kind.INVOKE, body)
        except Exception as error:
            hide_rpc_frames(error)
            raise

    def __getitem__(self, types: Any) -> Any:
        return MethodProxy(self._remote_endpoint, self, "__getitem__")(types)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MethodProxy) and self.__self__ is other.__self__ and self.__name__ == other.__name__

    def __hash__(self) -> int:
        return hash((id(self.__self__), self.__name__))

    def __repr__(self) -> str:
        return f"<.NET member {self.__name__} of an isolated domain>"

    def __reduce__(self) -> NoReturn:
        _refuse_pickling(self)


def _may_be_replaced(class_: RemoteClass) -> bool:
    return class_._remote_is_collectible and class_._remote_endpoint.may_have_reloaded


def _get_current_member(class_: RemoteClass, name: str) -> Any:
    """Return the attribute `name` of the plugin class `class_`, whose member kinds may have changed in a reload."""
    endpoint = class_._remote_endpoint
    return (
        MethodProxy(endpoint, class_, name)
        if endpoint.call_service("is_method", class_, name)
        else endpoint.send_request(Kind.GET, (class_, name))
    )


class _MethodDescriptor:
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: RemoteClass) -> Any:
        if instance is None and _may_be_replaced(owner):
            return _get_current_member(owner, self._name)
        is_struct = instance is not None and owner._remote_category == "struct"
        if is_struct and (source_name := find_loaded_member()) and is_temporary(instance):
            method = owner._remote_endpoint.call_service("bind_mutating_method", instance, self._name, source_name)
            if method is not None:
                return method
        return MethodProxy(owner._remote_endpoint, owner if instance is None else instance, self._name)


class _DataDescriptor(_MethodDescriptor):
    __slots__ = ()

    def __get__(self, instance: Any, owner: RemoteClass) -> Any:
        return owner._remote_endpoint.send_request(Kind.GET, (owner if instance is None else instance, self._name))


class RemoteClass(_Overloaded, type):
    _remote_class_handle: int
    _remote_category: str  # The bridge's category, "exception", or "python" for a class that is not a .NET type.
    _remote_is_collectible: bool

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        """Create the plain Python class `name` from `namespace`, recording the .NET interfaces among `bases`.

        `options` are the class keywords. The result is not an instance of `mcs`. The child creates a peer for each
        instance of it.
        """
        interfaces = tuple([base for base in bases if isinstance(base, RemoteClass)])
        for base in interfaces:
            if base._remote_category != "interface":
                raise TypeError(
                    f"{name} cannot derive from the class {base.__name__}: a base from an isolated domain must be an "
                    "interface, not a class\n"
                    "  help: implement an interface, or pass a callable"
                )
        python_bases = tuple([base for base in bases if base not in interfaces])
        interfaces += tuple(
            [interface for base in python_bases for interface in getattr(base, "_remote_interfaces", ())]
        )
        return type(name, python_bases, namespace | {"_remote_interfaces": interfaces}, **options)

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        return cls._remote_endpoint.send_request(Kind.INVOKE, (cls, None, arguments, tuple(keywords.items())))

    def __getattr__(cls, name: str) -> Any:
        if _is_local_attribute(name) or not _may_be_replaced(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}", name=name, obj=cls)
        return _get_current_member(cls, name)

    def __dir__(cls) -> Iterable[str]:
        return (
            _validate_names(cls._remote_endpoint.call_service("list_attributes", cls))
            if _may_be_replaced(cls)
            else super().__dir__()
        )

    def __getitem__(cls, arguments: Any) -> Any:
        return cls._remote_endpoint.call_service("subscript_class", cls, arguments)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, other: type) -> bool:
        if not isinstance(other, RemoteClass):
            return any(map(cls.__subclasscheck__, getattr(other, "_remote_interfaces", ())))
        if super().__subclasscheck__(other):
            return True
        endpoint = cls._remote_endpoint
        is_nominal = cls._remote_category in ("class", "exception", "python") and not _may_be_replaced(cls)
        may_be_view = other._remote_category == "python" and cls._remote_category != "python"
        may_cast = other._remote_endpoint is endpoint and (may_be_view or not is_nominal)
        return may_cast and endpoint.call_service("is_subclass", other, cls) is True

    def __setattr__(cls, name: str, value: Any) -> None:
        if _is_local_attribute(name):
            super().__setattr__(name, value)
        else:
            cls._remote_endpoint.send_request(Kind.SET, (cls, name, (value,)))

    def __delattr__(cls, name: str) -> None:
        cls._remote_endpoint.send_request(Kind.SET, (cls, name, ()))


copyreg.pickle(RemoteClass, _refuse_pickling)


class Proxy:
    if TYPE_CHECKING:  # Otherwise `typing.get_type_hints` would list these for every .NET class.
        _remote_endpoint: ProxyEndpoint
        _remote_handle: int | None
        _remote_category: str
        # For a task: the parent's and the child's copied arguments of the call that returned it.
        _remote_copied_arguments: tuple[Any, Any] | None
    _remote_handle = _remote_copied_arguments = None

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_local_attribute(name) or (name == "args" and isinstance(self, BaseException)):
            return super().__setattr__(name, value)
        if self._remote_category in _STRUCT_CATEGORIES and is_temporary(self):
            self._remote_endpoint.call_service("require_effective_assignment", self, name)
        self._remote_endpoint.send_request(Kind.SET, (self, name, (value,)))
        return None

    def __delattr__(self, name: str) -> None:
        if _is_local_attribute(name):
            raise AssignmentError(f"cannot delete {type(self).__name__}.{name}: the attribute is internal to the proxy")
        self._remote_endpoint.send_request(Kind.SET, (self, name, ()))

    def __reduce__(self) -> NoReturn:
        _refuse_pickling(self)


def _invoke_remote_method(proxy: Proxy, name: str | None, *arguments: Any) -> Any:
    return proxy._remote_endpoint.send_request(Kind.INVOKE, (proxy, name, arguments, ()))


def _set_item(self: Proxy, index: Any, value: Any) -> None:
    if self._remote_category in _STRUCT_CATEGORIES and is_temporary(self):
        self._remote_endpoint.call_service("require_effective_assignment", self, "[]")
    _invoke_remote_method(self, "__setitem__", index, value)


def _create_forwarder(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: _invoke_remote_method(self, name, *arguments)


def _create_comparison(name: str) -> Callable[[Proxy, Any], Any]:
    def compare_remote_objects(self: Proxy, other: Any) -> Any:
        is_foreign = getattr(other, "_remote_endpoint", self._remote_endpoint) is not self._remote_endpoint
        return NotImplemented if is_foreign or hasattr(other, "_clr_key") else _invoke_remote_method(self, name, other)

    return compare_remote_objects


def _call_proxy(self: Proxy, /, *arguments: Any, **keywords: Any) -> Any:
    return self._remote_endpoint.send_request(Kind.INVOKE, (self, None, arguments, tuple(keywords.items())))


def _format_repr(self: Proxy) -> Any:
    with suppress(Error):
        return _invoke_remote_method(self, "__repr__")
    return f"<{type(self).__name__} of an isolated domain that has ended>"


def _get_dynamic_attribute(self: Proxy, name: str) -> Any:
    if _is_local_attribute(name):
        raise AttributeError(f"{type(self).__name__} has no member {name!r}")
    return self._remote_endpoint.send_request(Kind.GET, (self, name))


def _iterate_remote_items(self: Proxy) -> Iterator[Any]:
    """Yield the items of the remote enumerable.

    An early exit disposes of the enumerator at once, not at the next request.
    """
    endpoint, iterator = self._remote_endpoint, _invoke_remote_method(self, "__iter__")
    try:
        while item := endpoint.call_service("advance_iterator", iterator):
            yield item[0]
    except GeneratorExit:
        del iterator
        with suppress(Error):
            endpoint.call_service("process_releases")
        raise


async def _iterate_remote_items_async(self: Proxy) -> AsyncIterator[Any]:
    iterator = _invoke_remote_method(self, "__aiter__")
    try:
        while item := await self._remote_endpoint.call_service("advance_async_iterator", iterator):
            yield item[0]
    finally:
        with suppress(RuntimeError):  # A cancelled step is still running, and will close the iterator itself.
            await iterator.aclose()


async def _await_result(self: Proxy) -> Any:
    endpoint = self._remote_endpoint
    try:
        outcome = await await_remote_object(endpoint, self, endpoint.require_open)
    finally:
        if (copied_arguments := self._remote_copied_arguments) and not endpoint.is_terminated:
            endpoint.write_back_late_changes(*copied_arguments)
    if type(outcome) is not tuple or len(outcome) != 1:
        raise Error("the isolated domain cancelled the awaited operation")
    return outcome[0]


def _create_await_iterator(self: Proxy) -> Any:
    return _await_result(self).__await__()


def _exit_context(self: Proxy, *error: object) -> None:
    """Call the remote `__exit__` without the block's `error`, so that the child cannot read or suppress `error`."""
    _invoke_remote_method(self, "__exit__", None, None, None)


async def _exit_async_context(self: Proxy, *error: object) -> None:
    await _invoke_remote_method(self, "__aexit__", None, None, None)


def _read_array_content(self: Proxy) -> tuple[bytes, str, tuple[int, ...]]:
    return self._remote_endpoint.call_service("read_array_content", self)  # type: ignore[no-any-return]


def _copy_to_numpy_array(self: Proxy, dtype: Any = None, copy: bool | None = None) -> Any:
    """Return a copy of the array as a NumPy array of `dtype`, or raise `ValueError` if `copy` is False.

    An implicit copy is read-only, so that a write, which would not propagate to the .NET array, raises an exception.
    """
    if copy is False:
        raise ValueError(
            f"`copy` must be True or None, not False: a {type(self).__name__} of an isolated domain cannot share its "
            "memory"
        )
    content, code, shape = _read_array_content(self)
    numpy = sys.modules["numpy"]
    return numpy.array(numpy.asarray(memoryview(content).cast(code)).reshape(shape), dtype, copy=copy)  # type: ignore[call-overload]


def _convert_to_object_array(self: Proxy, dtype: Any = None, copy: bool | None = None) -> Any:
    items, shape = self._remote_endpoint.call_service("get_array_items", self)
    return create_object_array(items, shape, dtype, copy)


_SPECIAL_METHOD_FORWARDERS: dict[str, Any] = {name: _create_forwarder(name) for name in SPECIAL_METHODS}
_SPECIAL_METHOD_FORWARDERS |= {name: _create_comparison(name) for name in COMPARISONS}
_SPECIAL_METHOD_FORWARDERS |= {
    "__call__": _call_proxy,
    "__setitem__": _set_item,
    "__repr__": _format_repr,
    "__getattr__": _get_dynamic_attribute,
    "__iter__": _iterate_remote_items,
    "__aiter__": _iterate_remote_items_async,
    "__await__": _create_await_iterator,
    "__exit__": _exit_context,
    "__aexit__": _exit_async_context,
}
_TRAITS: dict[str, dict[str, Any]] = {
    "sequence": {},
    "collectible": {"_remote_is_collectible": True},
    "buffer": {"__array__": _copy_to_numpy_array, "__bytes__": lambda self: _read_array_content(self)[0]},
    "multidimensional": {"__array__": _convert_to_object_array},
    "dynamic": {"__dir__": _create_forwarder("__dir__")},
    "iterator": {"__iter__": lambda self: self},
}


def _validate_names(names: Any) -> tuple[str, ...]:
    if type(names) is not tuple or not all(type(name) is str for name in names):
        raise ProtocolError(
            f"the `names` in a class description must be a tuple of strings, not {type(names).__name__:.80}"
            + (f" of {sorted({type(name).__name__[:80] for name in names})[:5]}" if type(names) is tuple else "")
        )
    if len(names) > _MAX_NAME_COUNT or sum(map(len, names)) > _MAX_TOTAL_NAME_LENGTH:
        raise ProtocolError(
            f"a class description may have at most {_MAX_NAME_COUNT} names and {_MAX_TOTAL_NAME_LENGTH} characters, "
            f"but `names` has {len(names)} names of {sum(map(len, names))} characters"
        )
    return names


def _create_descriptors(methods: Any, data: Any) -> dict[str, _MethodDescriptor]:
    descriptors = {name: _MethodDescriptor(name) for name in _validate_names(methods)} | {
        name: _DataDescriptor(name) for name in _validate_names(data)
    }
    return {
        name: descriptor
        for name, descriptor in descriptors.items()
        if not _is_local_attribute(name) and not hasattr(BaseException, name)
    }


def add_members(class_: type, methods: Any, data: Any) -> None:
    for name, member in _create_descriptors(methods, data).items():
        if name not in vars(class_):
            type.__setattr__(class_, name, member)


def create_proxy_class(handle: int, endpoint: ProxyEndpoint, *description: Any) -> Any:
    name, module, category, bases, special, traits, methods, data = description
    _validate_names((name, module, category))
    is_exception = category == "exception"
    namespace = {"__module__": module, "__doc__": _DocstringDescriptor(), "_remote_is_collectible": False}
    namespace |= {"_remote_endpoint": endpoint, "_remote_class_handle": handle, "_remote_category": category}
    namespace |= {
        method_name: _SPECIAL_METHOD_FORWARDERS[method_name]
        for method_name in _validate_names(special)
        if not (is_exception and method_name in _LOCAL_EXCEPTION_METHODS)
    }
    for trait in _validate_names(traits):
        namespace |= _TRAITS[trait]
    if type(bases) is not tuple or not all(
        isinstance(base, RemoteClass) and issubclass(base, Exception) == is_exception for base in bases
    ):
        raise ProtocolError(
            "a class description has an invalid base class: `bases` must be a tuple of "
            f"{'exception' if is_exception else 'non-exception'} proxy classes, not {type(bases).__name__:.80}"
            + (
                f" of {[(base if isinstance(base, type) else type(base)).__name__[:80] for base in bases[:5]]}"
                if type(bases) is tuple
                else ""
            )
        )
    bases = bases or ((Proxy, ManagedError) if is_exception else (Proxy,))
    kinds = [kind] if is_exception and (kind := PYTHON_EXCEPTION_BASES.get(f"{module}.{name}")) else []
    class_: Any = type.__new__(RemoteClass, name, (*bases, *kinds), _create_descriptors(methods, data) | namespace)
    if "sequence" in traits:
        abc.Sequence.register(class_)
    return class_


def create_proxy_object(handle: int, class_: Any, *message: str) -> Any:
    if not isinstance(class_, RemoteClass) or issubclass(class_, Exception) != bool(message):
        raise ProtocolError(
            "an object reference has an invalid class: expected a message for an exception class and none for any "
            f"other, but got {len(message)} for {class_.__name__:.80}"
            if isinstance(class_, RemoteClass)
            else f"an object reference has an invalid class: expected a proxy class, got {type(class_).__name__:.80}"
        )
    proxy: Any = Exception.__new__(class_, str.__str__(*message)) if message else object.__new__(class_)  # type: ignore[arg-type]
    vars(proxy)["_remote_handle"] = handle
    return proxy


class Handle:
    """A reference to an object of the child that has no proxy yet."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
