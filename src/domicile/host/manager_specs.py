"""One `ManagerSpec` for each manager, with the metadata that the dispatcher and an isolated domain require."""

from collections.abc import Callable
from typing import Any, NamedTuple

from domicile.host.adapters import BaseAdapter
from domicile.host.settings import Control
lazy from domicile.host.adapters.assemblies import AssemblyAdapter
lazy from domicile.host.adapters.debugging import DebuggingAdapter
lazy from domicile.host.adapters.events import EventAdapter
lazy from domicile.host.adapters.failures import FailureAdapter
lazy from domicile.host.adapters.gc import GcAdapter
lazy from domicile.host.adapters.io import IoAdapter
lazy from domicile.host.adapters.memory import MemoryAdapter
lazy from domicile.host.adapters.protection import ProtectionAdapter
lazy from domicile.host.adapters.sync import SyncAdapter
lazy from domicile.host.adapters.tasks import TaskAdapter
lazy from domicile.host.adapters.thread_pool import ThreadPoolAdapter
lazy from domicile.managers.assemblies import AssemblyManager
lazy from domicile.managers.debugging import DebuggingManager
lazy from domicile.managers.events import EventManager
lazy from domicile.managers.failures import FailureManager
lazy from domicile.managers.gc import GcManager
lazy from domicile.managers.io import IoManager
lazy from domicile.managers.memory import MemoryManager
lazy from domicile.managers.protection import ProtectionManager
lazy from domicile.managers.sync import SyncManager
lazy from domicile.managers.tasks import TaskManager
lazy from domicile.managers.thread_pool import ThreadPoolManager


class ManagerSpec(NamedTuple):
    name: str  # The attribute of the host, the module in `managers/`, and the flag in `InstalledManagers`.
    # These two are functions, so that a domain imports only the managers that it has.
    get_protocol: Callable[[], type]
    get_adapter_class: Callable[[], type[BaseAdapter[Any]]]
    is_always_installed: bool = False
    builtin_option: str | None = None  # The keyword of `Domain` that installs the adapter without a manager.
    required_methods: tuple[str, ...] = ()  # If empty, the manager needs any one member.
    attributes: tuple[str, ...] = ()  # Optional members that the protocol cannot declare.
    # Each of these runs domain code on a host thread, or blocks a domain thread in host code.
    in_process_methods: tuple[str, ...] = ()

    def find_manager(self, host: object) -> object | None:
        return getattr(host, self.name, None)

    def is_installed(self, options: Control) -> bool:
        """Return whether a domain with `options` needs this manager's adapter."""
        has_option = self.builtin_option is not None and getattr(options, self.builtin_option) not in (None, ())
        return self.is_always_installed or has_option or self.find_manager(options.host) is not None

    def _get_default_members(self) -> dict[str, object]:
        declared = {name: member for name, member in vars(self.get_protocol()).items() if not name.startswith("_")}
        return declared | dict.fromkeys(self.attributes)

    def validate_manager(self, manager: object) -> None:
        """Raise `TypeError` if `manager` lacks a required method of the protocol, or implements none of its members."""
        if not all(callable(getattr(manager, name, None)) for name in self.required_methods):
            raise TypeError(
                f"the {self.name} manager {manager!r} must implement {' and '.join(self.required_methods)}"
                ", but it lacks "
                f"{', '.join([name for name in self.required_methods if not callable(getattr(manager, name, None))])}"
            )
        names = self._get_default_members()
        if not self.is_always_installed and not any(hasattr(manager, name) for name in names):
            raise TypeError(
                f"{manager!r} implements no method of {self.get_protocol().__name__}: expected at least one of "
                f"{', '.join(names)}"
            )

    def collect_members(self, manager: object) -> dict[str, Any]:
        """Return the protocol's members that `manager` implements, excluding the defaults that it inherits."""
        defaults = self._get_default_members()
        members = {name: getattr(manager, name) for name in defaults if hasattr(manager, name)}
        return {
            name: member for name, member in members.items() if getattr(member, "__func__", ...) is not defaults[name]
        }


# Adapters are created, started and closed in this order.
MANAGER_SPECS = (
    ManagerSpec(
        "failures",
        lambda: FailureManager,
        lambda: FailureAdapter,
        is_always_installed=True,
        attributes=("timeout", "grace"),
    ),
    ManagerSpec("assemblies", lambda: AssemblyManager, lambda: AssemblyAdapter, required_methods=("provide",)),
    ManagerSpec(
        "protection",
        lambda: ProtectionManager,
        lambda: ProtectionAdapter,
        builtin_option="deny",
        required_methods=("allows",),
    ),
    ManagerSpec(
        "memory",
        lambda: MemoryManager,
        lambda: MemoryAdapter,
        builtin_option="memory_limit",
        required_methods=("grant", "release"),
    ),
    ManagerSpec("gc", lambda: GcManager, lambda: GcAdapter),
    ManagerSpec("tasks", lambda: TaskManager, lambda: TaskAdapter, in_process_methods=("start",)),
    ManagerSpec("sync", lambda: SyncManager, lambda: SyncAdapter, in_process_methods=("sleep",)),
    ManagerSpec("thread_pool", lambda: ThreadPoolManager, lambda: ThreadPoolAdapter, in_process_methods=("submit",)),
    ManagerSpec("io", lambda: IoManager, lambda: IoAdapter, in_process_methods=("dispatch",)),
    ManagerSpec("debugging", lambda: DebuggingManager, lambda: DebuggingAdapter),
    ManagerSpec("events", lambda: EventManager, lambda: EventAdapter),
)
