"""Worker processes that optimise methods.

Threads would not scale: LLVM has a global lock, and the front end holds the GIL.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from domicile.engine.python_gc import reduce_full_collections
from domicile.engine.tiering.hotness import HotnessRanking
from domicile.engine.tiering.worker_sync import TypeSystemDelta, TypeSystemSync
from domicile.engine.units.cache_keys import PACKAGE_DIRECTORY
from domicile.engine.units.provider import UnitProvider
from domicile.errors import Error
from domicile.linker.cache import Cache
from domicile.linker.units import Unit
from domicile.shim.application import Application
from domicile.shim.sandbox_resources import get_sandbox_resources
from domicile.typesystem.load_contexts import BindFailures, BindRequired

_NICENESS = 5
_PR_SET_PDEATHSIG = 1
_WORKER_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"


class _Job(NamedTuple):
    """One method to optimise.

    A worker reads the startup assemblies itself, and they may have changed since the engine read them.
    """

    name: str
    key: bytes  # If the worker computes a different key, it returns no code.
    application_digest: bytes  # If the worker's digest differs, it must not devirtualise to application types.
    bind_failures: BindFailures
    delta: TypeSystemDelta
    descriptors: dict[str, Any]


class WorkerPool:
    """A pool of worker processes that each run one job at a time.

    Workers start on demand, and terminate no later than the run.
    """

    def __init__(
        self, application: Application, provider: UnitProvider, cache_directory: str | None, ranking: HotnessRanking
    ) -> None:
        self.max_worker_count = max(1, min(len(os.sched_getaffinity(0)) - 1, 4))
        self.busy: dict[Connection, str | None] = {}  # Each job's symbol, unless it has been cancelled.
        self.statistics: Counter[str] = Counter()
        self._provider = provider
        self._ranking = ranking
        self._startup_message = application, provider.options, cache_directory, provider.processor
        self._queued: dict[str, BindFailures] = {}
        self._syncs: dict[Connection, TypeSystemSync] = {}
        self._idle: list[Connection] = []
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit_job(self, name: str, bind_failures: BindFailures) -> None:
        self._queued[name] = bind_failures
        self.dispatch_jobs()

    def cancel_jobs(self, names: Collection[str]) -> None:
        for name in self._queued.keys() & names:
            del self._queued[name]
        self.busy |= {connection: None for connection, name in self.busy.items() if name in names}

    def dispatch_jobs(self) -> None:
        while self._queued and (self._idle or len(self.busy) < self.max_worker_count):
            name = self._ranking.select_hottest_method(self._queued)
            try:
                connection = self._idle.pop() if self._idle else self._start_worker()
                connection.send(self._create_job(name, self._queued.pop(name), self._syncs[connection]))
                self.busy[connection] = name
            except OSError as error:  # The program continues with its unoptimised code.
                self._provider.log_event("cannot use a worker:", error)
                self._queued.clear()

    def _create_job(self, name: str, bind_failures: BindFailures, sync: TypeSystemSync) -> _Job:
        system, keys, profiles = self._provider.system, self._provider.keys, self._provider.profiles
        with system.enable_resolve_callbacks(bind_failures):
            delta = sync.compute_delta(keys.get_scope(name).aliases)
            return _Job(
                name,
                keys.compute_key(name),
                profiles.application_digest,
                bind_failures,
                delta,
                system.emitted.export_descriptors(name),
            )

    def receive_result(self, connection: Connection) -> tuple[str, Unit] | None:
        """Read the result from the ready `connection`.

        Return the symbol and its unit, or None if the job failed or was cancelled.
        """
        name, unit = self.busy.pop(connection), None
        try:
            unit, statistics = connection.recv()
            self.statistics.update(statistics)
            self._idle.append(connection)
        except EOFError, OSError:
            self._provider.log_event("lost the worker that was optimising", ascii(name))
        self.dispatch_jobs()
        return (name, unit) if name and unit else None

    def _start_worker(self) -> Connection:
        sockets = get_sandbox_resources().worker_sockets
        descriptor = self._spawn_process() if sockets is None else next(sockets, None)
        if descriptor is None:
            raise OSError("cannot start a compiler worker: the sandbox has no unused worker socket")
        connection = Connection(descriptor)
        connection.send(self._startup_message)
        self._syncs[connection] = TypeSystemSync(self._provider.system)
        return connection

    def _spawn_process(self) -> int:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            # The worker must import the same Domicile, whatever the host has put on `sys.path`.
            paths = [*filter(os.path.isabs, sys.path), str(PACKAGE_DIRECTORY.parent)]
            command = [sys.executable, "-P", "-c", _WORKER_BOOTSTRAP, *paths]
            # A new session keeps the terminal's signals from reaching the worker.
            self._processes.append(
                subprocess.Popen(
                    command, stdin=child_socket.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
                )
            )
        return parent_socket.detach()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
        for connection in self._syncs:
            connection.close()
        # Their `__del__` methods must run now: inside Python's collector they would swallow a pending Ctrl-C.
        self._processes, self._idle, self._syncs, self.busy = [], [], {}, {}


def set_parent_death_signal() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def run_worker() -> None:
    set_parent_death_signal()
    os.nice(_NICENESS)
    reduce_full_collections()
    connection = Connection(sys.stdin.fileno())
    with suppress(EOFError, ConnectionError, Error):  # The worker exits silently, and the program continues.
        application, options, cache_directory, processor = connection.recv()
        store = Cache(cache_directory, read_only_paths=get_sandbox_resources().read_only_unit_stores)
        provider = UnitProvider(application, options, store, processor)
        sync = TypeSystemSync(provider.system)
        while True:
            job = connection.recv()
            sync.apply_delta(job.delta)
            unit = _run_job(provider, job)
            provider.store.flush()
            connection.send((unit, provider.statistics))
            provider.statistics.clear()
    os._exit(0)


def _run_job(provider: UnitProvider, job: _Job) -> Unit | None:
    provider.system.emitted.import_descriptors(job.descriptors)
    with suppress(BindRequired), provider.system.enable_resolve_callbacks(job.bind_failures):
        if provider.keys.compute_key(job.name) == job.key:
            provider.profiles.has_current_application = provider.profiles.application_digest == job.application_digest
            return provider.get_optimized_code(job.name)
    return None
