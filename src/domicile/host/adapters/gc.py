"""Adapter between the `gc` manager and both `runtime/gc/collector.py` and `GC.Collect`."""

import operator
import threading
from typing import Any

from domicile.host.adapters import AdapterContext, BaseAdapter, handles_callback
from domicile.managers.gc import Collection, GcManager
from domicile.native import manager_abi
from domicile.native.host_abi import OLD_GENERATION, Callback
from domicile.native.manager_abi import CollectionCause

_MAX_NURSERY_BYTES = 1 << 62


class GcAdapter(BaseAdapter[GcManager]):
    def __init__(self, context: AdapterContext, manager: GcManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        self._nursery_size = 0

    def on_runtime_attached(self) -> None:
        self._update_nursery_size()

    def _update_nursery_size(self) -> None:
        size = self.members["nursery_size"]() if "nursery_size" in self.members else None
        if size is not None and operator.index(size) <= 0:
            raise ValueError(f"nursery_size must return a positive number of bytes or None, not {size}")
        if (size := min(int(size or 0), _MAX_NURSERY_BYTES)) != self._nursery_size:
            self._nursery_size = size
            self.exports.call_c_entry(manager_abi.resize_nursery, size)

    @handles_callback(Callback.GC_REQUEST)
    def on_request(self, generation: int) -> bool:
        """Return whether `GC.Collect` may collect `generation`."""
        is_host_request = threading.get_ident() in self.exports.bridge.peers.collecting
        return is_host_request or "permit" not in self.members or bool(self.members["permit"](generation))

    @handles_callback(Callback.GC_COLLECTED)
    def on_collected(self, address: int) -> None:
        if callback := self.members.get("collected"):
            report = self.exports.view_struct(manager_abi.CollectionStatistics, address)
            collection = Collection(
                number=report.number,
                is_full=report.generation == OLD_GENERATION,
                cause=CollectionCause(report.cause).name.lower(),
                pause=report.pause / 1e9,
                allocated=report.young_before,
                live=report.old_after,
                committed=report.committed,
            )
            callback(collection)
        self._update_nursery_size()
