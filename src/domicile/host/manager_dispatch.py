"""Creation of a domain's adapters, and dispatch of lifecycle events and native callbacks to them."""

import threading
from typing import Any

from domicile.errors import Error
from domicile.host.adapters import BaseAdapter, CallbackHandler, LibraryLoader
from domicile.host.deferred_errors import DeferredErrors
from domicile.host.manager_specs import MANAGER_SPECS, ManagerSpec
from domicile.host.native_exports import NativeExports
from domicile.host.settings import Control, Settings
from domicile.native import host_abi
lazy from domicile.bridge.context import BridgeContext
lazy from domicile.host.adapters.assemblies import AssemblyAdapter
lazy from domicile.host.adapters.events import EventAdapter
lazy from domicile.host.adapters.failures import FailureAdapter
lazy from domicile.host.adapters.memory import MemoryAdapter
lazy from domicile.host.runtime_instance import RuntimeInstance
lazy from domicile.managers.failures import Failure
lazy from domicile.metadata import AssemblyFile


def _is_same_error(error: BaseException, original: Error) -> bool:
    """Return whether `error` has the same type name and message as `original`.

    Identity cannot be compared, since an exception from another process is a proxy.
    """
    return type(error).__name__ == type(original).__name__ and str(error) == str(original)


class ManagerDispatcher:
    """Owns the adapters of one domain's managers."""

    def __init__(self, options: Control) -> None:
        self.options = options
        self.exports = NativeExports()
        self.errors = DeferredErrors(self._try_handle_error)
        adapters: dict[str, Any] = {
            spec.name: self._create_adapter(spec) for spec in MANAGER_SPECS if spec.is_installed(options)
        }
        self._adapters: dict[str, BaseAdapter[Any]] = adapters
        self.failures: FailureAdapter = adapters["failures"]
        self.assemblies: AssemblyAdapter | None = adapters.get("assemblies")
        self.memory: MemoryAdapter | None = adapters.get("memory")
        self.events: EventAdapter | None = adapters.get("events")
        self._handlers: dict[int, CallbackHandler] = {
            callback: handler for adapter in adapters.values() for callback, handler in adapter.get_handlers().items()
        }
        # Native code borrows these references.
        self._hooks = self._dispatch_callback, self.errors.report_error, self._on_interrupt, self._on_failure
        names = [spec.name for spec in MANAGER_SPECS]
        if options.host is not None and not any(hasattr(options.host, name) for name in names):
            raise TypeError(
                f"the host has no manager: `host` must define at least one of the attributes {', '.join(names)}, but "
                f"{type(options.host).__name__} defines none"
            )

    def _create_adapter(self, spec: ManagerSpec) -> BaseAdapter[Any]:
        if (manager := spec.find_manager(self.options.host)) is None:
            return spec.get_adapter_class()(self, None, {})
        spec.validate_manager(manager)
        return spec.get_adapter_class()(self, manager, spec.collect_members(manager))

    # Domain lifecycle.

    def configure_settings(self, settings: Settings) -> Settings:
        for adapter in self._adapters.values():
            settings = adapter.configure_settings(settings)
        return settings

    def attach_runtime(self, runtime: RuntimeInstance) -> None:
        self.exports.attach_runtime(runtime)
        runtime.add_termination_callback(self._close_adapters)
        self.exports.call_c_entry(host_abi.install_manager_hooks, *map(id, self._hooks))
        self.errors.native_flags = flags = self.exports.view_state(host_abi.InstalledManagers)
        for name, adapter in self._adapters.items():
            adapter.on_runtime_attached()
            flags.memory[name] = True

    def start_adapters(self, bridge: BridgeContext) -> None:
        self.exports.bridge, bridge.on_interrupt = bridge, self._on_interrupt
        for adapter in self._adapters.values():
            adapter.on_corelib_started()

    def fetch_assembly(self, name: str) -> bytes | None:
        return self.assemblies.fetch_assembly(name) if self.assemblies else None

    def notify_library_loaded(self, domain: LibraryLoader, file: AssemblyFile) -> None:
        # Reversed, so that `events` reports a library before its dependencies.
        for adapter in reversed(self._adapters.values()):
            adapter.on_library_loaded(domain, file)

    def _close_adapters(self) -> None:
        self.errors.native_flags = None
        for adapter in self._adapters.values():
            with self.errors.capture_errors():
                adapter.close()

    # The `AdapterContext` protocol.

    def has_adapter(self, manager_name: str) -> bool:
        return manager_name in self._adapters

    def notify_limit_hit(self, failure: Failure, description: str) -> None:
        if self.events:
            self.events.raise_event("limit_hit", failure, description)

    # Errors.

    def _try_handle_error(self, error: BaseException) -> bool:
        """Handle a manager's `error` without queueing it if possible, and return whether `error` was handled.

        A secondary error is ignored, and a `KeyboardInterrupt` aborts this thread's call.
        """
        return self._is_secondary_error(error) or (
            isinstance(error, KeyboardInterrupt) and self.failures.interrupt_call(threading.get_ident(), error)
        )

    def _is_secondary_error(self, error: BaseException) -> bool:
        """Return whether `error` only repeats the domain's termination error or this thread's abort reason."""
        reason = self.failures.find_abort_reason(threading.get_ident())
        termination_error = self.exports.runtime.get_termination_error() if self.exports.is_terminated else None
        return error is reason or any(
            _is_same_error(error, original) for original in (reason, termination_error) if isinstance(original, Error)
        )

    # Hooks that `bridge/native/manager_callbacks.py` calls.

    def _dispatch_callback(self, request: tuple[int, int, int, int]) -> int:
        """Call the handler of the `Callback` in `request[0]` with the words that follow it."""
        method, word_count = self._handlers[request[0]]
        return int(method(*request[1 : 1 + word_count]) or 0)

    def _on_interrupt(self, error: BaseException) -> None:
        if not self.exports.is_terminated:
            self.failures.interrupt_call(threading.get_ident(), error)

    def _on_failure(self, call: tuple[object, int, int]) -> None:
        outcome, aborted_serial, depth = call
        if aborted_serial:
            reason = self.failures.take_abort_reason(aborted_serial, not depth)
            raise reason.with_traceback(getattr(outcome, "__traceback__", None) or reason.__traceback__)
        self.errors.raise_pending_error()
