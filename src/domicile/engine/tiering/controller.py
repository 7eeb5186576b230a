"""Tiered compilation: installs each method's first code, and replaces it with optimised code once it is hot."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from domicile.engine import jit_statistics
from domicile.engine.tiering.workers import WorkerPool
from domicile.engine.units.provider import UnitProvider
from domicile.linker.region import Region
from domicile.linker.units import Unit
from domicile.typesystem.load_contexts import BindFailures, BindRequired

_GRACE_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.05


class _ProvisionalCode(NamedTuple):
    """Code that was compiled while an assembly could not be bound."""

    bind_failures: BindFailures
    unit: Unit
    entry: int


class TieringController:
    """Decides which code each method's stub jumps to, and schedules optimisation on the workers."""

    def __init__(
        self,
        provider: UnitProvider,
        region: Region,
        workers: WorkerPool,
        *,
        on_code_installed: Callable[[str, Unit], None],
        publish_changes: Callable[[], None],
    ) -> None:
        """Create a controller that optimises the methods of `provider` on `workers` and installs them in `region`.

        `on_code_installed` is called with the name and unit of the installed code. `publish_changes` makes optimised
        code visible to the domain, since no reply follows its installation.
        """
        self._provider, self._system, self._workers = provider, provider.system, workers
        self._region, self._image = region, region.image
        self._on_code_installed, self._publish_changes = on_code_installed, publish_changes
        self.on_hot_method: Callable[[str], None] = lambda name: None
        self.max_grace_seconds = _GRACE_SECONDS  # The wait for overdue methods grows with the run time, up to this.
        self._start_time = time.monotonic()
        self._hot_methods: set[str] = set()
        self._overdue_methods: set[str] = set()  # Hot in an earlier run too, which ended before they were optimised.
        self._provisional_code: dict[str, _ProvisionalCode] = {}

    @property
    def busy_workers(self) -> Collection[Connection]:
        return self._workers.busy

    def install_initial_code(self, name: str) -> None:
        """Install the first code of the method `name`, whose stub has been called."""
        unit = self._provider.get_initial_code(name)
        if self._system.bind_failures:
            self._install_provisional_code(name, unit._replace(is_final=False), self._system.bind_failures)
        else:
            self._provisional_code.pop(name, None)
            self._image.install_code(name, unit)
        self._on_code_installed(name, unit)
        if not unit.is_final and self._provider.was_hot(name):
            self._schedule_optimization(name)

    def _install_provisional_code(self, name: str, unit: Unit, bind_failures: BindFailures) -> None:
        existing = self._provisional_code.get(name)
        if existing and existing.unit == unit:
            self._image.redirect_stub(name, existing.entry)
        else:
            self._provisional_code[name] = _ProvisionalCode(bind_failures, unit, self._image.install_code(name, unit))

    def _get_bind_failures(self, name: str) -> BindFailures:
        return self._provisional_code[name].bind_failures if name in self._provisional_code else {}

    def invalidate_provisional_code(self) -> None:
        """Reset the stub of each method that was compiled while an assembly could not be bound.

        Its next call re-enters the JIT, which retries the bind.
        """
        for name in self._provisional_code.keys() - self._image.final_code.keys():
            self._image.redirect_stub(name, None)

    def handle_hot_report(self, name: str) -> None:
        """Schedule the optimisation of the hot method `name`, unless the options force its tier.

        A method is hot when its counter reaches the threshold.
        """
        if self._provider.options.tier is None and not self._provider.options.optimize_only:
            with self._system.enable_resolve_callbacks(self._get_bind_failures(name)):
                self._schedule_optimization(name)

    def _schedule_optimization(self, name: str) -> None:
        self.on_hot_method(name)
        if name in self._hot_methods or name in self._image.final_code:
            return
        self._hot_methods.add(name)
        if unit := self._provider.find_optimized_code(name):  # Another process optimised it after the image was saved.
            self._install_optimized_code(name, unit)
            return
        if self._provider.was_hot(name):
            self._overdue_methods.add(name)
        self._provider.record_hot_method(name)
        self._provider.profiles.collect_if_due(self._region)
        self._provider.profiles.collect_profiles(self._region, self._provider.get_initial_code_references(name))
        self._workers.submit_job(name, self._get_bind_failures(name))

    def receive_optimized_code(self, worker: Connection) -> None:
        """Read one result from `worker`, and install the optimised code if the result contains a unit."""
        if result := self._workers.receive_result(worker):
            self._install_optimized_code(*result)

    def _install_optimized_code(self, name: str, unit: Unit) -> None:
        self._provider.log_event("swapping in", unit.display_name)
        # Only a waiting thread could bind a reference, so the existing code stays.
        with suppress(BindRequired), self._system.enable_resolve_callbacks(self._get_bind_failures(name)):
            self._image.install_code(name, unit)
            self._on_code_installed(name, unit)
        jit_statistics.flush_statistics(self._workers.statistics, self._region)
        self._publish_changes()

    def wait_for_optimized_code(self, *, wait_for_all: bool = True) -> None:
        """Wait for the workers to complete their jobs, and install the optimised code.

        If `wait_for_all` is false, wait only for a grace period, and only if a method is overdue. Without that wait, a
        short program would start the same compilations in each run, and never complete them.
        """
        if self._workers.busy:
            self._provider.profiles.collect_profiles(self._region, self._image.offsets)
        if not wait_for_all and self._overdue_methods <= self._image.final_code.keys():
            return
        now = time.monotonic()
        deadline = now + min(max(now - self._start_time, _GRACE_SECONDS), self.max_grace_seconds)
        self._workers.max_worker_count = len(os.sched_getaffinity(0))
        self._workers.dispatch_jobs()
        while self._workers.busy and (wait_for_all or time.monotonic() < deadline):
            ready: list[Any] = wait(self._workers.busy, _POLL_INTERVAL_SECONDS)
            for connection in ready:
                self.receive_optimized_code(connection)

    def evict_methods(self, names: Sequence[str]) -> None:
        """Drop the state, jobs and profiles of the methods `names`, whose arena has been freed."""
        self._hot_methods.difference_update(names)
        self._overdue_methods.difference_update(names)
        for name in self._provisional_code.keys() & names:
            del self._provisional_code[name]
        self._workers.cancel_jobs(names)
        self._provider.profiles.evict_profiles(names)

    def close(self) -> None:
        self._workers.close()
