"""Adapter that adds the deny list to the settings, and lets the `protection` manager allow individual accesses."""

import os
from typing import Any

from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.host.settings import Settings
from domicile.managers.protection import Access, ProtectionManager
from domicile.native import manager_abi
from domicile.native.access_targets import AccessTarget
from domicile.native.host_abi import Callback
from domicile.shim.deny_list import parse_deny_list
from domicile.shim.native_records import read_c_string

_DEREFERENCED_TARGETS = (AccessTarget.PATH, AccessTarget.OPENED_PATH, AccessTarget.ASSEMBLY, AccessTarget.DESCRIPTOR)


class ProtectionAdapter(BaseAdapter[ProtectionManager]):
    def __init__(self, context: AdapterContext, manager: ProtectionManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        self._denied = parse_deny_list(context.options.deny) or parse_deny_list(() if manager is None else "all")

    def configure_settings(self, settings: Settings) -> Settings:
        return settings._replace(deny=tuple(sorted(self._denied)))

    def on_runtime_attached(self) -> None:
        self.exports.view_state(manager_abi.ProtectionState).has_manager = self.manager is not None

    @handles_callback(Callback.PROTECTION_CHECK_ACCESS)
    def on_check_access(self, address: int) -> bool:
        assert self.manager is not None
        request = self.exports.view_struct(manager_abi.AccessRequest, address)
        category, api = _read_os_string(request.category), _read_os_string(request.api)
        target = _resolve_target_path(_read_os_string(request.target), request.target_kind) if request.target else None
        return bool(self.manager.allows(Access(category, api, target, request.writes)))


def _read_os_string(address: int) -> str:
    return os.fsdecode(read_c_string(address))


def _resolve_target_path(target: str, target_kind: int) -> str:
    """Return the real path of `target` if `target_kind` is a path kind, and otherwise `target` unchanged.

    A symbolic link that is itself deleted or renamed is not dereferenced.
    """
    directory, name = os.path.split(target)
    if target_kind == AccessTarget.LINK and name not in ("", os.curdir, os.pardir):
        return os.path.join(os.path.realpath(directory), name)
    return os.path.realpath(target) if target_kind in (*_DEREFERENCED_TARGETS, AccessTarget.LINK) else target
