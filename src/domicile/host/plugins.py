"""`Plugin`: an assembly in its own collectible load context, which can be reloaded and unloaded."""

import dataclasses
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Protocol

from domicile.bridge.classes import collect_predecessors, forward_to_successor
from domicile.bridge.type_metadata import GateState, MarshalKind
from domicile.engine.unload_reports import PluginState, Root, RootKind, UnloadReport
from domicile.errors import Closed, Error
from domicile.host.type_caches import evict_context_types
from domicile.metadata import AssemblyFile
from domicile.native import host_abi
from domicile.native.host_abi import OLD_GENERATION
from domicile.shim.deps import Assets, read_assets
from domicile.shim.file_stamps import FileStamp, read_file_stamp
lazy from domicile.bridge.context import BridgeContext
lazy from domicile.host.native_exports import NativeExports

WATCH_INTERVAL_SECONDS = 0.1

_LOG = logging.getLogger("domicile")
_MAX_COLLECTION_RETRIES = 4  # Objects that a dynamic method references are freed only after two finalizer passes.
_MAX_POLL_INTERVAL_SECONDS = 0.25
_LIBRARY_NAME_PATTERNS = ("{}.so", "lib{}.so", "{}", "lib{}")
_TRAILING_DATA_DIRECTORIES = (2, 5)  # Win32 resources and relocations, which compilers write at the end of the file.

_query_nonces = count()  # An extra argument that bypasses the cache, for queries whose result changes.


class PluginOwner(Protocol):
    """The part of `Domain` that its plugins use."""

    @property
    def closed(self) -> bool: ...

    @property
    def _bridge(self) -> BridgeContext: ...

    @property
    def _exports(self) -> NativeExports: ...

    def _require_open(self) -> None: ...


class PluginVersion:
    """One loaded version of a plugin, with its load context."""

    def __init__(
        self, bridge: BridgeContext, exports: NativeExports, path: str, on_state: Callable[[PluginState], None]
    ) -> None:
        self.state = PluginState.ACTIVE
        self._bridge, self._exports, self._path, self._on_state = bridge, exports, path, on_state
        self._classes: dict[str, Any] = {}
        name = _open_complete_assembly(path).name.name
        self._context = bridge.get_core_class("System.Runtime.Loader.AssemblyLoadContext")(name, True)
        self._display_name = self._context.ToString()
        self._context.LoadFromAssemblyPath(path)
        self._assembly_key = bridge.queries.get_first_assembly(self._display_name)
        (self.gate,) = bridge.gates.find_gates(self._assembly_key)

    def bind_dependencies(self, shared: Sequence[str], is_trusted: bool, file_signatures: dict[str, FileStamp]) -> None:
        """Load all private dependencies eagerly, so that no later load reads the plugin's directory.

        Assemblies in `shared` bind to the domain's copies. The plugin's assemblies are marked as untrusted unless
        `is_trusted` is true. Each file that is read is recorded in `file_signatures`.
        """
        deps_file = f"{os.path.splitext(self._path)[0]}.deps.json"
        file_signatures[deps_file], assets = read_file_stamp(deps_file), read_assets(deps_file)
        private_paths = {name: file.path for name, file in assets.assemblies.items() if name not in shared}
        pending_names = (
            [name for name in private_paths if private_paths[name] != self._path] if file_signatures[deps_file] else []
        )
        while pending_names := pending_names or [
            name
            for name in self._bridge.queries.list_unloaded_references(self._assembly_key, next(_query_nonces))
            if name in private_paths
        ]:
            path = private_paths.pop(pending_names.pop())
            file_signatures[path] = read_file_stamp(path)
            _open_complete_assembly(path)
            self._context.LoadFromAssemblyPath(path)
        self._bridge.queries.bind_plugin(self._assembly_key, tuple(shared), is_trusted)
        if set(assets.native_directories) - {os.path.dirname(self._path)}:
            self._context.ResolvingUnmanagedDll += _create_library_resolver(self._context, assets)

    def type(self, full_name: str) -> Any:
        """Return the Python class of the public type `full_name`, from the plugin or its private dependencies."""
        if full_name not in self._classes:
            assembly_keys = self._bridge.queries.list_context_assemblies(self._assembly_key)
            class_ = next(
                filter(None, (self._bridge.find_class(full_name, assembly_key) for assembly_key in assembly_keys)), None
            )
            if not class_:
                raise LookupError(f"{self._path} has no public type {full_name}")
            self._classes[full_name] = class_
        return self._classes[full_name]

    def forward_types(self, find_type: Callable[[str], Any]) -> None:
        """Forward this version's classes to their replacements, which `find_type` returns by name."""
        names = self.gate.names
        self.gate.successor = lambda key: find_type(names[key]) if key in names else None
        self.gate.is_replaced = True
        for class_ in self.gate.classes:
            forward_to_successor(class_)

    def try_unload(self, timeout: float, *, waits_for_roots: bool) -> UnloadReport:
        """Drain active calls, unload the context and return a report, waiting up to `timeout` seconds.

        If `waits_for_roots` is true, keep collecting until the context is unreachable or the timeout expires.
        """
        deadline, poll_interval = time.monotonic() + timeout, 1e-4
        if self.state is PluginState.ACTIVE:
            self.gate.record["state"] = max(self.gate.record["state"], GateState.DRAINING)
            self._advance_state(PluginState.DRAINING)
        holds_lease = threading.get_ident() in self.gate.leases  # A thread that holds a lease would wait for itself.
        while self.gate.is_busy and not holds_lease and time.monotonic() < deadline:
            time.sleep(poll_interval := min(2 * poll_interval, _MAX_POLL_INTERVAL_SECONDS / 10))
        if self.gate.is_busy:
            return self._build_report() if waits_for_roots else UnloadReport(self._display_name, self.state)
        self._unload_context()
        while not self._collect_context() and waits_for_roots and time.monotonic() + poll_interval < deadline:
            time.sleep(poll_interval := min(4 * poll_interval, _MAX_POLL_INTERVAL_SECONDS))
        return self._build_report()

    def _advance_state(self, target_state: PluginState) -> None:
        order = list(PluginState)
        for next_state in order[order.index(self.state) + 1 : order.index(target_state) + 1]:
            self.state = next_state
            self._on_state(next_state)

    def _unload_context(self) -> None:
        if (context := self._context) is not None:
            self._context = None
            try:
                context.Unload()
            except Closed:
                raise
            except Error:
                _LOG.warning("an Unloading event handler of %s raised an exception", self._display_name, exc_info=True)
                context.Unload()  # The first call removed the handlers.
        self._bridge.gates.close_gate(self.gate)
        self._classes.clear()
        self._exports.bind_function(host_abi.invalidate_wrappers)(self.gate.record.address)

    def _collect_context(self) -> bool:
        """Clear the framework's type caches and run collections. Return whether the context has been freed."""
        bridge = self._bridge
        for key in (
            bridge.provider.queries.list_clear_cache_methods(self._assembly_key, next(_query_nonces))
            if self._is_loaded
            else ()
        ):
            entry = bridge.find_thunk("call", key)
            assert entry
            bridge.create_native_function(*entry, MarshalKind.VOID, [MarshalKind.OBJECT])(None)
        for attempt in range(_MAX_COLLECTION_RETRIES + 1):
            if self._is_loaded and attempt == 1:  # Most plugins are freed by the first collection, and skip this cost.
                evict_context_types(
                    bridge,
                    self._display_name,
                    bridge.provider.queries.list_framework_assemblies(self._assembly_key, next(_query_nonces)),
                )
            if self._is_loaded:
                bridge.peers.collect_garbage(OLD_GENERATION)
            if self._is_loaded:
                bridge.get_core_class("System.GC").WaitForPendingFinalizers()
        return not self._is_loaded

    @property
    def _is_loaded(self) -> bool:
        return bool(self.gate.record["arena"])

    @property
    def is_unload_deferred(self) -> bool:
        """Whether the version is draining, and active calls have delayed the call to `Unload`."""
        return self.state is PluginState.DRAINING and self._context is not None

    @property
    def should_retry_unload(self) -> bool:
        """Whether the context has already been freed, or the last call that delayed its unload has returned."""
        return not self._is_loaded or (self.is_unload_deferred and not self.gate.is_busy)

    def _build_report(self) -> UnloadReport:
        report_data = None
        if self._is_loaded:
            self._exports.bind_function(host_abi.find_retention_paths)(self.gate.record.address)
            report_data = self._bridge.provider.queries.take_report(
                self._assembly_key, self.gate.record.address, next(_query_nonces)
            )
        # The root search runs a collection, which may have freed the context.
        if not report_data or not self._is_loaded:
            self._advance_state(PluginState.UNREFERENCED if self._is_loaded else PluginState.UNLOADED)
            return UnloadReport(self._display_name, self.state)
        report = UnloadReport.from_dict(report_data)
        if not self.gate.is_busy and report.state is PluginState.IDLE:
            self._advance_state(PluginState.IDLE)
        return UnloadReport(self._display_name, self.state, tuple(map(self._classify_python_root, report.roots)))

    def _classify_python_root(self, root: Root) -> Root:
        if root.handle and self._exports.bind_function(host_abi.is_wrapper_handle)(root.handle):
            return dataclasses.replace(root, kind=RootKind.PYTHON, name="an object that Python holds")
        return root


def _open_complete_assembly(path: str) -> AssemblyFile:
    """Open the assembly at `path`, with more specific errors than .NET's, and reject a partly written file.

    A writer that sets the file length first leaves zeros at the end until it finishes.
    """
    file = AssemblyFile.open(path)
    for rva, size in [file.pe.directories[index] for index in _TRAILING_DATA_DIRECTORIES]:
        if size and not any(file.pe.read(rva, size)):
            raise file.pe.create_format_error(
                f"the end of the file has not been written yet: the {size} bytes at address {rva:#x} are all zero"
            )
    return file


def _create_library_resolver(context: Any, assets: Assets) -> Callable[[Any, str], int]:
    context_reference = weakref.ref(context)

    def resolve_library(assembly: Any, name: str) -> int:
        paths = [
            os.path.join(directory, pattern.format(name))
            for directory in assets.native_directories
            for pattern in _LIBRARY_NAME_PATTERNS
        ]
        path, loader = next(filter(os.path.isfile, paths), None), context_reference()
        return int(loader.LoadUnmanagedDllFromPath(path)) if path and loader is not None else 0

    return resolve_library


class Plugin:
    """A plugin loaded by `Domain.plugin`. It stays loaded until `unload` is called or its domain is closed."""

    def __init__(
        self,
        domain: PluginOwner,
        path: str,
        shared: Sequence[str],
        *,
        trusted: bool,
        on_state: Callable[[PluginState], None],
    ) -> None:
        self.domain, self.path = domain, path
        self.error: Error | None = None
        """Why the last reload failed, if it did."""
        self._shared, self._is_trusted, self._on_state = shared, trusted, on_state
        self._lock = threading.RLock()
        self._file_signatures: dict[str, FileStamp] = {}
        self._unloading_versions: list[PluginVersion] = []
        self._is_unloading = threading.Event()
        self._current_version = self._load_version()

    def __repr__(self) -> str:
        return f"<plugin {self.path}, {self.state}>"

    def __enter__(self) -> Plugin:
        return self

    def __exit__(self, *error: object) -> None:
        if not self.domain.closed:
            self.unload()

    @property
    def state(self) -> PluginState:
        return self._current_version.state

    def type(self, full_name: str) -> Any:
        """Return the Python class of the public type `full_name`.

        After a reload, the class's static members and constructors resolve to the new version.
        """
        with self.hold() as version:
            return version.type(full_name)

    @contextmanager
    def hold(self) -> Iterator[PluginVersion]:
        """Lease the current version, so that this thread can use its objects until the block exits."""
        gates = self.domain._bridge.gates
        while True:
            version = self._current_version
            with gates.acquire_lease([version.gate]) as is_acquired:
                if is_acquired:
                    yield version
                    return
            if version is self._current_version:
                raise Closed(f"the plugin {self.path} has been unloaded")

    def reload(self, timeout: float = 5.0) -> UnloadReport:
        """Load and validate the current file, activate the new version, and unload the previous version.

        Return the unload report. If the new version is rejected, the previous version stays active. `timeout` limits
        the wait for the previous version's calls.
        """
        with self._lock:
            if self._is_unloading.is_set():
                raise Closed(f"the plugin {self.path} has been unloaded")
            try:
                new_version = self._load_version()
            except Error as error:
                self.error = error
                raise
            old_version = self._current_version
            new_version.gate.predecessors = collect_predecessors(old_version.gate)
            old_version.forward_types(self.type)
            self._unloading_versions.append(old_version)
            self._current_version, self.error = new_version, None
            report = self._unload_versions(timeout, waits_for_roots=False)
            if old_version.is_unload_deferred:
                threading.Thread(target=self._unload_when_drained, args=(old_version,), daemon=True).start()
            return report

    def _unload_when_drained(self, version: PluginVersion) -> None:
        """Unload `version` once its calls have returned.

        Otherwise one slow call would suppress the `Unloading` event of `version`, whose timers would keep running
        concurrently with the new version's timers.
        """
        with suppress(Closed):
            while (
                version.is_unload_deferred
                and not self._is_unloading.wait(WATCH_INTERVAL_SECONDS)
                and not self.domain.closed
            ):
                with self._lock:
                    if (
                        version.should_retry_unload
                        and not (report := version.try_unload(0, waits_for_roots=False)).unloaded
                    ):
                        _LOG.warning("%s", report)

    def unload(self, timeout: float = 5.0) -> UnloadReport:
        """Unload all versions, waiting up to `timeout` seconds, and report the GC roots of versions that stay loaded.

        This method may be called repeatedly.
        """
        self._is_unloading.set()
        with self._lock:
            self.domain._require_open()
            if self._current_version not in self._unloading_versions:
                self._unloading_versions.append(self._current_version)
            return self._unload_versions(timeout, waits_for_roots=True)

    def _load_version(self) -> PluginVersion:
        # Watched while loading fails, since a missing dependency may appear in it.
        directory = os.path.dirname(self.path)
        self._file_signatures = {path: read_file_stamp(path) for path in (self.path, directory)}
        version = PluginVersion(
            self.domain._bridge, self.domain._exports, self.path, lambda state: self._notify_state(version, state)
        )
        try:
            version.bind_dependencies(self._shared, self._is_trusted, self._file_signatures)
        except BaseException:
            version.try_unload(0, waits_for_roots=False)
            raise
        del self._file_signatures[directory]
        return version

    def _notify_state(self, version: PluginVersion, state: PluginState) -> None:
        if version is getattr(self, "_current_version", None):
            self._on_state(state)

    def _unload_versions(self, timeout: float, *, waits_for_roots: bool) -> UnloadReport:
        """Unload the old versions, newest first, within `timeout` seconds, and return a combined report.

        A version that an earlier reload failed to unload is retried only if its `should_retry_unload` or
        `waits_for_roots` is true, since other retries are expensive.
        """
        deadline = time.monotonic() + timeout
        reports: list[UnloadReport] = []
        for version in self._unloading_versions[::-1]:
            if not reports or waits_for_roots or version.should_retry_unload:
                reports.append(version.try_unload(max(deadline - time.monotonic(), 0), waits_for_roots=waits_for_roots))
        self._unloading_versions = [
            version for version in self._unloading_versions if version.state is not PluginState.UNLOADED
        ]
        failed_reports = [report for report in reports if not report.unloaded]
        roots = tuple([root for report in failed_reports for root in report.roots])
        return dataclasses.replace(failed_reports[0], roots=roots) if failed_reports else reports[0]

    def start_watching(self) -> None:
        threading.Thread(target=_watch_files, args=(weakref.ref(self), self._is_unloading), daemon=True).start()

    def _poll_files(self) -> dict[str, FileStamp]:
        """Return the signatures of the watched files if any has changed, or else an empty dictionary."""
        signatures = {path: read_file_stamp(path) for path in list(self._file_signatures)}
        return signatures if signatures != self._file_signatures else {}


def _watch_files(plugin_reference: weakref.ref[Plugin], is_unloading: threading.Event) -> None:
    """Reload the plugin that `plugin_reference` refers to whenever its files change, until `is_unloading` is set.

    This function polls, since replacing the directory would invalidate an inotify watch.
    """
    signatures: dict[str, FileStamp] = {}
    while not is_unloading.wait(WATCH_INTERVAL_SECONDS) and (plugin := plugin_reference()) and not plugin.domain.closed:
        previous_signatures, signatures = signatures, plugin._poll_files()
        if signatures and signatures == previous_signatures:  # The files have been unchanged for one interval.
            try:
                if not (report := plugin.reload()).unloaded:
                    _LOG.warning("%s", report)
            except Closed:
                return
            except Error as error:
                _LOG.warning("reload failed, so the previous plugin version stays active: %s", error)
        del plugin
