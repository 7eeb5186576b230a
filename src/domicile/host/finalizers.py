"""Finalizers and weak references that run no bytecode inside Python's garbage collector.

Python runs a pending signal handler at the next bytecode, and discards any exception from a `__del__` method, a weak
reference's callback or a member of `gc.callbacks`. Such a callback therefore suppresses `KeyboardInterrupt` if it is
written in Python.
"""

import _thread
import gc
import weakref
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any


class Finalizer:
    """Calls `callback` on a new thread when this object becomes unreachable. Until then it keeps `callback` alive."""

    __slots__ = ("__del__", "__weakref__")

    def __init__(self, callback: Callable[[], object]) -> None:
        self.__del__: Callable[[], object] = partial(_thread.start_new_thread, callback, ())

    def cancel_callback(self) -> None:
        """Disable the callback. This is required before interpreter finalization, during which no thread can start."""
        self.__del__ = object


class WeakValueTable[K, V]:
    """A weak-value dictionary without the Python-level callbacks of `weakref.WeakValueDictionary`."""

    def __init__(self) -> None:
        self._references: dict[K, weakref.ref[V]] = {}

    def __setitem__(self, key: K, value: V) -> None:
        self._references[key] = weakref.ref(value, partial(self._references.pop, key))

    def get(self, key: K) -> V | None:
        return reference() if (reference := self._references.get(key)) else None


def create_weak_method[**P, R](method: Callable[P, R]) -> Callable[[], Callable[P, R] | None]:
    """Return a weak reference to `method` that, unlike `weakref.WeakMethod`, has no callback.

    It stays valid while a `Finalizer` keeps the method's object alive.
    """
    assert isinstance(method, MethodType)
    function, reference = method.__func__, weakref.ref(method.__self__)

    def get_method() -> Any:
        return None if (instance := reference()) is None else MethodType(function, instance)

    return get_method


def is_collection_running() -> bool:
    """Return whether Python's garbage collector is running.

    A running collector may still call the deallocators of an unreachable type. The test relies on `gc.collect` being a
    no-op during a collection.
    """
    collection_count = gc.get_stats()[0]["collections"]
    gc.collect(0)
    return bool(gc.get_stats()[0]["collections"] == collection_count)
