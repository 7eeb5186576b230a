"""The child's proxies for the parent's objects. The bridge treats each proxy as the object that it represents."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import cache
from types import SimpleNamespace
from typing import Any
lazy from asyncio import CancelledError

from domicile.bridge.peers import COROUTINE
from domicile.host.remote.protocol import MAX_ARGUMENTS, Kind, Tag
from domicile.host.remote.rpc import RpcEndpoint
lazy from domicile.host.remote.awaitables import await_remote_object, get_child_event_loop


class ParentProxy:
    _endpoint: RpcEndpoint[Any]
    _handle: int

    def _invoke_remote_method(self, name: str, *arguments: Any) -> Any:
        result = self._endpoint.send_request(Kind.INVOKE, (self, name, arguments, ()))
        return result.await_result() if type(result) is _AwaitableProxy else result


class ParentEventLoop(ParentProxy):
    """The proxy of a parent's event loop. Its tasks run on the child's loop, and await on the parent's loop."""

    def call_soon_threadsafe(self, callback: Callable[[], object]) -> None:
        get_child_event_loop().call_soon_threadsafe(callback)

    def create_task(self, coroutine: Any) -> Any:
        (context := copy_context()).run(_parent_loop.set, self)
        return get_child_event_loop().create_task(coroutine, context=context)

    def is_running(self) -> bool:
        return bool(self._endpoint.call_service("is_loop_running", self))


_parent_loop: ContextVar[ParentEventLoop | None] = ContextVar("parent_loop", default=None)


class _OpaqueProxy(ParentProxy):
    def __str__(self) -> str:
        return str(self._invoke_remote_method("__str__"))

    def __eq__(self, other: object) -> bool:
        return self is other or bool(self._invoke_remote_method("__eq__", other))

    def __hash__(self) -> int:
        return int(self._invoke_remote_method("__hash__"))


class _FunctionProxy(_OpaqueProxy):
    def __init__(self, arity_mask: int, is_coroutine: bool) -> None:
        self._arity_mask, self.__code__ = arity_mask, SimpleNamespace(co_flags=COROUTINE * is_coroutine)

    def _clr_takes(self, count: int) -> bool:
        return bool(self._arity_mask >> min(count, MAX_ARGUMENTS) & 1)

    def __call__(self, *arguments: Any) -> Any:
        return self._invoke_remote_method("__call__", *arguments)


class _IteratorProxy(_OpaqueProxy):
    def __iter__(self) -> _IteratorProxy:
        return self

    def __next__(self) -> Any:
        if item := self._invoke_remote_method("__next__"):
            return item[0]
        raise StopIteration


class _AwaitableProxy(_OpaqueProxy):
    async def await_result(self) -> Any:
        if outcome := await await_remote_object(self._endpoint, self, lambda: None, _parent_loop.get()):
            return outcome[0]
        raise CancelledError

    def __await__(self) -> Any:
        return self.await_result().__await__()


class _ExceptionProxy(Exception, ParentProxy):
    pass


@cache
def _create_named_subclass(base: type, name: str) -> Any:
    """Return a subclass of `base` called `name`, since error messages identify an argument by its class name."""
    return type(name, (base,), {})


def _create_method_forwarder(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._invoke_remote_method(name, *arguments)


def _create_property_forwarder(name: str) -> property:
    return property(
        lambda self: self._endpoint.send_request(Kind.GET, (self, name)),
        lambda self, value: self._endpoint.send_request(Kind.SET, (self, name, (value,))),
    )


@cache
def _create_implementation_class(
    name: str, module: str, interfaces: tuple[type, ...], methods: tuple[str, ...], data: tuple[str, ...]
) -> Any:
    namespace: dict[str, Any] = {"__module__": module, "__init__": lambda self, is_proxy: None}
    namespace["_clr_has_coroutines"] = True  # Any method of the parent's object may return an awaitable.
    namespace |= {method_name: _create_method_forwarder(method_name) for method_name in methods} | {
        attribute_name: _create_property_forwarder(attribute_name) for attribute_name in data
    }
    return type(interfaces[0])(name, (*interfaces, ParentProxy), namespace)


def create_proxy(handle: int, endpoint: RpcEndpoint[Any], tag: int, fields: tuple[Any, ...]) -> ParentProxy:
    proxy: ParentProxy
    match tag:
        case Tag.FUNCTION:
            proxy = _create_named_subclass(_FunctionProxy, "function")(*fields)
        case Tag.AWAITABLE:
            proxy = _AwaitableProxy()
        case Tag.EVENT_LOOP:
            proxy = ParentEventLoop()
        case Tag.IMPLEMENTATION:
            proxy = _create_implementation_class(*fields)(True)
        case Tag.FAILURE:
            proxy = _create_named_subclass(_ExceptionProxy, fields[0])(fields[1])
        case _:
            proxy = _create_named_subclass(_IteratorProxy if tag == Tag.ITERATOR else _OpaqueProxy, fields[0])()
    vars(proxy).update(_endpoint=endpoint, _handle=handle)
    return proxy
