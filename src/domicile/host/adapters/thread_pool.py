"""Adapter between the `thread_pool` manager and `corelib/threading/thread_pool.py`."""

import os
import threading
from collections.abc import Callable
from typing import Any

from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.host.adapters.scheduling import (
    WorkItem,
    add_thread_pool_options,
    validate_thread_limit,
)
from domicile.host.settings import Settings
from domicile.managers.thread_pool import ThreadPoolManager
from domicile.native import manager_abi
from domicile.native.host_abi import Callback

_CORELIB_MAX_THREADS = 32767


class ThreadPoolAdapter(BaseAdapter[ThreadPoolManager]):
    def __init__(self, context: AdapterContext, manager: ThreadPoolManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        max_threads, self._submit = members.get("most_threads"), members.get("submit", False)
        validate_thread_limit(max_threads, 1)
        self._max_threads = max_threads and min(max_threads, _CORELIB_MAX_THREADS)
        self._lock = threading.Lock()
        self._request_count = 0  # Unfinished worker requests. Those above the thread limit have not been submitted.

    def configure_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the thread limit added, so that a program cannot change the limit.

        The minimum thread count is lowered too, since CoreLib would otherwise raise the limit to that minimum.
        """
        if self._submit:  # Both features would start workers that find no work.
            settings = add_thread_pool_options(
                settings, {"HillClimbing.Disable": True, "Blocking.CooperativeBlocking": False}
            )
        if max_threads := self._max_threads:
            settings = add_thread_pool_options(settings, {"MaxThreads": max_threads})
            if max_threads < (os.cpu_count() or 1):
                settings = add_thread_pool_options(settings, {"MinThreads": max_threads})
        return settings

    def on_corelib_started(self) -> None:
        if self._submit:
            self._run_item = self.exports.bind_function(manager_abi.run_work_item)
            self._request_builtin_worker = self.exports.bind_function(manager_abi.request_builtin_worker)
            self.exports.view_state(manager_abi.ThreadPoolHooks).has_executor = True

    @handles_callback(Callback.THREAD_POOL_REQUEST)
    def on_request(self) -> bool:
        with self._lock:
            self._request_count += 1
            if self._max_threads and self._request_count > self._max_threads:
                return True
        if self._submit_request():
            return True
        self._complete_request()
        return False

    def _submit_request(self) -> bool:
        def submit_to_manager(run: Callable[[], None]) -> bool:
            self._submit(run)
            return True

        return WorkItem(self.context, self._run_request).try_submit(submit_to_manager)

    def _run_request(self) -> None:
        try:
            self._run_item(0)
        finally:
            self._complete_request()

    def _complete_request(self) -> None:
        """Mark one request as finished, and submit the next request that the thread limit deferred."""
        while not self.exports.is_terminated:
            with self._lock:
                self._request_count -= 1
                if not self._max_threads or self._request_count < self._max_threads:
                    return
            if self._submit_request():
                return
            self._request_builtin_worker()
