"""Adapter between the `tasks` manager and both `corelib/threading/threads.py` and `runtime/threading/fibers.py`."""

import os
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.host.adapters.scheduling import (
    WorkItem,
    add_thread_pool_options,
    validate_thread_limit,
)
from domicile.host.settings import Settings
from domicile.managers.tasks import TaskManager, Thread
from domicile.native import host_abi, manager_abi
from domicile.native.host_abi import TURN_ID_BITS, Callback
from domicile.native.manager_abi import ThreadStartMode
from domicile.shim import ffi
from domicile.shim.application import STEPS_PROPERTY

_MAX_STEPS, _MAX_THREADS = (1 << 31) - 1, 1 << 62
_FALLBACK_STEPS = 32767
_STALL_SECONDS = 2.0
_SOCKET_THREAD_NAME = ".NET Sockets"  # This thread blocks in `epoll_wait`, and runs no application code.


class TaskAdapter(BaseAdapter[TaskManager]):
    def __init__(self, context: AdapterContext, manager: TaskManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        names = "most_threads", "admit", "start", "on_end", "choose", "seed"
        values: list[Any] = list(map(members.get, names))
        self._max_threads, self._may_create_thread, self._start, self._on_end, self._choose, self._seed = values
        validate_thread_limit(self._max_threads, 0)
        if self._start and self._choose:
            raise TypeError(
                "a tasks manager cannot both start threads and choose among fibers: expected `start` or `choose`, but "
                f"{type(manager).__name__} implements both"
            )
        if self._choose and not isinstance(self._seed, int | None):
            raise TypeError(f"a scheduler's seed must be an integer, not {self._seed!r}")
        self._threads: dict[int, Thread] = {}
        self._choice_counter = count()
        self._last_progress: tuple[object, float] = None, 0.0

    def configure_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the options for fiber scheduling, if the manager chooses the threads.

        Hill climbing would depend on the system load, and spinning would waste time slices.
        """
        if not self._choose:
            return settings
        settings = add_thread_pool_options(settings, {"HillClimbing.Disable": True, "UnfairSemaphoreSpinLimit": 0})
        return settings._replace(properties=settings.properties | {STEPS_PROPERTY: "true"})

    def on_runtime_attached(self) -> None:
        self.exports.get_layout(host_abi.StringHeader)
        if self._max_threads is not None:
            thread_registry = self.exports.view_state(manager_abi.ThreadRegistry)
            thread_registry.has_custom_limit, thread_registry.limit = True, min(self._max_threads, _MAX_THREADS)
        if self._choose:
            seed = int.from_bytes(os.urandom(8)) if self._seed is None else self._seed
            self.exports.call_c_entry(manager_abi.enable_fibers, seed % (1 << 63))

    @handles_callback(Callback.TASKS_CREATE_THREAD)
    def on_create_thread(self, managed_id: int, name: int, is_pool: int) -> ThreadStartMode:
        thread = Thread(managed_id, self.exports.read_string(name), "pool" if is_pool else "program")
        if self._may_create_thread and not self._may_create_thread(thread):
            return ThreadStartMode.REFUSED
        self._threads[managed_id] = thread
        if self._choose and thread.name != _SOCKET_THREAD_NAME:
            return ThreadStartMode.AS_FIBER
        return ThreadStartMode.BY_HOST if self._start else ThreadStartMode.AS_THREAD

    @handles_callback(Callback.TASKS_START)
    def on_start(self, managed_id: int, record: int) -> bool:
        run_thread = self.exports.bind_function(manager_abi.run_thread)
        work_item, starting_thread_id = WorkItem(self.context, lambda: run_thread(record)), threading.get_ident()
        is_starting = True

        def run_work_item() -> None:
            if is_starting and threading.get_ident() == starting_thread_id:
                raise RuntimeError(
                    "the function passed to the tasks manager's `start` must run on a new thread, not on the thread "
                    f"that is starting it (id {starting_thread_id})"
                )
            work_item.run()

        def start_thread(_: Callable[[], None]) -> bool:
            self._start(self._threads[managed_id], run_work_item)
            return True

        is_accepted, is_starting = work_item.try_submit(start_thread), False
        return is_accepted

    @handles_callback(Callback.TASKS_END)
    def on_end(self, managed_id: int) -> None:
        if (thread := self._threads.pop(managed_id, None)) and self._on_end:
            self._on_end(thread)

    @handles_callback(Callback.TASKS_CHOOSE)
    def on_choose(self, ids_address: int, ready_count: int) -> int:
        """Choose the next fiber among the `ready_count` ids at `ids_address`.

        Return its id and step count, packed in one word. If the manager fails, schedule round-robin.
        """
        ready_ids, choice_index = (
            ffi.view_memory(ids_address, 8 * ready_count).cast("q").tolist(),
            next(self._choice_counter),
        )
        with self.errors.capture_errors():
            ready = [self._threads.get(ready_id) or Thread(ready_id, None, "host") for ready_id in ready_ids]
            chosen_id, steps = self._choose(ready, choice_index)
            if chosen_id not in ready_ids or steps < 1:
                raise ValueError(f"choose must return one of {ready_ids} and at least 1 step, not {(chosen_id, steps)}")
            return int(min(steps, _MAX_STEPS)) << TURN_ID_BITS | int(chosen_id)
        return _FALLBACK_STEPS << TURN_ID_BITS | ready_ids[choice_index % ready_count]

    @handles_callback(Callback.TASKS_STALL)
    def on_stall(self, progress: int) -> bool:
        """Return whether the running fiber is stalled in foreign code, based on the `progress` value.

        `progress` changes whenever the fiber executes a step. Compilation time is excluded from the stall timeout.
        """
        runtime = self.exports.runtime
        is_compiling = not runtime.thread.lock.acquire(blocking=False)
        if not is_compiling:
            runtime.thread.lock.release()
        state = progress, time.clock_gettime_ns(time.pthread_getcpuclockid(runtime.engine_thread))
        if is_compiling or state != self._last_progress[0]:
            self._last_progress = state, time.monotonic()
        return time.monotonic() - self._last_progress[1] >= _STALL_SECONDS
