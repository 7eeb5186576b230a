"""Handle tables for objects that are marshalled by reference.

Each side counts how many times a handle was transferred. A release carries the receiver's count, so it is safe when it
races with another transfer of the same handle.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from typing import Any

from domicile.host.finalizers import WeakValueTable
from domicile.host.remote.wire import ProtocolError

Releases = tuple[int, ...]  # Alternating handles and counts.

_MAX_RELEASES = 2048  # Limits a batch to one message on the control socket.


class Export:
    __slots__ = ("count", "handle", "identity", "names", "value")

    def __init__(self, handle: int, identity: Hashable, value: Any) -> None:
        self.handle, self.identity, self.value, self.count = handle, identity, value, 0
        self.names: frozenset[str] = frozenset()  # In the parent: the members that the child may access.


class ExportTable:
    def __init__(self) -> None:
        self.by_handle: dict[int, Export] = {}
        self._by_identity: dict[Hashable, Export] = {}
        self._handle_counter, self._lock = count(), threading.RLock()

    def add_export(self, value: Any, identity: Hashable) -> Export:
        with self._lock:
            if not (export := self._by_identity.get(identity)):
                export = Export(next(self._handle_counter), identity, value)
                self._by_identity[identity] = self.by_handle[export.handle] = export
            export.count += 1
        return export

    def find_export(self, identity: Hashable) -> Export | None:
        return self._by_identity.get(identity)

    def apply_releases(self, releases: Releases) -> None:
        dropped = []  # Destroyed after the lock is released, since finalizers may run arbitrary code.
        with self._lock:
            try:
                for handle, release_count in zip(releases[::2], releases[1::2], strict=True):
                    export = self.by_handle[handle]
                    export.count -= int.__index__(release_count)
                    if export.count <= 0:
                        dropped.append(self.by_handle.pop(handle))
                        del self._by_identity[export.identity]
            except (LookupError, TypeError, ValueError) as error:
                raise ProtocolError(
                    f"`releases` must be pairs of an exported handle and an int count, but its {len(releases)} values "
                    f"include {'an unknown handle' if isinstance(error, LookupError) else 'a malformed pair'}"
                ) from None

    def clear(self) -> None:
        with self._lock:
            _dropped, self.by_handle, self._by_identity = self.by_handle, {}, {}


class _Import(weakref.ref[Any]):
    __slots__ = ("count", "handle")

    count: int
    handle: int


class _Pin:
    """Defers the releases of one handle while this object is alive."""

    __slots__ = ("__del__", "__weakref__", "deferred_entries")

    def __init__(self, dead_entries: deque[_Import]) -> None:
        self.deferred_entries: list[_Import] = []
        self.__del__ = partial(dead_entries.extend, self.deferred_entries)  # It must run no bytecode: see `finalizers`.


class ImportTable:
    """Maps each of the peer's handles to one proxy, for as long as that proxy is referenced."""

    def __init__(self) -> None:
        self.dead_entries: deque[_Import] = deque()
        self._by_handle: dict[int, _Import] = {}
        self._pins = WeakValueTable[int, _Pin]()
        self._lock = threading.RLock()

    def pin_handle(self, handle: int) -> object:
        with self._lock:
            if not (pin := self._pins.get(handle)):
                pin = self._pins[handle] = _Pin(self.dead_entries)
            return pin

    def get_or_create_proxy(self, handle: int, create_proxy: Callable[..., Any], *arguments: Any) -> Any:
        """Return the proxy for `handle`, and count one more transfer of it.

        A missing proxy is created with `create_proxy(handle, *arguments)`. That may send requests, so it runs outside
        the lock, and another thread's proxy may be used instead.
        """
        if (existing_proxy := self._acquire_proxy(handle)) is not None:
            return existing_proxy
        new_proxy = create_proxy(handle, *arguments)
        with self._lock:
            if (existing_proxy := self._acquire_proxy(handle)) is not None:
                return existing_proxy
            entry = self._by_handle[handle] = _Import(new_proxy, self.dead_entries.append)
            entry.handle, entry.count = handle, 1
        return new_proxy

    def _acquire_proxy(self, handle: int) -> Any:
        with self._lock:
            if (entry := self._by_handle.get(handle)) is not None and (proxy := entry()) is not None:
                entry.count += 1
                return proxy
        return None

    def list_live_proxies(self) -> list[Any]:
        return [proxy for entry in self._by_handle.copy().values() if (proxy := entry()) is not None]

    def take_releases(self) -> Releases:
        releases: list[int] = []
        with self._lock:
            while self.dead_entries and len(releases) < 2 * _MAX_RELEASES:
                entry = self.dead_entries.popleft()
                if self._by_handle.get(entry.handle) is entry:
                    del self._by_handle[entry.handle]
                if pin := self._pins.get(entry.handle):
                    pin.deferred_entries.append(entry)
                else:
                    releases += entry.handle, entry.count
        return tuple(releases)
