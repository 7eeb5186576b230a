"""Adapter between the `sync` manager and `corelib/threading/wait_tracking.py`."""

from array import array
from typing import Any, cast

from domicile.errors import Error
from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.managers.sync import Kind, SyncManager, Wait
from domicile.native import manager_abi
from domicile.native.host_abi import INFINITE, Callback
from domicile.native.manager_abi import WaitKind
from domicile.shim.native_records import read_utf16


def _convert_timeout_to_seconds(nanoseconds: int) -> float | None:
    return None if nanoseconds == INFINITE else nanoseconds / 1e9


class SyncAdapter(BaseAdapter[SyncManager]):
    def __init__(self, context: AdapterContext, manager: SyncManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        hooks: list[Any] = list(map(members.get, ("on_wait", "sleep", "wake")))
        self._on_wait, self._sleep, self._wake = hooks
        if bool(self._sleep) != bool(self._wake):
            raise TypeError(
                f"`manager` implements only {'sleep' if self._sleep else 'wake'}, but a sync manager needs both sleep "
                "and wake, or neither"
            )
        self._sleeping_thread_ids: list[int] = []

    def on_corelib_started(self) -> None:
        self._list_native_waits = self.exports.bind_function(manager_abi.list_waits)
        self._fail_native_wait = self.exports.bind_function(manager_abi.fail_one_wait)
        self._wait_bytes, _ = self.exports.get_layout(manager_abi.TrackedWait)
        if not self.exports.bind_function(manager_abi.start_wait_tracking)(bool(self._sleep)):
            raise Error("cannot start the wake-up thread for the sync manager")

    def close(self) -> None:
        for thread_id in self._sleeping_thread_ids.copy():
            self._wake(thread_id)

    def list_waits(self) -> list[Wait]:
        record_size, capacity, wait_count = self._wait_bytes, 0, 16
        while wait_count > capacity:
            capacity = 2 * wait_count
            buffer = array("b", bytes(capacity * record_size))
            wait_count = self._list_native_waits(start := buffer.buffer_info()[0], capacity)
        return [self._read_wait(start + index * record_size) for index in reversed(range(wait_count))]

    def fail_wait(self, thread_id: int, message: str) -> bool:
        return self._fail_native_wait(thread_id, str(message))

    def _read_wait(self, address: int) -> Wait:
        wait_record = self.exports.view_struct(manager_abi.TrackedWait, address)
        name = read_utf16(wait_record.name, wait_record.name_length) or None
        target_name = read_utf16(wait_record.target_name, wait_record.target_name_length) or None
        kind = cast(Kind, WaitKind(wait_record.wait_kind).name.lower())
        owner_id, timeout = wait_record.owner_id or None, _convert_timeout_to_seconds(wait_record.nanoseconds)
        return Wait(wait_record.managed_id, name, kind, target_name, owner_id, timeout, wait_record.can_fail)

    @handles_callback(Callback.SYNC_WAIT)
    def on_wait(self, wait_record: int) -> None:
        if self._on_wait:
            try:
                self._on_wait(self._read_wait(wait_record), self.list_waits, self.fail_wait)
            except Error:
                if not self.exports.is_terminated:
                    raise

    @handles_callback(Callback.SYNC_SLEEP)
    def on_sleep(self, thread_id: int, nanoseconds: int) -> bool:
        self._sleeping_thread_ids.append(thread_id)
        try:
            return not self.exports.is_terminated and bool(
                self._sleep(thread_id, _convert_timeout_to_seconds(nanoseconds))
            )
        finally:
            self._sleeping_thread_ids.remove(thread_id)

    @handles_callback(Callback.SYNC_WAKE)
    def on_wake(self, thread_id: int) -> None:
        self._wake(thread_id)
