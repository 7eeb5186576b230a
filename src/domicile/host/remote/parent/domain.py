"""`Domain(isolation="process")` and its assemblies."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn
lazy from hashlib import sha256

from domicile.errors import Error, Exited
from domicile.host.base_domain import Assembly, BaseDomain, is_assembly_name
from domicile.host.remote.parent import policy
from domicile.host.remote.parent.endpoint import ParentEndpoint
from domicile.host.remote.parent.launcher import Launcher
from domicile.host.remote.parent.manager_forwarding import ManagerForwarder, collect_managers
from domicile.host.remote.parent.supervisor import Limits, Supervisor
from domicile.host.remote.protocol import Kind
from domicile.host.remote.sandbox import SandboxConfig, can_deny_files
lazy from domicile.engine.unload_reports import PluginState, UnloadReport
lazy from domicile.host.plugins import Plugin
lazy from domicile.host.remote.caches import PrivateCache
lazy from domicile.host.remote.parent.plugins import IsolatedPlugin

OPERATION_TIMEOUT_SECONDS = 60.0  # For operations that are not a single call, such as loading a plugin.


class IsolatedAssembly(Assembly):
    """An assembly of an isolated domain. Its path may come from the child, so the parent never opens it."""

    domain: IsolatedDomain

    @property
    def namespaces(self) -> set[str]:
        return set(
            self.domain._get_remote_attribute(self.domain._invoke_remote_method("load", self.name), "namespaces")
        )

    def type_names(self) -> list[str]:
        return list(
            self.domain._invoke_remote_method("type_names", target=self.domain._invoke_remote_method("load", self.name))
        )


def _create_forwarder(name: str) -> Callable[..., Any]:
    def forward_call(self: IsolatedDomain, *arguments: Any, **keywords: Any) -> Any:
        return self._invoke_remote_method(name, *arguments, **keywords)

    forward_call.__name__, forward_call.__doc__ = name, getattr(BaseDomain, name).__doc__
    return forward_call


class IsolatedDomain(BaseDomain):
    """A domain in a child process. Until its first use it only records libraries; then it launches the child."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        host_options = self._dispatcher.options
        self._managers, self._policy = collect_managers(host_options.host), policy.compute_sandbox_policy(host_options)
        if "files" in self._policy.denied and not can_deny_files():
            raise Error("cannot deny files to an isolated domain: this requires Landlock and Linux 6.2 or later")
        self._connection: tuple[ParentEndpoint, Any] | None = None  # The endpoint, and the proxy of the child's domain.
        self._cache: PrivateCache | None = None
        self._code_directories: list[str] = []  # The directories of the assemblies that the child started with.

    def _interrupt_calls(self, thread: threading.Thread | None, create_error: Callable[[], Exception]) -> None:
        assert self._connection
        self._connection[0].supervisor.interrupt_calls(thread.ident or 0 if thread else None, create_error())

    def _raise_process_exit(self) -> None:
        """Run the `ProcessExit` handlers in a normal request, so that they can use `Console` and call back."""
        if self._connection and not self.closed:
            endpoint = self._connection[0]
            self._process_exit.dispatch_handlers(
                lambda: endpoint.call_service(
                    "call_domain_service", "run_exit_handlers", extra_timeout=OPERATION_TIMEOUT_SECONDS
                ),
                endpoint.supervisor.is_compiling,
            )

    def load(self, source: str | os.PathLike[str] | bytes, *, trusted: bool = True) -> Assembly:
        self._require_open()
        with self._lock:
            is_deferred = not self._connection
            if is_deferred and is_assembly_name(source) and source.lower() not in self._libraries.paths:
                provided = self._dispatcher.fetch_assembly(source)
                source, is_deferred = provided or source, bool(provided)
            if is_deferred:
                assembly = super().load(source, trusted=trusted)
                return IsolatedAssembly(self, assembly.name, assembly.path)
        endpoint, _ = self._ensure_connected()
        if isinstance(source, bytes):
            self._prepare_late_load(None)
        elif (
            not is_assembly_name(source) and (source := os.path.realpath(source)) not in self._libraries.paths.values()
        ):
            self._prepare_late_load(str(source))
        name, path = endpoint.call_service(
            "call_domain_service", "load_assembly", source, trusted, extra_timeout=OPERATION_TIMEOUT_SECONDS
        )
        endpoint.refresh_proxy_classes()
        return IsolatedAssembly(self, str(name), str(path))

    def _load_plugin(
        self, path: str, shared: list[str], watch: bool, trusted: bool, on_state: Callable[[PluginState], None]
    ) -> Plugin:
        shared_sources = [
            os.path.abspath(source) if os.sep in source or os.path.isfile(source) else source for source in shared
        ]
        files = [path, *filter(os.path.isabs, shared_sources)]
        with self._lock:
            is_startup_code = not self._connection and not watch
            self._ensure_connected(files)
        for file in () if is_startup_code else files:
            self._prepare_late_load(os.path.realpath(file))
        plugin_proxy = self._invoke_remote_method(
            "plugin", path, shared=shared_sources, watch=watch, trusted=trusted, on_state=on_state
        )
        if shared_sources:
            self._ensure_connected()[0].refresh_proxy_classes()
        plugin_proxy._remote_endpoint.may_have_reloaded |= watch
        return IsolatedPlugin(self, path, plugin_proxy)

    def _apply_program_properties(self, program: Assembly) -> None:
        """Apply the properties of `program` if the child has not started. A running child applies them itself."""
        if not self._connection:
            super()._apply_program_properties(program)

    def _run_main(self, name: str, arguments: list[str]) -> int:
        endpoint, domain = self._ensure_connected()
        try:
            return int(endpoint.send_request(Kind.INVOKE, (domain, "run", (name, tuple(arguments)), ())))
        except Exited as exited:
            if endpoint.supervisor.has_crashed:
                raise
            return exited.code

    collect = _create_forwarder("collect")
    gc_statistics = _create_forwarder("gc_statistics")
    memory_usage = _create_forwarder("memory_usage")
    signal_memory_pressure = _create_forwarder("signal_memory_pressure")
    stacks = _create_forwarder("stacks")

    def _find_type(self, full_name: str, assembly: str | None) -> Any:
        return self._invoke_remote_method("_find_type", full_name, assembly)

    def _invoke_remote_method(self, name: str, /, *arguments: Any, target: Any = None, **keywords: Any) -> Any:
        endpoint, domain = self._ensure_connected()
        body = domain if target is None else target, name, arguments, tuple(keywords.items())
        return endpoint.send_request(Kind.INVOKE, body, OPERATION_TIMEOUT_SECONDS)

    def _invoke_with_timeout(self, target: Any, name: str, timeout: float) -> UnloadReport:
        """Call the method `name` of the plugin `target`, which may wait for `timeout` seconds."""
        return self._ensure_connected()[0].send_request(  # type: ignore[no-any-return]
            Kind.INVOKE, (target, name, (timeout,), ()), timeout + OPERATION_TIMEOUT_SECONDS
        )

    def _get_remote_attribute(self, target: Any, name: str) -> Any:
        return self._ensure_connected()[0].send_request(Kind.GET, (target, name), OPERATION_TIMEOUT_SECONDS)

    def _prepare_late_load(self, path: str | None) -> None:
        """Check that the running child may read `path`, if given, and freeze its cache before it loads new code."""
        if not self._cache:
            return
        if path and not policy.is_inside_directories(path, [*self._code_directories, *self._policy.readable]):
            raise Error(
                f"cannot load {path}: the domain's process has started, and may not read that directory"
                "\n  help: load it before the domain is first used, or pass its bytes"
            )
        with self._lock:
            if not self._cache.is_frozen:
                self._ensure_connected()[0].call_service(
                    "call_domain_service", "publish_cache", extra_timeout=OPERATION_TIMEOUT_SECONDS
                )
                self._cache.commit_and_freeze()

    def _start_runtime(self) -> NoReturn:
        raise Error(
            "this operation requires an in-process domain (isolation=None), but the domain has isolation='process'"
        )

    def _ensure_connected(self, files: Sequence[str] = ()) -> tuple[ParentEndpoint, Any]:
        """Return the endpoint and the domain's proxy, launching the child if necessary.

        `files` are the paths of a plugin's assemblies, which are passed to the launch along with the libraries.
        """
        self._require_open()
        if not self._connection:
            with self._lock:
                if not self._connection:
                    self._connection = self._launch_child([*self._libraries.paths.values(), *files])
                    self._backend = self._connection[0]
                    self._install_finalizer()
            self._close_if_requested()
        return self._connection

    def _launch_child(self, files: list[str]) -> tuple[ParentEndpoint, Any]:
        options, failures = self._dispatcher.options, self._dispatcher.failures
        launcher = Launcher(self._build_sandbox_config(files), self._policy.environment, self._cache)
        forwarder = ManagerForwarder(
            self._dispatcher, self._managers, self._cache, lambda: supervisor.extend_deadlines()
        )
        limits = Limits(failures.timeout or math.inf, failures.grace, options.memory_limit)
        endpoint = ParentEndpoint(supervisor := Supervisor(launcher, limits, forwarder.handle_child_exit), self)
        deny = options.deny if isinstance(options.deny, str) else tuple(options.deny)
        keywords = {"timeout": options.timeout, "memory_limit": options.memory_limit, "deny": deny}
        reported_assemblies = tuple(events.reported_assemblies) if (events := self._dispatcher.events) else ()
        start_arguments = tuple(self._settings), keywords, forwarder.managers, (*self._libraries, reported_assemblies)
        try:
            domain = endpoint.call_service(
                "call_domain_service",
                "start_domain",
                *start_arguments,
                self._dispatcher.errors.report_error,
                extra_timeout=math.inf,
            )
        except BaseException:
            supervisor.close(waits=False)
            raise
        supervisor.limit_memory()
        return endpoint, domain

    def _build_sandbox_config(self, files: list[str]) -> SandboxConfig:
        sandbox_policy, framework_directories = self._policy, []
        sandbox_config = SandboxConfig(os.getpid(), tuple(sorted(sandbox_policy.denied)))
        if sandbox_policy.denied:
            framework_directories = policy.get_framework_directories(self._settings.framework)
        if "files" not in sandbox_policy.denied:
            return sandbox_config
        self._code_directories = sorted(
            {os.path.dirname(path) for file in files for path in (file, os.path.realpath(file))}
        )
        cache_key = (
            self._dispatcher.configure_settings(self._settings),
            sandbox_config.denied,
            sandbox_policy[1:],
            files,
            self._snapshot_digests,
        )
        self._cache = cache = PrivateCache(cache_key, self._code_directories)
        return sandbox_config._replace(
            readable=(
                *policy.get_installation_paths(),
                *framework_directories,
                *self._code_directories,
                *cache.readable_paths,
                *sandbox_policy.readable,
            ),
            writable=(cache.scratch_directory, os.devnull, *sandbox_policy.writable),
            cache=cache.workspace_paths,
        )

    @property
    def _snapshot_digests(self) -> list[str]:
        return [sha256(content).hexdigest() for content in self._libraries.snapshots.values()]
