"""The parent's proxy for a plugin in an isolated domain."""

from typing import Any, Protocol

from domicile.engine.unload_reports import PluginState, UnloadReport
from domicile.errors import Error
from domicile.host.plugins import Plugin, PluginOwner


class IsolatedPluginOwner(PluginOwner, Protocol):
    """The part of an isolated domain that its plugins use."""

    def _get_remote_attribute(self, target: Any, name: str) -> Any: ...

    def _invoke_remote_method(self, name: str, /, *arguments: Any, target: Any = None) -> Any: ...

    def _invoke_with_timeout(self, target: Any, name: str, timeout: float) -> UnloadReport: ...

    def _prepare_late_load(self, path: str | None) -> None: ...


class IsolatedPlugin(Plugin):
    domain: IsolatedPluginOwner

    def __init__(self, domain: IsolatedPluginOwner, path: str, plugin_proxy: Any) -> None:
        self.domain, self.path, self._proxy = domain, path, plugin_proxy

    def __repr__(self) -> str:
        return f"<plugin {self.path} of an isolated domain>"

    @property
    def state(self) -> PluginState:
        return PluginState(self.domain._get_remote_attribute(self._proxy, "state"))

    @property
    def error(self) -> Error | None:  # type: ignore[override]
        return self.domain._get_remote_attribute(self._proxy, "error")  # type: ignore[no-any-return]

    def type(self, full_name: str) -> Any:
        return self.domain._invoke_remote_method("type", full_name, target=self._proxy)

    def hold(self) -> Any:
        return self._proxy.hold()

    def reload(self, timeout: float = 5.0) -> UnloadReport:
        self._prepare_reload()
        return self.domain._invoke_with_timeout(self._proxy, "reload", timeout)

    def unload(self, timeout: float = 5.0) -> UnloadReport:
        return self.domain._invoke_with_timeout(self._proxy, "unload", timeout)

    def start_watching(self) -> None:
        self._prepare_reload()
        self._proxy.start_watching()

    def _prepare_reload(self) -> None:
        self.domain._prepare_late_load(None)
        self._proxy._remote_endpoint.may_have_reloaded = True
