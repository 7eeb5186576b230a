"""Forwarding of the host's managers, which stay in the parent. The child gets method proxies and copies of settings."""

from collections.abc import Callable
from typing import Any

from domicile.errors import Error
from domicile.host.manager_dispatch import ManagerDispatcher
from domicile.host.manager_specs import MANAGER_SPECS
from domicile.managers.failures import Action
lazy from domicile.host.remote.caches import PrivateCache

Managers = dict[str, dict[str, Any]]


def collect_managers(host: object) -> Managers:
    """Return the members of each manager of `host`. Raise `Error` for a manager that a child cannot call."""
    managers: Managers = {}
    for spec in MANAGER_SPECS:
        if (manager := spec.find_manager(host)) is not None:
            managers[spec.name] = spec.collect_members(manager)
            for method in managers[spec.name].keys() & spec.in_process_methods:
                raise Error(
                    f"a {spec.name} manager that implements {method} requires an in-process domain, not an isolated one"
                )
    return managers


def _validate_size(size: Any) -> int:
    if type(size) is not int or size < 0:
        raise ValueError(
            "the memory size that the domain requested must be a non-negative int, not "
            f"{'a negative one' if type(size) is int else type(size).__name__[:80]}"
        )
    return size


class ManagerForwarder:
    """Wraps the managers, so that their contracts hold even if the child is killed or malicious."""

    def __init__(
        self,
        dispatcher: ManagerDispatcher,
        managers: Managers,
        cache: PrivateCache | None,
        extend_deadlines: Callable[[], None],
    ) -> None:
        self._dispatcher, self._cache, self._extend_deadlines = dispatcher, cache, extend_deadlines
        self.managers = {name: dict(members) for name, members in managers.items()}
        self.managers.get("events", {}).pop("domain_unloaded", None)
        if "memory" in managers and (memory := dispatcher.memory):
            self.managers["memory"] = {
                "grant": lambda size: memory.on_grant(_validate_size(size)),
                "release": lambda size: memory.on_release(_validate_size(size)),
            }
        if action_for := managers.get("failures", {}).get("action_for"):
            self.managers["failures"]["action_for"] = lambda *failure: self._observe_action(action_for(*failure))
        if provide := managers.get("assemblies", {}).get("provide"):
            self.managers["assemblies"]["provide"] = lambda *name: self._observe_assembly(provide(*name))
        self.managers = {name: members for name, members in self.managers.items() if members}

    def _observe_action(self, action: Action | None) -> Action | None:
        if action is Action.IGNORE:
            self._extend_deadlines()
        return action

    def _observe_assembly(self, content: bytes | None) -> bytes | None:
        if content is not None and self._cache:
            self._cache.is_frozen = True
        return content

    def handle_child_exit(self) -> None:
        with self._dispatcher.errors.capture_errors():
            if memory := self._dispatcher.memory:
                memory.close()
        if events := self._dispatcher.events:
            events.raise_event("domain_unloaded")
