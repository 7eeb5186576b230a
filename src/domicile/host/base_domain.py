"""The implementation of `Domain` that in-process and isolated domains share, and the registry of live domains."""

import gc
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, Self, TypeGuard
lazy import resource
lazy from difflib import get_close_matches
lazy from hashlib import sha256
lazy from pathlib import Path

from domicile.bridge.shutdown import ExitPhase, ProcessExitEvent, register_exit_hook
from domicile.bridge.type_metadata import deserialize_overloads
from domicile.errors import Closed, Error, Exited, Interrupted
from domicile.host.diagnostics import DiagnosticsMixin
from domicile.host.finalizers import Finalizer
from domicile.host.manager_dispatch import ManagerDispatcher
from domicile.host.settings import Control, Libraries, Settings, create_already_loaded_error
from domicile.native import host_abi
from domicile.shim.forking import register_child_hook
lazy from domicile.bridge.binding import Binder
lazy from domicile.bridge.call_types import CallMode
lazy from domicile.bridge.console import redirect_console
lazy from domicile.bridge.context import BridgeContext
lazy from domicile.engine.unload_reports import PluginState
lazy from domicile.host.plugins import Plugin
lazy from domicile.host.runtime_instance import RuntimeInstance, has_mapped_instances, release_closed_instances
lazy from domicile.host.untrusted_libraries import verify_library
lazy from domicile.metadata import AssemblyFile, schema
lazy from domicile.shim.directories import build_directory_once, ensure_cache_directory
lazy from domicile.shim.runtimeconfig import read_assembly_config

_GC_MODE_PROPERTIES = {"workstation": {}, "server": {"System.GC.Server": "true"}}

_FINALIZER_DELAY_SECONDS = 0.01
_MAX_RECLAIM_PASSES = 5

# A `WeakValueDictionary` would run its callbacks inside Python's collector: see `finalizers`.
_domains_by_id: dict[bytes, weakref.ref[BaseDomain]] = {}


class DomainBackend(Protocol):
    """The runtime instance or child process in which a started domain runs."""

    @property
    def is_terminated(self) -> bool: ...

    def get_termination_error(self) -> Exception:
        """Return the exception to raise after the domain has terminated."""

    def close(self) -> None: ...


def is_assembly_name(source: object) -> TypeGuard[str]:
    """Return whether `load` treats `source` as an assembly name, and not as a path or as file content."""
    return isinstance(source, str) and not source.lower().endswith((".dll", ".exe")) and os.sep not in source


class Assembly:
    def __init__(self, domain: BaseDomain, name: str, path: str) -> None:
        self.domain, self.name, self.path = domain, name, path

    def __repr__(self) -> str:
        return f"<assembly {self.name} from {self.path}>"

    def type(self, full_name: str) -> Any:
        """Return the Python class of this assembly's public type `full_name`."""
        return self.domain._find_type(full_name, self.name.lower())

    def __getattr__(self, name: str) -> Any:
        """Return the member `name` of the corresponding `System.Reflection.Assembly`."""
        if not name[:1].isupper():
            raise AttributeError(f"an Assembly has no attribute {name!r}")
        return getattr(self.domain.type("System.Reflection.Assembly").Load(self.name), name)

    @property
    def namespaces(self) -> set[str]:
        return set(self.domain._open_assembly_file(self.path).tables[schema.TypeDefRow].column("namespace")) - {""}

    def type_names(self) -> list[str]:
        """Return the names of the assembly's public top-level types."""
        return list(self.domain._bridge.queries.list_types(self.name.lower()))


class BaseDomain(DiagnosticsMixin):
    """Implements `Domain` on a runtime instance in this process.

    `IsolatedDomain` overrides the methods that access the runtime.
    """

    # pythonnet compatibility: its exception types, boxed `IntPtr` results, and an int for a `Char`, as in `Split(2)`.
    _follows_pythonnet = False

    def __init__(
        self,
        *,
        framework: str | None = None,
        gc: str = "workstation",
        timeout: float | None = None,
        memory_limit: int | None = None,
        deny: str | Collection[str] = (),
        host: object = None,
        isolation: str | None = None,
    ) -> None:
        if gc not in _GC_MODE_PROPERTIES:
            raise ValueError(f"gc must be one of {', '.join(map(repr, _GC_MODE_PROPERTIES))}, not {gc!r}")
        if not isinstance(framework, str | None):
            raise TypeError(f"framework must be a version string such as '10.0.0', not {framework!r}")
        self._settings = Settings(framework, _GC_MODE_PROPERTIES[gc])
        self._dispatcher = ManagerDispatcher(Control(host, timeout, memory_limit, deny))
        self._exports = self._dispatcher.exports
        self._libraries = Libraries({}, {})
        self._domain_id = os.urandom(16)
        self._lock = threading.RLock()
        self._backend: DomainBackend | None = None
        self._runtime_and_bridge: tuple[RuntimeInstance, BridgeContext] | None = None
        self._is_closed = False
        self._finalizer: Finalizer | None = None
        self._process_exit = ProcessExitEvent()
        self._running_program_count = 0
        _register_domain(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._is_closed or bool(self._backend and self._backend.is_terminated)

    def close(self) -> None:
        """Raise `ProcessExit`, terminate the domain's threads and release its memory.

        No finalizer or `finally` block runs.
        """
        self._shut_down_domain()
        self._dispatcher.errors.raise_pending_error()

    def _shut_down_domain(self) -> None:
        try:
            self._raise_process_exit()
        finally:
            self._close_backend()

    def _raise_process_exit(self) -> None:
        if (
            self._runtime_and_bridge
            and not self.closed
            and (runtime := self._runtime_and_bridge[0]).can_run_exit_handlers()
        ):
            self._process_exit.dispatch_handlers(
                lambda: self._exports.bind_function(host_abi.run_exit_handlers)(), lambda: runtime.thread.is_compiling
            )

    def _close_backend(self) -> None:
        self._is_closed = True
        self._cancel_finalizer()
        if self._backend:
            self._backend.close()
        if self._runtime_and_bridge:
            self._runtime_and_bridge[1].retention.clear()

    def _install_finalizer(self) -> None:
        """Register the shutdown of the started domain, to run when it becomes unreachable or at interpreter exit."""
        self._finalizer = Finalizer(self._shut_down_domain)
        _domains_by_id.setdefault(self._domain_id, weakref.ref(self))  # A fork may have cleared the registry.
        register_exit_hook(ExitPhase.NOTIFY, _raise_all_process_exit_events)

    def _cancel_finalizer(self) -> None:
        if self._finalizer:
            self._finalizer.cancel_callback()

    def interrupt(self, thread: threading.Thread | None = None) -> None:
        """Abort the call that is running on `thread`, or on every thread if it is None. The call raises
        `Interrupted`.
        """
        if self._backend and not self.closed:
            self._interrupt_calls(thread, lambda: Interrupted("the host interrupted the call"))

    def _interrupt_calls(self, thread: threading.Thread | None, create_error: Callable[[], Exception]) -> None:
        for target_thread in [thread] if thread else threading.enumerate():
            self._dispatcher.failures.interrupt_call(target_thread.ident or 0, create_error())

    def load(self, source: str | os.PathLike[str] | bytes, *, trusted: bool = True) -> Assembly:
        """Load the assembly `source`, given as a path, a name or bytes. Dependencies in its directory are bound on
        demand.

        Unless `trusted` is true, the assembly and its private dependencies must pass verification.
        """
        self._require_open()
        file = self._open_assembly_file(path := self._resolve_assembly_path(source))
        name = file.name.name.lower()
        with self._lock:
            if (loaded_path := self._libraries.paths.get(name, path)) != path:
                raise create_already_loaded_error(path, loaded_path)
            is_framework = self._runtime_and_bridge and self._bridge.queries.is_framework_assembly(name)
            loses_trust = not trusted and name not in self._settings.untrusted
            if (name not in self._libraries.paths or loses_trust) and not is_framework:
                libraries = self._libraries.with_library(name, path, bytes(file.pe.content))
                settings = self._verify_as_untrusted(name, libraries) if loses_trust else self._settings
                self._apply_configuration(settings, libraries)
        if not is_framework:
            self._dispatcher.notify_library_loaded(self, file)
        return Assembly(self, file.name.name, path)

    def _apply_configuration(self, settings: Settings, libraries: Libraries) -> None:
        """Apply `settings` and `libraries`. A running domain is updated as if it had started with them."""
        if self._runtime_and_bridge:
            program_address = self._runtime_and_bridge[0].thread.add_libraries(libraries, settings)
            self._exports.bind_function(host_abi.update_program)(program_address)
            self._bridge.refresh_members()
        self._settings, self._libraries = settings, libraries

    def _resolve_assembly_path(self, source: str | os.PathLike[str] | bytes) -> str:
        if not is_assembly_name(source):
            return _store_assembly(source) if isinstance(source, bytes) else os.path.realpath(source)
        if path := self._libraries.paths.get(source.lower()):
            return path
        if content := self._dispatcher.fetch_assembly(source):
            return _store_assembly(content)
        if path := self._bridge.queries.find_assembly_path(source.lower()):
            return str(path)
        raise Error(f"cannot find the assembly {source}\n  help: pass the path of its file")

    def _verify_as_untrusted(self, name: str, libraries: Libraries) -> Settings:
        """Verify the library `name` of `libraries`, and return the settings in which it is untrusted."""
        verify_library(
            settings := self._settings._replace(untrusted=(*self._settings.untrusted, name)), libraries.paths, name
        )
        return settings

    def _open_assembly_file(self, path: str) -> AssemblyFile:
        snapshot = self._libraries.snapshots.get(path)
        return AssemblyFile(snapshot, path) if snapshot else AssemblyFile.open(path)

    def plugin(
        self,
        path: str | os.PathLike[str],
        *,
        shared: Iterable[str | os.PathLike[str]] = (),
        watch: bool = False,
        trusted: bool = True,
        on_state: Callable[[PluginState], None] = lambda state: None,
    ) -> Plugin:
        """Load the assembly at `path` and its private dependencies into a new collectible load context.

        The assemblies in `shared`, given as for `load`, bind to the domain's copy even if the plugin has its own. If
        `watch` is true, the plugin is reloaded when its files change. If `trusted` is false, its IL must pass
        verification. `on_state` is called for each state transition during unloading.
        """
        if isinstance(shared, str):
            raise TypeError(f"shared must be a list of assemblies, not the string {shared!r}")
        return self._load_plugin(
            os.path.abspath(path), [os.fspath(assembly) for assembly in shared], watch, trusted, on_state
        )

    def _load_plugin(
        self, path: str, shared: list[str], watch: bool, trusted: bool, on_state: Callable[[PluginState], None]
    ) -> Plugin:
        names = [self._load_shared_assembly(source, os.path.dirname(path)).name.lower() for source in shared]
        plugin = Plugin(self, path, names, trusted=trusted, on_state=on_state)
        if watch:
            plugin.start_watching()
        return plugin

    def _load_shared_assembly(self, source: str, plugin_directory: str) -> Assembly:
        """Load the shared assembly `source`.

        A bare file name is looked up in the domain's assemblies, then in the working directory, then in
        `plugin_directory`.
        """
        stem, extension = os.path.splitext(source)
        if os.sep not in source and extension.lower() == ".dll":
            if stem.lower() in self._libraries.paths or self._bridge.queries.find_assembly_path(stem.lower()):
                return self.load(stem)
            if not os.path.exists(source) and os.path.exists(
                plugin_copy_path := os.path.join(plugin_directory, source)
            ):
                with open(plugin_copy_path, "rb") as file:
                    # From bytes, so that the directory's other files stay private to the plugin.
                    return self.load(file.read())
        return self.load(source)

    def type(self, full_name: str) -> Any:
        """Return the Python class of the public type `full_name`, from the framework or a loaded assembly."""
        return self._find_type(full_name, None)

    def run(self, path: str | os.PathLike[str], arguments: Sequence[str] = ()) -> int:
        """Call `Main` of the program at `path` with `arguments` on this thread, and return its exit code.

        The call waits for the program's foreground threads. `Environment.Exit` terminates the domain.
        """
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of strings, not the string {arguments!r}")
        program = self.load(path)
        self._apply_program_properties(program)
        return self._run_main(program.name.lower(), list(arguments))

    def _apply_program_properties(self, program: Assembly) -> None:
        """Apply the `configProperties` of `program`, including the runtime properties that `load` omits."""
        if program.name.lower() in self._settings.untrusted:
            return
        with self._lock:
            properties = read_assembly_config(program.path).properties
            settings = self._settings.merge_program_properties(
                program.path, properties, has_started=bool(self._runtime_and_bridge)
            )
            if settings != self._settings:
                self._apply_configuration(settings, self._libraries)

    def _run_main(self, name: str, arguments: list[str]) -> int:
        (main,) = deserialize_overloads(self._bridge.queries.describe_entry_point(name))
        assembly_class = self.type("System.Reflection.Assembly")
        assembly_class.SetEntryAssembly(assembly_class.Load(name))
        call = Binder(self._bridge, main.owner, main.name, "call", CallMode.UNBOUND, [main])
        try:
            self._exports.bind_function(host_abi.run_startup_hooks)()
            with self._join_foreground_threads():
                exit_code = call(arguments) if main.parameters else call()
        except Exited as exited:
            return exited.code
        return int(self.type("System.Environment").ExitCode if exit_code is None else exit_code)

    @contextmanager
    def _join_foreground_threads(self) -> Iterator[None]:
        """Wait, on exit from the `with` block, for the foreground threads that started during the block.

        Concurrent programs wait for each other's threads.
        """
        with self._lock:
            if not self._running_program_count:
                self._exports.bind_function(host_abi.begin_program)()
            self._running_program_count += 1
        try:
            yield
            self._exports.bind_function(host_abi.end_program)()
        finally:
            with self._lock:
                self._running_program_count -= 1

    def _require_open(self) -> None:
        if self._backend and self._backend.is_terminated:
            raise self._backend.get_termination_error()
        if self._is_closed:
            raise Closed("the domain has been closed")

    def _close_if_requested(self) -> None:
        """Close the backend if another thread closed the domain during startup."""
        if self._is_closed:
            self.close()

    @property
    def _bridge(self) -> BridgeContext:
        self._require_open()
        if not self._runtime_and_bridge:
            self._start_runtime()
            self._close_if_requested()
        assert self._runtime_and_bridge
        return self._runtime_and_bridge[1]

    def _start_runtime(self) -> None:
        with self._lock:
            if not self._runtime_and_bridge:
                _reclaim_address_space()
                runtime = RuntimeInstance(self._dispatcher.configure_settings(self._settings), self._libraries)
                try:
                    self._dispatcher.attach_runtime(runtime)
                    redirect_console(bridge := BridgeContext(runtime, self))
                    self._backend, self._runtime_and_bridge = runtime, (runtime, bridge)
                    self._dispatcher.start_adapters(bridge)
                except BaseException:
                    runtime.close()
                    raise
                self._install_finalizer()

    def _find_type(self, full_name: str, assembly: str | None) -> Any:
        if not isinstance(full_name, str):
            raise TypeError(f"full_name must be a string such as 'System.Int32', not {full_name!r}")
        if (class_ := self._bridge.find_class(full_name, assembly)) is not None:
            return class_
        namespace, _, name = full_name.rpartition(".")
        type_names = (self._bridge.queries.list_namespace(namespace) or [[]])[0]
        hints = [
            f"\n  help: did you mean {namespace}.{match}?"
            for match in get_close_matches(name, type_names, 1)
            if match != name
        ]
        raise LookupError(f"{assembly or 'the domain'} has no public type {full_name}{''.join(hints)}")


def find_domain(domain_id: bytes) -> BaseDomain | None:
    reference = _domains_by_id.get(domain_id)
    return reference() if reference else None


def assign_domain_id(domain: BaseDomain, domain_id: bytes) -> BaseDomain:
    """Register the new `domain` under `domain_id`, and return the domain that is registered under that ID.

    The result differs from `domain` if another thread registered a domain first.
    """
    temporary_id, domain._domain_id = domain._domain_id, domain_id
    _domains_by_id.setdefault(domain_id, _domains_by_id.pop(temporary_id))
    return find_domain(domain_id) or domain


def _list_domains() -> list[BaseDomain]:
    return [domain for reference in _domains_by_id.copy().values() if (domain := reference())]


def _register_domain(domain: BaseDomain) -> None:
    for domain_id, reference in _domains_by_id.copy().items():
        if not reference():
            _domains_by_id.pop(domain_id, None)
    _domains_by_id[domain._domain_id] = weakref.ref(domain)
    register_child_hook(_reset_domains_after_fork)


def _reset_domains_after_fork() -> None:
    """Reset each domain's locks and finalizer in a forked child, where the threads that held the locks do not exist."""
    for domain in _list_domains():
        domain._lock = threading.RLock()
        domain._dispatcher.errors.reset_after_fork()
        domain._cancel_finalizer()
    _domains_by_id.clear()


def _raise_all_process_exit_events() -> None:
    """Raise `ProcessExit` in all domains, newest first, at interpreter exit. Handlers can still call other domains."""
    with ExitStack() as stack:
        for domain in _list_domains():
            domain._cancel_finalizer()
            stack.callback(domain._raise_process_exit)


def _shut_down_unreachable_domains() -> bool:
    """Shut down each domain whose finalizer has started, and return whether any such domain existed."""
    domains = [domain for domain in _list_domains() if gc.is_finalized(domain._finalizer)]
    for domain in domains:
        domain._shut_down_domain()
        time.sleep(_FINALIZER_DELAY_SECONDS)  # The finalizer thread references the domain until that thread exits.
    return bool(domains)


def _reclaim_address_space() -> None:
    """Release the address space of closed domains.

    Under `ulimit -v` or `ulimit -d`, first collect unreachable domains, since a new domain needs their address space.
    """
    if has_mapped_instances() and any(
        resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    ):
        for _ in range(_MAX_RECLAIM_PASSES):  # The collector cannot see that a dead wrapper refers to its class.
            collected_count = gc.collect()
            if not _shut_down_unreachable_domains() and not collected_count:
                break
    release_closed_instances()


def _store_assembly(content: bytes) -> str:
    """Write `content` to a cache file that compiler workers and later runs can read, and return its path."""
    AssemblyFile(content, "<bytes>").name  # noqa: B018

    def write_assembly(staging_directory: str) -> None:
        Path(staging_directory, "assembly.dll").write_bytes(content)

    entry_directory = os.path.join(ensure_cache_directory(), "loaded", sha256(content).hexdigest()[:32])
    return os.path.join(build_directory_once(entry_directory, write_assembly), "assembly.dll")
