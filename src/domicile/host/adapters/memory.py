"""Adapter between the `memory` manager and `runtime/gc/quota.py`, which enforces a fixed limit without Python."""

import operator
import threading
from typing import Any, SupportsIndex

from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.managers.memory import MemoryManager
from domicile.native import manager_abi
from domicile.native.host_abi import Callback

_MIN_LIMIT_BYTES = 2 << 20
_NO_LIMIT = 1 << 62


class MemoryAdapter(BaseAdapter[MemoryManager]):
    def __init__(self, context: AdapterContext, manager: MemoryManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        self._granted_bytes = 0
        self._borrowed_bytes = 0  # Allocated by re-entrant calls from `grant`, and added to the next request.
        self._granting_thread_ids: set[int] = set()  # The threads that are in `grant`.
        self._is_closed = False
        self._lock = threading.RLock()
        limit = context.options.memory_limit
        if limit is not None and not isinstance(limit, SupportsIndex):
            raise TypeError(f"memory_limit must be an integer count of bytes, such as 256 << 20, not {limit!r}")
        self._limit = _NO_LIMIT if limit is None else min(operator.index(limit), _NO_LIMIT)
        if self._limit < _MIN_LIMIT_BYTES:
            raise ValueError(f"memory_limit is in bytes, and must be at least {_MIN_LIMIT_BYTES}, not {limit}")

    def on_runtime_attached(self) -> None:
        self.exports.call_c_entry(manager_abi.set_memory_limit, self._limit, self.manager is not None)

    @handles_callback(Callback.MEMORY_GRANT)
    def on_grant(self, size: int) -> bool:
        """Return whether the domain may commit `size` more bytes.

        The manager may block, so it is called without the lock.
        """
        with self._lock:
            if self._granted_bytes + self._borrowed_bytes + size > self._limit:
                return False
            if threading.get_ident() in self._granting_thread_ids:
                self._borrowed_bytes += size
                return True
            borrowed_bytes = self._borrowed_bytes
        if not self._request_grant(size + borrowed_bytes):
            return False
        with self._lock:
            # Another thread may have requested the same borrowed bytes.
            repaid_bytes = min(borrowed_bytes, self._borrowed_bytes)
            self._granted_bytes, self._borrowed_bytes = (
                self._granted_bytes + size + borrowed_bytes,
                self._borrowed_bytes - repaid_bytes,
            )
            is_granted = not self._is_closed and self._granted_bytes <= self._limit
            surplus_bytes = (
                size + borrowed_bytes
                if self._is_closed
                else borrowed_bytes - repaid_bytes + (0 if is_granted else size)
            )
        self._release_grant(surplus_bytes)
        return is_granted

    def _request_grant(self, size: int) -> bool:
        assert self.manager is not None
        self._granting_thread_ids.add(thread_id := threading.get_ident())
        try:
            return self.manager.grant(size)
        finally:
            self._granting_thread_ids.discard(thread_id)

    @handles_callback(Callback.MEMORY_RELEASE)
    def on_release(self, size: int) -> None:
        with self._lock:
            repaid_bytes = min(size, self._borrowed_bytes)
            self._borrowed_bytes -= repaid_bytes
        self._release_grant(size - repaid_bytes)

    def _release_grant(self, size: int) -> None:
        with self._lock:
            size = min(size, self._granted_bytes)
            self._granted_bytes -= size
        if size and self.manager is not None:
            self.manager.release(size)

    def close(self) -> None:
        self._is_closed = True
        self.on_release(_NO_LIMIT)
